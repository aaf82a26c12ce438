"""A sample that stores its events, for the unbinned estimators."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from ..numerics.grid import Axis, Grid
from ..utils.garbage_collection import track_allocation
from .binned_sample import FOLD_COUNT, BinnedSample, SampleTotals
from .bottom_k import BottomKSample
from .chunks import Chunk, concatenate_chunks


@dataclass(frozen=True, eq=False)
class EventSample:
    """The events of `chunk`, in a region with the given `axes`. It has the resampling methods of `BinnedSample`.

    `columns`, `unit_coordinates`, `folds` and `get_point_weights` have one row for each symmetric point: first all
    events, then all their mirror images.
    """

    axes: tuple[Axis, ...]
    chunk: Chunk

    def __post_init__(self) -> None:
        track_allocation(self, self.chunk.points.nbytes)

    @classmethod
    def from_chunks(cls, chunks: Iterable[Chunk], axes: tuple[Axis, ...]) -> EventSample:
        chunks = list(chunks)
        if not chunks:
            return cls(axes, Chunk(np.empty((len(axes), 0))))
        return cls(axes, concatenate_chunks(chunks))

    def __add__(self, other: EventSample) -> EventSample:
        return EventSample.from_chunks([self.chunk, other.chunk], self.axes)

    @cached_property
    def totals(self) -> SampleTotals:
        return SampleTotals.from_chunk(self.chunk)

    @cached_property
    def subsample(self) -> BottomKSample:
        """As `BinnedSample.subsample`."""
        return BottomKSample.from_chunk(self.chunk, capacity=None).merge().to_subsample()

    @property
    def periodic(self) -> tuple[bool, ...]:
        """Whether each axis is periodic."""
        return tuple(axis.periodic for axis in self.axes)

    @property
    def lengths(self) -> np.ndarray:
        """The length of each axis."""
        return np.array([axis.length for axis in self.axes])

    @property
    def columns(self) -> dict[str, np.ndarray]:
        """The coordinates of the symmetric points, by variable name."""
        names = [axis.name for axis in self.axes]
        return dict(zip(names, np.hstack(self.chunk.symmetric_points), strict=True))

    @cached_property
    def unit_coordinates(self) -> np.ndarray:
        """The symmetric points with each axis mapped to [0, 1], of shape (points, axes)."""
        points = np.hstack(self.chunk.symmetric_points)
        return np.stack([axis.to_unit_interval(column) for axis, column in zip(self.axes, points, strict=True)], axis=1)

    @cached_property
    def folds(self) -> np.ndarray:
        """The fold index of each symmetric point."""
        return np.tile(self.chunk.assign_folds(self.axes, FOLD_COUNT), len(self.chunk.symmetric_points))

    def get_point_weights(self, power: int = 1) -> np.ndarray:
        """Return, for each symmetric point, its fraction of its event's weight to the given `power`."""
        weights = self.chunk.get_point_weights(power)
        if weights is None:
            return np.ones(len(self.chunk))
        return np.tile(weights, len(self.chunk.symmetric_points))

    def to_binned(self, grid: Grid) -> BinnedSample:
        return BinnedSample.from_chunks([self.chunk], grid)

    def drop_fold(self, fold: int) -> EventSample:
        """Return the sample without the events of the fold with index `fold`."""
        folds = self.chunk.assign_folds(self.axes, FOLD_COUNT)
        return EventSample(self.axes, self.chunk.filter_rows(folds != fold))

    def scale_variance(self, factor: float) -> EventSample:
        """Return the sample unchanged: unlike in a `BinnedSample`, duplicates can be detected in the events."""
        return self

    def resample(self, rng: np.random.Generator) -> EventSample:
        """Return a Poisson bootstrap replica, in which all events of a group are repeated equally often."""
        indices = np.arange(len(self.chunk))
        repeat_counts = rng.poisson(1.0, len(indices))
        if self.chunk.groups is not None:
            group_indices = np.unique(self.chunk.groups, return_inverse=True)[1]
            repeat_counts = repeat_counts[group_indices]
        return EventSample(self.axes, self.chunk.take_rows(np.repeat(indices, repeat_counts)))
