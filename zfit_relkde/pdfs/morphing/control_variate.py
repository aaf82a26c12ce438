"""Integrals of a function that is close to a linear combination of templates, whose own integrals are known.

Only the small difference needs a quadrature, which therefore converges even if the templates are rough.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np
import tensorflow as tf

from ...geometry.region import Region
from ...integration.mesh import Mesh, compute_volume
from ...integration.quasi_monte_carlo import merge_meshes
from ...numerics.arrays import Array, Columns
from ..unnormalized.base import UnnormalizedDensity


@dataclass(frozen=True, eq=False)
class NearlyLinear:
    """A function of `templates` on `region`, whose integral is about 1.

    Attributes:
        evaluate_with_linear_part: Returns the function's values, and those of the linear combination.
        integrate_linear_part: Returns the integral of the linear combination over a part of `region`.
    """

    evaluate_with_linear_part: Callable[[Columns], tuple[Array, Array]]
    integrate_linear_part: Callable[[Region], Array]
    region: Region
    templates: Sequence[UnnormalizedDensity]

    def __call__(self, columns: Columns) -> Array:
        values, _ = self.evaluate_with_linear_part(columns)
        return values

    def evaluate_remainder(self, columns: Columns) -> Array:
        """Return the difference plus the uniform density, which sets the scale for the error of its quadrature."""
        values, linear_values = self.evaluate_with_linear_part(columns)
        return values - linear_values + 1 / np.float64(compute_volume(self.region))

    def complete_integral(self, remainder_integral: Array, region: Region) -> Array:
        """Return the integral of the function over `region`, from that of `evaluate_remainder`."""
        uniform_integral = np.float64(compute_volume(region) / compute_volume(self.region))
        return remainder_integral - uniform_integral + self.integrate_linear_part(region)


class NearlyLinearDensity(UnnormalizedDensity):
    """The density `function`. `remainder` is the density of `function.evaluate_remainder`."""

    def __init__(self, function: NearlyLinear, remainder: UnnormalizedDensity) -> None:
        super().__init__(remainder.obs, remainder.is_constant)
        self._function = function
        self._remainder = remainder

    @property
    def mesh(self) -> Mesh:
        return merge_meshes([template.mesh for template in self._function.templates])

    def __call__(self, columns: Columns) -> tf.Tensor:
        return self._function({name: columns[name] for name in self.obs})

    def _integrate(self, region: Region) -> tf.Tensor:
        return self._function.complete_integral(self._remainder.integrate(region), region)
