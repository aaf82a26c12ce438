"""Locating the discontinuities of piecewise constant functions, along many lines at once."""

from __future__ import annotations

from collections.abc import Callable

import numpy as np

_SUBDIVISIONS_PER_REFINEMENT = 16
_REFINEMENT_COUNT = 9
_MAX_BRACKETS_PER_LINE = 64
_RELATIVE_INSET = 1e-9  # a region often degenerates to a point exactly at the end of its range

type LabelFunction = Callable[[np.ndarray, np.ndarray], np.ndarray]
"""Maps line indices and positions, both of shape (points,), to labels that are piecewise constant along each line."""


def find_discontinuities(
    label: LabelFunction, line_count: int, lower: float, upper: float, scan_steps: int
) -> np.ndarray:
    """Return the x in (`lower`, `upper`) at which `label(line, x)` changes, as one NaN-padded row per line.

    A scan of `scan_steps` intervals brackets the changes, and repeated subdivision refines them. Changes that cancel
    within one interval of the scan are missed.
    """
    inset = _RELATIVE_INSET * (upper - lower)
    bracket_lines = np.arange(line_count)
    bracket_starts = np.full(line_count, lower + inset)
    bracket_width = upper - lower - 2 * inset
    for step_count in (scan_steps, *[_SUBDIVISIONS_PER_REFINEMENT] * _REFINEMENT_COUNT):
        bracket_width /= step_count
        x = bracket_starts[:, None] + bracket_width * np.arange(step_count + 1)
        labels = label(np.repeat(bracket_lines, step_count + 1), x.ravel()).reshape(x.shape)
        bracket_indices, step_indices = np.nonzero(labels[:, 1:] != labels[:, :-1])
        # Round-off can make a label alternate near a discontinuity. The current brackets are then accurate enough.
        if step_count != scan_steps and len(bracket_indices) > _MAX_BRACKETS_PER_LINE * line_count:
            bracket_width *= step_count
            break
        bracket_lines = bracket_lines[bracket_indices]
        bracket_starts = x[bracket_indices, step_indices]
        if not len(bracket_lines):
            return np.empty((line_count, 0))
    index_in_line = np.arange(len(bracket_lines)) - np.searchsorted(bracket_lines, bracket_lines)
    positions = np.full((line_count, index_in_line.max() + 1), np.nan)
    positions[bracket_lines, index_in_line] = bracket_starts + bracket_width / 2
    return positions
