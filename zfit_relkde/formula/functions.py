"""The functions and constants of formulas, under the names that ROOT, C and NumPy give them."""

from __future__ import annotations

import difflib
import functools
import inspect
import math
from collections.abc import Callable
from typing import Any

import numpy as np

from ..numerics.arrays import Array, get_namespace
from ..utils.lazy_imports import tf
from .landau import evaluate_standard_landau
from .operators import OPERATORS, make_exact_operator, negate_condition, select_where, to_float, to_floats

CONSTANTS = {
    **dict.fromkeys(("pi", "π"), math.pi),
    **dict.fromkeys(("exp1", "e_euler", "e_number", "e_num"), math.e),
    **dict.fromkeys(("true", "True", "kTRUE"), True),
    **dict.fromkeys(("false", "False", "kFALSE"), False),
    "sqrt2": math.sqrt(2),
    "ln10": math.log(10),
    "inf": math.inf,
}
# Constants that are written as calls, such as TMath::Pi().
_CONSTANT_FUNCTIONS = {
    **{name: CONSTANTS[name] for name in ("pi", "exp1", "sqrt2", "ln10")},
    "e": math.e,
    "twopi": math.tau,
    "piover2": math.pi / 2,
    "piover4": math.pi / 4,
    "invpi": 1 / math.pi,
    "degtorad": math.pi / 180,
    "radtodeg": 180 / math.pi,
    "infinity": math.inf,
}
_NUMPY_FUNCTION_NAMES = (
    "sqrt exp expm1 log log2 log10 log1p floor ceil isnan isinf isfinite "
    "sin cos tan arcsin arccos arctan sinh cosh tanh arcsinh arccosh arctanh"
)
_ALIASES = {
    **{f"a{name}": f"arc{name}" for name in ("sin", "cos", "tan", "sinh", "cosh", "tanh", "tan2")},
    **dict.fromkeys(("isna", "isnull"), "isnan"),
    **dict.fromkeys(("fabs", "absolute"), "abs"),
    **dict.fromkeys(("fmin", "minimum"), "min"),
    **dict.fromkeys(("fmax", "maximum"), "max"),
    "ln": "log",
    "power": "pow",
    "square": "sq",
    "finite": "isfinite",
    "notnull": "notna",
    "lngamma": "lgamma",
    "int": "trunc",
    "rint": "nint",
    "float": "double",
}
_CPP_NAMESPACES = ("", "tmath", "std", "tvector2")
_ZERO = np.array(0)
_ONE = np.array(1)

_compute_abs = make_exact_operator(abs)


def _wrap_float_function(function: Callable[..., Array]) -> Callable[..., Array]:
    """Return `function(xp, *arguments)` as a function of the arguments, which are converted to float64 of `xp`."""
    signature = inspect.signature(function)

    def call_with_floats(*operands: Array) -> Array:
        bound = signature.bind(None, *operands)
        bound.apply_defaults()
        return function(get_namespace(*operands), *to_floats(*bound.args[1:]))

    _, *parameters = signature.parameters.values()
    call_with_floats.__signature__ = signature.replace(parameters=parameters)  # type: ignore[attr-defined]
    return call_with_floats


def _wrap_numpy_function(name: str) -> Callable[..., Array]:
    return _wrap_float_function(lambda xp, x: getattr(xp, name)(x))


def _wrap_special_function(scipy_name: str, tensorflow_name: str) -> Callable[[Array], Array]:
    def evaluate(x: Array) -> Array:
        if get_namespace(x) is np:
            import scipy.special

            return getattr(scipy.special, scipy_name)(to_float(x))
        return getattr(tf.math, tensorflow_name)(to_float(x))

    return evaluate


def _make_extremum_function(builtin: Callable[..., Any], numpy_name: str) -> Callable[[Array, Array], Array]:
    """Return the elementwise minimum or maximum, which uses `builtin` for Python integers."""

    def select_extremum(a: Any, b: Any) -> Any:
        if isinstance(a, int):
            return builtin(a, b)
        return getattr(get_namespace(a, b), numpy_name)(a, b)

    exact_extremum = make_exact_operator(select_extremum)
    return lambda a, b: exact_extremum(a, b)


def _evaluate_gaussian(xp: Any, x: Array, mean: Array = 0, sigma: Array = 1, norm: Array = 0) -> Array:
    """Return TMath::Gaus, which is normalized only if `norm` is true."""
    return xp.exp(-0.5 * ((x - mean) / sigma) ** 2) / xp.where(norm != 0, sigma * np.sqrt(2 * np.pi), 1.0)


def _evaluate_landau(xp: Any, x: Array, location: Array = 0, width: Array = 1, norm: Array = 0) -> Array:
    """Return TMath::Landau, which is divided by `width` only if `norm` is true."""
    return evaluate_standard_landau((x - location) / width) / xp.where(norm != 0, width, 1.0)


def _evaluate_breit_wigner(xp: Any, x: Array, mean: Array = 0, gamma: Array = 1) -> Array:
    """Return TMath::BreitWigner, the Cauchy density of full width `gamma`."""
    return gamma / ((x - mean) ** 2 + gamma**2 / 4) / np.float64(2 * np.pi)


def _evaluate_sign(x: Array, sign_source: Array | None = None) -> Array:
    """Return the sign of `x` or, as TMath::Sign does, `abs(x)` with the sign of `sign_source`."""
    if sign_source is None:
        return get_namespace(x).sign(to_float(x))
    is_negative = OPERATORS["<"](sign_source, _ZERO)
    return select_where(is_negative, OPERATORS["negative"](_compute_abs(x)), _compute_abs(x))


def _truncate(xp: Any, x: Array) -> Array:
    return xp.sign(x) * xp.floor(abs(x))


def _wrap_angle(xp: Any, angle: Array) -> Array:
    """Return `angle` wrapped to [-pi, pi)."""
    return (angle + np.float64(np.pi)) % np.float64(2 * np.pi) - np.float64(np.pi)


# `get_function` reads the number of arguments from each signature, so lambdas fix it where a callable accepts more.
_FUNCTIONS: dict[str, Callable[..., Array]] = {
    **{name: _wrap_numpy_function(name) for name in _NUMPY_FUNCTION_NAMES.split()},
    **{name: functools.partial(float, value) for name, value in _CONSTANT_FUNCTIONS.items()},
    "erf": _wrap_special_function("erf", "erf"),
    "erfc": _wrap_special_function("erfc", "erfc"),
    "lgamma": _wrap_special_function("gammaln", "lgamma"),
    "abs": lambda x: _compute_abs(x),
    "sq": lambda x: OPERATORS["*"](x, x),
    "pow": OPERATORS["^"],
    "fmod": lambda a, b: OPERATORS["%"](a, b),
    "min": _make_extremum_function(min, "minimum"),
    "max": _make_extremum_function(max, "maximum"),
    "sign": _evaluate_sign,
    "double": lambda x: to_float(x),
    "trunc": _wrap_float_function(_truncate),
    "round": _wrap_float_function(lambda xp, x: _truncate(xp, x + xp.sign(x) / 2)),
    "nint": _wrap_float_function(lambda xp, x: xp.around(x)),
    "even": lambda n: negate_condition(OPERATORS["&"](n, _ONE)),
    "odd": lambda n: OPERATORS["&"](n, _ONE),
    "arctan2": _wrap_float_function(lambda xp, y, x: xp.arctan2(y, x)),
    "hypot": _wrap_float_function(lambda xp, x, y: xp.hypot(x, y)),
    "phi_mpi_pi": _wrap_float_function(_wrap_angle),
    "where": select_where,
    "between": lambda x, lower, upper: OPERATORS["&&"](OPERATORS[">="](x, lower), OPERATORS["<="](x, upper)),
    "notna": lambda x: negate_condition(_FUNCTIONS["isnan"](x)),
    "gaus": _wrap_float_function(_evaluate_gaussian),
    "landau": _wrap_float_function(_evaluate_landau),
    "breitwigner": _wrap_float_function(_evaluate_breit_wigner),
}


def get_function(qualified_name: str, argument_count: int) -> Callable[..., Array]:
    """Return the function for the case-insensitive `qualified_name`. Raise unless it accepts `argument_count`."""
    namespace, _, name = qualified_name.lower().rpartition("::")
    if namespace in _CPP_NAMESPACES:
        name = _ALIASES.get(name, name)
    if namespace not in _CPP_NAMESPACES or name not in _FUNCTIONS:
        similar_names = difflib.get_close_matches(name, [*_FUNCTIONS, *_ALIASES])
        hint = f" Similar names: {similar_names}." if similar_names else ""
        raise ValueError(f"The function {qualified_name} is not supported.{hint}")

    parameters = [] if name in _CONSTANT_FUNCTIONS else inspect.signature(_FUNCTIONS[name]).parameters.values()
    min_count = sum(parameter.default is parameter.empty for parameter in parameters)
    max_count = len(parameters)
    if not min_count <= argument_count <= max_count:
        valid_counts = str(min_count) if min_count == max_count else f"{min_count} to {max_count}"
        raise ValueError(f"{qualified_name} takes {valid_counts} argument(s), not {argument_count}.")
    return _FUNCTIONS[name]
