"""Slices of an efficiency, and its products with models against independent integrals."""

import numpy as np
import pytest
import zfit
from densities import ANGLE
from numpy.testing import assert_allclose
from reference import (
    DALITZ,
    DALITZ_REFERENCE_REGION,
    ReferenceRegion,
    compute_dalitz_limits,
    compute_p_value,
    draw_events,
    flat_density,
)

import zfit_relkde as rk

NARROW_OMEGA_FORMULA = "0.1 + 1 / (1 + ((x - 0.796) / 0.045)^2) + a / (1 + ((y - m^2) / (m * g))^2)"


@pytest.fixture(scope="module")
def efficiency():
    rng = np.random.default_rng(0)
    generated = draw_events(DALITZ, flat_density, 50_000, rng)
    true_efficiency = 0.75 * np.exp(-0.25 * generated[:, 0]) + 0.1 * generated[:, 1]
    passed = generated[rng.random(len(generated)) < true_efficiency]
    return rk.Efficiency(passed, obs=DALITZ, bandwidth=0.3)


def test_slice_has_the_values_and_the_range_of_the_plot(efficiency):
    y_limits = compute_dalitz_limits(1.5)
    y = np.linspace(*y_limits, 9)[1:-1]
    sliced = efficiency.at(x=1.5)
    assert_allclose(sliced(y), efficiency({"y": y, "x": np.full_like(y, 1.5)}))
    assert sliced.phase_space.volume == pytest.approx(np.ptp(y_limits))


def test_points_and_slices_outside_the_phase_space_raise(efficiency):
    sliced = efficiency.at(x=1.5)
    with pytest.raises(ValueError, match="1 of 1 points"):
        sliced([1.8])
    with pytest.raises(ValueError, match="outside"):
        efficiency([[2.9, 1.8]])
    with pytest.raises(ValueError, match="outside"):
        efficiency.at(x=9)


@pytest.mark.slow
def test_product_with_a_narrow_resonance_is_normalized_at_all_parameter_values(efficiency):
    params = [
        zfit.Parameter("a", 3.0, 0, 50),
        zfit.Parameter("m", 0.7827, 0.76, 0.81),
        zfit.Parameter("g", 0.0085, 0.004, 0.02),
    ]
    pdf = efficiency.apply(rk.FormulaPDF(NARROW_OMEGA_FORMULA, obs=DALITZ, params=params))
    nodes, weights = DALITZ_REFERENCE_REGION.build_rule(nodes=(600, 3000))
    for values in [(3, 0.7827, 0.0085), (40, 0.805, 0.0085), (10, 0.765, 0.006)]:
        with zfit.param.set_values(params, values):
            assert pdf.pdf(nodes).numpy() @ weights == pytest.approx(1, abs=1e-5)


@pytest.mark.parametrize("given", [("q",), ("q", "phi")])
@pytest.mark.slow
def test_conditional_product_is_normalized_for_each_event(rng, given):
    phase_space = rk.OneDimPhaseSpace("c", -1, 1) * ANGLE * rk.OneDimPhaseSpace("q", 1, 19).veto("q", 8, 11)

    def evaluate_acceptance(points):
        c, phi, q = points.T
        return 1 - (0.9 - 0.04 * q) * c**2 + 0.05 * np.cos(phi)

    def evaluate_observed_density(points):
        """The distribution of q is far from uniform, which must not bias a conditional fit."""
        c, _, q = points.T
        return evaluate_acceptance(points) * (1 + 1.2 * c**2 * (1 + np.sin(q / 4)) / 2) / q

    efficiency = rk.Efficiency(draw_events(phase_space, evaluate_acceptance, 100_000, rng), obs=phase_space)
    k = zfit.Parameter("k", 0.0, -0.9, 3)
    model = rk.FormulaPDF("1 + k * c^2 * (1 + sin(q / 4)) / 2", obs=phase_space, params=[k])
    pdf = efficiency.apply(model, given=given)
    k.set_value(2.0)

    nodes, weights = ReferenceRegion([(-1, 1)], (lambda _: (-np.pi, np.pi),), (200, 100)).build_rule()
    if "phi" in given:  # integrate over c alone, at phi = 0
        nodes = nodes[::100] * [1, 0]
        weights = weights.reshape(200, 100).sum(axis=1) / (2 * np.pi)
    for q in (1.0, 7.99, 12.345):
        values = pdf.pdf(np.column_stack([nodes, np.full(len(nodes), q)])).numpy()
        assert values @ weights == pytest.approx(1, abs=1e-4)

    events = draw_events(phase_space, evaluate_observed_density, 4000 // len(given) ** 2, rng)
    loss = zfit.loss.UnbinnedNLL(pdf, phase_space.data(events, rng.uniform(0.8, 1.2, len(events))))
    result = zfit.minimize.Minuit(gradient="zfit").minimize(loss)
    assert abs(float(k) - 1.2) < 3 * result.hesse()[k]["error"]

    sample = pdf.sample_conditional({"q": np.full(20_000, 5.0), "phi": np.zeros(20_000)}, obs="c", seed=0)
    counts, _ = np.histogram(sample.to_numpy(), 10, (-1, 1))
    c = (np.arange(200) + 0.5) / 100 - 1
    values = pdf.pdf(np.column_stack([c, np.zeros_like(c), np.full_like(c, 5)])).numpy()
    assert compute_p_value(counts, values.reshape(10, -1).sum(axis=1)) > 1e-3


@pytest.mark.slow
def test_model_may_have_an_additional_variable_and_a_yield(efficiency):
    dalitz_pdf = rk.FormulaPDF("x", obs=DALITZ)
    mass_pdf = zfit.pdf.Gauss(0.5, 0.1, obs=zfit.Space("mass", 0, 1))
    pdf = efficiency.apply(zfit.pdf.ProductPDF([dalitz_pdf, mass_pdf], extended=zfit.Parameter("count", 100)))
    points = np.array([[1.0, 1.0, 0.4], [2.0, 0.5, 0.6]])
    expected = efficiency.apply(rk.FormulaPDF("x", obs=DALITZ)).pdf(points[:, :2]) * mass_pdf.pdf(points[:, 2])
    assert_allclose(pdf.ext_pdf(points), 100 * expected, rtol=1e-4)
