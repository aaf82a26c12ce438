"""Resampling of a `RelativeKDE`, whose fitted approximation fluctuates with the sample."""

from __future__ import annotations

from dataclasses import replace

import numpy as np

from ..data.binned_sample import BinnedSample
from ..estimation.approximation.model import ApproximationModel
from ..estimation.exposure import Exposure
from ..estimation.relative_kde import build_base_density
from ..estimation.weight_ratio.shared_events import ReweightedExposure
from ..model_selection.reselection import resample_candidate_weights, reselect_settings
from ..numerics.arrays import RandomGenerator
from ..numerics.regridding import average_around_nodes
from .base import Estimator
from .relative_method import RelativeKDEState, build_method_config, get_unit_min_widths
from .resampler import EstimatorResampler


class RelativeKDEResampler(EstimatorResampler[Estimator]):
    _state: RelativeKDEState

    def _draw_bootstrap_state(self, rng: RandomGenerator) -> RelativeKDEState:
        bootstrap_sample = self._draw_bootstrap_sample(rng)
        return replace(self._state, summary=bootstrap_sample, exposure=self._resample_exposure(bootstrap_sample, rng))

    def _resample_reselected(self, index: int, rng: RandomGenerator) -> Estimator:
        if "approximation" not in self._state.auto_selected:
            return super()._resample_reselected(index, rng)
        reselected = self.get_reselected_estimator(index)
        model = resample_candidate_weights(reselected.state.config.approximation, rng)
        state = RelativeKDEResampler(reselected, self._multipliers)._draw_bootstrap_state(rng)
        return reselected._refit(replace(state, config=replace(state.config, approximation=model)))

    def _reselect_settings(self, bootstrap_sample: BinnedSample, rng: RandomGenerator) -> RelativeKDEState:
        state = self._state
        config = state.config
        method_config = build_method_config(config, bootstrap_sample.grid)
        min_widths = get_unit_min_widths(config, self._estimator.region)
        bootstrap_exposure = self._resample_exposure(bootstrap_sample, rng)
        summary, selected = reselect_settings(
            state.summary, bootstrap_sample, bootstrap_exposure, method_config, state.auto_selected, min_widths, rng
        )
        if "approximation" in state.auto_selected:
            assert isinstance(selected.approximation_model, ApproximationModel)
            config = replace(config, approximation=selected.approximation_model)
        if "bandwidth" in state.auto_selected:
            config = replace(config, bandwidth=selected.bandwidth)
        return replace(state, summary=summary, config=config, fit=None)

    def _compute_expected_sumw(self) -> np.ndarray:
        if isinstance(self._state.exposure, ReweightedExposure):  # the estimate includes its ratio already
            return super()._compute_expected_sumw()
        summary = self._state.summary
        mean_values = average_around_nodes(self._compute_node_values(), summary.grid)
        return mean_values * np.maximum(self._state.exposure.compute_total(summary), 0)

    def _resample_exposure(self, bootstrap_sample: BinnedSample, rng: RandomGenerator) -> Exposure:
        """Return the exposure that belongs to `bootstrap_sample`. A volume is exact."""
        return self._state.exposure

    def _compute_node_values(self) -> np.ndarray:
        """Return the estimate, including its approximation, at the nodes of the summary's grid."""
        state = self._state
        base = build_base_density(state.summary, state.exposure, build_method_config(state.config, state.summary.grid))
        return np.asarray(self._estimator._get_current_estimate().interpolator.values * base.node_means)
