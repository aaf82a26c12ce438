"""The neural network estimator."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import replace
from typing import TYPE_CHECKING, Self

import numpy as np

from ..data.binned_sample import BinnedSample
from ..data.sample_reader import SampleReader
from ..data.selection import ForbiddenEventPolicy
from ..estimation.exposure import Exposure
from ..estimation.parametric.binned_fit import BinnedFit
from ..estimation.parametric.estimate import ParametricEstimate
from ..estimation.parametric.neural_network import NeuralNetworkModel, fit_network
from ..geometry.region import Region
from ..numerics.arrays import RandomGenerator
from ..utils.threads import limit_blas_threads
from ..utils.validation import validate_integer
from .arguments import resolve_phase_space
from .configs import NeuralConfig
from .parametric import ParametricEstimator, compute_model_estimate, get_periodic_flags, read_independent_sample
from .resampler import EstimatorResampler
from .state import EstimatorState

if TYPE_CHECKING:
    from ..annotations import Obs, Sample, Weights, Yield

type NeuralState = EstimatorState[BinnedSample, NeuralConfig]

_MAX_NETWORK_WEIGHTS = 20_000


class NeuralResampler(EstimatorResampler["NeuralPDF"]):
    _state: NeuralState

    def _reselect_settings(self, bootstrap_sample: BinnedSample, rng: RandomGenerator) -> NeuralState:
        config = replace(self._state.config, regularisation=None, seed=int(rng.integers(2**31)))
        bootstrap_state = _fit_sample(bootstrap_sample, config, self._state.exposure)
        return replace(bootstrap_state, summary=self._state.summary).to_warm_start()


class NeuralPDF(ParametricEstimator):
    """The exponential of a small tanh network, fitted as normalised on the phase space.

    Args:
        layers: The number of units in each hidden layer.
        regularisation: The factor on half the sum of squared weights that is added to the negative log-likelihood.
            Default: selected by cross-validation.
        seed: For the initial weights.
        data, obs, weights, cut, groups, outside: As for `RelativeKDE`.

    Raises:
        ValueError: If the sample is empty, contains NaN, or has no positive sum of weights.

    Examples:
        >>> estimate = rk.NeuralPDF(events, obs=line, layers=[4], regularisation=1)
        >>> round(float(estimate.pdf([0.25])[0]), 2)  # the true density is 1.5
        1.47
    """

    _config_class = NeuralConfig
    _resampler_class = NeuralResampler

    state: NeuralState

    def __init__(
        self,
        data: Sample,
        *,
        obs: Obs | None = None,
        weights: Weights = None,
        cut: str | None = None,
        groups: Weights = None,
        layers: Sequence[int] = (16, 16),
        regularisation: float | None = None,
        seed: int = 0,
        outside: ForbiddenEventPolicy = "error",
        extended: Yield = None,
        norm: Obs | None = None,
        name: str = "NeuralPDF",
        label: str | None = None,
    ) -> None:
        space = resolve_phase_space(data, obs)
        layer_sizes = _validate_layers(layers, space.region)
        _validate_regularization(regularisation)
        config = NeuralConfig(layer_sizes, regularisation, seed)
        reader = SampleReader(space.region, data, weights, cut, outside, groups)
        state = self._summarize_sample(reader, config, Exposure(space.region))
        super().__init__(space, state, extended=extended, norm=norm, name=name, label=label)

    @classmethod
    def _summarize_sample(cls, reader: SampleReader, config: NeuralConfig, exposure: Exposure) -> NeuralState:
        return _fit_sample(read_independent_sample(reader), config, exposure)

    @property
    def _penalty_strength(self) -> float:
        assert self.state.config.regularisation is not None
        return self.state.config.regularisation

    def _compute_estimate(self) -> ParametricEstimate:
        model = _create_model(self.region, self.state.config.layers)
        return compute_model_estimate(model, self.state, self.region, self._penalty_strength)

    def _scale_smoothing(self, factor: float) -> Self:
        config = replace(self.state.config, regularisation=self._penalty_strength * factor**4)
        return self._refit(replace(self.state, config=config, auto_selected=()))

    def _describe_method(self) -> str:
        return f"It is the exponential of a tanh network, fitted by penalised maximum likelihood ({self.chosen})."


def _create_model(region: Region, layer_sizes: tuple[int, ...]) -> NeuralNetworkModel:
    return NeuralNetworkModel(get_periodic_flags(region), layer_sizes)


def _validate_layers(layers: Sequence[int], region: Region) -> tuple[int, ...]:
    layer_sizes = tuple(validate_integer(size, "layers", 1) for size in np.atleast_1d(layers).tolist())
    weight_count = sum(map(math.prod, _create_model(region, layer_sizes).matrix_shapes))
    if weight_count > _MAX_NETWORK_WEIGHTS:
        raise ValueError(f"`layers` {layers} has {weight_count} weights; the limit is {_MAX_NETWORK_WEIGHTS}.")
    return layer_sizes


def _validate_regularization(strength: float | None) -> None:
    if strength is None:
        return
    if not (isinstance(strength, int | float) and 0 <= strength < math.inf):
        raise ValueError(f"`regularisation` must be a finite number from 0 up, not {strength!r}.")


def _fit_sample(sample: BinnedSample, config: NeuralConfig, exposure: Exposure) -> NeuralState:
    """Return the state with a network fitted to `sample`. If `config.regularisation` is None, it is selected."""
    model = _create_model(exposure.region, config.layers)
    with limit_blas_threads():
        binned_fit = BinnedFit(model, sample, exposure.region)
        parameters, strength = fit_network(binned_fit, model, config.regularisation, config.seed)
    auto_selected = ("regularisation",) if config.regularisation is None else ()
    resolved_config = replace(config, regularisation=float(strength))
    return EstimatorState(sample, resolved_config, exposure, auto_selected, fit=parameters)
