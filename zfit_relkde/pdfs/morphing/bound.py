"""A morphed or interpolated PDF at fixed points, as a NumPy function of its parameters' values."""

from __future__ import annotations

import functools
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field

import numpy as np

from ...geometry.region import Region
from ...numerics.arrays import Array, Columns, take_rows
from ...numerics.functions import Function
from ...numerics.grid import Grid
from ..model_tree import has_descendant_among
from .moved import Values
from .quadrature import Rule
from .sources import ActiveTemplate, Widths

_STEP = 1e-6


class BoundPDF:
    """The result of `bind_points`: the normalized `build_function(values, templates)` at `columns`.

    `integrate` returns the normalization. `get_rule` returns a rule for it that also resolves a template's grid.
    """

    def __init__(
        self,
        build_function: Callable[[Values, Sequence[ActiveTemplate]], Function],
        integrate: Callable[[Function, Values], float],
        get_rule: Callable[[Values, Grid], Rule],
        templates: Sequence[Callable[[Values], ActiveTemplate]],
        region: Region,
        columns: Columns,
    ) -> None:
        self._build_function = build_function
        self._integrate = integrate
        self._get_rule = get_rule
        self._templates = templates
        columns = {name: np.asarray(columns[name], np.float64) for name in region.obs}
        is_inside = region.contains(columns)
        rows = np.flatnonzero(is_inside)
        self._rows = rows[np.argsort(columns[region.obs[0]][rows])]  # sorted points are faster to locate
        self._columns = take_rows(columns, self._rows)
        self._point_count = len(is_inside)

    def _get_templates(self, values: Values) -> list[ActiveTemplate]:
        return [get_template(values) for get_template in self._templates]

    def __call__(self, values: Mapping[str, float]) -> np.ndarray:
        function = self._build_function(values, self._get_templates(values))
        integral = self._integrate(function, values)
        if not 0 < integral < np.inf:
            raise ValueError(f"The PDF cannot be normalized at {dict(values)}: its integral is {integral}.")
        result = np.zeros(self._point_count)
        result[self._rows] = function(self._columns) / integral
        return result

    def compute_vjp(
        self, values: Mapping[str, float], rows: np.ndarray, grids: Mapping[object, Grid]
    ) -> dict[object, np.ndarray] | None:
        """Return the derivatives of `rows @ self(values)` in factors of 1 on `grids` that multiply the templates.

        `grids` is keyed by `template_id`, and so is the result, whose entries have the shape (rows, nodes). The
        extrapolated tails count as proportional to the templates' values at their anchors. The result is None in more
        than one variable, or if a key of `grids` belongs to a descendant of a template.
        """
        if len(self._columns) > 1:
            return None
        gradients: dict[object, np.ndarray] = {}
        for index, template in enumerate(self._get_templates(values)):
            compute_gradient = functools.partial(self._compute_template_vjp, values, rows[:, self._rows], index)
            terms = _distribute_gradients(template, grids, compute_gradient)
            if terms is None:
                return None
            gradients |= {key: gradients.get(key, 0) + gradient for key, gradient in terms.items()}
        return gradients

    def _compute_template_vjp(self, values: Values, rows: np.ndarray, index: int, grid: Grid) -> np.ndarray:
        """Return one entry of `compute_vjp`, for the template at `index`."""
        templates = self._get_templates(values)
        template = templates[index]
        nodes, weights = self._get_rule(values, grid)
        columns = {name: np.r_[x, nodes[name]] for name, x in self._columns.items()}
        point_count = len(self._rows)

        def evaluate(value_factor: float, integral_factor: float) -> tuple[np.ndarray, _ScaledTemplate]:
            scaled = _ScaledTemplate(template.source, template.density, template.cache, value_factor, integral_factor)
            return self._build_function(values, [*templates[:index], scaled, *templates[index + 1 :]])(columns), scaled

        # Each value of the PDF depends on the template's value at one point, and on the template's integral.
        nominal, recorded = evaluate(1, 1)
        integral = nominal[point_count:] @ weights
        cotangents = np.c_[rows, -np.outer(rows @ nominal[:point_count] / integral, weights)] / integral
        gradient = np.zeros((len(rows), grid.size))
        for widths, source_columns in recorded.calls:
            sensitivities = (evaluate(1 + _STEP, 1)[0] - nominal) / _STEP
            gradient += template.source.compute_vjp(template, widths, source_columns, cotangents * sensitivities, grid)
        for region in recorded.regions:
            sensitivities = (evaluate(1, 1 + _STEP)[0] - nominal) / _STEP
            node_integrals = np.ravel(template.density.compute_node_integrals(grid, region))
            gradient += np.outer(cotangents @ sensitivities, node_integrals / node_integrals.sum())
        return gradient


def _distribute_gradients(
    template: ActiveTemplate, grids: Mapping[object, Grid], compute_gradient: Callable[[Grid], np.ndarray]
) -> dict[object, np.ndarray] | None:
    """Return the entries of `compute_vjp` that are due to `template`, from the derivatives in factors on all of it."""
    source = template.source
    if source.systematics is not None:
        return source.systematics.distribute_gradients(template.density, grids, compute_gradient)
    if has_descendant_among([source.template], grids):
        return None
    template_id = source.template.evaluator.template_id
    return {template_id: compute_gradient(grids[template_id])} if template_id in grids else {}


@dataclass(frozen=True, eq=False)
class _ScaledTemplate(ActiveTemplate):
    """A template with factors on its values and on its integrals, which records where those are requested."""

    value_factor: float = 1.0
    integral_factor: float = 1.0
    calls: list[tuple[Widths, Columns]] = field(default_factory=list)
    regions: list[Region] = field(default_factory=list)

    def get_function(self, widths: Widths | None = None) -> Function:
        function = super().get_function(widths)

        def evaluate(columns: Columns) -> np.ndarray:
            self.calls.append((widths or {}, columns))
            return function(columns) * self.value_factor

        return evaluate

    def integrate(self, region: Region) -> Array:
        self.regions.append(region)
        return super().integrate(region) * self.integral_factor
