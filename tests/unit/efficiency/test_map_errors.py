"""The errors of efficiency maps that are loaded from histograms."""

import hist
import numpy as np
import pytest
from numpy.testing import assert_allclose
from reference import DALITZ, UNIT_INTERVAL, draw_events, flat_density

import zfit_relkde as rk

SPACES = {
    "line": UNIT_INTERVAL,
    "periodic": rk.OneDimPhaseSpace("x", 0, 1, periodic=True),
    "dalitz": DALITZ,
}


def make_histogram(values, variances, space=UNIT_INTERVAL):
    bounds = space.region.bounds
    axes = [
        hist.axis.Regular(count, *bounds[name], name=name) for name, count in zip(bounds, values.shape, strict=True)
    ]
    histogram = hist.Hist(*axes, storage=hist.storage.Weight())
    histogram.view().value = values
    histogram.view().variance = variances
    return histogram


@pytest.mark.parametrize("power", [1, 2])
def test_errors_that_repeat_the_contents_are_dropped(rng, power):
    values = rng.uniform(0.4, 0.6, 10)
    histogram = make_histogram(values.astype(np.float32), values**power)
    with pytest.raises(ValueError, match="plain map"):
        rk.Efficiency.from_hist(histogram, UNIT_INTERVAL).uncertainty([0.5])
    assert rk.GridPDF.from_hist(histogram, UNIT_INTERVAL).resampler is None


def test_sparse_weighted_events_keep_their_errors():
    values = np.zeros(40)
    values[[3, 17, 30]] = 0.5, 1.2, 0.7
    assert rk.GridPDF.from_hist(make_histogram(values, values**2), UNIT_INTERVAL, empty="zero").resampler is not None


def test_errors_can_be_ignored_on_loading(rng, tmp_path):
    efficiency = rk.Efficiency.from_hist(make_histogram(rng.uniform(0.4, 0.6, 10), 1e-4), UNIT_INTERVAL)
    rk.save_hist(efficiency, location := f"{tmp_path}/maps.root:map", bins=10)
    assert rk.load_hist(location, efficiency=True).uncertainty([0.5])[0] > 0
    with pytest.raises(ValueError, match="plain map"):
        rk.load_hist(location, efficiency=True, errors=False).uncertainty([0.5])
    assert rk.load_hist(location, errors=False).resampler is None


def test_map_has_the_errors_of_its_bins_at_their_centers_and_less_between(rng):
    efficiency = rk.Efficiency.from_hist(make_histogram(rng.uniform(0.4, 0.6, 10), 1e-4), UNIT_INTERVAL)
    assert_allclose(efficiency.uncertainty([0.45, 0.5]), [0.01, 0.01 / np.sqrt(2)], rtol=1e-6)


@pytest.mark.slow
@pytest.mark.parametrize("interpolation", ["nearest", "linear", "cubic"])
@pytest.mark.parametrize("space_name", SPACES)
def test_linear_propagation_matches_maps_of_fluctuated_histograms(rng, space_name, interpolation):
    space = SPACES[space_name]
    shape = (13,) * len(space.obs)
    values, errors = rng.uniform(0.4, 0.6, shape), rng.uniform(0.005, 0.02, shape)
    points = draw_events(space, flat_density, 100, rng)

    def build_map(contents):
        return rk.Efficiency.from_hist(make_histogram(contents, errors**2, space), space, interpolation=interpolation)

    toy_std = np.std([build_map(rng.normal(values, errors))(points) for _ in range(150)], axis=0)
    efficiency = build_map(values)
    assert_allclose(efficiency.uncertainty(points), toy_std, rtol=0.25)
    assert_allclose(np.std([replica(points) for replica in efficiency.bootstrap(150, 1)], axis=0), toy_std, rtol=0.35)


@pytest.mark.slow
def test_map_that_is_used_twice_is_correlated_only_within_a_bin():
    efficiency = rk.Efficiency.from_hist(make_histogram(np.full(10, 0.5), 1e-4), UNIT_INTERVAL)
    both_tracks = efficiency * efficiency.rename(x="y")
    actual = both_tracks.uncertainty({"x": [0.15, 0.15], "y": [0.15, 0.45]})
    assert_allclose(actual, [0.01, 0.01 / np.sqrt(2)], rtol=0.15)
