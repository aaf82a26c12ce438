"""Normalization of kernel estimates: the base density that they multiply, and the variance of a normalized sum."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from ..numerics.arrays import Array, as_tensor, get_namespace
from ..numerics.floor import DENSITY_FLOOR
from ..utils.lazy_imports import is_tensor


@dataclass(frozen=True, eq=False)
class BaseDensity:
    """The factor of a kernel estimate that is evaluated exactly.

    It is uniform, or an approximation plus a small multiple of the uniform density. Where the approximation vanishes,
    the estimate thus falls back to the one without an approximation, and no event is lost.

    Attributes:
        node_integrals: The node integrals of the factor.
        uniform_integrals: The node integrals of the uniform density.
        uniform_offset: The multiple of the uniform density that is added. None if there is no approximation.
    """

    node_integrals: Array
    uniform_integrals: np.ndarray
    uniform_offset: Array = None

    @classmethod
    def from_integrals(
        cls, uniform_integrals: np.ndarray, approximation_integrals: Array = None, uniform_offset: Array = None
    ) -> BaseDensity:
        """Return the base density. The default `uniform_offset` is `DENSITY_FLOOR` times the approximation's mean."""
        if approximation_integrals is None:
            return cls(uniform_integrals, uniform_integrals)
        if uniform_offset is None:
            xp = get_namespace(approximation_integrals)
            uniform_offset = DENSITY_FLOOR * xp.sum(approximation_integrals) / uniform_integrals.sum()
        uniform = as_tensor(uniform_integrals) if is_tensor(approximation_integrals) else uniform_integrals
        return cls(approximation_integrals + uniform_offset * uniform, uniform_integrals, uniform_offset)

    @property
    def node_means(self) -> Array:
        """The ratio of the factor to the uniform density, averaged around each node."""
        if self.uniform_offset is None:
            return 1.0
        return self.node_integrals * invert_positive(self.uniform_integrals)

    @property
    def integral(self) -> Array:
        """The integral of the factor over the region."""
        return get_namespace(self.node_integrals).sum(self.node_integrals)


def invert_positive(values: np.ndarray) -> np.ndarray:
    """Return 1 / `values` where they are positive, and 0 elsewhere."""
    return 1 / np.where(values > 0, values, np.inf)


def normalize_sum(values: Array) -> Array:
    """Return `values` divided by their sum."""
    return values / get_namespace(values).sum(values)


def compute_normalized_variance(
    numerator_variance: Array, covariance: Array, norm_variance: float, density: Array, norm: float
) -> np.ndarray:
    """Return the variance of f(x) = sum_i w_i k_i(x) / T to first order (the delta method).

    Here T = sum_i w_i c_i, and c_i is the integral of the kernel k_i.

    Args:
        numerator_variance: sum_i w_i^2 k_i(x)^2.
        covariance: sum_i w_i^2 k_i(x) c_i.
        norm_variance: sum_i w_i^2 c_i^2.
        density: f(x).
        norm: T.
    """
    return np.maximum(numerator_variance - 2 * density * covariance + density**2 * norm_variance, 0) / norm**2
