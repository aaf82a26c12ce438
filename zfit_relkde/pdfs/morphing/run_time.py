"""Calls from a graph into NumPy code, for what depends on the values of the parameters when the graph runs."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from typing import NamedTuple

import numpy as np
import tensorflow as tf
import zfit
from numpy.typing import DTypeLike

from ...compat.tracing import call_python_eagerly
from ...numerics.arrays import Columns, get_first_column
from ..evaluator import BoundFunction


class _BoundCall(NamedTuple):
    arrays: Sequence[np.ndarray]
    function: BoundFunction
    values: np.ndarray
    result: np.ndarray


def compute_at_run_time[T](
    compute: Callable[[], T], example: T, params: Sequence[zfit.Parameter]
) -> tuple[T, tf.Tensor]:
    """Return the nested tuples of arrays `compute()` as tensors, of the structure of `example`, and a NaN flag.

    `compute` may read `params`. The caller adds the flag to its result. It is 0, or NaN if `compute` raises a
    ValueError: a minimizer may try any parameter values, and backtracks from NaN.
    """

    def get_arrays(structure: T) -> list[np.ndarray]:
        return [np.asarray(leaf) for leaf in tf.nest.flatten(structure) if leaf is not None]

    def compute_flattened(_param_values: np.ndarray) -> list[np.ndarray]:
        try:
            arrays, nan_flag = get_arrays(compute()), 0.0
        except ValueError:
            arrays, nan_flag = get_arrays(example), np.nan
        lengths = [length for array in arrays for length in array.shape]
        # TensorFlow may overwrite the buffers that it receives, so `flatten` copies them.
        return [np.array([nan_flag]), np.array(lengths), *(array.flatten() for array in arrays)]

    example_arrays = get_arrays(example)
    dtypes: list[DTypeLike] = [np.float64, np.int32, *(array.dtype for array in example_arrays)]
    param_values = tf.stack([param.value() for param in params])
    nan_flag, lengths, *vectors = call_python_eagerly(compute_flattened, [param_values], dtypes)
    shapes = tf.split(lengths, [array.ndim for array in example_arrays])
    tensors = iter([tf.reshape(vector, shape) for vector, shape in zip(vectors, shapes, strict=True)])
    return tf.nest.map_structure(lambda leaf: None if leaf is None else next(tensors), example), nan_flag[0]


def call_bound_function(
    bind_points: Callable[[Columns], BoundFunction | None],
    evaluate_graph: Callable[[Mapping[str, tf.Tensor]], tf.Tensor],
    columns: Columns,
    constants: Mapping[str, float],
    variables: Mapping[str, tf.Tensor],
) -> tf.Tensor:
    """Return `evaluate_graph(variables)`, which is traced only if a derivative in `variables` is requested.

    The values are those of `bind_points(columns)` at `constants` and `variables`, or NaN if that raises a ValueError.
    They are recomputed only if these have changed, which most steps of a numerical gradient do not.
    """
    last_call: _BoundCall | None = None

    def evaluate_cached(values: np.ndarray, *arrays: np.ndarray) -> list[np.ndarray]:
        nonlocal last_call
        call = last_call  # read once, as another thread may replace it
        if call is None or not all(map(np.array_equal, call.arrays, arrays, strict=True)):
            function = bind_points(dict(zip(columns, arrays, strict=True)))
            assert function is not None
            call = _BoundCall([array.copy() for array in arrays], function, np.empty(0), np.empty(0))
        if not np.array_equal(call.values, values):
            try:
                result = call.function({**constants, **dict(zip(variables, values, strict=True))})
            except ValueError:
                result = np.full(len(arrays[0]), np.nan)
            call = last_call = call._replace(values=values.copy(), result=result)
        return [call.result.copy()]

    @tf.custom_gradient
    def evaluate(values: tf.Tensor) -> tuple[tf.Tensor, Callable[[tf.Tensor], tf.Tensor]]:
        def compute_gradient(cotangent: tf.Tensor) -> tf.Tensor:
            with tf.GradientTape() as tape:
                watched = tf.identity(values)
                tape.watch(watched)
                result = evaluate_graph(dict(zip(variables, tf.unstack(watched), strict=True)))
            return tape.gradient(result, watched, cotangent)

        (result,) = call_python_eagerly(evaluate_cached, [values, *columns.values()], [np.float64])
        return tf.ensure_shape(result, get_first_column(columns).shape), compute_gradient

    return evaluate(tf.stack(list(variables.values())))
