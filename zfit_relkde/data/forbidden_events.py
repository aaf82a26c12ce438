"""Counting of kinematically forbidden events, and diagnosis of the input errors that cause them."""

from __future__ import annotations

from dataclasses import dataclass, field, replace

import numpy as np

from ..exceptions import ForbiddenEventsWarning
from ..geometry.region import Region
from ..geometry.traits import KinematicBoundary
from ..numerics.arrays import Columns, get_first_column, take_rows
from ..utils.diagnostics import warn

MAX_FORBIDDEN_FRACTION = 0.2
"""A larger fraction of forbidden events is taken as an input error."""

_DIAGNOSTIC_SAMPLE_SIZE = 20_000
_MIN_FORBIDDEN_COUNT = 3
"""Fewer forbidden events are no evidence for any hypothesis."""

_EDGE_SAMPLE_SIZE = 2000
_EDGE_MARGIN = 0.05
"""An event is near the boundary if increasing its distance from the mean by this fraction makes it forbidden."""

_MIN_EDGE_COUNT = 15
_MIN_EDGE_FRACTION = 0.05


@dataclass
class ForbiddenEventCounter:
    """Counts the events that `boundary` forbids, among those within the ranges of the other variables of `region`.

    The first events are stored in `diagnostic_chunks`, to test hypotheses about wrong units or a wrong order.
    """

    boundary: KinematicBoundary
    region: Region
    event_count: int = 0
    forbidden_count: int = 0
    diagnostic_chunks: list[Columns] = field(default_factory=list)

    def __post_init__(self) -> None:
        other_names = [name for name in self.region.obs if name not in self.boundary.obs]
        self._other_region = self.region.select_axes(other_names)

    def __add__(self, other: ForbiddenEventCounter) -> ForbiddenEventCounter:
        additional_chunks = other.diagnostic_chunks if self.event_count < _DIAGNOSTIC_SAMPLE_SIZE else []
        return replace(
            self,
            event_count=self.event_count + other.event_count,
            forbidden_count=self.forbidden_count + other.forbidden_count,
            diagnostic_chunks=self.diagnostic_chunks + additional_chunks,
        )

    def record_events(self, columns: Columns) -> np.ndarray:
        """Add the events in `columns` to the counts, and return the mask of those that are allowed."""
        is_allowed = self.boundary.contains(columns)
        is_counted = self._other_region.contains(columns) if self._other_region.axes else np.ones(len(is_allowed), bool)
        if self.event_count < _DIAGNOSTIC_SAMPLE_SIZE:
            self.diagnostic_chunks.append(take_rows(columns, np.flatnonzero(is_counted[:_DIAGNOSTIC_SAMPLE_SIZE])))
        self.event_count += int(np.count_nonzero(is_counted))
        self.forbidden_count += int(np.count_nonzero(is_counted & ~is_allowed))
        return is_allowed

    def check_for_input_errors(self) -> None:
        """Raise ValueError if the recorded events indicate wrong units, masses or order of variables."""
        if not self.event_count:
            return
        columns = {
            name: np.concatenate([chunk[name] for chunk in self.diagnostic_chunks]) for name in self.boundary.obs
        }
        cause = _diagnose_forbidden_events(self.boundary, columns) if self.forbidden_count else None
        if cause is None and self.forbidden_count / self.event_count > MAX_FORBIDDEN_FRACTION:
            cause = "the particle masses, their order or the pairs are not those of the sample"
        if cause is not None:
            raise ValueError(
                f"{self._format_counts()}. Likely cause: {cause}. To drop these events anyway, pass outside='drop'."
            )
        cause = _diagnose_false_edge(self.boundary, take_rows(columns, slice(_EDGE_SAMPLE_SIZE)))
        if cause is not None:
            raise ValueError(
                f"The events in {self.boundary.obs} end at a sharp edge that is not the boundary, but would match it "
                f"after a conversion. Likely cause: {cause}. To use them unchanged, pass outside='drop'."
            )

    def warn_if_forbidden(self) -> None:
        if self.forbidden_count:
            warn(f"{self._format_counts()}, and were dropped.", ForbiddenEventsWarning)

    def _format_counts(self) -> str:
        fraction = self.forbidden_count / self.event_count
        return (
            f"{self.forbidden_count} of {self.event_count} events ({fraction:.1%}) are kinematically forbidden "
            f"in {self.boundary.obs}"
        )


def _diagnose_forbidden_events(boundary: KinematicBoundary, columns: Columns) -> str | None:
    """Return the input error whose correction leaves the fewest events forbidden, if that is a quarter or less."""
    forbidden_count = _count_forbidden(boundary, columns)
    remaining_counts = {
        cause: _count_forbidden(boundary, corrected)
        for cause, corrected in _build_hypotheses(boundary, columns).items()
    }
    best_cause = min(remaining_counts, key=remaining_counts.__getitem__)
    if forbidden_count >= _MIN_FORBIDDEN_COUNT and remaining_counts[best_cause] <= forbidden_count / 4:
        return best_cause
    return None


def _diagnose_false_edge(boundary: KinematicBoundary, columns: Columns) -> str | None:
    """Return the input error whose correction makes the events in `columns` end at `boundary`, if there is one.

    An input error can leave all events allowed, as masses near 1 GeV do when they are not squared.
    """
    min_edge_count = max(_MIN_EDGE_COUNT, _MIN_EDGE_FRACTION * len(get_first_column(columns)))
    if _count_near_boundary(boundary, columns) >= min_edge_count / 2:
        return None
    for cause, corrected in _build_hypotheses(boundary, columns).items():
        edge_count = _count_near_boundary(boundary, corrected)
        if edge_count >= min_edge_count and _count_forbidden(boundary, corrected) <= edge_count / 20:
            return cause
    return None


def _build_hypotheses(boundary: KinematicBoundary, columns: Columns) -> dict[str, Columns]:
    """Return `columns` corrected for each possible input error, by the description of that error."""
    with np.errstate(all="ignore"):
        return boundary.build_input_error_hypotheses(columns)


def _count_forbidden(boundary: KinematicBoundary, columns: Columns) -> int:
    with np.errstate(all="ignore"):
        return int(np.count_nonzero(~boundary.contains(columns)))


def _count_near_boundary(boundary: KinematicBoundary, columns: Columns) -> int:
    expanded = {name: column + _EDGE_MARGIN * (column - column.mean()) for name, column in columns.items()}
    return _count_forbidden(boundary, expanded)
