"""The translation of zfit's parameters and models into expressions.

Sums and products are opened. Only exact types count, as a subclass may compute something else. Each remaining component
is evaluated with NumPy if `array_components` knows it, and otherwise by zfit.
"""

from __future__ import annotations

import functools
import math
from collections.abc import Callable, Hashable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
import scipy.sparse
import tensorflow as tf
import zfit

from ..compat.internals import BinnedFromUnbinnedPDF, read_parameter_value
from ..compat.parameters import call_and_watch_variables, get_composition_function
from ..compat.spaces import to_region
from ..numerics.arrays import Columns, get_first_column
from ..pdfs.base import Density
from ..pdfs.composed_parameters import RangeYield, SampleYield, StoredParameter, find_yield_pdfs
from ..pdfs.model_tree import find_templates
from ..pdfs.overrides import TemplateOverrides, find_evaluated_templates
from ..pdfs.parameters import get_shape_params
from .array_components import ArrayBinder, ArrayFunction, Points, find_array_binder, is_plain_template
from .binned_models import build_bin_rule
from .coherent_sums import build_coherent_density, build_observed_yield
from .components import get_independent_factors, get_summands, is_sum_of_yields
from .expressions import (
    Constant,
    Expression,
    MatrixProduct,
    Reciprocal,
    SumOfProducts,
    TemplateGrids,
    TemplateJacobians,
    Variable,
    add,
    add_jacobians,
    multiply,
)
from .finite_differences import FunctionExpression
from .nuisance_pdfs import BinnedNuisancePDF, NuisancePDF
from .nuisances import ShapeNuisances, TemplateNuisance
from .parameter_expressions import TemplateIntegral, collect_indices, compose_scalars, compute_operand_vjp, read_scalars
from .parameter_space import ParameterSpace
from .qmc_rule import build_qmc_rule, to_zfit_data
from .varied_templates import accelerate_reweighted_morph, build_reweighted_density, build_varied_yield
from .zfit_function import TensorFunction, ZfitFunction

NO_PARAMETERS = np.zeros(0)

_PROBE_POWER = 5
_BINDING_CACHE_SIZE = 2


@dataclass(frozen=True, eq=False)
class ExpressionBuilder:
    """Builds expressions in `space`. Its copies share what it has learnt about each zfit object.

    Attributes:
        templates: All templates of the models.
        overrides: The densities to evaluate in place of some of those.
        nuisances: Those of the profiled model whose parts are being built.
    """

    space: ParameterSpace
    templates: Sequence[Density]
    overrides: TemplateOverrides = field(default_factory=dict)
    nuisances: ShapeNuisances | None = None
    _memo: dict[Hashable, Any] = field(default_factory=dict)

    @classmethod
    def create_constant(cls) -> ExpressionBuilder:
        """Return a builder in which no parameter floats. Its expressions are evaluated at `NO_PARAMETERS`."""
        return cls(ParameterSpace([]), [])

    def with_overrides(self, overrides: TemplateOverrides) -> ExpressionBuilder:
        return replace(self, overrides=overrides)

    def build_parameter(self, param: Any) -> Expression:
        """Return the scalar expression of any zfit parameter."""
        if isinstance(param, zfit.Parameter):
            indices = self.space.get_indices([param])
            return Variable(indices) if indices else Constant(read_parameter_value(param))
        if isinstance(param, zfit.param.ConstantParameter):
            return Constant(param.value())
        if observed_yield := build_observed_yield(self, param):
            return observed_yield
        if varied_yield := build_varied_yield(self, param):
            return varied_yield
        templates = self._analyze(param, "templates", lambda: find_evaluated_templates(param.value, self.templates))
        if isinstance(param, SampleYield) and not param.params:
            return self._build_sample_yield(param)
        if isinstance(param, RangeYield):
            return self._build_range_yield(param)
        if self._analyze(param, "takes floats", lambda: self._takes_floats(param)):
            # Without templates, it is the same for all overrides.
            return self._compose(param) if templates else self._analyze(param, "formula", lambda: self._compose(param))
        params = param.get_params(floating=None, is_yield=None)
        return self.build_zfit_call(param, "value", lambda _: param.value(), {}, params, templates)

    def build_yield(self, model: Any) -> Expression:
        if isinstance(model, NuisancePDF | BinnedNuisancePDF):
            return self._enter_nuisances(model.nuisances).build_yield(model.model)
        if is_sum_of_yields(model):
            return add(map(self.build_yield, model.pdfs))
        return self.build_parameter(model.get_yield())

    def build_density(
        self, pdf: Any, points: Points, norm: zfit.Space | None = None, extended: bool = False
    ) -> Expression:
        """Return `pdf.pdf(points, norm)`, times the yield if `extended`."""
        if norm is None and isinstance(pdf, NuisancePDF):
            return self._enter_nuisances(pdf.nuisances).build_density(pdf.model, points, pdf.fit_range, extended)

        summands = self._analyze(pdf, "summands", lambda: get_summands(pdf)) if norm is None else ()
        factors = self._analyze(pdf, "factors", lambda: get_independent_factors(pdf)) if norm is None else ()
        if summands and is_sum_of_yields(pdf):
            pairs = [(self.build_yield(child), self.build_density(child, points)) for child in summands]
            intensity = SumOfProducts(pairs)
            return intensity if extended else multiply(Reciprocal(self.build_yield(pdf)), intensity)
        if summands:
            density = self._weight_by_fractions(pdf, [self.build_density(child, points) for child in summands])
        elif factors:
            density = functools.reduce(multiply, (self.build_density(child, points) for child in factors))
        else:
            density = self._get_component(pdf, points, norm)
        return multiply(self.build_yield(pdf), density) if extended else density

    def build_bin_contents(self, model: Any, extended: bool, use_quadrature: bool = True) -> Expression:
        """Return the flattened `model.counts()` if `extended`, and otherwise `model.rel_counts()`.

        With `use_quadrature`, one rule integrates an unbinned PDF over all bins. zfit integrates each by itself.
        """
        if use_quadrature and type(model) is zfit.pdf.BinnedSumPDF:
            contents = [self.build_bin_contents(child, extended) for child in model.pdfs]
            return add(contents) if extended else self._weight_by_fractions(model, contents)
        if use_quadrature and isinstance(model, BinnedNuisancePDF):
            probabilities = self._enter_nuisances(model.nuisances).build_bin_contents(model.model, extended=False)
        elif use_quadrature and isinstance(model, BinnedFromUnbinnedPDF):
            probabilities = self._integrate_over_bins(model)
        else:
            method = model.counts if extended else model.rel_counts
            params = model.get_params(floating=None)
            return self.build_zfit_call(model, extended, lambda _: method(), {}, params, find_templates(model))
        return multiply(self.build_yield(model), probabilities) if extended else probabilities

    def build_zfit_call(
        self,
        owner: object,
        key: Hashable,
        function: TensorFunction,
        tensors: Columns,
        params: Sequence[zfit.Parameter],
        templates: Sequence[Density] = (),
        min_scale: float = 1e-300,
    ) -> Expression:
        """Return `function(tensors)`, as zfit evaluates it. The other arguments are those of `ZfitFunction`."""
        if effects := self._select_effects(templates):
            nuisances = ShapeNuisances((), effects, 0)
            function = functools.partial(_call_with_nuisances, function, nuisances)
            key = (key, *effects)
        source = self._analyze(
            owner,
            ("zfit function", key),
            lambda: ZfitFunction(
                function, tensors, self.space, params=params, templates=templates, owner=owner, key=key
            ),
        )
        bound = source.bind(tensors, self._select_overrides(templates))
        return FunctionExpression(bound, source.indices, self.space, bound.compute_vjp, min_scale)

    def _analyze[T](self, owner: object, key: Hashable, compute: Callable[[], T]) -> T:
        """Return `compute()`, which is called only once for this `owner` and `key`."""
        if (id(owner), key) not in self._memo:
            self._memo[id(owner), key] = (compute(), owner)  # the reference keeps the id unique
        return self._memo[id(owner), key][0]

    def _enter_nuisances(self, nuisances: ShapeNuisances) -> ExpressionBuilder:
        return replace(self, nuisances=nuisances) if nuisances.effects else self

    def _select_effects(self, templates: Sequence[Density]) -> tuple[TemplateNuisance, ...]:
        template_ids = {template.evaluator.template_id for template in templates}
        effects = self.nuisances.effects if self.nuisances else ()
        return tuple(effect for effect in effects if effect.template.evaluator.template_id in template_ids)

    def _select_overrides(self, templates: Sequence[Density]) -> TemplateOverrides:
        template_ids = {template.evaluator.template_id for template in templates}
        return {key: override for key, override in self.overrides.items() if key in template_ids}

    def _weight_by_fractions(self, pdf: Any, summands: Sequence[Expression]) -> Expression:
        fractions = map(self.build_parameter, pdf.params.values())
        return SumOfProducts(list(zip(fractions, summands, strict=True)))

    def _compose(self, param: Any) -> Expression:
        operands = {key: self.build_parameter(operand) for key, operand in param.params.items()}
        return compose_scalars(get_composition_function(param), operands, self.space)

    def _takes_floats(self, param: Any) -> bool:
        """Return whether the function of `param` gives its value from floats alone, without zfit or a template."""
        if type(param) is not zfit.ComposedParameter and not isinstance(param, StoredParameter):
            return False
        function = get_composition_function(param)
        values = {
            key: np.float64(np.reshape(operand.value(), ()))
            for key, operand in param.params.items()
            if _is_real_scalar(operand)
        }
        try:
            value, variables = call_and_watch_variables(lambda: np.reshape(np.asarray(function(values), float), 1))
        except Exception:  # a user's function can reject floats in any way
            return False
        if variables or find_evaluated_templates(lambda: function(values), self.templates):
            return False
        return len(values) == len(param.params) and np.allclose(value, param.value(), rtol=1e-12, atol=0)

    def _build_sample_yield(self, param: SampleYield) -> Expression:
        (template,) = param.pdfs
        evaluator = template.evaluator
        nominal = evaluator.get_nominal_density()
        scale = self._analyze(param, "scale", lambda: float(param.value() / nominal.integrate(evaluator.norm_region)))
        integral: Expression
        if effects := self._select_effects([template]):
            integral = effects[0].build_integral(self._build_nuisance_factors(effects[0]), evaluator.norm_region)
        else:
            integral = TemplateIntegral(template, self.overrides.get(evaluator.template_id, lambda: nominal)())
        return multiply(Constant(scale), integral)

    def _build_range_yield(self, param: RangeYield) -> Expression:
        pdf, limits = param.state["pdf"], param.state["limits"]

        def prepare() -> tuple[Density, Points]:
            region = pdf.region & limits.region
            rule = build_qmc_rule(region, dict.fromkeys(region.obs, np.zeros(0)), _PROBE_POWER)
            return pdf.copy(norm=limits, extended=False), Points(rule.columns)

        # The two normalizations of one shape differ by the probability of the range.
        renormalized, points = self._analyze(param, "probe", prepare)
        summation = np.ones((1, len(get_first_column(points.columns))))
        total, within = (MatrixProduct(summation, self.build_density(item, points)) for item in (pdf, renormalized))
        return multiply(self.build_parameter(param.params["yield"]), multiply(total, Reciprocal(within)))

    def _build_nuisance_factors(self, effect: TemplateNuisance) -> Expression:
        return self._analyze(effect, "factors", lambda: effect.build_factors(map(self.build_parameter, effect.params)))

    def _integrate_over_bins(self, model: BinnedFromUnbinnedPDF) -> Expression:
        bin_count = math.prod(model.space.binning.size)

        def prepare_rule() -> tuple[Points, scipy.sparse.csr_array]:
            rule = build_bin_rule(model)
            entries = (rule.weights, (rule.rows, np.arange(len(rule))))
            return Points(rule.columns), scipy.sparse.csr_array(entries, (bin_count, len(rule)))

        nodes, matrix = self._analyze(model, "rule", prepare_rule)
        integrals = MatrixProduct(matrix, self.build_density(model.pdfs[0], nodes))
        return multiply(Reciprocal(MatrixProduct(np.ones((1, bin_count)), integrals)), integrals)

    def _get_component(self, pdf: Any, points: Points, norm: zfit.Space | None) -> Expression:
        templates = self._analyze(pdf, "templates", lambda: find_templates(pdf))
        reads_yields = self._analyze(pdf, "reads yields", lambda: any(map(find_yield_pdfs, pdf.params.values())))
        if templates or reads_yields:
            component = self._build_component(pdf, points, norm, templates)
            return accelerate_reweighted_morph(self, pdf, points, component) if norm is None else component
        # It is the same for all overrides, and so are its derivatives.
        return points.cache.get_or_compute((id(pdf), id(norm)), lambda: self._build_component(pdf, points, norm, ()))

    def _build_component(
        self, pdf: Any, points: Points, norm: zfit.Space | None, templates: Sequence[Density]
    ) -> Expression:
        def build_with_zfit() -> Expression:
            function = functools.partial(_evaluate_with_zfit, pdf, norm)
            params = self._analyze(pdf, "params", lambda: get_shape_params(pdf))
            key = None if norm is None else to_region(norm)
            return self.build_zfit_call(pdf, key, function, points.get_tensors(pdf.obs), params, templates)

        if norm is None and (coherent_density := build_coherent_density(self, pdf, points)):
            return coherent_density
        if norm is None and (reweighted_density := build_reweighted_density(self, pdf, points)):
            return reweighted_density
        binder = self._analyze(pdf, "binder", lambda: find_array_binder(pdf)) if norm is None else None
        function = binder(points, self._select_overrides(templates)) if binder else None
        if binder is None or function is None:
            return build_with_zfit()

        operands = {key: self.build_parameter(param) for key, param in pdf.params.items()}
        if effects := self._select_effects(templates):
            if is_plain_template(pdf):
                return effects[0].build_density(self._build_nuisance_factors(effects[0]), pdf, points)
            return self._build_with_nuisances(binder, points, operands, effects)
        get_fallback = functools.cache(build_with_zfit)

        def compute_vjp(point: np.ndarray, rows: np.ndarray, grids: TemplateGrids) -> TemplateJacobians:
            jacobians = None
            if hasattr(function, "compute_vjp"):
                jacobians = function.compute_vjp(read_scalars(operands, point), rows, grids)
            if jacobians is None and templates:
                return get_fallback().compute_vjp(point, rows, grids)
            return add_jacobians(jacobians or {}, compute_operand_vjp(function, operands, point, rows, grids))

        def evaluate(point: np.ndarray) -> np.ndarray:
            return function(read_scalars(operands, point))

        return FunctionExpression(evaluate, collect_indices(operands), self.space, compute_vjp)

    def _build_with_nuisances(
        self,
        binder: ArrayBinder,
        points: Points,
        operands: Mapping[str, Expression],
        effects: Sequence[TemplateNuisance],
    ) -> Expression:
        nuisances = {param.name: self.build_parameter(param) for effect in effects for param in effect.params}

        @functools.lru_cache(maxsize=_BINDING_CACHE_SIZE)
        def bind(**values: float) -> ArrayFunction:
            overrides = {}
            for effect in effects:
                effect_values = np.array([values[param.name] for param in effect.params])
                overrides[effect.template.evaluator.template_id] = effect.create_override(effect_values)
            function = binder(points, overrides)
            assert function is not None
            return function

        def evaluate(point: np.ndarray) -> np.ndarray:
            return bind(**read_scalars(nuisances, point))(read_scalars(operands, point))

        return FunctionExpression(evaluate, collect_indices(operands) + collect_indices(nuisances), self.space)


def _is_real_scalar(param: Any) -> bool:
    value = param.value()
    return value.dtype.is_floating and math.prod(value.shape) == 1


def _evaluate_with_zfit(pdf: Any, norm: zfit.Space | None, columns: Columns) -> tf.Tensor:
    if isinstance(pdf, Density) and norm is None:
        return pdf.evaluator.evaluate_normalized(columns)
    return pdf.pdf(to_zfit_data(columns, pdf.obs), norm=norm)


def _call_with_nuisances(function: TensorFunction, nuisances: ShapeNuisances, columns: Columns) -> tf.Tensor:
    with nuisances.apply_to_templates():
        return function(columns)
