"""`goodness_of_fit` rejects wrong models and reports where they deviate."""

import numpy as np
import pytest
import zfit
from reference import (
    UNIT_INTERVAL,
    draw_events,
)

import zfit_relkde as rk


def bump_density(points):
    return 1 + 4 * np.exp(-((points[:, 0] - 0.5) ** 2) / 0.01)


@pytest.mark.slow
def test_wrong_models_are_rejected_and_a_fitted_model_is_accepted(rng):
    sample = draw_events(UNIT_INTERVAL, bump_density, 5000, rng)
    width = zfit.Parameter("width", 0.1, 0.01, 0.3)
    model = zfit.pdf.SumPDF(
        [zfit.pdf.Gauss(0.5, width, obs=UNIT_INTERVAL.space), rk.UniformPDF(obs=UNIT_INTERVAL)], 0.415
    )
    assert rk.goodness_of_fit(model, sample).p_value == 1 / 201
    assert rk.goodness_of_fit(rk.RelativeKDE(sample, obs=UNIT_INTERVAL, bandwidth=0.25), sample, toys=50) < 0.03
    result = zfit.minimize.Minuit().minimize(zfit.loss.UnbinnedNLL(model, UNIT_INTERVAL.data(sample)))
    assert rk.goodness_of_fit(model, sample, result=result) > 0.01


def test_two_peaks_fitted_by_one_gaussian_are_rejected(rng):
    x = np.r_[rng.normal(0.2, 0.02, 70), rng.normal(0.8, 0.02, 70)]
    model = zfit.pdf.Gauss(zfit.Parameter("mean", 0.4), zfit.Parameter("width", 0.1, 0.01, 1), obs=UNIT_INTERVAL.space)
    result = zfit.minimize.Minuit().minimize(zfit.loss.UnbinnedNLL(model, UNIT_INTERVAL.data(x)))
    assert rk.goodness_of_fit(model, x, result=result) < 0.02


@pytest.mark.parametrize("mismodeling", ["last variable", "correlation"])
def test_every_variable_is_tested_and_the_cells_are_reported(rng, mismodeling):
    cube = zfit.Space([*"abcde"], lower=[0] * 5, upper=[1] * 5)
    points = rng.random((100, 5))
    points[:, 4] = points[:, 4] ** 2 if mismodeling == "last variable" else (points[:, 2] + 0.2 * points[:, 4]) % 1
    p_value = rk.goodness_of_fit(rk.UniformPDF(obs=cube), points)
    assert p_value < 0.02
    assert p_value.worst.endswith("e" if mismodeling == "last variable" else "c, e")
    lower, upper = (p_value.table[[f"{name} {side}" for name in "abcd"]].to_numpy() for side in ("lower", "upper"))
    counts = np.all((points[:, None, :4] > lower) & (points[:, None, :4] <= upper), axis=2).sum(axis=0)
    assert p_value.table["observed"].tolist() == pytest.approx(counts)
    assert p_value.table["expected"].tolist() == pytest.approx(100 * np.prod(upper - lower, axis=1), abs=0.25)
    assert np.sum(p_value.pulls**2) == pytest.approx(p_value.chi2)
