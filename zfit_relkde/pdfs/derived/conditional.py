"""The product of an efficiency and a model, normalized at each value of the conditioning variables."""

from __future__ import annotations

from collections.abc import Collection, Sequence
from contextlib import AbstractContextManager, nullcontext
from typing import Any

import numpy as np
import tensorflow as tf
import zfit
from zfit.interface import ZfitPDF

from ...compat.tracing import divide_rescaled
from ...data.sources import get_column_names
from ...numerics.arrays import Columns
from ...phase_spaces.base import PhaseSpace
from ...utils.diagnostics import skip_accuracy_checks
from ..base import Density
from ..unnormalized.base import FunctionDensity, UnnormalizedDensity
from .conditional_normalization import ConditionalNormalization
from .product import JointProductPDF


class ConditionalPDF(Density):
    """The result of `Density.conditional`, and of `Efficiency.apply` with `given` variables.

    It integrates to 1 over the other variables at each value of the `given` ones. With one such variable,
    `ConditionalNormalization` interpolates the normalization. With more, it is integrated for each event.
    """

    _kind_text = "a conditional density"

    def __init__(
        self,
        efficiency: Density,
        model: ZfitPDF,
        given: Sequence[str],
        *,
        obs: PhaseSpace,
        **options: Any,
    ) -> None:
        self._conditional_obs = obs.region.select_axes(given).obs
        if len(self._conditional_obs) >= len(obs.obs):
            raise ValueError(f"`given` must leave some of the variables {obs.obs} to be fitted.")

        self._factors = (efficiency, model)
        joint_factors = [get_joint_pdf(factor, self._conditional_obs) for factor in self._factors]
        with self._skip_redundant_accuracy_checks():
            self._joint = JointProductPDF(joint_factors, obs=obs)
        restricted_efficiency = JointProductPDF(joint_factors[:1], obs=obs)
        super().__init__(obs, children=[self._joint], **options)

        self._interpolated_normalization: ConditionalNormalization | None = None
        if len(self._conditional_obs) == 1:
            self._interpolated_normalization = ConditionalNormalization(
                self._joint, restricted_efficiency, self._conditional_obs[0], self.name
            )

    @property
    def joint(self) -> Density:
        """The product of the efficiency and the model, without the conditional normalization."""
        return self._joint

    def get_state(self) -> dict[str, Any]:
        efficiency, model = self._factors
        return {"efficiency": efficiency, "model": model, "given": self._conditional_obs, "obs": self.phase_space}

    def sample_conditional(self, given: Any, *, obs: str | Sequence[str] | None = None, **options: Any) -> zfit.Data:
        """See `Density.sample_conditional`."""
        if obs is None:
            given_obs = get_column_names(given)
            sampled_obs = {name for name in self.obs if name not in given_obs}
        else:
            sampled_obs = set(np.atleast_1d(obs))
        if sampled_obs.isdisjoint(self._conditional_obs):
            # At fixed conditioning variables the normalization is a constant, and expensive to compute.
            return self._joint.sample_conditional(given, obs=obs, **options)
        return super().sample_conditional(given, obs=obs, **options)

    def _skip_redundant_accuracy_checks(self) -> AbstractContextManager[object]:
        # With one conditioning variable, only the accuracy that `ConditionalNormalization` checks affects the values.
        return skip_accuracy_checks() if len(self._conditional_obs) == 1 else nullcontext()

    def _evaluate_conditional(self, columns: Columns) -> tf.Tensor:
        joint_density = self._joint.evaluator.get_active_density()
        joint_values = joint_density(columns)
        conditional_columns = {name: columns[name] for name in self._conditional_obs}
        if self._interpolated_normalization is None:
            normalization = joint_density.integrate_partial(self.region, conditional_columns)
        else:
            normalization = self._interpolated_normalization(conditional_columns)
        return divide_rescaled(joint_values, normalization)

    def _build_density(self) -> UnnormalizedDensity:
        with self._skip_redundant_accuracy_checks():
            mesh = self._joint.evaluator.get_active_density().mesh
        return FunctionDensity(self._evaluate_conditional, mesh, self.evaluator.is_constant)


def get_joint_pdf[T: ZfitPDF](pdf: T, fixed_obs: Collection[str]) -> T | Density:
    """Return a PDF that is proportional to `pdf` at each value of `fixed_obs`, without a normalization that cancels."""
    if isinstance(pdf, ConditionalPDF) and set(pdf.evaluator.conditional_obs) <= set(fixed_obs):
        return pdf.joint
    return pdf
