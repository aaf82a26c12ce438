"""Increasing maps from a user's variable to the variable in which grids and kernels are uniform."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, field
from functools import cached_property
from typing import Protocol

import numpy as np

from ..utils.lazy_imports import is_tensor, tf
from .arrays import Array, as_tensor, get_namespace

_KNOT_COUNT = 4097
_ROUND_TRIP_TOLERANCE = 1e-6  # relative to the range
_MIN_RELATIVE_DERIVATIVE = 1e-12
_NEWTON_ITERATIONS = 8


class Transform(Protocol):
    """An increasing map t = forward(x), with its derivative dt/dx. Only `inverse` is limited to NumPy arrays."""

    def forward(self, x: Array) -> Array: ...

    def derivative(self, x: Array) -> Array: ...

    def inverse(self, t: np.ndarray) -> np.ndarray: ...


@dataclass(frozen=True)
class Identity:
    def forward(self, x: Array) -> Array:
        return x

    def derivative(self, x: Array) -> Array:
        return get_namespace(x).ones_like(x)

    def inverse(self, t: np.ndarray) -> np.ndarray:
        return t


@dataclass(frozen=True)
class Logarithm:
    def forward(self, x: Array) -> Array:
        return get_namespace(x).log(x)

    def derivative(self, x: Array) -> Array:
        return 1 / x

    def inverse(self, t: np.ndarray) -> np.ndarray:
        return np.exp(t)


@dataclass(frozen=True)
class SplineTransform:
    """The monotone cubic spline that maps its knots to evenly spaced values from `start` to `stop`.

    It replaces a user's transform, because it is differentiable whichever library the user's functions call. The knots
    are held as bytes, so that transforms are hashable and compare by value.
    """

    start: float
    stop: float
    knot_bytes: bytes = field(repr=False)

    @classmethod
    def from_functions(
        cls, forward: Callable[[Array], Array], inverse: Callable[[Array], Array], lower: float, upper: float
    ) -> SplineTransform:
        """Return the spline of `forward` on [`lower`, `upper`]. Raise unless it is monotone, with this `inverse`."""
        with np.errstate(all="ignore"):
            start, stop = np.asarray(forward(np.array([lower, upper])), float)
            if not np.isfinite([start, stop]).all() or start == stop:
                raise ValueError(f"The transform must map [{lower}, {upper}] to a finite range, not [{start}, {stop}].")
            knot_images = np.linspace(start, stop, _KNOT_COUNT)
            knots = np.array(inverse(knot_images), float)
            round_trip = np.asarray(forward(knots[1:-1]), float)
        is_inverse = np.allclose(round_trip, knot_images[1:-1], rtol=0, atol=_ROUND_TRIP_TOLERANCE * abs(stop - start))
        limits_match = np.allclose(knots[[0, -1]], [lower, upper], rtol=0, atol=_ROUND_TRIP_TOLERANCE * (upper - lower))
        knots[[0, -1]] = lower, upper
        if not (is_inverse and limits_match and np.all(np.diff(knots) > 0)):
            raise ValueError(f"The transform must be a monotone function on [{lower}, {upper}] and its inverse.")
        # Kernels are even functions, so a decreasing transform can be negated.
        sign = np.sign(stop - start)
        return cls.from_knots(float(sign * start), float(sign * stop), knots)

    @classmethod
    def from_knots(cls, start: float, stop: float, knots: np.ndarray) -> SplineTransform:
        return cls(start, stop, knots.tobytes())

    @cached_property
    def knots(self) -> np.ndarray:
        return np.frombuffer(self.knot_bytes).copy()

    def forward(self, x: Array) -> Array:
        knot, cubic, quadratic, linear, constant = self._gather_segments(x)
        offset = x - knot
        return constant + offset * (linear + offset * (quadratic + offset * cubic))

    def derivative(self, x: Array) -> Array:
        knot, cubic, quadratic, linear, _ = self._gather_segments(x)
        offset = x - knot
        # The spline's derivative can vanish at an end of the range.
        min_derivative = _MIN_RELATIVE_DERIVATIVE * (self.stop - self.start) / np.ptp(self.knots)
        return get_namespace(x).maximum(linear + offset * (2 * quadratic + 3 * offset * cubic), min_derivative)

    def inverse(self, t: np.ndarray) -> np.ndarray:
        segment = np.searchsorted(self._knot_images[1:-1], t)
        x = np.interp(t, self._knot_images, self.knots)
        for _ in range(_NEWTON_ITERATIONS):
            step = (self.forward(x) - t) / self.derivative(x)
            x = np.clip(x - step, self.knots[segment], self.knots[segment + 1])
        return x

    @cached_property
    def _knot_images(self) -> np.ndarray:
        return np.linspace(self.start, self.stop, len(self.knots))

    @cached_property
    def _segments(self) -> np.ndarray:
        """Each segment's left knot and its coefficients in descending powers, as (5, segments)."""
        from scipy.interpolate import PchipInterpolator

        return np.vstack([self.knots[:-1], PchipInterpolator(self.knots, self._knot_images).c])

    def _gather_segments(self, x: Array) -> Array:
        """Return the column of `_segments` for each of `x`, as (5, points)."""
        if not is_tensor(x):
            return self._segments[:, np.searchsorted(self.knots[1:-1], x)]
        return tf.unstack(tf.gather(as_tensor(self._segments), tf.searchsorted(self.knots[1:-1], x), axis=1))


class PiecewiseLinear(SplineTransform):
    """The piecewise linear function that maps its knots to evenly spaced values from `start` to `stop`."""

    @cached_property
    def _segments(self) -> np.ndarray:
        slopes = np.diff(self._knot_images) / np.diff(self.knots)
        zeros = 0 * slopes
        return np.vstack([self.knots[:-1], zeros, zeros, slopes, self._knot_images[:-1]])


@dataclass(frozen=True)
class Warp:
    """The user's transform `inner`, followed by `spacing`, which concentrates grid nodes where a sample needs them."""

    inner: Transform
    spacing: SplineTransform

    def forward(self, x: Array) -> Array:
        return self.spacing.forward(self.inner.forward(x))

    def derivative(self, x: Array) -> Array:
        return self.spacing.derivative(self.inner.forward(x)) * self.inner.derivative(x)

    def inverse(self, t: np.ndarray) -> np.ndarray:
        return self.inner.inverse(self.spacing.inverse(t))
