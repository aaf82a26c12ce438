"""The integral of efficiency times model at fixed values of one conditioning variable t.

    N(t) = integral e(x, t) m(x, t) dx = E(t) M(t),    E(t) = integral e(x, t) dx

E has no parameters, so a fit computes it once for each event. M, the model's mean under the efficiency, is smooth in t.
Its logarithm is interpolated by one cubic on each panel of t, which keeps M positive and its relative error uniform.
"""

from __future__ import annotations

from dataclasses import dataclass, replace

import numpy as np
import tensorflow as tf
import zfit

from ...compat.graphs import can_call_python
from ...integration.mesh import Mesh
from ...integration.quadrature import build_quadrature_rule, concatenate_rules
from ...integration.refinement import report_integration_error
from ...numerics.arrays import Array, Columns, as_tensor, as_tensors
from ...utils.diagnostics import skip_accuracy_checks
from ..base import Density
from ..overrides import has_override
from ..parameters import get_shape_params
from ..unnormalized.adaptive_mesh import AdaptiveMesh, compute_nodes_at_run_time

_NODES_PER_CUBIC = 4
_SLICES_PER_PANEL = _NODES_PER_CUBIC + 1  # the midpoint is added to estimate the error
_UNIT_NODES = (np.polynomial.legendre.leggauss(_NODES_PER_CUBIC)[0] + 1) / 2
_VALUES_TO_COEFFICIENTS = np.linalg.inv(np.vander(_UNIT_NODES))

_MIN_PANEL_COUNT = 5
_MAX_INITIAL_NODES = 256  # along t
_MAX_NODES_PER_SLICE = 20_000
_MAX_TOTAL_NODES = 2_000_000
_CONVERGENCE_PANEL_COUNT = 6  # for the check of the quadrature across a slice

_TOLERANCE = 5e-6
_SLICE_TOLERANCE = 2e-5
_REFINEMENT_THRESHOLD = 1e-4  # the error at new parameter values above which the panels are rebuilt
_MIN_RELATIVE_PANEL_WIDTH = np.float64(1e-5)  # the errors of narrower panels are ignored
_TINY = np.float64(1e-305)


@dataclass(frozen=True, eq=False)
class _PanelRule:
    """Panels of t, and a quadrature rule over the other variables on slices of fixed t.

    The slices are the four interpolation nodes of each panel, followed by the midpoints of all panels.
    """

    edges: Array
    slice_indices: Array
    weights: Array
    columns: Columns

    @property
    def arrays(self) -> list[Array]:
        return [self.edges, self.slice_indices, self.weights, *self.columns.values()]


class ConditionalNormalization:
    """N(t) for the product `joint` and its factor `efficiency`, which have the same phase space.

    `variable` is the name of t, and `pdf_name` appears in accuracy errors.
    """

    def __init__(self, joint: Density, efficiency: Density, variable: str, pdf_name: str) -> None:
        self._joint = joint
        self._efficiency = efficiency
        self._variable = variable
        self._pdf_name = pdf_name
        self._efficiency_marginal = efficiency.create_projection_pdf(obs=(variable,))
        self._rules = AdaptiveMesh(
            self._build_adaptive_rule(),
            self._compute_max_error,
            self._build_adaptive_rule,
            get_shape_params(joint),
            _REFINEMENT_THRESHOLD,
        )

    def __call__(self, columns: Columns) -> tf.Tensor:
        """Return N at the values of t in `columns`."""
        efficiency_integrals = _evaluate_unnormalized(self._efficiency_marginal, columns)
        return efficiency_integrals * self._interpolate_mean(columns[self._variable])

    def _build_adaptive_rule(self, _initial_rule: _PanelRule | None = None) -> _PanelRule:
        """Return a rule that resolves M at the current parameter values, and report its error."""
        # The mesh is only a starting point. The accuracy of M is checked below.
        with skip_accuracy_checks():
            mesh = self._joint.evaluator.get_active_density().mesh
        integrated_obs = [name for name in self._joint.obs if name != self._variable]
        slice_mesh = mesh.select_axes(integrated_obs).coarsen_to(_MAX_NODES_PER_SLICE)

        initial_edges = self._get_initial_edges(mesh)
        slice_mesh, quadrature_error = self._refine_slice_mesh(initial_edges, slice_mesh)
        edges, interpolation_error = self._refine_edges(initial_edges, slice_mesh)
        report_integration_error(
            f"The normalization of {self._pdf_name} at each {self._variable!r}",
            float(np.max([quadrature_error, interpolation_error])),
            self._joint.n_obs,
        )
        # With a lower order, the midpoints check the quadrature as well as the interpolation.
        midpoint_mesh = replace(slice_mesh, order=max(slice_mesh.order - 1, 1))
        return self._build_rule(edges, slice_mesh, midpoint_mesh)

    def _get_initial_edges(self, mesh: Mesh) -> np.ndarray:
        """Return the coarsened edges of `mesh` along t, and the boundaries of constraints on t."""
        axis_mesh = mesh.select_axes((self._variable,)).coarsen_to(_MAX_INITIAL_NODES)
        while len(axis_mesh.edges[self._variable]) <= _MIN_PANEL_COUNT:
            axis_mesh = axis_mesh.bisect_panels(self._variable)

        axis_region = self._joint.region.select_axes((self._variable,))
        (axis,) = axis_region.axes
        intersections = [constraint.find_intersections(axis, {}).ravel() for constraint in axis_region.constraints]
        boundaries = np.concatenate([[], *intersections])
        is_interior = (boundaries > axis.lower) & (boundaries < axis.upper)
        return np.union1d(axis_mesh.edges[self._variable], boundaries[is_interior])

    def _refine_edges(self, edges: np.ndarray, slice_mesh: Mesh) -> tuple[np.ndarray, float]:
        """Bisect panels until the tolerance or the node limit is reached. Return the edges and the largest error."""
        while True:
            _, error_tensor = self._fit_cubics(self._build_rule(edges, slice_mesh, slice_mesh))
            errors = np.asarray(error_tensor)
            needs_split = errors > _TOLERANCE
            refined_node_count = _SLICES_PER_PANEL * (len(edges) + needs_split.sum()) * slice_mesh.node_count
            if not needs_split.any() or refined_node_count > _MAX_TOTAL_NODES:
                return edges, errors.max()
            edges = np.union1d(edges, (edges[1:] + edges[:-1])[needs_split] / 2)

    def _refine_slice_mesh(self, edges: np.ndarray, slice_mesh: Mesh) -> tuple[Mesh, float]:
        """Bisect `slice_mesh` until M has converged on a few slices. Return it and the relative error of M."""
        edge_indices = np.linspace(0, len(edges) - 1, _CONVERGENCE_PANEL_COUNT + 1).astype(int)
        sparse_edges = edges[np.unique(edge_indices)]
        while True:
            meshes = [slice_mesh, *map(slice_mesh.bisect_panels, slice_mesh.edges)]
            nominal, *refined = [self._compute_means(self._build_rule(sparse_edges, mesh, mesh)) for mesh in meshes]
            errors = [np.abs(means / nominal - 1).max() for means in refined]
            error = float(np.linalg.norm(errors))
            finer_mesh = meshes[1 + np.argmax(errors)]
            if not error > _SLICE_TOLERANCE or finer_mesh.node_count > _MAX_NODES_PER_SLICE:
                return slice_mesh, error
            slice_mesh = finer_mesh

    def _build_rule(self, edges: np.ndarray, node_mesh: Mesh, midpoint_mesh: Mesh) -> _PanelRule:
        region = self._joint.region
        nodes = (edges[:-1, None] + np.outer(np.diff(edges), _UNIT_NODES)).ravel()
        midpoints = (edges[1:] + edges[:-1]) / 2
        node_rule = build_quadrature_rule(region, node_mesh, {self._variable: nodes})
        midpoint_rule = build_quadrature_rule(region, midpoint_mesh, {self._variable: midpoints})
        rule = concatenate_rules([node_rule, replace(midpoint_rule, rows=midpoint_rule.rows + len(nodes))])
        return _PanelRule(
            edges=as_tensor(edges),
            slice_indices=as_tensor(rule.rows.astype(np.int64)),
            weights=as_tensor(rule.weights),
            columns=as_tensors({name: rule.columns[name] for name in region.obs}),
        )

    def _compute_means(self, rule: _PanelRule) -> tf.Tensor:
        """Return M on each slice of `rule`."""
        slice_count = _SLICES_PER_PANEL * (tf.size(rule.edges) - 1)

        def integrate_slices(pdf: Density) -> tf.Tensor:
            terms = _evaluate_unnormalized(pdf, rule.columns) * rule.weights
            return tf.math.unsorted_segment_sum(terms, rule.slice_indices, slice_count)

        joint_integrals = integrate_slices(self._joint)
        efficiency_integrals = integrate_slices(self._efficiency)
        return (joint_integrals + _TINY) / (efficiency_integrals + _TINY)

    def _fit_cubics(self, rule: _PanelRule) -> tuple[tf.Tensor, tf.Tensor]:
        """Return the coefficients of log M as (panels, 4), highest power first, and each midpoint's error."""
        means = self._compute_means(rule)
        widths = rule.edges[1:] - rule.edges[:-1]
        # As in `divide_rescaled`, this keeps the derivatives finite where the means are tiny.
        log_means = tf.math.log(means / tf.stop_gradient(means)) + tf.stop_gradient(tf.math.log(means))

        node_count = _NODES_PER_CUBIC * tf.size(widths)
        node_values = tf.reshape(log_means[:node_count], [-1, _NODES_PER_CUBIC])
        coefficients = tf.matmul(node_values, _VALUES_TO_COEFFICIENTS, transpose_b=True)

        errors = tf.abs(_evaluate_cubics(coefficients, np.float64(0.5)) - log_means[node_count:])
        is_wide = widths > _MIN_RELATIVE_PANEL_WIDTH * tf.reduce_sum(widths)
        return coefficients, tf.where(is_wide, errors, np.float64(0))

    def _compute_max_error(self, rule: _PanelRule) -> float:
        _, errors = self._fit_cubics(rule)
        return float(tf.reduce_max(errors))

    def _interpolate_mean(self, t: tf.Tensor) -> tf.Tensor:
        """Return M at `t`, from a rebuilt rule if the initial one is inaccurate at the current parameter values."""
        if self._joint.evaluator.is_constant:
            rule = self._rules.initial
            coefficients, _ = self._joint.evaluator.cache.get_or_compute(rule, lambda: self._fit_cubics(rule))
            return _interpolate_exponential(rule.edges, coefficients, t)
        can_rebuild = can_call_python() and bool(self._rules.params) and not has_override(self._joint)
        rule = self._rules.initial if can_rebuild else self._rules.latest
        coefficients, errors = self._fit_cubics(rule)
        means = _interpolate_exponential(rule.edges, coefficients, t)
        if not can_rebuild:
            return means
        is_accurate = tf.reduce_max(errors) <= self._rules.tolerance
        return tf.cond(is_accurate, lambda: means, lambda: self._interpolate_on_rebuilt_rule(t))

    def _interpolate_on_rebuilt_rule(self, t: tf.Tensor) -> tf.Tensor:
        obs = self._joint.obs
        dtypes = [np.float64, np.int64, np.float64, *[np.float64] * len(obs)]  # of `_PanelRule.arrays`
        rules = self._rules
        arrays, nan_flag = compute_nodes_at_run_time(lambda: rules.get_current().arrays, rules.params, dtypes)
        edges, slice_indices, weights, *columns = arrays
        rule = _PanelRule(edges, slice_indices, weights, dict(zip(obs, columns, strict=True)))
        coefficients, _ = self._fit_cubics(rule)
        return _interpolate_exponential(edges, coefficients, t) + nan_flag


def _evaluate_cubics(coefficients: tf.Tensor, unit_coordinates: Array | np.float64) -> tf.Tensor:
    return tf.math.polyval(tf.unstack(coefficients, _NODES_PER_CUBIC, axis=1), unit_coordinates)


def _interpolate_exponential(edges: tf.Tensor, coefficients: tf.Tensor, t: tf.Tensor) -> tf.Tensor:
    """Return the exponential of the piecewise cubic with `edges` and `coefficients` at `t`."""
    panel_indices = tf.searchsorted(edges[1:-1], t)
    lower = tf.gather(edges, panel_indices)
    upper = tf.gather(edges, panel_indices + 1)
    return tf.exp(_evaluate_cubics(tf.gather(coefficients, panel_indices), (t - lower) / (upper - lower)))


def _evaluate_unnormalized(pdf: Density, columns: Columns) -> tf.Tensor:
    # zfit's interface is used because it lets a fit cache the values of a constant density.
    points = tf.stack([columns[name] for name in pdf.obs], axis=1)
    return pdf.pdf(zfit.Data(points, obs=pdf.obs, guarantee_limits=True), norm=False)
