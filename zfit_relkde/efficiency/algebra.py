"""Products, ratios and sums of efficiencies, as expression trees of their densities."""

from __future__ import annotations

import math
from collections.abc import Iterator, Mapping, Sequence

from ..pdfs.base import Density
from ..pdfs.derived.combined import CombinedPDF, Operation
from ..pdfs.derived.transformed import TransformedPDF, transform_to_dalitz_plot


def combine_densities(operation: Operation, left: Density, right: Density) -> Density:
    """Return the pointwise `operation` on the unnormalized values of `left` and `right`."""
    return CombinedPDF(operation, [match_variables(left, right.obs), match_variables(right, left.obs)])


def scale_density(operation: Operation, density: Density, number: float) -> Density:
    """Return `density` times `number` if `operation` is "product", and else divided by it."""
    if not 0 < number < math.inf:
        raise ValueError(f"An efficiency can be scaled by a positive number, not by {number:g}.")
    return CombinedPDF("product", [density], number if operation == "product" else 1 / number)


def match_variables(density: Density, obs: Sequence[str]) -> Density:
    """Return `density` on its Dalitz plot if it is on a square and `obs` belong to that plot, and else unchanged."""
    dalitz_plot = getattr(density.phase_space, "dalitz", None)
    if dalitz_plot and set(obs).intersection(dalitz_plot.obs) and set(obs).isdisjoint(density.obs):
        return transform_to_dalitz_plot(density, dalitz_plot, jacobian=False)
    return density


def get_untransformed_density(density: Density) -> Density:
    """Return the source of `density` before any changes of variables."""
    while isinstance(density, TransformedPDF):
        (density,) = density.evaluator.children
    return density


def iter_operands(density: Density) -> Iterator[Density]:
    """Yield the leaves of the expression `density`, before any changes of variables."""
    if isinstance(density, TransformedPDF | CombinedPDF):
        for child in density.evaluator.children:
            yield from iter_operands(child)
    else:
        yield density


def replace_operands(density: Density, replacements: Mapping[object, Density]) -> Density:
    """Return the expression `density` with other leaves for the template IDs in `replacements`."""
    if isinstance(density, TransformedPDF | CombinedPDF):
        return density.with_children(*(replace_operands(child, replacements) for child in density.evaluator.children))
    return replacements.get(density.evaluator.template_id, density)
