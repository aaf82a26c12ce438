"""The floating parameters of a fit, as arrays."""

from __future__ import annotations

import copy
from collections.abc import Iterable, Sequence

import numpy as np
import zfit

from ..compat.internals import read_parameter_value
from ..compat.parameters import assign_parameters


class ParameterSpace:
    """The order and the limits of `params`. All other parameters keep the values that they have in zfit."""

    def __init__(self, params: Sequence[zfit.Parameter]) -> None:
        self.params = list(params)
        self.names = [param.name for param in params]
        self.lower = np.array([float(param.lower) for param in params])
        self.upper = np.array([float(param.upper) for param in params])
        self.step_sizes = np.array([param.stepsize for param in params], float)
        self._indices = {id(param): index for index, param in enumerate(params)}

    def with_limits(self, index: int, lower: float, upper: float) -> ParameterSpace:
        """Return this space with other limits for the parameter `index`. Equal limits fix it."""
        space = copy.copy(self)
        space.lower = self.lower.copy()
        space.upper = self.upper.copy()
        space.lower[index] = lower
        space.upper[index] = upper
        return space

    def get_indices(self, params: Iterable[object]) -> list[int]:
        """Return the sorted indices of those of `params` that float."""
        return sorted({self._indices[id(param)] for param in params if id(param) in self._indices})

    def read_point(self) -> np.ndarray:
        """Return the values that the parameters have in zfit."""
        return np.array([read_parameter_value(param) for param in self.params])

    def assign_point(self, point: np.ndarray, indices: Iterable[int] | None = None) -> None:
        """Give the zfit parameters `indices` their values in `point`. Default: all."""
        indices = range(len(point)) if indices is None else indices
        assign_parameters((self.params[index], point[index]) for index in indices)

    def move_inside(self, point: np.ndarray) -> np.ndarray:
        """Return `point` one rounding step off any limit but 0, as zfit's `set_value` rejects such a value."""
        inside = np.clip(point, np.nextafter(self.lower, np.inf), np.nextafter(self.upper, -np.inf))
        return np.where(point == 0, point, inside)

    def compute_distances_to_limits(self, point: np.ndarray) -> np.ndarray:
        return np.minimum(point - self.lower, self.upper - point)
