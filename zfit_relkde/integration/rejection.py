"""Rejection sampling under an envelope that is constant on each cell of a mesh.

If the density exceeds the envelope at a proposed point, the envelope is raised, and the points that were drawn under
the old envelope are drawn again.
"""

from __future__ import annotations

import functools
import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace

import numpy as np

from ..geometry.constraints import count_lines
from ..geometry.region import Region
from ..numerics.arrays import Columns, compute_bin_index, get_first_column, take_rows
from ..numerics.functions import Function
from .mesh import Mesh
from .quadrature import build_quadrature_rule

# Safety factors on the envelope: the maximum in a cell may lie between the nodes at which the density was evaluated.
_MARGIN = 1.1
_SLICE_MARGIN = 1.5
_MARGIN_AFTER_VIOLATION = 2.0

_CELL_COUNT = 2**14
_CELLS_PER_SLICE = 256
_MAX_PANELS_PER_AXIS = 4096
_MAX_PANELS_PER_CELL = 4  # along one axis; with more, the maxima are searched on the density's own mesh
_MAX_SCAN_NODES = 2_000_000

_MAX_BATCH_SIZE = 2**17
_OVERSAMPLING_FACTOR = 1.1
_EXTRA_PROPOSALS = 64
_MIN_EFFICIENCY = 1e-5

# Conditional sampling: first under envelopes that rows have in common, then under one envelope for each row.
_GROUPED_ROUND_COUNT = 10
_PER_ROW_ROUND_COUNT = 300
_MAX_ROWS_PER_ENVELOPE = 1000
_MAX_LOG2_PROPOSALS_PER_ROW = 20
_CDF_INSET = 1e-9  # keeps round-off from selecting a cell of a neighboring group

type SampleColumns = dict[str, np.ndarray]


@dataclass(frozen=True, eq=False)
class Envelope:
    """Upper bounds of a density on the cells of `edges`, and the `integral` of the density.

    `heights` has shape (groups, cells), and is raised in place by `draw_proposals`. A group is the entire region, one
    slice of it, or several adjacent slices.
    """

    edges: Mapping[str, np.ndarray]
    heights: np.ndarray
    integral: float

    @classmethod
    def from_density(
        cls, density: Function, region: Region, mesh: Mesh, fixed_columns: Columns | None = None
    ) -> Envelope:
        """Return the envelope of `density` over `region`, or over its slice at each row of `fixed_columns`."""
        from scipy.ndimage import maximum_filter

        fixed_columns = fixed_columns or {}
        free_region = region.drop_axes(fixed_columns)
        dimension_count = len(free_region.obs)
        target_cell_count = _CELLS_PER_SLICE if fixed_columns else _CELL_COUNT
        panel_count = int(np.clip(target_cell_count ** (1 / dimension_count), 2, _MAX_PANELS_PER_AXIS))
        order = 3 if dimension_count < 4 and not fixed_columns else 2
        panel_counts = dict.fromkeys(free_region.obs, panel_count)
        mesh = mesh.clip_to_region(free_region)
        cell_mesh = mesh.with_panel_counts(panel_counts, order)

        scan_mesh = cell_mesh
        if any(len(edges) > _MAX_PANELS_PER_CELL * panel_count for edges in mesh.edges.values()):
            # A peak that `mesh` resolves could lie between the nodes of a cell, where it would never be proposed.
            scan_mesh = _build_scan_mesh(mesh, cell_mesh, _MAX_SCAN_NODES / count_lines(fixed_columns))
        rule = build_quadrature_rule(region, scan_mesh, fixed_columns)
        values = density(rule.columns)
        cell_maxima = np.zeros((count_lines(fixed_columns), panel_count**dimension_count))
        np.maximum.at(cell_maxima, (rule.rows, compute_bin_index(cell_mesh.edges, rule.columns)), values)

        cell_shape = (panel_count,) * dimension_count
        neighborhood_shape = (3,) * dimension_count
        neighborhood_maxima = maximum_filter(cell_maxima.reshape(-1, *cell_shape), (1, *neighborhood_shape))
        margin = _SLICE_MARGIN if fixed_columns else _MARGIN
        heights = margin * neighborhood_maxima.reshape(cell_maxima.shape)
        return cls(cell_mesh.edges, heights, float(values @ rule.weights))

    @property
    def _cell_shape(self) -> list[int]:
        return [len(edges) - 1 for edges in self.edges.values()]

    @property
    def cell_integrals(self) -> np.ndarray:
        """The integral of the envelope over each cell, with shape (groups, cells)."""
        cell_volumes = functools.reduce(np.multiply.outer, map(np.diff, self.edges.values()))
        return self.heights * cell_volumes.ravel()

    def group_by(self, obs: Sequence[str]) -> Envelope:
        """Return a copy of this single-group envelope, with one group for each cell of the variables `obs`."""
        names = list(self.edges)
        free_edges = {name: edges for name, edges in self.edges.items() if name not in obs}
        axis_order = [names.index(name) for name in (*obs, *free_edges)]
        heights = self.heights.reshape(self._cell_shape).transpose(axis_order).copy()
        group_count = math.prod(heights.shape[: len(obs)])
        return Envelope(free_edges, heights.reshape(group_count, -1), self.integral)

    def draw_proposals(
        self, density: Function, cell_indices: np.ndarray, fixed_columns: Columns, rng: np.random.Generator
    ) -> tuple[SampleColumns, np.ndarray, np.ndarray]:
        """Draw one uniform point in each cell of `cell_indices`, which are flat indices into `heights`.

        Returns:
            The points, the indices of the accepted points, and the indices of the points at which `density` exceeded
            the envelope. The envelope is raised in the cells of the latter.
        """
        proposal_count = len(cell_indices)
        _, *indices_by_axis = np.unravel_index(cell_indices, [len(self.heights), *self._cell_shape])
        proposals = {}
        for (name, edges), panel_indices in zip(self.edges.items(), indices_by_axis, strict=True):
            proposals[name] = edges[panel_indices] + np.diff(edges)[panel_indices] * rng.random(proposal_count)

        values = density({**fixed_columns, **proposals})
        upper_bounds = self.heights.ravel()[cell_indices]
        violations = np.flatnonzero(values > upper_bounds)
        np.maximum.at(self.heights.ravel(), cell_indices[violations], _MARGIN_AFTER_VIOLATION * values[violations])
        accepted = np.flatnonzero(rng.random(proposal_count) * upper_bounds < values)
        return proposals, accepted, violations


def _build_scan_mesh(mesh: Mesh, cell_mesh: Mesh, max_nodes: float) -> Mesh:
    """Return `cell_mesh` with the edges of `mesh` added along its finest axis, thinned to about `max_nodes` nodes."""
    name = max(mesh.edges, key=lambda name: len(mesh.edges[name]))
    cell_mesh = replace(cell_mesh, order=2)
    max_edge_count = max_nodes / cell_mesh.node_count * len(cell_mesh.edges[name])
    added_edges = mesh.edges[name][:: math.ceil(len(mesh.edges[name]) / max_edge_count)]
    return replace(cell_mesh, edges={**cell_mesh.edges, name: np.union1d(cell_mesh.edges[name], added_edges)})


def collect_accepted_points(
    draw_batch: Callable[[int], SampleColumns | None], point_count: int, get_efficiency: Callable[[], float]
) -> SampleColumns:
    """Return the first `point_count` points that repeated calls of `draw_batch` accept.

    `draw_batch(proposal_count)` returns the accepted points, or None to discard all earlier batches.
    `get_efficiency()` returns the expected fraction of accepted proposals, which determines the batch size.
    """
    batches: list[SampleColumns] = []
    accepted_count = 0
    while accepted_count < point_count or not batches:
        efficiency = get_efficiency()
        if not efficiency > _MIN_EFFICIENCY:
            raise ValueError("Cannot sample: within the limits the density is zero, singular or not a number.")
        proposal_count = _OVERSAMPLING_FACTOR * (point_count - accepted_count) / efficiency + _EXTRA_PROPOSALS
        batch = draw_batch(int(min(proposal_count, _MAX_BATCH_SIZE)))
        if batch is None:
            batches.clear()
            accepted_count = 0
        else:
            batches.append(batch)
            accepted_count += len(get_first_column(batch))
    return {name: np.concatenate([batch[name] for batch in batches])[:point_count] for name in batches[0]}


def sample_by_rejection(
    density: Function, envelope: Envelope, point_count: int, rng: np.random.Generator
) -> SampleColumns:
    """Return `point_count` points drawn from `density`, which must be zero outside its region."""
    envelope = envelope.group_by(())  # a copy, as drawing may raise the heights

    def draw_batch(proposal_count: int) -> SampleColumns | None:
        cell_integrals = envelope.cell_integrals.ravel()
        proposals_per_cell = rng.multinomial(proposal_count, cell_integrals / cell_integrals.sum())
        cell_indices = np.repeat(np.arange(len(cell_integrals)), proposals_per_cell)
        proposals, accepted, violations = envelope.draw_proposals(density, cell_indices, {}, rng)
        if len(violations):
            return None
        return take_rows(proposals, rng.permutation(accepted))

    def get_efficiency() -> float:
        return envelope.integral / (envelope.cell_integrals.sum() or np.inf)

    return collect_accepted_points(draw_batch, point_count, get_efficiency)


def sample_conditional_by_rejection(
    density: Function, region: Region, mesh: Mesh, envelope: Envelope, fixed_columns: Columns, rng: np.random.Generator
) -> SampleColumns:
    """Return one draw of the other variables of `density` for each row of `fixed_columns`."""
    grouped_envelope = envelope.group_by(list(fixed_columns))
    group_indices = compute_bin_index({name: envelope.edges[name] for name in fixed_columns}, fixed_columns)
    sample = {name: np.full(len(group_indices), np.nan) for name in grouped_envelope.edges}
    pending_rows = _fill_rows(
        sample, density, fixed_columns, grouped_envelope, group_indices, _GROUPED_ROUND_COUNT, rng
    )
    if not len(pending_rows):
        return sample

    # In a tail or at a tip of the region, a row's density lies far below the envelope of its group.
    for rows in np.array_split(pending_rows, len(pending_rows) // _MAX_ROWS_PER_ENVELOPE + 1):
        row_sample = _sample_with_row_envelopes(density, region, mesh, take_rows(fixed_columns, rows), rng)
        for name, column in row_sample.items():
            sample[name][rows] = column
    return sample


def _sample_with_row_envelopes(
    density: Function, region: Region, mesh: Mesh, fixed_columns: Columns, rng: np.random.Generator
) -> SampleColumns:
    """Return one draw for each row of `fixed_columns`, under a separate envelope for each row."""
    envelope = Envelope.from_density(density, region, mesh, fixed_columns)
    row_count = len(envelope.heights)
    sample = {name: np.full(row_count, np.nan) for name in envelope.edges}
    failed_rows = np.flatnonzero(~envelope.heights.any(axis=1))
    if not len(failed_rows):
        group_indices = np.arange(row_count)
        failed_rows = _fill_rows(sample, density, fixed_columns, envelope, group_indices, _PER_ROW_ROUND_COUNT, rng)
    if len(failed_rows):
        point = {name: float(column[failed_rows[0]]) for name, column in fixed_columns.items()}
        raise ValueError(f"No part of the phase space lies at {point}, so nothing can be drawn there.")
    return sample


def _fill_rows(
    sample: SampleColumns,
    density: Function,
    fixed_columns: Columns,
    envelope: Envelope,
    group_indices: np.ndarray,
    round_count: int,
    rng: np.random.Generator,
) -> np.ndarray:
    """Write one accepted point per row into `sample`, and return the rows still pending after `round_count` rounds.

    `group_indices` holds the group of `envelope` for each row. The number of proposals per row doubles in each round.
    """
    is_pending = np.ones(len(group_indices), bool)
    for round_number in range(1, round_count + 1):
        pending_rows = np.flatnonzero(is_pending)
        if not len(pending_rows):
            break
        max_proposals_per_row = 2 ** min(round_number, _MAX_LOG2_PROPOSALS_PER_ROW)
        proposals_per_row = int(np.clip(_MAX_BATCH_SIZE // len(pending_rows), 1, max_proposals_per_row))
        rows = np.repeat(pending_rows, proposals_per_row)
        cell_indices = _draw_cells(envelope, group_indices[rows], rng)
        proposals, accepted, violations = envelope.draw_proposals(
            density, cell_indices, take_rows(fixed_columns, rows), rng
        )

        accepted_rows, first_occurrences = np.unique(rows[accepted], return_index=True)
        for name, column in proposals.items():
            sample[name][accepted_rows] = column[accepted[first_occurrences]]
        is_pending[accepted_rows] = False
        # A violation invalidates all points that were drawn under the envelope of its group.
        is_pending |= np.isin(group_indices, group_indices[rows[violations]])
    return np.flatnonzero(is_pending)


def _draw_cells(envelope: Envelope, group_indices: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """Return the flat index of one cell in each of `group_indices`, drawn in proportion to `cell_integrals`."""
    cumulative_integrals = np.cumsum(envelope.cell_integrals + 1e-300, axis=1)  # an empty group must not give 0 / 0
    # Offset by its index, the CDF of each group continues that of the previous group, so one search serves all.
    group_offsets = np.arange(len(cumulative_integrals))[:, None]
    offset_cdf = cumulative_integrals / cumulative_integrals[:, -1:] + group_offsets
    probabilities = rng.uniform(_CDF_INSET, 1 - _CDF_INSET, len(group_indices))
    return np.searchsorted(offset_cdf.ravel(), group_indices + probabilities)
