"""The ratio of two samples' densities."""

from __future__ import annotations

from dataclasses import replace
from typing import TYPE_CHECKING

from ..data.sample_reader import SampleReader
from ..data.selection import ForbiddenEventPolicy
from ..estimation.exposure import ReferenceSampleExposure
from ..estimators.arguments import create_relative_kde_config, resolve_phase_space
from ..estimators.base import create_estimator
from ..estimators.configs import EfficiencyConfig
from ..estimators.relative_method import RelativeKDEState, summarize_relative_sample
from ..pdfs.parameters import can_change
from .base import BaseEfficiency
from .estimate import EfficiencyPDF

if TYPE_CHECKING:
    from ..annotations import KernelName, Obs, PerVariable, Sample, Weights


class Ratio(BaseEfficiency):
    """The density of one sample over that of another, for reweighting. It is called and combined like an `Efficiency`.

    Its mean over the denominator's events is 1. Both samples may have weights of either sign. It is capped at twice
    the value that ten of the denominator's events exceed, or two in the interior of that sample. So weights stay
    bounded where the denominator is empty.

    Args:
        numerator, denominator: Such as sWeighted data and a simulation: any sources that `PhaseSpace.data` takes.
        weights, denominator_weights: For each sample, an array, a column name, or a formula in the columns.
        cut: A formula that both samples must pass.
        obs, bandwidth, kernel, bins, min_width, outside: As for `RelativeKDE`.

    Raises:
        ValueError: If a sample is empty, contains NaN, or has no positive sum of weights.

    Examples:
        >>> rk.Ratio(events, random.random(5000), obs=line)([0.25]).round(1).tolist()
        [1.5]
    """

    _defers_result_class = True

    def __init__(
        self,
        numerator: Sample,
        denominator: Sample,
        *,
        obs: Obs | None = None,
        weights: Weights = None,
        denominator_weights: Weights = None,
        cut: str | None = None,
        bandwidth: PerVariable[float] | None = None,
        kernel: KernelName = "epanechnikov",
        bins: PerVariable[int] | None = None,
        min_width: PerVariable[float] | None = None,
        outside: ForbiddenEventPolicy = "error",
    ) -> None:
        space = resolve_phase_space(numerator, obs)
        kernel_config = create_relative_kde_config(space, bandwidth, kernel, None, bins, min_width)
        config = EfficiencyConfig(**kernel_config.to_dict())
        numerator_reader = SampleReader(space.region, numerator, weights, cut, outside)
        denominator_reader = SampleReader(space.region, denominator, denominator_weights, cut, outside)
        state = _summarize_samples(numerator_reader, denominator_reader, config)
        self._density = create_estimator(EfficiencyPDF, space, state, name="Ratio")

    def rebuild(
        self,
        numerator: Sample,
        denominator: Sample,
        *,
        weights: Weights = None,
        denominator_weights: Weights = None,
        cut: str | None = None,
        outside: ForbiddenEventPolicy = "error",
    ) -> Ratio:
        """Estimate the ratio of other samples with the same `settings`.

        Args:
            numerator, denominator, weights, denominator_weights, cut, outside: As for the constructor.

        Returns:
            A new ratio.

        Examples:
            >>> rk.Ratio(events, events, obs=line, bandwidth=0.3).rebuild(events, events[::2]).settings["bandwidth"]
            (0.3,)
        """
        estimator = self._get_estimator()
        numerator_reader = SampleReader(estimator.region, numerator, weights, cut, outside)
        denominator_reader = SampleReader(estimator.region, denominator, denominator_weights, cut, outside)
        state = _summarize_samples(numerator_reader, denominator_reader, estimator.state.config)
        state = replace(state, auto_selected=estimator.state.auto_selected)
        return self._replace_estimator(create_estimator(EfficiencyPDF, estimator.phase_space, state, name="Ratio"))


def _summarize_samples(
    numerator: SampleReader, denominator: SampleReader, config: EfficiencyConfig
) -> RelativeKDEState:
    """Read both samples, and select the settings that `config` leaves open."""
    if any(map(can_change, config.bandwidth)):
        raise ValueError("The `bandwidth` of a Ratio cannot float; give it as a number.")
    exposure = ReferenceSampleExposure(denominator.region, is_independent=None)
    return summarize_relative_sample(numerator, config, exposure, denominator)
