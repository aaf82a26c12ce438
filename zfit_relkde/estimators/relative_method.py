"""The steps between a `RelativeKDEConfig`, which may hold zfit objects, and the relative method on a grid."""

from __future__ import annotations

import functools
from dataclasses import replace

from ..data.binned_sample import FOLD_COUNT, BinnedSample
from ..data.sample_reader import SampleReader
from ..estimation import grids
from ..estimation.approximation.model import ApproximationModel
from ..estimation.exposure import Exposure, SidebandExposure
from ..estimation.relative_kde import RelativeConfig
from ..estimation.smoothed_ratio import AdaptiveBandwidth, FixedBandwidth, create_convolver
from ..geometry.region import Region
from ..model_selection.pipeline import select_settings, validate_selection_dimensions
from ..numerics.arrays import Array
from ..numerics.convolution import FFTConvolver
from ..numerics.grid import Grid
from ..numerics.kernels import get_kernel
from ..pdfs.base import Density
from ..pdfs.parameters import can_change, get_bandwidth_values, get_min_bandwidth, get_shape_params
from ..pdfs.unnormalized.base import UnnormalizedDensity
from ..pdfs.unnormalized.composite import OffsetDensity
from .configs import AdaptiveKDEConfig, RelativeKDEConfig
from .state import EstimatorState

type RelativeKDEState = EstimatorState[BinnedSample, RelativeKDEConfig]

# By number of variables. Splitting an event between two bandwidth levels this close together changes the estimate by
# far less than the grid does.
_LEVELS_PER_OCTAVE = {1: 6, 2: 4}
_LEVELS_PER_OCTAVE_HIGH_DIM = 3
_GRID_ARRAY_COUNT = 4 * FOLD_COUNT  # for the memory check


def summarize_relative_sample(
    reader: SampleReader, config: RelativeKDEConfig, exposure: Exposure, exposure_reader: SampleReader | None = None
) -> RelativeKDEState:
    """Read the sample, and any that `exposure` consists of, onto a grid. Select the settings left open in `config`."""
    region = reader.region
    if isinstance(exposure, SidebandExposure):
        reader = replace(reader, region=exposure.observed_region)
    has_approximation_model = config.approximation == "fitted" or isinstance(config.approximation, ApproximationModel)
    if has_approximation_model or not config.bandwidth:
        return _summarize_with_selection(
            reader, config, exposure, exposure_reader, _build_selection_grid(config, region)
        )
    grid = _build_fixed_bandwidth_grid(config, region)
    sample = reader.read_binned(grid)
    exposure = exposure.prepare_for_sample(sample, exposure_reader)
    return EstimatorState(sample, replace(config, bins=grid.shape), exposure)


def _build_fixed_bandwidth_grid(config: RelativeKDEConfig, region: Region) -> Grid:
    """Return the grid for a `config` that needs neither a selection nor a fit."""
    kernel = get_kernel(config.kernel)
    if config.bins is None:
        min_bandwidths = [get_min_bandwidth(width) for width in config.bandwidth]
        grid = grids.build_bandwidth_grid(region, kernel, min_bandwidths, _has_params(config))
        grids.require_resolved_kernel(grid, kernel, config.get_current_bandwidths())
    else:
        grid = grids.build_user_grid(region, config.bins)
    convolver = create_convolver(grid, kernel, get_bandwidth_values(config.bandwidth))
    grids.require_convolution_memory(convolver, _GRID_ARRAY_COUNT)
    return grid


def _has_params(config: RelativeKDEConfig) -> bool:
    """Return whether the estimate has parameters, and so is recomputed at each step of a fit."""
    return any(map(can_change, config.bandwidth)) or bool(get_shape_params(*config.densities))


def _build_selection_grid(config: RelativeKDEConfig, region: Region) -> Grid:
    """Return the grid on which the sample is read if settings are selected, or an approximation model is fitted."""
    validate_selection_dimensions(region)
    grid = grids.build_selection_grid(region) if config.bins is None else grids.build_user_grid(region, config.bins)
    model = config.approximation
    if isinstance(model, ApproximationModel):
        shape = model.grid_shape if config.bins is None and model.grid_shape else grid.shape
        grid = Grid(model.axes, shape)
    convolver = FFTConvolver(grid, get_kernel(config.kernel), (0.0,) * len(grid.axes))
    grids.require_convolution_memory(convolver, _GRID_ARRAY_COUNT)
    return grid


def _summarize_with_selection(
    reader: SampleReader,
    config: RelativeKDEConfig,
    exposure: Exposure,
    exposure_reader: SampleReader | None,
    grid: Grid,
) -> RelativeKDEState:
    sketch = reader.read_sketch(grid)
    exposure = exposure.prepare_for_sample(sketch, exposure_reader)
    min_widths = get_unit_min_widths(config, exposure.region)
    is_grid_free = config.bins is None
    sample, selected, approximation_values = select_settings(
        sketch, exposure, functools.partial(build_method_config, config), min_widths, is_grid_free
    )

    auto_selected = []
    if config.approximation == "fitted" and selected.approximation_model:
        auto_selected.append("approximation")
    if not config.bandwidth:
        auto_selected.append("bandwidth")

    resolved_config = replace(config, bandwidth=config.bandwidth or selected.bandwidth, bins=sample.grid.shape)
    if not isinstance(config.approximation, Density):
        resolved_config = replace(resolved_config, approximation=selected.approximation_model or "flat")
    exposure = exposure.to_binned(sample.grid)
    return EstimatorState(sample, resolved_config, exposure, tuple(auto_selected), fit=approximation_values)


def get_unit_min_widths(config: RelativeKDEConfig, region: Region) -> list[float]:
    """Return `config.min_width` in units of the length of each axis, or zeros if it is None."""
    widths = config.min_width or [0.0] * len(region.axes)
    return [width / axis.length for width, axis in zip(widths, region.axes, strict=True)]


def build_method_config(config: RelativeKDEConfig, grid: Grid) -> RelativeConfig:
    """Return `config` with numbers or tensors for its parameters, and node integrals on `grid` for its PDFs."""
    bandwidths = tuple(get_bandwidth_values(config.bandwidth))
    smoothing = _build_smoothing(config, grid)
    approximation = config.approximation
    if isinstance(approximation, Density):
        return RelativeConfig(smoothing, bandwidths, None, compute_pdf_node_integrals(approximation, grid))
    return RelativeConfig(smoothing, bandwidths, None if approximation == "flat" else approximation, None)


def _build_smoothing(config: RelativeKDEConfig, grid: Grid) -> FixedBandwidth:
    kernel = get_kernel(config.kernel)
    if not isinstance(config, AdaptiveKDEConfig):
        return FixedBandwidth(kernel)
    levels_per_octave = _LEVELS_PER_OCTAVE.get(len(grid.axes), _LEVELS_PER_OCTAVE_HIGH_DIM)
    pilot_integrals = compute_pdf_node_integrals(config.pilot, grid)
    return AdaptiveBandwidth(kernel, config.sensitivity, config.iterations, levels_per_octave, pilot_integrals)


def compute_pdf_node_integrals(pdf: Density | None, grid: Grid) -> Array | None:
    """Return the node integrals of `pdf` on `grid`, or None if `pdf` is None."""
    if pdf is None:
        return None
    return pdf.evaluator.get_active_density().compute_node_integrals(grid, pdf.region)


def build_approximation_density(
    approximation: object, uniform_density: UnnormalizedDensity, uniform_offset: Array | None
) -> UnnormalizedDensity:
    """Return `approximation + uniform_offset * uniform_density`.

    `uniform_offset` is None unless `approximation` is a PDF. The result is then `uniform_density`.
    """
    if uniform_offset is None:
        return uniform_density
    assert isinstance(approximation, Density)
    return OffsetDensity(approximation.evaluator.get_active_density(), uniform_density, uniform_offset)
