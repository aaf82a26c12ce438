"""The state of TensorFlow's gradient tapes and XLA, and zfit's switch between graph and eager execution."""

from __future__ import annotations

import threading
from collections.abc import Iterator, Sequence
from contextlib import contextmanager

import tensorflow as tf
from tensorflow.python.eager import record
from zfit.z.zextension import FunctionWrapperRegistry

# zfit's switch is global. With one stack for all threads, the last context to exit restores the original value.
_allow_jit_lock = threading.Lock()
_allow_jit_stack: list[bool] = []


def is_any_tape_open() -> bool:
    """Return whether a gradient tape or a forward accumulator is active."""
    return record.could_possibly_record()


def is_recorded_on_tape(tensors: Sequence[tf.Tensor]) -> bool:
    """Return whether an active gradient tape watches any of `tensors`."""
    return record.should_record_backprop(tensors)


def can_call_python() -> bool:
    """Return whether the current code may call back into Python, which is false in a function that XLA compiles."""
    return tf.executing_eagerly() or tf.__internal__.get_enclosing_xla_context() is None


@contextmanager
def disable_graphs() -> Iterator[None]:
    """Run zfit's models eagerly. Unlike `zfit.run.set_graph_mode`, this preserves the graphs that are cached."""
    with _allow_jit_lock:
        _allow_jit_stack.append(FunctionWrapperRegistry.allow_jit)
        FunctionWrapperRegistry.allow_jit = False
    try:
        yield
    finally:
        with _allow_jit_lock:
            FunctionWrapperRegistry.allow_jit = _allow_jit_stack.pop()
