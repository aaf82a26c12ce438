"""The stages of model selection in order: from a sketch of a sample to the settings that the user left unspecified."""

from __future__ import annotations

import functools
import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace

import numpy as np

from ..data.binned_sample import BinnedSample
from ..data.sketch import SampleSketch
from ..estimation.approximation.augmented_sample import AugmentedBinnedSample, get_exact_factor
from ..estimation.approximation.cells import get_default_cell_count
from ..estimation.approximation.coordinates import LinearCoordinate, list_linear_coordinates
from ..estimation.approximation.model import ApproximationModel
from ..estimation.approximation.ridges import BinnedRidge
from ..estimation.exposure import Exposure, SidebandExposure
from ..estimation.grids import coarsen_selection_grid, refine_selection_grid
from ..estimation.networks.ensemble import MDNEnsemble, train_ensemble
from ..estimation.normalization import BaseDensity
from ..estimation.relative_kde import RelativeConfig, build_base_density, fit_approximation
from ..exceptions import ResolutionWarning
from ..geometry.region import Region
from ..numerics.grid import Grid
from ..numerics.regridding import coarsen_grid
from ..utils.diagnostics import warn
from ..utils.threads import limit_blas_threads
from .approximation_search import SelectedApproximation, select_approximation
from .bandwidth import find_grid_limited_obs, select_bandwidth
from .binomial_search import select_pair_approximation
from .config import DEFAULT_CONFIG, SelectionConfig
from .grid_warping import build_warped_grid
from .network_comparison import should_use_networks_only
from .oblique_search import find_oblique_coordinates
from .ridge_search import find_ridges
from .sideband_alignment import find_aligned_coordinates


@dataclass(frozen=True, eq=False)
class SelectionProblem:
    """The inputs of the selection of a grid and an approximation."""

    sketch: SampleSketch
    exposure: Exposure
    """Its sample, if it has one, may be a sketch too."""
    min_widths: Sequence[float]
    is_grid_free: bool
    """Whether the user left the grid unspecified."""
    config: SelectionConfig = DEFAULT_CONFIG

    @property
    def dimensions(self) -> int:
        return len(self.sketch.region.axes)

    @property
    def allows_unbinned_fits(self) -> bool:
        """Whether ridges and networks, which are fitted to the events themselves, may be used."""
        return self.exposure.is_volume and self.is_grid_free

    @property
    def allows_networks(self) -> bool:
        return (
            self.allows_unbinned_fits
            and not isinstance(self.exposure, SidebandExposure)  # no data would constrain a network in the gap
            and self.dimensions > 1
            and self.sketch.event_sample.totals.effective_event_count >= self.config.network_min_events
        )


def validate_selection_dimensions(region: Region, config: SelectionConfig = DEFAULT_CONFIG) -> None:
    if len(region.axes) > config.max_dimensions:
        raise ValueError(
            f"Settings can be selected automatically in {config.max_dimensions} variables at most, but `obs` has "
            f"{len(region.axes)}: {region.obs}. Estimate independent groups of them, and multiply those with "
            "FactorisedPDF."
        )


def select_settings(
    sketch: SampleSketch,
    exposure: Exposure,
    get_settings: Callable[[Grid], RelativeConfig],
    min_widths: Sequence[float],
    is_grid_free: bool,
    config: SelectionConfig = DEFAULT_CONFIG,
) -> tuple[BinnedSample, RelativeConfig, np.ndarray | None]:
    """Return the binned sample, the completed settings, and the fitted approximation if it is known on that grid.

    `get_settings` returns the user's settings on a grid. If `is_grid_free`, the sample is returned on the coarsest grid
    that resolves the estimate.
    """
    if denominator := _get_exposure_sketch(exposure):
        sketch = sketch.match_threshold(denominator)
    problem = SelectionProblem(sketch, exposure, min_widths, is_grid_free, config)
    sample, model, grid_values = _resolve_approximation(problem, get_settings(sketch.raw_sample.grid))

    exposure = exposure.to_binned(sample.grid)
    settings = replace(get_settings(sample.grid), approximation_model=model)
    node_integrals = compute_base_integrals(sample, exposure, settings)
    if model is not None and grid_values is None:
        grid_values = fit_approximation(model, sample, exposure, node_integrals)

    if not settings.bandwidth:
        bandwidth = select_bandwidth(sample, exposure, settings, grid_values, min_widths, config)
        settings = replace(settings, bandwidth=bandwidth)
        if model is None and (limited_obs := _find_limited_obs(problem, sample, settings)):
            if refined := _select_on_finer_grid(problem, limited_obs, get_settings):
                sample, settings, node_integrals = refined
            else:
                _warn_of_coarse_grid(problem, limited_obs)

    is_network_only = model is not None and model.is_network_only
    if is_grid_free and not is_network_only and config.is_enabled("grid_coarsening"):
        sample, grid_values = _coarsen_sample(sample, settings, grid_values, node_integrals)
    return sample, settings, grid_values


def _find_limited_obs(problem: SelectionProblem, sample: BinnedSample, settings: RelativeConfig) -> list[str]:
    kernel = settings.smoothing.kernel
    return find_grid_limited_obs(sample.grid, kernel, settings.bandwidth, problem.min_widths, problem.config)


def _select_on_finer_grid(
    problem: SelectionProblem, obs: Sequence[str], get_settings: Callable[[Grid], RelativeConfig]
) -> tuple[BinnedSample, RelativeConfig, np.ndarray] | None:
    """Return the sample, the settings and the base integrals on a grid that is finer along `obs`, if that suffices."""
    sketches = filter(None, [problem.sketch, _get_exposure_sketch(problem.exposure)])
    has_all_events = all(sketch.bottom_k.sampling_fraction == 1 for sketch in sketches)
    grid = refine_selection_grid(problem.sketch.raw_sample.grid, obs)
    if grid is None or not (problem.is_grid_free and has_all_events):
        return None
    sample = problem.sketch.to_binned(grid)
    exposure = problem.exposure.to_binned(grid)
    settings = get_settings(grid)
    bandwidth = select_bandwidth(sample, exposure, settings, None, problem.min_widths, problem.config)
    settings = replace(settings, bandwidth=bandwidth)
    if _find_limited_obs(problem, sample, settings):
        return None
    return sample, settings, compute_base_integrals(sample, exposure, settings)


def _warn_of_coarse_grid(problem: SelectionProblem, obs: Sequence[str]) -> None:
    arguments = "`approximation`" if problem.is_grid_free else "`approximation` and `bins`"
    warn(
        f"The sample needs a narrower kernel on {obs} than the grid of {problem.sketch.raw_sample.grid.shape} nodes "
        f"can resolve. Omit {arguments}: the default adapts its grid to narrow structure.",
        ResolutionWarning,
    )


def select_grid_and_approximation(problem: SelectionProblem) -> tuple[BinnedSample, SelectedApproximation]:
    """Return the sample on the selected grid, with any ridges and networks, and the approximation selected there."""
    sketch, config = problem.sketch, problem.config
    region, events = sketch.region, sketch.event_sample

    grid, cells_per_axis = select_grid(problem)
    ridges = select_ridges(problem, grid, cells_per_axis)
    base_model = ApproximationModel(
        axes=grid.axes,
        linear_coordinates=select_linear_coordinates(problem),
        candidates=(),
        grid_shape=grid.shape,
        cells_per_axis=cells_per_axis,
        min_widths=tuple(problem.min_widths),
        ridges=tuple(binned_ridge.ridge for binned_ridge in ridges),
    )
    sample = AugmentedBinnedSample.from_sample(sketch.to_binned(grid), region, None, ridges)
    if pair := problem.exposure.to_binned(grid).pair_with(sample):
        if config.is_enabled("linear_coordinates"):
            coordinates = base_model.linear_coordinates + find_oblique_coordinates(base_model, pair, config)
            base_model = replace(base_model, linear_coordinates=coordinates)
        return sample, select_pair_approximation(base_model, pair, config)
    node_integrals = _compute_ridge_weighted_exposure(sample, problem.exposure)

    train_networks = functools.cache(functools.partial(train_ensemble, events, region))
    selected = select_approximation(
        base_model,
        sample,
        node_integrals,
        train_networks if _can_correct_networks(problem, ridges) else None,
        config,
    )

    if _can_use_networks_only(problem):
        with limit_blas_threads():
            networks = train_networks()
        if should_use_networks_only(networks, selected, events, sample, node_integrals, config):
            return _build_network_only_result(problem, networks)
    return AugmentedBinnedSample.from_sample(sample, region, selected.networks, ridges), selected


def select_grid(problem: SelectionProblem) -> tuple[Grid, tuple[int, ...]]:
    """Return the grid to select the approximation on, and its number of cells per axis."""
    sketch, config, dimensions = problem.sketch, problem.config, problem.dimensions
    event_count = len(sketch.event_sample.chunk)
    default_cell_count = get_default_cell_count(dimensions)
    grid = sketch.raw_sample.grid
    cells_per_axis = (default_cell_count,) * dimensions
    if problem.is_grid_free and event_count < config.coarse_grid_max_events:
        grid = coarsen_grid(grid, config.coarse_grid_node_count)
    if problem.is_grid_free and config.is_enabled("grid_warping"):
        denominator = _get_exposure_sketch(problem.exposure)
        denominator_events = None if denominator is None else denominator.event_sample
        grid, cells_per_axis = build_warped_grid(
            sketch.event_sample, sketch.region, grid, problem.min_widths, config, denominator_events
        )

    if dimensions == config.max_fine_grid_dimensions and not problem.exposure.is_volume:
        cells_per_axis = tuple(min(cell_count, config.ratio_cells_per_axis) for cell_count in cells_per_axis)
    if dimensions == 1:
        (cell_count,) = cells_per_axis
        sufficient_count = config.base_cell_count_1d + config.cells_per_sqrt_events * math.sqrt(event_count)
        cells_per_axis = (min(cell_count, round(cell_count / default_cell_count * sufficient_count)),)
    return grid, cells_per_axis


def select_ridges(problem: SelectionProblem, grid: Grid, cells_per_axis: Sequence[int]) -> list[BinnedRidge]:
    """Return the ridges that the cells of `grid` cannot resolve, where `problem` allows any."""
    sketch, config = problem.sketch, problem.config
    is_applicable = problem.allows_unbinned_fits and problem.dimensions <= config.max_fine_grid_dimensions
    if not (is_applicable and config.is_enabled("ridge_search")):
        return []
    return find_ridges(sketch.event_sample, sketch.region, grid, cells_per_axis, problem.min_widths, config)


def select_linear_coordinates(problem: SelectionProblem) -> tuple[LinearCoordinate, ...]:
    """Return the coordinates other than the axes that terms may use."""
    sketch, exposure, config = problem.sketch, problem.exposure, problem.config
    has_sidebands = isinstance(exposure, SidebandExposure)
    coordinates: tuple[LinearCoordinate, ...] = ()
    if config.is_enabled("linear_coordinates") and (problem.dimensions > 2 or not has_sidebands):
        coordinates += list_linear_coordinates(sketch.region)
    if config.is_enabled("sideband_alignment") and has_sidebands:
        coordinates += find_aligned_coordinates(sketch.event_sample, exposure.region, sketch.region, config)
    return coordinates


def bin_for_model(sketch: SampleSketch, model: ApproximationModel, grid: Grid) -> BinnedSample:
    """Return `sketch` binned on `grid`, with the networks and ridges that the given `model` needs."""
    networks = None
    if model.needs_networks:
        with limit_blas_threads():
            networks = train_ensemble(sketch.event_sample, sketch.region)
        if model.is_network_only and model.smoothing_widths:
            networks = networks.with_smoothing(grid.obs, model.smoothing_widths)
    ridges = [BinnedRidge.from_events(ridge, sketch.event_sample, sketch.region) for ridge in model.ridges]
    sample = sketch.to_binned(grid)
    return AugmentedBinnedSample.from_sample(sample, sketch.region, networks, ridges, model.is_network_only)


def compute_base_integrals(sample: BinnedSample, exposure: Exposure, settings: RelativeConfig) -> np.ndarray:
    """Return the node integrals of a constant fitted approximation: `exposure` times the base density."""
    return exposure.compute_total(sample) * build_base_density(sample, exposure, settings).node_means


def _get_exposure_sketch(exposure: Exposure) -> SampleSketch | None:
    sample = getattr(exposure, "sample", None)
    return sample if isinstance(sample, SampleSketch) else None


def _resolve_approximation(
    problem: SelectionProblem, settings: RelativeConfig
) -> tuple[BinnedSample, ApproximationModel | None, np.ndarray | None]:
    """Return the binned sample, the given or selected model if any, and its grid values if it was selected."""
    sketch = problem.sketch
    requested_model = settings.approximation_model
    if isinstance(requested_model, ApproximationModel):
        return bin_for_model(sketch, requested_model, sketch.raw_sample.grid), requested_model, None
    if requested_model == "fitted":
        sample, selected = select_grid_and_approximation(problem)
        return sample, selected.model, selected.grid_values
    return sketch.to_binned(sketch.raw_sample.grid), None, None


def _compute_ridge_weighted_exposure(sample: BinnedSample, exposure: Exposure) -> np.ndarray:
    """Return the node integrals of `exposure`, times the factors of any ridges of `sample`."""
    grid = sample.grid
    node_integrals = exposure.to_binned(grid).compute_total(sample)
    ridge_factor = get_exact_factor(sample)
    if ridge_factor is None:
        return node_integrals
    ridge_integrals = ridge_factor.compute_node_integrals(grid, exposure.region)
    base = BaseDensity.from_integrals(exposure.compute_uniform_integrals(grid), ridge_integrals, uniform_offset=0.0)
    return node_integrals * base.node_means


def _can_correct_networks(problem: SelectionProblem, ridges: Sequence[BinnedRidge]) -> bool:
    max_dimensions = problem.config.network_correction_max_dimensions
    return problem.allows_networks and not ridges and problem.dimensions <= max_dimensions


def _can_use_networks_only(problem: SelectionProblem) -> bool:
    return (
        problem.config.is_enabled("network_only")
        and problem.allows_networks
        and problem.dimensions >= problem.config.network_only_min_dimensions
        and not any(problem.min_widths)
    )


def _build_network_only_result(
    problem: SelectionProblem, networks: MDNEnsemble
) -> tuple[BinnedSample, SelectedApproximation]:
    region = problem.sketch.region
    nodes_per_axis = int(problem.config.network_only_node_count ** (1 / problem.dimensions))
    grid = Grid(region.axes, (nodes_per_axis,) * problem.dimensions)
    model = ApproximationModel(region.axes, (), (), grid_shape=grid.shape, is_network_only=True)
    binned = replace(problem.sketch.event_sample.to_binned(grid), subsample=problem.sketch.raw_sample.subsample)
    sample = AugmentedBinnedSample.from_sample(binned, region, networks, ridges=(), is_network_only=True)
    return sample, SelectedApproximation(model, np.ones(grid.shape), optimism=0.0, networks=networks)


def _coarsen_sample(
    sample: BinnedSample, settings: RelativeConfig, grid_values: np.ndarray | None, node_integrals: np.ndarray
) -> tuple[BinnedSample, np.ndarray | None]:
    """Return `sample` on the coarsest grid that resolves the estimate, and `grid_values` if the grid is unchanged."""
    half_widths = np.array(settings.bandwidth, float) * settings.smoothing.kernel.get_half_width(len(sample.grid.axes))
    coarse_grid = coarsen_selection_grid(sample, half_widths, grid_values, np.maximum(node_integrals, 0))
    rebinned = sample.to_binned(coarse_grid)
    # `replace` keeps the networks and ridges, which `to_binned` drops.
    coarse_sample = replace(sample, grid=coarse_grid, fold_sumw=rebinned.fold_sumw, fold_sumw2=rebinned.fold_sumw2)
    return coarse_sample, grid_values if coarse_grid == sample.grid else None
