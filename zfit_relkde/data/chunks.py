"""The batch of events that is passed from a data source to an accumulator."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace

import numpy as np

from ..numerics.binning import assign_folds, hash_events
from ..numerics.grid import Axis

CHUNK_SIZE = 2**16
"""Events per chunk: small enough for a chunk and its temporaries to stay in the CPU cache."""


@dataclass(frozen=True)
class Chunk:
    """A batch of events. All attributes but `points`, `images` and `varied_weights` have shape (events,).

    Attributes:
        points: Finite float64 coordinates, of shape (axes, events).
        weights: The event weights, or None if all are 1.
        images: The reflections of `points` on a mirror-symmetric phase space. An event's weight is divided equally
            between its point and its images.
        groups: Group labels. Events with the same label count as one independent event.
        variances: Each event's contribution to the variance of a sum, or None if that is its squared weight.
        fixed_folds: Fold indices that were assigned in other variables, or None to derive them from a hash.
        varied_weights: Other weights of the events, of shape (variations, events). Only the reader uses them.
    """

    points: np.ndarray
    weights: np.ndarray | None = None
    images: tuple[np.ndarray, ...] = ()
    groups: np.ndarray | None = None
    variances: np.ndarray | None = None
    fixed_folds: np.ndarray | None = None
    varied_weights: np.ndarray | None = None

    def __len__(self) -> int:
        return self.points.shape[1]

    @property
    def weights_or_ones(self) -> np.ndarray:
        return np.ones(len(self)) if self.weights is None else self.weights

    @property
    def symmetric_points(self) -> tuple[np.ndarray, ...]:
        """`points`, followed by its mirror `images`."""
        return (self.points, *self.images)

    def filter_rows(self, mask: np.ndarray) -> Chunk:
        """Return the events at which the boolean `mask` is true."""
        return self if mask.all() else self.take_rows(np.flatnonzero(mask))

    def take_rows(self, indices: np.ndarray) -> Chunk:
        """Return the events at `indices`, which may repeat."""

        def take(column: np.ndarray | None) -> np.ndarray | None:
            return None if column is None else column.take(indices, axis=-1)

        return Chunk(
            points=self.points.take(indices, axis=1),
            weights=take(self.weights),
            images=tuple(image.take(indices, axis=1) for image in self.images),
            groups=take(self.groups),
            variances=take(self.variances),
            fixed_folds=take(self.fixed_folds),
            varied_weights=take(self.varied_weights),
        )

    def assign_folds(self, axes: Sequence[Axis], fold_count: int) -> np.ndarray:
        """Return each event's fold index: `fixed_folds`, or else a hash of its group, or else of its point."""
        if self.fixed_folds is not None:
            return self.fixed_folds
        if self.groups is None:
            return assign_folds(self.points, axes, fold_count)
        return (hash_events(self.groups[None]) % np.uint64(fold_count)).astype(np.uint32)

    def with_group_variances(self) -> Chunk:
        """Return a copy whose `variances` sum, in each group, to the square of the group's total weight.

        That is the variance if all events of the group lie at one point. It is divided in proportion to |weight|.
        """
        if self.groups is None:
            return self
        group_indices = np.unique(self.groups, return_inverse=True)[1]
        weights = self.weights_or_ones
        abs_weights = np.abs(weights)
        group_variances = np.bincount(group_indices, weights) ** 2
        variance_per_weight = group_variances / np.maximum(np.bincount(group_indices, abs_weights), 1e-300)
        return replace(self, weights=weights, variances=abs_weights * variance_per_weight[group_indices])

    def get_point_weights(self, power: int = 1) -> np.ndarray | None:
        """Return `weights**power` divided by the number of `symmetric_points`, or None if all results are 1.

        For `power=2`, any `variances` replace the squared weights.
        """
        multiplicity = len(self.symmetric_points)
        if self.weights is None:
            return np.full(len(self), 1 / multiplicity) if self.images else None
        if power == 2 and self.variances is not None:
            return self.variances / multiplicity
        return self.weights**power / multiplicity


def concatenate_chunks(chunks: Iterable[Chunk]) -> Chunk:
    """Return the events of all `chunks` as one chunk. All or none of them must have `groups`, and `fixed_folds`."""
    chunks = list(chunks)
    chunks = [chunk for chunk in chunks if len(chunk)] or chunks[:1]
    points, *images = map(np.hstack, zip(*(chunk.symmetric_points for chunk in chunks), strict=True))
    weights = None
    if any(chunk.weights is not None for chunk in chunks):
        weights = np.concatenate([chunk.weights_or_ones for chunk in chunks])
    variances = None
    if any(chunk.variances is not None for chunk in chunks):
        variances = np.concatenate(
            [chunk.weights_or_ones**2 if chunk.variances is None else chunk.variances for chunk in chunks]
        )
    groups = _concatenate_optional([chunk.groups for chunk in chunks], "groups")
    fixed_folds = _concatenate_optional([chunk.fixed_folds for chunk in chunks], "fixed_folds")
    return Chunk(points, weights, tuple(images), groups, variances, fixed_folds)


def _concatenate_optional(columns: Sequence[np.ndarray | None], name: str) -> np.ndarray | None:
    """Return the concatenation of `columns`, the attribute `name` of some chunks, or None if all are None."""
    arrays = [column for column in columns if column is not None]
    if 0 < len(arrays) < len(columns):
        raise ValueError(f"Cannot join events that have `{name}` with events that have none.")
    return np.concatenate(arrays) if arrays else None
