"""Refinement of a mesh for integrals over some variables, at fixed values of the others.

A mesh is built for the integral over all variables. An oblique structure can converge there, because the errors of
neighboring slices cancel, while each slice is still inaccurate.
"""

from __future__ import annotations

import functools
from collections.abc import Sequence

import numpy as np

from ..geometry.constraints import count_lines
from ..geometry.region import Region
from ..numerics.arrays import Columns, apply_in_batches, take_rows
from ..numerics.functions import Function
from .mesh import MAX_NODES_PER_SLICE, Mesh
from .quadrature import concatenate_rules
from .quasi_monte_carlo import MAX_SOBOL_PROJECTION_ERROR, SobolMesh
from .refinement import get_guaranteed_accuracy, report_integration_error

_MAX_INITIAL_NODES = 100_000  # per slice
_CANDIDATE_NODE_COUNT = 4000
_CHECK_NODE_BUDGET = 200_000
_MIN_CHECK_SLICES = 4
_MAX_CHECK_SLICES = 48
_MAX_REFINEMENT_FACTOR = 4  # of the number of nodes, in one step
_GOLDEN_RATIO = (1 + 5**0.5) / 2
_MIN_RELATIVE_INTEGRAL = 1e-3  # the error of a smaller slice is measured against this fraction of the largest
_TOLERANCE_FACTOR = 0.3  # of the guaranteed accuracy, since other slices can be worse than the checked ones


def build_slice_mesh(function: Function, region: Region, mesh: Mesh, fixed_obs: Sequence[str]) -> Mesh:
    """Return a mesh of the other variables on which the integrals of `function` at fixed `fixed_obs` converge.

    Raises:
        ValueError: If that needs more than `MAX_NODES_PER_SLICE` nodes.
    """
    is_sobol = isinstance(mesh, SobolMesh)
    slice_mesh = mesh.clip_to_region(region.drop_axes(fixed_obs))
    if not is_sobol:
        slice_mesh = slice_mesh.coarsen_to(_MAX_INITIAL_NODES)
    candidates = _list_candidate_points(region, mesh, fixed_obs)
    if not count_lines(candidates):
        return slice_mesh
    node_count = slice_mesh.count_nodes_per_slice(region, candidates)
    slice_count = int(np.clip(_CHECK_NODE_BUDGET / node_count, _MIN_CHECK_SLICES, _MAX_CHECK_SLICES))
    rows = np.arange(1, slice_count + 1) * _GOLDEN_RATIO % 1 * count_lines(candidates)
    fixed_columns = take_rows(candidates, rows.astype(int))

    max_error = MAX_SOBOL_PROJECTION_ERROR if is_sobol else get_guaranteed_accuracy(len(region.axes))
    tolerance = max_error if is_sobol else _TOLERANCE_FACTOR * max_error
    integrate = functools.partial(integrate_slices, function, region, fixed_columns)
    integrals = integrate(slice_mesh)
    while True:
        finer_meshes = slice_mesh.get_finer_slice_meshes()
        finer_integrals = list(map(integrate, finer_meshes))
        errors = [_compute_rms_change(integrals, finer) for finer in finer_integrals]
        error, worst = float(np.linalg.norm(errors)), np.argmax(errors)
        if not error > tolerance:
            return slice_mesh
        slice_mesh, integrals = finer_meshes[worst], finer_integrals[worst]
        if slice_mesh.count_nodes_per_slice(region, fixed_columns) > MAX_NODES_PER_SLICE / _MAX_REFINEMENT_FACTOR:
            if error > max_error:
                report_integration_error(f"The integral at fixed {tuple(fixed_obs)}", error, len(region.axes))
            return slice_mesh


def integrate_slices(function: Function, region: Region, fixed_columns: Columns, mesh: Mesh) -> np.ndarray:
    """Return the integral of `function` over the slice of `region` at each row of `fixed_columns`."""

    def integrate_batch(batch: Columns) -> np.ndarray:
        rule = concatenate_rules(mesh.iter_rules(region, MAX_NODES_PER_SLICE, batch))
        terms = rule.weights * function(rule.columns) if len(rule) else rule.weights
        return np.bincount(rule.rows, terms, count_lines(batch))

    batch_size = MAX_NODES_PER_SLICE // mesh.count_nodes_per_slice(region, fixed_columns) + 1
    return apply_in_batches(integrate_batch, fixed_columns, batch_size)


def _list_candidate_points(region: Region, mesh: Mesh, fixed_obs: Sequence[str]) -> Columns:
    """Return values of `fixed_obs` in `region`, which are denser where `mesh` is finer."""
    rule = concatenate_rules(mesh.iter_rules(region, _CANDIDATE_NODE_COUNT))
    return {name: rule.columns[name] for name in fixed_obs}


def _compute_rms_change(integrals: np.ndarray, finer_integrals: np.ndarray) -> float:
    scales = np.maximum(finer_integrals, _MIN_RELATIVE_INTEGRAL * finer_integrals.max()) + np.finfo(float).tiny
    return float(np.sqrt(np.mean(((integrals - finer_integrals) / scales) ** 2)))
