"""Detection of samples whose sum of weights is significantly negative in a part of the region."""

from __future__ import annotations

import numpy as np

from ..data.binned_sample import BinnedSample
from ..numerics.floor import warn_if_negative
from ..numerics.regridding import coarsen_grid

# Nodes per axis, by number of dimensions: few enough that each node holds many events.
_COARSE_NODE_COUNTS = {1: 33, 2: 13}
_COARSE_NODE_COUNT_HIGH_DIM = 5
_MIN_SIGNIFICANCE = 3.5  # standard deviations below 0


def warn_if_sums_negative(sample: BinnedSample, estimate_negative_fraction: float, hint: str) -> None:
    """Warn if the estimate or `sample` has a large negative fraction.

    The sample is tested too, because a wide kernel or a positive model hides negative sums of weights.
    """
    warn_if_negative(max(_compute_negative_fraction(sample), estimate_negative_fraction), hint)


def _compute_negative_fraction(sample: BinnedSample) -> float:
    """Return the fraction of the total weight in negative nodes of a coarse grid, or 0 if none is significant."""
    if not sample.totals.negative_sumw:
        return 0.0
    node_count = _COARSE_NODE_COUNTS.get(len(sample.grid.shape), _COARSE_NODE_COUNT_HIGH_DIM)
    coarse_sample = sample.to_binned(coarsen_grid(sample.grid, node_count))
    sumw = coarse_sample.sumw
    std = np.sqrt(coarse_sample.sumw2)
    if not np.any(sumw < -_MIN_SIGNIFICANCE * std):
        return 0.0
    return -float(sumw[sumw < -std].sum()) / sample.totals.sumw
