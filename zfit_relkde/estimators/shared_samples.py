"""Which estimators are built from the same events."""

from __future__ import annotations

import itertools
import zlib
from collections.abc import Iterable, Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np
import scipy

from ..data.binned_sample import BinnedSample
from ..data.event_matching import EventMatch, match_events
from ..estimation.exposure import GeneratedExposure
from ..estimation.fold_multipliers import share_events
from ..numerics.grid import Axis
from ..pdfs.base import Density
from .base import Estimator
from .state import SampleSummary

# An event's fold is a hash of its values. So with more events at each value, independent samples fluctuate alike.
_MAX_EVENTS_PER_VALUE = 1.01


class SampleLink(NamedTuple):
    """Two templates, by index, that share events. `match` is None if only the fluctuations of their folds show that."""

    first: int
    second: int
    match: EventMatch | None


def find_sample_links(templates: Sequence[Density]) -> list[SampleLink]:
    """Return the pairs of `templates` that share events."""
    estimators = {index: template for index, template in enumerate(templates) if isinstance(template, Estimator)}
    links = []
    for (i, first), (k, second) in itertools.combinations(estimators.items(), 2):
        match = _match_estimators(first, second)
        if match or have_correlated_folds(first, second):
            links.append(SampleLink(i, k, match))
    return links


def find_linked_groups(pairs: Iterable[Sequence[int]], count: int) -> list[list[int]]:
    """Return the connected components of `count` indices, of which `pairs` are adjacent."""
    adjacency = np.zeros((count, count), bool)
    for first, second in pairs:
        adjacency[first, second] = True
    group_count, labels = scipy.sparse.csgraph.connected_components(adjacency, directed=False)
    return [np.flatnonzero(labels == label).tolist() for label in range(group_count)]


def combine_seeds(estimators: Sequence[Estimator]) -> int:
    """Return a checksum of the samples of all `estimators`, which does not depend on their order."""
    return zlib.crc32(np.sort([estimator.resampler.seed for estimator in estimators]).tobytes())


def get_samples(estimator: Estimator) -> list[SampleSummary]:
    """Return the sample in the numerator, and any in the denominator."""
    exposure = estimator.state.exposure
    if isinstance(exposure, GeneratedExposure) and exposure.sample is not None:
        return [estimator.state.summary, exposure.binned_sample]
    return [estimator.state.summary]


def have_correlated_folds(first: Estimator, second: Estimator) -> bool:
    """Return whether the folds fluctuate alike, as they also do for other units, and in files without subsamples."""
    if _get_unnamed_axes(first) != _get_unnamed_axes(second):
        return False  # an event's fold depends on the ranges
    binned_samples = [
        [sample for sample in get_samples(estimator) if isinstance(sample, BinnedSample)]
        for estimator in (first, second)
    ]
    pairs = itertools.product(*binned_samples)
    return any(share_events(*pair) for pair in pairs if not all(map(_is_coarsely_rounded, pair)))


def _match_estimators(first: Estimator, second: Estimator) -> EventMatch | None:
    """Return the match of the two samples that overlap the most."""
    matches = [
        match_events(first_sample.subsample, first.obs, second_sample.subsample, second.obs)
        for first_sample, second_sample in itertools.product(get_samples(first), get_samples(second))
        if first_sample.subsample is not None and second_sample.subsample is not None
    ]
    return max(filter(None, matches), key=lambda match: match.overlap, default=None)


def _is_coarsely_rounded(sample: BinnedSample) -> bool:
    subsample = sample.subsample
    if subsample is None or subsample.is_grouped:
        return False
    return subsample.weight_moments[0].sum() > _MAX_EVENTS_PER_VALUE * len(subsample)


def _get_unnamed_axes(estimator: Estimator) -> list[Axis]:
    return [replace(axis, name="") for axis in estimator.region.axes]
