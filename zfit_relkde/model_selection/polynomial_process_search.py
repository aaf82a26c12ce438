"""Selecting the shrinkage prior of a polynomial process, for smooth efficiencies and ratios in any dimension.

The logarithm of a coefficient's prior standard deviation is linear in the hyperparameters: an overall amplitude, an
amplitude and a decay with the degree for each axis, and an amplitude for each pair of axes.
"""

from __future__ import annotations

import itertools
from typing import Literal

import numpy as np
import scipy

from ..data.binned_sample import BinnedSample
from ..estimation.approximation.candidate_models import PolynomialProcess
from ..estimation.approximation.cells import PoissonCells
from ..estimation.approximation.polynomial_process import InputWarps, build_polynomial_design
from ..estimation.approximation.regression import MAX_PRIOR_VARIANCE, Link, RegressionFit, fit_regression
from ..numerics.regridding import compute_marginal_sums
from .config import SelectionConfig, get_for_dimensions
from .gaussian_process_search import QuadraticEvidence

type InputScale = Literal["linear", "normal_score"]

_MAX_WARP_POINT_COUNT = 257
_MARGINAL_SMOOTHING_WIDTH = 0.015  # as a fraction of the axis
_MAX_LOG_STEP = 2.0
_MAX_EVALUATIONS = 15


def compute_input_warps(sample: BinnedSample, scale: InputScale, config: SelectionConfig) -> InputWarps:
    """Return, for each axis, a map of the interval that holds nearly all of `sample` onto [-1, 1].

    It is linear in the variable, or in its normal score, which suits skewed variables.
    """
    from scipy.ndimage import gaussian_filter1d

    tail_fraction = config.polynomial_tail_fraction
    warps = []
    for index, unit_nodes in enumerate(sample.grid.unit_nodes):
        marginal = compute_marginal_sums(sample.sumw, index)
        marginal = np.maximum(gaussian_filter1d(marginal, _MARGINAL_SMOOTHING_WIDTH * len(marginal)), 0)
        marginal += tail_fraction * marginal.mean()
        cumulative = (np.cumsum(marginal) - marginal / 2) / marginal.sum()
        values = unit_nodes if scale == "linear" else scipy.special.ndtri(cumulative)
        limits = np.interp([tail_fraction, 1 - tail_fraction], cumulative, values)
        points = np.linspace(0, 1, min(len(values), _MAX_WARP_POINT_COUNT))
        values = np.interp(points, np.linspace(0, 1, len(values)), values)
        warps.append(tuple(np.interp(values, limits, [-1, 1]).tolist()))
    return tuple(warps)


def select_polynomial_process(
    cells: PoissonCells, link: Link, input_warps: InputWarps, config: SelectionConfig
) -> tuple[PolynomialProcess, RegressionFit]:
    """Return the process with the highest evidence on `cells`, and its fit."""
    orders, degrees = _list_terms(cells, config)
    features, initial = _build_prior_features(degrees, config)
    design = build_polynomial_design(cells, orders, input_warps)

    hyperparameters = initial
    variances = _compute_prior_variances(hyperparameters, features)
    fit = fit_regression(cells, link, design, variances)
    for _ in range(config.polynomial_round_count):
        evidence = QuadraticEvidence(fit, variances)
        hyperparameters = _optimize_hyperparameters(evidence, features, hyperparameters, initial, config)
        variances = _compute_prior_variances(hyperparameters, features)
        previous_evidence = fit.evidence
        fit = fit_regression(cells, link, design, variances, fit.coefficients)
        if fit.evidence < previous_evidence + config.gp_min_round_gain:
            break

    model = PolynomialProcess(
        weight=1.0,
        link=link,
        prior_variances=tuple(variances.tolist()),
        coefficients=tuple(fit.coefficients.tolist()),
        orders=tuple(map(tuple, orders.tolist())),
        input_warps=input_warps,
    )
    return model, fit


def _list_terms(cells: PoissonCells, config: SelectionConfig) -> tuple[np.ndarray, np.ndarray]:
    """Return the orders and the degrees of the simplest terms, each as (axes, terms). Term 0 is the constant."""
    coordinates = cells.coordinates
    dimensions = len(coordinates)
    order_ranges = [range(1, min(config.polynomial_max_order + 1, len(axis.values))) for axis in coordinates]
    terms = []
    for axis_count in range(config.polynomial_max_interaction_order + 1):
        for axes in itertools.combinations(range(dimensions), axis_count):
            for axis_orders in itertools.product(*(order_ranges[axis] for axis in axes)):
                term = np.zeros(dimensions, int)
                term[list(axes)] = axis_orders
                terms.append(term)
    orders = np.transpose(terms)
    is_periodic = np.array([[axis.periodic] for axis in coordinates])
    degrees = np.where(is_periodic, (orders + 1) // 2, orders)

    complexity = degrees.sum(axis=0) + np.count_nonzero(degrees, axis=0) ** 2 / 2
    simplest = np.argsort(complexity, kind="stable")[: get_for_dimensions(config.polynomial_term_count, dimensions)]
    return orders[:, simplest], degrees[:, simplest]


def _build_prior_features(degrees: np.ndarray, config: SelectionConfig) -> tuple[np.ndarray, np.ndarray]:
    """Return the factors on the hyperparameters, as (hyperparameters, terms), and the hyperparameters' prior means."""
    is_used = degrees > 0
    extra_axis_count = np.maximum(is_used.sum(axis=0) - 1, 0)
    extra_degrees = np.maximum(degrees - 1, 0)
    rows = [np.ones(degrees.shape[1]), extra_axis_count, extra_degrees.sum(axis=0) / 2]
    means = [0.0, config.polynomial_log_decay, 2 * config.polynomial_log_decay]
    if len(degrees) > 1:
        rows += [*is_used, *(extra_degrees / 4)]
    if len(degrees) > 2:
        rows += [first & second for first, second in itertools.combinations(is_used, 2)]
    return np.array(rows, float), np.r_[means, np.zeros(len(rows) - len(means))]


def _compute_prior_variances(hyperparameters: np.ndarray, features: np.ndarray) -> np.ndarray:
    variances = np.clip(np.exp(2 * hyperparameters @ features), 1e-12, MAX_PRIOR_VARIANCE)
    variances[0] = MAX_PRIOR_VARIANCE
    return variances


def _optimize_hyperparameters(
    evidence: QuadraticEvidence, features: np.ndarray, start: np.ndarray, means: np.ndarray, config: SelectionConfig
) -> np.ndarray:
    """Return hyperparameters near `start` that have a higher posterior, under a Gaussian prior about `means`."""
    from scipy.optimize import minimize

    jacobian = 2 * features
    jacobian[:, 0] = 0
    precision = config.polynomial_hyperprior_std**-2

    def compute_loss_and_gradient(trial: np.ndarray) -> tuple[float, np.ndarray]:
        loss, gradient = evidence.compute_loss_and_gradient(_compute_prior_variances(trial, features), jacobian)
        deviations = trial - means
        return loss + precision * (deviations @ deviations) / 2, gradient + precision * deviations

    bounds = [(value - _MAX_LOG_STEP, value + _MAX_LOG_STEP) for value in start]
    options = {"maxfun": _MAX_EVALUATIONS, "gtol": 0.2}
    return minimize(compute_loss_and_gradient, start, jac=True, bounds=bounds, options=options).x
