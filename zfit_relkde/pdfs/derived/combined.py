"""Pointwise products, ratios and sums of efficiencies."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from typing import Any, Literal

from ...geometry.traits import MirrorSymmetry
from ...integration.mesh import Mesh, find_interior_point
from ...numerics.functions import Function, Product, Reciprocal, Sum
from ...phase_spaces.base import PhaseSpace
from ..base import Density
from ..unnormalized.base import FunctionDensity, UnnormalizedDensity

type Operation = Literal["product", "ratio", "sum"]


class CombinedPDF(Density):
    """`scale` times the `operation` on the unnormalized values of `parts`, on the intersection of their phase spaces.

    A ratio divides the first operand by all others.
    """

    _kind_text = "a combination of efficiencies"

    def __init__(self, operation: Operation, parts: Sequence[Density], scale: float = 1.0, **options: Any) -> None:
        self._operation = operation
        self._scale = scale
        options.setdefault("name", "Efficiency")
        super().__init__(_intersect_phase_spaces(parts), children=parts, **options)

    def get_state(self) -> dict[str, Any]:
        return {"operation": self._operation, "parts": self.evaluator.children, "scale": self._scale}

    def with_children(self, *children: Density) -> CombinedPDF:
        """Return the same operation and scale applied to `children`."""
        return CombinedPDF(self._operation, children, self._scale)

    def _combine_functions(self, functions: Sequence[Function]) -> Function:
        if self._operation == "sum":
            return Product((Sum(tuple(functions)),), self._scale)
        if self._operation == "ratio":
            numerator, *denominators = functions
            return Product((numerator, *map(Reciprocal, denominators)), self._scale)
        return Product(tuple(functions), self._scale)

    def _build_numpy_function(self) -> Function | None:
        functions = []
        for child in self.evaluator.children:
            function = child.evaluator.get_numpy_function()
            if function is None:
                return None
            functions.append(function)
        return self._combine_functions(functions)

    def _build_mesh(self) -> Mesh:
        meshes = [child.evaluator.get_nominal_density().mesh for child in self.evaluator.children]
        return Mesh.from_union(meshes).clip_to_region(self.region)

    def _build_density(self) -> UnnormalizedDensity:
        densities = [child.evaluator.get_active_density() for child in self.evaluator.children]
        mesh = self.evaluator.cache.get_or_compute("mesh", self._build_mesh)
        return FunctionDensity(self._combine_functions(densities), mesh, self.evaluator.is_constant)

    def _format_description(self) -> str:
        scale_text = "" if self._scale == 1 else f"{self._scale:g} times "
        operation_text = f"the {self._operation} of " if len(self.evaluator.children) > 1 else ""
        operands = [f"({number}) {child.describe()}" for number, child in enumerate(self.evaluator.children, start=1)]
        return f"It is {scale_text}{operation_text}the following. {' '.join(operands)}"


def _intersect_phase_spaces(pdfs: Sequence[Density]) -> PhaseSpace:
    """Return the phase space in the variables of all `pdfs` on which each of them is defined."""
    if all(pdf.phase_space == pdfs[0].phase_space for pdf in pdfs):
        return pdfs[0].phase_space

    region = pdfs[0].region
    for pdf in pdfs[1:]:
        new_obs = [name for name in pdf.obs if name not in region.obs]
        region = (region * pdf.region.select_axes(new_obs)) & pdf.region
    if find_interior_point(region) is None:
        bounds = [pdf.region.bounds for pdf in pdfs]
        raise ValueError(f"The efficiencies have no part of their phase spaces in common: their bounds are {bounds}.")

    all_traits = dict.fromkeys(trait for pdf in pdfs for trait in pdf.region.traits)
    traits = tuple(
        trait for trait in all_traits if not isinstance(trait, MirrorSymmetry) or _is_shared_symmetry(trait, pdfs)
    )
    # The first PDF that has a variable sets its label.
    labels = {name: label for pdf in reversed(pdfs) for name, label in pdf.phase_space.labels.items()}
    return PhaseSpace(replace(region, traits=traits), labels)


def _is_shared_symmetry(symmetry: MirrorSymmetry, pdfs: Sequence[Density]) -> bool:
    """Return whether every PDF that depends on a variable of `symmetry` has that symmetry."""
    return all(symmetry in pdf.region.traits for pdf in pdfs if set(symmetry.obs) & set(pdf.obs))
