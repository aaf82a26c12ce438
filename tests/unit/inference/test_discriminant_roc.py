"""The likelihood-ratio discriminant and its ROC curve."""

import numpy as np
import pytest
import zfit
from numpy.testing import assert_allclose
from reference import (
    UNIT_INTERVAL,
)
from scipy.stats import norm

import zfit_relkde as rk

WIDE = rk.OneDimPhaseSpace("x", -6, 6)


def test_discriminant_of_two_gaussians_matches_the_closed_form(rng):
    signal, background = (zfit.pdf.Gauss(mean, 1, obs=WIDE.space) for mean in (0.6, -0.6))
    discriminant = rk.Discriminant(signal, background)
    area = norm.cdf(1.2 / np.sqrt(2))
    assert_allclose(discriminant([-1.0, 0.5]), 1 / (1 + np.exp([1.2, -0.6])), rtol=1e-6)
    curve = discriminant.roc()
    assert curve.area == pytest.approx(area, abs=1e-4)
    assert np.interp(0.1, *curve[:2]) == pytest.approx(norm.sf(norm.isf(0.1) - 1.2), abs=1e-3)
    assert discriminant.roc_area(rng.normal(0.6, 1, 20_000), rng.normal(-0.6, 1, 20_000)) == pytest.approx(
        area, abs=0.006
    )
    assert rk.Discriminant(signal, signal).roc_area([0.0, 1.0], [2.0]) == 0.5
    with pytest.raises(ValueError, match="one phase space"):
        rk.Discriminant(signal, rk.UniformPDF(obs=UNIT_INTERVAL))
