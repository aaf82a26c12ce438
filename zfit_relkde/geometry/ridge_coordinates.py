"""Functions of two variables along whose contours a density may have a narrow ridge."""

from __future__ import annotations

from abc import ABC, abstractmethod
from dataclasses import dataclass

import numpy as np

from ..numerics.arrays import Array, Columns, add_constant_columns, get_first_column, take_rows
from ..numerics.discontinuities import find_discontinuities
from ..numerics.grid import Axis
from .square_map import SquareMap

_SCAN_STEP_COUNT = 64


@dataclass(frozen=True)
class RidgeCoordinate(ABC):
    """A scalar function of the two variables `obs`."""

    obs: tuple[str, ...]

    @abstractmethod
    def __call__(self, columns: Columns) -> Array:
        """Return the value at each point of `columns`."""

    def find_intersections(self, levels: np.ndarray, axis: Axis, fixed_columns: Columns) -> np.ndarray:
        """Return the values at which lines along `axis` intersect the contours at the increasing `levels`.

        Each row of `fixed_columns` defines one line. The result has shape (lines, intersections), padded with NaN.
        """
        line_columns = {name: fixed_columns[name] for name in self.obs if name != axis.name}
        line_count = len(get_first_column(line_columns))

        def count_levels_below(line_indices: np.ndarray, x: np.ndarray) -> Array:
            return np.searchsorted(levels, self({**take_rows(line_columns, line_indices), axis.name: x}))

        return find_discontinuities(count_levels_below, line_count, axis.lower, axis.upper, _SCAN_STEP_COUNT)


@dataclass(frozen=True)
class LinearCombination(RidgeCoordinate):
    """The coordinate `coefficients @ obs`."""

    coefficients: tuple[float, ...] = (1.0, 1.0)

    def __call__(self, columns: Columns) -> Array:
        terms = zip(self.obs, self.coefficients, strict=True)
        return sum(columns[name] * np.float64(coefficient) for name, coefficient in terms)

    def find_intersections(self, levels: np.ndarray, axis: Axis, fixed_columns: Columns) -> np.ndarray:
        free_index = self.obs.index(axis.name)
        fixed_index = 1 - free_index
        offsets = self.coefficients[fixed_index] * fixed_columns[self.obs[fixed_index]][:, None]
        return (levels - offsets) / self.coefficients[free_index]

    def __str__(self) -> str:
        terms = zip(self.obs, self.coefficients, strict=True)
        return " ".join(f"{coefficient:+.4g} {name}" for name, coefficient in terms)


@dataclass(frozen=True)
class MassOnSquare(RidgeCoordinate):
    """The squared mass of `pair`, as a function of the variables of a square Dalitz plot."""

    square_map: SquareMap
    pair: str

    def __call__(self, columns: Columns) -> Array:
        return self.square_map.plot.compute_squared_masses(self.square_map.to_dalitz(columns))[self.pair]

    def find_intersections(self, levels: np.ndarray, axis: Axis, fixed_columns: Columns) -> np.ndarray:
        if axis.name != self.obs[1]:
            return super().find_intersections(levels, axis, fixed_columns)
        # At fixed m', the squared mass is linear in cos(pi theta').
        start_values = self(add_constant_columns(fixed_columns, [(axis.name, 0.0)]))[:, None]
        end_values = self(add_constant_columns(fixed_columns, [(axis.name, 1.0)]))[:, None]
        cosines = (2 * levels - start_values - end_values) / (start_values - end_values)
        return np.arccos(np.clip(cosines, -1, 1)) / np.pi

    def __str__(self) -> str:
        return f"m2({self.pair})"
