"""The components of a model that a projection draws, with their labels."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np
import zfit

from ..histograms.binning import Binning
from ..histograms.decomposition import Decomposition
from ..pdfs.coherent.coherent_sum import CoherentSum
from ..pdfs.derived.monte_carlo_normalized import MonteCarloNormalizedPDF
from ..pdfs.derived.product import JointProductPDF
from ..pdfs.model_tree import get_custom_label, walk_model


class _Summand(NamedTuple):
    """A leaf of nested sums, or a model that is no sum."""

    label: str | None
    pdf: Any
    is_in_sum: bool


def _iter_summands(pdf: Any, label: str | None = None, is_in_sum: bool = False) -> Iterator[_Summand]:
    """Yield the leaves in the order of `decompose_model`. Those of an inner sum with a label all take that label."""
    if not isinstance(pdf, zfit.pdf.SumPDF):
        yield _Summand(label or get_custom_label(pdf), pdf, is_in_sum)
        return
    inner_label = label or (get_custom_label(pdf) if is_in_sum else None)
    for child in pdf.pdfs:
        yield from _iter_summands(child, inner_label, is_in_sum=True)


def _get_fallback_label(summand: _Summand, index: int, use_yield_name: bool) -> str:
    if not summand.is_in_sum:
        return "model"
    yield_parameter = summand.pdf.get_yield()
    if use_yield_name and isinstance(yield_parameter, zfit.Parameter):
        return yield_parameter.label
    return f"component {index + 1}"


class ModelComponents:
    """The summands of `model`. Those with equal labels form one component.

    A summand without a label is named after its yield if `use_yield_names`, and otherwise after its position.
    """

    def __init__(self, model: Any, use_yield_names: bool) -> None:
        self._labels: list[str] = []
        for summand in _iter_summands(model):
            self._labels.append(summand.label or _get_fallback_label(summand, len(set(self._labels)), use_yield_names))
        self._decomposition = Decomposition(model)

    def compute_bin_probabilities(self, binning: Binning) -> dict[str, np.ndarray]:
        """Return by label the fraction of all events in each bin. It follows any template overrides."""
        terms = self._decomposition.compute_active_terms()
        probabilities: dict[str, np.ndarray] = {}
        for label, values in zip(self._labels, binning.compute_bin_probabilities(terms), strict=True):
            probabilities[label] = probabilities.get(label, 0) + values
        return probabilities

    def compute_amplitude_probabilities(self, binning: Binning) -> dict[str, np.ndarray]:
        """Return by name the fraction of all events that each amplitude of a `CoherentSum` alone has in each bin."""
        binning = replace(binning, use_coarse_rule=True) if binning.derived else binning  # enough for a line
        probabilities: dict[str, np.ndarray] = {}
        for fraction, pdf in self._decomposition.compute_active_terms():
            if binning.conditional_values or not any(isinstance(child, CoherentSum) for child in walk_model(pdf)):
                continue
            joint = pdf.joint if isinstance(pdf, MonteCarloNormalizedPDF) else pdf
            product = joint if isinstance(joint, JointProductPDF) else JointProductPDF([pdf], obs=pdf.phase_space)
            scale = fraction / float(pdf.evaluator.get_active_density().integrate(binning.phase_space.region))
            for name, density in product.iter_amplitude_densities():
                contents = scale * binning.integrate_bins(density.as_constant())
                probabilities[name] = probabilities.get(name, 0) + contents
        return probabilities
