"""The marginal of a NumPy function, as a value that files can store."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from ..geometry.region import Region
from ..numerics.arrays import Columns, find_unique_rows
from ..numerics.functions import Function
from .mesh import Mesh
from .slices import integrate_slices


@dataclass(frozen=True, eq=False)
class Marginal:
    """The integral of `function` over the slice of `region` at fixed `obs`, on `mesh`. It accepts no tensors."""

    function: Function
    region: Region
    mesh: Mesh
    obs: tuple[str, ...]

    def __call__(self, columns: Columns) -> np.ndarray:
        if not len(columns[self.obs[0]]):
            return np.zeros(0)
        unique_columns, row_indices = find_unique_rows({name: columns[name] for name in self.obs})
        return integrate_slices(self.function, self.region, unique_columns, self.mesh)[row_indices]
