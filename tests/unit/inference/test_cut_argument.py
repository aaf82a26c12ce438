"""The `cut` argument of goodness-of-fit tests and plots."""

import pytest
import zfit
from numpy.testing import assert_allclose
from reference import UNIT_INTERVAL

import zfit_relkde as rk

PLANE = UNIT_INTERVAL * zfit.Space("y", 0, 1)


@pytest.fixture
def table(rng):
    """Uniform events, of which those with `is_good` follow `model`."""
    x, y = rng.random((2, 4000))
    return {"x": x, "y": y, "is_good": x + rng.random(4000) > 1}


@pytest.fixture
def model():
    return rk.FormulaPDF("x", obs=PLANE)


def test_cut_on_other_columns_selects_only_the_data(model, table):
    assert rk.goodness_of_fit(model, table, cut="is_good", toys=50) > 0.05
    assert rk.goodness_of_fit(model, table, toys=50) < 0.05


def test_cut_on_the_variables_restricts_the_model_too(model, table):
    data = PLANE.data(table, cut="is_good")
    assert rk.goodness_of_fit(model, data, cut="y > x", toys=50) > 0.05

    x, counts = rk.plot.projection(model, data, "x", 10, cut="y > x").lines[0].get_data()
    assert_allclose(counts, int(data.num_entries) * 0.2 * x * (1 - x), rtol=0.02)


def test_cut_on_variables_and_other_columns_is_rejected(model, table):
    with pytest.raises(ValueError, match="mixes"):
        rk.plot.projection(model, table, cut="is_good && y > x")
