"""The grids that estimators work on, and checks of their size and resolution.

Dicts of constants are keyed by the number of dimensions, and a `_HIGH_DIM` constant serves where a key is missing.
"""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from ..data.binned_sample import BinnedSample
from ..exceptions import ResolutionWarning
from ..geometry.region import Region
from ..numerics.arrays import Array, get_namespace
from ..numerics.convolution import Convolver
from ..numerics.grid import Grid
from ..numerics.kernels import Kernel
from ..numerics.regridding import coarsen_grid, coarsen_node_count, interpolate_to_shape, rebin_sums
from ..utils.diagnostics import warn
from ..utils.memory import require_memory
from ..utils.validation import broadcast_per_axis, validate_integer
from .smoothed_ratio import FixedBandwidth


class _Resolution(NamedTuple):
    """The number of grid cells per half-width of the kernel, and the minimum number per axis."""

    cells_per_half_width: int
    min_cell_count: int


_RESOLUTIONS = {1: _Resolution(64, 1024), 2: _Resolution(24, 100), 3: _Resolution(12, 24)}
_RESOLUTION_HIGH_DIM = _Resolution(12, 12)

# The same for the convolution of the residual, the ratio of a sample to its fitted approximation.
_RESIDUAL_RESOLUTIONS = {
    1: _Resolution(64, 128),
    2: _Resolution(24, 32),
    3: _Resolution(12, 12),
    4: _Resolution(12, 4),
    5: _Resolution(8, 3),
}
_RESIDUAL_RESOLUTION_HIGH_DIM = _Resolution(4, 1)

RESIDUAL_SEARCH_NODES = {1: 513, 2: 97, 3: 25, 4: 13}
"""The maximum number of nodes per axis on which the bandwidth of a residual is selected."""

# Nodes per axis. Each is a multiple of a high power of 2, plus 1, so that every second node forms a grid too.
_SELECTION_NODE_COUNTS = {1: 8193, 2: 769, 3: 97, 4: 25, 5: 13}
_DEFAULT_NODE_COUNTS = {1: 2049, 2: 193, 3: 49}
_DEFAULT_NODE_COUNT_HIGH_DIM = 25
_MIN_COARSENED_NODE_COUNTS = {1: 1025, 2: 97}
_MIN_COARSENED_NODE_COUNT_HIGH_DIM = 25

# Nodes in the whole grid.
_SELECTION_GRID_SIZE_HIGH_DIM = 4e5
_MAX_GRID_SIZE = 2_000_000
_MAX_FLOATING_GRID_SIZE = 250_000
_MAX_ADVISED_GRID_SIZE = 50_000_000
_MAX_INDEXABLE_GRID_SIZE = 2**30
_MAX_SIZE_FACTOR_IF_UNRESOLVED = 4  # on the two limits for a given bandwidth
_REFINEMENT_FACTORS = (64, 32, 16, 8, 4, 2)  # of the cells along an axis of the selection grid

_ROUNDING_MARGIN = 1 + 1e-9
_FORMAT_MARGIN = 1.01  # exceeds the error of rounding to three digits
_MAX_COARSENING_CHI_SQUARED = 0.25
_CONVOLUTION_BUFFER_COUNT = 14
_SIZE_HINT = "Lower `bins`."


def build_user_grid(region: Region, bins: object) -> Grid:
    """Return the grid for the user's argument `bins`: one number of nodes, or one for each variable."""
    node_counts = broadcast_per_axis(bins, region.obs, "bins")
    return Grid(region.axes, tuple(validate_integer(count, "bins", 2) for count in node_counts))


def build_selection_grid(region: Region) -> Grid:
    """Return the grid for model selection. It is fixed before the sample is read."""
    dimensions = len(region.axes)
    node_count = _SELECTION_NODE_COUNTS.get(dimensions)
    if node_count is None:
        node_count = max(int(_SELECTION_GRID_SIZE_HIGH_DIM ** (1 / dimensions)), 3)
    return Grid(region.axes, (node_count,) * dimensions)


def build_default_grid(region: Region) -> Grid:
    """Return the grid for estimators that bin their sample, but do not convolve it."""
    node_count = _DEFAULT_NODE_COUNTS.get(len(region.axes), _DEFAULT_NODE_COUNT_HIGH_DIM)
    return coarsen_grid(build_selection_grid(region), node_count)


def build_bandwidth_grid(region: Region, kernel: Kernel, min_bandwidth: Sequence[float], is_floating: bool) -> Grid:
    """Return a grid that resolves `kernel` at `min_bandwidth`, within a limit on its size.

    The limit is lower if the estimate `is_floating`, because it is then convolved again in each step of a fit. If even
    a multiple of the limit is too small, the grid is too coarse: see `resolves_kernel`.
    """
    dimensions = len(region.axes)
    resolution = _RESOLUTIONS.get(dimensions, _RESOLUTION_HIGH_DIM)
    half_widths = np.array(min_bandwidth) * kernel.get_half_width(dimensions)
    lengths = np.array([axis.length for axis in region.axes])
    cell_counts = np.clip(resolution.cells_per_half_width * lengths / half_widths, resolution.min_cell_count, 1e12)
    max_size = _MAX_FLOATING_GRID_SIZE if is_floating else _MAX_GRID_SIZE
    min_cell_counts = np.maximum(np.ceil(lengths / _compute_max_spacings(kernel, min_bandwidth)), 2)
    if np.prod(min_cell_counts + 1) > _MAX_SIZE_FACTOR_IF_UNRESOLVED * max_size:
        min_cell_counts = np.full(dimensions, 2)
    while np.prod(cell_counts + 1) > max_size and np.any(cell_counts > min_cell_counts):
        cell_counts = np.maximum(0.98 * cell_counts, min_cell_counts)
    return Grid(region.axes, tuple(round(count) + 1 for count in cell_counts))


def refine_selection_grid(grid: Grid, obs: Sequence[str]) -> Grid | None:
    """Return `grid` with its cells along `obs` subdivided as far as the size limit allows, or None if not at all."""
    for factor in _REFINEMENT_FACTORS:
        counts = zip(grid.obs, grid.shape, strict=True)
        shape = tuple((count - 1) * factor + 1 if name in obs else count for name, count in counts)
        if math.prod(shape) <= _MAX_GRID_SIZE:
            return Grid(grid.axes, shape)
    return None


def build_convolution_grid(grid: Grid, smoothing: FixedBandwidth, bandwidth: Sequence[Array]) -> Grid:
    """Return an unwarped grid with as many nodes as `bandwidth` needs, and no more than `grid` has."""
    axes = tuple(axis.unwarped for axis in grid.axes)
    shape = np.array(grid.shape)
    if get_namespace(*bandwidth) is np:
        resolution = _RESIDUAL_RESOLUTIONS.get(len(axes), _RESIDUAL_RESOLUTION_HIGH_DIM)
        half_widths = np.array(bandwidth) * smoothing.kernel.get_half_width(len(axes)) * smoothing.min_scale
        lengths = np.array([axis.length for axis in axes])
        cell_counts = np.ceil(resolution.cells_per_half_width * lengths / half_widths - 1e-6)
        shape = np.minimum(shape, np.maximum(cell_counts, resolution.min_cell_count).astype(int) + 1)
    return Grid(axes, tuple(shape.tolist()))


def coarsen_selection_grid(
    sample: BinnedSample, half_widths: np.ndarray, approximation_values: np.ndarray | None, exposure: np.ndarray
) -> Grid:
    """Return the coarsest subgrid of `sample.grid` that resolves the selected kernel and approximation.

    Args:
        sample: The sample on the selection grid.
        half_widths: The half-width of the kernel on each axis.
        approximation_values: The fitted approximation at the nodes, if there is one.
        exposure: The exposure at the nodes, which weights the interpolation error of the approximation.
    """
    grid = sample.grid
    shape = list(grid.shape)
    min_node_count = _MIN_COARSENED_NODE_COUNTS.get(len(shape), _MIN_COARSENED_NODE_COUNT_HIGH_DIM)
    cells_per_half_width = _RESOLUTIONS.get(len(shape), _RESOLUTION_HIGH_DIM).cells_per_half_width
    for index, axis in enumerate(grid.axes):
        # The length of a uniform axis whose cells are all as wide as the widest cell of this one.
        effective_length = np.diff(grid.unit_nodes[index]).max() * (shape[index] - 1) * axis.unwarped.length
        while shape[index] % 2 and shape[index] > min_node_count:
            is_resolved = half_widths[index] * shape[index] / 2 >= cells_per_half_width * effective_length
            if not is_resolved:
                break
            coarse_shape = (*shape[:index], coarsen_node_count(shape[index]), *shape[index + 1 :])
            if approximation_values is not None:
                coarse_values = interpolate_to_shape(approximation_values, coarse_shape)
                error = _compute_coarsening_error(approximation_values, coarse_values, exposure)
                if error * sample.totals.effective_event_count > _MAX_COARSENING_CHI_SQUARED:
                    break
                approximation_values = coarse_values
                exposure = rebin_sums(exposure, coarse_shape)
            shape = list(coarse_shape)
    return Grid(grid.axes, tuple(shape))


def _compute_coarsening_error(values: np.ndarray, coarse_values: np.ndarray, exposure: np.ndarray) -> float:
    """Return the chi-squared per event between the node `values` and the interpolated `coarse_values`."""
    squared_errors = (interpolate_to_shape(coarse_values, values.shape) - values) ** 2
    return np.sum(exposure * squared_errors / (values + 0.01)) / exposure.sum()


def require_convolution_memory(convolver: Convolver, array_count: int) -> None:
    """Raise an error unless `array_count` arrays on the grid of `convolver`, and its buffers, fit into memory."""
    grid = convolver.grid
    description = f"A grid of {' x '.join(map(str, grid.shape))} nodes is too large: it"
    require_memory((array_count + _CONVOLUTION_BUFFER_COUNT) * float(grid.size), description, _SIZE_HINT)
    require_memory(_CONVOLUTION_BUFFER_COUNT * float(math.prod(convolver.padded_shape)), description, _SIZE_HINT)
    if grid.size > _MAX_INDEXABLE_GRID_SIZE:
        raise ValueError(
            f"{description} exceeds the limit of {_MAX_INDEXABLE_GRID_SIZE} nodes, which is independent of the "
            f"available memory. {_SIZE_HINT}"
        )


def require_grid_memory(grid: Grid) -> None:
    """Raise an error unless there is enough memory to evaluate a function at all nodes of `grid`."""
    floats_per_node = 4.0 * len(grid.shape) + 8
    require_memory(floats_per_node * grid.size, f"A table of {grid.shape} nodes is too large: it", _SIZE_HINT)


def _compute_max_spacings(kernel: Kernel, bandwidth: Sequence[float]) -> np.ndarray:
    """Return the grid spacings at which binning and interpolation add as much variance as `kernel` has."""
    return np.array(bandwidth) * math.sqrt(3 * kernel.get_variance(len(bandwidth)))


def resolves_kernel(grid: Grid, kernel: Kernel, bandwidth: Sequence[float]) -> bool:
    """Return whether binning and interpolation on `grid` smooth no more than `kernel` does."""
    return bool(np.all(grid.spacing <= _ROUNDING_MARGIN * _compute_max_spacings(kernel, bandwidth)))


def format_min_bandwidth(grid: Grid, kernel: Kernel, bandwidth: Sequence[float]) -> str:
    """Return the argument `bandwidth`, raised to values that `grid` resolves."""
    factors = grid.spacing / _compute_max_spacings(kernel, bandwidth)
    widths = np.array(bandwidth) * np.where(factors > 1, factors * _FORMAT_MARGIN, 1)
    return _format_argument("bandwidth", [f"{width:.3g}" for width in widths])


def _format_argument(name: str, values: Sequence[str]) -> str:
    return f"`{name}={values[0]}`" if len(values) == 1 else f"`{name}=({', '.join(values)})`"


def _describe_unresolved_kernel(grid: Grid, kernel: Kernel, bandwidth: Sequence[float]) -> str:
    factors = grid.spacing / _compute_max_spacings(kernel, bandwidth)
    index = factors.argmax()
    width, spacing = bandwidth[index], grid.spacing[index]
    cell_counts = np.ceil((np.array(grid.shape) - 1) * np.maximum(factors, 1))
    bins = _format_argument("bins", [f"{count + 1:.0f}" for count in cell_counts])
    is_feasible = np.prod(cell_counts + 1) <= _MAX_ADVISED_GRID_SIZE
    return (
        f"The bandwidth {width:g} on {grid.obs[index]!r} is {'below' if width < spacing else 'too close to'} the grid "
        f"spacing {spacing:g}, so the grid smooths more than the kernel. Build the estimate from its sample with at "
        f"least {format_min_bandwidth(grid, kernel, bandwidth)}, or "
        + (f"with at least {bins}." if is_feasible else "without `bandwidth`, so that the grid adapts to the sample.")
    )


def require_resolved_kernel(grid: Grid, kernel: Kernel, bandwidth: Sequence[float]) -> None:
    """Raise ValueError unless `grid`, which the user did not specify, resolves `kernel` at `bandwidth`."""
    if not resolves_kernel(grid, kernel, bandwidth):
        raise ValueError(_describe_unresolved_kernel(grid, kernel, bandwidth))


def warn_if_unresolved(grid: Grid, kernel: Kernel, bandwidth: Sequence[float]) -> None:
    """Warn unless `grid`, which the user's settings determine, resolves `kernel` at `bandwidth`."""
    if not resolves_kernel(grid, kernel, bandwidth):
        warn(_describe_unresolved_kernel(grid, kernel, bandwidth), ResolutionWarning)
