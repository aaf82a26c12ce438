"""Stored densities and efficiencies as NumPy functions, for jobs that do without TensorFlow."""

from __future__ import annotations

from dataclasses import dataclass
from typing import TYPE_CHECKING

import numpy as np

from ..data.blocks import extract_columns
from ..data.selection import prepare_efficiency_points
from ..geometry.region import Region
from ..numerics.arrays import apply_in_batches, take_rows
from ..numerics.functions import Function

if TYPE_CHECKING:
    from ..annotations import Points


_POINTS_PER_BATCH = 2**16


@dataclass(frozen=True, eq=False, repr=False)
class Map:
    """The result of `load_map`: a NumPy function of points.

    Examples:
        >>> rk.save(pdf, "background.rkde")
        >>> rk.load_map("background.rkde").obs
        ('x',)
    """

    region: Region
    function: Function
    integral: float | None
    """The normalization of a density, and None for an efficiency."""

    @property
    def obs(self) -> tuple[str, ...]:
        """The names of the variables."""
        return self.region.obs

    def inside(self, points: Points) -> np.ndarray:
        """Return which points lie in the phase space.

        Args:
            points: As for a call.

        Returns:
            One boolean for each point.

        Examples:
            >>> rk.save(pdf, "background.rkde")
            >>> rk.load_map("background.rkde").inside([0.5, 2.0]).tolist()
            [True, False]
        """
        return self.region.contains(extract_columns(points, self.region))

    def __call__(self, points: Points) -> np.ndarray:
        """Return a density's `pdf`, which is zero outside its phase space, or an efficiency's values.

        Args:
            points: Columns go by name, or by position in a plain array.

        Returns:
            One value for each point.

        Raises:
            ValueError: If a point lies outside an efficiency's phase space.

        Examples:
            >>> rk.save(pdf, "background.rkde")
            >>> rk.load_map("background.rkde")([2.0]).tolist()
            [0.0]
        """
        if self.integral is None:
            return apply_in_batches(self.function, prepare_efficiency_points(points, self.region), _POINTS_PER_BATCH)
        columns = extract_columns(points, self.region)
        is_inside = self.region.contains(columns)
        values = np.zeros(len(is_inside))
        values[is_inside] = apply_in_batches(self.function, take_rows(columns, is_inside), _POINTS_PER_BATCH)
        return values / self.integral

    def __repr__(self) -> str:
        return f"<Map of {'an efficiency' if self.integral is None else 'a density'} obs={self.obs}>"
