"""Validation of the constructor arguments that several estimators share."""

from __future__ import annotations

import functools
from collections.abc import Callable, Mapping
from numbers import Real
from typing import TYPE_CHECKING, Any, Literal, cast

import zfit
from zfit.interface import ZfitPDF

from ..estimation.approximation.model import ApproximationModel
from ..geometry.region import Region
from ..numerics.kernels import get_kernel
from ..pdfs.base import Density
from ..pdfs.building_blocks import restrict_to_phase_space
from ..pdfs.parameters import validate_bandwidth
from ..phase_spaces.base import PhaseSpace, as_phase_space
from ..utils.validation import broadcast_per_axis
from .configs import RelativeKDEConfig

if TYPE_CHECKING:
    from ..annotations import Obs, PerVariable, Sample, Value

type Approximation = ZfitPDF | ApproximationModel | Literal["flat", "fitted"] | None

_ZFIT_KDE_ARGUMENT_HINTS = {
    "padding": "Omit it: the estimate is corrected at any boundary.",
    "num_grid_points": "`bins` takes its place; by default, the grid resolves the kernel.",
    "binning_method": "Omit it: binning is linear, and the variance that it adds is compensated.",
}


def reject_zfit_kde_arguments[Constructor: Callable[..., None]](constructor: Constructor) -> Constructor:
    """Decorate `constructor` to raise a TypeError with a hint for the arguments that only zfit's KDEs take."""

    @functools.wraps(constructor)
    def call_constructor(*args: Any, **kwargs: Any) -> None:
        for name, hint in _ZFIT_KDE_ARGUMENT_HINTS.items():
            if name in kwargs:
                raise TypeError(f"There is no `{name}` here, unlike in zfit's KDEs. {hint}")
        constructor(*args, **kwargs)

    return cast(Constructor, call_constructor)


def resolve_phase_space(data: Sample, obs: Obs | None) -> PhaseSpace:
    """Return `obs` as a phase space. As in zfit, it defaults to the space of `data`."""
    if obs is not None:
        return as_phase_space(obs)
    if not isinstance(data, zfit.Data):
        raise TypeError("Give the phase space as `obs`; it can be omitted only if the sample is a zfit.Data.")
    return as_phase_space(data.space)


def create_relative_kde_config(
    space: PhaseSpace,
    bandwidth: PerVariable[Value] | None,
    kernel: str,
    approximation: Approximation,
    bins: PerVariable[int] | None,
    min_width: PerVariable[float] | None = None,
) -> RelativeKDEConfig:
    """Return the config for these arguments of `RelativeKDE`. All but `bins` are validated."""
    bandwidths = () if bandwidth is None else validate_bandwidth(bandwidth, space.obs)
    if approximation is None:
        approximation = "flat" if bandwidths else "fitted"
    return RelativeKDEConfig(
        bandwidth=bandwidths,
        approximation=_validate_approximation(approximation, space),
        kernel=get_kernel(kernel).name,
        bins=bins,
        min_width=None if min_width is None else _validate_min_width(min_width, space.region),
    )


def _validate_approximation(
    approximation: ZfitPDF | ApproximationModel | Literal["flat", "fitted"], space: PhaseSpace
) -> Density | ApproximationModel | Literal["flat", "fitted"]:
    """Return `approximation`, restricted to `space` if it is a PDF."""
    if isinstance(approximation, ApproximationModel):
        if tuple(axis.unwarped for axis in approximation.axes) != space.region.axes:
            raise ValueError("The fitted `approximation` was selected for other variables or ranges than `obs`.")
        return approximation
    if not isinstance(approximation, str):
        return restrict_to_phase_space(approximation, space)
    if approximation not in ("flat", "fitted"):
        raise ValueError(f"`approximation` must be a zfit PDF, 'flat' or 'fitted', not {approximation!r}.")
    return cast(Literal["flat", "fitted"], approximation)


def _validate_min_width(min_width: PerVariable[float], region: Region) -> tuple[float, ...]:
    """Return `min_width` for each axis of `region`. It is 0 on the axes that a mapping omits."""
    if isinstance(min_width, Mapping) and set(min_width) <= set(region.obs):
        min_width = dict.fromkeys(region.obs, 0.0) | dict(min_width)
    widths = broadcast_per_axis(min_width, region.obs, "min_width")
    for width, axis in zip(widths, region.axes, strict=True):
        if not (isinstance(width, Real) and 0 <= float(width) < axis.length):
            raise ValueError(
                f"`min_width` on {axis.name!r} must be a number from 0 to the range's length, not {width!r}."
            )
    return tuple(map(float, widths))
