"""Convolution with a kernel on a grid. With tensors it is differentiable in the values and in the bandwidth."""

from __future__ import annotations

import math
from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Literal

import numpy as np
import scipy

from ..utils.lazy_imports import is_tensor, tf
from ..utils.resources import get_core_count
from .arrays import Array, as_tensor, get_namespace
from .grid import Grid
from .kernels import Kernel

# In squared node spacings. Linear binning and linear interpolation each add a variance of 1/6.
_GRID_VARIANCE = 1 / 3
_MIN_SQUARED_BANDWIDTH = 1e-2
_MAX_KERNEL_RADIUS_IN_PERIODS = 3
_MAX_SINGLE_THREAD_SIZE = 200_000


@dataclass(frozen=True)
class Convolver(ABC):
    """Convolves node values of `grid` with `kernel`, with zero padding along the axes that are not periodic.

    Arrays have the shape (..., *grid.shape). `max_bandwidth` bounds the bandwidths that will be used, and so the
    padding; if it is None, a kernel may span the grid. A spectrum is valid only for the convolver that computed it.
    """

    grid: Grid
    kernel: Kernel
    max_bandwidth: tuple[float, ...] | None = None

    def __call__(self, values: Array, bandwidth: Sequence[Array]) -> Array:
        """Return `values` convolved with the kernel that has one `bandwidth` per axis."""
        return self.from_spectrum(self.to_spectrum(values), self.compute_kernel_spectrum(bandwidth))

    @property
    @abstractmethod
    def padded_shape(self) -> tuple[int, ...]:
        """The length of the transform along each axis."""

    @abstractmethod
    def to_spectrum(self, values: Array) -> Array:
        """Return the transform of `values`."""

    @abstractmethod
    def apply_kernel(self, spectrum: Array, kernel_spectrum: Array) -> Array:
        """Return the spectrum of the convolution. Such spectra can be summed before `from_spectrum`."""

    @abstractmethod
    def from_spectrum(self, spectrum: Array, kernel_spectrum: Array | None = None) -> Array:
        """Return the node values of `spectrum`, after applying `kernel_spectrum` if it is given."""

    @abstractmethod
    def compute_kernel_spectrum(self, bandwidth: Sequence[Array]) -> Array:
        """Return the transform of the kernel with unit sum. It is real, because the kernel is even along each axis."""

    @abstractmethod
    def compute_squared_kernel_spectrum(self, bandwidth: Sequence[float]) -> np.ndarray:
        """Return the transform of the square of the effective kernel, which includes the smoothing by the grid."""

    @cached_property
    def _kernel_radii(self) -> list[int]:
        """The number of nodes that the kernel may extend to either side, along each axis."""
        radii = []
        for index, (axis, node_count) in enumerate(zip(self.grid.axes, self.grid.shape, strict=True)):
            radius = node_count - 1
            if axis.periodic:
                radius *= _MAX_KERNEL_RADIUS_IN_PERIODS
            if self.max_bandwidth is not None:
                support_radius = self.kernel.support_radius * self.max_bandwidth[index] / self.grid.spacing[index]
                radius = min(radius, support_radius + 1)
            radii.append(int(radius))
        return radii

    def _tabulate_folded_kernel(self, bandwidth: Sequence[Array]) -> Array:
        """Return the unnormalized kernel at the node offsets >= 0, each value times its number of mirror images.

        The bandwidth is reduced by the variance that binning and interpolation add.
        """
        xp = get_namespace(*bandwidth)
        ndim = len(self.grid.axes)
        squared_grid_width = _GRID_VARIANCE / self.kernel.get_variance(ndim)
        squared_distance = 0.0
        multiplicity = 1.0
        kink_width = 0.0
        per_axis = zip(bandwidth, self.grid.spacing, self._kernel_radii, strict=True)
        for axis, (width, spacing, radius) in enumerate(per_axis):
            squared_width = xp.maximum((width / spacing) ** 2 - squared_grid_width, _MIN_SQUARED_BANDWIDTH)
            offsets = np.arange(radius + 1.0).reshape([-1] + [1] * (ndim - axis - 1))
            squared_distance = squared_distance + offsets**2 / squared_width
            multiplicity = multiplicity * xp.asarray(np.where(offsets > 0, 2.0, 1.0))
            # With a sharp kink, the derivative in the bandwidth would jump whenever a node enters the support.
            kink_width = kink_width + xp.minimum(squared_width**-0.5, 0.5) / ndim**2
        return self.kernel.evaluate_profile(squared_distance, kink_width) * multiplicity

    def _apply_grid_smoothing(self, spectrum: np.ndarray) -> np.ndarray:
        """Return `spectrum`, transformed along all axes, times the transfer function of binning and interpolation."""
        frequencies = [
            np.arange(frequency_count) / length
            for frequency_count, length in zip(spectrum.shape, self.padded_shape, strict=True)
        ]
        for frequency in np.ix_(*frequencies):
            spectrum = spectrum * (1 - _GRID_VARIANCE * (1 - np.cos(2 * np.pi * frequency)))
        return spectrum


class FFTConvolver(Convolver):
    """Convolution by FFT. It also supports kernels with a full bandwidth matrix."""

    @cached_property
    def padded_shape(self) -> tuple[int, ...]:
        return tuple(
            node_count - 1 if axis.periodic else scipy.fft.next_fast_len(node_count + radius, real=True)
            for axis, node_count, radius in zip(self.grid.axes, self.grid.shape, self._kernel_radii, strict=True)
        )

    def to_spectrum(self, values: Array) -> Array:
        for axis in reversed(range(-len(self.grid.axes), 0)):
            length = self.padded_shape[axis]
            if self.grid.axes[axis].periodic:  # the last node duplicates the first, so it is added to it
                last_node = _pad_axis(_slice_axis(values, axis, -1, None), axis, length)
                values = _slice_axis(values, axis, 0, -1) + last_node
            values = _apply_fft("rfft" if axis == -1 else "fft", values, axis, length)
        return values

    def apply_kernel(self, spectrum: Array, kernel_spectrum: Array) -> Array:
        if get_namespace(spectrum, kernel_spectrum) is np:
            return spectrum * kernel_spectrum
        return as_tensor(spectrum) * tf.cast(as_tensor(kernel_spectrum), tf.complex128)

    def from_spectrum(self, spectrum: Array, kernel_spectrum: Array | None = None) -> Array:
        values = spectrum if kernel_spectrum is None else self.apply_kernel(spectrum, kernel_spectrum)
        xp = get_namespace(values)
        for axis in range(-len(self.grid.axes), 0):
            values = _apply_fft("irfft" if axis == -1 else "ifft", values, axis, self.padded_shape[axis])
            if self.grid.axes[axis].periodic:
                values = xp.concatenate([values, _slice_axis(values, axis, 0, 1)], axis=axis)
            else:
                values = _slice_axis(values, axis, 0, self.grid.shape[axis])
        return values

    def compute_kernel_spectrum(self, bandwidth: Sequence[Array]) -> Array:
        spectrum = self._tabulate_folded_kernel(bandwidth)
        xp = get_namespace(spectrum)
        spectrum = spectrum / xp.sum(spectrum)
        for axis in reversed(range(-len(self.grid.axes), 0)):
            length = self.padded_shape[axis]
            wrapped = _wrap_axis(spectrum, axis, length)
            spectrum = xp.real(_apply_fft("rfft" if axis == -1 else "fft", wrapped, axis, length))
        return spectrum

    def compute_squared_kernel_spectrum(self, bandwidth: Sequence[float]) -> np.ndarray:
        kernel = scipy.fft.irfftn(
            self._apply_grid_smoothing(self.compute_kernel_spectrum(bandwidth)), self.padded_shape
        )
        return scipy.fft.rfftn(kernel**2).real

    def compute_correlated_kernel_spectrum(self, bandwidth_matrix: np.ndarray) -> np.ndarray:
        """Return the transform of the kernel with unit sum whose squared bandwidths are a full `bandwidth_matrix`."""
        offsets = np.ix_(*(np.arange(-radius, radius + 1) for radius in self._kernel_radii))
        precision = np.linalg.inv(bandwidth_matrix / np.outer(self.grid.spacing, self.grid.spacing))
        squared_distance = sum(precision[a, b] * offsets[a] * offsets[b] for a, b in np.ndindex(precision.shape))
        kernel = self.kernel.evaluate_profile(squared_distance, kink_width=1e-9)
        wrapped_indices = tuple(offset % length for offset, length in zip(offsets, self.padded_shape, strict=True))
        wrapped_kernel = np.zeros(self.padded_shape)
        np.add.at(wrapped_kernel, wrapped_indices, kernel)
        return scipy.fft.rfftn(wrapped_kernel / kernel.sum()).real


def average_periodic_ends(values: Array, grid: Grid) -> Array:
    """Return `values` with the first and the last node of each periodic axis replaced by their mean."""
    for axis in range(-len(grid.axes), 0):
        if grid.axes[axis].periodic:
            mean = (_slice_axis(values, axis, 0, 1) + _slice_axis(values, axis, -1, None)) / 2
            values = get_namespace(values).concatenate([mean, _slice_axis(values, axis, 1, -1), mean], axis=axis)
    return values


def _slice_axis(array: Array, axis: int, start: int, stop: int | None) -> Array:
    """Return the slice `start:stop` along `axis`, which must be negative."""
    return array[(..., slice(start, stop)) + (slice(None),) * (-axis - 1)]


def _pad_axis(array: Array, axis: int, length: int) -> Array:
    """Return `array` with zeros appended along `axis` up to `length`."""
    pad_widths = [(0, 0)] * len(array.shape)
    pad_widths[axis] = (0, length - array.shape[axis])
    return tf.pad(array, pad_widths) if is_tensor(array) else np.pad(array, pad_widths)


def _wrap_axis(array: Array, axis: int, length: int) -> Array:
    """Return `array` with the entries along `axis` summed by their index modulo `length`."""
    padded_length = math.ceil(array.shape[axis] / length) * length
    padded = _pad_axis(array, axis, padded_length)
    return sum(_slice_axis(padded, axis, start, start + length) for start in range(0, padded_length, length))


def _apply_fft(kind: Literal["fft", "ifft", "rfft", "irfft"], array: Array, axis: int, length: int) -> Array:
    """Return the transform of `length` along `axis`. For tensors, the real transforms need the last axis."""
    if not is_tensor(array):
        worker_count = get_core_count() if array.size > _MAX_SINGLE_THREAD_SIZE else 1
        return getattr(scipy.fft, kind)(array, length, axis, workers=worker_count)
    if kind == "irfft":
        return tf.signal.irfft(array, [length])
    array = _pad_axis(array, axis, length)
    if kind == "rfft":
        return tf.signal.rfft(array)
    # TensorFlow transforms the last axis only.
    permutation = list(range(len(array.shape)))
    permutation[axis], permutation[-1] = permutation[-1], permutation[axis]
    transposed = tf.cast(tf.transpose(array, permutation), tf.complex128)
    return tf.transpose(getattr(tf.signal, kind)(transposed), permutation)
