"""Converts immutable values to JSON and arrays, and back. It needs no TensorFlow."""

from __future__ import annotations

import math
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np

from ..utils.lazy_imports import is_tensor
from .archive import Archive
from .schema import MAP_KINDS, VALUE_KINDS, create_value, find_kind


class Encoder:
    """Encodes values as JSON. Each array is listed once in `arrays` and referred to by its index."""

    def __init__(self) -> None:
        self.arrays: list[np.ndarray] = []
        self._references: dict[int, tuple[Any, dict[str, Any]]] = {}

    def encode(self, value: Any) -> Any:
        """Return the JSON form of `value`."""
        if isinstance(value, np.generic) or (is_tensor(value) and not value.shape):
            value = np.asarray(value).item()
        if isinstance(value, float) and not math.isfinite(value):
            return {"kind": "float", "value": str(value)}
        if isinstance(value, bool | int | float | str | None):
            return value
        if isinstance(value, np.ndarray) or is_tensor(value):
            return self._encode_reference(value, "array", self.arrays, np.asarray)
        if kind := find_kind(type(value), VALUE_KINDS):
            attributes = VALUE_KINDS[kind].python_names
            return self._encode_fields(kind, {key: getattr(value, name) for key, name in attributes.items()})
        if isinstance(value, tuple | list):
            return [self.encode(item) for item in value]
        if isinstance(value, Mapping):
            return self._encode_fields("mapping", {"items": list(value.items())})
        raise TypeError(
            f"Cannot store {getattr(value, 'function', value)!r}: it is Python code. Describe the boundary with a "
            "ParametricPhaseSpace whose limits are formula strings, or keep the object with zfit.dill."
        )

    def _encode_fields(self, kind: str, fields: Mapping[str, Any]) -> dict[str, Any]:
        return {"kind": kind, **{key: self.encode(value) for key, value in fields.items()}}

    def _encode_reference(
        self, value: Any, kind: str, entries: list[Any], convert: Callable[[Any], Any]
    ) -> dict[str, Any]:
        """Return a reference to `value`. On first use, `convert(value)` is appended to `entries`."""
        if id(value) not in self._references:
            entries.append(convert(value))
            # Holding the value keeps its id from being reused.
            self._references[id(value)] = value, {"kind": kind, "number": len(entries) - 1}
        return self._references[id(value)][1]


class Decoder:
    """Decodes the output of an `Encoder`. It creates no class outside `allowed_kinds`."""

    allowed_kinds = MAP_KINDS

    def __init__(self, archive: Archive) -> None:
        self._archive = archive

    def decode(self, node: Any) -> Any:
        """Return the value of the JSON `node`. Lists become tuples."""
        if isinstance(node, list):
            return tuple(map(self.decode, node))
        if not isinstance(node, dict):
            return node
        fields = {key: self.decode(field) for key, field in node.items() if key != "kind"}
        return self._create_object(node["kind"], fields)

    def _create_object(self, kind: str, fields: dict[str, Any]) -> Any:
        match kind:
            case "float":
                return float(fields["value"])
            case "array":
                return self._archive.read_array(fields["number"])
            case "mapping":
                return dict(fields["items"])
            case _ if kind in self.allowed_kinds:
                return create_value(kind, **fields)
        raise ValueError(f"it holds an object of the unknown or unsafe kind {kind!r}")
