"""The coverage of the bands of default efficiencies and ratios, over toys with a known truth."""

import numpy as np
import pytest
from reference import UNIT_INTERVAL
from scipy.special import expit

import zfit_relkde as rk

pytestmark = pytest.mark.slow

X = np.linspace(0.01, 0.99, 99)
TOY_COUNT = 8


def build_turn_on(rng):
    def compute_truth(x):
        return 0.95 * expit((x - 0.3) / 0.06) * (1 - 0.3 * x**2)

    generated = rng.random(8000)
    passed = generated[rng.random(8000) < compute_truth(generated)]
    return rk.Efficiency(passed, generated, obs=UNIT_INTERVAL), compute_truth(X)


def build_signed_ratio(rng):
    def compute_truth(x):
        return 1 + 0.5 * np.sin(4 * np.pi * x)

    numerator = rng.random(15_000)
    numerator = numerator[1.5 * rng.random(15_000) < compute_truth(numerator)]
    weights = rng.normal(1, 1, 10_000)
    return rk.Ratio(numerator, rng.random(10_000), obs=UNIT_INTERVAL, denominator_weights=weights), compute_truth(X)


@pytest.mark.parametrize("build_estimate", [build_turn_on, build_signed_ratio])
def test_default_band_covers_the_truth(rng, build_estimate):
    pulls = []
    for _ in range(TOY_COUNT):
        estimate, expected = build_estimate(rng)
        pulls.append((estimate(X) - expected) / estimate.uncertainty(X))
    assert 0.56 < np.mean(np.abs(pulls) < 1) < 0.85
    assert np.mean(np.abs(pulls) < 2) > 0.9
