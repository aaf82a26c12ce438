"""Densities from arbitrary user functions, which are validated and integrated on an adaptively refined mesh."""

from __future__ import annotations

import contextlib
import functools
from collections.abc import Callable, Sequence
from dataclasses import replace

import numpy as np
import scipy.linalg
import tensorflow as tf
import zfit

from ...compat.graphs import can_call_python, is_any_tape_open
from ...geometry.region import Region
from ...integration.mesh import Mesh, compute_volume
from ...integration.quadrature import build_quadrature_rule, concatenate_rules, iter_quadrature_chunks
from ...integration.refinement import MIN_MEAN_VALUE, build_adaptive_mesh, get_guaranteed_accuracy
from ...numerics.arrays import Array, Columns, apply_in_batches, as_tensor, as_tensors
from ...numerics.functions import Function
from ...numerics.grid import Grid
from ...numerics.interpolation import bin_tensor_weights
from ...utils.diagnostics import skip_accuracy_checks
from .adaptive_mesh import TOLERANCE_MARGIN, AdaptiveMesh
from .base import MAX_NODES_IN_GRAPH, FunctionDensity, ParameterDependence, UnnormalizedDensity

MIN_DENSITY = np.float64(1e-300)
# Negative values up to this fraction of the maximum count as rounding errors.
_ROUNDING_TOLERANCE = 1e-9
# The error estimate that triggers refinement. It is that of a lower-order rule on the same panels, and so far exceeds
# the error of the rule in use, unless a structure is unresolved.
_REFINEMENT_THRESHOLD = 1e-4
_FIT_TOLERANCE = 3e-6
_BATCH_SIZE = 2**20

# The scan over a parameter's range at construction: its points in [0, 1], and the limits on the mesh.
_SCAN_POINTS = (np.arange(16) + 0.5) / 16
_MAX_NODES_FOR_SCAN = 500_000
_MAX_GROWTH_IN_SCAN = 4


def create_validated_density(
    function: Function,
    region: Region,
    params: Sequence[zfit.Parameter],
    description: str,
    get_factor_meshes: Callable[[], Sequence[Mesh]] = tuple,
    smooth_part_mesh: Mesh | None = None,
) -> UnnormalizedDensity:
    """Return `function` as a density on `region`, with a mesh that resolves it. Errors name it by `description`.

    If no refinement of a uniform mesh converges, it starts again from `get_factor_meshes()`, whose edges lie at the
    kinks of the function's factors. `smooth_part_mesh` resolves all of `function` but a map in it. It is refined only
    to a tenth of the guaranteed accuracy, as a map's kinks converge slowly.

    Raises:
        ValueError: If it is negative or not finite at the current values of `params`, or its integral is inaccurate.
    """
    evaluate = functools.partial(_evaluate_and_validate, function, description)
    tolerance = 0.0 if smooth_part_mesh is None else get_guaranteed_accuracy(len(region.axes)) / 10
    try:
        mesh = build_adaptive_mesh(
            evaluate, region, description, peaked=smooth_part_mesh is None, start=smooth_part_mesh, tolerance=tolerance
        )
    except ValueError:
        start = _merge_factor_meshes(get_factor_meshes(), region)
        if start is None:
            raise
        mesh = build_adaptive_mesh(
            evaluate, region, description, peaked=True, start=start, max_nodes=MAX_NODES_IN_GRAPH
        )
    floored = functools.partial(_evaluate_with_floor, function)
    if not params:
        return FunctionDensity(floored, mesh, is_constant=True)
    density = AdaptiveQuadratureDensity(floored, mesh, region, params, description, tolerance)
    if smooth_part_mesh is None and mesh.node_count < _MAX_NODES_FOR_SCAN:
        for param in params:
            if param.floating and _has_finite_limits(param):
                density = density.refine_for_parameter(param, _MAX_GROWTH_IN_SCAN * mesh.node_count)
    return density


def _merge_factor_meshes(meshes: Sequence[Mesh], region: Region) -> Mesh | None:
    """Return the mesh on `region` with the edges of all `meshes`, or None if there are none or it is too large."""
    if not meshes:
        return None
    order = max(mesh.order for mesh in meshes)
    mesh = replace(Mesh.from_union([Mesh.make_uniform(region, 1), *meshes]).clip_to_region(region), order=order)
    return mesh if mesh.node_count <= MAX_NODES_IN_GRAPH else None


def _has_finite_limits(param: zfit.Parameter) -> bool:
    return all(limit is not None and np.isfinite(limit) for limit in (param.lower, param.upper))


def _evaluate_and_validate(function: Function, description: str, columns: Columns) -> np.ndarray:
    values = np.asarray(function(as_tensors(columns)))
    is_invalid = ~np.isfinite(values)
    if not is_invalid.any():
        is_invalid = values < -_ROUNDING_TOLERANCE * values.max(initial=0)
    if is_invalid.any():
        row = is_invalid.argmax()
        point = {name: float(f"{column[row]:.6g}") for name, column in columns.items()}
        raise ValueError(f"A density must be finite and not negative, but {description} is {values[row]:g} at {point}.")
    return values


def _evaluate_with_floor(function: Function, columns: Columns) -> tf.Tensor:
    values = function(columns)
    return tf.where(values < MIN_DENSITY, MIN_DENSITY, values)


class AdaptiveQuadratureDensity(FunctionDensity):
    """A function of `params`. Each integral is compared with a lower-order rule, and refined if the two disagree."""

    def __init__(
        self,
        function: Function,
        mesh: Mesh,
        region: Region,
        params: Sequence[zfit.Parameter],
        description: str,
        min_tolerance: float = 0.0,
    ) -> None:
        super().__init__(function, mesh, is_constant=False)
        self._region = region
        self._params = params
        self.dependence = ParameterDependence(params, lambda: self)
        self._description = description
        threshold = max(_REFINEMENT_THRESHOLD, TOLERANCE_MARGIN * min_tolerance)
        refine_mesh = functools.partial(self._refine_mesh, tolerance=max(_FIT_TOLERANCE, min_tolerance))
        self._adaptive_mesh = AdaptiveMesh(mesh, self._estimate_error, refine_mesh, params, threshold)

    @property
    def mesh(self) -> Mesh:
        return self._adaptive_mesh.get_current()

    def as_non_constant(self) -> UnnormalizedDensity:
        return FunctionDensity(self._function, self._adaptive_mesh.latest, is_constant=False)

    def integrate(self, region: Region) -> tf.Tensor:
        if not tf.executing_eagerly() or is_any_tape_open():
            return self._integrate(region)
        key = (region, *map(float, self._params))
        return self._cache.get_or_compute(key, lambda: self._integrate(region))

    def _build_slice_mesh(self, region: Region, fixed_obs: tuple[str, ...]) -> Mesh:
        build = functools.partial(super()._build_slice_mesh, region, fixed_obs)
        return self._cache.get_or_compute((region, fixed_obs, *map(float, self._params)), build)

    def _integrate(self, region: Region) -> tf.Tensor:
        integral, error = self._integrate_with_error(self._mesh, region)
        if not can_call_python():
            return integral
        is_accurate = error <= self._adaptive_mesh.tolerance
        return tf.cond(is_accurate, lambda: integral, lambda: self._integrate_on_current_mesh(region))

    def _compute_node_integrals(self, grid: Grid, region: Region) -> Array:
        node_integrals = super()._compute_node_integrals(grid, region)
        if tf.executing_eagerly() or not can_call_python():
            return node_integrals

        def compute_on_current_mesh() -> tf.Tensor:
            columns, terms = self._compute_terms_at_run_time(
                lambda mesh: iter_quadrature_chunks(region, mesh.get_aligned_mesh(grid))
            )
            return bin_tensor_weights(grid, columns, terms)

        _, error = self._integrate_with_error(self.mesh, region)
        return tf.cond(error <= self._adaptive_mesh.tolerance, lambda: node_integrals, compute_on_current_mesh)

    def _integrate_with_error(self, mesh: Mesh, region: Region) -> tuple[tf.Tensor, tf.Tensor]:
        """Return the integral over `region`, and the relative deviation of a lower-order rule (inf on underflow)."""
        columns, weights = mesh.cache.get_or_compute(("rule pair", region), lambda: _build_rule_pair(mesh, region))
        values = apply_in_batches(self, columns, _BATCH_SIZE)
        integral, low_order_integral = tf.unstack(tf.reduce_sum(weights * values, axis=1))
        # The integral over a subregion may be arbitrarily small.
        min_integral = MIN_MEAN_VALUE * compute_volume(self._region) if region == self._region else 0.0
        underflows = integral < np.float64(min_integral)
        return integral, tf.where(underflows, np.float64(np.inf), tf.abs(low_order_integral / integral - 1))

    def _estimate_error(self, mesh: Mesh) -> float:
        _, error = self._integrate_with_error(mesh, self._region)
        return float(error)

    def _refine_mesh(self, mesh: Mesh, tolerance: float, max_nodes: int | None = None) -> Mesh:
        evaluate = functools.partial(_evaluate_and_validate, self._function, self._description)
        return build_adaptive_mesh(
            evaluate, self._region, self._description, peaked=True, start=mesh, tolerance=tolerance, max_nodes=max_nodes
        )

    def refine_for_parameter(self, param: zfit.Parameter, max_nodes: int) -> AdaptiveQuadratureDensity:
        """Return the density on a mesh of up to `max_nodes` that resolves it throughout the limits of `param`."""

        def estimate_error_at(mesh: Mesh, value: float) -> float:
            with param.set_value(value):
                return np.nan_to_num(self._estimate_error(mesh), posinf=0)

        mesh = self._mesh
        threshold = self._adaptive_mesh.tolerance / TOLERANCE_MARGIN
        scan_values = float(param.lower) + _SCAN_POINTS * float(param.upper - param.lower)
        if all(estimate_error_at(mesh, value) <= threshold for value in scan_values[[0, -1]]):
            return self
        for value in scan_values[np.argsort(np.abs(scan_values - float(param)))]:
            if estimate_error_at(mesh, value) > threshold:
                # The limits may allow values at which the function is no valid density. The scan only prepares a
                # mesh: every integral is still checked when it is computed.
                with skip_accuracy_checks(), contextlib.suppress(ValueError), param.set_value(value):
                    mesh = self._refine_mesh(mesh, 0.0, max_nodes)
                    # More refinement cannot remove the error that remains.
                    threshold = max(threshold, 2 * estimate_error_at(mesh, value))
        return AdaptiveQuadratureDensity(self._function, mesh, self._region, self._params, self._description)


def _build_rule_pair(mesh: Mesh, region: Region) -> tuple[Columns, tf.Tensor]:
    """Return the n nodes of the rules of the mesh's order and of one order less, and their weights, of shape (2, n)."""
    mesh = mesh.clip_to_region(region).coarsen_to(MAX_NODES_IN_GRAPH)
    rules = [build_quadrature_rule(region, replace(mesh, order=order)) for order in (mesh.order, mesh.order - 1)]
    weights = scipy.linalg.block_diag(*(rule.weights for rule in rules))
    return as_tensors(concatenate_rules(rules).columns), as_tensor(weights)
