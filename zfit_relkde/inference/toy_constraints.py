"""Constraints whose observations can be redrawn.

A constraint is the likelihood of an auxiliary measurement. Written as `|r(theta) - t|^2 / 2`, that measurement is t,
and a toy draws it as `r(truth)` plus standard normal noise. For a Gaussian constraint r is linear. For any other, it is
the signed root of twice the constraint's excess over its minimum. That is exact for a log-normal constraint, and for
any other that is Gaussian in some function of the parameters; for a Poisson one it is accurate to second order.
"""

from __future__ import annotations

import functools
from collections.abc import Iterable

import numpy as np
import scipy

from ..likelihood.expressions import Expression
from ..likelihood.finite_differences import FunctionExpression
from ..likelihood.newton import approach_minimum
from ..likelihood.objective import Objective, SquareTerm, Term

_MINIMUM_TOLERANCE = 1e-14
_MIN_CORRELATION = 1e-3
_MIN_EIGENVALUE = 1e-4
_SLOPE_STEP = 1e-3  # in standard deviations
_CHECK_TOLERANCE = 1e-3


def build_residuals(constraint: Objective, point: np.ndarray) -> list[Expression]:
    """Return the expressions r of `constraint`, which are statistically independent. `point` is that of the fit."""
    first_term = constraint.terms[0]
    if isinstance(first_term, SquareTerm):
        return [first_term.expression]

    mode = approach_minimum(constraint, point, _MINIMUM_TOLERANCE)
    hessian = constraint.compute_hessian(mode)
    indices = np.flatnonzero(hessian.diagonal() > 0)
    widths = hessian.diagonal()[indices] ** -0.5
    scaled_hessian = hessian[np.ix_(indices, indices)] * np.outer(widths, widths)
    group_count, groups = scipy.sparse.csgraph.connected_components(np.abs(scaled_hessian) > _MIN_CORRELATION)
    residuals: list[Expression] = []
    for group in range(group_count):
        is_member = groups == group
        eigenvalues, eigenvectors = np.linalg.eigh(scaled_hessian[np.ix_(is_member, is_member)])
        is_constrained = eigenvalues > _MIN_EIGENVALUE
        axes = (eigenvectors[:, is_constrained] / np.sqrt(eigenvalues[is_constrained])).T * widths[is_member]
        minimum = constraint.evaluate(mode)
        compute_root = functools.partial(_compute_signed_root, constraint, mode, minimum, indices[is_member], axes)
        residuals.append(FunctionExpression(compute_root, indices[is_member], constraint.space, min_scale=1))

    displacement = constraint.space.step_sizes.copy()
    displacement[indices] = widths * np.linspace(0.5, 1, len(indices))
    for test_point in (point, mode + displacement, mode - displacement):
        _validate_residuals(constraint, residuals, mode, test_point)
    return residuals


def build_observation_terms(residuals: Iterable[Expression], observations: Iterable[np.ndarray]) -> list[Term]:
    """Return the terms of the constraints with `residuals`, for other `observations` of those."""
    pairs = zip(residuals, observations, strict=True)
    return [SquareTerm(residual, values, np.full(len(values), 0.5)) for residual, values in pairs]


def _compute_signed_root(
    constraint: Objective, mode: np.ndarray, minimum: float, indices: np.ndarray, axes: np.ndarray, point: np.ndarray
) -> np.ndarray:
    """Return r for the parameters `indices`. It points along the gradient, in the whitened coordinates `axes`."""

    def evaluate(values: np.ndarray) -> float:
        full_point = mode.copy()
        full_point[indices] = values
        return constraint.evaluate(full_point)

    values = point[indices]
    root = np.sqrt(2 * np.maximum(evaluate(values) - minimum, 0))
    if len(indices) == 1:
        return root * np.sign(values - mode[indices])
    slopes = np.array([evaluate(values + step) - evaluate(values - step) for step in _SLOPE_STEP * axes])
    return root * slopes / max(float(np.linalg.norm(slopes)), 1e-300)


def _validate_residuals(
    constraint: Objective, residuals: list[Expression], mode: np.ndarray, point: np.ndarray
) -> None:
    space = constraint.space
    point = np.clip(point, space.lower, space.upper)
    excess = constraint.evaluate(point) - constraint.evaluate(mode)
    reproduced = sum(np.sum(residual.evaluate(point) ** 2) / 2 for residual in residuals)
    if abs(reproduced - excess) > _CHECK_TOLERANCE * (1 + abs(excess)):
        names = [space.names[index] for index in constraint.terms[0].expression.indices]
        raise ValueError(
            f"The constraint on {names} has no minimum with a curvature within the limits, so toys and limits cannot "
            "redraw its observation. Write it as a GaussianConstraint, on a ComposedParameter if need be."
        )
