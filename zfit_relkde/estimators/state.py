"""The inputs from which an estimator computes its estimate."""

from __future__ import annotations

from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from ..data.binned_sample import BinnedSample
from ..data.event_sample import EventSample
from ..estimation.exposure import Exposure, SidebandExposure
from ..estimation.grids import build_selection_grid
from ..estimation.normalization import invert_positive
from ..geometry.region import Region
from ..integration.grid_integrals import compute_uniform_node_integrals
from ..numerics.grid import Grid
from .configs import EstimatorConfig

type SampleSummary = BinnedSample | EventSample


def sum_weights(summary: SampleSummary, region: Region, part: Region) -> float:
    """Return the sum of weights in `part` of a sample in `region`. A binned one is interpolated at its boundary."""
    if part == region:
        return summary.totals.sumw
    if isinstance(summary, EventSample):
        return float(summary.get_point_weights() @ part.contains(summary.columns))
    part_integrals, integrals = (compute_uniform_node_integrals(limits, summary.grid) for limits in (part, region))
    return float(np.sum(summary.sumw * part_integrals * invert_positive(integrals)))


@dataclass(frozen=True, eq=False)
class EstimatorState[Summary: SampleSummary, Config: EstimatorConfig]:
    """The summary of a sample, and a config in which nothing is left to select."""

    summary: Summary
    config: Config
    exposure: Exposure
    """The denominator of the estimate: the volume for a density, and the generated events for an efficiency."""
    auto_selected: tuple[str, ...] = ()
    """The names of the fields of `config` that were selected from the sample."""
    fit: np.ndarray | None = None
    """The result of the method's fit to `summary` (parameters, or node values), which is then not repeated."""
    warm_start: np.ndarray | None = None
    """The `fit` of a similar sample, from which an iterative method starts."""

    @property
    def covers_region(self) -> bool:
        """Whether events were collected in the entire region, and not only in sidebands."""
        return not isinstance(self.exposure, SidebandExposure)

    @property
    def finest_grid(self) -> Grid:
        """A grid such that `summary` can be binned on it, and on any coarsening of it."""
        if isinstance(self.summary, BinnedSample):
            return self.summary.grid
        return build_selection_grid(self.exposure.region)

    def to_warm_start(self) -> Self:
        """Return this state with `fit` as the starting point of a new fit."""
        return replace(self, fit=None, warm_start=self.fit)
