"""The pointwise variance of an efficiency, or of an expression of several."""

from __future__ import annotations

from collections import Counter
from collections.abc import Sequence

import numpy as np

from ..estimators.joint_resampler import get_joint_resamplers
from ..numerics.arrays import Columns, as_tensors
from ..pdfs.base import Density
from ..pdfs.grid_pdf import HistogramResampler
from ..pdfs.model_tree import find_templates
from ..pdfs.resampling import compute_replica_variance, get_resampler
from .algebra import iter_operands


def compute_variance(density: Density, templates: Sequence[Density], columns: Columns) -> np.ndarray:
    """Return the variance of the unnormalized `density` at `columns`, due to the `templates` within it.

    The errors of a map are propagated linearly if each point depends on it at only one position. All other templates
    are resampled.
    """
    tensors = as_tensors(columns)

    def evaluate() -> np.ndarray:
        return np.asarray(density.evaluator.get_active_density()(tensors))

    operands = list(iter_operands(density))
    # Two copies of a map have the same seed.
    use_counts = Counter(get_resampler(template).seed for operand in operands for template in find_templates(operand))
    operand_ids = {operand.evaluator.template_id for operand in operands}

    variances = []
    resampled = []
    for template in templates:
        resampler = get_resampler(template)
        is_pointwise = template.evaluator.template_id in operand_ids and use_counts[resampler.seed] == 1
        if is_pointwise and isinstance(resampler, HistogramResampler) and resampler.supports_linear_variance:
            variances.append(resampler.compute_linear_variance(evaluate))
        else:
            resampled.append(template)
    if resampled:
        variances.append(compute_replica_variance(evaluate, resampled, resamplers=get_joint_resamplers(resampled)))
    return np.sum(variances, axis=0)
