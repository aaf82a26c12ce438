"""Interpolation of bin means to a grid whose nodes are the edges and the centers of the bins.

Along each axis, the edges have even node indices and the centers odd ones.
"""

from __future__ import annotations

from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Literal

import numpy as np

from ...data.histogram_geometry import iter_bin_rules
from ...geometry.region import Region
from ...integration.grid_integrals import compute_bin_integrals
from ...integration.mesh import Mesh
from ...numerics.axis_products import multiply_along_axis
from ...numerics.functions import Clipped
from ...numerics.grid import Axis, Grid
from ...numerics.interpolation import LinearGridInterpolator
from ...numerics.splines import Spline
from ...numerics.transforms import PiecewiseLinear, SplineTransform
from .bin_means import BinMeans

if TYPE_CHECKING:
    from scipy.sparse import csr_array

type Interpolation = Literal["nearest", "linear", "cubic"]

# For the iteration that restores the contents of the bins.
_MAX_ITERATIONS = 12
_CONTENT_TOLERANCE = 1e-5
_MAX_ADJUSTMENT = 2.0  # the factor on a bin's mean in one iteration
_QUADRATURE_ORDERS = {1: 16, 2: 8, 3: 4}  # by number of dimensions
_QUADRATURE_ORDER_HIGH_DIM = 2


@dataclass(frozen=True, eq=False)
class BinLayout:
    """The bin `edges` on each axis, and optionally `factors` for the bins, which suppress the empty ones."""

    edges: tuple[np.ndarray, ...]
    factors: np.ndarray | None = None

    @classmethod
    def from_means(cls, means: BinMeans) -> BinLayout:
        return cls(tuple(means.bins.edges.values()), means.factors)

    def build_grid(self, region: Region, interpolation: Interpolation) -> Grid:
        """Return the grid of the edges and centers. Unequal bins get a transform that suits `interpolation`."""
        transform_class = SplineTransform if interpolation == "cubic" else PiecewiseLinear
        grid_axes = []
        for axis, edges in zip(region.axes, self.edges, strict=True):
            grid_axis = Axis(axis.name, float(edges[0]), float(edges[-1]))
            mean_width = np.ptp(edges) / (len(edges) - 1)
            if not np.allclose(np.diff(edges), mean_width, rtol=1e-9, atol=0):
                nodes = interleave_edges_and_centers(edges)
                grid_axis = replace(grid_axis, transform=transform_class(0.0, 1.0, nodes.tobytes()))
            grid_axes.append(replace(grid_axis, periodic=_is_full_period(axis, edges)))
        return Grid(tuple(grid_axes), tuple(2 * len(edges) - 1 for edges in self.edges))


def interleave_edges_and_centers(edges: np.ndarray) -> np.ndarray:
    """Return `edges` with the center of each bin inserted between its two edges."""
    return np.interp(np.arange(2 * len(edges) - 1) / 2, np.arange(len(edges)), edges)


def interpolate_centers(means: BinMeans, region: Region, interpolation: Interpolation) -> np.ndarray:
    """Return the node values of the interpolant that equals each of `means` at the center of its bin."""
    values = means.bins.values
    for index, (axis, edges) in enumerate(zip(region.axes, means.bins.edges.values(), strict=True)):
        values = multiply_along_axis(_build_interpolation_matrix(axis, edges, interpolation), values, index)
    return values


def interpolate_preserving_contents(means: BinMeans, region: Region, interpolation: Interpolation) -> np.ndarray:
    """Return the node values of a density that has the given `means` over the allowed parts of the bins.

    The means over the complete bins are adjusted iteratively, until the integrals over their allowed parts are correct.
    """
    if interpolation == "nearest":
        return interpolate_centers(means, region, interpolation)
    layout = BinLayout.from_means(means)
    target_means = np.maximum(means.bins.values, 0)
    values = _interpolate_preserving_means(target_means, layout, region, interpolation)
    if interpolation == "linear" and not means.unvetoed_region.constraints:
        return values

    grid = layout.build_grid(region, interpolation)
    build_interpolator = Spline.interpolate if interpolation == "cubic" else LinearGridInterpolator
    order = _QUADRATURE_ORDERS.get(len(grid.shape), _QUADRATURE_ORDER_HIGH_DIM)
    rules = list(iter_bin_rules(Mesh(grid.nodes, order), means.unvetoed_region))
    target_contents = target_means * compute_bin_integrals(lambda _: 1.0, rules, means.bins.edges)
    adjusted_means = target_means
    for _ in range(_MAX_ITERATIONS):
        contents = compute_bin_integrals(Clipped(build_interpolator(grid, values), 0.0), rules, means.bins.edges)
        is_positive = contents > 0
        ratios = np.where(means.is_measured & is_positive, target_contents / np.where(is_positive, contents, 1), 1)
        if np.abs(ratios - 1)[target_means > 0].max() < _CONTENT_TOLERANCE:
            break
        adjusted_means = adjusted_means * np.clip(ratios, 1 / _MAX_ADJUSTMENT, _MAX_ADJUSTMENT)
        values = _interpolate_preserving_means(adjusted_means, layout, region, interpolation)
    return values


def _interpolate_preserving_means(
    means: np.ndarray, layout: BinLayout, region: Region, interpolation: Interpolation
) -> np.ndarray:
    """Return non-negative node values whose interpolant has the given `means` over the complete bins."""
    values = np.maximum(means, 0)
    for index, (axis, edges) in enumerate(zip(region.axes, layout.edges, strict=True)):
        columns = np.moveaxis(values, index, 0).reshape(values.shape[index], -1)
        node_columns = _interpolate_columns(columns, axis, edges, interpolation)
        values = np.moveaxis(node_columns.reshape(-1, *np.delete(values.shape, index)), 0, index)
    return values


def _interpolate_columns(means: np.ndarray, axis: Axis, edges: np.ndarray, interpolation: Interpolation) -> np.ndarray:
    """Return node values with shape (nodes, columns) for the bin `means` with shape (bins, columns) along one axis.

    The edges take the values of the interpolant that has these means, clipped so that no center becomes negative. The
    centers then restore the mean of each bin.
    """
    from scipy.sparse.linalg import spsolve

    center_weight = 2 / 3 if interpolation == "cubic" else 1 / 2  # Simpson's rule or the trapezoidal rule
    edge_weight = 1 - center_weight
    centers_to_nodes = _build_interpolation_matrix(axis, edges, interpolation)
    centers_to_means = (
        center_weight * centers_to_nodes[1::2] + edge_weight * (centers_to_nodes[:-1:2] + centers_to_nodes[2::2]) / 2
    )
    unclipped_centers = spsolve(centers_to_means.tocsc(), means).reshape(means.shape)

    padded_means = np.pad(means, [(1, 1), (0, 0)], "wrap" if _is_full_period(axis, edges) else "edge")
    max_edge_values = 2 * np.minimum(padded_means[:-1], padded_means[1:])
    values = np.empty((2 * len(means) + 1, means.shape[1]))
    values[::2] = np.clip(centers_to_nodes[::2] @ unclipped_centers, 0, max_edge_values)
    values[1::2] = (means - edge_weight * (values[:-1:2] + values[2::2]) / 2) / center_weight
    return values


def _build_interpolation_matrix(axis: Axis, edges: np.ndarray, interpolation: Interpolation) -> csr_array:
    """Return the matrix from center values to node values: Lagrange interpolation of the nearest 2 or 4 centers."""
    import scipy.sparse

    nodes = interleave_edges_and_centers(edges)
    bin_count = len(edges) - 1
    stencil_size = min(4 if interpolation == "cubic" else 2, bin_count)
    first_bins = (np.arange(len(nodes)) - stencil_size + 1) // 2
    if not _is_full_period(axis, edges):
        first_bins = first_bins.clip(0, bin_count - stencil_size)
    period_offsets, bin_indices = np.divmod(first_bins[:, None] + np.arange(stencil_size), bin_count)
    centers = nodes[1::2][bin_indices] + period_offsets * np.ptp(edges)

    weights = np.ones(centers.shape)
    for index in range(stencil_size):
        for other_index in range(stencil_size):
            if other_index != index:
                weights[:, index] *= (nodes - centers[:, other_index]) / (centers[:, index] - centers[:, other_index])
    node_indices = np.repeat(np.arange(len(nodes)), stencil_size)
    return scipy.sparse.csr_array((weights.ravel(), (node_indices, bin_indices.ravel())), (len(nodes), bin_count))


def _is_full_period(axis: Axis, edges: np.ndarray) -> bool:
    """Return whether `axis` is periodic and `edges` span its whole period."""
    return axis.periodic and bool(np.isclose(np.ptp(edges), axis.upper - axis.lower, rtol=2e-3))
