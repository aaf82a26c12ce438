"""Sums of weights over a sample. They are additive, so they do not depend on how the sample is split into chunks."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Self

import numpy as np

from ..numerics.binning import add_to_grid
from ..numerics.grid import Grid
from ..numerics.regridding import compute_marginal_sums, rebin_sums, smooth_by_variance
from ..utils.garbage_collection import track_allocation
from ..utils.threads import consume_in_background
from .bottom_k import BottomKSample
from .chunks import Chunk

FOLD_COUNT = 5

COARSE_GRID_NODE_COUNT = 40
"""With fewer nodes on every axis, a kernel spans so few that the smoothing by linear binning lowers its variance."""

_LINEAR_BINNING_VARIANCE = 1 / 6
"""The variance that linear binning adds to a coordinate, in squared node spacings."""

_EVENTS_PER_WEIGHT_ESTIMATE = 100
"""The number of neighboring events from which an Asimov sample takes the local distribution of weights."""


@dataclass(frozen=True)
class SampleTotals:
    """Scalar statistics of the weights of a sample.

    Attributes:
        event_count: The number of events.
        sumw: The sum of weights.
        sumw2: The sum of squared weights, or of the events' variances if they have those.
        negative_sumw: The absolute value of the sum of negative weights.
        max_weight: The largest absolute weight.
        subsampling_factor: The effective event count of the full sample over that of the subsample summed here.
    """

    event_count: int = 0
    sumw: float = 0.0
    sumw2: float = 0.0
    negative_sumw: float = 0.0
    max_weight: float = 0.0
    subsampling_factor: float = 1.0

    @classmethod
    def from_chunk(cls, chunk: Chunk) -> SampleTotals:
        event_count = len(chunk)
        if chunk.weights is None:
            return cls(event_count, sumw=float(event_count), sumw2=float(event_count), max_weight=1.0)
        abs_weights = np.abs(chunk.weights)
        sumw = float(chunk.weights.sum())
        negative_sumw = (float(abs_weights.sum()) - sumw) / 2
        if chunk.variances is None:
            variances = abs_weights**2
            max_weight = abs_weights.max(initial=0)
        else:
            # An event may represent several, each of weight variance / |weight|, but at most sqrt(variance).
            variances = chunk.variances
            max_weight = (variances / np.maximum(abs_weights, variances**0.5 + 1e-300)).max()
        return cls(event_count, sumw, float(variances.sum()), negative_sumw, float(max_weight))

    def __add__(self, other: SampleTotals) -> SampleTotals:
        sumw2 = self.sumw2 + other.sumw2
        full_sumw2 = self.sumw2 / self.subsampling_factor + other.sumw2 / other.subsampling_factor
        return SampleTotals(
            self.event_count + other.event_count,
            self.sumw + other.sumw,
            sumw2,
            self.negative_sumw + other.negative_sumw,
            max(self.max_weight, other.max_weight),
            sumw2 / full_sumw2 if full_sumw2 else 1.0,
        )

    @property
    def effective_event_count(self) -> float:
        """Kish's effective sample size."""
        return self.sumw**2 / self.sumw2

    def require_positive_sumw(self) -> None:
        """Raise ValueError unless `sumw` exceeds the round-off, of either sign, of weights that cancel."""
        if not self.sumw > 1e-9 * np.sqrt(self.sumw2):
            raise ValueError(
                f"The sum of the weights in the phase space is {self.sumw:.3g}, but a density needs a positive sum."
            )


@dataclass(frozen=True, eq=False)
class BinnedSample:
    """A sample that is linearly binned on a grid, separately for each cross-validation fold.

    Attributes:
        grid: The nodes.
        fold_sumw: The sums of weights, of shape (FOLD_COUNT, *grid.shape).
        fold_sumw2: The sums of squared weights. For unweighted events it is the same array object as `fold_sumw`.
        totals: The statistics of the full sample.
        subsample: Some of the events as they were read. A replica keeps them, and an older file has none.
    """

    grid: Grid
    fold_sumw: np.ndarray
    fold_sumw2: np.ndarray
    totals: SampleTotals
    subsample: BottomKSample | None = field(default=None, kw_only=True)

    def __post_init__(self) -> None:
        expected_shape = (FOLD_COUNT, *self.grid.shape)
        if not self.fold_sumw.shape == self.fold_sumw2.shape == expected_shape:
            raise ValueError(
                f"Sums of shapes {self.fold_sumw.shape} and {self.fold_sumw2.shape} do not belong on a grid of "
                f"{self.grid.shape} nodes, which needs shape {expected_shape}."
            )
        track_allocation(self, self.fold_sumw.nbytes)

    @staticmethod
    def from_chunks(chunks: Iterable[Chunk], grid: Grid) -> BinnedSample:
        """Return the events of `chunks` binned on `grid`. A chunk is binned while the next one is being read."""
        fold_sumw = np.zeros((FOLD_COUNT, *grid.shape))
        fold_sumw2 = fold_sumw  # shared until the first weighted chunk
        totals = SampleTotals()

        def add_chunk(chunk: Chunk) -> None:
            nonlocal fold_sumw2, totals
            folds = chunk.assign_folds(grid.axes, FOLD_COUNT)
            if chunk.weights is not None and fold_sumw2 is fold_sumw:
                fold_sumw2 = fold_sumw.copy()
            for points in chunk.symmetric_points:
                add_to_grid(fold_sumw, grid, points, chunk.get_point_weights(), folds)
                if fold_sumw2 is not fold_sumw:
                    add_to_grid(fold_sumw2, grid, points, chunk.get_point_weights(power=2), folds)
            totals += SampleTotals.from_chunk(chunk)

        consume_in_background(chunks, add_chunk)
        return BinnedSample(grid, fold_sumw, fold_sumw2, totals)

    def __add__(self, other: Self) -> Self:
        fold_sumw = self.fold_sumw + other.fold_sumw
        are_unweighted = self._is_unweighted and other._is_unweighted
        fold_sumw2 = fold_sumw if are_unweighted else self.fold_sumw2 + other.fold_sumw2
        return replace(self, fold_sumw=fold_sumw, fold_sumw2=fold_sumw2, totals=self.totals + other.totals)

    @property
    def _is_unweighted(self) -> bool:
        return self.fold_sumw2 is self.fold_sumw

    @cached_property
    def _occupied_indices(self) -> np.ndarray:
        """The flat indices into `fold_sumw2` of the nodes that hold events."""
        return np.flatnonzero(self.fold_sumw2 > 1e-30 * self.totals.sumw2)

    @cached_property
    def sumw(self) -> np.ndarray:
        """The sum of weights over all folds, of shape `grid.shape`."""
        return self.fold_sumw.sum(axis=0)

    @cached_property
    def sumw2(self) -> np.ndarray:
        """The sum of squared weights over all folds, of shape `grid.shape`."""
        return self.sumw if self._is_unweighted else self.fold_sumw2.sum(axis=0)

    @property
    def fold_residuals(self) -> np.ndarray:
        """`fold_sumw` minus its mean over folds: pure noise, correlated between samples only if they share events."""
        return self.fold_sumw - self.sumw / FOLD_COUNT

    def compute_percentiles(self) -> dict[str, np.ndarray]:
        """Return, for each variable, the approximate percentiles 0 to 100 of the marginal of `sumw2`."""
        percentiles = {}
        for axis_index, (name, nodes) in enumerate(self.grid.nodes.items()):
            marginal = compute_marginal_sums(self.sumw2, axis_index)
            cumulative = np.r_[0, np.cumsum(marginal[1:] + marginal[:-1])]
            percentiles[name] = np.interp(np.linspace(0, cumulative[-1], 101), cumulative, nodes)
        return percentiles

    def to_binned(self, grid: Grid) -> BinnedSample:
        """Return the sample rebinned on `grid`, which has the same axes and fewer nodes."""
        if grid == self.grid:
            return self
        fold_sumw = rebin_sums(self.fold_sumw, grid.shape)
        fold_sumw2 = fold_sumw if self._is_unweighted else rebin_sums(self.fold_sumw2, grid.shape)
        return BinnedSample(grid, fold_sumw, fold_sumw2, self.totals, subsample=self.subsample)

    def with_sums(self, fold_sumw: np.ndarray, fold_sumw2: np.ndarray) -> Self:
        """Return a sample with the given sums, whose totals assume the same distribution of weights as this one."""
        sumw2 = float(fold_sumw2.sum())
        size_ratio = sumw2 / self.totals.sumw2 if self.totals.sumw2 else 0.0
        totals = replace(
            self.totals,
            event_count=round(self.totals.event_count * size_ratio),
            sumw=float(fold_sumw.sum()),
            sumw2=sumw2,
            negative_sumw=self.totals.negative_sumw * size_ratio,
        )
        return replace(self, fold_sumw=fold_sumw, fold_sumw2=fold_sumw2, totals=totals)

    def scale_variance(self, factor: float) -> Self:
        """Return the sample with its variance times `factor`, as if each event occurred `factor` times in it."""
        if factor == 1:
            return self
        totals = replace(self.totals, sumw2=self.totals.sumw2 * factor, max_weight=self.totals.max_weight * factor)
        return replace(self, fold_sumw2=self.fold_sumw2 * factor, totals=totals)

    def drop_fold(self, fold: int) -> Self:
        """Return the sample with the sums of the fold with index `fold` set to 0."""
        mask = (np.arange(FOLD_COUNT) != fold).reshape(-1, *[1] * len(self.grid.shape))
        return self.with_sums(self.fold_sumw * mask, self.fold_sumw2 * mask)

    def resample(self, rng: np.random.Generator) -> Self:
        """Return a Poisson bootstrap replica, whose sum over any range of nodes has the correct mean and variance.

        Each node is modeled as positive and negative events of one absolute weight.
        """
        occupied = self._occupied_indices
        sumw = self.fold_sumw.ravel()[occupied]
        sumw2 = self.fold_sumw2.ravel()[occupied]
        abs_weight = sumw2 / np.maximum(np.abs(sumw), sumw2 / self.totals.max_weight)
        positive_counts = rng.poisson(np.maximum(sumw2 / abs_weight + sumw, 0) / (2 * abs_weight))
        negative_counts = rng.poisson(np.maximum(sumw2 / abs_weight - sumw, 0) / (2 * abs_weight))

        fold_sumw = np.zeros(self.fold_sumw.shape)
        fold_sumw2 = np.zeros(self.fold_sumw.shape)
        fold_sumw.ravel()[occupied] = abs_weight * (positive_counts - negative_counts)
        fold_sumw2.ravel()[occupied] = abs_weight**2 * (positive_counts + negative_counts)
        if max(self.grid.shape) < COARSE_GRID_NODE_COUNT:
            # Linear binning correlates adjacent nodes, whereas the draws above are independent.
            for replica, original in zip(fold_sumw, self.fold_sumw, strict=True):
                replica[...] = original + smooth_by_variance(replica - original, _LINEAR_BINNING_VARIANCE)
        return self.with_sums(fold_sumw, fold_sumw2)

    def make_asimov_sample(self, node_integrals: np.ndarray) -> Self:
        """Return the expected sums of a sample with this one's size and weights, from another density.

        `node_integrals`, of shape `grid.shape`, are that density's, with any normalization.
        """
        sumw = node_integrals * (self.totals.sumw / node_integrals.sum())
        sumw2 = self._estimate_expected_sumw2(node_integrals, sumw)
        sumw2 = sumw2 * (self.totals.sumw2 / sumw2.sum())
        return replace(self, fold_sumw=_split_over_folds(sumw), fold_sumw2=_split_over_folds(sumw2))

    def _estimate_expected_sumw2(self, node_integrals: np.ndarray, expected_sumw: np.ndarray) -> np.ndarray:
        """Return, up to a factor, the `sumw2` that goes with `expected_sumw` given this sample's local weights."""
        from scipy.ndimage import gaussian_filter

        totals = self.totals
        window_node_count = _EVENTS_PER_WEIGHT_ESTIMATE * np.count_nonzero(node_integrals) / totals.event_count
        width = window_node_count ** (1 / node_integrals.ndim) / 3
        local_sumw2 = gaussian_filter(self.sumw2, width, mode="constant")
        if totals.negative_sumw:
            # With signed weights the variance is not proportional to the density.
            return np.maximum(local_sumw2 * (node_integrals > 0), expected_sumw * totals.sumw / totals.event_count)
        local_sumw = gaussian_filter(self.sumw, width, mode="constant")
        prior_sumw = 1e-3 * local_sumw.mean()  # empty areas get the global ratio sumw2 / sumw
        return expected_sumw * (local_sumw2 + prior_sumw * totals.sumw2 / totals.sumw) / (local_sumw + prior_sumw)


def _split_over_folds(sums: np.ndarray) -> np.ndarray:
    """Return `sums` divided equally between the folds, of shape (FOLD_COUNT, *sums.shape)."""
    return np.repeat(sums[None] / FOLD_COUNT, FOLD_COUNT, axis=0)
