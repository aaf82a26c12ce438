"""The k-nearest-neighbor density estimator."""

from __future__ import annotations

from dataclasses import replace
from typing import TYPE_CHECKING, Self

import numpy as np

from ..data.event_sample import EventSample
from ..data.sample_reader import SampleReader
from ..data.selection import ForbiddenEventPolicy
from ..estimation.exposure import Exposure
from ..estimation.unbinned.estimate import UnbinnedEstimate
from ..estimation.unbinned.nearest_neighbors import estimate_nearest_neighbors, resolve_ball_neighbor_count
from .arguments import resolve_phase_space
from .configs import NearestNeighborConfig
from .state import EstimatorState
from .unbinned import UnbinnedEstimator

if TYPE_CHECKING:
    from ..annotations import Obs, Sample, Weights, Yield

type NearestNeighborState = EstimatorState[EventSample, NearestNeighborConfig]


class NearestNeighbourPDF(UnbinnedEstimator):
    """The weight of the nearest events, divided by the volume of their ball that lies inside the region.

    Distances are measured with each range scaled to [0, 1]. The farthest neighbour only sets the ball's radius, which
    makes the estimate unbiased where the density is flat. It is rough, and its tails are heavy. It keeps the sample.

    Args:
        neighbours: The number of events in the ball, including the one on its surface. Default: twice the square root
            of the sample size, clipped to the range from 30 to 300.
        seed: For spreading rounded values over their rounding intervals. Nothing else is random.
        data, obs, weights, cut, groups, outside: As for `RelativeKDE`.

    Raises:
        ValueError: If the sample is empty, contains NaN, or has no positive sum of weights.

    Examples:
        >>> estimate = rk.NearestNeighbourPDF(events, obs=line, neighbours=300)
        >>> round(float(estimate.pdf([0.25])[0]), 2)  # the true density is 1.5
        1.41
    """

    _config_class = NearestNeighborConfig

    state: NearestNeighborState

    def __init__(
        self,
        data: Sample,
        *,
        obs: Obs | None = None,
        weights: Weights = None,
        cut: str | None = None,
        groups: Weights = None,
        neighbours: int | None = None,
        seed: int = 0,
        outside: ForbiddenEventPolicy = "error",
        extended: Yield = None,
        norm: Obs | None = None,
        name: str = "NearestNeighbourPDF",
        label: str | None = None,
    ) -> None:
        space = resolve_phase_space(data, obs)
        reader = SampleReader(space.region, data, weights, cut, outside, groups)
        state = self._summarize_sample(reader, NearestNeighborConfig(neighbours, seed), Exposure(space.region))
        super().__init__(space, state, extended=extended, norm=norm, name=name, label=label)

    @classmethod
    def _summarize_sample(
        cls, reader: SampleReader, config: NearestNeighborConfig, exposure: Exposure
    ) -> NearestNeighborState:
        events = reader.read_independent_events(config.seed)
        neighbor_count = resolve_ball_neighbor_count(events, config.neighbours)
        return EstimatorState(events, replace(config, neighbours=neighbor_count), exposure)

    @property
    def _neighbor_count(self) -> int:
        assert self.state.config.neighbours is not None
        return self.state.config.neighbours

    def _compute_estimate(self) -> UnbinnedEstimate:
        return estimate_nearest_neighbors(self.state.summary, self.region, self._neighbor_count)

    def _scale_smoothing(self, factor: float) -> Self:
        event_count = len(self.state.summary.unit_coordinates)
        neighbor_count = np.clip(self._neighbor_count * factor**self.n_obs, self.n_obs + 2, event_count)
        config = replace(self.state.config, neighbours=round(neighbor_count))
        return self._clone(replace(self.state, config=config))

    def _describe_method(self) -> str:
        return f"It is the weight of the {self._neighbor_count} nearest events, over the volume that they take."
