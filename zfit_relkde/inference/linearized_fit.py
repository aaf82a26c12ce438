"""A fit, to first order in its parameters and in the samples behind its templates.

A template's own events are true draws of its component. So any function h, summed over the data, must on average
equal its integral over the model with those events, unsmoothed, in place of the template. Solving that equation
removes the bias of smoothing, and the scatter of h over the same events is the extra variance. Each fold of events is
scored with the templates rebuilt without it (cross-fitting: Chernozhukov et al., Econometrics Journal 21 (2018) C1),
unless the samples are so large that this changes nothing.

With r the model with the held-out events in place of the templates, h one function for each parameter, and c the
constraints' part of the loss:

    residual = sum_data w h - integral h r - grad c      sensitivity A = integral h (d r / d theta)' + Hessian c
    corrected = fitted + A^-1 residual                   covariance = A^-1 Var(residual) A^-T

If the samples are large, h is the score. Otherwise it gives less weight to data whose template is uncertain, also
against the constraints, and so approaches the score of the profile likelihood.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from ..estimation.normalization import invert_positive
from ..estimators.shared_samples import SampleLink, find_sample_links
from ..likelihood.engine import Experiment, Likelihood
from ..likelihood.expression_builder import ExpressionBuilder
from ..likelihood.newton import compute_inverse_errors
from ..likelihood.objective import Objective
from ..pdfs.base import Density
from ..pdfs.derived.simulated_efficiency import SimulatedEfficiency
from ..utils.progress import iter_with_progress
from .efficient_scores import EfficientScores, compute_whitening, invert_semidefinite
from .fit_quadrature import ChannelQuadrature
from .model_response import FitLayout, ModelResponse
from .point_residuals import PointResiduals
from .sample_residuals import SampleResiduals
from .shared_events import CovarianceBlocks, compute_covariance_blocks
from .template_residuals import TemplateResiduals

_MAX_CONDITION_NUMBER = 1e12
_MAX_SHIFT_WITHOUT_CROSS_FITTING = 0.1  # in standard deviations; the estimate is several times the true shift
_DISTANCE_AT_LIMIT = 0.04  # in standard deviations, with the other parameters fixed
# If fewer events determine a parameter, the loss's curvature differs from its expectation by more than 10%.
_MIN_EVENTS_FOR_EXPECTED_INFORMATION = 200


class Correction(NamedTuple):
    """The solution of the linearized fit. The covariances are those of `values`, and add up."""

    values: np.ndarray
    bias: np.ndarray
    data_covariance: np.ndarray
    constraint_covariance: np.ndarray
    template_covariance: np.ndarray
    constraint_response: np.ndarray
    """The derivatives of `values` in the gradient of the constraints, with the opposite sign."""
    residual_response: np.ndarray
    """Those in the sums of h over the data."""

    @property
    def total_covariance(self) -> np.ndarray:
        return self.data_covariance + self.constraint_covariance + self.template_covariance


def find_parameters_at_limit(objective: Objective, point: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return whether each parameter lies at a limit, and `point` with those moved slightly inside."""
    space = objective.space
    inverse_errors = compute_inverse_errors(objective.compute_hessian(point, is_exact=False), space)
    margins = np.minimum(_DISTANCE_AT_LIMIT / inverse_errors, (space.upper - space.lower) / 100)
    is_at_limit = space.compute_distances_to_limits(point) < margins
    return is_at_limit, np.clip(point, space.lower + margins / 2, space.upper - margins / 2)


def create_sample_residuals(
    template: Density, builder: ExpressionBuilder, models: Sequence[Any], point: np.ndarray
) -> SampleResiduals:
    get_density = builder.overrides.get(template.evaluator.template_id, template.evaluator.get_nominal_density)
    if isinstance(template, SimulatedEfficiency):
        return PointResiduals(template, get_density, models, builder, point)
    return TemplateResiduals(template, get_density, models)


class LinearizedFit:
    """The terms of that equation for `experiment`, whose fit gave `point`, and for the samples of `templates`.

    `objective` is that of the experiment, and `links` says which templates share events. Default: both are built here.
    `cross_fit` says whether to rebuild the templates without each fold. Default: if that matters on one fold.

    Attributes:
        point: Where the terms are evaluated. On a limit itself, a component may have no events and so no derivative.
        nominal: The model with the templates of the whole samples.
        template_jacobians: For each sample and fold, the derivatives of `integral h r` in its relative residual.
        template_residual: The part of the residual that is due to replacing the templates by their events.
        constraint_gradient, constraint_hessian: Those of the negative log-likelihood of the constraints.
    """

    def __init__(
        self,
        likelihood: Likelihood,
        experiment: Experiment,
        point: np.ndarray,
        templates: Sequence[Density],
        objective: Objective | None = None,
        links: Sequence[SampleLink] | None = None,
        cross_fit: bool | None = None,
    ) -> None:
        self.space = likelihood.space
        self.builder = likelihood.builder.with_overrides(experiment.overrides)
        self.links = find_sample_links(templates) if links is None else links
        self._objective = objective or likelihood.build_objective(experiment)
        self._to_log_likelihood = 0.5 / likelihood.spec.errordef
        self._is_weighted = any(data.is_weighted for data in experiment.channel_data)
        self.at_limit, self.point = find_parameters_at_limit(self._objective, point)
        constraints = Objective(experiment.constraint_terms, self.space)
        self.constraint_hessian = self._to_log_likelihood * constraints.compute_hessian(self.point)
        self.constraint_gradient = self._to_log_likelihood * constraints.compute_gradient(self.point)

        models = likelihood.spec.models
        self.samples = [create_sample_residuals(template, self.builder, models, self.point) for template in templates]
        grids = {sample.template.evaluator.template_id: sample.grid for sample in self.samples}
        pairs = zip(likelihood.spec.channels, experiment.channel_data, strict=True)
        layout = FitLayout([ChannelQuadrature.create(*pair, self.builder, self.point, grids) for pair in pairs])
        densities = [sample.get_density for sample in self.samples]
        self.nominal = ModelResponse(layout, self.builder, self.point, self.samples, densities)
        self._weight_ratio = layout.squared_weights.sum() / layout.weights.sum() if self._is_weighted else 1.0
        self.scores = EfficientScores(self.nominal, self.samples, self._weight_ratio)
        self._has_few_events = self._count_informative_events() < _MIN_EVENTS_FOR_EXPECTED_INFORMATION
        if not self._has_few_events.all():
            self.scores.refine(self.constraint_hessian)
        self.is_cross_fitted = self._needs_cross_fitting() if cross_fit is None else cross_fit
        if self.is_cross_fitted:
            for sample in self.samples:
                sample.split_into_folds()
        self._average_folds()

    def _needs_cross_fitting(self) -> bool:
        """Return whether the dependence of the scores on a template's own events could shift a parameter noticeably.

        Those of one fold change the scores by the difference between the two models. The effect of that difference on
        the fold's residual is one term of the shift, and its standard deviation bounds any cancellation.
        """
        held_out = [sample.compute_held_out_residual() for sample in self.samples]
        if not any(held_out):
            return False
        densities = [(residual or sample).get_density for residual, sample in zip(held_out, self.samples, strict=True)]
        response = ModelResponse(self.nominal.layout, self.builder, self.point, self.samples, densities)
        to_pulls = compute_whitening(self.scores.information + self.constraint_hessian)
        differences = response.compute_template_jacobians(to_pulls @ (response.scores - self.nominal.scores))
        shifts = np.zeros(len(to_pulls))
        for residual, jacobian in zip(held_out, differences, strict=True):
            if residual:
                shifts += np.abs(jacobian @ residual.relative_residual.ravel())
                shifts += np.sqrt(jacobian**2 @ residual.variances.ravel())
        return bool(np.any(shifts > _MAX_SHIFT_WITHOUT_CROSS_FITTING))

    def _count_informative_events(self) -> np.ndarray:
        """Return for each parameter the effective number of events in its information."""
        squares = self.nominal.scores[:, self.nominal.layout.nodes] ** 2
        squares *= invert_positive(self.scores.information.diagonal())[:, None]
        return invert_positive(squares**2 @ self.nominal.expected_weights * self._weight_ratio)

    def _average_folds(self) -> None:
        """Set the terms of the equation, as means over the folds."""
        nominal = self.nominal
        coefficients = self.scores.coefficients
        fold_count = max(len(sample.fold_residuals) for sample in self.samples)
        # A fit's sensitivity hardly follows an efficiency's residual.
        has_smoothed_densities = any(sample.has_folds for sample in self.samples)
        fold_jacobians = []
        residuals = []
        sensitivities = []
        event_values = np.zeros(())
        for fold in iter_with_progress(range(fold_count), "Template effects"):
            fold_residuals = [sample.get_fold_residual(fold) for sample in self.samples]
            changes = [residual.relative_residual.ravel() for residual in fold_residuals]
            response, basis = nominal, self.scores.basis
            if fold_count > 1:
                densities = [residual.get_density for residual in fold_residuals]
                response = ModelResponse(nominal.layout, self.builder, self.point, self.samples, densities)
                basis = self.scores.build_basis(response, [residual.node_probabilities for residual in fold_residuals])
            functions = coefficients @ basis.functions
            jacobians = [coefficients @ jacobian for jacobian in basis.template_jacobians]
            fold_jacobians.append(jacobians)
            residuals.append(response.compute_excess(functions) - sum(map(np.matmul, jacobians, changes, strict=True)))
            sensitivity = response.compute_gram_matrix(functions, response.scores)
            if has_smoothed_densities and not self._has_few_events.all():
                sensitivity += response.compute_sensitivity_change(functions, changes)
            sensitivities.append(sensitivity)
            event_values = event_values + functions[:, nominal.layout.events] / fold_count

        self.template_jacobians = [np.array(jacobians) for jacobians in zip(*fold_jacobians, strict=True)]
        # The errors of the quadrature cancel in this difference.
        self.template_residual = np.mean(residuals, axis=0) - coefficients @ nominal.compute_excess(
            self.scores.basis.functions
        )
        self._sensitivity = np.mean(sensitivities, axis=0)
        self._data_variance = event_values * nominal.layout.squared_weights @ event_values.T

    def compute_covariance_blocks(self, jacobians: Sequence[np.ndarray]) -> CovarianceBlocks:
        """Return the covariances of the quantities with these `jacobians` for each sample and fold."""
        return compute_covariance_blocks(self.samples, jacobians, self.links)

    def solve(self) -> Correction:
        information = self.scores.information
        k = len(information)
        # Rows in similar units keep the correlations between samples accurate.
        scales = invert_positive(np.sqrt(information.diagonal()))[:, None]
        blocks = self.compute_covariance_blocks([scales * jacobians for jacobians in self.template_jacobians])
        template_variance = sum(blocks.values()) * invert_positive(scales * scales.T)

        # The data count less against the constraints by the ratio of the information to the whole variance.
        further_coefficients = self.scores.coefficients[:, k:]
        extra_variance = further_coefficients @ further_coefficients.T + template_variance / self._weight_ratio
        data_weights = np.eye(k) - extra_variance @ invert_semidefinite(information + extra_variance)
        sensitivity, data_variance = self._apply_observed_information()
        total_sensitivity = data_weights @ sensitivity + self.constraint_hessian
        self._validate_sensitivity(total_sensitivity)
        inverse = np.linalg.inv(total_sensitivity)
        response = inverse @ data_weights

        # At the minimum the scores' excess balances the constraints and any limit, up to the minimizer's error.
        further_excess = further_coefficients @ self.nominal.compute_excess(self.scores.basis.functions[k:])
        data_residual = self.template_residual + further_excess + self.constraint_gradient
        shift = response @ data_residual - inverse @ self.constraint_gradient
        values = self.point + shift
        if self.at_limit.any():
            values -= response @ (self._to_log_likelihood * self._objective.compute_gradient(self.point))
        return Correction(
            values=values,
            bias=-shift if any(sample.has_events for sample in self.samples) else np.full(k, np.nan),
            data_covariance=response @ data_variance @ response.T,
            constraint_covariance=inverse @ self.constraint_hessian @ inverse.T,
            template_covariance=response @ template_variance @ response.T,
            constraint_response=inverse,
            residual_response=response,
        )

    def _apply_observed_information(self) -> tuple[np.ndarray, np.ndarray]:
        """Return the data's sensitivity and variance. For parameters that few events determine, both follow Hesse."""
        has_few_events = self._has_few_events
        if not has_few_events.any():
            return self._sensitivity, self._data_variance
        hessian = self._to_log_likelihood * self._objective.compute_hessian(self.point)
        scales = compute_inverse_errors(hessian, self.space)
        is_finite = np.isfinite(hessian).all()
        if self.at_limit.any() or not is_finite or np.linalg.eigvalsh(hessian / np.outer(scales, scales))[0] <= 0:
            hessian = self.scores.information + self.constraint_hessian
        target = _compute_schur_complement(hessian, has_few_events)
        further_coefficients = self.scores.coefficients[:, len(hessian) :]

        def replace_block(matrix: np.ndarray, offset: np.ndarray | float = 0.0) -> np.ndarray:
            result = matrix.copy()
            current = _compute_schur_complement(matrix - offset + self.constraint_hessian, has_few_events)
            result[np.ix_(has_few_events, has_few_events)] += target - current
            return result

        if self._is_weighted:
            return replace_block(self._sensitivity), self._data_variance
        further_variance = further_coefficients @ further_coefficients.T
        return replace_block(self._sensitivity), replace_block(self._data_variance, further_variance)

    def _validate_sensitivity(self, sensitivity: np.ndarray) -> None:
        scales = compute_inverse_errors(sensitivity, self.space)
        scaled = sensitivity / np.outer(scales, scales)
        if not (np.isfinite(scaled).all() and np.linalg.cond(scaled) < _MAX_CONDITION_NUMBER):
            raise ValueError(f"The data do not determine all of {self.space.names}. Fix the redundant parameters.")


def _compute_schur_complement(matrix: np.ndarray, is_retained: np.ndarray) -> np.ndarray:
    """Return the information on the parameters `is_retained` if the others are fitted too."""
    is_fitted = ~is_retained
    scales = invert_positive(np.sqrt(np.abs(matrix.diagonal()[is_fitted])))
    inverse = scales[:, None] * np.linalg.pinv(matrix[np.ix_(is_fitted, is_fitted)] * np.outer(scales, scales)) * scales
    coupling = matrix[np.ix_(is_retained, is_fitted)] @ inverse @ matrix[np.ix_(is_fitted, is_retained)]
    return matrix[np.ix_(is_retained, is_retained)] - coupling
