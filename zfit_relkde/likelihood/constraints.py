"""zfit's constraints as terms of an objective."""

from __future__ import annotations

from typing import Any

import numpy as np
import scipy
import tensorflow as tf
import zfit

from ..compat.parameters import call_and_watch_variables
from .expression_builder import ExpressionBuilder
from .expressions import Constant, SumOfProducts
from .objective import PenaltyTerm, SquareTerm, Term


def is_gaussian(constraint: Any) -> bool:
    return type(constraint) is zfit.constraint.GaussianConstraint


def build_constraint_terms(constraint: Any, builder: ExpressionBuilder) -> list[Term]:
    """Return terms whose sum is `constraint.value()`. A `SquareTerm` among them holds standard normal residuals."""
    if is_gaussian(constraint):
        moments, variables = call_and_watch_variables(lambda: _read_moments(constraint))
        if not builder.space.get_indices(variables):
            return _build_gaussian_terms(constraint, builder, *moments)

    params = constraint.get_params(floating=None, is_yield=None)
    value = builder.build_zfit_call(constraint, "value", lambda _: tf.reduce_sum(constraint.value()), {}, params, (), 1)
    return [PenaltyTerm(value)]


def _read_moments(constraint: Any) -> tuple[np.ndarray, np.ndarray]:
    return np.ravel([np.asarray(value, float) for value in constraint.observation]), np.asarray(constraint.covariance)


def _build_gaussian_terms(
    constraint: Any, builder: ExpressionBuilder, observation: np.ndarray, covariance: np.ndarray
) -> list[Term]:
    size = len(observation)
    root = np.linalg.cholesky(covariance)
    whitening = scipy.linalg.solve_triangular(root, np.eye(size), lower=True)
    params = map(builder.build_parameter, constraint.params.values())
    whitened = SumOfProducts(list(zip(params, map(Constant, whitening.T), strict=True)))
    log_normalization = np.log(np.sqrt(2 * np.pi) * root.diagonal()).sum()
    return [SquareTerm(whitened, whitening @ observation, np.full(size, 0.5)), PenaltyTerm(Constant(log_normalization))]
