"""The penalized maximum-likelihood fit of any parametric model f, normalized on the region:

    loss = strength * penalty(parameters) - log L(counts in cells | f)

L is a scaled Poisson likelihood. It stays bounded for signed weights and for narrow components, and its cost does not
depend on the sample size.
"""

from __future__ import annotations

import functools
from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING

import numpy as np

from ...data.binned_sample import FOLD_COUNT, BinnedSample
from ...geometry.region import Region
from ...integration.grid_integrals import compute_uniform_node_integrals
from ...numerics.arrays import Array, Columns, apply_in_batches, as_tensor
from ...numerics.grid import Axis
from ...utils.lazy_imports import tf
from ...utils.threads import limit_blas_threads
from ..approximation.cells import PoissonCells, compute_raw_log_likelihood
from ..cross_validation import HeldOutFolds, split_folds
from ..negative_weights import warn_if_sums_negative
from .estimate import ParametricEstimate

if TYPE_CHECKING:
    from scipy.optimize import OptimizeResult

type LossFunction = Callable[[np.ndarray], tuple[float, np.ndarray]]
"""Maps parameters to the loss and its gradient."""

_CELLS_PER_AXIS = {1: 400, 2: 72, 3: 22, 4: 12}  # by number of dimensions
_CELLS_PER_AXIS_HIGH_DIM = 8
_MAX_LOG_DENSITY = np.float64(60)
_MAX_FOLD_STEPS = 60
_MAX_REFIT_STEPS = 300
# Early stopping: a fit ends when its last `_PATIENCE` steps lowered the loss by less than `_MIN_GAIN_PER_STEP` each.
_PATIENCE = 15
_MIN_GAIN_PER_STEP = 2e-3
_BATCH_SIZE = 2**15


@dataclass(frozen=True)
class ParametricModel(ABC):
    """A family of unnormalized densities on the unit cube. `periodic` has one flag for each axis."""

    periodic: tuple[bool, ...]

    @abstractmethod
    def compute_log_density(self, parameters: Array, points: Array) -> Array:
        """Return the log density at `points`, which have shape (points, axes). A fit scales its mean to 1."""

    @abstractmethod
    def compute_penalty(self, parameters: Array) -> Array:
        """Return the negative log prior of `parameters` at a strength of 1."""

    def compute_parameter_scales(self, parameters: np.ndarray) -> np.ndarray:
        """Return a step for each of `parameters`, such that all steps change the loss about equally."""
        return np.ones(len(parameters))


@dataclass(frozen=True, eq=False)
class FittedModel:
    """The density of `model` at fixed `parameters`, as a function of the variables of `axes`. It returns a tensor."""

    model: ParametricModel
    parameters: np.ndarray
    axes: tuple[Axis, ...]

    def __call__(self, columns: Columns) -> Array:
        return apply_in_batches(self._evaluate_batch, columns, _BATCH_SIZE)

    def _evaluate_batch(self, columns: Columns) -> Array:
        points = tf.stack([axis.to_unit_interval(columns[axis.name]) for axis in self.axes], 1)
        return tf.exp(self.model.compute_log_density(as_tensor(self.parameters), points))


class BinnedFit:
    """Fits a model to a sample, and predicts held-out folds for cross-validation.

    Attributes:
        model: The model.
        cells: The sample, summed in coarse cells.
        points: The centers of the active cells in the unit cube, with shape (cells, axes).
        held_out: The normalized sums of each fold in the cells.
        variances: The variances of those sums, with shape (folds, cells).
    """

    def __init__(self, model: ParametricModel, sample: BinnedSample, region: Region) -> None:
        node_integrals = compute_uniform_node_integrals(region, sample.grid)
        cells_per_axis = _CELLS_PER_AXIS.get(len(region.axes), _CELLS_PER_AXIS_HIGH_DIM)
        cells = PoissonCells.from_sample(sample, node_integrals, cells_per_axis).with_weight_variance(sample)
        self.model = model
        self.cells = cells
        self.points = np.column_stack([coordinate.values[coordinate.index] for coordinate in cells.coordinates])
        self._points_tensor = as_tensor(self.points)

        total_sumw = sample.totals.sumw
        fold_sumw = np.array([cells.sum_in_cells(sumw) for sumw in sample.fold_sumw])
        fold_sumw2 = np.array([cells.sum_in_cells(sumw2) for sumw2 in sample.fold_sumw2])
        held_out_sums, self._training_sums = split_folds(fold_sumw, total_sumw)
        self.held_out = HeldOutFolds(held_out_sums, cells.exposure / total_sumw)
        self.variances = fold_sumw2 * (FOLD_COUNT / total_sumw) ** 2

    def evaluate_model(self, parameters: np.ndarray) -> np.ndarray:
        """Return the density at `points` for `parameters`."""
        log_density = self.model.compute_log_density(tf.constant(parameters), self._points_tensor)
        return np.exp(np.minimum(log_density, _MAX_LOG_DENSITY))

    def compute_log_likelihood(self, parameters: np.ndarray) -> float:
        """Return the log likelihood of the whole sample for `parameters`, without the penalty."""
        return self.cells.compute_log_likelihood(self.evaluate_model(parameters))

    def build_loss(self, cells: PoissonCells, strength: float) -> LossFunction:
        """Return the loss of `cells` relative to the saturated model, with the penalty times `strength`."""
        traced_loss = _trace_loss(self.model)
        cell_arrays = np.broadcast_arrays(cells.exposure, cells.counts, cells.poisson_scale, cells.poisson_offset)
        cell_tensor = tf.constant(np.array(cell_arrays))
        strength_tensor = tf.constant(strength, tf.float64)

        def compute_loss(parameters: np.ndarray) -> tuple[float, np.ndarray]:
            loss, gradient = traced_loss(tf.constant(parameters), self._points_tensor, cell_tensor, strength_tensor)
            return loss.numpy() + cells.saturated_log_likelihood, gradient.numpy()

        return compute_loss

    def minimize_loss(
        self, start: np.ndarray, strength: float, max_steps: int, cells: PoissonCells | None = None
    ) -> np.ndarray:
        """Return the parameters that minimize the loss of `cells`, from `start`. Default `cells`: the whole sample."""
        if cells is None:
            cells = self.cells
        effective_event_count = np.sum(cells.poisson_scale * cells.exposure)
        scales = self.model.compute_parameter_scales(start) / np.sqrt(1 + effective_event_count)
        return _minimize_with_early_stopping(self.build_loss(cells, strength), start, scales, max_steps)

    def predict_held_out(
        self, start: np.ndarray, strength: float, max_steps: int = _MAX_FOLD_STEPS, fold_count: int = FOLD_COUNT
    ) -> np.ndarray:
        """Return the density of a fit from `start` without each of the first folds, with shape (fold_count, cells)."""
        cells = self.cells
        training_fraction = 1 - 1 / FOLD_COUNT
        predictions = []
        for counts in self._training_sums[:fold_count] * cells.counts.sum():
            training_cells = replace(
                cells,
                counts=counts,
                poisson_scale=cells.poisson_scale * training_fraction,
                poisson_offset=np.maximum(cells.poisson_offset, -counts),
            )
            parameters = self.minimize_loss(start, strength, max_steps, training_cells)
            predictions.append(self.evaluate_model(parameters))
        return np.array(predictions)


def refit_parameters(
    model: ParametricModel, sample: BinnedSample, region: Region, start: np.ndarray, strength: float
) -> np.ndarray:
    """Return the parameters of `model` for `sample`, starting from the parameters `start` of a similar sample."""
    with limit_blas_threads():
        return BinnedFit(model, sample, region).minimize_loss(start, strength, _MAX_REFIT_STEPS)


def build_model_estimate(
    model: ParametricModel, parameters: np.ndarray, sample: BinnedSample, region: Region
) -> ParametricEstimate:
    """Return the estimate of `model` at the `parameters` that were fitted to `sample`."""
    warn_if_sums_negative(sample, 0.0, "Check the weights.")
    fitted = FittedModel(model, parameters, region.axes)
    return ParametricEstimate.from_function(fitted, parameters, sample, region, tolerance=1e-5)


@functools.lru_cache(maxsize=8)
def _trace_loss(model: ParametricModel) -> Callable[..., tuple[Array, Array]]:
    """Return a graph for the loss and its gradient that serves any number of parameters and cells."""

    def compute_loss(parameters: Array, points: Array, cells: Array, strength: Array) -> tuple[Array, Array]:
        density = tf.exp(tf.minimum(model.compute_log_density(parameters, points), _MAX_LOG_DENSITY))
        loss = strength * model.compute_penalty(parameters) - compute_raw_log_likelihood(density, *tf.unstack(cells))
        return loss, tf.gradients(loss, parameters)[0]

    return tf.function(compute_loss, autograph=False).get_concrete_function(
        tf.TensorSpec([None], tf.float64),
        tf.TensorSpec([None, len(model.periodic)], tf.float64),
        tf.TensorSpec([4, None], tf.float64),
        tf.TensorSpec([], tf.float64),
    )


def _minimize_with_early_stopping(
    compute_loss: LossFunction, start: np.ndarray, scales: np.ndarray, max_steps: int
) -> np.ndarray:
    """Return the parameters at which L-BFGS stops. It works on their offsets from `start`, in units of `scales`."""
    from scipy.optimize import minimize

    losses: list[float] = []

    def compute_scaled_loss(offsets: np.ndarray) -> tuple[float, np.ndarray]:
        loss, gradient = compute_loss(start + offsets * scales)
        return loss, gradient * scales

    def stop_at_plateau(intermediate_result: OptimizeResult) -> None:  # SciPy requires this parameter name
        losses.append(intermediate_result.fun)
        if len(losses) > _PATIENCE and losses[-_PATIENCE] - losses[-1] < _PATIENCE * _MIN_GAIN_PER_STEP:
            raise StopIteration

    options = {"maxiter": max_steps, "maxcor": 20, "ftol": 0}
    result = minimize(
        compute_scaled_loss,
        np.zeros_like(start),
        jac=True,
        method="L-BFGS-B",
        callback=stop_at_plateau,
        options=options,
    )
    return start + scales * result.x
