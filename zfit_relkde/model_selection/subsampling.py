"""Limiting the cost of stages that work on unbinned events."""

from __future__ import annotations

import numpy as np

from ..data.event_sample import EventSample


def select_subsample_rows(events: EventSample, max_count: int) -> np.ndarray:
    """Return the indices of up to `max_count` points of `events`, evenly spaced in rank along the first axis."""
    order = np.argsort(events.unit_coordinates[:, 0], kind="stable")
    return order[:: len(order) // max_count + 1]
