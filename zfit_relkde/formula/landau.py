"""The Landau density, tabulated from its integral representations so that TensorFlow can differentiate it."""

from __future__ import annotations

import functools

import numpy as np

from ..numerics.arrays import Array, get_namespace

# The table is uniform in arcsinh(x). Below its range the density underflows, and above it is 1 / x^2 to within 1e-7.
_ARCSINH_START = np.float64(-2.75)
_ARCSINH_STOP = np.float64(21.0)
_SEGMENT_COUNT = 1024
_QUADRATURE_ORDER = 400


def evaluate_standard_landau(x: Array) -> Array:
    """Return the Landau density of location 0 and width 1 at `x`."""
    xp = get_namespace(x)
    x = xp.maximum(x, np.sinh(_ARCSINH_START))
    position = (xp.arcsinh(x) - _ARCSINH_START) * (_SEGMENT_COUNT / (_ARCSINH_STOP - _ARCSINH_START))
    clipped_position = xp.minimum(position, np.float64(_SEGMENT_COUNT))
    segment = xp.clip(xp.asarray(xp.floor(clipped_position), dtype=np.int64), 0, _SEGMENT_COUNT - 1)
    offset = clipped_position - xp.asarray(segment, dtype=np.float64)
    spline_value = np.float64(0)
    for coefficients in _compute_spline_coefficients():
        spline_value = spline_value * offset + xp.take(coefficients, segment)
    tail_decay = (position - clipped_position) * (2 * (_ARCSINH_STOP - _ARCSINH_START) / _SEGMENT_COUNT)
    return xp.exp(spline_value - tail_decay - xp.exp(-1 - x))


@functools.cache
def _compute_spline_coefficients() -> np.ndarray:
    """Return the coefficients, as (4, segments), of a cubic spline for log(p(x)) + exp(-1 - x).

    Unlike log(p), that function varies slowly in both tails.
    """
    from scipy.interpolate import CubicSpline

    x = np.sinh(np.linspace(_ARCSINH_START, _ARCSINH_STOP, _SEGMENT_COUNT + 1))
    nodes, weights = np.polynomial.legendre.leggauss(_QUADRATURE_ORDER)
    peak_values = _integrate_peak(x[x < 1, None], nodes, weights)
    tail_values = _integrate_tail(x[x >= 1, None], nodes, weights)
    return CubicSpline(np.arange(_SEGMENT_COUNT + 1), np.log(np.r_[peak_values, tail_values])).c


def _integrate_peak(x: np.ndarray, nodes: np.ndarray, weights: np.ndarray) -> np.ndarray:
    """Return p(x) exp(exp(-1 - x)) for `x` of shape (points, 1), along the path of steepest descent.

    p = 1/pi int_0^pi u exp(-u) da, with u = a / sin(a) exp(-a cot(a) - x).
    """
    angle = np.pi * (nodes + 1) / 2
    log_u = np.minimum(np.log(angle / np.sin(angle)) - angle / np.tan(angle) - x, 50)  # the bound avoids overflow
    return np.exp(log_u - np.exp(log_u) + np.exp(-1 - x)) @ weights / 2


def _integrate_tail(x: np.ndarray, nodes: np.ndarray, weights: np.ndarray) -> np.ndarray:
    """Return p(x) exp(exp(-1 - x)) for `x` of shape (points, 1), by Landau's form, which does not oscillate there.

    p = 1/pi int_0^inf exp(-t log(t) - x t) sin(pi t) dt, integrated in log(x t) from -18 to 4.
    """
    t = np.exp(11 * nodes - 7) / x
    return (np.exp(np.exp(-1 - x) - t * (np.log(t) + x)) * np.sin(np.pi * t) * t) @ weights * 11 / np.pi
