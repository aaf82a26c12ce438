"""The yield of observed events that follows from the number of produced ones."""

from __future__ import annotations

import functools
from numbers import Real
from typing import TYPE_CHECKING

import tensorflow as tf
from zfit.interface import ZfitParameter, ZfitPDF

from ..compat.spaces import to_region
from ..compat.tracing import divide_rescaled
from ..pdfs.base import Density
from ..pdfs.building_blocks import FactorisedPDF
from ..pdfs.composed_parameters import Operands, StoredParameter, create_unique_name
from ..pdfs.parameters import get_shape_params
from ..phase_spaces.base import PhaseSpace

if TYPE_CHECKING:
    from ..annotations import Value


class ObservedYield(StoredParameter):
    """`count` times the mean efficiency: the unnormalized integral of `observed` over that of `produced`."""

    def __init__(self, count: Value, observed: Density, produced: Density) -> None:
        shape_params = {f"shape_{index}": param for index, param in enumerate(get_shape_params(observed))}
        super().__init__(
            create_unique_name("observed_yield"),
            functools.partial(_compute_observed_yield, observed, produced),
            {"count": count, **shape_params},
            {"count": count, "observed": observed, "produced": produced},
            [observed, produced],
        )


def _compute_observed_yield(observed: Density, produced: Density, operands: Operands) -> tf.Tensor:
    observed_integral, produced_integral = (
        pdf.evaluator.get_active_density().integrate(pdf.evaluator.norm_region) for pdf in (observed, produced)
    )
    return divide_rescaled(observed_integral, produced_integral) * operands["count"]


def create_observed_yield(count: Value, observed_pdf: Density, model: ZfitPDF) -> ObservedYield:
    """Return the yield of the unextended `observed_pdf` for `count` events of `model` in its `norm` range."""
    if not isinstance(count, ZfitParameter | Real) or isinstance(count, bool):
        raise TypeError(f"`produced_yield` must be a number or a zfit parameter, not {count!r}.")
    observed_pdf.evaluator.require_joint("`produced_yield`", "Pass `extended`, or omit `given`.")
    region = model.evaluator.norm_region if isinstance(model, Density) else to_region(model.norm)
    # A model on a box ends at the boundary of the efficiency's phase space, and is uniform in any further variables.
    unvetoed_region = observed_pdf.region.remove_vetoes()
    region = (region * unvetoed_region.drop_axes(region.obs)).add_constraints(*unvetoed_region.constraints)
    count = count if isinstance(count, ZfitParameter) else float(count)
    return ObservedYield(count, observed_pdf, FactorisedPDF([model], obs=PhaseSpace(region)))
