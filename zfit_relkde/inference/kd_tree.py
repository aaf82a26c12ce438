"""Cells of equal probability, from repeated cuts at the median along some variables in turn."""

from __future__ import annotations

import itertools
from dataclasses import dataclass

import numpy as np

from ..geometry.region import Region
from ..numerics.arrays import Columns, get_first_column


@dataclass(frozen=True, eq=False)
class KDTreeBinning:
    """Each level's `cuts` have one value for each cell before it. Cells 2 k and 2 k + 1 are the halves of cell k."""

    obs: tuple[str, ...]
    cuts: tuple[np.ndarray, ...] = ()

    @classmethod
    def from_points(cls, columns: Columns, weights: np.ndarray, obs: tuple[str, ...], levels: int) -> KDTreeBinning:
        """Return 2^levels cells with equal sums of the positive `weights` of the points `columns`."""
        orders = {name: np.argsort(columns[name]) for name in obs}
        cells = np.zeros(len(weights), np.int16)
        cuts = []
        for level, name in zip(range(levels), itertools.cycle(obs)):
            order = orders[name][np.argsort(cells[orders[name]], kind="stable")]
            totals = np.bincount(cells, weights, 2**level)
            medians = np.searchsorted(np.cumsum(weights[order])[:-1], np.cumsum(totals) - totals / 2)
            cuts.append(columns[name][order[medians]])
            cells = 2 * cells + (columns[name] > cuts[-1][cells])
        return cls(obs, tuple(cuts))

    @property
    def cell_count(self) -> int:
        return 2 ** len(self.cuts)

    def locate_cells(self, columns: Columns) -> np.ndarray:
        cells = np.zeros(len(get_first_column(columns)), int)
        for cuts, name in zip(self.cuts, itertools.cycle(self.obs)):
            cells = 2 * cells + (columns[name] > cuts[cells])
        return cells

    def compute_cell_limits(self, region: Region) -> dict[str, np.ndarray]:
        """Return the lower and the upper limits in each variable, of shape (2, cells)."""
        limits = {name: np.array(region.bounds[name], float)[:, None] for name in self.obs}
        for cuts, name in zip(self.cuts, itertools.cycle(self.obs)):
            limits = {key: np.repeat(values, 2, axis=1) for key, values in limits.items()}
            limits[name][1, ::2] = cuts
            limits[name][0, 1::2] = cuts
        return limits


def compute_cell_residuals(cells: np.ndarray, weights: np.ndarray | None, probabilities: np.ndarray) -> np.ndarray:
    """Return the excess of the events in each cell and its variance, of shape (cells, 2)."""
    counts = np.bincount(cells, weights, len(probabilities))
    expected = counts.sum() * probabilities
    if weights is None:
        return np.column_stack([counts - expected, expected])
    sumw2 = np.bincount(cells, weights**2, len(probabilities))
    return np.column_stack([counts - expected, (sumw2 + sumw2.sum() * probabilities) / 2])
