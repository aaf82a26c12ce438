"""What the finite, smoothed samples behind a fit's templates do to its result."""

from __future__ import annotations

import itertools
from collections.abc import Iterator, Sequence
from typing import Any

import zfit
from zfit.interface import ZfitPDF

from ..efficiency.base import BaseEfficiency
from ..estimators.base import Estimator
from ..likelihood.loss_spec import use_fitted_values
from ..pdfs.grid_pdf import GridPDF
from ..pdfs.model_tree import find_templates, get_children, walk_model
from .effects_result import TemplateEffects
from .error_propagation import ErrorPropagator
from .fit_inputs import get_sample_names, read_likelihood, select_templates
from .linearized_fit import LinearizedFit


def template_effects(result: zfit.result.FitResult, *shapes: ZfitPDF | BaseEfficiency) -> TemplateEffects:
    """Return the bias and the extra covariance that estimated shapes give a fit, without refits.

    The shapes may lie anywhere in the models of a binned or unbinned loss. Those that share their events are treated
    as such. The corrected values ignore the parameters' limits; for an interval near one, use `profiled`.

    Args:
        result: The result of the fit.
        shapes: Estimated densities and efficiencies, or maps with errors. Default: all that the loss holds.

    Returns:
        The corrected values, with their errors and covariances. Printing it gives a table.

    Raises:
        ValueError: If a shape is not in the loss, keeps no sample or is built from the fitted data; if the data
            leave a parameter open; or if the loss has changed since the fit.

    Examples:
        >>> fraction = zfit.Parameter("fraction", 0.3, 0, 1)
        >>> model = zfit.pdf.SumPDF([zfit.pdf.Gauss(0.5, 0.05, obs=line.space), pdf], fraction)
        >>> result = rk.Minuit().minimize(zfit.loss.UnbinnedNLL(model, model.sample(5000)))
        >>> round(rk.template_effects(result).params["fraction"]["value"], 1)
        0.3
    """
    with use_fitted_values(result):
        likelihood = read_likelihood(result)
        models = likelihood.spec.models
        templates = select_templates(likelihood.spec, shapes)
        if not templates:
            raise ValueError("The fit's model holds no estimated density or efficiency, and no map with errors.")
        fit = LinearizedFit(likelihood, likelihood.observed, likelihood.space.read_point(), templates)
        propagator = ErrorPropagator(fit, get_sample_names(templates, models))
    return TemplateEffects(propagator, models, _find_composed_params(models), tuple(_iter_notes(fit, models)))


def _find_composed_params(models: Sequence[Any]) -> list[Any]:
    """Return the composed parameters in `models`, at any depth."""
    pending = [param for pdf in walk_model(*models) for param in pdf.params.values()]
    pending += [pdf.get_yield() for pdf in walk_model(*models) if pdf.is_extended]
    composed = {}
    while pending:
        param = pending.pop()
        if isinstance(param, zfit.ComposedParameter) and id(param) not in composed:
            composed[id(param)] = param
            pending += param.params.values()
    return list(composed.values())


def _iter_notes(fit: LinearizedFit, models: Sequence[Any]) -> Iterator[str]:
    for name in itertools.compress(fit.space.names, fit.at_limit):
        yield f"{name} was fitted at a limit. The values are those of a fit without it."
    samples = {sample.template.evaluator.template_id: sample for sample in fit.samples}
    nested_ids = {id(pdf) for template in find_templates(*models) for pdf in walk_model(*get_children(template))}
    estimates = {id(pdf): pdf for pdf in walk_model(*models) if isinstance(pdf, Estimator | GridPDF)}
    for pdf in estimates.values():
        if pdf.evaluator.systematics:  # its nominal estimate is listed too
            continue
        sample = samples.get(pdf.evaluator.template_id)
        if sample and not sample.has_events:
            yield f"The bias of {pdf.label} is not estimated, as it has no events where it is used."
        elif not sample and id(pdf) not in nested_ids:
            yield f"The bias and the error of {pdf.label} are not estimated: it counts as exact."
