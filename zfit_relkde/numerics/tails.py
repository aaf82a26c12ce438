"""Extrapolation of a non-negative function beyond the range of a variable, along the trend of its tail.

The logarithm is continued as the parabola through three probe points inside the range, which is exact for flat,
exponential and Gaussian tails. A convex tail levels off, and a rising one saturates. A pile-up at the limit is no
trend: the probe points then lie behind it.
"""

from __future__ import annotations

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from ..utils.lazy_imports import is_tensor, tf
from .arrays import Array, Columns, concatenate_arrays, gather_along_axis, get_backend, get_length, sum_by_index
from .functions import Function

_TINY = np.float64(1e-300)
_MAX_LOG_RISE = np.float64(2.5)
_MIN_CURVATURE_DIVISOR = np.float64(1e-12)
_RELATIVE_SCALES = 0.5 ** np.arange(0, 24, 0.5)  # the candidate lengths, in units of the range
_UNIT_POINTS = np.linspace(0, 1, 17)
_LIMIT_MARGIN = 1e-13  # relative; a function may be singular at the limit itself

# A pile-up is a maximum at the limit that falls to a plateau. The differences are in the logarithm.
_MIN_PILE_UP_DROP = 0.25
_MAX_PILE_UP_DROP = 70.0  # beyond it, the plateau is that of an underflow
_MAX_PILE_UP_RISE = 0.02
_MAX_PLATEAU_CHANGE = 1 / 8  # relative to the drop
# Its largest widths, relative to the function's spread. Only a concave one, as a kernel makes it, may be wide.
_MAX_PILE_UP_WIDTH = 1 / 25
_MAX_CONCAVE_PILE_UP_WIDTH = 1 / 4
_MAX_CONCAVE_INITIAL_DROP = 1 / 3  # over the first quarter of the width, relative to the drop


class Tail(NamedTuple):
    """The probe points lie at `anchor + window * (0, 1/2, 1)`. `window` is negative at an upper `limit`."""

    limit: float
    anchor: float
    window: float

    @property
    def probes(self) -> np.ndarray:
        return self.anchor + self.window * np.array([0, 0.5, 1])

    def compute_distances(self, x: np.ndarray) -> np.ndarray:
        """Return the distances of `x` outwards from `anchor`, in units of `window`."""
        return (self.anchor - x) / self.window


class TailOptions(NamedTuple):
    """How to select the probe points.

    Attributes:
        spread: The length of the interval that holds the bulk of the function.
        min_window, max_window: The limits on the distance between the first and the last probe point.
        tolerance: The largest deviation of the logarithm from the parabola between the probe points.
    """

    spread: float
    min_window: float
    max_window: float
    tolerance: float


def select_tail(
    profile: Callable[[np.ndarray], np.ndarray], limit: float, opposite_limit: float, options: TailOptions
) -> Tail:
    """Return the probe points with which to continue `profile`, a function of one variable, beyond `limit`."""
    direction = np.sign(opposite_limit - limit)
    length = abs(opposite_limit - limit)
    margin = _LIMIT_MARGIN * max(length, abs(limit))

    def evaluate_logarithm(distances: np.ndarray) -> np.ndarray:
        x = limit + direction * distances.clip(margin, length - margin)
        return np.log(np.maximum(profile(x.ravel()), _TINY)).reshape(distances.shape)

    offset = max(_measure_pile_up(evaluate_logarithm, length, options.spread), margin)
    window = _select_window(lambda distances: evaluate_logarithm(offset + distances), length - offset - margin, options)
    return Tail(limit, limit + direction * offset, direction * window)


def _measure_pile_up(evaluate_logarithm: Callable[[np.ndarray], np.ndarray], length: float, spread: float) -> float:
    """Return the distance from the limit that clears a pile-up, or 0 if there is none."""
    widths = length * _RELATIVE_SCALES
    logarithms = evaluate_logarithm(np.outer(widths, np.r_[_UNIT_POINTS, 1.5, 2]))
    drops = logarithms[:, :1] - logarithms
    total_drops = drops[:, len(_UNIT_POINTS) - 1]
    # The points of the smaller widths count too, because a narrow peak can lie between those of a large one.
    is_maximum = np.minimum.accumulate(drops.min(axis=1)[::-1])[::-1] >= -_MAX_PILE_UP_RISE
    has_plateau = np.ptp(drops[:, -3:], axis=1) < _MAX_PLATEAU_CHANGE * total_drops
    is_concave = drops[:, len(_UNIT_POINTS) // 4] < _MAX_CONCAVE_INITIAL_DROP * total_drops
    is_narrow = widths <= spread * np.where(is_concave, _MAX_CONCAVE_PILE_UP_WIDTH, _MAX_PILE_UP_WIDTH)
    is_significant = (total_drops > _MIN_PILE_UP_DROP) & (total_drops < _MAX_PILE_UP_DROP)
    return widths[is_maximum & has_plateau & is_narrow & is_significant].max(initial=0)


def _select_window(
    evaluate_logarithm: Callable[[np.ndarray], np.ndarray], length: float, options: TailOptions
) -> float:
    """Return the longest window in which the logarithm is a parabola, or else the shortest that `options` allow."""
    windows = np.minimum(
        np.maximum(np.minimum(length * _RELATIVE_SCALES, options.max_window), options.min_window), length
    )
    logarithms = evaluate_logarithm(np.outer(windows, _UNIT_POINTS))
    rises = logarithms - logarithms[:, :1]
    slopes, curvatures = _fit_parabola(rises[:, [len(_UNIT_POINTS) // 2]], rises[:, [-1]])
    deviations = np.abs(rises - _UNIT_POINTS * (slopes + curvatures * _UNIT_POINTS)).max(axis=1)
    return windows[deviations <= options.tolerance].max(initial=windows.min())


def _fit_parabola(middle: Array, last: Array) -> tuple[Array, Array]:
    """Return a and b such that a u + b u^2 equals `middle` at u = 1/2, and `last` at u = 1."""
    return 4 * middle - last, 2 * last - 4 * middle


def compute_log_tail_factor(first: Array, middle: Array, last: Array, distances: Array) -> Array:
    """Return the logarithm of the function at `distances`, relative to `first`, from its values at the probe points."""
    backend = get_backend(first, distances)
    log_first = _compute_logarithm(first)
    slope, curvature = _fit_parabola(_compute_logarithm(middle) - log_first, _compute_logarithm(last) - log_first)
    convexity = backend.maximum(curvature, np.float64(0))
    steepness = backend.abs(slope) + _MIN_CURVATURE_DIVISOR
    damped_curvature = curvature * steepness / (steepness + convexity * distances)
    trend = distances * (damped_curvature * distances - slope)
    relative_rise = backend.maximum(trend, np.float64(0)) / _MAX_LOG_RISE
    return trend / (1 + backend.square(backend.square(backend.square(relative_rise)))) ** np.float64(1 / 8)


def _compute_logarithm(values: Array) -> Array:
    if not is_tensor(values):
        return np.log(np.maximum(values, _TINY))
    # The division keeps the second derivatives finite where the values are tiny.
    values = tf.maximum(values, _TINY)
    scale = tf.stop_gradient(values)
    return tf.math.log(values / scale) + tf.math.log(scale)


def map_to_anchors(x: Array, lower: Tail, upper: Tail) -> Array:
    """Return `x`, with each point outside the range replaced by the anchor of its tail."""
    where = get_backend(x).where
    x = where(x > np.float64(upper.limit), np.float64(upper.anchor), x)
    return where(x < np.float64(lower.limit), np.float64(lower.anchor), x)


@dataclass(frozen=True, eq=False)
class Extrapolated:
    """`function`, continued along the lower and the upper one of `tails` in each of their variables."""

    function: Function
    tails: Mapping[str, tuple[Tail, Tail]]

    def __call__(self, columns: Columns) -> Array:
        if not self.tails:
            return self.function(columns)
        anchored = {**columns, **{name: map_to_anchors(columns[name], *tails) for name, tails in self.tails.items()}}

        # One call evaluates all points, and then the further probe points of those that lie outside.
        probes = [self._build_probes(name, columns[name], anchored) for name in self.tails]
        batches = [anchored, *(batch for _, _, probe_batches in probes for batch in probe_batches)]
        values = self.function({name: concatenate_arrays([batch[name] for batch in batches]) for name in anchored})
        point_count = start = get_length(next(iter(anchored.values())))
        result = values[:point_count]
        for rows, distances, _ in probes:
            row_count = get_length(rows)
            middle = values[start : start + row_count]
            last = values[start + row_count : start + 2 * row_count]
            start += 2 * row_count
            log_factors = compute_log_tail_factor(gather_along_axis(values, rows, 0), middle, last, distances)
            result = result * get_backend(values).exp(sum_by_index(log_factors, rows, point_count))
        return result

    def _build_probes(self, name: str, x: Array, anchored: Columns) -> tuple[Array, Array, list[Columns]]:
        """Return the rows at which `x` is out of range, their distances, and their middle and last probe points."""
        lower, upper = self.tails[name]
        is_outside = (x < np.float64(lower.limit)) | (x > np.float64(upper.limit))
        rows = tf.where(is_outside)[:, 0] if is_tensor(x) else np.flatnonzero(is_outside)
        points = {key: gather_along_axis(column, rows, 0) for key, column in anchored.items()}
        x = gather_along_axis(x, rows, 0)
        windows = get_backend(x).where(x < np.float64(lower.limit), np.float64(lower.window), np.float64(upper.window))
        batches: list[Columns] = [
            {**points, name: points[name] + windows / 2},
            {**points, name: points[name] + windows},
        ]
        return rows, (points[name] - x) / windows, batches
