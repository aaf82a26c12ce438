"""The quasi-Monte Carlo normalization of unbinned and parametric estimates in five dimensions."""

import numpy as np
import pytest
import zfit
from densities import ANGLE
from reference import DALITZ, DALITZ_X_LIMITS, compute_dalitz_limits, draw_events
from scipy.stats import qmc

import zfit_relkde as rk

PHASE_SPACE = DALITZ * zfit.Space("c", -1, 1) * rk.OneDimPhaseSpace("d", 0.5, 20, transform="log") * ANGLE


def build_halton_rule(point_count):
    """Return points and weights on `PHASE_SPACE` that are independent of the estimators' Sobol rules."""
    uniform = qmc.Halton(5, seed=1).random(point_count)
    x_length = np.ptp(DALITZ_X_LIMITS)
    x = DALITZ_X_LIMITS[0] + x_length * uniform[:, 0]
    y_lower, y_upper = compute_dalitz_limits(x)
    y = y_lower + (y_upper - y_lower) * uniform[:, 1]
    c = 2 * uniform[:, 2] - 1
    d = 0.5 * 40 ** uniform[:, 3]
    phi = np.pi * (2 * uniform[:, 4] - 1)
    jacobian = x_length * (y_upper - y_lower) * 2 * d * np.log(40) * 2 * np.pi
    return np.column_stack([x, y, c, d, phi]), jacobian / point_count


@pytest.mark.parametrize(
    ("estimator", "options"),
    [
        (rk.ExactKDE, {"bandwidth": (0.8, 0.6, 0.6, 1.2, 2)}),
        (rk.GEM, {}),
        (rk.NearestNeighbourPDF, {}),
        (rk.PolynomialPDF, {"degree": 1}),
        (rk.GaussianMixturePDF, {"components": 1}),
    ],
)
@pytest.mark.filterwarnings("ignore::zfit_relkde.NegativeDensityWarning")
@pytest.mark.slow
def test_integrals_and_projections_match_independent_rule(rng, estimator, options):
    sample = draw_events(PHASE_SPACE, lambda points: np.exp(-2 * points[:, 0]) / points[:, 3], 600, rng)
    pdf = estimator(sample, obs=PHASE_SPACE, **options)

    points, weights = build_halton_rule(150_000)
    terms = pdf.pdf(points).numpy() * weights
    assert terms.sum() == pytest.approx(1, abs=1e-3)

    window = PHASE_SPACE.box.with_obs(["x", "y", "d", "phi"]) * zfit.Space("c", -0.3, 0.5)
    (window_integral,) = pdf.integrate(window).numpy()
    is_in_window = np.abs(points[:, 2] - 0.1) < 0.4
    assert window_integral == pytest.approx(terms[is_in_window].sum(), abs=1e-3)

    gauss_nodes, gauss_weights = np.polynomial.legendre.leggauss(4)
    projection = pdf.create_projection_pdf(obs="c")
    projection_integral = projection.pdf(0.1 + 0.4 * gauss_nodes).numpy() @ gauss_weights * 0.4
    assert projection_integral == pytest.approx(window_integral, abs=2e-3)
