"""The smoothed ratio of two binned samples that turn out to be the same events with other weights."""

from __future__ import annotations

from dataclasses import dataclass, field, replace
from typing import NamedTuple

import numpy as np

from ...data.binned_sample import FOLD_COUNT, BinnedSample
from ...data.bottom_k import BottomKSample
from ...data.chunks import Chunk
from ...data.selection import add_mirror_images
from ...data.varied_sums import VariedSums
from ...geometry.region import Region
from ...numerics.arrays import Array
from ...numerics.grid import Grid
from ...numerics.interpolation import LinearGridInterpolator
from ...utils.cache import LRUCache
from ..exposure import Exposure
from ..normalization import BaseDensity
from .regression import fit_weight_ratios

_MIN_WEIGHT_CHANGE = 1e-9
_MAX_RELATIVE_VARIANCE = 0.5  # Poisson bootstrap weights have 1


class SampleRatio(NamedTuple):
    """The ratio of two densities at the nodes of the nominal sample's grid.

    It `is_precise` if its input has clearly less variance than the nominal sample itself.
    """

    values: np.ndarray
    is_precise: bool


@dataclass(frozen=True, eq=False)
class ReweightedExposure(Exposure):
    """The volume times `ratio`. The method then smooths the sample over `ratio`, and multiplies the result by it."""

    ratio: LinearGridInterpolator
    _cache: LRUCache = field(default_factory=lambda: LRUCache(2), init=False, repr=False)

    @classmethod
    def from_exposure(cls, exposure: Exposure, grid: Grid, ratio: np.ndarray) -> ReweightedExposure:
        """Return `exposure`, which may be reweighted already, times the values `ratio` at the nodes of `grid`."""
        if isinstance(exposure, ReweightedExposure):
            ratio = ratio * exposure._get_node_values(grid)
        return cls(exposure.region, LinearGridInterpolator(grid, ratio))

    def _get_node_values(self, grid: Grid) -> np.ndarray:
        return self._cache.get_or_compute(grid, lambda: self.ratio(grid.make_node_columns()).reshape(grid.shape))

    def compute_by_fold(self, sample: BinnedSample) -> np.ndarray:
        return super().compute_by_fold(sample) * self._get_node_values(sample.grid)

    def normalize_estimate(self, values: Array, sample: BinnedSample, base: BaseDensity) -> Array:
        return super().normalize_estimate(values, sample, base) * self._get_node_values(sample.grid)


def estimate_sample_ratio(nominal: BinnedSample, varied: BinnedSample, region: Region) -> SampleRatio | None:
    """Return the ratio of `varied` to `nominal`, or None unless they have the same events, weighted differently."""
    events, varied_events = nominal.subsample, varied.subsample
    if events is None or varied_events is None or not _is_reweighted(events, varied_events):
        return None
    sampling_fraction = events.sampling_fraction
    if sampling_fraction < 1 and nominal.grid == varied.grid:
        sums, sampling_fraction = _sum_nodes(nominal, varied, region), 1
    else:
        sums = _sum_events(events, varied_events, region)
    if not (sums.fold_sumw.sum() > 0 and sums.varied_fold_sumw.sum() > 0):
        return None
    fit = fit_weight_ratios(sums)
    is_precise = fit.noise_variances[0] / sampling_fraction < _MAX_RELATIVE_VARIANCE
    return SampleRatio(fit.evaluate_on_grid(nominal.grid.unit_nodes)[0], is_precise)


def reweight_sample(nominal: BinnedSample, ratio: np.ndarray, varied: BinnedSample) -> BinnedSample:
    """Return `nominal` with its weights times the node values `ratio`, scaled to the sum of weights of `varied`."""
    factors = ratio * (varied.totals.sumw / np.vdot(nominal.sumw, ratio))
    sums = {"fold_sumw": nominal.fold_sumw * factors, "fold_sumw2": nominal.fold_sumw2 * factors**2}
    return replace(nominal, totals=varied.totals, subsample=varied.subsample, **sums)


def _is_reweighted(events: BottomKSample, varied: BottomKSample) -> bool:
    counts, weights, _ = events.weight_moments
    varied_counts, varied_weights, _ = varied.weight_moments
    if not (np.array_equal(events.event_hashes, varied.event_hashes) and np.array_equal(counts, varied_counts)):
        return False
    changes = varied_weights - weights * (weights @ varied_weights) / (weights @ weights)
    return bool(np.linalg.norm(changes) > _MIN_WEIGHT_CHANGE * np.linalg.norm(varied_weights))


def _sum_events(events: BottomKSample, varied: BottomKSample, region: Region) -> VariedSums:
    folds = (events.priorities % np.uint64(FOLD_COUNT)).astype(np.uint32)
    chunk = Chunk(events.points, events.weight_moments[1], fixed_folds=folds, varied_weights=varied.weight_moments[1:2])
    return VariedSums.from_chunk(add_mirror_images(chunk, region), region.axes)


def _sum_nodes(nominal: BinnedSample, varied: BinnedSample, region: Region) -> VariedSums:
    """Return the sums of two samples on one grid. Each node of each fold stands for its part of the events."""
    variances = nominal.fold_sumw2 / nominal.fold_sumw2.sum() + varied.fold_sumw2 / varied.fold_sumw2.sum()
    rows = folds, *node_indices = np.nonzero(variances > 0)
    points = np.array(
        [nodes[indices] for nodes, indices in zip(nominal.grid.nodes.values(), node_indices, strict=True)]
    )
    counts = variances[rows] * nominal.totals.event_count / 2
    moments = np.array([counts, nominal.fold_sumw[rows], nominal.fold_sumw2[rows]])
    return VariedSums.from_points(region.axes, points, folds, moments, varied.fold_sumw[rows][None])
