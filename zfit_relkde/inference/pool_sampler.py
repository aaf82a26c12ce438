"""Toy samples from a pool of points, with weights that depend on the variables as those of the data do."""

from __future__ import annotations

import math

import numpy as np

from ..estimation.normalization import invert_positive, normalize_sum
from ..numerics.arrays import Columns, RandomGenerator
from .kd_tree import KDTreeBinning

_EVENTS_PER_CELL = 16
_MAX_LEVELS = 12
_MIN_EVENTS_FOR_LOCAL_WEIGHTS = 5
_MIN_SIGNIFICANCE_OF_MEAN = 3.0


def get_pool_power(event_count: int, dimension: int) -> int:
    """Return the base-2 logarithm of the number of quasi-Monte Carlo points that toys of this size need."""
    return int(np.clip(math.log2(event_count) + 3 + dimension, 13, 21))


def build_event_cells(events: Columns, obs: tuple[str, ...]) -> KDTreeBinning:
    """Return cells in `obs` that hold equal, small numbers of `events`."""
    event_count = len(events[obs[0]])
    levels = int(np.clip(math.log2(event_count / _EVENTS_PER_CELL), 0, _MAX_LEVELS))
    return KDTreeBinning.from_points(events, np.ones(event_count), obs, levels)


class PoolSampler:
    """Draws rows of `pool`, with expected sums of weights that follow `probabilities` and add up to `total`.

    Each toy event takes the weight of one of the `events` in its cell. The number of events in a cell then gives the
    expected sum of weights. Where signed weights leave their mean uncertain, the number stays and they are shifted.
    """

    def __init__(
        self, pool: Columns, probabilities: np.ndarray, events: Columns, weights: np.ndarray, total: float
    ) -> None:
        tree = build_event_cells(events, tuple(events))
        pool_cells = tree.locate_cells(pool)
        event_cells = tree.locate_cells(events)
        probabilities = normalize_sum(np.maximum(probabilities, 0))
        self._weights = weights
        self._has_equal_weights = np.ptp(weights) == 0
        self._pool_rows = _RowsByCell(pool_cells, probabilities, tree.cell_count)
        self._event_rows = _RowsByCell(event_cells, np.ones(len(weights)), tree.cell_count)

        expected = total * np.bincount(pool_cells, probabilities, tree.cell_count)
        counts, sumw, sum_abs, sumw2 = (
            np.bincount(event_cells, terms, tree.cell_count) for terms in (None, weights, np.abs(weights), weights**2)
        )
        self._is_local = (counts >= _MIN_EVENTS_FOR_LOCAL_WEIGHTS) & (sum_abs > 0)
        means = np.where(self._is_local, sumw * invert_positive(1.0 * counts), weights.mean())
        is_shifted = self._is_local & (sumw < sum_abs) & (sumw < _MIN_SIGNIFICANCE_OF_MEAN * np.sqrt(sumw2))
        self._rates = np.where(is_shifted, counts * (expected > 0), expected * invert_positive(means))
        self._shifts = np.where(is_shifted, expected * invert_positive(1.0 * counts) - means, 0)

    def draw(self, rng: RandomGenerator, is_extended: bool) -> tuple[np.ndarray, np.ndarray]:
        """Return rows of the pool, and their weights. Their number fluctuates only if `is_extended`."""
        if is_extended:
            counts = rng.poisson(self._rates)
        else:
            counts = rng.multinomial(round(self._rates.sum()), normalize_sum(self._rates))
        cells = np.repeat(np.arange(len(counts)), counts)
        pool_rows = self._pool_rows.draw(cells, rng)
        if self._has_equal_weights:
            return pool_rows, np.full(len(cells), self._weights[0])
        any_rows = rng.integers(len(self._weights), size=len(cells))
        weight_rows = np.where(self._is_local[cells], self._event_rows.draw(cells, rng), any_rows)
        return pool_rows, self._weights[weight_rows] + self._shifts[cells]


class _RowsByCell:
    """Draws a row within a cell, with a probability that is proportional to its entry of `probabilities`."""

    def __init__(self, cells: np.ndarray, probabilities: np.ndarray, cell_count: int) -> None:
        self._rows = np.argsort(cells, kind="stable")
        self._cumulative_probabilities = np.cumsum(probabilities[self._rows])
        self._cell_probabilities = np.bincount(cells, probabilities, cell_count)
        self._cell_starts = np.cumsum(self._cell_probabilities) - self._cell_probabilities

    def draw(self, cells: np.ndarray, rng: RandomGenerator) -> np.ndarray:
        levels = self._cell_starts[cells] + rng.random(len(cells)) * self._cell_probabilities[cells]
        return self._rows[np.searchsorted(self._cumulative_probabilities[:-1], levels, side="right")]
