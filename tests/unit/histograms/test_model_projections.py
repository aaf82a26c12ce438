"""Histograms of composite models."""

import numpy as np
import pytest
import zfit
from numpy.testing import assert_allclose
from reference import (
    DALITZ,
    DALITZ_REFERENCE_REGION,
    compute_p_value,
)

import zfit_relkde as rk


@pytest.mark.slow
def test_histograms_of_a_sum_of_products_match_direct_integrals(model):
    window = zfit.Space("mass", 0.4, 0.6)
    edges = np.array([0.5, 1, 1.2, 2.5])
    histogram = rk.to_hist(model, obs="x", bins=edges, limits=window)
    signal, background = (component.pdfs[0] for component in model.pdfs)
    for i, content in enumerate(histogram.values()):
        points, weights = DALITZ_REFERENCE_REGION.build_rule([edges[i : i + 2], (0, 9)])
        expected = (300 * 0.6826899 * signal.pdf(points) + 700 * 0.2 * background.pdf(points)).numpy() @ weights
        assert content == pytest.approx(expected, rel=2e-4)
    assert rk.to_hist(model, obs=("y", "x"), bins=(7, 9)).sum() == pytest.approx(1000, rel=1e-4)
    slice_histogram = rk.to_hist(model, "mass", 200, at={"x": 1.0, "y": 0.8})
    centers = slice_histogram.axes["mass"].centers
    assert_allclose(
        slice_histogram.values() * 200,
        model.ext_pdf(np.column_stack([0 * centers + 1, 0 * centers + 0.8, centers])),
        rtol=1e-3,
    )
    counts, _ = np.histogram(model.sample(20_000)["y"], 20, DALITZ.region.bounds["y"])
    assert compute_p_value(counts, rk.to_hist(model, "y", 20).values()) > 1e-3
