"""The weights of the candidates in the model average."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np
import scipy.special

from ..data.binned_sample import BinnedSample
from ..estimation.approximation.cells import PoissonCells
from ..estimation.approximation.model import FittedCandidate
from ..numerics.floor import DENSITY_FLOOR
from ..numerics.regridding import average_around_nodes
from .candidates import CandidateResult, SearchContext
from .config import SelectionConfig

_MALLOWS_ITERATIONS = 4


@dataclass(frozen=True, eq=False)
class ModelAverage:
    """Some `fits` with `weights` that sum to 1."""

    fits: tuple[FittedCandidate, ...]
    weights: np.ndarray
    optimism: float
    """By how much the log-likelihood on the training sample exceeds that on a new one. 0 where nothing uses it."""


def build_model_average(
    results: Sequence[CandidateResult], sample: BinnedSample, context: SearchContext
) -> ModelAverage:
    """Return the average of `results`: weighted by evidence, and any network correction by Mallows' criterion."""
    config = context.config
    network_results = [result for result in results if result.fitted.model.is_network_correction]
    other_results = [result for result in results if not result.fitted.model.is_network_correction]
    if not other_results:
        raise ValueError(f"With `disabled` = {sorted(config.disabled)}, no candidate without networks is applicable.")

    weights = compute_evidence_weights(other_results, config)
    optimism = 0.0
    if network_results or context.dimensions >= config.network_only_min_dimensions:
        optimism = float(weights @ np.array([_compute_optimism(result, sample, context) for result in other_results]))
    average = ModelAverage(tuple(result.fitted for result in other_results), weights, optimism)
    for result in network_results:
        average = _add_network_correction(average, result, sample, context)
    return average


def compute_evidence_weights(results: Sequence[CandidateResult], config: SelectionConfig) -> np.ndarray:
    """Return the softmax of the log posteriors, at a temperature that grows with the best sparse model's penalty."""
    sparse_results = [result for result in results if result.term_penalty is not None]
    temperature = 1.0
    if sparse_results:
        best = max(sparse_results, key=lambda result: result.evidence)
        temperature += config.temperature_per_penalty * (best.term_penalty or 0.0)
    log_posteriors = np.array([result.evidence + result.log_prior for result in results])
    return scipy.special.softmax(log_posteriors / temperature)


def prune_candidates(average: ModelAverage, min_weight: float) -> list[FittedCandidate]:
    """Return the fits whose weight exceeds `min_weight`, with the renormalized weights set on their models."""
    total_weight = average.weights[average.weights > min_weight].sum()
    return [
        replace(fit, model=replace(fit.model, weight=float(weight / total_weight)))
        for fit, weight in zip(average.fits, average.weights, strict=True)
        if weight > min_weight
    ]


def _compute_effective_dof(fitted: FittedCandidate, sample: BinnedSample, context: SearchContext) -> float:
    sumw2 = context.cells.sum_in_cells(sample.sumw2)
    return fitted.model.compute_effective_dof(fitted.fit, fitted.cells, context.base_model.linear_coordinates, sumw2)


def _compute_search_optimism(result: CandidateResult, config: SelectionConfig) -> float:
    return config.optimism_per_penalty * (result.term_penalty or 0.0)


def _compute_optimism(result: CandidateResult, sample: BinnedSample, context: SearchContext) -> float:
    """Return the optimism from fitting the coefficients of `result` and from selecting its terms."""
    return _compute_effective_dof(result.fitted, sample, context) + _compute_search_optimism(result, context.config)


def _add_network_correction(
    average: ModelAverage, result: CandidateResult, sample: BinnedSample, context: SearchContext
) -> ModelAverage:
    assert context.get_networks is not None
    training_optimism = context.get_networks().optimism * context.effective_event_count
    optimism = _compute_effective_dof(result.fitted, sample, context)
    optimism += _compute_search_optimism(result, context.config) + training_optimism
    excess_optimism = optimism - average.optimism
    weight = compute_mallows_weight(
        result.fitted, average, excess_optimism, context.cells, sample, context.node_integrals
    )
    return ModelAverage(
        fits=(*average.fits, result.fitted),
        weights=np.r_[(1 - weight) * average.weights, weight],
        optimism=average.optimism + weight * excess_optimism,
    )


def compute_mallows_weight(
    candidate: FittedCandidate,
    average: ModelAverage,
    excess_optimism: float,
    cells: PoissonCells,
    sample: BinnedSample,
    node_integrals: np.ndarray,
) -> float:
    """Return the weight of `candidate` against `average` that best predicts new events.

    This is Mallows' criterion (B. E. Hansen, Econometrica 75 (2007) 1175), which unlike the evidence applies to any
    method. `excess_optimism` is that of `candidate` minus that of `average`. The fits are compared at the nodes, as
    they also differ within cells.
    """
    is_active = (node_integrals > 0) & (cells.broadcast_to_nodes(np.ones(len(cells))) > 0)

    def predict_node_sums(grid_values: np.ndarray, cell_values: np.ndarray) -> np.ndarray:
        integrals = node_integrals * (average_around_nodes(grid_values, sample.grid) + DENSITY_FLOOR)
        cell_factors = (cell_values + DENSITY_FLOOR) * cells.exposure / cells.sum_in_cells(integrals)
        return (integrals * cells.broadcast_to_nodes(cell_factors))[is_active]

    def broadcast_to_active_nodes(cell_values: np.ndarray | float) -> np.ndarray:
        return cells.broadcast_to_nodes(np.broadcast_to(cell_values, len(cells)))[is_active]

    baseline = predict_node_sums(
        np.tensordot(average.weights, [fit.grid_values for fit in average.fits], 1),
        np.tensordot(average.weights, [fit.cell_values for fit in average.fits], 1),
    )
    difference = predict_node_sums(candidate.grid_values, candidate.cell_values) - baseline
    residuals = sample.sumw[is_active] - baseline
    scale = broadcast_to_active_nodes(cells.poisson_scale)
    offset_density = broadcast_to_active_nodes(cells.poisson_offset / cells.sum_in_cells(node_integrals))
    offset = offset_density * node_integrals[is_active]

    # Iteratively reweighted least squares converge to the likelihood's maximum, and stay linear in signed counts.
    weight = 0.5
    for _ in range(_MALLOWS_ITERATIONS):
        weighted_difference = difference * scale / (baseline + (0.05 + 0.9 * weight) * difference + offset)
        optimum = (weighted_difference @ residuals - excess_optimism) / (weighted_difference @ difference)
        weight = float(np.clip(optimum, 0, 1))
    return weight
