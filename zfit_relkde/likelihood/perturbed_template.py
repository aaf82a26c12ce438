"""A template times a table of factors: the change in which template effects and profiles are expanded."""

from __future__ import annotations

from collections.abc import Callable, Hashable
from typing import Any

import numpy as np

from ..compat.minimizer import get_attached_cache
from ..geometry.region import Region
from ..numerics.arrays import Array, Columns
from ..numerics.grid import Grid
from ..numerics.interpolation import LinearGridInterpolator, build_binning_matrix
from ..pdfs.overrides import DensityFactory
from ..pdfs.unnormalized.base import UnnormalizedDensity
from ..pdfs.unnormalized.grid import GridDensity, compute_overlap_matrix


class _PerturbedDensity(GridDensity):
    """It keeps with its base what all tables of factors share, as a fit evaluates many at the same points."""

    def _get_shared[T](self, key: Hashable, compute: Callable[[], T]) -> T:
        return get_attached_cache(self.base).get_or_compute((self.grid, key), compute)

    def evaluate_masked_numpy(self, region: Region, columns: Columns) -> np.ndarray:
        if not self.is_constant:
            return super().evaluate_masked_numpy(region, columns)
        arrays = [columns[name] for name in self.obs]

        def build_matrix() -> tuple[Any, list[np.ndarray]]:
            base_values = self.base.evaluate_masked_numpy(region, columns)
            matrix = build_binning_matrix(self.grid, columns, base_values)
            np.nan_to_num(matrix.data, copy=False)  # a point outside the grid may have no position
            return matrix, arrays  # the reference keeps the ids unique

        matrix, _ = self._get_shared((region, *map(id, arrays)), build_matrix)
        return matrix @ self.interpolator.values.ravel()

    def _compute_node_integrals(self, grid: Grid, region: Region) -> Array:
        if not self.is_constant or len(self.obs) > 1:
            return super()._compute_node_integrals(grid, region)
        overlaps = self._get_shared((grid, region), lambda: compute_overlap_matrix(self.base, region, self.grid, grid))
        return overlaps @ self.interpolator.values


class PerturbedTemplate:
    """An override that returns `get_base_density()` times the linear interpolation of `factors` on `grid`."""

    def __init__(self, get_base_density: DensityFactory, grid: Grid, factors: Array) -> None:
        self.get_base_density = get_base_density
        self.grid = grid
        self.factors = factors
        self._product: GridDensity | None = None

    def __call__(self) -> UnnormalizedDensity:
        base = self.get_base_density()
        if self._product is None or self._product.base is not base:
            self._product = _PerturbedDensity(LinearGridInterpolator(self.grid, self.factors), base)
        return self._product
