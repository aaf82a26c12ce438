"""The meshes on which morphed and interpolated PDFs are normalized while their parameters change."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from ...geometry.region import Region
from ...integration.mesh import Mesh
from ...integration.quadrature import QuadratureRule, build_quadrature_rule, concatenate_rules
from ...integration.refinement import build_adaptive_mesh
from ...numerics.arrays import Array, Columns
from ...numerics.functions import Function
from ...numerics.tensor_spline import wrap_periodic
from ..unnormalized.adaptive_mesh import TOLERANCE_MARGIN
from ..unnormalized.base import MAX_NODES_IN_GRAPH

_MIN_PANEL_COUNT = 32
_MAX_DISPLACEMENT = 2  # of an edge until the mesh is rebuilt, in units of the panels' width there
_ORDER_HIGH_DIM = 3

_REFINEMENT_THRESHOLD = 1e-4  # the deviation of a rule of lower order
_TOLERANCE = 3e-6

type Edges = Mapping[str, np.ndarray]


class Rule(NamedTuple):
    """The nodes and the weights of a quadrature."""

    columns: Columns
    weights: Array


class MovingMesh:
    """A mesh on `region` for a spline whose knots move, and are initially `edges`.

    It is kept while they move little, so that integrals are smooth functions of the parameters near a minimum.
    """

    def __init__(self, region: Region, edges: Edges) -> None:
        self._region = region
        self._initial = self._latest = edges, self._build_mesh(edges)

    def select(self, edges: Edges) -> Mesh:
        """Return a mesh that resolves the spline with the knots `edges`."""
        for mesh_edges, mesh in (self._initial, self._latest):
            if all(_are_close(mesh_edges[name], edges[name]) for name in edges):
                return mesh
        mesh = self._build_mesh(edges)
        self._latest = edges, mesh
        return mesh

    def _build_mesh(self, edges: Edges) -> Mesh:
        mesh_edges = {}
        for axis in self._region.axes:
            inside_edges = wrap_periodic(edges[axis.name], axis).clip(axis.lower, axis.upper)
            mesh_edges[axis.name] = np.union1d(axis.make_nodes(_MIN_PANEL_COUNT + 1), inside_edges)
        return Mesh(mesh_edges)


def _are_close(edges: np.ndarray, moved_edges: np.ndarray) -> bool:
    if len(edges) != len(moved_edges):
        return False
    widths = np.minimum(np.abs(np.diff(edges)), np.abs(np.diff(moved_edges)))
    return bool(np.all(np.abs(moved_edges - edges)[1:] <= _MAX_DISPLACEMENT * widths))


def get_rule(mesh: Mesh, region: Region) -> Rule:
    """Return the cached rule of `mesh` on `region`."""

    def build_rule() -> Rule:
        region_mesh = mesh if len(region.axes) == 1 else replace(mesh, order=_ORDER_HIGH_DIM)
        rule = concatenate_rules(region_mesh.iter_rules(region, MAX_NODES_IN_GRAPH))
        return Rule(rule.columns, rule.weights)

    return mesh.cache.get_or_compute(("rule", region), build_rule)


class CheckedQuadrature:
    """Integrates NumPy functions on `mesh`, which is refined on `region` whenever a rule of lower order disagrees."""

    def __init__(self, mesh: Mesh, region: Region, description: str) -> None:
        self.mesh = self._initial_mesh = mesh
        self._region = region
        self._description = description
        self._threshold = _REFINEMENT_THRESHOLD

    def integrate(self, function: Function, region: Region) -> float:
        integral, error = self._integrate_with_error(function, region)
        if error > self._threshold:
            self.mesh = build_adaptive_mesh(
                function, self._region, self._description, peaked=True, start=self._initial_mesh, tolerance=_TOLERANCE
            )
            integral, error = self._integrate_with_error(function, region)
            self._threshold = max(_REFINEMENT_THRESHOLD, TOLERANCE_MARGIN * error)
        return integral

    def _integrate_with_error(self, function: Function, region: Region) -> tuple[float, float]:
        def build_rules() -> list[QuadratureRule]:
            mesh = self.mesh.clip_to_region(region).coarsen_to(MAX_NODES_IN_GRAPH)
            return [build_quadrature_rule(region, replace(mesh, order=mesh.order - step)) for step in (0, 1)]

        rules = self.mesh.cache.get_or_compute(("array rule pair", region), build_rules)
        integral, low_order_integral = (rule.weights @ function(rule.columns) for rule in rules)
        return integral, abs(low_order_integral / integral - 1)
