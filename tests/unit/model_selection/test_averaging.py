import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import optimize

from zfit_relkde.estimation.approximation.candidate_models import SparseBasisModel
from zfit_relkde.estimation.approximation.model import FittedCandidate
from zfit_relkde.model_selection.averaging import (
    ModelAverage,
    compute_evidence_weights,
    compute_mallows_weight,
    prune_candidates,
)
from zfit_relkde.model_selection.candidates import CandidateResult
from zfit_relkde.model_selection.config import SelectionConfig


def make_fit(grid_values=None, cell_values=None):
    return FittedCandidate(
        SparseBasisModel(1.0, "product", (1.0,), (0.0,), ((),)), None, None, grid_values, cell_values
    )


def test_weights_are_tempered_by_the_penalty_of_the_best_sparse_model():
    results = [
        CandidateResult(make_fit(), evidence=-10.0, term_penalty=4.0),
        CandidateResult(make_fit(), evidence=-16.0, log_prior=3.0, term_penalty=20.0),
        CandidateResult(make_fit(), evidence=-5.0, log_prior=-2.0),
    ]
    expected = np.exp(np.array([-10, -13, -7]) / (1 + 0.5 * 4))
    weights = compute_evidence_weights(results, SelectionConfig(temperature_per_penalty=0.5))
    assert_allclose(weights, expected / expected.sum())


def test_pruning_drops_small_weights_and_renormalizes():
    average = ModelAverage((make_fit(),) * 3, np.array([0.72, 0.04, 0.24]), optimism=0.0)
    assert [fit.model.weight for fit in prune_candidates(average, 0.05)] == pytest.approx([0.75, 0.25])


@pytest.mark.parametrize("excess_optimism", [0, 300, 1e5])
def test_mallows_weight_maximizes_the_penalized_likelihood(rng, build_inputs, excess_optimism):
    def evaluate_slope(points):
        return 0.5 + points

    points = rng.random(40_000)
    points = points[1.5 * rng.random(len(points)) < 0.5 + 0.5 * evaluate_slope(points)]
    inputs = build_inputs(points)
    uniform = make_fit(np.ones(inputs.grid.shape), np.ones(len(inputs.cells)))
    sloped = make_fit(evaluate_slope(inputs.grid.unit_nodes[0]), evaluate_slope(inputs.cells.coordinates[0].values))

    def compute_loss(weight):
        return excess_optimism * weight - np.log(1 - weight + weight * evaluate_slope(points)).sum()

    expected = optimize.minimize_scalar(compute_loss, bounds=(0, 1)).x
    average = ModelAverage((uniform,), np.ones(1), optimism=0.0)
    weight = compute_mallows_weight(
        sloped, average, excess_optimism, inputs.cells, inputs.sample, inputs.node_integrals
    )
    assert weight == pytest.approx(expected, abs=0.01)
