"""Estimates from the sWeights of hepstats."""

import hepstats.splot
import numpy as np
import pandas as pd
import pytest
import zfit
from reference import (
    UNIT_INTERVAL,
    compute_rms_difference,
)

import zfit_relkde as rk


@pytest.mark.slow
def test_sweights_recover_the_signal_density(rng):
    mass = zfit.Space("mass", -6, 6)
    frame = pd.DataFrame(
        {
            "mass": np.r_[rng.normal(0, 1, 5000), rng.uniform(-6, 6, 10_000)],
            "x": np.r_[rng.beta(2, 5, 5000), rng.beta(5, 1, 10_000)],
        }
    )
    yields = [zfit.Parameter(name, 7000, 0, 20_000) for name in ("signal", "background")]
    model = zfit.pdf.SumPDF(
        [zfit.pdf.Gauss(0, 1, obs=mass, extended=yields[0]), rk.UniformPDF(obs=mass, extended=yields[1])]
    )
    data = zfit.Data(frame.mass.to_numpy(), obs=mass)
    zfit.minimize.Minuit().minimize(zfit.loss.ExtendedUnbinnedNLL(model, data))
    weights = hepstats.splot.compute_sweights(model, data)[yields[0]]
    points = np.linspace(0, 1, 200)
    pdf = rk.RelativeKDE(frame, obs=UNIT_INTERVAL, weights=weights)
    assert compute_rms_difference(pdf.pdf(points), points * (1 - points) ** 4) < 0.08
