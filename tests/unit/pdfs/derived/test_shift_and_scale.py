"""Shifted and scaled densities against their closed forms."""

import numpy as np
import pytest
import zfit
from densities import ANGLE
from numpy.testing import assert_allclose
from scipy.stats import norm

import zfit_relkde as rk

WIDE = rk.OneDimPhaseSpace("x", -6, 6)


def test_morph_shifts_and_scales_the_density():
    pdf = rk.GridPDF.from_pdf(zfit.pdf.Gauss(0.5, 0.7, obs=WIDE.space), bins=2000)
    points = np.linspace(-2, 3, 11)
    assert_allclose(pdf.morph(shift=0.3, scale=1.2).pdf(points), norm.pdf(points, 0.8, 0.84), rtol=2e-3)
    assert_allclose(pdf.morph(scale=1.2, centre=0).pdf(points), norm.pdf(points, 0.6, 0.84), rtol=2e-3)
    angular = rk.FormulaPDF("2 + cos(phi)", obs=ANGLE)
    assert_allclose(angular.morph(shift=2.5).pdf(points), (2 + np.cos(points - 2.5)) / (4 * np.pi), rtol=1e-8)
    for invalid_options, message in [
        ({"scale": 2}, "periodic"),
        ({"scale": -1}, "positive"),
        ({"shift": {"z": 1}}, "entries for"),
    ]:
        with pytest.raises(ValueError, match=message):
            angular.morph(**invalid_options)


@pytest.mark.parametrize("options", [{}, {"bandwidth": 0.4}])
@pytest.mark.slow
def test_morph_gives_the_errors_of_the_exact_model(rng, options):
    shift = zfit.Parameter("shift", 0.0, -1, 1)
    scale = zfit.Parameter("scale", 1.0, 0.5, 2)
    pdf = rk.RelativeKDE(rng.normal(0, 1, 100_000), obs=WIDE, **options).morph(shift=shift, scale=scale)
    sampler = pdf.create_sampler(n=2000)
    loss = zfit.loss.UnbinnedNLL(pdf, sampler)
    for _ in range(6):
        sampler.resample(params={shift: 0.2, scale: 1.1})
        result = zfit.minimize.Minuit().minimize(loss)
        errors = [result.hesse()[param]["error"] for param in (shift, scale)]
        assert_allclose(errors, [1.1 / np.sqrt(2000), 1.1 / np.sqrt(4000)], rtol=0.08)
    gradients = [
        np.array(loss.gradient([shift, scale], numgrad=False, paramvals={shift: float(shift) + step}))
        for step in (1e-6, -1e-6)
    ]
    assert_allclose(
        np.array(loss.hessian([shift, scale], numgrad=False))[0],
        (gradients[0] - gradients[1]) / 2e-6,
        rtol=1e-3,
        atol=0.1,
    )
