"""The basis functions of one coordinate that the term search may use, and the finite set that it starts from."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from ..estimation.approximation.basis_functions import (
    BasisFunction,
    BasisKind,
    evaluate_smoothed_basis,
    list_global_functions,
)
from ..estimation.approximation.cells import CellCoordinate
from .config import SelectionConfig
from .term_prior import TermPrior

_LOCATION_LIMITS = (-0.2, 1.2)
_VALUES_PER_POLYNOMIAL_DEGREE = 1.5
_VALUES_PER_HARMONIC_DEGREE = 3
_LOG_WIDTH_STEP_PER_SPACING = 0.6
_MIN_FLOAT32_WIDTH = 1e-4
_NEGLIGIBLE_VALUE = 1e-3


@dataclass(frozen=True, eq=False)
class WidthLimits:
    """The widths that a basis function may have, at each of the `values` of its coordinate."""

    values: np.ndarray
    min_step_widths: np.ndarray
    min_peak_widths: np.ndarray
    """Peaks and edges must also cover several events."""
    max_width: float

    @classmethod
    def from_coordinate(
        cls, coordinate: CellCoordinate, min_width: float, supported_peak_widths: np.ndarray, config: SelectionConfig
    ) -> WidthLimits:
        """Return the limits from the cell size, the known resolution `min_width` and the local number of events."""
        min_step_widths = np.maximum(config.min_width_in_cell_std * np.sqrt(coordinate.variances), min_width)
        min_peak_widths = np.maximum(min_step_widths, supported_peak_widths)
        return cls(coordinate.values, min_step_widths, min_peak_widths, 2 * config.reference_width)

    def is_allowed(self, function: BasisFunction) -> bool:
        if not function.is_localized:
            is_polynomial = function.kind == "polynomial"
            values_per_degree = _VALUES_PER_POLYNOMIAL_DEGREE if is_polynomial else _VALUES_PER_HARMONIC_DEGREE
            return function.location < len(self.values) / values_per_degree
        min_widths = self.min_step_widths if function.kind == "step" else self.min_peak_widths
        min_width = np.interp(function.location, self.values, min_widths)
        min_location, max_location = _LOCATION_LIMITS
        return min_width < function.width < self.max_width and min_location < function.location < max_location


@dataclass(frozen=True, eq=False)
class BasisDictionary:
    """Basis `functions` of one coordinate, in order of ascending penalty.

    The float32 arrays have one more row: row 0 is the constant, and row i belongs to `functions[i - 1]`.
    """

    functions: Sequence[BasisFunction]
    penalties: np.ndarray
    values: np.ndarray
    """As (rows, values of the coordinate)."""
    squared_values: np.ndarray

    @classmethod
    def from_coordinate(
        cls, index: int, coordinate: CellCoordinate, limits: WidthLimits, spacing: float, prior: TermPrior
    ) -> BasisDictionary:
        """Return the dictionary of coordinate `index`, whose neighboring functions are `spacing` widths apart."""
        config = prior.config
        max_degree = config.max_harmonic_degree if coordinate.periodic else config.max_polynomial_degree
        functions = list(filter(limits.is_allowed, list_global_functions(index, coordinate.periodic, max_degree)))
        functions += _list_localized_functions(index, coordinate, limits, spacing, config)
        functions.sort(key=prior.compute_function_penalty)
        penalties = np.array([0, *map(prior.compute_function_penalty, functions)], np.float32)
        values = _tabulate_functions(functions, coordinate)
        return cls(functions, penalties, values, values**2)

    @cached_property
    def _row_kinds(self) -> np.ndarray:
        return np.array(["constant", *(function.kind for function in self.functions)])

    def find_rows(self, kind: BasisKind) -> np.ndarray:
        return np.flatnonzero(self._row_kinds == kind)

    def get_function(self, row: int) -> BasisFunction:
        return self.functions[row - 1]


def _list_localized_functions(
    index: int, coordinate: CellCoordinate, limits: WidthLimits, spacing: float, config: SelectionConfig
) -> list[BasisFunction]:
    """Return steps, peaks and edges on a geometric series of widths, wherever `limits` allow them."""
    points = coordinate.values
    min_widths = np.maximum(2 * config.min_width_in_cell_std * np.sqrt(coordinate.variances), limits.min_step_widths)
    first_position = 1 if coordinate.periodic else 0
    functions: list[BasisFunction] = []
    width = config.reference_width
    while width > min_widths.min():
        position_count = math.ceil(1 / (spacing * width))
        positions = np.ravel(np.round(points[width > min_widths] * position_count)[:, None] + np.arange(-1, 2))
        locations = np.unique(positions.clip(first_position, position_count)) / position_count
        locations = locations[width > np.interp(locations, points, min_widths)]
        peak_locations = locations[width > np.interp(locations, points, limits.min_peak_widths)]

        functions += [BasisFunction(index, "step", center, width) for center in locations.tolist() if 0 < center < 1]
        functions += [BasisFunction(index, "peak", center, width) for center in peak_locations.tolist()]
        if not coordinate.periodic:
            functions += [BasisFunction(index, "edge", end, width) for end in (0.0, 1.0) if end in peak_locations]
        width *= math.exp(-_LOG_WIDTH_STEP_PER_SPACING * spacing)
    return functions


def _tabulate_functions(functions: Sequence[BasisFunction], coordinate: CellCoordinate) -> np.ndarray:
    """Return the constant and `functions` at the values of `coordinate`, as float32 (1 + functions, values)."""
    values = np.ones((1 + len(functions), len(coordinate.values)), np.float32)
    for kind in {function.kind for function in functions}:
        indices = [index for index, function in enumerate(functions) if function.kind == kind]
        locations = np.array([functions[index].location for index in indices])[:, None]
        widths = np.array([functions[index].width for index in indices])[:, None]
        dtype = np.float32 if widths.min() > _MIN_FLOAT32_WIDTH else np.float64  # float32 is several times faster
        values[1:][indices] = evaluate_smoothed_basis(
            kind,
            locations.astype(dtype),
            widths.astype(dtype),
            coordinate.values.astype(dtype),
            coordinate.variances.astype(dtype),
            coordinate.periodic,
        )
    # Products of tiny values would be subnormal numbers, which are slow.
    values[np.abs(values) < _NEGLIGIBLE_VALUE] = 0
    return values
