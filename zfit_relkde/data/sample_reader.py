"""Reduction of any source to an additive summary of its events in a region, in one pass."""

from __future__ import annotations

import functools
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, replace
from typing import Any, Protocol, Self

from ..geometry.region import Region
from ..numerics.grid import Grid
from .binned_sample import BinnedSample, SampleTotals
from .bottom_k import SUBSAMPLE_CAPACITY
from .chunk_stream import get_required_names, read_chunks, validate_cut
from .chunks import Chunk
from .dequantization import dequantize
from .event_sample import EventSample
from .histogram_events import generate_histogram_events
from .readers.dask_collections import is_dask_source, reduce_partitions
from .readers.histograms import is_histogram
from .selection import EventSelector, ForbiddenEventPolicy
from .sketch import PartialSketch, SampleSketch
from .sources import add_square_dalitz_columns
from .varied_sums import VariedSums, VariedWeights


class _Additive(Protocol):
    def __add__(self, other: Self, /) -> Self: ...


class _HasTotals(Protocol):
    @property
    def totals(self) -> SampleTotals: ...


@dataclass(frozen=True, eq=False)
class SampleReader:
    """Reads the events of the source `data` that pass `cut` and lie in `region`.

    The other attributes are the estimators' arguments of the same names. Each method reads the source again.
    """

    region: Region
    data: Any
    weights: Any = None
    cut: str | None = None
    outside: ForbiddenEventPolicy = "error"
    groups: Any = None
    varied_weights: VariedWeights | None = None

    def summarize[T: _Additive](self, reduce_chunks: Callable[[Iterable[Chunk]], T]) -> T:
        """Return `reduce_chunks` of the selected events. For a dask source, return its sum over the partitions."""
        if self.outside not in ("error", "drop"):
            raise ValueError(f"`outside` must be 'error' or 'drop', not {self.outside!r}.")
        # Dask pickles this function, so it must not reference `self.data`.
        summarize_partition = functools.partial(_summarize_partition, self.region, self.cut, self.groups, reduce_chunks)
        weights = {"weights": self.weights, **(self.varied_weights.weights if self.varied_weights else {})}
        source = add_square_dalitz_columns(self.data, self.region)
        if is_dask_source(source):
            if not isinstance(self.groups, str | None):
                raise ValueError("For a dask collection, `groups` must name a column.")
            names = get_required_names(self.region.obs, weights, self.cut, self.groups)
            result = reduce_partitions(source, names, weights, summarize_partition)
        else:
            result = summarize_partition(source, weights)
        result.selector.report(self.outside, self.cut)
        if self.varied_weights:
            self.varied_weights.sums = result.varied_sums[0]
        return result.summary

    def read_binned(
        self, grid: Grid, bin_chunks: Callable[..., BinnedSample] = BinnedSample.from_chunks
    ) -> BinnedSample:
        """Return `bin_chunks(chunks, grid)` of the selected events, with the variance corrected for any `groups`."""
        if self.groups is not None:
            return self.read_sketch(grid, bin_chunks).binned_sample
        return self.read_sketch(grid, bin_chunks, SUBSAMPLE_CAPACITY).raw_sample

    def read_sketch(
        self,
        grid: Grid,
        bin_chunks: Callable[..., BinnedSample] = BinnedSample.from_chunks,
        capacity: int | None = None,
    ) -> SampleSketch:
        """Return the sketch of the selected events, whose raw sample is `bin_chunks(chunks, grid)`."""
        reduce_chunks = functools.partial(
            PartialSketch.from_chunks, grid=grid, bin_chunks=bin_chunks, capacity=capacity
        )
        sketch = self.summarize(reduce_chunks)
        sample = replace(require_positive_sumw(sketch.binned_sample), subsample=sketch.bottom_k.to_subsample())
        return SampleSketch(self.region, sample, sketch.bottom_k)

    def read_events(self) -> EventSample:
        """Return all selected events. Their sum of weights may have any sign."""
        events = self.summarize(functools.partial(EventSample.from_chunks, axes=self.region.axes))
        return replace(events, chunk=events.chunk.with_group_variances())

    def read_independent_events(self, seed: int) -> EventSample:
        """Return the selected events, with duplicates merged and discrete values jittered using `seed`."""
        return require_positive_sumw(dequantize(self.read_events(), self.region, seed))


def require_positive_sumw[T: _HasTotals](sample: T) -> T:
    """Return `sample`, or raise ValueError if its sum of weights is not positive."""
    sample.totals.require_positive_sumw()
    return sample


@dataclass(frozen=True)
class _PartitionResult:
    """The summary of one or more partitions, and the selector that counted their events."""

    summary: Any
    selector: EventSelector
    varied_sums: list[VariedSums]
    """One entry if there are varied weights and events, and otherwise none."""

    def __add__(self, other: _PartitionResult) -> _PartitionResult:
        varied_sums = _add_varied_sums(*self.varied_sums, *other.varied_sums)
        return _PartitionResult(self.summary + other.summary, self.selector + other.selector, varied_sums)


def _add_varied_sums(*sums: VariedSums) -> list[VariedSums]:
    return [sum(sums[1:], sums[0])] if sums else []


def _summarize_partition(
    region: Region,
    cut: str | None,
    groups: Any,
    reduce_chunks: Callable[[Iterable[Chunk]], _Additive],
    source: Any,
    weights: Mapping[str, Any],
) -> _PartitionResult:
    selector = EventSelector(region)
    chunks: Iterable[Chunk]
    if is_histogram(source):
        if any(value is not None for value in weights.values()) or groups is not None or validate_cut(cut):
            raise ValueError("A histogram takes neither `weights` nor `cut` nor `groups`: it has no individual events.")
        chunks = map(selector, generate_histogram_events(source, region))
    else:
        chunks = read_chunks(source, region.obs, weights, cut, groups, region.boundary_values, selector)
    varied_sums: list[VariedSums] = []

    def extract_varied_weights(chunk: Chunk) -> Chunk:
        if chunk.varied_weights is None:
            return chunk
        if len(chunk):
            varied_sums[:] = _add_varied_sums(*varied_sums, VariedSums.from_chunk(chunk, region.axes))
        return replace(chunk, varied_weights=None)

    return _PartitionResult(reduce_chunks(map(extract_varied_weights, chunks)), selector, varied_sums)
