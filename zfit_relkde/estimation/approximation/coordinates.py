"""The coordinates of basis functions: the axes, and a few linear combinations of them."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass, field

import numpy as np

from ...geometry.region import Region
from ...geometry.three_body import DalitzBoundary
from ...numerics.arrays import Array
from ...numerics.grid import Grid
from .basis_functions import BasisFunction, Term
from .cells import CellCoordinate, PoissonCells

# The resolution of a linear coordinate, relative to that of the finest axis.
_VALUES_PER_CELL = 3
_VALUES_PER_NODE = 8


@dataclass(frozen=True)
class LinearCoordinate:
    """The coordinate `offset + sum(slopes * u)`, where `u` are the unit coordinates of the `axes`.

    In a term it replaces the second of those axes.
    """

    name: str
    axes: tuple[int, ...]
    slopes: tuple[float, ...]
    offset: float
    limits: tuple[float, float] = (0.0, 1.0)
    """The values in the user's units that correspond to 0 and 1."""

    def __call__(self, unit_coordinates: Sequence[np.ndarray]) -> np.ndarray:
        """Return the coordinate, given one array for each axis of the region."""
        summands = (slope * unit_coordinates[axis] for axis, slope in zip(self.axes, self.slopes, strict=True))
        return sum(summands, np.array(self.offset))

    def propagate_variance(self, variances: Sequence[Array]) -> np.ndarray:
        """Return the coordinate's variance, given independent `variances` for each axis of the region."""
        summands = (slope**2 * variances[axis] for axis, slope in zip(self.axes, self.slopes, strict=True))
        return sum(summands, np.zeros(()))


_PLANE_DIAGONALS = (
    LinearCoordinate("diagonal", (0, 1), (0.5, 0.5), 0.0),
    LinearCoordinate("antidiagonal", (0, 1), (0.5, -0.5), 0.5),
)


def list_linear_coordinates(region: Region) -> tuple[LinearCoordinate, ...]:
    """Return the third squared mass of each Dalitz plot in `region`, or else the diagonals of a non-periodic plane."""
    if plots := region.get_traits(DalitzBoundary):
        return tuple(_build_third_mass_coordinate(plot, region) for plot in plots)
    if len(region.axes) == 2 and not any(axis.periodic for axis in region.axes):
        return _PLANE_DIAGONALS
    return ()


def _build_third_mass_coordinate(plot: DalitzBoundary, region: Region) -> LinearCoordinate:
    (third_pair,) = {"ab", "ac", "bc"} - set(plot.pairs)
    lower, upper = plot.decay.get_squared_mass_range(third_pair)
    x_axis, y_axis = map(region.get_axis, plot.obs)
    return LinearCoordinate(
        name=f"m2({third_pair})",
        axes=(region.obs.index(x_axis.name), region.obs.index(y_axis.name)),
        slopes=(-x_axis.length / (upper - lower), -y_axis.length / (upper - lower)),
        offset=(plot.decay.sum_of_squares - x_axis.lower - y_axis.lower - lower) / (upper - lower),
        limits=(lower, upper),
    )


@dataclass(frozen=True, eq=False)
class CoordinateSystem:
    """The `coordinates` of some cells: first those of the `dimensions` axes, then the linear coordinates."""

    coordinates: tuple[CellCoordinate, ...]
    dimensions: int
    frames: tuple[tuple[int, ...], ...]
    """Sets of coordinate indices that each span the space. The basis functions of a term all belong to one frame."""
    _function_cache: dict[BasisFunction, np.ndarray] = field(default_factory=dict)

    @classmethod
    def from_cells(cls, cells: PoissonCells, linear_coordinates: Sequence[LinearCoordinate]) -> CoordinateSystem:
        dimensions = len(cells.coordinates)
        discretized = [_discretize_coordinate(linear, cells.coordinates) for linear in linear_coordinates]
        return cls((*cells.coordinates, *discretized), dimensions, _list_frames(dimensions, linear_coordinates))

    @property
    def cell_count(self) -> int:
        return len(self.coordinates[0].index)

    def evaluate_terms(self, terms: Sequence[Term], dtype: type = np.float64) -> np.ndarray:
        """Return the mean of each term in each cell, as (terms, cells)."""
        values: np.ndarray = np.ones((len(terms), self.cell_count), dtype)
        for row, term in zip(values, terms, strict=True):
            for function in term:
                coordinate = self.coordinates[function.coordinate]
                if function not in self._function_cache:
                    means = function(coordinate.values, coordinate.variances, coordinate.periodic)
                    self._function_cache[function] = means
                row *= self._function_cache[function].astype(dtype).take(coordinate.index)
        return values


def _discretize_coordinate(linear: LinearCoordinate, axis_coordinates: Sequence[CellCoordinate]) -> CellCoordinate:
    """Return `linear` on the cells, rounded to equidistant values."""
    value_count = _VALUES_PER_CELL * max(len(axis_coordinates[axis].values) for axis in linear.axes)
    values = (np.arange(value_count) + 0.5) / value_count
    cell_means = linear([coordinate.values[coordinate.index] for coordinate in axis_coordinates])
    index = np.clip(cell_means * value_count, 0, value_count - 1).astype(int)

    cell_variances = linear.propagate_variance(
        [coordinate.variances[coordinate.index] for coordinate in axis_coordinates]
    )
    occupancy = np.bincount(index, minlength=value_count)
    is_occupied = occupancy > 0
    mean_variances = np.bincount(index, cell_variances, value_count)[is_occupied] / occupancy[is_occupied]
    return CellCoordinate(values, np.interp(values, values[is_occupied], mean_variances), index)


def _list_frames(dimensions: int, linear_coordinates: Sequence[LinearCoordinate]) -> tuple[tuple[int, ...], ...]:
    axes = tuple(range(dimensions))
    frames = [axes]
    diagonal_count = 0
    if tuple(linear_coordinates[:2]) == _PLANE_DIAGONALS:
        frames.append((2, 3))
        diagonal_count = 2
    for coordinate_index, linear in enumerate(linear_coordinates[diagonal_count:], start=dimensions + diagonal_count):
        remaining_axes = [axis for axis in axes if axis != linear.axes[1]]
        frames.append((*remaining_axes, coordinate_index))
    return tuple(frames)


def tabulate_terms(
    terms: Sequence[Term], coefficients: np.ndarray, grid: Grid, linear_coordinates: Sequence[LinearCoordinate]
) -> np.ndarray:
    """Return `coefficients @ terms` at the nodes of `grid`, sharpened by as much as linear interpolation smooths."""
    dimensions = len(grid.axes)
    open_mesh = np.ix_(*grid.unit_nodes)
    negative_variances = [np.gradient(nodes) ** 2 / -6 for nodes in grid.unit_nodes]

    def tabulate_function(function: BasisFunction) -> np.ndarray:
        index = function.coordinate
        if index < dimensions:
            nodes = open_mesh[index]
            return function(nodes.ravel(), negative_variances[index], grid.axes[index].periodic).reshape(nodes.shape)
        linear = linear_coordinates[index - dimensions]
        points = np.linspace(0, 1, _VALUES_PER_NODE * max(grid.shape))
        variance = linear.propagate_variance([np.median(variances) for variances in negative_variances])
        return np.interp(linear(open_mesh), points, function(points, variance, periodic=False))

    # Terms in the same coordinates are summed before they are broadcast to the full grid.
    partial_sums: dict[tuple[int, ...], np.ndarray] = {}
    for term, coefficient in zip(terms, coefficients, strict=True):
        key = tuple(function.coordinate for function in term)
        partial_sums[key] = partial_sums.get(key, 0.0) + math.prod(map(tabulate_function, term), start=coefficient)
    return sum(partial_sums.values(), np.zeros(grid.shape))
