"""The input of model selection, in constant memory: all events binned on a fixed grid, plus a subsample of events."""

from __future__ import annotations

from collections.abc import Callable, Iterable
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from ..geometry.region import Region
from ..numerics.grid import Grid
from ..numerics.interpolation import LinearGridInterpolator
from ..numerics.regridding import coarsen_grid
from .binned_sample import BinnedSample, SampleTotals
from .bottom_k import BottomKAccumulator, BottomKSample
from .chunks import Chunk
from .dequantization import make_independent_events
from .event_sample import EventSample
from .selection import add_mirror_images

_RAKING_EVENTS_PER_NODE = 50
_RAKING_MIN_NODE_COUNT = 3
_RAKING_ITERATIONS = 4

_SPIKE_COUNT_RATIO = 100
"""A point is a spike if it has this many times the median number of duplicates."""

_MISSING_SPIKE_SIGNIFICANCE = 10.0
"""The deficit of the subsample at a node, in standard deviations, that indicates a spike missing from it."""

_MIN_UNIQUE_VALUES_PER_NODE = 20
"""With fewer, the values of a variable alias with the nodes of the fixed grid."""


@dataclass(frozen=True, eq=False)
class PartialSketch:
    """The additive state from which a `SampleSketch` is built, for one or more partitions of a sample."""

    binned_sample: BinnedSample
    bottom_k: BottomKSample

    @classmethod
    def from_chunks(
        cls, chunks: Iterable[Chunk], grid: Grid, bin_chunks: Callable[..., BinnedSample], capacity: int | None = None
    ) -> PartialSketch:
        """Return `bin_chunks(chunks, grid)` and the bottom-k sample of `chunks`, from one pass over them."""
        accumulator = BottomKAccumulator(len(grid.axes), capacity)

        def record_chunk(chunk: Chunk) -> Chunk:
            accumulator.add_chunk(chunk)
            return chunk

        binned_sample = bin_chunks(map(record_chunk, chunks), grid)
        return cls(binned_sample, accumulator.flush())

    def __add__(self, other: PartialSketch) -> PartialSketch:
        return PartialSketch(self.binned_sample + other.binned_sample, self.bottom_k.merge(other.bottom_k))


@dataclass(frozen=True, eq=False)
class SampleSketch:
    """A sample of any size as independent events, which can be binned on any grid.

    Attributes:
        region: The region that contains the events.
        raw_sample: All events on a fixed grid, with no correction for duplicates or groups.
        bottom_k: The unique events, or a subsample of them.
    """

    region: Region
    raw_sample: BinnedSample
    bottom_k: BottomKSample

    @cached_property
    def binned_sample(self) -> BinnedSample:
        """`raw_sample`, with its variance corrected for duplicates and groups."""
        return self.raw_sample.scale_variance(self._variance_inflation)

    @property
    def totals(self) -> SampleTotals:
        return self.binned_sample.totals

    @cached_property
    def event_sample(self) -> EventSample:
        """The independent events. A subsample is reweighted to agree with `raw_sample` at large scales."""
        if self.bottom_k.sampling_fraction == 1 or self._has_aliasing:
            return self._independent_events
        return _reweight_by_raking(self._independent_events, self.raw_sample)

    def to_binned(self, grid: Grid) -> BinnedSample:
        """Return the sample on `grid`: rebinned from all events if possible, and else binned from `event_sample`."""
        is_subsampled = self.bottom_k.sampling_fraction < 1
        if is_subsampled and grid.axes == self.raw_sample.grid.axes and not self._has_aliasing:
            return self.binned_sample.to_binned(grid)
        sample = self.event_sample.to_binned(grid)
        subsampling_factor = self.totals.effective_event_count / sample.totals.effective_event_count
        totals = replace(sample.totals, subsampling_factor=subsampling_factor)
        return replace(sample, totals=totals, subsample=self.raw_sample.subsample)

    def match_threshold(self, other: SampleSketch) -> SampleSketch:
        """Return this sketch without the events above the threshold of `other`, so that a subset stays a subset."""
        threshold = other.bottom_k.threshold
        if self.bottom_k.threshold <= threshold:
            return self
        return replace(self, bottom_k=self.bottom_k.select_below(threshold))

    @cached_property
    def _upweighted_subsample(self) -> BottomKSample:
        """`bottom_k`, with weights that represent the full sample, and with the spikes that it lacks."""
        subsample = self.bottom_k
        if subsample.sampling_fraction == 1 or not len(subsample):
            return subsample
        counts = subsample.weight_moments[0]
        is_spike = counts > _SPIKE_COUNT_RATIO * np.median(counts)
        weight_scales = np.where(is_spike, 1, 1 / subsample.sampling_fraction)
        weight_moments = subsample.weight_moments * weight_scales ** np.arange(3)[:, None]
        upweighted = replace(subsample, weight_moments=weight_moments)
        spikes = _find_missing_spikes(upweighted, self.raw_sample, self.region)
        return replace(upweighted, capacity=None).merge(spikes) if len(spikes) else upweighted

    @cached_property
    def _independent_events(self) -> EventSample:
        subsample = replace(self._upweighted_subsample, capacity=self.bottom_k.capacity)
        return make_independent_events(subsample, self.region)

    @cached_property
    def _variance_inflation(self) -> float:
        """The factor by which duplicates and groups raise the variance."""
        if not self.bottom_k.is_grouped and len(self._independent_events.chunk) != len(self._upweighted_subsample):
            return 1.0  # the equal events are coincidences of discrete values, and so independent
        return self._independent_events.totals.sumw2 / float(self._upweighted_subsample.weight_moments[2].sum())

    @cached_property
    def _has_aliasing(self) -> bool:
        """Whether a variable has so few unique values that they leave a comb pattern in `raw_sample`."""
        return any(
            len(np.unique(column)) < _MIN_UNIQUE_VALUES_PER_NODE * node_count
            for column, node_count in zip(self.bottom_k.points, self.raw_sample.grid.shape, strict=True)
        )


def _find_missing_spikes(subsample: BottomKSample, full_sample: BinnedSample, region: Region) -> BottomKSample:
    """Return one event for each cluster of nodes where `full_sample` far exceeds the upweighted `subsample`.

    A point with very many duplicates is no more likely to be in the subsample than any other point.
    """
    from scipy import ndimage

    grid = full_sample.grid
    totals = full_sample.totals
    _, sumw, sumw2 = subsample.weight_moments
    chunk = add_mirror_images(Chunk(subsample.points, sumw, variances=sumw2), region)
    binned_subsample = EventSample(grid.axes, chunk).to_binned(grid)
    deficit = full_sample.sumw - binned_subsample.sumw
    deficit_std = np.sqrt(binned_subsample.sumw2 + (totals.max_weight / subsample.sampling_fraction) ** 2)

    labels, cluster_count = ndimage.label(deficit > _MISSING_SPIKE_SIGNIFICANCE * deficit_std)
    if cluster_count:
        labels = ndimage.grey_dilation(labels, 3)  # linear binning spreads a spike over adjacent nodes
    cluster_labels = np.setdiff1d(labels, 0)
    centers = np.reshape(ndimage.center_of_mass(deficit, labels, cluster_labels), (-1, len(grid.axes)))
    unit_centers = (centers / (np.array(grid.shape) - 1)).clip(0, 1)
    points = np.array([axis.from_unit_interval(column) for axis, column in zip(grid.axes, unit_centers.T, strict=True)])

    counts = np.asarray(ndimage.sum_labels(deficit, labels, cluster_labels)) * totals.event_count / totals.sumw
    mean_moments = np.array([[1], [totals.sumw / totals.event_count], [totals.sumw2 / totals.event_count]])
    spikes = BottomKSample.from_chunk(Chunk(points), capacity=None)
    # Priority 0 is below every threshold.
    return replace(spikes, priorities=np.zeros_like(spikes.priorities), weight_moments=counts * mean_moments)


def _reweight_by_raking(events: EventSample, full_sample: BinnedSample) -> EventSample:
    """Return `events` with weights adjusted until their sums on a coarse grid match those of `full_sample`."""
    chunk = events.chunk
    nodes_per_axis = int((len(chunk) / _RAKING_EVENTS_PER_NODE) ** (1 / len(events.axes)))
    grid = coarsen_grid(full_sample.grid, max(nodes_per_axis, _RAKING_MIN_NODE_COUNT))
    columns = dict(zip(grid.obs, chunk.points, strict=True))

    def compute_sumw(chunk: Chunk) -> np.ndarray:
        return EventSample(events.axes, chunk).to_binned(grid).sumw

    target_sumw = full_sample.to_binned(grid).sumw
    abs_weights = np.abs(chunk.weights_or_ones)
    abs_sumw = compute_sumw(replace(chunk, weights=abs_weights)) + abs_weights.mean()  # positive at empty nodes too
    for _ in range(_RAKING_ITERATIONS):
        relative_correction = LinearGridInterpolator(grid, (target_sumw - compute_sumw(chunk)) / abs_sumw)
        chunk = replace(chunk, weights=chunk.weights_or_ones + abs_weights * relative_correction(columns))
    return EventSample(events.axes, chunk)
