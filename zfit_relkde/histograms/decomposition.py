"""A model as a sum of densities, whose fractions may depend on the samples of its templates."""

from __future__ import annotations

from typing import Any

import numpy as np
import zfit

from ..likelihood.components import decompose_model
from ..pdfs.base import Density


class Decomposition:
    """`decompose_model` of `model`, which is slow and so is done once for the model and all its replicas."""

    def __init__(self, model: Any) -> None:
        self._model = model
        self._terms = decompose_model(model)
        self._nominal_fractions = _compute_leaf_fractions(model)

    def compute_active_terms(self) -> list[tuple[float, Density]]:
        """Return each density with its fraction under any template overrides."""
        entries = zip(self._terms, _compute_leaf_fractions(self._model), self._nominal_fractions, strict=True)
        return [(fraction * active / nominal if nominal else 0.0, pdf) for (fraction, pdf), active, nominal in entries]


def _compute_leaf_fractions(pdf: Any) -> np.ndarray:
    """Return for each leaf of nested sums the product of zfit's fractions on the way to it."""
    if not isinstance(pdf, zfit.pdf.SumPDF):
        return np.ones(1)
    pairs = zip(pdf.params.values(), pdf.pdfs, strict=True)
    return np.concatenate([float(fraction.value()) * _compute_leaf_fractions(child) for fraction, child in pairs])
