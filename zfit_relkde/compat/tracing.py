"""Analysis of traced graphs, and calls from a graph into NumPy code that preserve its derivatives."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import tensorflow as tf
from numpy.typing import DTypeLike

from ..numerics.arrays import call_with_numpy
from .graphs import can_call_python, disable_graphs, is_any_tape_open, is_recorded_on_tape

_OPS_WITHOUT_GRADIENT = ("StopGradient", "PyFuncStateless", "Shape", "Size")


def can_be_differentiated(tensors: Sequence[tf.Tensor]) -> bool:
    """Return False only if no derivative can be requested through `tensors`, as when they depend on data alone."""
    if tf.executing_eagerly():
        return is_any_tape_open()
    if is_recorded_on_tape(tensors):
        return True
    pending = [tensor for tensor in tensors if tf.is_symbolic_tensor(tensor)]
    visited_ops = set()
    while pending:
        tensor = pending.pop()
        if tensor.op in visited_ops or tensor.op.type in _OPS_WITHOUT_GRADIENT:
            continue
        visited_ops.add(tensor.op)
        if tensor.op.type == "Placeholder":
            captured = next((outer for outer, inner in tensor.graph.captures if inner is tensor), None)
            if captured is None:  # an argument of the traced function
                return True
            if captured.dtype == tf.resource and not _is_event_variable(tensor):
                return True
            if tf.is_symbolic_tensor(captured):
                pending.append(captured)
        pending.extend(tensor.op.inputs)
    return False


def _is_event_variable(handle: tf.Tensor) -> bool:
    """Return whether the variable `handle` holds a sampler's events. Unlike a parameter, those have a dynamic shape."""
    reads = [op.outputs[0] for op in handle.consumers() if op.type == "ReadVariableOp"]
    return bool(reads) and not any(read.shape.is_fully_defined() for read in reads)


def cache_in_graph(function: Callable[..., tf.Tensor], columns: Sequence[tf.Tensor]) -> tf.Tensor:
    """Return `function(*columns)`, recomputed only if `columns` differ from those of the graph's previous run."""
    if not can_call_python():
        return function(*columns)
    last_call: tuple[list[np.ndarray], np.ndarray] | None = None

    def evaluate_cached(*arrays: np.ndarray) -> list[np.ndarray]:
        nonlocal last_call
        call = last_call  # read once, as another thread may replace it
        if call is None or not all(map(np.array_equal, call[0], arrays, strict=True)):
            values = np.array(function(*map(tf.convert_to_tensor, arrays)))
            call = last_call = ([array.copy() for array in arrays], values)
        return [call[1].copy()]  # TensorFlow may overwrite the buffer that it receives

    (result,) = call_with_numpy(evaluate_cached, columns, [np.float64])
    return tf.ensure_shape(result, columns[0].shape)


def divide_rescaled(numerator: tf.Tensor, denominator: tf.Tensor) -> tf.Tensor:
    """Return `numerator / denominator`, with both first divided by the value of `denominator`.

    Second derivatives contain the square of the denominator, which could otherwise overflow or underflow float64.
    """
    scale = tf.stop_gradient(denominator)
    return numerator / scale / (denominator / scale)


def call_with_taylor_expansion(
    function: Callable[[np.ndarray, np.ndarray, int], np.ndarray],
    columns: Sequence[tf.Tensor],
    scalars: Sequence[tf.Tensor] = (),
) -> tf.Tensor:
    """Return the values of a NumPy `function`, of shape (n,), as a tensor with first and second derivatives.

    `function(points, scalars, k)` takes points of shape (n, len(columns)), and returns an array of shape
    (n, 1 + k + k^2): the value, the gradient and the Hessian in the first k of `[*columns, *scalars]`. The result is
    the Taylor series about those inputs, which is exact to second order in forward and in reverse mode.
    """
    inputs = [*columns, *scalars]
    derivative_count = len(inputs) if can_be_differentiated(inputs) else 0

    def evaluate_flattened(*arrays: np.ndarray) -> list[np.ndarray]:
        points = np.column_stack(arrays[: len(columns)])
        scalar_values = np.array(arrays[len(columns) :])
        return [function(points, scalar_values, derivative_count).ravel()]

    (flattened,) = call_with_numpy(evaluate_flattened, inputs, [np.float64])
    value, *derivatives = tf.unstack(tf.reshape(flattened, [-1, 1 + derivative_count + derivative_count**2]), axis=1)
    gradient = derivatives[:derivative_count]
    hessian = derivatives[derivative_count:]
    # Each step has the value 0 and the derivative 1.
    steps = [tensor - tf.stop_gradient(tensor) for tensor in inputs[:derivative_count]]
    for index, step in enumerate(steps):
        hessian_row = hessian[index * derivative_count : (index + 1) * derivative_count]
        row_times_steps = tf.add_n([entry * other_step for entry, other_step in zip(hessian_row, steps, strict=True)])
        value += step * (gradient[index] + row_times_steps / 2)
    return tf.ensure_shape(value, columns[0].shape)


def call_python_eagerly(
    function: Callable[..., Any], inputs: Sequence[tf.Tensor], dtypes: Sequence[DTypeLike]
) -> list[tf.Tensor]:
    """Return `call_with_numpy(function, inputs, dtypes)` with graphs disabled, for a `function` that uses models.

    A callback occupies one of TensorFlow's threads, so a graph that it starts could deadlock waiting for that thread.
    """
    return call_with_numpy(disable_graphs()(function), inputs, dtypes)
