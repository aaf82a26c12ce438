"""Dispatch on the type of a user's sample, which yields one `ColumnSource` for each file or table in it."""

from __future__ import annotations

import os
from collections.abc import Collection, Hashable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import numpy as np

from ..formula import Formula
from ..geometry.region import Region
from ..geometry.square_map import SquareMap
from ..utils.lazy_imports import is_instance
from .readers.column_source import ColumnSource, wrap_array, wrap_named_columns
from .readers.columns import as_float64, get_pandas_index
from .readers.histograms import is_histogram
from .readers.parquet import is_parquet, iter_parquet_sources, wrap_arrow_dataset
from .readers.root_files import is_uproot_source, iter_root_sources, wrap_tree

if TYPE_CHECKING:
    from ..annotations import Sample

type ColumnDefinitions = Sequence[tuple[str, Formula | SquareDalitzColumn]]
"""The names and formulas of derived columns, in order of evaluation."""


@dataclass(frozen=True, eq=False)
class WithColumns:
    """A `source` with derived columns, as returned by `with_columns`."""

    source: Any
    formulas: Mapping[str, Formula | SquareDalitzColumn]


def with_columns(source: Sample, formulas: Mapping[str, str] | None = None, /, **more: str) -> WithColumns:
    """Add derived columns to a source, as formulas in ROOT's syntax. They are computed while the source is read.

    Args:
        source: Any source that `PhaseSpace.data` accepts.
        formulas, more: The formulas, by the name of the new column. A formula may use earlier ones, and may
            redefine a column that it uses.

    Returns:
        A source, which is read only when it is used.

    Examples:
        >>> line.data(rk.with_columns({"M": [500.0]}, x="(M / 1000)^2")).to_numpy().tolist()
        [[0.25]]
    """
    expressions = {**(formulas or {}), **more}
    return WithColumns(source, {name: Formula(expression) for name, expression in expressions.items()})


@dataclass(frozen=True)
class SquareDalitzColumn:
    """The square Dalitz variable `name` as a column derived from the Dalitz variables. It duck-types `Formula`."""

    square_map: SquareMap
    name: str

    def get_variables(self, known_names: Collection[object]) -> tuple[str, ...]:
        return self.square_map.plot.obs

    def evaluate_exact(self, values: Mapping[str, Any]) -> np.ndarray:
        """Return the variable at `values`. Forbidden events get -1, which is out of range, and missing ones NaN."""
        columns = {name: as_float64(values[name], f"The column {name!r}") for name in self.square_map.plot.obs}
        result = self.square_map.from_dalitz(columns)[self.name]
        is_forbidden = np.isnan(result) & ~np.isnan(sum(columns.values()))
        return np.where(is_forbidden, -1.0, result)


def add_square_dalitz_columns(source: Any, region: Region) -> Any:
    """Return `source` with definitions of the square Dalitz variables of `region`, used only if it lacks them."""
    definitions = {
        name: SquareDalitzColumn(square_map, name)
        for square_map in region.get_traits(SquareMap)
        for name in square_map.obs
    }
    return WithColumns(source, definitions) if definitions and not is_histogram(source) else source


def unwrap_source(source: Any) -> tuple[Any, ColumnDefinitions]:
    """Return the source inside any nested `WithColumns`, and their definitions, innermost first."""
    if not isinstance(source, WithColumns):
        return source, []
    inner_source, inner_definitions = unwrap_source(source.source)
    return inner_source, [*inner_definitions, *source.formulas.items()]


def get_embedded_weights(source: Any) -> np.ndarray | None:
    """Return the weights of `source` if it is a weighted `zfit.Data`, and else None."""
    source, _ = unwrap_source(source)
    return np.asarray(source.weights) if is_instance(source, "zfit", "Data") and source.has_weights else None


def get_column_names(source: Any) -> list[Any]:
    """Return the names of the stored and the derived columns of `source`. A plain array raises TypeError."""
    column_source, definitions = next(iter_column_sources(source, ()))
    return [*column_source.column_names, *(name for name, _ in definitions)]


def iter_column_sources(source: Any, obs: Sequence[str]) -> Iterator[tuple[ColumnSource, ColumnDefinitions]]:
    """Yield each file or table in `source`, with the definitions of its derived columns.

    `obs` names the columns of a plain array.

    Raises:
        ValueError: If a file occurs twice with the same definitions.
    """
    visited_keys: set[Hashable] = set()
    for column_source, definitions in _walk_sources(source, obs):
        # With other definitions, as for each of two particles, the rows of a file are other events.
        keys = {(storage_id, tuple(definitions)) for storage_id in column_source.storage_ids}
        if not visited_keys.isdisjoint(keys):
            raise ValueError(
                f"{column_source.origin} occurs twice in the sample, so its events would count twice. Remove the path, "
                "pattern or link that repeats it."
            )
        visited_keys |= keys
        yield column_source, definitions


def _walk_sources(source: Any, obs: Sequence[str]) -> Iterator[tuple[ColumnSource, ColumnDefinitions]]:
    source, definitions = unwrap_source(source)
    if _is_tree_mapping(source):
        source = [f"{os.fspath(path)}:{tree_name}" for path, tree_name in source.items()]
    column_sources = _open_leaf_source(source, obs)
    if column_sources is not None:
        for column_source in column_sources:
            yield column_source, definitions
        return
    for element in source:
        if get_embedded_weights(element) is not None:
            raise ValueError(
                "A chunk is a weighted zfit.Data. Give chunks with a column of weights, and pass its name as `weights`."
            )
        for column_source, element_definitions in _walk_sources(element, obs):
            yield column_source, [*element_definitions, *definitions]


def _is_tree_mapping(source: Any) -> bool:
    """Return whether `source` maps file patterns to tree names, as in uproot."""
    if not isinstance(source, Mapping) or not source or is_uproot_source(source):
        return False
    return all(isinstance(tree_name, str) for tree_name in source.values())


def _open_leaf_source(source: Any, obs: Sequence[str]) -> Iterable[ColumnSource] | None:
    """Return the files or the table that `source` denotes, or None if it is an iterable of other sources."""
    if isinstance(source, str | os.PathLike):
        location = os.fspath(source)
        return iter_parquet_sources(location) if is_parquet(location) else iter_root_sources(location)
    if is_uproot_source(source):
        return [wrap_tree(source)]
    if is_instance(source, "pyarrow.dataset", "Dataset"):
        return [wrap_arrow_dataset(source, "The dataset")]
    column_source = wrap_named_columns(source)
    if column_source is not None:
        return [column_source]
    return [wrap_array(source, obs)] if _is_plain_array(source, obs) else None


def _is_plain_array(source: Any, obs: Sequence[str]) -> bool:
    """Return whether `source` is for `wrap_array`, which also reports objects of unsupported types."""
    if isinstance(source, list | tuple):
        return not source or _is_single_event(source[0], obs)
    return isinstance(source, Sequence) or hasattr(source, "__array__") or not isinstance(source, Iterable)


def _is_single_event(element: Any, obs: Sequence[str]) -> bool:
    """Return whether the list `element` is one event, as opposed to a source of events."""
    if isinstance(element, str | os.PathLike | WithColumns) or is_uproot_source(element):
        return False
    if wrap_named_columns(element) is not None:
        return False
    is_pandas = get_pandas_index(element) is not None
    if isinstance(element, np.ndarray) or is_pandas or is_instance(element, "awkward", "Array"):
        return element.ndim == 0 or (element.ndim == 1 and len(obs) > 1)
    return True
