"""The likelihood and the templates behind a user's fit result."""

from __future__ import annotations

from collections import Counter
from collections.abc import Sequence
from typing import Any

import zfit

from ..efficiency.base import BaseEfficiency
from ..likelihood.engine import Likelihood
from ..likelihood.loss_spec import LossSpec
from ..likelihood.nuisance_pdfs import BinnedNuisancePDF, NuisancePDF
from ..pdfs.base import Density
from ..pdfs.derived.simulated_efficiency import SimulatedEfficiency
from ..pdfs.model_tree import find_fit_templates, find_templates, get_children, get_custom_label, walk_model
from .data_overlap import validate_independence


def is_profiled(loss: Any) -> bool:
    return any(isinstance(model, NuisancePDF | BinnedNuisancePDF) for model in loss.model)


def read_likelihood(result: zfit.result.FitResult) -> Likelihood:
    """Return the likelihood of `result`, whose parameters must have their fitted values."""
    if is_profiled(result.loss):
        raise ValueError(
            "This is the result of a `profiled` loss, which already holds the samples' errors. Pass the result that "
            "was given to `profiled`."
        )
    return Likelihood.from_result(result)


def select_templates(spec: LossSpec, shapes: Sequence[Any]) -> list[Density]:
    """Return the templates in `shapes`, which must be among those of `spec`. Without `shapes`, return all."""
    available = {template.evaluator.template_id: template for template in find_fit_templates(*spec.models)}
    selected = {}
    for shape in shapes:
        templates = find_templates(shape.density if isinstance(shape, BaseEfficiency) else shape)
        if not templates:
            raise ValueError(f"{shape!r} was not estimated from a sample that it keeps, so its effects are unknown.")
        # An efficiency stands for the `points` that it was applied with.
        simulations = [template for template in available.values() if _is_simulation_of(template, shape)]
        if simulations:
            templates = simulations + [item for item in templates if item.evaluator.template_id in available]
        for template in templates:
            if template.evaluator.template_id not in available:
                raise ValueError(
                    f"{shape!r} is not part of the fit's model, or only serves inside another estimator there."
                )
            selected[template.evaluator.template_id] = template
    templates = list((selected or available).values())
    validate_independence(spec, templates)
    return templates


def _is_simulation_of(template: Density, shape: Any) -> bool:
    are_related = isinstance(template, SimulatedEfficiency) and isinstance(shape, BaseEfficiency)
    return are_related and any(pdf is shape.density for pdf in walk_model(template))


def get_sample_names(templates: Sequence[Density], models: Sequence[Any]) -> list[str]:
    """Return a unique name for each of `templates`: the innermost label that a user gave it or a PDF of it alone."""
    labels = {template.evaluator.template_id: template.label for template in templates}
    for pdf in walk_model(*models):  # from the outside in
        contained = find_templates(pdf)
        is_wrapper = len(contained) == 1 and (pdf is contained[0] or len(get_children(pdf)) == 1)
        if is_wrapper and contained[0].evaluator.template_id in labels and (label := get_custom_label(pdf)):
            labels[contained[0].evaluator.template_id] = label
    totals = Counter(labels.values())
    seen: Counter[str] = Counter()
    names = []
    for label in labels.values():
        seen[label] += 1
        names.append(label if totals[label] == 1 else f"{label}_{seen[label]}")
    return names
