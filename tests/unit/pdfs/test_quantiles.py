"""Conditional CDFs, quantiles and `transport`, against closed forms."""

import numpy as np
import pytest
import zfit
from numpy.testing import assert_allclose
from reference import DALITZ, UNIT_INTERVAL, compute_dalitz_limits, draw_events, flat_density
from scipy.stats import norm, truncnorm

import zfit_relkde as rk

PLANE = UNIT_INTERVAL * zfit.Space("y", 0, 1)


def build_gaussian(mean, width):
    """Return a PDF that is Gaussian in x. `mean` and `width` may be formulas in y."""
    return rk.FormulaPDF(f"(1 + y) * gaus(x, {mean}, {width})", obs=PLANE)


@pytest.mark.parametrize(("row_count", "tolerance"), [(100, 1e-6), (200_000, 3e-4)], ids=["direct", "tabulated"])
def test_conditional_cdf_and_quantile_match_the_closed_form(rng, row_count, tolerance):
    pdf = build_gaussian("0.3 + 0.4 * y", 0.1)
    probabilities, y = rng.uniform(0.01, 0.99, (2, row_count))
    mean = 0.3 + 0.4 * y
    x = truncnorm(-mean / 0.1, (1 - mean) / 0.1, mean, 0.1).ppf(probabilities)
    assert_allclose(pdf.cdf({"x": x, "y": y}, obs="x"), probabilities, atol=tolerance)
    assert_allclose(pdf.quantile(probabilities, {"y": y}), x, atol=tolerance)


def test_cdf_follows_a_curved_boundary(rng):
    points = draw_events(DALITZ, flat_density, 200, rng)
    lower, upper = compute_dalitz_limits(points[:, 0])
    expected = (points[:, 1] - lower) / (upper - lower)
    assert_allclose(rk.UniformPDF(obs=DALITZ).cdf(points, obs="y"), expected, atol=1e-8)


def test_cdf_and_quantile_skip_a_veto_on_a_transformed_axis():
    pdf = rk.UniformPDF(obs=rk.OneDimPhaseSpace("x", 1, 6, transform="log").veto("x", 2, 3))
    assert_allclose(pdf.cdf([0, 1.5, 2.5, 4, 9]), [0, 0.125, 0.25, 0.5, 1], atol=1e-6)
    assert_allclose(pdf.quantile([0, 0.125, 0.5, 1]), [1, 1.5, 4, 6], atol=1e-5)


def test_cdf_integrates_variables_that_the_points_lack():
    assert_allclose(rk.FormulaPDF("x + y", obs=PLANE).cdf({"x": [0.5]}, obs="x"), 0.375, atol=1e-9)


def test_transport_keeps_ranks_and_applies_the_out_of_range_policy(rng):
    source = build_gaussian(0.4, 0.05)
    target = build_gaussian("0.5 + 0.1 * y", "0.04 + 0.02 * y")
    z_scores = rng.normal(size=100)
    y = np.r_[1.5, np.nan, rng.random(98)]
    events = {"x": 0.4 + 0.05 * z_scores, "y": y}
    clipped_y = y.clip(0, 1)
    expected = 0.5 + 0.1 * clipped_y + (0.04 + 0.02 * clipped_y) * z_scores

    with pytest.raises(ValueError, match=r"2 of the given rows.*outside='clip'"):
        rk.transport(events, source, target, obs="x")
    assert_allclose(rk.transport(events, source, target, obs="x", outside="clip"), expected, atol=1e-5)
    marked = rk.transport(events, source, target, obs="x", outside="mark")
    assert_allclose(marked, np.where(y > 1, np.nan, expected), atol=1e-5)

    for policy, nan_rows in {"clip": [1], "mark": [0, 1]}.items():
        x = target.sample_conditional({"y": y}, outside=policy).to_numpy()[:, 0]
        assert np.flatnonzero(np.isnan(x)).tolist() == nan_rows


def test_clipping_moves_a_point_to_a_curved_boundary():
    pdf = rk.UniformPDF(obs=DALITZ)
    (y,) = rk.transport([[1.5, 1.8]], pdf, pdf, obs="y", outside="clip")
    assert 1.4 < y < 1.8


@pytest.mark.parametrize(("row_count", "width"), [(50, 0.003), pytest.param(30_000, 0.02, marks=pytest.mark.slow)])
def test_cdf_of_a_narrow_oblique_ridge_does_not_depend_on_the_row_count(rng, row_count, width):
    pdf = rk.FormulaPDF(f"gaus(x, 0.2 + 0.6 * y, {width})", obs=PLANE * zfit.Space("z", 0, 1))
    probabilities, y, z = rng.random((3, row_count))
    x = norm.ppf(probabilities, 0.2 + 0.6 * y, width)
    assert_allclose(pdf.cdf({"x": x, "y": y, "z": z}, obs="x"), probabilities, atol=1e-4)
    quantiles = pdf.quantile(probabilities, {"y": y, "z": z})
    assert_allclose(norm.cdf(quantiles, 0.2 + 0.6 * y, width), probabilities, atol=1e-4)


@pytest.mark.slow
def test_tabulated_cdf_follows_a_curved_boundary_and_a_veto(rng):
    space = DALITZ.veto("y", 0.9, 1.0)
    pdf = rk.FormulaPDF("x / (1 + ((y - 0.6) / 0.005)^2)", obs=space)
    x, y = draw_events(space, flat_density, 50_000, rng).T
    lower, upper = compute_dalitz_limits(x)

    def integrate_up_to(limit):
        intervals = [(lower, limit), np.clip([lower, limit], 0.9, 1.0)]
        full, vetoed = (np.diff(np.arctan((np.array(interval) - 0.6) / 0.005), axis=0)[0] for interval in intervals)
        return full - vetoed

    totals = integrate_up_to(upper)
    assert_allclose(pdf.cdf({"x": x, "y": y}, obs="y"), integrate_up_to(y) / totals, atol=1e-4)
    probabilities = rng.random(len(x))
    quantiles = pdf.quantile(probabilities, {"x": x})
    assert space.inside(np.c_[x, quantiles]).all()
    assert_allclose(integrate_up_to(quantiles) / totals, probabilities, atol=1e-4)


@pytest.mark.slow
def test_tabulated_cdf_in_two_conditioning_variables(rng):
    pdf = rk.FormulaPDF("exp(x * (y + z^2))", obs=PLANE * zfit.Space("z", 0, 1))
    x, y, z = rng.random((3, 100_000))
    expected = np.expm1(x * (y + z**2)) / np.expm1(y + z**2)
    assert_allclose(pdf.cdf({"x": x, "y": y, "z": z}, obs="x"), expected, atol=1e-4)


def test_cdf_of_a_table_is_exact_for_many_rows(rng):
    values = rng.uniform(0.01, 1, (9, 6, 7))
    pdf = rk.GridPDF(values, obs=rk.OneDimPhaseSpace("z", 1, 100, transform="log") * PLANE)
    points = rng.uniform([1, 0, 0], [100, 1, 1], (30_000, 3))
    probabilities = pdf.cdf(points, obs="x")
    assert_allclose(probabilities[:100], pdf.cdf(points[:100], obs="x"), atol=1e-10)
    assert_allclose(pdf.quantile(probabilities, {"z": points[:, 0], "y": points[:, 2]}), points[:, 1], atol=1e-4)
