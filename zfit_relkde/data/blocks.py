"""Reading of named columns and formulas from any source, in blocks of float64 values."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

import numpy as np

from ..geometry.region import Region
from ..numerics.arrays import Columns
from ..utils.lazy_imports import is_instance, is_tensor, tf
from .chunks import CHUNK_SIZE
from .column_plan import ColumnPlan
from .readers.columns import as_float64, as_identifiers, get_pandas_index
from .sources import add_square_dalitz_columns, iter_column_sources

type BoundaryValues = Mapping[str, Sequence[float]]
"""The limits of ranges and vetoes, by variable name."""


@dataclass(frozen=True)
class Block:
    """At most `CHUNK_SIZE` consecutive rows of a source.

    Attributes:
        columns: The float64 values, by column name or formula.
        identifiers: The result of `as_identifiers` for the requested column, or None.
        index: The pandas index of the rows, or None.
        origin: A description of the file for error messages, or None for data in memory.
    """

    columns: dict[str, np.ndarray]
    identifiers: np.ndarray | None
    index: Any
    origin: str | None


@contextmanager
def label_errors(origin: str | None) -> Iterator[None]:
    """Prefix the message of any ValueError with `origin`, to identify one file among many."""
    try:
        yield
    except ValueError as error:
        if origin is None:
            raise
        raise ValueError(f"{origin}: {error}") from None


def iter_blocks(
    source: Any,
    obs: Sequence[str],
    names: Sequence[str],
    boundary_values: BoundaryValues,
    identifier_name: str | None = None,
) -> Iterator[Block]:
    """Yield the columns or formulas `names` of `source`, in blocks.

    `obs` names the columns of a plain array. Values of lower precision are snapped to `boundary_values`.
    `identifier_name` is the one of `names` whose values must stay distinct.
    """
    for column_source, definitions in iter_column_sources(source, obs):
        origin = column_source.origin
        plan = ColumnPlan.from_names(names, definitions, column_source.column_names, origin or "The sample")
        for stored_columns in column_source.read_blocks(plan.stored_names):
            with label_errors(origin):
                index = _get_common_index(stored_columns)
                inputs = plan.extract_inputs(stored_columns)
            row_count = len(next(iter(inputs.values()), ()))
            for start in range(0, row_count, CHUNK_SIZE):
                rows = slice(start, start + CHUNK_SIZE)
                with label_errors(origin):
                    values = plan.evaluate_formulas({name: column[rows] for name, column in inputs.items()})
                    columns = {
                        name: as_float64(values[name], f"The column {name!r}", boundary_values.get(name, ()))
                        for name in names
                    }
                    identifiers = None
                    if identifier_name is not None:
                        identifiers = as_identifiers(values[identifier_name], f"The column {identifier_name!r}")
                yield Block(columns, identifiers, None if index is None else index[rows], origin)


def _get_common_index(columns: Mapping[str, Any]) -> Any:
    """Return the pandas index that the `columns` share, or None if none has one."""
    indices = {name: index for name, column in columns.items() if (index := get_pandas_index(column)) is not None}
    if not indices:
        return None
    first_index = next(iter(indices.values()))
    # Different lengths get a more specific error later.
    if any(len(index) == len(first_index) and not index.equals(first_index) for index in indices.values()):
        raise ValueError(
            f"The columns {list(indices)} have different indices. Join them in a DataFrame to match rows by index, or "
            "use .to_numpy() to match them by position."
        )
    return first_index


def extract_columns(points: Any, region: Region) -> Columns:
    """Return the columns of the variables of `region` from `points`, which is any source. Tensors stay tensors."""
    obs = region.obs
    if is_instance(points, "zfit", "Data") and not tf.executing_eagerly():
        points = points.value(obs)
    if is_tensor(points):
        matrix = tf.cast(points[:, None] if len(points.shape) == 1 else points, tf.float64)
        return dict(zip(obs, tf.unstack(matrix, len(obs), axis=1), strict=True))
    source = add_square_dalitz_columns(points, region)
    blocks = list(iter_blocks(source, obs, obs, region.boundary_values))
    # The empty list covers a source without rows.
    return {name: np.concatenate([[], *(block.columns[name] for block in blocks)], dtype=np.float64) for name in obs}
