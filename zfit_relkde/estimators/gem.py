"""Towers' Gaussian expansion method."""

from __future__ import annotations

from dataclasses import replace
from typing import TYPE_CHECKING, Literal, Self

import numpy as np

from ..data.dequantization import dequantize
from ..data.event_sample import EventSample
from ..data.sample_reader import SampleReader, require_positive_sumw
from ..data.selection import ForbiddenEventPolicy
from ..estimation.exposure import Exposure
from ..estimation.unbinned.estimate import UnbinnedEstimate
from ..estimation.unbinned.gem import estimate_gem, resolve_gem_neighbor_count
from ..estimation.unbinned.sample_statistics import compute_sample_covariance
from ..utils.validation import validate_scales
from .arguments import resolve_phase_space
from .configs import GEMConfig
from .state import EstimatorState
from .unbinned import UnbinnedEstimator

if TYPE_CHECKING:
    from ..annotations import Obs, PerVariable, Sample, Weights, Yield

type GEMState = EstimatorState[EventSample, GEMConfig]


class GEM(UnbinnedEstimator):
    """A sum of Gaussians whose covariance is that of the nearest events, with each range scaled to [0, 1].

    It has little bias in valleys and at kinks, and about the noise of a histogram (S. Towers, "Kernel probability
    density estimation methods"). The sum is divided by the fraction of a local kernel that lies inside the region, so
    far from the boundary `pdf(x, norm=False)` is the paper's formula. It keeps the sample. Duplicates of an event count
    as one neighbour, and rounded values are spread over their rounding intervals.

    Args:
        neighbours: The number of events that give each covariance. Default: the square root of the sample size,
            clipped to the range from 30 to 200.
        anchor: With "sample", each event has its own covariance, and the density is smooth. With "query", all take
            that of the events nearest to the point of evaluation, as in the paper's formula; that density has jumps.
        scale: A factor on the kernels' widths: one value, or one for each variable.
        data, obs, weights, cut, groups, outside: As for `RelativeKDE`.

    Raises:
        ValueError: If the sample is empty, contains NaN, or has no positive sum of weights.

    Examples:
        >>> round(float(rk.GEM(events, obs=line, neighbours=500).pdf([0.25])[0]), 2)  # the true density is 1.5
        1.48
    """

    _config_class = GEMConfig

    state: GEMState

    def __init__(
        self,
        data: Sample,
        *,
        obs: Obs | None = None,
        weights: Weights = None,
        cut: str | None = None,
        groups: Weights = None,
        neighbours: int | None = None,
        anchor: Literal["sample", "query"] = "sample",
        scale: PerVariable[float] = 1.0,
        outside: ForbiddenEventPolicy = "error",
        extended: Yield = None,
        norm: Obs | None = None,
        name: str = "GEM",
        label: str | None = None,
    ) -> None:
        space = resolve_phase_space(data, obs)
        if anchor not in ("sample", "query"):
            raise ValueError(f"`anchor` must be 'sample' or 'query', not {anchor!r}.")
        config = GEMConfig(neighbours, anchor, tuple(validate_scales(scale, space.obs).tolist()))
        reader = SampleReader(space.region, data, weights, cut, outside, groups)
        state = self._summarize_sample(reader, config, Exposure(space.region))
        super().__init__(space, state, extended=extended, norm=norm, name=name, label=label)

    def with_bandwidth(self, scale: PerVariable[float]) -> Self:
        """Return the estimate from the same sample with the kernels' widths times a factor.

        Args:
            scale: One factor, or one for each variable.

        Returns:
            A new density.

        Examples:
            >>> rk.GEM(events, obs=line).with_bandwidth(2).settings["scale"]
            (2.0,)
        """
        scales = np.multiply(self.state.config.scale, validate_scales(scale, self.obs))
        config = replace(self.state.config, scale=tuple(scales.tolist()))
        return self._clone(replace(self.state, config=config))

    @classmethod
    def _summarize_sample(cls, reader: SampleReader, config: GEMConfig, exposure: Exposure) -> GEMState:
        raw_events = require_positive_sumw(reader.read_events())
        events = dequantize(raw_events, reader.region)
        neighbor_count = resolve_gem_neighbor_count(events, config.neighbours)
        compute_sample_covariance(raw_events)  # raises for a constant column, which dequantization would hide
        return EstimatorState(events, replace(config, neighbours=neighbor_count), exposure)

    def _compute_estimate(self) -> UnbinnedEstimate:
        config = self.state.config
        assert config.neighbours is not None
        return estimate_gem(self.state.summary, self.region, config.neighbours, config.scale, config.anchor)

    def _scale_smoothing(self, factor: float) -> Self:
        return self.with_bandwidth(factor)

    def _describe_method(self) -> str:
        return (
            f"It is a sum of Gaussians, each with the covariance of the {self.state.config.neighbours} nearest events "
            f"(S. Towers' Gaussian expansion method), corrected for the boundary ({self.chosen})."
        )
