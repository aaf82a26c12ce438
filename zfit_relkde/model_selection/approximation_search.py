"""Selecting the candidates of an approximation on a given grid, and their weights."""

from __future__ import annotations

import functools
import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace

import numpy as np

from ..data.binned_sample import BinnedSample
from ..estimation.approximation.candidate_models import SparseBasisModel
from ..estimation.approximation.cells import PoissonCells
from ..estimation.approximation.coordinates import CoordinateSystem
from ..estimation.approximation.model import ApproximationModel
from ..estimation.networks.ensemble import MDNEnsemble
from ..utils.threads import limit_blas_threads, run_in_threads
from .averaging import build_model_average, prune_candidates
from .candidates import FIRST_PASS, SECOND_PASS, Candidate, CandidateResult, SearchContext, should_multi_start
from .config import DEFAULT_CONFIG, SelectionConfig
from .dictionary import WidthLimits
from .screening import TermScreener
from .term_search import select_terms


@dataclass(frozen=True, eq=False)
class SelectedApproximation:
    """A `model`, and its `grid_values` on the grid that it was selected on."""

    model: ApproximationModel
    grid_values: np.ndarray
    optimism: float
    """By how much its log-likelihood on the training sample exceeds that on a new one. 0 where nothing uses it."""
    networks: MDNEnsemble | None
    """The networks, if `model` needs them."""


def select_approximation(
    base_model: ApproximationModel,
    sample: BinnedSample,
    node_integrals: np.ndarray,
    get_networks: Callable[[], MDNEnsemble] | None = None,
    config: SelectionConfig = DEFAULT_CONFIG,
) -> SelectedApproximation:
    """Return `base_model`, which has no candidates, completed with those that best describe `sample`.

    `node_integrals` are those of a constant approximation. Networks compete only if `get_networks` is given.
    """
    unweighted_cells = PoissonCells.from_sample(sample, node_integrals, base_model.cells_per_axis)
    screener = build_screener(base_model, unweighted_cells, sample, config)
    with limit_blas_threads():
        variance_model = select_variance_model(unweighted_cells, sample, screener, config)
        model = replace(base_model, variance_model=variance_model)
        context = build_search_context(model, sample, node_integrals, screener, get_networks, config)
        results = search_candidates(context)
        average = build_model_average(results, sample, context)
    fits = prune_candidates(average, config.min_candidate_weight)
    model = replace(model, candidates=tuple(fit.model for fit in fits))
    grid_values = model.average_candidates(fits, context.cells, sample, node_integrals)
    networks = context.get_networks() if context.get_networks and model.needs_networks else None
    return SelectedApproximation(model, grid_values, average.optimism, networks)


def build_screener(
    model: ApproximationModel, cells: PoissonCells, sample: BinnedSample, config: SelectionConfig
) -> TermScreener:
    """Return the screener for the coordinates of `model`, with the widths that its resolution and `sample` allow."""
    system = CoordinateSystem.from_cells(cells, model.linear_coordinates)
    axis_widths = model.min_widths or (0.0,) * system.dimensions
    axis_variances = [width**2 for width in axis_widths]
    linear_widths = [math.sqrt(linear.propagate_variance(axis_variances)) for linear in model.linear_coordinates]
    width_limits = []
    for coordinate, min_width in zip(system.coordinates, [*axis_widths, *linear_widths], strict=True):
        peak_widths = cells.compute_min_peak_widths(coordinate, sample, config.min_events_in_peak)
        width_limits.append(WidthLimits.from_coordinate(coordinate, min_width, peak_widths, config))
    return TermScreener(system, width_limits, config)


def select_variance_model(
    cells: PoissonCells, sample: BinnedSample, screener: TermScreener, config: SelectionConfig
) -> SparseBasisModel | None:
    """Return a model of the squared weights of `sample`, or None if it has no negative weights."""
    if not (sample.totals.negative_sumw and config.is_enabled("variance_model")):
        return None
    multi_start = should_multi_start(screener.system.dimensions, config)
    sumw2_cells = cells.to_sumw2_cells(sample)
    return select_terms(sumw2_cells, screener, "product", config.variance_model_rounds, multi_start, config).to_model()


def build_search_context(
    model: ApproximationModel,
    sample: BinnedSample,
    node_integrals: np.ndarray,
    screener: TermScreener,
    get_networks: Callable[[], MDNEnsemble] | None,
    config: SelectionConfig,
) -> SearchContext:
    cells = search_cells = model.build_cells(sample, node_integrals)
    if config.is_enabled("influence_limit"):
        search_cells = cells.limit_event_influence(sample, config.max_counts_per_event)
    return SearchContext(
        base_model=model,
        cells=cells,
        search_cells=search_cells,
        node_integrals=node_integrals,
        effective_event_count=sample.totals.effective_event_count,
        screener=screener,
        get_networks=None if get_networks is None else functools.cache(get_networks),
        config=config,
    )


def search_candidates(context: SearchContext) -> list[CandidateResult]:
    """Return the result of each enabled and applicable candidate."""
    first_pass = _list_searches(FIRST_PASS, context)
    if len(context.cells) > context.config.min_cells_for_threads:
        results = run_in_threads(first_pass)
    else:
        results = [search() for search in first_pass]
    pilots = tuple(result.fitted for result in results if not result.fitted.model.is_network_correction)
    second_pass = _list_searches(SECOND_PASS, replace(context, pilots=pilots))
    return results + [search() for search in second_pass]


def _list_searches(candidates: Sequence[Candidate], context: SearchContext) -> list[Callable[[], CandidateResult]]:
    return [
        functools.partial(candidate.search, context)
        for candidate in candidates
        if context.config.is_enabled(candidate.name) and candidate.is_applicable(context)
    ]
