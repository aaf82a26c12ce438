"""Smeared templates, against closed forms and direct convolutions."""

import numpy as np
import pytest
import tensorflow as tf
import zfit
from numpy.testing import assert_allclose
from reference import UNIT_INTERVAL
from scipy.special import voigt_profile
from scipy.stats import multivariate_normal, norm

import zfit_relkde as rk
from zfit_relkde.utils.diagnostics import skip_accuracy_checks

X = np.linspace(0, 1, 201)
WIDE_RANGE = zfit.Space("x", -0.5, 1.5)


def normalize(values):
    return values / np.trapezoid(values, X)


@pytest.mark.parametrize("width", [0, 0.002, 0.05])
def test_smear_equals_the_direct_convolution_over_the_template_range(rng, width):
    events = np.r_[rng.normal(-0.02, 0.03, 3000), rng.normal(0.6, 0.1, 2000)]
    template = rk.RelativeKDE(events, obs=WIDE_RANGE)
    pdf = template.morph(shift=0.01, smear=zfit.Parameter("smear", width, 0, 0.1), obs=UNIT_INTERVAL)

    offsets = np.linspace(-6, 6, 601)
    source_points = X[:, None] - 0.01 - width * offsets
    expected = template.pdf(source_points.ravel()).numpy().reshape(source_points.shape) @ norm.pdf(offsets)
    assert_allclose(normalize(pdf.pdf(X).numpy()), normalize(expected), rtol=1e-3, atol=1e-3)


def test_smear_is_applied_per_axis_after_scaling(rng):
    plane = UNIT_INTERVAL * zfit.Space("y", 0, 1)
    template = rk.FormulaPDF("gaus(x, 0.5, 0.04) * gaus(y - x, 0, 0.03)", obs=plane)
    pdf = template.morph(scale={"x": 1.2}, smear={"x": 0.05})

    covariance = [[0.048**2 + 0.05**2, 1.2 * 0.04**2], [1.2 * 0.04**2, 0.05**2]]
    expected = multivariate_normal([0.5, 0.5], covariance)
    points = expected.rvs(200, rng)
    assert_allclose(pdf.pdf(points), expected.pdf(points), rtol=1e-3)


def test_smear_wraps_around_a_periodic_axis():
    angle = rk.OneDimPhaseSpace("phi", 0, 1, periodic=True)
    pdf = rk.FormulaPDF("1 + cos(4 * pi * phi + 1)", obs=angle).morph(shift=0.1, smear=0.07)
    damping = np.exp(-((4 * np.pi * 0.07) ** 2) / 2)
    assert_allclose(pdf.pdf(X), 1 + damping * np.cos(4 * np.pi * (X - 0.1) + 1), rtol=1e-5)


@pytest.mark.slow
def test_template_error_of_a_fitted_smear_is_that_of_a_standard_deviation(rng):
    smear = zfit.Parameter("smear", 0.03, 0, 0.1)
    model = rk.RelativeKDE(rng.normal(0.5, 0.04, 2000), obs=UNIT_INTERVAL).morph(smear=smear)
    data = UNIT_INTERVAL.data(rng.normal(0.5, 0.0566, 20_000))
    result = zfit.minimize.Minuit().minimize(zfit.loss.UnbinnedNLL(model, data))

    effects = rk.template_effects(result).params[smear]
    assert effects["template_error"] == pytest.approx(0.04 / np.sqrt(2 * 2000), rel=0.15)
    assert effects["value"] == pytest.approx(0.04, abs=3 * effects["error"])

    profiled_result = zfit.minimize.Minuit().minimize(rk.profiled(result))
    assert profiled_result.hesse([smear])[smear]["error"] == pytest.approx(effects["error"], rel=0.15)


def test_smeared_resonance_on_a_wide_range_is_a_voigt_profile():
    resonance = rk.FormulaPDF("1 / ((m - 3096.9)^2 + 0.0465^2)", obs=zfit.Space("m", 1000, 12_000))
    offsets = np.array([0, 1.5, 3, 4.5, 10, 1000])
    assert_allclose(resonance.morph(smear=1.5).pdf(3096.9 + offsets), voigt_profile(offsets, 1.5, 0.0465), rtol=1e-3)


@pytest.mark.slow
def test_smear_of_many_steps_is_accurate_down_to_zero(rng):
    contents = rng.uniform(1, 2, 200)
    edges = np.linspace(-0.5, 1.5, 201)
    template = rk.GridPDF.from_hist((contents, edges), WIDE_RANGE, interpolation="nearest", errors=False)
    smear = zfit.Parameter("smear", 0.1, 0, 0.2)
    pdf = template.morph(smear=smear, obs=UNIT_INTERVAL)
    x = rng.uniform(0.002, 0.008, 100) + np.arange(100) / 100
    evaluate = tf.function(lambda: pdf.pdf(x, norm=False), autograph=False)
    for width in (0.1, 0.002, 1e-12):
        smear.set_value(width)
        expected = np.diff(norm.cdf(edges, x[:, None], width)) @ contents
        assert_allclose(evaluate() / np.mean(evaluate()), expected / expected.mean(), rtol=1e-3)


def test_template_that_no_table_resolves_is_rejected(rng):
    noise = rk.GridPDF(rng.uniform(1, 2, (2000, 2)), obs=UNIT_INTERVAL * zfit.Space("y", 0, 1))
    with pytest.raises(ValueError, match="Cannot smear"):
        noise.morph(smear={"x": 1e-6})


@pytest.mark.slow
def test_shift_of_a_step_histogram_is_fitted(rng):
    shift = zfit.Parameter("shift", 0.01, -0.1, 0.1)
    histogram = np.histogram(rng.normal(0.5, 0.075, 200_000), 40, (0, 1))
    model = rk.GridPDF.from_hist(histogram, UNIT_INTERVAL, interpolation="nearest").morph(shift=shift)
    data = UNIT_INTERVAL.data(rng.normal(0.533, 0.075, 3000))
    result = zfit.minimize.Minuit().minimize(zfit.loss.UnbinnedNLL(model, data))
    error = 0.075 / np.sqrt(3000)
    assert result.params[shift]["value"] == pytest.approx(0.533 - 0.5, abs=3 * error)
    assert result.hesse()[shift]["error"] == pytest.approx(error, rel=0.15)


def test_narrow_peak_near_a_limit_is_no_pile_up():
    pdf = rk.FormulaPDF("0.001 + gaus(x, 1, 1)", obs=zfit.Space("x", 0, 2000)).morph(shift=1)
    x = np.array([0.5, 2])
    values = pdf.pdf(x).numpy()
    assert values[0] / values[1] == pytest.approx(np.exp(-(1.5**2) / 2), rel=0.01)


def test_step_of_a_formula_is_moved_only_by_a_constant():
    step = rk.FormulaPDF("1 + (x > 0.5)", obs=UNIT_INTERVAL)
    assert_allclose(step.morph(shift=0.25).pdf([0.74, 0.76]), [0.8, 1.6], rtol=1e-6)
    with pytest.raises(ValueError, match=r"has a step at x = 0\.5"):
        step.morph(shift=zfit.Parameter("shift", 0.0))


@pytest.mark.slow
@pytest.mark.parametrize(
    ("formula", "names"),
    [
        ("exp(-slope * x) * (1 + 0.05 * (x > 0.3))", "x"),
        ("1 + (x + y > 1)", "xy"),
        ("1 + (x > 0.5) + a * b * c", "xabc"),
    ],
)
def test_step_is_found_with_parameters_in_any_direction_and_dimension(formula, names):
    space = zfit.Space(list(names), lower=[0] * len(names), upper=[1] * len(names))
    params = [zfit.Parameter("slope", 3.0)] if "slope" in formula else []
    with skip_accuracy_checks():  # the integral across an oblique step is not the subject
        template = rk.FormulaPDF(formula, obs=space, params=params)
    with pytest.raises(ValueError, match="has a step at x"):
        template.morph(shift={"x": zfit.Parameter("shift", 0.0)})


@pytest.mark.parametrize(
    "formula", ["(x > start) * sqrt(abs(x - start))", "1 + gaus(x, start, 2e-5, 1)", "start / x^0.3"]
)
def test_steep_continuous_formula_is_no_step(formula):
    template = rk.FormulaPDF(formula, obs=UNIT_INTERVAL, params=[zfit.Parameter("start", 0.3)])
    morphed = template.morph(shift=zfit.Parameter("shift", 0.0))
    assert_allclose(morphed.pdf([0.3001, 0.7]), template.pdf([0.3001, 0.7]), rtol=2e-4)


def test_centre_follows_its_parameter_or_is_rejected():
    template = rk.FormulaPDF("gaus(x, 0.5, 0.05)", obs=UNIT_INTERVAL)
    center = zfit.Parameter("centre", 0.5)
    pdf = template.morph(scale=1.2, centre=center)
    center.set_value(0.25)
    assert_allclose(pdf.pdf(X), norm.pdf(X, 0.55, 0.06), rtol=1e-4, atol=1e-9)
    with pytest.raises(ValueError, match="no effect without a `scale`"):
        template.morph(shift=0.1, centre=center)


def test_given_variable_cannot_be_morphed():
    conditional = rk.UniformPDF(obs=UNIT_INTERVAL * zfit.Space("y", 0, 1)).conditional("y")
    with pytest.raises(ValueError, match=r"conditional on \['y'\]"):
        conditional.morph(shift=0.1)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"smear": -0.1}, "from 0 to a quarter"),
        ({"shift": 0.1, "obs": WIDE_RANGE}, "within the template's ranges"),
    ],
)
def test_invalid_arguments_are_rejected(arguments, message):
    with pytest.raises(ValueError, match=message):
        rk.UniformPDF(obs=UNIT_INTERVAL).morph(**arguments)
