"""Replicas of the generated events of an efficiency or a ratio, which fluctuate together with the passed events."""

from __future__ import annotations

import math
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from ..data.binned_sample import BinnedSample
from ..numerics.arrays import RandomGenerator
from .exposure import GeneratedExposure, compute_weight_ratio

_ROUND_OFF = 1e-9
_LOG_PRIOR_FACTOR_STD = 0.7


@dataclass(frozen=True, eq=False)
class ExposureResampler:
    """Draws replicas of `exposure`, over which the sample `passed` has the estimate `node_values`."""

    exposure: GeneratedExposure
    passed: BinnedSample
    node_values: np.ndarray

    def resample(self, passed_replica: BinnedSample, rng: RandomGenerator) -> GeneratedExposure:
        """Return the exposure that belongs to `passed_replica`.

        If the generated events include the passed ones, they fluctuate as the sum of `passed_replica` and of an
        independent replica of the failed events.
        """
        exposure = self.exposure
        density = None if exposure.density is None else exposure.density.resample(rng)
        if exposure.count is not None:
            return replace(exposure, density=density, count=self._resample_count(exposure.count, passed_replica, rng))
        if exposure.sample is None:
            return replace(exposure, density=density)
        generated = exposure.binned_sample
        if exposure.is_independent:
            replica = generated.resample(rng)
            return replace(exposure, sample=replica) if replica.totals.sumw > 0 else exposure  # a tiny one may be empty
        failed, weight_ratio = self._failed_sample_and_weight_ratio
        passed_shift = weight_ratio * (passed_replica.fold_sumw - self.passed.fold_sumw)
        shift = passed_shift + failed.resample(rng).fold_sumw - failed.fold_sumw
        return replace(exposure, sample=generated.with_sums(generated.fold_sumw + shift, generated.fold_sumw2))

    def _resample_count(self, generated_count: float, passed_replica: BinnedSample, rng: RandomGenerator) -> float:
        """Return `generated_count` shifted by the fluctuation of the passed events, and a Poisson one of the others."""
        totals = self.passed.totals
        event_weight = totals.sumw2 / totals.sumw  # the failed events are assumed to have the same weights
        failed_count = max(generated_count - totals.sumw, 0) / event_weight
        passed_shift = passed_replica.totals.sumw - totals.sumw
        failed_shift = event_weight * (rng.poisson(failed_count) - failed_count)
        return generated_count + (passed_shift + failed_shift)

    @cached_property
    def _failed_sample_and_weight_ratio(self) -> tuple[BinnedSample, float]:
        """The generated events that did not pass, and the ratio of generated to passed event weights."""
        generated, passed = self.exposure.binned_sample, self.passed
        failed_sumw2 = generated.fold_sumw2 - passed.fold_sumw2
        tolerance = _ROUND_OFF * generated.totals.max_weight**2
        # In an exact subset no node exceeds the generated sample, and at some filled node all events have passed.
        is_exact_subset = np.all(failed_sumw2 > -tolerance) and np.any(
            (failed_sumw2 < tolerance) & (passed.fold_sumw2 > 1e3 * tolerance)
        )
        if is_exact_subset:
            return generated.with_sums(generated.fold_sumw - passed.fold_sumw, np.maximum(failed_sumw2, 0)), 1.0

        # The passed events were smeared or reweighted, so only the expectation of the failed ones is known.
        count_efficiency = passed.totals.event_count / generated.totals.event_count
        pass_probability = self.node_values * count_efficiency * generated.totals.sumw / passed.totals.sumw
        fail_probability = np.clip(1 - pass_probability, 0, 1)
        failed = generated.with_sums(fail_probability * generated.fold_sumw, fail_probability * generated.fold_sumw2)
        return failed, compute_weight_ratio(generated, passed)


def resample_prior_factor(exposure: GeneratedExposure, rng: RandomGenerator) -> GeneratedExposure:
    """Return `exposure` with a random factor on the estimate where its sample has no events."""
    if exposure.sample is None:
        return exposure
    return replace(exposure, prior_factor=math.exp(_LOG_PRIOR_FACTOR_STD * rng.normal()))
