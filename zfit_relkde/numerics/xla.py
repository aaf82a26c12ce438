"""XLA compilation of pointwise functions, without a recompilation for every number of points."""

from __future__ import annotations

import contextlib
import functools
import os
from collections.abc import Callable, Sequence

from ..utils.lazy_imports import tf
from .arrays import Array

MIN_COMPILED_POINTS = 30_000
"""For fewer points, compilation takes more time than it saves."""

_LENGTHS_PER_OCTAVE = 4
_MIN_PADDING_MULTIPLE = 1024
_STDERR_DESCRIPTOR = 2

type PointwiseFunction = Callable[..., Array]


def compile_pointwise(function: PointwiseFunction) -> PointwiseFunction:
    """Return a compiled version of `function(columns, *tensors)`, whose result has one entry per point.

    XLA compiles once per input shape, so the columns are padded to one of a few lengths.
    """

    @functools.cache
    def get_compiled() -> PointwiseFunction:
        _initialize_xla()
        return tf.function(function, jit_compile=True, autograph=False, reduce_retracing=True)

    @functools.wraps(function)
    def dispatch(columns: Sequence[Array], *tensors: Array) -> Array:
        static_count = columns[0].shape[0]
        is_static = static_count is not None
        if is_static and static_count < MIN_COMPILED_POINTS:
            return function(columns, *tensors)
        point_count = static_count if is_static else tf.size(columns[0])
        padding = -point_count % _get_padding_multiple(point_count)
        if is_static and not padding:
            return get_compiled()(columns, *tensors)
        padded_columns = [tf.pad(column, [[0, padding]]) for column in columns]
        return get_compiled()(padded_columns, *tensors)[:point_count]

    return dispatch


@functools.cache
def _initialize_xla() -> None:
    """Run a first compilation with stderr discarded: XLA logs it, unless zfit was imported before TensorFlow."""
    with tf.init_scope(), contextlib.ExitStack() as stack:
        with contextlib.suppress(OSError):  # a process need not have stderr
            stderr_copy = os.dup(_STDERR_DESCRIPTOR)
            stack.callback(os.close, stderr_copy)
            stack.callback(os.dup2, stderr_copy, _STDERR_DESCRIPTOR)
            os.dup2(stack.enter_context(open(os.devnull, "w")).fileno(), _STDERR_DESCRIPTOR)
        tf.function(tf.nn.relu, jit_compile=True, autograph=False)(tf.ones(1))  # ReLU also starts MLIR


def _get_padding_multiple(point_count: int | Array) -> int | Array:
    """Return the number to a multiple of which `point_count` is rounded up."""
    if isinstance(point_count, int):
        return 2 ** (point_count.bit_length() - 1) // _LENGTHS_PER_OCTAVE
    octave = tf.floor(tf.experimental.numpy.log2(tf.cast(tf.maximum(point_count, 1), tf.float64)))
    return tf.maximum(tf.cast(2.0**octave, tf.int32) // _LENGTHS_PER_OCTAVE, _MIN_PADDING_MULTIPLE)
