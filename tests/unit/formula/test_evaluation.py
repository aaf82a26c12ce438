"""Values and gradients of formulas, against NumPy, ROOT and finite differences."""

import numpy as np
import pytest
import tensorflow as tf
import zfit
from numpy.testing import assert_allclose
from reference import UNIT_INTERVAL
from scipy.special import erf

import zfit_relkde as rk
from zfit_relkde.formula import Formula

X = np.linspace(0.1, 0.9, 7)
Y = np.linspace(2, -1, 7)


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("-x^2 + 1/2", 0.5 - X**2),
        ("2^-x**2", 2 ** -(X**2)),
        ("TMath::Gaus(x, 0.1, 2) * TMath::Pi() + TMath::Erf(y)", np.pi * np.exp(-((X - 0.1) ** 2) / 8) + erf(Y)),
        ("3*(x > 0.3 && y < 1) + !(x > 0.6)", 3 * ((X > 0.3) & (Y < 1)) + (X <= 0.6)),
        (
            "max(x, y) + atan2(y, x) + pow(x, 0.1) + y % 0.7",
            np.maximum(X, Y) + np.arctan2(Y, X) + X**0.1 + np.fmod(Y, 0.7),
        ),
        ("log10(x) * sqrt(abs(y)) * cosh(x) / TMath::E()", np.log10(X) * np.sqrt(np.abs(Y)) * np.cosh(X) / np.e),
        ("fabs(y) + sq(x) * sign(y) + TMath::Sign(x, y)", abs(Y) + X**2 * np.sign(Y) + np.copysign(X, Y)),
        ("TMath::Gaus(x, 0.5, 2, kTRUE)", np.exp(-((X - 0.5) ** 2) / 8) / np.sqrt(8 * np.pi)),
        ("TMath::BreitWigner(x, 0.5, 0.2)", 0.1 / np.pi / ((X - 0.5) ** 2 + 0.01)),
        ("y > 1 ? 7 : y > 0 ? sqrt(y) : -1.f", np.where(Y > 1, 7, np.where(Y > 0, np.sqrt(abs(Y)), -1))),
        ("(x > 0.3) & ~(y < 0) | (0.2 < x <= 0.3)", (X > 0.3) & (Y >= 0) | (X > 0.2) & (X <= 0.3)),
        ("(int(10 * x) >> 1) & 0x3", (10 * X).astype(int) >> 1 & 3),
        (
            "round(y) + std::hypot(x, y) + x.between(0.2, 0.6)",
            [2, 2, 1, 1, 0, -1, -1] + np.hypot(X, Y) + (abs(X - 0.4) < 0.2),
        ),
    ],
)
@pytest.mark.parametrize("convert", [np.asarray, tf.constant])
def test_formula_matches_numpy(text, expected, convert):
    assert_allclose(Formula(text)({"x": convert(X), "y": convert(Y)}), expected, rtol=1e-13)


@pytest.mark.parametrize("convert", [np.asarray, tf.constant])
def test_landau_matches_root(convert):
    x = np.array([-4.0, -1, 0, 0.99, 1.01, 5, 100, 1e5, 1e10])
    root_values = [
        3.389954e-09,
        0.1513919,
        0.1788542,
        0.1456293,
        0.1447837,
        0.03916342,
        0.0001076112,
        1.000212e-10,
        1e-20,
    ]
    assert_allclose(Formula("TMath::Landau(x)")({"x": convert(x)}), root_values, rtol=2e-5)
    scaled = Formula("TMath::Landau(x, 3, 2, true)")({"x": convert(3 + 2 * x)})
    assert_allclose(scaled, np.array(root_values) / 2, rtol=2e-5)


def test_nan_in_untaken_branch_does_not_affect_the_gradient():
    k = zfit.Parameter("k", 0.4)
    pdf = rk.FormulaPDF("x > k ? 1 + (x - k)^2 * sqrt(x - k) : 1", obs=UNIT_INTERVAL, params=[k])
    loss = zfit.loss.UnbinnedNLL(pdf, UNIT_INTERVAL.data(X))
    step = 1e-6
    upper = float(loss.value(params={k: 0.4 + step}))
    lower = float(loss.value(params={k: 0.4 - step}))
    assert float(loss.gradient([k], numgrad=False)[0]) == pytest.approx((upper - lower) / (2 * step), rel=1e-5)
