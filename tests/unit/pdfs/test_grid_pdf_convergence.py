"""The order of convergence of a tabulated PDF."""

import numpy as np
import pytest
from densities import ANGLE
from numpy.testing import assert_allclose
from reference import UNIT_INTERVAL, draw_events, flat_density

import zfit_relkde as rk


@pytest.mark.parametrize(("interpolation", "expected_order"), [("linear", 2), ("cubic", 4)])
def test_interpolation_error_falls_with_the_grid_spacing(rng, interpolation, expected_order):
    phase_space = UNIT_INTERVAL * ANGLE
    pdf = rk.FormulaPDF("exp(x) * (2 + sin(phi))", obs=phase_space)
    points = draw_events(phase_space, flat_density, 2000, rng)
    max_errors = []
    for node_count in (7, 13, 25):  # each halves the spacing
        tabulated = rk.GridPDF.from_pdf(pdf, node_count, interpolation=interpolation)
        max_errors.append(np.abs(tabulated.pdf(points) / pdf.pdf(points) - 1).max())
    assert_allclose(np.log2(np.divide(max_errors[:-1], max_errors[1:])), expected_order, atol=0.5)
