"""`uncertainty`, `variations`, `load_map` and the descriptions of projections, slices and histograms."""

import numpy as np
import pytest
import zfit
from amplitude_models import PLOT
from numpy.testing import assert_allclose
from reference import UNIT_INTERVAL

import zfit_relkde as rk

PLANE = UNIT_INTERVAL * rk.OneDimPhaseSpace("y", 0, 1)
X = np.linspace(0.1, 0.9, 5)


def derive_densities(pdf):
    return pdf.create_projection_pdf(limits=zfit.Space("y", 0.4, 0.6)), pdf.at(y=0.5)


def build_estimate(rng):
    return rk.RelativeKDE(rng.random((2000, 2)), obs=PLANE, bandwidth=0.3, bins=17)


@pytest.mark.slow
def test_uncertainty_is_the_scatter_between_samples(rng):
    values = [[pdf.pdf(X) for pdf in derive_densities(build_estimate(rng))] for _ in range(40)]
    for pdf, expected in zip(derive_densities(build_estimate(rng)), np.std(values, axis=0), strict=True):
        assert pdf.uncertainty(X).mean() == pytest.approx(expected.mean(), rel=0.2)


def test_variations_and_maps_follow_the_estimate(rng, tmp_path):
    estimate = build_estimate(rng)
    expected_variations = derive_densities(estimate.variations()["rougher"])
    for pdf, expected in zip(derive_densities(estimate), expected_variations, strict=True):
        assert_allclose(pdf.variations()["rougher"].pdf(X), expected.pdf(X))
        rk.save(pdf, tmp_path / "derived.rkde")
        assert_allclose(rk.load_map(tmp_path / "derived.rkde")(np.r_[X, 2]), pdf.pdf(np.r_[X, 2]), rtol=1e-6)
        assert repr(pdf).startswith("<Density ")
        assert type(pdf).__name__ not in pdf.describe()


def test_map_of_a_projection_follows_the_boundary(tmp_path):
    pdf = rk.FormulaPDF("s + t", obs=PLOT).create_projection_pdf(obs="s")
    rk.save(pdf, tmp_path / "projection.rkde")
    assert_allclose(rk.load_map(tmp_path / "projection.rkde")(3 * X), pdf.pdf(3 * X), rtol=1e-9)
    assert rk.load_map(tmp_path / "projection.rkde")([9.0]).tolist() == [0]


def test_histogram_has_multinomial_errors_and_other_interpolations():
    histogram = np.array([300, 100]), np.array([0, 0.5, 1])
    pdf = rk.GridPDF.from_hist(histogram, UNIT_INTERVAL, interpolation="nearest")
    assert_allclose(pdf.uncertainty([0.2, 0.7]), 2 * np.sqrt(0.75 * 0.25 / 400), rtol=0.15)
    assert_allclose(pdf.variations()["linear"].pdf(X), rk.GridPDF.from_hist(histogram, UNIT_INTERVAL).pdf(X))
    for call in (
        rk.GridPDF([1, 2], obs=UNIT_INTERVAL).variations,
        lambda: rk.UniformPDF(obs=PLANE).uncertainty([[0, 0]]),
    ):
        with pytest.raises(ValueError, match="needs a sample or a histogram with errors"):
            call()
