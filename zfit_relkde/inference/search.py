"""What limits and significances share: a fit's likelihood with the samples' errors, and its parameter of interest."""

from __future__ import annotations

import functools
from collections.abc import Iterator
from contextlib import contextmanager

import numpy as np
import zfit

from ..likelihood.engine import Likelihood
from ..likelihood.expressions import Expression
from ..likelihood.loss_spec import LossSpec, use_fitted_values
from .fit_inputs import is_profiled, select_templates
from .profile_likelihood import FitError, ProfileLikelihood
from .profiled import create_profiled_loss
from .toy_constraints import build_residuals

_MAX_EXCESS_LOSS = 0.01
_MAX_FRACTION_OF_LIMIT = 0.999


class Search:
    """`likelihood` with its parameter of interest `index`, which is 0 without a signal. The fits begin at `start`."""

    def __init__(self, likelihood: Likelihood, index: int, start: np.ndarray) -> None:
        self.likelihood = likelihood
        self.index = index
        self.parameter = likelihood.space.params[index]
        self.upper_limit = float(likelihood.space.upper[index])
        self.observed = ProfileLikelihood(likelihood.build_objective(likelihood.observed), index, start, "the data")

    def select_reference_value(self) -> float:
        """Return the best fit, raised if need be to a signal that the data can just resolve."""
        return max(self.observed.fit_freely().value, self.observed.estimate_upper_error())

    @functools.cached_property
    def constraint_residuals(self) -> list[Expression]:
        """The expressions whose observations the constraints hold, each with a standard normal error."""
        point = self.observed.fit_freely().point
        return [item for constraint in self.likelihood.constraints for item in build_residuals(constraint, point)]


@contextmanager
def prepare_search(result: zfit.result.FitResult, parameter: zfit.Parameter | str) -> Iterator[Search]:
    """Yield the search for a positive `parameter`, with nuisances for all samples. On exit all values are restored."""
    with use_fitted_values(result):
        index = _find_parameter(result, parameter)
        likelihood = Likelihood.from_result(result)
        _validate_likelihood(likelihood, index)
        fitted_point = likelihood.space.read_point()
        search = Search(likelihood, index, fitted_point)
        _validate_fit(search, result, fitted_point)
        if not is_profiled(result.loss) and select_templates(likelihood.spec, ()):
            search = _add_sample_nuisances(search, result.loss)
        yield search


def _find_parameter(result: zfit.result.FitResult, parameter: zfit.Parameter | str) -> int:
    if not isinstance(parameter, str | zfit.interface.ZfitParameter):
        raise TypeError(f"`parameter` must be a zfit parameter or its name, not {parameter!r}.")
    for index, candidate in enumerate(result.params):
        if candidate.name == parameter if isinstance(parameter, str) else candidate is parameter:
            return index
    raise ValueError(
        f"`parameter` is {getattr(parameter, 'name', parameter)!r}, which is not one of the parameters that float in "
        f"the fit: {[param.name for param in result.params]}. Write the model in terms of it, and let it float."
    )


def _validate_likelihood(likelihood: Likelihood, index: int) -> None:
    space = likelihood.space
    if likelihood.spec.errordef != 0.5:
        raise TypeError("Limits and significances need the result of a likelihood fit, not of a chi-squared fit.")
    if any(data.is_weighted for data in likelihood.spec.channel_data):
        raise ValueError(
            "The data are weighted, so the loss is no likelihood, and its limits and significances would be wrong. "
            "Fit the unweighted events, with the efficiency and the background in the model."
        )
    if not space.lower[index] <= 0 < space.upper[index]:
        raise ValueError(
            f"{space.names[index]} has the limits {space.lower[index]:g} and {space.upper[index]:g}. They must include "
            "0, which stands for no signal, and positive values."
        )


def _validate_fit(search: Search, result: zfit.result.FitResult, fitted_point: np.ndarray) -> None:
    """Raise if the user's fit has failed, or ends at the upper limit. Below 0 a likelihood need not have a minimum."""
    best_fit = search.observed.fit_freely()
    name = search.parameter.name
    excess_loss = search.observed.objective.evaluate(fitted_point) - best_fit.loss
    if not result.converged and fitted_point[search.index] >= 0 and excess_loss > _MAX_EXCESS_LOSS:
        raise FitError(
            f"The fit has failed: it did not converge, and its loss lies {excess_loss:.3g} above that at {name} = "
            f"{best_fit.value:g}. Fit again."
        )
    if best_fit.loss == np.inf:
        raise FitError("The fit has failed: the model has a density of 0 at some event.")
    if best_fit.value >= _MAX_FRACTION_OF_LIMIT * search.upper_limit:
        raise ValueError(f"The best fit of {name} lies at its upper limit of {search.upper_limit:g}. Raise that limit.")


def _add_sample_nuisances(search: Search, loss: zfit.loss.BaseLoss) -> Search:
    """Return `search` on the profiled loss. It is linearized with some signal, whose template has no effect at 0."""
    reference = search.observed.fit_at(search.select_reference_value())
    space = search.likelihood.space
    space.assign_point(reference.point)
    profiled_loss = create_profiled_loss(loss, search.likelihood, reference.point)
    space.assign_point(reference.point)
    known_ids = set(map(id, loss.get_params(floating=None)))
    nuisances = [param for param in profiled_loss.get_params() if id(param) not in known_ids]
    likelihood = Likelihood(LossSpec.from_loss(profiled_loss), [*space.params, *nuisances])
    return Search(likelihood, search.index, likelihood.space.read_point())
