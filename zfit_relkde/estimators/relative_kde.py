"""The relative kernel estimators on a grid, with a fixed or an adaptive bandwidth."""

from __future__ import annotations

import math
from dataclasses import replace
from typing import TYPE_CHECKING

import numpy as np
from zfit.interface import ZfitPDF

from ..data.binned_sample import BinnedSample
from ..data.blocks import extract_columns
from ..data.sample_reader import SampleReader
from ..data.selection import ForbiddenEventPolicy
from ..estimation.exposure import Exposure, SidebandExposure
from ..estimation.relative_kde import (
    build_base_density,
    compute_smoothed_ratio,
    compute_standard_errors,
)
from ..geometry.constraints import Veto
from ..geometry.region import Region
from ..geometry.traits import MirrorSymmetry
from ..integration.mesh import find_interior_point
from ..numerics.arrays import Columns, as_tensors
from ..numerics.interpolation import LinearGridInterpolator
from ..numerics.kernels import get_kernel
from ..pdfs.building_blocks import restrict_to_phase_space
from ..pdfs.unnormalized.grid import GridDensity
from ..phase_spaces.base import PhaseSpace, as_phase_space
from ..utils.validation import validate_integer
from .arguments import Approximation, create_relative_kde_config, reject_zfit_kde_arguments, resolve_phase_space
from .configs import AdaptiveKDEConfig
from .state import EstimatorState
from .varied import VariableEstimator

if TYPE_CHECKING:
    from ..annotations import KernelName, Obs, PerVariable, Points, Sample, SystematicPairs, Value, Weights, Yield

_MAX_ITERATIONS = 20


class RelativeKDE(VariableEstimator):
    """A kernel density estimate relative to an approximation A, without bias from any boundary:

        P(x) = sum_i w_i K(x - x_i) / (A * K)(x) * A(x)

    The sum and the convolution, which runs over the phase space only, are tabulated on a grid and interpolated. The
    kernel can be wide if A contains the narrow structures (A. Poluektov, JINST 10 (2015) P02011). The sample is read
    once and kept as binned sums; evaluation takes the same time for any sample size.

    Args:
        data: Any source that `PhaseSpace.data` takes.
        obs: A phase space or a `zfit.Space`.
        weights: One weight of either sign for each event, the name of a column, or a formula in the columns.
        cut: A formula in the sample's columns that events must pass.
        groups: A column name, or one number for each event. Events with the same value count as one independent
            event, such as the resmeared copies of one simulated event.
        systematics: For each nuisance parameter, the pair (down, up) of variations at its values -1 and 1. Each is
            other `weights` for the same events, whose ratio to the nominal ones is smoothed; a PDF, such as that of
            another sample; or a number, which scales `expected_yield` alone. Constrain the parameters in the loss.
        bandwidth: In the variables' units (the transformed ones on a transformed axis): one value, or one for each
            variable. Any may be a `zfit.Parameter`. Default: selected by cross-validation.
        kernel: "epanechnikov", for which the bandwidth is the half-width of the support, or "gaussian", for which
            it is the standard deviation.
        approximation: Any zfit PDF in some or all of the variables, whose parameters may float; "flat"; or "fitted",
            for a model that is fitted to the sample. Default: "flat" if `bandwidth` is given, and else "fitted".
        bins: The number of grid nodes: one value, or one for each variable. Default: enough to make the
            discretisation error negligible.
        min_width: A known resolution, as a Gaussian's standard deviation in the bandwidth's units: one value, one for
            each variable, or a dict for some. No structure that is selected from the sample is narrower.
        observed: The part of `obs` in which events were collected, such as the sidebands of a mass. Other events are
            dropped, and the density is extended from there to all of `obs`.
        outside: With "drop", many kinematically forbidden events give a warning instead of an error.

    Raises:
        ValueError: If the sample is empty, contains NaN, or has no positive sum of weights.

    Examples:
        >>> round(float(rk.RelativeKDE(events, obs=line).pdf([0.25])[0]), 2)  # the true density is 1.5
        1.51
    """

    @reject_zfit_kde_arguments
    def __init__(
        self,
        data: Sample,
        *,
        obs: Obs | None = None,
        weights: Weights = None,
        cut: str | None = None,
        groups: Weights = None,
        systematics: SystematicPairs | None = None,
        bandwidth: PerVariable[Value] | None = None,
        kernel: KernelName = "epanechnikov",
        approximation: Approximation = None,
        bins: PerVariable[int] | None = None,
        min_width: PerVariable[float] | None = None,
        observed: Obs | None = None,
        outside: ForbiddenEventPolicy = "error",
        extended: Yield = None,
        norm: Obs | None = None,
        name: str = "RelativeKDE",
        label: str | None = None,
    ) -> None:
        space = resolve_phase_space(data, obs)
        config = create_relative_kde_config(space, bandwidth, kernel, approximation, bins, min_width)
        exposure = Exposure(space.region)
        if observed is not None:
            observed_space = as_phase_space(observed)
            config = replace(config, observed=observed_space)
            exposure = SidebandExposure(space.region, _build_observed_region(space.region, observed_space))
        reader = SampleReader(space.region, data, weights, cut, outside, groups)
        options = {"extended": extended, "norm": norm, "name": name, "label": label}
        self._initialize_from_reader(space, reader, config, exposure, systematics, **options)

    def _compute_variance(self, columns: Columns) -> np.ndarray:
        state = self.state
        is_plain_kernel_sum = state.fit is None and state.covers_region
        if not is_plain_kernel_sum or self.region.get_traits(MirrorSymmetry):
            return self._compute_replica_variance(columns)
        density = self._build_grid_density()
        grid = state.summary.grid
        norm_region = self.evaluator.norm_region
        base_integrals = density.base.compute_node_integrals(grid, self.region)
        norm_base_integrals = density.base.compute_node_integrals(grid, norm_region)
        normalized_values = density.interpolator.values / float(density.integrate(norm_region))
        standard_errors = compute_standard_errors(
            state.summary,
            get_kernel(state.config.kernel),
            state.config.get_current_bandwidths(),
            base_integrals,
            norm_base_integrals,
            normalized_values,
        )
        error_density = GridDensity(LinearGridInterpolator(grid, standard_errors), density.base)
        return np.square(error_density.evaluate_masked(self.region, as_tensors(columns)))


class AdaptiveKDE(RelativeKDE):
    """A `RelativeKDE` in which the width of an event's kernel is `bandwidth * (P / <P>)^-sensitivity`.

    P is a pilot density at the event, and <P> its mean over the phase space. The factor is clipped to [1/3, 3]. The
    denominator's kernel has the width at the point of evaluation.

    Args:
        pilot: Any zfit PDF. Default: the fixed-width estimate with the same settings.
        sensitivity: From 0, for a fixed width, to 1. The default is Abramson's; Meerkat uses 1 / dimensions.
        iterations: The number of estimates, each of which is the pilot of the next.
        data, obs, weights, cut, groups, systematics, outside: As for `RelativeKDE`.
        bandwidth, kernel, approximation, bins: As for `RelativeKDE`.

    Raises:
        ValueError: If the sample is empty, contains NaN, or has no positive sum of weights.

    Examples:
        >>> round(float(rk.AdaptiveKDE(events, obs=line, bandwidth=0.2).pdf([0.25])[0]), 2)  # the true density is 1.5
        1.49
    """

    _config_class = AdaptiveKDEConfig

    state: EstimatorState[BinnedSample, AdaptiveKDEConfig]

    @reject_zfit_kde_arguments
    def __init__(
        self,
        data: Sample,
        *,
        obs: Obs | None = None,
        weights: Weights = None,
        cut: str | None = None,
        groups: Weights = None,
        systematics: SystematicPairs | None = None,
        bandwidth: PerVariable[Value] | None = None,
        kernel: KernelName = "epanechnikov",
        approximation: Approximation = None,
        bins: PerVariable[int] | None = None,
        pilot: ZfitPDF | None = None,
        sensitivity: float = 0.5,
        iterations: int = 1,
        outside: ForbiddenEventPolicy = "error",
        extended: Yield = None,
        norm: Obs | None = None,
        name: str = "AdaptiveKDE",
        label: str | None = None,
    ) -> None:
        space = resolve_phase_space(data, obs)
        if not isinstance(sensitivity, int | float) or not 0 <= sensitivity <= 1:
            raise ValueError(f"`sensitivity` must be a number from 0 to 1, not {sensitivity!r}.")
        config = AdaptiveKDEConfig(
            **create_relative_kde_config(space, bandwidth, kernel, approximation, bins).to_dict(),
            pilot=None if pilot is None else restrict_to_phase_space(pilot, space),
            sensitivity=float(sensitivity),
            iterations=validate_integer(iterations, "iterations", 1, _MAX_ITERATIONS),
        )
        reader = SampleReader(space.region, data, weights, cut, outside, groups)
        options = {"extended": extended, "norm": norm, "name": name, "label": label}
        self._initialize_from_reader(space, reader, config, Exposure(space.region), systematics, **options)

    def local_bandwidth(self, points: Points) -> np.ndarray:
        """Return the bandwidth of a kernel at each point.

        Args:
            points: Columns are matched by name, or by position in a plain array.

        Returns:
            An array of shape (points, variables).

        Examples:
            >>> dense, sparse = rk.AdaptiveKDE(events, obs=line, bandwidth=0.1).local_bandwidth([0.1, 0.9])
            >>> bool(dense < 0.1 < sparse)
            True
        """
        state = self.state
        method_config = self._build_method_config()
        base = build_base_density(state.summary, state.exposure, method_config)
        smoothed_ratio = compute_smoothed_ratio(state.summary, state.exposure, method_config, base, state.fit)[0]
        interpolate_scales = LinearGridInterpolator(state.summary.grid, smoothed_ratio.bandwidth_scales)
        scales = interpolate_scales(extract_columns(points, self.region))
        return np.outer(scales, state.config.get_current_bandwidths())

    def _compute_variance(self, columns: Columns) -> np.ndarray:
        # The closed form of the base class assumes one bandwidth for all events.
        return self._compute_replica_variance(columns)

    def _describe_method(self) -> str:
        sensitivity = self.state.config.sensitivity
        return f"{super()._describe_method()} Its width varies as a pilot density to the power -{sensitivity:g}."


def _build_observed_region(region: Region, observed: PhaseSpace) -> Region:
    """Return the intersection of `region` and `observed`. It keeps the axes of `region`, and vetoes the rest."""
    observed_bounds = (region & region.select_axes(observed.obs) & observed.region).bounds
    vetoes = []
    for name, (lower, upper) in region.bounds.items():
        observed_lower, observed_upper = observed_bounds[name]
        if observed_lower > lower:
            vetoes.append(Veto((name,), -math.inf, observed_lower))
        if observed_upper < upper:
            vetoes.append(Veto((name,), observed_upper, math.inf))
    observed_region = region.add_constraints(*observed.region.constraints, *vetoes)
    if find_interior_point(observed_region) is None:
        raise ValueError(f"No part of the phase space {region.bounds} lies in `observed`.")
    return observed_region
