"""The data of one channel of a loss, as arrays."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from ..numerics.arrays import Columns


@dataclass(frozen=True, eq=False)
class ChannelData:
    """Events with their weights; or, with empty `columns`, the flattened contents and variances of bins."""

    columns: Columns
    weights: np.ndarray
    squared_weights: np.ndarray

    @property
    def is_weighted(self) -> bool:
        return not np.allclose(self.weights, self.squared_weights, rtol=1e-9, atol=0)
