"""Arithmetic on efficiencies, polynomial efficiencies, and integrals with an efficiency."""

import numpy as np
import pytest
import zfit
from numpy.testing import assert_allclose
from reference import (
    DALITZ,
    DALITZ_REFERENCE_REGION,
    UNIT_INTERVAL,
    draw_events,
    flat_density,
)

import zfit_relkde as rk

X = np.linspace(0.05, 0.95, 10)


def build_efficiency(true_efficiency, rng, space=UNIT_INTERVAL, event_count=20_000, **options):
    generated = draw_events(space, flat_density, event_count, rng)
    passed = generated[rng.random(event_count) < true_efficiency(generated)]
    options = options or {"bandwidth": 0.2, "bins": 129}
    return rk.Efficiency(passed, generated, obs=space, **options)


def fit_unbinned(model, data):
    return zfit.minimize.Minuit().minimize(zfit.loss.UnbinnedNLL(model, data))


@pytest.mark.slow
def test_arithmetic_propagates_correlated_errors(rng, tmp_path):
    a, b = (build_efficiency(lambda p, slope=slope: 0.3 + slope * p[:, 0], rng) for slope in (0.5, 0.2))
    combined = 0.3 * a + np.float64(0.7) * b * a.rename(x="y") / 2
    points = {"x": X, "y": X[::-1]}
    expected = 0.3 * a(X) + 0.35 * b(X) * a(X[::-1])
    rk.save(combined, tmp_path / "combined.rkde")
    for efficiency in (combined, rk.load(tmp_path / "combined.rkde"), rk.load_map(tmp_path / "combined.rkde")):
        assert_allclose(efficiency(points), expected, rtol=1e-9)
    relative_errors = [
        efficiency.uncertainty(X[4:6]) / efficiency(X[4:6]) for efficiency in (a, b, a * a, a * b, a / a)
    ]
    assert_allclose(
        relative_errors[2:], [2 * relative_errors[0], np.hypot(*relative_errors[:2]), [0, 0]], rtol=0.12, atol=1e-9
    )
    assert_allclose((sum([a, a]) / a).bootstrap(1)[0](X), 2)
    assert combined.is_absolute
    with pytest.raises(ValueError, match="positive number"):
        -1 * a


@pytest.mark.slow
def test_squared_efficiency_doubles_the_template_error(rng):
    efficiency = build_efficiency(lambda p: 0.5 + 0 * p[:, 0], rng)
    data = UNIT_INTERVAL.data(rng.random(5000))
    model = zfit.pdf.Exponential(zfit.Parameter("k", 0.1), obs=UNIT_INTERVAL.space)
    single_error, squared_error = (
        rk.template_effects(fit_unbinned(factor.apply(model), data)).params["k"]["template_error"]
        for factor in (efficiency, efficiency * efficiency)
    )
    assert squared_error == pytest.approx(2 * single_error, rel=0.02)


@pytest.mark.slow
def test_polynomial_efficiency_is_the_least_squares_fit(rng):
    generated = rng.random(50_000)
    is_passed = rng.random(50_000) < 0.4 + 0.3 * generated**2
    efficiency = rk.Efficiency(generated[is_passed], generated, obs=UNIT_INTERVAL, degree=2)
    assert_allclose(efficiency(X), np.polyval(np.polyfit(generated, is_passed, 2), X), atol=0.002)
    assert np.abs(np.diff(efficiency(X), 3)).max() < 1e-4
    assert 0.002 < efficiency.uncertainty([0.5])[0] < 0.005


@pytest.mark.slow
def test_quadrature_agrees_with_monte_carlo_normalization(rng, tmp_path):
    def true_efficiency(p):
        return 0.2 + 0.2 * p[:, 0]

    generated = draw_events(DALITZ, flat_density, 40_000, rng)
    size = zfit.Parameter("size", 1.0, 0.1, 5)
    passed = generated[rng.random(40_000) < true_efficiency(generated)]
    model = rk.FormulaPDF("1 + size * 9 * gaus(x, 0.8, 0.05)", obs=DALITZ, params=[size])
    efficiency = rk.Efficiency(passed, obs=DALITZ, n_generated=40_000, bandwidth=0.5, bins=33)
    points, weights = efficiency.quadrature(model)
    nodes, volumes = DALITZ_REFERENCE_REGION.build_rule()
    expected_integral = volumes @ (efficiency(nodes) * model.pdf(nodes).numpy())
    assert weights @ model.pdf(points).numpy() == pytest.approx(expected_integral, rel=1e-4)
    rk.save(efficiency.apply(model, points=passed), tmp_path / "model.rkde")
    data = efficiency.apply(model).sample(20_000)
    monte_carlo_model = rk.load(tmp_path / "model.rkde", params=[size])
    quadrature_effects, monte_carlo_effects = (
        rk.template_effects(fit_unbinned(pdf, data)).params[size]
        for pdf in (efficiency.apply(model), monte_carlo_model)
    )
    assert monte_carlo_effects["value"] == pytest.approx(
        quadrature_effects["value"], abs=0.2 * quadrature_effects["error"]
    )
    assert monte_carlo_effects["template_error"] == pytest.approx(quadrature_effects["template_error"], rel=0.2)
    with pytest.raises(ValueError, match="events that passed"):
        efficiency.apply(model, points=generated)
