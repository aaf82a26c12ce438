"""The base class and the shared steps of the estimators that fit a closed-form function."""

from __future__ import annotations

import numpy as np

from ..data.binned_sample import BinnedSample
from ..data.sample_reader import SampleReader
from ..estimation import grids
from ..estimation.parametric.binned_fit import ParametricModel, build_model_estimate, refit_parameters
from ..estimation.parametric.estimate import ParametricEstimate
from ..geometry.region import Region
from ..pdfs.unnormalized.base import FunctionDensity, UnnormalizedDensity
from .base import Estimator
from .state import EstimatorState


class ParametricEstimator(Estimator):
    _estimate: ParametricEstimate

    def _get_fit(self) -> np.ndarray | None:
        return self._estimate.parameters

    def _build_density(self) -> UnnormalizedDensity:
        return FunctionDensity(self._estimate.function, self._estimate.mesh, is_constant=True)


def read_independent_sample(reader: SampleReader) -> BinnedSample:
    """Return the sample on the default grid, with duplicates merged and rounded values dequantized."""
    grid = grids.build_default_grid(reader.region)
    return reader.read_sketch(grid).to_binned(grid)


def get_periodic_flags(region: Region) -> tuple[bool, ...]:
    return tuple(axis.periodic for axis in region.axes)


def compute_model_estimate(
    model: ParametricModel, state: EstimatorState, region: Region, penalty_strength: float
) -> ParametricEstimate:
    """Return the estimate of `model` with the parameters `state.fit`, or refitted from any `state.warm_start`."""
    parameters = state.fit
    if state.warm_start is not None:
        parameters = refit_parameters(model, state.summary, region, state.warm_start, penalty_strength)
    return build_model_estimate(model, np.asarray(parameters), state.summary, region)
