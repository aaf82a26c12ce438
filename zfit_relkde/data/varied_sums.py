"""Several weightings of the same events, as additive sums in cells that are as small as a fixed memory allows."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from ..numerics.grid import Axis
from .binned_sample import FOLD_COUNT
from .chunks import Chunk

_MAX_CELL_COUNT = 2**15
_MAX_KEY_BITS = 60
_MAX_BITS_PER_AXIS = 30


@dataclass(frozen=True, eq=False)
class VariedSums:
    """Sums by cell and fold. The cells are those of a binary tree, in Z-order. In a small sample each has one event.

    Attributes:
        axes: The axes of the unit coordinates.
        keys: The increasing Morton codes of the cells, without their `dropped_bits` lowest bits.
        sums: Of shape (quantities, FOLD_COUNT, cells). The properties name the quantities.
    """

    axes: tuple[Axis, ...]
    keys: np.ndarray
    sums: np.ndarray
    dropped_bits: int = 0

    @classmethod
    def from_points(
        cls, axes: Sequence[Axis], points: np.ndarray, folds: np.ndarray, moments: np.ndarray, varied_sumw: np.ndarray
    ) -> VariedSums:
        """Return the sums of `points`, of shape (axes, rows).

        `moments` holds each row's event count, sumw and sumw2 under the nominal weights. `varied_sumw` has the shape
        (variations, rows).
        """
        coordinates = np.array([axis.to_unit_interval(x) for axis, x in zip(axes, points, strict=True)]).clip(0, 1)
        keys, cell_indices, dropped_bits = _find_cells(_compute_morton_codes(coordinates))
        flat_indices = folds.astype(np.intp) * len(keys) + cell_indices
        quantities = [*moments, *(coordinates * moments[0]), *varied_sumw]
        sums = np.array([np.bincount(flat_indices, values, FOLD_COUNT * len(keys)) for values in quantities])
        return cls(tuple(axes), keys, sums.reshape(len(sums), FOLD_COUNT, len(keys)), dropped_bits)

    @classmethod
    def from_chunk(cls, chunk: Chunk, axes: Sequence[Axis]) -> VariedSums:
        """Return the sums of the `weights` and `varied_weights` of `chunk`, divided between its symmetric points."""
        assert chunk.varied_weights is not None
        multiplicity = len(chunk.symmetric_points)
        moments = np.array([np.ones(len(chunk)), chunk.weights_or_ones, chunk.weights_or_ones**2])
        return cls.from_points(
            axes,
            np.hstack(chunk.symmetric_points),
            np.tile(chunk.assign_folds(axes, FOLD_COUNT), multiplicity),
            np.tile(moments / multiplicity, multiplicity),
            np.tile(chunk.varied_weights / multiplicity, multiplicity),
        )

    def __add__(self, other: VariedSums) -> VariedSums:
        common_bits = max(self.dropped_bits, other.dropped_bits)
        codes = np.concatenate([part.keys >> (common_bits - part.dropped_bits) for part in (self, other)])
        keys, cell_indices, dropped_bits = _find_cells(codes)
        rows = np.concatenate([self.sums, other.sums], axis=-1).reshape(len(self.sums) * FOLD_COUNT, len(codes))
        sums = np.array([np.bincount(cell_indices, row, len(keys)) for row in rows])
        shape = (len(self.sums), FOLD_COUNT, len(keys))
        return VariedSums(self.axes, keys, sums.reshape(shape), common_bits + dropped_bits)

    @property
    def counts(self) -> np.ndarray:
        """The number of events in each cell."""
        return self.sums[0].sum(axis=0)

    @property
    def fold_sumw(self) -> np.ndarray:
        """The sums of the nominal weights, of shape (FOLD_COUNT, cells)."""
        return self.sums[1]

    @property
    def sumw2(self) -> np.ndarray:
        """The sum of the squared nominal weights in each cell."""
        return self.sums[2].sum(axis=0)

    @property
    def centroids(self) -> np.ndarray:
        """The mean unit coordinates of each cell's events, of shape (axes, cells)."""
        return self.sums[3 : 3 + len(self.axes)].sum(axis=1) / self.counts

    @property
    def varied_fold_sumw(self) -> np.ndarray:
        """The sums of the varied weights, of shape (variations, FOLD_COUNT, cells)."""
        return self.sums[3 + len(self.axes) :]

    def find_runs(self, run_count: float) -> np.ndarray:
        """Return the first indices of about `run_count` runs of consecutive cells with equally many events."""
        counts = self.counts
        midpoints = (np.cumsum(counts) - counts / 2) / counts.sum()
        return np.flatnonzero(np.diff(np.floor(midpoints * run_count), prepend=-1))

    def merge_runs(self, starts: np.ndarray) -> VariedSums:
        """Return the sums with one cell for each run of `find_runs`. The result is no longer additive."""
        return replace(self, keys=self.keys[starts], sums=np.add.reduceat(self.sums, starts, axis=-1))


@dataclass
class VariedWeights:
    """Other `weights` of a sample, by argument name: arrays, column names or formulas. Reading it sets `sums`."""

    weights: Mapping[str, Any]
    sums: VariedSums = field(init=False)


def _compute_morton_codes(coordinates: np.ndarray) -> np.ndarray:
    """Return integers whose bits interleave those of the unit `coordinates`, of shape (axes, points)."""
    bit_count = min(_MAX_KEY_BITS // len(coordinates), _MAX_BITS_PER_AXIS)
    indices = (coordinates * (2**bit_count - 1)).astype(np.int64)
    if len(indices) == 1:
        return indices[0]
    codes = np.zeros(indices.shape[1], np.int64)
    for bit in reversed(range(bit_count)):
        for axis_indices in indices:
            codes = codes << 1 | axis_indices >> bit & 1
    return codes


def _find_cells(codes: np.ndarray) -> tuple[np.ndarray, np.ndarray, int]:
    """Return at most `_MAX_CELL_COUNT` unique prefixes of `codes`, each code's index there, and the dropped bits."""
    unique_codes, indices = np.unique(codes, return_inverse=True)
    if len(unique_codes) <= _MAX_CELL_COUNT:
        return unique_codes, indices, 0
    differences = unique_codes[1:] ^ unique_codes[:-1]
    dropped_bits = int(np.partition(differences, -_MAX_CELL_COUNT)[-_MAX_CELL_COUNT]).bit_length()
    keys, key_indices = np.unique(unique_codes >> dropped_bits, return_inverse=True)
    return keys, key_indices[indices], dropped_bits
