"""Figures of limits and impacts."""

import matplotlib.pyplot as plt
import numpy as np
import pandas
import pytest
from scipy import stats

import zfit_relkde as rk


@pytest.fixture(autouse=True)
def _close_figures():
    yield
    plt.close("all")


def create_gaussian_limit(error):
    """Return the limit of a Gaussian measurement of 0."""
    values = error * np.arange(5.0)
    table = pandas.DataFrame({"value": values, "observed": 2 * stats.norm.sf(values / error)})
    expected = {}
    for sigma, name in enumerate(["expected -2", "expected -1", "expected", "expected +1", "expected +2"], -2):
        table[name] = stats.norm.sf(values / error - sigma) / stats.norm.cdf(sigma)
        expected[sigma] = error * (sigma + stats.norm.isf(0.05 * stats.norm.cdf(sigma)))
    return rk.UpperLimit("strength", "mu", 0.95, expected[0], expected, table)


def test_scan_is_interpolated_between_the_tested_values():
    ax = rk.plot.limit(create_gaussian_limit(2.0))
    values, cls = ax.lines[0].get_data()
    assert cls == pytest.approx(2 * stats.norm.sf(values / 2))
    assert ax.get_legend().get_texts()[-1].get_text() == "95% CL: mu < 3.92"


def test_several_limits_are_drawn_against_their_keys():
    ax = rk.plot.limit({130: create_gaussian_limit(2.0), 120: create_gaussian_limit(1.0)})
    assert ax.lines[0].get_xydata().ravel() == pytest.approx([120, 1.96, 130, 3.92], abs=1e-3)
    assert ax.collections[0].get_paths()[0].vertices[:, 1].max() == pytest.approx(2 * 3.656, abs=1e-2)
    with pytest.raises(TypeError, match="compute_upper_limit"):
        rk.plot.limit(1.5)


def test_impacts_are_sorted_and_the_smallest_are_added_in_quadrature():
    columns = ["data", "signal", "background", "theta", "total"]
    table = pandas.DataFrame([[0.1, 0, 0, 0.9, 0.9], [12, 3, 4, 84, 85]], ["theta", "mu"], columns)
    ax = rk.plot.impacts(table, max_sources=1)
    assert ax.get_xlabel() == "error on mu"
    bars = {label.get_text(): bar.get_width() for label, bar in zip(ax.get_yticklabels(), ax.patches, strict=True)}
    assert list(bars.items()) == [("total", 85), ("data", 12), ("theta", 84), ("2 others", 5)]
    with pytest.raises(ValueError, match="has the parameters"):
        rk.plot.impacts(table, "mass")
