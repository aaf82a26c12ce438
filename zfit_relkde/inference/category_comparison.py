"""One PDF and its data in a goodness-of-fit test, with their toys."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas
import zfit

from ..data.event_sample import EventSample
from ..data.sample_reader import SampleReader, require_positive_sumw
from ..estimation.approximation.augmented_sample import AugmentedBinnedSample
from ..estimators.base import Estimator
from ..likelihood.components import get_norm_phase_space, split_cut
from ..numerics.arrays import Columns, RandomGenerator, take_rows
from ..numerics.regridding import coarsen_grid
from ..pdfs.model_tree import find_templates
from ..pdfs.overrides import TemplateOverrides
from ..utils.diagnostics import suppress_warnings
from .cell_statistics import CellStatistics
from .pool_sampler import PoolSampler
from .toy_data import create_event_sampler

_POOL_SIZE_FACTOR = 100
_MIN_POOL_SIZE_FACTOR = 3
_MAX_POOL_SIZE = 2_000_000


class CategoryComparison:
    """`pdf` against `data`, with a refit in `params`. The other arguments are those of `goodness_of_fit`.

    Attributes:
        own_estimators: The templates that were built from these data, and so are rebuilt from each toy.
    """

    def __init__(
        self,
        pdf: Any,
        data: Any,
        weights: Any,
        cut: str | None,
        params: Sequence[zfit.Parameter],
        rebuild: bool,
        rng: RandomGenerator,
    ) -> None:
        self.pdf = pdf
        cut, region = split_cut(cut, get_norm_phase_space(pdf).region)
        events = require_positive_sumw(SampleReader(region, data, weights, cut).read_events())
        columns = _select_mirror_images(events, rng)
        self.cell_statistics = CellStatistics(pdf, region, columns, events.totals.effective_event_count, params)
        self._cells = self.cell_statistics.locate_cells(columns)
        self._weights = events.chunk.weights

        templates = find_templates(pdf)
        self._template_ids = [template.evaluator.template_id for template in templates]
        self.own_estimators = [
            template
            for template in templates
            if rebuild and isinstance(template, Estimator) and _is_built_from(template, events)
        ]
        if self.own_estimators:  # an estimate would notice that quasi-Monte Carlo nodes repeat
            event_count = len(events.chunk)
            pool_size = max(min(_POOL_SIZE_FACTOR * event_count, _MAX_POOL_SIZE), _MIN_POOL_SIZE_FACTOR * event_count)
            self._pool: Columns = create_event_sampler(pdf, region)(pool_size, rng)
            probabilities = np.ones(pool_size)
        else:
            self._pool = self.cell_statistics.nodes.columns
            probabilities = self.cell_statistics.compute_node_probabilities({})
        self._pool_cells = self.cell_statistics.locate_cells(self._pool)
        self._sampler = PoolSampler(
            self._pool, probabilities, columns, events.chunk.weights_or_ones, events.totals.sumw
        )

    def compute_observed_pulls(self) -> list[np.ndarray]:
        return self.cell_statistics.compute_pull_tables(self._cells, self._weights, {})

    def compute_toy_pulls(self, replicas: TemplateOverrides, rng: RandomGenerator) -> list[np.ndarray]:
        """Return the pull tables of new data from the PDF, against the PDF with `replicas` and rebuilt estimators."""
        is_weighted = self._weights is not None
        rows, drawn_weights = self._sampler.draw(rng, is_extended=is_weighted)
        weights = drawn_weights if is_weighted else None
        overrides = {key: replicas[key] for key in self._template_ids if key in replicas}
        for estimator in self.own_estimators:
            replica = _rebuild_estimator(estimator, take_rows(self._pool, rows), weights)
            overrides[estimator.evaluator.template_id] = replica.evaluator.get_nominal_density
        return self.cell_statistics.compute_pull_tables(self._pool_cells[:, rows], weights, overrides)

    def build_table(self) -> pandas.DataFrame:
        return self.cell_statistics.build_table(self._cells, self._weights)


def _select_mirror_images(events: EventSample, rng: RandomGenerator) -> Columns:
    """Return each event at one of its symmetric points, at random, so that the events are independent as in a toy."""
    event_count = len(events.chunk)
    image_count = len(events.chunk.symmetric_points)
    return take_rows(events.columns, np.arange(event_count) + event_count * rng.integers(image_count, size=event_count))


def _is_built_from(estimator: Estimator, events: EventSample) -> bool:
    summary = estimator.state.summary
    if estimator.region.axes != events.axes or not math.isclose(summary.totals.sumw, events.totals.sumw, rel_tol=1e-6):
        return False
    grid = coarsen_grid(estimator.state.finest_grid, max(round(100 ** (1 / estimator.n_obs)), 3))
    binned_events = events.to_binned(grid)
    tolerance = 0.2 * (2 / 3) ** (estimator.n_obs / 2) * np.sqrt(binned_events.sumw2).sum()
    return bool(np.abs(summary.to_binned(grid).sumw - binned_events.sumw).sum() < tolerance)


def _rebuild_estimator(estimator: Estimator, columns: Columns, weights: np.ndarray | None) -> Estimator:
    """Return `estimator` for other events. Its networks and ridges stay, which makes the p-value a little higher."""
    summary = estimator.state.summary
    with suppress_warnings():
        if not isinstance(summary, AugmentedBinnedSample):
            return estimator.rebuild(columns, weights)
        sample = SampleReader(estimator.region, columns, weights).read_binned(summary.grid)
        return estimator.resampler.refit(summary.with_sums(sample.fold_sumw, sample.fold_sumw2))
