"""Resamplers with which templates that share events fluctuate together."""

from __future__ import annotations

import itertools
from collections.abc import Collection, Sequence
from typing import Any

from ..estimation.event_multipliers import EventMultipliers
from ..numerics.arrays import RandomGenerator
from ..pdfs.overrides import DensityFactory
from ..pdfs.resampling import Resampler, ResamplingScheme, get_resampler
from ..utils.progress import iter_with_progress
from .base import Estimator
from .efficiency_resampler import SEED_RANGE
from .fold_resampler import SharedFoldResampler
from .resampler import REPLICA_COUNT_WITH_SELECTION, build_replica_densities
from .shared_samples import combine_seeds, find_linked_groups, find_sample_links, get_samples, have_correlated_folds

_MIN_OVERLAP = 0.02


def get_joint_resamplers(templates: Sequence[Any], scheme: ResamplingScheme = "bootstrap") -> list[Resampler]:
    """Return a resampler for each of `templates`. Those that share events have one seed, and fluctuate together."""
    resamplers = [get_resampler(template) for template in templates]
    links = [link for link in find_sample_links(templates) if link.match is None or link.match.overlap > _MIN_OVERLAP]
    for indices in find_linked_groups((link[:2] for link in links), len(templates)):
        if len(indices) == 1:
            continue
        group = [templates[index] for index in indices]
        matches = [link.match for link in links if link.first in indices]
        # Folds hold all events of a large simulation, and the subsamples only some.
        if scheme == "bootstrap" and _are_efficiencies_with_common_folds(group):
            for index in indices:
                resamplers[index] = SharedFoldResampler(templates[index], group)
        elif all(sample.subsample is not None for member in group for sample in get_samples(member)):
            uses_groups = any(match and match.axis_indices is None for match in matches)
            for index in indices:
                resamplers[index] = SharedEventResampler(templates[index], group, uses_groups)
    return resamplers


def _are_efficiencies_with_common_folds(group: Sequence[Estimator]) -> bool:
    if any(member.state.exposure.is_volume for member in group):
        return False
    pairs = itertools.combinations(range(len(group)), 2)
    linked_pairs = [(i, k) for i, k in pairs if have_correlated_folds(group[i], group[k])]
    return len(find_linked_groups(linked_pairs, len(group))) == 1


class SharedEventResampler:
    """The resampler of `estimator` in `group`. Equal generators give each event one multiplier in all members."""

    def __init__(self, estimator: Estimator, group: Sequence[Estimator], uses_groups: bool) -> None:
        self._estimator = estimator
        self._uses_groups = uses_groups
        subsamples = [sample.subsample for member in group for sample in get_samples(member)]
        self._threshold = min(subsample.threshold for subsample in subsamples if subsample is not None)
        self.seed = combine_seeds(group)
        self.schemes: Collection[ResamplingScheme] = estimator.resampler.schemes
        self.includes_selection = estimator.resampler.includes_selection

    def resample(self, rng: RandomGenerator, scheme: ResamplingScheme = "bootstrap") -> Estimator:
        multipliers = EventMultipliers(int(rng.integers(SEED_RANGE)), self._uses_groups, self._threshold)
        return self._estimator.resampler.with_multipliers(multipliers).resample(rng, scheme)

    def get_replica_densities(self, count: int | None = None) -> Sequence[DensityFactory]:
        if not self.includes_selection:
            return build_replica_densities(self._estimator, self, count)

        def build_all() -> list[DensityFactory]:
            replicas = build_replica_densities(self._estimator, self, REPLICA_COUNT_WITH_SELECTION)
            return [replicas[index] for index in iter_with_progress(range(len(replicas)), "Replicas")]

        return self._estimator._resampler_cache.get_or_compute(("joint replica densities", self.seed), build_all)
