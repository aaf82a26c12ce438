"""Access to the private attributes and classes of zfit's parameters, spaces and PDFs."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np
import tensorflow as tf
import zfit
from zfit.core.binnedpdf import BaseBinnedPDF
from zfit.core.constraint import BaseConstraint
from zfit.core.space import add_spaces
from zfit.models.tobinned import BinnedFromUnbinnedPDF
from zfit.util.exception import AlreadyExtendedPDFError

from ..geometry.region import Region
from ..numerics.arrays import Array

__all__ = ["AlreadyExtendedPDFError", "BaseBinnedPDF", "BaseConstraint", "BinnedFromUnbinnedPDF"]

type LimitFunction = Callable[[tf.Tensor], tf.Tensor]
"""Maps points of shape (n, n_obs) to whether each lies inside."""


class SpaceLimit(NamedTuple):
    """The limits of the variables `obs` of a zfit space. `lower` and `upper` have the shape (1, len(obs))."""

    obs: tuple[str, ...]
    lower: Array
    upper: Array
    function: LimitFunction | None


def read_parameter_value(param: zfit.Parameter) -> float:
    """Return the value of `param` within its limits, ten times faster than `value()`, which clips differentiably."""
    value = float(super(zfit.Parameter, param).value().numpy())
    if param.lower is not None:
        value = max(value, float(param.lower))
    if param.upper is not None:
        value = min(value, float(param.upper))
    return value


# zfit has deprecated the only ways to give a space a gap or a curved boundary.


def create_union_space(spaces: Iterable[zfit.Space]) -> zfit.Space:
    """Return the union of `spaces`, which have the same variables."""
    return add_spaces(*spaces)


def create_functional_space(region: Region, function: LimitFunction, labels: Sequence[str]) -> zfit.Space:
    """Return the space of the points in the bounding box of `region` for which `function` is true."""
    lower, upper = zip(*region.bounds.values(), strict=True)
    return zfit.Space(region.obs, limits=function, rect_limits=(lower, upper), label=labels)


def iter_limits(space: zfit.Space) -> Iterator[SpaceLimit]:
    """Yield the limits of each group of variables in `space` that has any. `space` must not be a union."""
    for obs, limit in space.get_limits()["obs"].items():
        if limit.has_limits:
            lower, upper = limit.rect_limits
            yield SpaceLimit(obs, lower, upper, None if limit.has_rect_limits else limit.limit_fn)


def get_functor_arguments(pdf: zfit.pdf.SumPDF | zfit.pdf.ProductPDF) -> dict[str, Any]:
    """Return the `extended` and any `fracs` argument of `pdf`, or {} if it derived them from its children's yields."""
    if getattr(pdf, "_automatically_extended", False):
        return {}
    arguments = {"extended": pdf.get_yield()}
    if isinstance(pdf, zfit.pdf.SumPDF):
        arguments["fracs"] = pdf.hs3.original_init["fracs"]
    return arguments


def get_constraint_arguments(constraint: Any) -> dict[str, Any]:
    """Return the constructor's arguments for one of zfit's Gaussian, Poisson and log-normal constraints."""
    arguments: dict[str, Any] = {
        "params": list(constraint.params.values()),
        "observation": list(constraint.observation),
    }
    if isinstance(constraint, zfit.constraint.GaussianConstraint):
        arguments["cov"] = np.asarray(constraint.covariance)
    elif isinstance(constraint, zfit.constraint.LogNormalConstraint):
        arguments["uncertainty"] = list(constraint.hs3.original_init["uncertainty"])
    return arguments


def get_convolution_step(pdf: zfit.pdf.FFTConvPDFV1) -> float:
    """Return the spacing of the grid on which `pdf` evaluates the function that it convolves."""
    lower, upper = pdf._conv_limits["func"]
    return float(np.max(upper - lower) / pdf._conv_limits["nbins_func"])


def is_box(space: zfit.Space) -> bool:
    """Return whether `space` has no gap and no functional limit."""
    pieces = list(iter(space))  # `list(space)` would call zfit's deprecated `__len__`
    return len(pieces) == 1 and all(limit.function is None for limit in iter_limits(pieces[0]))
