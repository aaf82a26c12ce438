"""Selecting the amplitude and length scales of a Matern Gaussian process, for densities that no few terms describe.

`log_hyperparameters` are the logarithms of the amplitude and of one length scale per axis.
"""

from __future__ import annotations

import math
from dataclasses import dataclass

import numpy as np
import scipy

from ..estimation.approximation.candidate_models import SpectralGaussianProcess
from ..estimation.approximation.cells import CellCoordinate, PoissonCells
from ..estimation.approximation.gaussian_process import SpectralDesign, Windows, compute_frequencies, warp_cells
from ..estimation.approximation.regression import MAX_PRIOR_VARIANCE, Link, RegressionFit, fit_regression
from .config import SelectionConfig

_MIN_VALUES_FOR_WINDOW = 8
_WARP_POINT_COUNT = 400
_MAX_LOG_STEP = 1.2
_LOG_HYPERPARAMETER_LIMITS = (-6, 4)


@dataclass(frozen=True, eq=False)
class _ModeFit:
    orders: np.ndarray
    prior_variances: np.ndarray
    fit: RegressionFit


class QuadraticEvidence:
    """The evidence as a function of the prior variances, with the log-likelihood quadratic about `fit`."""

    def __init__(self, fit: RegressionFit, prior_variances: np.ndarray) -> None:
        self._coefficients = fit.coefficients
        self._gram = fit.hessian - np.diag(1 / prior_variances)
        self._quality = fit.hessian @ fit.coefficients

    def compute_loss_and_gradient(self, variances: np.ndarray, jacobian: np.ndarray) -> tuple[float, np.ndarray]:
        """Return the negative evidence up to a constant, and its gradient, given the `jacobian` of log(`variances`)."""
        stds = np.sqrt(variances)
        identity = np.eye(len(stds))
        cholesky = scipy.linalg.cholesky(self._gram * np.outer(stds, stds) * (1 + 1e-9 * identity) + identity)
        inverse = scipy.linalg.lapack.dtrtri(cholesky)[0]
        whitened = (stds * self._quality) @ inverse
        loss = np.log(cholesky.diagonal()).sum() - (whitened @ whitened - self._quality @ self._coefficients) / 2
        # The posterior second moment of each coefficient, in units of its prior variance, minus 1.
        excess_moments = (inverse @ whitened) ** 2 + np.square(inverse).sum(axis=1) - 1
        return loss, -jacobian @ excess_moments / 2


def select_gaussian_process(
    cells: PoissonCells, link: Link, smoothness: float, config: SelectionConfig, input_warp: tuple[float, ...] = ()
) -> tuple[SpectralGaussianProcess, float]:
    """Return the process of Matern parameter `smoothness` with the highest evidence on `cells`, and that evidence."""
    cells = warp_cells(cells, input_warp)
    windows = tuple(
        _find_window(coordinate, cells.occupancy, config.gp_window_tail_fraction)
        for coordinate in cells.grid_coordinates
    )
    best = _select_modes(cells, windows, link, smoothness, config)
    model = SpectralGaussianProcess(
        weight=1.0,
        link=link,
        prior_variances=tuple(best.prior_variances.tolist()),
        coefficients=tuple(best.fit.coefficients.tolist()),
        orders=tuple(map(tuple, best.orders.tolist())),
        windows=windows,
        input_warp=input_warp,
    )
    return model, best.fit.evidence


def compute_input_warp(cells: PoissonCells, pilot_values: np.ndarray) -> tuple[float, ...]:
    """Return a monotone map of [0, 1], at equidistant points, that is steep where the pilot's logarithm is curved.

    `pilot_values` are a density in the one-dimensional `cells`.
    """
    from scipy.ndimage import gaussian_filter1d

    (coordinate,) = cells.grid_coordinates
    points = np.linspace(0, 1, _WARP_POINT_COUNT)
    log_density = np.interp(points, coordinate.values[coordinate.index], np.log(pilot_values + 0.02))
    second_differences = np.diff(gaussian_filter1d(log_density, 3, mode="nearest"), 2)
    second_differences = np.pad(second_differences[5:-5], 6, "edge")  # the filter distorts both ends
    roughness = gaussian_filter1d(second_differences**2 * np.exp(log_density / 2), _WARP_POINT_COUNT / 16) + 1e-20
    slopes = (roughness / roughness.mean() + 0.02) ** 0.2
    return _integrate_slopes(slopes)


def compute_slope_warp(cells: PoissonCells, pilot_probabilities: np.ndarray) -> tuple[float, ...]:
    """Return a map like that of `compute_input_warp`, which is steep at a turn-on and flat on a plateau."""
    from scipy.ndimage import gaussian_filter1d

    (coordinate,) = cells.grid_coordinates
    points = np.linspace(0, 1, _WARP_POINT_COUNT)
    angles = np.arcsin(np.sqrt(np.minimum(pilot_probabilities, 1)))  # on this scale the binomial variance is constant
    changes = np.abs(np.gradient(np.interp(points, coordinate.values[coordinate.index], angles)))
    steepness = gaussian_filter1d(changes, _WARP_POINT_COUNT / 30, mode="nearest") + 1e-12
    return _integrate_slopes((steepness / steepness.mean() + 0.05) ** 0.7)


def _integrate_slopes(slopes: np.ndarray) -> tuple[float, ...]:
    warped_points = np.r_[0, np.cumsum(slopes[1:] + slopes[:-1])]
    return tuple((warped_points / warped_points[-1]).tolist())


def _find_window(coordinate: CellCoordinate, counts: np.ndarray, tail_fraction: float) -> tuple[float, float]:
    """Return the interval of `coordinate` that holds nearly all `counts`, so that no modes are spent on the rest."""
    if coordinate.periodic or len(coordinate.values) < _MIN_VALUES_FOR_WINDOW:
        return 0.0, 1.0
    cumulative = np.cumsum(np.maximum(coordinate.compute_marginal(counts), 0))
    first, last = np.searchsorted(cumulative, cumulative[-1] * np.array([tail_fraction, 1 - tail_fraction]))
    lower = float(coordinate.values[max(first - 2, 0)])
    upper = float(coordinate.values[min(last + 2, len(cumulative) - 1)])
    return (0.0 if lower < 0.05 else lower), (1.0 if upper > 0.95 else upper)


def _list_modes(cells: PoissonCells, config: SelectionConfig) -> tuple[np.ndarray, np.ndarray]:
    """Return the orders and the squared frequencies of all products of modes, each as (axes, terms)."""
    coordinates = cells.grid_coordinates
    max_mode_count = config.gp_modes_per_axis[len(coordinates) - 1]
    mode_counts = [min(max_mode_count, len(coordinate.values)) for coordinate in coordinates]
    orders = np.indices(mode_counts).reshape(len(coordinates), -1)
    squared_frequencies = [
        compute_frequencies(mode_count, coordinate.periodic)[axis_orders] ** 2
        for mode_count, coordinate, axis_orders in zip(mode_counts, coordinates, orders, strict=True)
    ]
    return orders, np.array(squared_frequencies)


def _select_modes(
    cells: PoissonCells, windows: Windows, link: Link, smoothness: float, config: SelectionConfig
) -> _ModeFit:
    """Return the best fit from alternately fitting the coefficients and the hyperparameters."""
    orders, squared_frequencies = _list_modes(cells, config)
    dimensions, term_count = orders.shape
    effective_event_count = float(np.sum(cells.poisson_scale * cells.exposure))
    log_hyperparameters = np.r_[0.0, [math.log(config.gp_initial_length_scale)] * dimensions]
    coefficients = np.zeros(term_count)
    best = None
    for _ in range(config.gp_max_rounds):
        variances, _ = _compute_spectrum(log_hyperparameters, squared_frequencies, smoothness)
        active = np.sort(np.argsort(-variances, kind="stable")[: config.gp_max_mode_count])
        active = active[variances[active] * effective_event_count > config.gp_min_signal_to_noise]
        design = SpectralDesign(cells, orders[:, active], windows)
        fit = fit_regression(cells, link, design, variances[active], coefficients[active])
        current = _ModeFit(design.orders, variances[active], fit)
        if best is not None and fit.evidence < best.fit.evidence + config.gp_min_round_gain:
            return current if fit.evidence > best.fit.evidence else best

        best = current
        coefficients = np.zeros(term_count)
        coefficients[active] = fit.coefficients
        log_hyperparameters = _optimize_hyperparameters(
            log_hyperparameters, squared_frequencies[:, active], fit, smoothness
        )
    assert best is not None
    return best


def _compute_spectrum(
    log_hyperparameters: np.ndarray, squared_frequencies: np.ndarray, smoothness: float
) -> tuple[np.ndarray, np.ndarray]:
    """Return each term's prior variance, and the Jacobian of its logarithm, as (hyperparameters, terms)."""
    log_amplitude, log_lengths = log_hyperparameters[0], log_hyperparameters[1:]
    exponent = smoothness + len(squared_frequencies) / 2
    scaled_frequencies = np.exp(2 * log_lengths[:, None]) * squared_frequencies / (2 * smoothness)
    base = 1 + scaled_frequencies.sum(axis=0)
    variances = np.exp(2 * log_amplitude + log_lengths.sum()) * base**-exponent
    jacobian = np.vstack([np.full(len(variances), 2.0), 1 - 2 * exponent * scaled_frequencies / base])
    # Term 0 is the constant, which is unconstrained.
    variances[0] = MAX_PRIOR_VARIANCE
    jacobian[:, 0] = 0
    return variances, jacobian


def _optimize_hyperparameters(
    log_hyperparameters: np.ndarray, squared_frequencies: np.ndarray, fit: RegressionFit, smoothness: float
) -> np.ndarray:
    """Return nearby log hyperparameters of higher evidence, with the log-likelihood quadratic about `fit`."""
    from scipy.optimize import minimize

    current_variances, _ = _compute_spectrum(log_hyperparameters, squared_frequencies, smoothness)
    evidence = QuadraticEvidence(fit, current_variances)

    def compute_loss_and_gradient(trial: np.ndarray) -> tuple[float, np.ndarray]:
        return evidence.compute_loss_and_gradient(*_compute_spectrum(trial, squared_frequencies, smoothness))

    lower, upper = _LOG_HYPERPARAMETER_LIMITS
    bounds = [(max(value - _MAX_LOG_STEP, lower), min(value + _MAX_LOG_STEP, upper)) for value in log_hyperparameters]
    options = {"maxfun": 8, "gtol": 0.5}
    return minimize(compute_loss_and_gradient, log_hyperparameters, jac=True, bounds=bounds, options=options).x
