"""The factor of an approximation density that is evaluated exactly, and not through a grid."""

from __future__ import annotations

import numpy as np

from ...estimation.approximation.exact_factors import ExactFactor, NetworkFactor
from ...geometry.region import Region
from ...integration.quadrature import QuadratureRule
from ...integration.rejection import SampleColumns, collect_accepted_points
from ...numerics.arrays import Array, RandomGenerator, take_rows
from ...numerics.grid import Grid
from .base import FunctionDensity, UnnormalizedDensity


class ExactFactorDensity(FunctionDensity):
    """An `ExactFactor` as a density. The factor computes its node integrals itself."""

    def __init__(self, factor: ExactFactor) -> None:
        super().__init__(factor.function, factor.mesh, is_constant=True)
        self._factor = factor

    def _compute_node_integrals(self, grid: Grid, region: Region) -> Array:
        return self._factor.compute_node_integrals(grid, region)


class NetworkDensity(ExactFactorDensity):
    """An ensemble of mixture density networks, which is sampled directly."""

    _factor: NetworkFactor
    has_direct_sampler = True

    def draw_weighted_points(self, batch_index: int) -> QuadratureRule:
        return self._factor.draw_qmc_points(batch_index)

    def sample(self, region: Region, count: int, rng: RandomGenerator) -> SampleColumns:
        def draw_accepted(proposal_count: int) -> SampleColumns:
            columns = self._factor.networks.draw_points(rng.random((len(self.obs), proposal_count)))
            accepted_rows = np.flatnonzero(region.contains(columns))
            return take_rows(columns, rng.permutation(accepted_rows))

        return collect_accepted_points(draw_accepted, count, lambda: float(self.integrate(region)))


def create_exact_factor_density(factor: ExactFactor) -> UnnormalizedDensity:
    return NetworkDensity(factor) if isinstance(factor, NetworkFactor) else ExactFactorDensity(factor)
