"""Interpolations between random shapes against the shape at the intermediate point."""

from dataclasses import replace

import numpy as np
import pytest
import tensorflow as tf
import zfit
from morph_reference import SEEDS, Spectrum, assert_matches, draw_log_uniform, make_parameter, normalize, save_and_load
from numpy.testing import assert_allclose
from reference import UNIT_INTERVAL
from scipy import stats

import zfit_relkde as rk

pytestmark = pytest.mark.parametrize("seed", SEEDS)
X = np.linspace(0, 1, 2001)


@pytest.fixture
def rng(seed):
    return np.random.default_rng(seed)


def make_family(spectrum, rng):
    """Return the function from a parameter in [0, 1] to `spectrum` with another mean and width."""
    distance = min(spectrum.width * draw_log_uniform(rng, 0.5, 300), spectrum.length / 5)
    growth = rng.choice([0, 0.5])
    return lambda t: replace(spectrum, mean=spectrum.mean + t * distance, width=spectrum.width * (1 + growth * t))


@pytest.mark.slow
def test_peak_moves_on_any_range_and_background(rng, tmp_path):
    family = make_family(Spectrum.draw(rng, max_range_ratio=1e4), rng)
    parameter = make_parameter("t", 0.0)
    pdf = rk.interpolate(parameter, {t: family(t).build_pdf() for t in (0, 1)})
    for t in (0, 1, rng.uniform(0.2, 0.8)):
        parameter.set_value(t)
        x, expected = family(t).compute_expected()
        assert_matches(pdf.pdf(x), expected, 1e-3 if t in (0, 1) else 0.02)
    assert_allclose(save_and_load(pdf, tmp_path).pdf(x), pdf.pdf(x), rtol=1e-5)


@pytest.mark.parametrize(
    "background",
    ["0", "2 * x * (1 - x)", "1 / (x + 0.2)^2", "1 + 0.3 * gaus(x, 0.8, 0.01, 1)", "sqrt(x) * exp(-3 * x)"],
)
def test_asymmetric_peak_keeps_its_tails_on_a_structured_background(rng, background):
    width = draw_log_uniform(rng, 0.003, 0.015)
    distance = rng.uniform(0.02, 0.2)

    def build_pdf(t):
        pull = f"(x - {0.35 + t * distance}) / {width}"
        return rk.FormulaPDF(
            f"0.1 / {width} / (exp(-0.4 * {pull}) + exp(2 * {pull})) + {background}", obs=UNIT_INTERVAL
        )

    pdf = rk.interpolate(0.5, {t: build_pdf(t) for t in (0, 1)})
    assert_matches(pdf.pdf(X), build_pdf(0.5).pdf(X).numpy(), 0.03, floor=0.03)


@pytest.mark.parametrize(
    "background", ["2 * x * (1 - x)", "1 + 0.6 * sin(7 * x)", "exp(-2 * x) / (1 + exp(5 - 20 * x))"]
)
def test_broad_peaks_that_overlap_move_on_a_curved_background(rng, background):
    distance = rng.uniform(0.05, 0.12)

    def build_pdf(t):
        peak = f"gaus(x, {0.35 + t * distance}, {0.028 * (1 + 0.3 * t)}, 1)"
        return rk.FormulaPDF(f"0.25 * {peak} + {background}", obs=UNIT_INTERVAL)

    pdf = rk.interpolate(0.5, {t: build_pdf(t) for t in (0, 1)})
    assert_matches(pdf.pdf(X), build_pdf(0.5).pdf(X).numpy(), 0.01, floor=0.03)


def test_mass_point_near_a_limit(rng):
    spectrum = replace(Spectrum.draw(rng, max_range_ratio=3000), kind="gauss", slope=0.0)
    family = make_family(replace(spectrum, mean=spectrum.lower + spectrum.width * rng.uniform(0.3, 2)), rng)
    pdf = rk.interpolate(make_parameter("t", 0.5), {t: family(t).build_pdf() for t in (0, 1)})
    x, expected = family(0.5).compute_expected()
    # The part of the peak that is outside the range changes the ratio of peak and background.
    assert_matches(pdf.pdf(x), expected, 0.1 if spectrum.level else 1e-3)


@pytest.mark.slow
@pytest.mark.parametrize("background_fraction", [0, 0.7])
def test_estimates_with_signed_pairs_give_the_intermediate_distribution(rng, background_fraction):
    width = rng.uniform(0.01, 0.04)
    start = rng.choice([width, 0.3])

    def draw_sample(t, count):
        peak = rng.normal(start + 0.2 * t, width * (1 + 0.3 * t), count)
        sample = np.where(rng.random(count) < background_fraction, rng.exponential(0.4, count), peak)
        return sample[(sample > 0) & (sample < 1)]

    def build_template(t):
        sample = draw_sample(t, 50_000)
        return rk.RelativeKDE(np.tile(sample, 2), obs=UNIT_INTERVAL, weights=np.repeat([2.0, -1.0], len(sample)))

    pdf = rk.interpolate(make_parameter("t", 0.5), {t: build_template(t) for t in (0, 1)})
    expected = stats.ecdf(draw_sample(0.5, 1_000_000)).cdf.evaluate(X)
    assert np.abs(pdf.cdf(X) - expected).max() < 0.02


@pytest.mark.slow
def test_peak_moves_on_a_background_in_two_variables(rng):
    plane = UNIT_INTERVAL * zfit.Space("y", 0, 1)
    width = rng.uniform(0.01, 0.03)

    def build_pdf(t):
        peak = f"gaus(x, {0.3 + 0.3 * t}, {width * (1 + 0.3 * t)}, 1) * (0.2 + y)"
        return rk.FormulaPDF(f"0.3 * {peak} + exp(-2 * x - y)", obs=plane)

    points = rng.random((3000, 2))
    pdf = rk.interpolate(0.5, {t: build_pdf(t) for t in (0, 1)})
    assert_matches(pdf.pdf(points), build_pdf(0.5).pdf(points).numpy(), 0.01)


def test_periodic_peak_takes_the_shorter_way(rng):
    angle = rk.OneDimPhaseSpace("x", 0, 1, periodic=True)
    start = rng.uniform(0.8, 1)

    def build_pdf(t):
        return rk.FormulaPDF(f"0.3 + exp(20 * (cos(2 * pi * (x - {start + 0.25 * t})) - 1))", obs=angle)

    pdf = rk.interpolate(make_parameter("t", 0.4), {t: build_pdf(t) for t in (0, 1)})
    assert_matches(pdf.pdf(X), build_pdf(0.4).pdf(X).numpy())


@pytest.mark.slow
def test_conditional_stays_normalized_for_each_event(rng):
    space = zfit.Space("x", -4, 4) * zfit.Space("error", 0.5, 1.5)
    means = rng.uniform(-1, 0), rng.uniform(0.5, 1)
    pdfs = {mean: rk.FormulaPDF(f"gaus(x, {mean}, error) * error", obs=space).conditional("error") for mean in means}
    x, errors = rng.uniform(-4, 4, 200), rng.uniform(0.5, 1.5, 200)
    mean = np.mean(means)
    expected = stats.truncnorm.pdf(x, (-4 - mean) / errors, (4 - mean) / errors, mean, errors)
    assert_matches(rk.interpolate(mean, pdfs).pdf(np.c_[x, errors]), expected, 5e-3)


@pytest.mark.slow
def test_interpolation_and_smearing_commute_in_a_graph(rng):
    spectrum = replace(Spectrum.draw(rng, max_range_ratio=3000), kind="gauss")
    parameter = make_parameter("t", 0.1)
    smear = 0.7 * spectrum.width

    def move(t):
        return replace(spectrum, mean=spectrum.mean + t * spectrum.length / 10)

    pdfs = {t: move(t).build_pdf() for t in (0, 1)}
    smeared_last = rk.interpolate(parameter, pdfs).morph(smear=smear)
    smeared_first = rk.interpolate(parameter, {t: pdf.morph(smear=smear) for t, pdf in pdfs.items()})
    x, expected = move(0.6).compute_expected(smear=smear)
    evaluate = tf.function(lambda: [smeared_last.pdf(x), smeared_first.pdf(x)], autograph=False)
    evaluate()
    parameter.set_value(0.6)
    for values in evaluate():
        assert_matches(values, expected, 0.01)


@pytest.mark.slow
@pytest.mark.parametrize("method", ["horizontal", "vertical"])
def test_norm_and_yields_are_preserved(rng, method, tmp_path):
    norm = zfit.Space("x", 0.2, rng.uniform(0.7, 0.9))
    yields = {0.4: make_parameter("count", 100.0), 0.5: 300.0}
    pdfs = {
        mean: rk.FormulaPDF(f"gaus(x, {mean}, 0.1)", obs=UNIT_INTERVAL, norm=norm, extended=value)
        for mean, value in yields.items()
    }
    parameter = make_parameter("t", 0.4)
    pdf = save_and_load(rk.interpolate(parameter, pdfs, method=method), tmp_path)
    assert_matches(pdf.ext_pdf(X), pdfs[0.4].ext_pdf(X).numpy())

    fit_range = zfit.Space("x", 0.45, 1)
    narrow = save_and_load(rk.interpolate(parameter, pdfs, method=method, obs=fit_range), tmp_path)
    parameter.set_value(0.475)
    assert float(pdf.get_yield().value()) == pytest.approx(250)
    x = X[X > 0.45]
    assert_matches(narrow.ext_pdf(x), pdf.ext_pdf(x).numpy())
    assert_matches(narrow.pdf(x), normalize(pdf.pdf(x).numpy(), x), 5e-3)
