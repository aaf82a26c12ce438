"""Composed parameters as expressions: functions of other parameters, and the sum of weights of a template."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from typing import Any

import numpy as np

from ..pdfs.base import Density
from ..pdfs.unnormalized.base import UnnormalizedDensity
from .expressions import Constant, Expression, TemplateGrids, TemplateJacobians, add_jacobians
from .finite_differences import FunctionExpression
from .parameter_space import ParameterSpace

_RELATIVE_STEP = 1e-6


def read_scalars(operands: Mapping[str, Expression], point: np.ndarray) -> dict[str, float]:
    return {key: operand.evaluate(point)[0] for key, operand in operands.items()}


def collect_indices(operands: Mapping[str, Expression]) -> list[int]:
    return [index for operand in operands.values() for index in operand.indices]


def compute_operand_vjp(
    function: Callable[[Mapping[str, float]], np.ndarray],
    operands: Mapping[str, Expression],
    point: np.ndarray,
    rows: np.ndarray,
    grids: TemplateGrids,
) -> TemplateJacobians:
    """Return the part of `Expression.compute_vjp` of `function` that passes through its scalar `operands`."""
    values = read_scalars(operands, point)
    jacobians: TemplateJacobians = {}
    for key, operand in operands.items():
        if operand_jacobians := operand.compute_vjp(point, np.ones((1, 1)), grids):
            step = _RELATIVE_STEP * (abs(values[key]) or 1)
            above, below = (function(values | {key: values[key] + offset}) for offset in (step, -step))
            derivatives = rows @ (above - below) / (2 * step)
            terms = {template_id: np.outer(derivatives, row) for template_id, row in operand_jacobians.items()}
            jacobians = add_jacobians(jacobians, terms)
    return jacobians


def compose_scalars(
    function: Callable[[Mapping[str, float]], Any], operands: Mapping[str, Expression], space: ParameterSpace
) -> Expression:
    """Return the scalar expression of `function`, which takes a number for each key of `operands`."""

    def call(values: Mapping[str, float]) -> np.ndarray:
        return np.reshape(np.asarray(function(values), float), 1)

    return FunctionExpression(
        lambda point: call(read_scalars(operands, point)),
        collect_indices(operands),
        space,
        lambda point, rows, grids: compute_operand_vjp(call, operands, point, rows, grids),
    )


class TemplateIntegral(Constant):
    """The integral over the `norm` of `template` of `density`, which takes its place and has no parameters."""

    def __init__(self, template: Density, density: UnnormalizedDensity) -> None:
        super().__init__(float(density.integrate(template.evaluator.norm_region)))
        self._evaluator = template.evaluator
        self._density = density

    def compute_vjp(self, point: np.ndarray, rows: np.ndarray, grids: TemplateGrids) -> TemplateJacobians:
        template_id = self._evaluator.template_id
        if template_id not in grids:
            return {}
        node_integrals = self._density.compute_node_integrals(grids[template_id], self._evaluator.norm_region)
        return {template_id: np.outer(rows, np.ravel(node_integrals))}
