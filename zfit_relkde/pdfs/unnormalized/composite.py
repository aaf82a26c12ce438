"""Unnormalized densities that are composed of others: products, offsets and symmetrizations."""

from __future__ import annotations

import functools
import math
import operator
from collections.abc import Callable, Sequence
from dataclasses import replace

import numpy as np
import tensorflow as tf

from ...geometry.region import Region
from ...geometry.traits import MirrorSymmetry
from ...integration.grid_integrals import (
    build_uniform_density_mesh,
    compute_uniform_node_integrals,
    make_uniform_function,
)
from ...integration.mesh import Mesh
from ...integration.quadrature import QuadratureRule, concatenate_rules
from ...integration.rejection import SampleColumns
from ...numerics.arrays import Array, Columns, RandomGenerator, as_tensor, compute_outer_product, get_namespace
from ...numerics.grid import Grid
from .base import FunctionDensity, UnnormalizedDensity


class ProductDensity(UnnormalizedDensity):
    """A product of `factors` in disjoint variables. On a region that factorizes likewise, so does every operation."""

    _has_derived_mesh = True

    def __init__(self, obs: tuple[str, ...], factors: Sequence[UnnormalizedDensity]) -> None:
        super().__init__(obs, all(factor.is_constant for factor in factors))
        self.factors = factors

    @property
    def mesh(self) -> Mesh:
        meshes = tuple(factor.mesh for factor in self.factors)
        return self._cache.get_or_compute(meshes, lambda: Mesh.from_product(meshes).select_axes(self.obs))

    def __call__(self, columns: Columns) -> tf.Tensor:
        return functools.reduce(operator.mul, (factor(columns) for factor in self.factors))

    def smooth_along(self, obs: Sequence[str]) -> Callable[[Columns], tf.Tensor]:
        smoothed_factors = [factor.smooth_along(obs) for factor in self.factors]
        return lambda columns: functools.reduce(operator.mul, (factor(columns) for factor in smoothed_factors))

    def extend_beyond(self, region: Region) -> UnnormalizedDensity:
        factors = [factor.extend_beyond(region.select_axes(factor.obs)) for factor in self.factors]
        return self if factors == list(self.factors) else ProductDensity(self.obs, factors)

    def as_constant(self) -> UnnormalizedDensity:
        return self if self.is_constant else ProductDensity(self.obs, [factor.as_constant() for factor in self.factors])

    def is_separable_on(self, region: Region) -> bool:
        """Return whether no constraint of `region` couples the variables of different factors."""
        return len(region.factorize(factor.obs for factor in self.factors)) == len(self.factors)

    def _integrate(self, region: Region) -> tf.Tensor:
        if not self.is_separable_on(region):
            return super()._integrate(region)
        return math.prod(factor.integrate(region.select_axes(factor.obs)) for factor in self.factors)

    def compute_node_integrals(self, grid: Grid, region: Region) -> Array:
        if not self.is_separable_on(region):
            return super().compute_node_integrals(grid, region)
        factor_integrals = [
            factor.compute_node_integrals(grid.select_axes(factor.obs), region.select_axes(factor.obs))
            for factor in self.factors
        ]
        return compute_outer_product(factor_integrals, [factor.obs for factor in self.factors], grid.obs)

    def integrate_partial(self, region: Region, columns: Columns) -> tf.Tensor:
        if not self.is_separable_on(region):
            return super().integrate_partial(region, columns)
        return math.prod(factor.evaluate_marginal(region.select_axes(factor.obs), columns) for factor in self.factors)

    def sample(self, region: Region, count: int, rng: RandomGenerator) -> SampleColumns:
        if not self.is_separable_on(region):
            return super().sample(region, count, rng)
        columns: dict[str, np.ndarray] = {}
        for factor in self.factors:
            columns.update(factor.sample(region.select_axes(factor.obs), count, rng))
        return columns


class UniformDensity(ProductDensity):
    """Constant in the user's variables or, with `in_transformed`, in the coordinates of the axes' transforms."""

    def __init__(self, region: Region, in_transformed: bool) -> None:
        super().__init__(region.obs, [_create_uniform_factor(block, in_transformed) for block in region.factorize()])
        self._region = region
        self._in_transformed = in_transformed
        self._jacobian = make_uniform_function(region, in_transformed)

    @property
    def is_unity(self) -> bool:
        """Whether the value is 1 everywhere, because no transform contributes a Jacobian."""
        return not self._jacobian.axes

    def __call__(self, columns: Columns) -> tf.Tensor:
        return self._jacobian(columns)

    def smooth_along(self, obs: Sequence[str]) -> Callable[[Columns], tf.Tensor]:
        return self._jacobian

    def compute_node_integrals(self, grid: Grid, region: Region) -> Array:
        if region == self._region:
            return compute_uniform_node_integrals(region, grid, self._in_transformed)
        return super().compute_node_integrals(grid, region)


def _create_uniform_factor(block: Region, in_transformed: bool) -> FunctionDensity:
    jacobian = make_uniform_function(block, in_transformed)
    return FunctionDensity(jacobian, build_uniform_density_mesh(block, bool(jacobian.axes)), is_constant=True)


@functools.lru_cache(maxsize=32)
def get_uniform_density(region: Region, in_transformed: bool = False) -> UniformDensity:
    """Return a shared `UniformDensity`, whose cached results serve all densities on `region`."""
    with tf.init_scope():
        return UniformDensity(region, in_transformed)


class OffsetDensity(UnnormalizedDensity):
    """`density + offset * uniform`, for a small scalar `offset`."""

    def __init__(self, density: UnnormalizedDensity, uniform: UnnormalizedDensity, offset: Array) -> None:
        super().__init__(density.obs, density.is_constant)
        self._density = density
        self._uniform = uniform
        self._offset = offset

    @property
    def mesh(self) -> Mesh:
        return self._density.mesh

    def __call__(self, columns: Columns) -> tf.Tensor:
        return self._density(columns) + self._uniform(columns) * self._offset

    def smooth_along(self, obs: Sequence[str]) -> Callable[[Columns], tf.Tensor]:
        smoothed = self._density.smooth_along(obs)
        return lambda columns: smoothed(columns) + self._uniform(columns) * self._offset

    def extend_beyond(self, region: Region) -> UnnormalizedDensity:
        return OffsetDensity(self._density.extend_beyond(region), self._uniform, self._offset)

    def compute_node_integrals(self, grid: Grid, region: Region) -> Array:
        uniform_integrals = self._uniform.compute_node_integrals(grid, region)
        if get_namespace(self._offset) is not np:
            uniform_integrals = as_tensor(uniform_integrals)
        return self._density.compute_node_integrals(grid, region) + self._offset * uniform_integrals


class ScaledDensity(UnnormalizedDensity):
    """`density` times a scalar `factor`, which is a number if `density` is constant."""

    def __init__(self, density: UnnormalizedDensity, factor: Array) -> None:
        super().__init__(density.obs, density.is_constant and not tf.is_tensor(factor))
        self._density = density
        self._factor = factor

    @property
    def mesh(self) -> Mesh:
        return self._density.mesh

    def __call__(self, columns: Columns) -> tf.Tensor:
        return self._density(columns) * self._factor

    def evaluate_numpy(self, columns: Columns) -> np.ndarray:
        return self._density.evaluate_numpy(columns) * np.asarray(self._factor)

    def smooth_along(self, obs: Sequence[str]) -> Callable[[Columns], tf.Tensor]:
        smoothed = self._density.smooth_along(obs)
        return lambda columns: smoothed(columns) * self._factor

    def extend_beyond(self, region: Region) -> UnnormalizedDensity:
        return ScaledDensity(self._density.extend_beyond(region), self._factor)

    def _integrate(self, region: Region) -> tf.Tensor:
        return self._density.integrate(region) * self._factor

    def compute_node_integrals(self, grid: Grid, region: Region) -> Array:
        return self._factor * self._density.compute_node_integrals(grid, region)


class SymmetrizedDensity(UnnormalizedDensity):
    """The mean of `density` and its image under `mirror`, on a `region` that has this symmetry."""

    _has_derived_mesh = True

    def __init__(self, density: UnnormalizedDensity, mirror: MirrorSymmetry, region: Region) -> None:
        super().__init__(density.obs, density.is_constant)
        self._density = density
        self._mirror = mirror
        self._reflection = mirror.reflection
        self._region = region

    @property
    def mesh(self) -> Mesh:
        mesh = self._density.mesh
        return mesh.cache.get_or_compute(self._reflection, lambda: mesh.add_reflected_edges(self._reflection))

    def __call__(self, columns: Columns) -> tf.Tensor:
        return (self._density(columns) + self._density(self._reflection(columns))) / 2

    def smooth_along(self, obs: Sequence[str]) -> Callable[[Columns], tf.Tensor]:
        smoothed = self._density.smooth_along([*obs, *self._reflection.obs] if obs else ())
        return lambda columns: (smoothed(columns) + smoothed(self._reflection(columns))) / 2

    def extend_beyond(self, region: Region) -> UnnormalizedDensity:
        return SymmetrizedDensity(self._density.extend_beyond(region), self._mirror, self._region)

    def draw_weighted_points(self, batch_index: int) -> QuadratureRule:
        rule = self._density.draw_weighted_points(batch_index)
        rule = replace(rule, weights=rule.weights / 2)
        return concatenate_rules([rule, replace(rule, columns=self._reflection(rule.columns))])

    def _integrate(self, region: Region) -> tf.Tensor:
        return self._density.integrate(region) if region == self._region else super()._integrate(region)
