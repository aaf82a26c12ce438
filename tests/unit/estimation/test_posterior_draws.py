"""Random models for the replicas of an efficiency."""

from dataclasses import replace

import numpy as np
import pytest

from zfit_relkde.estimation.approximation.basis_functions import BasisFunction
from zfit_relkde.estimation.approximation.candidate_models import SparseBasisModel
from zfit_relkde.estimation.approximation.model import ApproximationModel
from zfit_relkde.estimation.approximation.posterior import draw_posterior_model
from zfit_relkde.numerics.grid import Axis

STEP = SparseBasisModel(0.7, "odds", (1e4, 9.0), (0.0, 3.0), ((), (BasisFunction(0, "step", 0.3, 0.05),)))


def build_model(*candidates):
    return ApproximationModel((Axis("x", 0.0, 1.0),), (), candidates)


def draw_candidates(model):
    return [draw_posterior_model(model, seed).candidates[0] for seed in range(500)]


def test_candidates_are_drawn_by_weight_and_equally_for_similar_models():
    first, second = (
        np.array([candidate.link for candidate in draw_candidates(build_model(*candidates))])
        for candidates in (
            (STEP, replace(STEP, link="sum", weight=0.3)),
            (replace(STEP, link="sum", weight=0.33), replace(STEP, weight=0.67)),
        )
    )
    assert np.mean(first == "odds") == pytest.approx(0.7, abs=0.06)
    assert np.mean(first == second) > 0.94


def test_prior_means_follow_the_prior():
    candidates = draw_candidates(build_model(STEP))
    pulls = np.array([np.divide(drawn.prior_means, np.sqrt(drawn.prior_variances)) for drawn in candidates])
    np.testing.assert_allclose(np.cov(pulls.T), np.eye(4), atol=0.2)


@pytest.mark.parametrize("changes", [{"location": 0.31}, {"width": 0.058}])
def test_drawn_terms_can_shift_and_widen_a_step(changes):
    (candidate,) = draw_posterior_model(build_model(STEP), 0).candidates
    x = np.linspace(0, 1, 500)
    design = np.transpose([function(x, 0.0, False) for (function,) in candidate.terms[1:]])
    target = STEP.terms[1][0]._replace(**changes)(x, 0.0, False)
    residuals = target - design @ np.linalg.lstsq(design, target)[0]
    assert np.linalg.norm(residuals) < 0.25 * np.linalg.norm(target - design[:, 0])
