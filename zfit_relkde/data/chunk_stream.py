"""The single input path: from any source, with its weights, groups and cut, to validated chunks."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any

import numpy as np

from ..formula import Formula
from ..utils.progress import create_progress_bar
from .blocks import BoundaryValues, iter_blocks, label_errors
from .chunks import Chunk
from .external_column import ExternalColumn
from .readers.columns import as_identifiers
from .sources import get_embedded_weights


def validate_cut(cut: str | None) -> str | None:
    """Return `cut` in parentheses, after checking its syntax. A blank cut gives None, as in ROOT."""
    if cut is None:
        return None
    if not isinstance(cut, str):
        raise TypeError(f"`cut` must be a formula such as 'pt > 1 && eta < 4', not a {type(cut).__name__}.")
    cut = cut.strip()
    if not cut:
        return None
    Formula(cut)  # raises on a syntax error
    return f"({cut})"  # a bare constant such as kTRUE would be taken for a column name


def get_required_names(obs: Sequence[str], weights: Mapping[str, Any], cut: str | None, groups: Any) -> list[str]:
    """Return the unique column names and formulas among the arguments. Arrays and None are skipped."""
    extra_names = [name for name in (*weights.values(), validate_cut(cut), groups) if isinstance(name, str)]
    return list(dict.fromkeys([*obs, *extra_names]))


def read_chunks(
    source: Any,
    obs: Sequence[str],
    weights: Mapping[str, Any],
    cut: str | None,
    groups: Any,
    boundary_values: BoundaryValues,
    select_events: Callable[[Chunk], Chunk],
) -> Iterator[Chunk]:
    """Yield `select_events(chunk)` for the chunks of the events of `source` that pass `cut`.

    `weights` has the nominal ones under the key "weights", followed by any varied ones under their arguments' names.
    They and `groups` are each an array, a column name, a formula or None.
    """
    weights = {**weights, "weights": _resolve_weights(source, weights["weights"])}
    varied_keys = [key for key in weights if key != "weights"]
    names = get_required_names(obs, weights, cut, groups)
    cut_name = validate_cut(cut)
    external_columns = {
        key: ExternalColumn(value, key) for key, value in weights.items() if not isinstance(value, str | None)
    }
    if not isinstance(groups, str | None):
        external_columns["groups"] = ExternalColumn(groups, "groups", as_identifiers)
    group_name = groups if isinstance(groups, str) else None

    with create_progress_bar("Reading", unit=" events", unit_scale=True) as progress_bar:
        for block in iter_blocks(source, obs, names, boundary_values, group_name):
            points = np.array([block.columns[name] for name in obs])
            row_count = points.shape[1]
            progress_bar.update(row_count)
            extra_columns = {key: column.read_next(row_count, block.index) for key, column in external_columns.items()}
            if any(column is None for column in extra_columns.values()):
                continue  # too short: the remaining rows are only counted, for the error message
            extra_columns |= {key: block.columns[value] for key, value in weights.items() if isinstance(value, str)}
            chunk = Chunk(
                points,
                np.array(extra_columns["weights"]) if "weights" in extra_columns else None,
                groups=extra_columns.get("groups", block.identifiers),
                varied_weights=np.array([extra_columns[key] for key in varied_keys]) if varied_keys else None,
            )
            with label_errors(block.origin):
                if cut_name is not None:
                    chunk = chunk.filter_rows(np.abs(block.columns[cut_name]) > 0)  # NaN fails the cut
                _require_finite(chunk, obs, varied_keys)
                chunk = select_events(chunk)
            yield chunk
    for column in external_columns.values():
        column.require_matching_length()


def _resolve_weights(source: Any, weights: Any) -> Any:
    """Return the weights embedded in `source`, or else `weights`."""
    embedded_weights = get_embedded_weights(source)
    if embedded_weights is None:
        return weights
    if weights is not None:
        raise ValueError("The weights are given twice: the zfit.Data is already weighted. Omit `weights`.")
    return embedded_weights


def _require_finite(chunk: Chunk, obs: Sequence[str], varied_keys: Sequence[str]) -> None:
    description = "NaN or infinite values, or missing (masked) ones. Remove those events, or add a `cut`."
    for name, column in zip(obs, chunk.points, strict=True):
        if not np.isfinite(column).all():
            raise ValueError(f"The column {name!r} holds {description}")
    columns = {"weights": chunk.weights, "groups": chunk.groups}
    if chunk.varied_weights is not None:
        columns |= {f"weights `{key}`": row for key, row in zip(varied_keys, chunk.varied_weights, strict=True)}
    for name, column in columns.items():
        if column is not None and not np.isfinite(column).all():
            raise ValueError(f"The {name} hold {description}")
