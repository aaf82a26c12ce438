"""Projections, maps and slices of models and efficiencies."""

import sys

import matplotlib.pyplot as plt
import numpy as np
import pytest
from reference import (
    DALITZ,
    draw_events,
    flat_density,
)

import zfit_relkde as rk


def test_figures_show_the_values_of_the_model(model, rng):
    data = model.sample(1000)
    ax = rk.plot.projection(model, data, obs="mass", bins=20)
    assert np.mean(ax.lines[0].get_ydata()) == pytest.approx(50)
    assert [text.get_text() for text in ax.get_legend().get_texts()][::3] == ["total", "data"]
    assert 0.5 < np.std(ax.child_axes[0].patches[1].get_data().values) < 1.5

    efficiency = rk.Efficiency(draw_events(DALITZ, flat_density, 2000, rng), obs=DALITZ, n_generated=4000, bandwidth=1)
    for density, options, mean in [
        (efficiency, {}, 0.5),
        (model, {}, 1000),
        (model, {"at": {"mass": 0.0}, "log": True}, 0.7),
    ]:
        pixels, boundary = rk.plot.map2d(density, **options).collections
        volume = 1 if density is efficiency else DALITZ.volume
        assert pixels.get_array().mean() * volume == pytest.approx(mean, rel=0.03)
        assert np.ptp(boundary.get_paths()[0].vertices[:, 0]) == pytest.approx(1.7256**2 - 0.636**2, rel=0.02)
    assert len(rk.plot.projection(efficiency, obs="y").collections) == 1
    line = rk.plot.slices(efficiency, "y", {"x": [1.0, 2.0]}).lines[1]
    assert np.nanmean(line.get_ydata()) == pytest.approx(0.5, rel=0.1)
    plt.close("all")


def test_missing_extra_is_named(model, monkeypatch):
    monkeypatch.setitem(sys.modules, "matplotlib.pyplot", None)
    with pytest.raises(ImportError, match=r"zfit_relkde\[plot\]"):
        rk.plot.map2d(model)


def test_slice_of_a_flat_density_is_flat_up_to_the_boundary():
    values = rk.plot.slices(rk.UniformPDF(obs=DALITZ), "x", {"y": 1.0}).lines[0].get_ydata()
    assert values[np.isfinite(values)] == pytest.approx(1 / DALITZ.volume, rel=1e-3)
    plt.close("all")
