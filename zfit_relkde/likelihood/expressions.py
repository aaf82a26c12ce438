"""Arrays as functions of the floating parameters, with exact derivatives of their sums and products.

A `point` has one value for each floating parameter. An expression depends only on the entries `indices`, is
differentiated only in those, and is computed again only when those change. A scalar has the shape (1,).
"""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any

import numpy as np

from ..numerics.grid import Grid

type TemplateGrids = Mapping[object, Grid]
"""By `template_id`, the grid of a table of factors that multiplies the template."""

type TemplateJacobians = dict[object, np.ndarray]
"""By `template_id`, derivatives in those factors where all are 1, of shape (rows, nodes)."""


class Expression(ABC):
    """A vector of length n that depends on the k sorted `indices`. Its results are cached, so never modify them."""

    def __init__(self, indices: Iterable[int]) -> None:
        self.indices = np.array(sorted(set(indices)), int)
        self._last_results: dict[str, tuple[bytes, Any]] = {}

    def evaluate(self, point: np.ndarray) -> np.ndarray:
        """Return the values, of shape (n,)."""
        return self._get_or_compute("values", point, self._evaluate)

    def compute_jacobian(self, point: np.ndarray) -> np.ndarray:
        """Return the first derivatives, of shape (k, n)."""
        return self._get_or_compute("jacobian", point, self._compute_jacobian)

    def contract_hessian(self, point: np.ndarray, weights: np.ndarray) -> np.ndarray:
        """Return the Hessian of `weights @ values`, of shape (k, k)."""
        return np.zeros((len(self.indices),) * 2)

    def compute_vjp(self, point: np.ndarray, rows: np.ndarray, grids: TemplateGrids) -> TemplateJacobians:
        """Return the derivatives of `rows @ values` in the factors of those templates that the expression contains."""
        return {}

    @abstractmethod
    def _evaluate(self, point: np.ndarray) -> np.ndarray: ...

    @abstractmethod
    def _compute_jacobian(self, point: np.ndarray) -> np.ndarray: ...

    def _get_or_compute[T](self, name: str, point: np.ndarray, compute: Callable[[np.ndarray], T]) -> T:
        key = point[self.indices].tobytes()
        last_key, result = self._last_results.get(name, (None, None))
        if key != last_key:
            result = compute(point)
            self._last_results[name] = (key, result)
        return result  # type: ignore[return-value]


class Constant(Expression):
    def __init__(self, values: float | np.ndarray) -> None:
        super().__init__(())
        self._values = np.atleast_1d(np.asarray(values, float))

    def _evaluate(self, point: np.ndarray) -> np.ndarray:
        return self._values

    def _compute_jacobian(self, point: np.ndarray) -> np.ndarray:
        return np.zeros((0, len(self._values)))


class Variable(Expression):
    """One floating parameter."""

    def _evaluate(self, point: np.ndarray) -> np.ndarray:
        return point[self.indices]

    def _compute_jacobian(self, point: np.ndarray) -> np.ndarray:
        return np.ones((1, 1))


class SumOfProducts(Expression):
    """The sum of `left * right` over `pairs`. A scalar is broadcast, but all products have the same length."""

    def __init__(self, pairs: Sequence[tuple[Expression, Expression]]) -> None:
        super().__init__(index for pair in pairs for factor in pair for index in factor.indices)
        self._pairs = pairs
        # Each factor with its partner, and the positions of their parameters within `indices`.
        self._factors = [
            (factor, partner, self.indices.searchsorted(factor.indices), self.indices.searchsorted(partner.indices))
            for pair in pairs
            for factor, partner in (pair, pair[::-1])
        ]

    def _evaluate(self, point: np.ndarray) -> np.ndarray:
        products = (left.evaluate(point) * right.evaluate(point) for left, right in self._pairs)
        return sum(products, next(products))

    def _compute_jacobian(self, point: np.ndarray) -> np.ndarray:
        jacobian = np.zeros((len(self.indices), len(self.evaluate(point))))
        for factor, partner, positions, _ in self._factors:
            if len(positions):
                partner_values = partner.evaluate(point)
                for position, row in zip(positions, factor.compute_jacobian(point), strict=True):
                    jacobian[position] += row * partner_values
        return jacobian

    def contract_hessian(self, point: np.ndarray, weights: np.ndarray) -> np.ndarray:
        hessian = super().contract_hessian(point, weights)
        for factor, partner, positions, partner_positions in self._factors:
            if not len(positions):
                continue
            factor_weights = _undo_broadcast(weights * partner.evaluate(point), factor.evaluate(point))
            hessian[positions[:, None], positions] += factor.contract_hessian(point, factor_weights)
            if len(partner_positions):
                partner_jacobian = partner.compute_jacobian(point)
                weighted_jacobian = _undo_broadcast(weights * partner_jacobian, factor.evaluate(point))
                hessian[positions[:, None], partner_positions] += factor.compute_jacobian(point) @ weighted_jacobian.T
        return hessian

    def compute_vjp(self, point: np.ndarray, rows: np.ndarray, grids: TemplateGrids) -> TemplateJacobians:
        jacobians: TemplateJacobians = {}
        for factor, partner, _, _ in self._factors:
            if type(factor) in (Constant, Variable):
                continue
            factor_rows = _undo_broadcast(rows * partner.evaluate(point), factor.evaluate(point))
            jacobians = add_jacobians(jacobians, factor.compute_vjp(point, factor_rows, grids))
        return jacobians


def add_jacobians(first: TemplateJacobians, second: TemplateJacobians) -> TemplateJacobians:
    return first | {key: first[key] + jacobian if key in first else jacobian for key, jacobian in second.items()}


def multiply(left: Expression, right: Expression) -> Expression:
    return SumOfProducts([(left, right)])


def add(terms: Iterable[Expression]) -> Expression:
    return SumOfProducts([(Constant(1), term) for term in terms])


def _undo_broadcast(weights: np.ndarray, values: np.ndarray) -> np.ndarray:
    """Return `weights`, summed over their last axis if `values` is a scalar."""
    return weights.sum(axis=-1, keepdims=True) if len(values) == 1 else weights


class Reciprocal(Expression):
    def __init__(self, operand: Expression) -> None:
        super().__init__(operand.indices)
        self._operand = operand

    def _evaluate(self, point: np.ndarray) -> np.ndarray:
        return 1 / self._operand.evaluate(point)

    def _compute_jacobian(self, point: np.ndarray) -> np.ndarray:
        return -self._operand.compute_jacobian(point) * self.evaluate(point) ** 2

    def contract_hessian(self, point: np.ndarray, weights: np.ndarray) -> np.ndarray:
        values = self.evaluate(point)
        jacobian = self._operand.compute_jacobian(point)
        outer_term = 2 * jacobian * (weights * values**3) @ jacobian.T
        return outer_term - self._operand.contract_hessian(point, weights * values**2)

    def compute_vjp(self, point: np.ndarray, rows: np.ndarray, grids: TemplateGrids) -> TemplateJacobians:
        return self._operand.compute_vjp(point, -rows * self.evaluate(point) ** 2, grids)


class MatrixProduct(Expression):
    """`matrix @ operand`, for a constant dense or sparse `matrix`."""

    def __init__(self, matrix: Any, operand: Expression) -> None:
        super().__init__(operand.indices)
        self._matrix = matrix
        self._operand = operand

    def _evaluate(self, point: np.ndarray) -> np.ndarray:
        return self._matrix @ self._operand.evaluate(point)

    def _compute_jacobian(self, point: np.ndarray) -> np.ndarray:
        return self._operand.compute_jacobian(point) @ self._matrix.T

    def contract_hessian(self, point: np.ndarray, weights: np.ndarray) -> np.ndarray:
        return self._operand.contract_hessian(point, weights @ self._matrix)

    def compute_vjp(self, point: np.ndarray, rows: np.ndarray, grids: TemplateGrids) -> TemplateJacobians:
        return self._operand.compute_vjp(point, rows @ self._matrix, grids)
