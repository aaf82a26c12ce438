"""Categories, stacks, blinded windows, labels and legends of projections."""

import matplotlib.pyplot as plt
import numpy as np
import pytest
import zfit
from numpy.testing import assert_allclose

import zfit_relkde as rk

MASS = zfit.Space("m", 100, 150, label="$m$ [GeV]")


@pytest.fixture(autouse=True)
def _close_figures():
    yield
    plt.close("all")


def build_model(signal_yield, background_yield, space=MASS):
    signal = rk.FormulaPDF("gaus(m, 125, 2)", obs=space, extended=signal_yield, label="signal")
    return zfit.pdf.SumPDF([signal, rk.UniformPDF(obs=space, extended=background_yield)])


def get_legend_labels(ax):
    return [text.get_text() for text in ax.get_legend().get_texts()]


def get_data_points(ax):
    return ax.containers[0].lines[0].get_xydata().T


def get_pulls(ax):
    return ax.child_axes[0].patches[1].get_data().values


def test_categories_with_different_ranges_are_added_and_stacked(rng):
    models = [build_model(10.0, 100.0), build_model(30.0, 200.0, zfit.Space("m", 110, 160))]
    datasets = [rng.uniform(100, 150, 110), rng.uniform(110, 160, 230)]
    ax = rk.plot.projection(models, datasets, bins=24, stack=True)
    assert ax.get_ylabel() == "Events / 2.5 GeV"
    assert get_legend_labels(ax) == ["total", "signal", "component 2", "data"]
    assert get_data_points(ax)[1].tolist() == np.histogram(np.concatenate(datasets), 24, (100, 160))[0].tolist()
    assert 24 * ax.lines[0].get_ydata().mean() == pytest.approx(340)
    signal_heights, background_heights = (area.get_paths()[0].vertices[:, 1] for area in ax.collections[:2])
    assert (background_heights.min(), background_heights.max()) == pytest.approx((0, 15))
    assert signal_heights.max() == pytest.approx(15 + 40 * 2.5 / np.sqrt(8 * np.pi), rel=0.01)


def test_blinded_events_do_not_change_the_figure(rng):
    model = rk.UniformPDF(obs=MASS)
    sidebands = np.r_[rng.uniform(100, 120, 40), rng.uniform(130, 150, 40)]
    empty, filled = (
        rk.plot.projection(model, data, bins=10, blind=(122, 130))
        for data in (sidebands, np.r_[sidebands, rng.uniform(120, 130, 500)])
    )
    assert empty.get_ylim() == filled.get_ylim()
    assert_allclose(get_data_points(empty), get_data_points(filled))
    assert_allclose(filled.lines[0].get_ydata(), 10)
    assert np.flatnonzero(np.isnan(get_pulls(filled))).tolist() == [4, 5]
    assert get_legend_labels(filled) == ["model", "data", "blinded"]


def test_few_events_and_no_events_have_poisson_pulls():
    model = rk.UniformPDF(obs=MASS, extended=1.0)
    assert_allclose(get_pulls(rk.plot.projection(model, [101.0, 102.0], bins=5)), [2.35] + [-0.23] * 4, atol=0.01)
    assert_allclose(get_pulls(rk.plot.projection(model, zfit.Data(np.zeros(0), obs=MASS), bins=5)), -0.23, atol=0.01)


def test_legend_shows_no_class_names(rng):
    peaks = [zfit.pdf.Gauss(125, width, obs=MASS) for width in (1, 3)]
    template = rk.RelativeKDE(rng.uniform(100, 150, 200), obs=MASS, bandwidth=20)
    components = [
        zfit.pdf.SumPDF(peaks, 0.5, extended=5.0, label="Gaussian signal"),
        template.morph(shift=1.0, extended=zfit.Parameter("n_continuum", 10)),
        zfit.pdf.Exponential(-0.1, obs=MASS).create_extended(3.0),
        rk.UniformPDF(obs=MASS, name="fakes").create_extended(3.0),
    ]
    ax = rk.plot.projection(zfit.pdf.SumPDF(components), band=False)
    assert get_legend_labels(ax) == ["total", "Gaussian signal", "n_continuum", "component 3", "fakes"]


@pytest.mark.parametrize("log", [False, True])
def test_legend_lies_above_the_data(rng, log):
    ax = rk.plot.projection(build_model(1.0, 500.0), rng.uniform(100, 150, 500), log=log)
    ax.figure.draw_without_rendering()
    box = ax.get_legend().get_window_extent().transformed(ax.transData.inverted())
    x, y = np.array(ax.containers[0].lines[2][0].get_segments())[:, 1].T
    assert y[(x > box.x0) & (x < box.x1)].max() < box.y0


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"blind": (130, 120)}, "lower < upper"),
        ({"blind": (0, 200)}, "hides all bins"),
        ({"data": [[120.0]]}, "each of"),
    ],
)
def test_invalid_options_are_rejected(options, message):
    with pytest.raises(ValueError, match=message):
        rk.plot.projection([rk.UniformPDF(obs=MASS)] * 2, **options)


def test_band_includes_the_error_of_an_expected_yield(rng):
    """The shape is flat, so the band is the relative error of 100 events."""
    sample = rk.RelativeKDE(rng.uniform(100, 150, 100), obs=MASS, bandwidth=20)
    ax = rk.plot.projection(rk.UniformPDF(obs=MASS, extended=sample.expected_yield))
    heights = ax.collections[0].get_paths()[0].vertices[:, 1]
    assert np.ptp(heights) / 2 / heights.mean() == pytest.approx(0.1, rel=0.35)
