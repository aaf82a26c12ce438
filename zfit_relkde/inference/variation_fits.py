"""Refits with the alternative estimates of each template."""

from __future__ import annotations

import pandas as pd
import zfit
from zfit.interface import ZfitPDF

from ..efficiency.base import BaseEfficiency
from ..estimators.resampler import create_replica_override
from ..likelihood.loss_spec import use_fitted_values
from ..likelihood.migrad import MinuitConfig, describe_failure
from ..utils.progress import iter_with_progress
from .fit_inputs import get_sample_names, read_likelihood, select_templates

_TOLERANCE = 1e-5  # a shift is then known to 0.005 standard deviations


def refit_variations(result: zfit.result.FitResult, *shapes: ZfitPDF | BaseEfficiency) -> pd.DataFrame:
    """Return the shifts of the fitted values if each shape in turn is replaced by each of its `variations()`.

    Args:
        result: The result of the fit.
        shapes: As for `template_effects`.

    Returns:
        One column for each parameter, and one row for each "shape" and "variation".

    Raises:
        ValueError: If no shape has variations, or if a refit fails; and as for `template_effects`.

    Examples:
        >>> fraction = zfit.Parameter("fraction", 0.3, 0, 1)
        >>> model = zfit.pdf.SumPDF([zfit.pdf.Gauss(0.5, 0.05, obs=line.space), pdf], fraction)
        >>> result = rk.Minuit().minimize(zfit.loss.UnbinnedNLL(model, model.sample(5000)))
        >>> rk.refit_variations(result).index.tolist()
        [('RelativeKDE', 'smoother'), ('RelativeKDE', 'rougher')]
    """
    with use_fitted_values(result):
        likelihood = read_likelihood(result)
        spec = likelihood.spec
        templates = select_templates(spec, shapes)
        variations = {
            (shape_name, name): (template, variation)
            for shape_name, template in zip(get_sample_names(templates, spec.models), templates, strict=True)
            if hasattr(template, "variations")
            for name, variation in template.variations().items()
        }
        if not variations:
            raise ValueError("The fit's model holds no estimated shape that has variations.")
        config = MinuitConfig(spec.errordef, _TOLERANCE)
        nominal = likelihood.fit(likelihood.observed, likelihood.space.read_point(), config).point
        shifts = []
        for key, (template, variation) in iter_with_progress(list(variations.items()), "Refits"):
            overrides = {template.evaluator.template_id: create_replica_override(template, variation)}
            fit = likelihood.fit(likelihood.observed._replace(overrides=overrides), nominal, config)
            if not fit.minuit.valid:
                raise ValueError(f"The refit with {key[0]} as {key[1]!r} failed: {describe_failure(fit.minuit)}")
            shifts.append(fit.point - nominal)
    index = pd.MultiIndex.from_tuples(list(variations), names=["shape", "variation"])
    return pd.DataFrame(shifts, index, likelihood.space.names)
