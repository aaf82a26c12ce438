"""Vertical interpolation: the value at each point follows a spline through those of the templates."""

from __future__ import annotations

import functools
from collections.abc import Sequence
from typing import Protocol, runtime_checkable

import numpy as np

from ...geometry.region import Region
from ...numerics.arrays import Array, Columns, get_backend, unstack_rows
from ..base import Density
from .control_variate import NearlyLinear
from .sources import ActiveTemplate
from .weights import make_positive

_RELATIVE_FLOOR_SCALE = np.float64(0.01)  # relative to the lowest template at each point


@runtime_checkable
class _Reweightable(Protocol):
    def match_smoothing(self, other: Density) -> Density:
        """Return `other`, or if it only reweights this sample, this estimate times the smoothed ratio."""


def match_smoothing(knots: Sequence[float], templates: Sequence[Density]) -> list[Density]:
    """Return `templates` with the smoothing of the nominal one, as far as they are its events with other weights."""
    nominal = templates[knots.index(0) if 0 in knots else (len(knots) - 1) // 2]
    return list(map(nominal.match_smoothing, templates) if isinstance(nominal, _Reweightable) else templates)


def interpolate_vertically(templates: Sequence[ActiveTemplate], weights: Array) -> NearlyLinear:
    """Return the sum of the normalized `templates` with `weights`, kept positive."""
    functions = [template.get_function() for template in templates]
    integrals = [template.integrate(template.source.template.evaluator.norm_region) for template in templates]

    def combine(template_values: Sequence[Array]) -> Array:
        terms = [values * weight for values, weight in zip(template_values, unstack_rows(weights), strict=True)]
        return sum(terms[1:], terms[0])

    def evaluate(columns: Columns) -> tuple[Array, Array]:
        template_values = [
            function(columns) / integral for function, integral in zip(functions, integrals, strict=True)
        ]
        linear_values = combine(template_values)
        lowest_values = functools.reduce(get_backend(*template_values).minimum, template_values)
        return make_positive(linear_values, lowest_values * _RELATIVE_FLOOR_SCALE), linear_values

    def integrate(region: Region) -> Array:
        pairs = zip(templates, integrals, strict=True)
        return combine([template.integrate(region) / integral for template, integral in pairs])

    return NearlyLinear(
        evaluate, integrate, templates[0].source.template.region, [template.density for template in templates]
    )
