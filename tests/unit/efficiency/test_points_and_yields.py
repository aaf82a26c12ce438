"""The error of the `points` that normalize a model, `produced_yield`, and `quadrature`, against closed forms."""

import numpy as np
import pytest
import zfit
from amplitude_models import PLOT
from numpy.testing import assert_allclose
from reference import UNIT_INTERVAL

import zfit_relkde as rk

EXACT = rk.Efficiency.from_density(rk.UniformPDF(obs=UNIT_INTERVAL))


def fit_model(model, data):
    loss_class = zfit.loss.ExtendedUnbinnedNLL if np.ravel([model])[0].is_extended else zfit.loss.UnbinnedNLL
    return rk.Minuit().minimize(loss_class(model, data))


def evaluate_peak(x):
    return 1 / (1 + ((x - 0.3) / 0.001) ** 2)


def create_peak_model(size, is_coherent):
    """Return `1 + size^2 * evaluate_peak(x)`."""
    if not is_coherent:
        return rk.FormulaPDF("1 + size^2 / (1 + ((x - 0.3) / 0.001)^2)", obs=UNIT_INTERVAL, params={"size": size})
    amplitudes = {"flat": lambda data: 1, "peak": lambda data: 1j * np.sqrt(evaluate_peak(data["x"].numpy()))}
    return rk.CoherentSum(amplitudes, {"flat": 1, "peak": size}, obs=UNIT_INTERVAL)


@pytest.mark.slow
@pytest.mark.parametrize("is_coherent", [False, True])
def test_error_of_points_is_that_of_the_delta_method_for_a_peak_within_one_cell(rng, is_coherent):
    size = zfit.Parameter("size", 10.0, 0, 50)
    points = (np.arange(10_000) + rng.random(10_000)) / 10_000  # stratified, so that their sums are the integrals
    model = create_peak_model(size, is_coherent)
    result = fit_model(EXACT.apply(model, points=points), model.sample(10_000))
    assert result.info["engine"] == "zfit_relkde"

    values = 1 + float(size) ** 2 * evaluate_peak(points)
    density = values / values.mean()
    score = 2 * float(size) * evaluate_peak(points) / values
    score -= np.mean(density * score)
    expected = np.std(density * score) / np.sqrt(len(points)) / np.mean(density * score**2)
    entry = rk.template_effects(result).params[size]
    assert entry["template_error"] == pytest.approx(expected, rel=0.05)
    if is_coherent:
        study = rk.toys(result, 40, seed=0)
        assert study.table["valid"].all()
        assert np.std(study.table["value"]) == pytest.approx(entry["error"], rel=0.3)


@pytest.mark.slow
def test_profile_has_the_error_of_points(rng):
    size = zfit.Parameter("size", 0.5)
    amplitudes = {"flat": lambda data: 1, "slope": lambda data: 2 * data["x"] - 1}
    model = rk.CoherentSum(amplitudes, {"flat": 1, "slope": size}, obs=UNIT_INTERVAL)
    result = fit_model(EXACT.apply(model, points=rng.random(3000)), model.sample(6000))
    entry = rk.template_effects(result).params[size]
    assert entry["template_error"] > result.hesse()[size]["error"]
    assert rk.Minuit().minimize(rk.profiled(result)).hesse()[size]["error"] == pytest.approx(entry["error"], rel=0.1)


@pytest.mark.slow
def test_template_in_a_model_on_points_keeps_its_error(rng):
    fraction = zfit.Parameter("fraction", 0.3, 0, 1)
    template = rk.RelativeKDE(rng.beta(1, 2, 300), obs=UNIT_INTERVAL, bandwidth=0.2, label="background")
    model = zfit.pdf.SumPDF([zfit.pdf.Gauss(0.5, 0.1, obs=UNIT_INTERVAL.space), template], fraction)
    data = model.sample(3000)
    expected, actual = (
        rk.template_effects(fit_model(pdf, data)).impacts.loc["fraction"]
        for pdf in (model, EXACT.apply(model, points=rng.random(10_000)))
    )
    assert list(actual.index) == ["data", "points", "background", "total"]
    assert actual["background"] == pytest.approx(expected["background"], rel=0.1)


@pytest.mark.slow
@pytest.mark.parametrize("use_points", [False, True])
def test_produced_yield_has_the_binomial_error_of_the_efficiency(rng, use_points):
    generated = rng.random(4000)
    passed = generated[rng.random(4000) < 0.6]
    efficiency = rk.Efficiency(passed, generated, obs=UNIT_INTERVAL, degree=0)
    count = zfit.Parameter("count", 10_000)
    model = rk.UniformPDF(obs=UNIT_INTERVAL)
    pdf = efficiency.apply(model, produced_yield=count, points=passed if use_points else None)
    result = fit_model(pdf, model.sample(6000))
    assert float(count) == pytest.approx(6000 * 4000 / len(passed), rel=1e-3)
    expected = float(count) * np.sqrt((1 - len(passed) / 4000) / len(passed))
    assert rk.template_effects(result, efficiency).params[count]["template_error"] == pytest.approx(expected, rel=0.05)


def test_produced_yield_counts_a_veto_as_lost_and_is_saved(tmp_path):
    efficiency = rk.Efficiency.from_density(rk.FormulaPDF("x", obs=UNIT_INTERVAL.veto("x", 0.4, 0.6)))
    slope, count = zfit.Parameter("slope", 0.0), zfit.Parameter("count", 1000)
    model = rk.FormulaPDF("1 + slope * x", obs=UNIT_INTERVAL, params=[slope])
    rk.save(efficiency.apply(model, produced_yield=count), tmp_path / "model.rkde")
    pdf = rk.load(tmp_path / "model.rkde", params=[slope, count])
    slope.set_value(3)
    assert_allclose(pdf.get_yield().value(), 1000 * (0.4 + 1 - 0.6**3 + 0.4**3) / 2.5)
    with pytest.raises(ValueError, match="only one of them"):
        efficiency.apply(model, produced_yield=count, extended=5)


@pytest.mark.slow
def test_quadrature_resolves_a_peak_without_coupling_and_avoids_a_veto():
    histogram = np.full((4, 4), 0.5), np.linspace(0, 3.2, 5), np.linspace(0, 2, 5)
    efficiency = rk.Efficiency.from_hist(histogram, PLOT.veto_mass("ac", 0.9, 1.0))
    size = zfit.Parameter("size", 0.0)
    model = rk.FormulaPDF("1 + size^2 / (1 + ((t - 0.6) / 0.002)^2)", obs=PLOT, params=[size])
    integrals = []
    for value in (0, 10):
        size.set_value(value)
        points, weights = efficiency.quadrature(model)
        integrals.append(weights / efficiency(points) @ (1 / (1 + ((points["t"].numpy() - 0.6) / 0.002) ** 2)))
    assert integrals[0] == pytest.approx(integrals[1], rel=1e-4)
