"""The noise of the simulated events that normalize a model.

Its effect on a fit is the error of the model's scores, summed over those events. Independent residuals on a grid hold
the smooth part of that error. A few further residuals add what the events have within the cells, as at a narrow peak.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

from ..estimation.normalization import invert_positive, normalize_sum
from ..likelihood.array_components import Points
from ..likelihood.expression_builder import ExpressionBuilder
from ..pdfs.derived.monte_carlo_normalized import MonteCarloNormalizedPDF
from ..pdfs.derived.simulated_efficiency import SimulatedEfficiency, build_event_grid
from ..pdfs.model_tree import walk_model
from ..pdfs.overrides import DensityFactory
from .efficient_scores import compute_whitening, invert_semidefinite
from .sample_residuals import FoldResidual, SampleResiduals

_EVENTS_PER_NODE = 50
_MIN_EVENTS_AT_NODE = 3


class PointResiduals(SampleResiduals):
    """The residuals of `template`, which normalizes parts of `models`. `builder` evaluates those at `point`."""

    def __init__(
        self,
        template: SimulatedEfficiency,
        get_density: DensityFactory,
        models: Sequence[Any],
        builder: ExpressionBuilder,
        point: np.ndarray,
    ) -> None:
        self.template = template
        self.get_density = get_density
        self.has_events = True
        events = template.events
        self.grid = build_event_grid(events, _EVENTS_PER_NODE)
        self.scale_noise_ratio = float(np.sqrt(template.scale_variance * events.totals.effective_event_count))

        points = Points(events.columns)
        basis = points.get_interpolation_matrix(self.grid)
        sumw = events.get_point_weights() @ basis
        sumw2 = events.get_point_weights(power=2) @ basis
        sumw *= sumw * np.abs(sumw) > _MIN_EVENTS_AT_NODE * sumw2
        variances = sumw2 * invert_positive(sumw) ** 2
        self.node_probabilities = normalize_sum(sumw).reshape(self.grid.shape)
        zeros = np.zeros(self.grid.shape)
        self.fold_residuals = [
            FoldResidual(get_density, zeros, variances.reshape(zeros.shape), self.node_probabilities)
        ]

        template_id = template.evaluator.template_id
        pdfs = {
            pdf.evaluator.template_id: pdf
            for pdf in walk_model(*models)
            if isinstance(pdf, MonteCarloNormalizedPDF) and pdf.simulation.evaluator.template_id == template_id
        }
        slopes = [builder.build_density(pdf, points).compute_jacobian(point) for pdf in pdfs.values()]
        influences = np.vstack(slopes) * template.volumes
        by_event = (
            influences.reshape(len(influences), -1, len(events.chunk)).sum(axis=1) if len(influences) else influences
        )
        self.replica_residuals = self._build_missing_residuals(by_event @ by_event.T, influences @ basis, variances)

    def _build_missing_residuals(
        self, covariance: np.ndarray, jacobian: np.ndarray, variances: np.ndarray
    ) -> np.ndarray:
        """Return residuals that raise the covariance of quantities with this `jacobian` on the grid to `covariance`."""
        if not covariance.any():
            return np.zeros((0, self.grid.size))
        whitening = compute_whitening(covariance)
        jacobian = whitening @ jacobian
        binned_fractions, vectors = np.linalg.eigh(jacobian * variances @ jacobian.T)
        shifts = (vectors * np.sqrt(np.maximum(1 - binned_fractions, 0))).T
        # The most probable residuals that cause these shifts. Their mean square counts, as for replicas.
        directions = jacobian * variances
        return np.sqrt(len(shifts)) * shifts @ invert_semidefinite(directions @ jacobian.T) @ directions

    def compute_smooth_influence(
        self, jacobian: np.ndarray, probabilities: np.ndarray, node_count: float
    ) -> np.ndarray:
        """Return zeros. The noise is exact only for the scores, so no other weights may be fitted to it."""
        return np.zeros_like(jacobian)
