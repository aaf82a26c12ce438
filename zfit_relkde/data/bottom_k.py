"""The unique events of a sample or, if there are too many, those with the smallest hashes (a bottom-k sketch).

The selection depends neither on the order of the events nor on their chunks, and never splits a group.
"""

from __future__ import annotations

from dataclasses import dataclass, replace

import numpy as np

from ..numerics.binning import hash_events
from .chunks import Chunk

MAX_UNIQUE_EVENTS = 2**20

SUBSAMPLE_CAPACITY = 2**13
"""Of the subsample that every summary keeps, by which shared events are recognized."""

_MAX_HASH = 2**64 - 1
_OVERSAMPLING = 1.25


@dataclass(frozen=True, eq=False)
class BottomKSample:
    """All events of a sample whose priority is below a threshold. After `merge` they are unique and sorted by hash.

    Attributes:
        event_hashes: The hash of each event's point and group, which identifies duplicates.
        priorities: The hash of each event's group, or of its point if there are no groups.
        points: The coordinates, of shape (axes, events).
        weight_moments: The count, sumw and sumw2 of each event's duplicates, of shape (3, events).
        is_grouped: Whether the events have groups.
        capacity: The maximum number of events that `merge` retains, or None for no limit.
        threshold: The exclusive upper bound of `priorities`.
    """

    event_hashes: np.ndarray
    priorities: np.ndarray
    points: np.ndarray
    weight_moments: np.ndarray
    is_grouped: bool
    capacity: int | None
    threshold: int = _MAX_HASH

    @classmethod
    def from_chunk(cls, chunk: Chunk, capacity: int | None, threshold: int = _MAX_HASH) -> BottomKSample:
        """Return the events of `chunk` below `threshold`. Only `merge` deduplicates them and applies `capacity`."""
        priorities = hash_events(chunk.points if chunk.groups is None else chunk.groups[None])
        if threshold < _MAX_HASH:
            indices = np.flatnonzero(priorities < np.uint64(threshold))
            chunk = chunk.take_rows(indices)
            priorities = priorities[indices]
        event_hashes = priorities if chunk.groups is None else hash_events(np.vstack([chunk.groups, chunk.points]))
        weights = chunk.weights_or_ones
        weight_moments = np.array([np.ones(len(weights)), weights, weights**2])
        is_grouped = chunk.groups is not None
        return cls(event_hashes, priorities, chunk.points, weight_moments, is_grouped, capacity, threshold)

    def __len__(self) -> int:
        return len(self.event_hashes)

    @property
    def sampling_fraction(self) -> float:
        """The probability that a unique event is included."""
        return self.threshold / _MAX_HASH

    def to_subsample(self) -> BottomKSample:
        """Return the at most `SUBSAMPLE_CAPACITY` events with the lowest priorities. They must be merged already."""
        threshold = self.threshold
        if len(self) > SUBSAMPLE_CAPACITY:
            threshold = int(np.partition(self.priorities, SUBSAMPLE_CAPACITY)[SUBSAMPLE_CAPACITY])
        return replace(self.select_below(threshold), capacity=SUBSAMPLE_CAPACITY)

    def select_below(self, threshold: int) -> BottomKSample:
        """Return the events whose priority is below `threshold`."""
        if threshold >= self.threshold:
            return self
        indices = np.flatnonzero(self.priorities < np.uint64(threshold))
        return replace(
            self,
            event_hashes=self.event_hashes[indices],
            priorities=self.priorities[indices],
            points=self.points[:, indices],
            weight_moments=self.weight_moments[:, indices],
            threshold=threshold,
        )

    def merge(self, *others: BottomKSample) -> BottomKSample:
        """Return the unique events of this sample and of `others`.

        The new threshold is the lowest of theirs, lowered further if `capacity` requires it.
        """
        samples = (self, *others)
        threshold = min(sample.threshold for sample in samples)
        nonempty_samples = [sample for sample in samples if len(sample)] or [self]
        event_hashes = np.hstack([sample.event_hashes for sample in nonempty_samples])
        priorities = np.hstack([sample.priorities for sample in nonempty_samples])
        points = np.hstack([sample.points for sample in nonempty_samples])
        weight_moments = np.hstack([sample.weight_moments for sample in nonempty_samples])

        order = np.argsort(event_hashes)
        run_starts = _find_run_starts(event_hashes[order])
        indices = order[run_starts]
        weight_moments = weight_moments.take(order, axis=1)
        if len(run_starts) < len(order):
            weight_moments = np.add.reduceat(weight_moments, run_starts, axis=1)

        if self.capacity is not None and len(indices) > self.capacity:
            threshold = min(threshold, int(np.partition(priorities[indices], self.capacity)[self.capacity]))
        is_selected = priorities[indices] < np.uint64(threshold)
        indices = indices[is_selected]
        weight_moments = weight_moments.compress(is_selected, axis=1)
        return BottomKSample(
            event_hashes=event_hashes[indices],
            priorities=priorities[indices],
            points=points.take(indices, axis=1),
            weight_moments=weight_moments,
            is_grouped=nonempty_samples[0].is_grouped,
            capacity=self.capacity,
            threshold=threshold,
        )


def _find_run_starts(sorted_values: np.ndarray) -> np.ndarray:
    """Return the index of the first occurrence of each value in `sorted_values`, which may be empty."""
    is_start = np.r_[True, np.diff(sorted_values) != 0]
    return np.flatnonzero(is_start[: len(sorted_values)])


class BottomKAccumulator:
    """Builds a `BottomKSample` from a stream of chunks, in bounded memory. Default `capacity`: `MAX_UNIQUE_EVENTS`."""

    def __init__(self, axis_count: int, capacity: int | None = None) -> None:
        self._capacity = capacity or MAX_UNIQUE_EVENTS
        self._merged = BottomKSample.from_chunk(Chunk(np.empty((axis_count, 0))), self._capacity)
        self._pending: list[BottomKSample] = []

    def add_chunk(self, chunk: Chunk) -> None:
        if not (len(self._merged) or self._pending) and len(chunk) > _OVERSAMPLING * self._capacity:
            # If that many events already fill the capacity, the others need not be sorted.
            threshold = int(_MAX_HASH * _OVERSAMPLING * self._capacity // len(chunk))
            first = BottomKSample.from_chunk(chunk, self._capacity, threshold).merge()
            if first.threshold < threshold:
                self._merged = first
                return
        self._pending.append(BottomKSample.from_chunk(chunk, self._merged.capacity, self._merged.threshold))
        # Merging sorts all events, so it is deferred until enough are pending.
        if sum(map(len, self._pending)) > self._capacity:
            self.flush()

    def flush(self) -> BottomKSample:
        """Merge the pending chunks, and return the sample of all chunks added so far."""
        if self._pending:
            self._merged = self._merged.merge(*self._pending)
        self._pending = []
        return self._merged
