"""The conversion between phase spaces and each kind of `zfit.Space`."""

import numpy as np
import pytest
import zfit
from densities import USER_SPACE
from reference import DALITZ, DALITZ_X_LIMITS, UNIT_INTERVAL, compute_dalitz_limits
from scipy.integrate import quad

import zfit_relkde as rk


@pytest.mark.filterwarnings("ignore:__add__:DeprecationWarning")  # zfit deprecates unions, but users still pass them
def test_phase_spaces_convert_to_the_equivalent_zfit_space():
    mass_space = zfit.Space("mass", 1.8, 1.9, label="m(D)")
    assert (UNIT_INTERVAL * mass_space).space == zfit.Space("x", 0, 1) * mass_space
    assert (DALITZ * mass_space).space == DALITZ.space * mass_space
    assert (DALITZ * mass_space).space.labels == ("x", "y", "m(D)")
    assert not DALITZ.space.has_rect_limits
    assert DALITZ.space != DALITZ.veto("x", 1, 1.1).space
    assert UNIT_INTERVAL.veto("x", 0.2, 0.4).space == zfit.Space("x", 0, 0.2) + zfit.Space("x", 0.4, 1)
    assert UNIT_INTERVAL.veto("x", 0.8, np.inf).space == zfit.Space("x", 0, 0.8)
    assert rk.UniformPDF(obs=USER_SPACE).space == USER_SPACE


@pytest.mark.filterwarnings("ignore:__add__:DeprecationWarning")  # zfit deprecates unions, but users still pass them
def test_integrate_accepts_intervals_vetoes_and_unions():
    pdf = rk.UniformPDF(obs=DALITZ)
    strip_fraction = quad(lambda s: np.diff(compute_dalitz_limits(s))[0], 1, 2)[0] / DALITZ.volume
    left_box = zfit.Space(("x", "y"), lower=[0, 0], upper=[1, 9])
    right_box = zfit.Space(("x", "y"), lower=[2, 0], upper=[5, 9])
    assert pdf.integrate(zfit.Space("x", 1, 2)).numpy() == pytest.approx([strip_fraction], abs=1e-6)
    assert pdf.integrate(DALITZ.veto("x", 1, 2)).numpy() == pytest.approx([1 - strip_fraction], abs=1e-6)
    assert pdf.integrate(left_box + right_box).numpy() == pytest.approx([1 - strip_fraction], abs=1e-6)
    assert pdf.integrate(zfit.Space("x", 5, 6)).numpy() == pytest.approx([0])

    interior_box = zfit.Space(("x", "y"), lower=[1.2, 0.6], upper=[1.5, 0.8])
    expected = pdf.integrate(left_box).numpy() + 0.06 / DALITZ.volume
    assert pdf.integrate(left_box + interior_box).numpy() == pytest.approx(expected)


def test_integrate_and_sample_accept_a_functional_limit():
    def is_in_disc(points):
        return (points[:, 1] - 1.5) ** 2 + (points[:, 0] - 0.7) ** 2 < 0.01

    pdf = rk.UniformPDF(obs=DALITZ)
    disc = zfit.Space(("y", "x"), limits=is_in_disc, rect_limits=((0, 0), (2, 3)))
    assert pdf.integrate(disc).numpy() == pytest.approx([np.pi * 0.01 / DALITZ.volume], rel=1e-4)
    offsets = pdf.sample(500, limits=disc).to_numpy() - [1.5, 0.7]
    assert np.all(np.hypot(*offsets.T) < 0.1)


def test_same_boundary_function_in_a_smaller_box_is_a_different_region():
    pdf = rk.UniformPDF(obs=DALITZ)
    (limit,) = DALITZ.space.get_limits()["obs"].values()
    left_half = zfit.Space(("x", "y"), limits=limit.limit_fn, rect_limits=((DALITZ_X_LIMITS[0], 0), (1.5, 2)))
    assert pdf.sample(500).to_numpy()[:, 0].max() > 2
    assert pdf.sample(500, limits=left_half).to_numpy()[:, 0].max() < 1.5
    assert pdf.integrate(left_half).numpy() == pytest.approx(pdf.integrate(zfit.Space("x", 0, 1.5)).numpy())
