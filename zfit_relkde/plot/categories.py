"""One model with its data, projected on one variable."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any

import numpy as np
import zfit

from ..data.sample_reader import SampleReader
from ..histograms.adapters import get_adapter
from ..histograms.binning import Binning
from ..likelihood.components import split_cut
from ..phase_spaces.base import PhaseSpace, as_phase_space
from .components import ModelComponents

_MIN_STEPS_PER_BIN = 4
_MIN_STEP_COUNT = 160


class Category:
    """The model or efficiency `pdf` and any `data`. The other arguments are those of `projection`."""

    def __init__(self, pdf: Any, data: Any, weights: Any, cut: str | None, limits: Any) -> None:
        self.adapter = get_adapter(pdf)
        if data is not None and self.adapter.is_efficiency:
            raise ValueError("An efficiency is drawn without data.")
        space = self.adapter.phase_space
        cut, region = split_cut(cut, space.region if limits is None else space.region & as_phase_space(limits).region)
        self.is_empty = isinstance(data, zfit.Data) and data.num_entries == 0
        self.data = None if data is None or self.is_empty else space.data(data, weights, cut=cut)
        self._limits = PhaseSpace(region)

    def create_binning(self, obs: Any, bins: Any) -> Binning:
        """Return `bins` in the variable `obs`. Default: the first."""
        obs = self.adapter.phase_space.obs[0] if obs is None else obs
        binning = Binning.from_adapter(self.adapter, obs, bins, self._limits, data=self.data)
        if len(binning.edges) != 1:
            raise ValueError(f"A projection shows one variable, not {list(binning.edges)}; `map2d` shows two.")
        return binning


def subdivide_edges(edges: np.ndarray) -> np.ndarray:
    """Return the edges of the steps on which a curve is computed. Each bin has equally many."""
    bin_count = len(edges) - 1
    steps_per_bin = max(math.ceil(_MIN_STEP_COUNT / bin_count), _MIN_STEPS_PER_BIN)
    return np.interp(np.arange(steps_per_bin * bin_count + 1) / steps_per_bin, np.arange(len(edges)), edges)


class ProjectedCategory:
    """`category` in the variable `obs`, with the bin `edges`, and without the data in the bins that are `is_blinded`.

    Attributes:
        values, weights: Those of the events that are shown.
    """

    def __init__(
        self, category: Category, obs: Any, edges: np.ndarray, is_blinded: np.ndarray, use_yield_names: bool
    ) -> None:
        self._model = category.adapter.model
        self._binning = category.create_binning(obs, [subdivide_edges(edges)])
        self._components = ModelComponents(self._model, use_yield_names)
        self._is_blinded = is_blinded
        self._unblinded_sumw = 0.0 if category.is_empty else None
        self.values = self.weights = np.zeros(0)
        if category.data is None:
            return

        events = SampleReader(category.adapter.phase_space.region, category.data).read_events().chunk
        columns = dict(zip(category.adapter.phase_space.obs, events.points, strict=True))
        (values,) = self._binning.compute_binned_variables(columns).values()
        is_selected = self._binning.region.contains(columns) & (values >= edges[0]) & (values <= edges[-1])
        is_hidden = is_selected & is_blinded[np.searchsorted(edges[1:-1], values, side="right")]
        self.values = values[is_selected & ~is_hidden]
        self.weights = events.weights_or_ones[is_selected & ~is_hidden]
        self._unblinded_sumw = float(events.weights_or_ones[~is_hidden].sum())

    def compute_step_contents(self) -> dict[str, np.ndarray]:
        """Return by label the expected events in each step. They follow any template overrides."""
        probabilities = self._components.compute_bin_probabilities(self._binning)
        total = self._compute_total(lambda: probabilities)
        return {label: total * values for label, values in probabilities.items()}

    def compute_amplitude_contents(self) -> dict[str, np.ndarray]:
        """Return by name the events that each amplitude of a `CoherentSum` alone would give in each step."""
        probabilities = self._components.compute_amplitude_probabilities(self._binning)
        if not probabilities:
            return {}
        total = self._compute_total(lambda: self._components.compute_bin_probabilities(self._binning))
        return {name: total * values for name, values in probabilities.items()}

    def _compute_total(self, get_probabilities: Callable[[], dict[str, np.ndarray]]) -> float:
        """Return the number of events of the whole model."""
        if self._model.is_extended:
            return float(self._model.get_yield().value())
        if self._unblinded_sumw is None:
            return 1.0
        if not self._is_blinded.any():
            return self._unblinded_sumw
        by_bin = np.sum([*get_probabilities().values()], axis=0).reshape(len(self._is_blinded), -1)
        return self._unblinded_sumw / (1 - by_bin[self._is_blinded].sum())
