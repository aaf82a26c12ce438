"""The upper limit of a ratio of densities, which keeps it bounded where the reference sample ends."""

from __future__ import annotations

import numpy as np

from ..data.binned_sample import BinnedSample
from ..numerics.regridding import compute_marginal_sums

_CAP_FACTOR = 2.0
_TAIL_EVENT_COUNT = 10
_INTERIOR_EVENT_COUNT = 2
_MAX_EVENT_FRACTION = 0.1  # of the reference sample, in place of an event count if that is smaller
_MIN_TAIL_FRACTION = 0.01


def compute_ratio_cap(ratios: np.ndarray, reference: BinnedSample) -> float:
    """Return twice the node value of `ratios` that ten effective `reference` events exceed.

    In the interior of the sample two events suffice, so that a narrow peak over a small sample is kept.
    """
    max_event_count = _MAX_EVENT_FRACTION * reference.totals.effective_event_count
    level = _find_supported_level(ratios, reference.sumw, reference.sumw2, min(_TAIL_EVENT_COUNT, max_event_count))
    is_interior = _find_interior_nodes(reference)
    interior_level = _find_supported_level(
        ratios[is_interior],
        reference.sumw[is_interior],
        reference.sumw2[is_interior],
        min(_INTERIOR_EVENT_COUNT, max_event_count),
    )
    return _CAP_FACTOR * max(level, interior_level)


def _find_supported_level(ratios: np.ndarray, sumw: np.ndarray, sumw2: np.ndarray, event_count: float) -> float:
    """Return the highest of `ratios` that `event_count` effective events reach, or 0 if there are fewer."""
    order = np.argsort(-ratios, axis=None)
    cumulative_sumw = np.maximum(np.cumsum(sumw.ravel()[order]), 0)
    is_supported = cumulative_sumw**2 > event_count * np.cumsum(sumw2.ravel()[order])
    return float(ratios.ravel()[order[is_supported.argmax()]]) if is_supported.any() else 0.0


def _find_interior_nodes(reference: BinnedSample) -> np.ndarray:
    """Return a mask of the nodes that lie in no tail of any marginal of `reference`."""
    totals = reference.totals
    tail_sumw = totals.sumw * max(_MIN_TAIL_FRACTION, _TAIL_EVENT_COUNT / totals.effective_event_count)
    is_interior = np.ones((), bool)
    for axis_index in range(len(reference.grid.axes)):
        marginal = compute_marginal_sums(reference.sumw, axis_index)
        is_central = (np.cumsum(marginal) > tail_sumw) & (np.cumsum(marginal[::-1])[::-1] > tail_sumw)
        is_interior = np.logical_and.outer(is_interior, is_central)
    return is_interior
