"""Alternatives to the selected settings, for error bands and systematic variations."""

from __future__ import annotations

import math
from collections.abc import Collection, Sequence
from dataclasses import replace

import numpy as np

from ..data.binned_sample import BinnedSample
from ..estimation.approximation.augmented_sample import AugmentedBinnedSample, get_networks
from ..estimation.approximation.model import ApproximationModel
from ..estimation.approximation.resolution import compute_length_scales
from ..estimation.approximation.ridges import BinnedRidge
from ..estimation.exposure import Exposure
from ..estimation.normalization import normalize_sum
from ..estimation.relative_kde import RelativeConfig, fit_approximation
from ..numerics.arrays import RandomGenerator
from ..numerics.grid import Grid
from ..numerics.kernels import Kernel
from .approximation_search import select_approximation
from .bandwidth import select_bandwidth
from .binomial_search import select_pair_approximation
from .config import DEFAULT_CONFIG, SelectionConfig
from .pipeline import compute_base_integrals

_BOOTSTRAP_VARIANCE_FACTOR = 2  # a replica has the noise of the sample and that of the resampling


def reselect_settings(
    sample: BinnedSample,
    replica: BinnedSample,
    exposure: Exposure,
    settings: RelativeConfig,
    auto_selected: Collection[str],
    min_widths: Sequence[float],
    rng: RandomGenerator,
    config: SelectionConfig = DEFAULT_CONFIG,
) -> tuple[BinnedSample, RelativeConfig]:
    """Return `sample` and `settings`, with those named in `auto_selected` selected again on `replica`.

    `exposure` is that of `replica`. The grid, the networks and the ranges of the ridges stay fixed.
    """
    model = settings.approximation_model
    networks = get_networks(sample)
    exposure = exposure.scale_variance(_BOOTSTRAP_VARIANCE_FACTOR)
    grid_values = None
    if isinstance(model, ApproximationModel) and "approximation" in auto_selected and not model.is_network_only:
        if isinstance(sample, AugmentedBinnedSample):
            sample = replace(sample, ridges=tuple(_reselect_ridge(ridge, rng, config) for ridge in sample.ridges))
            replica = replace(sample, fold_sumw=replica.fold_sumw, fold_sumw2=replica.fold_sumw2, totals=replica.totals)
            model = replace(model, ridges=tuple(binned_ridge.ridge for binned_ridge in sample.ridges))
        base_model = replace(model, candidates=())
        if pair := exposure.pair_with(replica):
            selected = select_pair_approximation(base_model, pair, config)
        else:
            node_integrals = compute_base_integrals(replica, exposure, settings)
            get_trained_networks = None if networks is None else lambda: networks
            selected = select_approximation(base_model, replica, node_integrals, get_trained_networks, config)
        model = selected.model
        grid_values = selected.grid_values
    elif isinstance(model, ApproximationModel):
        fit_sample = replica if exposure.pair_with(replica) else sample  # a resampled denominator matches the replica
        grid_values = fit_approximation(
            model, fit_sample, exposure, compute_base_integrals(fit_sample, exposure, settings)
        )

    reselected = replace(settings, approximation_model=model)
    if "bandwidth" not in auto_selected:
        return sample, reselected
    bandwidth = select_bandwidth(replica, exposure, settings, grid_values, min_widths, config)
    bandwidth = limit_to_residual_bandwidth(bandwidth, sample, exposure, settings.smoothing.kernel, grid_values, config)
    return sample, replace(reselected, bandwidth=bandwidth)


def _reselect_ridge(binned_ridge: BinnedRidge, rng: RandomGenerator, config: SelectionConfig) -> BinnedRidge:
    base_model = replace(binned_ridge.ridge.model, candidates=())
    replica = binned_ridge.sample.resample(rng).scale_variance(_BOOTSTRAP_VARIANCE_FACTOR)
    selected = select_approximation(base_model, replica, binned_ridge.node_integrals, config=config)
    return binned_ridge.with_model(selected.model)


def limit_to_residual_bandwidth(
    bandwidth: Sequence[float],
    sample: BinnedSample,
    exposure: Exposure,
    kernel: Kernel,
    grid_values: np.ndarray | None = None,
    config: SelectionConfig = DEFAULT_CONFIG,
) -> tuple[float, ...]:
    """Return `bandwidth`, capped at a few length scales of the approximation `grid_values`.

    A kernel then corrects every replica. Otherwise a structure that no selection finds would have no error.
    """
    axes = exposure.region.axes
    percentiles = sample.compute_percentiles()
    spans = np.array([np.ptp(axis.transform.forward(percentiles[axis.name][[1, -2]])) for axis in axes])
    lower_limits, upper_limits = np.outer(config.residual_half_width_limits, spans)
    half_widths = upper_limits
    if grid_values is not None:
        uniform_integrals = exposure.compute_uniform_integrals(sample.grid)
        length_scales = compute_length_scales(grid_values, uniform_integrals, sample.grid.unit_nodes)
        lengths = np.array([axis.length for axis in axes])
        half_widths = np.clip(
            config.residual_half_width_in_scales * length_scales * lengths, lower_limits, upper_limits
        )
    high_dim_factor = max(len(axes) / 3, 1)
    max_bandwidth = half_widths * high_dim_factor / kernel.get_half_width(len(axes))
    return tuple(np.minimum(bandwidth, max_bandwidth).tolist())


def resample_candidate_weights(
    model: ApproximationModel, rng: RandomGenerator, config: SelectionConfig = DEFAULT_CONFIG
) -> ApproximationModel:
    """Return `model` with Dirichlet-distributed weights, as the average is uncertain where its candidates disagree."""
    if not model.candidates:
        return model
    weights = rng.dirichlet([config.weight_concentration * candidate.weight for candidate in model.candidates])
    candidates = tuple(
        replace(candidate, weight=float(weight)) for candidate, weight in zip(model.candidates, weights, strict=True)
    )
    return replace(model, candidates=candidates)


def rescale_smoothing(
    sample: BinnedSample, exposure: Exposure, settings: RelativeConfig, grid_values: np.ndarray, scales: np.ndarray
) -> tuple[BinnedSample, ApproximationModel, np.ndarray]:
    """Return the sample, model and bandwidth factors that emulate scaling a plain kernel estimate's width by `scales`.

    That plain estimate has the rule-of-thumb width h for the length scales of the approximation `grid_values`. A scale
    above 1 smooths the approximation by the variance that a kernel of width scale * h has in excess. A scale below 1
    corrects it with a kernel whose width falls from infinity to scale * h.
    """
    model = settings.approximation_model
    assert isinstance(model, ApproximationModel)
    dimensions = len(scales)
    uniform_integrals = exposure.compute_uniform_integrals(sample.grid)
    scott_factor = sample.totals.effective_event_count ** (-1 / (dimensions + 4))

    relative_widths = scott_factor * np.sqrt(np.maximum(scales**2 - 1, 0))
    if relative_widths.any():
        sample, model = _smooth_approximation(sample, model, grid_values, uniform_integrals, relative_widths)

    lengths = np.array([axis.length for axis in exposure.region.axes])
    length_scales = _compute_effective_length_scales(grid_values, uniform_integrals, sample.grid, lengths)
    kernel_std = math.sqrt(settings.smoothing.kernel.get_variance(dimensions))
    plain_bandwidth = scott_factor * length_scales * lengths / kernel_std
    narrowing = np.maximum(1 - scales**2, 0) * (np.array(settings.bandwidth, float) / plain_bandwidth) ** 2
    return sample, model, scales / np.sqrt(1 + narrowing)


def _compute_effective_length_scales(
    grid_values: np.ndarray, uniform_integrals: np.ndarray, grid: Grid, lengths: np.ndarray
) -> np.ndarray:
    """Return the length scales of `grid_values`, enlarged to those of a Gaussian that occupies as much volume.

    A thin ridge occupies far more volume than a Gaussian of its length scales, and so has fewer events per kernel.
    """
    length_scales = compute_length_scales(grid_values, uniform_integrals, grid.unit_nodes)
    node_probabilities = normalize_sum(grid_values * uniform_integrals)
    occupied_volume = np.sum(uniform_integrals * grid_values) / np.sum(node_probabilities * grid_values)
    occupied_fraction = occupied_volume / math.prod(lengths)
    gaussian_std = occupied_fraction ** (1 / len(lengths)) / np.sqrt(4 * np.pi)
    geometric_mean_scale = np.exp(np.log(length_scales).mean())
    return length_scales * max(gaussian_std / geometric_mean_scale, 1)


def _smooth_approximation(
    sample: BinnedSample,
    model: ApproximationModel,
    grid_values: np.ndarray,
    uniform_integrals: np.ndarray,
    relative_widths: np.ndarray,
) -> tuple[BinnedSample, ApproximationModel]:
    """Return `sample` and `model` with every factor smoothed by `relative_widths` times its length scales."""
    grid = sample.grid
    widths = relative_widths
    if not model.is_network_only:
        widths = relative_widths * compute_length_scales(grid_values, uniform_integrals, grid.unwarped.unit_nodes)
    model = _add_smoothing(model, widths)
    if not isinstance(sample, AugmentedBinnedSample):
        return sample, model

    ridges = []
    for binned_ridge in sample.ridges:
        axis_indices = [grid.obs.index(name) for name in binned_ridge.ridge.direction.obs]
        ridges.append(_smooth_ridge(binned_ridge, relative_widths[axis_indices].mean()))
    networks = sample.networks
    if networks is not None and model.is_network_only:
        networks = networks.with_smoothing(grid.obs, model.smoothing_widths)
    model = replace(model, ridges=tuple(binned_ridge.ridge for binned_ridge in ridges))
    return replace(sample, networks=networks, ridges=tuple(ridges)), model


def _smooth_ridge(binned_ridge: BinnedRidge, relative_width: float) -> BinnedRidge:
    ridge, node_integrals = binned_ridge.ridge, binned_ridge.node_integrals
    grid_values = ridge.model.fit_grid_values(binned_ridge.sample, node_integrals)
    length_scales = compute_length_scales(grid_values, node_integrals, ridge.grid.unwarped.unit_nodes)
    return binned_ridge.with_model(_add_smoothing(ridge.model, relative_width * length_scales))


def _add_smoothing(model: ApproximationModel, widths: np.ndarray) -> ApproximationModel:
    """Return `model` with `widths` added in quadrature to its `smoothing_widths`."""
    if not widths.any():
        return model
    return replace(model, smoothing_widths=tuple(np.hypot(model.smoothing_widths or 0.0, widths).tolist()))
