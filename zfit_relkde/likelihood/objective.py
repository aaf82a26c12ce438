"""A loss as a sum of terms, each an elementwise function of one expression."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass
from typing import ClassVar

import numpy as np

from .expressions import Expression
from .parameter_space import ParameterSpace

MIN_INTENSITY = 1e-307
"""zfit adds this to each density and each expected count."""

type Derivatives = tuple[np.ndarray, np.ndarray]


@dataclass(eq=False)
class Term(ABC):
    """The sum of an elementwise function over the values of `expression`."""

    expression: Expression

    is_penalty: ClassVar[bool] = False
    """Whether all of its curvature is that of the expression, so that the Gauss-Newton Hessian must include that."""

    @abstractmethod
    def compute_loss(self, values: np.ndarray) -> float: ...

    @abstractmethod
    def differentiate(self, values: np.ndarray) -> Derivatives:
        """Return the first and the second derivative of the loss in each of `values`."""


@dataclass(eq=False)
class LogTerm(Term):
    """`-weights @ log(values)`."""

    weights: np.ndarray
    squared_weights: np.ndarray

    def compute_loss(self, values: np.ndarray) -> float:
        return -self.weights @ np.log(values + MIN_INTENSITY)

    def differentiate(self, values: np.ndarray) -> Derivatives:
        inverse = invert_intensity(values)
        return -self.weights * inverse, self.weights * inverse * inverse


def invert_intensity(values: np.ndarray) -> np.ndarray:
    """Return `1 / values`, and 0 where that or its square would overflow. Such a point has no derivative."""
    return np.divide(1, values, out=np.zeros(len(values)), where=values > 1e-150)


class SumTerm(Term):
    """The sum of the values: an expected number of events."""

    def compute_loss(self, values: np.ndarray) -> float:
        return values.sum() if values.min() >= 0 else np.nan

    def differentiate(self, values: np.ndarray) -> Derivatives:
        return np.ones(len(values)), np.zeros(len(values))


class PenaltyTerm(SumTerm):
    """The value of a constraint."""

    is_penalty = True

    def compute_loss(self, values: np.ndarray) -> float:
        return values.sum()


@dataclass(eq=False)
class SquareTerm(Term):
    """`weights @ (values - targets)^2`."""

    targets: np.ndarray
    weights: np.ndarray

    def compute_loss(self, values: np.ndarray) -> float:
        return self.weights @ (values - self.targets) ** 2

    def differentiate(self, values: np.ndarray) -> Derivatives:
        return 2 * self.weights * (values - self.targets), 2 * self.weights


@dataclass(eq=False)
class ExpectedChi2Term(Term):
    """zfit's chi-squared with `errors="expected"`, which divides by the root of the expected counts."""

    counts: np.ndarray

    def compute_loss(self, values: np.ndarray) -> float:
        return np.sum((values - self.counts) ** 2 / np.sqrt(values + MIN_INTENSITY))

    def differentiate(self, values: np.ndarray) -> Derivatives:
        inverse = invert_intensity(values)
        ratios = self.counts * inverse
        first = np.sqrt(values) * (1.5 - ratios - 0.5 * ratios**2)
        return first, np.sqrt(inverse) * (0.75 + 0.5 * ratios + 0.75 * ratios**2)


class Objective:
    """The sum of `terms`, as a function of a point in `space`. It is NaN where the model is invalid."""

    def __init__(self, terms: Sequence[Term], space: ParameterSpace) -> None:
        self.terms = terms
        self.space = space

    @np.errstate(all="ignore")
    def evaluate(self, point: np.ndarray) -> float:
        return sum(float(term.compute_loss(term.expression.evaluate(point))) for term in self.terms)

    @np.errstate(all="ignore")
    def compute_gradient(self, point: np.ndarray) -> np.ndarray:
        gradient = np.zeros(len(point))
        for term in self.terms:
            expression = term.expression
            first, _ = term.differentiate(expression.evaluate(point))
            gradient[expression.indices] += expression.compute_jacobian(point) @ first
        return gradient

    @np.errstate(all="ignore")
    def compute_hessian(self, point: np.ndarray, is_exact: bool = True) -> np.ndarray:
        """Return the Hessian, or else its Gauss-Newton approximation, which needs no second derivative of a model."""
        hessian = np.zeros((len(point), len(point)))
        for term in self.terms:
            expression = term.expression
            first, second = term.differentiate(expression.evaluate(point))
            jacobian = expression.compute_jacobian(point)
            block = jacobian * second @ jacobian.T
            if is_exact or term.is_penalty:
                block += expression.contract_hessian(point, first)
            hessian[expression.indices[:, None], expression.indices] += block
        return hessian

    def compute_score_covariance(self, point: np.ndarray) -> np.ndarray:
        """Return the sum of the squared weights times the outer products of the events' scores."""
        covariance = np.zeros((len(point), len(point)))
        for term in self.terms:
            if isinstance(term, LogTerm):
                expression = term.expression
                scores = expression.compute_jacobian(point) * invert_intensity(expression.evaluate(point))
                covariance[expression.indices[:, None], expression.indices] += scores * term.squared_weights @ scores.T
        return covariance
