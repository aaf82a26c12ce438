"""The ratio of smoothed counts to smoothed expected counts, with a fixed or an adaptive bandwidth:

    R(x) = (K * counts)(x) / (K * expected)(x)

`counts`, `exposure` and `expected` are node sums that add up to 1, as arrays or tensors. Leading axes are batch axes.
"""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import ClassVar

import numpy as np

from ..numerics.arrays import Array, as_tensor, get_namespace
from ..numerics.convolution import Convolver, FFTConvolver, average_periodic_ends
from ..numerics.floor import apply_floor
from ..numerics.grid import Grid
from ..numerics.hartley import HartleyConvolver
from ..numerics.kernels import Kernel
from ..numerics.regridding import Regridder
from .normalization import invert_positive

# Up to this mean number of nodes per axis, matrix products are faster than an FFT.
_MAX_HARTLEY_NODE_COUNT = 100
# An adaptive width stays within this factor of the bandwidth.
_MAX_SCALE = 3.0
_MIN_SCALE = 1 / _MAX_SCALE
_PILOT_OFFSET = np.float64(1e-12)
_DENOMINATOR_OFFSET = 1e-10
# A signed denominator of this many standard deviations has as much weight as the prior.
_HALF_WEIGHT_SIGNIFICANCE = 2.0


def regularize_denominator(smoothed: Array, node_sums: np.ndarray) -> Array:
    """Return the denominator `smoothed` plus an offset that is tiny compared with `node_sums`.

    Far outside the region all smoothed sums are FFT round-off, which must not be divided by other round-off.
    """
    return smoothed + _DENOMINATOR_OFFSET * node_sums.max()


def create_convolver(grid: Grid, kernel: Kernel, bandwidth: Sequence[Array], max_scale: float = 1.0) -> Convolver:
    """Return the fastest convolver on `grid` for kernels up to `max_scale` times `bandwidth`, which may be tensors."""
    has_short_axes = len(grid.shape) > 2 and np.mean(grid.shape) <= _MAX_HARTLEY_NODE_COUNT
    convolver_class = HartleyConvolver if has_short_axes else FFTConvolver
    max_bandwidth = tuple(max_scale * width for width in bandwidth) if get_namespace(*bandwidth) is np else None
    return convolver_class(grid, kernel, max_bandwidth)


@dataclass(frozen=True, eq=False)
class SmoothedRatio:
    """The numerator and the denominator of R(x) at the nodes.

    Attributes:
        density: The smoothed counts, divided by the smoothed exposure.
        approximation: The smoothed expected counts, divided by the smoothed exposure.
        bandwidth_scales: The width of the kernel, in units of the bandwidth.
    """

    density: Array
    approximation: Array
    bandwidth_scales: Array = 1.0

    @classmethod
    def from_smoothed_sums(
        cls, counts: Array, exposure: Array, expected: Array, unsmoothed_exposure: np.ndarray
    ) -> SmoothedRatio:
        """Return the ratio of the smoothed `counts` and `expected`, each divided by the smoothed `exposure`."""
        counts, exposure, expected = _convert_to_common_type(counts, exposure, expected)
        exposure = regularize_denominator(exposure, unsmoothed_exposure)
        return cls(counts / exposure, regularize_denominator(expected, unsmoothed_exposure) / exposure)

    @property
    def ratio(self) -> Array:
        """R(x) at the nodes, with a floor that keeps it positive."""
        return apply_floor(self.density) / self.approximation


@dataclass(frozen=True)
class FixedBandwidth:
    """Smoothing with the same width everywhere."""

    kernel: Kernel

    min_scale: ClassVar[float] = 1.0
    """The smallest width of the kernel, in units of the bandwidth."""

    def regrid(self, regridder: Regridder) -> FixedBandwidth:
        """Return this smoothing for node sums on the target grid of `regridder`."""
        return self

    def approximate_for_search(self, regridder: Regridder) -> FixedBandwidth:
        """Return a faster approximation of `regrid(regridder)`, for bandwidth selection."""
        return self

    def __call__(
        self, grid: Grid, bandwidth: Sequence[Array], counts: Array, exposure: np.ndarray, expected: Array
    ) -> SmoothedRatio:
        """Return the smoothed ratio of `counts` to `expected`. It saves a convolution if `expected is exposure`."""
        convolver = create_convolver(grid, self.kernel, bandwidth)
        kernel_spectrum = convolver.compute_kernel_spectrum(bandwidth)

        def smooth(node_sums: Array) -> Array:
            return convolver.from_spectrum(convolver.to_spectrum(node_sums), kernel_spectrum)

        smoothed_exposure = smooth(exposure)
        smoothed_counts = smooth(counts)
        smoothed_expected = smoothed_exposure if expected is exposure else smooth(expected)
        return SmoothedRatio.from_smoothed_sums(smoothed_counts, smoothed_exposure, smoothed_expected, exposure)


@dataclass(frozen=True, eq=False)
class ShrinkageSmoothing(FixedBandwidth):
    """Smoothing for a signed denominator: R(x) tends to `prior_ratio` where that is compatible with 0.

    Attributes:
        expected_variance: The variance of `expected` at each node.
    """

    expected_variance: Array
    prior_ratio: float

    def regrid(self, regridder: Regridder) -> ShrinkageSmoothing:
        return replace(self, expected_variance=regridder.rebin_sums(self.expected_variance))

    def approximate_for_search(self, regridder: Regridder) -> ShrinkageSmoothing:
        return self.regrid(regridder)

    def __call__(
        self, grid: Grid, bandwidth: Sequence[Array], counts: Array, exposure: np.ndarray, expected: Array
    ) -> SmoothedRatio:
        convolver = create_convolver(grid, self.kernel, bandwidth)
        kernel_spectrum = convolver.compute_kernel_spectrum(bandwidth)
        impulse = np.zeros(grid.shape)
        impulse[tuple(node_count // 2 for node_count in grid.shape)] = 1
        numerator, denominator, variance, kernel_values = _convert_to_common_type(
            *(
                convolver.from_spectrum(convolver.to_spectrum(node_sums), kernel_spectrum)
                for node_sums in (counts, expected, self.expected_variance, impulse)
            )
        )
        xp = get_namespace(variance)
        # The kernel times its maximum bounds its square, and unlike that square it is available for tensors.
        std = xp.sqrt((xp.abs(variance) + _DENOMINATOR_OFFSET * xp.max(variance)) * xp.max(kernel_values))
        significance = xp.maximum(denominator / std, 0.0)
        gain = significance**3 / (significance**4 + _HALF_WEIGHT_SIGNIFICANCE**4) / std
        ratio = self.prior_ratio + gain * (numerator - self.prior_ratio * denominator)
        return SmoothedRatio(ratio, np.float64(1))


@dataclass(frozen=True, eq=False)
class AdaptiveBandwidth(FixedBandwidth):
    """Smoothing with a width proportional to pilot^-sensitivity. A sensitivity of 1/2 is Abramson's square-root law.

    The kernel of an event has the width at that event, and the kernel in the denominator has the width at the point of
    evaluation. The widths are discretized to a geometric series of levels: the sum at each node is split between the
    two nearest levels, and each level is convolved once.

    Attributes:
        sensitivity: The exponent, from 0 to 1.
        iterations: The number of passes. Each takes the result of the previous one as its pilot.
        levels_per_octave: The number of levels per factor of 2 in the width.
        pilot: The node integrals of the first pilot density. Default: the estimate with a fixed bandwidth.
    """

    sensitivity: float
    iterations: int
    levels_per_octave: int
    pilot: Array | None = None

    min_scale: ClassVar[float] = _MIN_SCALE

    def regrid(self, regridder: Regridder) -> AdaptiveBandwidth:
        return self if self.pilot is None else replace(self, pilot=regridder.rebin_sums(self.pilot))

    def approximate_for_search(self, regridder: Regridder) -> AdaptiveBandwidth:
        pilot = None if self.pilot is None else np.asarray(self.pilot)
        return replace(self, levels_per_octave=1, pilot=pilot).regrid(regridder)

    def __call__(
        self, grid: Grid, bandwidth: Sequence[Array], counts: Array, exposure: np.ndarray, expected: Array
    ) -> SmoothedRatio:
        result = None
        if self.pilot is None:
            result = FixedBandwidth(self.kernel)(grid, bandwidth, counts, exposure, expected)
        for _ in range(self.iterations):
            pilot = self.pilot if result is None else _multiply(result.ratio, expected)
            scales = self._compute_scales(grid, pilot, exposure)
            result = self._smooth_by_levels(grid, bandwidth, counts, exposure, expected, scales)
        assert result is not None
        return result

    def _compute_scales(self, grid: Grid, pilot: Array, exposure: np.ndarray) -> Array:
        """Return the width at each node in units of the bandwidth, for the node integrals `pilot`."""
        xp = get_namespace(pilot)
        grid_axes = tuple(range(-len(grid.shape), 0))
        pilot_total = xp.sum(pilot, axis=grid_axes, keepdims=True)
        relative_density = pilot / pilot_total * invert_positive(exposure) + _PILOT_OFFSET
        return xp.clip(average_periodic_ends(relative_density, grid) ** -self.sensitivity, _MIN_SCALE, _MAX_SCALE)

    def _smooth_by_levels(
        self,
        grid: Grid,
        bandwidth: Sequence[Array],
        counts: Array,
        exposure: np.ndarray,
        expected: Array,
        scales: Array,
    ) -> SmoothedRatio:
        """Return the smoothed ratio for a width of `scales` times `bandwidth` at each node."""
        level_ratio = 2 ** (1 / self.levels_per_octave)
        levels = _list_levels(scales, level_ratio)
        convolver = create_convolver(grid, self.kernel, bandwidth, levels[-1])
        denominators = [exposure] if expected is exposure else [exposure, expected]
        denominator_spectra = [convolver.to_spectrum(node_sums) for node_sums in denominators]

        counts_spectrum = 0.0
        smoothed_denominators = [0.0] * len(denominators)
        for level in levels:
            weights = _compute_level_weights(scales, level, level_ratio)
            kernel_spectrum = convolver.compute_kernel_spectrum([level * width for width in bandwidth])
            # The counts are weighted before the convolution, at the events, and the denominators after it.
            counts_spectrum = counts_spectrum + convolver.apply_kernel(
                convolver.to_spectrum(_multiply(weights, counts)), kernel_spectrum
            )
            smoothed_denominators = [
                total + _multiply(weights, convolver.from_spectrum(spectrum, kernel_spectrum))
                for total, spectrum in zip(smoothed_denominators, denominator_spectra, strict=True)
            ]

        smoothed_counts = convolver.from_spectrum(counts_spectrum)
        smoothed_exposure = smoothed_denominators[0]
        smoothed_expected = smoothed_denominators[-1]
        result = SmoothedRatio.from_smoothed_sums(smoothed_counts, smoothed_exposure, smoothed_expected, exposure)
        return replace(result, bandwidth_scales=scales)


def _list_levels(scales: Array, level_ratio: float) -> np.ndarray:
    """Return the powers of `level_ratio` that span `scales`, or all allowed scales if `scales` is a tensor."""
    min_scale, max_scale = (scales.min(), scales.max()) if get_namespace(scales) is np else (_MIN_SCALE, _MAX_SCALE)
    min_exponent = math.floor(math.log(min_scale, level_ratio))
    max_exponent = math.ceil(math.log(max_scale, level_ratio))
    return level_ratio ** np.arange(min_exponent, max_exponent + 1)


def _compute_level_weights(scales: Array, level: float, level_ratio: float) -> Array:
    """Return the interpolation weight of `level` at each node.

    The weights are linear in the squared width, which keeps the variance of the kernel exact.
    """
    xp = get_namespace(scales)
    variance_ratio = (scales / level) ** 2
    rising = (variance_ratio - level_ratio**-2) / (1 - level_ratio**-2)
    falling = (level_ratio**2 - variance_ratio) / (level_ratio**2 - 1)
    return xp.maximum(xp.minimum(rising, falling), 0.0)


def _convert_to_common_type(*arrays: Array) -> Sequence[Array]:
    """Return `arrays` as tensors if any of them is a tensor, and else unchanged."""
    return arrays if get_namespace(*arrays) is np else [as_tensor(array) for array in arrays]


def _multiply(first: Array, second: Array) -> Array:
    """Return the product of two operands, each an array or a tensor."""
    first, second = _convert_to_common_type(first, second)
    return first * second
