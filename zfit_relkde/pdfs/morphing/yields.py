"""The yields of morphed and interpolated PDFs."""

from __future__ import annotations

import functools
from collections.abc import Callable, Mapping, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np
from zfit.interface import ZfitParameter

from ...numerics.arrays import Array, get_backend, sum_along_axis
from ...phase_spaces.base import PhaseSpace, as_phase_space
from ..base import Density
from ..composed_parameters import Operands, RangeYield, StoredParameter, create_unique_name
from .deformed import restrict_phase_space
from .weights import TemplateWeights, apply_soft_minimum

if TYPE_CHECKING:
    from ...annotations import Obs, Value

_MIN_RELATIVE_YIELD = 0.01  # of an interpolated yield, relative to the smallest of the templates
_TINY = np.float64(1e-100)


class InterpolatedYield(StoredParameter):
    """The natural cubic spline in `parameter` through `yields` at `values`, kept positive."""

    def __init__(self, parameter: Value, values: Sequence[float], yields: Sequence[Value]) -> None:
        super().__init__(
            create_unique_name("interpolated_yield"),
            functools.partial(_compute_interpolated_yield, TemplateWeights(values)),
            {"parameter": parameter, **{f"yield_{index}": value for index, value in enumerate(yields)}},
            {"parameter": parameter, "values": list(values), "yields": list(yields)},
        )


def _compute_interpolated_yield(weights: TemplateWeights, operands: Operands) -> Array:
    backend = get_backend(*operands.values())
    yields = [value for key, value in operands.items() if key != "parameter"]
    spline = sum_along_axis(backend.stack(yields) * weights(operands["parameter"]).spline)
    minimum = functools.reduce(backend.minimum, yields) * np.float64(_MIN_RELATIVE_YIELD)
    return apply_soft_minimum(spline, backend.maximum(minimum, _TINY))


def interpolate_yields(
    parameter: Value, knots: Sequence[float], yields: Sequence[ZfitParameter | None]
) -> ZfitParameter | None:
    """Return the yield at `parameter` for the `yields` at `knots`, or None if any of them is None."""
    if any(value is None for value in yields):
        return None
    if all(value is yields[0] for value in yields):
        return yields[0]
    return InterpolatedYield(parameter, knots, yields)


def derive_on_range(
    create_pdf: Callable[..., Density],
    parent: Density,
    obs: Obs | None,
    inherited_options: Mapping[str, Any],
    user_options: Mapping[str, Any],
) -> Density:
    """Return `create_pdf(obs, **options)`. A yield that it inherits from `parent` is scaled to its own `norm`."""
    options = {**inherited_options, **({} if obs is None else {"norm": None}), **user_options}
    inherited_yield = inherited_options["extended"]
    if inherited_yield is not None and (options["extended"] is True or user_options.get("extended") is None):
        options["extended"] = inherited_yield
        region = restrict_phase_space(parent, obs).region
        norm_region = region if options["norm"] is None else region & as_phase_space(options["norm"]).region
        if inherited_yield is not True and norm_region != parent.evaluator.norm_region:
            parent.evaluator.require_joint("The yield in a narrower range", "Pass `extended`.")
            options["extended"] = RangeYield(create_pdf(None, **inherited_options), PhaseSpace(norm_region))
    return create_pdf(obs, **options)


def scale_to_norm(pdf: Density, parent: Density, parent_yield: ZfitParameter | None) -> ZfitParameter | None:
    """Return the part within the `norm` of the deformed `pdf` of `parent_yield`, a yield in the `norm` of `parent`."""
    if parent_yield is None or pdf.evaluator.norm_region == parent.evaluator.norm_region:
        return parent_yield
    options = {"obs": None, "extended": parent_yield, "norm": parent.evaluator.zfit_options["norm"], "name": pdf.name}
    return RangeYield(pdf.from_state(**pdf.get_state() | options), PhaseSpace(pdf.evaluator.norm_region))
