"""The estimate that an efficiency or a ratio holds."""

from __future__ import annotations

from ..data.binned_sample import BinnedSample
from ..estimation.exposure import GeneratedExposure, ReferenceSampleExposure
from ..estimators.configs import EfficiencyConfig
from ..estimators.efficiency_resampler import EfficiencyResampler
from ..estimators.relative_base import RelativeEstimator
from ..estimators.state import EstimatorState
from ..numerics.functions import Clipped, Function
from ..pdfs.base import Density
from ..pdfs.unnormalized.base import FunctionDensity, UnnormalizedDensity


class EfficiencyPDF(RelativeEstimator):
    """The estimate of one sample over another. Its unnormalized values are the efficiency or the ratio."""

    _kind_text = "an estimated efficiency"

    _config_class = EfficiencyConfig
    _resampler_class = EfficiencyResampler

    state: EstimatorState[BinnedSample, EfficiencyConfig]

    @property
    def exposure(self) -> GeneratedExposure:
        """The denominator."""
        assert isinstance(self.state.exposure, GeneratedExposure)
        return self.state.exposure

    @property
    def is_ratio(self) -> bool:
        """Whether it was estimated as a `Ratio`."""
        return isinstance(self.exposure, ReferenceSampleExposure)

    @property
    def _needs_clipping(self) -> bool:
        """Whether it is an absolute efficiency that can exceed 1, as its table is multiplied by a PDF."""
        return self.exposure.is_absolute and isinstance(self.state.config.approximation, Density)

    def _build_density(self) -> UnnormalizedDensity:
        density = super()._build_density()
        if not self._needs_clipping:
            return density
        return FunctionDensity(Clipped(density, 0.0, 1.0), density.mesh, density.is_constant)

    def _build_numpy_function(self) -> Function | None:
        function = super()._build_numpy_function()
        if function is None or not self._needs_clipping:
            return function
        return Clipped(function, 0.0, 1.0)
