"""Invalid settings are rejected before the sample, which may be large, is read."""

import numpy as np
import pytest
import zfit
from reference import DALITZ

import zfit_relkde as rk


class UnreadableSample:
    def __array__(self, *args, **kwargs):
        raise AssertionError("The settings must be validated before the sample is read.")


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"bandwidth": 0}, "bandwidth on 'x' must be positive"),
        ({"bandwidth": (0.1, -0.1)}, "bandwidth on 'y' must be positive"),
        ({"bandwidth": np.nan}, "must be positive and finite"),
        ({"bandwidth": zfit.Parameter("h", -0.1)}, "must be positive"),
        ({"bandwidth": (0.1, 0.1, 0.1)}, "3 entries"),
        ({"bandwidth": {"x": 0.1}}, "entries for"),
        ({"bandwidth": "scott"}, "number or a zfit.Parameter"),
        ({"kernel": "box"}, "Unknown kernel"),
        ({"bins": 1}, "from 2 up"),
        ({"bins": 10**6}, "1000000 x 1000000 nodes is too large.*memory"),
        ({"bins": 10**30, "bandwidth": 0.1}, "too large.*memory"),
        ({"approximation": np.exp}, "zfit PDF"),
        ({"approximation": zfit.pdf.Gauss(0, 1, obs=zfit.Space("z", 0, 1))}, r"variables \('z',\)"),
    ],
)
def test_invalid_settings_raise_before_the_sample_is_read(options, message):
    with pytest.raises((ValueError, TypeError), match=message):
        rk.RelativeKDE(UnreadableSample(), obs=DALITZ, **options)
