"""Finding linear combinations of two axes along which an efficiency or a ratio has structure, such as a threshold.

This is one step of projection pursuit on the likelihood that is linearized about a flexible pilot. A direction's gain
is the chi-squared that a piecewise linear function of it explains, beyond functions of single axes and bilinear terms.
"""

from __future__ import annotations

import itertools
from dataclasses import replace

import numpy as np

from ..estimation.approximation.binomial_cells import BinomialCells
from ..estimation.approximation.coordinates import LinearCoordinate
from ..estimation.approximation.model import ApproximationModel
from ..estimation.approximation.regression import DenseDesign, RegressionFit
from ..estimation.sample_pair import SamplePair
from ..utils.threads import limit_blas_threads
from .config import SelectionConfig
from .polynomial_process_search import compute_input_warps, select_polynomial_process

_ANGLE_COUNT = 24
_ANGLE_TOLERANCE = 2e-3
_TAIL_FRACTION = 1e-3
_RELATIVE_JITTER = 1e-7


def find_oblique_coordinates(
    model: ApproximationModel, pair: SamplePair, config: SelectionConfig
) -> tuple[LinearCoordinate, ...]:
    """Return the coordinates of the highest significant gains, at most one for each pair of axes."""
    axis_indices = [index for index, axis in enumerate(model.axes) if not axis.periodic]
    if len(axis_indices) < 2 or len(model.axes) > config.max_fine_grid_dimensions:
        return ()
    with limit_blas_threads():
        cells = BinomialCells.from_pair(pair, model.cells_per_axis).for_link("product", pair.is_subset)
        input_warps = compute_input_warps(pair.pooled, "linear", config)
        _, pilot = select_polynomial_process(cells, "product", input_warps, replace(config, polynomial_round_count=0))
        baseline = _BaselineFit(cells, pilot, config.oblique_knot_count)
        planes = [_Plane(baseline, axes) for axes in itertools.combinations(axis_indices, 2)]
        results = sorted(((*plane.find_best_angle(), plane) for plane in planes), key=lambda result: -result[0])
    return tuple(
        plane.build_coordinate(angle)
        for gain, angle, plane in results[: config.max_oblique_coordinate_count]
        if gain > config.oblique_min_chi_squared
    )


class _BaselineFit:
    """The weighted least-squares fit of functions of single axes and of bilinear terms to the pilot's response."""

    def __init__(self, cells: BinomialCells, pilot: RegressionFit, knot_count: int) -> None:
        self.cells = cells
        self.knot_count = knot_count
        self.information = pilot.information
        rows = []
        for axis in cells.coordinates:
            hats = _build_hat_functions(axis.values, axis.compute_marginal(cells.occupancy), knot_count)
            rows += list(hats[:, axis.index])
        centers = [axis.values[axis.index] for axis in cells.coordinates]
        standardized = [(values - values.mean()) / (values.std() + 1e-30) for values in centers]
        rows += [first * second for first, second in itertools.combinations(standardized, 2)]

        design = DenseDesign(np.array(rows))
        self.weighted_design = design.values * pilot.information
        self.covariance = np.linalg.inv(_add_jitter(design.compute_gram(pilot.information)))
        weighted_response = pilot.score + pilot.information * pilot.predictor
        self.residuals = weighted_response - self.covariance @ design.project(weighted_response) @ self.weighted_design


class _Plane:
    """The sums of `baseline` in the plane of two `axes`. Angles refer to axes that are scaled to equal spreads."""

    def __init__(self, baseline: _BaselineFit, axes: tuple[int, int]) -> None:
        self._baseline = baseline
        self._axes = axes
        coordinates = [baseline.cells.coordinates[axis] for axis in axes]
        shape = [len(coordinate.values) for coordinate in coordinates]
        flat_indices = np.ravel_multi_index([coordinate.index for coordinate in coordinates], shape)
        occupied, indices = np.unique(flat_indices, return_inverse=True)
        axis_indices = np.unravel_index(occupied, shape)
        self._points = np.array([axis.values[index] for axis, index in zip(coordinates, axis_indices, strict=True)])
        self._occupancy = np.bincount(indices, baseline.cells.occupancy)
        self._information = np.bincount(indices, baseline.information)
        self._residuals = np.bincount(indices, baseline.residuals)
        self._weighted_design = np.array([np.bincount(indices, row) for row in baseline.weighted_design])
        self._spreads = np.sqrt(np.cov(self._points, aweights=self._occupancy, ddof=0).diagonal()) + 1e-12

    def find_best_angle(self) -> tuple[float, float]:
        """Return the highest gain, and its angle."""
        from scipy.optimize import minimize_scalar

        step = np.pi / _ANGLE_COUNT
        start = max(step * (np.arange(_ANGLE_COUNT) + 0.5), key=self._compute_gain)
        bounds, options = (start - step, start + step), {"xatol": _ANGLE_TOLERANCE}
        result = minimize_scalar(lambda angle: -self._compute_gain(angle), bounds=bounds, options=options)
        return -result.fun, result.x

    def build_coordinate(self, angle: float) -> LinearCoordinate:
        """Return the coordinate of `angle`, which runs from 0 to 1 across the sample."""
        slopes = self._compute_slopes(angle)
        # In a term, the coordinate replaces the axis that it is closer to, which comes second.
        order = [0, 1] if abs(np.sin(angle)) > abs(np.cos(angle)) else [1, 0]
        other, main = (self._baseline.cells.grid.axes[self._axes[index]].unwarped for index in order)
        slopes = slopes * (main.length / slopes[order[1]])
        user_slope = slopes[order[0]] / other.length
        lower, upper = _compute_quantiles(slopes @ self._points, self._occupancy, 2).tolist()
        start = main.start + user_slope * other.start
        return LinearCoordinate(
            name=f"{main.name} {user_slope:+.3g} * {other.name}",
            axes=tuple(self._axes[index] for index in order),
            slopes=tuple((slopes[order] / (upper - lower)).tolist()),
            offset=-lower / (upper - lower),
            limits=(float(start + lower), float(start + upper)),
        )

    def _compute_slopes(self, angle: float) -> np.ndarray:
        return np.array([np.cos(angle), np.sin(angle)]) / self._spreads

    def _compute_gain(self, angle: float) -> float:
        """Return the chi-squared that a function of the direction `angle` explains."""
        values = self._compute_slopes(angle) @ self._points
        hats = DenseDesign(_build_hat_functions(values, self._occupancy, self._baseline.knot_count))
        overlaps = self._weighted_design @ hats.values.T
        gram = _add_jitter(hats.compute_gram(self._information)) - overlaps.T @ self._baseline.covariance @ overlaps
        quality = hats.project(self._residuals)
        return float(quality @ np.linalg.solve(gram, quality))


def _compute_quantiles(values: np.ndarray, weights: np.ndarray, count: int) -> np.ndarray:
    """Return `count` equidistant quantiles of `values`, from one tail to the other."""
    fractions = np.linspace(_TAIL_FRACTION, 1 - _TAIL_FRACTION, count)
    return np.quantile(values, fractions, weights=weights, method="inverted_cdf")


def _build_hat_functions(values: np.ndarray, weights: np.ndarray, knot_count: int) -> np.ndarray:
    """Return the piecewise linear basis with knots at the distinct quantiles of `values`, as (knots, values)."""
    knots = np.unique(_compute_quantiles(values, weights, knot_count))
    positions = np.interp(values, knots, np.arange(len(knots)))
    return np.maximum(1 - np.abs(positions - np.arange(len(knots))[:, None]), 0)


def _add_jitter(gram: np.ndarray) -> np.ndarray:
    return gram + _RELATIVE_JITTER * gram.diagonal().mean() * np.eye(len(gram))
