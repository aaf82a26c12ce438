"""Quadrature nodes that are rebuilt when the parameters move to values at which the initial ones are inaccurate."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import tensorflow as tf
import zfit
from numpy.typing import DTypeLike

from ...compat.tracing import call_python_eagerly

TOLERANCE_MARGIN = 3
"""The error estimate is pessimistic, so it may grow by this factor from its value on a mesh known to be accurate."""


class AdaptiveMesh[T]:
    """A cache of meshes, of any type `T`, that supplies an accurate one for the current values of `params`.

    `estimate_error(mesh)` is a cheap check at the current values. If it exceeds the tolerance for both the `initial`
    mesh and the most recently refined one, `refine(initial)` builds a new mesh.

    Attributes:
        tolerance: The largest acceptable error estimate of `initial`, which is at least `min_tolerance`.
        latest: The most recent result of `get_current`.
    """

    def __init__(
        self,
        initial: T,
        estimate_error: Callable[[T], float],
        refine: Callable[[T], T],
        params: Sequence[zfit.Parameter],
        min_tolerance: float,
    ) -> None:
        self.initial = initial
        self.params = params
        self._estimate_error = estimate_error
        self._refine = refine
        self._min_tolerance = min_tolerance
        self.tolerance = self._compute_tolerance(initial)
        self._refined = initial
        self._refined_tolerance = self.tolerance
        self.latest = initial
        self._latest_values = self._get_param_values()

    def get_current(self) -> T:
        """Return a mesh for the current parameter values. While a graph is traced, those are unknown: `latest`."""
        if not tf.executing_eagerly():
            return self.latest
        values = self._get_param_values()
        if values != self._latest_values:
            self.latest = self._select_mesh()
            self._latest_values = values
        return self.latest

    def _select_mesh(self) -> T:
        if self._estimate_error(self.initial) <= self.tolerance:
            return self.initial
        if self._estimate_error(self._refined) <= self._refined_tolerance:
            return self._refined
        self._refined = self._refine(self.initial)
        self._refined_tolerance = self._compute_tolerance(self._refined)
        return self._refined

    def _compute_tolerance(self, accurate_mesh: T) -> float:
        return max(self._min_tolerance, TOLERANCE_MARGIN * self._estimate_error(accurate_mesh))

    def _get_param_values(self) -> list[float]:
        return [float(param) for param in self.params]


def compute_nodes_at_run_time(
    compute_nodes: Callable[[], Sequence[Any]], params: Sequence[zfit.Parameter], dtypes: Sequence[DTypeLike]
) -> tuple[list[tf.Tensor], tf.Tensor]:
    """Return the arrays of `compute_nodes()` as tensors that are computed when the graph runs, and a NaN flag.

    `compute_nodes` may read `params`.

    The caller adds the flag to its result. It is 0, or NaN if `compute_nodes` raises a ValueError in a graph: a
    minimizer may try any parameter values, and backtracks from NaN. In eager mode the error is raised.
    """
    is_eager = tf.executing_eagerly()

    def compute_nodes_and_flag(param_values: np.ndarray) -> list[Any]:
        try:
            return [*compute_nodes(), np.zeros(1)]
        except ValueError as error:
            if is_eager:
                rounded = {param.name: float(f"{value:.6g}") for param, value in zip(params, param_values, strict=True)}
                raise ValueError(f"At {rounded}: {error}") from None
            placeholders = [np.arange(2) for _ in dtypes]
            return [*placeholders, np.full(1, np.nan)]

    param_values = tf.stack([param.value() for param in params])
    *tensors, nan_flag = call_python_eagerly(compute_nodes_and_flag, [param_values], [*dtypes, np.float64])
    return tensors, nan_flag[0]
