"""The regression of varied on nominal weights recovers known ratios."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from zfit_relkde.data import varied_sums
from zfit_relkde.data.chunks import Chunk
from zfit_relkde.data.varied_sums import VariedSums
from zfit_relkde.estimation.weight_ratio.regression import fit_weight_ratios
from zfit_relkde.numerics.grid import Axis

AXES = (Axis("x", 0, 1), Axis("y", 0, 1))
X = np.linspace(0.02, 0.9, 200)


def compute_errors(x, weights, varied_weights, true_ratio, axis=AXES[0], groups=None):
    """Return the relative errors of the fitted ratio at `X`, up to its normalization."""
    chunk = Chunk(x[None], weights, groups=groups, varied_weights=varied_weights[None])
    fit = fit_weight_ratios(VariedSums.from_chunk(chunk, [axis]))
    quotient = fit.evaluate_on_grid([axis.to_unit_interval(X)])[0] / true_ratio(X)
    return quotient / quotient.mean() - 1


def compute_wave(x):
    return 1 + 0.1 * np.cos(2 * np.pi * x)


@pytest.mark.parametrize("true_ratio", [compute_wave, lambda x: np.exp(2 * x), lambda x: 1 + 0.1 * np.sin(20 * x)])
@pytest.mark.parametrize("weight_std", [0, 1.3])
def test_function_of_the_variable_is_recovered(rng, true_ratio, weight_std):
    x, weights = rng.beta(1, 1.5, 2000), rng.normal(1, weight_std, 2000)
    assert np.abs(compute_errors(x, weights, weights * true_ratio(x), true_ratio)).max() < 0.005


def test_narrow_sample_in_a_wide_range_is_resolved(rng):
    x = np.r_[rng.random(2000), rng.uniform(1, 2000, 10)]
    errors = compute_errors(x, np.ones(2010), compute_wave(x.clip(0, 1)), compute_wave, Axis("x", 0, 2000))
    assert np.abs(errors).max() < 0.005


def test_scatter_of_the_weights_is_smoothed(rng):
    x = rng.random(5000)
    errors = compute_errors(x, np.ones(5000), compute_wave(x) * rng.normal(1, 0.2, 5000), compute_wave)
    assert errors.std() < 0.2 * np.sqrt(10 / 5000)  # the error of ten bins


def test_variation_of_only_the_negative_weights_causes_no_bias(rng):
    """The negative fraction rises with x, and only those weights vary. A regression on events would weight by w^2."""
    x = rng.random(40_000)
    weights = np.where(rng.random(40_000) < 0.3 * x, -1.0, 1.0)
    varied_weights = np.where(weights < 0, -1.2, 1)
    errors = compute_errors(x, weights, varied_weights, lambda x: (1 - 0.66 * x) / (1 - 0.6 * x))
    assert np.abs(errors).max() < 0.01


def test_resmeared_copies_are_not_taken_for_structure(rng):
    groups = np.repeat(np.arange(500.0), 20)
    x = np.repeat(rng.random(500), 20) + rng.normal(0, 0.01, 10_000)
    varied_weights = np.repeat(rng.normal(1, 0.2, 500), 20)
    assert compute_errors(x.clip(0, 1), np.ones(10_000), varied_weights, np.ones_like, groups=groups).std() < 0.015


def test_sums_do_not_depend_on_the_chunks(rng, monkeypatch):
    monkeypatch.setattr(varied_sums, "_MAX_CELL_COUNT", 100)
    chunk = Chunk(rng.beta(2, 5, (2, 3000)), rng.normal(1, 1, 3000), varied_weights=rng.random((2, 3000)))
    parts = [VariedSums.from_chunk(chunk.take_rows(rows), AXES) for rows in np.split(np.arange(3000), [50, 1000])]
    total, expected = parts[0] + parts[1] + parts[2], VariedSums.from_chunk(chunk, AXES)
    assert 50 < len(total.keys) <= 100
    assert_array_equal(total.keys, expected.keys)
    assert_allclose(total.sums, expected.sums, atol=1e-12)
