"""zfit's conditional and convolved PDFs stay normalized when they are combined with phase spaces."""

import numpy as np
import pytest
import zfit
from densities import ANGLE
from numpy.testing import assert_allclose
from reference import UNIT_INTERVAL, compute_p_value
from scipy.special import erf

import zfit_relkde as rk


@pytest.mark.slow
def test_restricted_conditional_pdf_keeps_its_normalization():
    width_parameter = zfit.Parameter("width", 0.2)
    width_space = zfit.Space("w", 0.1, 0.5)
    gaussian = zfit.pdf.Gauss(0.5, width_parameter, obs=UNIT_INTERVAL.space)
    conditional_pdf = zfit.pdf.ConditionalPDFV1(gaussian, {width_parameter: width_space})
    restricted_pdf = rk.restrict(conditional_pdf, UNIT_INTERVAL * width_space)

    x = np.array([0.5, 0.4, 0.9])
    widths = np.array([0.12, 0.3, 0.45])
    normalization = np.sqrt(2 * np.pi) * widths * erf(0.5 / np.sqrt(2) / widths)
    expected = np.exp(-((x - 0.5) ** 2) / (2 * widths**2)) / normalization
    assert_allclose(restricted_pdf.pdf(np.c_[x, widths]), expected, rtol=1e-5)


@pytest.mark.slow
@pytest.mark.parametrize("in_sum", [False, True])
def test_convolution_wraps_around_a_periodic_axis(in_sum):
    amplitude = 1 if in_sum else 0.5
    pdf = rk.FormulaPDF(f"1 + {amplitude} * cos(phi - 2.5)", obs=ANGLE)
    if in_sum:
        pdf = zfit.pdf.SumPDF([pdf, rk.UniformPDF(obs=ANGLE)], 0.5)
    resolution = zfit.pdf.Gauss(0.0, 0.4, obs=zfit.Space("phi", -2, 2))
    smeared_pdf = zfit.pdf.FFTConvPDFV1(pdf, resolution, obs=ANGLE.space)
    smeared_amplitude = 0.5 * np.exp(-0.08)  # damped by exp(-0.4^2 / 2)

    angles = np.linspace(-3.14, 3.14, 9)
    assert_allclose(smeared_pdf.pdf(angles), (1 + smeared_amplitude * np.cos(angles - 2.5)) / (2 * np.pi), rtol=2e-3)

    edges = np.linspace(-np.pi, np.pi, 21)
    bin_integrals = np.diff(edges + smeared_amplitude * np.sin(edges - 2.5))
    counts, _ = np.histogram(smeared_pdf.sample(20_000).to_numpy(), edges)
    assert compute_p_value(counts, bin_integrals) > 1e-3
    assert pdf.pdf([3.2]).numpy() == 0
