"""The relative kernel estimator that sums over the events, without a grid."""

from __future__ import annotations

from dataclasses import replace
from typing import TYPE_CHECKING, Literal, Self

import numpy as np
import tensorflow as tf
from numpy.typing import ArrayLike
from zfit.interface import ZfitPDF

from ..data.dequantization import dequantize
from ..data.event_sample import EventSample
from ..data.sample_reader import SampleReader, require_positive_sumw
from ..data.selection import ForbiddenEventPolicy
from ..estimation import grids
from ..estimation.exposure import Exposure
from ..estimation.normalization import BaseDensity
from ..estimation.relative_kde import RelativeConfig
from ..estimation.smoothed_ratio import FixedBandwidth
from ..estimation.unbinned.estimate import UnbinnedEstimate
from ..estimation.unbinned.exact_kde import build_exact_kde_mesh, compute_static_bandwidth, estimate_exact_kde
from ..geometry.region import Region
from ..integration.grid_integrals import compute_uniform_node_integrals
from ..integration.mesh import Mesh
from ..model_selection.bandwidth import select_bandwidth
from ..model_selection.reselection import limit_to_residual_bandwidth
from ..numerics.arrays import RandomGenerator, as_tensor
from ..numerics.grid import Grid
from ..numerics.kernels import get_kernel
from ..pdfs.building_blocks import restrict_to_phase_space
from ..pdfs.parameters import (
    Bandwidth,
    can_change,
    get_bandwidth_values,
    get_min_bandwidth,
    scale_bandwidths,
    validate_bandwidth,
)
from ..pdfs.unnormalized.base import UnnormalizedDensity
from ..utils.validation import validate_scales
from .arguments import reject_zfit_kde_arguments, resolve_phase_space
from .configs import ExactKDEConfig
from .relative_method import build_approximation_density, compute_pdf_node_integrals
from .resampler import EstimatorResampler
from .state import EstimatorState
from .summary_text import format_relative_method
from .unbinned import UnbinnedEstimator

if TYPE_CHECKING:
    from ..annotations import KernelName, Obs, PerVariable, Sample, Value, Weights, Yield

type ExactKDEState = EstimatorState[EventSample, ExactKDEConfig]

_MAX_UNRESOLVED_CORRECTION = 1e-3  # its mean relative deviation at the events
_MIN_CORRELATION_EIGENVALUE = 1e-10


class ExactKDEResampler(EstimatorResampler["ExactKDE"]):
    _state: ExactKDEState

    def _reselect_settings(self, bootstrap_sample: EventSample, rng: RandomGenerator) -> ExactKDEState:
        region = self._estimator.region
        config = self._state.config
        bandwidths = _select_bandwidth(bootstrap_sample, region, config)
        binned_sample = bootstrap_sample.to_binned(grids.build_default_grid(region))
        bandwidths = limit_to_residual_bandwidth(bandwidths, binned_sample, Exposure(region), get_kernel(config.kernel))
        return replace(self._state, config=replace(config, bandwidth=bandwidths))


class ExactKDE(UnbinnedEstimator):
    """The formula of `RelativeKDE`, with the sum over events taken at each point. It keeps the sample.

    The time grows with the number of events within the kernel's support around each point; memory does not.

    Args:
        bandwidth: As for `RelativeKDE`; or a matrix, the squared bandwidths of a correlated kernel, which for a
            Gaussian is its covariance; or "static", for Towers' kernel: the sample's covariance times
            N^(-2 / (variables + 4)), with N the effective number of events. Default: selected by cross-validation.
        kernel: Default: "gaussian" for a matrix or "static", and else "epanechnikov".
        approximation: Any zfit PDF. Default: flat.
        data, obs, weights, cut, groups, outside: As for `RelativeKDE`.

    Raises:
        ValueError: If the sample is empty, contains NaN, or has no positive sum of weights.

    Examples:
        >>> round(float(rk.ExactKDE(events, obs=line, bandwidth=0.2).pdf([0.25])[0]), 2)  # the true density is 1.5
        1.49
    """

    _config_class = ExactKDEConfig
    _resampler_class = ExactKDEResampler

    state: ExactKDEState

    @reject_zfit_kde_arguments
    def __init__(
        self,
        data: Sample,
        *,
        obs: Obs | None = None,
        weights: Weights = None,
        cut: str | None = None,
        groups: Weights = None,
        bandwidth: PerVariable[Value] | ArrayLike | Literal["static"] | None = None,
        kernel: KernelName | None = None,
        approximation: ZfitPDF | None = None,
        outside: ForbiddenEventPolicy = "error",
        extended: Yield = None,
        norm: Obs | None = None,
        name: str = "ExactKDE",
        label: str | None = None,
    ) -> None:
        space = resolve_phase_space(data, obs)
        validated_bandwidth = _validate_exact_bandwidth(bandwidth, space.obs)
        default_kernel = "epanechnikov" if isinstance(validated_bandwidth, tuple) else "gaussian"
        config = ExactKDEConfig(
            bandwidth=validated_bandwidth,
            kernel=get_kernel(kernel or default_kernel).name,
            approximation=None if approximation is None else restrict_to_phase_space(approximation, space),
        )
        reader = SampleReader(space.region, data, weights, cut, outside, groups)
        state = self._summarize_sample(reader, config, Exposure(space.region))
        super().__init__(space, state, extended=extended, norm=norm, name=name, label=label)

    @property
    def bandwidth(self) -> tuple[Value, ...] | np.ndarray:
        """The bandwidth on each variable, or the matrix of a correlated kernel."""
        return self.settings["bandwidth"]

    def with_bandwidth(self, scale: PerVariable[float]) -> Self:
        """Return the estimate from the same sample with the bandwidth times a factor.

        Args:
            scale: One factor, or one for each variable.

        Returns:
            A new density.

        Examples:
            >>> rk.ExactKDE(events, obs=line, bandwidth=0.1).with_bandwidth(2).bandwidth
            (0.2,)
        """
        scales = validate_scales(scale, self.obs)
        bandwidth = self.bandwidth
        if isinstance(bandwidth, np.ndarray):
            config = replace(self.state.config, bandwidth=bandwidth * np.outer(scales, scales))
        else:
            config = replace(self.state.config, bandwidth=scale_bandwidths(bandwidth, scales))
        return self._clone(replace(self.state, config=config, auto_selected=()))

    @classmethod
    def _summarize_sample(cls, reader: SampleReader, config: ExactKDEConfig, exposure: Exposure) -> ExactKDEState:
        events = require_positive_sumw(reader.read_events())
        if isinstance(config.bandwidth, str):
            matrix = compute_static_bandwidth(events, get_kernel(config.kernel))
            return EstimatorState(events, replace(config, bandwidth=matrix), exposure)
        if len(config.bandwidth) > 0:
            return EstimatorState(events, config, exposure)
        bandwidths = _select_bandwidth(events, reader.region, config)
        return EstimatorState(events, replace(config, bandwidth=bandwidths), exposure, auto_selected=("bandwidth",))

    def _compute_estimate(self) -> UnbinnedEstimate:
        config = self.state.config
        kernel = get_kernel(config.kernel)
        min_bandwidths = [get_min_bandwidth(width) for width in config.get_axis_bandwidths()]
        grid = grids.build_bandwidth_grid(self.region, kernel, min_bandwidths, self.evaluator.has_shape_params)
        approximation_mesh = None
        if config.approximation is not None:
            approximation_mesh = config.approximation.evaluator.get_active_density().mesh
        mesh = build_exact_kde_mesh(self.state.summary, self.region, kernel, min_bandwidths, approximation_mesh)
        estimate = self._compute_estimate_on(grid, mesh)
        if not grids.resolves_kernel(grid, kernel, config.get_current_bandwidths()):
            self._require_constant_correction(estimate)
        return estimate

    def _require_constant_correction(self, estimate: UnbinnedEstimate) -> None:
        """Raise ValueError unless the correction A / (K * A), which its grid does not resolve, has no effect."""
        config = self.state.config
        columns = self.state.summary.columns
        uniform = super()._build_base_density(estimate)
        base_values = self._build_base_density(estimate).evaluate_numpy(columns) / uniform.evaluate_numpy(columns)
        corrections = np.asarray(estimate.pre_factor(columns) * estimate.post_factor(columns)) * base_values
        if np.mean(np.abs(corrections / np.median(corrections) - 1)) > _MAX_UNRESOLVED_CORRECTION:
            argument = grids.format_min_bandwidth(
                estimate.grid, get_kernel(config.kernel), config.get_current_bandwidths()
            )
            raise ValueError(
                f"The kernel is too narrow for the grid of {estimate.grid.shape} nodes that corrects for the boundary "
                f"and for `approximation`. Pass at least {argument}, or use a RelativeKDE without `bandwidth`."
            )

    def _compute_estimate_on(self, grid: Grid, mesh: Mesh) -> UnbinnedEstimate:
        """Return the estimate at the current parameter values, with its denominator tabulated on `grid`."""
        config = self.state.config
        bandwidth = self.bandwidth
        bandwidth_values = bandwidth if isinstance(bandwidth, np.ndarray) else get_bandwidth_values(bandwidth)
        base = BaseDensity.from_integrals(
            compute_uniform_node_integrals(self.region, grid), compute_pdf_node_integrals(config.approximation, grid)
        )
        return estimate_exact_kde(self.state.summary, get_kernel(config.kernel), bandwidth_values, grid, base, mesh)

    def _get_current_estimate(self) -> UnbinnedEstimate:
        if self.evaluator.is_constant:
            return self._estimate
        return self._compute_estimate_on(self._estimate.grid, self._estimate.mesh)

    def _build_base_density(self, estimate: UnbinnedEstimate) -> UnnormalizedDensity:
        uniform = super()._build_base_density(estimate)
        return build_approximation_density(self.state.config.approximation, uniform, estimate.uniform_offset)

    def _compute_log_bandwidths(self) -> list[tf.Tensor]:
        if not any(map(can_change, self.bandwidth)):
            return []
        widths = get_bandwidth_values(self.bandwidth)
        lengths = self.state.summary.lengths
        return [tf.math.log(as_tensor(width / length)) for width, length in zip(widths, lengths, strict=True)]

    def _scale_smoothing(self, factor: float) -> Self:
        return self.with_bandwidth(factor)

    def _describe_method(self) -> str:
        return f"{format_relative_method(self.state.config, self.region)} It is summed over the events themselves."


def _select_bandwidth(events: EventSample, region: Region, config: ExactKDEConfig) -> tuple[float, ...]:
    """Return the bandwidths that cross-validation selects for the binned `events`."""
    binned_sample = dequantize(events, region).to_binned(grids.build_selection_grid(region))
    smoothing = FixedBandwidth(get_kernel(config.kernel))
    approximation_integrals = compute_pdf_node_integrals(config.approximation, binned_sample.grid)
    method_config = RelativeConfig(smoothing, (), None, approximation_integrals)
    return select_bandwidth(binned_sample, Exposure(region), method_config)


def _validate_exact_bandwidth(
    bandwidth: object, obs: tuple[str, ...]
) -> tuple[Bandwidth, ...] | np.ndarray | Literal["static"]:
    """Return the argument `bandwidth` in the form of `ExactKDEConfig.bandwidth`."""
    if bandwidth is None:
        return ()
    if isinstance(bandwidth, str) and bandwidth == "static":
        return "static"
    if _is_matrix(bandwidth):
        return _validate_bandwidth_matrix(np.array(bandwidth, float), obs)
    return validate_bandwidth(bandwidth, obs)


def _is_matrix(value: object) -> bool:
    if isinstance(value, list | tuple):
        return all(isinstance(row, list | tuple | np.ndarray) for row in value)
    return len(getattr(value, "shape", ())) == 2


def _validate_bandwidth_matrix(matrix: np.ndarray, obs: tuple[str, ...]) -> np.ndarray:
    if matrix.shape != (len(obs), len(obs)):
        raise ValueError(f"A bandwidth matrix for {obs} must be {len(obs)} x {len(obs)}, not {matrix.shape}.")
    with np.errstate(all="ignore"):
        correlation = matrix / np.sqrt(np.outer(matrix.diagonal(), matrix.diagonal()))
    is_symmetric = np.isfinite(correlation).all() and np.allclose(correlation, correlation.T)
    if not (is_symmetric and np.linalg.eigvalsh(correlation)[0] > _MIN_CORRELATION_EIGENVALUE):
        raise ValueError(f"A bandwidth matrix must be symmetric and positive definite, not {matrix.tolist()}.")
    return matrix
