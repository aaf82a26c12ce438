"""The Gaussian mixture estimator."""

from __future__ import annotations

from dataclasses import replace
from typing import TYPE_CHECKING, Self

import numpy as np

from ..data.binned_sample import BinnedSample
from ..data.sample_reader import SampleReader
from ..data.selection import ForbiddenEventPolicy
from ..estimation.exposure import Exposure
from ..estimation.parametric.binned_fit import BinnedFit
from ..estimation.parametric.estimate import ParametricEstimate
from ..estimation.parametric.gaussian_mixture import GaussianMixtureModel, fit_mixture
from ..geometry.region import Region
from ..numerics.arrays import RandomGenerator
from ..utils.threads import limit_blas_threads
from ..utils.validation import validate_integer
from .arguments import resolve_phase_space
from .configs import GaussianMixtureConfig
from .parametric import ParametricEstimator, compute_model_estimate, get_periodic_flags, read_independent_sample
from .resampler import EstimatorResampler
from .state import EstimatorState

if TYPE_CHECKING:
    from ..annotations import Obs, Sample, Weights, Yield

type GaussianMixtureState = EstimatorState[BinnedSample, GaussianMixtureConfig]

_MAX_COMPONENTS = 50


class GaussianMixtureResampler(EstimatorResampler["GaussianMixturePDF"]):
    _state: GaussianMixtureState

    def _reselect_settings(self, bootstrap_sample: BinnedSample, rng: RandomGenerator) -> GaussianMixtureState:
        config = replace(self._state.config, components=None)
        bootstrap_state = _fit_sample(bootstrap_sample, config, self._state.exposure)
        return replace(bootstrap_state, summary=self._state.summary).to_warm_start()


class GaussianMixturePDF(ParametricEstimator):
    """A sum of Gaussians, fitted as normalised on the phase space, so that truncation at the boundary causes no bias.

    Components are added one at a time, each at the most significant excess over the previous fit. Along a periodic axis
    they are von Mises distributions; on a transformed one they are Gaussians in the transformed variable.

    Args:
        components: The number of Gaussians. Default: as many, up to 20, as clearly improve the cross-validated error.
        seed: For the small offsets of the components' starting values.
        data, obs, weights, cut, groups, outside: As for `RelativeKDE`.

    Raises:
        ValueError: If the sample is empty, contains NaN, or has no positive sum of weights.

    Examples:
        >>> rk.GaussianMixturePDF(events, obs=line, components=1).means.shape
        (1, 1)
    """

    _config_class = GaussianMixtureConfig
    _resampler_class = GaussianMixtureResampler

    state: GaussianMixtureState

    def __init__(
        self,
        data: Sample,
        *,
        obs: Obs | None = None,
        weights: Weights = None,
        cut: str | None = None,
        groups: Weights = None,
        components: int | None = None,
        seed: int = 0,
        outside: ForbiddenEventPolicy = "error",
        extended: Yield = None,
        norm: Obs | None = None,
        name: str = "GaussianMixturePDF",
        label: str | None = None,
    ) -> None:
        space = resolve_phase_space(data, obs)
        if components is not None:
            components = validate_integer(components, "components", 1, _MAX_COMPONENTS)
        config = GaussianMixtureConfig(components, seed)
        reader = SampleReader(space.region, data, weights, cut, outside, groups)
        state = self._summarize_sample(reader, config, Exposure(space.region))
        super().__init__(space, state, extended=extended, norm=norm, name=name, label=label)

    @property
    def components(self) -> int:
        """The number of Gaussians."""
        assert self.state.config.components is not None
        return self.state.config.components

    @property
    def fractions(self) -> np.ndarray:
        """The mixture fraction of each Gaussian, before truncation at the boundary."""
        integrals, _, _ = self._compute_unit_moments()
        return integrals / integrals.sum()

    @property
    def means(self) -> np.ndarray:
        """The means of the Gaussians, of shape (components, variables)."""
        _, unit_means, _ = self._compute_unit_moments()
        starts = np.array([axis.start for axis in self.region.axes])
        lengths = np.array([axis.length for axis in self.region.axes])
        return starts + lengths * unit_means

    @property
    def covariances(self) -> np.ndarray:
        """The covariance matrices of the Gaussians, of shape (components, variables, variables)."""
        _, _, unit_covariances = self._compute_unit_moments()
        lengths = [axis.length for axis in self.region.axes]
        return unit_covariances * np.outer(lengths, lengths)

    def _compute_unit_moments(self) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """Return the integrals, means and covariances of the components, in unit coordinates."""
        assert self.state.fit is not None
        return _create_model(self.region).compute_moments(self.state.fit)

    @classmethod
    def _summarize_sample(
        cls, reader: SampleReader, config: GaussianMixtureConfig, exposure: Exposure
    ) -> GaussianMixtureState:
        return _fit_sample(read_independent_sample(reader), config, exposure)

    def _compute_estimate(self) -> ParametricEstimate:
        return compute_model_estimate(_create_model(self.region), self.state, self.region, penalty_strength=1.0)

    def _scale_smoothing(self, factor: float) -> Self:
        components = max(self.components - 1, 1) if factor > 1 else self.components + 1
        config = replace(self.state.config, components=components)
        return self._clone(_fit_sample(self.state.summary, config, self.state.exposure))

    def _describe_method(self) -> str:
        return f"It is a sum of {self.components} Gaussians, fitted by maximum likelihood within the boundary."


def _create_model(region: Region) -> GaussianMixtureModel:
    return GaussianMixtureModel(get_periodic_flags(region))


def _fit_sample(sample: BinnedSample, config: GaussianMixtureConfig, exposure: Exposure) -> GaussianMixtureState:
    """Return the state with a mixture fitted to `sample`. If `config.components` is None, it is selected."""
    model = _create_model(exposure.region)
    with limit_blas_threads():
        parameters = fit_mixture(BinnedFit(model, sample, exposure.region), model, config.components, config.seed)
    auto_selected = ("components",) if config.components is None else ()
    resolved_config = replace(config, components=len(parameters) // model.parameters_per_component)
    return EstimatorState(sample, resolved_config, exposure, auto_selected, fit=parameters)
