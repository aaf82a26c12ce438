"""Quadrature meshes that resolve a sum of kernels of varying width.

All lengths are in the unit cube of the (transformed) ranges.
"""

from __future__ import annotations

import numpy as np

from ...data.event_sample import EventSample
from ...geometry.region import Region
from ...integration.mesh import Mesh
from ...integration.quasi_monte_carlo import MIN_SOBOL_DIMENSIONS, SobolMesh
from ...utils.diagnostics import raise_accuracy_error

_MIN_PANEL_COUNTS = {1: 256, 2: 32, 3: 13, 4: 5, 5: 3}  # per axis, by number of dimensions
_MIN_PANEL_COUNT_HIGH_DIM = 2
_WIDTHS_PER_PANEL = 2.0
_TEST_OFFSETS = (-2.5, 0, 2.5)  # in standard deviations: where each kernel tests the size of the panels

# The cost of an integral is the number of pairs of a kernel and a node. Many kernels make each node expensive, but
# their errors then cancel; few kernels give a rough sum, but a cheap one. So a budget of pairs sets the node count.
_GAUSS_PAIR_BUDGET = 1e10
_SUFFICIENT_NODE_COUNT = 250_000
_MAX_NODE_COUNT = 3_000_000
_SOBOL_PAIR_BUDGET = 1e9
_MIN_SOBOL_POINT_COUNT = 2**17
_MAX_SOBOL_POINT_COUNT = 2**19


def build_kernel_mesh(region: Region, centers: np.ndarray, widths: np.ndarray) -> Mesh:
    """Return a mesh for kernels at `centers`, with shape (events, axes), whose standard deviations are `widths`."""
    dimensions = len(region.axes)
    widths = np.broadcast_to(widths, centers.shape)
    edges = {}
    for index, axis in enumerate(region.axes):
        unit_edges = _refine_edges(centers[:, index], widths[:, index], dimensions)
        edges[axis.name] = np.r_[axis.lower, axis.from_unit_interval(unit_edges[1:-1]), axis.upper]
    mesh = Mesh(edges)

    if dimensions < MIN_SOBOL_DIMENSIONS and mesh.node_count > 2**dimensions * _MAX_NODE_COUNT:
        raise_accuracy_error("The kernels are too narrow to normalise the estimate to 1e-4. Increase their width.")
    if dimensions <= 2:
        return mesh.coarsen_to(_MAX_NODE_COUNT)
    return mesh.coarsen_to(int(np.clip(_GAUSS_PAIR_BUDGET / len(centers), _SUFFICIENT_NODE_COUNT, _MAX_NODE_COUNT)))


def _refine_edges(centers: np.ndarray, widths: np.ndarray, dimensions: int) -> np.ndarray:
    """Return the panel edges on one axis, bisected until they resolve the kernels with `centers` and `widths`."""
    order = np.argsort(centers)  # `searchsorted` is faster for sorted values
    centers = centers[order]
    widths = widths[order]
    edges = np.linspace(0, 1, _MIN_PANEL_COUNTS.get(dimensions, _MIN_PANEL_COUNT_HIGH_DIM) + 1)
    while len(edges) < _MAX_NODE_COUNT ** (1 / dimensions):
        panel_indices = np.searchsorted(edges[1:-1], centers + np.outer(_TEST_OFFSETS, widths))
        size_ratios = np.diff(edges)[panel_indices] / (_WIDTHS_PER_PANEL * widths)
        kernel_errors = np.where(size_ratios > 1, np.minimum(size_ratios, 3) ** 8, 0)
        panel_errors = np.bincount(panel_indices.ravel(), kernel_errors.ravel(), len(edges) - 1)
        # The errors of single kernels cancel, so the tolerance grows with the number of kernels.
        needs_bisection = panel_errors > len(centers) ** 2 / 1e5 / len(edges)
        if not needs_bisection.any():
            break
        edges = np.union1d(edges, (edges[1:] + edges[:-1])[needs_bisection] / 2)
    return edges


def adapt_mesh_to_events(mesh: Mesh, region: Region, events: EventSample) -> Mesh:
    """Return `mesh` or, in many dimensions, its panels with Sobol points that follow the distribution of `events`."""
    if len(region.axes) < MIN_SOBOL_DIMENSIONS:
        return mesh
    event_count = len(events.unit_coordinates)
    point_count = np.clip(_SOBOL_PAIR_BUDGET / event_count, _MIN_SOBOL_POINT_COUNT, _MAX_SOBOL_POINT_COUNT)
    return SobolMesh.adapt_to_events(mesh, region, events.columns, point_count)
