"""The segments into which the constraints of a region divide lines that run along one axis.

Each row of `fixed_columns` defines one line, by the values of the variables that are constant along it.
"""

from __future__ import annotations

import functools
from collections.abc import Iterable, Sequence

import numpy as np

from ..geometry.constraints import Constraint, count_lines, intersect_masks
from ..geometry.region import Region
from ..numerics.arrays import Columns, take_rows
from ..numerics.discontinuities import find_discontinuities
from ..numerics.grid import Axis

_KINK_SCAN_STEP_COUNT = 128
_MIN_RELATIVE_SEGMENT_LENGTH = 1e-11  # shorter segments are round-off between coincident intersections
_LABEL_HASH_BASE = 31
_SEQUENCE_HASH_BASE = 1_000_003


def select_line_constraints(region: Region, axis: Axis, fixed_obs: Iterable[str]) -> list[Constraint]:
    """Return the constraints of `region` that involve `axis`, and otherwise only variables in `fixed_obs`."""
    available_obs = {*fixed_obs, axis.name}
    return [
        constraint
        for constraint in region.constraints
        if axis.name in constraint.obs and set(constraint.obs) <= available_obs
    ]


def stack_breakpoints(breakpoints: Sequence[np.ndarray], line_count: int) -> np.ndarray:
    """Return `breakpoints`, each of shape (1 or `line_count`, n), joined into one array with `line_count` rows."""
    return np.hstack([np.broadcast_to(values, (line_count, values.shape[1])) for values in breakpoints])


def merge_breakpoints(axis: Axis, breakpoints: Sequence[np.ndarray], line_count: int) -> np.ndarray:
    """Return the stacked `breakpoints`, clipped to `axis` and sorted along each line. NaN becomes `axis.lower`."""
    edges = stack_breakpoints(breakpoints, line_count)
    return np.sort(np.fmin(np.fmax(edges, axis.lower), axis.upper), axis=1, kind="stable")


def _find_segment_edges(
    constraints: Sequence[Constraint], axis: Axis, fixed_columns: Columns, line_count: int
) -> np.ndarray:
    """Return the limits of `axis` and the intersections with `constraints`, sorted, with shape (lines, edges)."""
    limits = np.array([[axis.lower, axis.upper]])
    intersections = [constraint.find_intersections(axis, fixed_columns) for constraint in constraints]
    return merge_breakpoints(axis, [limits, *intersections], line_count)


def find_allowed_intervals(region: Region, axis: Axis, fixed_columns: Columns) -> np.ndarray:
    """Return the lower and upper limits of the intervals of each line along `axis` that lie in `region`.

    The result has shape (2, lines, intervals), and is padded with empty intervals. If no constraint applies, it has
    a single line.
    """
    constraints = select_line_constraints(region, axis, fixed_columns)
    line_count = count_lines(fixed_columns) if constraints else 1
    with np.errstate(all="ignore"):
        edges = _find_segment_edges(constraints, axis, fixed_columns, line_count)
        lower, upper = edges[:, :-1], edges[:, 1:]
        midpoints = {name: column[:, None] for name, column in fixed_columns.items()}
        midpoints[axis.name] = (lower + upper) / 2
        is_allowed = intersect_masks([upper > lower, *(constraint.contains(midpoints) for constraint in constraints)])

    interval_count = max(is_allowed.sum(axis=1).max(initial=0), 1)
    allowed_first = np.argsort(~is_allowed, axis=1, kind="stable")[:, :interval_count]
    intervals = np.array([lower, np.where(is_allowed, upper, lower)])
    return np.take_along_axis(intervals, allowed_first[None], axis=2)


def find_kinks(region: Region, axis: Axis, fixed_columns: Columns) -> list[np.ndarray]:
    """Return the values along `axis` at which the integral over an inner variable has a kink.

    A kink lies wherever the sequence of segments along the inner axis changes. The result has one array of shape
    (lines, kinks), padded with NaN, for each remaining axis that a constraint couples to `axis`.
    """
    outer_obs = [*fixed_columns, axis.name]
    line_count = count_lines(fixed_columns)

    def hash_inner_lines(inner_axis: Axis, line_indices: np.ndarray, x: np.ndarray) -> np.ndarray:
        constraints = select_line_constraints(region, inner_axis, outer_obs)
        outer_columns = {**take_rows(fixed_columns, line_indices), axis.name: x}
        return _hash_segment_sequence(constraints, inner_axis, outer_columns)

    kinks = []
    for inner_axis in region.axes:
        is_coupled = any({axis.name, inner_axis.name} <= set(constraint.obs) for constraint in region.constraints)
        if is_coupled and inner_axis.name not in outer_obs:
            label_function = functools.partial(hash_inner_lines, inner_axis)
            kinks.append(
                find_discontinuities(label_function, line_count, axis.lower, axis.upper, _KINK_SCAN_STEP_COUNT)
            )
    return kinks


def _hash_segment_sequence(constraints: Sequence[Constraint], axis: Axis, fixed_columns: Columns) -> np.ndarray:
    """Return, for each line along `axis`, a hash of the sequence of the `classify_side` labels of its segments."""
    line_count = count_lines(fixed_columns)
    edges = _find_segment_edges(constraints, axis, fixed_columns, line_count)
    min_length = _MIN_RELATIVE_SEGMENT_LENGTH * (axis.upper - axis.lower)

    hashes = np.zeros(line_count, np.int64)
    previous_labels = np.full(line_count, -1)
    for lower, upper in zip(edges.T[:-1], edges.T[1:], strict=True):
        midpoints = {**fixed_columns, axis.name: (lower + upper) / 2}
        labels = np.zeros(line_count, np.int64)
        for constraint in constraints:
            labels = _LABEL_HASH_BASE * labels + constraint.classify_side(midpoints)
        is_new_segment = (upper - lower > min_length) & (labels != previous_labels)
        hashes = np.where(is_new_segment, _SEQUENCE_HASH_BASE * hashes + labels + 1, hashes)
        previous_labels = np.where(is_new_segment, labels, previous_labels)
    return hashes
