"""Renaming the variables of regions and of the values that they consist of."""

from __future__ import annotations

import dataclasses
import re
from collections.abc import Mapping
from dataclasses import replace
from typing import Any, cast

from ..formula import Formula
from ..numerics.grid import Axis
from .constraints import SlicedConstraint


def rename_variables[T](value: T, new_names: Mapping[str, str]) -> T:
    """Return `value`, a region or any part of one, with its variables renamed. `new_names` is keyed by old name."""
    if isinstance(value, Formula):
        return cast(T, _rename_in_formula(value, new_names))
    if isinstance(value, Axis):
        return replace(value, name=new_names.get(value.name, value.name))
    if isinstance(value, tuple):
        return cast(T, tuple(rename_variables(item, new_names) for item in value))
    if dataclasses.is_dataclass(value) and not isinstance(value, type):
        return _rename_in_dataclass(value, new_names)
    return value


def _rename_in_formula(formula: Formula, new_names: Mapping[str, str]) -> Formula:
    alternatives = "|".join(map(re.escape, sorted(new_names, key=len, reverse=True)))
    # The lookarounds exclude parts of longer or dotted names, and function calls.
    pattern = rf"(?<![\w.])({alternatives})(?![\w.(])"
    return Formula(re.sub(pattern, lambda match: new_names[match[1]], formula.text))


def _rename_in_dataclass(instance: Any, new_names: Mapping[str, str]) -> Any:
    fields = {
        field.name: rename_variables(getattr(instance, field.name), new_names) for field in dataclasses.fields(instance)
    }
    if "obs" in fields:
        fields["obs"] = tuple(new_names.get(name, name) for name in fields["obs"])
    if isinstance(instance, SlicedConstraint):
        fields["values"] = tuple((new_names.get(name, name), value) for name, value in instance.values)
    return replace(instance, **fields)


def rename_keys[T](columns: Mapping[str, T], new_names: Mapping[str, str]) -> dict[str, T]:
    """Return `columns` with each key that occurs in `new_names` replaced by its new name."""
    return {new_names.get(name, name): column for name, column in columns.items()}
