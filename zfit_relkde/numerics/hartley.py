"""Convolution on a grid of many short axes, where products of small real matrices are much faster than FFTs.

A kernel that is even along each axis is diagonal in the Hartley basis, cos + sin, and its spectrum is a sum of cosines.
"""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import replace
from functools import cached_property, lru_cache
from typing import Any

import numpy as np

from ..utils.lazy_imports import is_tensor, tf
from .arrays import Array, as_tensor, get_namespace
from .axis_products import multiply_along_axes
from .convolution import Convolver

_VALUES_PER_BATCH = 2**18  # fits in the CPU cache


class HartleyConvolver(Convolver):
    """Convolution by Hartley transforms.

    Its spectra are real, and transformed along the first axis only. `apply_kernel` transforms the other axes forward
    and back for a few slices at a time, so the full padded grid is never in memory.
    """

    @cached_property
    def padded_shape(self) -> tuple[int, ...]:
        return self._compute_padded_shape([radius + 1 for radius in self._kernel_radii])

    def to_spectrum(self, values: Array) -> Array:
        return self._multiply_first_axis(_get_hartley_matrix(self.padded_shape[0], self.grid.shape[0]), values)

    def apply_kernel(self, spectrum: Array, kernel_spectrum: Array) -> Array:
        lengths = self._compute_padded_shape(kernel_spectrum.shape)[1:]
        forward_matrices = list(map(_get_hartley_matrix, lengths, self.grid.shape[1:], strict=True))
        cosine_matrices = list(map(_get_cosine_matrix, lengths, kernel_spectrum.shape[1:], strict=True))
        inverse_matrices = [matrix.T / len(matrix) for matrix in forward_matrices]

        def convolve_other_axes(values: Array, kernel: Array) -> Array:
            return multiply_along_axes(
                inverse_matrices,
                multiply_along_axes(forward_matrices, values) * multiply_along_axes(cosine_matrices, kernel),
            )

        if get_namespace(spectrum, kernel_spectrum) is not np:
            return convolve_other_axes(as_tensor(spectrum), as_tensor(kernel_spectrum))
        result = np.empty(spectrum.shape)
        batch_size = _VALUES_PER_BATCH // math.prod(lengths) + 1
        other_axes = [slice(None)] * len(lengths)
        for start in range(0, self.padded_shape[0], batch_size):
            batch: Any = (..., slice(start, start + batch_size), *other_axes)
            result[batch] = convolve_other_axes(spectrum[batch], kernel_spectrum[batch])
        return result

    def from_spectrum(self, spectrum: Array, kernel_spectrum: Array | None = None) -> Array:
        if kernel_spectrum is not None:
            spectrum = self.apply_kernel(spectrum, kernel_spectrum)
        length = self.padded_shape[0]
        return self._multiply_first_axis(_get_hartley_matrix(length, self.grid.shape[0]).T / length, spectrum)

    def compute_kernel_spectrum(self, bandwidth: Sequence[Array]) -> Array:
        # A kernel that is narrower than `max_bandwidth` needs less padding.
        max_bandwidth = None if self.max_bandwidth is None else tuple(bandwidth)
        kernel = replace(self, max_bandwidth=max_bandwidth)._tabulate_folded_kernel(bandwidth)
        return self._transform_folded_kernel(kernel / get_namespace(kernel).sum(kernel))

    def compute_squared_kernel_spectrum(self, bandwidth: Sequence[float]) -> np.ndarray:
        kernel = self._tabulate_folded_kernel(bandwidth)
        cosine_matrices = list(map(_get_cosine_matrix, self.padded_shape, kernel.shape, strict=True))
        spectrum = multiply_along_axes(cosine_matrices, kernel / kernel.sum())
        inverse_matrices = [
            _get_cosine_matrix(length, length if axis.periodic else offset_count).T / length
            for axis, length, offset_count in zip(self.grid.axes, self.padded_shape, kernel.shape, strict=True)
        ]
        squared_kernel = multiply_along_axes(inverse_matrices, self._apply_grid_smoothing(spectrum)) ** 2
        for axis, offsets in zip(self.grid.axes, np.ix_(*map(range, squared_kernel.shape)), strict=True):
            if not axis.periodic:
                squared_kernel *= np.where(offsets > 0, 2, 1)  # folds in the negative offsets
        return self._transform_folded_kernel(squared_kernel)

    def _compute_padded_shape(self, kernel_shape: Sequence[int]) -> tuple[int, ...]:
        """Return the transform lengths that avoid wrap-around for a folded kernel of `kernel_shape`."""
        return tuple(
            node_count - 1 if axis.periodic else node_count + offset_count - 1
            for axis, node_count, offset_count in zip(self.grid.axes, self.grid.shape, kernel_shape, strict=True)
        )

    def _transform_folded_kernel(self, kernel: Array) -> Array:
        return self._multiply_first_axis(_get_cosine_matrix(self.padded_shape[0], kernel.shape[0]), kernel)

    def _multiply_first_axis(self, matrix: np.ndarray, array: Array) -> Array:
        """Return `array` with `matrix` applied along the first axis of the grid, which follows any batch axes."""
        backend = tf if is_tensor(array) else np
        shape = tuple(array.shape)
        axis = -len(self.grid.shape)
        trailing_shape = shape[axis + 1 :]
        product = backend.matmul(matrix, backend.reshape(array, [-1, shape[axis], math.prod(trailing_shape)]))
        return backend.reshape(product, [*shape[:axis], len(matrix), *trailing_shape])


def _compute_phases(length: int, node_count: int) -> np.ndarray:
    """Return 2 pi k n / `length` for the frequencies k and the nodes n, as (length, node_count)."""
    return np.outer(range(length), range(node_count)) % length * (2 * np.pi / length)


@lru_cache(maxsize=256)
def _get_cosine_matrix(length: int, node_count: int) -> np.ndarray:
    return np.cos(_compute_phases(length, node_count))


@lru_cache(maxsize=256)
def _get_hartley_matrix(length: int, node_count: int) -> np.ndarray:
    return _get_cosine_matrix(length, node_count) + np.sin(_compute_phases(length, node_count))
