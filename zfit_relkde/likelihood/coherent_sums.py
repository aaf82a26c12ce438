"""The expressions of a `CoherentSum`, alone or times other densities, with exact derivatives in the couplings.

A complex vector is a real one in which real and imaginary parts alternate.
"""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np
import tensorflow as tf
from zfit.interface import ZfitParameter

from ..compat.minimizer import get_attached_cache
from ..compat.parameters import get_complex_operands
from ..efficiency.observed_yield import ObservedYield
from ..geometry.region import Region
from ..integration.mesh import find_interior_point
from ..numerics.arrays import Columns
from ..pdfs.base import Density
from ..pdfs.coherent.amplitudes import AmplitudeTable
from ..pdfs.coherent.product import CoherentProduct, Coupling, get_coherent_product
from ..pdfs.coherent.quadrature import Nodes
from ..pdfs.model_tree import find_templates
from ..pdfs.overrides import override_templates
from ..pdfs.parameters import get_shape_params
from .array_components import Points, is_plain_template
from .complex_expressions import (
    TIMES_I,
    DelegatingExpression,
    InverseRoot,
    LinearCombination,
    SquaredModulus,
    Stack,
    multiply_complex,
)
from .expressions import (
    Constant,
    Expression,
    MatrixProduct,
    Reciprocal,
    TemplateGrids,
    TemplateJacobians,
    add,
    multiply,
)
from .finite_differences import FunctionExpression
from .nuisances import TemplateNuisance

if TYPE_CHECKING:
    from .expression_builder import ExpressionBuilder


def build_coherent_density(builder: ExpressionBuilder, pdf: Any, points: Points) -> Expression | None:
    """Return the normalized `pdf` at `points`, or None unless it is a coherent product."""
    product = _get_active_product(builder, pdf)
    if product is None:
        return None
    parts = _ProductBuilder(builder, product)
    inside_points, is_inside = points.cache.get_or_compute(pdf.region, lambda: _move_inside(points, pdf.region))
    amplitudes = product.amplitudes
    table = inside_points.cache.get_or_compute(amplitudes, lambda: amplitudes.get_table(inside_points.columns))
    integral = parts.build_integral(pdf.evaluator.norm_region)
    factor = multiply(Constant(is_inside), parts.build_factors(inside_points))
    get_plain_form = functools.cache(
        lambda: multiply(Reciprocal(integral), multiply(factor, parts.build_squares(table)))
    )
    if len(factor.indices):
        return get_plain_form()
    # Within the square, the factors and the normalization cost no operation on the Jacobian.
    weights = factor.evaluate(builder.space.read_point())
    fast_form = parts.build_squares(table, weights, InverseRoot(integral))
    return DelegatingExpression(
        fast_form.indices, lambda _: fast_form, lambda *args: get_plain_form().compute_vjp(*args)
    )


def build_observed_yield(builder: ExpressionBuilder, param: Any) -> Expression | None:
    """Return the yield `param`, or None unless it is the result of `produced_yield` for a coherent product."""
    if not isinstance(param, ObservedYield):
        return None
    integrals = []
    for pdf in param.pdfs:
        product = _get_active_product(builder, pdf)
        if product is None:
            return None
        integrals.append(_ProductBuilder(builder, product).build_integral(pdf.evaluator.norm_region))
    return multiply(builder.build_parameter(param.params["count"]), multiply(integrals[0], Reciprocal(integrals[1])))


def _get_active_product(builder: ExpressionBuilder, pdf: Any) -> CoherentProduct | None:
    with override_templates(builder.overrides):  # a toy has other simulated events
        return get_coherent_product(pdf)


def _move_inside(points: Points, region: Region) -> tuple[Points, np.ndarray]:
    """Return `points` with those outside `region` replaced by one within it, and the mask of the others."""
    is_inside = region.contains(points.columns)
    interior_point = find_interior_point(region) or {}
    columns = {name: np.where(is_inside, points.columns[name], value) for name, value in interior_point.items()}
    return Points(columns), is_inside


class _ProductBuilder:
    """Builds the parts of `product` with the overrides and nuisances of `builder`."""

    def __init__(self, builder: ExpressionBuilder, product: CoherentProduct) -> None:
        self.builder = builder
        self.product = product
        self._space = builder.space
        self._row_indices = [self._space.get_indices(params) for params in product.amplitudes.params]
        self._line_shape_indices = sorted(set().union(*self._row_indices))
        parts = [part for coupling in product.couplings for part in self._build_coupling(coupling)]
        self._couplings = Stack(parts)

    def _find_nuisances(self, factor: Density) -> list[TemplateNuisance]:
        template_ids = {template.evaluator.template_id for template in find_templates(factor)}
        effects = self.builder.nuisances.effects if self.builder.nuisances else ()
        return [effect for effect in effects if effect.template.evaluator.template_id in template_ids]

    def _is_varying(self, factor: Density) -> bool:
        return bool(self._find_nuisances(factor)) or bool(self._space.get_indices(get_shape_params(factor)))

    def _build_coupling(self, coupling: Coupling) -> Sequence[Expression]:
        """Return the real and the imaginary part of `coupling`."""
        builder = self.builder
        if not isinstance(coupling, ZfitParameter):
            return Constant(coupling.real), Constant(coupling.imag)
        if not coupling.dtype.is_complex:
            return builder.build_parameter(coupling), Constant(0)
        operands = {key: builder.build_parameter(operand) for key, operand in get_complex_operands(coupling).items()}
        if "real" in operands:
            return operands["real"], operands["imag"]
        if "arg" in operands:
            return [multiply(operands["mod"], self._apply(function, operands["arg"])) for function in (np.cos, np.sin)]

        def evaluate(_: Columns) -> tf.Tensor:
            return tf.stack([tf.math.real(coupling.value()), tf.math.imag(coupling.value())])

        parts = builder.build_zfit_call(coupling, "parts", evaluate, {}, coupling.get_params(floating=None))
        return [MatrixProduct(row[None], parts) for row in np.eye(2)]

    def _apply(self, function: Callable[[np.ndarray], np.ndarray], operand: Expression) -> Expression:
        return FunctionExpression(
            lambda point: function(operand.evaluate(point)), operand.indices, self._space, min_scale=1.0
        )

    def _build_in_line_shapes(self, compute: Callable[[], np.ndarray], indices: Sequence[int]) -> Expression:
        """Return the expression of `compute()`, which reads the zfit parameters `indices`."""

        def evaluate(point: np.ndarray) -> np.ndarray:
            self._space.assign_point(point, indices)
            return compute()

        return FunctionExpression(evaluate, indices, self._space)

    def build_squares(
        self, table: AmplitudeTable, weights: np.ndarray | None = None, scale: Expression | None = None
    ) -> Expression:
        """Return `weights * |scale * sum_k c_k A_k|^2` at the points of `table`."""
        image_count = table.amplitudes.image_count
        couplings = self._couplings if scale is None else multiply(scale, self._couplings)
        roots = 1.0 if weights is None else np.tile(np.sqrt(weights), image_count)
        rows = table.get_values() * roots
        terms: list[Expression] = []
        for index, indices in enumerate(self._row_indices):
            if indices:
                rows[index] = 0
                row = self._build_in_line_shapes(functools.partial(_read_row, table, index, roots), indices)
                selection = np.eye(2 * len(rows))[2 * index : 2 * index + 2]
                terms.append(multiply_complex(MatrixProduct(selection, couplings), row, rows.shape[1]))
        total = LinearCombination(couplings, rows)
        return SquaredModulus(add([total, *terms]) if terms else total, image_count)

    def build_factors(self, points: Points) -> Expression:
        """Return the product of the unnormalized factors."""
        factors = [self._build_factor(pdf, points) for pdf in self.product.factors]
        return functools.reduce(multiply, factors) if factors else Constant(1)

    def _build_factor(self, pdf: Density, points: Points) -> Expression:
        """Return the unnormalized values of `pdf`."""
        templates = find_templates(pdf)

        @functools.cache
        def build_with_zfit() -> Expression:
            function = functools.partial(_evaluate_unnormalized, pdf)
            tensors = points.get_tensors(pdf.obs)
            return self.builder.build_zfit_call(
                pdf, "unnormalized", function, tensors, get_shape_params(pdf), templates
            )

        if is_plain_template(pdf) and (effects := self._find_nuisances(pdf)):
            (effect,) = effects
            factors = effect.build_factors(map(self.builder.build_parameter, effect.params))
            nominal = Constant(points.get_values(pdf, pdf.evaluator.get_nominal_density()))
            return multiply(nominal, MatrixProduct(points.get_interpolation_matrix(effect.grid), factors))
        if self._is_varying(pdf):
            return build_with_zfit()
        with override_templates(self.builder.overrides):
            values = points.get_values(pdf, pdf.evaluator.get_active_density())

        def compute_vjp(point: np.ndarray, rows: np.ndarray, grids: TemplateGrids) -> TemplateJacobians:
            template_id = pdf.evaluator.template_id
            if template_id in grids:
                return {template_id: rows * values @ points.get_interpolation_matrix(grids[template_id])}
            return build_with_zfit().compute_vjp(point, rows, grids) if templates else {}

        return FunctionExpression(lambda _: values, (), self._space, compute_vjp)

    def build_integral(self, region: Region) -> Expression:
        """Return the integral over `region`, on nodes that follow the line shapes."""
        product = self.product
        mesh_indices = self._space.get_indices(product.quadrature.params)
        get_sum = functools.lru_cache(1)(self._build_sum_over_nodes)
        has_constant_factors = not any(map(self._is_varying, product.factors))
        get_form = functools.lru_cache(2)(self._build_quadratic_form) if has_constant_factors else get_sum

        def get_nodes(point: np.ndarray) -> Nodes:
            self._space.assign_point(point, mesh_indices)
            return product.get_nodes(region)

        def compute_vjp(point: np.ndarray, rows: np.ndarray, grids: TemplateGrids) -> TemplateJacobians:
            if not find_templates(*product.factors):
                return {}
            jacobians = get_sum(get_nodes(point)).compute_vjp(point, np.ones((1, 1)), grids)
            return {template_id: rows @ jacobian for template_id, jacobian in jacobians.items()}

        form = get_form(product.get_nodes(region))
        select_form = (lambda point: get_form(get_nodes(point))) if mesh_indices else (lambda _: form)
        return DelegatingExpression(form.indices, select_form, compute_vjp)

    def _build_sum_over_nodes(self, nodes: Nodes) -> Expression:
        """Return the integral from the values at `nodes`."""
        points = get_attached_cache(nodes).get_or_compute("points", lambda: Points(nodes.columns))
        return MatrixProduct(nodes.volumes[None], multiply(self.build_factors(points), self.build_squares(nodes.table)))

    def _build_quadratic_form(self, nodes: Nodes) -> Expression:
        """Return the integral from the interference matrix on `nodes`. The factors must be constant."""
        with override_templates(self.builder.overrides):
            matrix = nodes.get_matrix([factor.evaluator.get_active_density() for factor in self.product.factors])

        def compute_real_matrix() -> np.ndarray:
            values = matrix.compute()
            return np.kron(values.real, np.eye(2)) - np.kron(values.imag, TIMES_I)

        real_matrix = compute_real_matrix()
        size = len(real_matrix)
        if self._line_shape_indices:
            # The steps of the finite differences follow the largest entry, so all get a similar size.
            scales = np.sqrt(np.abs(np.outer(real_matrix.diagonal(), real_matrix.diagonal()))).ravel() + 1e-300
            entries = self._build_in_line_shapes(
                lambda: compute_real_matrix().ravel() / scales, self._line_shape_indices
            )
            tiled_couplings = MatrixProduct(np.tile(np.eye(size), (size, 1)), self._couplings)
            row_sums = np.repeat(np.eye(size), size, axis=1) * scales
            image = MatrixProduct(row_sums, multiply(entries, tiled_couplings))
        else:
            image = MatrixProduct(real_matrix, self._couplings)
        return MatrixProduct(np.ones((1, size)), multiply(self._couplings, image))


def _read_row(table: AmplitudeTable, index: int, factors: np.ndarray | float) -> np.ndarray:
    return (table.get_row(index) * factors).view(float)


def _evaluate_unnormalized(pdf: Density, columns: Columns) -> tf.Tensor:
    return pdf.evaluator.get_active_density()(columns)
