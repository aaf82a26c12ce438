"""Linear error propagation through a local interpolation, with one evaluation for many bins.

The value at a point depends only on a few adjacent bins. So all bins of a sparse lattice can be shifted at once: a
point responds to one of them at most. The squared responses to all such lattices add up to its variance.
"""

from __future__ import annotations

import itertools
from collections.abc import Iterator

import numpy as np

from ...data.readers.histograms import HistogramData
from ...geometry.region import Region
from .histogram_interpolation import Interpolation

SHIFT_STEP = 1e-3
"""The shift of a bin in units of its error. It is downward, as an efficiency is clipped at 1."""

# One more than the bins that a point depends on along an axis, as an extrapolated bin follows its neighbor.
_MIN_STRIDES = {"nearest": 2, "linear": 3, "cubic": 5}


def iter_shifted_bins(bins: HistogramData, region: Region, interpolation: Interpolation) -> Iterator[HistogramData]:
    """Yield copies of `bins`, such that each bin is shifted by `SHIFT_STEP` times its error in exactly one of them."""
    assert bins.variances is not None
    shifts = SHIFT_STEP * np.minimum(np.sqrt(np.maximum(bins.variances, 0)), bins.values / (2 * SHIFT_STEP))
    strides = get_strides(bins, region, interpolation)
    for offsets in itertools.product(*map(range, strides)):
        lattice = tuple(slice(offset, None, stride) for offset, stride in zip(offsets, strides, strict=True))
        values = bins.values.copy()
        values[lattice] -= shifts[lattice]
        yield bins.with_values(values)


def get_strides(bins: HistogramData, region: Region, interpolation: Interpolation) -> list[int]:
    """Return the distance between the bins of a lattice on each axis. It also holds across a periodic boundary."""
    min_stride = _MIN_STRIDES[interpolation]
    strides = []
    for axis, bin_count in zip(region.axes, bins.values.shape, strict=True):
        stride = min(min_stride, bin_count)
        while axis.periodic and 0 < bin_count % stride < min_stride:
            stride += 1
        strides.append(stride)
    return strides
