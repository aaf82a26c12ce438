"""Morphs of random shapes against closed forms and direct sums, under changes that must not affect their accuracy."""

from dataclasses import replace

import numpy as np
import pytest
import tensorflow as tf
import zfit
from morph_reference import (
    SEEDS,
    Spectrum,
    assert_matches,
    convolve_directly,
    draw_log_uniform,
    make_parameter,
    normalize,
    save_and_load,
)
from numpy.testing import assert_allclose
from reference import DALITZ, UNIT_INTERVAL, draw_events, flat_density
from scipy import stats

import zfit_relkde as rk

pytestmark = pytest.mark.parametrize("seed", SEEDS)


@pytest.fixture
def rng(seed):
    return np.random.default_rng(seed)


def draw_morph(spectrum, rng):
    """Return a shift, a scale and a smear that move little probability across the limits."""
    smear = min(spectrum.width * draw_log_uniform(rng, 0.03, 100), spectrum.length / 100)
    return {"shift": spectrum.length * rng.uniform(-0.01, 0.01), "scale": rng.uniform(0.98, 1.02), "smear": smear}


def test_any_range_units_background_and_axis_transform(rng, tmp_path):
    spectrum = Spectrum.draw(rng)
    values = draw_morph(spectrum, rng)
    space = spectrum.get_space(transform=rng.choice([None, "log"]))
    pdf = rk.FormulaPDF(spectrum.get_formula(), obs=space).morph(centre=spectrum.mean, **values)
    x, expected = spectrum.compute_expected(**values)
    assert_matches(pdf.pdf(x), expected)
    assert_allclose(save_and_load(pdf, tmp_path).pdf(x), pdf.pdf(x), rtol=1e-9)


@pytest.mark.slow
@pytest.mark.parametrize("is_smeared", [False, True])
def test_one_graph_follows_the_parameters_of_the_morph(rng, is_smeared):
    spectrum = Spectrum.draw(rng)
    params = {key: make_parameter(key, value) for key, value in draw_morph(spectrum, rng).items()}
    if not is_smeared:
        del params["smear"]
    pdf = spectrum.build_pdf().morph(centre=spectrum.mean, **params)
    evaluate = tf.function(pdf.pdf, input_signature=[tf.TensorSpec([None, 1], tf.float64)], autograph=False)
    for smear_factor in (1, 1e-3, 0):
        values = draw_morph(spectrum, rng)
        values["smear"] *= smear_factor * is_smeared
        zfit.param.set_values(list(params.values()), [values[key] for key in params])
        x, expected = spectrum.compute_expected(**values)
        assert_matches(evaluate(x[:, None]), expected)


@pytest.mark.slow
def test_one_graph_follows_the_parameters_of_the_parent(rng):
    spectrum = Spectrum.draw(rng, max_range_ratio=1000)
    mean, width = make_parameter("mean", spectrum.mean), make_parameter("width", 5 * spectrum.width)
    parent = rk.FormulaPDF(spectrum.get_formula("mean", "width"), obs=spectrum.get_space(), params=[mean, width])
    smear = draw_morph(spectrum, rng)["smear"]
    pdf = parent.morph(smear=smear)
    evaluate = tf.function(pdf.pdf, input_signature=[tf.TensorSpec([None, 1], tf.float64)], autograph=False)
    for _ in range(2):
        moved = replace(spectrum, mean=spectrum.lower + spectrum.length * rng.uniform(0.2, 0.8))
        zfit.param.set_values([mean, width], [moved.mean, moved.width])
        x, expected = moved.compute_expected(smear=smear)
        assert_matches(evaluate(x[:, None]), expected)


@pytest.mark.parametrize("is_smeared", [False, True])
def test_gaussian_at_a_limit_is_continued(rng, is_smeared):
    spectrum = replace(Spectrum.draw(rng, max_range_ratio=3000), kind="gauss", level=0.0)
    side = rng.choice([-1, 1])
    limit = spectrum.lower if side > 0 else spectrum.upper
    spectrum = replace(spectrum, mean=limit + side * spectrum.width * rng.uniform(0, 2))
    values = {"shift": side * spectrum.width * rng.uniform(0, 3), "smear": spectrum.width * is_smeared}
    pdf = spectrum.build_pdf().morph(make_parameter("shift", values["shift"]), smear=values["smear"])
    x, expected = spectrum.compute_expected(**values)
    assert_matches(pdf.pdf(x), expected)


@pytest.mark.slow
@pytest.mark.parametrize("bandwidth", [None, 0.05])
def test_pile_up_at_a_limit_does_not_grow(rng, bandwidth):
    fraction = rng.uniform(0.05, 0.6)
    sample = np.where(rng.random(10_000) < fraction, 1.0, rng.random(10_000))
    template = rk.RelativeKDE(sample, obs=UNIT_INTERVAL, bandwidth=bandwidth)
    expected = 1 - template.cdf([0.7])[0]
    shifted = template.morph(shift=-0.1)
    assert 1 - shifted.cdf([0.6])[0] == pytest.approx(expected + 0.1 * (1 - fraction), abs=0.03)
    assert 1 - template.morph(smear=0.03).cdf([0.7])[0] < expected + 0.01


@pytest.mark.slow
@pytest.mark.parametrize("estimator", ["default", "bandwidth", "histogram"])
def test_smeared_estimate_equals_the_direct_sum_also_with_signed_pairs(rng, estimator):
    space = zfit.Space("x", -1, draw_log_uniform(rng, 2, 100))
    sample = np.r_[rng.normal(0.5, 0.03, 2000), rng.beta(2, 2, 1000)]
    weights = np.repeat([2.0, -1.0], len(sample))
    if estimator in ("default", "bandwidth"):
        options = {"bandwidth": 0.05} if estimator == "bandwidth" else {}
        template = rk.RelativeKDE(np.tile(sample, 2), obs=space, weights=weights, **options)
    else:
        edges = np.r_[-1, np.linspace(0, 1, 41), space.v1.upper[0]]
        histogram = np.histogram(sample, edges)[0] + 1.0, edges
        template = rk.GridPDF.from_hist(histogram, space)
    smear = draw_log_uniform(rng, 0.003, 0.1)
    pdf = template.morph(0.02, smear=make_parameter("smear", smear), obs=UNIT_INTERVAL)
    x = np.linspace(0, 1, 1001)
    expected = normalize(convolve_directly(template, x, 0.02, smear), x)
    assert_matches(pdf.pdf(x), expected, floor=0.1)


@pytest.mark.slow
@pytest.mark.parametrize("dimension_count", [2, 3])
def test_correlated_narrow_peak_in_several_variables(rng, dimension_count):
    names = ["x", "y", "z"][:dimension_count]
    upper_limits = [draw_log_uniform(rng, 20, 1000), *rng.uniform(15, 30, dimension_count - 1)]
    space = zfit.Space(names, lower=[-10.0] * dimension_count, upper=upper_limits)
    slope = rng.uniform(-0.7, 0.7)
    formula = "*".join(["gaus(x, 0, 1)", f"gaus(y - {slope} * x, 0, 1)", "gaus(z, 0, 1.5)"][:dimension_count])
    smears = np.array([draw_log_uniform(rng, 0.1, 1.5), rng.choice([0, 0.5]), 0])[:dimension_count]
    pdf = rk.FormulaPDF(formula, obs=space).morph({"x": 0.7}, smear=smears.tolist())

    covariance = np.array([[1, slope, 0], [slope, 1 + slope**2, 0], [0, 0, 1.5**2]])[:dimension_count, :dimension_count]
    expected = stats.multivariate_normal([0.7, 0, 0][:dimension_count], covariance + np.diag(smears**2))
    points = expected.rvs(500, rng)
    assert_matches(pdf.pdf(points), expected.pdf(points), floor=0.03)


@pytest.mark.slow
def test_smearing_in_four_variables(rng):
    names = ["x", "y", "a", "b"]
    space = zfit.Space(names, lower=[-6, -6, 0, 0], upper=[draw_log_uniform(rng, 8, 100), 6, 1, 1])
    slope = rng.uniform(-0.7, 0.7)
    plane = rk.FormulaPDF(f"gaus(x, 0, 1) * gaus(y - {slope} * x, 0, 1)", obs=space.with_obs(names[:2]))
    angles = rk.FormulaPDF("1 + a * b^2", obs=space.with_obs(names[2:]))
    smears = np.array([draw_log_uniform(rng, 0.1, 1), rng.choice([0, 0.5])])
    pdf = rk.FactorisedPDF([plane, angles]).morph({"x": 0.7}, smear=[*smears, 0, 0])

    normal = stats.multivariate_normal([0.7, 0], np.array([[1, slope], [slope, 1 + slope**2]]) + np.diag(smears**2))
    points = np.c_[normal.rvs(500, rng), rng.random((500, 2))]
    expected = normal.pdf(points[:, :2]) * (1 + points[:, 2] * points[:, 3] ** 2) * 6 / 7
    assert_matches(pdf.pdf(points), expected, floor=0.03)


@pytest.mark.slow
def test_flat_estimate_stays_flat_at_a_curved_boundary(rng):
    template = rk.RelativeKDE(draw_events(DALITZ, flat_density, 200_000, rng), obs=DALITZ, bandwidth=0.2)
    pdf = template.morph(shift={"x": rng.uniform(0.2, 0.4)}, smear={"x": rng.choice([0, 0.1])})
    values = pdf.pdf(draw_events(DALITZ, flat_density, 2000, rng)) * DALITZ.volume
    assert np.quantile(np.abs(values - 1), 0.99) < 0.1


@pytest.mark.slow
def test_conditional_stays_normalized_for_each_event(rng, tmp_path):
    space = zfit.Space("x", -4, 4) * zfit.Space("error", 0.5, 2)
    conditional = rk.FormulaPDF("gaus(x, 0, error) * error^2", obs=space).conditional("error")
    shift, smear = rng.uniform(-1, 1), rng.uniform(0.1, 0.7)
    pdf = save_and_load(conditional.morph({"x": shift}, smear={"x": smear}), tmp_path)
    x, errors = rng.uniform(-4, 4, 200), rng.uniform(0.5, 2, 200)
    widths = np.hypot(errors, smear)
    expected = stats.truncnorm.pdf(x, (-4 - shift) / widths, (4 - shift) / widths, shift, widths)
    assert_matches(pdf.pdf(np.c_[x, errors]), expected)


def test_morphs_compose(rng):
    spectrum = Spectrum.draw(rng)
    first, second = (draw_morph(spectrum, rng) | {"scale": 1.0} for _ in range(2))
    pdf = spectrum.build_pdf().morph(**first).morph(**second)
    x, expected = spectrum.compute_expected(
        first["shift"] + second["shift"], 1, np.hypot(first["smear"], second["smear"])
    )
    assert_matches(pdf.pdf(x), expected)


@pytest.mark.slow
def test_integrals_quantiles_samples_and_products_of_a_morph(rng):
    spectrum = Spectrum.draw(rng)
    values = draw_morph(spectrum, rng)
    pdf = spectrum.build_pdf().morph(centre=spectrum.mean, **values)
    x, density = spectrum.compute_expected(**values)
    cdf = np.r_[0, np.cumsum(np.diff(x) * (density[1:] + density[:-1]) / 2)]
    quartiles = np.interp([0.25, 0.75], cdf, x)
    assert_allclose(pdf.cdf(quartiles), [0.25, 0.75], atol=1e-3)
    assert pdf.integrate(tuple(quartiles)).numpy() == pytest.approx([0.5], abs=1e-3)
    assert stats.kstest(pdf.sample(5000).to_numpy()[:, 0], lambda x_values: np.interp(x_values, x, cdf)).pvalue > 1e-4

    efficiency = rk.Efficiency.from_density(rk.GridPDF([0.2, 0.9], obs=spectrum.get_space()))
    assert_matches(efficiency.apply(pdf).pdf(x), normalize(density * efficiency(x), x))


def test_narrower_range_has_its_part_of_the_yield(rng, tmp_path):
    spectrum = Spectrum.draw(rng)
    values = draw_morph(spectrum, rng)
    shift = make_parameter("shift", 0.0)
    fit_range = zfit.Space("x", spectrum.mean, spectrum.upper)
    template = spectrum.build_pdf(extended=make_parameter("count", 1000.0))
    pdf = save_and_load(template.morph(shift, smear=values["smear"], obs=fit_range), tmp_path)
    shift.set_value(values["smear"])
    x, density = spectrum.compute_expected(shift=values["smear"], smear=values["smear"])
    cdf = np.r_[0, np.cumsum(np.diff(x) * (density[1:] + density[:-1]) / 2)]
    assert float(pdf.get_yield().value()) == pytest.approx(1000 * (1 - np.interp(spectrum.mean, x, cdf)), rel=1e-3)
