"""The refinement of bin integrals, shared between a model and its replicas."""

from __future__ import annotations

from collections.abc import Callable

import numpy as np

from ..pdfs.overrides import get_template_overrides


class RefinementLevel:
    """The lowest level of an approximation that has been accurate for all nominal models so far."""

    def __init__(self) -> None:
        self._level = 0

    def compute_converged(
        self, compute: Callable[[int], np.ndarray], tolerance: float, can_refine: Callable[[int], bool]
    ) -> tuple[np.ndarray, float]:
        """Return `compute(level)` at a level whose relative error is below `tolerance` if possible, and that error.

        The error is the summed deviation from the previous level, so `compute` must accept the level -1. A replica
        takes the level of its nominal model unchecked, so that most of the error cancels in their difference.
        """
        result = compute(self._level)
        if get_template_overrides():
            return result, 0.0
        coarser_result = compute(self._level - 1)
        while True:
            error = float(np.abs(result - coarser_result).sum() / (np.abs(result).sum() + np.finfo(float).tiny))
            if not error > tolerance or not can_refine(self._level):
                return result, error
            self._level += 1
            coarser_result, result = result, compute(self._level)
