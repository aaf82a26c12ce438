"""The two binned samples of an efficiency or a ratio, as a pooled sample that is split into two classes."""

from __future__ import annotations

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from ..data.binned_sample import BinnedSample
from ..numerics.grid import Grid
from ..numerics.regridding import compute_marginal_sums

# A window has this standard deviation, as a fraction of the sample's extent, or more if it would hold fewer events.
_MIN_WINDOW_STD = 0.04
_EVENTS_PER_WINDOW = 100
_NODES_PER_WINDOW_STD = 4
# Along an axis, a sample extends over twice the interval between these quantiles.
_EXTENT_QUANTILES = np.array([0.05, 0.95])


@dataclass(frozen=True, eq=False)
class SamplePair:
    """A `numerator` and a `denominator` on one grid. Both are noisy, and may have weights of either sign.

    Attributes:
        is_subset: Whether the numerator is the passed part of the denominator. The estimate is then the probability of
            the class `passed` in the `pooled` sample, and otherwise its odds.
        is_ratio: Whether the estimate is a ratio of densities, which serves to reweight the denominator.
        prior_factor: The factor on the odds where the denominator has no information.
    """

    numerator: BinnedSample
    denominator: BinnedSample
    is_subset: bool
    is_ratio: bool
    prior_factor: float = 1.0

    @property
    def grid(self) -> Grid:
        return self.numerator.grid

    @cached_property
    def passed(self) -> BinnedSample:
        """The numerator, on the scale of `pooled`."""
        return self.numerator if self.is_subset else _scale_to_effective_events(self.numerator)

    @cached_property
    def pooled(self) -> BinnedSample:
        """The events of both classes."""
        return self.denominator if self.is_subset else self.passed + _scale_to_effective_events(self.denominator)

    @property
    def passed_fraction(self) -> float:
        """The fraction of the pooled sum of weights that has passed, strictly between 0 and 1."""
        return float(np.clip(self.passed.totals.sumw / self.pooled.totals.sumw, 1e-12, 1 - 1e-9))

    def compute_residual_variance(self, relative_values: np.ndarray) -> np.ndarray:
        """Return the variance of the numerator's `fold_sumw` about the denominator's times a fitted function.

        That function is proportional to the node values `relative_values`.
        """
        numerator, denominator = self.numerator, self.denominator
        values = relative_values * (numerator.totals.sumw / np.sum(relative_values * denominator.sumw))
        if not self.is_subset:
            return numerator.fold_sumw2 + values**2 * denominator.fold_sumw2
        failed_sumw2 = np.abs(denominator.fold_sumw2 - numerator.fold_sumw2)
        return (1 - values) ** 2 * numerator.fold_sumw2 + values**2 * failed_sumw2


def compute_window_stds(sample: BinnedSample) -> np.ndarray:
    """Return the widths of a Gaussian window, as fractions of the axes, in which sums over `sample` are stable."""
    dimensions = len(sample.grid.axes)
    volume_fraction = _EVENTS_PER_WINDOW / sample.totals.effective_event_count
    relative_std = np.clip(volume_fraction ** (1 / dimensions) / np.sqrt(2 * np.pi), _MIN_WINDOW_STD, 0.5)
    return relative_std * np.array([_compute_extent(sample, axis_index) for axis_index in range(dimensions)])


def _compute_extent(sample: BinnedSample, axis_index: int) -> float:
    """Return the fraction of the nodes along an axis over which `sample` extends."""
    cumulative = np.maximum.accumulate(np.cumsum(compute_marginal_sums(sample.sumw, axis_index)))
    first, last = np.searchsorted(cumulative, _EXTENT_QUANTILES * sample.totals.sumw)
    return min(2 * (last + 1 - first) / len(cumulative), 1.0)


def compute_coarse_shape(grid: Grid, window_stds: np.ndarray) -> tuple[int, ...]:
    """Return the shape of a grid that resolves a window of `window_stds`, and is no finer than `grid`."""
    return tuple(np.minimum(grid.shape, np.rint(_NODES_PER_WINDOW_STD / window_stds)).astype(int).tolist())


def smooth_locally(values: np.ndarray, grid: Grid, window_stds: np.ndarray) -> np.ndarray:
    """Return the local mean of `values`, which span the axes of `grid`, in a Gaussian window."""
    from scipy.ndimage import gaussian_filter

    modes = ["wrap" if axis.periodic else "reflect" for axis in grid.axes]
    return gaussian_filter(values, window_stds * np.array(values.shape), mode=modes)


def _scale_to_effective_events(sample: BinnedSample) -> BinnedSample:
    """Return `sample` with weights whose sum equals its variance, as for unweighted events."""
    totals = sample.totals
    scale = totals.sumw / totals.sumw2
    scaled_totals = replace(
        totals,
        sumw=totals.sumw * scale,
        sumw2=totals.sumw2 * scale**2,
        negative_sumw=totals.negative_sumw * scale,
        max_weight=totals.max_weight * scale,
    )
    if scale == 1:
        return BinnedSample(sample.grid, sample.fold_sumw, sample.fold_sumw2, totals)
    return BinnedSample(sample.grid, sample.fold_sumw * scale, sample.fold_sumw2 * scale**2, scaled_totals)
