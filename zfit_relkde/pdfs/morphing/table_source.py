"""A template as a spline that is refined whenever the smearing or the template's parameters need that."""

from __future__ import annotations

import contextlib
import itertools
from collections.abc import Callable, Mapping, Sequence

import numpy as np
import tensorflow as tf
import zfit

from ...compat.graphs import can_call_python
from ...geometry.region import Region
from ...numerics.arrays import Array, Columns, convert_nested_arrays, get_backend
from ...numerics.grid import Grid
from ...numerics.interpolation import build_binning_matrix
from ...numerics.knots import Accuracy
from ...numerics.piecewise_basis import PiecewiseBasis
from ...numerics.tensor_spline import TensorSpline
from ...utils.cache import LRUCache
from ..base import Density
from ..unnormalized.base import UnnormalizedDensity
from ..unnormalized.composite import UniformDensity
from ..unnormalized.grid import GridDensity
from ..unnormalized.varied import ReweightedDensity, get_nominal_part
from .layout import MAX_PRECISE_DIMENSION, Layout, TableTooLargeError, build_layout, list_accuracies
from .probing import replace_invalid_values
from .run_time import compute_at_run_time
from .sources import ActiveTemplate, DirectSource, TemplateSource, Widths, get_unbound_params
from .table import (
    AxisRule,
    RatioProjection,
    Table,
    apply_adjoint,
    build_axis_rule,
    evaluate_on_product,
    get_anchored_nodes,
    project_product,
    project_values,
    smear_table,
)

# A table for a smearing that a fit can change also serves one that is narrower by the first of these that is feasible.
_WIDTH_MARGINS = (16, 2, 1)


class TableSource(TemplateSource):
    """Evaluates a table of the template, which it can smear.

    `get_widths` returns the current standard deviations of the smearing, which depend on `width_params`.
    """

    def __init__(
        self,
        template: Density,
        moved_obs: Sequence[str],
        smoothed_obs: Sequence[str],
        get_widths: Callable[[], Widths] = dict,
        width_params: Sequence[zfit.Parameter] = (),
    ) -> None:
        super().__init__(template, moved_obs, smoothed_obs)
        self._get_widths = get_widths
        self._width_params = width_params
        self._accuracies = list_accuracies(template.n_obs, bool(get_widths()), self._is_estimated)
        self._check_results = LRUCache(8)
        self._ratio_projections = LRUCache(8)
        self._initial_param_values = self._read_param_values()
        self.initial_layout = self._latest_layout = self._build_layout(get_widths())

    def _read_param_values(self) -> tuple[float, ...]:
        return tuple(map(float, self.template_params))

    def _build_layout(self, widths: Widths) -> Layout:
        probe = self._get_nominal_probe()
        grid = _get_grid(self._get_probe_density())
        margins = _WIDTH_MARGINS if self._width_params else (1,)
        *preferred_options, last_options = itertools.product(margins, self._accuracies)

        def build(margin: float, accuracy: Accuracy) -> Layout:
            min_widths = {name: abs(float(width)) / margin for name, width in widths.items()}
            return build_layout(
                probe, grid, self.tails, self._moved_obs, min_widths, bool(self._width_params), accuracy
            )

        for options in preferred_options:
            with contextlib.suppress(TableTooLargeError):
                return build(*options)
        try:
            return build(*last_options)
        except TableTooLargeError as error:
            rounded_widths = {name: float(f"{float(width):.3g}") for name, width in widths.items()}
            raise TableTooLargeError(
                f"Cannot smear {self.template.name} by {rounded_widths} accurately: {error}. Use a "
                "narrower range or variables in which its structure lies along an axis, smear only the factor that "
                "has these variables, or raise the lower limit of `smear`."
            ) from None

    def _select_layout(self, widths: Widths) -> Layout:
        """Return a layout that is accurate for `widths`, at the current values of the template's parameters."""
        for layout in (self.initial_layout, self._latest_layout):
            if layout.supports(widths) and self._resolves_template(layout):
                return layout
        self._latest_layout = layout = self._build_layout(widths)
        self._check_results.get_or_compute((layout, self._read_param_values()), lambda: True)
        return layout

    def _resolves_template(self, layout: Layout) -> bool:
        param_values = self._read_param_values()
        if not param_values or (layout is self.initial_layout and param_values == self._initial_param_values):
            return True
        return self._check_results.get_or_compute(
            (layout, param_values), lambda: layout.resolves(self._get_nominal_probe(), self.tails)
        )

    def get_edges(self, widths: Widths) -> dict[str, np.ndarray]:
        """Return the edges of the table's panels for the smearing `widths`, by variable."""
        return {layout.axis.name: layout.basis.edges for layout in self._select_layout(widths).axes}

    def _get_rules(self, layout: Layout, grid: Grid | None) -> tuple[AxisRule, ...]:
        """Return the rules that tabulate the template on `layout`, also if a function on `grid` multiplies it."""
        mesh = self._get_nominal_probe().mesh

        def build_rules() -> tuple[AxisRule, ...]:
            return tuple(build_axis_rule(axis, self.tails.get(axis.axis.name), mesh, grid) for axis in layout.axes)

        return layout.cache.get_or_compute((mesh, grid), build_rules)

    def build_function(self, active: ActiveTemplate, widths: Widths) -> TensorSpline:
        axes = self.template.region.axes
        is_eager = tf.executing_eagerly()
        can_refine = self.template_params or (self._width_params and not self.initial_layout.supports({}))
        if can_refine and not is_eager and can_call_python():
            return smear_table(self._tabulate_at_run_time(active), axes, widths)

        layout = self._select_layout(widths) if is_eager else self._latest_layout
        table = self._get_table(active, layout)
        if not active.density.is_constant:
            return smear_table(table, axes, widths)
        if get_backend(*widths.values()) is not np:
            tensor_table = active.cache.get_or_compute((layout, "tensors"), lambda: convert_nested_arrays(table))
            return smear_table(tensor_table, axes, widths)
        return active.cache.get_or_compute((layout, *widths.values()), lambda: smear_table(table, axes, widths))

    def _get_table(self, active: ActiveTemplate, layout: Layout) -> Table:
        def tabulate() -> Table:
            with tf.init_scope():
                rules = self._get_rules(layout, _get_grid(active.density))
            table = _get_empty_table(layout)
            if active.density.is_constant:
                return self._fill_table(table, rules, active.density)
            return self._fill_table(*convert_nested_arrays((table, rules)), active.density)

        return active.cache_if_constant((layout, "table"), tabulate)

    def _tabulate_at_run_time(self, active: ActiveTemplate) -> Table:
        """Return the table on a layout that is selected when the graph runs."""

        def get_arrays(layout: Layout) -> tuple[Table, tuple[AxisRule, ...]]:
            if active.density.is_constant:
                return self._get_table(active, layout), ()
            return _get_empty_table(layout), self._get_rules(layout, _get_grid(active.density))

        with tf.init_scope():
            example = get_arrays(self.initial_layout)
        params = [*self.template_params, *self._width_params]
        (table, rules), nan_flag = compute_at_run_time(
            lambda: get_arrays(self._select_layout(self._get_widths())), example, params
        )
        table = table._replace(bases=tuple(map(_set_static_stencil, table.bases, example[0].bases, strict=True)))
        table = self._fill_table(table, rules, active.density) if rules else table
        return table._replace(entries=table.entries + nan_flag)

    def _fill_table(self, table: Table, rules: Sequence[AxisRule], density: UnnormalizedDensity) -> Table:
        nodes = {name: rule.nodes for name, rule in zip(self.template.obs, rules, strict=True)}
        if isinstance(density, ReweightedDensity) and len(rules) == 1 and rules[0].projection is not None:
            return table._replace(entries=self._project_reweighted(table, rules[0], density))
        return table._replace(entries=project_values(self._evaluate_at_nodes(density, nodes), rules, table))

    def _project_reweighted(self, table: Table, rule: AxisRule, density: ReweightedDensity) -> Array:
        """Return the entries for a template of one variable. They follow from its ratios by one matrix product."""
        if density.is_constant:
            return self._get_ratio_projection(table, rule, density)(density.interpolator.values)
        (name,) = self.template.obs
        factors = density.interpolator({name: get_anchored_nodes(rule)})
        return project_product(self._evaluate_at_nodes(density.base, {name: rule.nodes}), factors, rule, table)

    def _get_ratio_projection(self, table: Table, rule: AxisRule, density: ReweightedDensity) -> RatioProjection:
        def build_projection() -> RatioProjection:
            values = self._evaluate_at_nodes(density.base, {density.obs[0]: rule.nodes})
            return RatioProjection(values, density.grid, rule, table)  # it keeps the id of `rule` unique

        return self._ratio_projections.get_or_compute((density.base, id(rule)), build_projection)

    def get_ratio_projection(self, active: ActiveTemplate, widths: Widths) -> RatioProjection:
        """Return the map from the ratios of `active`, a reweighted template of one moved variable, to its spline."""
        assert isinstance(active.density, ReweightedDensity)
        layout = self._select_layout(widths)
        (rule,) = self._get_rules(layout, _get_grid(active.density))
        return self._get_ratio_projection(_get_empty_table(layout), rule, active.density)

    def _evaluate_at_nodes(self, density: UnnormalizedDensity, nodes: Mapping[str, Array]) -> Array:
        """Return `density` on the Cartesian product of `nodes`."""
        if len(nodes) > 1 and density.is_constant and isinstance(density, GridDensity):
            return self._evaluate_factors(density.extend_beyond(self.template.region), nodes)
        return evaluate_on_product(self._smooth(density), nodes)

    def _evaluate_factors(self, density: UnnormalizedDensity, nodes: Mapping[str, np.ndarray]) -> np.ndarray:
        """Return `density` on the Cartesian product of `nodes`, with each table evaluated one variable at a time."""
        if not isinstance(density, GridDensity):
            return replace_invalid_values(
                np.asarray(evaluate_on_product(density.smooth_along(self._smoothed_obs), nodes))
            )
        values = density.build_spline(self._smoothed_obs).evaluate_on_product(nodes).ravel()
        if isinstance(density.base, UniformDensity) and density.base.is_unity:
            return values
        return values * self._evaluate_factors(density.base, nodes)

    def compute_vjp(
        self, active: ActiveTemplate, widths: Widths, columns: Columns, rows: np.ndarray, grid: Grid
    ) -> np.ndarray:
        ((name, x),) = columns.items()
        layout = self._select_layout(widths)
        (rule,) = self._get_rules(layout, grid)
        rows = rows / self.build_function(active, widths)(columns)
        values = self._evaluate_at_nodes(active.density, {name: rule.nodes})
        nodes, node_rows = apply_adjoint(layout.axes[0], rule, values, widths.get(name), x, rows)
        return node_rows @ build_binning_matrix(grid, {name: nodes}, np.ones(len(nodes)))

    def integrate(self, active: ActiveTemplate, region: Region) -> Array:
        if region.constraints:
            return super().integrate(active, region)
        limits = {name: np.array(bounds) for name, bounds in region.bounds.items()}
        return self.build_function(active, {}).integrate(limits).coefficients[0]


def _get_grid(density: UnnormalizedDensity) -> Grid | None:
    density = get_nominal_part(density)
    return density.grid if isinstance(density, GridDensity) else None


def _set_static_stencil(basis: PiecewiseBasis, example: PiecewiseBasis) -> PiecewiseBasis:
    """Return the tensors `basis` with the number of functions in a panel, that of `example`, known at trace time."""
    size = len(example.indices)
    polynomials = tf.ensure_shape(basis.polynomials, [size, size, None])
    return basis._replace(polynomials=polynomials, indices=tf.ensure_shape(basis.indices, [size, None]))


def _get_empty_table(layout: Layout) -> Table:
    return Table(tuple(axis.basis for axis in layout.axes), tuple(axis.modes for axis in layout.axes), None)


def create_unsmeared_source(
    template: Density,
    moved_obs: Sequence[str],
    floating_obs: Sequence[str],
    max_table_dimension: int = MAX_PRECISE_DIMENSION,
) -> TemplateSource:
    """Return the source of a template that is moved along `moved_obs`, and by parameters along `floating_obs`."""
    if floating_obs and template.n_obs <= max_table_dimension and not get_unbound_params(template):
        with contextlib.suppress(TableTooLargeError):
            return TableSource(template, moved_obs, floating_obs)
    return DirectSource(template, moved_obs, floating_obs)
