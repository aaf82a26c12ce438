"""Pulls and spreads of toy studies that redraw the templates."""

import numpy as np
import pytest
import zfit
from fit_models import fit_template_model
from reference import UNIT_INTERVAL

import zfit_relkde as rk


def minimize(loss):
    return rk.Minuit(tol=1e-5).minimize(loss)


@pytest.mark.slow
@pytest.mark.parametrize("weighted", [False, True])
def test_redrawn_templates_widen_the_pulls_unless_corrected(rng, weighted):
    result = fit_template_model(rng, weighted)
    plain = rk.toys(result, 400, seed=1, corrected=False).summary.loc["s"]
    corrected = rk.toys(result, 40, seed=1, corrected=True).summary.loc["s"]
    peak, template = result.loss.model[0].pdfs
    error = next(iter(result.hesse().values()))["error"]
    models = (zfit.pdf.SumPDF([peak, replica]) for replica in template.bootstrap(25, seed=1))
    refits = [minimize(result.loss.create_new(model=model)).params["s"]["value"] for model in models]
    ratio = np.hypot(1, np.std(refits, ddof=1) / error)
    assert plain["pull width"] > 1 + 2 * plain["pull width error"]
    assert plain["pull width"] == pytest.approx(ratio, rel=0.25)
    assert corrected["pull width"] == pytest.approx(1, abs=3 * corrected["pull width error"])
    assert corrected["pull mean"] == pytest.approx(0, abs=3 * corrected["pull mean error"])


@pytest.mark.slow
def test_redrawn_efficiency_has_the_error_of_template_effects(rng):
    generated = rng.random(2000)
    slope = zfit.Parameter("k", -1.0)
    efficiency = rk.Efficiency(
        generated[rng.random(2000) < 0.6 + 0.2 * generated], generated, obs=UNIT_INTERVAL, degree=1
    )
    model = efficiency.apply(zfit.pdf.Exponential(slope, obs=UNIT_INTERVAL.space))
    result = minimize(zfit.loss.UnbinnedNLL(model, model.sample(20_000)))
    toy_std = rk.toys(result, 100, seed=1, corrected=False).table["value"].std()
    assert toy_std == pytest.approx(rk.template_effects(result).params[slope]["error"], rel=0.2)
