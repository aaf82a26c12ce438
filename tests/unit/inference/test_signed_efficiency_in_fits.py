"""Template effects, profiles and toys of a fit whose default efficiency comes from a sample with signed weights."""

import numpy as np
import pytest
import zfit
from reference import UNIT_INTERVAL

import zfit_relkde as rk


@pytest.mark.slow
def test_template_error_profile_and_toys_agree_with_the_error_of_a_slope(rng):
    event_count = 8000
    table = {"x": rng.random(event_count), "u": rng.random(event_count), "w": rng.normal(1, 0.8, event_count)}
    efficiency = rk.Efficiency(
        table, table, cut="u < 0.4 + 0.2 * x", weights="w", generated_weights="w", obs=UNIT_INTERVAL
    )
    slope = zfit.Parameter("slope", 0.1, -3, 3)
    model = efficiency.apply(zfit.pdf.Exponential(slope, obs=UNIT_INTERVAL.space))
    result = zfit.minimize.Minuit().minimize(zfit.loss.UnbinnedNLL(model, model.sample(5000)))

    # The variance of the slope of log(efficiency) is 12 (1 - efficiency) / (efficiency * effective event count).
    expected_error = np.sqrt(12 * (1 + 0.8**2) / event_count)
    effects = rk.template_effects(result).params[slope]
    assert effects["template_error"] == pytest.approx(expected_error, rel=0.2)

    study = rk.toys(result, 5, seed=1)
    assert study.table["valid"].all()
    assert study.table["error"].mean() == pytest.approx(effects["error"], rel=0.2)

    profile = zfit.minimize.Minuit().minimize(rk.profiled(result))
    assert profile.hesse(slope)[slope]["error"] == pytest.approx(effects["error"], rel=0.2)
