"""Nuisance parameters that change the shapes of templates."""

from __future__ import annotations

import functools
from collections.abc import Iterable, Sequence
from contextlib import AbstractContextManager
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import tensorflow as tf
import zfit

from ..compat.graphs import is_any_tape_open
from ..compat.internals import read_parameter_value
from ..geometry.region import Region
from ..numerics.arrays import Array, as_tensor, get_namespace
from ..numerics.grid import Grid
from ..pdfs.base import Density
from ..pdfs.composed_parameters import create_unique_name
from ..pdfs.overrides import find_evaluated_templates, get_template_overrides, override_templates
from ..pdfs.rng import create_rng
from .array_components import Points
from .expressions import Constant, Expression, MatrixProduct, Reciprocal, SumOfProducts, multiply
from .perturbed_template import PerturbedTemplate

_MIN_FACTOR = np.float64(1e-6)


@dataclass(frozen=True, eq=False)
class TemplateNuisance:
    """Multiplies `template` by `(offsets + params @ directions)^2`, which is given at the nodes of `grid`."""

    template: Density
    grid: Grid
    params: tuple[zfit.Parameter, ...]
    offsets: np.ndarray
    directions: np.ndarray

    def create_override(self, values: Array) -> PerturbedTemplate:
        """Return the changed template for `values` of `params`, as an array or a tensor."""
        convert = as_tensor if tf.is_tensor(values) else np.asarray
        roots = convert(self.offsets) + values[None] @ convert(self.directions)
        factors = get_namespace(values).reshape(roots * roots + _MIN_FACTOR, self.grid.shape)
        return PerturbedTemplate(self.template.evaluator.get_nominal_density, self.grid, factors)

    def build_factors(self, params: Iterable[Expression]) -> Expression:
        """Return the factors at the nodes, for the expressions of `params`."""
        terms = [(Constant(1), Constant(self.offsets)), *zip(params, map(Constant, self.directions), strict=True)]
        roots = SumOfProducts(terms)
        return SumOfProducts([(roots, roots), (Constant(1), Constant(np.full(len(self.offsets), _MIN_FACTOR)))])

    def build_integral(self, factors: Expression, region: Region) -> Expression:
        """Return the integral over `region` of the template, which has no parameters, times `factors`."""
        node_integrals = self.template.evaluator.get_nominal_density().compute_node_integrals(self.grid, region)
        return MatrixProduct(np.reshape(node_integrals, (1, -1)), factors)

    def build_density(self, factors: Expression, pdf: Density, points: Points) -> Expression:
        """Return the normalized `pdf`, which is that template or a copy of it, times `factors`."""
        values = Constant(points.get_values(pdf, pdf.evaluator.get_nominal_density()))
        unnormalized = multiply(values, MatrixProduct(points.get_interpolation_matrix(self.grid), factors))
        return multiply(Reciprocal(self.build_integral(factors, pdf.evaluator.norm_region)), unnormalized)


@dataclass(frozen=True, eq=False)
class ShapeNuisances:
    """All `params` of a profiled loss, and their effect on each template."""

    params: tuple[zfit.Parameter, ...]
    effects: tuple[TemplateNuisance, ...]
    _seed: int = field(default_factory=lambda: int(create_rng(None).integers(2**62)))

    @property
    def params_by_name(self) -> dict[str, zfit.Parameter]:
        return {param.name: param for param in self.params}

    def apply_to_templates(self) -> AbstractContextManager[None]:
        """Return a context in which the templates are changed by the current values of the parameters."""
        overrides = dict(get_template_overrides())
        for effect in self.effects:
            if not tf.executing_eagerly() or is_any_tape_open():
                values = tf.convert_to_tensor([param.value() for param in effect.params], tf.float64)
            else:  # a constant density is much faster to evaluate
                values = np.array([read_parameter_value(param) for param in effect.params])
            overrides[effect.template.evaluator.template_id] = effect.create_override(values)
        return override_templates(overrides)

    def apply_to_yield(self, model: Any) -> Any:
        """Return the yield of `model`, or None. If it reads a template, it follows the parameters."""
        if not model.is_extended:
            return None
        total = model.get_yield()
        if not find_evaluated_templates(total.value, [effect.template for effect in self.effects]):
            return total
        evaluate = functools.partial(_evaluate_with_nuisances, self)
        return zfit.ComposedParameter(
            create_unique_name("profiled_yield"), evaluate, params=[total, *self.params], unpack_params=False
        )

    def use_toy_values(self, toy_index: int) -> AbstractContextManager[Any]:
        """Return a context with the parameters drawn from their constraints, alike for all channels of a toy."""
        values = np.random.default_rng([self._seed, toy_index]).normal(size=len(self.params))
        return zfit.param.set_values(list(self.params), values)


def _evaluate_with_nuisances(nuisances: ShapeNuisances, params: Sequence[Any]) -> tf.Tensor:
    with nuisances.apply_to_templates():
        return params[0].value()
