"""Detection of narrow peaks in single variables of a function, and in the third pair's mass of a Dalitz plot.

Each variable is scanned along a few lines, with far more panels than a mesh could have. A peak in that variable lies
at the same value on all lines, and a peak in another variable does not, so the median over the lines separates them.
"""

from __future__ import annotations

import functools
from collections.abc import Callable
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from ..geometry.region import Region
from ..geometry.ridge_coordinates import LinearCombination
from ..geometry.three_body import DalitzBoundary, get_crossed_pair
from ..numerics.arrays import Columns, take_rows
from ..numerics.functions import Function
from .mesh import Mesh
from .quadrature import get_unit_gauss_rule

_LINE_COUNT = 5
_LINE_OFFSET = 0.43  # in units of the line spacing
_SCAN_ORDER = 4
_MIN_SCAN_PANELS_1D = 4096
_MIN_SCAN_PANELS_HIGH_DIM = 1024
_THIRD_PAIR_PANEL_COUNT = 64
_MAX_BISECTIONS = 30
_MAX_UNRESOLVED_PANELS = 4096

# A scan panel indicates a peak if it is narrower than the initial scan panels by this factor.
_PEAK_WIDTH_RATIO = 8
# A smaller relative error indicates no missed peak, and is left to `build_adaptive_mesh`.
_MIN_PEAK_ERROR = 3e-5
# Of the edges around a band, every third is also projected along the boundary onto the outer variable.
_BAND_EDGE_STRIDE = 3

type _LineParametrization = Callable[[np.ndarray, np.ndarray], Columns]
"""Maps the scanned values, and a transverse position in [0, 1], to the columns that vary along a scan line."""


class _Band(NamedTuple):
    """The panel `edges` around the peaks in the squared mass of `pair`, on the Dalitz plot `plot`."""

    plot: DalitzBoundary
    pair: str
    edges: np.ndarray


def adapt_mesh_to_peaks(function: Function, region: Region, mesh: Mesh, tolerance: float) -> Mesh:
    """Return `mesh` with additional edges that resolve each narrow peak of `function` to the relative `tolerance`."""

    def find_edges(parametrization: _LineParametrization, initial_edges: np.ndarray) -> np.ndarray:
        return _find_peak_edges(_ScanLines(function, region, parametrization), initial_edges, tolerance)

    plots = [constraint for constraint in region.constraints if isinstance(constraint, DalitzBoundary)]
    dalitz_variables = {name: (plot, pair) for plot in plots for name, pair in zip(plot.obs, plot.pairs, strict=True)}
    bands = []

    edges = dict(mesh.edges)
    for name in region.obs:
        if name in dalitz_variables:
            plot, pair = dalitz_variables[name]
            peak_edges = find_edges(functools.partial(_parametrize_plot, plot, pair), edges[name])
            bands.append(_Band(plot, pair, peak_edges))
        else:
            peak_edges = find_edges(functools.partial(_parametrize_variable, name), edges[name])
        edges[name] = np.union1d(edges[name], peak_edges)

    ridge_edges = dict(mesh.ridge_edges)
    for plot in plots:
        initial_edges = np.linspace(*plot.decay.get_squared_mass_range(plot.third_pair), _THIRD_PAIR_PANEL_COUNT + 1)
        peak_edges = find_edges(functools.partial(_parametrize_plot, plot, plot.third_pair), initial_edges)
        if len(peak_edges):
            ridge = LinearCombination(plot.obs)
            ridge_edges[ridge] = np.union1d(ridge_edges.get(ridge, []), plot.decay.sum_of_squares - peak_edges)
            bands.append(_Band(plot, plot.third_pair, peak_edges))

    for band in bands:
        _add_band_endpoints(edges, band, region)
    return replace(mesh, edges=edges, ridge_edges=ridge_edges)


def _add_band_endpoints(edges: dict[str, np.ndarray], band: _Band, region: Region) -> None:
    """Add to `edges` the values of the plot's outer variable at which `band` intersects the boundary.

    The integral over the inner variable has a step there, unless the band is a peak in the outer variable itself.
    """
    plot = band.plot
    outer_name = min(plot.obs, key=region.obs.index)
    if band.pair == plot.pairs[plot.obs.index(outer_name)]:
        return
    squared_masses = band.edges[::_BAND_EDGE_STRIDE]
    endpoints = np.ravel([_parametrize_plot(plot, band.pair, squared_masses, end)[outer_name] for end in (0.0, 1.0)])
    edges[outer_name] = np.union1d(edges[outer_name], endpoints.clip(*region.bounds[outer_name]))


def _parametrize_variable(name: str, values: np.ndarray, transverse_position: np.ndarray) -> Columns:
    """Return the column of a line along the variable `name`, which is the same at every `transverse_position`."""
    return {name: values}


def _parametrize_plot(
    plot: DalitzBoundary, pair: str, squared_mass: np.ndarray, transverse_position: np.ndarray | float
) -> Columns:
    """Return the columns of `plot` at the `squared_mass` of `pair`, and a position in [0, 1] along the chord there."""
    center, half_length = plot.decay.compute_chord(pair, squared_mass)
    crossed_squared_mass = center + half_length * (2 * transverse_position - 1)
    return plot.convert_from_pairs((pair, get_crossed_pair(pair)), [squared_mass, crossed_squared_mass])


class _ScanLines:
    """A function restricted to a few lines through a region."""

    def __init__(self, function: Function, region: Region, parametrization: _LineParametrization) -> None:
        self._function = function
        self._region = region
        self._parametrization = parametrization
        self.line_count = _LINE_COUNT if len(region.axes) > 1 else 1
        self.min_panel_count = _MIN_SCAN_PANELS_1D if len(region.axes) == 1 else _MIN_SCAN_PANELS_HIGH_DIM

    def integrate_panels(self, lower: np.ndarray, upper: np.ndarray) -> np.ndarray:
        """Return the integrals from `lower` to `upper`, with shape (lines, panels). NaN if outside the region."""
        unit_nodes, unit_weights = get_unit_gauss_rule(_SCAN_ORDER)
        nodes = (lower[:, None] + np.outer(upper - lower, unit_nodes)).ravel()
        line_indices = np.repeat(np.arange(self.line_count), len(nodes))

        columns = {
            axis.name: axis.from_unit_interval(_compute_line_positions(line_indices, dimension))
            for dimension, axis in enumerate(self._region.axes, start=1)
        }
        columns |= self._parametrization(np.tile(nodes, self.line_count), _compute_line_positions(line_indices, 0))

        values = np.full(len(line_indices), np.nan)
        is_inside = self._region.contains(columns)
        if is_inside.any():
            values[is_inside] = self._function(take_rows(columns, is_inside))
        return values.reshape(self.line_count, -1, _SCAN_ORDER) @ unit_weights * (upper - lower)


def _compute_line_positions(line_indices: np.ndarray, dimension: int) -> np.ndarray:
    """Return the unit coordinate of each line in `dimension`. The lines form a rank-1 lattice, so no two coincide."""
    multiplier = dimension % (_LINE_COUNT - 1) + 1
    return ((line_indices * multiplier) % _LINE_COUNT + _LINE_OFFSET) / _LINE_COUNT


def _compute_median_error(errors: np.ndarray) -> np.ndarray:
    """Return the lower median over the lines of the finite `abs(errors)`, or 0. `errors` has shape (lines, panels)."""
    sorted_errors = np.sort(np.abs(errors), axis=0)
    median_indices = (np.isfinite(sorted_errors).sum(axis=0) - 1) // 2
    return np.nan_to_num(sorted_errors[median_indices, np.arange(sorted_errors.shape[1])])


def _bisect_panels(lower: np.ndarray, upper: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return the lower and upper limits of all left halves, followed by those of all right halves."""
    midpoints = (lower + upper) / 2
    return np.r_[lower, midpoints], np.r_[midpoints, upper]


def _scan_lines(lines: _ScanLines, edges: np.ndarray, tolerance: float) -> tuple[np.ndarray, np.ndarray]:
    """Bisect the panels of `edges` until each is resolved to the relative `tolerance`.

    Returns:
        The sorted edges of the final panels, and the integrals over them with shape (lines, panels).
    """
    lower, upper = edges[:-1], edges[1:]
    while len(lower) < lines.min_panel_count:
        lower, upper = _bisect_panels(lower, upper)
    coarse_integrals = lines.integrate_panels(lower, upper)

    resolved_starts = []
    resolved_integrals = []
    resolved_total = 0.0
    for bisection in range(_MAX_BISECTIONS):
        panel_count = len(lower)
        lower, upper = _bisect_panels(lower, upper)
        fine_integrals = lines.integrate_panels(lower, upper)
        changes = fine_integrals[:, :panel_count] + fine_integrals[:, panel_count:] - coarse_integrals
        max_error = tolerance * (resolved_total + np.nansum(fine_integrals)) / lines.line_count
        is_unresolved = np.tile(_compute_median_error(changes) > max_error, 2)
        if bisection == _MAX_BISECTIONS - 1 or is_unresolved.sum() >= _MAX_UNRESOLVED_PANELS:
            is_unresolved[:] = False

        resolved_starts.append(lower[~is_unresolved])
        resolved_integrals.append(fine_integrals[:, ~is_unresolved])
        resolved_total += np.nansum(resolved_integrals[-1])
        if not is_unresolved.any():
            break
        lower, upper = lower[is_unresolved], upper[is_unresolved]
        coarse_integrals = fine_integrals[:, is_unresolved]

    starts = np.concatenate(resolved_starts)
    sort_order = np.argsort(starts)
    return np.r_[starts[sort_order], edges[-1]], np.hstack(resolved_integrals)[:, sort_order]


def _find_peak_edges(lines: _ScanLines, edges: np.ndarray, tolerance: float) -> np.ndarray:
    """Return the edges from the fewest bisections of the panels of `edges` with which a Gauss rule matches the scan."""
    scan_edges, scan_integrals = _scan_lines(lines, edges, tolerance)
    mean_line_integral = np.nansum(scan_integrals) / lines.line_count
    max_peak_width = np.diff(edges).min() * (len(edges) - 1) / lines.min_panel_count / _PEAK_WIDTH_RATIO

    # Prefix sums over the scan panels, indexed by scan edge.
    cumulative_integrals = _compute_prefix_sums(np.nan_to_num(scan_integrals))
    cumulative_outside_counts = _compute_prefix_sums(np.isnan(scan_integrals))
    cumulative_peak_counts = np.r_[0, np.cumsum(np.diff(scan_edges) < max_peak_width)]

    peak_edges = [np.empty(0)]
    lower, upper = edges[:-1], edges[1:]
    max_relative_error = max(_MIN_PEAK_ERROR, tolerance)
    while len(lower):
        start = np.searchsorted(scan_edges, lower)
        stop = np.searchsorted(scan_edges, upper)
        leaves_region = cumulative_outside_counts[:, stop] > cumulative_outside_counts[:, start]
        errors = cumulative_integrals[:, stop] - cumulative_integrals[:, start] - lines.integrate_panels(lower, upper)
        median_errors = _compute_median_error(np.where(leaves_region, np.nan, errors))
        is_inaccurate = median_errors > max_relative_error * mean_line_integral
        # If all lines leave the region in a panel, its error is unknown. It is bisected if the scan found a peak in it.
        has_unchecked_peak = leaves_region.all(axis=0) & (cumulative_peak_counts[stop] > cumulative_peak_counts[start])
        needs_bisection = (is_inaccurate | has_unchecked_peak) & (stop - start > 1)

        lower, upper = _bisect_panels(lower[needs_bisection], upper[needs_bisection])
        peak_edges += [lower, upper]
        max_relative_error = tolerance  # a detected peak is resolved to the full accuracy
    return np.unique(np.concatenate(peak_edges))


def _compute_prefix_sums(values: np.ndarray) -> np.ndarray:
    """Return the cumulative sums along each row of `values`, with a leading column of zeros."""
    return np.pad(np.cumsum(values, axis=1), [(0, 0), (1, 0)])
