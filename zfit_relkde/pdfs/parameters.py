"""The shape parameters of models, and bandwidths that are either numbers or zfit parameters."""

from __future__ import annotations

import functools
import math
from collections.abc import Iterable, Sequence
from numbers import Real
from typing import Any

import numpy as np
import tensorflow as tf
import zfit
from zfit.interface import ZfitParameter, ZfitPDF

from ..utils.validation import broadcast_per_axis

type Bandwidth = float | ZfitParameter


def get_shape_params(*models: ZfitPDF) -> list[zfit.Parameter]:
    """Return the distinct parameters of `models`, except yields. Fixed ones count, as they can still be assigned."""
    params = {id(param): param for model in models for param in model.get_params(floating=None, is_yield=False)}
    return list(params.values())


def get_current_value(value: float | ZfitParameter) -> float:
    return float(value.value() if isinstance(value, ZfitParameter) else value)


def can_change(value: float | ZfitParameter) -> bool:
    """Return whether `value` is a `zfit.Parameter`, floating or not, or is composed of one."""
    return isinstance(value, ZfitParameter) and bool(value.get_params(floating=None, is_yield=None))


def validate_bandwidth(bandwidth: object, obs: tuple[str, ...]) -> tuple[Bandwidth, ...]:
    """Return the user's `bandwidth` as one positive float or parameter for each of `obs`."""
    if isinstance(bandwidth, str):
        raise TypeError(
            f"`bandwidth` must be a number or a zfit.Parameter, not {bandwidth!r}. Omit it for automatic selection, "
            "which replaces zfit's rules: use approximation='flat' for a plain kernel, and an AdaptiveKDE for an "
            "adaptive one."
        )
    widths = []
    for name, width in zip(obs, broadcast_per_axis(bandwidth, obs, "bandwidth"), strict=True):
        if not (isinstance(width, ZfitParameter | Real) or hasattr(width, "__array__")):
            raise TypeError(
                f"`bandwidth` must be a number or a zfit.Parameter, not {width!r}. Omit it for automatic selection."
            )
        value = get_current_value(width)
        if not 0 < value < math.inf:
            raise ValueError(f"The bandwidth on {name!r} must be positive and finite, not {value}.")
        widths.append(width if isinstance(width, ZfitParameter) else value)
    return tuple(widths)


def get_bandwidth_params(widths: Sequence[Any]) -> dict[str, ZfitParameter]:
    """Return the parameters among `widths`, by their keys in `pdf.params`."""
    return {f"bandwidth_{i}": width for i, width in enumerate(widths) if isinstance(width, ZfitParameter)}


def get_bandwidth_values(widths: Iterable[Any]) -> list[Any]:
    """Return a tensor for each of `widths` that can change, and a float for each of the others."""
    return [width.value() if can_change(width) else get_current_value(width) for width in widths]


def get_min_bandwidth(width: Bandwidth) -> float:
    """Return the smallest value of `width` that a grid must resolve: for a parameter, half its value or its limit."""
    if not isinstance(width, ZfitParameter):
        return width
    lower = getattr(width, "lower", None)
    return max(get_current_value(width) / 2, 0.0 if lower is None else float(lower))


def scale_bandwidths(widths: Iterable[Bandwidth], scales: np.ndarray) -> tuple[Bandwidth, ...]:
    """Return each of `widths` times its entry of `scales`. A parameter gives a composed parameter."""
    return tuple(map(_scale_bandwidth, widths, scales.tolist(), strict=True))


def _scale_bandwidth(width: Bandwidth, scale: float) -> Bandwidth:
    if not isinstance(width, ZfitParameter):
        return width * scale
    name = f"{width.name}_times_{scale:g}"
    return zfit.ComposedParameter(name, functools.partial(_multiply_parameter, scale), params=[width])


def _multiply_parameter(scale: float, params: Sequence[ZfitParameter]) -> tf.Tensor:
    return params[0] * np.float64(scale)
