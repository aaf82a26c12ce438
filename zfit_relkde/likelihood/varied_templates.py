"""Templates and yields with systematics as expressions, whose cost is linear in the number of parameters."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np
import scipy

from ..geometry.traits import MirrorSymmetry
from ..integration.quadrature import concatenate_rules, iter_quadrature_chunks
from ..numerics.arrays import get_first_column
from ..numerics.interpolation import build_binning_matrix
from ..pdfs.base import Density
from ..pdfs.composed_parameters import find_yield_pdfs
from ..pdfs.derived.morphed import MorphedPDF
from ..pdfs.model_tree import find_templates
from ..pdfs.overrides import TemplateOverrides, override_templates
from ..pdfs.systematics import Systematics, VariedYield
from .array_components import ArrayFunction, Points
from .expressions import Constant, Expression, MatrixProduct, Reciprocal, TemplateGrids, TemplateJacobians, multiply

if TYPE_CHECKING:
    from .expression_builder import ExpressionBuilder

_STEP = 1e-4  # the parameters are in standard deviations
_RELATIVE_TOLERANCE = 1e-6
_FLOOR_TOLERANCE = 1e-12  # relative to the largest value
_MAX_MATRIX_SIZE = 2**21
_MAX_DIMENSION = 2  # beyond it, the derivatives of a template at all quadrature nodes take too much memory


class _SeparableProduct(Expression):
    """The product of positive factors. Row k of `compute_factors(values)` depends only on the scalar `operands[k]`."""

    def __init__(self, compute_factors: Callable[[Any], np.ndarray], operands: Sequence[Expression]) -> None:
        super().__init__(index for operand in operands for index in operand.indices)
        self._compute_factors = compute_factors
        self._operands = [(operand, self.indices.searchsorted(operand.indices)) for operand in operands]

    def _read_operands(self, point: np.ndarray) -> np.ndarray:
        return np.concatenate([operand.evaluate(point) for operand, _ in self._operands])

    def _evaluate(self, point: np.ndarray) -> np.ndarray:
        return self._compute_factors(self._read_operands(point)).prod(axis=0)

    def _differentiate(self, point: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """Return two derivatives of each factor's logarithm in its operand, and the operands' Jacobian."""
        values = self._read_operands(point)
        below, center, above = (np.log(self._compute_factors(values + step)) for step in (-_STEP, 0, _STEP))
        jacobian = np.zeros((len(self.indices), len(values)))
        for column, (operand, positions) in enumerate(self._operands):
            jacobian[positions, column] = operand.compute_jacobian(point)[:, 0]
        return (above - below) / (2 * _STEP), (above - 2 * center + below) / _STEP**2, jacobian

    def _compute_jacobian(self, point: np.ndarray) -> np.ndarray:
        first, _, jacobian = self._get_or_compute("derivatives", point, self._differentiate)
        return jacobian @ first * self.evaluate(point)

    def contract_hessian(self, point: np.ndarray, weights: np.ndarray) -> np.ndarray:
        first, second, jacobian = self._get_or_compute("derivatives", point, self._differentiate)
        weights = weights * self.evaluate(point)
        hessian = jacobian @ (first * weights @ first.T + np.diag(second @ weights)) @ jacobian.T
        for (operand, positions), derivative in zip(self._operands, first @ weights, strict=True):
            hessian[positions[:, None], positions] += operand.contract_hessian(point, np.array([derivative]))
        return hessian


class _MatrixTimesVector(Expression):
    """`matrix @ vector`, both expressions. The first holds the matrix in C order."""

    def __init__(self, matrix: Expression, vector: Expression) -> None:
        super().__init__([*matrix.indices, *vector.indices])
        self._matrix = matrix
        self._vector = vector
        self._matrix_positions = self.indices.searchsorted(matrix.indices)
        self._vector_positions = self.indices.searchsorted(vector.indices)

    def _read_operands(self, point: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        vector = self._vector.evaluate(point)
        return self._matrix.evaluate(point).reshape(-1, len(vector)), vector

    def _evaluate(self, point: np.ndarray) -> np.ndarray:
        return np.matmul(*self._read_operands(point))

    def _compute_jacobian(self, point: np.ndarray) -> np.ndarray:
        matrix, vector = self._read_operands(point)
        jacobian = np.zeros((len(self.indices), len(matrix)))
        jacobian[self._matrix_positions] = self._matrix.compute_jacobian(point).reshape(-1, *matrix.shape) @ vector
        jacobian[self._vector_positions] += self._vector.compute_jacobian(point) @ matrix.T
        return jacobian

    def contract_hessian(self, point: np.ndarray, weights: np.ndarray) -> np.ndarray:
        matrix, vector = self._read_operands(point)
        rows, columns = self._matrix_positions, self._vector_positions
        hessian = super().contract_hessian(point, weights)
        matrix_jacobian = self._matrix.compute_jacobian(point).reshape(-1, *matrix.shape)
        hessian[rows[:, None], columns] = weights @ matrix_jacobian @ self._vector.compute_jacobian(point).T
        hessian += hessian.T
        hessian[rows[:, None], rows] += self._matrix.contract_hessian(point, np.outer(weights, vector).ravel())
        hessian[columns[:, None], columns] += self._vector.contract_hessian(point, weights @ matrix)
        return hessian


class _DifferentiatedBySurrogate(Expression):
    """`exact`, with the derivatives of the faster `surrogate` wherever that has the same values."""

    def __init__(self, exact: Expression, surrogate: Expression) -> None:
        super().__init__(exact.indices)
        self._exact = exact
        self._surrogate = surrogate

    def _select_expression(self, point: np.ndarray) -> Expression:
        values = self._exact.evaluate(point)
        tolerance = _RELATIVE_TOLERANCE * values + _FLOOR_TOLERANCE * values.max(initial=0)
        return self._surrogate if np.all(np.abs(self._surrogate.evaluate(point) - values) <= tolerance) else self._exact

    def _evaluate(self, point: np.ndarray) -> np.ndarray:
        return self._exact.evaluate(point)

    def _compute_jacobian(self, point: np.ndarray) -> np.ndarray:
        return self._select_expression(point).compute_jacobian(point)

    def contract_hessian(self, point: np.ndarray, weights: np.ndarray) -> np.ndarray:
        return self._select_expression(point).contract_hessian(point, weights)

    def compute_vjp(self, point: np.ndarray, rows: np.ndarray, grids: TemplateGrids) -> TemplateJacobians:
        return self._exact.compute_vjp(point, rows, grids)


def accelerate_reweighted_morph(builder: ExpressionBuilder, pdf: Any, points: Points, exact: Expression) -> Expression:
    """Return `exact`, the expression of `pdf`. A morph is linear in its template's ratios, except for its floors."""
    systematics = pdf.evaluator.children[0].evaluator.systematics if type(pdf) is MorphedPDF else None
    columns = points.get_columns(pdf.obs)
    if systematics is None or pdf.bind_ratio_map(columns) is None:
        return exact
    point_count = len(get_first_column(columns))
    if not 0 < point_count * systematics.grid.size <= _MAX_MATRIX_SIZE:
        return exact
    ratio_keys = systematics.ratio_params.keys() - systematics.mixture_params.keys()
    operands = {
        key: Constant(0) if key in ratio_keys else builder.build_parameter(param) for key, param in pdf.params.items()
    }

    def bind_matrix(_points: Points, overrides: TemplateOverrides) -> ArrayFunction:
        with override_templates({**builder.overrides, **overrides}):
            compute_matrix = pdf.bind_ratio_map(columns)
        return lambda values: compute_matrix(values).ravel()

    matrix = builder._build_with_nuisances(bind_matrix, points, operands, builder._select_effects(find_templates(pdf)))
    stacked = _MatrixTimesVector(matrix, _build_factors(builder, systematics))
    values, integral = (
        MatrixProduct(scipy.sparse.eye_array(count, point_count + 1, k=offset, format="csr"), stacked)
        for count, offset in ((point_count, 0), (1, point_count))
    )
    return _DifferentiatedBySurrogate(exact, multiply(Reciprocal(integral), values))


def _build_factors(builder: ExpressionBuilder, systematics: Systematics) -> Expression:
    operands = list(map(builder.build_parameter, systematics.ratio_params.values()))
    return _SeparableProduct(systematics.compute_factors, operands)


def build_varied_yield(builder: ExpressionBuilder, param: Any) -> Expression | None:
    """Return the expression of `param` if it is a `VariedYield` that involves no other sample."""
    if not isinstance(param, VariedYield):
        return None
    operands = [operand for key, operand in param.params.items() if key != "nominal"]
    if param.has_other_yields or any(map(find_yield_pdfs, operands)):
        return None
    factor = _SeparableProduct(param.compute_factors, list(map(builder.build_parameter, operands)))
    return multiply(builder.build_parameter(param.params["nominal"]), factor)


def build_reweighted_density(builder: ExpressionBuilder, pdf: Any, points: Points) -> Expression | None:
    """Return the normalized `pdf` if it is a template whose shape has only variations of its weights."""
    systematics = pdf.evaluator.systematics if isinstance(pdf, Density) else None
    if systematics is None or len(systematics.pdfs) > 1 or pdf.region.get_traits(MirrorSymmetry):
        return None
    params = systematics.params.values()
    nominal = systematics.nominal
    if (
        not params
        or pdf.n_obs > _MAX_DIMENSION
        or nominal.evaluator.has_shape_params
        or any(map(find_yield_pdfs, params))
    ):
        return None
    assert systematics.grid is not None
    factors = _build_factors(builder, systematics)
    nodes, matrix = builder._analyze(pdf, "ratio quadrature", lambda: _build_node_integral_rule(pdf, systematics))
    node_integrals = MatrixProduct(matrix, builder.build_density(nominal, nodes))
    integral = MatrixProduct(np.ones((1, systematics.grid.size)), multiply(node_integrals, factors))
    ratio = MatrixProduct(points.get_interpolation_matrix(systematics.grid), multiply(Reciprocal(integral), factors))
    return multiply(builder.build_density(nominal, points), ratio)


def _build_node_integral_rule(pdf: Density, systematics: Systematics) -> tuple[Points, Any]:
    """Return nodes in the `norm` of `pdf`, and the matrix from values there to node integrals on the ratios' grid."""
    assert systematics.grid is not None
    mesh = systematics.nominal.evaluator.get_nominal_density().mesh.get_aligned_mesh(systematics.grid)
    rule = concatenate_rules(iter_quadrature_chunks(pdf.evaluator.norm_region, mesh))
    return Points(rule.columns), build_binning_matrix(systematics.grid, rule.columns, rule.weights).T
