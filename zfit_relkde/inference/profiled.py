"""A loss in which the samples behind the templates are constrained nuisance parameters."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np
import zfit
from zfit.interface import ZfitPDF

from ..compat.counted_data import CountedBinnedData, CountedData
from ..efficiency.base import BaseEfficiency
from ..exceptions import RelKDEWarning
from ..likelihood.channels import UnbinnedChannel
from ..likelihood.engine import Likelihood
from ..likelihood.loss_spec import use_fitted_values
from ..likelihood.nuisance_pdfs import BinnedNuisancePDF, NuisancePDF
from ..likelihood.nuisances import ShapeNuisances
from ..utils.diagnostics import warn
from .fit_inputs import get_sample_names, read_likelihood, select_templates
from .linearized_fit import LinearizedFit
from .nuisance_directions import create_nuisances


def profiled(result: zfit.result.FitResult, *shapes: ZfitPDF | BaseEfficiency) -> zfit.loss.BaseLoss:
    """Return the result's loss with the shapes' samples as constrained nuisance parameters, and without their bias.

    Minimise it, and Minos, profile scans and hepstats' calculators include the samples' uncertainty. The new
    parameters are named after each shape's label or name, as in "background_stat_0", and have unit Gaussian
    constraints. Each toy that is drawn from the loss's models has them drawn from those, and Asimov data have them at
    0. The models live on the box around the phase space, so that hepstats can bin them; for that alone, the fit need
    not hold any estimated shape.

    Args:
        result: The result of the fit, binned or not.
        shapes: As for `template_effects`.

    Returns:
        A loss of the same class, with the same data, parameters and constraints, and the further ones.

    Raises:
        ValueError: As for `template_effects`.

    Examples:
        >>> fraction = zfit.Parameter("fraction", 0.3, 0, 1)
        >>> model = zfit.pdf.SumPDF([zfit.pdf.Gauss(0.5, 0.05, obs=line.space), pdf], fraction)
        >>> result = rk.Minuit().minimize(zfit.loss.UnbinnedNLL(model, model.sample(5000)))
        >>> min(param.name for param in rk.Minuit().minimize(rk.profiled(result)).params)
        'RelativeKDE_stat_0'
    """
    with use_fitted_values(result):
        likelihood = read_likelihood(result)
        if any(data.is_weighted for data in likelihood.spec.channel_data):
            warn(
                "The data are weighted, so the loss is no likelihood, and its intervals and limits do not cover. "
                "Take the errors from `template_effects`.",
                RelKDEWarning,
            )
        return create_profiled_loss(result.loss, likelihood, likelihood.space.read_point(), shapes)


def create_profiled_loss(
    loss: Any, likelihood: Likelihood, point: np.ndarray, shapes: Sequence[Any] = ()
) -> zfit.loss.BaseLoss:
    """Return `loss`, whose engine is `likelihood`, with the nuisance parameters that matter at `point`."""
    spec = likelihood.spec
    nuisances = ShapeNuisances((), ())
    if templates := select_templates(spec, shapes):
        fit = LinearizedFit(likelihood, likelihood.observed, point, templates)
        used_names = {param.name for param in loss.get_params(floating=None)}
        nuisances = create_nuisances(fit, get_sample_names(templates, spec.models), used_names)

    constraints = list(spec.constraints)
    if nuisances.params:
        zeros = np.zeros(len(nuisances.params))
        sigma = zeros + (2 * spec.errordef) ** -0.5
        constraints.append(zfit.constraint.GaussianConstraint(list(nuisances.params), observation=zeros, sigma=sigma))
    if spec.is_binned:
        binned_models = [BinnedNuisancePDF(model, nuisances) for model in spec.models]
        histograms = [CountedBinnedData(h=data, name=data.name, label=data.label) for data in loss.data]
        return loss.create_new(model=binned_models, data=histograms, constraints=constraints)
    models = []
    datasets = []
    for channel, data in zip(spec.channels, spec.channel_data, strict=True):
        assert isinstance(channel, UnbinnedChannel)
        models.append(NuisancePDF(channel.model, nuisances, channel.fit_range))
        datasets.append(CountedData.from_data(channel.to_zfit_data(data, models[-1].space)))
    loss_class = zfit.loss.ExtendedUnbinnedNLL if loss.is_extended else zfit.loss.UnbinnedNLL
    return loss_class(models, datasets, constraints=constraints)
