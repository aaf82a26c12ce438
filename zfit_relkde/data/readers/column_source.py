"""The common interface of all tabular sources, and its adapters for data in memory."""

from __future__ import annotations

import difflib
from collections.abc import Callable, Collection, Hashable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from ...utils.lazy_imports import is_instance
from .columns import get_pandas_index

_MAX_LISTED_NAMES = 12


@dataclass(frozen=True)
class ColumnSource:
    """A table whose columns are read on demand.

    Attributes:
        column_names: The names of all stored columns.
        read_blocks: A function from some column names to an iterator over blocks of rows of those columns.
        origin: A description of the file for error messages, or None for data in memory.
        storage_ids: The identities of the files or trees that it reads, by which duplicates are detected.
    """

    column_names: Collection[Any]
    read_blocks: Callable[[Sequence[str]], Iterator[Mapping[str, Any]]]
    origin: str | None = None
    storage_ids: Collection[Hashable] = ()


def wrap_named_columns(source: Any) -> ColumnSource | None:
    """Return the adapter for an in-memory `source` with named columns, or None for any other object."""
    if is_instance(source, "zfit", "Data"):
        source = dict(zip(source.obs, np.asarray(source.value()).T, strict=True))
    if isinstance(source, Mapping) or is_instance(source, "pandas", "DataFrame"):
        return _wrap_subscriptable(source, list(source))
    if is_instance(source, "awkward", "Array"):
        return _wrap_subscriptable(source, source.fields) if source.fields else None
    field_names = getattr(getattr(source, "dtype", None), "names", None)
    if field_names:
        return _wrap_subscriptable(source, field_names)
    if is_instance(source, "pyarrow", "RecordBatch"):
        return _wrap_subscriptable(source, source.schema.names)
    if isinstance(source, np.ndarray | list | tuple):
        return None
    return _wrap_data_frame(source)


def wrap_array(source: Any, obs: Sequence[str]) -> ColumnSource:
    """Return the adapter for an array-like `source` of shape (events, len(obs)), or (events,) for one variable."""
    if not obs:
        raise TypeError("A plain array has no column names; give a dict, a DataFrame or a zfit.Data.")
    if get_pandas_index(source) is not None and len(obs) == 1:
        return _wrap_subscriptable({obs[0]: source}, obs)  # a Series keeps its index, to align the weights
    try:
        array = source.to_numpy() if is_instance(source, "awkward", "Array") else np.asanyarray(source)
    except ValueError:
        raise ValueError("The sample is jagged: it must hold one number for each event and variable.") from None
    if array.ndim == 0:
        raise TypeError(
            f"Cannot read events from a {type(source).__name__}. Give an array, a dict of columns, a DataFrame, "
            "a zfit.Data, a histogram, an uproot tree, 'file.root:tree', 'file.parquet', or an iterable of these."
        )
    if array.dtype.names:
        return _wrap_subscriptable(array, array.dtype.names)
    if array.ndim == 1 and (len(obs) == 1 or not len(array)):
        return _wrap_subscriptable(dict.fromkeys(obs, array), obs)
    if array.ndim != 2 or array.shape[1] != len(obs):
        raise ValueError(
            f"The sample has shape {array.shape}, but the variables {tuple(obs)} need (events, {len(obs)})."
        )
    return _wrap_subscriptable(dict(zip(obs, array.T, strict=True)), obs)


def _wrap_subscriptable(source: Any, column_names: Sequence[Any]) -> ColumnSource:
    """Return the adapter that reads `source[name]`, with all rows in one block."""

    def read_blocks(names: Sequence[str]) -> Iterator[Mapping[str, Any]]:
        yield {name: source[name] for name in names}

    return ColumnSource(column_names, read_blocks)


def _wrap_data_frame(source: Any) -> ColumnSource | None:
    """Return the adapter for an eager or lazy data frame that Narwhals supports, or None for any other object."""
    import narwhals as nw

    frame = nw.from_native(source, pass_through=True)
    if isinstance(frame, nw.DataFrame):
        return _wrap_subscriptable(frame, frame.columns)
    if not isinstance(frame, nw.LazyFrame):
        return None

    def read_blocks(names: Sequence[str]) -> Iterator[Mapping[str, Any]]:
        yield frame.select(*names).collect().to_dict()

    return ColumnSource(frame.collect_schema().names(), read_blocks)


def format_name_suggestions(name: str, available_names: Collection[Any]) -> str:
    """Return a sentence that lists the `available_names` similar to `name` or, if there are none, the first few."""
    candidates = [str(candidate) for candidate in available_names]
    similar_names = [candidate for candidate in candidates if candidate.lower().rpartition(".")[2] == name.lower()]
    if not similar_names:
        similar_names = difflib.get_close_matches(name, candidates)
    if similar_names:
        return f"Similar names: {similar_names}."
    suffix = " and more" if len(candidates) > _MAX_LISTED_NAMES else ""
    return f"It has {candidates[:_MAX_LISTED_NAMES]}{suffix}."
