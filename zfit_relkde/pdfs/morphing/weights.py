"""The weights of templates as functions of an interpolation parameter, and floors that keep a weighted sum positive."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import tensorflow as tf

from ...numerics.arrays import Array, gather_along_axis, get_backend, unstack_rows
from ...numerics.piecewise_basis import evaluate_polynomials

_FLOOR_SHARPNESS = 10
_TINY = np.float64(1e-300)


class Weights(NamedTuple):
    """The weight of each template: in a natural cubic spline, and in a smooth mixture of the two nearest ones."""

    spline: Array
    mixture: Array


class TemplateWeights:
    """The weights of the templates at `knots`. Beyond those, the spline is linear and the mixture constant."""

    def __init__(self, knots: Sequence[float]) -> None:
        from scipy.interpolate import CubicSpline

        self._knots = np.array(knots)
        self._origins = np.r_[knots[0], knots]
        identity = np.eye(len(knots))
        spline = CubicSpline(knots, identity, bc_type="natural")
        changes = np.diff(identity, axis=0)
        lengths = np.diff(knots)[:, None]
        # As (powers, intervals, kind of weight, templates). The first and the last interval are unbounded.
        self._polynomials = np.zeros((4, len(knots) + 1, 2, len(knots)))
        self._polynomials[0] = np.r_[identity[:1], identity][:, None]
        self._polynomials[1, [0, -1], 0] = spline(self._knots[[0, -1]], 1)
        self._polynomials[:, 1:-1, 0] = spline.c[::-1]
        self._polynomials[2:, 1:-1, 1] = 3 * changes / lengths**2, -2 * changes / lengths**3

    def __call__(self, value: Array) -> Weights:
        if tf.is_tensor(value):
            interval = tf.searchsorted(self._knots, tf.reshape(value, [1]))[0]
        else:
            interval = self._knots.searchsorted(value)
        offset = value - gather_along_axis(self._origins, interval, 0)
        return Weights(*unstack_rows(evaluate_polynomials(gather_along_axis(self._polynomials, interval, 1), offset)))


def apply_soft_minimum(value: Array, minimum: Array) -> Array:
    """Return a smooth maximum of `value` and `minimum`, which equals `value` from a few times `minimum` on."""
    excess = _FLOOR_SHARPNESS * (value / minimum - 1)
    soft_excess = tf.math.softplus(excess) if tf.is_tensor(excess) else np.logaddexp(0, excess)
    return minimum + minimum * soft_excess / _FLOOR_SHARPNESS


def make_positive(values: Array, scale: Array) -> Array:
    """Return a smooth maximum of `values` and 0, which differs from it by at most `scale` / 2."""
    backend = get_backend(values, scale)
    root = backend.sqrt(values * values + scale * scale + _TINY)
    # This is (values + root) / 2. The second form avoids cancellation for negative values.
    return backend.where(values > 0, values + root, (scale * scale + _TINY) / (root + backend.abs(values))) / 2
