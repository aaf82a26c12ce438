"""The cross-validated squared error, by which bandwidths, polynomial degrees and model sizes are selected."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

_SIGNIFICANCE_IN_STD = 2


@dataclass(frozen=True, eq=False)
class HeldOutFolds:
    """The validation data of all folds, at grid nodes or in cells."""

    sumw: np.ndarray
    """The sums of weights, as (folds, *nodes). Each fold sums to about 1."""
    node_integrals: np.ndarray
    """The sums that an estimate of 1 predicts, for each fold or for all. They sum to about 1 too."""
    importance: np.ndarray | float = 1.0
    """The weight of each node in the squared error."""

    def compute_score(self, estimates: np.ndarray) -> float:
        """Return the integral of (estimate - truth)^2, up to a constant, averaged over the first folds.

        `estimates[k]` was fitted without fold k. The score is linear in `sumw`, so it holds for signed weights too.
        """
        fold_count = len(estimates)
        held_out_sumw = self.sumw[:fold_count]
        total = np.sum(self.importance * estimates * (estimates * self.node_integrals - 2 * held_out_sumw))
        return float(total) / fold_count

    def is_significantly_better(self, estimates: np.ndarray, baseline: np.ndarray, variances: np.ndarray) -> bool:
        """Return whether `estimates` score lower than `baseline` by two standard deviations.

        `variances` are those of `sumw`.
        """
        variance = np.sum(variances * (self.importance * (estimates - baseline)) ** 2)
        difference_std = 2 * np.sqrt(variance) / len(estimates)
        threshold = self.compute_score(baseline) - _SIGNIFICANCE_IN_STD * difference_std
        return bool(self.compute_score(estimates) < threshold)


def split_folds(fold_sums: np.ndarray, total: float) -> tuple[np.ndarray, np.ndarray]:
    """Return the held-out sums of each fold, and the training sums of all other folds, both as (folds, ...).

    Both are scaled so that a sample whose folds add up to `total` gives about 1.
    """
    fold_count = len(fold_sums)
    held_out = fold_sums * (fold_count / total)
    training = (held_out.sum(axis=0) - held_out) / (fold_count - 1)
    return held_out, training
