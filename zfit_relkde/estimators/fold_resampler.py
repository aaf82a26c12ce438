"""Joint resampling, by folds, of efficiencies and ratios on the same ranges, such as a tight and a loose cut."""

from __future__ import annotations

import functools
import math
from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from ..estimation.approximation.model import ApproximationModel
from ..estimation.exposure import GeneratedExposure
from ..estimation.exposure_resampling import resample_prior_factor
from ..estimation.fold_multipliers import FoldMultipliers, share_events
from ..geometry.traits import MirrorSymmetry
from ..numerics.arrays import RandomGenerator
from ..numerics.regridding import Regridder
from ..pdfs.overrides import DensityFactory
from ..pdfs.resampling import ResamplingScheme
from .base import Estimator
from .efficiency_resampler import SEED_RANGE, EfficiencyResampler, get_exposure
from .relative_method import RelativeKDEState
from .shared_samples import combine_seeds


class SharedFoldResampler(EfficiencyResampler):
    """The resampler of one estimator in `group`.

    Equal generators give all members the same draw of the events, and the same random numbers for their settings.
    """

    def __init__(self, estimator: Estimator, group: Sequence[Estimator]) -> None:
        super().__init__(estimator)
        self._group = group
        self._member_seed = estimator.resampler.seed
        self._group_seed = combine_seeds(group)

    @property
    def seed(self) -> int:
        """A checksum of all samples of the group, which does not depend on their order."""
        return self._group_seed

    def resample(self, rng: RandomGenerator, scheme: ResamplingScheme = "bootstrap") -> Estimator:
        if scheme != "bootstrap":
            return self._estimator.resampler.resample(rng, scheme)
        draw_seed, settings_seed = rng.integers(SEED_RANGE, size=2).tolist()
        return self._refit_with_random_settings(self._draw_joint_state(draw_seed), settings_seed)

    def get_replica_densities(self, count: int | None = None) -> Sequence[DensityFactory]:
        if not self.includes_selection:
            return super().get_replica_densities(count)
        return self._cache.get_or_compute(("joint replica densities", self.seed), self._build_densities_with_selection)

    def _list_peer_models(self) -> list[ApproximationModel]:
        states = [member.state for member in self._group]
        return [state.config.approximation for state in states if "approximation" in state.auto_selected]

    def _draw_joint_state(self, draw_seed: int) -> RelativeKDEState:
        """Return the state with the replicas of both of its samples in the group's draw `draw_seed`."""
        rng = np.random.default_rng(draw_seed)
        image_count = 2 ** len(self._estimator.region.get_traits(MirrorSymmetry))
        multipliers = FoldMultipliers.draw([member.state.finest_grid for member in self._group], image_count, rng)
        exposure = get_exposure(self._estimator)
        if self._has_consistent_folds:
            exposure = replace(exposure, sample=multipliers.resample(exposure.binned_sample))
        else:
            exposure = self._draw_failed_events(multipliers, rng)
        exposure = resample_prior_factor(exposure, np.random.default_rng([draw_seed, self._member_seed]))
        return replace(self._state, summary=multipliers.resample(self._state.summary), exposure=exposure)

    @functools.cached_property
    def _has_consistent_folds(self) -> bool:
        """Whether there is a generated sample, in which any passed events have their own folds and positions."""
        exposure = get_exposure(self._estimator)
        if exposure.sample is None:
            return False
        return exposure.is_independent or share_events(self._state.summary, exposure.binned_sample)

    @functools.cached_property
    def _loosest_member(self) -> Estimator:
        """Of the members with this denominator, the one with the most passed events."""
        exposure = get_exposure(self._estimator)
        members = [member for member in self._group if _have_equal_denominators(get_exposure(member), exposure)]
        return max(
            [self._estimator, *members], key=lambda member: (member.state.summary.totals.sumw, member.resampler.seed)
        )

    def _draw_failed_events(self, multipliers: FoldMultipliers, rng: RandomGenerator) -> GeneratedExposure:
        """Return a replica of an exposure whose failed events are only known by their expectation.

        All members with this denominator take it from the loosest selection, whose passed events hold most of theirs.
        """
        exposure = get_exposure(self._estimator)
        density = None if exposure.density is None else exposure.density.resample(rng)
        loosest = self._loosest_member
        passed_replica = multipliers.resample(loosest.state.summary)
        replica = EfficiencyResampler(loosest).exposure_resampler.resample(passed_replica, rng)
        if exposure.sample is None:
            return replace(exposure, count=replica.count, density=density)
        generated, source = exposure.binned_sample, get_exposure(loosest).binned_sample
        shift = Regridder(source.grid, generated.grid).rebin_sums(replica.binned_sample.fold_sumw - source.fold_sumw)
        return replace(exposure, sample=generated.with_sums(generated.fold_sumw + shift, generated.fold_sumw2))


def _have_equal_denominators(first: GeneratedExposure, second: GeneratedExposure) -> bool:
    """Return whether both have the same count, or the same sample on any grids."""
    if first.sample is None or second.sample is None:
        return first.sample is second.sample and first.count == second.count
    first_sample, second_sample = first.binned_sample, second.binned_sample
    has_equal_sumw = math.isclose(first_sample.totals.sumw, second_sample.totals.sumw)
    return has_equal_sumw and share_events(first_sample, second_sample)
