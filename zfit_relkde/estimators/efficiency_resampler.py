"""Resampling of an efficiency or a ratio, whose denominator fluctuates too."""

from __future__ import annotations

import math
from dataclasses import replace

from ..data.binned_sample import BinnedSample
from ..data.event_matching import match_events
from ..estimation.approximation.model import ApproximationModel
from ..estimation.approximation.posterior import draw_posterior_model
from ..estimation.exposure import GeneratedExposure
from ..estimation.exposure_resampling import ExposureResampler, resample_prior_factor
from ..numerics.arrays import RandomGenerator
from ..pdfs.overrides import DensityFactory
from ..pdfs.resampling import ReplicaSequence, ResamplingScheme
from ..utils.progress import iter_with_progress
from .base import Estimator
from .configs import RelativeKDEConfig
from .relative_method import RelativeKDEState
from .relative_resampler import RelativeKDEResampler
from .resampler import RESELECTION_COUNT, create_replica_override

SEED_RANGE = 2**62
_REPLICA_COUNT_WITH_SELECTION = 64


class EfficiencyResampler(RelativeKDEResampler):
    """A replica of a fitted approximation is a draw from its posterior, and needs no reselection."""

    def resample(self, rng: RandomGenerator, scheme: ResamplingScheme = "bootstrap") -> Estimator:
        if scheme != "bootstrap":
            return super().resample(rng, scheme)
        return self._refit_with_random_settings(self._draw_bootstrap_state(rng), int(rng.integers(SEED_RANGE)))

    @property
    def exposure_resampler(self) -> ExposureResampler:
        """The resampler of the denominator."""

        def build_resampler() -> ExposureResampler:
            return ExposureResampler(get_exposure(self._estimator), self._state.summary, self._compute_node_values())

        return self._cache.get_or_compute("exposure resampler", build_resampler)

    def _resample_exposure(self, bootstrap_sample: BinnedSample, rng: RandomGenerator) -> GeneratedExposure:
        exposure = get_exposure(self._estimator)
        if self._multipliers is not None and self._can_multiply_generated_events():
            exposure = replace(exposure, sample=self._resample_summary(exposure.binned_sample, rng))
        else:
            exposure = self.exposure_resampler.resample(bootstrap_sample, rng)
        return resample_prior_factor(exposure, rng)

    def _can_multiply_generated_events(self) -> bool:
        """Return whether there are generated events, among which any passed ones get their own multipliers."""
        exposure = get_exposure(self._estimator)
        passed = self._state.summary.subsample
        if exposure.sample is None or passed is None or (generated := exposure.binned_sample.subsample) is None:
            return False
        obs = self._estimator.obs
        return bool(exposure.is_independent or match_events(passed, obs, generated, obs))

    def _build_densities_with_selection(self) -> list[DensityFactory]:
        replicas = ReplicaSequence(self.resample, _REPLICA_COUNT_WITH_SELECTION, self.seed)
        indices = iter_with_progress(range(len(replicas)), "Replicas")
        return [create_replica_override(self._estimator, replicas[index]) for index in indices]

    def _refit_with_random_settings(self, state: RelativeKDEState, seed: int) -> Estimator:
        """Return the estimator of the resampled `state`, in which `seed` varies the auto-selected settings."""
        return self._estimator._refit(replace(state, config=self._draw_config(seed), auto_selected=()))

    def _list_peer_models(self) -> list[ApproximationModel]:
        """Return the selected approximations of all estimators that are resampled jointly with this one."""
        return []

    def _draw_config(self, seed: int) -> RelativeKDEConfig:
        """Return random settings. For equal `seed`, the settings of similar estimators deviate in the same way."""
        config = self._state.config
        if "approximation" in self._state.auto_selected:
            assert isinstance(config.approximation, ApproximationModel)
            model = draw_posterior_model(config.approximation, seed, self._list_peer_models())
            return replace(config, approximation=model)
        if not self.includes_selection:
            return config
        configs = [self.get_reselected_estimator(index).state.config for index in range(RESELECTION_COUNT)]
        return sorted(configs, key=lambda reselected: math.prod(reselected.bandwidth))[seed % RESELECTION_COUNT]


def get_exposure(estimator: Estimator) -> GeneratedExposure:
    """Return the denominator of `estimator`, which must be that of an efficiency or a ratio."""
    exposure = estimator.state.exposure
    assert isinstance(exposure, GeneratedExposure)
    return exposure
