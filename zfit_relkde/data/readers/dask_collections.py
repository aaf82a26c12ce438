"""Dask collections. Each partition goes through the ordinary input path, and the results are summed."""

from __future__ import annotations

import functools
import itertools
import operator
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np

from ..column_plan import ColumnPlan
from ..sources import ColumnDefinitions, WithColumns, unwrap_source

type _Partition = tuple[Any, ColumnDefinitions]
"""A delayed source, and the definitions of its derived columns."""

type _RowCounts = tuple[int, ...] | None
"""The number of rows in each partition, or None if those are unknown."""

_REDUCTION_FAN_IN = 4


def is_dask_source(source: Any) -> bool:
    """Return whether `source` is a dask collection, a dict that holds one, or a list that starts with either."""
    source, _ = unwrap_source(source)
    if isinstance(source, list | tuple):
        return bool(source) and is_dask_source(source[0])
    if isinstance(source, dict):
        return any(map(_is_collection, source.values()))
    return _is_collection(source)


def reduce_partitions[T](
    source: Any, names: Sequence[str], weights: Mapping[str, Any], summarize: Callable[[Any, Any], T]
) -> T:
    """Return the sum of `summarize(partition, partition_weights)`, computed by dask's current scheduler or cluster.

    `weights` and `partition_weights` are by argument name. Only the stored columns that `names` depend on are loaded.
    """
    import dask

    partitions, row_counts = _split_source(source, names, [])
    partition_weights = {key: _split_weights(value, key, row_counts, len(partitions)) for key, value in weights.items()}
    delayed_summarize = dask.delayed(functools.partial(_summarize_with_columns, summarize), name="summarize")
    results = [
        delayed_summarize(partition, definitions, {key: parts[index] for key, parts in partition_weights.items()})
        for index, (partition, definitions) in enumerate(partitions)
    ]
    while len(results) > 1:
        batches = itertools.batched(results, _REDUCTION_FAN_IN, strict=False)
        results = [dask.delayed(functools.reduce)(operator.add, list(batch)) for batch in batches]
    return results[0].compute()


def _is_collection(value: Any) -> bool:
    return hasattr(type(value), "__dask_graph__")


def _summarize_with_columns[T](
    summarize: Callable[[Any, Any], T], partition: Any, definitions: ColumnDefinitions, weights: Any
) -> T:
    for name, formula in definitions:
        partition = WithColumns(partition, {name: formula})
    return summarize(partition, weights)


def _split_source(
    source: Any, names: Sequence[str], outer_definitions: ColumnDefinitions
) -> tuple[list[_Partition], _RowCounts]:
    """Return the partitions of `source`, restricted to the columns that `names` depend on, and their row counts."""
    import dask.array

    source, inner_definitions = unwrap_source(source)
    definitions = [*inner_definitions, *outer_definitions]
    if isinstance(source, list | tuple):
        return _split_sources(source, names, definitions), None

    def get_required_columns(stored_names: Any) -> list[str]:
        return ColumnPlan.from_names(names, definitions, stored_names, "The sample").stored_names

    if isinstance(source, dask.array.Array):
        delayed_sources = list(source.rechunk(_get_unsplit_row_chunks(source)).to_delayed().ravel())
        row_counts = source.chunks[0]
    elif isinstance(source, Mapping):
        delayed_sources, row_counts = _split_columns({name: source[name] for name in get_required_columns(source)})
    else:
        stored_names = list(getattr(source, "fields", None) or getattr(source, "columns", []))
        table = source[get_required_columns(stored_names)] if stored_names else source
        delayed_sources = list(table.to_delayed())
        row_counts = None
    return [(delayed_source, definitions) for delayed_source in delayed_sources], row_counts


def _split_sources(sources: Sequence[Any], names: Sequence[str], definitions: ColumnDefinitions) -> list[_Partition]:
    """Return the partitions of all `sources`. One that is not a dask source is a single partition."""
    partitions: list[_Partition] = []
    for source in sources:
        if is_dask_source(source):
            source_partitions, _ = _split_source(source, names, definitions)
            partitions.extend(source_partitions)
        else:
            partitions.append((source, definitions))
    return partitions


def _split_columns(columns: Mapping[str, Any]) -> tuple[list[Any], _RowCounts]:
    """Return one dict of delayed columns for each partition of the separate `columns`, and the row counts."""
    import dask.array

    is_series = [_is_collection(column) and not isinstance(column, dask.array.Array) for column in columns.values()]
    if any(is_series):
        if not all(is_series) or len({column.npartitions for column in columns.values()}) > 1:
            raise ValueError(f"The dask columns {list(columns)} must have the same partitions. Put them in one table.")
        delayed_columns = [column.to_delayed() for column in columns.values()]
        row_counts = None
    else:
        delayed_columns, row_counts = _split_arrays(columns)
    partitions = [dict(zip(columns, values, strict=True)) for values in zip(*delayed_columns, strict=True)]
    return partitions, row_counts


def _split_arrays(columns: Mapping[str, Any]) -> tuple[list[Any], tuple[int, ...]]:
    """Return the delayed partitions of each array in `columns`, all split like the finest one, and the row counts."""
    import dask.array

    arrays = [dask.array.asarray(column) for column in columns.values()]
    arrays = [array.compute_chunk_sizes() if np.isnan(array.shape[0]) else array for array in arrays]
    lengths = {name: array.shape[0] for name, array in zip(columns, arrays, strict=True)}
    if len(set(lengths.values())) > 1:
        raise ValueError(f"The sample's columns differ in length: {lengths}.")
    row_counts = max((array.chunks[0] for array in arrays), key=len)
    aligned_arrays = [array.rechunk({0: row_counts} | _get_unsplit_row_chunks(array)) for array in arrays]
    return [array.to_delayed().ravel() for array in aligned_arrays], row_counts


def _get_unsplit_row_chunks(array: Any) -> dict[int, Any]:
    """Return the argument of `array.rechunk` that gives every axis but the first a single chunk."""
    return dict.fromkeys(range(1, array.ndim), -1)


def _split_weights(weights: Any, name: str, row_counts: _RowCounts, partition_count: int) -> list[Any]:
    """Return `weights`, the argument `name`, for each partition."""
    import dask.array

    if isinstance(weights, str | None):
        return [weights] * partition_count
    if row_counts is not None:
        weights = dask.array.asarray(weights)
        if weights.shape != (sum(row_counts),):
            raise ValueError(f"`{name}` has shape {weights.shape}, but the sample has {sum(row_counts)} events.")
        return list(weights.rechunk((row_counts,)).to_delayed())
    if getattr(weights, "npartitions", None) != partition_count:
        raise ValueError(f"For a dask table, `{name}` must name a column, or be a dask column with its partitions.")
    return list(weights.to_delayed())
