"""The minimizer that stands in for zfit's `Minuit`."""

from __future__ import annotations

import functools
import itertools
from collections.abc import Mapping, Sequence

import numpy as np
import zfit

from ..compat.minimizer import PatchedFitResult, PatchedMinuit, get_attached_cache
from ..compat.parameters import assign_parameters, restore_parameters
from .engine import Fit, Likelihood, compute_poisson_constant, compute_zfit_value
from .loss_spec import LossSpec
from .migrad import MinuitConfig
from .newton import MODEL_ERRORS
from .objective import Objective

_MIN_VERBOSITY_FOR_PROGRESS = 7
_EAGER_CHECKS = 5  # a graph pays off only for a loss that is fitted again and again


class Minuit(PatchedMinuit):
    """A faster `zfit.minimize.Minuit`, with the same arguments, for any zfit loss and for hepstats.

    It evaluates and differentiates each component of the loss in that component's own parameters, and takes Newton
    steps to the minimum. iminuit's Migrad then decides on convergence and validity, and zfit's own value of the loss
    must confirm the minimum. Where it does not, or where the loss is of another class, zfit's minimizer does the fit.

    `minimize` returns a `zfit.result.FitResult`, whose `hesse` and `errors` are fast too. Its `info["engine"]` is
    "zfit_relkde", or "zfit" with the reason in `info["engine_note"]`.

    Args:
        tol: The largest estimated distance to the minimum. Default: 0.001.
        mode: Minuit's strategy, from 0 to 2. Default: 1.
        verbosity: From 0 to 10. From 7 up, Minuit prints its progress.
        maxiter: The most calls of the loss in one run of Migrad. Default: Minuit's limit.
        name: The name in the result.
        gradient, strategy: As for zfit's minimizer, and used only if that does the fit.
        options, criterion: As for zfit's minimizer, which then does the fit.

    Examples:
        >>> mean = zfit.Parameter("mean", 0.4, 0, 1)
        >>> loss = zfit.loss.UnbinnedNLL(zfit.pdf.Gauss(mean, 0.01, obs=line.space), line.data([0.49, 0.51]))
        >>> result = rk.Minuit().minimize(loss)
        >>> print(f"{result.params[mean]['value']:.4f} +- {result.hesse()[mean]['error']:.4f}")
        0.5000 +- 0.0071
    """

    def __init__(
        self,
        tol: float | None = None,
        mode: int | None = None,
        gradient: bool | str | None = None,
        verbosity: int | None = None,
        options: Mapping[str, object] | None = None,
        maxiter: int | None = None,
        criterion: type | None = None,
        strategy: type | None = None,
        name: str | None = None,
    ) -> None:
        super().__init__(tol, mode, gradient, verbosity, dict(options or {}), maxiter, criterion, strategy, name)

    def _try_minimize(self, loss: zfit.loss.BaseLoss, params: Sequence[zfit.Parameter]) -> PatchedFitResult | str:
        options = dict(self.minimizer_options)
        config = MinuitConfig(
            errordef=loss.errordef,
            tolerance=self.tol,
            strategy=options.pop("strategy"),
            max_calls=options.pop("ncall") or None,
            print_level=2 if self.verbosity >= _MIN_VERBOSITY_FOR_PROGRESS else 0,
        )
        if options or self.criterion is not zfit.minimize.EDM:
            return "The minimizer has `options` or a `criterion`."
        try:
            spec = LossSpec.from_loss(loss)
        except (TypeError, ValueError) as error:
            return str(error)

        fit_counter = get_attached_cache(loss).get_or_compute("fits", itertools.count)
        is_eager = next(fit_counter) < _EAGER_CHECKS

        @functools.cache
        def evaluate_with_zfit(*values: float) -> float:
            assign_parameters(zip(params, values, strict=True))
            return compute_zfit_value(loss, is_eager)

        for variant in spec.iter_variants():
            try:
                with restore_parameters(params):
                    likelihood = Likelihood(variant, params)
                    start = likelihood.space.read_point()
                    fit = likelihood.fit(likelihood.observed, start, config, lambda point: evaluate_with_zfit(*point))
                    zfit_value = evaluate_with_zfit(*fit.point)
            except MODEL_ERRORS as error:
                note = str(error)
                continue
            if likelihood.agrees_with(fit.minimum, zfit_value):
                values = dict(zip(params, fit.point.tolist(), strict=True))
                assign_parameters(values.items())
                full_minimum = zfit_value + compute_poisson_constant(spec)
                score_covariance = functools.partial(_compute_score_covariance, fit, likelihood.constraints)
                result = self._create_result(loss, values, fit.minuit, full_minimum, score_covariance)
                result.info["engine_minimum"] = fit.minimum
                return result
            note = f"zfit gives the loss {zfit_value} where its components add up to {fit.minimum}."
        return note


def _compute_score_covariance(fit: Fit, constraints: Sequence[Objective]) -> np.ndarray:
    """Return the middle matrix of zfit's asymptotic correction, where a constraint is an event of weight 1."""
    covariance = fit.objective.compute_score_covariance(fit.point)
    for constraint in constraints:
        gradient = constraint.compute_gradient(fit.point)
        covariance += np.outer(gradient, gradient)
    return covariance
