"""Chi-squared values of events against a PDF, in nested cells of equal probability."""

from __future__ import annotations

import itertools
import math
from collections.abc import Sequence

import numpy as np
import pandas
import zfit
from zfit.interface import ZfitPDF

from ..estimation.normalization import invert_positive, normalize_sum
from ..geometry.region import Region
from ..likelihood.array_components import Points
from ..likelihood.expression_builder import ExpressionBuilder
from ..likelihood.parameter_space import ParameterSpace
from ..likelihood.qmc_rule import build_qmc_rule
from ..numerics.arrays import Columns
from ..pdfs.model_tree import find_templates, get_conditional_obs
from ..pdfs.overrides import TemplateOverrides
from .kd_tree import KDTreeBinning, compute_cell_residuals
from .pool_sampler import get_pool_power
from .rounding import Rounding

_EVENTS_PER_CELL = 5
_MIN_LEVELS = 2
_MAX_LEVELS = 9
_MAX_MARGINAL_LEVELS = 6
_NO_CELL = -1


class CellStatistics:
    """One tree of cells in all variables, followed by one for each variable and each pair.

    `names` describes the cells at each level of each tree. The first `level_count` are those in all variables.
    """

    def __init__(
        self, pdf: ZfitPDF, region: Region, events: Columns, effective_count: float, params: Sequence[zfit.Parameter]
    ) -> None:
        self._pdf = pdf
        self._region = region
        obs = region.obs
        rule = build_qmc_rule(region, events, get_pool_power(len(events[obs[0]]), len(obs)), get_conditional_obs(pdf))
        self.nodes = Points(rule.columns)
        self._rounding = Rounding.from_events(region, events)
        rounded_nodes, is_complete = self._rounding.round_points(rule.columns)
        self._volumes = rule.weights * is_complete
        self._builder = ExpressionBuilder(ParameterSpace(params), find_templates(pdf))
        self._point = self._builder.space.read_point()

        probabilities = self.compute_node_probabilities({})
        levels = int(max(math.log2(effective_count / _EVENTS_PER_CELL), _MIN_LEVELS))
        self.level_count = min(levels, _MAX_LEVELS)
        self._trees = [KDTreeBinning.from_points(rounded_nodes, probabilities, obs, self.level_count)]
        for size in range(1, min(len(obs), 3)):
            for group in itertools.combinations(obs, size):
                marginal_levels = min(levels, _MAX_MARGINAL_LEVELS)
                self._trees.append(KDTreeBinning.from_points(rounded_nodes, probabilities, group, marginal_levels))
        self.names = [
            f"{tree.cell_count >> level} cells in {', '.join(tree.obs)}"
            for tree in self._trees
            for level in range(len(tree.cuts))
        ]
        self._node_cells = np.array([tree.locate_cells(rounded_nodes) for tree in self._trees], np.int16)
        self._nominal_probabilities = self._sum_in_cells(probabilities)
        self._slopes = [self._sum_in_cells(row) for row in self._compute_node_slopes(probabilities)]

    def locate_cells(self, columns: Columns) -> np.ndarray:
        """Return the cell of each point in each tree, of shape (trees, points), after rounding it like the events."""
        rounded, is_complete = self._rounding.round_points(columns)
        return np.where(is_complete, [tree.locate_cells(rounded) for tree in self._trees], _NO_CELL).astype(np.int16)

    def compute_node_probabilities(self, overrides: TemplateOverrides) -> np.ndarray:
        """Return the probability of each node. It is 0 where a negative yield makes the PDF negative."""
        density = self._builder.with_overrides(overrides).build_density(self._pdf, self.nodes)
        return normalize_sum(np.maximum(density.evaluate(self._point), 0) * self._volumes)

    def compute_pull_tables(
        self, cells: np.ndarray, weights: np.ndarray | None, overrides: TemplateOverrides
    ) -> list[np.ndarray]:
        """Return for each of `names` the pulls of events in `cells`, beside their derivatives in each parameter."""
        probabilities = self._nominal_probabilities
        if overrides:
            probabilities = self._sum_in_cells(self.compute_node_probabilities(overrides))
        cells, weights, sumw = _select_located_events(cells, weights)
        tables = []
        for index, tree_probabilities in enumerate(probabilities):
            residuals = compute_cell_residuals(cells[index], weights, tree_probabilities)
            table = np.column_stack([residuals, *(sumw * slopes[index] for slopes in self._slopes)])
            while len(table) > 1:
                tables.append(np.delete(table, 1, axis=1) / np.sqrt(table[:, 1:2] + 1e-300))
                table = table[::2] + table[1::2]
        return tables

    def build_table(self, cells: np.ndarray, weights: np.ndarray | None) -> pandas.DataFrame:
        """Return the limits, the contents and the pull of each of the finest cells in all variables."""
        probabilities = self._nominal_probabilities[0]
        cells, weights, sumw = _select_located_events(cells, weights)
        excess, variances = compute_cell_residuals(cells[0], weights, probabilities).T
        expected = probabilities * sumw
        limits: dict[str, np.ndarray] = {}
        for name, (lower, upper) in self._trees[0].compute_cell_limits(self._region).items():
            limits |= {f"{name} lower": lower, f"{name} upper": upper}
        pulls = excess * np.sqrt(invert_positive(variances))
        return pandas.DataFrame({**limits, "observed": expected + excess, "expected": expected, "pull": pulls})

    def _sum_in_cells(self, node_values: np.ndarray) -> list[np.ndarray]:
        pairs = zip(self._trees, self._node_cells, strict=True)
        return [np.bincount(cells, node_values, tree.cell_count) for tree, cells in pairs]

    def _compute_node_slopes(self, probabilities: np.ndarray) -> np.ndarray:
        """Return the derivatives of `probabilities` in all parameters, each in units of its typical size."""
        density = self._builder.build_density(self._pdf, self.nodes)
        volumes = self._volumes * (probabilities > 0)
        slopes = np.zeros((len(self._point), len(volumes)))
        slopes[density.indices] = density.compute_jacobian(self._point) * volumes
        slopes /= density.evaluate(self._point) @ volumes
        slopes -= np.outer(slopes.sum(axis=1), probabilities)
        self._builder.space.assign_point(self._point)
        return slopes * (np.abs(self._point) + self._builder.space.step_sizes)[:, None]


def _select_located_events(
    cells: np.ndarray, weights: np.ndarray | None
) -> tuple[np.ndarray, np.ndarray | None, float]:
    """Return the cells, the weights and the sum of weights of the events that lie in a cell."""
    is_located = cells[0] != _NO_CELL
    if weights is None:
        return cells[:, is_located], None, float(is_located.sum())
    return cells[:, is_located], weights[is_located], float(weights[is_located].sum())


def compute_refitted_chi2(table: np.ndarray) -> float:
    """Return the chi-squared of a table from `compute_pull_tables`, after a linear refit of the parameters."""
    pulls = table[:, 0]
    directions = table[:, 1:]
    if directions.size:
        pulls = pulls - directions @ np.linalg.lstsq(directions, pulls, rcond=1e-6)[0]
    return round(float(pulls @ pulls), 9)
