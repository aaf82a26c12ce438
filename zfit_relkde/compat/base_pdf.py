"""zfit's base class for PDFs, with overrides of its private methods."""

from __future__ import annotations

from abc import abstractmethod
from typing import Any

import numpy as np
import tensorflow as tf
import zfit
from zfit.core.serialmixin import SerializableMixin
from zfit.interface import ZfitParameter, ZfitPDF
from zfit.serialization import Serializer

from ..exceptions import TooLargeError
from ..geometry.region import Region

HS3_TYPE = "zfit_relkde"


class PatchedPDF(zfit.pdf.BasePDF, SerializableMixin):
    """The base of `Density`, its only direct subclass. It overrides methods that zfit does not offer as hooks.

    A subclass sets `_children` before it calls `__init__`. The children's parameters count as this PDF's, but their
    yields do not. The class is not a zfit functor, because zfit samples the children of an extended functor in place
    of the functor itself.
    """

    _children: tuple[ZfitPDF, ...]
    _conditional_obs: tuple[str, ...] = ()
    """The `given` variables. If there are any, the unnormalized density integrates to 1 at each of their values."""

    @property
    @abstractmethod
    def region(self) -> Region:
        """The region outside which the PDF is zero."""

    @abstractmethod
    def _convert_limits(self, limits: Any) -> Any:
        """Return a user's `limits` or `norm` argument as a type that zfit accepts."""

    def _initialize_yield(self, value: Any) -> None:
        """Set the yield as zfit's constructor does. None and False leave the PDF unextended."""
        if value is not None and value is not False:
            self._set_yield(value)

    def sample(self, n: Any = None, *args: Any, **kwargs: Any) -> zfit.Data:
        count = self.get_yield() if n is None or isinstance(n, str) else n
        if count is not None and tf.executing_eagerly():
            # zfit casts the count to int32, in which it would wrap around.
            count = float(np.max(count.value() if isinstance(count, ZfitParameter) else count))
            if count > tf.int32.max:
                raise TooLargeError(f"zfit cannot sample {count:.3g} events at once. Draw fewer events at a time.")
        return super().sample(n, *args, **kwargs)

    def to_truncated(self, *args: Any, **kwargs: Any) -> zfit.pdf.TruncatedPDF:
        if self._conditional_obs:  # zfit would normalize the result over all variables
            raise ValueError(
                f"{self.name!r} is conditional on {self._conditional_obs}. Truncate it with `rk.restrict`."
            )
        return super().to_truncated(*args, **kwargs)

    def _get_params(self, floating: Any, is_yield: Any, extract_independent: Any, *, autograd: Any = None) -> Any:
        params = super()._get_params(floating, is_yield, extract_independent, autograd=autograd)
        if is_yield is True:
            return params
        options = {"floating": floating, "extract_independent": extract_independent, "autograd": autograd}
        return params.union(*(child.get_params(is_yield=False, **options) for child in self._children))

    def _convert_sort_space(self, obs: Any = None, axes: Any = None, limits: Any = None) -> zfit.Space:
        if limits is self.space or limits is self.norm:  # the evaluator recognizes these two by identity
            return limits
        return super()._convert_sort_space(obs, axes, self._convert_limits(limits))

    def _single_hook_log_normalization(self, norm: Any, options: Any) -> tf.Tensor:
        # zfit's implementation omits the logarithm.
        return tf.math.log(self._hook_normalization(norm, options))

    def _single_hook_sample(self, n: Any, limits: zfit.Space, x: Any = None) -> tf.Tensor:
        # zfit would trace a graph for each PDF, never free it, and reuse it for other boxes with the same boundary.
        return self._hook_sample(limits=limits, n=n)

    @classmethod
    def get_repr(cls) -> Any:
        """Return the HS3 representation that `install_patches` registers for all subclasses."""
        return Serializer.type_repr[HS3_TYPE]
