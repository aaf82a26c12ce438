"""The distribution of goodness-of-fit p-values under the null hypothesis."""

import numpy as np
import pytest
from reference import (
    UNIT_INTERVAL,
    draw_events,
    draw_sweighted_events,
    flat_density,
)
from scipy.stats import kstest

import zfit_relkde as rk


def bump_density(points):
    return 1 + 4 * np.exp(-((points[:, 0] - 0.5) ** 2) / 0.01)


@pytest.mark.parametrize("case", ["exact", "weighted", "own sample", "own weighted sample", "other sample"])
@pytest.mark.slow
def test_p_values_are_uniform(rng, case):
    def draw_sample():
        if "weighted" in case:
            return draw_sweighted_events(UNIT_INTERVAL, bump_density, flat_density, 1000, rng)
        return draw_events(UNIT_INTERVAL, bump_density, 1000, rng), None

    exact = rk.FormulaPDF("1 + 4 * exp(-(x - 0.5)^2 / 0.01)", obs=UNIT_INTERVAL)
    p_values = []
    for seed in range(40):
        points, weights = draw_sample()
        training_points, training_weights = (points, weights) if "own" in case else draw_sample()
        if "sample" in case:
            pdf = rk.RelativeKDE(training_points, obs=UNIT_INTERVAL, weights=training_weights, bandwidth=0.06, bins=129)
        else:
            pdf = exact
        p_value = rk.goodness_of_fit(pdf, points, weights, toys=19, seed=seed)
        p_values.append(p_value - rng.random() / 20)  # jitter, because 19 toys give 20 discrete values
    assert kstest(p_values, "uniform").pvalue > 0.005
