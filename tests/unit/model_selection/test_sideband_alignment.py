import numpy as np
import pytest

import zfit_relkde as rk
from zfit_relkde.model_selection.config import DEFAULT_CONFIG
from zfit_relkde.model_selection.sideband_alignment import find_aligned_coordinates


@pytest.mark.parametrize("drift_rate", [0.2, -0.3])
def test_aligned_coordinate_is_constant_along_a_drifting_ridge(rng, build_inputs, drift_rate):
    points = rng.random((20_000, 2))
    points[:10_000, 1] = 0.5 + drift_rate * (points[:10_000, 0] - 0.5) + rng.normal(0, 0.01, 10_000)
    events = build_inputs(points[np.abs(points[:, 0] - 0.5) > 0.3]).events
    square = rk.OneDimPhaseSpace("x", 0, 1) * rk.OneDimPhaseSpace("y", 0, 1)
    sidebands = square.veto("x", 0.2, 0.8)
    coordinate, *_ = find_aligned_coordinates(events, square.region, sidebands.region, DEFAULT_CONFIG)
    x_slope, y_slope = coordinate.slopes
    assert -x_slope / y_slope == pytest.approx(drift_rate, abs=0.005)
    corner_values = coordinate([np.array([0, 0, 1, 1]), np.array([0, 1, 0, 1])])
    assert (corner_values.min(), corner_values.max()) == pytest.approx((0, 1))
