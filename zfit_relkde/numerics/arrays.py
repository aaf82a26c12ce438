"""Operations that accept both NumPy arrays (one-off work) and tensors (anything that a fit differentiates)."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any

import numpy as np

from ..utils.garbage_collection import track_allocation
from ..utils.lazy_imports import is_tensor, tf

type Array = Any
"""A NumPy array or a tensor."""

type Columns = Mapping[str, Array]
"""Points, as one array of shape (points,) per variable."""

type RandomGenerator = np.random.Generator


def get_namespace(*arrays: Array) -> Any:
    """Return TensorFlow's NumPy API if any of `arrays` is a tensor, and otherwise NumPy."""
    return tf.experimental.numpy if any(is_tensor(array) for array in arrays) else np


def as_tensor(array: Array) -> Array:
    """Return `array` as a tensor that graphs capture by reference.

    A graph embeds a copy of a NumPy array, which takes seconds for a large one.
    """
    if is_tensor(array):
        return array
    with tf.init_scope():
        tensor = tf.convert_to_tensor(array)
    track_allocation(tensor, getattr(array, "nbytes", 0))
    return tensor


def as_tensors(columns: Columns) -> dict[str, Array]:
    return {name: as_tensor(column) for name, column in columns.items()}


def unstack_rows(array: Array) -> list[Array]:
    return tf.unstack(array) if is_tensor(array) else list(array)


def gather_values(values: Array, indices: Array) -> Array:
    """Return `values[indices]` for one-dimensional `values`."""
    return tf.gather(values, indices) if is_tensor(values) else values.take(indices, mode="clip")


def compute_cell_index(position: Array, max_index: Array) -> tuple[Array, Array]:
    """Return `floor(position)` clipped to [0, `max_index`]: as int32, and as floats without a gradient."""
    if is_tensor(position):
        index = tf.stop_gradient(tf.minimum(tf.nn.relu(tf.floor(position)), max_index))
        return tf.cast(index, tf.int32), index
    index = np.fmin(np.fmax(np.floor(position), 0), max_index)
    return index.astype(np.int32), index


def compute_bin_index(edges: Mapping[str, np.ndarray], columns: Columns) -> Array:
    """Return the flat index of the bin of each point. A point outside `edges` gets the nearest bin."""
    index: Array = 0
    for name, axis_edges in edges.items():
        searchsorted = tf.searchsorted if is_tensor(columns[name]) else np.searchsorted
        bin_count = len(axis_edges) - 1
        index = index * bin_count + searchsorted(axis_edges[1:-1], columns[name], side="right")
    return index


def take_rows(columns: Columns, rows: Array) -> dict[str, Array]:
    """Return the points that `rows` selects: indices, a mask or a slice."""
    return {name: column[rows] for name, column in columns.items()}


def find_unique_rows(columns: Columns) -> tuple[dict[str, np.ndarray], np.ndarray]:
    """Return the distinct points of the arrays `columns`, and the index among those of each point."""
    order = np.lexsort(list(columns.values()))
    sorted_columns = take_rows(columns, order)
    is_first = np.ones(len(order), bool)
    is_first[1:] = np.any([column[1:] != column[:-1] for column in sorted_columns.values()], axis=0)
    indices = np.empty(len(order), np.intp)
    indices[order] = np.cumsum(is_first) - 1
    return take_rows(sorted_columns, is_first), indices


def get_first_column(columns: Columns) -> Array:
    return next(iter(columns.values()))


def add_constant_columns(columns: Columns, constants: Iterable[tuple[str, float]]) -> dict[str, Array]:
    """Return `columns` with one more column for each (name, value) in `constants`."""
    first_column = get_first_column(columns)
    zeros = get_namespace(first_column).zeros_like(first_column)
    return {**columns, **{name: zeros + np.float64(value) for name, value in constants}}


def call_with_numpy(function: Callable[..., Any], arrays: Sequence[Array], dtypes: Sequence[Any]) -> list[Array]:
    """Return `function(*arrays)`, one vector per entry of `dtypes`, for a `function` that accepts only NumPy arrays.

    Tensor inputs give tensor outputs without a gradient, also inside a graph.
    """

    def call_and_cast(*values: Array) -> list[np.ndarray]:
        results = function(*map(np.asarray, values))
        return [np.asarray(result, dtype) for result, dtype in zip(results, dtypes, strict=True)]

    if not any(is_tensor(array) for array in arrays):
        return call_and_cast(*arrays)
    if tf.executing_eagerly():  # tf.numpy_function would convert exceptions, including KeyboardInterrupt
        return [tf.convert_to_tensor(result) for result in call_and_cast(*arrays)]
    inputs = [tf.stop_gradient(array) for array in arrays]
    outputs = tf.numpy_function(call_and_cast, inputs, [tf.as_dtype(dtype) for dtype in dtypes], stateful=False)
    return [tf.ensure_shape(tf.stop_gradient(output), [None]) for output in tf.nest.flatten(outputs)]


def compute_outer_product(factors: Sequence[Array], factor_obs: Sequence[Sequence[str]], obs: Sequence[str]) -> Array:
    """Return the outer product of `factors`, whose axes are the disjoint `factor_obs`, in the axis order `obs`."""
    xp = get_namespace(*factors)
    product = factors[0]
    for factor in factors[1:]:
        product = xp.tensordot(product, factor, axes=0)
    product_obs = [name for names in factor_obs for name in names]
    return xp.transpose(product, [product_obs.index(name) for name in obs])


def apply_in_batches(
    function: Callable[[Columns], Array], columns: Columns, batch_size: int, allow_dynamic_loop: bool = False
) -> Array:
    """Return the pointwise `function(columns)`, evaluated on `batch_size` points at a time to bound its temporaries.

    If the number of points is unknown at trace time, batching needs a `tf.while_loop`, which is slow to differentiate.
    Such points form a single batch unless `allow_dynamic_loop` is set.
    """
    point_count = get_first_column(columns).shape[0]
    if point_count is None and allow_dynamic_loop:
        return _apply_in_dynamic_loop(function, columns, batch_size)
    if point_count is None or point_count <= batch_size:
        return function(columns)
    # The loop is unrolled, because forward-mode derivatives with respect to parameters fail through tf.while_loop.
    starts = range(0, point_count, batch_size)
    results = [function(take_rows(columns, slice(start, start + batch_size))) for start in starts]
    return get_namespace(*results).concatenate(results)


def _apply_in_dynamic_loop(function: Callable[[Columns], Array], columns: Columns, batch_size: int) -> Array:
    point_count = tf.size(get_first_column(columns))

    def is_incomplete(values: Array) -> Array:
        return tf.size(values) < point_count

    def append_batch(values: Array) -> list[Array]:
        start = tf.size(values)
        batch = take_rows(columns, slice(start, start + batch_size))
        return [tf.concat([values, function(batch)], axis=0)]

    (values,) = tf.while_loop(
        is_incomplete,
        append_batch,
        [tf.zeros([0], tf.float64)],
        shape_invariants=[tf.TensorShape([None])],
        parallel_iterations=1,
    )
    return values


def get_backend(*arrays: Array) -> Any:
    """Return TensorFlow if any of `arrays` is a tensor, and otherwise NumPy, for functions that both name alike.

    TensorFlow's own functions are faster to call and to trace than those of `get_namespace`.
    """
    return tf if any(map(is_tensor, arrays)) else np


def get_length(array: Array) -> Array:
    """Return the length of the first axis: an int, or a tensor if it is unknown at trace time."""
    return tf.shape(array)[0] if array.shape[0] is None else array.shape[0]


def gather_along_axis(array: Array, indices: Array, axis: int) -> Array:
    return tf.gather(array, indices, axis=axis) if is_tensor(array) or is_tensor(indices) else array.take(indices, axis)


def sum_along_axis(array: Array, axis: int | None = None) -> Array:
    return tf.reduce_sum(array, axis) if is_tensor(array) else array.sum(axis)


def concatenate_arrays(arrays: Sequence[Array], axis: int = 0) -> Array:
    return tf.concat(arrays, axis) if get_backend(*arrays) is tf else np.concatenate(arrays, axis)


def sum_by_index(values: Array, indices: Array, size: Array) -> Array:
    """Return the vector of length `size` that holds the sums of `values` at their `indices`, of the same shape."""
    if is_tensor(values):
        return tf.math.unsorted_segment_sum(values, indices, size)
    return np.bincount(indices.ravel(), values.ravel(), size)


def convert_nested_arrays[T](structure: T) -> T:
    """Return `structure`, of nested tuples and lists, with `as_tensor` applied to each array that is no scalar."""
    return tf.nest.map_structure(lambda leaf: as_tensor(leaf) if isinstance(leaf, np.ndarray) else leaf, structure)
