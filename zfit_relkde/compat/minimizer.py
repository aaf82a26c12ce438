"""Subclasses of zfit's `Minuit` and `FitResult` that need not trace the loss, and access to the loss's internals."""

from __future__ import annotations

import functools
from abc import abstractmethod
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager, nullcontext
from types import SimpleNamespace
from typing import Any

import iminuit
import numpy as np
import tensorflow as tf
import zfit
from zfit.minimizers.baseminimizer import minimize_supports
from zfit.minimizers.errors import WeightCorr, dict_to_matrix, matrix_to_dict

from ..utils.cache import LRUCache
from .graphs import disable_graphs
from .parameters import restore_parameters

_CACHE_SIZE = 16


def get_attached_cache(owner: object) -> LRUCache:
    """Return a cache that lives as long as the zfit object `owner`, and is not pickled with it."""
    return vars(owner).setdefault("_relkde_cache", LRUCache(_CACHE_SIZE))


def get_loss_option(loss: zfit.loss.BaseLoss, name: str) -> Any:
    return loss._options.get(name)


def evaluate_loss(loss: zfit.loss.BaseLoss, constraints: list[Any], *, eager: bool) -> float:
    """Return zfit's value of `loss` with only `constraints`, and without the Poisson terms in the data alone.

    `loss.value` would first evaluate the loss once more, to select an offset.
    """
    log_offset = tf.zeros([], tf.float64)
    with disable_graphs() if eager else nullcontext():
        value = loss._call_value(loss.model, loss.data, loss.fit_range, constraints, log_offset)
    return float(np.reshape(value, ()))


class PatchedFitResult(zfit.result.FitResult):
    """A result whose errors come from its iminuit instance and from a function, and never from the zfit loss."""

    _compute_score_covariance: Callable[[], np.ndarray] | None

    def _covariance(self, method: Any, *, weightcorr: Any = None) -> dict[Any, float]:
        if weightcorr != WeightCorr.ASYMPTOTIC or not self.loss.is_weighted or not self._compute_score_covariance:
            return super()._covariance(method, weightcorr=weightcorr)
        uncorrected = super()._covariance(method, weightcorr=WeightCorr.FALSE)
        if not uncorrected:
            return {}
        params = list(self.params)
        inverse_hessian = dict_to_matrix(params, uncorrected)
        return matrix_to_dict(params, inverse_hessian @ self._compute_score_covariance() @ inverse_hessian)

    @contextmanager
    def _input_check_reset_params(self, params: Any) -> Iterator[Any]:
        with restore_parameters(self.params):
            yield self._input_check_params(params)

    @functools.cached_property
    def fminopt(self) -> float:
        """The minimum with the offset that zfit selects for the loss."""
        with disable_graphs():
            return self.fmin + float(self.loss.value(full=False) - self.loss.value(full=True))

    def freeze(self) -> None:
        self.fminopt  # noqa: B018 (it needs the loss, which freezing drops)
        self._compute_score_covariance = None
        super().freeze()


class PatchedMinuit(zfit.minimize.Minuit):
    """zfit's minimizer with a hook, `_try_minimize`, that may return the result in its place."""

    @abstractmethod
    def _try_minimize(self, loss: zfit.loss.BaseLoss, params: Sequence[zfit.Parameter]) -> PatchedFitResult | str:
        """Return the result, or the reason why zfit must do the fit."""

    @minimize_supports(init=True)
    def _minimize(self, loss: zfit.loss.BaseLoss, params: Sequence[zfit.Parameter], init: Any) -> Any:
        result = self._try_minimize(loss, params)
        if not isinstance(result, str):
            return result
        zfit_result = super()._minimize(loss=loss, params=params, init=init)
        zfit_result.info.update(engine="zfit", engine_note=result)
        return zfit_result

    def _create_result(
        self,
        loss: zfit.loss.BaseLoss,
        values: Mapping[zfit.Parameter, float],
        minuit: iminuit.Minuit,
        full_minimum: float,
        compute_score_covariance: Callable[[], np.ndarray],
    ) -> PatchedFitResult:
        """Return the result of `minuit`. `compute_score_covariance` serves the correction for weights."""
        self._minuit_minimizer = minuit
        params = list(values)
        criterion = self.create_criterion(loss, params)
        criterion.last_value = minuit.fmin.edm  # type: ignore[union-attr]
        # The constructor evaluates the loss, so it is given an object that already knows the value.
        evaluated_loss = SimpleNamespace(value=lambda full: full_minimum)
        result = PatchedFitResult.from_minuit(
            evaluated_loss, params, minuit, self.copy(), None, list(values.values()), criterion=criterion
        )
        result.info["engine"] = "zfit_relkde"
        result._loss = loss
        result._compute_score_covariance = compute_score_covariance
        return result
