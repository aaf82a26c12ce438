"""Four-body densities against an independent generator and a direct integral."""

import numpy as np
import pytest
import zfit

import zfit_relkde as rk

FOUR_BODY = rk.FourBodyPhaseSpace(["m1", "m2", "c1", "c2", "phi"], mother=5.28, daughters=(0.494, 0.14, 0.14, 0.14))


@pytest.mark.slow
def test_four_body_phase_space_matches_rambo(rng):
    """Kleiss, Stirling and Ellis: massless momenta are flat after a boost and a scaling. Masses need weights."""
    directions = rng.normal(size=(4, 3, 20_000))
    energies = rng.gamma(2, size=(4, 1, 20_000))
    q = energies * directions / np.linalg.norm(directions, axis=1, keepdims=True)
    mass = np.sqrt(energies.sum(axis=0) ** 2 - np.sum(q.sum(axis=0) ** 2, axis=0))
    boost = -q.sum(axis=0) / mass
    gamma = energies.sum(axis=0) / mass
    p = (q + boost * (energies + np.sum(boost * q, axis=1, keepdims=True) / (1 + gamma))) * 5.28 / mass
    magnitudes = np.linalg.norm(p, axis=1)
    masses = np.array(FOUR_BODY.daughters)[:, None]
    scale = 1.0
    for _ in range(10):
        energy = np.hypot(masses, scale * magnitudes)
        scale = scale - (energy.sum(axis=0) - 5.28) / np.sum(scale * magnitudes**2 / energy, axis=0)
    weights = (
        scale**5 * np.prod(scale * magnitudes / energy, axis=0) / np.sum((scale * magnitudes) ** 2 / energy, axis=0)
    )
    columns = FOUR_BODY.from_momenta(*np.concatenate([scale * p, energy[:, None]], axis=1).transpose(0, 2, 1))
    assert rk.goodness_of_fit(FOUR_BODY.flat(), columns, weights, toys=40) > 0.03
    assert rk.goodness_of_fit(rk.UniformPDF(obs=FOUR_BODY), columns, weights, toys=40) < 0.03


@pytest.mark.slow
def test_k_star_rho_model_is_normalized(tmp_path):
    mass_formula = "1 / ((m1^2 - 0.803)^2 + 0.0018) / ((m2^2 - 0.6)^2 + 0.0133)"
    angular_formula = "f * c1^2 * c2^2 + (1 - f) / 4 * (1 - c1^2) * (1 - c2^2) * (1 + 0.4 * cos(2 * phi))"
    rate = rk.FormulaPDF(
        f"{mass_formula} * ({angular_formula})", obs=FOUR_BODY, params=[zfit.Parameter("f", 0.4, 0, 1)]
    )
    rk.save(FOUR_BODY.flat(), tmp_path / "flat.rkde")
    flat_pdf = rk.load(tmp_path / "flat.rkde")
    model = rk.FactorisedPDF([flat_pdf, rate], obs=flat_pdf.phase_space)
    mass_axes = [np.linspace(*FOUR_BODY.region.bounds[name], 1500) for name in ("m1", "m2")]
    m1, m2 = (coordinates.ravel() for coordinates in np.meshgrid(*mass_axes))
    cell_area = np.prod([np.ptp(coordinates) / 1499 for coordinates in (m1, m2)])
    # The angles integrate to 8 pi / 9, and the rate at cosines of 1 is f.
    total = np.sum(model.pdf(np.c_[m1, m2, 1 + 0 * m1, 1 + 0 * m1, 0 * m1])) * cell_area / 0.4 * 8 * np.pi / 9
    assert total == pytest.approx(1, abs=1e-3)
