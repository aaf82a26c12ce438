"""The orthogonal series estimator."""

from __future__ import annotations

import functools
from typing import TYPE_CHECKING, Self

from ..data.sample_reader import SampleReader
from ..data.selection import ForbiddenEventPolicy
from ..estimation import grids
from ..estimation.exposure import Exposure
from ..estimation.parametric.estimate import ParametricEstimate
from ..estimation.parametric.polynomial import (
    BinnedMomentSample,
    build_polynomial_basis,
    convert_to_degree,
    estimate_polynomial,
    select_degree,
)
from ..numerics.arrays import RandomGenerator
from ..numerics.floor import warn_if_negative
from ..numerics.functions import Function
from ..pdfs.unnormalized.composite import get_uniform_density
from .arguments import resolve_phase_space
from .configs import PolynomialConfig
from .parametric import ParametricEstimator
from .resampler import EstimatorResampler
from .state import EstimatorState

if TYPE_CHECKING:
    from ..annotations import Obs, Sample, Weights, Yield

type PolynomialState = EstimatorState[BinnedMomentSample, PolynomialConfig]


class PolynomialResampler(EstimatorResampler["PolynomialPDF"]):
    def _reselect_settings(self, bootstrap_sample: BinnedMomentSample, rng: RandomGenerator) -> PolynomialState:
        region = self._estimator.region
        degree = select_degree(build_polynomial_basis(region, None), region, bootstrap_sample)
        # A random extra degree gives an uncertainty to structure that is too weak to be selected on any sample.
        extra_degree = int(rng.integers(2))
        return _convert_state_to_degree(self._estimator, degree + extra_degree)


class PolynomialPDF(ParametricEstimator):
    """The polynomial that is closest to a sample in the mean square over the phase space.

    This is the series in polynomials orthogonal on the region, so it needs no minimiser and takes signed weights.
    Along a periodic axis, harmonics replace the powers. On a transformed axis it is a polynomial in the transformed
    variable. Where it is negative, it is raised to just above zero.

    Args:
        degree: The highest total degree. Default: selected by cross-validation.
        data, obs, weights, cut, groups, outside: As for `RelativeKDE`.

    Raises:
        ValueError: If the sample is empty, contains NaN, or has no positive sum of weights.

    Examples:
        >>> round(float(rk.PolynomialPDF(events, obs=line, degree=1).pdf([0.25])[0]), 2)  # the true density is 1.5
        1.5
    """

    _config_class = PolynomialConfig
    _resampler_class = PolynomialResampler

    state: PolynomialState

    def __init__(
        self,
        data: Sample,
        *,
        obs: Obs | None = None,
        weights: Weights = None,
        cut: str | None = None,
        groups: Weights = None,
        degree: int | None = None,
        outside: ForbiddenEventPolicy = "error",
        extended: Yield = None,
        norm: Obs | None = None,
        name: str = "PolynomialPDF",
        label: str | None = None,
    ) -> None:
        space = resolve_phase_space(data, obs)
        config = PolynomialConfig(degree)
        reader = SampleReader(space.region, data, weights, cut, outside, groups)
        state = self._summarize_sample(reader, config, Exposure(space.region))
        super().__init__(space, state, extended=extended, norm=norm, name=name, label=label)

    @property
    def degree(self) -> int:
        """The highest total degree."""
        assert self.state.config.degree is not None
        return self.state.config.degree

    @classmethod
    def _summarize_sample(cls, reader: SampleReader, config: PolynomialConfig, exposure: Exposure) -> EstimatorState:
        basis = build_polynomial_basis(reader.region, config.degree)
        grid = grids.build_default_grid(reader.region)
        accumulate_moments = functools.partial(BinnedMomentSample.from_chunks_and_basis, basis=basis)
        if config.degree is not None:
            sample = reader.read_binned(grid, accumulate_moments)
            return EstimatorState(sample, PolynomialConfig(basis.degree), exposure)
        sketch = reader.read_sketch(grid, accumulate_moments)
        degree = select_degree(basis, reader.region, sketch.to_binned(grid))
        assert isinstance(sketch.binned_sample, BinnedMomentSample)
        sample = convert_to_degree(sketch.binned_sample, basis.axes, basis.degree, degree)
        return EstimatorState(sample, PolynomialConfig(degree), exposure, auto_selected=("degree",))

    def _compute_estimate(self) -> ParametricEstimate:
        return estimate_polynomial(self.state.summary, self.region, self.degree)

    def _check_estimate(self) -> None:
        integral = self.evaluator.get_nominal_density().integrate(self.region)
        volume = get_uniform_density(self.region, in_transformed=True).integrate(self.region)
        # The series has mean 1, so any excess is what the floor added where the series is negative.
        negative_fraction = float(integral / volume) - 1
        warn_if_negative(negative_fraction, "Check the weights, or use a RelativeKDE.")

    def _build_numpy_function(self) -> Function:
        return self._estimate.function

    def _scale_smoothing(self, factor: float) -> Self:
        degree = max(self.degree - 1, 0) if factor > 1 else self.degree + 1
        return self._clone(_convert_state_to_degree(self, degree))

    def _describe_method(self) -> str:
        return f"It is the polynomial of total degree {self.degree} that is closest to the sample in the mean square."


def _convert_state_to_degree(pdf: PolynomialPDF, degree: int) -> PolynomialState:
    """Return the state for the sample of `pdf` with the fixed `degree`."""
    summary = convert_to_degree(pdf.state.summary, pdf.region.axes, pdf.degree, degree)
    return EstimatorState(summary, PolynomialConfig(degree), pdf.state.exposure)
