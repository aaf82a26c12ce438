"""Dalitz plots and square Dalitz plots, checked against decays that are built from four-vectors."""

import numpy as np
import pytest
import tensorflow as tf
import zfit
from densities import ANGLE
from numpy.testing import assert_allclose, assert_array_equal
from reference import D0_DECAY, DALITZ, compute_dalitz_limits, draw_events, flat_density, get_bounding_box
from scipy.integrate import quad
from scipy.stats import qmc

import zfit_relkde as rk

B_TO_KKK = {"mother": 5.27934, "daughters": (0.493677,) * 3}
UNEQUAL_MASSES = {"mother": 5.6196, "daughters": (1.8648, 0.9383, 0.1396)}
PAIR_CHOICES = [("ab", "bc"), ("bc", "ab"), ("ac", "bc"), ("ba", "ca"), ("bc", "ac")]


def generate_decays(rng, event_count, mother, daughters):
    """Return the squared masses by pair, and the cosine between a and c, from four-vectors in the ab rest frame."""
    mass_a, mass_b, mass_c = daughters
    mass_ab = rng.uniform(mass_a + mass_b, mother - mass_c, event_count)
    cosine = rng.uniform(-1, 1, event_count)
    sine = np.sqrt(1 - cosine**2)

    energy_a = (mass_ab**2 + mass_a**2 - mass_b**2) / (2 * mass_ab)
    energy_c = (mother**2 - mass_ab**2 - mass_c**2) / (2 * mass_ab)
    momentum_a = np.sqrt(energy_a**2 - mass_a**2)
    momentum_c = np.sqrt(energy_c**2 - mass_c**2)
    vectors = {
        "a": np.array([energy_a, momentum_a * cosine, momentum_a * sine]),
        "b": np.array([mass_ab - energy_a, -momentum_a * cosine, -momentum_a * sine]),
        "c": np.array([energy_c, momentum_c, np.zeros(event_count)]),
    }
    metric = [1, -1, -1]
    squared_masses = {i + j: metric @ (vectors[i] + vectors[j]) ** 2 for i in vectors for j in vectors if i != j}
    return squared_masses, cosine


def compute_dalitz_area(mother, daughters):
    mass_a, mass_b, mass_c = daughters
    return compute_band_area((mass_a + mass_b) ** 2, (mother - mass_c) ** 2, mother, daughters)


def compute_band_area(lower, upper, mother, daughters):
    """Return the area of the Dalitz plot with `lower < m2(ab) < upper`."""
    return quad(lambda s: np.diff(compute_dalitz_limits(s, mother, daughters))[0], lower, upper)[0]


def integrate_on_sobol_points(phase_space, function=flat_density):
    lower, upper = get_bounding_box(phase_space)
    points = qmc.scale(qmc.Sobol(len(lower), seed=1).random_base2(21), lower, upper)
    return np.mean(phase_space.inside(points) * function(points)) * np.prod(upper - lower)


@pytest.mark.parametrize("pairs", PAIR_CHOICES)
def test_boundary_is_correct_for_any_two_pairs(rng, pairs):
    plot = rk.DalitzPhaseSpace(("u", "v"), **UNEQUAL_MASSES, pairs=pairs)
    squared_masses, _ = generate_decays(rng, 5000, **UNEQUAL_MASSES)
    assert plot.inside({"u": squared_masses[pairs[0]], "v": squared_masses[pairs[1]]}).all()
    assert plot.volume == pytest.approx(compute_dalitz_area(**UNEQUAL_MASSES), rel=1e-7)
    assert integrate_on_sobol_points(plot) == pytest.approx(plot.volume, rel=3e-4)


def test_massless_daughters_give_a_triangle():
    plot = rk.DalitzPhaseSpace(("x", "y"), mother=2, daughters=(0, 0, 0))
    assert plot.volume == pytest.approx(8)
    assert_array_equal(plot.inside([[1, 2.9], [1, 3.1]]), [True, False])


@pytest.mark.parametrize("pair", ["ab", "bc", "ca"])
def test_mass_veto_removes_a_narrow_band_in_any_pair(rng, pair):
    plot = DALITZ.veto_mass(pair, 0.88, 0.8805)
    squared_masses, _ = generate_decays(rng, 50_000, **D0_DECAY)
    is_vetoed = (squared_masses[pair] > 0.88**2) & (squared_masses[pair] < 0.8805**2)
    assert is_vetoed.any()
    assert_array_equal(plot.inside({"x": squared_masses["ab"], "y": squared_masses["bc"]}), ~is_vetoed)

    daughter_order = [*pair, *set("abc") - set(pair)]
    daughters = [D0_DECAY["daughters"]["abc".index(letter)] for letter in daughter_order]
    band_area = compute_band_area(0.88**2, 0.8805**2, D0_DECAY["mother"], daughters)
    assert DALITZ.volume - plot.volume == pytest.approx(band_area, rel=1e-4)

    square = plot.square(("m", "t"))
    uniform_density = rk.FormulaPDF("1", obs=square).pdf([[0.3, 0.3]]).numpy()
    assert 1 / uniform_density == pytest.approx([square.volume])
    assert 1 - square.volume == pytest.approx(1 - integrate_on_sobol_points(square), rel=0.1)


def test_folded_plot_sorts_the_variables_of_events(rng):
    plot = rk.DalitzPhaseSpace(("low", "high"), **B_TO_KKK, pairs=("ac", "bc"), symmetric="fold")
    squared_masses, _ = generate_decays(rng, 2000, **B_TO_KKK)
    events = np.column_stack([squared_masses["ac"], squared_masses["bc"]])
    assert plot.volume == pytest.approx(compute_dalitz_area(**B_TO_KKK) / 2, rel=1e-6)
    assert_array_equal(plot.inside(events), events[:, 0] <= events[:, 1])
    assert_array_equal(plot.data(events).to_numpy(), np.sort(events))

    selected_events = plot.veto_mass("ac", 1.8, 3.2).data(events).to_numpy()
    passes_veto = np.all((events < 1.8**2) | (events > 3.2**2), axis=1)
    assert_array_equal(selected_events, np.sort(events[passes_veto]))


@pytest.mark.parametrize(
    ("estimator", "options"),
    [(rk.RelativeKDE, {"bandwidth": (5, 3)}), (rk.PolynomialPDF, {"degree": 3})],
    ids=["RelativeKDE", "PolynomialPDF"],
)
def test_mirrored_plot_symmetrizes_vetoes_and_estimates(rng, estimator, options):
    plot = rk.DalitzPhaseSpace(("u", "v"), **B_TO_KKK, pairs=("ac", "bc"), symmetric="mirror").veto("u", 3, 4)
    assert not plot.inside([[12, 3.5]])[0]

    events = draw_events(plot, lambda points: 1 + points.sum(axis=1) / 5, 5000, rng)
    pdf = estimator(events, obs=plot, **options)
    pdf_of_sorted_events = estimator(np.sort(events), obs=plot, **options)
    assert_allclose(pdf.pdf(events[:, ::-1]), pdf.pdf(events), rtol=1e-12)
    assert_allclose(pdf_of_sorted_events.pdf(events), pdf.pdf(events), rtol=1e-6)
    assert_array_equal(plot.data(events).to_numpy(), events)


@pytest.mark.slow
def test_product_in_seven_dimensions_is_normalized(rng):
    phase_space = DALITZ * ANGLE * zfit.Space(list("abcd"), lower=[0] * 4, upper=[2] * 4)
    assert phase_space.volume == pytest.approx(compute_dalitz_area(**D0_DECAY) * 2 * np.pi * 16, rel=1e-7)

    points = draw_events(phase_space, flat_density, 50_000, rng)
    lower, upper = get_bounding_box(phase_space)
    pdf = rk.RelativeKDE(points, obs=phase_space, bandwidth=(upper - lower) * 0.9, bins=5)
    assert np.mean(pdf.pdf(points)) * phase_space.volume == pytest.approx(1, abs=0.01)
    assert phase_space.inside(pdf.sample(1000)).all()


@pytest.mark.parametrize("pairs", PAIR_CHOICES[:3])
def test_square_map_and_jacobian_match_their_definition(rng, pairs):
    square = rk.DalitzPhaseSpace(("u", "v"), **UNEQUAL_MASSES, pairs=pairs).square(("m", "t"))
    squared_masses, angle_cosine = generate_decays(rng, 500, **UNEQUAL_MASSES)
    plot_points = np.column_stack([squared_masses[pair] for pair in pairs])
    min_mass = 1.8648 + 0.9383
    max_mass = 5.6196 - 0.1396
    mass_cosine = 2 * (np.sqrt(squared_masses["ab"]) - min_mass) / (max_mass - min_mass) - 1
    square_points = np.arccos([mass_cosine, angle_cosine]).T / np.pi

    assert_allclose(square.from_dalitz(plot_points), square_points, atol=1e-8)
    assert_allclose(square.to_dalitz(square_points), plot_points, rtol=1e-10)
    assert_allclose(square.from_dalitz(tf.constant(plot_points)), square_points, atol=1e-8)
    assert np.isnan(square.from_dalitz(plot_points * 9)).any(axis=1).all()

    derivatives = [
        (square.to_dalitz(square_points + step) - square.to_dalitz(square_points - step)) / 2e-6
        for step in 1e-6 * np.eye(2)
    ]
    assert_allclose(square.jacobian(square_points), np.abs(np.linalg.det(np.stack(derivatives, axis=1))), rtol=1e-5)
    assert square.space == zfit.Space(("m", "t"), lower=[0, 0], upper=[1, 1])


@pytest.mark.slow
@pytest.mark.parametrize("pair", ["ab", "ba", "ac"])
def test_square_keeps_vetoes_and_the_fold(rng, pair):
    folded_plot = rk.DalitzPhaseSpace(("u", "v"), **B_TO_KKK, pairs=("ac", "bc"), symmetric="fold")
    plot = folded_plot.veto_mass("bc", 1.8, 1.9)
    square = plot.square(("m", "t"), pair=pair)
    squared_masses, _ = generate_decays(rng, 3000, **B_TO_KKK)
    plot_events = np.column_stack([squared_masses["ac"], squared_masses["bc"]])
    square_events = square.from_dalitz(plot_events)

    assert_array_equal(square.inside(square_events), plot.inside(plot_events))
    assert_allclose(square.to_dalitz(square.data(square_events)), plot.data(plot_events).to_numpy(), rtol=1e-8)
    assert integrate_on_sobol_points(square, square.jacobian) == pytest.approx(plot.volume, rel=1e-3)
    assert square.volume == pytest.approx(integrate_on_sobol_points(square), rel=1e-3)


def test_estimate_on_a_mirrored_square_is_symmetric_in_the_angle(rng):
    plot = rk.DalitzPhaseSpace(("u", "v"), **B_TO_KKK, pairs=("ac", "bc"), symmetric="mirror")
    points = rng.beta(2, 3, (2000, 2))
    pdf = rk.RelativeKDE(points, obs=plot.square(("m", "t")).veto("t", 0.1, 0.2), bandwidth=0.2)
    reflected_points = points * [1, -1] + [0, 1]
    assert_allclose(pdf.pdf(reflected_points), pdf.pdf(points), rtol=1e-9)
