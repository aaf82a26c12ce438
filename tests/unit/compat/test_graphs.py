"""Assumptions about TensorFlow's tapes and XLA, and about zfit's graph cache."""

import pytest
import tensorflow as tf
import zfit

from zfit_relkde.compat.graphs import can_call_python, disable_graphs, is_any_tape_open, is_recorded_on_tape


def test_open_tapes_are_detected():
    watched = tf.constant(1.0)
    unwatched = tf.constant(2.0)
    assert not is_any_tape_open()
    with tf.GradientTape() as tape:
        tape.watch(watched)
        assert is_any_tape_open()
        assert is_recorded_on_tape([watched])
        assert not is_recorded_on_tape([unwatched])
    with tf.autodiff.ForwardAccumulator(watched, unwatched):
        assert is_any_tape_open()


@pytest.mark.parametrize("jit_compile", [False, True])
def test_xla_compilation_is_detected(jit_compile):
    traced = tf.function(lambda: tf.constant(can_call_python()), jit_compile=jit_compile, autograph=False)
    assert bool(traced()) is not jit_compile


def test_disable_graphs_runs_eagerly_and_preserves_cached_graphs():
    was_eager = []

    @zfit.z.function(wraps="tensor")
    def record_mode(x):
        was_eager.append(tf.executing_eagerly())
        return x

    x = tf.constant(1.0)
    record_mode(x)
    with disable_graphs():
        record_mode(x)
    record_mode(x)
    assert was_eager == [False, True]
