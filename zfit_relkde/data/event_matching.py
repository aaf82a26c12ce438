"""Recognition of the events that two samples share, from the subsamples that their summaries keep."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import scipy

from ..numerics.binning import hash_events
from .bottom_k import BottomKSample

_MIN_SIGNIFICANCE = 5.0  # standard deviations
_MAX_COUNT_IF_NONE_SEEN = 10.0


@dataclass(frozen=True)
class EventMatch:
    """How to identify the common events of two samples.

    Attributes:
        axis_indices: For each sample, the axes whose values are compared; or None if the groups are.
        is_coordinated: Whether a common event has the same priority in both subsamples.
        true_fraction: The part of the equal values that are no coincidences of rounding.
        overlap: The number of common events, over the geometric mean of the two sample sizes.
    """

    axis_indices: tuple[Sequence[int], Sequence[int]] | None
    is_coordinated: bool
    true_fraction: float = 1.0
    overlap: float = 1.0

    def compute_keys(self, subsample: BottomKSample, side: int) -> np.ndarray:
        """Return an identifier for each event of `subsample`, which belongs to the sample `side`, 0 or 1."""
        if self.axis_indices is None:
            return subsample.priorities
        return hash_events(subsample.points[list(self.axis_indices[side])])


def match_events(
    first: BottomKSample, first_obs: Sequence[str], second: BottomKSample, second_obs: Sequence[str]
) -> EventMatch | None:
    """Return how the two samples, in the variables `first_obs` and `second_obs`, share events; or None if they do not.

    Variables are compared by name, or by position if no name is in both.
    """
    if first.is_grouped and second.is_grouped and (match := _match_groups(first, second)):
        return match
    if common_obs := [name for name in first_obs if name in second_obs]:
        axis_indices = list(map(first_obs.index, common_obs)), list(map(second_obs.index, common_obs))
    elif len(first_obs) == len(second_obs):
        axis_indices = list(range(len(first_obs))), list(range(len(second_obs)))
    else:
        return None
    has_same_axes = len(first_obs) == len(second_obs) and axis_indices[1] == list(range(len(second_obs)))
    is_coordinated = has_same_axes and not (first.is_grouped or second.is_grouped)
    return _match_values(first, second, axis_indices, is_coordinated)


def _match_groups(first: BottomKSample, second: BottomKSample) -> EventMatch | None:
    """Return the match by groups if equal groups have correlated values. Other productions reuse event numbers."""
    threshold = min(first.threshold, second.threshold)
    priorities = [subsample.select_below(threshold).priorities for subsample in (first, second)]
    common, first_rows, second_rows = np.intersect1d(first.priorities, second.priorities, return_indices=True)
    if len(common) < _MIN_SIGNIFICANCE**2:
        return None
    ranks = []
    for subsample, rows in ((first, first_rows), (second, second_rows)):
        columns = np.vstack([subsample.points[:, rows], subsample.weight_moments[1, rows]])
        centered = scipy.stats.rankdata(columns, axis=1) - (len(rows) + 1) / 2
        ranks.append(centered / np.maximum(np.linalg.norm(centered, axis=1, keepdims=True), 1e-300))
    if np.abs(ranks[0] @ ranks[1].T).max() * math.sqrt(len(common)) < _MIN_SIGNIFICANCE:
        return None
    group_counts = [len(np.unique(values)) for values in priorities]
    return EventMatch(None, is_coordinated=True, overlap=len(common) / math.sqrt(math.prod(group_counts)))


def _match_values(
    first: BottomKSample,
    second: BottomKSample,
    axis_indices: tuple[Sequence[int], Sequence[int]],
    is_coordinated: bool,
) -> EventMatch | None:
    """Return the match by values, if more are equal than rounding explains.

    By Cauchy-Schwarz, the pairs of equal values within each sample bound the accidental ones between them.
    """
    if is_coordinated:
        first, second = first.select_below(second.threshold), second.select_below(first.threshold)
    if not (len(first) and len(second)):
        return None
    points = [first.points[list(axis_indices[0])], second.points[list(axis_indices[1])]]
    keys = list(map(hash_events, points))
    if not np.isin(keys[0], keys[1], kind="sort").any():
        return None
    lower = np.max([values.min(axis=1, keepdims=True) for values in points], axis=0)
    upper = np.min([values.max(axis=1, keepdims=True) for values in points], axis=0)
    unique_keys, labels = np.unique(np.concatenate(keys), return_inverse=True)
    counts = [
        np.bincount(rows, sample.weight_moments[0] * np.all((lower <= x) & (x <= upper), axis=0), len(unique_keys))
        for sample, x, rows in zip((first, second), points, np.split(labels, [len(first)]), strict=True)
    ]
    cross_pair_count = counts[0] @ counts[1]
    tie_counts = np.array([count @ (count - 1) for count in counts])
    max_tie_counts = tie_counts + _MIN_SIGNIFICANCE * np.sqrt(2 * tie_counts) + _MAX_COUNT_IF_NONE_SEEN
    are_equal = np.array_equal(counts[0], counts[1]) and len(first) == len(second) == len(unique_keys)
    if not are_equal and cross_pair_count <= math.sqrt(max_tie_counts.prod()):
        return None

    shared_count = cross_pair_count - math.sqrt(tie_counts.prod())
    true_fraction = min(shared_count / np.sqrt(counts[0] * counts[1]).sum(), 1.0)
    overlap = shared_count / math.sqrt(first.weight_moments[0].sum() * second.weight_moments[0].sum())
    if not is_coordinated:
        overlap /= math.sqrt(first.sampling_fraction * second.sampling_fraction)
    return EventMatch(axis_indices, is_coordinated, true_fraction, min(overlap, 1.0))
