"""Weights or groups that are passed separately from a sample, and their alignment with its rows."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np

from .readers.columns import as_column, as_float64, get_pandas_index


class ExternalColumn:
    """The argument `parameter_name`, aligned by label if it and the sample have a pandas index, else by position."""

    def __init__(
        self, values: Any, parameter_name: str, convert: Callable[[Any, str], np.ndarray] = as_float64
    ) -> None:
        self._parameter_name = parameter_name
        description = f"`{parameter_name}`"
        self._values = convert(as_column(values, description), description)
        self._index = get_pandas_index(values)
        self._is_consumed = np.zeros(0 if self._index is None else len(self._values), bool)
        self._sample_row_count = 0
        self._is_aligned_by_label = False

    def read_next(self, row_count: int, sample_index: Any) -> np.ndarray | None:
        """Return the values for the next `row_count` rows of the sample, or None if too few remain.

        `sample_index` is the pandas index of those rows, or None.
        """
        rows = slice(self._sample_row_count, self._sample_row_count + row_count)
        self._sample_row_count += row_count
        if self._needs_label_lookup(rows, sample_index):
            self._is_aligned_by_label = True
            return self._read_by_label(sample_index)
        self._is_consumed[rows] = True
        return self._values[rows] if self._sample_row_count <= len(self._values) else None

    def require_matching_length(self) -> None:
        """Raise ValueError if the values were aligned by position, and the sample had another number of rows."""
        if not self._is_aligned_by_label and self._sample_row_count != len(self._values):
            raise ValueError(
                f"The length of `{self._parameter_name}` is {len(self._values)}, but the sample has "
                f"{self._sample_row_count} events."
            )

    def _needs_label_lookup(self, rows: slice, sample_index: Any) -> bool:
        if sample_index is None or self._index is None:
            return False
        return self._is_aligned_by_label or not sample_index.equals(self._index[rows])

    def _read_by_label(self, sample_index: Any) -> np.ndarray:
        if self._index.is_unique and sample_index.is_unique:
            positions = self._index.get_indexer(sample_index)  # -1 for a missing label
            if positions.min() >= 0 and not self._is_consumed[positions].any():
                self._is_consumed[positions] = True
                return self._values[positions]
        raise ValueError(
            f"The index of `{self._parameter_name}` differs from the sample's, and has no unique label for each row. "
            f"If they are in the same order, pass {self._parameter_name}.to_numpy()."
        )
