"""The base class of the estimators that keep their events, and sum over them at each point."""

from __future__ import annotations

import numpy as np
import tensorflow as tf

from ..compat.tracing import call_with_taylor_expansion
from ..estimation.unbinned.estimate import UnbinnedEstimate
from ..geometry.traits import MirrorSymmetry
from ..numerics.arrays import Columns, as_tensors, take_rows
from ..numerics.floor import apply_floor
from ..pdfs.unnormalized.base import FunctionDensity, UnnormalizedDensity
from ..pdfs.unnormalized.composite import get_uniform_density
from .base import Estimator


class UnbinnedEstimator(Estimator):
    _estimate: UnbinnedEstimate

    def _build_base_density(self, estimate: UnbinnedEstimate) -> UnnormalizedDensity:
        """Return the density that multiplies the sum over events."""
        return get_uniform_density(self.region, in_transformed=True)

    def _compute_log_bandwidths(self) -> list[tf.Tensor]:
        """Return the logarithms of the bandwidths in unit coordinates if any is a parameter, and else no values."""
        return []

    def _check_estimate(self) -> None:
        base = self._build_base_density(self._estimate)
        self._estimate.check_negative_fraction(self.region, base.evaluate_numpy)

    def _build_density(self) -> UnnormalizedDensity:
        estimate = self._get_current_estimate()
        log_bandwidths = self._compute_log_bandwidths()
        base = self._build_base_density(estimate)

        def evaluate(columns: Columns) -> tf.Tensor:
            unit_coordinates = estimate.to_unit_coordinates(columns)
            event_sum = call_with_taylor_expansion(estimate.event_sum, unit_coordinates, log_bandwidths)
            # The factor is 1, and supplies the derivatives of the kernel's normalization, 1 / bandwidth.
            for log_bandwidth in log_bandwidths:
                event_sum *= tf.exp(tf.stop_gradient(log_bandwidth) - log_bandwidth)
            floored_sum = apply_floor(event_sum * estimate.pre_factor(columns), estimate.floor)
            return floored_sum * estimate.post_factor(columns) * base(columns)

        return FunctionDensity(evaluate, estimate.mesh, self.evaluator.is_constant)

    def _compute_variance(self, columns: Columns) -> np.ndarray:
        if self.region.get_traits(MirrorSymmetry):
            return self._compute_replica_variance(columns)
        estimate = self._get_current_estimate()
        is_inside = self.region.contains(columns)
        inside_columns = take_rows(columns, is_inside)
        pdf_values = np.asarray(self.evaluator.evaluate_normalized(as_tensors(inside_columns)))
        base = self._build_base_density(estimate)
        variance = np.zeros(len(is_inside))
        variance[is_inside] = estimate.compute_variance(
            inside_columns, pdf_values, self.evaluator.norm_region, base.evaluate_numpy
        )
        return variance
