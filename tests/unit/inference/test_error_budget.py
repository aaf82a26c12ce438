"""Scales, impacts and propagated errors, against closed forms; and the agreement of effects, Hesse and profiles."""

import pickle

import numpy as np
import pytest
import zfit
from numpy.testing import assert_allclose
from reference import UNIT_INTERVAL

import zfit_relkde as rk


def minimize(loss):
    return rk.Minuit(tol=1e-5).minimize(loss)


def build_counting_fit(rng, norm=None):
    """Return a fit whose strength is a count over a simulation of 400 events and a luminosity of 1 +- 0.03."""
    strength, theta = zfit.Parameter("strength", 1, 0, 5), zfit.Parameter("theta", 0, -5, 5)
    sample = rng.random(400)
    template = rk.RelativeKDE(
        sample, obs=UNIT_INTERVAL, weights=np.full(400, 5.0), bandwidth=0.4, norm=norm, label="MC"
    )
    total = rk.FormulaParameter(
        "total", "mu * n * 1.03^theta", {"mu": strength, "n": template.expected_yield, "theta": theta}
    )
    data = zfit.Data(rng.random(2500), obs=norm or UNIT_INTERVAL.space)
    constraint = zfit.constraint.GaussianConstraint(theta, observation=0.0, sigma=1.0)
    result = minimize(zfit.loss.ExtendedUnbinnedNLL(template.create_extended(total), data, constraints=constraint))
    simulated_count = np.count_nonzero(sample < (1 if norm is None else 0.5))
    return result, template, int(data.num_entries), simulated_count


@pytest.mark.parametrize("norm", [None, zfit.Space("x", 0, 0.5)])
def test_impacts_of_a_counting_experiment(rng, norm):
    result, _, count, simulated_count = build_counting_fit(rng, norm)
    effects = rk.template_effects(result)
    strength = count / (5 * simulated_count)
    relative_errors = np.array([count**-0.5, simulated_count**-0.5, np.log(1.03)])
    assert effects.params["strength"]["value"] == pytest.approx(strength, rel=5e-3)
    assert effects.impacts.columns.tolist() == ["data", "MC", "theta", "total"]
    expected = strength * np.r_[relative_errors, np.linalg.norm(relative_errors)]
    assert_allclose(effects.impacts.loc["strength"], expected, rtol=0.03)
    # The simulation and the luminosity cancel in the fitted yield.
    assert effects.params["total"]["value"] == pytest.approx(count, rel=5e-3)
    assert effects.params["total"]["error"] == pytest.approx(count**0.5, rel=0.03)


@pytest.mark.slow
def test_profile_and_toys_include_the_error_of_the_sum_of_weights(rng):
    result, *_ = build_counting_fit(rng)
    strength = next(param for param in result.params if param.name == "strength")
    expected = rk.template_effects(result).params[strength]
    table = rk.toys(result, 80, seed=1, corrected=False).table
    assert table.query("parameter == 'strength'")["value"].std() == pytest.approx(expected["error"], rel=0.2)
    profile = minimize(rk.profiled(result))
    assert profile.info["engine"] == "zfit_relkde"
    assert "MC_stat_0" in [param.name for param in profile.params]
    assert profile.params[strength]["value"] == pytest.approx(expected["value"], abs=0.1 * expected["error"])
    assert profile.hesse()[strength]["error"] == pytest.approx(expected["error"], rel=0.05)


def test_propagation_through_parameters_and_templates(rng):
    result, template, count, _ = build_counting_fit(rng)
    effects = rk.template_effects(result)
    entry = effects.params["strength"]
    strength = next(param for param in result.params if param.name == "strength")
    for function in (lambda: float(strength) ** 2, lambda values: values["strength"] ** 2):
        square = effects.propagate(function)
        assert square["value"] == pytest.approx(entry["value"] ** 2)
        assert square["error"] == pytest.approx(2 * entry["value"] * entry["error"])
        assert square["impacts"]["MC"] == pytest.approx(2 * entry["value"] * entry["template_error"])
    halves = effects.propagate(lambda: [template.integrate(limits)[0] for limits in ((0, 0.5), (0.5, 1))])
    assert_allclose(halves["template_error"], 0.5 / 400**0.5, rtol=0.05)
    assert effects.propagate(template.expected_yield)["error"] == pytest.approx(5 * 400**0.5, rel=0.01)
    with pytest.raises(ValueError, match="not differentiable"):
        effects.propagate(lambda: float(template.integrate((0, 0.5))[0]))

    restored = pickle.loads(pickle.dumps(effects))
    assert restored.bias["strength"] == effects.bias["strength"]
    assert restored.params["total"]["error"] == pytest.approx(count**0.5, rel=0.03)
    assert restored.propagate(lambda values: 2 * values["strength"])["error"] == pytest.approx(2 * entry["error"])
    assert str(restored) == str(effects)
    assert restored.impacts.equals(effects.impacts)


def test_binomial_error_of_an_efficiency_enters_a_produced_yield(rng):
    efficiency = rk.Efficiency(rng.random(800), obs=UNIT_INTERVAL, n_generated=1000, bandwidth=0.3)
    rate, produced = rk.UniformPDF(obs=UNIT_INTERVAL), zfit.Parameter("produced", 1e4)
    observed = efficiency.apply(rate)
    total = zfit.ComposedParameter(
        "total", lambda n: n * observed.integrate(UNIT_INTERVAL.space, norm=False)[0], params=[produced]
    )
    loss = zfit.loss.ExtendedUnbinnedNLL(efficiency.apply(rate, extended=total), UNIT_INTERVAL.data(rng.random(8000)))
    effects = rk.template_effects(minimize(loss))
    assert effects.params[produced]["template_error"] == pytest.approx(1e4 * np.sqrt(0.2 / 800), rel=0.03)


def test_narrow_template_on_a_wide_range_keeps_its_error(rng):
    sample = rng.normal(0.5, 0.02, 300)
    data = UNIT_INTERVAL.data(np.r_[rng.normal(0.5, 0.02, 2000), rng.random(2000)])
    errors = []
    for upper in (1, 50):
        template = rk.restrict(rk.RelativeKDE(sample, obs=rk.OneDimPhaseSpace("x", 0, upper)), UNIT_INTERVAL)
        model = zfit.pdf.SumPDF([template, rk.UniformPDF(obs=UNIT_INTERVAL)], zfit.Parameter("f", 0.5, 0, 1))
        errors.append(rk.template_effects(minimize(zfit.loss.UnbinnedNLL(model, data))).params["f"]["template_error"])
    assert errors[1] == pytest.approx(errors[0], rel=0.2)


@pytest.mark.slow
@pytest.mark.parametrize("seed", range(3))
def test_few_events_give_the_errors_of_hesse(seed):
    rng = np.random.default_rng(seed)
    mass, shift = rk.OneDimPhaseSpace("m", 105, 160), zfit.Parameter("shift", 0, -7, 7, stepsize=0.1)
    peak = rk.RelativeKDE(125 + 1.5 * rng.standard_t(3, 3000), obs=mass).morph(shift=shift)
    model = zfit.pdf.SumPDF([peak, rk.UniformPDF(obs=mass)], zfit.Parameter("f", 0.25, 0, 1))
    data = mass.data(np.r_[125 + 1.5 * rng.standard_t(3, 10), rng.uniform(105, 160, 30)])
    result = minimize(zfit.loss.UnbinnedNLL(model, data))
    effects = rk.template_effects(result)
    profile = minimize(rk.profiled(result))
    for param, entry in result.hesse().items():
        assert entry["error"] <= effects.params[param]["error"] < 1.05 * entry["error"]
        assert profile.hesse()[param]["error"] == pytest.approx(entry["error"], rel=0.1)


@pytest.mark.slow
def test_constraint_outweighs_data_whose_template_is_uncertain(rng):
    fraction = zfit.Parameter("f", 0.2, 0, 1)
    template = rk.RelativeKDE(rng.beta(1, 2, 300), obs=UNIT_INTERVAL, bandwidth=0.3)
    model = zfit.pdf.SumPDF([zfit.pdf.Gauss(0.5, 0.1, obs=UNIT_INTERVAL.space), template], fraction)
    data = UNIT_INTERVAL.data(np.r_[rng.normal(0.5, 0.1, 6000), rng.beta(1, 2, 24_000)])
    free = rk.template_effects(minimize(zfit.loss.UnbinnedNLL(model, data))).params[fraction]
    constraint = zfit.constraint.GaussianConstraint(fraction, observation=0.2, sigma=0.02)
    result = minimize(zfit.loss.UnbinnedNLL(model, data, constraints=constraint))
    corrected = rk.template_effects(result).params[fraction]
    precisions = np.array([free["error"], 0.02]) ** -2
    assert corrected["error"] == pytest.approx(precisions.sum() ** -0.5, rel=0.03)
    assert corrected["value"] == pytest.approx(np.average([free["value"], 0.2], weights=precisions), abs=0.002)
    profile = minimize(rk.profiled(result))
    # The profile weights the data slightly better, and so differs by a part of the error.
    assert profile.params[fraction]["value"] == pytest.approx(corrected["value"], abs=0.5 * corrected["error"])
    assert profile.hesse()[fraction]["error"] == pytest.approx(corrected["error"], rel=0.1)


def test_refits_equal_fits_of_the_variations(rng):
    template = rk.RelativeKDE(rng.normal(0.5, 0.05, 1000), obs=UNIT_INTERVAL, bandwidth=0.08, label="peak")
    data = UNIT_INTERVAL.data(np.r_[rng.normal(0.5, 0.05, 500), rng.random(500)])
    fraction = zfit.Parameter("f", 0.5, 0, 1)

    def fit(shape):
        model = zfit.pdf.SumPDF([shape, rk.UniformPDF(obs=UNIT_INTERVAL)], fraction)
        return minimize(zfit.loss.UnbinnedNLL(model, data))

    values = {name: fit(shape).params[fraction]["value"] for name, shape in template.variations().items()}
    result = fit(template)
    shifts = rk.refit_variations(result).loc["peak", "f"]
    assert_allclose(shifts[list(values)], np.array(list(values.values())) - result.params[fraction]["value"], atol=2e-4)
    assert shifts["smoother"] > 0.005
