"""Legendre moments against their closed form."""

import matplotlib.pyplot as plt
import numpy as np
import pytest
from amplitude_models import PLOT
from numpy.testing import assert_allclose

import zfit_relkde as rk

SPACE = rk.OneDimPhaseSpace("m", 0, 1) * rk.OneDimPhaseSpace("c", -1, 1)


def get_model_sums(ax):
    return ax.patches[0].get_data().values


def get_data_sums(ax):
    return ax.containers[0].lines[0].get_ydata()


@pytest.fixture(autouse=True)
def _close_figures():
    yield
    plt.close("all")


def test_moments_of_model_and_weighted_data_match_the_closed_form():
    model = rk.FormulaPDF("1 + m * c", obs=SPACE)
    axes = rk.plot.moments(model, model.sample(20_000), "m", "c", bins=2, orders=range(3), weights=np.full(20_000, 2))
    expected = 20_000 * np.array([[1, 1], [0.25 / 3, 0.75 / 3], [0, 0]])
    assert_allclose(list(map(get_model_sums, axes)), expected, atol=1e-3)
    assert_allclose(list(map(get_data_sums, axes)), expected, atol=600)


@pytest.mark.slow
def test_default_cosine_is_the_helicity_of_the_pair():
    model = rk.FormulaPDF("t", obs=PLOT)
    data = model.sample(20_000)
    (ax,) = rk.plot.moments(model, data, PLOT.mass("ab"), bins=3, orders=[1])
    columns = data.to_pandas()
    edges = ax.patches[0].get_data().edges
    expected, _ = np.histogram(np.sqrt(columns["s"]), edges, weights=PLOT.helicity("ab")(columns))
    assert_allclose(get_data_sums(ax), expected)
    assert_allclose(get_model_sums(ax), expected, atol=200)


@pytest.mark.parametrize(
    ("options", "message"), [({}, "pass the `cosine`"), ({"cosine": "c", "orders": [-1]}, "whole numbers")]
)
def test_invalid_arguments_are_refused(options, message):
    with pytest.raises(ValueError, match=message):
        rk.plot.moments(rk.UniformPDF(obs=SPACE), None, "m", **options)
