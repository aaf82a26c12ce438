"""The candidates of the model average, behind one interface.

To add one, implement `Candidate`, list it in `FIRST_PASS` or `SECOND_PASS`, and add its name to `CandidateName`.
"""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from typing import Protocol

import numpy as np

from ..estimation.approximation.basis_functions import Term, list_global_functions
from ..estimation.approximation.candidate_models import CandidateModel, SparseBasisModel
from ..estimation.approximation.cells import PoissonCells
from ..estimation.approximation.model import ApproximationModel, FittedCandidate, tabulate_networks
from ..estimation.approximation.regression import MAX_PRIOR_VARIANCE, Link
from ..estimation.networks.ensemble import MDNEnsemble
from .config import CandidateName, SelectionConfig, get_for_dimensions
from .gaussian_process_search import compute_input_warp, select_gaussian_process
from .screening import TermScreener
from .term_search import TermSelection, select_terms


@dataclass(frozen=True, eq=False)
class SearchContext:
    """The inputs that all candidates share."""

    base_model: ApproximationModel
    """The model that is being completed. It has no candidates yet."""
    cells: PoissonCells
    """The cells for the final fit of each candidate."""
    search_cells: PoissonCells
    """The cells for selecting its structure. They limit the influence of events of large weight."""
    node_integrals: np.ndarray
    effective_event_count: float
    screener: TermScreener
    get_networks: Callable[[], MDNEnsemble] | None
    """It trains the networks on the first call."""
    config: SelectionConfig
    pilots: tuple[FittedCandidate, ...] = ()
    """In the second pass, the fits of the first pass that do not use networks."""

    @property
    def dimensions(self) -> int:
        return len(self.base_model.axes)

    @property
    def is_small_sample(self) -> bool:
        return self.effective_event_count < self.config.small_sample_events

    @property
    def round_count(self) -> int:
        return get_for_dimensions(self.config.search_rounds, self.dimensions)

    def fit_candidate(self, model: CandidateModel, networks: MDNEnsemble | None = None) -> FittedCandidate:
        return self.base_model.fit_candidate(model, self.cells, self.node_integrals, networks)


@dataclass(frozen=True, eq=False)
class CandidateResult:
    """A fitted candidate, with what determines its weight in the average."""

    fitted: FittedCandidate
    evidence: float
    """The log evidence, corrected for the bias of the search."""
    log_prior: float = 0.0
    """The unnormalized log prior probability of the candidate as a whole."""
    term_penalty: float | None = None
    """The negative log prior of its terms, if those were searched for."""


class Candidate(Protocol):
    """A family of models, with the search that selects one of them."""

    @property
    def name(self) -> CandidateName: ...

    def is_applicable(self, context: SearchContext) -> bool: ...

    def search(self, context: SearchContext) -> CandidateResult: ...


def should_multi_start(dimensions: int, config: SelectionConfig) -> bool:
    return config.is_enabled("multi_start") and dimensions <= config.multi_start_max_dimensions


@dataclass(frozen=True)
class SparseCandidate:
    """A few terms under a `link`: the log link suits factorized densities, the softplus peaks on a background."""

    name: CandidateName
    link: Link

    def is_applicable(self, context: SearchContext) -> bool:
        return self.link == "product" or context.dimensions <= context.config.sparse_sum_max_dimensions

    def search(self, context: SearchContext) -> CandidateResult:
        config = context.config
        multi_start = should_multi_start(context.dimensions, config)
        selection = select_terms(
            context.search_cells, context.screener, self.link, context.round_count, multi_start, config
        )
        simplicity_bonus = 0.0 if context.is_small_sample else max(config.simple_model_penalty - selection.penalty, 0)
        return CandidateResult(
            context.fit_candidate(selection.to_model()),
            evidence=compute_debiased_evidence(selection, config),
            log_prior=simplicity_bonus,
            term_penalty=selection.penalty,
        )


class NetworkCorrectionCandidate:
    """The density of the networks times a few terms. It is weighted by Mallows' criterion, not by its evidence."""

    name: CandidateName = "network_correction"

    def is_applicable(self, context: SearchContext) -> bool:
        return context.get_networks is not None

    def search(self, context: SearchContext) -> CandidateResult:
        assert context.get_networks is not None
        config = context.config
        networks = context.get_networks()
        _, network_cell_values = tabulate_networks(networks, context.cells, context.node_integrals)
        cells = context.search_cells.multiply_exposure(network_cell_values)
        round_count = context.round_count // config.network_correction_round_divisor
        selection = select_terms(cells, context.screener, "product", round_count, multi_start=False, config=config)
        return CandidateResult(
            context.fit_candidate(selection.to_model(multiplies_networks=True), networks),
            evidence=compute_debiased_evidence(selection, config),
            term_penalty=selection.penalty,
        )


class GaussianProcessCandidate:
    """The exponential of a stationary Gaussian process, for irregular densities."""

    name: CandidateName = "gaussian_process"

    def is_applicable(self, context: SearchContext) -> bool:
        return context.dimensions <= len(context.config.gp_modes_per_axis)

    def search(self, context: SearchContext) -> CandidateResult:
        config = context.config
        model, evidence = select_gaussian_process(context.search_cells, "product", config.gp_smoothness, config)
        return CandidateResult(context.fit_candidate(model), evidence, log_prior=-config.gp_penalty)


class WarpedGaussianProcessCandidate:
    """In one dimension, a Gaussian process whose length scale follows the pilots, for locally sharp densities."""

    name: CandidateName = "warped_gaussian_process"

    def is_applicable(self, context: SearchContext) -> bool:
        return context.dimensions == 1 and not context.base_model.axes[0].periodic and bool(context.pilots)

    def search(self, context: SearchContext) -> CandidateResult:
        config = context.config
        input_warp = compute_input_warp(context.cells, np.mean([pilot.cell_values for pilot in context.pilots], axis=0))
        model, evidence = select_gaussian_process(
            context.search_cells, "power", config.warped_gp_smoothness, config, input_warp
        )
        return CandidateResult(context.fit_candidate(model), evidence, log_prior=-config.warped_gp_penalty)


class GaussianCandidate:
    """A Gaussian, or a von Mises distribution, along each axis. In a small sample no single term gains its penalty."""

    name: CandidateName = "gaussian"

    def is_applicable(self, context: SearchContext) -> bool:
        return context.is_small_sample and context.effective_event_count > 2 * context.dimensions

    def search(self, context: SearchContext) -> CandidateResult:
        terms: list[Term] = [()]
        for index, axis in enumerate(context.base_model.axes):
            max_degree = 1 if axis.periodic else 2
            terms += [(function,) for function in list_global_functions(index, axis.periodic, max_degree)]
        model = SparseBasisModel(
            weight=1.0,
            link="product",
            prior_variances=(MAX_PRIOR_VARIANCE, *[context.config.gaussian_prior_variance] * (len(terms) - 1)),
            coefficients=(0.0,) * len(terms),
            terms=tuple(terms),
        )
        fitted = context.fit_candidate(model)
        return CandidateResult(fitted, fitted.fit.evidence)


def compute_debiased_evidence(selection: TermSelection, config: SelectionConfig) -> float:
    """Return the penalized evidence of `selection`, less the upward bias from the search."""
    bias = min(config.optimism_per_penalty * selection.penalty, config.max_evidence_bias)
    return selection.penalized_evidence - bias


FIRST_PASS: tuple[Candidate, ...] = (
    NetworkCorrectionCandidate(),
    SparseCandidate("sparse_product", "product"),
    SparseCandidate("sparse_sum", "sum"),
    GaussianProcessCandidate(),
)
SECOND_PASS: tuple[Candidate, ...] = (WarpedGaussianProcessCandidate(), GaussianCandidate())
"""Candidates that may use the fits of the first pass as pilots, or that must not be pilots themselves."""
