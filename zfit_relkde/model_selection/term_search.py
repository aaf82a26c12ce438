"""Finding the few terms that a sample supports.

A term stays only if it raises the evidence by more than its penalty. Each round approximates the log-likelihood by a
quadratic, adds, swaps and removes terms on that as in Tipping and Faul's fast algorithm for sparse Bayesian learning,
and then checks the outcome on the exact likelihood. A term of sparsity s and quality q, both with the other terms
integrated out, adds at the optimal prior variance v = (q^2 - s) / s^2 the evidence

    (q^2 v / (1 + v s) - log(1 + v s)) / 2.
"""

from __future__ import annotations

import random
from dataclasses import dataclass

import numpy as np

from ..estimation.approximation.basis_functions import Term
from ..estimation.approximation.candidate_models import SparseBasisModel
from ..estimation.approximation.cells import PoissonCells
from ..estimation.approximation.regression import (
    MAX_PRIOR_VARIANCE,
    DenseDesign,
    Link,
    RegressionFit,
    apply_inverse_link,
    fit_regression,
)
from .config import SelectionConfig
from .screening import TermScreener

_MAX_LOSS_TO_VERIFY = 40
_FLOAT32_GRAM_JITTER = 3e-6  # more than the round-off of single precision


@dataclass(frozen=True, eq=False)
class TermSelection:
    """Some `terms`, of which the first is the constant, and their fit."""

    link: Link
    terms: tuple[Term, ...]
    prior_variances: np.ndarray
    design_values: np.ndarray
    """As (terms, cells)."""
    fit: RegressionFit
    penalty: float
    """The negative log prior of the terms."""

    @property
    def penalized_evidence(self) -> float:
        return self.fit.evidence - self.penalty

    def to_model(self, multiplies_networks: bool = False) -> SparseBasisModel:
        return SparseBasisModel(
            weight=1.0,
            link=self.link,
            prior_variances=tuple(self.prior_variances.tolist()),
            coefficients=tuple(self.fit.coefficients.tolist()),
            terms=self.terms,
            multiplies_networks=multiplies_networks,
        )


def select_terms(
    cells: PoissonCells,
    screener: TermScreener,
    link: Link,
    round_count: int,
    multi_start: bool,
    config: SelectionConfig,
) -> TermSelection:
    """Return the terms with the highest penalized evidence that `round_count` rounds find.

    Peaks gain most at first, and then approximate a sharp edge with ripples. With `multi_start`, a second search
    therefore starts from steps alone, and the better of the two is continued.
    """
    search = _TermSearch(cells, screener, link, config)
    if not multi_start:
        search.run_rounds(round_count)
        return search.best

    search.run_rounds(config.multi_start_rounds)
    step_search = _TermSearch(cells, screener, link, config)
    step_search.run_rounds(config.multi_start_rounds, steps_only=True)
    if any(function.is_localized for term in step_search.best.terms for function in term):
        step_search.run_rounds(config.multi_start_rounds // 2)

    if step_search.best.penalized_evidence > search.best.penalized_evidence:
        search = step_search
    search.run_rounds(round_count - config.multi_start_rounds)
    return search.best


class _TermSearch:
    """A greedy search that starts from the constant. `best` is its current selection."""

    def __init__(self, cells: PoissonCells, screener: TermScreener, link: Link, config: SelectionConfig) -> None:
        self._cells = cells
        self._screener = screener
        self._link = link
        self._config = config
        self._move_count = config.initial_move_count
        self._round_index = 0
        self._rounds_without_gain = 0
        self._rejected_terms: set[Term] = set()
        self.best = self._fit_terms(((),), np.array([MAX_PRIOR_VARIANCE]), None)

    def run_rounds(self, round_count: int, steps_only: bool = False) -> None:
        """Improve `best` for `round_count` rounds, or until it converges. `steps_only` proposes no new peaks."""
        for _ in range(round_count):
            if self._rounds_without_gain >= self._config.max_rounds_without_gain:
                break
            previous_evidence = self.best.penalized_evidence
            self._try_terms(self._propose_terms(steps_only))
            self._round_index += 1
            if self.best.penalized_evidence > previous_evidence + self._config.min_round_gain:
                self._rounds_without_gain = 0
            else:
                self._rounds_without_gain += 1
        if steps_only:
            self._rounds_without_gain = 0

    def _propose_terms(self, steps_only: bool) -> list[Term]:
        """Return the active terms, followed by as many new ones as fit in memory."""
        best, screener, config = self.best, self._screener, self._config
        step = config.neighbor_steps[self._round_index % len(config.neighbor_steps)]
        neighbors = screener.list_neighbors(best.terms, step)
        random.Random(self._round_index).shuffle(neighbors)  # so that the truncation drops others in each round

        proposals = [] if steps_only else screener.build_shortlist(best.fit)
        proposals += screener.simplest_terms
        proposals += screener.find_replacements(best.fit, best.design_values, steps_only)
        proposals += neighbors
        terms = list(dict.fromkeys([*best.terms, *(term for term in proposals if term not in self._rejected_terms)]))
        max_proposal_count = max(int(config.max_design_size / len(self._cells)), config.min_proposal_count)
        return terms[: len(best.terms) + max_proposal_count]

    def _try_terms(self, terms: list[Term]) -> None:
        """Make moves among `terms` on the quadratic model, and accept them if the exact evidence improves."""
        best = self.best
        is_locked = _find_locked_terms(self._cells, best)
        history = _QuadraticModel(terms, self._screener, best, is_locked, self._config).make_moves(self._move_count)
        # If all moves together fail on the exact likelihood, the first few may succeed.
        for move_count in sorted({len(history), len(history) // 3, min(len(history), 1)} - {0}, reverse=True):
            prior_variances = history[move_count - 1]
            active = np.flatnonzero(prior_variances)
            trial = self._fit_terms(tuple(terms[index] for index in active), prior_variances[active], best.fit)
            if trial.penalized_evidence > best.penalized_evidence:
                self.best = trial
                self._move_count = min(2 * move_count + 2, self._config.max_move_count)
                return
            if move_count == 1:
                self._rejected_terms |= set(trial.terms) - set(best.terms)

    def _fit_terms(
        self, terms: tuple[Term, ...], prior_variances: np.ndarray, previous_fit: RegressionFit | None
    ) -> TermSelection:
        design = DenseDesign(self._screener.system.evaluate_terms(terms))
        start = None if previous_fit is None else _compute_warm_start(previous_fit, design, prior_variances)
        fit = fit_regression(self._cells, self._link, design, prior_variances, start)
        penalty = self._screener.prior.compute_total_penalty(terms)
        return TermSelection(self._link, terms, prior_variances, design.values, fit, penalty)


def _compute_warm_start(previous_fit: RegressionFit, design: DenseDesign, prior_variances: np.ndarray) -> np.ndarray:
    """Return the coefficients of `design` whose predictor is closest to that of `previous_fit`."""
    weights = previous_fit.information + 1e-3 * previous_fit.information.mean()
    hessian = design.compute_gram(weights) + np.diag(1 / prior_variances)
    return np.linalg.solve(hessian, design.project(weights * previous_fit.predictor))


def _find_locked_terms(cells: PoissonCells, selection: TermSelection) -> np.ndarray:
    """Return a mask of the constant and of the terms whose removal loses far more than the quadratic model predicts.

    That is so for terms that hold the density at zero in an empty interval.
    """
    fit = selection.fit
    covariance = np.linalg.inv(fit.hessian)
    predicted_losses = fit.coefficients**2 / covariance.diagonal() / 2
    coefficient_changes = covariance * (fit.coefficients / covariance.diagonal())[:, None]
    log_likelihood = cells.compute_log_likelihood(apply_inverse_link(selection.link, fit.predictor))
    is_locked = np.zeros(len(selection.terms), bool)
    for index in np.flatnonzero(predicted_losses < _MAX_LOSS_TO_VERIFY):
        predictor = fit.predictor - coefficient_changes[index] @ selection.design_values
        loss = log_likelihood - cells.compute_log_likelihood(apply_inverse_link(selection.link, predictor))
        is_locked[index] = loss > 2 * predicted_losses[index] + 5
    is_locked[0] = True
    return is_locked


class _QuadraticModel:
    """The log-likelihood of all proposed `terms` to second order, with the active ones integrated out.

    `terms` begin with those of `start`. A term is active if its prior variance is positive.
    """

    def __init__(
        self,
        terms: list[Term],
        screener: TermScreener,
        start: TermSelection,
        is_locked: np.ndarray,
        config: SelectionConfig,
    ) -> None:
        active_count = len(start.terms)
        inactive_count = len(terms) - active_count
        design = DenseDesign(screener.system.evaluate_terms(terms, np.float32))
        design.values[np.abs(design.values) < 1e-6] = 0
        gram = design.compute_gram(start.fit.information + 1e-12).astype(np.float64)
        gram[np.diag_indices_from(gram)] *= 1 + _FLOAT32_GRAM_JITTER
        quality = gram[:, :active_count] @ start.fit.coefficients + design.project(start.fit.score.astype(np.float32))
        active_hessian = gram[:active_count, :active_count] + np.diag(1 / start.prior_variances)
        projections = np.linalg.solve(active_hessian, gram[:active_count])

        self._config = config
        self._gram = gram - gram[:, :active_count] @ projections
        self._quality = quality - quality[:active_count] @ projections
        self._prior_variances = np.r_[start.prior_variances, np.zeros(inactive_count)]
        self._is_locked = np.r_[is_locked, np.zeros(inactive_count, bool)]
        self._penalties = np.array([screener.prior.compute_term_penalty(term) for term in terms])

    def make_moves(self, max_move_count: int) -> list[np.ndarray]:
        """Return the prior variances of all terms after each of up to `max_move_count` greedy moves."""
        history: list[np.ndarray] = []
        while len(history) < max_move_count and self._make_best_move():
            history.append(self._prior_variances.copy())
        return history

    def _make_best_move(self) -> bool:
        """Add, remove, swap or rescale the term that gains most. Return whether any move gains enough."""
        removable = np.flatnonzero((self._prior_variances > 0) & ~self._is_locked)
        sparsity, quality = self._compute_factors_after_removal(removable)
        optimal_variances = np.clip((quality**2 - sparsity) / sparsity**2, 1e-30, MAX_PRIOR_VARIANCE)
        gains = _compute_evidence_gain(sparsity, quality, optimal_variances) - self._penalties
        # An active term can be added only in the row that has removed it.
        readded = np.arange(1, len(removable) + 1), removable
        readded_gains = gains[readded]
        gains[:, self._prior_variances > 0] = -np.inf
        gains[readded] = readded_gains
        if np.count_nonzero(self._prior_variances) >= self._config.max_term_count:
            gains[0] = -np.inf

        current_gains = _compute_evidence_gain(sparsity[readded], quality[readded], self._prior_variances[removable])
        removal_losses = np.r_[0, current_gains - self._penalties[removable]]
        net_gains = np.maximum(gains.max(axis=1), 0) - removal_losses
        row = int(net_gains.argmax())
        if not net_gains[row] > self._config.min_round_gain / 3:
            return False

        if row > 0:
            removed = removable[row - 1]
            self._integrate_out(removed, -self._prior_variances[removed])
        added = int(gains[row].argmax())
        if gains[row, added] > 0:
            self._integrate_out(added, optimal_variances[row, added])
        return True

    def _compute_factors_after_removal(self, removable: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Return the sparsity and quality of all terms, each as (1 + removable, terms).

        Row 0 removes nothing, and row i removes the term `removable[i - 1]`.
        """
        removal_pivots = np.minimum(self._gram[removable, removable] - 1 / self._prior_variances[removable], -1e-30)
        pivots = np.r_[np.inf, removal_pivots][:, None]
        indices = np.r_[0, removable]
        gram_rows = self._gram[indices]
        sparsity = np.maximum(self._gram.diagonal() - gram_rows**2 / pivots, 1e-9)
        quality = self._quality - gram_rows * self._quality[indices, None] / pivots
        return sparsity, quality

    def _integrate_out(self, index: int, prior_variance: float) -> None:
        """Activate term `index` by a rank-one update. The negative of its `prior_variance` deactivates it."""
        gram_row = self._gram[index].copy()
        scaled_row = gram_row / (gram_row[index] + 1 / prior_variance)
        self._gram -= np.outer(scaled_row, gram_row)
        self._quality -= scaled_row * self._quality[index]
        self._prior_variances[index] = max(prior_variance, 0.0)


def _compute_evidence_gain(sparsity: np.ndarray, quality: np.ndarray, prior_variance: np.ndarray) -> np.ndarray:
    return (quality**2 * prior_variance / (1 + prior_variance * sparsity) - np.log1p(prior_variance * sparsity)) / 2
