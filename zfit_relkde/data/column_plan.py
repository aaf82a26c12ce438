"""Resolution of requested names into the stored columns to read and the formulas to evaluate."""

from __future__ import annotations

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from ..formula import Formula
from .readers.column_source import format_name_suggestions
from .readers.columns import as_column, require_flat_column
from .sources import ColumnDefinitions, SquareDalitzColumn

_MAX_QUOTED_LENGTH = 200


@dataclass(frozen=True)
class ColumnPlan:
    """The steps that compute some requested columns from those that a source stores.

    Attributes:
        paths: For each input name, the name of a stored column followed by the names of nested fields.
        formulas: The columns to compute from the inputs, in order of evaluation.
    """

    paths: Mapping[str, tuple[str, ...]]
    formulas: ColumnDefinitions

    @classmethod
    def from_names(
        cls, names: Sequence[str], definitions: ColumnDefinitions, stored_names: Collection[Any], origin: str
    ) -> ColumnPlan:
        """Return the plan for `names`, each of which is stored, is among the `definitions`, or is itself a formula.

        Raises:
            ValueError: If an input is missing. The message starts with `origin`.
        """
        definitions = _drop_unusable_square_columns(definitions, stored_names)
        known_names = {*stored_names, *(name for name, _ in definitions)}
        inline_formulas = [
            (name, _parse_inline_formula(name, origin))
            for name in names
            if name not in known_names and not _is_dotted_identifier(name)
        ]
        input_names, formulas = _resolve_dependencies(names, [*definitions, *inline_formulas], stored_names)
        paths = {}
        for name in input_names:
            path = _find_field_path(name, stored_names)
            if path is None:
                hint = format_name_suggestions(name, sorted(known_names, key=str))
                raise ValueError(f"{origin} has no column {name!r}. {hint}")
            paths[name] = path
        return cls(paths, formulas)

    @property
    def stored_names(self) -> list[str]:
        """The unique names of the columns to read."""
        return list(dict.fromkeys(path[0] for path in self.paths.values()))

    def extract_inputs(self, stored_columns: Mapping[str, Any]) -> dict[str, Any]:
        """Return the inputs named in `paths` from `stored_columns`, as NumPy or awkward arrays of equal length."""
        inputs = {name: _extract_field(stored_columns, name, path) for name, path in self.paths.items()}
        lengths = {name: len(column) for name, column in inputs.items()}
        if len(set(lengths.values())) > 1:
            raise ValueError(f"The sample's columns differ in length: {lengths}.")
        return inputs

    def evaluate_formulas(self, columns: dict[str, Any]) -> dict[str, Any]:
        """Add the result of each of the `formulas` to the input `columns`, in place, and return them."""
        row_count = len(next(iter(columns.values())))
        for name, formula in self.formulas:
            columns[name] = np.broadcast_to(formula.evaluate_exact(columns), row_count)
        return columns


def _drop_unusable_square_columns(definitions: ColumnDefinitions, stored_names: Collection[Any]) -> ColumnDefinitions:
    """Return `definitions` without the square Dalitz variables that exist already or whose inputs are missing."""
    known_names = set(stored_names)
    known_names.update(name for name, formula in definitions if not isinstance(formula, SquareDalitzColumn))
    return [
        (name, formula)
        for name, formula in definitions
        if not isinstance(formula, SquareDalitzColumn)
        or (name not in known_names and known_names.issuperset(formula.get_variables(known_names)))
    ]


def _is_dotted_identifier(name: str) -> bool:
    return all(component.isidentifier() for component in name.split("."))


def _parse_inline_formula(name: str, origin: str) -> Formula:
    try:
        return Formula(name)
    except ValueError as error:
        raise ValueError(
            f"{origin} has no column {name[:_MAX_QUOTED_LENGTH]!r}, and that is no formula either. {error}"
        ) from None


def _resolve_dependencies(
    names: Sequence[str], definitions: ColumnDefinitions, stored_names: Collection[Any]
) -> tuple[list[str], ColumnDefinitions]:
    """Return the input names and the subset of `definitions` that are needed to compute `names`.

    A definition refers only to earlier ones, and may shadow a name that it uses, so they are resolved in reverse.
    """
    required_names = dict.fromkeys(names)  # an ordered set
    required_definitions = []
    for index, (name, formula) in reversed(list(enumerate(definitions))):
        if name not in required_names:
            continue
        del required_names[name]
        visible_names = {*stored_names, *(earlier_name for earlier_name, _ in definitions[:index])}
        required_names |= dict.fromkeys(formula.get_variables(visible_names))
        required_definitions.append((name, formula))
    return list(required_names), required_definitions[::-1]


def _find_field_path(name: str, stored_names: Collection[Any]) -> tuple[str, ...] | None:
    """Return the longest stored prefix of the dotted `name`, followed by its other components, or None.

    For example, "B.M" gives ("B.M",) if that is stored, and else ("B", "M").
    """
    components = name.split(".")
    for length in range(len(components), 0, -1):
        prefix = ".".join(components[:length])
        if prefix in stored_names:
            return (prefix, *components[length:])
    return None


def _extract_field(stored_columns: Mapping[str, Any], name: str, path: tuple[str, ...]) -> Any:
    """Return the input `name`, which is at `path` in `stored_columns`. It may be jagged, but may not hold records."""
    stored_name, *fields = path
    column = as_column(stored_columns[stored_name], f"The column {stored_name!r}")
    for field in fields:
        available_fields = getattr(column, "fields", [])
        if field not in available_fields:
            raise ValueError(f"There is no column {name!r}: the fields of {stored_name!r} are {available_fields}.")
        column = column[field]
    description = f"The column {name!r}"
    column = as_column(column, description)
    if getattr(column, "fields", None):
        require_flat_column(column, description)
    return column
