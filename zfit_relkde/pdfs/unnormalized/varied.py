"""A template under systematic variations: times a table of ratios, and mixed with the PDFs of other samples."""

from __future__ import annotations

import functools
from collections.abc import Sequence

import numpy as np
import tensorflow as tf

from ...geometry.region import Region
from ...integration.mesh import Mesh
from ...integration.quasi_monte_carlo import merge_meshes
from ...numerics.arrays import Array, Columns, get_backend
from ...numerics.functions import Function, Product
from ...numerics.grid import Grid
from ...numerics.splines import Spline
from ...utils.cache import LRUCache
from .base import UnnormalizedDensity
from .grid import GridDensity

_POINT_SET_COUNT = 3
_MIN_RELATIVE_THRESHOLD = np.float64(1e-12)
_TINY = np.float64(1e-100)


def continue_positive(values: Array, threshold: Array) -> Array:
    """Return `values` above the positive `threshold`, continued below it by a positive tail with two derivatives."""
    backend = get_backend(values, threshold)
    depth = backend.maximum(threshold - values, np.float64(0)) / threshold
    return backend.where(depth > 0, threshold / (1 + depth + depth * depth), values)


class MixedDensity(UnnormalizedDensity):
    """The sum of `densities` with `coefficients`, kept positive. `scales` give them equal integrals."""

    def __init__(
        self, densities: Sequence[UnnormalizedDensity], coefficients: Sequence[Array], scales: Sequence[Array]
    ) -> None:
        is_constant = all(density.is_constant for density in densities) and get_backend(*coefficients) is np
        super().__init__(densities[0].obs, is_constant)
        self.densities = densities
        self._coefficients = coefficients
        self._scales = scales

    @property
    def mesh(self) -> Mesh:
        return merge_meshes([density.mesh for density in self.densities])

    def mix_values(self, values: Sequence[Array]) -> Array:
        """Return the density from the `values` of each of `densities` at some points."""
        backend = get_backend(*values, *self._coefficients, *self._scales)
        convert = np.asarray if backend is np else tf.convert_to_tensor
        values = [convert(row) * scale for row, scale in zip(values, self._scales, strict=True)]
        total = sum(row * coefficient for row, coefficient in zip(values, self._coefficients, strict=True))
        threshold = functools.reduce(backend.minimum, values) / 2 + sum(values) * _MIN_RELATIVE_THRESHOLD + _TINY
        return continue_positive(total, threshold)

    def __call__(self, columns: Columns) -> tf.Tensor:
        return self.mix_values([density(columns) for density in self.densities])

    def evaluate_numpy(self, columns: Columns) -> np.ndarray:
        return np.asarray(self.mix_values([density.evaluate_numpy(columns) for density in self.densities]))

    def smooth_along(self, obs: Sequence[str]) -> Function:
        functions = [_get_smooth_function(density, obs) for density in self.densities]
        return lambda columns: self.mix_values([function(columns) for function in functions])

    def extend_beyond(self, region: Region) -> MixedDensity:
        densities = [_get_extension(density, region) for density in self.densities]
        return MixedDensity(densities, self._coefficients, self._scales)

    def pull_back(self, gradient: np.ndarray, index: int, grid: Grid, region: Region, reference: Region) -> np.ndarray:
        """Return the derivatives in factors on `grid` that multiply the density `index`, from those for the mixture.

        The mixture's overall scale must have no effect. `reference` is where `scales` equalize the integrals.
        """
        terms = [
            np.ravel(density.compute_node_integrals(grid, region)) * (coefficient * scale)
            for density, coefficient, scale in zip(self.densities, self._coefficients, self._scales, strict=True)
        ]
        total = sum(terms)
        direct = gradient * np.divide(terms[index], total, out=np.zeros(grid.size), where=total > 0)
        node_integrals = np.ravel(self.densities[index].compute_node_integrals(grid, reference))
        return direct - np.outer(direct.sum(axis=1), node_integrals / node_integrals.sum())


class ReweightedDensity(GridDensity):
    """A table of ratios times `base`, whose smooth forms serve all tables."""

    def smooth_along(self, obs: Sequence[str]) -> Function:
        table: Function = self.interpolator
        if not set(obs).isdisjoint(self.obs):
            table = Spline.approximate(self.grid, self.interpolator.values, obs)
        return Product((table, _get_smooth_function(self.base, obs)))

    def extend_beyond(self, region: Region) -> ReweightedDensity:
        return ReweightedDensity(self.interpolator, _get_extension(self.base, region))


def get_unweighted_part(density: UnnormalizedDensity) -> UnnormalizedDensity:
    """Return `density` without any table of ratios."""
    return density.base if isinstance(density, ReweightedDensity) else density


def get_nominal_part(density: UnnormalizedDensity) -> UnnormalizedDensity:
    """Return `density` without any systematic variations."""
    density = get_unweighted_part(density)
    return density.densities[0] if isinstance(density, MixedDensity) else density


def _get_extension(density: UnnormalizedDensity, region: Region) -> UnnormalizedDensity:
    return density._cache_if_constant(("extension", region), lambda: density.extend_beyond(region))


def _get_smooth_function(density: UnnormalizedDensity, obs: Sequence[str]) -> Function:
    """Return `density.smooth_along(obs)`. A fit tabulates it at the same arrays for each value of the parameters."""
    if not density.is_constant or isinstance(density, MixedDensity):
        return density.smooth_along(obs)
    function, results = density._cache_if_constant(
        ("smooth function", *obs), lambda: (density.smooth_along(obs), LRUCache(_POINT_SET_COUNT))
    )

    def evaluate(columns: Columns) -> Array:
        arrays = [columns[name] for name in density.obs]
        if get_backend(*arrays) is not np:
            return function(columns)
        return results.get_or_compute(tuple(map(id, arrays)), lambda: (arrays, function(columns)))[1]

    return evaluate
