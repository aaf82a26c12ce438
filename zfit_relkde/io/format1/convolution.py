"""The discrete kernels of format 1, and their convolution with values on a grid."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np
import scipy.fft

from ...numerics.grid import Grid

ROUND_OFF_GUARD = 1e-10
"""Times the largest node integral, it is added to a smoothed denominator."""

_BINNING_VARIANCE = 1 / 3  # of linear binning and interpolation, in squared grid spacings
_MAX_PERIODS = 3
_SUPPORT_RADII = {"epanechnikov": 1.0, "gaussian": 6.0}


def get_kernel_variance(kernel: str, dimensions: int) -> float:
    """Return the variance along one axis at bandwidth 1."""
    return 1.0 if kernel == "gaussian" else 1 / (dimensions + 4)


def _evaluate_profile(kernel: str, squared_distances: np.ndarray, rounding: float) -> np.ndarray:
    if kernel == "gaussian":
        return np.exp(-0.5 * squared_distances)
    heights = 1 - squared_distances
    return np.maximum(heights, 0) + np.maximum(rounding - np.abs(heights), 0) ** 2 / (4 * rounding)


class Convolver:
    """Convolves values on `grid` with kernels that are truncated at the support of `max_bandwidth`."""

    def __init__(self, grid: Grid, kernel: str, max_bandwidth: Sequence[float] | np.ndarray) -> None:
        self._grid = grid
        self._kernel = kernel
        self._radii: list[int] = []
        self._padded_shape: list[int] = []
        for axis, node_count, spacing, width in zip(grid.axes, grid.shape, grid.spacing, max_bandwidth, strict=True):
            max_radius = (node_count - 1) * (_MAX_PERIODS if axis.periodic else 1)
            radius = int(min(max_radius, _SUPPORT_RADII[kernel] * width / spacing + 1))
            self._radii.append(radius)
            padded_length = scipy.fft.next_fast_len(node_count + radius, real=True)
            self._padded_shape.append(node_count - 1 if axis.periodic else padded_length)

    def compute_spectrum(self, bandwidth: Sequence[float] | np.ndarray) -> np.ndarray:
        """Return the Fourier transform of the axis-aligned kernel, less the variance that the grid adds."""
        dimensions = len(self._radii)
        grid_variance = _BINNING_VARIANCE / get_kernel_variance(self._kernel, dimensions)
        squared_widths = np.maximum((np.asarray(bandwidth) / self._grid.spacing) ** 2 - grid_variance, 1e-2)
        rounding = np.minimum(squared_widths**-0.5, 0.5).sum() / dimensions**2

        # The kernel is even, so a positive offset also stands for the negative one.
        offsets = np.ix_(*(np.arange(radius + 1) for radius in self._radii))
        squared_distances = sum(offset**2 / width for offset, width in zip(offsets, squared_widths, strict=True))
        values = _evaluate_profile(self._kernel, np.asarray(squared_distances), rounding)
        for offset in offsets:
            values = values * np.where(offset > 0, 2, 1)

        spectrum = self._wrap_kernel(values, offsets)
        for axis in range(dimensions - 1):
            spectrum = scipy.fft.fft(spectrum, axis=axis).real
        return scipy.fft.rfft(spectrum).real

    def compute_matrix_spectrum(self, matrix: np.ndarray) -> np.ndarray:
        """Return the Fourier transform of the kernel whose squared bandwidths are `matrix`."""
        offsets = np.ix_(*(np.arange(-radius, radius + 1) for radius in self._radii))
        precision = np.linalg.inv(matrix / np.outer(self._grid.spacing, self._grid.spacing))
        squared_distances = sum(precision[i, j] * offsets[i] * offsets[j] for i, j in np.ndindex(precision.shape))
        values = _evaluate_profile(self._kernel, np.asarray(squared_distances), 1e-9)
        return scipy.fft.rfftn(self._wrap_kernel(values, offsets)).real

    def _wrap_kernel(self, values: np.ndarray, offsets: Sequence[np.ndarray]) -> np.ndarray:
        """Return the normalized `values`, added up at their `offsets` modulo the padded shape."""
        wrapped = np.zeros(self._padded_shape)
        indices = tuple(offset % length for offset, length in zip(offsets, self._padded_shape, strict=True))
        np.add.at(wrapped, indices, values)
        return wrapped / values.sum()

    def convolve(self, values: np.ndarray, spectrum: np.ndarray) -> np.ndarray:
        """Return `values` convolved with the kernel of `spectrum`. The two ends of a periodic axis are one node."""
        shapes = zip(self._grid.shape, self._padded_shape, strict=True)
        indices = np.ix_(*(np.arange(node_count) % length for node_count, length in shapes))
        padded = np.zeros(self._padded_shape)
        np.add.at(padded, indices, values)
        return scipy.fft.irfftn(scipy.fft.rfftn(padded) * spectrum, self._padded_shape)[indices]
