"""Poisson regression on cells under a Gaussian prior, and the evidence of a design."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Literal, NamedTuple, Protocol

import numpy as np
import scipy

from .cells import PoissonCells

type Link = Literal["product", "sum", "power", "odds"]
"""The link function: "product" is the log link, "sum" a softplus link, and "power" a power of that softplus.

"odds" is the log link too, but in `BinomialCells` it applies to the odds of an efficiency, and so is the logit link.
"""

MAX_PRIOR_VARIANCE = 1e4
_SOFTPLUS_WIDTH = 0.1
_POWER_LINK_EXPONENT = 6
_MAX_EXPONENT = 60
_NEWTON_DECREMENT_TOLERANCE = 1e-3
_MAX_ITERATIONS = 60
_MAX_STEP_HALVINGS = 16
_RELATIVE_JITTER = 1e-13


def apply_inverse_link(link: Link, predictor: np.ndarray) -> np.ndarray:
    """Return the positive density for a linear `predictor`. It is 1 where `predictor` is 0."""
    if link in ("product", "odds"):
        return np.exp(np.clip(predictor, -_MAX_EXPONENT, _MAX_EXPONENT))
    if link == "power":
        softplus = apply_inverse_link("sum", np.minimum(predictor / _POWER_LINK_EXPONENT, 1e4))
        return softplus**_POWER_LINK_EXPONENT + 1e-40
    scaled = np.maximum((1 + predictor) / _SOFTPLUS_WIDTH, -_MAX_EXPONENT)
    return _SOFTPLUS_WIDTH * (np.maximum(scaled, 0) + np.log1p(np.exp(-np.minimum(np.abs(scaled), _MAX_EXPONENT))))


def _differentiate_inverse_link(link: Link, predictor: np.ndarray, density: np.ndarray) -> np.ndarray:
    """Return the derivative of `density` in `predictor`."""
    if link in ("product", "odds"):
        return density
    if link == "power":
        softplus_derivative = _differentiate_inverse_link("sum", predictor / _POWER_LINK_EXPONENT, density)
        return density ** (1 - 1 / _POWER_LINK_EXPONENT) * softplus_derivative
    return scipy.special.expit(np.maximum((1 + predictor) / _SOFTPLUS_WIDTH, -_MAX_EXPONENT))


class Design(Protocol):
    """A design matrix X of shape (terms, cells), as the three products that a fit needs."""

    def compute_predictor(self, coefficients: np.ndarray) -> np.ndarray:
        """Return `coefficients @ X`."""

    def project(self, values: np.ndarray) -> np.ndarray:
        """Return `X @ values`."""

    def compute_gram(self, weights: np.ndarray) -> np.ndarray:
        """Return `X @ diag(weights) @ X.T`."""


@dataclass(frozen=True, eq=False)
class DenseDesign:
    """A design that is stored as `values[term, cell]`."""

    values: np.ndarray

    def compute_predictor(self, coefficients: np.ndarray) -> np.ndarray:
        return coefficients @ self.values

    def project(self, values: np.ndarray) -> np.ndarray:
        return self.values @ values

    def compute_gram(self, weights: np.ndarray) -> np.ndarray:
        scaled = self.values * np.sqrt(weights).astype(self.values.dtype)
        return scaled @ scaled.T


@dataclass(frozen=True, eq=False)
class RegressionFit:
    """The maximum of the posterior. `predictor`, `score` and `information` have one value per cell."""

    coefficients: np.ndarray
    predictor: np.ndarray
    score: np.ndarray
    """The derivative of the log-likelihood in the predictor."""
    information: np.ndarray
    """The variance of `score`."""
    hessian: np.ndarray
    """The expected Hessian of the negative log-posterior in the coefficients."""
    evidence: float
    """The logarithm of the marginal likelihood, in Laplace's approximation."""


class _Iterate(NamedTuple):
    log_posterior: float
    coefficients: np.ndarray
    predictor: np.ndarray
    density: np.ndarray


def _solve_positive_definite(matrix: np.ndarray, vector: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return the Cholesky factor and the solution. SciPy's wrappers take far longer than LAPACK on a small matrix."""
    cholesky, solution, status = scipy.linalg.lapack.dposv(matrix, vector)
    if status:
        raise np.linalg.LinAlgError("The Hessian of the regression is not positive definite.")
    return cholesky, solution


def fit_regression(
    cells: PoissonCells,
    link: Link,
    design: Design,
    prior_variances: np.ndarray,
    initial_coefficients: np.ndarray | None = None,
    prior_means: np.ndarray | float = 0.0,
) -> RegressionFit:
    """Return the maximum of the posterior, by Fisher scoring with a backtracking line search.

    The iteration starts at `initial_coefficients`, unless a constant density has the higher posterior.
    """

    def evaluate_posterior(coefficients: np.ndarray) -> _Iterate:
        predictor = design.compute_predictor(coefficients)
        density = apply_inverse_link(link, predictor)
        log_prior = -((coefficients - prior_means) ** 2 @ (0.5 / prior_variances))
        log_posterior = cells.compute_log_likelihood(density) + log_prior
        return _Iterate(log_posterior, coefficients, predictor, density)

    def search_line(start: _Iterate, step: np.ndarray) -> _Iterate | None:
        for halving_count in range(_MAX_STEP_HALVINGS):
            trial = evaluate_posterior(start.coefficients + step * 0.5**halving_count)
            if trial.log_posterior > start.log_posterior:
                return trial
        return None

    current = evaluate_posterior(np.zeros(len(prior_variances)))
    if initial_coefficients is not None:
        current = max(current, evaluate_posterior(initial_coefficients), key=lambda iterate: iterate.log_posterior)

    for _ in range(_MAX_ITERATIONS):
        derivative = _differentiate_inverse_link(link, current.predictor, current.density)
        score, information = cells.compute_score_and_information(current.density, derivative)
        hessian = design.compute_gram(information)
        hessian.flat[:: len(hessian) + 1] += 1 / prior_variances + _RELATIVE_JITTER * hessian.diagonal().max()
        gradient = design.project(score) - (current.coefficients - prior_means) / prior_variances
        cholesky, step = _solve_positive_definite(hessian, gradient)
        if gradient @ step < _NEWTON_DECREMENT_TOLERANCE:
            break
        improved = search_line(current, step)
        if improved is None:
            break
        current = improved

    evidence = current.log_posterior - np.log(cholesky.diagonal()).sum() - np.log(prior_variances).sum() / 2
    return RegressionFit(current.coefficients, current.predictor, score, information, hessian, float(evidence))
