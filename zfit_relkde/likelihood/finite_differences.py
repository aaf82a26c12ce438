"""An expression for any function, whose derivatives are finite differences in its own parameters."""

from __future__ import annotations

import itertools
from collections.abc import Callable, Iterable
from typing import NamedTuple

import numpy as np

from .expressions import Expression, TemplateGrids, TemplateJacobians
from .parameter_space import ParameterSpace

type VJPFunction = Callable[[np.ndarray, np.ndarray, TemplateGrids], TemplateJacobians]
"""Has the arguments and the result of `Expression.compute_vjp`."""

# A step is adapted until the second difference, relative to the values, lies between these bounds. Above them the
# truncation error counts, and below them the rounding error, unless the first difference is large enough by itself.
_MAX_SECOND_DIFFERENCE = 1e-5
_MIN_SECOND_DIFFERENCE = 1e-8
_TARGET_SECOND_DIFFERENCE = 1e-6
_MIN_FIRST_DIFFERENCE = 1e-4
_MAX_STEP_FACTOR = 30.0
_MAX_ADAPTATIONS = 4
_INITIAL_RELATIVE_STEP = 1e-3


class _PartialDerivative(NamedTuple):
    """The first derivative in one parameter, and the change of the values over one signed `step`."""

    derivative: np.ndarray
    step: float
    change: np.ndarray


class FunctionExpression(Expression):
    """`function(point)`, which must read only the entries `indices`, and is never called beyond their limits.

    `min_scale` is the least magnitude that changes are compared with, for a function whose zero means nothing.
    """

    def __init__(
        self,
        function: Callable[[np.ndarray], np.ndarray],
        indices: Iterable[int],
        space: ParameterSpace,
        vjp: VJPFunction | None = None,
        min_scale: float = 1e-300,
    ) -> None:
        super().__init__(indices)
        self._function = function
        self._space = space
        self._vjp = vjp
        self._min_scale = min_scale
        self._steps: dict[int, float] = {}

    def _evaluate(self, point: np.ndarray) -> np.ndarray:
        return self._function(point)

    def _compute_jacobian(self, point: np.ndarray) -> np.ndarray:
        derivatives = [partial.derivative for partial in self._get_partial_derivatives(point)]
        return np.reshape(derivatives, (len(self.indices), len(self.evaluate(point))))

    def contract_hessian(self, point: np.ndarray, weights: np.ndarray) -> np.ndarray:
        partials = self._get_partial_derivatives(point)
        steps = np.array([partial.step for partial in partials])
        second_differences = np.diag([2 * weights @ (change - step * slope) for slope, step, change in partials])
        for row, column in itertools.combinations(range(len(partials)), 2):
            displaced = point.copy()
            displaced[self.indices[[row, column]]] += steps[[row, column]]
            joint_change = self._function(displaced) - self.evaluate(point)
            difference = weights @ (joint_change - partials[row].change - partials[column].change)
            second_differences[row, column] = second_differences[column, row] = difference
        return second_differences / np.outer(steps, steps)

    def compute_vjp(self, point: np.ndarray, rows: np.ndarray, grids: TemplateGrids) -> TemplateJacobians:
        return self._vjp(point, rows, grids) if self._vjp else {}

    def _get_partial_derivatives(self, point: np.ndarray) -> list[_PartialDerivative]:
        def differentiate_all(point: np.ndarray) -> list[_PartialDerivative]:
            return [self._differentiate(point, index) for index in self.indices]

        return self._get_or_compute("partial derivatives", point, differentiate_all)

    def _differentiate(self, point: np.ndarray, index: int) -> _PartialDerivative:
        """Return the derivative of the parabola through `point` and two neighbors, and adapt the step if needed."""
        values = self.evaluate(point)
        limit_range = self._space.upper[index] - self._space.lower[index]
        typical_size = min(abs(point[index]) + self._space.step_sizes[index], limit_range)
        step = self._steps.get(index, _INITIAL_RELATIVE_STEP * typical_size)
        for _ in range(_MAX_ADAPTATIONS):
            step = min(step, limit_range / 4)
            near_offset, far_offset = self._select_offsets(point[index], index, step)
            near_change = self._evaluate_displaced(point, index, near_offset) - values
            far_change = self._evaluate_displaced(point, index, far_offset) - values
            quadratic = (far_change / far_offset - near_change / near_offset) / (far_offset - near_offset)
            first_difference = np.abs(near_change).max(initial=0)
            scale = max(np.abs(values).max(initial=0) + first_difference, self._min_scale)
            second_difference = 2 * step**2 * np.abs(quadratic).max(initial=0)
            factor = _compute_step_factor(first_difference / scale, second_difference / scale)
            if factor == 1:
                break
            step = max(step * factor, 1e-10 * typical_size)
        self._steps[index] = abs(near_offset)
        return _PartialDerivative(near_change / near_offset - quadratic * near_offset, near_offset, near_change)

    def _select_offsets(self, value: float, index: int, step: float) -> tuple[float, float]:
        """Return two exactly representable offsets from `value`, both on one side if a limit is near."""
        if value + step > self._space.upper[index]:
            offsets = (-step, -2 * step)
        elif value - step < self._space.lower[index]:
            offsets = (step, 2 * step)
        else:
            offsets = (step, -step)
        return (value + offsets[0]) - value, (value + offsets[1]) - value

    def _evaluate_displaced(self, point: np.ndarray, index: int, offset: float) -> np.ndarray:
        displaced = point.copy()
        displaced[index] += offset
        return self._function(displaced)


def _compute_step_factor(first_difference: float, second_difference: float) -> float:
    """Return the factor by which to change a step that gave these relative differences, or 1 to keep it."""
    if not np.isfinite(second_difference):
        return 1 / _MAX_STEP_FACTOR
    factor = np.sqrt(_TARGET_SECOND_DIFFERENCE / max(second_difference, 1e-300))
    if second_difference > _MAX_SECOND_DIFFERENCE:
        return max(factor, _MAX_STEP_FACTOR**-2)
    if second_difference < _MIN_SECOND_DIFFERENCE and 0 < first_difference < _MIN_FIRST_DIFFERENCE:
        return min(factor, 3 * _MIN_FIRST_DIFFERENCE / first_difference, _MAX_STEP_FACTOR)
    return 1.0
