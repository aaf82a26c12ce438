"""Guidance for users who come from zfit's own KDEs, whose arguments and bandwidth convention differ."""

import pytest
import zfit
from reference import UNIT_INTERVAL

import zfit_relkde as rk


@pytest.mark.parametrize(
    ("estimator", "options", "message"),
    [
        (rk.RelativeKDE, {"padding": 0.1}, "corrected at any boundary"),
        (rk.AdaptiveKDE, {"num_grid_points": 100}, "`bins` takes its place"),
        (rk.RelativeKDE, {"bandwidth": "silverman"}, "replaces zfit's rules"),
    ],
)
def test_zfit_argument_is_rejected_with_a_hint(estimator, options, message):
    with pytest.raises((ValueError, TypeError), match=message):
        estimator([0.5], obs=UNIT_INTERVAL, **options)


def test_repr_shows_the_standard_deviation_of_the_kernel():
    pdf = rk.RelativeKDE([50.0], obs=zfit.Space("m", 0, 100), bandwidth=15)
    assert "kernel_std=(6.708)" in repr(pdf)
