"""The intervals and the pulls of bins with few, weighted or no events.

A bin's sum of absolute weights, divided by a typical weight, is treated as a Poisson count. That is exact for equal
weights, and has the right mean and variance for any others. Negative weights shift the count and its expectation alike.
"""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np
import scipy

_MIN_EVENTS_FOR_SCALE = 20


@dataclass(frozen=True, eq=False)
class BinContents:
    """For each bin the sum of weights, the sum of absolute weights, and the typical weight `scales`."""

    sumw: np.ndarray
    absolute_sumw: np.ndarray
    scales: np.ndarray

    @classmethod
    def from_events(cls, values: np.ndarray, weights: np.ndarray, edges: np.ndarray) -> BinContents:
        """Return the contents within `edges`. A bin with few events shares its scale with its neighbors."""
        terms = (weights, np.abs(weights), weights**2, 1.0 * (weights != 0))
        sums = np.array([np.histogram(values, edges, weights=term)[0] for term in terms])
        cumulative_sums = np.pad(sums.cumsum(axis=1), ((0, 0), (1, 0)))
        bin_count = len(edges) - 1
        pooled_sums = sums.copy()
        for radius in range(1, bin_count):
            sparse_bins = np.flatnonzero(pooled_sums[3] < _MIN_EVENTS_FOR_SCALE)
            starts, stops = np.clip([sparse_bins - radius, sparse_bins + radius + 1], 0, bin_count)
            pooled_sums[:, sparse_bins] = cumulative_sums[:, stops] - cumulative_sums[:, starts]
        scales = np.divide(pooled_sums[2], pooled_sums[1], out=np.ones(bin_count), where=pooled_sums[1] > 0)
        return cls(sums[0], sums[1], scales)

    def compute_errors(self) -> np.ndarray:
        """Return the distances to the ends of the central 68% Poisson interval (Garwood's), of shape (2, bins)."""
        counts = self.absolute_sumw / self.scales
        tail = scipy.special.ndtr(-1)
        lower = np.where(counts > 0, scipy.special.gammaincinv(counts, tail), 0)
        upper = scipy.special.gammainccinv(counts + 1, tail)
        return self.scales * np.array([counts - lower, upper - counts])

    def compute_pulls(self, expected: np.ndarray) -> np.ndarray:
        """Return the Gaussian quantile of each bin's mid-p-value. It is infinite for an impossible event."""
        counts = self.absolute_sumw / self.scales
        means = np.maximum(expected + self.absolute_sumw - self.sumw, 0) / self.scales
        below = np.where(counts > 0, scipy.special.gammaincc(counts, means), 0)
        not_below = np.where(counts > 0, scipy.special.gammainc(counts, means), 1)
        lower_tail = (below + scipy.special.gammaincc(counts + 1, means)) / 2
        upper_tail = (not_below + scipy.special.gammainc(counts + 1, means)) / 2
        signs = np.sign(lower_tail - upper_tail)
        magnitudes = -scipy.special.ndtri(np.minimum(lower_tail, upper_tail))
        # Where a tail underflows, the root of the deviance is as accurate.
        return signs * np.where(
            np.isfinite(magnitudes), magnitudes, np.sqrt(2 * scipy.special.kl_div(counts, means).clip(0))
        )
