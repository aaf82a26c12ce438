"""The rounding of a sample's variables, which a model must undergo too before the two are compared in cells."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from ..data.dequantization import estimate_steps_and_slopes
from ..geometry.region import Region
from ..numerics.arrays import Columns, get_first_column

_MIN_STEPS_IN_RANGE = 8
_HALF_STEP = 0.499  # an interval that ends on the boundary is complete


@dataclass(frozen=True, eq=False)
class Rounding:
    """For each rounded variable of a sample in `region`, its distinct values and the step at each of them."""

    region: Region
    lattices: dict[str, tuple[np.ndarray, np.ndarray]]

    @classmethod
    def from_events(cls, region: Region, events: Columns) -> Rounding:
        lattices = {}
        for name, (lower, upper) in region.bounds.items():
            values, counts = np.unique(events[name], return_counts=True)
            if len(values) > 1:
                steps, _ = estimate_steps_and_slopes(values, counts)
                if 0 < np.median(steps) <= (upper - lower) / _MIN_STEPS_IN_RANGE:
                    lattices[name] = (values, steps)
        return cls(region, lattices)

    def round_points(self, columns: Columns) -> tuple[Columns, np.ndarray]:
        """Return the nearest points that the sample can hold, and whether each one's interval lies in the region.

        The content of any other interval depends on whether the events were selected before or after rounding.
        """
        rounded = dict(columns)
        half_steps = {}
        for name, (values, steps) in self.lattices.items():
            nearest = np.searchsorted((values[1:] + values[:-1]) / 2, columns[name])
            origins = values[nearest]
            rounded[name] = origins + np.round((columns[name] - origins) / steps[nearest]) * steps[nearest]
            half_steps[name] = _HALF_STEP * steps[nearest]
        is_complete = np.ones(len(get_first_column(columns)), bool)
        for name, offsets in half_steps.items():
            for sign in (-1, 1):
                is_complete &= self.region.contains(rounded | {name: rounded[name] + sign * offsets})
        return rounded, is_complete
