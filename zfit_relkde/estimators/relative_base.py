"""The part of a relative kernel estimate on a grid that densities, efficiencies and ratios share."""

from __future__ import annotations

from dataclasses import replace
from typing import TYPE_CHECKING, Any, ClassVar, Self

import numpy as np

from ..data.sample_reader import SampleReader
from ..estimation import grids
from ..estimation.approximation.augmented_sample import get_exact_factor
from ..estimation.exposure import Exposure
from ..estimation.relative_kde import (
    RelativeConfig,
    RelativeEstimate,
    compute_min_node_counts,
    estimate_relative_kde,
)
from ..integration.grid_integrals import make_uniform_function
from ..model_selection.reselection import rescale_smoothing
from ..numerics.functions import Function, Product, Sum
from ..pdfs.base import Density
from ..pdfs.parameters import get_min_bandwidth, scale_bandwidths
from ..pdfs.unnormalized.base import UnnormalizedDensity
from ..pdfs.unnormalized.composite import get_uniform_density
from ..pdfs.unnormalized.exact_factor import create_exact_factor_density
from ..pdfs.unnormalized.grid import GridDensity
from ..utils.diagnostics import suppress_warnings
from ..utils.validation import validate_scales
from .base import Estimator
from .configs import RelativeKDEConfig
from .relative_method import (
    RelativeKDEState,
    build_approximation_density,
    build_method_config,
    summarize_relative_sample,
)
from .relative_resampler import RelativeKDEResampler
from .state import EstimatorState
from .summary_text import format_relative_method

if TYPE_CHECKING:
    from ..annotations import PerVariable, Value


class RelativeEstimator(Estimator):
    """A relative kernel estimate over any exposure: a table on the sample's grid, times a base density."""

    _config_class: ClassVar[type[RelativeKDEConfig]] = RelativeKDEConfig
    _resampler_class = RelativeKDEResampler

    state: RelativeKDEState
    _estimate: RelativeEstimate

    @property
    def bandwidth(self) -> tuple[Value, ...]:
        """The bandwidth on each variable."""
        return self.state.config.bandwidth

    def with_bandwidth(self, scale: PerVariable[float]) -> Self:
        """Return the estimate from the same sample and grid, with the bandwidth times a factor.

        Over a fitted approximation the kernel alone has little effect. So there a factor above 1 also smooths the fit,
        and a factor below 1 narrows the kernel to the bandwidth of a plain kernel estimate times that factor.

        Args:
            scale: One factor, or one for each variable.

        Returns:
            A new density.

        Examples:
            >>> pdf.with_bandwidth(2).bandwidth
            (0.4,)
        """
        scales = validate_scales(scale, self.obs)
        state = self.state
        if state.fit is None:
            config = replace(state.config, bandwidth=scale_bandwidths(self.bandwidth, scales))
            return self._clone(EstimatorState(state.summary, config, state.exposure))
        summary, model, kernel_scales = rescale_smoothing(
            state.summary, state.exposure, self._build_method_config(), state.fit, scales
        )
        config = replace(state.config, approximation=model, bandwidth=scale_bandwidths(self.bandwidth, kernel_scales))
        with suppress_warnings():
            return self._clone(EstimatorState(summary, config, state.exposure))

    def get_state(self) -> dict[str, Any]:
        stored = super().get_state()
        stored["result"] = replace(stored["result"], base_integrals=None)  # they are recomputed on demand
        return stored

    @classmethod
    def _summarize_sample(cls, reader: SampleReader, config: RelativeKDEConfig, exposure: Exposure) -> RelativeKDEState:
        return summarize_relative_sample(reader, config, exposure)

    def _build_method_config(self) -> RelativeConfig:
        return build_method_config(self.state.config, self.state.summary.grid)

    def _compute_estimate(self) -> RelativeEstimate:
        state = self.state
        grid = state.summary.grid
        method_config = self._build_method_config()
        smoothing = method_config.smoothing
        grids.warn_if_unresolved(grid.unwarped, smoothing.kernel, state.config.get_current_bandwidths())
        estimate = estimate_relative_kde(state.summary, state.exposure, method_config, state.fit, warn_negative=True)
        if estimate.approximation_values is not None:
            return replace(estimate, min_node_counts=None)
        min_bandwidths = [get_min_bandwidth(width) for width in self.bandwidth]
        return replace(estimate, min_node_counts=compute_min_node_counts(grid, smoothing, min_bandwidths))

    def _get_fit(self) -> np.ndarray | None:
        return self._estimate.approximation_values

    def _get_current_estimate(self) -> RelativeEstimate:
        if self.evaluator.is_constant:
            return self._estimate
        state = self.state
        estimate = estimate_relative_kde(state.summary, state.exposure, self._build_method_config(), state.fit)
        return replace(estimate, min_node_counts=self._estimate.min_node_counts)

    def _build_density(self) -> UnnormalizedDensity:
        return self._build_grid_density()

    def _build_grid_density(self) -> GridDensity:
        """Return the interpolated table times the base density."""
        estimate = self._get_current_estimate()
        if exact_factor := get_exact_factor(self.state.summary):
            cache = self.evaluator.cache
            base = cache.get_or_compute("exact factor", lambda: create_exact_factor_density(exact_factor))
        else:
            uniform = get_uniform_density(self.region, self.state.exposure.is_volume)
            base = build_approximation_density(self.state.config.approximation, uniform, estimate.uniform_offset)
        base_integrals = {} if estimate.base_integrals is None else {self.region: estimate.base_integrals}
        return GridDensity(estimate.interpolator, base, base_integrals, estimate.min_node_counts)

    def _build_numpy_function(self) -> Function | None:
        estimate = self._get_current_estimate()
        if exact_factor := get_exact_factor(self.state.summary):
            return Product((estimate.interpolator, exact_factor.function))
        base: Function = make_uniform_function(self.region, self.state.exposure.is_volume)
        if estimate.uniform_offset is not None:
            approximation = self.state.config.approximation
            assert isinstance(approximation, Density)
            approximation_function = approximation.evaluator.get_numpy_function()
            if approximation_function is None:
                return None
            base = Sum((approximation_function, Product((base,), estimate.uniform_offset)))
        return Product((estimate.interpolator, base))

    def _scale_smoothing(self, factor: float) -> Self:
        return self.with_bandwidth(factor)

    def _describe_method(self) -> str:
        return format_relative_method(self.state.config, self.region)
