"""Densities and efficiencies built from histograms."""

import hist
import numpy as np
import pytest
from densities import ANGLE
from numpy.testing import assert_allclose
from reference import DALITZ, DALITZ_REFERENCE_REGION, UNIT_INTERVAL, draw_events, flat_density
from scipy.integrate import trapezoid

import zfit_relkde as rk

X = (np.arange(1000) + 0.5) / 1000
PIONS = {"mother": 5.279, "daughters": (0.14,) * 3, "pairs": ("ac", "bc")}


def build_regular_histogram(values, *names):
    names = names or [""] * np.ndim(values)
    axes = (hist.axis.Regular(n, 0, 1, name=name) for n, name in zip(np.shape(values), names, strict=True))
    return hist.Hist(*axes, data=np.array(values, float))


def integrate_bins(pdf, edges):
    """Return the integral of `pdf` in each bin, by the trapezoid rule, independently of `pdf.integrate`."""
    x = np.linspace(edges[:-1], edges[1:], 401, axis=1) + np.outer(np.diff(edges), np.linspace(1e-9, -1e-9, 401))
    return trapezoid(pdf.pdf(x.ravel()).numpy().reshape(x.shape), x)


@pytest.mark.parametrize("interpolation", ["nearest", "linear", "cubic"])
@pytest.mark.parametrize("edges", [[0, 1, 2, 3, 4, 6, 8, 12, 20, 40], np.geomspace(1e-3, 40, 9), np.linspace(0, 9, 7)])
def test_density_preserves_each_bin_content(rng, edges, interpolation, tmp_path):
    histogram = hist.Hist.new.Var(edges, name="x").Double().fill(rng.exponential(4, 100_000))
    pdf = rk.GridPDF.from_hist(histogram, interpolation=interpolation)
    expected = histogram.values() / histogram.sum()
    tolerances = {"rtol": 2e-3 if interpolation == "cubic" else 1e-5, "atol": 1e-6}  # atol allows for the density floor
    assert_allclose(integrate_bins(pdf, np.array(edges, float)), expected, **tolerances)
    assert_allclose(rk.to_hist(pdf, bins=edges).values(), expected, **tolerances)
    rk.save(pdf, tmp_path / "map.rkde")
    assert_allclose(rk.load(tmp_path / "map.rkde").pdf(X), pdf.pdf(X), rtol=1e-14)


def test_linear_and_sparse_histograms_are_reproduced():
    edges = np.array([0, 0.1, 0.3, 0.6, 1])
    line = rk.GridPDF.from_hist(hist.Hist(hist.axis.Variable(edges, name="x"), data=np.diff(edges**2)))
    assert_allclose(line.pdf([0.1, 0.45, 0.99]), [0.2, 0.9, 1.98], rtol=1e-4)
    for contents in ([0, 0, 7, 0, 1], [0, 900, 1000, 0, 0]):
        sparse = rk.GridPDF.from_hist(build_regular_histogram(contents))
        assert (sparse.pdf(X) > 0).numpy().all()
        assert_allclose(integrate_bins(sparse, np.linspace(0, 1, 6)), np.divide(contents, sum(contents)), atol=1e-5)


def test_contents_of_bins_cut_by_a_boundary_are_preserved(rng):
    events = draw_events(DALITZ, lambda p: np.exp(-2 * p[:, 0]), 200_000, rng)
    counts, x_edges, y_edges = histogram = np.histogram2d(*events.T, (8, 6), [(0.4, 3), (0, 1.9)])
    points, weights = DALITZ_REFERENCE_REGION.build_rule(nodes=(2000, 1000))
    values = rk.GridPDF.from_hist(histogram, DALITZ).pdf(points)
    integrals = np.histogram2d(*points.T, (x_edges, y_edges), weights=values * weights)[0]
    is_large = np.histogram2d(*points.T, (x_edges, y_edges), weights=weights)[0] > 0.25 * 0.325 * 1.9 / 6
    assert_allclose(integrals[is_large] * len(events), counts[is_large], rtol=0.015)


def test_density_is_continuous_across_a_periodic_boundary(rng):
    pdf = rk.GridPDF.from_hist(np.histogram(rng.vonmises(2.5, 1, 5000), 8, (-np.pi, np.pi)), ANGLE)
    assert np.divide(*pdf.pdf([-np.pi, np.pi])) == pytest.approx(1)


def test_nearest_interpolation_returns_the_nearest_node():
    pdf = rk.GridPDF([1, 4, 2], obs=UNIT_INTERVAL, interpolation="nearest")
    assert_allclose(pdf.pdf([0.24, 0.26, 0.74, 0.76]), np.array([1, 4, 4, 2]) / 2.75)


def test_integer_axis_is_centered_on_its_values():
    histogram = hist.Hist.new.Integer(0, 3, name="n").Double().fill([0] * 500 + [1] * 300 + [2] * 200)
    assert_allclose(rk.GridPDF.from_hist(histogram, interpolation="nearest").pdf([-0.4, 1.0, 2.4]), [0.5, 0.3, 0.2])
    assert rk.OneDimPhaseSpace("n", -0.5, 2.5).data(histogram).to_numpy().mean() == pytest.approx(0.7, abs=0.06)


def test_profile_histogram_is_read_as_means():
    profile = hist.Hist.new.Var([0, 0.1, 0.2, 0.4, 1], name="x").Mean().fill(X, sample=np.arange(1000) % 4 == 0)
    assert_allclose(rk.GridPDF.from_hist(profile).pdf([0.05, 0.7]), 1)
    assert_allclose(rk.Efficiency.from_hist(profile)([0.05, 0.7]), 0.25)


@pytest.mark.parametrize(("level", "build"), [(0.5, rk.Efficiency.from_hist), (500, rk.GridPDF.from_hist)])
def test_zeroed_bins_mark_a_veto(level, build):
    def evaluate(density, x):
        return np.asarray(density(x) if level < 1 else density.pdf(x, norm=False) / 1e5)

    histogram = build_regular_histogram(np.where(abs(np.arange(100) - 12) < 3, 0, level), "x")
    with pytest.raises(ValueError, match=r"zero in 5 bins .* \{'x': \(0.1, 0.15\)\}.*give `obs` that veto"):
        build(histogram, UNIT_INTERVAL)
    assert_allclose(evaluate(build(histogram, UNIT_INTERVAL.veto("x", 0.1, 0.15)), [0.0999, 0.1501]), 0.5)
    assert_allclose(evaluate(build(histogram, UNIT_INTERVAL, empty="interpolate"), X), 0.5)
    assert_allclose(
        evaluate(build(histogram, UNIT_INTERVAL, empty="zero"), [0.0999, 0.1001, 0.1501]), [0.5, 0, 0.5], atol=1e-6
    )


@pytest.mark.parametrize("symmetric", ["mirror", "fold"])
@pytest.mark.parametrize("half", [0, 1])
def test_half_filled_maps_are_folded(rng, symmetric, half):
    dalitz = rk.DalitzPhaseSpace(("a", "b"), **PIONS, symmetric=symmetric)
    square = dalitz.square(("m", "t"))
    is_filled = np.arange(20) // 10 == half
    efficiency = rk.Efficiency.from_hist(build_regular_histogram(np.tile(0.4 * is_filled, (20, 1))), square)
    assert_allclose(efficiency([[0.5, 0.2], [0.5, 0.499], [0.2, 0.501], [0.9, 0.9]]), 0.4)
    events = np.sort(draw_events(dalitz, flat_density, 400_000, rng))[:, :: 1 - 2 * half]
    points = [[9.9, 10.0], [5.0, 15.0], [3.0, 3.1]]
    histogram = np.histogram2d(*events.T, 12, [(0, 27)] * 2)
    assert_allclose(rk.GridPDF.from_hist(histogram, dalitz).pdf(points) * dalitz.volume, 1, rtol=0.06)
    assert len(dalitz.data(histogram).to_numpy()) == pytest.approx(len(events), rel=1e-3)
