"""Adaptive refinement of a mesh until it resolves a function."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from ..geometry.region import Region
from ..numerics.functions import Function
from ..utils.diagnostics import raise_accuracy_error
from .mesh import Coordinate, Mesh, compute_volume
from .peaks import adapt_mesh_to_peaks
from .quadrature import iter_quadrature_chunks

MIN_MEAN_VALUE = 1e-285
"""If the mean of a function is below this, its smaller values are lost to underflow."""


class _RefinementDefaults(NamedTuple):
    initial_panel_count: int
    tolerance: float
    max_nodes: float


_DEFAULTS_BY_DIMENSION = {
    1: _RefinementDefaults(initial_panel_count=512, tolerance=1e-8, max_nodes=2e4),
    2: _RefinementDefaults(initial_panel_count=64, tolerance=1e-6, max_nodes=1.5e6),
    3: _RefinementDefaults(initial_panel_count=16, tolerance=1e-5, max_nodes=2e6),
    4: _RefinementDefaults(initial_panel_count=5, tolerance=4e-5, max_nodes=1.5e6),
    5: _RefinementDefaults(initial_panel_count=3, tolerance=4e-5, max_nodes=3e6),
}
_DEFAULTS_HIGH_DIM = _RefinementDefaults(initial_panel_count=1, tolerance=2e-5, max_nodes=1e7)

_MAX_SMOOTH_PANEL_COUNT = 8
_PEAK_TOLERANCE_FACTORS = (1, 30, 1000)  # tried in turn, until the mesh fits the node limit
_MAX_ROUNDS = 40
_BISECTION_CHANGE_RATIO = 300  # a round bisects the panels whose change is within this factor of the largest
_MIN_COARSENING_DIMENSIONS = 4
_MAX_COARSENED_PANEL_COUNT = 2

# The relative accuracy that the manual guarantees for a normalization.
_GUARANTEED_ACCURACY = 1e-4
_GUARANTEED_ACCURACY_HIGH_DIM = 1e-3


def build_adaptive_mesh(
    function: Function,
    region: Region,
    description: str,
    *,
    smooth: bool = False,
    peaked: bool = False,
    singular: bool = False,
    start: Mesh | None = None,
    tolerance: float = 0.0,
    max_nodes: float | None = None,
) -> Mesh:
    """Return a mesh on which the integral of `function` over `region` has converged.

    Each round bisects the panels whose bisection changes the integral. If the rounds or the nodes are exhausted
    first, the remaining error is passed to `report_integration_error`.

    Args:
        function: The integrand, which takes and returns NumPy arrays.
        region: The domain of integration.
        description: The name of the integrand in error messages.
        smooth: Whether the integrand is known to be smooth, so that few initial panels suffice.
        peaked: Whether to scan the integrand for narrow peaks first.
        singular: Whether the integrand may be infinite at the boundary. Ignored if `start` is given.
        start: The initial mesh. Default: a uniform mesh.
        tolerance: The target relative error. It is raised to the default for the number of variables.
        max_nodes: The limit on the number of nodes. Default: depends on the number of variables.
    """
    dimension_count = len(region.axes)
    defaults = _DEFAULTS_BY_DIMENSION.get(dimension_count, _DEFAULTS_HIGH_DIM)
    tolerance = max(tolerance, defaults.tolerance)
    max_nodes = max_nodes or defaults.max_nodes

    mesh = start or _build_initial_mesh(region, defaults.initial_panel_count, smooth=smooth, singular=singular)
    if peaked:
        mesh = _add_peak_edges(function, region, mesh, tolerance, max_nodes)

    can_coarsen = dimension_count >= _MIN_COARSENING_DIMENSIONS
    for _ in range(_MAX_ROUNDS):
        changes = _compute_relative_changes(function, region, mesh, description)
        error = _estimate_error(changes)
        if error <= tolerance:
            return mesh
        refined_mesh = _bisect_unresolved_panels(mesh, changes, tolerance)
        if can_coarsen and refined_mesh.node_count > max_nodes:
            refined_mesh = _coarsen_smooth_axes(function, region, mesh, refined_mesh, tolerance)
            can_coarsen = False
        if refined_mesh.node_count > max_nodes:
            break
        mesh = refined_mesh
    report_integration_error(f"The integral of {description} over {region.obs}", error, dimension_count)
    return mesh


def get_guaranteed_accuracy(dimension_count: int) -> float:
    """Return the relative error of an integral over `dimension_count` variables above which it is refused."""
    return _GUARANTEED_ACCURACY if dimension_count < 3 else _GUARANTEED_ACCURACY_HIGH_DIM


def report_integration_error(description: str, relative_error: float, dimension_count: int) -> None:
    """Raise an accuracy error if `relative_error` is NaN or exceeds the guaranteed accuracy."""
    if not relative_error <= get_guaranteed_accuracy(dimension_count):
        raise_accuracy_error(
            f"{description} is known only to about {relative_error:.0e}: it has structure too narrow for the "
            "quadrature. Veto that structure, or choose variables in which it lies along an axis."
        )


def _build_initial_mesh(region: Region, panel_count: int, *, smooth: bool, singular: bool) -> Mesh:
    if smooth:
        panel_count = min(panel_count, _MAX_SMOOTH_PANEL_COUNT)
    return Mesh(Mesh.make_uniform(region, panel_count).edges, singular=singular)


def _add_peak_edges(function: Function, region: Region, mesh: Mesh, tolerance: float, max_nodes: float) -> Mesh:
    """Return `mesh` adapted to the peaks of `function` as accurately as `max_nodes` allows, or else unchanged."""
    for factor in _PEAK_TOLERANCE_FACTORS:
        adapted_mesh = adapt_mesh_to_peaks(function, region, mesh, factor * tolerance)
        if adapted_mesh.node_count <= max_nodes:
            return adapted_mesh
    return mesh


def _estimate_error(changes: Mapping[Coordinate, np.ndarray]) -> float:
    """Return the larger of the quadrature sum of all `changes`, and the largest net change along one coordinate."""
    quadrature_sum = np.linalg.norm(np.concatenate(list(changes.values())))
    net_changes = (abs(panel_changes.sum()) for panel_changes in changes.values())
    return float(max(quadrature_sum, *net_changes))


def _bisect_unresolved_panels(mesh: Mesh, changes: Mapping[Coordinate, np.ndarray], tolerance: float) -> Mesh:
    """Return `mesh` with those panels bisected whose `changes` contribute significantly to the error."""
    all_changes = np.concatenate(list(changes.values()))
    threshold = max(np.abs(all_changes).max() / _BISECTION_CHANGE_RATIO, tolerance / len(all_changes))
    for coordinate, panel_changes in changes.items():
        mesh = mesh.bisect_panels(coordinate, np.abs(panel_changes) > threshold)
    return mesh


def _coarsen_smooth_axes(function: Function, region: Region, mesh: Mesh, refined_mesh: Mesh, tolerance: float) -> Mesh:
    """Return `refined_mesh` with fewer panels along the axes that need fewer, as those of angles often do.

    The candidates are the axes that `refined_mesh` has not refined. Each is tested on the cheaper `mesh`.
    """

    def integrate(trial_mesh: Mesh) -> float:
        return sum(rule.weights @ function(rule.columns) for rule in iter_quadrature_chunks(region, trial_mesh))

    reference_integral = integrate(mesh)
    for axis in region.axes:
        edge_count = len(mesh.edges[axis.name])
        if len(refined_mesh.edges[axis.name]) != edge_count:
            continue
        for panel_count in range(1, min(edge_count - 1, _MAX_COARSENED_PANEL_COUNT + 1)):
            coarse_edges = {axis.name: axis.make_nodes(panel_count + 1)}
            trial_mesh = replace(mesh, edges={**mesh.edges, **coarse_edges})
            if abs(integrate(trial_mesh) / reference_integral - 1) < tolerance:
                mesh = trial_mesh
                refined_mesh = replace(refined_mesh, edges={**refined_mesh.edges, **coarse_edges})
                break
    return refined_mesh


def _compute_relative_changes(
    function: Function, region: Region, mesh: Mesh, description: str
) -> dict[Coordinate, np.ndarray]:
    """Return, for each coordinate, the change of each panel's integral on bisection, relative to the total integral."""
    edges = mesh.coordinate_edges

    def integrate_by_panel(trial_mesh: Mesh, coordinates: Sequence[Coordinate]) -> dict[Coordinate, np.ndarray]:
        integrals = {coordinate: np.zeros(len(edges[coordinate]) - 1) for coordinate in coordinates}
        for rule in iter_quadrature_chunks(region, trial_mesh):
            terms = rule.weights * function(rule.columns)
            for coordinate, panel_integrals in integrals.items():
                values = rule.columns[coordinate] if isinstance(coordinate, str) else coordinate(rule.columns)
                panel_indices = np.searchsorted(edges[coordinate][1:-1], values)
                panel_integrals += np.bincount(panel_indices, terms, len(panel_integrals))
        return integrals

    coarse_integrals = integrate_by_panel(mesh, list(edges))
    fine_integrals: dict[Coordinate, np.ndarray] = {}
    for coordinate in edges:
        fine_integrals |= integrate_by_panel(mesh.bisect_panels(coordinate), [coordinate])

    total = max(integrals.sum() for integrals in (*coarse_integrals.values(), *fine_integrals.values()))
    _require_normalizable(total, region, description)
    return {coordinate: (fine_integrals[coordinate] - coarse_integrals[coordinate]) / total for coordinate in edges}


def _require_normalizable(integral: float, region: Region, description: str) -> None:
    """Raise ValueError if `integral` over `region` is zero, NaN, or outside the usable range of float64."""
    if MIN_MEAN_VALUE * compute_volume(region) < integral < np.inf:
        return
    cause = "too large" if integral == np.inf else f"zero all over the phase space {region.bounds}, or too small"
    raise ValueError(
        f"Cannot normalise {description}: it is {cause} for float64. If it is an exponential, write it as "
        "exp(-a * (x - x0))."
    )
