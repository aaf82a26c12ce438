"""The selected bandwidth, for densities whose optimal bandwidth is known."""

import pytest
from numpy.testing import assert_allclose
from reference import DALITZ, UNIT_INTERVAL, draw_events, flat_density

from zfit_relkde.data.sample_reader import SampleReader
from zfit_relkde.estimation.exposure import Exposure
from zfit_relkde.estimation.relative_kde import RelativeConfig
from zfit_relkde.estimation.smoothed_ratio import FixedBandwidth
from zfit_relkde.model_selection.bandwidth import select_bandwidth
from zfit_relkde.numerics.grid import Grid
from zfit_relkde.numerics.kernels import Epanechnikov, Gaussian


def select_fixed_bandwidth(region, events, kernel, grid_shape):
    sample = SampleReader(region, events).read_binned(Grid(region.axes, grid_shape))
    return select_bandwidth(sample, Exposure(region), RelativeConfig(FixedBandwidth(kernel), (), None))


def test_bandwidth_of_normal_sample_is_near_silvermans_rule(rng):
    events = rng.normal(0.5, 0.08, 20_000)
    (bandwidth,) = select_fixed_bandwidth(UNIT_INTERVAL.region, events, Gaussian(), (2049,))
    assert bandwidth == pytest.approx(1.06 * 0.08 * 20_000**-0.2, rel=0.5)


def test_uniform_sample_gets_the_maximum_bandwidth(rng):
    events = draw_events(DALITZ, flat_density, 5000, rng)
    bandwidth = select_fixed_bandwidth(DALITZ.region, events, Epanechnikov(), (97, 97))
    assert_allclose(bandwidth, [4 * axis.length for axis in DALITZ.region.axes])
