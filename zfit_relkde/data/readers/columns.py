"""Conversion of one column of any library to a NumPy array or, if it holds vectors or records, an awkward array."""

from __future__ import annotations

import sys
from collections.abc import Iterable
from typing import Any

import numpy as np

from ...utils.lazy_imports import is_instance

_INSPECTED_OBJECT_COUNT = 100
"""The number of leading entries of an object array that are tested for being vectors."""

_MAX_EXACT_INTEGER = 2.0**53
_ODD_MULTIPLIER = np.uint64(0x9E3779B97F4A7C15)  # any odd number permutes the 64-bit integers
_LOWEST_EXPONENT_BIT = np.uint64(1 << 52)


def get_pandas_index(values: Any) -> Any:
    """Return the index of `values` if it is a pandas Series or DataFrame, and else None."""
    return values.index if is_instance(values, "pandas", "Series", "DataFrame") else None


def as_column(values: Any, description: str) -> Any:
    """Return `values` as a 1D NumPy array, or as an awkward array if it holds vectors or records.

    Numbers keep their dtype, and missing values are masked or NaN. Error messages start with `description`.
    """
    if not isinstance(values, np.ndarray) and not is_instance(values, "awkward", "Array"):
        values = _convert_series(values)
    if is_instance(values, "awkward", "Array"):
        if values.ndim > 1 or values.fields:
            return values
        values = values.to_numpy()
    try:
        array = np.asanyarray(values)
    except ValueError:  # the rows have different lengths
        return _to_awkward(values, description)
    if array.ndim == 0:
        raise ValueError(f"{description} must hold one number for each event, but is {values!r}.")
    if _is_nested(array):
        return _to_awkward(array, description)
    if array.dtype.kind in "biuf":
        return array
    try:
        return array.astype(np.float64, casting="unsafe" if array.dtype == object else "same_kind")
    except TypeError, ValueError:
        raise _make_non_numeric_error(array, description) from None


def as_float64(column: Any, description: str, boundary_values: Iterable[float] = ()) -> np.ndarray:
    """Return `column`, a result of `as_column`, as float64 with NaN for missing values.

    A float32 or float16 value that equals one of the `boundary_values` in that precision becomes exactly that value,
    so that rounding does not move it across the boundary.
    """
    require_flat_column(column, description)
    values = np.ma.filled(column.astype(np.float64, copy=False), np.nan)
    if column.dtype.kind == "f" and column.dtype.itemsize < 8:
        with np.errstate(over="ignore"):
            for boundary_value in boundary_values:
                rounded = float(column.dtype.type(boundary_value))
                if rounded != boundary_value and np.isfinite(rounded):
                    values[values == rounded] = boundary_value
    return values


def as_identifiers(column: Any, description: str) -> np.ndarray:
    """Return `column`, a result of `as_column`, as float64 labels that are equal only where its values are.

    An integer that float64 would round gets its scrambled bits as its label. Missing values are NaN.
    """
    labels = as_float64(column, description)
    if column.dtype.kind == "f":
        max_exact_integer = 2.0 ** (np.finfo(column.dtype).nmant + 1)
        if np.any(np.isfinite(labels) & (np.abs(labels) > max_exact_integer)):
            raise ValueError(
                f"{description} holds {column.dtype} values above {max_exact_integer:.0f}, where distinct identifiers "
                "are rounded to one value. Give them as integers."
            )
        return labels
    is_large = np.abs(labels) >= _MAX_EXACT_INTEGER
    integers = np.asarray(column)[is_large]
    if integers.dtype == object:  # the Python ints of a formula, which do not wrap around by themselves
        integers = integers % 2**64
    bits = integers.astype(np.uint64) * _ODD_MULTIPLIER
    scrambled = bits.view(np.float64)
    bits[~np.isfinite(scrambled)] ^= _LOWEST_EXPONENT_BIT
    labels[is_large] = scrambled
    return labels


def require_flat_column(column: Any, description: str) -> None:
    """Raise ValueError if `column`, a result of `as_column`, holds records or vectors."""
    if isinstance(column, np.ndarray):
        return
    if column.fields:
        raise ValueError(f"{description} holds records. Select one of their fields {column.fields}, as in B.M.")
    raise ValueError(
        f"{description} is jagged: it must hold one number for each event. Flatten it, or select one entry, as in v[0]."
    )


def _is_nested(array: np.ndarray) -> bool:
    if array.ndim > 1 or array.dtype.names:
        return True
    return array.dtype == object and any(map(np.ndim, array[:_INSPECTED_OBJECT_COUNT]))


def _convert_series(values: Any) -> Any:
    """Return a pandas, Polars or Arrow series as a NumPy or awkward array, and any other `values` unchanged."""
    import narwhals as nw

    if is_instance(values, "pyarrow", "Array"):
        values = sys.modules["pyarrow"].chunked_array([values])
    elif is_instance(values, "pandas.api.extensions", "ExtensionArray"):
        values = sys.modules["pandas"].Series(values)
    series = nw.from_native(values, series_only=True, pass_through=True)
    if not isinstance(series, nw.Series):
        return values
    if series.dtype.is_nested():
        import awkward as ak

        return ak.from_arrow(series.to_arrow())
    # `to_numpy` would convert to float to represent nulls as NaN, which rounds large integers.
    is_boolean = series.dtype == nw.Boolean
    if (series.dtype.is_integer() or is_boolean) and series.null_count():
        filled = series.fill_null(False if is_boolean else 0)
        return np.ma.masked_array(filled.to_numpy(), series.is_null().to_numpy())
    return series.to_numpy()


def _to_awkward(values: Any, description: str) -> Any:
    import awkward as ak

    try:
        if isinstance(values, np.ndarray) and values.dtype != object:
            return ak.from_numpy(values.astype(values.dtype.newbyteorder("="), copy=False))
        return ak.from_iter(values)
    except TypeError, ValueError:
        raise _make_non_numeric_error(values, description) from None


def _make_non_numeric_error(values: Any, description: str) -> ValueError:
    return ValueError(f"{description} must hold one number for each event, but begins with {values[:2]!r}.")
