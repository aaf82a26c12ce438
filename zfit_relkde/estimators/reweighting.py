"""The part of a grid estimator that recognizes its own events under other weights."""

from __future__ import annotations

from dataclasses import fields, replace

from ..data.binned_sample import BinnedSample
from ..data.sample_reader import SampleReader
from ..estimation.approximation.model import ApproximationModel
from ..estimation.exposure import Exposure
from ..estimation.weight_ratio.shared_events import (
    ReweightedExposure,
    SampleRatio,
    estimate_sample_ratio,
    reweight_sample,
)
from ..pdfs.base import Density
from ..utils.diagnostics import suppress_warnings
from .relative_base import RelativeEstimator
from .state import EstimatorState


class ReweightableEstimator(RelativeEstimator):
    """A relative density estimator. A variation of its weights gets its smoothing, times a ratio with its own."""

    # `match_smoothing` serves vertical interpolations, and is not public API.

    def _summarize_rebuilt_sample(self, reader: SampleReader) -> EstimatorState:
        """A selected model lacks the terms that other weights of its events need, so their ratio supplies those."""
        state = super()._summarize_rebuilt_sample(reader)
        varied, nominal = state.summary, self.state.summary
        is_rigid = self.state.auto_selected or isinstance(self.state.config.approximation, ApproximationModel)
        if not (is_rigid and state.covers_region and varied.grid == nominal.grid):
            return state
        ratio = estimate_sample_ratio(nominal, varied, self.region)
        if ratio is None:
            return state
        sums = {field.name: getattr(varied, field.name) for field in fields(BinnedSample)}
        return self._create_reweighted_state(replace(nominal, **sums), ratio)  # it keeps ridges and networks

    def _create_reweighted_state(self, summary: BinnedSample, ratio: SampleRatio) -> EstimatorState:
        """The fitted approximation is kept if `ratio` is precise, as a refit can jump by more than a variation."""
        exposure = ReweightedExposure.from_exposure(self.state.exposure, summary.grid, ratio.values)
        return replace(self.state, summary=summary, exposure=exposure, fit=self.state.fit if ratio.is_precise else None)

    def match_smoothing(self, other: Density) -> Density:
        """Return `other`, or if it only reweights this sample, this estimate times the smoothed ratio."""
        if not (type(other) is type(self) and isinstance(other, ReweightableEstimator) and self._can_replace(other)):
            return other
        ratio = estimate_sample_ratio(self.state.summary, other.state.summary, self.region)
        if ratio is None or not ratio.is_precise:
            return other
        summary = reweight_sample(self.state.summary, ratio.values, other.state.summary)
        with suppress_warnings():
            return other._clone(self._create_reweighted_state(summary, ratio))

    def _can_replace(self, other: ReweightableEstimator) -> bool:
        """Return whether both are plain estimators, and the smoothing of `other` is no choice of the user."""
        model = other.state.config.approximation
        has_same_model = isinstance(model, ApproximationModel) and model is self.state.config.approximation
        are_plain = self._systematics is None and other._systematics is None and self.state.covers_region
        return (
            are_plain and type(other.state.exposure) is Exposure and bool(other.state.auto_selected or has_same_model)
        )
