"""Bin contents of a conditional model, averaged over the data's values of its conditioning variables."""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import TYPE_CHECKING

import numpy as np

from ..geometry.region import Region
from ..integration.quadrature import build_quadrature_rule
from ..numerics.arrays import Columns, compute_bin_index, get_first_column, take_rows
from ..pdfs.base import Density
from ..pdfs.derived.conditional import get_joint_pdf
from .convergence import RefinementLevel

if TYPE_CHECKING:
    import scipy.sparse

_INITIAL_GROUP_COUNT = 256
_MIN_SPLIT_COUNT = 4
_NODES_PER_BATCH = 1_000_000
# The grouping may change the contents by this fraction of the data's Poisson fluctuations, or by this relative amount.
_NOISE_FRACTION = 0.1
_MIN_TOLERANCE = 1e-3


@dataclass(frozen=True, eq=False)
class ConditionalValues:
    """The events' `columns` of the conditioning variables, and their `weights`.

    Neighboring events are grouped and represented by their median one, in as many groups as the model needs. No group
    crosses one of the `group_edges`.
    """

    columns: Columns
    weights: np.ndarray
    group_edges: Mapping[str, np.ndarray]
    _refinement: RefinementLevel = field(default_factory=RefinementLevel, init=False)

    def compute_bin_probabilities(
        self, components: Sequence[tuple[float, Density]], region: Region, edges: Mapping[str, np.ndarray]
    ) -> list[np.ndarray]:
        """Return, for each (fraction, density) of a sum, the fraction of all events that it has in each bin."""
        shape = [len(axis_edges) - 1 for axis_edges in edges.values()]

        def compute_at_level(level: int) -> np.ndarray:
            columns, weight_fractions = self._select_representatives(level)
            bin_integrals, slice_integrals = zip(
                *(_integrate_slices(density, columns, region, edges) for _, density in components), strict=True
            )
            fractions = np.array([fraction for fraction, _ in components])
            totals = fractions @ np.array(slice_integrals)
            slice_weights = weight_fractions / np.where(totals > 0, totals, np.inf)
            return fractions[:, None] * np.array([slice_weights @ integrals for integrals in bin_integrals])

        def can_refine(level: int) -> bool:
            return len(self._select_representatives(level)[1]) < len(self.weights)

        tolerance = max(_MIN_TOLERANCE, _NOISE_FRACTION * math.sqrt(math.prod(shape) / len(self.weights)))
        # At the last level each event represents itself, so the result is exact whatever the error estimate.
        probabilities, _ = self._refinement.compute_converged(compute_at_level, tolerance, can_refine)
        return list(probabilities.reshape(-1, *shape))

    def _select_representatives(self, level: int) -> tuple[Columns, np.ndarray]:
        """Return each group's median event and weight fraction. Each `level` doubles the splits per variable."""
        exponent = 1 / len(self.columns)
        groups = np.zeros(len(self.weights), int)
        for name, edges in self.group_edges.items():
            groups = groups * (len(edges) + 1) + np.searchsorted(edges, self.columns[name], side="right")
        initial_split_count = max(round((_INITIAL_GROUP_COUNT / len(np.unique(groups))) ** exponent), _MIN_SPLIT_COUNT)
        split_count = int(initial_split_count * 2.0**level)

        for column in self.columns.values():
            _, groups, sizes = np.unique(groups, return_inverse=True, return_counts=True)
            order = np.lexsort((column, groups))
            ranks = np.empty(len(order), int)
            ranks[order] = np.arange(len(order)) - np.repeat(np.cumsum(sizes) - sizes, sizes)
            groups = groups * split_count + ranks * split_count // sizes[groups]

        _, groups, sizes = np.unique(groups, return_inverse=True, return_counts=True)
        median_rows = np.lexsort((get_first_column(self.columns), groups))[np.cumsum(sizes) - (sizes + 1) // 2]
        return take_rows(self.columns, median_rows), np.bincount(groups, self.weights) / self.weights.sum()


def _integrate_slices(
    pdf: Density, columns: Columns, region: Region, edges: Mapping[str, np.ndarray]
) -> tuple[scipy.sparse.sparray, np.ndarray]:
    """Return the integrals of `pdf` at each row of `columns`: over each bin within `region`, and over the slice."""
    import scipy.sparse

    is_normalized_per_slice = set(pdf.evaluator.conditional_obs) == set(columns)
    density = (get_joint_pdf(pdf, columns) if is_normalized_per_slice else pdf).evaluator.get_active_density()
    mesh = density.get_slice_mesh(pdf.region, tuple(columns)).clip_to_region(pdf.region.drop_axes(columns))
    aligned_edges = {
        name: np.unique(np.r_[mesh_edges, edges.get(name, ()), region.bounds[name]])
        for name, mesh_edges in mesh.edges.items()
    }
    mesh = replace(mesh, edges=aligned_edges)

    row_count = len(get_first_column(columns))
    bin_count = math.prod(len(axis_edges) - 1 for axis_edges in edges.values())
    batch_size = _NODES_PER_BATCH // mesh.node_count + 1
    bin_integrals = []
    slice_integrals = np.zeros(row_count)
    for start in range(0, row_count, batch_size):
        rows = np.arange(start, min(start + batch_size, row_count))
        rule = build_quadrature_rule(pdf.region, mesh, take_rows(columns, rows))
        terms = density.evaluate_numpy(rule.columns) * rule.weights
        indices = rule.rows, compute_bin_index(edges, rule.columns)
        bin_integrals.append(
            scipy.sparse.csr_array((terms * region.contains(rule.columns), indices), (len(rows), bin_count))
        )
        slice_integrals[rows] = np.bincount(rule.rows, terms, len(rows))

    if is_normalized_per_slice:
        scales = 1 / np.where(slice_integrals > 0, slice_integrals, np.inf)
    else:
        normalization = 1.0 if pdf.evaluator.conditional_obs else float(density.integrate(pdf.region))
        scales = np.full(row_count, 1 / normalization)
    return scipy.sparse.diags_array(scales) @ scipy.sparse.vstack(bin_integrals), scales * slice_integrals
