"""Conditional CDFs and quantiles of one variable, and the quantile mapping between two PDFs."""

from __future__ import annotations

from collections.abc import Collection, Sequence
from numbers import Real
from typing import TYPE_CHECKING

import numpy as np
from zfit.interface import ZfitPDF

from ..data.blocks import extract_columns
from ..data.out_of_range import OUT_OF_RANGE_HINT, OutOfRangePolicy, apply_range_policy
from ..data.sources import get_column_names
from ..geometry.region import Region
from ..integration.cdf_table import CDFTable
from ..integration.cumulative import CumulativeIntegral
from ..integration.mesh import Mesh
from ..numerics.arrays import Columns, apply_in_batches, as_tensors, get_first_column, take_rows
from ..numerics.xla import MIN_COMPILED_POINTS
from ..utils.diagnostics import skip_accuracy_checks
from ..utils.lazy_imports import is_tensor
from .base import Density
from .building_blocks import as_density
from .derived.conditional import get_joint_pdf
from .derived.projected import ProjectedDensity
from .unnormalized.base import UnnormalizedDensity
from .unnormalized.composite import ProductDensity, UniformDensity
from .unnormalized.grid import GridDensity

if TYPE_CHECKING:
    from ..annotations import Points

_MIN_QUADRATURE_ORDER = 3
_NODES_PER_BATCH = 2**18
_ROWS_PER_BATCH = 2**16
_MAX_DIRECT_NODES = 2**18  # above this total, the CDF is tabulated


class ConditionalCDF:
    """The CDF of the variable `obs` of `pdf`, conditional on its other variables in `available_obs`.

    The remaining variables are integrated. If `obs` is None, it is the only variable that `available_obs` lacks.
    """

    def __init__(self, pdf: Density, obs: str | None, available_obs: Collection[str]) -> None:
        norm_region = pdf.evaluator.norm_region
        name = _infer_variable(pdf, available_obs) if obs is None else obs
        self.axis = norm_region.get_axis(name)
        conditional_obs = [other for other in pdf.obs if other in available_obs and other != name]
        self.conditional_region = norm_region.select_axes(conditional_obs)
        if not set(pdf.evaluator.conditional_obs) <= set(conditional_obs):
            hint = "Pass their values as columns, and name another variable as `obs`."
            pdf.evaluator.require_joint(f"The CDF of {name!r} at given {tuple(conditional_obs)}", hint)

        joint_density = get_joint_pdf(pdf, conditional_obs).evaluator.get_active_density()
        density = _select_factor(joint_density, norm_region, name)
        self._dependent_obs = tuple(other for other in density.obs if other in conditional_obs)
        retained_obs = tuple(other for other in density.obs if other in (*conditional_obs, name))
        is_marginal = len(retained_obs) < len(density.obs)
        factor_region = norm_region.select_axes(density.obs)
        self._density = ProjectedDensity(density, factor_region, retained_obs) if is_marginal else density
        self._region = norm_region.select_axes(retained_obs)

        # Each line is checked and refined below, so the mesh is only a starting point.
        with skip_accuracy_checks():
            full_mesh = density.mesh
        # A quasi-Monte Carlo mesh resolves the density by its importance edges, not by its panels.
        edges = getattr(full_mesh, "importance_edges", full_mesh.edges)
        self._edges = Mesh(edges).clip_to_region(self._region).edges
        order = max(full_mesh.order, _MIN_QUADRATURE_ORDER)
        ridge_edges = {} if is_marginal else full_mesh.ridge_edges
        self._mesh = Mesh({name: self._edges[name]}, order, full_mesh.singular, ridge_edges)
        self._lines_per_batch = _NODES_PER_BATCH // self._mesh.node_count + 1

    def compute_cdf(self, x: np.ndarray, columns: Columns, outside: OutOfRangePolicy) -> np.ndarray:
        """Return the CDF at each value in `x`, conditional on the same row of `columns`."""
        return self._evaluate_rows(x, columns, outside, inverse=False)

    def compute_quantiles(self, probabilities: np.ndarray, columns: Columns, outside: OutOfRangePolicy) -> np.ndarray:
        """Return the quantile at each of `probabilities`, conditional on the same row of `columns`."""
        return self._evaluate_rows(probabilities, columns, outside, inverse=True)

    def _evaluate_rows(
        self, arguments: np.ndarray, columns: Columns, outside: OutOfRangePolicy, *, inverse: bool
    ) -> np.ndarray:
        """Return the CDF or its `inverse` at `arguments`. Invalid rows are NaN, unless `outside` is "error"."""
        conditional_columns: Columns = {name: columns[name] for name in self.conditional_region.obs}
        conditional_columns, is_inside = apply_range_policy(
            self.conditional_region, conditional_columns, outside, len(arguments)
        )
        valid_rows = np.flatnonzero(is_inside & ~np.isnan(arguments))
        valid_columns = take_rows({name: conditional_columns[name] for name in self._dependent_obs}, valid_rows)

        result = np.full(len(arguments), np.nan)
        if len(valid_rows):
            result[valid_rows] = self._evaluate_valid_rows(arguments[valid_rows], valid_columns, inverse)
        if outside == "error" and np.isnan(result).any():
            raise ValueError(
                f"{np.count_nonzero(np.isnan(result))} rows are NaN, or have no part of the phase space at their "
                f"values. {OUT_OF_RANGE_HINT}"
            )
        return result

    def _evaluate_valid_rows(self, arguments: np.ndarray, columns: Columns, inverse: bool) -> np.ndarray:
        if not columns:
            return self._evaluate_unconditional(arguments, inverse)
        result = np.full(len(arguments), np.nan)
        if len(arguments) * self._mesh.node_count > _MAX_DIRECT_NODES:
            result = self._evaluate_tabulated(arguments, columns, inverse)
        rows = np.flatnonzero(np.isnan(result))
        if len(rows):
            result[rows] = self._evaluate_directly(arguments[rows], take_rows(columns, rows), inverse)
        return result

    def _evaluate_unconditional(self, arguments: np.ndarray, inverse: bool) -> np.ndarray:
        integral = self._integrate_lines({})
        evaluate = integral.compute_quantiles if inverse else integral.compute_cdf
        batches = np.array_split(arguments, len(arguments) // _ROWS_PER_BATCH + 1)
        return np.concatenate([evaluate(np.zeros(len(batch), np.intp), batch) for batch in batches])

    def _evaluate_directly(self, arguments: np.ndarray, columns: Columns, inverse: bool) -> np.ndarray:
        """Integrate one line for each row of `columns`."""

        def evaluate_batch(batch: Columns) -> np.ndarray:
            integral = self._integrate_lines({name: batch[name] for name in columns})
            evaluate = integral.compute_quantiles if inverse else integral.compute_cdf
            return evaluate(np.arange(len(integral.totals)), batch[self.axis.name])

        return apply_in_batches(evaluate_batch, {**columns, self.axis.name: arguments}, self._lines_per_batch)

    def _evaluate_tabulated(self, arguments: np.ndarray, columns: Columns, inverse: bool) -> np.ndarray:
        """Approximate `_evaluate_directly` by interpolation. The result is NaN where that fails or saves nothing."""
        density = self._density
        # The grid of a table may be warped, and it is linear in the warped variables.
        axes = density.grid.axes if isinstance(density, GridDensity) else self._region.axes
        conditional_axes = tuple(axis for axis in axes if axis.name in columns)
        has_fixed_boundary = all(constraint.obs == (self.axis.name,) for constraint in self._region.constraints)
        is_exact = has_fixed_boundary and _is_positive_table(density)
        table = CDFTable(
            self._integrate_lines, self.axis, conditional_axes, self._edges, self._lines_per_batch, is_exact
        )
        result = table.interpolate_rows(arguments, columns, inverse=inverse)
        if inverse:  # an interpolated boundary may lie slightly beyond the true one
            result[~self._region.contains({**columns, self.axis.name: result})] = np.nan
        return result

    def _integrate_lines(self, columns: Columns) -> CumulativeIntegral:
        return CumulativeIntegral.from_function(self._evaluate_density, self._region, self._mesh, self.axis, columns)

    def _evaluate_density(self, columns: Columns) -> np.ndarray:
        if len(get_first_column(columns)) < MIN_COMPILED_POINTS:
            return self._density.evaluate_numpy(columns)
        return np.asarray(self._density(as_tensors(columns)))  # XLA is several times faster than NumPy


def _is_positive_table(density: UnnormalizedDensity) -> bool:
    """Return whether `density` is the multilinear interpolant of positive values."""
    if not (isinstance(density, GridDensity) and isinstance(density.base, UniformDensity) and density.base.is_unity):
        return False
    return bool(np.min(density.interpolator.values) > 0)


def _select_factor(density: UnnormalizedDensity, region: Region, name: str) -> UnnormalizedDensity:
    """Return the smallest independent factor of `density` on `region` that has the variable `name`."""
    while isinstance(density, ProductDensity) and density.is_separable_on(region.select_axes(density.obs)):
        density = next(factor for factor in density.factors if name in factor.obs)
    return density


def _infer_variable(pdf: Density, available_obs: Collection[str]) -> str:
    """Return the only variable of `pdf`, or else the only one that `available_obs` lacks."""
    candidates = [name for name in pdf.obs if name not in available_obs or pdf.n_obs == 1]
    if len(candidates) != 1:
        raise ValueError(f"Name one of the variables {pdf.obs} as `obs`.")
    return candidates[0]


def get_point_names(points: Points, positional_names: Sequence[str]) -> Sequence[str]:
    """Return the column names of `points`, or `positional_names` if its columns have no names."""
    is_plain_array = isinstance(points, np.ndarray) and not points.dtype.names
    if is_plain_array or isinstance(points, list | tuple | Real) or is_tensor(points):
        return positional_names
    return get_column_names(points)


def transport(
    events: Points, source: ZfitPDF, target: ZfitPDF, obs: str | None = None, *, outside: OutOfRangePolicy = "error"
) -> np.ndarray:
    """Map a variable's values from the quantiles of one density to the same quantiles of another.

    Both densities are conditional on each event's values of the other variables. So the event keeps its rank, and with
    it its correlations with variables that the densities lack.

    Args:
        events: A sample with columns for the densities' variables.
        source: The density that the events follow, such as that of a simulation.
        target: The density that they should follow, such as that of sWeighted data.
        obs: The variable to map. It is optional in one dimension.
        outside: The policy for rows outside either phase space: "error"; "clip", which takes the nearest point
            inside; or "mark", which gives NaN.

    Returns:
        One value for each event, in their order.

    Raises:
        ValueError: If a row lies outside, and `outside` is "error".

    Examples:
        >>> rk.transport([0.25], rk.UniformPDF(obs=line), rk.FormulaPDF("x", obs=line)).round(6).tolist()
        [0.5]
    """
    source_pdf = as_density(source)
    target_pdf = as_density(target)
    if set(source_pdf.obs) != set(target_pdf.obs):
        raise ValueError(
            f"`source` and `target` must have the same variables, not {source_pdf.obs} and {target_pdf.obs}."
        )
    source_cdf = ConditionalCDF(source_pdf, obs, source_pdf.obs)
    columns, is_inside = apply_range_policy(source_pdf.region, extract_columns(events, source_pdf.region), outside)
    values = np.where(is_inside, columns[source_cdf.axis.name], np.nan)
    probabilities = source_cdf.compute_cdf(values, columns, outside)
    return ConditionalCDF(target_pdf, obs, target_pdf.obs).compute_quantiles(probabilities, columns, outside)
