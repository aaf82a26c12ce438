"""Compiled loops over events. numba is slow to import, so import this module on first use."""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Any

import numba
import numpy as np

_QUANTIZATION_LEVELS = 2**24
# An irregular offset keeps round coordinates away from the quantization steps, where round-off would decide the fold.
_QUANTIZATION_OFFSET = 1.318309886


def compile_with_numba(function: Callable[..., Any], **options: Any) -> Any:
    """Return `function` compiled without the GIL, and cached on disk if possible."""
    njit = functools.partial(numba.njit, nogil=True, error_model="numpy", **options)
    try:
        return njit(cache=True)(function)
    except RuntimeError:  # no cache directory is writable
        return njit()(function)


@compile_with_numba
def hash_to_folds(points: np.ndarray, starts: np.ndarray, lengths: np.ndarray, fold_count: int) -> np.ndarray:
    """Return an index below `fold_count` for each of `points[axis, event]`, from a hash of its unit coordinates."""
    hashes = np.zeros(points.shape[1], np.uint32)
    for axis in range(len(points)):
        start = starts[axis]
        scale = _QUANTIZATION_LEVELS / lengths[axis]
        for event in range(len(hashes)):
            quantized = np.uint32(np.int32((points[axis, event] - start) * scale + _QUANTIZATION_OFFSET))
            mixed = np.uint32(hashes[event] + quantized)
            mixed = np.uint32(mixed * np.uint32(0x7FEB352D))
            mixed = np.uint32(np.uint32(mixed ^ (mixed >> np.uint32(15))) * np.uint32(0x846CA68B))
            hashes[event] = mixed ^ (mixed >> np.uint32(16))
    for event in range(len(hashes)):
        # Scale the upper 24 bits to [0, fold_count).
        hashes[event] = np.uint32((hashes[event] >> np.uint32(8)) * np.uint32(fold_count)) >> np.uint32(24)
    return hashes


@compile_with_numba
def hash_bits(bits: np.ndarray) -> np.ndarray:
    """Return a 64-bit hash of each event in `bits[column, event]`, by the mixing function of SplitMix64."""
    hashes = np.zeros(bits.shape[1], np.uint64)
    for column in bits:
        for event in range(len(hashes)):
            mixed = hashes[event] + column[event] + np.uint64(0x9E3779B97F4A7C15)
            mixed = (mixed ^ (mixed >> np.uint64(30))) * np.uint64(0xBF58476D1CE4E5B9)
            mixed = (mixed ^ (mixed >> np.uint64(27))) * np.uint64(0x94D049BB133111EB)
            hashes[event] = mixed ^ (mixed >> np.uint64(31))
    return hashes


@compile_with_numba
def accumulate_linear_bins(
    sums: np.ndarray,
    shape: tuple[int, ...],
    starts: np.ndarray,
    inverse_spacings: np.ndarray,
    points: np.ndarray,
    weights: np.ndarray,
    layers: np.ndarray,
) -> None:
    """Add the linearly binned `points[axis, event]` to `sums[layer, node]`.

    Empty `weights` stand for ones, and empty `layers` for zeros. The length of `shape` is a compile-time constant, so
    the loops over axes and corners unroll.
    """
    ndim = len(shape)
    corner_weights = np.empty(1 << ndim)
    corner_offsets = np.zeros(1 << ndim, np.uint64)
    for axis in range(ndim):
        for corner in range(1 << axis):
            corner_offsets[corner] *= np.uint64(shape[axis])
            corner_offsets[corner + (1 << axis)] = corner_offsets[corner] + np.uint64(1)
    for event in range(points.shape[1]):
        base_index = 0
        corner_weights[0] = weights[event] if len(weights) else 1.0
        for axis in range(ndim):
            position = (points[axis, event] - starts[axis]) * inverse_spacings[axis]
            cell_index = max(0, min(int(position), shape[axis] - 2))
            base_index = base_index * shape[axis] + cell_index
            for corner in range(1 << axis):
                upper_weight = corner_weights[corner] * (position - cell_index)
                corner_weights[corner + (1 << axis)] = upper_weight
                corner_weights[corner] -= upper_weight
        layer = np.uint64(layers[event] if len(layers) else 0)
        for corner in range(1 << ndim):
            sums[layer, np.uint64(base_index) + corner_offsets[corner]] += corner_weights[corner]
