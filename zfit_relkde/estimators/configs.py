"""The settings of each estimator, as frozen dataclasses.

Fields have the names and the order of the public `settings` dict. A constructor builds a config in which some fields
are still to be selected from the sample. In the config of a finished estimator, all are resolved.
"""

from __future__ import annotations

from dataclasses import dataclass, fields
from typing import TYPE_CHECKING, Any, ClassVar, Literal

import numpy as np
from zfit.interface import ZfitParameter

from ..estimation.approximation.model import ApproximationModel
from ..estimation.classifier import ProbabilisticClassifier, UnstoredClassifier
from ..estimation.unbinned.exact_kde import compute_conditional_widths
from ..pdfs.base import Density
from ..pdfs.parameters import Bandwidth, get_bandwidth_params, get_current_value
from ..phase_spaces.base import PhaseSpace

if TYPE_CHECKING:
    from ..annotations import PerVariable


@dataclass(frozen=True, eq=False)
class EstimatorConfig:
    """The base class of all configs."""

    OMITTED_IF_NONE: ClassVar[tuple[str, ...]] = ()
    """The fields that `to_dict` includes only if they are set."""

    def to_dict(self) -> dict[str, Any]:
        """Return the settings by argument name. The values are not copied."""
        settings = {field.name: getattr(self, field.name) for field in fields(self)}
        return {
            name: value for name, value in settings.items() if value is not None or name not in self.OMITTED_IF_NONE
        }

    @property
    def densities(self) -> list[Density]:
        """The settings that are PDFs, and so become children of the estimator."""
        return [value for value in self.to_dict().values() if isinstance(value, Density)]

    @property
    def params(self) -> dict[str, ZfitParameter]:
        """The settings that are zfit parameters, by their key in the estimator's `params`."""
        return {}


@dataclass(frozen=True, eq=False)
class RelativeKDEConfig(EstimatorConfig):
    """The settings of a `RelativeKDE`."""

    OMITTED_IF_NONE: ClassVar[tuple[str, ...]] = ("min_width", "observed")

    bandwidth: tuple[Bandwidth, ...]
    """One value for each variable, or empty if it is to be selected."""
    kernel: str
    approximation: Density | ApproximationModel | Literal["flat", "fitted"]
    """Selection replaces "fitted" by an `ApproximationModel`."""
    bins: PerVariable[int] | None
    """The user's argument until the sample is read, and then the shape of the grid."""
    min_width: tuple[float, ...] | None = None
    observed: PhaseSpace | None = None

    @property
    def params(self) -> dict[str, ZfitParameter]:
        return get_bandwidth_params(self.bandwidth)

    def get_current_bandwidths(self) -> list[float]:
        """Return the bandwidth on each variable at the current values of the parameters."""
        return [get_current_value(width) for width in self.bandwidth]


@dataclass(frozen=True, eq=False, kw_only=True)
class AdaptiveKDEConfig(RelativeKDEConfig):
    """The settings of an `AdaptiveKDE`."""

    pilot: Density | None
    sensitivity: float
    iterations: int


@dataclass(frozen=True, eq=False)
class EfficiencyConfig(RelativeKDEConfig):
    """The settings of an `Efficiency` or a `Ratio`."""

    OMITTED_IF_NONE = (*RelativeKDEConfig.OMITTED_IF_NONE, "independent")

    independent: bool | None = None
    """The user's argument. With None, it is detected for each pair of samples."""


@dataclass(frozen=True, eq=False)
class ExactKDEConfig(EstimatorConfig):
    """The settings of an `ExactKDE`."""

    bandwidth: tuple[Bandwidth, ...] | np.ndarray | Literal["static"]
    """One value for each variable, or a matrix. "static" and the empty tuple are resolved when the sample is read."""
    kernel: str
    approximation: Density | None

    @property
    def params(self) -> dict[str, ZfitParameter]:
        return get_bandwidth_params(self.bandwidth) if isinstance(self.bandwidth, tuple) else {}

    def get_axis_bandwidths(self) -> list[Bandwidth]:
        """Return one bandwidth for each variable. For a matrix, that is the width at fixed values of the others."""
        assert not isinstance(self.bandwidth, str)
        if isinstance(self.bandwidth, np.ndarray):
            return list(compute_conditional_widths(self.bandwidth))
        return list(self.bandwidth)

    def get_current_bandwidths(self) -> list[float]:
        """Return `get_axis_bandwidths()` at the current values of the parameters."""
        return [get_current_value(width) for width in self.get_axis_bandwidths()]


type KernelConfig = RelativeKDEConfig | ExactKDEConfig


@dataclass(frozen=True, eq=False)
class GEMConfig(EstimatorConfig):
    """The settings of a `GEM`. With `neighbours=None`, the count follows from the sample size."""

    neighbours: int | None
    anchor: Literal["sample", "query"]
    scale: tuple[float, ...]


@dataclass(frozen=True, eq=False)
class NearestNeighborConfig(EstimatorConfig):
    """The settings of a `NearestNeighbourPDF`. With `neighbours=None`, the count follows from the sample size."""

    neighbours: int | None
    seed: int = 0


@dataclass(frozen=True, eq=False)
class PolynomialConfig(EstimatorConfig):
    """The settings of a `PolynomialPDF`. `degree` is None if it is to be selected."""

    degree: int | None


@dataclass(frozen=True, eq=False)
class GaussianMixtureConfig(EstimatorConfig):
    """The settings of a `GaussianMixturePDF`. `components` is None if it is to be selected."""

    components: int | None
    seed: int


@dataclass(frozen=True, eq=False)
class NeuralConfig(EstimatorConfig):
    """The settings of a `NeuralPDF`. `regularisation` is None if it is to be selected."""

    layers: tuple[int, ...]
    regularisation: float | None
    seed: int


@dataclass(frozen=True, eq=False)
class ClassifierConfig(EstimatorConfig):
    """The settings of a `ClassifierPDF`. With `classifier=None`, boosted trees are trained."""

    classifier: ProbabilisticClassifier | UnstoredClassifier | None
    bins: tuple[int, ...]
    seed: int
