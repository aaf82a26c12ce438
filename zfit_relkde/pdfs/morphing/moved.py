"""Functions that are shifted and scaled, and their integrals."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from ...geometry.region import Region
from ...numerics.arrays import Array, Columns, sum_along_axis
from ...numerics.functions import Function
from ...numerics.tensor_spline import TensorSpline
from .quadrature import Rule

type Values = Mapping[str, Array]
"""A number or a scalar tensor for each key of a PDF's `params`."""


class AffineMap(NamedTuple):
    """Moves the point `source` to `target`, and stretches distances by `scale`. None stands for a scale of 1."""

    source: Array
    target: Array
    scale: Array | None

    def forward(self, x: Array) -> Array:
        offset = x - self.source
        return (offset if self.scale is None else offset * self.scale) + self.target

    def inverse(self, x: Array) -> Array:
        offset = x - self.target
        return (offset if self.scale is None else offset / self.scale) + self.source


@dataclass(frozen=True, eq=False)
class Moved:
    """`function` after its variables are moved by `maps`, without a Jacobian."""

    function: Function
    maps: Mapping[str, AffineMap]

    def to_source(self, columns: Columns) -> Columns:
        """Return the points that are moved to `columns`."""
        return {name: self.maps[name].inverse(x) if name in self.maps else x for name, x in columns.items()}

    def __call__(self, columns: Columns) -> Array:
        return self.function(self.to_source(columns))


def integrate_function(function: Function, region: Region, get_rule: Callable[[Region], Rule]) -> Array:
    """Return the integral of `function` over `region`. A moved spline needs a rule only for constrained variables."""
    jacobian = None
    if isinstance(function, Moved) and isinstance(function.function, TensorSpline):
        constrained_obs = {name for constraint in region.constraints for name in constraint.obs}
        limits = {name: np.array(bounds) for name, bounds in region.bounds.items() if name not in constrained_obs}
        marginal = function.function.integrate(function.to_source(limits))
        for name, affine_map in function.maps.items():
            if name in limits and affine_map.scale is not None:
                jacobian = affine_map.scale if jacobian is None else jacobian * affine_map.scale
        if not constrained_obs:
            return marginal.coefficients[0] if jacobian is None else marginal.coefficients[0] * jacobian
        function = Moved(marginal, function.maps)
        region = region.drop_axes(limits)
    columns, weights = get_rule(region)
    integral = sum_along_axis(function(columns) * weights)
    return integral if jacobian is None else integral * jacobian
