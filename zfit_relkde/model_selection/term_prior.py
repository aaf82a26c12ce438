"""The prior probability of terms, which is the penalty that a term's gain in evidence must exceed."""

from __future__ import annotations

import math
from collections.abc import Iterable
from dataclasses import dataclass

from ..estimation.approximation.basis_functions import BasisFunction, Term
from .config import SelectionConfig


@dataclass(frozen=True)
class TermPrior:
    """Penalties are negative log prior probabilities. Coordinates from index `dimensions` on are linear ones."""

    dimensions: int
    config: SelectionConfig

    def compute_function_penalty(self, function: BasisFunction) -> float:
        config = self.config
        if not function.is_localized:
            kind_penalty = config.polynomial_penalty if function.kind == "polynomial" else config.harmonic_penalty
            return kind_penalty + config.degree_penalty * (function.location - 1)
        width_penalty = config.octave_penalty * abs(math.log2(config.reference_width / function.width))
        if function.kind == "edge":
            return width_penalty + config.edge_penalty
        # A function of width w has 0.5 / w distinguishable locations, which are equally probable.
        location_count = 0.5 / min(function.width, config.reference_width)
        return width_penalty + (config.localized_penalty + math.log(location_count))

    def compute_term_penalty(self, term: Term) -> float:
        if not term:
            return 0.0
        base_penalty = self.config.term_penalty
        if any(function.coordinate >= self.dimensions for function in term):
            base_penalty += self.config.linear_coordinate_penalty
        return base_penalty + sum(map(self.compute_function_penalty, term))

    def compute_total_penalty(self, terms: Iterable[Term]) -> float:
        return sum(map(self.compute_term_penalty, terms))
