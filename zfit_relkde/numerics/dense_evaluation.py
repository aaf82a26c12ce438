"""Evaluation of an expensive function of one variable at many points, by checked Chebyshev interpolation."""

from __future__ import annotations

from collections.abc import Callable

import numpy as np
from numpy.polynomial import chebyshev

_NODES = chebyshev.chebpts2(16)
_VALUES_TO_COEFFICIENTS = np.linalg.inv(chebyshev.chebvander(_NODES, len(_NODES) - 1)).T
_CHECKED_COEFFICIENT_COUNT = 3
_TOLERANCE = 1e-11  # relative to the smallest value in a segment
_MIN_SEGMENT_LENGTH = 4 * len(_NODES)  # in points, so that rejected interpolants add at most half of the direct cost


def evaluate_sorted_points(
    function: Callable[[np.ndarray], np.ndarray], x: np.ndarray, edges: np.ndarray
) -> np.ndarray:
    """Return the non-negative `function` at the increasing `x`. The panels between `edges` must resolve it.

    The points of a panel are interpolated if the Chebyshev series converges, and are otherwise split into two segments.
    Those of short segments are evaluated directly.
    """
    result = np.full(len(x), np.nan)
    boundaries = np.unique(np.r_[0, np.searchsorted(x, edges), len(x)])
    segments = np.c_[boundaries[:-1], boundaries[1:]]
    while len(segments := segments[np.diff(segments).ravel() >= _MIN_SEGMENT_LENGTH]):
        lower, upper = x[segments[:, :1]], x[segments[:, 1:] - 1]
        nodes = (lower + (upper - lower) * (_NODES + 1) / 2).clip(lower, upper)
        values = function(nodes.ravel()).reshape(nodes.shape)
        coefficients = values @ _VALUES_TO_COEFFICIENTS
        errors = np.abs(coefficients[:, -_CHECKED_COEFFICIENT_COUNT:]).max(axis=1)
        has_converged = errors < _TOLERANCE * values.min(axis=1)
        for (start, stop), series in zip(segments[has_converged], coefficients[has_converged], strict=True):
            result[start:stop] = chebyshev.Chebyshev(series, x[[start, stop - 1]])(x[start:stop])
        starts, stops = segments[~has_converged].T
        middles = (starts + stops) // 2
        segments = np.c_[np.r_[starts, middles], np.r_[middles, stops]]
    if len(rows := np.flatnonzero(np.isnan(result))):
        result[rows] = function(x[rows])
    return result
