"""Functions that complete the scores if the samples' noise matters beside that of the data.

The scores s weight the data as if the templates were exact. The best weights are h = (1 + B)^-1 s, where B turns a
function into the change of the log-intensity by the template noise that it sees. They are found in the block Krylov
space of s, B s, B^2 s and so on, which is extended until no parameter's variance falls noticeably any more.
"""

from __future__ import annotations

import itertools
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np

from ..estimation.normalization import invert_positive
from .model_response import ModelResponse
from .sample_residuals import SampleResiduals

_MAX_DEPTH = 5
# Relative decreases of a variance. The scores rely less on the templates' tails, and so are kept unless it is large.
_MIN_TOTAL_GAIN = 0.25
_MIN_STEP_GAIN = 0.05
_MIN_EIGENVALUE = 1e-10
# B has the eigenvalues data over sample size. A smaller variation of them changes no weight by more than 10%.
_MIN_NEW_NORM = 0.1
# A function must not follow the noise of the quadrature that integrates it.
_QUADRATURE_NODES_PER_AVERAGE = 64


class FunctionBasis(NamedTuple):
    """Functions, of which the first are the scores, with their derivatives in the factors of each sample."""

    functions: np.ndarray
    template_jacobians: list[np.ndarray]


class _Step(NamedTuple):
    """B is applied to `seeds` times the functions so far. `combination` of both results gives the new functions."""

    seeds: np.ndarray
    combination: np.ndarray


def invert_semidefinite(matrix: np.ndarray) -> np.ndarray:
    """Return a generalized inverse of the symmetric `matrix`, whose rows may have any units."""
    root = compute_whitening(matrix)
    return root.T @ root


def compute_whitening(matrix: np.ndarray) -> np.ndarray:
    """Return W, with one row for each non-zero eigenvalue of `matrix`, such that `W @ matrix @ W.T` is the identity."""
    scales = invert_positive(np.sqrt(np.abs(matrix.diagonal())))
    values, vectors = np.linalg.eigh(matrix * np.outer(scales, scales))
    is_retained = values > _MIN_EIGENVALUE
    return (vectors[:, is_retained] / np.sqrt(values[is_retained])).T * scales


class EfficientScores:
    """The recursion that builds the basis, as found on the `nominal` model, for use on any fold.

    Args:
        weight_ratio: The data's sum of squared weights over their sum of weights.

    Attributes:
        basis: That of the nominal model. The further functions are orthonormal, and orthogonal to the scores.
        information: The expected Fisher information of the data, if the templates were exact.
        noise_levels: `SampleResiduals.compute_noise_level` of each sample.
        coefficients: Those of the best functions in the basis, with the identity on the scores.
    """

    def __init__(self, nominal: ModelResponse, samples: Sequence[SampleResiduals], weight_ratio: float) -> None:
        self._nominal = nominal
        self._samples = samples
        self._steps: list[_Step] = []
        self.basis = FunctionBasis(nominal.scores, nominal.compute_template_jacobians(nominal.scores))
        self.information = nominal.compute_gram_matrix(nominal.scores, nominal.scores)
        pairs = zip(samples, self.basis.template_jacobians, strict=True)
        self.noise_levels = [sample.compute_noise_level(jacobian) / weight_ratio for sample, jacobian in pairs]
        self.coefficients = np.eye(len(nominal.point))

    def refine(self, constraint_hessian: np.ndarray) -> None:
        """Extend the basis, if that lowers the variance of a parameter by enough."""
        min_variances = invert_semidefinite(self.information + constraint_hessian).diagonal()
        _, initial_variances = self._solve(self.basis, constraint_hessian)
        if np.all(min_variances > (1 - _MIN_TOTAL_GAIN) * initial_variances):
            return
        steps = []
        variances = initial_variances
        best = None
        for step, basis in itertools.islice(self._iter_extensions(), _MAX_DEPTH):
            coefficients, new_variances = self._solve(basis, constraint_hessian)
            if np.all(new_variances > (1 - _MIN_STEP_GAIN) * variances):
                break
            steps.append(step)
            best, variances = (basis, coefficients), new_variances
        if best and np.any(variances < (1 - _MIN_TOTAL_GAIN) * initial_variances):
            self._steps = steps
            self.basis, self.coefficients = best

    def _iter_extensions(self) -> Iterator[tuple[_Step, FunctionBasis]]:
        """Yield each step of the recursion on the nominal model with its result, while it finds new functions."""
        nominal = self._nominal
        basis = self.basis
        probabilities = [sample.node_probabilities for sample in self._samples]
        seeds = orthonormal = compute_whitening(self.information)
        while True:
            images = self._apply_noise(nominal, basis, seeds, probabilities)
            projection = nominal.compute_gram_matrix(images, basis.functions) @ orthonormal.T @ orthonormal
            remainders = images - projection @ basis.functions
            values, vectors = np.linalg.eigh(nominal.compute_gram_matrix(remainders, remainders))
            is_new = values > _MIN_NEW_NORM**2
            if not is_new.any():
                return
            normalization = (vectors[:, is_new] / np.sqrt(values[is_new])).T
            combination = normalization @ np.hstack([-projection, np.eye(len(images))])
            basis = _extend_basis(nominal, basis, images, combination)
            yield _Step(seeds, combination), basis
            seeds = np.eye(len(basis.functions))[-len(combination) :]
            orthonormal = np.vstack([np.pad(orthonormal, [(0, 0), (0, len(combination))]), seeds])

    def build_basis(self, response: ModelResponse, probabilities: Sequence[np.ndarray]) -> FunctionBasis:
        """Return the basis of another `response`, whose templates have the node `probabilities`."""
        basis = FunctionBasis(response.scores, response.compute_template_jacobians(response.scores))
        for seeds, combination in self._steps:
            images = self._apply_noise(response, basis, seeds, probabilities)
            basis = _extend_basis(response, basis, images, combination)
        return basis

    def _apply_noise(
        self, response: ModelResponse, basis: FunctionBasis, seeds: np.ndarray, probabilities: Sequence[np.ndarray]
    ) -> np.ndarray:
        """Return B times each of the functions `seeds @ basis.functions`."""
        changes = []
        for sample, level, jacobian, sample_probabilities in zip(
            self._samples, self.noise_levels, basis.template_jacobians, probabilities, strict=True
        ):
            node_count = _QUADRATURE_NODES_PER_AVERAGE * sample.grid.size / response.layout.quadrature_resolution
            changes.append(level * sample.compute_smooth_influence(seeds @ jacobian, sample_probabilities, node_count))
        return np.array([response.compute_relative_change(row) for row in zip(*changes, strict=True)])

    def _solve(self, basis: FunctionBasis, constraint_hessian: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Return the best `coefficients` in `basis`, and the parameters' variances, for independent node residuals."""
        k = len(self.information)
        covariance = np.eye(len(basis.functions))
        covariance[:k, :k] = self.information
        for sample, level, jacobian in zip(self._samples, self.noise_levels, basis.template_jacobians, strict=True):
            covariance += level * jacobian * invert_positive(sample.node_probabilities).ravel() @ jacobian.T
        coefficients = np.hstack([np.eye(k), -np.linalg.solve(covariance[k:, k:], covariance[k:, :k]).T])
        inverse = invert_semidefinite(coefficients @ covariance @ coefficients.T)
        information = self.information @ inverse @ self.information
        return coefficients, invert_semidefinite(information + constraint_hessian).diagonal()


def _extend_basis(
    response: ModelResponse, basis: FunctionBasis, images: np.ndarray, combination: np.ndarray
) -> FunctionBasis:
    functions = combination @ np.vstack([basis.functions, images])
    pairs = zip(basis.template_jacobians, response.compute_template_jacobians(functions), strict=True)
    return FunctionBasis(np.vstack([basis.functions, functions]), [np.vstack(pair) for pair in pairs])
