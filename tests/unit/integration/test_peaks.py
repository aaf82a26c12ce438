"""Normalization of models with narrow peaks in any pair of a Dalitz plot."""

import itertools

import numpy as np
import pytest
import tensorflow as tf
import zfit
from numpy.testing import assert_allclose
from reference import compute_dalitz_limits, compute_p_value
from scipy.integrate import quad

import zfit_relkde as rk

B_TO_KKK = {"mother": 5.279, "daughters": (0.494,) * 3}
PLOT = rk.DalitzPhaseSpace(("s", "t"), **B_TO_KKK)
SUM_OF_SQUARES = 5.279**2 + 3 * 0.494**2
THIRD_PAIR = f"({SUM_OF_SQUARES} - s - t)"

# The center and the half-width of a resonance, in squared mass.
PHI_CENTER = 1.0393
PHI_WIDTH = 0.00433
PHI = (PHI_CENTER, PHI_WIDTH)
JPSI = (9.5908, 0.000288)


def format_resonance(variable, center, width):
    return f"{10 * width} / (({variable} - {center})^2 + {width}^2)"


def compute_chord_length(squared_mass):
    return np.ptp(compute_dalitz_limits(squared_mass, **B_TO_KKK))


def integrate_resonance(center, width):
    """Return the integral of `format_resonance` over `PLOT`, which is the same for each pair of identical daughters."""

    def evaluate_integrand(angle):  # this substitution makes the resonance constant
        return compute_chord_length(center + width * np.tan(angle))

    angle_range = np.arctan((np.array([0.988, 4.785]) ** 2 - center) / width)
    breakpoints = np.interp([0, 1e-4, 1e-3, 1e-2, 0.5, 0.99, 0.999, 0.9999, 1], [0, 1], angle_range)
    return 10 * sum(quad(evaluate_integrand, *limits, limit=200)[0] for limits in itertools.pairwise(breakpoints))


@pytest.mark.parametrize(
    "variables", [["s"], ["t"], [THIRD_PAIR], ["s", "t", THIRD_PAIR]], ids=["ab", "bc", "ac", "all"]
)
@pytest.mark.parametrize("resonance", [PHI, JPSI], ids=["phi", "psi"])
def test_narrow_resonance_is_integrated_in_any_pair(resonance, variables):
    terms = [format_resonance(variable, *resonance) for variable in variables]
    pdf = rk.FormulaPDF(" + ".join(["1", *terms]), obs=PLOT)
    expected = PLOT.volume + len(variables) * integrate_resonance(*resonance)
    assert pdf.normalization(PLOT).numpy() == pytest.approx([expected], rel=2e-5)


def test_resonance_in_the_third_pair_is_resolved_by_derived_objects():
    model = rk.FormulaPDF(f"1 + {format_resonance(THIRD_PAIR, *PHI)}", obs=PLOT)
    total = PLOT.volume + integrate_resonance(*PHI)

    efficiency = rk.Efficiency.from_density(rk.GridPDF(np.full((30, 30), 0.5), obs=PLOT))
    assert efficiency.apply(model).normalization(PLOT).numpy() == pytest.approx([total / 2], rel=2e-5)

    toy = model.sample(40_000).to_numpy()
    is_in_peak = np.abs(SUM_OF_SQUARES - toy.sum(axis=1) - PHI_CENTER) < PHI_WIDTH
    peak_probability = compute_chord_length(PHI_CENTER) * (5 * np.pi + 2 * PHI_WIDTH) / total
    assert compute_p_value(np.bincount(is_in_peak), np.array([1 - peak_probability, peak_probability])) > 1e-3

    kde = rk.RelativeKDE(toy, obs=PLOT, bandwidth=200, approximation=model)
    assert_allclose(kde.pdf(toy[:99]), model.pdf(toy[:99]), rtol=2e-4)
    assert rk.to_hist(model, "t", 20).sum() == pytest.approx(1, abs=2e-4)


@pytest.mark.parametrize("variable", ["s", THIRD_PAIR])
def test_gaussian_between_the_initial_nodes_is_detected(variable):
    pdf = rk.FormulaPDF(f"1 + 1000 * gaus({variable}, 12.3456, 0.001)", obs=PLOT)
    expected = PLOT.volume + np.sqrt(2 * np.pi) * compute_chord_length(12.3456)
    assert pdf.normalization(PLOT).numpy() == pytest.approx([expected], rel=2e-5)


@pytest.mark.slow
def test_unconverged_integral_raises():
    with pytest.raises(ValueError, match="known only to about"):
        rk.FormulaPDF("1 / ((s + 0.93*t - 12)^2 + 1e-9)", obs=PLOT)


def test_mesh_adapts_when_a_parameter_moves_the_resonance():
    center = zfit.Parameter("center", PHI_CENTER)
    pdf = rk.FormulaPDF(f"1 + {format_resonance(THIRD_PAIR, 'center', PHI_WIDTH)}", obs=PLOT, params=[center])
    point = [[5.0, 5.0]]
    evaluate_in_graph = tf.function(lambda: pdf.pdf(point), autograph=False)
    for value in (PHI_CENTER, 7.7):
        center.set_value(value)
        expected = pdf.pdf(point, norm=False) / (PLOT.volume + integrate_resonance(value, PHI_WIDTH))
        assert_allclose([evaluate_in_graph(), pdf.pdf(point)], [expected] * 2, rtol=3e-5)
