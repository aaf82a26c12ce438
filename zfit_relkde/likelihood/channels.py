"""The channels of a loss. Each is one model, and gives the terms of the objective for any data."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any, Literal

import numpy as np
import zfit

from ..data.blocks import extract_columns
from ..numerics.arrays import get_first_column
from ..phase_spaces.base import PhaseSpace
from .array_components import Points
from .channel_data import ChannelData
from .components import get_fit_region
from .expression_builder import ExpressionBuilder
from .expressions import Constant, Expression, multiply
from .objective import ExpectedChi2Term, LogTerm, SquareTerm, SumTerm, Term


class UnbinnedChannel:
    """An unbinned `model`, normalized on any `fit_range`."""

    def __init__(self, model: Any, fit_range: zfit.Space | None, is_extended: bool) -> None:
        self.model = model
        self.fit_range = fit_range
        self.is_extended = is_extended
        self.region = get_fit_region(model, fit_range)

    def read_data(self, data: zfit.Data) -> ChannelData:
        selected = data if self.fit_range is None else data.with_obs(self.fit_range)
        columns = extract_columns(selected, self.region)
        event_count = len(get_first_column(columns))
        if self.is_extended and event_count != data.num_entries:
            raise ValueError(
                f"`fit_range` leaves {event_count} of {int(data.num_entries)} events, but zfit's extended term counts "
                "them all. Cut the data to the fit range first."
            )
        weights = np.asarray(selected.weights) if selected.has_weights else np.ones(event_count)
        return ChannelData(columns, weights, weights**2)

    def to_zfit_data(self, data: ChannelData, space: zfit.Space | None = None) -> zfit.Data:
        """Return `data` in `space`. Default: that of the channel's region."""
        points = np.column_stack([data.columns[name] for name in self.model.obs])
        weights = None if np.all(data.weights == 1) else data.weights
        space = PhaseSpace(self.region).space if space is None else space
        return zfit.Data(points, obs=space, weights=weights, guarantee_limits=True)

    def build_intensity(self, builder: ExpressionBuilder, data: ChannelData, points: Points) -> Expression:
        """Return the expected weight per volume at `points`."""
        density = builder.build_density(self.model, points, self.fit_range, self.is_extended)
        return density if self.is_extended else multiply(Constant(data.weights.sum()), density)

    def build_terms(self, builder: ExpressionBuilder, data: ChannelData) -> list[Term]:
        density = builder.build_density(self.model, Points(data.columns), self.fit_range, self.is_extended)
        log_term = LogTerm(density, data.weights, data.squared_weights)
        return [log_term, SumTerm(builder.build_yield(self.model))] if self.is_extended else [log_term]

    def get_poisson_counts(self, data: ChannelData) -> np.ndarray:
        """Return the observed counts of the channel's Poisson terms."""
        return data.weights.sum(keepdims=True) if self.is_extended else np.zeros(0)


@dataclass(frozen=True, eq=False)
class BinnedChannel:
    """A binned `model`. `chi2_errors` is zfit's option `errors`, or None for a Poisson likelihood."""

    model: Any
    is_extended: bool
    chi2_errors: Literal["data", "expected"] | None = None
    use_quadrature: bool = True

    def read_data(self, data: Any) -> ChannelData:
        data = data.with_obs(self.model.obs)
        counts = np.ravel(data.values())
        variances = data.variances()
        return ChannelData({}, counts, counts if variances is None else np.ravel(variances))

    def to_zfit_data(self, data: ChannelData) -> Any:
        shape = self.model.space.binning.size
        contents = (data.weights.reshape(shape), data.squared_weights.reshape(shape))
        return zfit.data.BinnedData.from_tensor(self.model.space, *contents)

    def build_intensity(
        self, builder: ExpressionBuilder, data: ChannelData, points: Points | None = None
    ) -> Expression:
        """Return the expected contents of the bins."""
        contents = builder.build_bin_contents(self.model, self.is_extended, self.use_quadrature)
        return contents if self.is_extended else multiply(Constant(data.weights.sum()), contents)

    def build_terms(self, builder: ExpressionBuilder, data: ChannelData) -> list[Term]:
        expected = self.build_intensity(builder, data)
        variances = data.squared_weights
        if self.chi2_errors == "data":
            precisions = np.divide(1, variances, out=np.zeros(len(variances)), where=variances != 0)
            return [SquareTerm(expected, data.weights, precisions)]
        if self.chi2_errors == "expected":
            return [ExpectedChi2Term(expected, data.weights)]
        return [LogTerm(expected, data.weights, variances), SumTerm(expected)]

    def get_poisson_counts(self, data: ChannelData) -> np.ndarray:
        return np.zeros(0) if self.chi2_errors else data.weights


type Channel = UnbinnedChannel | BinnedChannel
