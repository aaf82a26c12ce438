"""The base class of morphed and interpolated PDFs, whose formula takes NumPy arrays as well as tensors."""

from __future__ import annotations

import functools
from abc import abstractmethod
from collections.abc import Mapping, Sequence
from typing import Any, TypeGuard

import numpy as np
import tensorflow as tf
import zfit
from zfit.interface import ZfitSpace

from ...compat.graphs import can_call_python, is_any_tape_open
from ...compat.patches import IN_CONVOLUTION
from ...compat.tracing import can_be_differentiated
from ...geometry.region import Region
from ...geometry.traits import MirrorSymmetry
from ...integration.mesh import Mesh
from ...numerics.arrays import Array, Columns, as_tensor, convert_nested_arrays
from ...numerics.functions import Function
from ...numerics.grid import Grid
from ...phase_spaces.base import PhaseSpace, as_phase_space
from ..base import Density
from ..evaluator import Norm, extract_tensor_columns
from ..overrides import has_override
from ..parameters import can_change, get_current_value, get_shape_params
from ..unnormalized.adaptive_quadrature import create_validated_density
from ..unnormalized.base import UnnormalizedDensity
from .bound import BoundPDF
from .control_variate import NearlyLinear, NearlyLinearDensity
from .moved import Values, integrate_function
from .quadrature import CheckedQuadrature, MovingMesh, Rule, get_rule
from .run_time import call_bound_function, compute_at_run_time
from .sources import ActiveTemplate, TemplateSource, get_bindable_systematics
from .table_source import TableSource

# In fewer variables a direct quadrature is fast, and keeps its relative accuracy in the tails.
_MIN_CONTROL_VARIATE_DIMENSION = 3


class DeformedPDF(Density):
    """A function of templates and of parameter values. A subclass calls `_set_sources` last in its constructor."""

    def __init__(
        self, phase_space: PhaseSpace, *, params: Mapping[str, Any], children: Sequence[Density], **options: Any
    ) -> None:
        # The parameters of the templates' systematics are arguments of the formula too.
        for systematics in filter(None, map(get_bindable_systematics, children)):
            params = {**params, **systematics.params}
        super().__init__(phase_space, params=params, children=children, **options)

    @abstractmethod
    def _build_function(self, values: Values, templates: Sequence[ActiveTemplate]) -> Function:
        """Return the unnormalized density at the `values` of `params`, with one of `templates` for each source."""

    @abstractmethod
    def _compute_edges(self, values: Values, sources: Sequence[TableSource]) -> Mapping[str, np.ndarray]:
        """Return the points between which the density is smooth, by variable, if all `sources` are tables."""

    def _set_sources(self, sources: Sequence[TemplateSource], description: str) -> None:
        """Set the templates. Unless all are tables, the quadrature is adaptive."""
        self._sources = sources
        self._variable_keys = [key for key, param in self.params.items() if can_change(param)]
        self._adaptive_density = None
        self._checked_quadrature = None
        self._table_sources = [source for source in sources if isinstance(source, TableSource)]
        if len(self._table_sources) == len(sources):
            self._moving_mesh = MovingMesh(self.region, self._compute_edges(self._read_numbers(), self._table_sources))
        else:
            params = get_shape_params(self)
            self._adaptive_density = create_validated_density(
                self._evaluate_integrand, self.region, params, description
            )
            self._checked_quadrature = CheckedQuadrature(self._adaptive_density.mesh, self.region, description)

    def _read_numbers(self) -> Values:
        return {key: np.float64(get_current_value(param)) for key, param in self.params.items()}

    def _read_values(self) -> dict[str, Array]:
        """Return the current values of `params`: tensors for those in which a derivative may be requested."""
        with tf.init_scope():
            values = dict(self._read_numbers())
        if not tf.executing_eagerly() or is_any_tape_open():
            values |= {key: as_tensor(self.params[key].value()) for key in self._variable_keys}
        return values

    def _build_current_function(self) -> Function:
        return self._build_active_function(self._read_values())

    def _build_active_function(self, values: Values) -> Function:
        return self._build_function(values, [source.bind_template()(values) for source in self._sources])

    def _has_control_variate(self, function: Function) -> TypeGuard[NearlyLinear]:
        return isinstance(function, NearlyLinear) and self.n_obs >= _MIN_CONTROL_VARIATE_DIMENSION

    def _evaluate_integrand(self, columns: Columns) -> tf.Tensor:
        """Return the values of the part of the current function that needs an adaptive quadrature."""
        function = self._build_current_function()
        return function.evaluate_remainder(columns) if self._has_control_variate(function) else function(columns)

    def _build_density(self) -> UnnormalizedDensity:
        if self._adaptive_density is None:
            return _PiecewiseSmoothDensity(self, self._build_current_function())
        integrand = self._adaptive_density
        if has_override(*self.evaluator.children):
            integrand = integrand.as_non_constant()
        if self.n_obs < _MIN_CONTROL_VARIATE_DIMENSION:
            return integrand
        function = self._build_current_function()
        return NearlyLinearDensity(function, integrand) if self._has_control_variate(function) else integrand

    def _get_mesh(self, values: Values) -> Mesh:
        return self._moving_mesh.select(self._compute_edges(values, self._table_sources))

    def _get_rule(self, values: Values, region: Region) -> Rule:
        return get_rule(self._get_mesh(values), region)

    @zfit.supports(norm=True)
    def _pdf(self, x: zfit.Data, norm: Norm, params: Any = None) -> tf.Tensor:
        columns = extract_tensor_columns(x, self.obs)
        if not self._is_fit_graph(columns, norm):
            return self.evaluator.evaluate_pdf(columns, norm)
        constants = self._read_values()
        variables = {key: constants.pop(key) for key in self._variable_keys}

        def evaluate_graph(values: Values) -> tf.Tensor:
            density = _PiecewiseSmoothDensity(self, self._build_active_function({**constants, **values}))
            return self._normalize_values(density.evaluate_masked(self.region, columns), density, self.norm)

        return call_bound_function(self._bind_points, evaluate_graph, columns, constants, variables)

    def _is_fit_graph(self, columns: Columns, norm: Norm) -> bool:
        """Return whether a graph is traced that needs only the bound function, and derivatives in the parameters."""
        if tf.executing_eagerly() or not can_call_python() or IN_CONVOLUTION.get() or has_override(self):
            return False
        if self._adaptive_density is not None or not self._variable_keys or not self._can_bind:
            return False
        is_normalized = isinstance(norm, ZfitSpace) and norm.has_limits
        has_default_norm = is_normalized and self.evaluator.get_region_within(norm) == self.evaluator.norm_region
        return has_default_norm and not can_be_differentiated(list(columns.values()))

    @property
    def _can_bind(self) -> bool:
        has_parent_params = any(source.template_params for source in self._sources)
        return not self.region.get_traits(MirrorSymmetry) and not has_parent_params

    def _bind_points(self, columns: Columns) -> BoundPDF | None:
        if not self._can_bind:
            return None
        templates = [source.bind_template() for source in self._sources]
        zeros = dict.fromkeys(self.params, 0.0)
        if not all(get_template(zeros).density.is_constant for get_template in templates):
            return None
        norm_region = self.evaluator.norm_region

        def integrate(function: Function, values: Values) -> float:
            if self._checked_quadrature is None:
                return integrate_function(function, norm_region, functools.partial(self._get_rule, values))
            if self._has_control_variate(function):
                remainder_integral = self._checked_quadrature.integrate(function.evaluate_remainder, norm_region)
                return function.complete_integral(remainder_integral, norm_region)
            return self._checked_quadrature.integrate(function, norm_region)

        def get_resolving_rule(values: Values, grid: Grid) -> Rule:
            if self._checked_quadrature is None:
                return self._get_rule(values, norm_region)
            return get_rule(self._checked_quadrature.mesh.get_aligned_mesh(grid), norm_region)

        return BoundPDF(self._build_function, integrate, get_resolving_rule, templates, self.region, columns)


class _PiecewiseSmoothDensity(UnnormalizedDensity):
    """The current `function` of `pdf`, on a mesh that follows the parameters."""

    def __init__(self, pdf: DeformedPDF, function: Function) -> None:
        super().__init__(pdf.obs, pdf.evaluator.is_constant)
        self._pdf = pdf
        self._function = function

    @property
    def mesh(self) -> Mesh:
        with tf.init_scope():
            return self._pdf._get_mesh(self._pdf._read_numbers())

    def __call__(self, columns: Columns) -> tf.Tensor:
        return self._function({name: columns[name] for name in self.obs})

    def _integrate(self, region: Region) -> tf.Tensor:
        return as_tensor(integrate_function(self._function, region, self._get_rule))

    def _get_rule(self, region: Region) -> Rule:
        pdf = self._pdf

        def get_current_rule() -> Rule:
            return pdf._get_rule(pdf._read_numbers(), region)

        with tf.init_scope():
            rule = get_current_rule()
        if tf.executing_eagerly() or self.is_constant or not can_call_python():
            return rule if self.is_constant else convert_nested_arrays(rule)
        rule, nan_flag = compute_at_run_time(get_current_rule, rule, get_shape_params(pdf))
        return Rule(rule.columns, rule.weights + nan_flag)


def restrict_phase_space(parent: Density, obs: Any) -> PhaseSpace:
    """Return the intersection of the phase space of `parent` with `obs`, which must lie within its ranges."""
    if obs is None:
        return parent.phase_space
    space = as_phase_space(obs)
    if space == parent.phase_space:
        return parent.phase_space
    if space.obs != parent.obs or (space.region & parent.region).bounds != space.region.bounds:
        raise ValueError(f"`obs` must lie within the template's ranges {parent.region.bounds}, but is {space}.")
    return PhaseSpace(space.region & parent.region, space.labels)
