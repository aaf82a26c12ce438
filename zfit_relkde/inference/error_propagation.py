"""The errors of quantities that depend on a fit's parameters and on its templates, by their source."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np

from ..compat.parameters import restore_parameters
from ..estimators.shared_samples import find_linked_groups
from ..likelihood.zfit_function import compute_template_vjp
from ..pdfs.overrides import find_evaluated_templates, override_templates
from .linearized_fit import LinearizedFit

_STEP = 0.01  # in standard deviations
_CHECK_STEP = 1e-5
_CHECK_TOLERANCE = 0.02
_MIN_CONSTRAINT_CORRELATION = 1e-3


class ErrorBudget(NamedTuple):
    """Quantities, with the bias that was removed from them, and their covariance by source."""

    values: np.ndarray
    bias: np.ndarray
    data: np.ndarray
    samples: dict[str, np.ndarray]
    constraints: dict[str, np.ndarray]

    @property
    def template_covariance(self) -> np.ndarray:
        return sum(self.samples.values(), np.zeros_like(self.data))

    @property
    def total_covariance(self) -> np.ndarray:
        return sum(self.constraints.values(), self.data + self.template_covariance)

    def transform(self, values: np.ndarray, jacobian: np.ndarray) -> ErrorBudget:
        """Return the budget of the `values` of a function of these quantities alone, which has this `jacobian`."""
        return ErrorBudget(
            values,
            jacobian @ self.bias,
            jacobian @ self.data @ jacobian.T,
            {name: jacobian @ covariance @ jacobian.T for name, covariance in self.samples.items()},
            {name: jacobian @ covariance @ jacobian.T for name, covariance in self.constraints.items()},
        )


def differentiate(
    function: Callable[[np.ndarray], np.ndarray], budget: ErrorBudget, lower: np.ndarray, upper: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Return `function` of `budget.values` and its Jacobian. Beyond `lower` and `upper` it is continued linearly."""
    steps = np.minimum(_STEP * np.sqrt(budget.total_covariance.diagonal()), (upper - lower) / 4)
    point = np.clip(budget.values, lower + steps, upper - steps)
    differences = [function(point + step) - function(point - step) for step in np.diag(steps)]
    jacobian = np.transpose(differences) / (2 * steps)
    return function(point) + jacobian @ (budget.values - point), jacobian


class ErrorPropagator:
    """The solution of `fit`, whose samples have the `sample_names`. `budget` is that of its parameters."""

    def __init__(self, fit: LinearizedFit, sample_names: Sequence[str]) -> None:
        self.space = fit.space
        self._fit = fit
        self._sample_names = sample_names
        self._correction = correction = fit.solve()
        self.budget = ErrorBudget(
            correction.values,
            correction.bias,
            correction.data_covariance,
            self._split_by_sample([correction.residual_response @ jacobians for jacobians in fit.template_jacobians]),
            self._split_by_constraint(),
        )

    def propagate(self, function: Callable[[], Any]) -> ErrorBudget:
        """Return the budget of the flattened `function()`, which may read parameters and templates."""
        fit = self._fit

        def evaluate(point: np.ndarray) -> np.ndarray:
            self.space.assign_point(point)
            return np.ravel(np.asarray(function(), float))

        with restore_parameters(self.space.params):
            values, jacobian = differentiate(evaluate, self.budget, self.space.lower, self.space.upper)
            budget = self.budget.transform(values, jacobian)
            if not find_evaluated_templates(function, [sample.template for sample in fit.samples]):
                return budget
            direct_jacobians = self._compute_direct_jacobians(function, len(values))

        # More events at a node raise the quantity directly, and lower the parameters that the node mimics.
        response = jacobian @ self._correction.residual_response
        pairs = zip(direct_jacobians, fit.template_jacobians, strict=True)
        samples = self._split_by_sample([direct - response @ indirect for direct, indirect in pairs])
        residuals = [sample.compute_mean_residual() for sample in fit.samples]
        shift = sum(map(np.matmul, direct_jacobians, residuals, strict=True))
        return budget._replace(values=values + shift, bias=budget.bias - shift, samples=samples)

    def _compute_direct_jacobians(self, function: Callable[[], Any], size: int) -> list[np.ndarray]:
        """Return the derivatives of `function()` in the factors of each sample, checked by a finite difference."""
        samples = self._fit.samples
        used = find_evaluated_templates(function, [sample.template for sample in samples])
        used_ids = {template.evaluator.template_id for template in used}
        grids = {key: sample.grid for sample in samples if (key := sample.template.evaluator.template_id) in used_ids}
        message = (
            "`function` evaluates a template, but is not differentiable in it. Compute with tensors throughout, "
            "without `float` or NumPy."
        )
        try:
            jacobians = compute_template_vjp(function, used, {}, np.eye(size), grids)
        except ValueError as error:
            raise ValueError(message) from error
        direct = [jacobians.get(s.template.evaluator.template_id, np.zeros((size, s.grid.size))) for s in samples]

        changes = [np.linspace(0, 1, sample.grid.size) for sample in samples]
        results = []
        for step in (_CHECK_STEP, -_CHECK_STEP):
            pairs = zip(samples, changes, strict=True)
            overrides = {s.template.evaluator.template_id: s.perturb(s.get_density, 1 + step * c) for s, c in pairs}
            with override_templates(overrides):
                results.append(np.ravel(np.asarray(function(), float)))
        predicted = sum(map(np.matmul, direct, changes, strict=True))
        scale = sum(np.abs(jacobian).sum(axis=1) for jacobian in direct) + 1e-6 * np.abs(results[0])
        if np.any(np.abs((results[0] - results[1]) / (2 * _CHECK_STEP) - predicted) > _CHECK_TOLERANCE * scale):
            raise ValueError(message)
        return direct

    def _split_by_sample(self, jacobians: Sequence[np.ndarray]) -> dict[str, np.ndarray]:
        """Return the covariance from each group of samples that share events."""
        # Rows in similar units keep the correlations between samples accurate.
        norms = np.sqrt(sum(np.sum(jacobian**2, axis=(0, 2)) for jacobian in jacobians)) + 1e-150
        blocks = self._fit.compute_covariance_blocks([jacobian / norms[:, None] for jacobian in jacobians])
        covariances = {}
        for group in find_linked_groups(blocks, len(jacobians)):
            name = " + ".join(self._sample_names[index] for index in group)
            covariances[name] = sum(block for (i, _), block in blocks.items() if i in group) * np.outer(norms, norms)
        return covariances

    def _split_by_constraint(self) -> dict[str, np.ndarray]:
        """Return the covariance from each group of parameters that are constrained together."""
        hessian = self._fit.constraint_hessian
        indices = np.flatnonzero(hessian.diagonal() > 0)
        roots = np.sqrt(hessian.diagonal()[indices])
        are_coupled = np.abs(hessian[np.ix_(indices, indices)]) > _MIN_CONSTRAINT_CORRELATION * np.outer(roots, roots)
        covariances = {}
        for group in find_linked_groups(np.argwhere(are_coupled), len(indices)):
            members = indices[group]
            response = self._correction.constraint_response[:, members]
            name = " + ".join(self.space.names[index] for index in members)
            covariances[name] = response @ hessian[np.ix_(members, members)] @ response.T
        return covariances
