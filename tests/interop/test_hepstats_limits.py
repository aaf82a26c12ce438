"""Profiled losses in the calculators of hepstats."""

import numpy as np
import pytest
import zfit
from fit_models import build_search, build_unbinned_loss
from hepstats.hypotests import UpperLimit
from hepstats.hypotests.calculators import AsymptoticCalculator, FrequentistCalculator
from hepstats.hypotests.parameters import POI, POIarray
from reference import DALITZ, UNIT_INTERVAL
from scipy.stats import norm

import zfit_relkde as rk


def minimize(loss):
    return rk.Minuit(tol=1e-4).minimize(loss)


@pytest.mark.slow
@pytest.mark.parametrize(
    "space", [UNIT_INTERVAL, UNIT_INTERVAL.veto("x", 0.713, 0.8), DALITZ], ids=["line", "veto", "dalitz"]
)
def test_asymptotic_limit_matches_the_gaussian_limit(rng, space):
    model, points, signal = build_search(rng, space, signal_count=0)
    result = minimize(build_unbinned_loss(model, points, space))
    value, error, *_ = rk.template_effects(result).params[signal].values()
    calculator = AsymptoticCalculator(rk.profiled(result), rk.Minuit())
    scan = max(value, 0) + np.linspace(0.3, 3, 8) * error
    p_values = UpperLimit(calculator, POIarray(signal, scan), POI(signal, 0)).pvalues()
    observed = np.interp(norm.isf(0.1), norm.isf(p_values["cls"]), scan)
    assert observed == pytest.approx(value + error * norm.isf(0.1 * norm.cdf(value / error)), rel=0.15)
    # Only near 0, as a signal of several errors displaces much of the template, and so of its Poisson noise.
    small_signal_p_value = UpperLimit(calculator, POIarray(signal, [0.3 * error]), POI(signal, 0)).pvalues()[
        "expected"
    ][0]
    assert 0.3 * error / norm.isf(small_signal_p_value / 2) == pytest.approx(error, rel=0.15)
    asimov = minimize(calculator.asimov_loss(POI(signal, 0)))
    assert asimov.params[signal]["value"] == pytest.approx(0, abs=0.05 * error)


@pytest.mark.slow
def test_frequentist_toys_include_the_template_variance(rng):
    model, points, signal = build_search(rng, signal_count=500)
    result = minimize(build_unbinned_loss(model, points))
    error = rk.template_effects(result).params[signal]["error"]
    calculator = FrequentistCalculator(rk.profiled(result), rk.Minuit(), ntoysnull=40)
    (toys,) = calculator.get_toys_null(POI(signal, 500), POI(signal, 500)).values()
    assert np.std(toys.bestfit) == pytest.approx(error, rel=0.3)


@pytest.mark.slow
@pytest.mark.parametrize("is_extended", [False, True])
@pytest.mark.parametrize("is_binned", [False, True])
def test_calculators_get_the_number_of_events(rng, is_binned, is_extended):
    size = zfit.Parameter("size", 0.5, 0, 1)
    template = rk.RelativeKDE(rng.beta(1, 2, 5000), obs=UNIT_INTERVAL, bandwidth=0.2)
    total = zfit.ComposedParameter("total", lambda value: 2000 * value, params=[size]) if is_extended else None
    model = zfit.pdf.SumPDF([rk.UniformPDF(obs=UNIT_INTERVAL), template], size, extended=total)
    data = UNIT_INTERVAL.data(np.r_[rng.random(500), rng.beta(1, 2, 500)])
    if is_binned:
        space = zfit.Space("x", 0, 1, binning=3)
        model, data = model.to_binned(space), data.to_binned(space)
    loss_class = getattr(zfit.loss, f"{'Extended' * is_extended}{'Binned' if is_binned else 'Unbinned'}NLL")
    loss = rk.profiled(minimize(loss_class(model, data)))
    expected = 1600 if is_extended else 1000

    calculator = FrequentistCalculator(loss, rk.Minuit())
    (sampler,) = calculator.sampler()
    counts = [float(sampler.samplesize) for _ in calculator.sample([sampler], 5, POI(size, 0.8))]
    assert np.mean(counts) == pytest.approx(expected, rel=0.05)
    assert (len(set(counts)) > 1) == is_extended
    (asimov_data,) = AsymptoticCalculator(loss, rk.Minuit(), asimov_bins=3).asimov_dataset(POI(size, 0.8))
    assert float(np.sum(asimov_data.values())) == pytest.approx(expected)
