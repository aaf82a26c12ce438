"""An autoregressive mixture density network (Bishop 1994; Uria, Murray and Larochelle, NIPS 26 (2013)):

    P(x) = p(x_1) p(x_2 | x_1) p(x_3 | x_1, x_2) ...

Each factor is a Gaussian mixture, normalized on the allowed intervals of its variable. A network computes its weights,
means and widths from the preceding variables. All lengths are in the unit cube of the (transformed) ranges.
"""

from __future__ import annotations

import functools
import math
import operator
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import scipy.special

from ...geometry.constraints import Veto
from ...geometry.region import Region
from ...geometry.three_body import DalitzBoundary
from ...integration.line_segments import find_allowed_intervals
from ...numerics.arrays import Array, Columns, apply_in_batches, call_with_numpy, get_first_column, get_namespace
from ...numerics.grid import Grid
from ...utils.lazy_imports import is_tensor, tf

# Widths are in standard deviations of a variable's residual from its linear regression on the preceding ones.
MIN_COMPONENT_WIDTH = 1e-4
MAX_LOG_WIDTH = 5.0
_MIN_INSIDE_PROBABILITY = np.float64(1e-6)
_MAX_INPUT = 4.0
_NUMPY_BATCH_SIZE = 2**13
_TENSOR_BATCH_SIZE = 2**18
_SQRT_TWO_PI = np.float64(math.sqrt(2 * math.pi))


def drop_implicit_constraints(region: Region) -> Region:
    """Return `region` with only those constraints whose boundary is known in closed form."""
    constraints = (constraint for constraint in region.constraints if isinstance(constraint, DalitzBoundary | Veto))
    return Region(region.axes, tuple(constraints))


def compress_inputs(residuals: Array) -> Array:
    """Return `residuals` mapped smoothly into a bounded range, so that outliers stay near the training inputs."""
    return residuals / get_namespace(residuals).sqrt(1 + (residuals / _MAX_INPUT) ** 2)


def apply_activation(values: Array) -> tuple[Array, Array]:
    """Return the activation x + sqrt(x^2 + 1) of `values`, and that square root. Their ratio is the derivative.

    This is a smooth rectifier that needs no exponential.
    """
    root = get_namespace(values).sqrt(values * values + 1)
    return values + root, root


class _TruncatedMixture(NamedTuple):
    """The conditional density of one variable. An axis of points has length 1 if nothing depends on the point.

    Attributes:
        weights: The weights that normalize the mixture on the allowed intervals, with shape (points, components).
        means: The means, with the same shape.
        widths: The standard deviations, with the same shape.
        limit_cdfs: The CDFs at the lower and upper limits, with shape (2, points, intervals, components).
    """

    weights: Array
    means: Array
    widths: Array
    limit_cdfs: Array


@dataclass(frozen=True, eq=False)
class AutoregressiveMDN:
    """A density with one network for each variable but the first.

    Attributes:
        region: The region, with its axes in the autoregressive order.
        center: The mean of the training events.
        whitening: A lower triangular matrix, such that `whitening @ (x - center)` are uncorrelated residuals.
        layers: `layers[k][j]` is the matrix of layer k for variable j, with the biases as its last column.
        smoothing_widths: For each variable, a width that is added in quadrature, relative to that of each component.
    """

    region: Region
    center: np.ndarray
    whitening: np.ndarray
    layers: tuple[np.ndarray, ...]
    smoothing_widths: tuple[float, ...] = ()

    def __call__(self, columns: Columns) -> Array:
        """Return the density at `columns`, normalized in the unit cube."""
        columns = {name: columns[name] for name in self.region.obs}
        batch_size = _TENSOR_BATCH_SIZE if is_tensor(get_first_column(columns)) else _NUMPY_BATCH_SIZE
        return apply_in_batches(self._evaluate_batch, columns, batch_size)

    def tabulate(self, grid: Grid) -> np.ndarray:
        """Return node values on `grid` whose linear interpolation approximates the density."""
        ordered_grid = grid.select_axes(self.region.obs)
        values = np.ones(())
        for index, unit_nodes in enumerate(ordered_grid.unit_nodes):
            preceding = ordered_grid.select_axes(ordered_grid.obs[:index]).make_node_columns() if index else {}
            factor = _tabulate_mixture(self._compute_conditional(index, preceding), unit_nodes, values.size)
            if ordered_grid.axes[index].periodic:
                factor[:, [0, -1]] = factor[:, [0, -1]].mean(axis=1, keepdims=True)
            values = values[..., None] * (factor.reshape(*values.shape, -1) / _SQRT_TWO_PI)
        return values.transpose([ordered_grid.obs.index(name) for name in grid.obs])

    def draw_points(self, uniform: np.ndarray) -> dict[str, np.ndarray]:
        """Return points of this density from `uniform`, numbers in [0, 1) with shape (variables, points).

        It uses inverse transform sampling, which preserves the low discrepancy of quasi-random numbers.
        """
        columns: dict[str, np.ndarray] = {}
        for index, (axis, probabilities) in enumerate(zip(self.region.axes, uniform, strict=True)):
            unit_coordinates = _draw_from_mixture(self._compute_conditional(index, columns), probabilities)
            columns[axis.name] = axis.from_unit_interval(unit_coordinates)
        return columns

    def _evaluate_batch(self, columns: Columns) -> Array:
        xp = get_namespace(*columns.values())
        factors = []
        for index, axis in enumerate(self.region.axes):
            weights, means, widths, _ = self._compute_conditional(index, columns)
            pulls = (axis.to_unit_interval(columns[axis.name])[:, None] - means) / widths
            factors.append(xp.sum(xp.exp(pulls * pulls / -2) * (weights / widths), axis=1) / _SQRT_TWO_PI)
        return functools.reduce(operator.mul, factors)

    def _compute_conditional(self, index: int, columns: Columns) -> _TruncatedMixture:
        """Return the density of variable `index`, given the preceding variables in `columns`."""
        weights, means, widths = self._compute_components(index, columns)
        xp = get_namespace(weights)
        limits = xp.asarray(self._find_limits(index, columns))
        limit_cdfs = _compute_normal_cdf((limits - means[:, None]) / widths[:, None])
        inside_probability = xp.sum(weights * xp.sum(limit_cdfs[1] - limit_cdfs[0], axis=1), axis=1, keepdims=True)
        weights = weights / xp.maximum(inside_probability, _MIN_INSIDE_PROBABILITY)
        return _TruncatedMixture(weights, means, widths, limit_cdfs)

    def _compute_components(self, index: int, columns: Columns) -> tuple[Array, Array, Array]:
        """Return the weights, means and widths for variable `index` before truncation, as (points, components)."""
        xp = get_namespace(*columns.values())
        if index == 0:
            outputs = xp.asarray(self.layers[-1][0][None, :, -1])
            linear_prediction = self.center[0]
        else:
            preceding = [axis.to_unit_interval(columns[axis.name]) for axis in self.region.axes[:index]]
            offsets = xp.stack(preceding, 1) - self.center[:index]
            outputs = self._run_network(index, offsets @ self.whitening[:index, :index].T)
            linear_shift = (offsets @ -self.whitening[index, :index, None]) / self.whitening[index, index]
            linear_prediction = linear_shift + self.center[index]

        logits, means, log_widths = xp.split(outputs, 3, axis=1)
        residual_std = 1 / self.whitening[index, index]
        weights = xp.exp(logits - xp.max(logits, axis=1, keepdims=True))
        widths = (xp.exp(xp.minimum(log_widths, MAX_LOG_WIDTH)) + np.float64(MIN_COMPONENT_WIDTH)) * residual_std
        if self.smoothing_widths:
            widths = widths * np.float64(math.hypot(1, self.smoothing_widths[index]))
        return weights / xp.sum(weights, axis=1, keepdims=True), means * residual_std + linear_prediction, widths

    def _run_network(self, index: int, residuals: Array) -> Array:
        """Return the outputs for variable `index` from the `residuals` of the preceding ones, as (points, outputs)."""
        input_matrix, *matrices = (layer[index] for layer in self.layers)
        values = compress_inputs(residuals) @ input_matrix[:, :index].T + input_matrix[:, -1]
        for matrix in matrices:
            values = apply_activation(values)[0] @ matrix[:, :-1].T + matrix[:, -1]
        return values

    def _find_limits(self, index: int, columns: Columns) -> Array:
        """Return the limits of the allowed intervals of variable `index`, with shape (2, points, intervals, 1)."""
        axis = self.region.axes[index]
        preceding_obs = self.region.obs[:index]
        if not any(axis.name in constraint.obs for constraint in self.region.constraints):
            return np.array([0.0, 1.0]).reshape(2, 1, 1, 1)

        def find_flat_limits(*values: np.ndarray) -> list[np.ndarray]:
            preceding = dict(zip(preceding_obs, values, strict=True))
            limits = axis.to_unit_interval(find_allowed_intervals(self.region, axis, preceding))
            return [limits.ravel(), np.array(limits.shape)]

        arguments = [columns[name] for name in preceding_obs]
        flat_limits, shape = call_with_numpy(find_flat_limits, arguments, [np.float64, np.int32])
        return get_namespace(flat_limits).reshape(flat_limits, [2, shape[1], shape[2], 1])


def _compute_normal_cdf(values: Array) -> Array:
    if is_tensor(values):
        return tf.math.erfc(values * np.float64(-(0.5**0.5))) / 2
    return scipy.special.ndtr(values)


def _tabulate_mixture(mixture: _TruncatedMixture, nodes: np.ndarray, point_count: int) -> np.ndarray:
    """Return sqrt(2 pi) times `mixture` at `nodes` in single precision, with shape (point_count, nodes).

    The variance that linear interpolation adds is subtracted from each component. A minimum width of half the spacing
    keeps it from falling between the nodes.
    """
    spacing = np.gradient(nodes).astype(np.float32)
    nodes = nodes.astype(np.float32)
    weights, means, widths = (
        array.astype(np.float32).T[..., None] for array in (mixture.weights, mixture.means, mixture.widths)
    )
    values = np.zeros((point_count, len(nodes)), np.float32)
    for weight, mean, width in zip(weights, means, widths, strict=True):
        variance = np.maximum(width**2 - spacing**2 / 6, spacing**2 / 4)
        # The lower limits on the exponent and the weight prevent underflow.
        exponent = np.maximum((nodes - mean) ** 2 / (-2 * variance), -60)
        values += np.maximum(weight, 1e-9) / np.sqrt(variance) * np.exp(exponent)
    return values


def _draw_from_mixture(mixture: _TruncatedMixture, uniform: np.ndarray) -> np.ndarray:
    """Return one value of `mixture` for each of the numbers `uniform` in [0, 1).

    A number selects a pair of an interval and a component. Its position within that pair's probability is the quantile.
    """
    weights, means, widths, limit_cdfs = mixture
    pair_probabilities = (limit_cdfs[1] - limit_cdfs[0]) * weights[:, None] + 1e-300
    cumulative = np.cumsum(pair_probabilities.reshape(len(pair_probabilities), -1), axis=1)
    targets = uniform * cumulative[:, -1]
    rows = np.arange(len(uniform)) % len(cumulative)
    pairs = np.minimum(np.sum(cumulative < targets[:, None], axis=1), cumulative.shape[1] - 1)
    intervals, components = np.divmod(pairs, means.shape[1])

    upper_tail_fractions = (cumulative[rows, pairs] - targets) / pair_probabilities[rows, intervals, components]
    lower_cdfs, upper_cdfs = limit_cdfs[:, rows, intervals, components]
    cdfs = upper_cdfs - upper_tail_fractions * (upper_cdfs - lower_cdfs)
    pulls = scipy.special.ndtri(np.clip(cdfs, 1e-300, 1 - 1e-16))
    return np.clip(means[rows, components] + widths[rows, components] * pulls, 0, 1)
