"""Composed zfit parameters that can be saved: formulas, and the yields that follow from samples and ranges."""

from __future__ import annotations

import functools
import uuid
from collections.abc import Callable, Mapping, Sequence
from numbers import Real
from typing import TYPE_CHECKING, Any

import numpy as np
import tensorflow as tf
import zfit
from zfit.interface import ZfitParameter

from ..compat.graphs import is_any_tape_open
from ..compat.internals import read_parameter_value
from ..compat.parameters import PatchedParameter
from ..formula import Formula
from ..numerics.arrays import Array
from ..phase_spaces.base import PhaseSpace
from .parameters import get_shape_params

if TYPE_CHECKING:
    from ..annotations import Value
    from .base import Density

type Operands = Mapping[str, Array]
"""A number or a scalar tensor for each key of `params`."""


class StoredParameter(PatchedParameter):
    """`function` of the values of `params`. It takes and returns numbers as well as tensors.

    Attributes:
        state: The keyword arguments of `from_state`, which a file stores.
        pdfs: The PDFs whose active densities `function` reads.
    """

    def __init__(
        self,
        name: str,
        function: Callable[[Operands], Array],
        params: Mapping[str, Value],
        state: Mapping[str, Any],
        pdfs: Sequence[Density] = (),
        label: str | None = None,
    ) -> None:
        self.state = state
        self.pdfs = tuple(pdfs)
        evaluate = functools.partial(_call_with_values, function)
        super().__init__(name, evaluate, params=dict(params), unpack_params=False, label=label)

    @classmethod
    def from_state(cls, *args: Any, **state: Any) -> ZfitParameter:
        return cls(*args, **state)


def _call_with_values(function: Callable[[Operands], Array], params: Mapping[str, Value]) -> Array:
    return function({key: _read_scalar(param) for key, param in params.items()})


def _read_scalar(value: Value) -> Array:
    """Return a tensor only if a derivative may be requested, as each eager operation of TensorFlow is slow."""
    if not isinstance(value, ZfitParameter):
        return np.float64(value)
    if not tf.executing_eagerly() or is_any_tape_open():
        return tf.reshape(value.value(), [])
    return np.float64(
        read_parameter_value(value) if isinstance(value, zfit.Parameter) else np.reshape(value.value(), ())
    )


def create_unique_name(prefix: str) -> str:
    """Return a parameter name that starts with `prefix`. zfit refuses a model in which two have one name."""
    return f"{prefix}_{uuid.uuid4().hex[:8]}"


def find_yield_pdfs(param: object) -> list[Density]:
    """Return the PDFs whose densities any zfit parameter reads, directly or through its operands."""
    if not isinstance(param, zfit.ComposedParameter):
        return []
    pdfs = list(param.pdfs) if isinstance(param, StoredParameter) else []
    return pdfs + [pdf for operand in param.params.values() for pdf in find_yield_pdfs(operand)]


class FormulaParameter(StoredParameter):
    """A composed zfit parameter that is given by a formula in ROOT's syntax, and so can be saved.

    Args:
        name: The parameter's name.
        formula: An expression in the names of `params`.
        params: Numbers or real zfit parameters, which may be composed, by their names in the formula, or a list of
            parameters named as there.

    Raises:
        ValueError: If `formula` lacks one of `params` or uses another name, or if its current value is not finite.

    Examples:
        >>> strength, theta = zfit.Parameter("strength", 2), zfit.Parameter("theta", 1)
        >>> params = {"mu": strength, "n": pdf.expected_yield, "theta": theta}
        >>> round(float(rk.FormulaParameter("signal", "mu * n * 1.1^theta", params).value()))
        4400
    """

    def __init__(
        self,
        name: str,
        formula: str,
        params: Mapping[str, Value] | Sequence[ZfitParameter],
        *,
        label: str | None = None,
    ) -> None:
        parsed_formula = Formula(formula)
        params = _to_params_by_name(params)
        if complex_names := [key for key, param in params.items() if isinstance(param, zfit.ComplexParameter)]:
            raise TypeError(f"The `params` {complex_names} are complex. Pass their `real`, `imag`, `mod` or `arg`.")
        parsed_formula.validate_variables(params)
        if unused_names := [key for key in params if key not in parsed_formula.get_variables(params)]:
            raise ValueError(f"The `params` {unused_names} are not in the formula {formula!r}.")
        state = {"name": name, "formula": formula, "params": params, "label": label}
        super().__init__(name, parsed_formula, params, state, label=label)
        if not np.isfinite(value := float(self.value())):
            raise ValueError(f"The formula {formula!r} is {value} at the current values of its `params`.")

    @property
    def formula(self) -> str:
        """The text of the formula."""
        return self.state["formula"]


def _to_params_by_name(params: Any) -> dict[str, Value]:
    if isinstance(params, ZfitParameter):
        params = [params]
    if isinstance(params, Sequence) and all(isinstance(param, ZfitParameter) for param in params):
        if len({param.name for param in params}) < len(set(map(id, params))):
            raise ValueError("Some of the `params` have the same name. Pass a dict by their names in the formula.")
        return {param.name: param for param in params}
    if not (isinstance(params, Mapping) and all(isinstance(param, ZfitParameter | Real) for param in params.values())):
        raise TypeError(f"`params` must be a dict of numbers and zfit parameters, or a list of those, not {params!r}.")
    return dict(params)


class SampleYield(StoredParameter):
    """The sum of weights of the estimator `template`. Under an override, it follows the integral over the `norm`."""

    def __init__(
        self, template: Density, function: Callable[[Operands], Array], params: Sequence[ZfitParameter]
    ) -> None:
        name = create_unique_name(f"{template.name}_expected_yield")
        super().__init__(name, function, {param.name: param for param in params}, {"template": template}, [template])

    @classmethod
    def from_state(cls, template: Density) -> ZfitParameter:
        return template.expected_yield


class RangeYield(StoredParameter):
    """The yield of the extended `pdf`, which is the operand "yield", times the probability of `limits`."""

    def __init__(self, pdf: Density, limits: PhaseSpace) -> None:
        shape_params = {f"shape_{index}": param for index, param in enumerate(get_shape_params(pdf))}
        super().__init__(
            create_unique_name("range_yield"),
            functools.partial(_compute_range_yield, pdf, limits),
            {"yield": pdf.get_yield(), **shape_params},
            {"pdf": pdf, "limits": limits},
            [pdf],
        )


def _compute_range_yield(pdf: Density, limits: PhaseSpace, operands: Operands) -> tf.Tensor:
    density = pdf.evaluator.get_active_density()
    fraction = density.integrate(pdf.region & limits.region) / density.integrate(pdf.evaluator.norm_region)
    return fraction * operands["yield"]
