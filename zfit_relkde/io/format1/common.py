"""The constants and the base density that all estimates of format 1 share."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from ...geometry.region import Region
from ...integration.grid_integrals import compute_uniform_node_integrals
from ...numerics.grid import Grid
from ...pdfs.base import Density

DENSITY_FLOOR = 1e-6
"""The minimum of an estimate, relative to its mean."""

MIN_SOBOL_DIMENSIONS = 4


def normalize(values: np.ndarray) -> np.ndarray:
    return values / values.sum()


def invert_positive(values: np.ndarray) -> np.ndarray:
    """Return 1 / `values`, with 0 where they are not positive."""
    return 1 / np.where(values > 0, values, np.inf)


def compute_node_integrals(density: Density, grid: Grid) -> np.ndarray:
    """Return the integrals of the unnormalized `density` against the linear-binning basis of `grid`."""
    return np.asarray(density.evaluator.get_active_density().compute_node_integrals(grid, density.region))


@dataclass(frozen=True, eq=False)
class BaseIntegrals:
    """The node integrals of the factor that is evaluated exactly: `approximation + uniform_offset`, or else 1."""

    integrals: np.ndarray
    uniform_integrals: np.ndarray
    uniform_offset: float | None

    @classmethod
    def from_approximation(
        cls, approximation: object, region: Region, grid: Grid, in_transformed: bool = True
    ) -> BaseIntegrals:
        uniform_integrals = compute_uniform_node_integrals(region, grid, in_transformed)
        if not isinstance(approximation, Density):
            return cls(uniform_integrals, uniform_integrals, None)
        integrals = compute_node_integrals(approximation, grid)
        offset = float(DENSITY_FLOOR * integrals.sum() / uniform_integrals.sum())
        return cls(integrals + offset * uniform_integrals, uniform_integrals, offset)

    @property
    def node_means(self) -> np.ndarray | float:
        """The mean of the factor about each node."""
        if self.uniform_offset is None:
            return 1.0
        return self.integrals * invert_positive(self.uniform_integrals)
