"""Constraints that restrict a region to a subset of its bounding box."""

from __future__ import annotations

import functools
import operator
from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from ..formula import Formula
from ..numerics.arrays import (
    Array,
    Columns,
    add_constant_columns,
    as_tensor,
    call_with_numpy,
    get_first_column,
    get_namespace,
    take_rows,
)
from ..numerics.discontinuities import find_discontinuities
from ..numerics.grid import Axis
from ..utils.lazy_imports import enter_eager_scope, tf

_SCAN_STEP_COUNT = 256

Bound = float | Formula | Callable[..., Array]


@dataclass(frozen=True)
class Constraint(ABC):
    """A condition on the variables `obs`."""

    obs: tuple[str, ...]

    @property
    def is_veto(self) -> bool:
        """Whether the constraint removes events that were produced, unlike a kinematic limit."""
        return False

    @abstractmethod
    def contains(self, columns: Columns) -> Array:
        """Return the mask of the points that satisfy the constraint. `columns` may hold arrays or tensors."""

    def classify_side(self, columns: Columns) -> np.ndarray:
        """Return a small integer label for each point, which changes at the boundary.

        If the labels on the two sides of a band differ, a scan finds the band however narrow it is.
        """
        return self.contains(columns)

    def find_intersections(self, axis: Axis, fixed_columns: Columns) -> np.ndarray:
        """Return the values at which lines along `axis` intersect the boundary.

        Each row of `fixed_columns` defines one line. The result has shape (lines, intersections), padded with NaN,
        and may have a single row if it is the same for all lines.
        """
        line_columns = {name: fixed_columns[name] for name in self.obs if name != axis.name}
        line_count = count_lines(line_columns)

        def classify_on_lines(line_indices: np.ndarray, x: np.ndarray) -> np.ndarray:
            return self.classify_side({**take_rows(line_columns, line_indices), axis.name: x})

        return find_discontinuities(classify_on_lines, line_count, axis.lower, axis.upper, _SCAN_STEP_COUNT)


@dataclass(frozen=True)
class Veto(Constraint):
    """Removes the points with `lower < coefficients @ obs < upper`."""

    lower: float
    upper: float
    coefficients: tuple[float, ...] = (1.0,)

    @property
    def is_veto(self) -> bool:
        return True

    def _compute_combination(self, columns: Columns, excluded_name: str | None = None) -> Array:
        terms = zip(self.obs, self.coefficients, strict=True)
        return sum(coefficient * columns[name] for name, coefficient in terms if name != excluded_name)

    def contains(self, columns: Columns) -> Array:
        combination = self._compute_combination(columns)
        return (combination <= np.float64(self.lower)) | (combination >= np.float64(self.upper))

    def classify_side(self, columns: Columns) -> Array:
        return np.searchsorted([self.lower, self.upper], self._compute_combination(columns))

    def find_intersections(self, axis: Axis, fixed_columns: Columns) -> np.ndarray:
        offsets = np.reshape(self._compute_combination(fixed_columns, excluded_name=axis.name), (-1, 1))
        coefficient = self.coefficients[self.obs.index(axis.name)]
        return ([self.lower, self.upper] - offsets) / coefficient


class KinematicLimit(Veto):
    """The linear condition of a `Veto`, for a range in which no event is produced."""

    @property
    def is_veto(self) -> bool:
        return False


@dataclass(frozen=True)
class BoundsConstraint(Constraint):
    """Keeps the last variable of `obs` between `lower` and `upper`, which are functions of the other variables."""

    lower: Bound
    upper: Bound

    def evaluate_bounds(self, columns: Columns) -> tuple[Array, Array]:
        """Return the lower and the upper bound at each point of `columns`."""
        arguments = {name: columns[name] for name in self.obs[:-1]}
        with np.errstate(all="ignore"):  # the bounds need not be defined outside the base phase space
            return _evaluate_bound(self.lower, arguments), _evaluate_bound(self.upper, arguments)

    def contains(self, columns: Columns) -> Array:
        lower, upper = self.evaluate_bounds(columns)
        values = columns[self.obs[-1]]
        return (values >= lower) & (values <= upper)

    def classify_side(self, columns: Columns) -> np.ndarray:
        lower, upper = self.evaluate_bounds(columns)
        values = columns[self.obs[-1]]
        return (values >= lower) + 2 * (values <= upper)

    def find_intersections(self, axis: Axis, fixed_columns: Columns) -> np.ndarray:
        if axis.name != self.obs[-1]:
            return super().find_intersections(axis, fixed_columns)
        return np.stack(self.evaluate_bounds(fixed_columns), axis=1)


def _evaluate_bound(bound: Bound, arguments: Columns) -> Array:
    """Return the value of `bound` at each point of `arguments`, also if it is constant."""
    if isinstance(bound, float | Formula):
        values = np.float64(bound) if isinstance(bound, float) else bound(arguments)
        first_column = get_first_column(arguments)
        return values + get_namespace(first_column).zeros_like(first_column)

    def call_bound(*arrays: np.ndarray) -> list[np.ndarray]:
        return [np.broadcast_to(bound(*arrays), arrays[0].shape)]

    return call_with_numpy(call_bound, list(arguments.values()), [np.float64])[0]


@dataclass(frozen=True)
class FormulaCut(Constraint):
    """Keeps the points at which `formula` is nonzero."""

    formula: Formula

    @property
    def is_veto(self) -> bool:
        return True

    def contains(self, columns: Columns) -> Array:
        return abs(self.formula({name: columns[name] for name in self.obs})) > 0


@dataclass(frozen=True)
class FunctionalLimit(Constraint):
    """A user-defined limit of a `zfit.Space`. `function` maps a tensor of shape (points, obs) to booleans."""

    function: Callable[[Array], Array]

    def contains(self, columns: Columns) -> Array:
        values = [columns[name] for name in self.obs]
        if get_namespace(*values) is not np:
            return tf.reshape(self.function(tf.stack(values, axis=1)), [-1])
        with enter_eager_scope():
            return np.ravel(self.function(as_tensor(np.stack(values, axis=1))))


@dataclass(frozen=True)
class SlicedConstraint(Constraint):
    """`constraint` with some of its variables fixed, one for each (name, value) in `values`."""

    constraint: Constraint
    values: tuple[tuple[str, float], ...]

    def contains(self, columns: Columns) -> Array:
        return self.constraint.contains(add_constant_columns(columns, self.values))

    def classify_side(self, columns: Columns) -> np.ndarray:
        return self.constraint.classify_side(add_constant_columns(columns, self.values))


def intersect_masks(masks: list[Array]) -> Array:
    """Return the elementwise conjunction of `masks`, which may be arrays or tensors."""
    return functools.reduce(operator.and_, masks)


def count_lines(fixed_columns: Columns) -> int:
    """Return the number of lines or slices that `fixed_columns` defines: one for each row, or 1 without columns."""
    return len(get_first_column(fixed_columns)) if fixed_columns else 1
