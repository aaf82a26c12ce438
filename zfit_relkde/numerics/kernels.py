"""Radial kernels."""

from __future__ import annotations

import math
from abc import ABC, abstractmethod
from dataclasses import dataclass
from typing import ClassVar

from .arrays import Array, get_namespace


def compute_ball_volume(ndim: int) -> float:
    """Return the volume of the unit ball in `ndim` dimensions."""
    return math.pi ** (ndim / 2) / math.gamma(ndim / 2 + 1)


@dataclass(frozen=True)
class Kernel(ABC):
    """A function of the squared distance in units of the bandwidth."""

    name: ClassVar[str]
    support_radius: ClassVar[float]
    """The distance, in bandwidths, beyond which the kernel is zero or negligible."""

    @abstractmethod
    def evaluate_profile(self, squared_distance: Array, kink_width: Array) -> Array:
        """Return the kernel, scaled to 1 at its center. A kink is smoothed over `kink_width` in `squared_distance`."""

    @abstractmethod
    def get_variance(self, ndim: int) -> float:
        """Return the variance along one axis at bandwidth 1."""

    @abstractmethod
    def get_volume(self, ndim: int) -> float:
        """Return the integral of the profile at bandwidth 1."""

    def get_half_width(self, ndim: int) -> float:
        """Return the half-width of the Epanechnikov kernel that has the variance of this kernel at bandwidth 1."""
        return math.sqrt(self.get_variance(ndim) * (ndim + 4))


class Epanechnikov(Kernel):
    """The kernel max(1 - r^2, 0). Its bandwidth is the radius of its support."""

    name = "epanechnikov"
    support_radius = 1.0

    def evaluate_profile(self, squared_distance: Array, kink_width: Array) -> Array:
        xp = get_namespace(squared_distance, kink_width)
        parabola = 1 - squared_distance
        return xp.maximum(parabola, 0.0) + xp.maximum(kink_width - xp.abs(parabola), 0.0) ** 2 / (4 * kink_width)

    def get_variance(self, ndim: int) -> float:
        return 1 / (ndim + 4)

    def get_volume(self, ndim: int) -> float:
        return compute_ball_volume(ndim) * 2 / (ndim + 2)


class Gaussian(Kernel):
    """The kernel exp(-r^2 / 2). Its bandwidth is its standard deviation."""

    name = "gaussian"
    support_radius = 6.0

    def evaluate_profile(self, squared_distance: Array, kink_width: Array) -> Array:
        return get_namespace(squared_distance).exp(-0.5 * squared_distance)

    def get_variance(self, ndim: int) -> float:
        return 1.0

    def get_volume(self, ndim: int) -> float:
        return (2 * math.pi) ** (ndim / 2)


_KERNELS = {kernel.name: kernel for kernel in (Epanechnikov(), Gaussian())}


def get_kernel(name: str) -> Kernel:
    """Return the kernel for the user's argument `kernel=name`."""
    if not isinstance(name, str) or name not in _KERNELS:
        raise ValueError(f"Unknown kernel {name!r}; choose one of {list(_KERNELS)}. zfit's KDEs use 'gaussian'.")
    return _KERNELS[name]
