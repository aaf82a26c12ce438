"""Axis labels and two-dimensional pulls."""

import numpy as np
import pytest
import zfit
from reference import (
    DALITZ,
    draw_events,
    flat_density,
)

import zfit_relkde as rk


@pytest.mark.slow
def test_figures_use_labels_and_show_pulls(rng):
    dalitz = DALITZ.labelled(x="$s$")
    model = zfit.pdf.SumPDF([rk.FormulaPDF("x", obs=dalitz), rk.UniformPDF(obs=dalitz)], 0.5)
    data = draw_events(DALITZ, flat_density, 4000, rng)
    assert rk.plot.projection(model, data, "x").child_axes[0].get_xlabel() == "$s$"
    assert rk.plot.projection(model, obs=dalitz.mass("ac", label="m")).get_xlabel() == "m"
    assert rk.plot.map2d(model, dalitz.square(("m", "theta"))).get_ylabel() == "theta"
    mismodeled_pulls, correct_pulls = (
        rk.plot.pulls2d(pdf, data).collections[0].get_array() for pdf in (model, model.pdfs[1])
    )
    assert np.ma.std(correct_pulls) == pytest.approx(1, abs=0.2)
    assert mismodeled_pulls[:, :100].mean() > 0.5 > -0.3 > mismodeled_pulls[:, 200:].mean()
