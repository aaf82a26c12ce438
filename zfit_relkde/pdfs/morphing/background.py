"""Candidates for the background of templates: the part that they have in common, and that does not move."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from ...geometry.region import Region
from ...numerics.piecewise_basis import build_cubic_spline_basis, build_lagrange_basis
from ...numerics.tensor_spline import TensorSpline

_FLANK_LENGTH = 0.25  # relative to the window
_MAX_BRIDGE_RISE = 3  # relative to the larger end; more indicates the flanks of a peak
_MIN_PANEL_WIDTH = 2.5  # in units of the width of a peak's top
_MAX_PANEL_COUNT = 24
_TINY = 1e-300


def compute_levels(values: np.ndarray, volumes: np.ndarray) -> np.ndarray:
    """Return the level of each row of `values` relative to their mean, as a median weighted by `volumes`."""
    ratios = (values + _TINY) / (values.mean(axis=0) + _TINY)
    return np.quantile(ratios, 0.5, axis=1, weights=volumes, method="inverted_cdf")


def compute_envelope(values: np.ndarray, levels: np.ndarray) -> np.ndarray:
    """Return the largest function whose multiples by `levels` lie below `values`, whose first axis is the template."""
    return (values.T / levels).T.min(axis=0)


def interpolate_window(x: np.ndarray, envelope: np.ndarray, window: tuple[float, float]) -> np.ndarray:
    """Return `envelope`, as (points, lines), with its logarithm within `window` interpolated from the flanks."""
    lower, upper = window
    flank = _FLANK_LENGTH * (upper - lower)
    anchors = np.array([lower - flank, lower, upper, upper + flank])
    has_flank = np.repeat([lower - flank / 4 > x[0], upper + flank / 4 < x[-1]], 2)
    rows = np.unique(np.searchsorted(x, anchors[has_flank]).clip(max=len(x) - 1))
    result = envelope.copy()
    is_inside = (x > lower) & (x < upper)
    if not len(rows):
        result[is_inside] = 0
        return result
    unit_x = (x - lower) / (upper - lower)
    logarithms = np.log(np.maximum(envelope[rows], _TINY))
    coefficients = np.linalg.solve(np.vander(unit_x[rows]), logarithms)
    bridge = np.vander(unit_x[is_inside], len(rows)) @ coefficients
    bridge = np.exp(np.minimum(bridge, logarithms.max(axis=0) + np.log(_MAX_BRIDGE_RISE)))
    result[is_inside] = np.minimum(bridge, envelope[is_inside])
    return result


def build_window_basis(x: np.ndarray, window: tuple[float, float], peak_width: float) -> np.ndarray:
    """Return cubic B-splines on `window` and its flanks, as (functions, points). They are constant beyond those.

    They are too wide to describe a peak of `peak_width`, so that a background cannot absorb one.
    """
    flank = _FLANK_LENGTH * (window[1] - window[0])
    lower, upper = max(window[0] - flank, x[0]), min(window[1] + flank, x[-1])
    panel_count = int(np.clip((upper - lower) / (_MIN_PANEL_WIDTH * peak_width), 1, _MAX_PANEL_COUNT))
    basis = build_cubic_spline_basis(np.linspace(lower, upper, panel_count + 1), periodic=False)
    indices, values = basis.evaluate(x)
    functions = np.zeros((basis.size, len(x)))
    functions[indices, np.arange(len(x))] = values
    return functions


def smooth_window(x: np.ndarray, background: np.ndarray, window: tuple[float, float], basis: np.ndarray) -> np.ndarray:
    """Return `background`, with its logarithm within `window` replaced by a fit of `basis`, which has no kinks."""
    lower, upper = window
    distances = np.maximum(lower - x, x - upper) / (_FLANK_LENGTH * (upper - lower))
    blend = np.cos(np.pi / 2 * distances.clip(0, 1)) ** 2 * (distances < 1)
    logarithms = np.log(np.maximum(background, _TINY))
    weights = np.sqrt(blend * background * np.gradient(x))
    coefficients, *_ = np.linalg.lstsq((basis * weights).T, logarithms * weights)
    return np.exp(logarithms + blend * (np.minimum(coefficients @ basis, logarithms.max()) - logarithms))


def build_background_spline(
    region: Region, variable: str, nodes: Sequence[np.ndarray], values: np.ndarray
) -> TensorSpline:
    """Return a positive approximation of `values` at `nodes`: cubic along `variable`, and linear along the others."""
    bases = []
    for index, (axis, x) in enumerate(zip(region.axes, nodes, strict=True)):
        if axis.name == variable:
            bases.append(build_cubic_spline_basis(x, periodic=False))
            # The coefficients are the values at the means of three adjacent knots, which reproduces straight lines.
            centers = np.convolve(np.pad(x, 2, "edge"), np.ones(3) / 3, "valid")
            values = np.apply_along_axis(lambda line: np.interp(centers, x, line), index, values)  # noqa: B023
        else:
            bases.append(build_lagrange_basis(x, np.array([0.0, 1.0])))
    return TensorSpline(region.axes, bases, values.ravel(), np.float64(0))
