"""Nearest neighbors in the unit cube, whose axes may be periodic."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from typing import TYPE_CHECKING

import numpy as np

from ..utils.resources import get_core_count

if TYPE_CHECKING:
    from scipy.spatial import cKDTree

_PAIRS_PER_BATCH = 2**20
_NON_PERIODIC_BOX_SIZE = 1e3  # cKDTree wraps all axes or none, so this period is too long to have an effect
_MIN_EIGENVALUE_RATIO = 1e-4
_MIN_VARIANCE = 1e-24


@dataclass(frozen=True, eq=False)
class NeighborSearch:
    """Nearest-neighbor queries among `centers[center, axis]`."""

    centers: np.ndarray
    periodic: tuple[bool, ...]

    @cached_property
    def _tree(self) -> cKDTree:
        from scipy.spatial import cKDTree

        if not any(self.periodic):
            return cKDTree(self.centers)
        periods = np.where(self.periodic, 1.0, _NON_PERIODIC_BOX_SIZE)
        return cKDTree(np.abs(self.centers) % periods, boxsize=periods)

    def reduce_neighbors(
        self, points: np.ndarray, neighbor_count: int, reduce: Callable[[np.ndarray, np.ndarray], np.ndarray]
    ) -> np.ndarray:
        """Return `reduce(batch, indices)` for batches of `points`, concatenated in the order of `points`.

        `indices[point, neighbor]` selects the `neighbor_count` nearest centers of each point, nearest first.
        """
        from scipy.spatial import cKDTree

        # Nearby points have common neighbors, so queries in tree order hit the CPU cache.
        order = cKDTree(points, leafsize=64, balanced_tree=False, compact_nodes=False).indices
        batch_count = len(points) * neighbor_count // _PAIRS_PER_BATCH + 1
        results = [
            reduce(batch, self._query_indices(batch, neighbor_count))
            for batch in np.array_split(points[order], batch_count)
        ]
        return np.concatenate(results)[np.argsort(order)]

    def compute_offsets(self, points: np.ndarray, indices: np.ndarray) -> np.ndarray:
        """Return the shortest vectors from `points` to `centers[indices]`, as (points, neighbors, axes)."""
        offsets = self.centers.take(indices, axis=0) - points[:, None]
        if any(self.periodic):
            return offsets - np.round(offsets) * self.periodic
        return offsets

    def compute_covariances(self, points: np.ndarray, neighbor_count: int) -> np.ndarray:
        """Return the covariance of each point's nearest centers, as (points, axes, axes).

        A nearly singular matrix is regularized by adding a multiple of the identity.
        """

        def compute_batch(batch: np.ndarray, indices: np.ndarray) -> np.ndarray:
            offsets = self.compute_offsets(batch, indices)
            offset_sums = np.ones((1, neighbor_count)) @ offsets
            scatter = offsets.mT @ offsets - offset_sums.mT @ offset_sums / neighbor_count
            return scatter / (neighbor_count - 1)

        covariances = self.reduce_neighbors(points, neighbor_count, compute_batch)
        eigenvalues = np.linalg.eigvalsh(covariances)
        regularization = np.maximum(_MIN_EIGENVALUE_RATIO * eigenvalues[:, -1] - eigenvalues[:, 0], 0) + _MIN_VARIANCE
        return covariances + regularization[:, None, None] * np.eye(points.shape[1])

    def _query_indices(self, points: np.ndarray, neighbor_count: int) -> np.ndarray:
        _, indices = self._tree.query(points, neighbor_count, workers=get_core_count())
        return indices.reshape(len(points), neighbor_count)
