"""Handling of rows outside the phase space, for functions that must return a result for every row."""

from __future__ import annotations

from typing import Literal

import numpy as np

from ..geometry.region import Region
from ..integration.mesh import Mesh
from ..integration.quadrature import build_quadrature_rule
from ..numerics.arrays import Columns, take_rows

type OutOfRangePolicy = Literal["error", "clip", "mark"]

OUT_OF_RANGE_HINT = (
    "Pass outside='clip' to move them to the nearest point inside, or outside='mark' to get NaN for them."
)

# The resolution of the quadrature nodes that serve as candidates for the nearest point inside a region.
_CANDIDATE_PANEL_COUNT = 1024
_MAX_CANDIDATE_COUNT = 200_000


def apply_range_policy(
    region: Region, columns: Columns, outside: OutOfRangePolicy, row_count: int = 0
) -> tuple[Columns, np.ndarray]:
    """Return `columns`, wrapped and clipped as `outside` requests, and the mask of the rows then inside `region`.

    `row_count` is the length of the mask if `region` has no variables.

    Raises:
        ValueError: If `outside` is "error" and a row lies outside.
    """
    if outside not in ("error", "clip", "mark"):
        raise ValueError(f"`outside` must be 'error', 'clip' or 'mark', not {outside!r}.")
    if not region.axes:
        return columns, np.ones(row_count, bool)
    columns = dict(columns)
    for axis in region.axes:
        if axis.periodic:
            column = columns[axis.name]
            wrapped = axis.lower + (column - axis.lower) % axis.length
            columns[axis.name] = np.where(column == axis.upper, column, wrapped)
    if outside == "clip":
        columns = _clip_to_region(columns, region)
    is_inside = region.contains(columns)
    if outside == "error" and not is_inside.all():
        raise ValueError(
            f"{np.sum(~is_inside)} of the given rows lie outside the phase space, or are NaN. {OUT_OF_RANGE_HINT}"
        )
    return columns, is_inside


def _clip_to_region(columns: Columns, region: Region) -> dict[str, np.ndarray]:
    """Return a copy of `columns` with each row outside `region` moved to about the nearest point inside."""
    from scipy.spatial import KDTree

    clipped = {name: np.clip(columns[name], *bounds) for name, bounds in region.bounds.items()}
    for factor in region.factorize():
        if not factor.constraints:
            continue
        is_finite = np.isfinite([clipped[name] for name in factor.obs]).all(axis=0)
        outside_indices = np.flatnonzero(~factor.contains(clipped) & is_finite)
        if not len(outside_indices):
            continue
        mesh = Mesh.make_uniform(factor, _CANDIDATE_PANEL_COUNT).coarsen_to(_MAX_CANDIDATE_COUNT)
        candidates = build_quadrature_rule(factor, mesh).columns
        tree = KDTree(_to_unit_coordinates(candidates, factor))
        _, nearest_indices = tree.query(_to_unit_coordinates(take_rows(clipped, outside_indices), factor))
        for name in factor.obs:
            clipped[name][outside_indices] = candidates[name][nearest_indices]
    return clipped


def _to_unit_coordinates(columns: Columns, region: Region) -> np.ndarray:
    return np.column_stack([axis.to_unit_interval(columns[axis.name]) for axis in region.axes])
