"""The uncertainty and the variations of any density that is derived from templates."""

from __future__ import annotations

from typing import Any

import numpy as np
from zfit.interface import ZfitPDF

from ..data.blocks import extract_columns
from ..numerics.arrays import as_tensors
from ..pdfs.base import Density
from ..pdfs.grid_pdf import GridPDF
from ..pdfs.model_tree import find_templates
from ..pdfs.resampling import compute_replica_variance
from .base import Estimator
from .joint_resampler import get_joint_resamplers


def compute_uncertainty(pdf: Density, points: Any) -> np.ndarray:
    """Return the standard deviation of `pdf` at `points` over replicas of its templates."""
    templates = _require_templates(pdf, find_templates(pdf), "uncertainty")
    tensors = as_tensors(extract_columns(points, pdf.region))
    resamplers = get_joint_resamplers(templates)
    return np.sqrt(
        compute_replica_variance(lambda: pdf.evaluator.evaluate_normalized(tensors), templates, None, resamplers)
    )


def create_variations[T: Density](pdf: T) -> dict[str, T]:
    """Return `pdf` with each variation of each of its templates in turn."""
    candidates = [template for template in find_templates(pdf) if isinstance(template, Estimator | GridPDF)]
    templates = _require_templates(pdf, candidates, "variations")
    variations = {}
    for number, template in enumerate(templates, start=1):
        suffix = f" of part {number}" if len(templates) > 1 else ""
        for name, variation in template.variations().items():
            variations[name + suffix] = _replace_template(pdf, template.evaluator.template_id, variation)
    return variations


def _require_templates(pdf: Density, templates: list[Density], method_name: str) -> list[Density]:
    if not templates:
        raise ValueError(f"`{method_name}` needs a sample or a histogram with errors, but {pdf!r} was built without.")
    return templates


def _replace_template(value: Any, template_id: object, replacement: Density) -> Any:
    """Return `value`, a PDF or an entry of the state of one, with `replacement` for the template `template_id`."""
    if isinstance(value, list | tuple) and any(isinstance(item, ZfitPDF) for item in value):
        return [_replace_template(item, template_id, replacement) for item in value]
    if not isinstance(value, ZfitPDF):
        return value
    if all(template.evaluator.template_id != template_id for template in find_templates(value)):
        return value
    if not isinstance(value, Density):
        raise ValueError(
            f"`variations` cannot rebuild zfit's {type(value).__name__} {value.name!r}. Call it on the estimates in "
            "that, or use `rk.refit_variations`."
        )
    options = value.evaluator.zfit_options
    if value.evaluator.template_id == template_id:
        return replacement.copy(**options)
    state = {key: _replace_template(entry, template_id, replacement) for key, entry in value.get_state().items()}
    return value.from_state(**state, **options)
