"""Evaluation of a model with some of its templates replaced, at any depth of the model tree."""

from __future__ import annotations

import functools
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from typing import TYPE_CHECKING

import numpy as np
from zfit.interface import ZfitPDF

from ..compat.graphs import disable_graphs
from ..geometry.region import Region
from ..numerics.interpolation import LinearGridInterpolator
from .model_tree import is_density, walk_model
from .unnormalized.base import UnnormalizedDensity
from .unnormalized.composite import ScaledDensity
from .unnormalized.grid import GridDensity

if TYPE_CHECKING:
    from .base import Density

type DensityFactory = Callable[[], UnnormalizedDensity]
"""Returns an unnormalized density at the current parameter values."""

type TemplateOverrides = Mapping[object, DensityFactory]
"""Maps the `template_id` of a density to the factory of its replacement.

The integral of a replacement, relative to the nominal one, is the relative change of the sample's sum of weights.
"""

_OVERRIDES: ContextVar[TemplateOverrides | None] = ContextVar("template_overrides", default=None)


class RescaledOverride:
    """Returns `get_density()`, scaled so that its integral over `region` is `ratio` times that of `get_reference()`."""

    def __init__(
        self, get_density: DensityFactory, get_reference: DensityFactory, region: Region, ratio: float = 1.0
    ) -> None:
        self._factories = get_density, get_reference
        self._region = region
        self._ratio = np.float64(ratio)
        self._constant: UnnormalizedDensity | None = None

    def __call__(self) -> UnnormalizedDensity:
        if self._constant is not None:
            return self._constant
        density, reference = (create_density() for create_density in self._factories)
        integral, reference_integral = density.integrate(self._region), reference.integrate(self._region)
        if not (density.is_constant and reference.is_constant):
            return ScaledDensity(density, reference_integral / integral * self._ratio)
        factor = self._ratio * float(reference_integral) / float(integral)
        if isinstance(density, GridDensity):  # morphs need its grid
            values = density.interpolator.values * factor
            self._constant = density.with_interpolator(LinearGridInterpolator(density.grid, values))
        else:
            self._constant = ScaledDensity(density, factor)
        return self._constant


def get_template_overrides() -> TemplateOverrides:
    """Return the overrides of the innermost `override_templates` context, or {} outside any."""
    return _OVERRIDES.get() or {}


@contextmanager
def override_templates(overrides: TemplateOverrides) -> Iterator[None]:
    """Evaluate all densities with `overrides` in place of their nominal unnormalized densities.

    Models run eagerly in this context, so that no graph with the wrong templates is reused or cached.
    """
    token = _OVERRIDES.set(overrides)
    try:
        with disable_graphs():
            yield
    finally:
        _OVERRIDES.reset(token)


def has_override(*pdfs: ZfitPDF) -> bool:
    """Return whether any of `pdfs`, or any of their descendants, is currently overridden."""
    overrides = get_template_overrides()
    if not overrides:
        return False
    return any(is_density(pdf) and pdf.evaluator.template_id in overrides for pdf in walk_model(*pdfs))


def find_evaluated_templates(function: Callable[[], object], templates: Sequence[Density]) -> list[Density]:
    """Return those of `templates` that a call of `function` evaluates."""
    evaluated = {}

    def record_access(template: Density) -> UnnormalizedDensity:
        evaluated[template.evaluator.template_id] = template
        return template.evaluator.get_nominal_density()

    overrides = {template.evaluator.template_id: functools.partial(record_access, template) for template in templates}
    with override_templates(overrides):
        function()
    return list(evaluated.values())
