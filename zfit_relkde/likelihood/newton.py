"""Damped Newton steps within the parameters' limits. They bring Migrad to the minimum with few evaluations."""

from __future__ import annotations

import numpy as np
import tensorflow as tf

from .objective import Objective
from .parameter_space import ParameterSpace

MODEL_ERRORS = (ValueError, tf.errors.InvalidArgumentError)
"""What a model raises at parameter values where it is not defined."""

_MAX_ITERATIONS = 100
_MIN_DAMPING = 1e-3
_MAX_DAMPING = 1e8
_DAMPING_FACTOR = 6.0
_MIN_EIGENVALUE = 1e-10
# Once the distance to the minimum is below 1, a step that leaves more than this part of it calls for the exact Hessian.
_SLOW_CONVERGENCE = 0.1
# A step covers at most this part of the way to a limit: at a yield of 0 the shape of that component could not move.
_MAX_FRACTION_TO_LIMIT = 0.9
_DISTANCE_AT_LIMIT = 0.05  # in standard deviations


def try_evaluate(objective: Objective, point: np.ndarray) -> float:
    """Return the value at `point`, or NaN if the model is not defined there."""
    try:
        value = objective.evaluate(point)
    except MODEL_ERRORS:
        return np.nan
    return value if np.isfinite(value) else np.nan


def compute_inverse_errors(hessian: np.ndarray, space: ParameterSpace) -> np.ndarray:
    """Return the roots of the diagonal of `hessian`, with the inverse step size for a parameter without curvature."""
    roots = np.sqrt(np.abs(hessian.diagonal()))
    return np.where(roots > 0, roots, 1 / space.step_sizes)


def solve_damped(hessian: np.ndarray, scales: np.ndarray, vector: np.ndarray, damping: float = 0.0) -> np.ndarray:
    """Return `hessian^-1 vector`, with the eigenvalues in units of `scales` made positive and raised by `damping`."""
    eigenvalues, eigenvectors = np.linalg.eigh(hessian / np.outer(scales, scales))
    divisors = np.maximum(np.abs(eigenvalues), _MIN_EIGENVALUE) + damping
    return eigenvectors @ (eigenvectors.T @ (vector / scales) / divisors) / scales


def approach_minimum(objective: Objective, start: np.ndarray, tolerance: float) -> np.ndarray:
    """Return the best point found from `start`. The search ends where the expected decrease is below `tolerance`."""
    space = objective.space
    point = start
    value = objective.evaluate(point)
    damping = 0.0
    is_exact = False
    previous_decrease = np.inf
    for _ in range(_MAX_ITERATIONS):
        try:
            gradient = objective.compute_gradient(point)
            hessian = objective.compute_hessian(point, is_exact)
        except MODEL_ERRORS:
            break
        if not np.isfinite(value + gradient.sum() + hessian.sum()):
            break

        step = _compute_step(space, point, gradient, hessian, 0.0)
        decrease = abs(gradient @ step) / 2
        if decrease < tolerance:
            break
        is_exact |= _SLOW_CONVERGENCE * previous_decrease < decrease < 1
        previous_decrease = decrease

        while True:
            if damping:
                step = _compute_step(space, point, gradient, hessian, damping)
            trial = np.clip(point + step, space.lower, space.upper)
            trial_value = try_evaluate(objective, trial)
            if trial_value < value:
                break
            damping = max(damping * _DAMPING_FACTOR, _MIN_DAMPING)
            if damping > _MAX_DAMPING:
                return point
        point = trial
        value = trial_value
        damping = damping / _DAMPING_FACTOR**2 if damping > _MIN_DAMPING * _DAMPING_FACTOR else 0.0
    return point


def estimate_distance_to_minimum(objective: Objective, point: np.ndarray) -> float:
    """Return the decrease that a Gauss-Newton step from `point` promises, or NaN if there are no derivatives."""
    try:
        gradient = objective.compute_gradient(point)
        hessian = objective.compute_hessian(point, is_exact=False)
    except MODEL_ERRORS:
        return np.nan
    if not np.isfinite(gradient.sum() + hessian.sum()):
        return np.nan
    return abs(gradient @ _compute_step(objective.space, point, gradient, hessian, 0.0)) / 2


def _compute_step(
    space: ParameterSpace, point: np.ndarray, gradient: np.ndarray, hessian: np.ndarray, damping: float
) -> np.ndarray:
    """Return the Newton step. A parameter that would go too far towards a limit is held, and the others are solved."""
    scales = compute_inverse_errors(hessian, space)
    distances = np.array([space.lower - point, space.upper - point])
    is_near = np.abs(distances) * scales < _DISTANCE_AT_LIMIT
    min_step, max_step = np.where(is_near, distances, _MAX_FRACTION_TO_LIMIT * distances)
    step = np.zeros(len(point))
    is_free = ~((min_step == 0) & (gradient > 0) | (max_step == 0) & (gradient < 0))
    while is_free.any():
        free_rows = hessian[is_free]
        free_gradient = gradient[is_free] + free_rows[:, ~is_free] @ step[~is_free]
        step[is_free] = -solve_damped(free_rows[:, is_free], scales[is_free], free_gradient, damping)
        is_beyond = (step < min_step) | (step > max_step)
        if not is_beyond.any():
            break
        step = np.clip(step, min_step, max_step)
        is_free &= ~is_beyond
    return step
