"""Parquet files, directories of them, and Arrow datasets."""

from __future__ import annotations

import os
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from ...utils.lazy_imports import import_optional_module
from .column_source import ColumnSource
from .paths import expand_glob, get_file_id, require_existing_path, wrap_read_errors

_SUFFIXES = (".parquet", ".parq", ".pq")


def is_parquet(path: str) -> bool:
    """Return whether `path` has a Parquet suffix or is a directory."""
    return path.rstrip("/").lower().endswith(_SUFFIXES) or os.path.isdir(path)


def iter_parquet_sources(pattern: str) -> Iterator[ColumnSource]:
    """Yield one source for each file or Hive-partitioned directory that `pattern` matches."""
    for path in expand_glob(pattern):
        require_existing_path(path)
        with wrap_read_errors(f"Cannot read {path!r} as Parquet"):
            arrow_dataset = import_optional_module("pyarrow.dataset", "parquet")
            dataset = arrow_dataset.dataset(path, format="parquet", partitioning="hive")
        yield wrap_arrow_dataset(dataset, f"The file {path!r}")


def wrap_arrow_dataset(dataset: Any, origin: str) -> ColumnSource:
    """Return the adapter for the pyarrow `dataset`, whose error messages start with `origin`."""

    def read_blocks(names: Sequence[str]) -> Iterator[Mapping[str, Any]]:
        with wrap_read_errors(f"{origin} is damaged or truncated"):
            # A short read-ahead bounds the memory.
            for batch in dataset.to_batches(columns=list(names), batch_readahead=2, fragment_readahead=1):
                yield {name: batch[name] for name in names}

    file_ids = [get_file_id(path) for path in getattr(dataset, "files", ())]
    return ColumnSource(dataset.schema.names, read_blocks, origin, file_ids)
