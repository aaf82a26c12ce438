"""Cumulative integrals of a function along lines in one variable: conditional CDFs and their inverses."""

from __future__ import annotations

import functools
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from numpy.polynomial import legendre, polynomial

from ..geometry.constraints import count_lines
from ..geometry.region import Region
from ..numerics.arrays import Columns
from ..numerics.functions import Function
from ..numerics.grid import Axis
from .mesh import Mesh
from .quadrature import compute_panel_nodes, find_line_panels, get_unit_gauss_rule
from .refinement import report_integration_error

_PANEL_TOLERANCE = 2e-5  # of a panel's error estimate, relative to the integral over its line
_MAX_PANEL_BISECTIONS = 40
_MAX_LEGENDRE_INTEGRAL = 0.1  # over a part of [0, 1], for the shifted polynomials from degree 2 up

_BISECTION_STEPS = 8
_NEWTON_STEPS = 3
_MIN_DENOMINATOR = 1e-300
_MAX_UNIT_COORDINATE = 1 - 1e-16


class _Panels(NamedTuple):
    """Intervals on several lines, and the terms of a Gauss rule on each, with shape (panels, order)."""

    lines: np.ndarray
    lower: np.ndarray
    upper: np.ndarray
    terms: np.ndarray


def _integrate_panels(function: Function, region: Region, mesh: Mesh, axis: Axis, fixed_columns: Columns) -> _Panels:
    """Return the panels of `mesh` on each line, bisected until a polynomial through their nodes resolves `function`.

    A mesh is built for the integral over all variables, in which the errors of single lines can cancel.
    """

    def compute_terms(lines: np.ndarray, lower: np.ndarray, upper: np.ndarray) -> np.ndarray:
        nodes, weights = compute_panel_nodes(axis, lower, upper, mesh.order)
        columns = {name: column[lines].repeat(mesh.order) for name, column in fixed_columns.items()}
        values = function({**columns, axis.name: nodes}) if len(lines) else 0.0
        return (values * weights).reshape(-1, mesh.order)

    with np.errstate(all="ignore"):
        lines, lower, upper = find_line_panels(region, mesh, axis, fixed_columns)
    if fixed_columns:
        is_allowed = region.select_axes(tuple(fixed_columns)).contains(fixed_columns)[lines]
        lines, lower, upper = lines[is_allowed], lower[is_allowed], upper[is_allowed]
    terms = compute_terms(lines, lower, upper)

    for _ in range(_MAX_PANEL_BISECTIONS):
        errors = _estimate_panel_errors(lines, terms)
        is_split = errors > _PANEL_TOLERANCE
        if not is_split.any():
            return _Panels(lines, lower, upper, terms)
        parents = np.arange(len(lines)).repeat(1 + is_split)
        lines, lower, upper, terms = lines[parents], lower[parents], upper[parents], terms[parents]
        halves = np.flatnonzero(is_split[parents])
        left, right = halves[::2], halves[1::2]
        upper[left] = lower[right] = (lower[left] + upper[left]) / 2
        terms[halves] = compute_terms(lines[halves], lower[halves], upper[halves])
    report_integration_error(f"The CDF of {axis.name!r}", float(errors.max()), 1)
    return _Panels(lines, lower, upper, terms)


def _estimate_panel_errors(lines: np.ndarray, terms: np.ndarray) -> np.ndarray:
    """Return the error of the CDF within each panel, from the highest Legendre coefficients of its integrand."""
    order = terms.shape[1]
    unit_nodes, _ = get_unit_gauss_rule(order)
    projections = legendre.legvander(2 * unit_nodes - 1, order - 1) * (2 * np.arange(order) + 1)
    coefficients = np.abs(projections.T @ terms.T)
    integrals, tail = coefficients[0], coefficients[-1]
    if order > 3:
        # The last coefficient vanishes for a peak in the center, so the decay of the previous one is extrapolated.
        decay = np.minimum(coefficients[-2] / np.maximum(integrals, _MIN_DENOMINATOR), 1)
        tail = np.maximum(tail, coefficients[-2] * decay)
    return _MAX_LEGENDRE_INTEGRAL * tail / np.maximum(np.bincount(lines, integrals), _MIN_DENOMINATOR)[lines]


@dataclass(frozen=True, eq=False)
class CumulativeIntegral:
    """The cumulative integral along each of several lines, from the panels of a Gauss rule of order 3 or more.

    In each panel, the integrand is the polynomial through its values at the nodes. Panels are sorted by line, then
    by position. Positions are unit coordinates, which map the transformed range of `axis` to [0, 1].
    """

    axis: Axis
    panel_lines: np.ndarray
    """The index of the line of each panel."""
    panel_starts: np.ndarray
    panel_widths: np.ndarray
    antiderivatives: np.ndarray
    """The increase of the CDF within each panel, as a polynomial on [0, 1]. The shape is (powers, panels)."""
    start_cdf: np.ndarray
    """The CDF at the start of each panel."""
    totals: np.ndarray
    """The integral over each line."""
    first_panels: np.ndarray
    """The index of the first panel of each line, followed by the number of panels."""

    @classmethod
    def from_function(
        cls, function: Function, region: Region, mesh: Mesh, axis: Axis, fixed_columns: Columns
    ) -> CumulativeIntegral:
        """Return the integrals of `function` along `axis` within `region`, one line per row of `fixed_columns`."""
        panels = _integrate_panels(function, region, mesh, axis, fixed_columns)
        starts = axis.to_unit_interval(panels.lower)
        widths = np.maximum(axis.to_unit_interval(panels.upper) - starts, _MIN_DENOMINATOR)
        line_count = count_lines(fixed_columns)
        first_panels = np.searchsorted(panels.lines, np.arange(line_count + 1))

        integrals = panels.terms @ np.ones(mesh.order)
        totals = np.bincount(panels.lines, integrals, line_count)
        panel_totals = np.maximum(totals, _MIN_DENOMINATOR)[panels.lines]
        probabilities = integrals / panel_totals
        start_cdf = np.cumsum(probabilities) - probabilities
        start_cdf -= start_cdf[first_panels[panels.lines]]

        unit_nodes, unit_weights = get_unit_gauss_rule(mesh.order)
        terms_to_antiderivative = polynomial.polyint(np.linalg.inv(np.vander(unit_nodes, increasing=True)))
        antiderivatives = terms_to_antiderivative / unit_weights @ panels.terms.T / panel_totals
        return cls(axis, panels.lines, starts, widths, antiderivatives, start_cdf, totals, first_panels)

    @functools.cached_property
    def limits(self) -> tuple[np.ndarray, np.ndarray]:
        """The first and the last position of each line. They are meaningless for a line without panels."""
        starts = np.append(self.panel_starts, 0)
        ends = np.append(self.panel_starts + self.panel_widths, 1)
        return starts[self.first_panels[:-1]], ends[self.first_panels[1:] - 1]

    # Positions and CDF values lie in [0, 1], so `line + value / 2` is sorted over all lines and one search suffices.

    @functools.cached_property
    def _position_keys(self) -> np.ndarray:
        return self.panel_lines + self.panel_starts / 2

    @functools.cached_property
    def _cdf_keys(self) -> np.ndarray:
        return self.panel_lines + self.start_cdf / 2

    def _find_panels(self, sorted_keys: np.ndarray, line_indices: np.ndarray, values: np.ndarray) -> np.ndarray:
        """Return the last panel of each line whose key does not exceed the value, or else the line's first panel."""
        panel_indices = np.searchsorted(sorted_keys, line_indices + values / 2, side="right") - 1
        return np.maximum(panel_indices, self.first_panels[line_indices]).clip(max=len(sorted_keys) - 1)

    def _locate_positions(self, line_indices: np.ndarray, positions: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Return the panel of each of `positions`, and its coordinate in [0, 1] within that panel."""
        panels = self._find_panels(self._position_keys, line_indices, positions)
        return panels, np.clip((positions - self.panel_starts[panels]) / self.panel_widths[panels], 0, 1)

    def evaluate_cdf(self, line_indices: np.ndarray, positions: np.ndarray) -> np.ndarray:
        """Return the CDF at `positions` on the lines `line_indices`, which must have panels."""
        panels, coordinates = self._locate_positions(line_indices, positions)
        return self.start_cdf[panels] + _evaluate_polynomials(self.antiderivatives.take(panels, axis=1), coordinates)

    def evaluate_cdf_and_density(
        self, line_indices: np.ndarray, positions: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray]:
        """Return `evaluate_cdf` and, within the panels, its derivative."""
        panels, coordinates = self._locate_positions(line_indices, positions)
        coefficients = self.antiderivatives.take(panels, axis=1)
        cdf = self.start_cdf[panels] + _evaluate_polynomials(coefficients, coordinates)
        return cdf, _evaluate_polynomials(_differentiate_polynomials(coefficients), coordinates) / self.panel_widths[
            panels
        ]

    def invert_cdf(self, line_indices: np.ndarray, probabilities: np.ndarray) -> np.ndarray:
        """Return the positions at which `evaluate_cdf` equals `probabilities`."""
        panels = self._find_panels(self._cdf_keys, line_indices, probabilities)
        coefficients = self.antiderivatives.take(panels, axis=1)
        coordinates = _invert_polynomials(coefficients, probabilities - self.start_cdf[panels])
        return self.panel_starts[panels] + coordinates * self.panel_widths[panels]

    def compute_cdf(self, line_indices: np.ndarray, x: np.ndarray) -> np.ndarray:
        """Return the CDF at `x` on the lines `line_indices`, or NaN for a line whose integral is not positive."""
        if not len(self.panel_lines):
            return np.full(len(x), np.nan)
        cdf = self.evaluate_cdf(line_indices, to_positions(self.axis, x))
        return np.where(self.totals[line_indices] > 0, cdf.clip(0, 1), np.nan)

    def compute_quantiles(self, line_indices: np.ndarray, probabilities: np.ndarray) -> np.ndarray:
        """Return the inverse of `compute_cdf` at `probabilities`, on the lines `line_indices`."""
        if not len(self.panel_lines):
            return np.full(len(probabilities), np.nan)
        quantiles = from_positions(self.axis, self.invert_cdf(line_indices, probabilities))
        return np.where(self.totals[line_indices] > 0, quantiles, np.nan)


def to_positions(axis: Axis, x: np.ndarray) -> np.ndarray:
    """Return the unit coordinates of `x`, clipped to the range of `axis`."""
    return axis.to_unit_interval(np.clip(x, axis.lower, axis.upper))


def from_positions(axis: Axis, positions: np.ndarray) -> np.ndarray:
    """Return the inverse of `to_positions`. On a periodic axis, the position 1 is not wrapped to 0."""
    return axis.from_unit_interval(np.clip(positions, 0, _MAX_UNIT_COORDINATE))


def _differentiate_polynomials(coefficients: np.ndarray) -> np.ndarray:
    return coefficients[1:] * np.arange(1, len(coefficients))[:, None]


def _evaluate_polynomials(coefficients: np.ndarray, x: np.ndarray) -> np.ndarray:
    """Return the polynomial `coefficients[:, i]` at `x[i]`, for each i."""
    return polynomial.polyval(x, coefficients, tensor=False)


def _invert_polynomials(coefficients: np.ndarray, targets: np.ndarray) -> np.ndarray:
    """Return the x in [0, 1] at which the increasing polynomial `coefficients[:, i]` equals `targets[i]`.

    Bisection brackets the solution, and Newton steps within that bracket refine it.
    """
    x = np.full(len(targets), 0.5)
    steps = 0.5 ** np.arange(2, _BISECTION_STEPS + 2)
    for step in steps:
        x += np.where(_evaluate_polynomials(coefficients, x) < targets, step, -step)

    lower, upper = x - steps[-1], x + steps[-1]
    derivative_coefficients = _differentiate_polynomials(coefficients)
    for _ in range(_NEWTON_STEPS):
        residuals = _evaluate_polynomials(coefficients, x) - targets
        derivatives = np.maximum(_evaluate_polynomials(derivative_coefficients, x), _MIN_DENOMINATOR)
        x = np.clip(x - residuals / derivatives, lower, upper)
    return x
