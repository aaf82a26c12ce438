"""`rk.Minuit` on losses that it knows only in part, and the errors of its results."""

import pickle

import numpy as np
import pytest
import tensorflow as tf
import zfit
from fit_models import build_search, build_unbinned_loss
from numpy.testing import assert_allclose
from reference import UNIT_INTERVAL
from scipy.optimize import brentq, minimize_scalar
from scipy.stats import norm

import zfit_relkde as rk
from zfit_relkde.compat.graphs import disable_graphs

WIDE_RANGE = zfit.Space("x", -10, 10)


def build_mean_loss(events, loss_class=zfit.loss.UnbinnedNLL, weights=None, **options):
    mean = zfit.Parameter("mean", 0.3)
    data = zfit.Data(events, obs=WIDE_RANGE, weights=weights)
    return loss_class(zfit.pdf.Gauss(mean, 1.0, obs=WIDE_RANGE), data, **options), mean


def get_estimate(result, param):
    return result.params[param]["value"], result.hesse()[param]["error"]


@pytest.mark.parametrize("event_count", [10, 200_000])
def test_weighted_mean_has_the_sandwich_error(rng, event_count):
    x = rng.normal(size=event_count)
    weights = rng.normal(1, 0.5 * np.abs(x))
    loss, mean = build_mean_loss(x, weights=weights)
    result = rk.Minuit().minimize(loss)
    expected = np.average(x, weights=weights)
    expected_error = np.linalg.norm(weights * (x - expected)) / weights.sum()
    assert get_estimate(result, mean) == pytest.approx((expected, expected_error), abs=1e-3 * expected_error)
    plain_error = result.hesse(weightcorr=False, name="plain")[mean]["error"]
    assert plain_error == pytest.approx(weights.sum() ** -0.5, rel=1e-3)
    assert result.fminopt == pytest.approx(float(loss.value(full=False)))


def test_minos_gives_the_poisson_interval():
    total = zfit.Parameter("total", 10, 0, 100)
    mean = zfit.Parameter("mean", 0.0)
    model = zfit.pdf.Gauss(mean, 1.0, obs=WIDE_RANGE, extended=total)
    result = rk.Minuit().minimize(zfit.loss.ExtendedUnbinnedNLL(model, zfit.Data(np.arange(4.0), obs=WIDE_RANGE)))
    intervals, _ = result.errors()
    for side, bracket in (("lower", (0.1, 4)), ("upper", (4, 20))):
        expected = brentq(lambda n: n - 4 - 4 * np.log(n / 4) - 0.5, *bracket) - 4
        assert intervals[total][side] == pytest.approx(expected, rel=0.01)
        assert abs(intervals[mean][side]) == pytest.approx(0.5, rel=0.01)
    assert (float(total), float(mean)) == pytest.approx((4, 1.5), abs=0.01)


def test_peak_narrower_than_the_compression_is_fitted(rng):
    x = np.r_[rng.random(100_000), rng.normal(0.4321, 1e-5, 20)]
    fraction = zfit.Parameter("f", 1e-5, 0, 1)
    model = zfit.pdf.SumPDF(
        [zfit.pdf.Gauss(0.4321, 1e-5, obs=UNIT_INTERVAL.space), rk.UniformPDF(obs=UNIT_INTERVAL)], fraction
    )
    result = rk.Minuit().minimize(zfit.loss.UnbinnedNLL(model, UNIT_INTERVAL.data(x)))
    excess = norm.pdf(x, 0.4321, 1e-5) - 1
    expected = brentq(lambda f: np.sum(excess / (1 + f * excess)), 1e-6, 0.1)
    assert result.info["engine"] == "zfit_relkde"
    assert result.params[fraction]["value"] == pytest.approx(expected, rel=0.01)


def test_constraint_without_a_gradient_and_with_an_undeclared_parameter_is_included(rng):
    x = rng.normal(size=100)
    loss, mean = build_mean_loss(x)

    def compute_penalty():
        return tf.reshape(tf.numpy_function(lambda value: 150 * (value - 1) ** 2, [mean.value()], tf.float64), [])

    constraint = zfit.constraint.SimpleConstraint(compute_penalty, [zfit.Parameter("unused", 1.0, floating=False)])
    result = rk.Minuit().minimize(loss.create_new(constraints=[constraint]))
    assert result.info["engine"] == "zfit_relkde"
    assert get_estimate(result, mean) == pytest.approx(((x.sum() + 300) / 400, 0.05), abs=1e-4)


@pytest.mark.parametrize("style", ["closure", "method"])
def test_composed_parameter_that_needs_zfit_is_followed(rng, style):
    x = rng.normal(size=100)
    half = zfit.Parameter("half", 0.3)
    function = {"closure": lambda value: value + half, "method": lambda value: 2 * value.value()}[style]
    model = zfit.pdf.Gauss(zfit.ComposedParameter("mean", function, params=[half]), 1.0, obs=WIDE_RANGE)
    result = rk.Minuit().minimize(zfit.loss.UnbinnedNLL(model, zfit.Data(x, obs=WIDE_RANGE)))
    assert result.info["engine"] == "zfit_relkde"
    assert get_estimate(result, half) == pytest.approx((x.mean() / 2, 0.05), abs=1e-4)


@pytest.mark.parametrize("form", ["sigma", "covariance", "uncertainty", "floating observation", "composed"])
def test_every_form_of_gaussian_constraint_has_the_value_of_zfit(rng, form):
    loss, mean = build_mean_loss(rng.normal(size=10))
    other = zfit.Parameter("other", 2.0)
    doubled = zfit.ComposedParameter("doubled", lambda value: 2 * value, params=[other])
    arguments = {
        "sigma": {"sigma": [0.3, 0.1]},
        "covariance": {"cov": np.array([[0.09, 0.02], [0.02, 0.01]])},
        "uncertainty": {"uncertainty": [0.3, 0.1]},
        "floating observation": {"params": [other, other], "observation": [mean, 1.0], "sigma": [0.3, 0.1]},
        "composed": {"params": [doubled, mean], "sigma": [0.3, 0.1]},
    }[form]
    constraint = zfit.constraint.GaussianConstraint(**{"params": [other, mean], "observation": [1.5, 1.0]} | arguments)
    result = rk.Minuit().minimize(loss.create_new(constraints=[constraint]))
    assert result.valid
    assert result.info["engine"] == "zfit_relkde"
    with disable_graphs():
        assert result.fmin == pytest.approx(float(result.loss.value(full=True)), abs=1e-9)


def test_subclassed_loss_is_left_to_zfit_and_rejected_by_toys(rng):
    class ScaledNLL(zfit.loss.UnbinnedNLL):
        def _loss_func(self, *arguments, **options):
            return 4 * super()._loss_func(*arguments, **options)

    loss, mean = build_mean_loss(rng.normal(size=100), ScaledNLL)
    result = rk.Minuit().minimize(loss)
    assert result.info["engine"] == "zfit"
    assert result.hesse()[mean]["error"] == pytest.approx(0.05, rel=1e-3)
    with pytest.raises(TypeError, match="overrides `_loss_func`"):
        rk.toys(result, 1)


def test_plain_function_is_minimized():
    param = zfit.Parameter("a", 0.0)
    result = rk.Minuit().minimize(zfit.loss.SimpleLoss(lambda params: (params[0] - 2) ** 2, [param], errordef=1))
    assert get_estimate(result, param) == pytest.approx((2, 1), abs=0.01)


@pytest.mark.parametrize("requirement", ["eager mode", "static shape"])
def test_pdf_that_cannot_be_traced_is_evaluated_eagerly(rng, requirement):
    class Line(zfit.pdf.ZPDF):
        _PARAMS = ("k",)
        _N_OBS = 1

        @zfit.supports(norm=True)
        def _pdf(self, x, norm, params):
            if requirement == "eager mode":
                return 1 + float(params["k"].numpy()) * (x["x"] - 0.5)
            return np.ones(x.value().shape[0]) + params["k"] * (x["x"] - 0.5)

    x = rng.beta(1.2, 1, 300)
    slope = zfit.Parameter("k", 0.0, -1.9, 1.9)
    result = rk.Minuit().minimize(zfit.loss.UnbinnedNLL(Line(obs=UNIT_INTERVAL.space, k=slope), UNIT_INTERVAL.data(x)))
    expected = minimize_scalar(lambda k: -np.log1p(k * (x - 0.5)).sum(), bounds=(-1.9, 1.9)).x
    assert result.info["engine"] == "zfit_relkde"
    assert result.params[slope]["value"] == pytest.approx(expected, abs=0.003)


def test_limits_that_change_between_fits_are_respected(rng):
    x = rng.normal(2, 1, 100)
    mean = zfit.Parameter("mean", 0.0, -1, 1)
    loss = zfit.loss.UnbinnedNLL(
        zfit.pdf.CrystalBall(mean, 1.0, 9.0, 2.0, obs=WIDE_RANGE), zfit.Data(x, obs=WIDE_RANGE)
    )
    bounded = rk.Minuit().minimize(loss)
    assert bounded.params_at_limit
    assert not bounded.valid
    mean.upper = 5
    assert rk.Minuit().minimize(loss).params[mean]["value"] == pytest.approx(x.mean(), abs=1e-3)


def test_factors_of_a_product_are_fitted_with_a_subset_of_the_parameters(rng):
    points = rng.normal([1, -1], 1, (400, 2))
    means = [zfit.Parameter(f"mean_{name}", 0.0) for name in "xy"]
    factors = [zfit.pdf.Gauss(mean, 1.0, obs=zfit.Space(name, -9, 9)) for mean, name in zip(means, "xy", strict=True)]
    model = zfit.pdf.ProductPDF(factors)
    result = rk.Minuit().minimize(zfit.loss.UnbinnedNLL(model, zfit.Data(points, obs=model.space)), params=means[1])
    assert result.info["engine"] == "zfit_relkde"
    assert_allclose([float(mean) for mean in means], [0, points[:, 1].mean()], atol=1e-3)


def test_range_with_a_gap_is_normalized_without_it(rng):
    space = UNIT_INTERVAL.veto("x", 0.2, 0.5)
    x = space.data(rng.beta(1, 2, 300)).to_numpy()[:, 0]
    slope = zfit.Parameter("slope", -1.0)
    result = rk.Minuit().minimize(zfit.loss.UnbinnedNLL(zfit.pdf.Exponential(slope, obs=space.space), space.data(x)))

    def compute_loss(k):
        return np.log(np.exp(k * np.array([0, 0.2, 0.5, 1])) @ [-1, 1, -1, 1] / k) - k * x.mean()

    assert result.info["engine"] == "zfit_relkde"
    assert result.params[slope]["value"] == pytest.approx(minimize_scalar(compute_loss, bounds=(-9, -0.1)).x, abs=0.005)


def test_result_survives_dill_and_freezing(rng):
    model, points, signal = build_search(rng)
    result = rk.Minuit().minimize(build_unbinned_loss(model, points))
    restored = zfit.dill.loads(zfit.dill.dumps(result, verify=False))
    error = result.hesse()[signal]["error"]
    assert next(iter(restored.hesse().values()))["error"] == pytest.approx(error, rel=1e-4)
    result.freeze()
    assert pickle.loads(pickle.dumps(result)).params["signal"]["hesse"]["error"] == error
    with pytest.raises(ValueError, match="frozen"):
        rk.template_effects(result)
