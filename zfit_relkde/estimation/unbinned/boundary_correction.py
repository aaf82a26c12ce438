"""The boundary correction of estimates with local neighborhoods: the fraction of each that lies inside the region.

All lengths are in the unit cube of the (transformed) ranges.
"""

from __future__ import annotations

from collections.abc import Callable

import numpy as np
import scipy

from ...data.event_sample import EventSample
from ...geometry.region import Region
from ...integration.grid_integrals import compute_uniform_node_integrals
from ...integration.quasi_monte_carlo import generate_sobol_points
from ...numerics.functions import Function, Product, Reciprocal
from ...numerics.grid import Grid
from ...numerics.interpolation import LinearGridInterpolator

# By number of dimensions: nodes in the whole grid, and nodes per axis.
_MAX_GRID_SIZES = {1: 2**16, 2: 400_000}
_MAX_GRID_SIZE_HIGH_DIM = 100_000
_MIN_NODE_COUNTS = {1: 1024, 2: 100}
_MIN_NODE_COUNT_HIGH_DIM = 24
_NODES_PER_WIDTH = 2
_MIN_NODES_PER_WIDTH = 0.4
_MAX_CORRECTED_FRACTION = 0.99

_GAUSSIAN_RADIUS = 3.5  # standard deviations, beyond which the boundary is ignored
# The fractions are quasi-Monte Carlo integrals. These are numbers of test points.
_TOTAL_POINT_BUDGET = 1.2e7
_MIN_POINTS_PER_NODE = 64
_MAX_POINTS_PER_NODE = 1024
_POINTS_PER_BATCH = 2**17


def build_boundary_grid(region: Region, width: float) -> Grid:
    """Return a grid that resolves the inside fraction of neighborhoods with a standard deviation of about `width`."""
    dimensions = len(region.axes)
    max_node_count = int(_MAX_GRID_SIZES.get(dimensions, _MAX_GRID_SIZE_HIGH_DIM) ** (1 / dimensions))
    min_node_count = min(_MIN_NODE_COUNTS.get(dimensions, _MIN_NODE_COUNT_HIGH_DIM), max_node_count)
    node_count = int(np.clip(_NODES_PER_WIDTH / width, min_node_count, max_node_count))
    return Grid(region.axes, (node_count,) * dimensions)


def compute_inside_fractions(
    region: Region, grid: Grid, compute_scale_matrices: Callable[[np.ndarray], np.ndarray], is_ball: bool
) -> np.ndarray:
    """Return the fraction of the neighborhood of each node that lies inside `region`, with shape `grid.shape`.

    Args:
        region: The allowed region.
        grid: The grid of the nodes.
        compute_scale_matrices: Maps nodes with shape (nodes, axes) to matrices with shape (nodes, axes, axes). Each
            transforms a standard neighborhood into that of its node.
        is_ball: Whether the standard neighborhood is the unit ball, rather than the standard Gaussian.
    """
    from scipy.ndimage import distance_transform_edt

    dimensions = len(grid.shape)
    node_integrals = compute_uniform_node_integrals(region, grid)
    is_active = node_integrals > 0
    spacing = 1 / (np.array(grid.shape) - 1)
    nodes = np.argwhere(is_active) * spacing
    matrices = compute_scale_matrices(nodes)

    is_interior = node_integrals > (1 - 1e-6) * node_integrals.max()
    boundary_distances = distance_transform_edt(is_interior, spacing)[is_active] - spacing.max()
    radii = (1 if is_ball else _GAUSSIAN_RADIUS) * np.linalg.norm(matrices, axis=(1, 2))
    boundary_indices = np.flatnonzero(boundary_distances < radii)

    points_per_node = _TOTAL_POINT_BUDGET / max(len(boundary_indices), 1)
    points_per_node = int(np.clip(points_per_node, _MIN_POINTS_PER_NODE, _MAX_POINTS_PER_NODE))
    offsets = _generate_offsets(dimensions, points_per_node, is_ball)
    batch_count = len(boundary_indices) * offsets.shape[1] // _POINTS_PER_BATCH + 1
    fractions = np.ones(len(nodes))
    for indices in np.array_split(boundary_indices, batch_count):
        points = (nodes[indices, :, None] + matrices[indices] @ offsets).transpose(1, 0, 2)
        columns = {
            axis.name: axis.from_unit_interval(coordinates.ravel())
            for axis, coordinates in zip(region.axes, points, strict=True)
        }
        fractions[indices] = region.contains(columns).reshape(points.shape[1:]).mean(axis=1)

    min_fraction = 0.1 / 2**dimensions  # a tenth of the fraction at the corner of a box
    grid_fractions = np.ones(grid.shape)
    grid_fractions[is_active] = np.maximum(fractions, min_fraction)
    return grid_fractions


def _generate_offsets(dimensions: int, max_count: int, is_ball: bool) -> np.ndarray:
    """Return antithetic Sobol points in the unit ball or the standard Gaussian, with shape (axes, points)."""
    uniform = generate_sobol_points(dimensions + 1, max_count.bit_length() - 2)
    offsets = scipy.special.ndtri(uniform[:-1])
    if is_ball:
        radii = uniform[-1] ** (1 / dimensions)
        offsets *= radii / np.linalg.norm(offsets, axis=0)
    return np.hstack([offsets, -offsets])


def validate_boundary_resolution(
    events: EventSample, widths: np.ndarray, grid: Grid, inside_fractions: np.ndarray
) -> None:
    """Raise a ValueError if `grid` is too coarse for the events that it corrects. `widths` has one entry per event."""
    is_corrected = LinearGridInterpolator(grid, inside_fractions)(events.columns) < _MAX_CORRECTED_FRACTION
    if not is_corrected.any():
        return
    width = max(np.median(widths), np.median(widths[is_corrected]))  # the grid follows the first
    if grid.shape[0] * width < _MIN_NODES_PER_WIDTH:
        raise ValueError(
            f"Near the boundary the neighbourhoods span {width:.1e} of the ranges, which its correction cannot resolve "
            f"with {grid.shape[0]} nodes per axis. Increase `neighbours`, or use a RelativeKDE."
        )


def build_boundary_factors(
    region: Region, events: EventSample, grid: Grid, inside_fractions: np.ndarray
) -> tuple[Function, Function]:
    """Return the `pre_factor` and the `post_factor` that divide a sum over `events` by `inside_fractions`."""
    volume = float(compute_uniform_node_integrals(region, grid).sum())
    scale = volume / float(events.lengths.prod()) / events.totals.sumw
    pre_factor = Product((Reciprocal(LinearGridInterpolator(grid, inside_fractions)),), scale)
    return pre_factor, Product((), 1 / volume)
