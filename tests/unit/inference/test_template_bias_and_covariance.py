"""The bias and the extra covariance from estimated templates, against refits and direct sums."""

import numpy as np
import pytest
import zfit
from numpy.testing import assert_allclose
from reference import DALITZ, UNIT_INTERVAL, draw_events, flat_density
from scipy.optimize import brentq

import zfit_relkde as rk


def draw_peak(count, rng):
    return rng.normal(0.5, 0.05, count)


def draw_exponential(count, rng):
    return -np.log(1 - rng.random(count) * (1 - np.exp(-3))) / 3


def minimize(loss):
    result = rk.Minuit(tol=1e-5).minimize(loss)
    assert result.valid
    return result


def fit_fraction(signal, background):
    return brentq(lambda f: np.sum((signal - background) / (f * signal + (1 - f) * background)), 0.01, 0.99)


def test_corrected_value_and_error_match_a_direct_sum(rng):
    """For a fraction the equation is linear, and with this many events the folds do not matter."""
    samples = (draw_peak(50_000, rng), draw_exponential(50_000, rng))
    x = np.r_[draw_peak(3000, rng), draw_exponential(7000, rng)]
    templates = [rk.RelativeKDE(sample, obs=UNIT_INTERVAL, bandwidth=0.15) for sample in samples]
    fraction = zfit.Parameter("f", 0.5, 0, 1)
    result = minimize(zfit.loss.UnbinnedNLL(zfit.pdf.SumPDF(templates, fraction), UNIT_INTERVAL.data(x)))
    effects = rk.template_effects(result, *templates)
    f = result.params[fraction]["value"]

    def compute_score(points):
        signal, background = (template.pdf(points).numpy() for template in templates)
        return (signal - background) / (f * signal + (1 - f) * background)

    signal, background = map(compute_score, samples)
    sensitivity = signal.mean() - background.mean()
    error = np.sqrt((f**2 * signal.var() + (1 - f) ** 2 * background.var()) / 50_000) / sensitivity
    corrected = effects.params[fraction]
    assert corrected["value"] == pytest.approx(-background.mean() / sensitivity, abs=0.05 * corrected["error"])
    assert np.sqrt(effects.covariance[fraction, fraction]) == pytest.approx(error, rel=0.02)
    assert corrected["error"] == pytest.approx(np.hypot(error, compute_score(x).std() / 100 / sensitivity), rel=0.02)
    assert effects.bias[fraction] == effects.bias["f"] == effects.bias[0] == pytest.approx(f - corrected["value"])
    assert abs(corrected["value"] - 0.3) < 2 * corrected["error"] < effects.bias[0] / 2
    assert effects.total_covariance[0, 0] == pytest.approx(corrected["error"] ** 2)
    assert float(fraction) == f
    assert "template_error" in str(effects)


@pytest.mark.slow
def test_background_covariance_matches_refits(rng):
    background = rk.RelativeKDE(draw_exponential(2000, rng), obs=UNIT_INTERVAL, bandwidth=0.05)
    fraction = zfit.Parameter("f", 0.3, 0, 1)
    signal = zfit.pdf.Gauss(0.5, 0.05, obs=UNIT_INTERVAL.space)
    x = np.r_[draw_peak(600, rng), draw_exponential(1400, rng)]
    effects = rk.template_effects(
        minimize(zfit.loss.UnbinnedNLL(zfit.pdf.SumPDF([signal, background], fraction), UNIT_INTERVAL.data(x)))
    )
    refits = [fit_fraction(signal.pdf(x).numpy(), replica.pdf(x).numpy()) for replica in background.bootstrap(500, 0)]
    assert np.sqrt(effects.covariance[0, 0]) == pytest.approx(np.std(refits), rel=0.15)


@pytest.mark.slow
@pytest.mark.parametrize("options", [{"bandwidth": 0.3}, {}])
def test_efficiency_covariance_matches_refits(rng, options):
    generated = rng.uniform(0, 1, 5000)
    k = zfit.Parameter("k", -1.0)
    passed = generated[rng.random(5000) < 0.3 + 0.5 * generated]
    efficiency = rk.Efficiency(passed, generated, obs=UNIT_INTERVAL, **options)
    x = draw_events(UNIT_INTERVAL, lambda p: np.exp(-2 * p[:, 0]) * (0.3 + 0.5 * p[:, 0]), 3000, rng)
    nodes = (np.arange(500) + 0.5) / 500
    result = minimize(
        zfit.loss.UnbinnedNLL(efficiency.apply(zfit.pdf.Exponential(k, obs=UNIT_INTERVAL.space)), UNIT_INTERVAL.data(x))
    )
    effects = rk.template_effects(result, efficiency)

    def fit_slope(values):
        return brentq(lambda k: np.average(nodes, weights=values * np.exp(k * nodes)) - x.mean(), -9, 9)

    unsmoothed = rk.Efficiency(passed, generated, obs=UNIT_INTERVAL, bandwidth=0.02, bins=257)
    refit_std = np.std([fit_slope(replica(nodes)) for replica in unsmoothed.bootstrap(400, 5)])
    assert effects.params[k]["template_error"] == pytest.approx(refit_std, rel=0.15)
    assert effects.params[k]["error"] == pytest.approx(np.hypot(refit_std, result.hesse()[k]["error"]), rel=0.1)
    assert effects.params[k]["value"] == pytest.approx(fit_slope(unsmoothed(nodes)), abs=0.3 * refit_std)


@pytest.mark.slow
def test_shared_template_is_counted_once_and_constraints_are_included(rng):
    """Two halves of the data with one yield each are, in their sum, one fit of all the data."""
    template = rk.RelativeKDE(draw_exponential(2000, rng), obs=UNIT_INTERVAL, bandwidth=0.2)
    x = rng.permutation(np.r_[draw_peak(1200, rng), draw_exponential(2800, rng)])
    mean = zfit.Parameter("mean", 0.5, 0.4, 0.6)

    def build_loss(suffix, events, **options):
        yields = [zfit.Parameter(f"{name}{suffix}", len(events) / 2, 0, 9000) for name in "sb"]
        components = [
            zfit.pdf.Gauss(mean, 0.05, obs=UNIT_INTERVAL.space, extended=yields[0]),
            template.create_extended(yields[1]),
        ]
        return zfit.loss.ExtendedUnbinnedNLL(zfit.pdf.SumPDF(components), UNIT_INTERVAL.data(events), **options)

    single_fit = rk.template_effects(minimize(build_loss("", x)), template)
    constraint = zfit.constraint.GaussianConstraint(mean, observation=float(mean), sigma=1e-4)
    split_fit = rk.template_effects(
        minimize(build_loss("1", x[:2000], constraints=constraint) + build_loss("2", x[2000:])), template, template
    )
    total = sum(split_fit.covariance[a, b] for a in ("s1", "s2") for b in ("s1", "s2"))
    assert total == pytest.approx(single_fit.covariance["s", "s"], rel=0.05)
    assert split_fit.bias["s1"] + split_fit.bias["s2"] == pytest.approx(single_fit.bias["s"], abs=2)
    assert split_fit.params["mean"]["error"] == pytest.approx(1e-4, rel=0.02)


@pytest.mark.slow
def test_effects_propagate_through_a_product_and_a_restriction(rng):
    def band_density(points):
        return np.exp(-((points[:, 0] - 1.2) ** 2) / 0.02)

    mass = zfit.Space("mass", 0, 1)
    fraction = zfit.Parameter("f", 0.5, 0, 1)
    template = rk.RelativeKDE(draw_events(DALITZ, band_density, 40_000, rng), obs=DALITZ, bandwidth=0.5)
    points = np.column_stack(
        [
            np.vstack([draw_events(DALITZ, band_density, 6000, rng), draw_events(DALITZ, flat_density, 14_000, rng)]),
            rng.random(20_000),
        ]
    )
    flat_mass = rk.UniformPDF(obs=mass)
    estimates = []
    for signal in (
        template,
        zfit.pdf.ProductPDF([template, flat_mass]),
        rk.FactorisedPDF([template, rk.FormulaPDF("1 + 0*x", obs=DALITZ)], obs=DALITZ),
    ):
        region = DALITZ * mass if signal.n_obs == 3 else DALITZ
        model = zfit.pdf.SumPDF([signal, rk.UniformPDF(obs=region)], fraction)
        data = region.data(points[:, : signal.n_obs])
        result = minimize(zfit.loss.UnbinnedNLL(model, data))
        estimates.append(rk.template_effects(result).params[fraction])
    for other in estimates[1:]:
        assert_allclose([*other.values()], [*estimates[0].values()], rtol=0.05, atol=1e-4)
    assert abs(estimates[0]["value"] - 0.3) < 2.5 * estimates[0]["error"] < estimates[0]["bias"] / 3


@pytest.mark.slow
def test_effects_propagate_through_a_convolution_and_a_morph(rng):
    wide = zfit.Space("x", -0.2, 1.2)
    narrow = UNIT_INTERVAL.space
    template = rk.RelativeKDE(draw_peak(20_000, rng), obs=wide, norm=narrow, bandwidth=0.12)
    fraction = zfit.Parameter("f", 0.5, 0, 1)
    shift = zfit.Parameter("shift", 0.0, -0.05, 0.05)
    signal = zfit.pdf.FFTConvPDFV1(
        template.morph(shift=shift), zfit.pdf.Gauss(0, 0.03, obs=zfit.Space("x", -0.15, 0.15)), obs=narrow
    )
    x = np.r_[draw_peak(6000, rng) + rng.normal(0.01, 0.03, 6000), rng.random(14_000)]
    model = zfit.pdf.SumPDF([signal, rk.UniformPDF(obs=narrow)], fraction, obs=narrow)
    estimates = rk.template_effects(minimize(zfit.loss.UnbinnedNLL(model, UNIT_INTERVAL.data(x))), template).params
    assert abs(estimates[fraction]["value"] - 0.3) < 2.5 * estimates[fraction]["error"] < estimates[fraction]["bias"]
    assert estimates[shift]["template_error"] == pytest.approx(0.05 / np.sqrt(20_000), rel=0.2)


@pytest.mark.parametrize("estimator", [rk.ExactKDE, rk.AdaptiveKDE, rk.GEM, rk.PolynomialPDF])
@pytest.mark.slow
def test_every_estimator_gives_the_same_correction(rng, estimator):
    sample = draw_exponential(2000, rng)
    x = np.r_[draw_peak(600, rng), draw_exponential(1400, rng)]
    fraction = zfit.Parameter("f", 0.3, 0, 1)
    estimates = []
    for template in (rk.RelativeKDE(sample, obs=UNIT_INTERVAL), estimator(sample, obs=UNIT_INTERVAL)):
        model = zfit.pdf.SumPDF([zfit.pdf.Gauss(0.5, 0.05, obs=UNIT_INTERVAL.space), template], fraction)
        estimates.append(
            rk.template_effects(minimize(zfit.loss.UnbinnedNLL(model, UNIT_INTERVAL.data(x)))).params[fraction]
        )
    assert estimates[1]["value"] == pytest.approx(estimates[0]["value"], abs=0.3 * estimates[0]["error"])
    assert estimates[1]["error"] == pytest.approx(estimates[0]["error"], rel=0.1)


@pytest.mark.slow
def test_truncated_model_has_the_effects_of_the_vetoed_one(rng):
    """zfit gives it a yield of shape (1,) that depends on the template, and normalizes it differently in a graph."""
    sample = draw_exponential(20_000, rng)
    x = np.r_[draw_peak(500, rng), draw_exponential(1500, rng)]
    vetoed = UNIT_INTERVAL.veto("x", 0.2, 0.3)
    events = vetoed.data(x).to_numpy()
    estimates = []
    for space in (UNIT_INTERVAL, vetoed):
        peak = rk.FormulaPDF("gaus(x, 0.5, 0.05)", obs=space, extended=zfit.Parameter("s", 500, 0, 9000))
        template = rk.RelativeKDE(sample, obs=space, bandwidth=0.1, extended=zfit.Parameter("b", 1500, 0, 9000))
        model = zfit.pdf.SumPDF([peak, template])
        if space is UNIT_INTERVAL:
            model = model.to_truncated([zfit.Space("x", 0, 0.2), zfit.Space("x", 0.3, 1)])
        result = zfit.minimize.Minuit().minimize(zfit.loss.ExtendedUnbinnedNLL(model, space.data(events)))
        estimates.append(rk.template_effects(result).params["s"])
    assert estimates[0]["value"] == pytest.approx(estimates[1]["value"], abs=0.1 * estimates[1]["error"])
    assert estimates[0]["template_error"] == pytest.approx(estimates[1]["template_error"], rel=0.05)


def test_template_outside_the_fit_is_rejected(rng):
    template, other = (rk.RelativeKDE(draw_exponential(200, rng), obs=UNIT_INTERVAL, bandwidth=0.3) for _ in range(2))
    model = zfit.pdf.SumPDF([template, rk.UniformPDF(obs=UNIT_INTERVAL)], zfit.Parameter("f", 0.5, 0, 1))
    result = minimize(
        zfit.loss.UnbinnedNLL(model, UNIT_INTERVAL.data(np.r_[draw_exponential(200, rng), rng.random(200)]))
    )
    with pytest.raises(ValueError, match="not part of the fit's model"):
        rk.template_effects(result, other)
    with pytest.raises(ValueError, match="not estimated from a sample"):
        rk.template_effects(result, model.pdfs[1])


@pytest.mark.slow
def test_small_boundary_cells_add_no_variance(rng):
    signal = rk.FormulaPDF("gaus(x, 0.8, 0.05)", obs=DALITZ)
    fraction = zfit.Parameter("f", 0.3, 0, 1)
    data = DALITZ.data([signal.sample(3000).to_numpy(), draw_events(DALITZ, flat_density, 7000, rng)])
    errors = []
    for _ in range(4):
        model = zfit.pdf.SumPDF(
            [signal, rk.RelativeKDE(draw_events(DALITZ, flat_density, 5000, rng), obs=DALITZ, bandwidth=2, bins=97)],
            fraction,
        )
        result = minimize(zfit.loss.UnbinnedNLL(model, data))
        errors.append(rk.template_effects(result).params[fraction]["template_error"])
    assert_allclose(errors, np.mean(errors), rtol=0.06)


@pytest.mark.slow
@pytest.mark.parametrize("is_morphed", [False, pytest.param(True, marks=pytest.mark.slow)])
def test_closed_forms_agree_with_the_tape(rng, is_morphed):
    template = rk.RelativeKDE(rng.normal(0.5, 0.06, 800), obs=UNIT_INTERVAL)
    signal = template.morph(shift=zfit.Parameter("shift", 0, -0.1, 0.1), smear=0.02) if is_morphed else template
    background = rk.RelativeKDE(draw_exponential(800, rng), obs=UNIT_INTERVAL, bandwidth=0.3)
    model = zfit.pdf.SumPDF([signal, background], zfit.Parameter("f", 0.3, 0, 1))
    data = UNIT_INTERVAL.data(np.r_[rng.normal(0.5, 0.063, 1000), draw_exponential(2000, rng)])
    # With a `fit_range`, the model is differentiated as a whole.
    results = [
        minimize(zfit.loss.UnbinnedNLL(model, data, fit_range=fit_range)) for fit_range in (UNIT_INTERVAL.box, None)
    ]
    tape_estimates = rk.template_effects(results[0]).params
    for param, estimate in rk.template_effects(results[1]).params.items():
        assert estimate["error"] == pytest.approx(tape_estimates[param]["error"], rel=1e-3)
        assert estimate["value"] == pytest.approx(tape_estimates[param]["value"], abs=0.01 * estimate["error"])
