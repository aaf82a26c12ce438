"""The stages in combination, and the switches that omit them."""

import numpy as np
import pytest

from zfit_relkde.data.bottom_k import BottomKSample
from zfit_relkde.data.sketch import SampleSketch
from zfit_relkde.estimation.exposure import Exposure
from zfit_relkde.estimation.relative_kde import RelativeConfig
from zfit_relkde.estimation.smoothed_ratio import FixedBandwidth
from zfit_relkde.model_selection.config import SelectionConfig
from zfit_relkde.model_selection.pipeline import (
    SelectionProblem,
    select_grid,
    select_linear_coordinates,
    select_ridges,
    select_settings,
)
from zfit_relkde.model_selection.reselection import limit_to_residual_bandwidth, resample_candidate_weights
from zfit_relkde.numerics.kernels import Epanechnikov


def build_problem(inputs, *disabled):
    sketch = SampleSketch(inputs.region, inputs.sample, BottomKSample.from_chunk(inputs.events.chunk, 2**20))
    min_widths = (0.0,) * len(inputs.region.axes)
    config = SelectionConfig(disabled=frozenset(disabled))
    return SelectionProblem(sketch, Exposure(inputs.region), min_widths, is_grid_free=True, config=config)


def run_pipeline(problem):
    settings = RelativeConfig(FixedBandwidth(Epanechnikov()), (), "fitted")
    return select_settings(
        problem.sketch, problem.exposure, lambda _: settings, problem.min_widths, True, problem.config
    )


def test_grid_warping_can_be_disabled(rng, build_inputs):
    inputs = build_inputs(rng.normal(0.5, 1e-3, 500), node_count=1025)
    assert select_grid(build_problem(inputs))[0].is_warped
    assert not select_grid(build_problem(inputs, "grid_warping"))[0].is_warped


def test_ridges_and_linear_coordinates_can_be_disabled(rng, build_inputs):
    x = rng.uniform(0.1, 0.9, 1000)
    inputs = build_inputs(np.c_[x, x + rng.normal(0, 1e-3, 1000)])
    problem = build_problem(inputs)
    assert len(select_ridges(problem, inputs.grid, (112, 112))) == 1
    assert [coordinate.name for coordinate in select_linear_coordinates(problem)] == ["diagonal", "antidiagonal"]
    assert select_ridges(build_problem(inputs, "ridge_search"), inputs.grid, (112, 112)) == []
    assert select_linear_coordinates(build_problem(inputs, "linear_coordinates")) == ()


def test_disabled_networks_are_not_trained(rng, build_inputs, monkeypatch):
    monkeypatch.setattr("zfit_relkde.model_selection.pipeline.train_ensemble", lambda *_: pytest.fail("trained"))
    problem = build_problem(build_inputs(rng.random((600, 2)), node_count=17), "network_correction")
    assert problem.allows_networks
    _, settings, _ = run_pipeline(problem)
    assert not settings.approximation_model.needs_networks


def test_coarsening_reduces_the_grid_and_conserves_the_weights(rng, build_inputs):
    inputs = build_inputs(rng.random(500), node_count=2049)
    coarse_sample, _, _ = run_pipeline(build_problem(inputs))
    fine_sample, _, _ = run_pipeline(build_problem(inputs, "grid_coarsening"))
    assert coarse_sample.grid.shape < fine_sample.grid.shape
    assert coarse_sample.sumw.sum() == pytest.approx(500)


def test_resampled_candidate_weights_are_unbiased(rng, build_inputs):
    _, settings, _ = run_pipeline(build_problem(build_inputs(rng.beta(2, 3, 60))))
    model = settings.approximation_model
    assert len(model.candidates) > 1
    replicas = [resample_candidate_weights(model, rng) for _ in range(1000)]
    weights = np.array([[candidate.weight for candidate in replica.candidates] for replica in replicas])
    assert weights.mean(axis=0) == pytest.approx([candidate.weight for candidate in model.candidates], abs=0.04)
    assert weights.std(axis=0).min() > 0.1


def test_residual_half_width_is_twice_the_std_of_a_gaussian(rng, build_inputs):
    std = 0.1
    inputs = build_inputs(np.r_[rng.normal(0.5, std, 500).clip(0, 1), rng.random(500)])
    grid_values = np.exp(-0.5 * ((inputs.grid.unit_nodes[0] - 0.5) / std) ** 2)
    arguments = inputs.sample, Exposure(inputs.region), Epanechnikov(), grid_values
    assert limit_to_residual_bandwidth([4.0], *arguments) == pytest.approx([2 * std], rel=0.01)
    assert limit_to_residual_bandwidth([0.05], *arguments) == (0.05,)
