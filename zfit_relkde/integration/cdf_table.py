"""Conditional CDFs for many rows, interpolated between lines at the corners of cells in the conditioning variables.

The unnormalized cumulative integrals are interpolated multilinearly. So each row's CDF is a mixture of those of the
corners: it is monotonic, and exact for a multilinear or a separable density. Each cell is checked against further
lines, and is split until it is accurate, or until it has so few rows that integrating those is cheaper.
"""

from __future__ import annotations

import itertools
from collections.abc import Callable, Mapping
from dataclasses import dataclass

import numpy as np

from ..numerics.arrays import Columns
from ..numerics.grid import Axis
from .cumulative import CumulativeIntegral, from_positions, to_positions

_TOLERANCE = 4e-5  # of the CDF on the check lines. Elsewhere in a cell, the error can be about twice as large.
_INTERIOR_CHECK_COORDINATE = 0.382  # off the center, where the error of an antisymmetric structure vanishes
_MIN_ROWS_PER_LINE = 2
_MAX_PARTS_PER_AXIS = 8
_SPLIT_MARGIN = 2  # a split aims at an error that is this factor below the tolerance
_MAX_SPLIT_ROUNDS = 12
_ROWS_PER_BATCH = 2**14
_MIN_STRETCH_LENGTH = 1e-9

_MAX_ROOT_ITERATIONS = 60
_RELATIVE_ROOT_TOLERANCE = 1e-6  # of the probability in the nearer tail
_ABSOLUTE_ROOT_TOLERANCE = 1e-11


class _LineMixture:
    """For each of some rows, the CDF that is interpolated between several lines of `integral`.

    `line_indices` and the interpolation `weights` have shape (corners, rows). The limits of the lines are interpolated
    too. Near its ends, each line is stretched to those limits, so that the mixture follows a curved boundary.
    """

    def __init__(self, integral: CumulativeIntegral, line_indices: np.ndarray, weights: np.ndarray) -> None:
        self._integral = integral
        self._line_indices = line_indices
        line_starts, line_ends = (limits[line_indices] for limits in integral.limits)
        self._starts = np.sum(weights * line_starts, axis=0)
        self._ends = np.sum(weights * line_ends, axis=0)
        start_shifts, end_shifts = line_starts - self._starts, line_ends - self._ends
        max_shifts = np.maximum(np.abs(start_shifts), np.abs(end_shifts)).max(axis=0)
        self._stretch_lengths = np.minimum(2 * max_shifts + _MIN_STRETCH_LENGTH, self._ends - self._starts)
        self._start_slopes = start_shifts / self._stretch_lengths
        self._end_slopes = end_shifts / self._stretch_lengths
        weighted_totals = weights * integral.totals[line_indices]
        self._mixture_weights = weighted_totals / weighted_totals.sum(axis=0)

    def _map_to_lines(self, rows: np.ndarray | slice, positions: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Return the `positions` of `rows` on each of their lines, and the derivatives of that map."""
        start_depths = np.maximum(self._starts[rows] + self._stretch_lengths[rows] - positions, 0)
        end_depths = np.maximum(positions - self._ends[rows] + self._stretch_lengths[rows], 0)
        start_slopes, end_slopes = self._start_slopes[:, rows], self._end_slopes[:, rows]
        line_positions = positions + start_slopes * start_depths + end_slopes * end_depths
        return line_positions, 1 - start_slopes * (start_depths > 0) + end_slopes * (end_depths > 0)

    def evaluate_cdf(self, positions: np.ndarray) -> np.ndarray:
        """Return the CDF of each row at its entry of `positions`."""
        line_positions, _ = self._map_to_lines(slice(None), np.clip(positions, self._starts, self._ends))
        line_cdfs = list(map(self._integral.evaluate_cdf, self._line_indices, line_positions, strict=True))
        return np.sum(self._mixture_weights * line_cdfs, axis=0).clip(0, 1)

    def invert_cdf(self, probabilities: np.ndarray) -> np.ndarray:
        """Return the inverse of `evaluate_cdf`, by Newton's method with bisection as the fallback; NaN if both fail."""
        rows = np.arange(len(probabilities))
        lower, upper = self._starts, self._ends
        dominant_lines = self._line_indices[self._mixture_weights.argmax(axis=0), rows]
        positions = np.clip(self._integral.invert_cdf(dominant_lines, probabilities), lower, upper)
        tolerances = _RELATIVE_ROOT_TOLERANCE * np.minimum(probabilities, 1 - probabilities) + _ABSOLUTE_ROOT_TOLERANCE

        for _ in range(_MAX_ROOT_ITERATIONS):
            current = positions[rows]
            cdf, densities = self._evaluate_cdf_and_density(rows, current)
            residuals = cdf - probabilities[rows]
            lower = np.where(residuals < 0, current, lower)
            upper = np.where(residuals < 0, upper, current)
            with np.errstate(all="ignore"):
                proposals = current - residuals / densities
            proposals = np.where((proposals > lower) & (proposals < upper), proposals, (lower + upper) / 2)
            is_pending = np.abs(residuals) > tolerances[rows]
            rows, lower, upper = rows[is_pending], lower[is_pending], upper[is_pending]
            if not len(rows):
                break
            positions[rows] = proposals[is_pending]
        positions[rows] = np.nan
        return positions

    def _evaluate_cdf_and_density(self, rows: np.ndarray, positions: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        line_positions, derivatives = self._map_to_lines(rows, positions)
        results = map(self._integral.evaluate_cdf_and_density, self._line_indices[:, rows], line_positions, strict=True)
        line_cdfs, line_densities = zip(*results, strict=True)
        weights = self._mixture_weights[:, rows]
        return np.sum(weights * line_cdfs, axis=0), np.sum(weights * derivatives * line_densities, axis=0)


class _CellTable:
    """The lines at the corners of some cells, and the interpolation errors on each cell's check lines.

    `lower` and `upper` are the limits of the cells, with shape (cells, axes). A cell has one check line at the
    midpoint of an edge along each axis, and a last one in its interior; or none if the interpolation `is_exact`.

    Attributes:
        errors: The largest deviation of the CDF on each check line, with shape (cells, axes + 1). It is 1 for a cell
            with a line outside the region.
    """

    def __init__(
        self,
        integrate_lines: Callable[[np.ndarray], CumulativeIntegral],
        lower: np.ndarray,
        upper: np.ndarray,
        is_exact: bool,
    ) -> None:
        cell_count, axis_count = lower.shape
        is_upper_corner = np.array(list(itertools.product([False, True], repeat=axis_count)))
        corners = np.where(is_upper_corner[:, None], upper, lower).reshape(-1, axis_count)
        unique_corners, corner_lines = np.unique(corners, axis=0, return_inverse=True)
        self._check_coordinates = np.vstack([np.eye(axis_count) / 2, np.full(axis_count, _INTERIOR_CHECK_COORDINATE)])
        if is_exact:
            self._check_coordinates = self._check_coordinates[:0]
        check_points = lower[:, None] + self._check_coordinates * (upper - lower)[:, None]

        self._integral = integrate_lines(np.vstack([check_points.reshape(-1, axis_count), unique_corners]))
        self._check_line_count = cell_count * len(self._check_coordinates)
        self._corner_lines = self._check_line_count + corner_lines.reshape(-1, cell_count)
        self.errors = np.zeros((cell_count, axis_count + 1)) if is_exact else self._compute_errors()

    def interpolate(self, cell_indices: np.ndarray, cell_coordinates: np.ndarray) -> _LineMixture:
        """Return the CDFs at `cell_coordinates` in [0, 1], of shape (rows, axes), in the cells `cell_indices`."""
        weights = np.ones((1, len(cell_indices)))
        for coordinates in cell_coordinates.T[::-1]:
            weights = np.vstack([weights * (1 - coordinates), weights * coordinates])
        return _LineMixture(self._integral, self._corner_lines.take(cell_indices, axis=1), weights)

    def _compute_errors(self) -> np.ndarray:
        integral = self._integral
        checks_per_cell = len(self._check_coordinates)
        has_support = integral.totals > 0
        is_valid_cell = has_support[self._corner_lines].all(axis=0)
        is_valid_cell &= has_support[: self._check_line_count].reshape(-1, checks_per_cell).all(axis=1)
        is_valid_line = is_valid_cell.repeat(checks_per_cell)

        # The CDFs are compared at the start of each panel, and at the end of each interval of a line.
        panels = np.flatnonzero(is_valid_line[integral.panel_lines[: integral.first_panels[self._check_line_count]]])
        lines, starts = integral.panel_lines[panels], integral.panel_starts[panels]
        ends = starts + integral.panel_widths[panels]
        is_last = ~np.isclose(ends, np.roll(starts, -1), rtol=0, atol=1e-12) | (lines != np.roll(lines, -1))
        expected = np.r_[integral.start_cdf[panels], integral.evaluate_cdf(lines[is_last], ends[is_last])]
        lines, positions = np.r_[lines, lines[is_last]], np.r_[starts, ends[is_last]]

        cell_indices, check_indices = np.divmod(lines, checks_per_cell)
        actual = self.interpolate(cell_indices, self._check_coordinates[check_indices]).evaluate_cdf(positions)
        errors = np.where(is_valid_line, 0.0, 1.0)
        np.maximum.at(errors, lines, np.abs(actual - expected))
        return errors.reshape(-1, checks_per_cell)


@dataclass(frozen=True)
class _CellRows:
    """Some `rows`, sorted by cell, and the cells with the limits `lower` and `upper`, of shape (cells, axes)."""

    rows: np.ndarray
    cell_indices: np.ndarray
    lower: np.ndarray
    upper: np.ndarray

    @classmethod
    def from_keys(
        cls, rows: np.ndarray, keys: np.ndarray, lower: np.ndarray, upper: np.ndarray, min_row_count: int
    ) -> _CellRows:
        """Return the cells with at least `min_row_count` rows. Each array has one entry for each row."""
        order = np.argsort(keys)
        run_starts = np.flatnonzero(np.diff(keys[order], prepend=-1))
        row_counts = np.diff(run_starts, append=len(rows))
        is_populated = row_counts >= min_row_count
        representatives = order[run_starts[is_populated]]
        cell_indices = np.arange(len(representatives)).repeat(row_counts[is_populated])
        selected_rows = rows[order[is_populated.repeat(row_counts)]]
        return cls(selected_rows, cell_indices, lower[representatives], upper[representatives])

    def compute_cell_coordinates(self, points: np.ndarray, indices: np.ndarray) -> np.ndarray:
        """Return the coordinates in [0, 1] within their cells of `points[rows[indices]]`."""
        lower, upper = self.lower[self.cell_indices[indices]], self.upper[self.cell_indices[indices]]
        return np.clip((points[self.rows[indices]] - lower) / (upper - lower), 0, 1)

    def split_cells(self, points: np.ndarray, errors: np.ndarray, min_row_count: int) -> _CellRows:
        """Return the parts of the cells whose `errors`, as in `_CellTable`, are too large."""
        indices = np.flatnonzero(~_is_accurate(errors)[self.cell_indices])
        parents = self.cell_indices[indices]
        part_counts = _choose_part_counts(errors)[parents]
        parts = np.minimum((self.compute_cell_coordinates(points, indices) * part_counts).astype(int), part_counts - 1)
        keys = np.ravel_multi_index((parents, *parts.T), (len(errors) + 1, *[_MAX_PARTS_PER_AXIS] * points.shape[1]))
        lower, widths = self.lower[parents], (self.upper - self.lower)[parents]
        return _CellRows.from_keys(
            self.rows[indices],
            keys,
            lower + widths * (parts / part_counts),
            lower + widths * ((parts + 1) / part_counts),
            min_row_count,
        )


def _is_accurate(errors: np.ndarray) -> np.ndarray:
    return np.maximum(errors[:, :-1].sum(axis=1), errors[:, -1]) <= _TOLERANCE


def _choose_part_counts(errors: np.ndarray) -> np.ndarray:
    """Return the number of parts along each axis of each cell, given that an error falls as the squared width."""
    axis_errors, interior_errors = errors[:, :-1], errors[:, -1:]
    axis_count = axis_errors.shape[1]
    # An error that no edge explains is attributed to all axes.
    is_unexplained = interior_errors > 2 * axis_errors.sum(axis=1, keepdims=True)
    axis_errors = np.where(is_unexplained, interior_errors / axis_count, axis_errors)
    part_counts = np.ceil(np.sqrt(axis_errors * (_SPLIT_MARGIN * axis_count / _TOLERANCE)))
    # In a cell on the boundary of the conditioning variables, the error says nothing about the size of the parts.
    max_part_counts = np.where(interior_errors < 1, _MAX_PARTS_PER_AXIS, 2)
    return np.clip(np.nan_to_num(part_counts), 1, max_part_counts).astype(int)


@dataclass(frozen=True)
class CDFTable:
    """The CDF along `axis`, tabulated on demand in the variables of `conditional_axes`.

    Attributes:
        integrate_lines: Returns the cumulative integrals at the rows of some columns of the conditioning variables.
        edges: The initial edges of the cells, which must include all kinks and narrow structures.
        lines_per_batch: The number of lines that fit in memory.
        is_exact: Whether the density is known to be positive and multilinear within the initial cells.
    """

    integrate_lines: Callable[[Columns], CumulativeIntegral]
    axis: Axis
    conditional_axes: tuple[Axis, ...]
    edges: Mapping[str, np.ndarray]
    lines_per_batch: int
    is_exact: bool

    @property
    def _min_row_count(self) -> int:
        """The number of rows that pays for the lines of a cell. Neighboring cells share their corners."""
        axis_count = len(self.conditional_axes)
        check_line_count = 0 if self.is_exact else axis_count + 1
        return _MIN_ROWS_PER_LINE * (2 ** (axis_count - self.is_exact) + check_line_count)

    def interpolate_rows(self, arguments: np.ndarray, columns: Columns, *, inverse: bool) -> np.ndarray:
        """Return the CDF or its `inverse` at `arguments`, and NaN for the rows that need their own integral."""
        points = np.column_stack([axis.to_unit_interval(columns[axis.name]) for axis in self.conditional_axes])
        result = np.full(len(arguments), np.nan)
        cells = self._assign_initial_cells(points)
        cells_per_batch = self.lines_per_batch // (len(self.conditional_axes) + 3) + 1
        for _ in range(_MAX_SPLIT_ROUNDS):
            if not len(cells.rows):
                break
            errors = []
            for start in range(0, len(cells.lower), cells_per_batch):
                batch = slice(start, start + cells_per_batch)
                table = _CellTable(self._integrate_at_points, cells.lower[batch], cells.upper[batch], self.is_exact)
                errors.append(table.errors)
                indices = np.arange(*np.searchsorted(cells.cell_indices, [batch.start, batch.stop]))
                indices = indices[_is_accurate(table.errors)[cells.cell_indices[indices] - start]]
                for row_start in range(0, len(indices), _ROWS_PER_BATCH):
                    row_batch = indices[row_start : row_start + _ROWS_PER_BATCH]
                    coordinates = cells.compute_cell_coordinates(points, row_batch)
                    mixture = table.interpolate(cells.cell_indices[row_batch] - start, coordinates)
                    rows = cells.rows[row_batch]
                    result[rows] = self._evaluate_mixture(mixture, arguments[rows], inverse)
            cells = cells.split_cells(points, np.vstack(errors), self._min_row_count)
        return result

    def _assign_initial_cells(self, points: np.ndarray) -> _CellRows:
        unit_edges = [np.unique(axis.to_unit_interval(self.edges[axis.name])) for axis in self.conditional_axes]
        panels = [np.searchsorted(edges[1:-1], column) for edges, column in zip(unit_edges, points.T, strict=True)]
        keys = np.ravel_multi_index(panels, list(map(len, unit_edges)))
        lower = np.column_stack([edges[indices] for edges, indices in zip(unit_edges, panels, strict=True)])
        upper = np.column_stack([edges[indices + 1] for edges, indices in zip(unit_edges, panels, strict=True)])
        return _CellRows.from_keys(np.arange(len(points)), keys, lower, upper, self._min_row_count)

    def _integrate_at_points(self, points: np.ndarray) -> CumulativeIntegral:
        pairs = zip(self.conditional_axes, points.T, strict=True)
        return self.integrate_lines({axis.name: from_positions(axis, column) for axis, column in pairs})

    def _evaluate_mixture(self, mixture: _LineMixture, arguments: np.ndarray, inverse: bool) -> np.ndarray:
        if inverse:
            return from_positions(self.axis, mixture.invert_cdf(arguments))
        return mixture.evaluate_cdf(to_positions(self.axis, arguments))
