"""Upper limits and significances, against closed forms and direct sums."""

import pickle

import numpy as np
import pytest
import zfit
from fit_models import build_search, build_unbinned_loss
from reference import DALITZ, UNIT_INTERVAL, draw_events, flat_density
from scipy import integrate, optimize, special, stats

import zfit_relkde as rk

SPACE = UNIT_INTERVAL.space


def fit_peak(events, background_yield, width=0.03, limits=(-50, 1000)):
    """Return the fit of a Gaussian peak over a known flat background."""
    peak = zfit.pdf.Gauss(0.5, width, obs=SPACE, extended=zfit.Parameter("s", 1, *limits))
    model = zfit.pdf.SumPDF([peak, rk.UniformPDF(obs=SPACE, extended=background_yield)])
    return rk.Minuit().minimize(zfit.loss.ExtendedUnbinnedNLL(model, zfit.Data(np.asarray(events, float), obs=SPACE)))


def fit_count(count, background_yield):
    """Return the fit of a signal that has the shape of the known background."""
    components = [
        zfit.pdf.Gauss(0.5, 1, obs=SPACE, extended=n) for n in (zfit.Parameter("s", 1, 0, 200), background_yield)
    ]
    data = zfit.Data(np.linspace(0.1, 0.9, count), obs=SPACE)
    return rk.Minuit().minimize(zfit.loss.ExtendedUnbinnedNLL(zfit.pdf.SumPDF(components), data))


def compute_reference_limits(compute_loss, compute_asimov_statistic, level=0.05, upper=900):
    """Return the observed limit and the five expected ones, for a loss without nuisance parameters."""
    best = optimize.minimize_scalar(compute_loss, bounds=(0, upper), options={"xatol": 1e-9})

    def compute_cls(value):
        q, asimov = 2 * (compute_loss(value) - best.fun), compute_asimov_statistic(value)
        if q <= asimov:
            return stats.norm.sf(q**0.5) / stats.norm.cdf(asimov**0.5 - q**0.5)
        return stats.norm.sf((q + asimov) / (2 * asimov**0.5)) / stats.norm.sf((q - asimov) / (2 * asimov**0.5))

    def solve_expected(sigma):
        target = sigma + stats.norm.isf(level * stats.norm.cdf(sigma))
        return optimize.brentq(lambda value: compute_asimov_statistic(value) - target**2, 1e-3 * upper / 900, upper)

    observed = optimize.brentq(lambda value: compute_cls(value) - level, best.x + 1e-4 * upper, upper)
    return [observed, *map(solve_expected, range(-2, 3))]


def integrate_deviance(compute_truth, compute_model, width):
    points = 0.5 + width * np.arange(-6, 7)
    return 2 * integrate.quad(lambda x: special.kl_div(compute_truth(x), compute_model(x)), 0, 1, points=points)[0]


@pytest.mark.parametrize("case", ["excess", "large excess", "deficit", "narrow peak far from all events"])
def test_unbinned_results_match_direct_integrals(rng, case):
    width = 2e-4 if "narrow" in case else 0.03
    events = rng.random(2000 if "narrow" in case else 200)
    if "excess" in case:
        events = np.r_[events, rng.normal(0.5, width, 300 if "large" in case else 15)]
    else:
        events = events[np.abs(events - 0.5) > 1.5 * width]
    background = 20_000 if "narrow" in case else 200
    result = fit_peak(events, background, width, limits=(-10, 1000))

    def evaluate_peak(x):
        return np.exp(-0.5 * ((x - 0.5) / width) ** 2) / (np.sqrt(2 * np.pi) * width)

    def compute_loss(value):
        return value - np.log(value * evaluate_peak(events) + background).sum()

    expected = compute_reference_limits(
        compute_loss,
        lambda s: integrate_deviance(lambda _: background, lambda x: background + s * evaluate_peak(x), width),
        0.1,
    )
    limit = rk.compute_upper_limit(result, "s", confidence_level=0.9)
    assert [limit.observed, *limit.expected.values()] == pytest.approx(expected, rel=3e-3)

    significance = rk.compute_significance(result, "s", signal_value=20)
    best_loss = compute_loss(max(result.params["s"]["value"], 0))
    asimov_statistic = integrate_deviance(lambda x: background + 20 * evaluate_peak(x), lambda _: background, width)
    assert significance.observed**2 == pytest.approx(2 * (compute_loss(0) - best_loss), abs=1e-3)
    assert significance.expected**2 == pytest.approx(asimov_statistic, rel=5e-3)


@pytest.mark.parametrize("is_binned", [False, True])
def test_limit_on_a_fraction_matches_direct_sums(rng, is_binned):
    fraction = zfit.Parameter("fraction", 0.1, 0, 1)
    model = zfit.pdf.SumPDF([zfit.pdf.Gauss(0.5, 0.05, obs=SPACE), rk.UniformPDF(obs=SPACE)], fraction)
    events = rng.random(300)
    edges = np.linspace(0, 1, 11 if is_binned else 2001)
    ratios = np.diff(stats.norm.cdf(edges, 0.5, 0.05)) * (len(edges) - 1)
    event_ratios = ratios[np.digitize(events, edges) - 1]
    loss = zfit.loss.UnbinnedNLL(model, zfit.Data(events, obs=SPACE))
    if is_binned:
        space = SPACE.with_binning(10)
        loss = zfit.loss.BinnedNLL(model.to_binned(space), loss.data[0].to_binned(space))
    limit = rk.compute_upper_limit(rk.Minuit().minimize(loss), fraction)
    expected = compute_reference_limits(
        lambda f: -np.log1p(f * (event_ratios - 1)).sum(), lambda f: -600 * np.log1p(f * (ratios - 1)).mean(), upper=0.5
    )
    assert [limit.observed, *limit.expected.values()] == pytest.approx(expected, rel=3e-3)


@pytest.mark.slow
@pytest.mark.parametrize("case", ["dalitz", "veto", "five variables", "conditional"])
def test_expected_limit_on_any_phase_space(rng, case):
    space = {
        "dalitz": DALITZ,
        "veto": UNIT_INTERVAL.veto("x", 0.7, 0.8),
        "five variables": UNIT_INTERVAL * zfit.Space([*"bcde"], lower=[0] * 4, upper=[1] * 4),
        "conditional": UNIT_INTERVAL * zfit.Space("y", 0, 1),
    }[case]
    signal = rk.FormulaPDF("gaus(x, 0.8, 0.05 + 0.1 * y)" if case == "conditional" else "gaus(x, 0.8, 0.1)", obs=space)
    background = rk.UniformPDF(obs=space)
    if case == "conditional":
        signal, background = signal.conditional("y"), background.conditional("y")
    model = zfit.pdf.SumPDF([signal.create_extended(zfit.Parameter("s", 1, 0, 500)), background.create_extended(1000)])
    result = rk.Minuit().minimize(build_unbinned_loss(model, draw_events(space, flat_density, 1000, rng), space))
    value = rk.compute_upper_limit(result, "s").expected[0]
    points = draw_events(space, flat_density, 50_000, rng)
    ratios = np.asarray(signal.pdf(points) / background.pdf(points))
    assert 2 * special.kl_div(1000, 1000 + value * ratios).mean() == pytest.approx(1.96**2, rel=0.02)


def test_asimov_data_move_a_pulled_constraint():
    """Without a signal the background is fitted to 10,800, and its variance is 10,800 + 400."""
    background = zfit.Parameter("b", 10_000, 0, 20_000)
    components = [rk.UniformPDF(obs=SPACE, extended=n) for n in (zfit.Parameter("s", 1, 0, 2000), background)]
    constraint = zfit.constraint.GaussianConstraint(background, observation=10_000.0, sigma=200.0)
    data = zfit.Data(np.linspace(0.1, 0.9, 11_000), obs=SPACE)
    result = rk.Minuit().minimize(
        zfit.loss.ExtendedUnbinnedNLL(zfit.pdf.SumPDF(components), data, constraints=constraint)
    )
    assert rk.compute_upper_limit(result, "s").expected[0] == pytest.approx(1.96 * np.sqrt(10_800 + 200**2), rel=3e-3)


@pytest.mark.slow
@pytest.mark.parametrize("signal_count", [0, -1], ids=["no signal", "deficit"])
def test_limit_includes_the_error_of_the_template(rng, signal_count):
    model, points, signal = build_search(rng, signal_count=signal_count)
    result = rk.Minuit().minimize(build_unbinned_loss(model, points))
    value, error, *_ = rk.template_effects(result).params[signal].values()
    assert error > 2 * result.hesse()[signal]["error"]
    limit = rk.compute_upper_limit(result, signal)
    if signal_count == 0:
        gaussian_limit = value + error * stats.norm.isf(0.05 * stats.norm.cdf(value / error))
        assert (limit.observed, limit.expected[0]) == pytest.approx((gaussian_limit, 1.96 * error), rel=0.15)
    else:
        assert 0.8 * error < limit.observed < limit.expected[0]
    # The two are linearized at different signals.
    profiled_limit = rk.compute_upper_limit(rk.Minuit().minimize(rk.profiled(result)), signal)
    assert profiled_limit.observed == pytest.approx(limit.observed, abs=0.2 * error)


def test_asymptotic_limit_without_events_warns_that_it_is_too_low():
    with pytest.warns(rk.RelKDEWarning, match="method='toys'"):
        limit = rk.compute_upper_limit(fit_count(0, 0.5), "s")
    expected = compute_reference_limits(lambda s: s, lambda s: 2 * special.kl_div(0.5, 0.5 + s), upper=50)
    assert limit.observed == pytest.approx(expected[0], rel=3e-3)


@pytest.mark.slow
@pytest.mark.parametrize(("count", "background", "toy_count"), [(0, 0.0, 50), (0, 3.0, 50), (5, 1.2, 200)])
def test_toy_limits_match_poisson_sums(count, background, toy_count):
    def solve_limit(n):
        return optimize.brentq(
            lambda s: stats.poisson.cdf(n, s + background) / stats.poisson.cdf(n, background + 1e-12) - 0.05, 0, 50
        )

    limit = rk.compute_upper_limit(fit_count(count, background), "s", method="toys", toys=toy_count)
    assert limit.observed == pytest.approx(solve_limit(count), rel=0.05)
    if count:
        assert limit.expected[0] == pytest.approx(solve_limit(stats.poisson.median(background)), rel=0.05)


@pytest.mark.slow
def test_toy_significance_matches_poisson_sums_beyond_five_sigma():
    significance = rk.compute_significance(fit_count(12, 1.0), "s", signal_value=4.2, method="toys", toys=300)
    expected = stats.norm.isf(stats.poisson.sf([11, 4], 1.0))
    assert (significance.observed, significance.expected) == pytest.approx(expected, abs=0.05)


@pytest.mark.slow
def test_toys_redraw_the_sample_of_a_template(rng):
    model, points, signal = build_search(rng, signal_count=400)
    result = rk.Minuit().minimize(build_unbinned_loss(model, points))
    asymptotic, from_toys = (
        rk.compute_significance(result, signal, method=method, toys=60) for method in ("asymptotic", "toys")
    )
    assert from_toys.observed == pytest.approx(asymptotic.observed, abs=0.25)


def test_background_that_is_fitted_as_zero_returns_without_a_signal(rng):
    events = rng.normal(0.5, 0.03, 10)
    result = fit_peak(events, zfit.Parameter("b", 1, 0, 100))
    assert result.params["b"]["value"] == pytest.approx(0, abs=0.01)
    expected = np.sqrt(2 * stats.norm.logpdf(events, 0.5, 0.03).sum())
    assert rk.compute_significance(result, "s").observed == pytest.approx(expected, rel=1e-3)
    with pytest.raises(ValueError, match="limits that keep it positive"):
        rk.compute_significance(fit_peak(events, zfit.Parameter("b", 1, -0.5, 100)), "s")


def test_event_without_any_background_is_infinitely_significant():
    significance = rk.compute_significance(fit_count(2, 0.0), "s")
    assert (significance.observed, significance.expected, significance.p_value) == (np.inf, np.inf, 0)


def test_results_are_pickled_and_parameter_values_are_restored(rng):
    result = fit_peak(rng.random(100), 100.0)
    (parameter,) = result.params
    parameter.set_value(123.0)
    limit, significance = rk.compute_upper_limit(result, parameter), rk.compute_significance(result, parameter)
    assert float(parameter.value()) == 123.0
    restored_limit, restored_significance = pickle.loads(pickle.dumps((limit, significance)))
    assert restored_significance == significance
    assert str(restored_limit) == str(limit)
    assert np.interp(limit.observed, *restored_limit.table[["value", "observed"]].to_numpy().T) == pytest.approx(
        0.05, rel=0.05
    )


def test_upper_limit_of_the_parameter_bounds_the_scan(rng):
    events = rng.random(100)
    limit = rk.compute_upper_limit(fit_peak(events, 100.0), "s")
    bound = 1.001 * max(limit.observed, limit.expected[2])
    bounded_limit = rk.compute_upper_limit(fit_peak(events, 100.0, limits=(0, bound)), "s")
    assert bounded_limit.expected == pytest.approx(limit.expected, rel=1e-3)
    with pytest.raises(ValueError, match=r"not bracketed.*Raise the upper limit of s"):
        rk.compute_upper_limit(fit_peak(events, 100.0, limits=(0, 0.9 * limit.observed)), "s")
    with pytest.raises(ValueError, match="best fit of s lies at its upper limit"):
        rk.compute_significance(fit_peak(np.r_[events, [0.5] * 30], 100.0, limits=(0, 10)), "s")


def test_parameter_that_others_absorb_has_no_limit(rng):
    components = [rk.UniformPDF(obs=SPACE, extended=zfit.Parameter(name, 50)) for name in "sb"]
    result = rk.Minuit().minimize(build_unbinned_loss(zfit.pdf.SumPDF(components), rng.random(100)))
    with pytest.raises(ValueError, match="not bracketed"):
        rk.compute_upper_limit(result, "s")


def test_unconverged_fit_is_rejected(rng):
    mean = zfit.Parameter("mean", 0.45)
    peak = zfit.pdf.Gauss(
        mean, zfit.Parameter("width", 0.1, 0.01, 1), obs=SPACE, extended=zfit.Parameter("s", 5, 0, 1e3)
    )
    model = zfit.pdf.SumPDF([peak, rk.UniformPDF(obs=SPACE, extended=zfit.Parameter("b", 900, 0, 1e3))])
    loss = build_unbinned_loss(model, np.r_[rng.random(100), rng.normal(0.5, 0.02, 100)])
    start = {param: float(param.value()) for param in loss.get_params()}
    result = zfit.result.FitResult(
        loss,
        start,
        rk.Minuit(),
        valid=False,
        converged=False,
        edm=1.0,
        fminopt=float(loss.value(full=False)),
        criterion=None,
    )
    with pytest.raises(ValueError, match="did not converge"):
        rk.compute_significance(result, "s")


def test_invalid_input_is_rejected(rng):
    result = fit_peak(rng.random(100), 100.0)
    for options, message in [
        ({"parameter": "mu"}, "not one of the parameters that float"),
        ({"confidence_level": 95}, "between 0.5 and 1"),
        ({"method": "bayesian"}, "'asymptotic' or 'toys'"),
        ({"toys": 3}, "from 50 up"),
    ]:
        with pytest.raises(ValueError, match=message):
            rk.compute_upper_limit(result, **{"parameter": "s", **options})
    with pytest.raises(ValueError, match="must include 0"):
        rk.compute_upper_limit(fit_peak(rng.random(100), 100.0, limits=(0.5, 100)), "s")
    weighted_data = UNIT_INTERVAL.data(rng.random(100), rng.random(100))
    with pytest.raises(ValueError, match="data are weighted"):
        rk.compute_significance(rk.Minuit().minimize(result.loss.create_new(data=weighted_data)), "s")


def test_limit_includes_the_error_of_an_expected_yield(rng):
    """The background of 10,000 events is predicted by 2,500, and so has an error of 200."""
    sample = rk.RelativeKDE(rng.random(2500), obs=SPACE, weights=np.full(2500, 4.0), bandwidth=0.3)
    yields = zfit.Parameter("s", 1, -2000, 2000), sample.expected_yield
    model = zfit.pdf.SumPDF([zfit.pdf.Gauss(0.5, 1, obs=SPACE, extended=n) for n in yields])
    result = rk.Minuit().minimize(build_unbinned_loss(model, rng.random(10_000)))
    assert rk.compute_upper_limit(result, "s").expected[0] == pytest.approx(1.96 * np.hypot(100, 200), rel=0.05)


def test_templates_without_events_give_the_limit_of_their_shapes(rng):
    """The fit has no minimum, as the signal cancels the background."""
    signal = rk.RelativeKDE(
        rng.normal(0.5, 0.03, 5000), obs=SPACE, bandwidth=0.02, extended=zfit.Parameter("s", 1, -10, 100)
    )
    model = zfit.pdf.SumPDF([signal, rk.RelativeKDE(rng.random(5000), obs=SPACE, bandwidth=0.3, extended=3.0)])
    result = rk.Minuit().minimize(zfit.loss.ExtendedUnbinnedNLL(model, zfit.Data(np.zeros(0), obs=SPACE)))
    with pytest.warns(rk.RelKDEWarning, match="too few events"):
        limit, expected = (rk.compute_upper_limit(fit, "s") for fit in (result, fit_peak([], 3.0, limits=(0, 100))))
    assert (limit.observed, limit.expected[0]) == pytest.approx((expected.observed, expected.expected[0]), rel=0.02)
