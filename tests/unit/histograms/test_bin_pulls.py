"""Intervals and pulls of bins with few, weighted or no events."""

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import stats

from zfit_relkde.histograms.pulls import BinContents


def fill_bins(counts, weight=1.0):
    values = np.repeat(np.arange(len(counts)), counts)
    return BinContents.from_events(values, np.full(len(values), weight), np.arange(len(counts) + 1))


@pytest.mark.parametrize("weight", [1.0, 0.01])
def test_equal_weights_give_poisson_intervals_and_pulls(weight):
    counts, means = np.array([0, 2, 10, 0]), np.array([6, 0.2, 10, 0.1])
    contents = fill_bins(counts, weight)
    assert_allclose(contents.compute_errors() / weight, [[0, 1.292, 3.109, 0], [1.841, 2.638, 4.267, 1.841]], atol=1e-3)
    mid_p_values = stats.poisson.cdf(counts, means) - stats.poisson.pmf(counts, means) / 2
    assert_allclose(contents.compute_pulls(weight * means), stats.norm.ppf(mid_p_values))


def test_pulls_of_extreme_bins():
    pulls = fill_bins([0, 1, 0, 10_000, 0]).compute_pulls(np.array([0, 0, 5000, 100, -1]))
    assert pulls.tolist() == pytest.approx([0, np.inf, -100, 268.9, 0], rel=1e-3)


@pytest.mark.parametrize("events_per_bin", [3, 100])
@pytest.mark.parametrize("weight_kind", ["lognormal", "signed"])
def test_pulls_of_weighted_events_are_standard_normal(rng, weight_kind, events_per_bin):
    count = 2000 * events_per_bin
    if weight_kind == "lognormal":
        weights, mean_weight = rng.lognormal(0, 0.7, count), np.exp(0.7**2 / 2)
    else:
        weights, mean_weight = rng.choice([1.2, -0.3], count), 0.45
    contents = BinContents.from_events(rng.random(count), weights, np.linspace(0, 1, 2001))
    pulls = contents.compute_pulls(np.full(2000, events_per_bin * mean_weight))
    assert pulls.mean() == pytest.approx(0, abs=0.1)
    assert pulls.std() == pytest.approx(1, abs=0.1)
    assert np.abs(pulls).max() < 4.5
