"""Format 1's correction of neighborhoods that cross the boundary. Lengths are in unit coordinates."""

from __future__ import annotations

from collections.abc import Callable

import numpy as np
import scipy.ndimage
import scipy.special
import scipy.stats

from ...geometry.region import Region
from ...integration.grid_integrals import compute_uniform_node_integrals
from ...numerics.grid import Grid

_MAX_NODES = {1: 2**16, 2: 400_000}
_MAX_NODES_HIGH_DIM = 100_000
_MIN_AXIS_NODES = {1: 1024, 2: 100}
_MIN_AXIS_NODES_HIGH_DIM = 24
_MAX_TEST_POINTS = 1.2e7
_TEST_POINTS_PER_BATCH = 2**17


def build_boundary_grid(region: Region, width: float) -> Grid:
    """Return the grid for neighborhoods whose standard deviation is `width`."""
    dimensions = len(region.axes)
    max_count = int(_MAX_NODES.get(dimensions, _MAX_NODES_HIGH_DIM) ** (1 / dimensions))
    min_count = min(_MIN_AXIS_NODES.get(dimensions, _MIN_AXIS_NODES_HIGH_DIM), max_count)
    return Grid(region.axes, (int(np.clip(2 / width, min_count, max_count)),) * dimensions)


def compute_inside_fractions(
    region: Region, grid: Grid, compute_matrices: Callable[[np.ndarray], np.ndarray], is_ball: bool
) -> np.ndarray:
    """Return, at each node, the fraction inside `region` of a unit ball or Gaussian times that node's matrix."""
    volumes = compute_uniform_node_integrals(region, grid, in_transformed=True)
    is_active = volumes > 0
    spacing = 1 / (np.array(grid.shape) - 1)
    nodes = np.argwhere(is_active) * spacing
    matrices = compute_matrices(nodes)

    is_interior = volumes > (1 - 1e-6) * volumes.max()
    boundary_distances = scipy.ndimage.distance_transform_edt(is_interior, spacing)[is_active] - spacing.max()
    radii = (1 if is_ball else 3.5) * np.linalg.norm(matrices, axis=(1, 2))
    boundary_rows = np.flatnonzero(boundary_distances < radii)
    offset_count = int(np.clip(_MAX_TEST_POINTS / max(len(boundary_rows), 1), 64, 1024))
    offsets = _generate_offsets(len(grid.shape), offset_count, is_ball)

    fractions = np.ones(len(nodes))
    batch_count = len(boundary_rows) * offsets.shape[1] // _TEST_POINTS_PER_BATCH + 1
    for rows in np.array_split(boundary_rows, batch_count):
        points = (nodes[rows, :, None] + matrices[rows] @ offsets).transpose(1, 0, 2)
        columns = {axis.name: axis.from_unit_interval(u.ravel()) for axis, u in zip(region.axes, points, strict=True)}
        fractions[rows] = region.contains(columns).reshape(points.shape[1:]).mean(axis=1)
    grid_values = np.ones(grid.shape)
    grid_values[is_active] = np.maximum(fractions, 0.1 / 2 ** len(grid.shape))
    return grid_values


def _generate_offsets(dimensions: int, count: int, is_ball: bool) -> np.ndarray:
    """Return up to `count` antithetic Sobol points of the unit ball or Gaussian, as (axes, points)."""
    uniform = scipy.stats.qmc.Sobol(dimensions + 1, seed=0).random_base2(count.bit_length() - 2).T
    offsets = scipy.special.ndtri(uniform[:-1])
    if is_ball:
        offsets *= uniform[-1] ** (1 / dimensions) / np.linalg.norm(offsets, axis=0)
    return np.hstack([offsets, -offsets])


def tabulate_gem_response(dimensions: int, scale: float) -> tuple[np.ndarray, np.ndarray]:
    """Return the inside fraction of the local kernel, and GEM's sum of kernels, near a straight boundary."""
    heights = (np.arange(400) + 0.5) / 200 - 1
    profile = (1 - heights**2) ** ((dimensions - 1) / 2)
    profile /= profile.sum()
    volumes, first_moments, second_moments = (np.cumsum(profile * heights**power)[200:] for power in range(3))
    radii = volumes ** (-1 / dimensions)
    widths = scale * radii * np.sqrt(second_moments / volumes - (first_moments / volumes) ** 2)

    step = widths[0] / 20
    depths = np.arange(-3 * widths[0], 2 + 9 * widths[-1], step)
    widths = np.interp(depths, heights[200:] * radii, widths)
    kernels = np.exp(-0.5 * ((depths[:, None] - depths) / widths) ** 2) / (np.sqrt(2 * np.pi) * widths)
    sums = kernels @ np.clip(depths / step + 0.5, 0, 1) * step
    fractions = scipy.special.ndtr(depths / widths)
    is_near = fractions < 0.999
    return np.r_[0, fractions[is_near], 1], np.r_[0, sums[is_near], 1]
