"""Quadrature rules on the triangle 0 < y < x < 1, against exact integrals."""

import numpy as np
import pytest
from numpy.testing import assert_allclose
from reference import UNIT_INTERVAL

import zfit_relkde as rk
from zfit_relkde.integration.grid_integrals import compute_bin_integrals, compute_uniform_node_integrals
from zfit_relkde.integration.mesh import Mesh
from zfit_relkde.integration.quadrature import concatenate_rules
from zfit_relkde.integration.quasi_monte_carlo import SobolMesh
from zfit_relkde.integration.slices import build_slice_mesh
from zfit_relkde.numerics.grid import Grid

TRIANGLE = rk.ParametricPhaseSpace(UNIT_INTERVAL, "y", 0, "x").region
EDGES = {"x": np.array([0, 0.5, 1])}
EXPECTED_INTEGRALS_OF_Y = [1 / 48, 7 / 48]


def integrate_y_in_bins(rules):
    return compute_bin_integrals(lambda columns: columns["y"], rules, EDGES)


def test_gauss_rule_integrates_linear_function_exactly():
    mesh = Mesh.make_uniform(TRIANGLE, 4)
    assert_allclose(integrate_y_in_bins(mesh.iter_rules(TRIANGLE, 10**5)), EXPECTED_INTEGRALS_OF_Y, rtol=1e-10)


def test_sobol_rule_approximates_the_integrals():
    quantiles = np.linspace(0, 1, 21)
    mesh = SobolMesh.adapt_to_events(Mesh.make_uniform(TRIANGLE, 4), TRIANGLE, {"x": quantiles, "y": quantiles}, 2**15)
    assert_allclose(integrate_y_in_bins(mesh.iter_rules(TRIANGLE, 10**6)), EXPECTED_INTEGRALS_OF_Y, rtol=2e-3)


def test_uniform_node_integrals_sum_to_the_area():
    assert compute_uniform_node_integrals(TRIANGLE, Grid(TRIANGLE.axes, (9, 7))).sum() == pytest.approx(0.5)


def test_sobol_slices_are_refined_until_they_resolve_a_ridge():
    def evaluate_ridge(columns):
        return np.exp(-(((columns["y"] - 0.1 - 0.1 * columns["x"]) / 5e-4) ** 2) / 2) / (5e-4 * np.sqrt(2 * np.pi))

    events = dict.fromkeys("xy", np.linspace(0, 1, 100))
    mesh = SobolMesh.adapt_to_events(Mesh.make_uniform(TRIANGLE, 4), TRIANGLE, events, 2**12)
    slice_mesh = build_slice_mesh(evaluate_ridge, TRIANGLE, mesh, ["x"])
    rule = concatenate_rules(slice_mesh.iter_rules(TRIANGLE, 10**6, {"x": np.linspace(0.2, 0.9, 20)}))
    assert np.bincount(rule.rows, rule.weights * evaluate_ridge(rule.columns)) == pytest.approx(1, abs=0.01)
