"""The values of a density at the nodes of a grid, and a grid on which their interpolation is accurate."""

from __future__ import annotations

import math

import numpy as np

from ..estimation.grids import build_default_grid, require_grid_memory
from ..geometry.region import Region
from ..numerics.arrays import Columns, compute_cell_index, take_rows
from ..numerics.grid import Axis, Grid
from ..numerics.regridding import extrapolate_missing
from ..utils.diagnostics import raise_accuracy_error
from .base import Density

MAX_MAP_SIZE = 2_000_000

# The relative interpolation error, averaged over the density: the target along each axis, and the limit in total.
_TARGET_RELATIVE_ERROR = 1e-3
_MAX_RELATIVE_ERROR = 2e-2
_REFINEMENT_ERROR_RATIO = 4  # bisection lowers an error by this factor
_CHECK_POINT_COUNT = 2048


def tabulate_density(density: Density, grid: Grid, normalize: bool = True) -> np.ndarray:
    """Return the values of `density` at the nodes of `grid`, extrapolated to the nodes outside its region."""
    require_grid_memory(grid)
    nodes = grid.make_node_columns()
    unnormalized = density.evaluator.get_active_density()
    is_inside = density.region.contains(nodes)
    if not is_inside.any():
        raise ValueError(f"None of the {grid.shape} nodes lies in the phase space. Raise `bins`.")
    values = np.full(grid.size, np.nan)
    values[is_inside] = unnormalized.evaluate_numpy(take_rows(nodes, is_inside))
    if normalize:
        values /= float(unnormalized.integrate(density.region))
    return extrapolate_missing(values.reshape(grid.shape))


def select_unresolved_axes(relative_errors: dict[str, float], shape: tuple[int, ...]) -> list[str]:
    """Return the axes to bisect in a map of `shape`, on which interpolation has the `relative_errors`.

    Raises:
        ValueError: If the map is inaccurate, and a finer one would exceed `MAX_MAP_SIZE`.
    """
    threshold = max(_TARGET_RELATIVE_ERROR, max(relative_errors.values()) / _REFINEMENT_ERROR_RATIO)
    names = sorted(relative_errors, key=relative_errors.__getitem__, reverse=True)
    max_bisection_count = max(math.floor(math.log2(MAX_MAP_SIZE / math.prod(shape))), 0)
    total = sum(relative_errors.values())
    if not max_bisection_count and total > _MAX_RELATIVE_ERROR:
        raise_accuracy_error(
            f"A map of size {shape} has a mean interpolation error of {total:.1%}, and a finer one would have over "
            f"{MAX_MAP_SIZE} entries. Pass `bins` to choose the size, or store the shape itself with `save`."
        )
    return [name for name in names if relative_errors[name] > threshold][:max_bisection_count]


def build_resolving_grid(density: Density, region: Region) -> Grid:
    """Return the default grid on `region`, bisected until linear interpolation between its nodes follows `density`."""
    # Points that follow the density find its peaks, however narrow.
    points = density.evaluator.get_active_density().sample(density.region, _CHECK_POINT_COUNT, np.random.default_rng(0))
    grid = build_default_grid(region)
    while True:
        node_counts = dict(zip(grid.obs, grid.shape, strict=True))
        errors = {
            axis.name: _estimate_relative_error(density, points, axis, node_counts[axis.name]) for axis in grid.axes
        }
        unresolved_names = select_unresolved_axes(errors, grid.shape)
        if not unresolved_names:
            return grid
        node_counts |= {name: 2 * node_counts[name] - 1 for name in unresolved_names}
        grid = Grid(grid.axes, tuple(node_counts.values()))


def _estimate_relative_error(density: Density, points: Columns, axis: Axis, node_count: int) -> float:
    """Return the mean relative error at `points` of interpolating `density` between `node_count` nodes."""
    unnormalized = density.evaluator.get_active_density()
    positions = axis.to_unit_interval(points[axis.name]) * (node_count - 1)
    cells, cell_starts = compute_cell_index(positions, node_count - 2)
    nodes = axis.make_nodes(node_count)
    neighbors = [{**points, axis.name: nodes[cells + offset]} for offset in (0, 1)]
    lower, upper = (unnormalized.evaluate_masked_numpy(density.region, columns) for columns in neighbors)
    ratios = (lower + (positions - cell_starts) * (upper - lower)) / unnormalized.evaluate_numpy(points)
    has_both_nodes = density.region.contains(neighbors[0]) & density.region.contains(neighbors[1])
    return float(np.mean(np.minimum(np.abs(ratios - 1), 1) * has_both_nodes))
