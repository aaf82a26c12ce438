"""Losses that profile the statistical uncertainty of the templates."""

import numpy as np
import pytest
import zfit
from fit_models import build_search, build_unbinned_loss
from numpy.testing import assert_allclose
from reference import UNIT_INTERVAL
from scipy.stats import norm

import zfit_relkde as rk


def minimize(loss):
    return rk.Minuit(tol=1e-4).minimize(loss)


def build_binned_loss(model, points, loss_class=zfit.loss.ExtendedBinnedNLL):
    space = zfit.Space("x", 0, 1, binning=20)
    return loss_class(model.to_binned(space), zfit.Data(points, obs=UNIT_INTERVAL.box).to_binned(space))


@pytest.mark.slow
@pytest.mark.parametrize("build_loss", [build_unbinned_loss, pytest.param(build_binned_loss, marks=pytest.mark.slow)])
def test_profile_has_the_corrected_value_and_error(rng, build_loss):
    model, points, signal = build_search(rng)
    expected = rk.template_effects(minimize(build_unbinned_loss(model, points))).params[signal]
    result = minimize(build_loss(model, points))
    assert expected["error"] > 2 * result.hesse([signal])[signal]["error"]
    effects = rk.template_effects(result).params[signal]
    profile = minimize(rk.profiled(result))
    interval = profile.errors([signal])[0][signal]
    for value, error in [
        (effects["value"], effects["error"]),
        (float(signal), (interval["upper"] - interval["lower"]) / 2),
    ]:
        assert value == pytest.approx(expected["value"], abs=0.2 * expected["error"])
        assert error == pytest.approx(expected["error"], rel=0.1)


@pytest.mark.slow
def test_chi_squared_loss_gives_the_unbinned_error(rng):
    model, points, signal = build_search(rng)
    expected = rk.template_effects(minimize(build_unbinned_loss(model, points))).params[signal]["error"]
    result = minimize(build_binned_loss(model, points, zfit.loss.ExtendedBinnedChi2))
    assert rk.template_effects(result).params[signal]["error"] == pytest.approx(expected, rel=0.1)
    assert minimize(rk.profiled(result)).hesse([signal])[signal]["error"] == pytest.approx(expected, rel=0.1)


@pytest.mark.slow
def test_fit_range_is_equivalent_to_a_narrower_norm(rng):
    template = rk.RelativeKDE(rng.beta(1, 2, 2000), obs=UNIT_INTERVAL, bandwidth=0.2)
    window = zfit.Space("x", 0.3, 0.8)
    points = np.r_[rng.normal(0.5, 0.05, 1500), rng.beta(1, 2, 3500)]
    fraction = zfit.Parameter("f", 0.3, 0, 1)
    estimates = []
    for model_norm, fit_range in ((window, None), (None, window)):
        model = zfit.pdf.SumPDF(
            [zfit.pdf.Gauss(0.5, 0.05, obs=UNIT_INTERVAL.space), template], fraction, norm=model_norm
        )
        result = minimize(zfit.loss.UnbinnedNLL(model, zfit.Data(points, obs=window), fit_range=fit_range))
        effects = rk.template_effects(result).params[fraction]
        profile = minimize(rk.profiled(result))
        estimates += [
            (effects["value"], effects["error"]),
            (float(fraction), profile.hesse([fraction])[fraction]["error"]),
        ]
    values, errors = np.transpose(estimates)
    assert_allclose(values[2:], values[:2], atol=0.02 * errors[0])
    assert_allclose(errors, errors[0], rtol=0.05)


@pytest.mark.slow
def test_parameter_at_its_limit_keeps_its_error():
    all_effects = []
    for lower in (None, 0):
        model, points, signal = build_search(np.random.default_rng(2), signal_count=-1, lower_limit=lower)
        result = minimize(build_unbinned_loss(model, points))
        all_effects.append(rk.template_effects(result))
    free, bounded = (effects.params["signal"] for effects in all_effects)
    assert float(signal) == pytest.approx(0, abs=1)
    assert bounded["value"] == pytest.approx(free["value"], abs=0.5 * free["error"])
    assert bounded["error"] == pytest.approx(free["error"], rel=0.2)
    assert "at a limit" in str(all_effects[1])
    assert minimize(rk.profiled(result)).params[signal]["value"] == pytest.approx(0, abs=1)


@pytest.mark.slow
def test_fitted_values_are_used_and_a_changed_loss_is_rejected(rng):
    model, points, signal = build_search(rng)
    model.pdfs[1].get_yield().floating = False
    result = minimize(build_unbinned_loss(model, points))
    expected = rk.template_effects(result).params[signal]
    signal.set_value(900)
    assert rk.template_effects(result).params[signal] == pytest.approx(expected)
    assert rk.goodness_of_fit(model, points, result=result, toys=20) > 0.04
    assert float(signal) == 900
    model.pdfs[1].get_yield().set_value(4000)
    for call in (rk.template_effects, rk.profiled):
        with pytest.raises(ValueError, match="changed since the fit"):
            call(result)


def test_weighted_data_trigger_a_warning(rng):
    model, points, _ = build_search(rng)
    result = minimize(zfit.loss.ExtendedUnbinnedNLL(model, UNIT_INTERVAL.data(points, rng.normal(1, 0.1, len(points)))))
    with pytest.warns(rk.RelKDEWarning, match="no likelihood"):
        rk.profiled(result)


@pytest.mark.slow
def test_profiled_error_is_limited_by_template_statistics(rng):
    """With unlimited data, the error of the signal fraction is that of the template's events under the peak."""
    template = rk.RelativeKDE(rng.random(1000), obs=UNIT_INTERVAL, bandwidth=2)
    fraction = zfit.Parameter("f", 0.3, 0, 1)
    model = zfit.pdf.SumPDF([zfit.pdf.Gauss(0.5, 0.05, obs=UNIT_INTERVAL.space), template], fraction)
    points = np.r_[rng.normal(0.5, 0.05, 30_000), rng.random(70_000)]
    profile = minimize(rk.profiled(minimize(zfit.loss.UnbinnedNLL(model, UNIT_INTERVAL.data(points)))))
    peak = norm.pdf(np.linspace(0, 1, 2001), 0.5, 0.05)
    variances = (0.3 * peak + 0.7) / 100_000 + 0.7**2 / 1000
    excess = peak - np.average(peak, weights=1 / variances)
    expected_error = np.mean(excess**2 / variances) ** -0.5
    assert profile.hesse([fraction])[fraction]["error"] == pytest.approx(expected_error, rel=0.08)


def test_weighted_histogram_triggers_a_warning(rng):
    model, points, _ = build_search(rng)
    space = zfit.Space("x", 0, 1, binning=5)
    data = zfit.Data(points, obs=UNIT_INTERVAL.box, weights=2.0 * rng.integers(2, size=len(points))).to_binned(space)
    result = rk.Minuit().minimize(zfit.loss.ExtendedBinnedNLL(model.to_binned(space), data))
    with pytest.warns(rk.RelKDEWarning, match="no likelihood"):
        rk.profiled(result)


def test_extended_loss_that_counts_events_outside_its_fit_range_is_rejected(rng):
    model = zfit.pdf.Exponential(
        zfit.Parameter("slope", -1.0), obs=UNIT_INTERVAL.space, extended=zfit.Parameter("n", 90)
    )
    loss = zfit.loss.ExtendedUnbinnedNLL(
        model, UNIT_INTERVAL.data(rng.random(100)), fit_range=[zfit.Space("x", 0.3, 0.8)]
    )
    with pytest.raises(ValueError, match="Cut the data to the fit range"):
        rk.profiled(rk.Minuit().minimize(loss))
