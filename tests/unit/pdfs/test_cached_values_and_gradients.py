"""Cached values of constant densities, and gradients with respect to the points."""

import numpy as np
import pytest
import tensorflow as tf
import zfit
from numpy.testing import assert_allclose
from reference import (
    UNIT_INTERVAL,
)

import zfit_relkde as rk
from zfit_relkde.numerics.kernel_sums import KernelSet


def test_constant_density_is_evaluated_once_per_data_set(rng, monkeypatch):
    template = rk.GEM(rng.beta(2, 2, 500), obs=UNIT_INTERVAL)
    fraction = zfit.Parameter("f", 0.5, 0, 1)
    model = zfit.pdf.SumPDF([template, rk.UniformPDF(obs=UNIT_INTERVAL)], fraction)
    sampler = model.create_sampler(n=300)
    calls = []
    original = KernelSet.compute_sums
    loss = zfit.loss.UnbinnedNLL(model, sampler)
    loss.value()

    def record_call(*args, **kwargs):
        calls.append(1)
        return original(*args, **kwargs)

    monkeypatch.setattr(KernelSet, "compute_sums", record_call)
    for event_count in (300, 300, 77):
        sampler.resample(n=event_count)
        calls.clear()
        losses = [float(loss.value(params={fraction: f})) for f in (0.2, 0.4, 0.5)]
        assert len(calls) == 1
        assert losses[-1] == pytest.approx(-np.sum(model.log_pdf(sampler.to_numpy())), rel=1e-12)


def test_points_that_depend_on_a_parameter_keep_their_gradient(rng):
    density = rk.RelativeKDE(rng.beta(2, 4, 500), obs=UNIT_INTERVAL, bandwidth=0.3)
    offset = zfit.Parameter("offset", 0.1)
    x = rng.uniform(0.2, 0.6, 9)

    def compute_gradient():
        with tf.GradientTape() as tape:
            total = tf.reduce_sum(density.pdf(x + offset.value()))
        return tape.gradient(total, offset)

    assert float(tf.function(compute_gradient, autograph=False)()) == pytest.approx(float(compute_gradient()))


def test_gradient_in_the_points_and_xla_match_eager_evaluation(rng):
    density = rk.RelativeKDE(rng.beta(2, 4, 500), obs=UNIT_INTERVAL, bandwidth=0.3)
    x = tf.Variable(rng.uniform(0.2, 0.6, 9))

    def compute_gradient(evaluate):
        with tf.GradientTape() as tape:
            values = evaluate()
        return tape.gradient(values, x)

    assert_allclose(
        compute_gradient(tf.function(lambda: density.pdf(x), autograph=False)), compute_gradient(lambda: density.pdf(x))
    )
    model = rk.FactorisedPDF(
        [density, rk.FormulaPDF("1+k*x", obs=UNIT_INTERVAL, params=[zfit.Parameter("k", 1.0)])], obs=UNIT_INTERVAL
    )
    data = UNIT_INTERVAL.data(x.numpy())
    assert_allclose(tf.function(lambda: model.pdf(data), jit_compile=True, autograph=False)(), model.pdf(data))
