"""Functions of points as immutable values. Estimates are composed of them, and files store them.

Each maps columns of arrays or tensors to values of shape (points,). `LinearGridInterpolator`, `Spline` and
`PolynomialSeries` have the same interface.
"""

from __future__ import annotations

import functools
import math
import operator
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from ..utils.lazy_imports import is_tensor
from .arrays import Array, Columns, as_tensor, compute_bin_index, gather_values, get_first_column, get_namespace
from .floor import DENSITY_FLOOR, apply_floor
from .grid import Axis

type Function = Callable[[Columns], Array]

_CHEBYSHEV_NODE_COUNT = 12
_CHEBYSHEV_MAX_EDGES = 2**14
_CHEBYSHEV_RELATIVE_TOLERANCE = 1e-10
_CHEBYSHEV_ABSOLUTE_TOLERANCE = 1e-17  # in units of the function's maximum
_CHEBYSHEV_MIN_BIN_WIDTH = 1e-12  # in units of the range


def _make_unit_values(columns: Columns) -> Array:
    column = get_first_column(columns)
    return get_namespace(column).ones_like(column)


@dataclass(frozen=True, eq=False)
class Product:
    """The product of `factors` and the constant `scale`."""

    factors: tuple[Function, ...]
    scale: Array = 1.0

    def __call__(self, columns: Columns) -> Array:
        if self.factors:
            product = functools.reduce(operator.mul, [factor(columns) for factor in self.factors])
        else:
            product = _make_unit_values(columns)
        scale = self.scale if is_tensor(self.scale) else np.float64(self.scale)
        return product * scale


@dataclass(frozen=True, eq=False)
class Sum:
    """The sum of `terms`."""

    terms: tuple[Function, ...]

    def __call__(self, columns: Columns) -> Array:
        return functools.reduce(operator.add, (term(columns) for term in self.terms))


@dataclass(frozen=True, eq=False)
class Reciprocal:
    """`1 / function`."""

    function: Function

    def __call__(self, columns: Columns) -> Array:
        return 1 / self.function(columns)


@dataclass(frozen=True, eq=False)
class Clipped:
    """`function` with its values clipped to [`lower`, `upper`]."""

    function: Function
    lower: float
    upper: float = math.inf

    def __call__(self, columns: Columns) -> Array:
        values = self.function(columns)
        xp = get_namespace(values)
        return xp.minimum(xp.maximum(values, np.float64(self.lower)), np.float64(self.upper))


@dataclass(frozen=True, eq=False)
class Floored:
    """A smooth maximum of `level` and a `function` that has mean 1."""

    function: Function
    level: float = DENSITY_FLOOR

    def __call__(self, columns: Columns) -> Array:
        return apply_floor(self.function(columns), self.level)


@dataclass(frozen=True, eq=False)
class Composed:
    """`function(coordinate_map(columns))`."""

    function: Function
    coordinate_map: Callable[[Columns], Columns]

    def __call__(self, columns: Columns) -> Array:
        return self.function(self.coordinate_map(columns))


@dataclass(frozen=True, eq=False)
class Jacobian:
    """The Jacobian determinant of the transforms of `axes`: a density that is uniform in the transformed variables."""

    axes: tuple[Axis, ...]

    def __call__(self, columns: Columns) -> Array:
        derivatives = (axis.transform.derivative(columns[axis.name]) for axis in self.axes if axis.is_transformed)
        return functools.reduce(operator.mul, derivatives, _make_unit_values(columns))


@dataclass(frozen=True, eq=False)
class PiecewiseConstant:
    """One of `values` in each bin. A point outside `edges` gets the value of the nearest bin."""

    edges: Mapping[str, np.ndarray]
    values: np.ndarray

    @cached_property
    def _flat_tensor(self) -> Array:
        return as_tensor(self.values.ravel())

    def __call__(self, columns: Columns) -> Array:
        index = compute_bin_index(self.edges, columns)
        flat_values = self._flat_tensor if is_tensor(index) else self.values.ravel()
        return gather_values(flat_values, index)


@dataclass(frozen=True, eq=False)
class PiecewiseChebyshev:
    """A Chebyshev series with `coefficients[degree, bin]` in each bin of one variable. It accepts no tensors."""

    edges: Mapping[str, np.ndarray]
    coefficients: np.ndarray

    @classmethod
    def approximate(
        cls, function: Callable[[Columns], np.ndarray], name: str, edges: np.ndarray
    ) -> PiecewiseChebyshev | None:
        """Return an approximation of `function` in the variable `name`, to a relative error of 1e-10.

        The bins, initially `edges`, are bisected until they meet the tolerance. Return None if that needs too many.
        """
        nodes = np.polynomial.chebyshev.chebpts1(_CHEBYSHEV_NODE_COUNT)
        test_points = np.linspace(-0.99, 0.99, 11)
        while len(edges) < _CHEBYSHEV_MAX_EDGES:
            centers = (edges[1:] + edges[:-1]) / 2
            widths = np.diff(edges)
            offsets = np.r_[nodes, test_points][:, None] * widths / 2
            values = function({name: (centers + offsets).ravel()}).reshape(offsets.shape)
            node_values, test_values = np.split(values, [len(nodes)])
            coefficients = np.polynomial.chebyshev.chebfit(nodes, node_values, len(nodes) - 1)

            errors = np.abs(np.polynomial.chebyshev.chebval(test_points, coefficients).T - test_values)
            tolerances = _CHEBYSHEV_RELATIVE_TOLERANCE * test_values + _CHEBYSHEV_ABSOLUTE_TOLERANCE * values.max()
            is_divisible = widths > _CHEBYSHEV_MIN_BIN_WIDTH * np.ptp(edges)
            needs_bisection = (errors > tolerances).any(axis=0) & is_divisible
            if not needs_bisection.any():
                return cls({name: edges}, coefficients)
            edges = np.union1d(edges, centers[needs_bisection])
        return None

    def __call__(self, columns: Columns) -> np.ndarray:
        ((name, edges),) = self.edges.items()
        index = compute_bin_index(self.edges, columns)
        local_coordinate = 2 * (columns[name] - edges[index]) / np.diff(edges)[index] - 1
        return np.polynomial.chebyshev.chebval(local_coordinate, self.coefficients[:, index], tensor=False)


@dataclass(frozen=True, eq=False)
class RidgeFunction:
    """A `function` of the single variable `coordinate(columns)`, which is clipped to the range of `axis`."""

    function: Function
    coordinate: Function
    axis: Axis

    def __call__(self, columns: Columns) -> Array:
        clipped_coordinate = Clipped(self.coordinate, self.axis.lower, self.axis.upper)
        return self.function({self.axis.name: clipped_coordinate(columns)})
