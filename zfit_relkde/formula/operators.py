"""The operators of formulas.

An operand is a tensor, or an array of bool, int64 or float64. Integers are Python ints in an object array if int64
cannot hold them, or if some are missing and float64 would round the others. NaN is a missing value: it makes the result
missing unless the result does not depend on it, as in `true || NaN`.
"""

from __future__ import annotations

import functools
import operator
from collections.abc import Callable
from typing import Any

import numpy as np

from ..numerics.arrays import Array, get_namespace
from ..utils.lazy_imports import is_tensor, tf

# Magnitudes up to which an integer is exact in float64, is safely within int64, and is computed exactly at all.
_FLOAT64_EXACT_LIMIT = 2.0**53
_INT64_SAFE_LIMIT = 2.0**62
_EXACT_INTEGER_LIMIT = 2.0**65
_MAX_SHIFT = 63
_MAX_EXACT_EXPONENT = 64
_OPERAND_DTYPES = {"u": np.int64, "i": np.int64, "f": np.float64}

type Operator = Callable[..., Array]
type MissingMask = Any
"""A boolean array, or False if nothing can be missing."""


def as_operand(numbers: Any) -> Array:
    """Return `numbers` as an operand, in which masked entries are missing."""
    if get_namespace(numbers) is not np:
        return numbers
    if np.ma.is_masked(numbers):
        return _mark_missing(as_operand(numbers.filled(0)), numbers.mask)
    array = np.asarray(numbers)
    is_uint64 = array.dtype.kind == "u" and array.dtype.itemsize == 8
    if is_uint64 and array.max(initial=0) >= 2**63:
        return array.astype(object)
    return array.astype(_OPERAND_DTYPES.get(array.dtype.kind, array.dtype), copy=False)


def to_float(operand: Array, xp: Any = None) -> Array:
    """Return `operand` as float64 in the namespace `xp`. Default: the namespace of `operand`."""
    if xp is None:
        xp = get_namespace(operand)
    return xp.asarray(operand, dtype=np.float64)


def to_floats(*operands: Array) -> list[Array]:
    """Return `operands` as float64: all as tensors if any is one."""
    xp = get_namespace(*operands)
    return [to_float(operand, xp) for operand in operands]


def _is_integral(*operands: Array) -> bool:
    return get_namespace(*operands) is np and all(operand.dtype.kind != "f" for operand in operands)


def _is_boolean(operand: Array) -> bool:
    return operand.dtype == np.bool_


def _to_boolean(operand: Array) -> Array:
    return operand if _is_boolean(operand) else to_float(operand) != 0


def _get_max_magnitude(operand: np.ndarray) -> float:
    """Return the largest absolute value, ignoring missing values."""
    return float(np.fmax.reduce(np.abs(to_float(operand)), axis=None, initial=0))


def _find_missing(*operands: Array) -> MissingMask:
    """Return where any of `operands` is missing. Tensors hold points and parameters, which are never missing."""
    if get_namespace(*operands) is not np:
        return False
    nan_masks = (operand != operand for operand in operands if operand.dtype.kind in "fO")
    return functools.reduce(operator.or_, nan_masks, False)


def _mark_missing(result: Array, is_missing: MissingMask) -> Array:
    """Return `result` as an operand that is NaN where `is_missing`."""
    if not np.any(is_missing):
        return result if get_namespace(result) is not np else np.asarray(result)
    result = np.asarray(result)
    needs_python_ints = result.dtype.kind != "f" and _get_max_magnitude(result) >= _FLOAT64_EXACT_LIMIT
    return np.where(is_missing, np.nan, result.astype(object if needs_python_ints else np.float64))


def _apply_to_integers(
    operation: Callable[..., Any], operands: tuple[np.ndarray, ...], result_bound: float, is_missing: MissingMask
) -> Array:
    """Return the exact `operation(*operands)`, whose magnitude is at most `result_bound`. Floats are truncated."""
    if np.any(is_missing):
        operands = tuple(np.where(is_missing, 1, operand) for operand in operands)
    if max(result_bound, *map(_get_max_magnitude, operands)) < _INT64_SAFE_LIMIT:
        result = operation(*(operand.astype(np.int64, copy=False) for operand in operands))
    else:
        apply_to_python_ints = np.frompyfunc(lambda *numbers: operation(*map(int, numbers)), len(operands), 1)
        result = np.asarray(apply_to_python_ints(*operands), object)
        if _get_max_magnitude(result) < _INT64_SAFE_LIMIT:
            result = result.astype(np.int64)
    return _mark_missing(result, is_missing)


def make_exact_operator(operation: Callable[..., Any], float_operation: Callable[..., Any] | None = None) -> Operator:
    """Return an operator that applies `operation` exactly to integers whose result fits in 64 bits.

    Other operands are converted to floats for `float_operation`. Default: `operation`.
    """
    apply_to_floats = float_operation or operation

    def apply(*operands: Array) -> Array:
        float_result = apply_to_floats(*to_floats(*operands))
        if not _is_integral(*operands):
            return float_result
        magnitude = _get_max_magnitude(float_result)
        is_missing = np.isnan(float_result)
        if magnitude > _EXACT_INTEGER_LIMIT or not np.all(is_missing | (float_result == np.rint(float_result))):
            return float_result
        return _apply_to_integers(operation, operands, magnitude, is_missing)

    return apply


def _make_bit_operator(operation: Callable[..., Any], tensorflow_name: str) -> Operator:
    """Return an operator that truncates its operands to integers. Non-finite operands give a missing result."""

    def apply(*operands: Array) -> Array:
        xp = get_namespace(*operands)
        if xp is not np:
            integers = [xp.asarray(operand, dtype=np.int64) for operand in to_floats(*operands)]
            return to_float(getattr(tf.bitwise, tensorflow_name)(*integers))
        if operation in (operator.lshift, operator.rshift):
            _validate_shift(to_float(operands[1]))
        result_bound = 0.0
        if operation is operator.lshift:
            result_bound = _get_max_magnitude(operands[0]) * 2 ** _get_max_magnitude(operands[1])
        non_finite_masks = (~np.isfinite(to_float(operand)) for operand in operands if operand.dtype.kind in "fO")
        is_missing = functools.reduce(operator.or_, non_finite_masks, False)
        return _apply_to_integers(operation, operands, result_bound, is_missing)

    return apply


def _validate_shift(bit_count: np.ndarray) -> None:
    if np.any((bit_count < 0) | (bit_count > _MAX_SHIFT)):
        raise ValueError(f"A shift must be by 0 to {_MAX_SHIFT} bits.")


def _make_logical_operator(absorbing_value: bool) -> Operator:
    """Return three-valued "or" if `absorbing_value`, the operand that determines the result, is True; else "and"."""

    def apply(a: Array, b: Array) -> Array:
        xp = get_namespace(a, b)
        operation = xp.logical_or if absorbing_value else xp.logical_and
        result = operation(_to_boolean(a), _to_boolean(b))
        is_missing = _find_missing(a, b)
        if np.any(is_missing):
            for operand in (a, b):
                is_missing = is_missing & ((_to_boolean(operand) != absorbing_value) | _find_missing(operand))
        return _mark_missing(result, is_missing)

    return apply


def _make_bitwise_logical_operator(
    operation: Callable[..., Any], tensorflow_name: str, absorbing_value: bool
) -> Operator:
    """Return `&` or `|`, which is logical for two booleans and otherwise bitwise."""
    apply_bitwise = _make_bit_operator(operation, tensorflow_name)
    apply_logical = _make_logical_operator(absorbing_value)

    def apply(a: Array, b: Array) -> Array:
        if _is_boolean(a) and _is_boolean(b):
            return apply_logical(a, b)
        result = apply_bitwise(a, b)
        is_missing = _find_missing(a, b)
        if not np.any(is_missing):
            return result
        # A condition with missing values has a float dtype, but must combine as it does with && and ||.
        is_determined = (a == absorbing_value) | (b == absorbing_value)
        return np.where(is_missing & is_determined, int(absorbing_value), result)

    return apply


def _make_comparison(operation: Callable[..., Any]) -> Operator:
    def apply(a: Array, b: Array) -> Array:
        result = operation(a, b) if get_namespace(a, b) is np else operation(*to_floats(a, b))
        return _mark_missing(result, _find_missing(a, b))

    return apply


def negate_condition(condition: Array) -> Array:
    """Return the logical negation of `condition`, which is missing where `condition` is."""
    return _mark_missing(get_namespace(condition).logical_not(_to_boolean(condition)), _find_missing(condition))


def select_where(condition: Array, if_true: Array, if_false: Array) -> Array:
    """Return `condition ? if_true : if_false`, which is missing where `condition` is."""
    xp = get_namespace(condition, if_true, if_false)
    if xp is not np or not _is_integral(if_true, if_false):
        if_true = to_float(if_true, xp)
        if_false = to_float(if_false, xp)
    return _mark_missing(xp.where(_to_boolean(condition), if_true, if_false), _find_missing(condition))


def _is_member(operand: Array, *members: Array) -> Array:
    if get_namespace(operand, *members) is np and members and not any(member.ndim for member in members):
        return _mark_missing(np.isin(operand, np.array(members)), _find_missing(operand))
    matches = (OPERATORS["=="](operand, member) for member in members)
    return functools.reduce(OPERATORS["||"], matches, np.array(False))


def _compute_integer_remainder(dividend: Any, divisor: Any) -> Any:
    """Return the remainder with the sign of `dividend`, as in C."""
    sign = 1 - 2 * (dividend < 0)
    return (abs(dividend) % abs(divisor)) * sign


def _compute_float_remainder(dividend: Array, divisor: Array) -> Array:
    return get_namespace(dividend).sign(dividend) * (abs(dividend) % abs(divisor))


_compute_exact_power = make_exact_operator(operator.pow)
_invert_integer = _make_bit_operator(operator.invert, "invert")


def _compute_power(base: Array, exponent: Array) -> Array:
    if is_tensor(base) and not is_tensor(exponent) and np.shape(exponent) == () and to_float(exponent) in (2, 3, 4):
        return functools.reduce(operator.mul, [base] * int(to_float(exponent)))  # much faster than tf.pow
    if _is_integral(base, exponent):
        float_exponent = to_float(exponent)
        if np.all((float_exponent >= 0) & (float_exponent <= _MAX_EXACT_EXPONENT)):
            return _compute_exact_power(base, exponent)
    return operator.pow(*to_floats(base, exponent))


def _invert_bits(operand: Array) -> Array:
    return negate_condition(operand) if _is_boolean(operand) else _invert_integer(operand)


OPERATORS: dict[str, Operator] = {
    "negative": make_exact_operator(operator.neg),
    "+": make_exact_operator(operator.add),
    "-": make_exact_operator(operator.sub),
    "*": make_exact_operator(operator.mul),
    "/": lambda a, b: operator.truediv(*to_floats(a, b)),
    "//": make_exact_operator(operator.floordiv),
    "%": make_exact_operator(_compute_integer_remainder, _compute_float_remainder),
    "^": _compute_power,
    "<": _make_comparison(operator.lt),
    ">": _make_comparison(operator.gt),
    "<=": _make_comparison(operator.le),
    ">=": _make_comparison(operator.ge),
    "==": _make_comparison(operator.eq),
    "!=": _make_comparison(operator.ne),
    "in": _is_member,
    "&&": _make_logical_operator(absorbing_value=False),
    "||": _make_logical_operator(absorbing_value=True),
    "!": negate_condition,
    "~": negate_condition,
    "invert": _invert_bits,
    "&": _make_bitwise_logical_operator(operator.and_, "bitwise_and", absorbing_value=False),
    "|": _make_bitwise_logical_operator(operator.or_, "bitwise_or", absorbing_value=True),
    "<<": _make_bit_operator(operator.lshift, "left_shift"),
    ">>": _make_bit_operator(operator.rshift, "right_shift"),
}
