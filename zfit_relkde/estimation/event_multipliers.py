"""A Poisson bootstrap in which an event's multiplier is a hash of its identity, and so equal in all samples.

A binned sample knows only the events of its subsample. Their fluctuation is scaled up to that of all events.
"""

from __future__ import annotations

import math
from dataclasses import dataclass

import numpy as np
import scipy

from ..data.binned_sample import FOLD_COUNT, BinnedSample
from ..data.chunks import Chunk
from ..data.event_sample import EventSample
from ..data.selection import add_mirror_images
from ..geometry.region import Region
from ..numerics.binning import hash_events

_MAX_MULTIPLIER = 20
# A subsample is cut to the common threshold only down to this part of its events, below which its noise is too coarse.
_MIN_RETAINED_FRACTION = 0.25


@dataclass(frozen=True)
class EventMultipliers:
    """One draw of the multipliers.

    Attributes:
        seed: Selects the draw.
        uses_groups: Whether an event that has a group is identified by that, and not by its values.
        threshold: The lowest threshold of the subsamples. Below it, all of them hold every common event.
    """

    seed: int
    uses_groups: bool
    threshold: int

    def resample_events(self, sample: EventSample) -> EventSample:
        chunk = sample.chunk
        has_groups = self.uses_groups and chunk.groups is not None
        keys = hash_events(chunk.groups[None] if has_groups else chunk.points)  # type: ignore[index]
        return EventSample(sample.axes, chunk.take_rows(np.repeat(np.arange(len(keys)), self._draw(keys))))

    def compute_fluctuation(self, sample: BinnedSample, region: Region) -> np.ndarray:
        """Return the change of `sample.fold_sumw` in this draw."""
        assert sample.subsample is not None
        min_threshold = int(_MIN_RETAINED_FRACTION * sample.subsample.threshold)
        events = sample.subsample.select_below(max(self.threshold, min_threshold))
        _, sumw, sumw2 = events.weight_moments
        weights = sumw if events.is_grouped else np.sign(sumw) * np.sqrt(sumw2)
        keys = events.priorities if self.uses_groups else hash_events(events.points)
        changes = weights * (self._draw(keys) - 1) / math.sqrt(events.sampling_fraction)
        folds = (events.priorities % np.uint64(FOLD_COUNT)).astype(np.uint32) if events.is_grouped else None
        chunk = add_mirror_images(Chunk(events.points, changes, fixed_folds=folds), region)
        return BinnedSample.from_chunks([chunk], sample.grid).fold_sumw

    def _draw(self, keys: np.ndarray) -> np.ndarray:
        """Return a Poisson variate of mean 1 for each of `keys`."""
        halves = np.divmod(keys, np.uint64(2**32))
        hashes = hash_events(np.array([*halves, np.full(len(keys), self.seed % 2**53)], float))
        return scipy.special.pdtr(np.arange(_MAX_MULTIPLIER), 1.0).searchsorted(hashes / 2.0**64)
