"""Selecting the candidates of an efficiency or a ratio whose denominator is a sample, and their weights."""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace

import numpy as np
import scipy

from ..estimation.approximation.binomial_cells import BinomialCells
from ..estimation.approximation.binomial_fit import average_pair_fits
from ..estimation.approximation.candidate_models import CandidateModel
from ..estimation.approximation.model import ApproximationModel
from ..estimation.approximation.regression import Link, RegressionFit, apply_inverse_link
from ..estimation.sample_pair import SamplePair
from ..utils.threads import limit_blas_threads, run_in_threads
from .approximation_search import SelectedApproximation, build_screener
from .candidates import compute_debiased_evidence, should_multi_start
from .config import DEFAULT_CONFIG, SelectionConfig, get_for_dimensions
from .gaussian_process_search import compute_slope_warp, select_gaussian_process
from .polynomial_process_search import InputScale, compute_input_warps, select_polynomial_process
from .term_search import select_terms


@dataclass(frozen=True, eq=False)
class PairCandidate:
    """A selected `model`, its `fit`, and its log posterior probability up to a constant."""

    model: CandidateModel
    fit: RegressionFit
    log_posterior: float
    term_penalty: float | None = None
    """The negative log prior of its terms, if those were searched for."""


def select_pair_approximation(
    base_model: ApproximationModel, pair: SamplePair, config: SelectionConfig = DEFAULT_CONFIG
) -> SelectedApproximation:
    """Return `base_model`, which has no candidates, completed with those that best describe `pair`."""
    with limit_blas_threads():
        search = PairSearch(base_model, pair, config)
        candidates = search.search_candidates()
    weights = compute_pair_weights(candidates, config)
    selected = [(candidate, float(weight)) for candidate, weight in zip(candidates, weights, strict=True) if weight]
    models = tuple(replace(candidate.model, weight=weight) for candidate, weight in selected)
    model = replace(base_model, candidates=models, variance_model=None)
    grid_values = average_pair_fits(model, [candidate.fit for candidate, _ in selected], search.cells, pair)
    return SelectedApproximation(model, grid_values, optimism=0.0, networks=None)


def compute_pair_weights(candidates: Sequence[PairCandidate], config: SelectionConfig) -> np.ndarray:
    """Return the tempered posterior probabilities of `candidates`, with those of negligible ones set to 0."""
    log_posteriors = np.array([candidate.log_posterior for candidate in candidates])
    penalties = [candidate.term_penalty for candidate in candidates if candidate.term_penalty is not None]
    temperature = config.pair_temperature + config.pair_temperature_per_penalty * min(penalties, default=0.0)
    weights = scipy.special.softmax(log_posteriors / temperature)
    weights[weights < config.min_candidate_weight] = 0
    return weights / weights.sum()


class PairSearch:
    """The searches for each kind of candidate, on the `cells` of one pair."""

    def __init__(self, base_model: ApproximationModel, pair: SamplePair, config: SelectionConfig) -> None:
        self._pair = pair
        self._config = config
        self._dimensions = len(base_model.axes)
        self._linear_coordinates = base_model.linear_coordinates
        self.cells = BinomialCells.from_pair(pair, base_model.cells_per_axis)
        max_counts_per_event = config.max_counts_per_event / self.cells.dispersion
        self._search_cells = self.cells.limit_event_influence(pair.pooled, max_counts_per_event)
        self._screener = build_screener(base_model, self.cells, pair.pooled, config)

    def search_candidates(self) -> list[PairCandidate]:
        """Return the result of each search that applies."""
        searches = self._list_searches()
        if len(self.cells) > self._config.min_cells_for_threads:
            candidates = run_in_threads(searches)
        else:
            candidates = [search() for search in searches]
        if self._dimensions == 1 and not self._pair.grid.axes[0].periodic:
            input_warp = compute_slope_warp(self.cells, self._compute_pilot(candidates))
            candidates += [self._search_gaussian_process(link, input_warp) for link in ("power", "sum")]
        return candidates

    def _list_searches(self) -> list[Callable[[], PairCandidate]]:
        config = self._config
        # For a ratio, the links "odds" and "product" are the same.
        log_links: tuple[Link, ...] = ("odds", "product") if self._pair.is_subset else ("product",)
        links: tuple[Link, ...] = (*log_links, "sum")
        sparse_links = links if self._dimensions <= config.pair_all_links_max_dimensions else links[:1]
        searches: list[Callable[[], PairCandidate]] = []
        searches += [functools.partial(self._search_terms, link) for link in sparse_links]
        searches += [functools.partial(self._search_polynomial, link, "linear") for link in links[:2]]
        if self._dimensions > 1:
            searches.append(functools.partial(self._search_polynomial, links[0], "normal_score"))
        if self._dimensions <= len(config.gp_modes_per_axis):
            searches.append(functools.partial(self._search_gaussian_process, links[0]))
        return searches

    def _compute_pilot(self, candidates: Sequence[PairCandidate]) -> np.ndarray:
        """Return the mean probability in each cell of the sparse models among `candidates`."""
        probabilities = []
        for candidate in candidates:
            if candidate.term_penalty is not None:
                link = candidate.model.link
                density = apply_inverse_link(link, candidate.fit.predictor)
                probabilities.append(self._get_search_cells(link).to_probability(density))
        return np.mean(probabilities, axis=0)

    def _search_terms(self, link: Link) -> PairCandidate:
        config = self._config
        round_count = get_for_dimensions(config.pair_search_rounds, self._dimensions)
        multi_start = should_multi_start(self._dimensions, config)
        selection = select_terms(self._get_search_cells(link), self._screener, link, round_count, multi_start, config)
        model = selection.to_model()
        # A constant gets no bonus, as it is also what a search returns if a slope is too weak for its penalty.
        simplicity_bonus = max(config.simple_model_penalty - selection.penalty, 0) if selection.penalty else 0.0
        log_posterior = compute_debiased_evidence(selection, config) + simplicity_bonus
        return PairCandidate(model, self._refit(model), log_posterior, selection.penalty)

    def _search_gaussian_process(self, link: Link, input_warp: tuple[float, ...] = ()) -> PairCandidate:
        config = self._config
        smoothness = config.warped_gp_smoothness if input_warp else config.gp_smoothness
        model, evidence = select_gaussian_process(self._get_search_cells(link), link, smoothness, config, input_warp)
        return PairCandidate(model, self._refit(model), evidence - config.pair_process_penalty)

    def _search_polynomial(self, link: Link, scale: InputScale) -> PairCandidate:
        config = self._config
        input_warps = compute_input_warps(self._pair.pooled, scale, config)
        model, fit = select_polynomial_process(self._get_search_cells(link), link, input_warps, config)
        return PairCandidate(model, self._refit(model), fit.evidence - config.pair_process_penalty)

    def _get_search_cells(self, link: Link) -> BinomialCells:
        return self._search_cells.for_link(link, self._pair.is_subset)

    def _refit(self, model: CandidateModel) -> RegressionFit:
        return model.fit_coefficients(self.cells.for_link(model.link, self._pair.is_subset), self._linear_coordinates)
