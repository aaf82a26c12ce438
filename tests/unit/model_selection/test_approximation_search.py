from typing import get_args

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import stats

from zfit_relkde.model_selection.approximation_search import select_approximation
from zfit_relkde.model_selection.config import CandidateName, SelectionConfig

CANDIDATE_NAMES = frozenset(get_args(CandidateName.__value__))


def run_selection(inputs, disabled=frozenset()):
    config = SelectionConfig(disabled=disabled)
    return select_approximation(inputs.base_model, inputs.sample, inputs.node_integrals, config=config)


def compute_rms_error(selected, inputs, distribution):
    return np.sqrt(np.mean((selected.grid_values - distribution.pdf(inputs.grid.unit_nodes[0])) ** 2))


@pytest.mark.parametrize(
    ("name", "description"),
    [("sparse_product", "product of"), ("sparse_sum", "sum of"), ("gaussian_process", "smooth field")],
)
def test_each_candidate_alone_recovers_the_density(rng, build_inputs, name, description):
    distribution = stats.beta(3, 4)
    inputs = build_inputs(distribution.rvs(10_000, rng))
    selected = run_selection(inputs, CANDIDATE_NAMES - {name})
    (candidate,) = selected.model.candidates
    assert str(candidate).startswith(description)
    assert compute_rms_error(selected, inputs, distribution) < 0.06


def test_gaussian_candidate_matches_the_moments_of_a_small_sample(rng, build_inputs):
    points = rng.beta(4, 4, 80)
    inputs = build_inputs(points)
    probabilities = run_selection(inputs, CANDIDATE_NAMES - {"gaussian"}).grid_values * inputs.node_integrals
    nodes = inputs.grid.unit_nodes[0]
    mean = np.average(nodes, weights=probabilities)
    assert mean == pytest.approx(points.mean(), abs=0.01)
    assert np.sqrt(np.average((nodes - mean) ** 2, weights=probabilities)) == pytest.approx(points.std(), rel=0.05)


def test_disabling_every_candidate_is_rejected(rng, build_inputs):
    with pytest.raises(ValueError, match="no candidate without networks is applicable"):
        run_selection(build_inputs(rng.random(100)), CANDIDATE_NAMES)


def test_refit_to_the_same_sample_reproduces_the_selection(rng, build_inputs):
    inputs = build_inputs(rng.beta(2, 3, 2000))
    selected = run_selection(inputs)
    assert sum(candidate.weight for candidate in selected.model.candidates) == pytest.approx(1)
    assert_allclose(selected.model.fit_grid_values(inputs.sample, inputs.node_integrals), selected.grid_values, 1e-9)


def test_variance_model_follows_the_squared_weights(rng, build_inputs):
    points = np.r_[rng.random(5000), rng.normal(0.5, 0.03, 4000)]
    inputs = build_inputs(points, weights=np.r_[np.ones(7000), -np.ones(2000)])
    selected = run_selection(inputs)
    sumw2_cells = inputs.cells.to_sumw2_cells(inputs.sample)
    fit = selected.model.variance_model.fit_coefficients(sumw2_cells, ())
    expected = (5000 + 4000 * stats.norm.pdf(sumw2_cells.coordinates[0].values, 0.5, 0.03)) / 9000
    assert np.sqrt(np.mean((np.exp(fit.predictor) / expected - 1) ** 2)) < 0.05
    assert_allclose(selected.grid_values, 1, atol=0.1)
    assert run_selection(inputs, frozenset({"variance_model"})).model.variance_model is None
