"""The fits of one data set with a non-negative parameter of interest, free or fixed."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from ..likelihood.migrad import MinuitConfig, describe_failure, minimize_objective
from ..likelihood.newton import (
    approach_minimum,
    compute_inverse_errors,
    estimate_distance_to_minimum,
    solve_damped,
    try_evaluate,
)
from ..likelihood.objective import LogTerm, Objective, invert_intensity

FIT_TOLERANCE = 2e-4
"""The largest estimated distance to the minimum of a negative log-likelihood."""

_NEWTON_TOLERANCE = 2e-5
_MAX_APPROACH_STEPS = 30
_MIN_IMPOSSIBLE_WEIGHT = 0.5


class FitError(ValueError):
    """A fit has found no minimum."""


class ProfilePoint(NamedTuple):
    """The minimum `loss`, at `point`, where the parameter of interest has `value`. Impossible data give infinity."""

    value: float
    point: np.ndarray
    loss: float


class ProfileLikelihood:
    """The negative log-likelihood `objective`, minimized at each value of its parameter `index`.

    Each fit starts from the nearest earlier one, and the first from `start`. `description` names the data in errors.
    `best_fit` is the result of `fit_freely`, if that is already known.
    """

    def __init__(
        self,
        objective: Objective,
        index: int,
        start: np.ndarray,
        description: str,
        best_fit: ProfilePoint | None = None,
    ) -> None:
        self.objective = objective
        self._index = index
        self._start = start
        self._description = description
        self._fits = {best_fit.value: best_fit} if best_fit else {}
        self._best_fit = best_fit

    def fit_at(self, value: float) -> ProfilePoint:
        """Return the minimum with the parameter of interest fixed at `value`."""
        if value not in self._fits:
            nearest = min(self._fits.values(), key=lambda fit: abs(fit.value - value), default=None)
            start = self._find_valid_start(nearest.point if nearest else self._start, value)
            self._fits[value] = self._minimize(value, value, start)
        return self._fits[value]

    def fit_freely(self) -> ProfilePoint:
        """Return the minimum over all values from 0 up. It is found again if a fit at a fixed value lies below it."""
        best_fit = self._best_fit
        lowest = min(self._fits.values(), key=lambda fit: fit.loss, default=None)
        if best_fit is None or (lowest and lowest.loss < best_fit.loss - FIT_TOLERANCE):
            upper_limit = self.objective.space.upper[self._index]
            best_fit = self._minimize(0.0, upper_limit, self._start)
            if lowest and lowest.loss < best_fit.loss:
                best_fit = self._minimize(0.0, upper_limit, lowest.point)
            self._fits[best_fit.value] = self._best_fit = best_fit
        return best_fit

    def compute_limit_statistic(self, value: float) -> float:
        """Return q-tilde: twice the log-likelihood ratio of the best fit to `value`, or 0 if that fit lies above."""
        if self.fit_freely().value >= value:
            return 0.0
        loss = self.fit_at(value).loss
        best_fit = self.fit_freely()
        return max(2 * (loss - best_fit.loss), 0.0) if best_fit.value < value else 0.0

    def compute_discovery_statistic(self) -> float:
        """Return q0: twice the log-likelihood ratio of the best fit to the value 0."""
        self.fit_freely()
        return max(2 * (self.fit_at(0.0).loss - self.fit_freely().loss), 0.0)

    def estimate_upper_error(self) -> float:
        """Return roughly how far above the best fit the loss has risen by 1/2. It stays within the upper limit."""
        space = self.objective.space
        value, point, _ = self.fit_freely()
        slope = max(self.objective.compute_gradient(point)[self._index], 0.0)
        hessian = self.objective.compute_hessian(point, is_exact=False)
        curvature = 0.0
        if hessian[self._index, self._index] > 0:
            unit_vector = np.eye(len(point))[self._index]
            curvature = 1 / solve_damped(hessian, compute_inverse_errors(hessian, space), unit_vector)[self._index]
        inverse_error = slope + np.sqrt(slope**2 + curvature)
        error = 1 / inverse_error if inverse_error > 0 else space.step_sizes[self._index]
        return float(min(error, (space.upper[self._index] - value) / 2))

    def _find_valid_start(self, point: np.ndarray, value: float) -> np.ndarray:
        """Return `point`, refitted on the way to `value` until the loss is finite there, if that can be reached.

        A background yield of 0 or less, for one, must rise before the signal can be removed.
        """
        trial_value = value
        for _ in range(_MAX_APPROACH_STEPS):
            trial = point.copy()
            trial[self._index] = trial_value
            if not np.isfinite(self._evaluate(trial)):
                trial_value = (trial_value + point[self._index]) / 2
            elif trial_value == value:
                break
            else:
                point = self._minimize(trial_value, trial_value, trial).point
                trial_value = value
        return point

    def _evaluate(self, point: np.ndarray) -> float:
        """Return the loss: NaN for an invalid model, and infinite if an event has a density of 0."""
        loss = try_evaluate(self.objective, point)
        if np.isnan(loss):
            return loss
        log_terms = [term for term in self.objective.terms if isinstance(term, LogTerm)]
        weight = sum(term.weights @ (invert_intensity(term.expression.evaluate(point)) == 0) for term in log_terms)
        return np.inf if weight > _MIN_IMPOSSIBLE_WEIGHT else loss

    def _minimize(self, lower: float, upper: float, start: np.ndarray) -> ProfilePoint:
        """Take Newton steps with the parameter of interest between `lower` and `upper`. If they stall, run Migrad."""
        space = self.objective.space.with_limits(self._index, lower, upper)
        objective = Objective(self.objective.terms, space)
        name = space.names[self._index]
        subject = f"The fit of {self._description} with {name} " + (f"= {lower:g}" if lower == upper else ">= 0")
        point = np.clip(start, space.lower, space.upper)
        if np.isnan(try_evaluate(objective, point)):
            raise FitError(f"{subject} has failed: the model is negative or NaN at {name} = {point[self._index]:g}.")
        point = approach_minimum(objective, point, _NEWTON_TOLERANCE)
        if not estimate_distance_to_minimum(objective, point) < FIT_TOLERANCE:
            minuit = minimize_objective(objective, point, MinuitConfig(tolerance=FIT_TOLERANCE))
            if not minuit.valid:
                raise FitError(
                    f"{subject} has failed. {describe_failure(minuit)} Give each yield limits that keep the model "
                    "positive, and fix the parameters that the data do not determine."
                )
            point = np.clip(np.array(minuit.values), space.lower, space.upper)
        return ProfilePoint(float(point[self._index]), point, self._evaluate(point))
