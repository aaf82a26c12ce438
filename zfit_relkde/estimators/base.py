"""The base class of all densities that are estimated from a sample."""

from __future__ import annotations

import copy
from abc import abstractmethod
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import TYPE_CHECKING, Any, ClassVar, Self

import numpy as np
from zfit.interface import ZfitParameter

from ..data.blocks import extract_columns
from ..data.sample_reader import SampleReader, require_positive_sumw
from ..data.selection import ForbiddenEventPolicy
from ..estimation.exposure import Exposure, SidebandExposure
from ..numerics.arrays import Array, Columns, as_tensors
from ..pdfs.base import Density
from ..pdfs.composed_parameters import Operands, SampleYield
from ..pdfs.overrides import get_template_overrides
from ..pdfs.parameters import get_shape_params
from ..pdfs.resampling import ReplicaSequence, compute_replica_variance
from ..phase_spaces.base import PhaseSpace
from ..utils.cache import LRUCache
from ..utils.diagnostics import suppress_warnings
from .configs import EstimatorConfig
from .resampler import RESAMPLER_CACHE_SIZE, RESELECTION_COUNT, EstimatorResampler
from .state import EstimatorState, SampleSummary, sum_weights
from .stored_settings import decode_settings, encode_settings
from .summary_text import format_estimator, format_settings

if TYPE_CHECKING:
    from ..annotations import Points, Sample, Weights

_SMOOTHER_FACTOR = 2**0.5
_ROUGHER_FACTOR = 0.5**0.5


class Estimator(Density):
    """A density that is estimated from a sample. It keeps that sample, as binned sums or as events.

    Examples:
        >>> pdf.effective_events, pdf.settings["bandwidth"]
        (2000.0, (0.2,))
    """

    # Other packages use `state` and `resampler`. A subclass sets the class attributes, narrows the types of `state`
    # and `_estimate`, and implements the abstract methods.
    _config_class: ClassVar[type[EstimatorConfig]]
    _resampler_class: ClassVar[type[EstimatorResampler]] = EstimatorResampler

    state: EstimatorState
    _estimate: Any

    def __init__(self, space: PhaseSpace, state: EstimatorState, estimate: Any = None, **options: Any) -> None:
        require_positive_sumw(state.summary)
        self.state = state
        self._resampler_cache = LRUCache(RESAMPLER_CACHE_SIZE)
        super().__init__(space, params=state.config.params, children=state.config.densities, **options)
        if estimate is None:
            self._estimate = self._compute_estimate()
            self._check_estimate()
        else:
            self._estimate = estimate
        self.state = replace(state, fit=self._get_fit(), warm_start=None)

    @classmethod
    @abstractmethod
    def _summarize_sample(cls, reader: SampleReader, config: Any, exposure: Exposure) -> EstimatorState:
        """Read the sample, and select the settings that `config`, an instance of `_config_class`, leaves open."""

    @abstractmethod
    def _compute_estimate(self) -> Any:
        """Return the result of the estimation method for `state`."""

    @abstractmethod
    def _scale_smoothing(self, factor: float) -> Self:
        """Return the estimator of the same sample with about `factor` times the smoothing length."""

    @abstractmethod
    def _describe_method(self) -> str:
        """Return the sentences of `describe()` that name the method and its settings."""

    def _check_estimate(self) -> None:
        """Warn about defects of an estimate that has just been computed."""

    def _get_fit(self) -> np.ndarray | None:
        """Return the part of the estimate that becomes `state.fit`, if the method has one."""
        return None

    def _get_current_estimate(self) -> Any:
        """Return the estimate at the current values of the parameters."""
        return self._estimate

    def _compute_variance(self, columns: Columns) -> np.ndarray:
        """Return the variance of `pdf` at `columns`, for an estimator without auto-selected settings."""
        return self._compute_replica_variance(columns)

    def _compute_replica_variance(self, columns: Columns) -> np.ndarray:
        """Return the variance of `pdf` at `columns` over bootstrap replicas."""
        tensors = as_tensors(columns)
        return compute_replica_variance(lambda: self.evaluator.evaluate_normalized(tensors), [self])

    def _clone(self, state: EstimatorState, estimate: Any = None) -> Self:
        """Return an estimator for `state`, with the class, phase space and zfit options of this one."""
        return create_estimator(type(self), self.phase_space, state, estimate, **self.evaluator.zfit_options)

    def _refit(self, state: EstimatorState) -> Self:
        """Return a clone whose fit starts from `state.fit`. Warnings would repeat the nominal ones, so are off."""
        with suppress_warnings():
            return self._clone(state.to_warm_start())

    def _create_expected_yield(self) -> ZfitParameter | None:
        if not self.state.exposure.is_volume:
            return None
        # Only a yield that is extrapolated from sidebands depends on the parameters of the shape.
        return SampleYield(self, self._compute_active_sumw, [] if self.state.covers_region else get_shape_params(self))

    def _compute_active_sumw(self, _operands: Operands) -> Array:
        """Return the sum of weights in the `norm` range, scaled by any override. From sidebands it is extrapolated."""
        evaluator, summary, exposure = self.evaluator, self.state.summary, self.state.exposure
        region = evaluator.norm_region
        if isinstance(exposure, SidebandExposure):
            sumw, sample_region = summary.totals.sumw, exposure.observed_region
        else:
            sumw = evaluator.cache.get_or_compute(("sumw", region), lambda: sum_weights(summary, self.region, region))
            sample_region = region
            if evaluator.template_id not in get_template_overrides():
                return np.float64(sumw)
        fraction = evaluator.get_active_density().integrate(region) / evaluator.get_nominal_density().integrate(
            sample_region
        )
        return fraction * np.float64(sumw)

    def _format_description(self) -> str:
        return format_estimator(self.state, self.region, self._describe_method())

    def get_state(self) -> dict[str, Any]:
        return {
            "obs": self.phase_space,
            "result": self._get_current_estimate(),
            "summary": self.state.summary,
            "settings": encode_settings(self.state),
            "fit": None,  # only format 1, which stored no result, has one
        }

    @classmethod
    def from_state(  # type: ignore[override]
        cls,
        *,
        obs: PhaseSpace,
        result: Any,
        summary: SampleSummary,
        settings: Mapping[str, Any],
        fit: np.ndarray | None,
        **options: Any,
    ) -> Self:
        config, exposure, auto_selected = decode_settings(settings, cls._config_class, obs.region)
        state = EstimatorState(summary, config, exposure, auto_selected, fit)
        return create_estimator(cls, obs, state, result, **options)

    @property
    def resampler(self) -> EstimatorResampler[Self]:
        return self._resampler_class(self)

    @property
    def settings(self) -> dict[str, Any]:
        """The arguments that reproduce this estimator, including those that were selected from the sample."""
        return {
            name: copy.copy(value) if isinstance(value, np.ndarray) else value
            for name, value in self.state.config.to_dict().items()
        }

    @property
    def chosen(self) -> str:
        """The `settings` in one line, with the standard deviation of the kernel if there is one."""
        return format_settings(self.state.config, self.n_obs)

    @property
    def effective_events(self) -> float:
        """The number of unweighted events that would be as precise as the sample: (sum w)^2 / sum w^2.

        The events of a group count as one event with their total weight. If settings were selected, so do duplicates.
        """
        totals = self.state.summary.totals
        return float(totals.effective_event_count * totals.subsampling_factor)

    def rebuild(
        self,
        sample: Sample,
        weights: Weights = None,
        *,
        cut: str | None = None,
        groups: Weights = None,
        outside: ForbiddenEventPolicy = "error",
    ) -> Self:
        """Estimate the density of another sample, with the same `settings`, yield, `norm` and name.

        If a default `RelativeKDE` or `AdaptiveKDE` gets its own events with other weights, the smoothed ratio of the
        weights multiplies its approximation. These two also take `systematics`; by default they keep their effects.

        Args:
            sample, weights, cut, groups, outside: As for `RelativeKDE`.

        Returns:
            An estimator of the same class.

        Raises:
            ValueError: If the sample is empty, contains NaN, or has no positive sum of weights.

        Examples:
            >>> pdf.rebuild(pdf.sample(500)).effective_events
            500.0
        """
        reader = SampleReader(self.region, sample, weights, cut, outside, groups)
        return self._clone(self._summarize_rebuilt_sample(reader))

    def _summarize_rebuilt_sample(self, reader: SampleReader) -> EstimatorState:
        state = self._summarize_sample(reader, self.state.config, self.state.exposure)
        return replace(state, auto_selected=self.state.auto_selected)

    def variations(self) -> dict[str, Self]:
        """Return other estimates that fit the sample about as well, for the systematic uncertainty of a fit.

        "smoother" and "rougher" change the bandwidth by a factor of 1.4, or else the degree, the number of components
        or neighbours, or the regularisation by one step. If settings were selected automatically, "choice 1" and the
        following have the settings that are selected on bootstrap samples.

        Returns:
            Estimators of the same class, by name.

        Examples:
            >>> list(pdf.variations())
            ['smoother', 'rougher']
        """
        with suppress_warnings():
            variations = {
                "smoother": self._scale_smoothing(_SMOOTHER_FACTOR),
                "rougher": self._scale_smoothing(_ROUGHER_FACTOR),
            }
        if self.state.auto_selected:
            for index in range(RESELECTION_COUNT):
                variations[f"choice {index + 1}"] = self.resampler.get_reselected_estimator(index)
        return variations

    def bootstrap(self, n: int, seed: int | None = None) -> Sequence[Self]:
        """Return estimators of Poisson resamplings of the sample. Automatically selected settings vary too.

        Args:
            n: The number of replicas. Each is built on access.
            seed: Default: drawn from zfit's random generator.

        Returns:
            A sequence of estimators of the same class.

        Examples:
            >>> len([replica.integrate((0, 0.1)) for replica in pdf.bootstrap(20, seed=1)])
            20
        """
        return ReplicaSequence(self.resampler.resample, n, seed)

    def uncertainty(self, points: Points) -> np.ndarray:
        """Return the standard deviation of `pdf(points)` over samples like this one, including the normalisation.

        If settings were selected automatically, it includes their variation, and estimates the total error, bias
        included. The first call then takes as long as several builds. With given settings it excludes the smoothing
        bias.

        Args:
            points: Columns are matched by name, or by position in a plain array.

        Returns:
            One value for each point, and 0 outside the phase space.

        Examples:
            >>> pdf.uncertainty([0.5]).round(2).tolist()
            [0.03]
        """
        columns = extract_columns(points, self.region)
        if self.state.auto_selected:
            return np.sqrt(self._compute_replica_variance(columns))
        return np.sqrt(self._compute_variance(columns))

    def __repr__(self) -> str:
        return f"{super().__repr__().removesuffix('>')} {self.chosen}>"


def create_estimator[Template: Estimator](
    estimator_class: type[Template], space: PhaseSpace, state: EstimatorState, estimate: Any = None, **options: Any
) -> Template:
    """Return an instance of `estimator_class` for a sample that has already been read into `state`.

    `estimate` is computed from `state` if it is None. `options` are zfit's `extended`, `norm`, `name` and `label`.
    """
    estimator = estimator_class.__new__(estimator_class)
    Estimator.__init__(estimator, space, state, estimate, **options)
    return estimator
