"""A template with systematic variations at fixed points, as a NumPy function of its parameters' values."""

from __future__ import annotations

import functools
from collections.abc import Mapping, Sequence

import numpy as np
import scipy

from ..geometry.region import Region
from ..geometry.traits import MirrorSymmetry
from ..integration.quadrature import concatenate_rules
from ..numerics.arrays import Columns
from ..numerics.grid import Grid
from ..numerics.interpolation import build_binning_matrix
from ..utils.cache import LRUCache
from .systematics import Systematics
from .unnormalized.base import MAX_NODES_IN_GRAPH, UnnormalizedDensity
from .unnormalized.varied import MixedDensity, ReweightedDensity, get_unweighted_part

_CACHE_SIZE = 8


class _PointValues:
    """The parts of a varied density that depend on no parameter, at the points `columns`."""

    def __init__(self, systematics: Systematics, densities: Sequence[UnnormalizedDensity], columns: Columns) -> None:
        self.columns = columns
        self._region = systematics.nominal.region
        self._values = [density.evaluate_masked_numpy(self._region, columns) for density in densities]
        self._is_inside = self._region.contains(columns)
        # A profiled fit binds the same points again for each value of a nuisance parameter.
        self._cache = systematics.nominal.evaluator.cache.get_or_compute("matrices", lambda: LRUCache(_CACHE_SIZE))
        self._matrix = None if systematics.grid is None else self.get_interpolation_matrix(systematics.grid)

    def get_interpolation_matrix(self, grid: Grid) -> scipy.sparse.csr_array:
        key = (grid, *(id(self.columns[name]) for name in grid.obs))
        return self._cache.get_or_compute(key, lambda: (self._build_interpolation_matrix(grid), self.columns))[0]

    def _build_interpolation_matrix(self, grid: Grid) -> scipy.sparse.csr_array:
        """Return the matrix that interpolates values on `grid`, averaged over the images of each point."""
        images = [self.columns]
        for mirror in self._region.get_traits(MirrorSymmetry):
            images += [mirror.reflection(columns) for columns in images]
        return sum(build_binning_matrix(grid, columns, self._is_inside / len(images)) for columns in images)

    def evaluate(self, density: UnnormalizedDensity) -> np.ndarray:
        """Return `density`, a result of `build_density` for the constructor's `densities`."""
        base = get_unweighted_part(density)
        values = base.mix_values(self._values) * self._is_inside if isinstance(base, MixedDensity) else self._values[0]
        if isinstance(density, ReweightedDensity):
            return values * (self._matrix @ density.interpolator.values.ravel())
        return values


class BoundSystematics:
    """The result of `bind_points` for `systematics` with the constant `densities`, normalized on `norm_region`."""

    def __init__(
        self, systematics: Systematics, densities: Sequence[UnnormalizedDensity], norm_region: Region, columns: Columns
    ) -> None:
        self._systematics = systematics
        self._densities = densities
        self._norm_region = norm_region
        self._points = _PointValues(systematics, densities, columns)

    def __call__(self, values: Mapping[str, float]) -> np.ndarray:
        density = self._systematics.build_density(values, self._densities)
        return self._points.evaluate(density) / self._integrate(density)

    def _integrate(self, density: UnnormalizedDensity) -> float:
        if len(self._densities) > 1:
            nodes, weights = self._quadrature
            return float(weights @ nodes.evaluate(density))
        if isinstance(density, ReweightedDensity):
            node_integrals = density.base.compute_node_integrals(density.grid, self._norm_region)
            return float(np.vdot(density.interpolator.values, node_integrals))
        return float(density.integrate(self._norm_region))

    @functools.cached_property
    def _quadrature(self) -> tuple[_PointValues, np.ndarray]:
        """A rule for a mixture, whose floor makes it nonlinear in its parts."""
        density = self._systematics.build_density(dict.fromkeys(self._systematics.params, 0.0), self._densities)
        rule = concatenate_rules(density.mesh.iter_rules(self._norm_region, MAX_NODES_IN_GRAPH))
        return _PointValues(self._systematics, self._densities, rule.columns), rule.weights

    def compute_vjp(
        self, values: Mapping[str, float], rows: np.ndarray, grids: Mapping[object, Grid]
    ) -> dict[object, np.ndarray] | None:
        """Return the derivatives of `rows @ self(values)` in factors of 1 on `grids`, as `BoundPDF` does."""
        density = self._systematics.build_density(values, self._densities)
        terms = rows * self(values)

        def compute_gradient(grid: Grid) -> np.ndarray:
            node_integrals = np.ravel(density.compute_node_integrals(grid, self._norm_region))
            normalization_term = np.outer(terms.sum(axis=1), node_integrals / node_integrals.sum())
            return terms @ self._points.get_interpolation_matrix(grid) - normalization_term

        return self._systematics.distribute_gradients(density, grids, compute_gradient)
