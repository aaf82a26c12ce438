"""The properties of a sample that set the size of its kernels, and the checks that it has enough events for them."""

from __future__ import annotations

import numpy as np

from ...data.event_sample import EventSample
from ...utils.validation import validate_integer

_MAX_CONDITION_NUMBER = 1e10
_MIN_VARIANCE = 1e-20


def resolve_neighbor_count(neighbours: int | None, default: int, events: EventSample) -> int:
    """Return the user's argument `neighbours` after validation or, if that is None, `default` adapted to `events`."""
    if neighbours is not None:
        return validate_neighbor_count(neighbours, events)
    groups = events.chunk.groups
    if groups is not None:
        # The events of a group are near-copies, which together count as one neighbor.
        default = round(default * len(events.chunk) / len(np.unique(groups)))
    return validate_neighbor_count(min(default, len(events.unit_coordinates)), events)


def validate_neighbor_count(neighbours: int, events: EventSample) -> int:
    """Return `neighbours`. Raise a ValueError unless it lies between dimensions + 2 and the number of events."""
    min_count = len(events.axes) + 2
    event_count = len(events.unit_coordinates)
    if event_count < min_count:
        raise ValueError(
            f"The sample has only {event_count} distinct events, but `neighbours` must be {min_count} or more."
        )
    return validate_integer(neighbours, "neighbours", min_count, event_count, "distinct events")


def compute_sample_covariance(events: EventSample) -> np.ndarray:
    """Return the weighted covariance matrix of `events` in the unit cube. Raise a ValueError if it is singular."""
    points = events.unit_coordinates
    weights = events.get_point_weights()
    offsets = points - weights @ points / weights.sum()
    bessel_factor = max(1 - 1 / events.totals.effective_event_count, 1e-3)
    covariance = (offsets.T * weights) @ offsets / weights.sum() / bessel_factor
    eigenvalues = np.linalg.eigvalsh(covariance)
    if not eigenvalues[0] > max(eigenvalues[-1] / _MAX_CONDITION_NUMBER, _MIN_VARIANCE):
        raise ValueError(
            f"The sample's covariance in {tuple(axis.name for axis in events.axes)} is singular: a column is constant, "
            "the points are collinear, or negative weights cancel the variance. Drop the redundant variable, or use a "
            "RelativeKDE."
        )
    return covariance
