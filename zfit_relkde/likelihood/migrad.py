"""The minimization of an objective. iminuit decides on convergence and validity."""

from __future__ import annotations

from dataclasses import dataclass

import iminuit
import numpy as np

from .newton import MODEL_ERRORS, approach_minimum, compute_inverse_errors, try_evaluate
from .objective import Objective

_NEWTON_TOLERANCE_FACTOR = 0.01
_INVALID_POINT_PENALTY = 1e6
# The derivatives are checked by steps of this many standard deviations of each parameter, with the others fixed.
_CHECK_STEP = 0.2
_MAX_CURVATURE_ERROR = 0.03
_MAX_SLOPE_ERROR = 0.03


@dataclass(frozen=True)
class MinuitConfig:
    """`tolerance` bounds the estimated distance to the minimum, as zfit's `tol` does. The rest is passed to iminuit."""

    errordef: float = 0.5
    tolerance: float = 1e-3
    strategy: int = 1
    max_calls: int | None = None
    print_level: int = 0


def minimize_objective(objective: Objective, start: np.ndarray, config: MinuitConfig) -> iminuit.Minuit:
    """Return an iminuit instance that has run Migrad.

    Migrad starts where the Newton steps end. If it finds no valid minimum from there, it runs from `start` too.
    """
    if not np.isfinite(objective.evaluate(start)):
        raise ValueError("The loss is not finite at the initial values, where the model is negative or NaN.")
    point = approach_minimum(objective, start, _NEWTON_TOLERANCE_FACTOR * config.tolerance)
    try:
        hessian = objective.compute_hessian(point)
        errors = np.sqrt(2 * config.errordef) / compute_inverse_errors(hessian, objective.space)
        has_derivatives = _are_derivatives_accurate(objective, point, hessian, _CHECK_STEP * errors)
    except MODEL_ERRORS:
        errors = objective.space.step_sizes
        has_derivatives = False
    minuit = _run_migrad(objective, point, errors, config, has_derivatives)
    if minuit.valid:
        return minuit
    second_attempt = _run_migrad(objective, start, objective.space.step_sizes, config, has_derivatives=False)
    return second_attempt if second_attempt.fval < minuit.fval + config.tolerance else minuit  # type: ignore[operator]


def _are_derivatives_accurate(objective: Objective, point: np.ndarray, hessian: np.ndarray, steps: np.ndarray) -> bool:
    """Return whether the derivatives predict the objective over `steps`, which they do not at a kink or a limit."""
    if not np.all(objective.space.compute_distances_to_limits(point) > steps):
        return False
    gradient = objective.compute_gradient(point)
    value = objective.evaluate(point)
    for index, displacement in enumerate(np.diag(steps)):
        above = objective.evaluate(point + displacement)
        below = objective.evaluate(point - displacement)
        second_difference = hessian[index, index] * steps[index] ** 2
        curvature_error = abs(above + below - 2 * value - second_difference)
        slope_error = abs((above - below) / 2 - gradient[index] * steps[index]) * _CHECK_STEP
        if not max(curvature_error / _MAX_CURVATURE_ERROR, slope_error / _MAX_SLOPE_ERROR) < second_difference:
            return False
    return True


class _CostFunction:
    """`objective` for iminuit, which cannot recover from a NaN. An invalid point gets a high, flat value."""

    def __init__(self, objective: Objective, start: np.ndarray) -> None:
        self._objective = objective
        self._invalid_value = objective.evaluate(start) + _INVALID_POINT_PENALTY

    def __call__(self, point: np.ndarray) -> float:
        value = try_evaluate(self._objective, point)
        return value if np.isfinite(value) else self._invalid_value

    def compute_gradient(self, point: np.ndarray) -> np.ndarray:
        try:
            return np.nan_to_num(self._objective.compute_gradient(point))
        except MODEL_ERRORS:
            return np.zeros(len(point))

    def compute_hessian(self, point: np.ndarray) -> np.ndarray:
        try:
            return np.nan_to_num(self._objective.compute_hessian(point))
        except MODEL_ERRORS:
            return np.zeros((len(point), len(point)))


def _run_migrad(
    objective: Objective, start: np.ndarray, errors: np.ndarray, config: MinuitConfig, has_derivatives: bool
) -> iminuit.Minuit:
    space = objective.space
    cost = _CostFunction(objective, start)
    derivatives = {"grad": cost.compute_gradient, "hessian": cost.compute_hessian} if has_derivatives else {}
    minuit = iminuit.Minuit(cost, start, name=space.names, **derivatives)  # type: ignore[arg-type]
    minuit.errordef = config.errordef
    minuit.tol = config.tolerance / (0.002 * config.errordef)  # Minuit scales its tolerance by this factor
    minuit.strategy = config.strategy
    minuit.print_level = config.print_level
    minuit.errors = np.where(np.isfinite(errors), errors, space.step_sizes)
    minuit.limits = np.column_stack([space.lower, space.upper])
    return minuit.migrad(config.max_calls)


def describe_failure(minuit: iminuit.Minuit) -> str:
    """Return why the minimum or the covariance of `minuit` is not valid, or "" if both are."""
    status = minuit.fmin
    assert status is not None
    if status.has_reached_call_limit:
        return "Migrad reached its limit of calls."
    if status.hesse_failed or not status.has_covariance:
        return "Hesse failed: the loss has no curvature in some parameter."
    if not status.is_valid:
        return "Migrad did not converge."
    if not status.has_accurate_covar:
        return "The Hessian is not positive definite."
    return ""
