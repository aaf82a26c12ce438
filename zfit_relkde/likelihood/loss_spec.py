"""What a zfit loss consists of, and the check of a fit result against its loss."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import zfit
from zfit.interface import ZfitBinnedPDF

from ..compat.minimizer import get_loss_option
from ..compat.parameters import assign_parameters, restore_parameters
from .channel_data import ChannelData
from .channels import BinnedChannel, Channel, UnbinnedChannel

_LOSS_CLASSES = (
    zfit.loss.UnbinnedNLL,
    zfit.loss.ExtendedUnbinnedNLL,
    zfit.loss.BinnedNLL,
    zfit.loss.ExtendedBinnedNLL,
    zfit.loss.BinnedChi2,
    zfit.loss.ExtendedBinnedChi2,
)


@dataclass(frozen=True, eq=False)
class LossSpec:
    """One channel and its data for each model of a loss, and the loss's constraints. It can be pickled."""

    channels: Sequence[Channel]
    channel_data: Sequence[ChannelData]
    constraints: Sequence[Any]
    errordef: float

    @classmethod
    def from_loss(cls, loss: Any) -> LossSpec:
        validate_loss_class(loss)
        channels: list[Channel] = []
        for model, fit_range in zip(loss.model, loss.fit_range, strict=True):
            if loss.is_extended and not model.is_extended:
                raise ValueError(f"The loss is extended, but its model {model.name} has no yield.")
            if isinstance(model, ZfitBinnedPDF) == isinstance(loss, _LOSS_CLASSES[:2]):
                raise TypeError(f"The model {model.name} is binned, but the loss is not. Use `to_unbinned` on it.")
            if isinstance(model, ZfitBinnedPDF):
                chi2_errors = get_loss_option(loss, "errors") if loss.errordef == 1 else None
                channels.append(BinnedChannel(model, loss.is_extended, chi2_errors))
            else:
                channels.append(UnbinnedChannel(model, fit_range, loss.is_extended))
        channel_data = [channel.read_data(data) for channel, data in zip(channels, loss.data, strict=True)]
        return cls(channels, channel_data, list(loss.constraints), loss.errordef)

    @property
    def models(self) -> list[Any]:
        return [channel.model for channel in self.channels]

    @property
    def is_binned(self) -> bool:
        return isinstance(self.channels[0], BinnedChannel)

    def iter_variants(self) -> Iterator[LossSpec]:
        """Yield the fastest form of the loss, and for a binned one also that in which zfit integrates the bins."""
        yield self
        if self.is_binned:
            yield replace(self, channels=[replace(channel, use_quadrature=False) for channel in self.channels])  # type: ignore[type-var]


def validate_loss_class(loss: Any) -> None:
    """Raise a TypeError unless `loss` computes its value as one of zfit's likelihoods or chi-squared losses does."""
    classes = type(loss).__mro__
    base = next((cls for cls in classes if cls in _LOSS_CLASSES), None)
    if base is None:
        raise TypeError(f"Expected the result of a likelihood or chi-squared fit, not a {type(loss).__name__}.")
    for subclass in classes[: classes.index(base)]:
        for name, member in vars(subclass).items():
            if callable(member) and hasattr(base, name) and not name.startswith("__"):
                raise TypeError(
                    f"{subclass.__name__} overrides `{name}` of {base.__name__}, so its dependence on the data is "
                    f"unknown. Use {base.__name__} itself, with any further term as a constraint."
                )


@contextmanager
def use_fitted_values(result: zfit.result.FitResult) -> Iterator[None]:
    """Give the parameters of `result` their fitted values within the context."""
    if not isinstance(result, zfit.result.FitResult):
        raise TypeError(f"Expected the result of a likelihood or chi-squared fit, not a {type(result).__name__}.")
    if isinstance(result.loss, str):
        raise ValueError("The result is frozen, and so has lost its loss. Pass it before calling `freeze`.")
    with restore_parameters(result.params):
        assign_parameters((param, entry["value"]) for param, entry in result.params.items())
        yield


def validate_minimum(result: zfit.result.FitResult, loss_value: float) -> None:
    """Raise a ValueError unless `loss_value`, the loss's full value at the fitted parameters, is that of the fit."""

    def is_minimum(value: float) -> bool:
        return bool(np.isclose(value, result.fmin, rtol=1e-9, atol=1e-3, equal_nan=True))

    # Some of zfit's PDFs are normalized less accurately in a graph, which its own minimizers use.
    if not is_minimum(loss_value) and not is_minimum(float(result.loss.value(full=True))):
        raise ValueError(
            f"The loss was {result.fmin:.4f} at the fitted values, and is now {loss_value:.4f} there. A fixed "
            "parameter, a constraint or the data have changed since the fit. Set them back, or fit again."
        )
