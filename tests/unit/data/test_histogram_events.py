"""A histogram as the sample of an estimator."""

import hist
import numpy as np
import pytest
from reference import DALITZ, compute_rms_difference, draw_events, flat_density

import zfit_relkde as rk


def evaluate_true_density(points):
    return np.exp(-points[:, 0])


@pytest.mark.parametrize("is_weighted", [False, True])
@pytest.mark.slow
def test_pseudo_events_reproduce_the_histogram_and_its_density(rng, is_weighted):
    events = draw_events(DALITZ, evaluate_true_density, 100_000, rng)
    test_points = draw_events(DALITZ, flat_density, 1000, rng)
    weights = rng.normal(1, 1, len(events)) if is_weighted else np.ones(len(events))
    histogram = hist.Hist.new.Reg(20, 0, 2, name="y").Var([0.4, *np.linspace(0.6, 3, 20)], name="x").Weight()
    histogram.fill(x=events[:, 0], y=events[:, 1], weight=weights)

    data = DALITZ.data(histogram)
    refilled = histogram.copy().reset().fill(x=data["x"], y=data["y"], weight=data.weights)
    assert np.abs(refilled.values() - histogram.values()).sum() < 1e-3 * len(events)
    assert refilled.sum().variance == pytest.approx(histogram.sum().variance, rel=0.01)

    pdf = rk.RelativeKDE(histogram, obs=DALITZ)
    assert compute_rms_difference(pdf.pdf(test_points), evaluate_true_density(test_points)) < 0.02
    with pytest.raises(ValueError, match="does not cover"):
        rk.RelativeKDE(histogram[3:, :], obs=DALITZ)
