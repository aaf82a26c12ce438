"""Selection of the events inside a region, after wrapping periodic variables and folding symmetric ones."""

from __future__ import annotations

from dataclasses import replace
from typing import Any, Literal

import numpy as np

from ..geometry.region import Region
from ..geometry.traits import FoldSymmetry, KinematicBoundary, MirrorSymmetry
from ..numerics.arrays import Columns
from .blocks import extract_columns
from .chunks import Chunk
from .forbidden_events import ForbiddenEventCounter

ForbiddenEventPolicy = Literal["error", "drop"]

_MAX_PERIODS_OUTSIDE = 2
"""A periodic value that is farther from its range indicates wrong units."""


class EventSelector:
    """Maps chunks into `region`, drops the events that remain outside, and counts them.

    The counts are additive, so the partitions of a sample can be selected separately.
    """

    def __init__(self, region: Region) -> None:
        self._region = region
        self._input_count = 0
        self._selected_count = 0
        self._counters = [ForbiddenEventCounter(boundary, region) for boundary in region.get_traits(KinematicBoundary)]
        # A kinematic boundary is both a trait and a constraint, and is expensive to test twice.
        other_constraints = tuple(constraint for constraint in region.constraints if constraint not in region.traits)
        self._nonkinematic_region = replace(region, constraints=other_constraints)

    def __call__(self, chunk: Chunk) -> Chunk:
        """Return the selected events of `chunk`, with their mirror images. Periodic values are wrapped in place."""
        region = self._region
        self._input_count += len(chunk)
        _wrap_periodic_inplace(_to_columns(chunk.points, region), region)
        for counter in self._counters:
            is_allowed = counter.record_events(_to_columns(chunk.points, region))
            chunk = chunk.filter_rows(is_allowed)
        for fold in region.get_traits(FoldSymmetry):
            folded_points = _to_points(fold(_to_columns(chunk.points, region)), region)
            chunk = replace(chunk, points=folded_points)
        chunk = chunk.filter_rows(self._nonkinematic_region.contains(_to_columns(chunk.points, region)))
        self._selected_count += len(chunk)
        return add_mirror_images(chunk, region)

    def __add__(self, other: EventSelector) -> EventSelector:
        total = EventSelector(self._region)
        total._input_count = self._input_count + other._input_count
        total._selected_count = self._selected_count + other._selected_count
        total._counters = [left + right for left, right in zip(self._counters, other._counters, strict=True)]
        return total

    def report(self, outside: ForbiddenEventPolicy, cut: str | None) -> None:
        """Warn about forbidden events.

        Raises:
            ValueError: If no event was selected, or if `outside` is "error" and the events indicate an input error.
        """
        for counter in self._counters:
            if outside == "error":
                counter.check_for_input_errors()
            counter.warn_if_forbidden()
        if not self._input_count:
            if cut:
                raise ValueError(f"The sample is empty: it has no events, or none passes the cut {cut!r}.")
            raise ValueError("The sample is empty.")
        if not self._selected_count:
            raise ValueError(
                f"The sample is empty in the phase space: no events are left, as all {self._input_count} lie outside "
                f"the ranges {self._region.bounds} or in a veto."
            )


def add_mirror_images(chunk: Chunk, region: Region) -> Chunk:
    """Return `chunk` with the images of its points under every combination of the mirror symmetries of `region`."""
    for mirror in region.get_traits(MirrorSymmetry):
        images = [
            _to_points(mirror.reflection(_to_columns(points, region)), region) for points in chunk.symmetric_points
        ]
        chunk = replace(chunk, images=(*chunk.images, *images))
    return chunk


def prepare_efficiency_points(points: Any, region: Region) -> Columns:
    """Return the columns of `points`, wrapped and folded as by `EventSelector`.

    Raises:
        ValueError: If a point then lies outside `region`.
    """
    columns: Columns = {name: np.array(column) for name, column in extract_columns(points, region).items()}
    _wrap_periodic_inplace(columns, region)
    for fold in region.get_traits(FoldSymmetry):
        columns = fold(columns)
    is_inside = region.contains(columns)
    if not is_inside.all():
        example = {name: float(column[is_inside.argmin()]) for name, column in columns.items()}
        raise ValueError(
            f"{np.count_nonzero(~is_inside)} of {len(is_inside)} points, such as {example}, lie outside the "
            "efficiency's phase space, where it has no value. Select events with `phase_space.inside` or "
            "`phase_space.data`."
        )
    return columns


def _wrap_periodic_inplace(columns: Columns, region: Region) -> None:
    for axis in region.axes:
        if not axis.periodic:
            continue
        column = columns[axis.name]
        is_outside = (column < axis.lower) | (column > axis.upper)
        if not is_outside.any():
            continue
        values = column[is_outside]
        period = axis.upper - axis.lower
        is_implausible = np.abs(values - axis.lower - period / 2) > (_MAX_PERIODS_OUTSIDE + 0.5) * period
        if is_implausible.any():
            raise ValueError(
                f"The periodic variable {axis.name!r} has the value {values[is_implausible][0]:g}, more than two "
                f"periods from [{axis.lower:g}, {axis.upper:g}]. Check the units (degrees or radians)."
            )
        column[is_outside] = axis.lower + (values - axis.lower) % period


def _to_columns(points: np.ndarray, region: Region) -> dict[str, np.ndarray]:
    """Return views of the rows of `points`, of shape (axes, events), by variable name."""
    return dict(zip(region.obs, points, strict=True))


def _to_points(columns: Columns, region: Region) -> np.ndarray:
    return np.stack([columns[name] for name in region.obs])
