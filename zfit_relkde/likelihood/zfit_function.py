"""Whatever the engine does not know, evaluated by zfit itself: a PDF, a composed parameter or a constraint."""

from __future__ import annotations

import contextlib
from collections.abc import Callable, Hashable, Iterable, Mapping, Sequence

import numpy as np
import tensorflow as tf
import zfit

from ..compat.minimizer import get_attached_cache
from ..compat.parameters import call_and_watch_variables
from ..numerics.arrays import Columns
from ..pdfs.base import Density
from ..pdfs.overrides import TemplateOverrides, override_templates
from .expressions import TemplateGrids, TemplateJacobians
from .parameter_space import ParameterSpace
from .perturbed_template import PerturbedTemplate

type TensorFunction = Callable[[Columns], tf.Tensor]
"""Maps the tensors of some points, if it needs any, to values at the current parameter values."""

# Tracing costs about ten eager calls. A graph of the nominal templates is reused, and so pays off sooner.
_EAGER_CALLS = 3
_EAGER_CALLS_WITH_OVERRIDES = 20


class _Graph:
    """`function` in eager mode for the first `eager_calls` calls, and then as a graph, if that agrees."""

    def __init__(self, function: TensorFunction, eager_calls: int) -> None:
        self._function = function
        self._remaining_eager_calls = eager_calls
        self._traced: TensorFunction | None = None

    def __call__(self, columns: Columns) -> np.ndarray:
        can_trace = zfit.run.get_graph_mode() is not False
        if self._traced and can_trace:
            return np.ravel(self._traced(columns))
        values = np.ravel(self._function(columns))
        self._remaining_eager_calls -= 1
        if self._remaining_eager_calls == 0 and can_trace:
            # A user's function can fail to trace in any way, as when it needs eager mode or a static shape.
            with contextlib.suppress(Exception):
                self._traced = self._trace(list(columns))
            self.discard_if_different(columns, values)
        return values

    def _trace(self, names: Sequence[str]) -> TensorFunction:
        def call_with_constant_points(columns: Columns) -> tf.Tensor:
            # Without a gradient in the points, a density that has no parameters caches its values.
            return self._function({name: tf.stop_gradient(column) for name, column in columns.items()})

        specs = dict.fromkeys(names, tf.TensorSpec([None], tf.float64))
        return tf.function(call_with_constant_points, autograph=False).get_concrete_function(specs)

    def discard_if_different(self, columns: Columns, eager_values: np.ndarray) -> None:
        """Return to eager mode unless the graph reproduces `eager_values`. Python state may have changed since."""
        with contextlib.suppress(tf.errors.OpError):
            if self._traced and np.allclose(np.ravel(self._traced(columns)), eager_values, rtol=1e-9, atol=0):
                return
        self._traced = None


class ZfitFunction:
    """`function` as a function of a point of `space`. It assigns the zfit parameters `indices` that it depends on.

    Args:
        function: It is called once here, at `columns`, to find the parameters that it reads without declaring them.
        params: The independent parameters that it declares.
        templates: Those that it may read.
        owner, key: The zfit object that keeps the graph for later fits, and the graph's key there.
    """

    def __init__(
        self,
        function: TensorFunction,
        columns: Columns,
        space: ParameterSpace,
        *,
        params: Iterable[zfit.Parameter],
        templates: Sequence[Density],
        owner: object,
        key: Hashable = None,
    ) -> None:
        self._function = function
        self._space = space
        self._templates = templates
        self._owner = owner
        with override_templates({}):
            values, variables = call_and_watch_variables(lambda: np.ravel(function(columns)))
        self.indices = space.get_indices([*params, *variables])
        # A graph holds the parameters' limits as constants.
        limits = [(float(param.lower), float(param.upper)) for param in variables if isinstance(param, zfit.Parameter)]
        self._key = (id(owner), key, *limits)
        self._get_nominal_graph().discard_if_different(columns, values)

    def _get_nominal_graph(self) -> _Graph:
        return get_attached_cache(self._owner).get_or_compute(self._key, lambda: self._create_graph({}, _EAGER_CALLS))

    def _create_graph(self, overrides: TemplateOverrides, eager_calls: int) -> _Graph:
        return _Graph(override_templates(overrides)(self._function), eager_calls)

    def bind(self, columns: Columns, overrides: TemplateOverrides) -> BoundZfitFunction:
        """Return the function at the tensors `columns`, with `overrides` of its templates."""
        return BoundZfitFunction(self, columns, overrides)

    def get_graph(self, overrides: TemplateOverrides) -> _Graph:
        """Return the shared graph of the nominal templates, or a new one for `overrides`."""
        return self._create_graph(overrides, _EAGER_CALLS_WITH_OVERRIDES) if overrides else self._get_nominal_graph()

    def assign_point(self, point: np.ndarray) -> None:
        self._space.assign_point(point, self.indices)

    def compute_vjp(
        self, columns: Columns, overrides: TemplateOverrides, rows: np.ndarray, grids: TemplateGrids
    ) -> TemplateJacobians:
        return compute_template_vjp(lambda: self._function(columns), self._templates, overrides, rows, grids)


class BoundZfitFunction:
    """The result of `ZfitFunction.bind`."""

    def __init__(self, source: ZfitFunction, columns: Columns, overrides: TemplateOverrides) -> None:
        self._source = source
        self._columns = columns
        self._overrides = overrides
        self._graph: _Graph | None = None

    def __getstate__(self) -> Mapping[str, object]:
        return vars(self) | {"_graph": None}

    def __call__(self, point: np.ndarray) -> np.ndarray:
        self._graph = self._graph or self._source.get_graph(self._overrides)
        self._source.assign_point(point)
        return self._graph(self._columns)

    def compute_vjp(self, point: np.ndarray, rows: np.ndarray, grids: TemplateGrids) -> TemplateJacobians:
        self._source.assign_point(point)
        return self._source.compute_vjp(self._columns, self._overrides, rows, grids)


def compute_template_vjp(
    function: Callable[[], tf.Tensor],
    templates: Sequence[Density],
    overrides: TemplateOverrides,
    rows: np.ndarray,
    grids: TemplateGrids,
) -> TemplateJacobians:
    """Return what `Expression.compute_vjp` does for `function()`, from a gradient tape."""
    perturbed = {}
    for template in templates:
        template_id = template.evaluator.template_id
        if template_id in grids:
            get_density = overrides.get(template_id, template.evaluator.get_nominal_density)
            factors = tf.ones(grids[template_id].shape, tf.float64)
            perturbed[template_id] = PerturbedTemplate(get_density, grids[template_id], factors)
    if not perturbed:
        return {}

    all_factors = [template.factors for template in perturbed.values()]
    tape = tf.GradientTape(persistent=True, watch_accessed_variables=False)
    with override_templates({**overrides, **perturbed}):
        with tape:
            tape.watch(all_factors)
            values = tf.reshape(tf.convert_to_tensor(function(), tf.float64), [-1])
        gradients = [tape.gradient(values, all_factors, tf.constant(row)) for row in rows]
    if any(gradient is None for row in gradients for gradient in row):
        raise ValueError("The model is not differentiable in a template, so its effects cannot be computed.")
    return {
        template_id: np.array([np.ravel(tf.convert_to_tensor(row[index])) for row in gradients])
        for index, template_id in enumerate(perturbed)
    }
