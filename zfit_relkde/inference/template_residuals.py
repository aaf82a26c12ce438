"""The samples behind a fit's templates, as relative residuals of those templates at the nodes of a grid.

A relative residual turns a template into its unsmoothed events. For an efficiency it is
(passed - efficiency * generated) over the expected passed events.
"""

from __future__ import annotations

import functools
import math
from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np
import scipy
import zfit

from ..compat.internals import get_convolution_step
from ..data.binned_sample import FOLD_COUNT, BinnedSample
from ..estimation.exposure import compute_weight_ratio
from ..estimation.grids import build_selection_grid
from ..estimation.normalization import invert_positive, normalize_sum
from ..estimators.base import Estimator
from ..geometry.region import Region
from ..integration.grid_integrals import compute_uniform_node_integrals
from ..numerics.grid import Grid
from ..numerics.regridding import coarsen_grid, coarsen_node_count
from ..pdfs.base import Density
from ..pdfs.model_tree import find_templates, walk_model
from ..pdfs.overrides import DensityFactory, RescaledOverride
from ..pdfs.resampling import get_resampler
from .sample_residuals import FoldResidual, SampleResiduals

# Per axis, by the number of variables. The fit's quadrature must still resolve each node.
_MAX_NODES = {1: 1025, 2: 129, 3: 33, 4: 13}
_MAX_NODES_HIGH_DIM = 8
_MIN_NODES_IN_CONVOLUTION = 9
_MIN_VOLUME_RELATIVE_TO_CORNER = 0.3
_REPLICA_COUNT = 100
_EVENTS_IN_KERNEL = 400


class TemplateResiduals(SampleResiduals):
    """The residuals of `template`, which is part of `models`, and which `get_density` returns.

    Attributes:
        binned_sample: Its events on `grid`, if it has any where it is used.
        efficiency_values: For an efficiency over a sample, the factor on that sample's events in the residual.
    """

    grid: Grid

    def __init__(self, template: Density, get_density: DensityFactory, models: Sequence[Any]) -> None:
        self.template = template
        self.get_density = get_density
        self.grid = _select_grid(template, models)
        self.binned_sample: BinnedSample | None = None
        self.efficiency_values: np.ndarray | None = None
        self.replica_residuals = np.zeros((0, self.grid.size))
        self._held_out_residuals: dict[int, FoldResidual] = {}
        self._is_resolved = _find_resolved_nodes(template.region, self.grid)
        node_integrals = self._compute_node_integrals(get_density)
        self.node_probabilities = normalize_sum(node_integrals * self._is_resolved)

        self.has_events = isinstance(template, Estimator) and template.state.covers_region
        if not (self.has_events and isinstance(template, Estimator)):
            zeros = np.zeros(self.grid.shape)
            self.fold_residuals = [FoldResidual(get_density, zeros, zeros, self.node_probabilities)]
            nominal = self._compute_node_integrals(template.evaluator.get_nominal_density)
            replicas = get_resampler(template).get_replica_densities(_REPLICA_COUNT)
            self.replica_residuals = self._to_relative_residuals(map(self._compute_node_integrals, replicas), nominal)
            return
        self.binned_sample = sample = template.state.summary.to_binned(self.grid)
        if template.state.exposure.is_volume:
            self.has_folds = True
            expected = self._compute_expected_sumw(get_density, sample)
            self.fold_residuals = [self._create_residual(get_density, sample.sumw - expected, sample.sumw2, expected)]
        else:
            self.fold_residuals = [self._compute_efficiency_residual(template, sample, normalize_sum(node_integrals))]

    def _compute_node_integrals(self, get_density: DensityFactory) -> np.ndarray:
        return np.asarray(get_density().compute_node_integrals(self.grid, self.template.region))

    def _to_relative_residuals(self, replicas: Iterable[np.ndarray], nominal: np.ndarray) -> np.ndarray:
        inverse = invert_positive(nominal * self._is_resolved)
        return np.array([np.ravel((replica - nominal) * inverse) for replica in replicas], np.float32)

    def compute_held_out_residual(self) -> FoldResidual | None:
        return self._get_held_out_residual(0) if self.has_folds else None

    def split_into_folds(self) -> None:
        if self.has_folds:
            self.fold_residuals = [self._get_held_out_residual(fold) for fold in range(FOLD_COUNT)]

    def _get_held_out_residual(self, fold: int) -> FoldResidual:
        if fold not in self._held_out_residuals:
            template: Any = self.template
            sample = self.binned_sample
            assert sample is not None
            refitted = template.resampler.refit(template.state.summary.drop_fold(fold))
            region = template.evaluator.norm_region
            get_density = RescaledOverride(refitted.evaluator.get_nominal_density, self.get_density, region)
            expected = self._compute_expected_sumw(get_density, sample) / FOLD_COUNT
            excess = sample.fold_sumw[fold] - expected
            self._held_out_residuals[fold] = self._create_residual(
                get_density, excess, sample.fold_sumw2[fold], expected
            )
        return self._held_out_residuals[fold]

    def _compute_expected_sumw(self, get_density: DensityFactory, sample: BinnedSample) -> np.ndarray:
        """Return the sums that a density predicts. They agree with the `expected_yield`, which is not smoothed."""
        template = self.template
        probabilities = normalize_sum(self._compute_node_integrals(get_density))
        region = template.evaluator.norm_region
        if region == template.region or (sumw := float(template.expected_yield.value())) <= 0:
            return probabilities * sample.totals.sumw
        return probabilities * sumw * float(get_density().integrate(template.region) / get_density().integrate(region))

    def _compute_efficiency_residual(
        self, efficiency: Any, passed: BinnedSample, probabilities: np.ndarray
    ) -> FoldResidual:
        """Return the residual of the whole sample. A fit's score hardly follows an efficiency's noise."""
        exposure = efficiency.state.exposure
        region = efficiency.region
        volumes = compute_uniform_node_integrals(region, self.grid, in_transformed=False)
        if exposure.sample is not None:
            sample = exposure.binned_sample.to_binned(self.grid)
            generated = sample.sumw
            expected_generated = _smooth_sample(sample, volumes)
        elif exposure.density is None:
            generated = expected_generated = volumes
        else:
            generated = expected_generated = exposure.density.compute_node_integrals(self.grid, region)
            if find_templates(exposure.density.pdf):
                rng = np.random.default_rng(0)
                replicas = (exposure.density.resample(rng) for _ in range(_REPLICA_COUNT // 2))
                integrals = (replica.compute_node_integrals(self.grid, region) for replica in replicas)
                self.replica_residuals = -self._to_relative_residuals(integrals, generated)

        values = probabilities * invert_positive(volumes)
        values = values * (passed.totals.sumw / np.sum(values * generated))
        variances = passed.sumw2
        if exposure.sample is not None:
            covariances = 0.0 if exposure.is_independent else compute_weight_ratio(sample, passed) * passed.sumw2
            variances = variances - 2 * values * covariances + values**2 * sample.sumw2
        expected = values * expected_generated
        self.node_probabilities = normalize_sum(expected * self._is_resolved)
        self.efficiency_values = None if exposure.sample is None else values
        if not exposure.is_absolute:
            self.scale_noise_ratio = 0.0
        elif exposure.count is not None:  # the number of passed events is binomial
            self.scale_noise_ratio = math.sqrt(max(1 - passed.totals.sumw / exposure.count, 0))
        excess = passed.sumw - values * generated
        return self._create_residual(self.get_density, excess, variances, expected)

    def _create_residual(
        self, get_density: DensityFactory, excess: np.ndarray, variances: np.ndarray, expected: np.ndarray
    ) -> FoldResidual:
        expected = expected * self._is_resolved
        inverse = invert_positive(expected)
        # Binning and interpolation blur the residual by a third of a squared step, which would leave part of the bias.
        sharpened = excess.copy()
        for axis in range(excess.ndim):
            residual, weights, result = (
                np.moveaxis(table, axis, 0) for table in (excess * inverse, expected, sharpened)
            )
            flux = np.diff(residual, axis=0) * np.minimum(weights[1:], weights[:-1]) / 6
            result[:-1] -= flux
            result[1:] += flux
        return FoldResidual(get_density, sharpened * inverse, variances * inverse**2, normalize_sum(expected))


@functools.lru_cache(maxsize=32)
def _find_resolved_nodes(region: Region, grid: Grid) -> np.ndarray:
    """Return where more than a sliver of a node lies in `region`. No quadrature resolves the others."""
    box_volumes = compute_uniform_node_integrals(Region(region.axes), grid)
    return compute_uniform_node_integrals(region, grid) > _MIN_VOLUME_RELATIVE_TO_CORNER * box_volumes / 2 ** len(
        grid.axes
    )


def _smooth_sample(generated: BinnedSample, volumes: np.ndarray) -> np.ndarray:
    """Return a rough estimate of the expected sums of weights. Its error only multiplies the efficiency's."""
    events_per_node = np.sum(generated.sumw**2) / generated.totals.sumw2
    width = (_EVENTS_IN_KERNEL / events_per_node) ** (1 / volumes.ndim) / 3.5
    smoothed_sumw = scipy.ndimage.gaussian_filter(generated.sumw, width, mode="constant")
    smoothed_volumes = scipy.ndimage.gaussian_filter(volumes, width, mode="constant")
    return np.maximum(smoothed_sumw, 0) * invert_positive(smoothed_volumes) * volumes


def _select_grid(template: Density, models: Sequence[Any]) -> Grid:
    finest = template.state.finest_grid if isinstance(template, Estimator) else build_selection_grid(template.region)
    grid = coarsen_grid(finest, _MAX_NODES.get(template.n_obs, _MAX_NODES_HIGH_DIM))
    for pdf in walk_model(*models):
        if not isinstance(pdf, zfit.pdf.FFTConvPDFV1):
            continue
        if all(child.evaluator.template_id != template.evaluator.template_id for child in find_templates(pdf)):
            continue
        # A convolution evaluates its children on a grid of its own, which must resolve every node.
        min_spacing = 2 * get_convolution_step(pdf)
        while min(grid.shape) > _MIN_NODES_IN_CONVOLUTION and _get_min_spacing(grid) < min_spacing:
            grid = Grid(grid.axes, tuple(map(coarsen_node_count, grid.shape)))
    return grid


def _get_min_spacing(grid: Grid) -> float:
    return min(np.diff(nodes).min() for nodes in grid.nodes.values())
