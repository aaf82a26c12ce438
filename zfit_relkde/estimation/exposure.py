"""The exposure m(x) in the denominator of a relative estimate.

It is the volume for a density, the generated events for an efficiency, and a second sample for a ratio of densities.
"""

from __future__ import annotations

import math
from dataclasses import dataclass, replace
from functools import cached_property
from typing import ClassVar, Protocol

import numpy as np

from ..data.binned_sample import BinnedSample, SampleTotals
from ..data.sample_reader import SampleReader
from ..data.sketch import SampleSketch
from ..geometry.region import Region
from ..integration.grid_integrals import compute_uniform_node_integrals
from ..integration.mesh import compute_volume
from ..numerics.arrays import Array, RandomGenerator, as_tensor, get_namespace
from ..numerics.grid import Grid
from .normalization import BaseDensity, invert_positive, normalize_sum
from .ratio_cap import compute_ratio_cap
from .sample_pair import SamplePair
from .smoothed_ratio import FixedBandwidth, ShrinkageSmoothing

_ROUND_OFF = 1e-9
# This many events are spread over the region, so that the estimate equals the approximation where there is no exposure.
_PSEUDO_COUNT = 0.1
_MAX_EXCESS_SIGNIFICANCE = 4.0
_SCALE_ITERATIONS = 12


@dataclass(frozen=True, eq=False)
class Exposure:
    """The volume of `region` in the transformed variables, for which the estimate is a density.

    In all methods, `sample` is the sample in the numerator, and arrays have the shape of its grid.
    """

    region: Region

    is_volume: ClassVar[bool] = True

    @property
    def is_absolute(self) -> bool:
        """Whether the estimate is a probability, and so has a meaningful scale."""
        return False

    @property
    def has_negative_weights(self) -> bool:
        """Whether the exposure is a sample with negative weights."""
        return False

    def compute_uniform_integrals(self, grid: Grid) -> np.ndarray:
        """Return the node integrals of a constant over the region."""
        return compute_uniform_node_integrals(self.region, grid, in_transformed=self.is_volume)

    def compute_by_fold(self, sample: BinnedSample) -> np.ndarray:
        """Return the exposure at the nodes, with shape (folds, *grid.shape), or (1, *grid.shape) if it has no folds."""
        return self.compute_uniform_integrals(sample.grid)[None]

    def compute_total(self, sample: BinnedSample) -> np.ndarray:
        """Return the exposure at the nodes, summed over the folds."""
        return self.compute_by_fold(sample).sum(axis=0)

    def regularize_counts(self, sample: BinnedSample, expected: Array) -> Array:
        """Return `sample.sumw`, plus a pseudo-count that follows `expected` if the exposure includes one."""
        return sample.sumw

    def normalize_estimate(self, values: Array, sample: BinnedSample, base: BaseDensity) -> Array:
        """Return the node `values`, which multiply `base`, on the scale of the final estimate."""
        return values / base.integral

    def pair_with(self, sample: BinnedSample) -> SamplePair | None:
        """Return `sample` and the binned sample of the exposure, or None if the exposure is exact."""
        return None

    def adapt_smoothing(self, smoothing: FixedBandwidth, node_means: Array) -> FixedBandwidth:
        """Return `smoothing`, or a replacement that is stable for this exposure times `node_means`."""
        return smoothing

    def scale_variance(self, factor: float) -> Exposure:
        """Return the exposure with the variance of any binned sample of its own times `factor`."""
        return self

    def prepare_for_sample(self, passed: BinnedSample | SampleSketch, reader: SampleReader | None = None) -> Exposure:
        """Return the exposure for `passed`, with any sample of `reader` read into the same form and grid."""
        return self

    def to_binned(self, grid: Grid) -> Exposure:
        """Return the exposure with any sample of its own binned on `grid`."""
        return self

    def _compute_pseudo_exposure(self, sample: BinnedSample) -> np.ndarray:
        """Return the uniform exposure that corresponds to the pseudo-count, as a fraction of the total exposure."""
        fraction = _PSEUDO_COUNT / max(sample.totals.effective_event_count, 1)
        return normalize_sum(self.compute_uniform_integrals(sample.grid)) * fraction

    def _add_pseudo_count(self, sample: BinnedSample, expected: Array) -> Array:
        """Return `sample.sumw` plus the part of the normalized counts `expected` that is due to the pseudo-exposure."""
        pseudo_exposure = self._compute_pseudo_exposure(sample)
        exposure = np.maximum(normalize_sum(self.compute_total(sample)), pseudo_exposure + 1e-300)
        pseudo_fraction = pseudo_exposure / exposure
        return expected * (pseudo_fraction * sample.totals.sumw) + sample.sumw


@dataclass(frozen=True, eq=False)
class SidebandExposure(Exposure):
    """The volume of `observed_region`, the part of `region` in which events were collected."""

    observed_region: Region

    def compute_by_fold(self, sample: BinnedSample) -> np.ndarray:
        observed = compute_uniform_node_integrals(self.observed_region, sample.grid)
        return (observed + self._compute_pseudo_exposure(sample) * observed.sum())[None]

    def regularize_counts(self, sample: BinnedSample, expected: Array) -> Array:
        return self._add_pseudo_count(sample, expected)


class GeneratingDensity(Protocol):
    """The density from which events were generated."""

    def compute_node_integrals(self, grid: Grid, region: Region) -> np.ndarray:
        """Return the node integrals over `region`, normalized to a sum of 1."""

    def compute_fraction_after_vetoes(self, region: Region) -> float:
        """Return the integral over `region`, divided by the integral over `region` without its vetoes."""

    def resample(self, rng: RandomGenerator) -> GeneratingDensity:
        """Return the density with replicas in place of its estimated templates."""


@dataclass(frozen=True, eq=False)
class GeneratedExposure(Exposure):
    """The generated events, for which the estimate is an efficiency.

    They are known either as a `sample`, or by their `density` and optionally their `count`.

    Attributes:
        sample: A `SampleSketch` during model selection, and a `BinnedSample` in the end. `prepare_for_sample` sets it.
        density: None if the events were generated uniformly.
        count: The sum of weights that was generated, before any vetoes.
        is_independent: Whether `sample` is a different production from the passed events. With None,
            `prepare_for_sample` detects it.
        prior_factor: The factor on the estimate where `sample` has no information. It differs from 1 in replicas.
    """

    sample: SampleSketch | BinnedSample | None = None
    density: GeneratingDensity | None = None
    count: float | None = None
    is_independent: bool | None = False
    prior_factor: float = 1.0

    is_volume: ClassVar[bool] = False

    @property
    def is_absolute(self) -> bool:
        return self.sample is not None or self.count is not None

    @property
    def has_negative_weights(self) -> bool:
        return self.sample is not None and bool(self._totals.negative_sumw)

    @property
    def binned_sample(self) -> BinnedSample:
        """`sample`, which must be binned already."""
        assert isinstance(self.sample, BinnedSample)
        return self.sample

    @cached_property
    def generated_sumw(self) -> float:
        """The sum of weights that was generated inside the region."""
        if self.count is None:
            return self._totals.sumw
        if self.density is None:
            return self.count * compute_volume(self.region) / compute_volume(self.region.remove_vetoes())
        return self.count * self.density.compute_fraction_after_vetoes(self.region)

    @property
    def _totals(self) -> SampleTotals:
        assert isinstance(self.sample, BinnedSample | SampleSketch)
        return self.sample.totals

    @property
    def _is_uniform(self) -> bool:
        return self.sample is None and self.density is None

    def compute_by_fold(self, sample: BinnedSample) -> np.ndarray:
        if self._is_uniform:
            return super().compute_by_fold(sample)
        if self.has_negative_weights:  # a pseudo exposure has no variance, so it would count as significant
            return self.binned_sample.fold_sumw
        if self.density is None:
            generated = self.binned_sample.fold_sumw
        else:
            generated = self.density.compute_node_integrals(sample.grid, self.region)[None]
        mean_fold_sumw = generated.sum() / len(generated)
        return generated + self._compute_pseudo_exposure(sample) * mean_fold_sumw

    def regularize_counts(self, sample: BinnedSample, expected: Array) -> Array:
        if self._is_uniform or self.has_negative_weights:  # `adapt_smoothing` regularizes a signed sample
            return sample.sumw
        # In a replica, nodes of the exposure can be negative. Those hold events, so the prior does not apply to them.
        prior_excess = (self.prior_factor - 1) * get_namespace(expected).maximum(expected, 0.0)
        return self._add_pseudo_count(sample, expected + prior_excess)

    def normalize_estimate(self, values: Array, sample: BinnedSample, base: BaseDensity) -> Array:
        """Return `values` scaled to the mean efficiency if that is known, and else to a mean of 1 over the region."""
        xp = get_namespace(values)
        weights = normalize_sum(self.compute_total(sample) if self.is_absolute else base.uniform_integrals)
        if xp is not np:
            weights = as_tensor(weights)
        values = values / xp.sum(values * base.node_means * weights)
        if not self.is_absolute:
            return values
        mean_efficiency = min(sample.totals.sumw / self.generated_sumw, 1.0)
        values = values * mean_efficiency
        values = values * _solve_capped_scale(values * base.node_means, weights, mean_efficiency)
        return xp.minimum(values, 1.0) if base.uniform_offset is None else values

    def pair_with(self, sample: BinnedSample) -> SamplePair | None:
        if self.sample is None:
            return None
        is_subset = self.is_absolute and not self.is_independent
        return SamplePair(sample, self.binned_sample, is_subset, not self.is_absolute, self.prior_factor)

    def adapt_smoothing(self, smoothing: FixedBandwidth, node_means: Array) -> FixedBandwidth:
        if not self.has_negative_weights:
            return smoothing
        generated = self.binned_sample
        expected_sumw = get_namespace(node_means).sum(node_means * generated.sumw)
        expected_variance = (node_means / expected_sumw) ** 2 * generated.sumw2
        return ShrinkageSmoothing(smoothing.kernel, expected_variance, self.prior_factor)

    def scale_variance(self, factor: float) -> GeneratedExposure:
        return self if self.sample is None else replace(self, sample=self.binned_sample.scale_variance(factor))

    def prepare_for_sample(
        self, passed: BinnedSample | SampleSketch, reader: SampleReader | None = None
    ) -> GeneratedExposure:
        exposure = self if reader is None else self._read_sample(reader, passed)
        passed_sumw = _get_binned_sample(passed).totals.sumw
        if exposure.is_absolute and passed_sumw > exposure._compute_max_passed_sumw(_get_binned_sample(passed)):
            raise ValueError(
                f"More events passed ({passed_sumw:.6g}) than were generated in the phase space "
                f"({exposure.generated_sumw:.6g}). Check that the samples are not swapped, and that their weights "
                "have the same scale."
            )
        return exposure

    def _compute_max_passed_sumw(self, passed: BinnedSample) -> float:
        """Return the generated sum of weights, plus the amount by which the failed one may fluctuate below 0."""
        max_sumw = (1 + _ROUND_OFF) * self.generated_sumw
        if not self.has_negative_weights:
            return max_sumw
        failed_variance = max(self._totals.sumw2 - passed.totals.sumw2, 0)
        return max_sumw + _MAX_EXCESS_SIGNIFICANCE * math.sqrt(failed_variance)

    def _read_sample(self, reader: SampleReader, passed: BinnedSample | SampleSketch) -> GeneratedExposure:
        binned_passed = _get_binned_sample(passed)
        grid = binned_passed.grid
        generated = reader.read_sketch(grid) if isinstance(passed, SampleSketch) else reader.read_binned(grid)
        is_independent = self.is_independent
        if is_independent is None:
            is_independent = not _contains_passed_events(_get_binned_sample(generated), binned_passed)
        return replace(self, sample=generated, is_independent=is_independent)

    def to_binned(self, grid: Grid) -> GeneratedExposure:
        if self.sample is None:
            return self
        return replace(self, sample=self.sample.to_binned(grid))


@dataclass(frozen=True, eq=False)
class ReferenceSampleExposure(GeneratedExposure):
    """The sample in the denominator of a ratio of densities."""

    @property
    def is_absolute(self) -> bool:
        return False

    def normalize_estimate(self, values: Array, sample: BinnedSample, base: BaseDensity) -> Array:
        """Return `values` capped where reference events are scarce, and scaled to a mean of 1 over those events."""
        reference = self.binned_sample
        cap = compute_ratio_cap(np.asarray(values * base.node_means), reference)
        node_means = np.asarray(base.node_means + 0 * values)
        values = np.minimum(values, cap * invert_positive(node_means))
        return values / np.sum(values * base.node_means * normalize_sum(reference.sumw))


def compute_weight_ratio(generated: BinnedSample, passed: BinnedSample) -> float:
    """Return the root mean square weight of `generated`, divided by that of `passed`."""
    generated_mean_square = generated.totals.sumw2 / generated.totals.event_count
    return math.sqrt(generated_mean_square * passed.totals.event_count / passed.totals.sumw2)


def _get_binned_sample(sample: BinnedSample | SampleSketch) -> BinnedSample:
    return sample.binned_sample if isinstance(sample, SampleSketch) else sample


def _contains_passed_events(generated: BinnedSample, passed: BinnedSample) -> bool:
    """Return whether `generated` includes the events of `passed`, judged by the correlation of their fold residuals.

    An event has the same fold in every sample. So if the samples overlap, a fold with an excess of passed events also
    has an excess of generated events.
    """
    passed_residuals = passed.fold_residuals
    precision = invert_positive(generated.sumw2)
    covariance = np.sum(passed_residuals * generated.fold_residuals * precision)
    covariance_if_contained = compute_weight_ratio(generated, passed) * np.sum(passed_residuals**2 * precision)
    return bool(covariance > covariance_if_contained / 2)


def _solve_capped_scale(values: Array, weights: Array, mean: float) -> Array:
    """Return the scale at which `min(scale * values, 1)` has the weighted `mean`, by Newton's method from 1."""
    xp = get_namespace(values)
    scale: Array = np.float64(1)
    for _ in range(_SCALE_ITERATIONS):
        scaled = values * scale
        deficit = mean - xp.sum(xp.minimum(scaled, 1.0) * weights)
        slope = xp.sum(xp.where(scaled < 1, scaled, 0.0) * weights)
        # With signed weights the slope may vanish or be negative, so no step changes the scale by more than half.
        scale = (1 + deficit / xp.maximum(slope, 2 * xp.abs(deficit) + _ROUND_OFF)) * scale
    return scale
