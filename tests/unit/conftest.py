import numpy as np
import pytest
import zfit
from reference import DALITZ, draw_events

import zfit_relkde as rk


@pytest.fixture(scope="module")
def model():
    """An extended sum of two products of a Dalitz plot and a mass."""
    mass = zfit.Space("mass", 0, 1, label="m")
    sample = draw_events(DALITZ, lambda p: p[:, 0], 2000, np.random.default_rng(0))
    signal = zfit.pdf.ProductPDF([rk.FormulaPDF("y", obs=DALITZ), zfit.pdf.Gauss(0.5, 0.1, obs=mass)], extended=300.0)
    template = rk.RelativeKDE(sample, obs=DALITZ, bandwidth=0.5)
    background = rk.FactorisedPDF([template, rk.UniformPDF(obs=mass)], extended=700.0)
    return zfit.pdf.SumPDF([signal, background])
