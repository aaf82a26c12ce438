"""Products of matrices with individual axes of an array or a tensor."""

from __future__ import annotations

import math
from collections.abc import Sequence

import numpy as np
import scipy

from ..utils.lazy_imports import is_tensor, tf
from .arrays import Array, as_tensor, get_namespace


def multiply_along_axis(matrix: np.ndarray | scipy.sparse.sparray, array: Array, axis: int) -> Array:
    """Return `array` with `matrix` applied to each of its vectors along `axis`."""
    if is_tensor(array):
        xp = get_namespace(array)
        dense_matrix = as_tensor(scipy.sparse.csr_array(matrix).toarray())
        product = xp.tensordot(dense_matrix, array, [[1], [axis % array.ndim]])
        return xp.moveaxis(product, 0, axis)
    rows = np.moveaxis(array, axis, 0)
    product = matrix @ rows.reshape(len(rows), -1)
    return np.moveaxis(product.reshape(-1, *rows.shape[1:]), 0, axis)


def multiply_along_axes(matrices: Sequence[np.ndarray], array: Array) -> Array:
    """Return `array` with one of `matrices` applied along each of its last `len(matrices)` axes."""
    backend = tf if is_tensor(array) else np
    batch_shape = tuple(array.shape[: -len(matrices)])
    for matrix in matrices:
        # Each product also moves its axis to the end, so no transposed copy is needed.
        rows = backend.reshape(array, [math.prod(batch_shape), matrix.shape[1], -1])
        array = tf.matmul(rows, matrix.T, transpose_a=True) if is_tensor(rows) else rows.mT @ matrix.T
    return backend.reshape(array, [*batch_shape, *map(len, matrices)])
