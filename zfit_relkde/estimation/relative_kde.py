"""The relative kernel density estimate on a grid (A. Poluektov, JINST 10 (2015) P02011):

    P(x) = A(x) * sum_i w_i K(x - x_i) / (K * (A m))(x)

K is the kernel, A the approximation, and m the exposure. The convolution runs over the region only.
"""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal

import numpy as np

from ..data.binned_sample import BinnedSample
from ..numerics.arrays import Array
from ..numerics.grid import Grid
from ..numerics.interpolation import LinearGridInterpolator
from ..numerics.kernels import Kernel
from ..numerics.regridding import Regridder, average_around_nodes
from .approximation.augmented_sample import get_exact_factor, get_networks
from .approximation.binomial_fit import fit_pair_values
from .approximation.model import ApproximationModel
from .exposure import Exposure
from .grids import build_convolution_grid
from .negative_weights import warn_if_sums_negative
from .normalization import BaseDensity, compute_normalized_variance, normalize_sum
from .smoothed_ratio import FixedBandwidth, SmoothedRatio, create_convolver, regularize_denominator

# A spline with this many nodes per kernel half-width resolves the estimate, but not the kinks of its interpolation.
_NODES_PER_HALF_WIDTH = 5
_MIN_HALF_WIDTHS_PER_AXIS = 4


@dataclass(frozen=True, eq=False)
class RelativeConfig:
    """The settings of a relative estimate.

    Attributes:
        smoothing: The kernel, with a fixed or an adaptive bandwidth.
        bandwidth: One value for each axis. Empty if it is still to be selected.
        approximation_model: The model of an approximation that is fitted to the sample. "fitted" if it is still to be
            selected.
        approximation_integrals: The node integrals of a user's approximation, on the sample's grid.
    """

    smoothing: FixedBandwidth
    bandwidth: tuple[Array, ...]
    approximation_model: ApproximationModel | Literal["fitted"] | None
    approximation_integrals: Array = None


@dataclass(frozen=True, eq=False)
class RelativeEstimate:
    """An estimate as the product of `interpolator` and a `BaseDensity`.

    Attributes:
        interpolator: The factor that is tabulated on the sample's grid.
        uniform_offset: The `uniform_offset` of the base density.
        approximation_values: The fitted approximation at the nodes, which `interpolator` includes.
        base_integrals: The node integrals of the base density, if they are available.
        min_node_counts: The number of nodes on each axis that resolves `interpolator`, if it is known.
    """

    interpolator: LinearGridInterpolator
    uniform_offset: Array
    approximation_values: np.ndarray | None
    base_integrals: Array = None
    min_node_counts: tuple[int, ...] | None = None


def estimate_relative_kde(
    sample: BinnedSample,
    exposure: Exposure,
    config: RelativeConfig,
    approximation_values: np.ndarray | None = None,
    warn_negative: bool = False,
) -> RelativeEstimate:
    """Return the estimate, which is differentiable in any tensors in `config`.

    Args:
        sample: The sample in the numerator.
        exposure: The exposure in the denominator.
        config: The settings, with none left to select.
        approximation_values: `config.approximation_model` as fitted to `sample` earlier. Default: it is fitted now.
        warn_negative: Whether to warn if the estimate is negative before the floor is applied.
    """
    base = build_base_density(sample, exposure, config)
    model = config.approximation_model
    if approximation_values is None and isinstance(model, ApproximationModel):
        base_exposure = exposure.compute_total(sample) * base.node_means
        approximation_values = fit_approximation(model, sample, exposure, base_exposure)

    smoothed, expected = compute_smoothed_ratio(sample, exposure, config, base, approximation_values)
    if warn_negative and not exposure.has_negative_weights:
        negative_fraction = -np.sum(np.minimum(smoothed.density / smoothed.approximation, 0) * expected)
        warn_if_sums_negative(sample, float(negative_fraction), "Check the weights, or increase `bandwidth`.")

    values = smoothed.ratio if approximation_values is None else smoothed.ratio * approximation_values
    interpolator = LinearGridInterpolator(sample.grid, exposure.normalize_estimate(values, sample, base))
    return RelativeEstimate(interpolator, base.uniform_offset, approximation_values, base.node_integrals)


def fit_approximation(
    model: ApproximationModel, sample: BinnedSample, exposure: Exposure, node_integrals: np.ndarray
) -> np.ndarray:
    """Return `model` at the nodes, fitted with a binomial likelihood if `exposure` is a sample, else a Poisson one.

    `node_integrals` are those of `exposure` times the base density.
    """
    if pair := exposure.pair_with(sample):
        return fit_pair_values(model, pair)
    return model.fit_grid_values(sample, node_integrals, get_networks(sample))


def build_base_density(sample: BinnedSample, exposure: Exposure, config: RelativeConfig) -> BaseDensity:
    """Return the factor that is not tabulated: the ridges or networks of `sample`, or the user's approximation."""
    uniform_integrals = exposure.compute_uniform_integrals(sample.grid)
    exact_factor = get_exact_factor(sample)
    if exact_factor is None:
        return BaseDensity.from_integrals(uniform_integrals, config.approximation_integrals)
    factor_integrals = exact_factor.compute_node_integrals(sample.grid, exposure.region)
    return BaseDensity.from_integrals(uniform_integrals, factor_integrals, uniform_offset=0.0)


def compute_smoothed_ratio(
    sample: BinnedSample,
    exposure: Exposure,
    config: RelativeConfig,
    base: BaseDensity,
    approximation_values: np.ndarray | None,
) -> tuple[SmoothedRatio, Array]:
    """Return the smoothed ratio of `sample` to the approximation, and the normalized counts that the latter expects.

    The approximation is `base`, times the fitted `approximation_values` if there are any.
    """
    grid = sample.grid
    node_exposure = normalize_sum(exposure.compute_total(sample))
    node_means = base.node_means
    if approximation_values is not None:
        node_means = node_means * average_around_nodes(approximation_values, grid)
    is_uniform = isinstance(node_means, float)
    expected = node_exposure if is_uniform else normalize_sum(node_means * node_exposure)
    counts = normalize_sum(exposure.regularize_counts(sample, expected))
    smoothing = exposure.adapt_smoothing(config.smoothing, node_means)
    if approximation_values is None:
        return smoothing(grid, config.bandwidth, counts, node_exposure, expected), expected

    # The grid may be warped, but the kernel has a constant width in the user's variables. It is also wide, and so
    # needs few nodes.
    regridder = Regridder(grid, build_convolution_grid(grid, config.smoothing, config.bandwidth))
    smoothing = smoothing.regrid(regridder)
    coarse_sums = map(regridder.rebin_sums, (counts, node_exposure, expected))
    coarse_ratio = smoothing(regridder.uniform_grid, config.bandwidth, *coarse_sums)
    smoothed = SmoothedRatio(
        regridder.interpolate_values(coarse_ratio.density),
        regridder.interpolate_values(coarse_ratio.approximation),
        regridder.interpolate_values(coarse_ratio.bandwidth_scales),
    )
    return smoothed, expected


def compute_min_node_counts(grid: Grid, smoothing: FixedBandwidth, min_bandwidth: Sequence[float]) -> tuple[int, ...]:
    """Return the number of nodes on each axis of `grid` that resolves an estimate without a fitted approximation."""
    half_widths = np.array(min_bandwidth) * smoothing.kernel.get_half_width(len(min_bandwidth)) * smoothing.min_scale
    half_width_counts = np.array([axis.length for axis in grid.axes]) / half_widths
    return tuple(
        math.ceil(_NODES_PER_HALF_WIDTH * max(count, _MIN_HALF_WIDTHS_PER_AXIS)) + 1 for count in half_width_counts
    )


def compute_standard_errors(
    sample: BinnedSample,
    kernel: Kernel,
    bandwidth: Sequence[float],
    base_integrals: Array,
    norm_integrals: Array,
    values: Array,
) -> np.ndarray:
    """Return the standard errors of the node `values` of an estimate that is a sum of one kernel for each event.

    Args:
        sample: The sample of the estimate.
        kernel: Its kernel.
        bandwidth: Its bandwidth on each axis.
        base_integrals: The node integrals of the base density over the region.
        norm_integrals: The same over the normalization range.
        values: The factor on the base density that gives the normalized estimate.
    """
    convolver = create_convolver(sample.grid, kernel, bandwidth)
    sumw2 = sample.sumw2
    # The base density is normalized first, because the square of its scale may leave the range of float64.
    base_scale = float(np.sum(base_integrals))
    normalized_base = np.asarray(base_integrals) / base_scale
    denominator = regularize_denominator(convolver(normalized_base, bandwidth), normalized_base)
    kernel_integrals = convolver(np.asarray(norm_integrals) / base_scale / denominator, bandwidth)

    squared_kernel = convolver.compute_squared_kernel_spectrum(bandwidth)
    variance = compute_normalized_variance(
        numerator_variance=convolver.from_spectrum(convolver.to_spectrum(sumw2), squared_kernel) / denominator**2,
        covariance=convolver(sumw2 * kernel_integrals, bandwidth) / denominator,
        norm_variance=np.sum(sumw2 * kernel_integrals**2),
        density=np.asarray(values) * base_scale,
        norm=np.sum(kernel_integrals * sample.sumw),
    )
    return np.sqrt(variance) / base_scale
