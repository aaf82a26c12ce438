"""The estimates of format 1 that are values on a grid: relative and adaptive KDEs, efficiencies and tables."""

from __future__ import annotations

import math
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from ...data.binned_sample import BinnedSample
from ...geometry.region import Region
from ...integration.grid_integrals import compute_uniform_node_integrals
from ...numerics.grid import Grid
from ...pdfs.building_blocks import UniformPDF, restrict_to_phase_space
from ...phase_spaces.base import PhaseSpace
from ..schema import create_value
from .common import DENSITY_FLOOR, BaseIntegrals, compute_node_integrals, invert_positive, normalize
from .convolution import ROUND_OFF_GUARD, Convolver, get_kernel_variance

_MAX_BANDWIDTH_SCALE = 3.0
_LEVELS_PER_OCTAVE = {1: 6, 2: 4}
_LEVELS_PER_OCTAVE_HIGH_DIM = 3
_PSEUDO_EVENT_COUNT = 0.1
_SPLINE_NODES_PER_HALF_WIDTH = 5


@dataclass(frozen=True, eq=False)
class _RatioSmoother:
    """Smooths the ratio of `counts` to `expected`. Like the `exposure`, both are node sums that add up to 1."""

    grid: Grid
    kernel: str
    bandwidth: np.ndarray
    counts: np.ndarray
    exposure: np.ndarray
    expected: np.ndarray

    def compute_ratio(self) -> np.ndarray:
        convolver = Convolver(self.grid, self.kernel, self.bandwidth)
        spectrum = convolver.compute_spectrum(self.bandwidth)
        smoothed = [convolver.convolve(sums, spectrum) for sums in (self.counts, self.exposure, self.expected)]
        return self._divide_sums(*smoothed)

    def compute_adaptive_ratio(self, pilot_integrals: np.ndarray, sensitivity: float) -> np.ndarray:
        """Return the ratio for a bandwidth in proportion to the pilot density to the power `-sensitivity`."""
        pilot = normalize(pilot_integrals) * invert_positive(self.exposure) + 1e-12
        scales = np.clip(pilot**-sensitivity, 1 / _MAX_BANDWIDTH_SCALE, _MAX_BANDWIDTH_SCALE)
        step = 2 ** (1 / _LEVELS_PER_OCTAVE.get(len(self.grid.axes), _LEVELS_PER_OCTAVE_HIGH_DIM))
        min_level = math.floor(math.log(scales.min(), step))
        max_level = math.ceil(math.log(scales.max(), step))
        levels = step ** np.arange(min_level, max_level + 1)

        convolver = Convolver(self.grid, self.kernel, levels[-1] * self.bandwidth)
        counts, exposure, expected = np.zeros((3, *self.grid.shape))
        for level in levels:
            # Each node is shared between the two nearest levels, linearly in the squared bandwidth.
            squared_ratios = (scales / level) ** 2
            rising = (squared_ratios - step**-2) / (1 - step**-2)
            falling = (step**2 - squared_ratios) / (step**2 - 1)
            weights = np.maximum(np.minimum(rising, falling), 0)
            spectrum = convolver.compute_spectrum(level * self.bandwidth)
            counts += convolver.convolve(weights * self.counts, spectrum)
            exposure += weights * convolver.convolve(self.exposure, spectrum)
            expected += weights * convolver.convolve(self.expected, spectrum)
        return self._divide_sums(counts, exposure, expected)

    def _divide_sums(self, counts: np.ndarray, exposure: np.ndarray, expected: np.ndarray) -> np.ndarray:
        guard = ROUND_OFF_GUARD * self.exposure.max()
        density = counts / (exposure + guard)
        floored_density = DENSITY_FLOOR + (density + np.hypot(density, DENSITY_FLOOR)) / 2
        return floored_density * (exposure + guard) / (expected + guard)


def _average_about_nodes(values: np.ndarray, grid: Grid) -> np.ndarray:
    """Return the mean of the interpolated `values` under each node's linear-binning basis function."""
    for index, axis in enumerate(grid.axes):
        rows = np.moveaxis(values, index, 0)
        before, after = (rows[-2:-1], rows[1:2]) if axis.periodic else (rows[1:2], rows[-2:-1])
        padded = np.concatenate([before, rows, after])
        values = np.moveaxis((padded[:-2] + 4 * rows + padded[2:]) / 6, 0, index)
    return values


def _compute_grid_values(
    sample: BinnedSample,
    settings: Mapping[str, Any],
    fit: np.ndarray | None,
    base: BaseIntegrals,
    exposure: np.ndarray,
    pseudo_fractions: np.ndarray | float = 0.0,
) -> np.ndarray:
    """Return the factor of the base density. `pseudo_fractions` of the expected sums are added to the sample."""
    means = base.node_means if fit is None else _average_about_nodes(fit, sample.grid)
    expected = normalize(means * exposure)
    counts = normalize(sample.sumw + expected * pseudo_fractions * sample.totals.sumw)
    bandwidth = np.array([float(width) for width in settings["bandwidth"]])
    smoother = _RatioSmoother(sample.grid, settings["kernel"], bandwidth, counts, normalize(exposure), expected)

    ratio = smoother.compute_ratio()
    for iteration in range(settings.get("iterations", 0)):
        uses_user_pilot = iteration == 0 and settings["pilot"] is not None
        pilot = compute_node_integrals(settings["pilot"], sample.grid) if uses_user_pilot else ratio * expected
        ratio = smoother.compute_adaptive_ratio(pilot, settings["sensitivity"])
    return ratio if fit is None else ratio * fit


def _create_estimate(
    sample: BinnedSample, settings: Mapping[str, Any], fit: np.ndarray | None, base: BaseIntegrals, values: np.ndarray
) -> Any:
    return create_value(
        "relative_estimate",
        table=create_value("table", grid=sample.grid, values=values),
        lift=base.uniform_offset,
        fit=fit,
        masses=base.integrals,
        enough=_count_spline_nodes(sample.grid, settings) if fit is None else None,
    )


def _count_spline_nodes(grid: Grid, settings: Mapping[str, Any]) -> tuple[int, ...]:
    """Return the nodes per axis of the spline through which a morph evaluates the estimate."""
    dimensions = len(grid.axes)
    half_width = math.sqrt(get_kernel_variance(settings["kernel"], dimensions) * (dimensions + 4))
    min_scale = 1 / _MAX_BANDWIDTH_SCALE if "sensitivity" in settings else 1.0
    half_widths = [float(width) * half_width * min_scale for width in settings["bandwidth"]]
    lengths = np.array([axis.length for axis in grid.axes]) / half_widths
    return tuple(math.ceil(_SPLINE_NODES_PER_HALF_WIDTH * max(length, 4)) + 1 for length in lengths)


def estimate_density(sample: BinnedSample, region: Region, settings: Mapping[str, Any], fit: np.ndarray | None) -> Any:
    """Return the estimate of a `RelativeKDE` or an `AdaptiveKDE`. `fit` is a fitted approximation at the nodes."""
    base = BaseIntegrals.from_approximation(settings["approximation"], region, sample.grid)
    values = _compute_grid_values(sample, settings, fit, base, base.uniform_integrals)
    return _create_estimate(sample, settings, fit, base, values / base.integrals.sum())


def estimate_efficiency(
    sample: BinnedSample, region: Region, settings: Mapping[str, Any], fit: np.ndarray | None
) -> Any:
    """Return the estimate of the efficiency with which `sample` passed."""
    base = BaseIntegrals.from_approximation(settings["approximation"], region, sample.grid, in_transformed=False)
    generated = settings["generated"]
    exposure = base.uniform_integrals
    pseudo_fractions: np.ndarray | float = 0.0
    if generated is not None:
        if isinstance(generated, BinnedSample):
            generated_sums = generated.sumw
        else:
            generated_sums = compute_node_integrals(restrict_to_phase_space(generated, PhaseSpace(region)), sample.grid)
        pseudo_weight = _PSEUDO_EVENT_COUNT / max(sample.totals.effective_event_count, 1)
        pseudo_event = normalize(base.uniform_integrals) * pseudo_weight
        exposure = generated_sums + pseudo_event * generated_sums.sum()
        pseudo_fractions = pseudo_event / np.maximum(normalize(exposure), pseudo_event + 1e-300)
    values = _compute_grid_values(sample, settings, fit, base, exposure, pseudo_fractions)

    generated_sumw = _compute_generated_sumw(generated, settings["n_generated"], region)
    if generated_sumw is None:
        values = values / np.sum(values * base.node_means * normalize(base.uniform_integrals))
    else:
        values = values / np.sum(values * base.node_means * normalize(exposure))
        values = values * (sample.totals.sumw / generated_sumw)
        if base.uniform_offset is None:
            values = np.minimum(values, 1.0)
    return _create_estimate(sample, settings, fit, base, values)


def _compute_generated_sumw(generated: Any, count: float | None, region: Region) -> float | None:
    """Return the weight that was generated in `region` after its vetoes, or None for a relative efficiency."""
    if isinstance(generated, BinnedSample):
        return generated.totals.sumw
    if count is None:
        return None
    unvetoed = PhaseSpace(region.remove_vetoes())
    pdf = UniformPDF(obs=unvetoed) if generated is None else restrict_to_phase_space(generated, unvetoed)
    density = pdf.evaluator.get_active_density()
    return count * float(density.integrate(region) / density.integrate(unvetoed.region))


def create_classifier_estimate(_sample: Any, region: Region, _settings: Mapping[str, Any], fit: np.ndarray) -> Any:
    """Return the estimate of a `ClassifierPDF`, whose `fit` holds its values at the nodes."""
    return create_value("table", grid=Grid(region.axes, fit.shape), values=fit)


def create_node_values(values: np.ndarray, region: Region, interpolation: str) -> Any:
    """Return the values of a `GridPDF`."""
    integrals = compute_uniform_node_integrals(region, Grid(region.axes, values.shape), in_transformed=False)
    mean = float(np.average(values, weights=integrals))
    return create_value(
        "node_values", values=values, interpolation=interpolation, layout=None, mean=mean, floor=DENSITY_FLOOR
    )
