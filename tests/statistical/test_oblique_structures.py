"""Narrow structures that are oblique to the axes, which the default models with ridges or networks."""

import functools

import numpy as np
import pytest
import zfit
from numpy.testing import assert_allclose
from reference import draw_events, flat_density

import zfit_relkde as rk

pytestmark = pytest.mark.slow

B_MASS = 5.279
KAON_MASS = 0.494
PHI_MASS = 1.0195
B_TO_KKK = {"mother": B_MASS, "daughters": (KAON_MASS,) * 3}
SUM_OF_SQUARES = B_MASS**2 + 3 * KAON_MASS**2
RIDGE_CASES = ("third_pair", "diagonal")
NETWORK_CASES = ("network_correction", "network_only")
parametrize_cases = pytest.mark.parametrize(
    "case", [pytest.param(case, marks=pytest.mark.xdist_group(case)) for case in (*RIDGE_CASES, *NETWORK_CASES)]
)


def make_unit_cube(dimensions):
    return rk.CombinedPhaseSpace(*(rk.OneDimPhaseSpace(f"v{index}", 0, 1) for index in range(dimensions)))


def draw_toy(pdf):
    return pdf.sample(40_000).to_numpy()


def draw_dalitz_with_phi(rng):
    """Return points (m2ab, m2bc) of a phi in the pair ac, followed by uniform ones."""
    mass = PHI_MASS + 0.0021 * rng.standard_cauchy(3000)
    mass = mass[(mass > 0.988) & (mass < 4.7)]
    # The energies of c and b in the rest frame of ac.
    energy_c = mass / 2
    energy_b = (B_MASS**2 - mass**2 - KAON_MASS**2) / (2 * mass)
    momentum_product = np.sqrt((energy_c**2 - KAON_MASS**2) * (energy_b**2 - KAON_MASS**2))
    m2bc = 2 * (KAON_MASS**2 + energy_c * energy_b + momentum_product * rng.uniform(-1, 1, len(mass)))
    uniform_points = draw_events(rk.DalitzPhaseSpace(("s", "t"), **B_TO_KKK), flat_density, 10_000, rng)
    return np.r_[np.c_[SUM_OF_SQUARES - mass**2 - m2bc, m2bc], uniform_points]


def compute_phi_fraction(points):
    pair_masses = np.sqrt(np.c_[points, SUM_OF_SQUARES - points.sum(axis=1)])
    return np.mean(np.any(np.abs(pair_masses - PHI_MASS) < 0.003, axis=1))


def compute_diagonal_fraction(points):
    return np.mean(np.abs(points[:, 1] - points[:, 0]) < 5e-4)


def compute_parabola_fraction(points, width):
    return np.mean(np.abs(points[:, 1] - 0.2 - 2 * (points[:, 0] - 0.5) ** 2) < width)


@functools.cache
def fit_case(case):
    """Return a sample, its density, and a statistic that is sensitive to its narrow structure."""
    rng = np.random.default_rng(0)
    if case == "third_pair":
        space = rk.DalitzPhaseSpace(("s", "t"), **B_TO_KKK)
        sample = draw_dalitz_with_phi(rng)
        statistic = compute_phi_fraction
    elif case == "diagonal":
        space = make_unit_cube(2)
        true_values = rng.uniform(0.1, 0.9, 5000)
        sample = np.c_[true_values, true_values + rng.normal(0, 5e-4, 5000)]
        statistic = compute_diagonal_fraction
    else:
        dimensions, width = {"network_correction": (2, 0.01), "network_only": (5, 0.03)}[case]
        space = make_unit_cube(dimensions)
        sample = rng.random((5000, dimensions))
        sample[:, 1] = 0.2 + 2 * (sample[:, 0] - 0.5) ** 2 + rng.normal(0, width, 5000)
        statistic = functools.partial(compute_parabola_fraction, width=width)
    return sample, rk.RelativeKDE(sample, obs=space), statistic


@pytest.mark.parametrize("layout", ["axis", "fold", "mirror", "square"])
def test_phi_is_resolved_on_a_b_dalitz_plot(rng, layout):
    plot = rk.DalitzPhaseSpace(("s", "t"), **B_TO_KKK, symmetric=layout if layout in ("fold", "mirror") else None)
    sample = draw_dalitz_with_phi(rng)
    if layout == "square":
        square = plot.square(("m", "theta"))
        pdf = rk.RelativeKDE(square.from_dalitz(sample), obs=square).on(plot)
    else:
        sample = np.c_[SUM_OF_SQUARES - sample.sum(axis=1), sample[:, 1]]
        pdf = rk.RelativeKDE(sample, obs=plot)
    assert compute_phi_fraction(draw_toy(pdf)) == pytest.approx(compute_phi_fraction(sample), rel=0.1)


@parametrize_cases
def test_structure_survives_sampling_saving_and_rebuilding(case, tmp_path):
    sample, pdf, statistic = fit_case(case)
    assert statistic(draw_toy(pdf)) == pytest.approx(statistic(sample), rel=0.07)
    assert ("factor of its own" if case in RIDGE_CASES else "networks") in pdf.describe()

    path = tmp_path / "shape.rkde"
    rk.save(pdf, path)
    for evaluate_loaded in (rk.load(path).pdf, rk.load_map(path)):
        assert_allclose(evaluate_loaded(sample[:50]), pdf.pdf(sample[:50]), rtol=1e-9)

    assert statistic(draw_toy(pdf.rebuild(sample[::2]))) == pytest.approx(statistic(sample), rel=0.1)
    counts, _ = np.histogram(sample[:, 0], 5, pdf.region.bounds[pdf.obs[0]])
    assert_allclose(rk.to_hist(pdf, pdf.obs[0], 5).values(), counts / len(sample), atol=0.02)


@parametrize_cases
def test_structure_has_variations_and_template_errors(case):
    sample, pdf, _ = fit_case(case)
    for variation in (pdf.bootstrap(1, 0)[0], pdf.with_bandwidth(2), pdf.with_bandwidth(0.5)):
        assert 0.002 < np.median(np.abs(variation.pdf(sample[:500]) / pdf.pdf(sample[:500]) - 1)) < 0.35

    fraction = zfit.Parameter("f", 0.5, 0, 1)
    background = rk.UniformPDF(obs=pdf.phase_space)
    data = pdf.phase_space.data([pdf.sample(3000), background.sample(2000)])
    result = zfit.minimize.Minuit().minimize(zfit.loss.UnbinnedNLL(zfit.pdf.SumPDF([pdf, background], fraction), data))
    estimate = rk.template_effects(result).params[fraction]
    max_interval = {"third_pair": 0.12, "network_only": 0.05}.get(case, 0.04)
    assert abs(estimate["value"] - 0.6) < 3 * estimate["error"] < max_interval
