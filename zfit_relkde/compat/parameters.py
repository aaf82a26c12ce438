"""Fast access to zfit's parameters. Their public setters check the limits with TensorFlow, which takes milliseconds."""

from __future__ import annotations

import cmath
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import contextmanager
from typing import Any

import numpy as np
import zfit
from tensorflow.python.eager.record import VariableWatcher
from zfit.interface import ZfitParameter
from zfit.serialization import Serializer

from .internals import read_parameter_value

type ParameterValues = Iterable[tuple[zfit.Parameter, float]]


HS3_PARAMETER_TYPE = "zfit_relkde_parameter"


class PatchedParameter(zfit.ComposedParameter):
    """The base of `StoredParameter`, which HS3 describes without a pickle."""

    @classmethod
    def get_repr(cls) -> Any:
        """Return the HS3 representation that `install_patches` registers for all subclasses."""
        return Serializer.type_repr[HS3_PARAMETER_TYPE]


def assign_parameters(values: ParameterValues) -> None:
    """Set each parameter to its value, without checking its limits."""
    for param, value in values:
        param.assign(value)


@contextmanager
def restore_parameters(params: Iterable[zfit.Parameter]) -> Iterator[None]:
    """Restore the current values of `params` on exit."""
    values = [(param, read_parameter_value(param)) for param in params]
    try:
        yield
    finally:
        assign_parameters(values)


def call_and_watch_variables[T](function: Callable[[], T]) -> tuple[T, tuple[Any, ...]]:
    """Return `function()`, and the variables that it read in eager mode, whether or not it declares them."""
    with VariableWatcher() as watcher:
        result = function()
    return result, watcher.watched_variables()


def get_composition_function(param: zfit.ComposedParameter) -> Callable[[Mapping[str, Any]], Any]:
    """Return the function that computes `param` from a dict with the keys of `param.params`."""
    return param._func


def get_complex_operands(param: Any) -> dict[str, Any]:
    """Return the "real" and "imag", or the "mod" and "arg", from which the complex `param` was built, if any."""
    operands = {key: getattr(param, f"_{key}", None) for key in ("real", "imag", "mod", "arg")}
    return {key: operand for key, operand in operands.items() if operand is not None}


def read_complex_value(param: Any) -> complex:
    """Return the value of a number or of any parameter. For the usual ones it needs no TensorFlow operation."""
    if isinstance(param, zfit.Parameter):
        return read_parameter_value(param)
    match {key: read_complex_value(operand) for key, operand in get_complex_operands(param).items()}:
        case {"real": real, "imag": imag}:
            return real + 1j * imag
        case {"mod": modulus, "arg": phase}:
            return modulus * cmath.exp(1j * phase)
    return complex(np.reshape(param.value(), ())) if isinstance(param, ZfitParameter) else param
