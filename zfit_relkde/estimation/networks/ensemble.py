"""A cross-fitted ensemble of `AutoregressiveMDN`s:

    P(x) = sum_k a_k P_k(x)

Member k is trained on all folds but fold k, and has its own order of the variables.
"""

from __future__ import annotations

import functools
import math
import operator
from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from ...data.binned_sample import FOLD_COUNT
from ...data.event_sample import EventSample
from ...geometry.region import Region
from ...integration.line_segments import find_allowed_intervals
from ...numerics.arrays import Array, Columns, RandomGenerator, take_rows
from ...numerics.floor import DENSITY_FLOOR
from ...numerics.grid import Grid
from ...utils.threads import run_in_threads
from .mdn import AutoregressiveMDN, drop_implicit_constraints
from .optimizer import draw_batches, optimize_layers

_MAX_TRAINING_EVENT_COUNT = 2**18
_MAX_VALIDATION_EVENT_COUNT = 2**15
# The number of steps is proportional to the square root of the effective event count, and the weight decay inversely.
_STEPS_PER_SQRT_EVENT = 20
_WEIGHT_DECAY_SCALE = 1.0
_MIN_STEP_COUNT = 600
_MAX_STEP_COUNTS = {2: 2500}  # by number of dimensions
_MAX_STEP_COUNT_HIGH_DIM = 3500
# Effective degrees of freedom for each variable. The estimate of the optimism is too noisy to trust a lower value.
_MIN_EFFECTIVE_DOF = 25


@dataclass(frozen=True, eq=False)
class MDNEnsemble:
    """The mean of `members` with `weights` that add up to 1.

    `optimism` is the mean log density of training events, minus that of new events.
    """

    members: tuple[AutoregressiveMDN, ...]
    weights: tuple[float, ...]
    optimism: float

    def __call__(self, columns: Columns) -> Array:
        """Return the density at `columns`, normalized in the unit cube."""
        pairs = zip(self.members, self.weights, strict=True)
        terms = (member(columns) * np.float64(weight) for member, weight in pairs if weight)
        return functools.reduce(operator.add, terms)

    def tabulate(self, grid: Grid) -> np.ndarray:
        """Return node values on `grid` whose linear interpolation approximates the density."""
        pairs = zip(_tabulate_members(self.members, grid), self.weights, strict=True)
        return sum((weight * values for values, weight in pairs if weight), np.zeros(()))

    def draw_points(self, uniform: np.ndarray) -> dict[str, np.ndarray]:
        """Return points of this density from `uniform`, numbers in [0, 1) with shape (variables, points).

        Each member transforms a consecutive block of them, whose size is proportional to its weight.
        """
        block_ends = np.round(np.cumsum(self.weights)[:-1] * uniform.shape[1]).astype(int)
        blocks = np.split(uniform, block_ends, axis=1)
        samples = [member.draw_points(block) for member, block in zip(self.members, blocks, strict=True) if block.size]
        return {name: np.concatenate([columns[name] for columns in samples]) for name in samples[0]}

    def with_smoothing(self, obs: Sequence[str], widths: Sequence[float]) -> MDNEnsemble:
        """Return the ensemble with `widths` as the `smoothing_widths` of the variables `obs`."""
        widths_by_name = dict(zip(obs, widths, strict=True))
        members = tuple(
            replace(member, smoothing_widths=tuple(widths_by_name[name] for name in member.region.obs))
            for member in self.members
        )
        return replace(self, members=members)

    def drop_fold(self, fold: int) -> MDNEnsemble:
        """Return the ensemble with all weight on the member that was trained without `fold`."""
        return replace(self, weights=tuple(np.eye(FOLD_COUNT)[fold].tolist()))

    def resample(self, rng: RandomGenerator) -> MDNEnsemble:
        """Return a replica with random weights. The members are not trained again."""
        return replace(self, weights=tuple(rng.dirichlet([0.5] * FOLD_COUNT).tolist()))


@functools.lru_cache(maxsize=2)
def _tabulate_members(members: tuple[AutoregressiveMDN, ...], grid: Grid) -> list[np.ndarray]:
    return run_in_threads([functools.partial(member.tabulate, grid) for member in members])


@dataclass(frozen=True, eq=False)
class _TrainingSample:
    """Shuffled events, as `columns` and as `unit_coordinates` with shape (events, axes), with positive `weights`."""

    columns: Columns
    unit_coordinates: np.ndarray
    weights: np.ndarray
    folds: np.ndarray

    @classmethod
    def from_events(cls, events: EventSample, rng: RandomGenerator) -> _TrainingSample:
        folds = events.folds
        # Sorting first makes the result independent of the order of the events.
        sorted_rows = np.argsort(events.unit_coordinates[:, 0], kind="stable")
        rows = sorted_rows[rng.permutation(len(folds))[:_MAX_TRAINING_EVENT_COUNT]]
        weights = np.abs(events.get_point_weights()[rows])
        return cls(take_rows(events.columns, rows), events.unit_coordinates[rows], weights, folds[rows])

    @property
    def effective_event_count(self) -> float:
        return self.weights.sum() ** 2 / (self.weights @ self.weights)


def train_ensemble(events: EventSample, region: Region) -> MDNEnsemble:
    """Return an ensemble for `events` with their absolute weights, as negative ones make the likelihood unbounded."""
    region = drop_implicit_constraints(region)
    dimensions = len(region.axes)
    rng = np.random.default_rng(0)
    sample = _TrainingSample.from_events(events, rng)
    members, training_data = _prepare_members(sample, region, _draw_variable_orders(dimensions, rng))

    sqrt_event_count = math.sqrt(sample.effective_event_count)
    max_step_count = _MAX_STEP_COUNTS.get(dimensions, _MAX_STEP_COUNT_HIGH_DIM)
    step_count = int(np.clip(_STEPS_PER_SQRT_EVENT * sqrt_event_count, _MIN_STEP_COUNT, max_step_count))
    batches = np.array(
        [draw_batches(sample.weights * (sample.folds != fold), step_count, rng) for fold in range(FOLD_COUNT)]
    )
    layers = optimize_layers(training_data, batches, _WEIGHT_DECAY_SCALE / sqrt_event_count, rng)
    trained_members = tuple(
        replace(member, layers=tuple(layer[index].astype(float) for layer in layers))
        for index, member in enumerate(members)
    )

    min_optimism = _MIN_EFFECTIVE_DOF * dimensions / events.totals.effective_event_count
    optimism = max(_estimate_optimism(trained_members, sample), min_optimism)
    return MDNEnsemble(trained_members, (1 / FOLD_COUNT,) * FOLD_COUNT, optimism)


def _draw_variable_orders(dimensions: int, rng: RandomGenerator) -> list[np.ndarray]:
    """Return one permutation of the variables for each fold. Every second one is the reverse of its predecessor."""
    identity = np.arange(dimensions)
    orders = [identity, identity[::-1]]
    for shift in (1, 2):
        order = np.roll(rng.permutation(dimensions) if dimensions > 3 else identity, shift)
        orders += [order, order[::-1]]
    return orders[:FOLD_COUNT]


def _prepare_members(
    sample: _TrainingSample, region: Region, orders: list[np.ndarray]
) -> tuple[list[AutoregressiveMDN], np.ndarray]:
    """Return a member without layers for each of the variable `orders`, and the data for `optimize_layers`."""
    center = np.average(sample.unit_coordinates, 0, sample.weights)
    covariance = np.cov(sample.unit_coordinates.T, aweights=sample.weights)
    covariance += np.diag(1e-10 * covariance.diagonal() + 1e-16)  # keeps it positive definite
    members = []
    member_data = []
    for order in orders:
        whitening = np.linalg.inv(np.linalg.cholesky(covariance[np.ix_(order, order)]))
        ordered_region = region.select_axes([region.obs[index] for index in order])
        member = AutoregressiveMDN(ordered_region, center[order], whitening, layers=())
        members.append(member)
        member_data.append(_compute_residuals_and_limits(member, sample.columns, sample.unit_coordinates[:, order]))
    return members, np.array(_pad_to_common_width(member_data), np.float32)


def _compute_residuals_and_limits(
    member: AutoregressiveMDN, columns: Columns, unit_coordinates: np.ndarray
) -> np.ndarray:
    """Return each residual, and the limits of its allowed intervals in the same units.

    `unit_coordinates` has its axes in the order of `member`. The result has shape (events, axes, 1 + 2 * intervals).
    """
    region = member.region
    residuals = (unit_coordinates - member.center) @ member.whitening.T
    variable_data = []
    for index, axis in enumerate(region.axes):
        limits = find_allowed_intervals(region, axis, {name: columns[name] for name in region.obs[:index]})
        unit_limits = axis.to_unit_interval(limits).transpose(1, 2, 0).reshape(limits.shape[1], -1)
        limit_offsets = unit_limits - unit_coordinates[:, index, None]
        residual_limits = residuals[:, index, None] + limit_offsets * member.whitening[index, index]
        variable_data.append(np.c_[residuals[:, index], residual_limits])
    return np.stack(_pad_to_common_width(variable_data), axis=1)


def _pad_to_common_width(arrays: list[np.ndarray]) -> list[np.ndarray]:
    """Return `arrays` with their last axes padded to the same length. The zeros stand for empty intervals."""
    width = max(array.shape[-1] for array in arrays)
    return [np.pad(array, [(0, 0)] * (array.ndim - 1) + [(0, width - array.shape[-1])]) for array in arrays]


def _estimate_optimism(members: Sequence[AutoregressiveMDN], sample: _TrainingSample) -> float:
    """Return by how much an event's log density over all `members` exceeds that under the one that held it out."""
    rows = slice(_MAX_VALIDATION_EVENT_COUNT)
    columns = take_rows(sample.columns, rows)
    weights = sample.weights[rows]
    densities = np.array(run_in_threads([functools.partial(member, columns) for member in members]))
    log_densities = np.log(densities + DENSITY_FLOOR)
    # The members differ in quality, so the mean of each is subtracted.
    log_densities -= np.average(log_densities, 1, weights)[:, None]
    held_out_log_densities = log_densities[sample.folds[rows], np.arange(len(weights))]
    return float(np.average(log_densities.mean(axis=0) - held_out_log_densities, weights=weights))
