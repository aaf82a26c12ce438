"""The common interface of PDFs and efficiencies for figures, histograms and maps."""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import ClassVar

import numpy as np
from zfit.interface import ZfitPDF

from ..efficiency.base import BaseEfficiency
from ..estimators.joint_resampler import get_joint_resamplers
from ..likelihood.components import get_norm_phase_space
from ..likelihood.qmc_rule import to_zfit_data
from ..numerics.arrays import Columns
from ..pdfs.base import Density
from ..pdfs.model_tree import find_fit_templates, get_conditional_obs
from ..pdfs.resampling import compute_replica_variance
from ..phase_spaces.base import PhaseSpace
from .binning import Binning
from .decomposition import Decomposition

_REPLICA_COUNT = 30


@dataclass(frozen=True)
class HistogramAdapter:
    """The adapter of any zfit PDF. Each bin holds the integral over it."""

    model: ZfitPDF
    quantity: ClassVar[str] = "density"
    is_efficiency: ClassVar[bool] = False

    @property
    def phase_space(self) -> PhaseSpace:
        return get_norm_phase_space(self.model)

    @property
    def conditional_obs(self) -> tuple[str, ...]:
        return get_conditional_obs(self.model)

    @property
    def label(self) -> str:
        return self.model.label

    def evaluate(self, columns: Columns) -> np.ndarray:
        return np.asarray(self.model.pdf(to_zfit_data(columns, self.model.obs)))

    def make_contents_function(self, binning: Binning, mean: bool) -> Callable[[], np.ndarray]:
        """Return a function that computes the bin contents, and follows any template overrides."""
        decomposition = Decomposition(self.model)

        def compute_contents() -> np.ndarray:
            total = float(self.model.get_yield().value()) if self.model.is_extended else 1.0
            contents = total * np.sum(binning.compute_bin_probabilities(decomposition.compute_active_terms()), axis=0)
            return binning.divide_by_volume(contents) if mean else contents

        return compute_contents


class EfficiencyAdapter(HistogramAdapter):
    """The adapter of an efficiency's density. Each bin holds the mean of its unnormalized values."""

    model: Density
    quantity = label = "efficiency"
    is_efficiency = True
    conditional_obs = ()

    @property
    def phase_space(self) -> PhaseSpace:
        return self.model.phase_space

    def evaluate(self, columns: Columns) -> np.ndarray:
        return self.model.evaluator.get_active_density().evaluate_numpy(columns)

    def make_contents_function(self, binning: Binning, mean: bool) -> Callable[[], np.ndarray]:
        return lambda: binning.divide_by_volume(binning.integrate_bins(self.model.evaluator.get_active_density()))


@functools.singledispatch
def get_adapter(shape: ZfitPDF | BaseEfficiency) -> HistogramAdapter:
    return HistogramAdapter(shape)


get_adapter.register(BaseEfficiency, lambda efficiency: EfficiencyAdapter(efficiency.density))


def compute_model_variance(models: Sequence[ZfitPDF], evaluate: Callable[[], np.ndarray]) -> np.ndarray | None:
    """Return the variance of `evaluate()` over replicas of the templates in `models`, or None if they have none."""
    templates = find_fit_templates(*models)
    if not templates:
        return None
    return compute_replica_variance(evaluate, templates, _REPLICA_COUNT, get_joint_resamplers(templates))
