"""Factors of an estimate that no grid resolves, and that are therefore evaluated exactly."""

from __future__ import annotations

import functools
import math
from abc import ABC, abstractmethod
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from ...geometry.region import Region
from ...geometry.ridge_coordinates import RidgeCoordinate
from ...integration.grid_integrals import compute_node_integrals, make_uniform_function
from ...integration.mesh import Mesh
from ...integration.quadrature import QuadratureRule
from ...integration.quasi_monte_carlo import (
    MAX_IMPORTANCE_BATCH_COUNT,
    ImportanceSampledMesh,
    compute_importance_edges,
    generate_sobol_points,
)
from ...numerics.arrays import compute_outer_product, take_rows
from ...numerics.binning import add_to_grid
from ...numerics.functions import Floored, Function, Product
from ...numerics.grid import Grid
from ...utils.cache import LRUCache
from ..networks.ensemble import MDNEnsemble
from .ridges import BinnedRidge

_PANELS_PER_AXIS_2D = 128
_PANELS_PER_AXIS_HIGH_DIM = 16
_LOG2_QMC_POINT_COUNT = 17
_QMC_POINT_COUNT = 2**_LOG2_QMC_POINT_COUNT
_CACHE_SIZE = 3


@dataclass(frozen=True, eq=False)
class ExactFactor(ABC):
    """A factor of an estimate on `region`. It has the role of a user's approximation."""

    region: Region

    @property
    @abstractmethod
    def function(self) -> Function: ...

    @property
    @abstractmethod
    def mesh(self) -> Mesh:
        """A mesh that resolves `function`."""

    @abstractmethod
    def _integrate_nodes(self, grid: Grid, region: Region) -> np.ndarray: ...

    @cached_property
    def _integral_cache(self) -> LRUCache:
        return LRUCache(_CACHE_SIZE)

    def compute_node_integrals(self, grid: Grid, region: Region) -> np.ndarray:
        """Return the integrals of `function` over `region` against the linear-binning basis of `grid`."""
        return self._integral_cache.get_or_compute((grid, region), lambda: self._integrate_nodes(grid, region))


@dataclass(frozen=True, eq=False)
class RidgeFactor(ExactFactor):
    """The product of the factors of some `ridges`."""

    ridges: tuple[BinnedRidge, ...]

    @cached_property
    def function(self) -> Function:
        return self._build_block_function(self.region)

    @cached_property
    def mesh(self) -> Mesh:
        ridge_edges: dict[RidgeCoordinate, np.ndarray] = {}
        for binned_ridge in self.ridges:
            direction = binned_ridge.ridge.direction
            ridge_edges[direction] = np.union1d(ridge_edges.get(direction, []), binned_ridge.panel_edges)
        panel_count = _PANELS_PER_AXIS_2D if len(self.region.axes) == 2 else _PANELS_PER_AXIS_HIGH_DIM
        return Mesh(Mesh.make_uniform(self.region, panel_count).edges, ridge_edges=ridge_edges)

    def _build_block_function(self, block: Region) -> Function:
        """Return the product of those factors that depend on the variables of `block`."""
        factors = [binned.factor for binned in self.ridges if binned.ridge.direction.obs[0] in block.obs]
        return Product((*factors, make_uniform_function(block, in_transformed=True)))

    def _integrate_nodes(self, grid: Grid, region: Region) -> np.ndarray:
        blocks = region.factorize(binned.ridge.direction.obs for binned in self.ridges)
        block_integrals = [self._integrate_block(grid, block) for block in blocks]
        return compute_outer_product(block_integrals, [block.obs for block in blocks], grid.obs)

    def _integrate_block(self, grid: Grid, block: Region) -> np.ndarray:
        ridge_edges = {
            direction: edges for direction, edges in self.mesh.ridge_edges.items() if direction.obs[0] in block.obs
        }
        mesh = replace(self.mesh.select_axes(block.obs), ridge_edges=ridge_edges)
        return compute_node_integrals(self._build_block_function(block), mesh, grid.select_axes(block.obs), block)


@dataclass(frozen=True, eq=False)
class NetworkFactor(ExactFactor):
    """The normalized density of `networks`. It is integrated with quasi-Monte Carlo points drawn from itself."""

    networks: MDNEnsemble

    @cached_property
    def function(self) -> Function:
        volume = math.prod(axis.length for axis in self.region.axes)
        return Product((Floored(self.networks), make_uniform_function(self.region, in_transformed=True)), 1 / volume)

    @cached_property
    def _batch_cache(self) -> LRUCache:
        return LRUCache(MAX_IMPORTANCE_BATCH_COUNT)

    def draw_qmc_points(self, batch_index: int) -> QuadratureRule:
        """Return one batch of quasi-random points that follow `function`, with equal weights that sum to 1."""

        def draw_points() -> dict[str, np.ndarray]:
            uniform = generate_sobol_points(len(self.region.axes), _LOG2_QMC_POINT_COUNT, batch_index)
            return self.networks.draw_points(uniform)

        points = self._batch_cache.get_or_compute(batch_index, draw_points)
        return QuadratureRule(points, np.full(_QMC_POINT_COUNT, 1 / _QMC_POINT_COUNT), np.zeros(_QMC_POINT_COUNT, int))

    @cached_property
    def mesh(self) -> Mesh:
        @functools.cache
        def get_rule(batch_index: int) -> QuadratureRule:
            rule = self.draw_qmc_points(batch_index)
            return replace(rule, weights=rule.weights / self.function(rule.columns))

        importance_edges = compute_importance_edges(self.region, self.draw_qmc_points(0).columns)
        coarse_mesh = Mesh(importance_edges).with_panel_counts(dict.fromkeys(importance_edges, 4), 2)
        return ImportanceSampledMesh(coarse_mesh.edges, importance_edges=importance_edges, get_rule=get_rule)

    def _integrate_nodes(self, grid: Grid, region: Region) -> np.ndarray:
        points = self.draw_qmc_points(0).columns
        points = take_rows(points, region.contains(points))
        counts = np.zeros(grid.shape)
        add_to_grid(counts, grid, np.array([points[name] for name in grid.obs]), None)
        return counts / _QMC_POINT_COUNT
