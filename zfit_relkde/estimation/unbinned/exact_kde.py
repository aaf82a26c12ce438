"""The relative kernel density estimate without binning (A. Poluektov, JINST 10 (2015) P02011):

    P(x) = A(x) * sum_i w_i K(x - x_i) / (K * A)(x)

The sum over events is taken at each point of evaluation. Only the denominator is tabulated on a grid.
"""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from ...data.event_sample import EventSample
from ...geometry.region import Region
from ...integration.mesh import Mesh
from ...numerics.arrays import Array, get_namespace
from ...numerics.convolution import Convolver, FFTConvolver
from ...numerics.functions import Product, Reciprocal
from ...numerics.grid import Grid
from ...numerics.interpolation import LinearGridInterpolator
from ...numerics.kernels import Kernel
from ...utils.lazy_imports import tf
from ..normalization import BaseDensity, normalize_sum
from ..smoothed_ratio import create_convolver, regularize_denominator
from .estimate import KernelSum, UnbinnedEstimate
from .meshes import adapt_mesh_to_events, build_kernel_mesh
from .sample_statistics import compute_sample_covariance

type Bandwidth = np.ndarray | Sequence[Array]
"""The matrix of squared widths of a correlated kernel, or one width for each axis, which may be a tensor."""

_APPROXIMATION_NODE_COUNT = 250_000


def estimate_exact_kde(
    events: EventSample, kernel: Kernel, bandwidth: Bandwidth, grid: Grid, base: BaseDensity, mesh: Mesh
) -> UnbinnedEstimate:
    """Return the estimate with its denominator on `grid`. It is differentiable in tensors in `bandwidth` and `base`."""
    convolver, kernel_spectrum = _prepare_convolution(grid, kernel, bandwidth)

    def smooth(node_integrals: Array) -> LinearGridInterpolator:
        smoothed = convolver.from_spectrum(convolver.to_spectrum(normalize_sum(node_integrals)), kernel_spectrum)
        return LinearGridInterpolator(grid, regularize_denominator(smoothed, normalize_sum(base.uniform_integrals)))

    smoothed_uniform = smooth(base.uniform_integrals)
    cell_volume = 1 / float(np.prod(np.array(grid.shape) - 1.0))
    pre_factor = Product((Reciprocal(smoothed_uniform),), cell_volume / events.totals.sumw)
    if base.uniform_offset is None:
        post_factor = Product((), 1 / base.integral)
    else:
        post_factor = Product((smoothed_uniform, Reciprocal(smooth(base.node_integrals))), 1 / base.integral)
    event_sum = KernelSum(events, kernel.name, _compute_unit_matrix(bandwidth, events.lengths))
    return UnbinnedEstimate(event_sum, pre_factor, post_factor, mesh, grid, base.uniform_offset)


def _prepare_convolution(grid: Grid, kernel: Kernel, bandwidth: Bandwidth) -> tuple[Convolver, Array]:
    """Return a convolver on `grid`, and the spectrum of `kernel` at `bandwidth` for it."""
    if isinstance(bandwidth, np.ndarray):
        fft_convolver = FFTConvolver(grid, kernel, tuple(np.sqrt(bandwidth.diagonal()).tolist()))
        return fft_convolver, fft_convolver.compute_correlated_kernel_spectrum(bandwidth)
    convolver = create_convolver(grid, kernel, bandwidth)
    return convolver, convolver.compute_kernel_spectrum(bandwidth)


def _compute_unit_matrix(bandwidth: Bandwidth, lengths: np.ndarray) -> np.ndarray:
    """Return the matrix of squared widths in the unit cube of axes with the given `lengths`."""
    if isinstance(bandwidth, np.ndarray):
        matrix = bandwidth
    elif get_namespace(*bandwidth) is np or tf.executing_eagerly():
        matrix = np.diag(np.square(np.array(bandwidth, float)))
    else:
        # A placeholder: the widths have no values during tracing, and the sum receives them when the graph runs.
        matrix = np.diag(np.square(lengths))
    return matrix / np.outer(lengths, lengths)


def compute_static_bandwidth(events: EventSample, kernel: Kernel) -> np.ndarray:
    """Return the matrix of Towers' static kernel (Scott's rule): the covariance times N^(-2 / (dimensions + 4))."""
    dimensions = len(events.axes)
    scale = events.totals.effective_event_count ** (-2 / (dimensions + 4)) / kernel.get_variance(dimensions)
    return scale * compute_sample_covariance(events) * np.outer(events.lengths, events.lengths)


def compute_conditional_widths(matrix: np.ndarray) -> tuple[float, ...]:
    """Return the width along each axis, with the other coordinates fixed, of a kernel with squared widths `matrix`."""
    return tuple((np.linalg.inv(matrix).diagonal() ** -0.5).tolist())


def build_exact_kde_mesh(
    events: EventSample, region: Region, kernel: Kernel, min_bandwidth: Sequence[float], approximation_mesh: Mesh | None
) -> Mesh:
    """Return a mesh for kernels no narrower than `min_bandwidth`, times an approximation with `approximation_mesh`."""
    unit_widths = np.array(min_bandwidth) * kernel.get_variance(len(min_bandwidth)) ** 0.5 / events.lengths
    refinement = 1 if kernel.name == "gaussian" else 2  # other kernels have a kink at the edge of their support
    mesh = build_kernel_mesh(region, events.unit_coordinates, unit_widths / refinement)
    if approximation_mesh is not None:
        mesh = _merge_meshes(mesh, approximation_mesh)
    return adapt_mesh_to_events(mesh, region, events)


def _merge_meshes(kernel_mesh: Mesh, approximation_mesh: Mesh) -> Mesh:
    """Return `kernel_mesh` with the edges of a coarse `approximation_mesh`, and with those of its refined panels."""
    coarse_mesh = approximation_mesh.coarsen_to(kernel_mesh.node_count)
    fine_mesh = approximation_mesh.coarsen_to(max(kernel_mesh.node_count, _APPROXIMATION_NODE_COUNT))
    edges = {}
    for name, fine_edges in fine_mesh.edges.items():
        panel_widths = np.diff(fine_edges)
        is_refined = panel_widths < 0.9 * panel_widths.max()  # around a peak, which coarser panels would miss
        refined_edges = np.r_[fine_edges[:-1][is_refined], fine_edges[1:][is_refined]]
        edges[name] = np.unique(np.r_[kernel_mesh.edges[name], coarse_mesh.edges[name], refined_edges])
    return Mesh(edges, ridge_edges=approximation_mesh.ridge_edges)
