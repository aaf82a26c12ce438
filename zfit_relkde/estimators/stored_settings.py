"""The conversion between an estimator's state and the "settings" mapping of a file."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

from ..estimation.classifier import UnstoredClassifier
from ..estimation.exposure import Exposure
from ..geometry.region import Region
from .configs import (
    AdaptiveKDEConfig,
    ClassifierConfig,
    EfficiencyConfig,
    EstimatorConfig,
    ExactKDEConfig,
    GaussianMixtureConfig,
    GEMConfig,
    NearestNeighborConfig,
    NeuralConfig,
    PolynomialConfig,
    RelativeKDEConfig,
)
from .state import EstimatorState

_CONFIG_KEYS: dict[type[EstimatorConfig], tuple[str, ...]] = {
    RelativeKDEConfig: ("bandwidth", "kernel", "approximation", "bins", "min_width", "observed"),
    AdaptiveKDEConfig: ("bandwidth", "kernel", "approximation", "bins", "pilot", "sensitivity", "iterations"),
    EfficiencyConfig: ("bandwidth", "kernel", "approximation", "bins", "min_width", "independent"),
    ExactKDEConfig: ("bandwidth", "kernel", "approximation"),
    GEMConfig: ("neighbours", "anchor", "scale"),
    NearestNeighborConfig: ("neighbours", "seed"),
    PolynomialConfig: ("degree",),
    GaussianMixtureConfig: ("components", "seed"),
    NeuralConfig: ("layers", "regularisation", "seed"),
    ClassifierConfig: ("classifier", "bins", "seed"),
}
"""The stored keys of each config. They are part of the file format, and equal the public argument names."""

_EXPOSURE_KEY = "measure"
_AUTO_SELECTED_KEY = "automatic"


def encode_settings(state: EstimatorState) -> dict[str, Any]:
    """Return the mapping that stores the `config`, `exposure` and `auto_selected` of `state`."""
    config = state.config
    settings = config.to_dict()
    stored = {key: settings[key] for key in _CONFIG_KEYS[type(config)] if key in settings}
    if isinstance(config, ClassifierConfig) and not isinstance(config.classifier, UnstoredClassifier | None):
        stored["classifier"] = UnstoredClassifier(repr(config.classifier))
    if isinstance(config, RelativeKDEConfig):
        stored[_EXPOSURE_KEY] = state.exposure
    if state.auto_selected:
        stored[_AUTO_SELECTED_KEY] = state.auto_selected
    return stored


def decode_settings[Config: EstimatorConfig](
    stored: Mapping[str, Any], config_class: type[Config], region: Region
) -> tuple[Config, Exposure, tuple[str, ...]]:
    """Return the config, the exposure and the names of the auto-selected settings that `stored` holds.

    If `stored` holds no exposure, that is the volume of `region`.
    """
    config = config_class(**{key: stored[key] for key in _CONFIG_KEYS[config_class] if key in stored})
    exposure = stored.get(_EXPOSURE_KEY, Exposure(region))
    auto_selected = tuple(stored.get(_AUTO_SELECTED_KEY, ()))
    return config, exposure, auto_selected
