"""Points and weights that integrate an efficiency times a model, or times any part of that model."""

from __future__ import annotations

import contextlib
import functools
from dataclasses import replace

import numpy as np
import zfit

from ..compat.graphs import disable_graphs
from ..compat.internals import read_parameter_value
from ..compat.parameters import assign_parameters, restore_parameters
from ..data.blocks import extract_columns
from ..integration.mesh import Mesh
from ..integration.quadrature import concatenate_rules
from ..integration.refinement import build_adaptive_mesh
from ..numerics.arrays import Columns
from ..pdfs.base import Density
from ..pdfs.coherent.product import get_coherent_product
from ..pdfs.parameters import get_shape_params
from ..pdfs.unnormalized.base import MAX_NODES_IN_GRAPH
from ..utils.diagnostics import skip_accuracy_checks
from .algebra import match_variables

_RELATIVE_STEP = 1e-2  # of a parameter's step size
_MIN_RELATIVE_CHANGE = 1e-11  # a smaller one may be rounding noise
_REFINEMENT_THRESHOLD = 1e-3  # for the deviation of a rule of lower order
_TOLERANCE = 1e-5


@disable_graphs()
def build_quadrature(efficiency: Density, observed_pdf: Density) -> tuple[zfit.Data, np.ndarray]:
    """Return the nodes of a rule for `observed_pdf` at which `efficiency` is positive, and the weights times that."""
    region = observed_pdf.evaluator.norm_region
    mesh = observed_pdf.evaluator.get_active_density().mesh
    if not get_coherent_product(observed_pdf):
        for param in get_shape_params(observed_pdf):
            mesh = _refine_for_parameter(observed_pdf, mesh, param)

    rule = concatenate_rules(mesh.iter_rules(region, MAX_NODES_IN_GRAPH))
    # Rounding puts the nodes of a panel without width on either side of a boundary.
    rule = rule[region.contains(rule.columns)]
    rule = rule[efficiency.region.contains(extract_columns(rule.columns, efficiency.region))]
    values = match_variables(efficiency, observed_pdf.obs).evaluator.get_active_density().evaluate_numpy(rule.columns)
    points = np.column_stack([rule.columns[name] for name in observed_pdf.obs])
    data = zfit.Data(points[values > 0], obs=observed_pdf.phase_space.box, guarantee_limits=True)
    return data, (rule.weights * values)[values > 0]


def _evaluate_with_step(pdf: Density, param: zfit.Parameter, columns: Columns) -> tuple[np.ndarray, np.ndarray]:
    """Return the unnormalized values of `pdf`, and their change for a small step in `param`."""
    values = pdf.evaluator.get_active_density().evaluate_numpy(columns)
    value = read_parameter_value(param)
    step = _RELATIVE_STEP * (param.stepsize or 1.0)
    is_near_upper_limit = param.upper is not None and value + step > float(param.upper)
    with restore_parameters([param]):
        assign_parameters([(param, value - step if is_near_upper_limit else value + step)])
        return values, pdf.evaluator.get_active_density().evaluate_numpy(columns) - values


def _refine_for_parameter(pdf: Density, mesh: Mesh, param: zfit.Parameter) -> Mesh:
    """Return `mesh`, refined for the change of `pdf` with `param`. That shows a resonance whose coupling is 0."""
    region = pdf.evaluator.norm_region
    evaluate = functools.partial(_evaluate_with_step, pdf, param)
    integrals = []
    for trial_mesh in (mesh, replace(mesh, order=max(mesh.order - 1, 1))):
        rule = concatenate_rules(trial_mesh.iter_rules(region, MAX_NODES_IN_GRAPH))
        values, changes = evaluate(rule.columns)
        if not np.abs(changes).max() > _MIN_RELATIVE_CHANGE * values.max():
            return mesh
        integrals.append(rule.weights @ changes**2)
    if abs(integrals[1] / integrals[0] - 1) < _REFINEMENT_THRESHOLD:
        return mesh
    # No mesh resolves the change of a step's position, and none needs to.
    with skip_accuracy_checks(), contextlib.suppress(ValueError):
        start = mesh.clip_to_region(region)
        return build_adaptive_mesh(
            lambda columns: evaluate(columns)[1] ** 2, region, pdf.name, peaked=True, start=start, tolerance=_TOLERANCE
        )
    return mesh
