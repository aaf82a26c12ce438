"""Derivatives in the variables of a function that has none, such as an integral over a slice."""

from __future__ import annotations

import functools
from collections.abc import Callable

import numpy as np
import tensorflow as tf

from ...compat.tracing import can_be_differentiated
from ...integration.mesh import Mesh
from ...numerics.arrays import Columns
from ...numerics.functions import Function

_RELATIVE_STEP = 1e-3  # of the width of a panel


def evaluate_with_derivatives(function: Function, columns: Columns, get_mesh: Callable[[], Mesh]) -> tf.Tensor:
    """Return `function(columns)`, with two derivatives in each of the tensors `columns` in which one may be requested.

    `get_mesh` returns a mesh that resolves `function`.
    """
    for name, column in columns.items():
        if can_be_differentiated([column]):
            function = functools.partial(_evaluate_parabola, function, name, get_mesh().edges[name])
    return function(columns)


def _evaluate_parabola(function: Function, name: str, edges: np.ndarray, columns: Columns) -> tf.Tensor:
    """Return the parabola along `name` through the values at each point and at two more, towards its panel's center."""
    x = tf.stop_gradient(columns[name])
    panels = tf.searchsorted(edges[1:-1], x)
    lower, upper = tf.gather(edges, panels), tf.gather(edges, panels + 1)
    step = tf.where(x - lower < upper - x, upper - lower, lower - upper) * np.float64(_RELATIVE_STEP)
    first, second, third = (function({**columns, name: x + step * np.float64(index)}) for index in range(3))
    offset = (columns[name] - x) / step
    return first + offset * (second - first + (offset - 1) / 2 * (third - 2 * second + first))
