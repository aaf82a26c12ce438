"""A template along lines through its region, from which its tails and its resolution are determined."""

from __future__ import annotations

import functools
from collections.abc import Mapping

import numpy as np

from ...geometry.region import Region
from ...integration.quadrature import concatenate_rules
from ...numerics.arrays import Array, Columns, get_backend, take_rows
from ...numerics.functions import Function
from ...numerics.grid import Axis
from ...numerics.knots import LineScan
from ...numerics.tails import Extrapolated, Tail, TailOptions, select_tail
from ...numerics.tensor_spline import wrap_periodic
from ..unnormalized.base import UnnormalizedDensity

type Tails = Mapping[str, tuple[Tail, Tail]]
"""The lower and the upper tail of each variable along which a template is extrapolated."""

_LINE_COUNT = 48
_LINE_SET_COUNT = 40  # one for each round of a refinement
_MAX_CANDIDATE_NODES = 100_000

# Factors on the tolerance: beyond a constraint, and for each range length beyond the limits.
_EXTERIOR_TOLERANCE_FACTOR = 30
_PADDING_TOLERANCE_FACTOR = 100

_SPREAD_LEVELS = (0.01, 0.99)
_TAIL_TOLERANCE_IF_ESTIMATED = 0.05
_TAIL_TOLERANCE_IF_EXACT = 1e-3
# The longest window of an exact tail, relative to the spread. A parameter could move a peak onto a distant probe point.
_MAX_WINDOW_IF_CONSTANT = 1 / 16
_MAX_WINDOW_WITH_PARAMETERS = 1 / 1024
# The window on a table with enough panels spans several, because their values are noisy.
_MIN_TABLE_PANEL_COUNT = 32
_MIN_WINDOW_PANEL_COUNT = 8

_MIN_RELATIVE_SPACING = 1e-9  # of the range
_MIN_SPACING_IN_ULPS = 1e4

_MIN_STEP_HEIGHT = 5e-3  # relative to the value at a typical event, or to the local value if that is larger
_MIN_STEP_SCAN_POINT_COUNT = 1024
_STEP_SCAN_MARGIN = 1000  # in smallest spacings from each limit, at which a function may be singular
_STEP_SUBDIVISION_COUNT = 4


def get_min_spacing(axis: Axis) -> float:
    """Return the length along `axis` below which no structure is resolved."""
    resolution = np.spacing(max(abs(axis.lower), abs(axis.upper)))
    return max(_MIN_RELATIVE_SPACING * (axis.upper - axis.lower), _MIN_SPACING_IN_ULPS * resolution)


def replace_invalid_values(values: Array) -> Array:
    """Return `values` with 0 in place of those that are not finite, as a formula's may be outside its region."""
    return get_backend(values).where(values < np.float64(np.inf), values, np.float64(0))


class TemplateProbe:
    """The current values of `function`, a form of `density`, on lines through its bulk and through all of `region`."""

    def __init__(self, density: UnnormalizedDensity, function: Function, region: Region) -> None:
        self.mesh = density.mesh
        self.region = region
        self._density = density
        self._function = function

    @functools.cached_property
    def _points(self) -> Columns:
        """One point on each line. They are drawn alternately from the density and uniformly."""
        rule = concatenate_rules(self.mesh.iter_rules(self.region, _MAX_CANDIDATE_NODES))
        rng = np.random.default_rng(0)
        count = _LINE_COUNT * _LINE_SET_COUNT // 2
        probabilities = rule.weights * self._density.evaluate_numpy(rule.columns).clip(0), rule.weights
        rows = np.column_stack([rng.choice(len(rule), count, p=p / p.sum()) for p in probabilities])
        return take_rows(rule.columns, rows.ravel())

    def _build_lines(self, name: str, x: np.ndarray, line_set: int) -> Columns:
        """Return the points with the coordinates `x` along `name` on each line, ordered by `x`."""
        if len(self.region.axes) == 1:
            return {name: x}
        start = line_set % _LINE_SET_COUNT * _LINE_COUNT
        points = take_rows(self._points, slice(start, start + _LINE_COUNT))
        return {key: np.tile(column, len(x)) for key, column in points.items()} | {name: np.repeat(x, _LINE_COUNT)}

    def _evaluate_profile(self, name: str, x: np.ndarray) -> np.ndarray:
        """Return the mean over the lines at the coordinates `x` along `name`."""
        return np.reshape(self._function(self._build_lines(name, x, 0)), (len(x), -1)).mean(axis=1)

    def select_tails(self, name: str, is_estimated: bool) -> tuple[Tail, Tail]:
        """Return the lower and the upper tail of the variable `name`."""
        lower, upper = self.region.bounds[name]
        edges = self.mesh.clip_to_region(self.region).edges[name]
        profile = functools.partial(self._evaluate_profile, name)
        cumulative = np.r_[0, np.cumsum(profile((edges[1:] + edges[:-1]) / 2) * np.diff(edges))]
        spread = np.ptp(np.interp(np.multiply(_SPREAD_LEVELS, cumulative[-1]), cumulative, edges))

        is_table = (is_estimated or self.mesh.order <= 2) and len(edges) > _MIN_TABLE_PANEL_COUNT
        min_windows = (
            np.abs(edges[[_MIN_WINDOW_PANEL_COUNT, -1 - _MIN_WINDOW_PANEL_COUNT]] - (lower, upper))
            if is_table
            else (0, 0)
        )
        tolerance = _TAIL_TOLERANCE_IF_ESTIMATED if is_estimated else _TAIL_TOLERANCE_IF_EXACT
        if is_estimated:
            max_window = np.inf
        else:
            max_window = spread * (
                _MAX_WINDOW_IF_CONSTANT if self._density.is_constant else _MAX_WINDOW_WITH_PARAMETERS
            )
        return (
            select_tail(profile, lower, upper, TailOptions(spread, min_windows[0], max_window, tolerance)),
            select_tail(profile, upper, lower, TailOptions(spread, min_windows[1], max_window, tolerance)),
        )

    def scan_axis(self, name: str, tails: Tails) -> LineScan:
        """Return the lines along the variable `name`, extrapolated by any of `tails` for that variable."""
        axis = self.region.get_axis(name)
        function = Extrapolated(self._function, {name: tails[name]} if name in tails else {})

        def evaluate(x: np.ndarray, line_set: int) -> tuple[np.ndarray, np.ndarray]:
            x = wrap_periodic(x, axis)
            values = np.reshape(function(self._build_lines(name, x, line_set)), (len(x), -1))
            clipped = x.clip(axis.lower, axis.upper)
            is_inside = self.region.contains(self._build_lines(name, clipped, line_set)).reshape(values.shape)
            padding_factors = 1 + _PADDING_TOLERANCE_FACTOR * np.abs(x - clipped) / (axis.upper - axis.lower)
            return values.clip(0), np.where(is_inside, 1, _EXTERIOR_TOLERANCE_FACTOR) * padding_factors[:, None]

        return LineScan(evaluate, self.mesh.clip_to_region(self.region).edges[name])

    def find_step(self, name: str) -> float | None:
        """Return the position of a discontinuity along the variable `name`, or None if the lines cross none.

        Each interval over which the function changes by a step's height is subdivided, until only steps remain.
        """
        axis = self.region.get_axis(name)
        spacing = get_min_spacing(axis)

        def evaluate(points: Columns, x: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
            """Return the values and the mask of the region at `x`, which has one row for each of `points`."""
            columns = {key: np.repeat(column, x.shape[1]) for key, column in points.items()}
            columns[name] = wrap_periodic(x.ravel(), axis)
            return np.reshape(self._function(columns), x.shape), self.region.contains(columns).reshape(x.shape)

        scan = self._select_step_scan(axis)
        points = self._build_lines(name, scan[:1], 0)
        x = np.tile(scan, (len(points[name]), 1))
        values, is_inside = evaluate(points, x)
        contents = values * is_inside * np.gradient(scan)
        typical_value = np.sum(values * (contents / (contents.sum() + np.finfo(float).tiny)))
        while True:
            scales = np.maximum(np.minimum(values[:, 1:], values[:, :-1]), typical_value)
            is_steep = (np.abs(np.diff(values)) > _MIN_STEP_HEIGHT * scales) & (is_inside[:, 1:] | is_inside[:, :-1])
            rows, intervals = np.nonzero(is_steep)
            if not len(rows):
                return None
            lower, upper = x[rows, intervals], x[rows, intervals + 1]
            if np.min(upper - lower) < spacing:
                return float(lower[np.argmin(upper - lower)])
            points = take_rows(points, rows)
            x = np.linspace(lower, upper, _STEP_SUBDIVISION_COUNT + 1, axis=1)
            values, is_inside = evaluate(points, x)

    def _select_step_scan(self, axis: Axis) -> np.ndarray:
        """Return increasing points along `axis` that resolve the function. They cross the limit of a periodic axis."""
        edges = self.mesh.clip_to_region(self.region).edges[axis.name]
        indices = np.linspace(0, len(edges) - 1, max(len(edges), _MIN_STEP_SCAN_POINT_COUNT))
        margin = _STEP_SCAN_MARGIN * get_min_spacing(axis)
        x = np.unique(np.interp(indices, np.arange(len(edges)), edges).clip(axis.lower + margin, axis.upper - margin))
        return np.r_[x, axis.upper + margin] if axis.periodic else x
