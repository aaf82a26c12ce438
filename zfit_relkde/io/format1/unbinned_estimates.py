"""The estimates of format 1 that keep their events: `ExactKDE`, `GEM` and `NearestNeighbourPDF`."""

from __future__ import annotations

import math
from collections.abc import Mapping
from typing import Any

import numpy as np

from ...data.event_sample import EventSample
from ...geometry.region import Region
from ...integration.grid_integrals import compute_uniform_node_integrals
from ...integration.mesh import Mesh
from ...integration.quasi_monte_carlo import SobolMesh
from ...numerics.functions import Function, Product, Reciprocal
from ...numerics.grid import Grid
from ...numerics.interpolation import LinearGridInterpolator
from ...numerics.neighbors import NeighborSearch
from ..schema import create_value
from .boundary_correction import build_boundary_grid, compute_inside_fractions, tabulate_gem_response
from .common import DENSITY_FLOOR, MIN_SOBOL_DIMENSIONS, BaseIntegrals, normalize
from .convolution import ROUND_OFF_GUARD, Convolver, get_kernel_variance

# By dimensions: the cells per half-width of the kernel, and the minimum cells per axis.
_GRID_RESOLUTION = {1: (64, 1024), 2: (24, 100), 3: (12, 24)}
_GRID_RESOLUTION_HIGH_DIM = (12, 12)
_MAX_GRID_NODES = 2_000_000
_MIN_PANELS = {1: 256, 2: 32, 3: 13, 4: 5, 5: 3}
_MAX_MESH_NODES = 3_000_000
_BOUNDARY_NEIGHBOR_COUNT = 8
_RADII_PER_WIDTH = {1: 40, 2: 6}
_RADII_PER_WIDTH_HIGH_DIM = 3


def estimate_exact_kde(events: EventSample, region: Region, settings: Mapping[str, Any], _fit: None) -> Any:
    kernel = settings["kernel"]
    approximation = settings["approximation"]
    has_matrix = isinstance(settings["bandwidth"], np.ndarray)
    if has_matrix:
        matrix = settings["bandwidth"]
        bandwidth = np.sqrt(matrix.diagonal())
        slice_widths = np.linalg.inv(matrix).diagonal() ** -0.5
    else:
        bandwidth = slice_widths = np.array([float(width) for width in settings["bandwidth"]])
        matrix = np.diag(bandwidth**2)

    kernel_variance = get_kernel_variance(kernel, len(region.axes))
    grid = _build_kernel_grid(region, slice_widths * math.sqrt(kernel_variance * (len(region.axes) + 4)))
    convolver = Convolver(grid, kernel, bandwidth)
    spectrum = convolver.compute_matrix_spectrum(matrix) if has_matrix else convolver.compute_spectrum(bandwidth)
    base = BaseIntegrals.from_approximation(approximation, region, grid)
    guard = ROUND_OFF_GUARD * normalize(base.uniform_integrals).max()

    def smooth_integrals(integrals: np.ndarray) -> Function:
        return LinearGridInterpolator(grid, convolver.convolve(normalize(integrals), spectrum) + guard)

    smoothed_volume = smooth_integrals(base.uniform_integrals)
    cell_volume = 1 / np.prod(np.array(grid.shape) - 1.0)
    stds = slice_widths * kernel_variance**0.5 / events.lengths
    mesh = _build_kernel_mesh(region, events, stds / (1 if kernel == "gaussian" else 2))
    post_factors: tuple[Function, ...] = ()
    if approximation is not None:
        post_factors = (smoothed_volume, Reciprocal(smooth_integrals(base.integrals)))
        extra_edges = approximation.evaluator.get_active_density().mesh.coarsen_to(mesh.node_count).edges
        mesh = Mesh({name: np.union1d(edges, extra_edges[name]) for name, edges in mesh.edges.items()})

    unit_matrix = matrix / np.outer(events.lengths, events.lengths)
    return create_value(
        "unbinned_estimate",
        sum=create_value("kernel_sum", events=events, kernel=kernel, matrices=unit_matrix),
        before=Product((Reciprocal(smoothed_volume),), float(cell_volume / events.totals.sumw)),
        after=Product(post_factors, float(1 / base.integrals.sum())),
        mesh=_select_integration_rule(mesh, region, events),
        grid=grid,
        lift=base.uniform_offset,
        floor=DENSITY_FLOOR,
    )


def estimate_gem(events: EventSample, region: Region, settings: Mapping[str, Any], _fit: None) -> Any:
    centers = events.unit_coordinates
    scale = settings["scale"]
    search = NeighborSearch(centers, events.periodic)
    matrices = search.compute_covariances(centers, settings["neighbours"]) * np.outer(scale, scale)

    def compute_cholesky_factors(nodes: np.ndarray) -> np.ndarray:
        count = min(_BOUNDARY_NEIGHBOR_COUNT, len(centers))
        return np.linalg.cholesky(search.reduce_neighbors(nodes, count, lambda _, rows: matrices[rows].mean(axis=1)))

    stds = np.diagonal(np.linalg.inv(matrices), axis1=1, axis2=2) ** -0.5
    grid = build_boundary_grid(region, float(np.median(stds)))
    fractions = compute_inside_fractions(region, grid, compute_cholesky_factors, is_ball=False)
    if settings["anchor"] == "sample":
        fractions = np.interp(fractions, *tabulate_gem_response(len(scale), float(np.mean(scale))))
    else:
        stds = stds / 2
    event_sum = create_value("local_kernel_sum", events=events, kernel="gaussian", matrices=matrices, **settings)
    return _create_corrected_estimate(event_sum, region, LinearGridInterpolator(grid, fractions), stds)


def estimate_nearest_neighbors(events: EventSample, region: Region, settings: Mapping[str, Any], _fit: None) -> Any:
    dimensions = len(region.axes)
    search = NeighborSearch(events.unit_coordinates, events.periodic)

    def compute_radii(points: np.ndarray) -> np.ndarray:
        offsets = search.reduce_neighbors(
            points, settings["neighbours"], lambda batch, rows: search.compute_offsets(batch, rows[:, -1:])[:, 0]
        )
        return np.linalg.norm(offsets, axis=1)

    def compute_ball_matrices(nodes: np.ndarray) -> np.ndarray:
        return compute_radii(nodes)[:, None, None] * np.eye(dimensions)

    radii = compute_radii(events.unit_coordinates)
    grid = build_boundary_grid(region, float(np.median(radii)) / 2)
    fractions = compute_inside_fractions(region, grid, compute_ball_matrices, is_ball=True)
    widths = radii[:, None] / _RADII_PER_WIDTH.get(dimensions, _RADII_PER_WIDTH_HIGH_DIM)
    event_sum = create_value("ball_sum", events=events, neighbours=settings["neighbours"])
    return _create_corrected_estimate(event_sum, region, LinearGridInterpolator(grid, fractions), widths)


def _create_corrected_estimate(
    event_sum: Any, region: Region, inside_fractions: LinearGridInterpolator, widths: np.ndarray
) -> Any:
    """Return the estimate that divides `event_sum` by the `inside_fractions`."""
    events = event_sum.events
    volume = float(compute_uniform_node_integrals(region, inside_fractions.grid, in_transformed=True).sum())
    return create_value(
        "unbinned_estimate",
        sum=event_sum,
        before=Product((Reciprocal(inside_fractions),), volume / float(events.lengths.prod()) / events.totals.sumw),
        after=Product((), 1 / volume),
        mesh=_select_integration_rule(_build_kernel_mesh(region, events, widths), region, events),
        grid=inside_fractions.grid,
        lift=None,
        floor=DENSITY_FLOOR,
    )


def _build_kernel_grid(region: Region, half_widths: np.ndarray) -> Grid:
    cells_per_half_width, min_cells = _GRID_RESOLUTION.get(len(region.axes), _GRID_RESOLUTION_HIGH_DIM)
    lengths = np.array([axis.length for axis in region.axes])
    cell_counts = np.clip(cells_per_half_width * lengths / half_widths, min_cells, 1e12)
    while np.prod(cell_counts + 1) > _MAX_GRID_NODES and cell_counts.max() > 2:
        cell_counts = np.maximum(0.98 * cell_counts, 2)
    return Grid(region.axes, tuple(round(count) + 1 for count in cell_counts))


def _build_kernel_mesh(region: Region, events: EventSample, stds: np.ndarray) -> Mesh:
    """Return the mesh that normalizes kernels at the `events`, with `stds` in unit coordinates."""
    dimensions = len(region.axes)
    centers = events.unit_coordinates
    edges = {}
    for axis, locations, widths in zip(region.axes, centers.T, np.broadcast_to(stds, centers.shape).T, strict=True):
        unit_edges = np.linspace(0, 1, _MIN_PANELS.get(dimensions, 2) + 1)
        while len(unit_edges) < _MAX_MESH_NODES ** (1 / dimensions):
            panel_indices = np.searchsorted(unit_edges[1:-1], locations + np.outer([-2.5, 0, 2.5], widths))
            width_ratios = np.diff(unit_edges)[panel_indices] / (2 * widths)
            errors = np.where(width_ratios > 1, np.minimum(width_ratios, 3) ** 8, 0)
            panel_errors = np.bincount(panel_indices.ravel(), errors.ravel(), len(unit_edges) - 1)
            needs_split = panel_errors > len(locations) ** 2 / 1e5 / len(unit_edges)
            if not needs_split.any():
                break
            unit_edges = np.union1d(unit_edges, (unit_edges[1:] + unit_edges[:-1])[needs_split] / 2)
        edges[axis.name] = np.r_[axis.lower, axis.from_unit_interval(unit_edges[1:-1]), axis.upper]
    max_nodes = int(np.clip(1e10 / len(centers), 250_000, _MAX_MESH_NODES)) if dimensions > 2 else _MAX_MESH_NODES
    return Mesh(edges).coarsen_to(max_nodes)


def _select_integration_rule(mesh: Mesh, region: Region, events: EventSample) -> Mesh:
    if len(region.axes) < MIN_SOBOL_DIMENSIONS:
        return mesh
    point_count = np.clip(1e9 / len(events.unit_coordinates), 2**17, 2**19)
    return SobolMesh.adapt_to_events(mesh, region, events.columns, point_count)
