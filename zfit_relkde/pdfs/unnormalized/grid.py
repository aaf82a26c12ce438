"""Unnormalized densities that are defined by values on a grid."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import cast

import numpy as np
import scipy.sparse
import tensorflow as tf

from ...estimation.tabulated.node_values import NodeValues
from ...geometry.region import Region
from ...integration.mesh import Mesh
from ...integration.quadrature import QuadratureRule, iter_quadrature_chunks
from ...integration.rejection import SampleColumns, collect_accepted_points
from ...numerics.arrays import Array, Columns, RandomGenerator, as_tensor, get_namespace, take_rows
from ...numerics.functions import Function, Product
from ...numerics.grid import Grid
from ...numerics.interpolation import LinearGridInterpolator, build_binning_matrix
from ...numerics.splines import Spline
from .base import FunctionDensity, UnnormalizedDensity
from .composite import ProductDensity, UniformDensity, get_uniform_density
from .extension import StepDensity, fill_exterior_nodes

_MAX_SPLINE_QUADRATURE_NODES = 1_000_000
_EXTERIOR_MARGIN = 1.5  # up to which nodes outside the region are kept, in units of the resolution


class GridDensity(UnnormalizedDensity):
    """`interpolator(x) * base(x)`. It is linear in the grid values, so its integrals are sums over the nodes.

    Args:
        interpolator: Its values are a tensor if they depend on parameters.
        base: The density that the interpolator multiplies.
        base_node_integrals: The node integrals of `base`, for the regions on which they are precomputed.
        min_node_counts: The fewest nodes on each axis that resolve the grid values, for `smooth_along`.
    """

    def __init__(
        self,
        interpolator: LinearGridInterpolator,
        base: UnnormalizedDensity,
        base_node_integrals: dict[Region, Array] | None = None,
        min_node_counts: Sequence[int] | None = None,
    ) -> None:
        super().__init__(interpolator.grid.obs, is_constant=base.is_constant and not tf.is_tensor(interpolator.values))
        self.grid = interpolator.grid
        self.interpolator = interpolator
        self.base = base
        self._base_node_integrals = base_node_integrals or {}
        self._min_node_counts = min_node_counts

    def with_interpolator(self, interpolator: LinearGridInterpolator) -> GridDensity:
        """Return the density for other values on the same grid."""
        return GridDensity(interpolator, self.base, self._base_node_integrals, self._min_node_counts)

    @property
    def mesh(self) -> Mesh:
        return self.base.mesh.get_aligned_mesh(self.grid)

    def __call__(self, columns: Columns) -> tf.Tensor:
        values = self.interpolator(columns)
        if isinstance(self.base, UniformDensity) and self.base.is_unity:
            return values
        return values * self.base(columns)

    def evaluate_numpy(self, columns: Columns) -> np.ndarray:
        values = np.asarray(self.interpolator(columns))
        if isinstance(self.base, UniformDensity) and self.base.is_unity:
            return values
        return values * self.base.evaluate_numpy(columns)

    def smooth_along(self, obs: Sequence[str]) -> Callable[[Columns], tf.Tensor]:
        table: Function = self.interpolator if set(obs).isdisjoint(self.obs) else self.build_spline(obs)
        smoothed_base = self.base.smooth_along(obs)
        return lambda columns: table(columns) * smoothed_base(columns)

    def build_spline(self, cubic_obs: Sequence[str]) -> Spline:
        """Return the approximation of `interpolator` that is cubic along `cubic_obs`, and linear along the others."""
        return Spline.approximate(self.grid, self.interpolator.values, cubic_obs, self._min_node_counts)

    def extend_beyond(self, region: Region) -> GridDensity:
        interpolator = self.interpolator
        if self._min_node_counts is not None:  # a kernel estimate is noisy outside the region, and then drops to 0
            values = interpolator.values
            margins = tuple(np.maximum(np.divide(self.grid.shape, self._min_node_counts), 1) * _EXTERIOR_MARGIN)
            for block in region.factorize():
                if block.constraints:
                    values = fill_exterior_nodes(values, self.grid, block, margins)
            interpolator = LinearGridInterpolator(self.grid, values)
        return GridDensity(interpolator, self.base.extend_beyond(region), None, self._min_node_counts)

    def _integrate(self, region: Region) -> tf.Tensor:
        node_integrals = self._base_node_integrals.get(region)
        if node_integrals is None:
            node_integrals = self.base.compute_node_integrals(self.grid, region)
        return as_tensor(self._sum_over_nodes(node_integrals, self.obs))

    def _compute_node_integrals(self, grid: Grid, region: Region) -> Array:
        factors = self._get_separable_factors(region) if self.is_constant else ()
        if len(factors) <= 1:
            return super()._compute_node_integrals(grid, region)
        # Each factor maps the leading axes to those of `grid`, and the transposition moves them to the end.
        ordered_obs = tuple(name for factor in factors for name in factor.obs)
        values = self.interpolator.values.transpose([self.obs.index(name) for name in ordered_obs])
        for factor in factors:
            source_grid = self.grid.select_axes(factor.obs)
            target_grid = grid.select_axes(factor.obs)
            overlaps = compute_overlap_matrix(factor, region.select_axes(factor.obs), source_grid, target_grid)
            values = (overlaps @ values.reshape(source_grid.size, -1)).T
        values = values.reshape(grid.select_axes(ordered_obs).shape)
        return values.transpose([ordered_obs.index(name) for name in grid.obs])

    def integrate_partial(self, region: Region, columns: Columns) -> tf.Tensor:
        marginal = self._sum_over_free_factors(region, tuple(columns))
        if marginal is self:
            return super().integrate_partial(region, columns)
        if self.dependence is not None:
            rebuild = cast(Callable[[], GridDensity], self.dependence.rebuild)
            marginal.dependence = self.dependence._replace(
                rebuild=lambda: rebuild()._sum_over_free_factors(region, tuple(columns))
            )
        return marginal.evaluate_marginal(region.select_axes(marginal.obs), columns)

    def _sum_over_free_factors(self, region: Region, fixed_obs: tuple[str, ...]) -> GridDensity:
        """Return the integral over those separable factors of `base` that have none of `fixed_obs`."""
        factors = self._get_separable_factors(region)
        integrated_factors = [factor for factor in factors if set(factor.obs).isdisjoint(fixed_obs)]
        if not integrated_factors:
            return self
        remaining_factors = [factor for factor in factors if factor not in integrated_factors]
        return self._cache_if_constant(
            ("marginal", region, fixed_obs),
            lambda: self._integrate_factors(integrated_factors, remaining_factors, region),
        )

    def draw_weighted_points(self, batch_index: int) -> QuadratureRule:
        rule = self.base.draw_weighted_points(batch_index)
        return replace(rule, weights=rule.weights * np.asarray(self.interpolator(rule.columns)))

    def sample(self, region: Region, count: int, rng: RandomGenerator) -> SampleColumns:
        if not self.base.has_direct_sampler:
            return super().sample(region, count, rng)
        max_value = np.max(self.interpolator.values)

        def draw_accepted(proposal_count: int) -> SampleColumns:
            columns = self.base.sample(region, proposal_count, rng)
            is_accepted = rng.random(proposal_count) * max_value < np.asarray(self.interpolator(columns))
            return take_rows(columns, is_accepted)

        def estimate_acceptance() -> float:
            return float(np.mean(self.interpolator.values) / max_value)

        return collect_accepted_points(draw_accepted, count, estimate_acceptance)

    def _get_separable_factors(self, region: Region) -> Sequence[UnnormalizedDensity]:
        """Return the factors of `base` if it is a product that is separable on `region`, and otherwise ()."""
        if isinstance(self.base, ProductDensity) and self.base.is_separable_on(region):
            return self.base.factors
        return ()

    def _integrate_factors(
        self,
        integrated_factors: Sequence[UnnormalizedDensity],
        remaining_factors: Sequence[UnnormalizedDensity],
        region: Region,
    ) -> GridDensity:
        """Return the marginal density in the variables of `remaining_factors`."""
        integrated_obs = tuple(name for name in self.obs if any(name in factor.obs for factor in integrated_factors))
        remaining_obs = tuple(name for name in self.obs if name not in integrated_obs)
        node_integrals = ProductDensity(integrated_obs, integrated_factors).compute_node_integrals(
            self.grid.select_axes(integrated_obs), region.select_axes(integrated_obs)
        )
        values = self._sum_over_nodes(node_integrals, integrated_obs)
        interpolator = LinearGridInterpolator(self.grid.select_axes(remaining_obs), values)
        return GridDensity(interpolator, ProductDensity(remaining_obs, remaining_factors))

    def _sum_over_nodes(self, node_integrals: Array, obs: Sequence[str]) -> Array:
        """Return the grid values contracted with `node_integrals`, which has one axis for each of `obs`."""
        values = self.interpolator.values
        xp = get_namespace(values, node_integrals)
        if tf.is_tensor(values) or tf.is_tensor(node_integrals):
            values = as_tensor(values)
            node_integrals = as_tensor(node_integrals)
        value_axes = [self.obs.index(name) for name in obs]
        return xp.tensordot(values, node_integrals, [value_axes, list(range(len(obs)))])


def compute_overlap_matrix(
    density: UnnormalizedDensity, region: Region, source_grid: Grid, target_grid: Grid
) -> scipy.sparse.csr_array:
    """Return the integrals of `density` times one basis function of each grid, of shape (target size, source size)."""
    aligned_mesh = density.mesh.get_aligned_mesh(source_grid)
    merged_edges = {name: np.union1d(edges, target_grid.nodes[name]) for name, edges in aligned_mesh.edges.items()}
    overlaps = scipy.sparse.csr_array((target_grid.size, source_grid.size))
    for rule in iter_quadrature_chunks(region, replace(aligned_mesh, edges=merged_edges)):
        weights = density.evaluate_numpy(rule.columns) * rule.weights
        weighted_target_basis = build_binning_matrix(target_grid, rule.columns, weights)
        source_basis = build_binning_matrix(source_grid, rule.columns, np.ones(len(rule)))
        overlaps += weighted_target_basis.T @ source_basis
    return overlaps


class _CubicDensity(FunctionDensity):
    """The product of a smooth `function` and of `base`, which may have steps."""

    def __init__(self, function: Function, base: UnnormalizedDensity, mesh: Mesh) -> None:
        super().__init__(Product((function, base)), mesh, is_constant=True)
        self._factors = function, base

    def smooth_along(self, obs: Sequence[str]) -> Callable[[Columns], tf.Tensor]:
        function, base = self._factors
        return Product((function, base.smooth_along(obs)))


def create_node_values_density(node_values: NodeValues, region: Region) -> UnnormalizedDensity:
    """Return the interpolation of `node_values` on `region`, with a mesh that is aligned to its kinks and steps."""
    continuous_factor, step_factor = node_values.build_factors(region)
    base: UnnormalizedDensity = get_uniform_density(region)
    if step_factor is not None:
        merged_edges = {name: np.union1d(edges, step_factor.edges[name]) for name, edges in base.mesh.edges.items()}
        base = StepDensity(step_factor, Mesh(merged_edges, order=2), region)
    if continuous_factor is None:
        return base
    if isinstance(continuous_factor, LinearGridInterpolator):
        return GridDensity(continuous_factor, base)
    mesh = base.mesh.align_to_grid(node_values.build_grid(region), _MAX_SPLINE_QUADRATURE_NODES, min_order=4)
    return _CubicDensity(continuous_factor, base, mesh)
