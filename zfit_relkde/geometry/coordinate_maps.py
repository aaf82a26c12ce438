"""Changes of variables.

Each map takes named columns, and returns them together with the columns of its target variables.
"""

from __future__ import annotations

from dataclasses import dataclass, replace

import numpy as np

from ..numerics.arrays import Array, Columns, add_constant_columns, get_namespace
from .square_map import SquareMap
from .three_body import DalitzBoundary

# In units of the mother's mass to the fourth power. The Jacobian vanishes at the edges of the square.
_MIN_RELATIVE_JACOBIAN = 1e-12


@dataclass(frozen=True)
class SliceMap:
    """Adds a constant column for each (name, value) in `values`."""

    values: tuple[tuple[str, float], ...]

    def __call__(self, columns: Columns) -> dict[str, Array]:
        return add_constant_columns(columns, self.values)


@dataclass(frozen=True)
class SquareCoordinateMap:
    """Maps a square Dalitz plot to its Dalitz plot or, if `from_dalitz` is set, the reverse."""

    square_map: SquareMap
    from_dalitz: bool

    @property
    def inverse(self) -> SquareCoordinateMap:
        return replace(self, from_dalitz=not self.from_dalitz)

    def __call__(self, columns: Columns) -> dict[str, Array]:
        convert = self.square_map.from_dalitz if self.from_dalitz else self.square_map.to_dalitz
        return {**columns, **convert(columns)}


@dataclass(frozen=True)
class SquareJacobian:
    """The Jacobian determinant of `coordinate_map`, at points that have both its source and its target columns."""

    coordinate_map: SquareCoordinateMap

    def __call__(self, columns: Columns) -> Array:
        square_map = self.coordinate_map.square_map
        min_jacobian = np.float64(_MIN_RELATIVE_JACOBIAN * square_map.plot.decay.mother**4)
        jacobian = square_map.compute_jacobian(columns)
        jacobian = get_namespace(jacobian).maximum(jacobian, min_jacobian)
        return 1 / jacobian if self.coordinate_map.from_dalitz else jacobian


@dataclass(frozen=True)
class RenameMap:
    """Copies one column to another name for each (source, target) in `names`."""

    names: tuple[tuple[str, str], ...]

    @property
    def inverse(self) -> RenameMap:
        return RenameMap(tuple((target, source) for source, target in self.names))

    def __call__(self, columns: Columns) -> dict[str, Array]:
        return {**columns, **{target: columns[source] for source, target in self.names}}


@dataclass(frozen=True)
class PairMap:
    """Maps one Dalitz plot of a decay to the plot in other pairs. Its Jacobian determinant has modulus 1."""

    source: DalitzBoundary
    target: DalitzBoundary

    @property
    def inverse(self) -> PairMap:
        return PairMap(self.target, self.source)

    def __call__(self, columns: Columns) -> dict[str, Array]:
        squared_masses = [columns[name] for name in self.source.obs]
        return {**columns, **self.target.convert_from_pairs(self.source.pairs, squared_masses)}
