"""The ratio of two samples' densities, against closed forms."""

import numpy as np
import pytest
from numpy.testing import assert_allclose
from reference import UNIT_INTERVAL, draw_events, draw_sweighted_events, flat_density
from scipy.stats import norm

import zfit_relkde as rk


@pytest.mark.slow
def test_ratio_of_sweighted_data_to_simulation_is_accurate_after_loading(rng, tmp_path):
    data, weights = draw_sweighted_events(
        UNIT_INTERVAL, lambda points: np.exp(-2 * points[:, 0]), flat_density, 10_000, rng
    )
    simulation = draw_events(UNIT_INTERVAL, lambda points: np.exp(-points[:, 0]), 5000, rng)
    path = tmp_path / "ratio.rkde"
    rk.save(rk.Ratio(data, simulation, obs=UNIT_INTERVAL, weights=weights), path)
    ratio = rk.load(path)
    assert isinstance(ratio, rk.Ratio)
    assert ratio(simulation).mean() == pytest.approx(1, abs=1e-3)

    x = np.linspace(0.05, 0.95, 10)
    expected = np.exp(-x) * 2 * (1 - np.exp(-1)) / (1 - np.exp(-2))
    uncertainty = ratio.uncertainty(x)
    assert np.all(np.abs(ratio(x) - expected) < 3 * uncertainty)
    assert np.all(uncertainty < 0.12)
    assert_allclose(rk.load_map(path)(x), ratio(x), rtol=1e-9)


@pytest.mark.parametrize("options", [{}, {"bandwidth": 0.03}])
def test_ratio_is_bounded_where_the_denominator_is_empty(rng, options):
    simulation = rng.normal(0.4, 0.08, 20_000)
    data = np.r_[rng.normal(0.42, 0.08, 19_000), rng.random(1000)]
    ratio = rk.Ratio(data, simulation, obs=UNIT_INTERVAL, **options)
    assert np.max(ratio(np.linspace(0, 1, 500))) < 15

    x = np.linspace(0.25, 0.55, 7)
    expected = (0.95 * norm.pdf(x, 0.42, 0.08) + 0.05) / norm.pdf(x, 0.4, 0.08)
    assert_allclose(ratio(x), expected, rtol=0.1)
