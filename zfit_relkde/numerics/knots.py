"""Adaptive selection of the panels on which piecewise polynomials resolve a function along one variable."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

# The cubic through these points of a panel has about the error of a cubic spline. It also sees kinks at the edges.
SPLINE_TEST_NODES = np.array([-0.25, 0.25, 0.75, 1.25])
MIN_SPACING_MARGIN = 1.3
"""A panel that is narrower than this multiple of the smallest spacing counts as having that spacing."""
MIN_RELATIVE_COEFFICIENT = 0.25
"""The lower bound on a coefficient of a positive spline, relative to the function's mean under its B-spline."""

_CHECK_POINTS = np.array([0.03, 0.5])
_NEIGHBORHOOD_SIZE = 7  # in panels
_MAX_ROUNDS = 40
_TARGET_ERROR = 0.4  # of a refined panel, in units of the tolerance
_MAX_REFINEMENT = 8  # of a panel in one round


class Accuracy(NamedTuple):
    """The allowed error is `tolerance` times the sum of the value and of the two fractions below.

    Attributes:
        neighbor_fraction: Of the largest value in the adjacent panels.
        mean_fraction: Of the mean value.
        growth: The largest relative difference between the widths of adjacent spline panels. With a small one, the
            knots also resolve the convolution of the function with a Gaussian of any width.
        panel_count: The smallest number of spline panels across the range.
        panels_per_width: The most panels in a standard deviation of a smearing. Four resolve a Gaussian to 2e-5.
        is_bounded: Whether the coefficients are raised to `MIN_RELATIVE_COEFFICIENT`, which adds an error at zeros.
        max_table_size: The largest number of coefficients, in all variables together.
    """

    tolerance: float
    neighbor_fraction: float
    mean_fraction: float
    growth: float
    panel_count: int
    panels_per_width: float = 4
    is_bounded: bool = False
    max_table_size: int = 16_000_000


class PanelErrors(NamedTuple):
    """The largest error in each panel: in units of the allowed error, and of the value at a typical event."""

    relative: np.ndarray
    absolute: np.ndarray


@dataclass(frozen=True)
class LineScan:
    """A function on some lines along one variable.

    Attributes:
        evaluate: Maps coordinates to the values and to factors on the tolerance, each as (points, lines). Its second
            argument selects another set of lines.
        mesh_edges: Panels that resolve the function, so that no structure is missed.
    """

    evaluate: Callable[[np.ndarray, int], tuple[np.ndarray, np.ndarray]]
    mesh_edges: np.ndarray

    def estimate_errors(
        self, edges: np.ndarray, unit_nodes: np.ndarray, accuracy: Accuracy, line_set: int = 0
    ) -> PanelErrors:
        """Return the errors of the polynomials that interpolate the function at `unit_nodes` in each panel."""
        from scipy.ndimage import maximum_filter1d

        widths = np.diff(edges)
        nodes = edges[:-1, None] + np.outer(widths, unit_nodes)
        check_edges = np.union1d(edges, self.mesh_edges.clip(edges[0], edges[-1]))
        check_points = (check_edges[:-1, None] + np.outer(np.diff(check_edges), _CHECK_POINTS)).ravel()
        panels = np.searchsorted(edges[1:-1], check_points, side="right")
        values, factors = self.evaluate(np.r_[nodes.ravel(), check_points], line_set)
        node_values = values[: nodes.size].reshape(*nodes.shape, -1)
        values = values[nodes.size :]

        powers = np.vander((check_points - edges[panels]) / widths[panels], len(unit_nodes))
        weights = powers @ np.linalg.inv(np.vander(unit_nodes))
        errors = np.abs(np.einsum("pn,pnl->pl", weights, node_values[panels]) - values)

        factors = factors[nodes.size :]
        volumes = np.repeat(np.diff(check_edges), len(_CHECK_POINTS))[:, None] / factors**2
        mean = np.average(values, weights=volumes) + np.finfo(float).tiny
        neighbor_values = maximum_filter1d(node_values.max(axis=1), _NEIGHBORHOOD_SIZE, axis=0)[panels]
        scales = values + accuracy.neighbor_fraction * neighbor_values + accuracy.mean_fraction * mean
        typical_value = mean * np.average((values / mean) ** 2, weights=volumes)
        starts = np.searchsorted(panels, np.arange(len(widths)))
        errors /= factors
        relative_errors = errors / scales
        if accuracy.is_bounded and unit_nodes is SPLINE_TEST_NODES:
            relative_errors += _estimate_bound_errors(node_values)[panels] / factors / (scales + mean)
        return PanelErrors(
            relative=np.maximum.reduceat(relative_errors.max(axis=1), starts) / accuracy.tolerance,
            absolute=np.maximum.reduceat(errors.max(axis=1), starts) / typical_value,
        )


def _estimate_bound_errors(node_values: np.ndarray) -> np.ndarray:
    """Return the increase of the coefficients by their lower bound, from the values at `SPLINE_TEST_NODES`."""
    first, second, third, last = np.moveaxis(node_values, 1, 0)
    correction = (first - second - third + last) / 3  # a coefficient is below the value by this, and a mean above it
    value = np.minimum(second, third)
    return (MIN_RELATIVE_COEFFICIENT * (value + correction) - (value - correction)).clip(0)


def select_spline_knots(
    scan: LineScan,
    bounds: tuple[float, float],
    padding: float,
    accuracy: Accuracy,
    min_spacing: float,
    max_count: int,
) -> tuple[np.ndarray, PanelErrors] | None:
    """Return the knots of a cubic spline, and its errors. Only panels with `min_spacing` may exceed the tolerance.

    The knots reach beyond `bounds` by `padding`, which is 0 for a periodic variable. The result is None if more than
    `max_count` are needed.
    """
    lower, upper = bounds
    positions = np.union1d(np.linspace(lower - padding, upper + padding, 16 * accuracy.panel_count), bounds)
    max_spacing = (upper - lower) / accuracy.panel_count
    spacings = np.where((positions < lower) | (positions > upper), upper - lower, max_spacing)
    for line_set in range(_MAX_ROUNDS):
        spacings = _limit_growth(positions, spacings, accuracy.growth, periodic=not padding)
        densities = 1 / np.maximum(spacings, min_spacing)
        counts = np.r_[0, np.cumsum(np.diff(positions) * (densities[1:] + densities[:-1]) / 2)]
        if counts[-1] > max_count:
            return None
        knots = np.interp(np.linspace(0, counts[-1], int(np.ceil(counts[-1])) + 1), counts, positions)
        errors = scan.estimate_errors(knots, SPLINE_TEST_NODES, accuracy, line_set)
        widths = np.diff(knots)
        if not np.any((errors.relative > 1) & (widths > MIN_SPACING_MARGIN * min_spacing)):
            return knots, errors

        refinements = (np.maximum(errors.relative / _TARGET_ERROR, 1) ** 0.25).clip(max=_MAX_REFINEMENT)
        targets = np.where(errors.relative > 2 * _TARGET_ERROR, widths / refinements, np.inf)
        # An unresolved peak counts as a point, so that its smeared tails lie within the finest panels.
        targets[targets < min_spacing] = 0
        new_positions = np.r_[np.linspace(knots[:-1], knots[1:], _MAX_REFINEMENT, endpoint=False).T.ravel(), knots[-1]]
        new_targets = np.r_[np.repeat(targets, _MAX_REFINEMENT), targets[-1]]
        spacings = np.minimum(np.interp(new_positions, positions, spacings), new_targets)
        positions = new_positions
    return None


def _limit_growth(positions: np.ndarray, spacings: np.ndarray, growth: float, periodic: bool) -> np.ndarray:
    """Return the largest function below `spacings` whose slope along `positions` is within +-`growth`."""
    ramp = growth * (positions - positions[0])
    rising = np.minimum.accumulate(spacings - ramp) + ramp
    falling = np.minimum.accumulate((spacings + ramp)[::-1])[::-1] - ramp
    spacings = np.minimum(rising, falling)
    if periodic:
        spacings = np.minimum(spacings, min(spacings[0], spacings[-1]) + np.minimum(ramp, ramp[-1] - ramp))
    return spacings


def select_lagrange_edges(
    scan: LineScan, edges: np.ndarray, unit_nodes: np.ndarray, accuracy: Accuracy, min_spacing: float, max_count: int
) -> np.ndarray | None:
    """Return `edges`, refined until the polynomials through `unit_nodes` suffice, or None beyond `max_count`."""
    # A step at an edge of the mesh gets a narrow panel at once, which would take many bisections.
    candidates = scan.mesh_edges[
        (scan.mesh_edges > edges[0] + min_spacing) & (scan.mesh_edges < edges[-1] - min_spacing)
    ]
    if len(candidates):
        below, above = (scan.evaluate(candidates + sign * min_spacing / 2, 0)[0] for sign in (-1, 1))
        steps = candidates[(np.abs(above - below) > accuracy.tolerance * (above + below)).any(axis=1)]
        edges = np.union1d(np.setdiff1d(edges, steps), np.r_[steps - min_spacing / 2, steps + min_spacing / 2])

    for line_set in range(_MAX_ROUNDS):
        if len(edges) > max_count:
            return None
        errors = scan.estimate_errors(edges, unit_nodes, accuracy, line_set).relative
        errors[np.diff(edges) < MIN_SPACING_MARGIN * min_spacing] = 0
        if errors.max() <= 1:
            return edges
        edges = np.union1d(edges, (edges[1:] + edges[:-1])[errors > _TARGET_ERROR] / 2)
    return None
