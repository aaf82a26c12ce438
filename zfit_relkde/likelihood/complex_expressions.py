"""The expressions that coherent sums need. A complex vector is a real one with alternating real and imaginary parts."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Sequence

import numpy as np
import scipy.sparse

from .expressions import Expression, MatrixProduct, SumOfProducts, TemplateGrids, TemplateJacobians
from .finite_differences import VJPFunction

TIMES_I = np.array([[0.0, -1.0], [1.0, 0.0]])
"""The matrix that multiplies one complex number by i."""


class Stack(Expression):
    """The vector of the scalar `entries`, which contain no template."""

    def __init__(self, entries: Sequence[Expression]) -> None:
        super().__init__(index for entry in entries for index in entry.indices)
        self._entries = entries
        self._positions = [self.indices.searchsorted(entry.indices) for entry in entries]

    def _evaluate(self, point: np.ndarray) -> np.ndarray:
        return np.concatenate([entry.evaluate(point) for entry in self._entries])

    def _compute_jacobian(self, point: np.ndarray) -> np.ndarray:
        jacobian = np.zeros((len(self.indices), len(self._entries)))
        for column, entry, positions in zip(jacobian.T, self._entries, self._positions, strict=True):
            column[positions] = entry.compute_jacobian(point)[:, 0]
        return jacobian

    def contract_hessian(self, point: np.ndarray, weights: np.ndarray) -> np.ndarray:
        hessian = super().contract_hessian(point, weights)
        for weight, entry, positions in zip(weights[:, None], self._entries, self._positions, strict=True):
            hessian[positions[:, None], positions] += entry.contract_hessian(point, weight)
        return hessian


class InverseRoot(Expression):
    """`operand ** -0.5`, without its derivative in the templates."""

    def __init__(self, operand: Expression) -> None:
        super().__init__(operand.indices)
        self._operand = operand

    def _evaluate(self, point: np.ndarray) -> np.ndarray:
        return self._operand.evaluate(point) ** -0.5

    def _compute_jacobian(self, point: np.ndarray) -> np.ndarray:
        return self._operand.compute_jacobian(point) * (-0.5 * self.evaluate(point) ** 3)

    def contract_hessian(self, point: np.ndarray, weights: np.ndarray) -> np.ndarray:
        values = self.evaluate(point)
        jacobian = self._operand.compute_jacobian(point)
        outer_term = 0.75 * jacobian * (weights * values**5) @ jacobian.T
        return outer_term - self._operand.contract_hessian(point, 0.5 * weights * values**3)


class DelegatingExpression(Expression):
    """At each point, the expression `select(point)`, which has these `indices`. `vjp` is its `compute_vjp`."""

    def __init__(self, indices: Iterable[int], select: Callable[[np.ndarray], Expression], vjp: VJPFunction) -> None:
        super().__init__(indices)
        self._select = select
        self._vjp = vjp

    def _get_delegate(self, point: np.ndarray) -> Expression:
        return self._get_or_compute("delegate", point, self._select)

    def _evaluate(self, point: np.ndarray) -> np.ndarray:
        return self._get_delegate(point).evaluate(point)

    def _compute_jacobian(self, point: np.ndarray) -> np.ndarray:
        return self._get_delegate(point).compute_jacobian(point)

    def contract_hessian(self, point: np.ndarray, weights: np.ndarray) -> np.ndarray:
        return self._get_delegate(point).contract_hessian(point, weights)

    def compute_vjp(self, point: np.ndarray, rows: np.ndarray, grids: TemplateGrids) -> TemplateJacobians:
        return self._vjp(point, rows, grids)


def multiply_complex(number: Expression, vector: Expression, length: int) -> Expression:
    """Return the product of one complex `number` and a `vector` of `length` complex values."""
    real, imag = (MatrixProduct(row[None], number) for row in np.eye(2))
    rotation = scipy.sparse.kron(scipy.sparse.eye_array(length), TIMES_I, format="csr")
    return SumOfProducts([(real, vector), (imag, MatrixProduct(rotation, vector))])


class LinearCombination(Expression):
    """The sum of the constant complex `rows`, each times one of the complex `coefficients`."""

    def __init__(self, coefficients: Expression, rows: np.ndarray) -> None:
        super().__init__(coefficients.indices)
        self._coefficients = coefficients
        self._rows = rows

    def _evaluate(self, point: np.ndarray) -> np.ndarray:
        return (self._coefficients.evaluate(point).view(complex) @ self._rows).view(float)

    def _compute_jacobian(self, point: np.ndarray) -> np.ndarray:
        slopes = np.ascontiguousarray(self._coefficients.compute_jacobian(point))
        return (slopes.view(complex) @ self._rows).view(float)

    def contract_hessian(self, point: np.ndarray, weights: np.ndarray) -> np.ndarray:
        projections = self._rows @ np.ascontiguousarray(weights).view(complex).conj()
        return self._coefficients.contract_hessian(point, projections.conj().view(float))


class SquaredModulus(Expression):
    """The squared modulus of the complex `operand`, averaged over its `block_count` consecutive blocks."""

    def __init__(self, operand: Expression, block_count: int) -> None:
        super().__init__(operand.indices)
        self._operand = operand
        self._block_count = block_count

    def _sum_parts(self, products: np.ndarray) -> np.ndarray:
        sums = products[..., ::2] + products[..., 1::2]
        if self._block_count == 1:
            return sums
        return np.mean(np.split(sums, self._block_count, axis=-1), axis=0)

    def _evaluate(self, point: np.ndarray) -> np.ndarray:
        return self._sum_parts(self._operand.evaluate(point) ** 2)

    def _compute_jacobian(self, point: np.ndarray) -> np.ndarray:
        return self._sum_parts(self._operand.compute_jacobian(point) * (2 * self._operand.evaluate(point)))

    def contract_hessian(self, point: np.ndarray, weights: np.ndarray) -> np.ndarray:
        part_weights = np.tile(np.repeat(weights * (2 / self._block_count), 2), self._block_count)
        jacobian = self._operand.compute_jacobian(point)
        curvature = self._operand.contract_hessian(point, part_weights * self._operand.evaluate(point))
        return jacobian * part_weights @ jacobian.T + curvature
