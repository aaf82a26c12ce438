"""Interpolation between templates, against closed forms."""

import numpy as np
import pytest
import tensorflow as tf
import zfit
from numpy.testing import assert_allclose
from reference import UNIT_INTERVAL
from scipy.stats import norm

import zfit_relkde as rk

X = np.linspace(0, 1, 201)


def compute_peak_width(mass):
    return 0.01 + 0.04 * mass


@pytest.mark.parametrize("mass_points", [(0.3, 0.7), (0.2, 0.45, 0.6)])
@pytest.mark.parametrize("mass", [0.15, 0.3, 0.37, 0.55, 0.8])
def test_location_and_width_are_interpolated_and_extrapolated(mass_points, mass):
    peaks = {mean: zfit.pdf.Gauss(mean, compute_peak_width(mean), obs=UNIT_INTERVAL.space) for mean in mass_points}
    expected = norm.pdf(X, mass, compute_peak_width(mass))
    assert_allclose(rk.interpolate(mass, peaks).pdf(X), expected, rtol=0.01, atol=1e-3)


def test_peak_on_a_pedestal_does_not_split():
    def build_peak(mean):
        return rk.FormulaPDF(f"1 + 10 * gaus(x, {mean}, 0.03)", obs=UNIT_INTERVAL)

    pdf = rk.interpolate(0.5, {0.3: build_peak(0.3), 0.7: build_peak(0.7)})
    assert_allclose(pdf.pdf(X), build_peak(0.5).pdf(X), rtol=0.02)


def test_vertical_interpolation_is_linear_and_stays_positive():
    slope = zfit.Parameter("slope", 0.0)
    templates = {knot: rk.FormulaPDF(f"1 + {knot} * (x - 0.5)", obs=UNIT_INTERVAL) for knot in (-1, 0, 1)}
    pdf = rk.interpolate(slope, templates, method="vertical")
    for value in (-1.5, -1, 0.3, 1.2):
        slope.set_value(value)
        assert_allclose(pdf.pdf(X), 1 + value * (X - 0.5), rtol=1e-3)

    slope.set_value(6)
    assert np.all(pdf.pdf(X) > 0)
    assert np.trapezoid(pdf.pdf(X), X) == pytest.approx(1, abs=1e-3)


@pytest.mark.slow
def test_fitted_mass_has_the_error_of_both_templates_after_loading(rng, tmp_path):
    mass = zfit.Parameter("mass", 0.45, 0.3, 0.7)
    templates = {mean: rk.RelativeKDE(rng.normal(mean, 0.03, 1000), obs=UNIT_INTERVAL) for mean in (0.4, 0.6)}
    model = rk.interpolate(mass, templates)
    rk.save(model, tmp_path / "peak.rkde")
    loaded = rk.load(tmp_path / "peak.rkde", params=[mass])
    assert_allclose(loaded.pdf(X), model.pdf(X), rtol=1e-9)

    data = UNIT_INTERVAL.data(rng.normal(0.5, 0.03, 5000))
    result = zfit.minimize.Minuit().minimize(zfit.loss.UnbinnedNLL(loaded, data))
    effects = rk.template_effects(result).params[mass]
    assert effects["template_error"] == pytest.approx(0.03 / np.sqrt(2000), rel=0.15)
    assert effects["value"] == pytest.approx(0.5, abs=3 * effects["error"])


@pytest.mark.slow
def test_fitted_mass_is_unbiased_if_a_mass_point_lies_near_a_limit(rng):
    templates = {mean: rk.RelativeKDE(rng.normal(mean, 0.08, 50_000), obs=UNIT_INTERVAL) for mean in (0.08, 0.4)}
    mass = zfit.Parameter("mass", 0.26, 0.08, 0.4)
    data = UNIT_INTERVAL.data(rng.normal(0.24, 0.08, 20_000).clip(0))
    result = zfit.minimize.Minuit().minimize(zfit.loss.UnbinnedNLL(rk.interpolate(mass, templates), data))
    assert result.params[mass]["value"] == pytest.approx(0.24, abs=0.002)


def test_templates_with_different_norms_are_rejected():
    templates = {0: rk.UniformPDF(obs=UNIT_INTERVAL), 1: rk.UniformPDF(obs=UNIT_INTERVAL, norm=zfit.Space("x", 0, 0.5))}
    with pytest.raises(ValueError, match="one `norm`"):
        rk.interpolate(0.5, templates)


def test_single_template_is_rejected():
    with pytest.raises(ValueError, match="two or more"):
        rk.interpolate(0.5, {0: rk.UniformPDF(obs=UNIT_INTERVAL)})


def test_templates_on_different_ranges_are_rejected():
    templates = {0: rk.UniformPDF(obs=UNIT_INTERVAL), 1: rk.UniformPDF(obs=zfit.Space("x", -0.5, 1.5))}
    with pytest.raises(ValueError, match="one phase space"):
        rk.interpolate(0.5, templates)


@pytest.mark.slow
def test_vertical_interpolation_of_rough_estimates_in_five_variables(rng):
    space = zfit.Space(list("abcde"), lower=[0] * 5, upper=[1] * 5)
    pdfs = [rk.RelativeKDE(rng.beta(2, 2 + t, (300, 5)), obs=space, bandwidth=0.22, bins=9) for t in (0, 1)]
    pdf = rk.interpolate(0.3, dict(enumerate(pdfs)), method="vertical")
    points = pdfs[0].sample(100)
    assert_allclose(pdf.pdf(points), 0.7 * pdfs[0].pdf(points).numpy() + 0.3 * pdfs[1].pdf(points).numpy(), rtol=1e-4)


@pytest.mark.slow
def test_vertical_extrapolation_in_three_variables_is_normalized():
    space = zfit.Space(list("xyz"), lower=[0] * 3, upper=[1] * 3)
    parameter = zfit.Parameter("t", 0.5)
    pdfs = {0: rk.UniformPDF(obs=space), 1: rk.FormulaPDF("0.5 + x", obs=space)}
    pdf = rk.interpolate(parameter, pdfs, method="vertical")
    points = np.array([[0.5, 0.2, 0.3], [1.0, 0.5, 0.5]])
    evaluate = tf.function(lambda: pdf.pdf(points), autograph=False)
    assert_allclose(evaluate(), [1, 1.25], rtol=1e-4)

    parameter.set_value(4)  # 4 x - 1, whose positive part has the integral 9 / 8
    bound = pdf.evaluator.bind_points(dict(zip("xyz", points.T, strict=True)))
    for values in (evaluate(), bound({"parameter": 4.0})):
        assert_allclose(values, np.array([1, 3]) * 8 / 9, rtol=3e-4)
    assert_allclose(pdf.integrate(zfit.Space("x", 0.5, 1) * space.with_obs(["y", "z"])), 8 / 9, rtol=3e-4)
