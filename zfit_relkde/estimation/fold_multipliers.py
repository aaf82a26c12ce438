"""A bootstrap of binned samples in which an event has the same multiplier in every sample that holds it.

An event has the same fold and the same position in all samples. So multipliers that depend only on the fold and on the
position reproduce the covariance of any samples that overlap, with any weights and on any grids.
"""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np
import scipy.sparse

from ..data.binned_sample import FOLD_COUNT, BinnedSample
from ..numerics.arrays import RandomGenerator
from ..numerics.axis_products import multiply_along_axis
from ..numerics.grid import Grid
from ..numerics.regridding import Regridder

# The softmax of five normal variates with this standard deviation, times 5, has a variance of 1, like a Poisson count.
_LOGIT_STD = 1.32
# In node spacings of the coarsest grid. A narrower kernel gives the nodes around an event different multipliers, which
# lowers its variance (here by 6% per axis). A wider one leaves fewer independent multipliers, and a noisier variance.
_SMOOTHING_WIDTH = 1.25
_MIN_OVERLAP_SIGNIFICANCE = 4.0  # standard deviations
_ROUND_OFF = 1e-9


@dataclass(frozen=True, eq=False)
class FoldMultipliers:
    """Positive random fields of mean 1 and variance 1, one for each fold, whose sum is constant.

    Attributes:
        noise: Independent normal variates on a lattice over the unit cube, of shape (FOLD_COUNT, *lattice shape).
        image_count: The number of symmetric points between which each event is divided.
    """

    noise: np.ndarray
    image_count: int

    @classmethod
    def draw(cls, grids: Sequence[Grid], image_count: int, rng: RandomGenerator) -> FoldMultipliers:
        """Return multipliers that are smooth on each of `grids`."""
        return cls(rng.standard_normal((FOLD_COUNT, *_get_common_shape(grids))), image_count)

    def resample(self, sample: BinnedSample) -> BinnedSample:
        """Return the replica of `sample`."""
        # The images of an event have independent multipliers, whose mean has 1 / image_count of the variance.
        multipliers = 1 + math.sqrt(self.image_count) * (self._evaluate(sample.grid) - 1)
        # All folds get the same shift. The fold residuals thus stay noise, from which a fit estimates its variance.
        shift = np.mean(sample.fold_sumw * (multipliers - 1), axis=0)
        return sample.with_sums(sample.fold_sumw + shift, sample.fold_sumw2 * np.abs(multipliers))

    def _evaluate(self, grid: Grid) -> np.ndarray:
        """Return the multipliers at the nodes of `grid`, of shape (FOLD_COUNT, *grid.shape)."""
        logits = self.noise
        for axis_index, unit_nodes in enumerate(grid.unit_nodes, start=1):
            logits = _smooth_along_axis(logits, unit_nodes, axis_index)
        exponentials = np.exp(_LOGIT_STD * logits)
        return exponentials / exponentials.mean(axis=0)


def share_events(first: BinnedSample, second: BinnedSample) -> bool:
    """Return whether the samples, whose axes have equal ranges, have significantly correlated fold residuals."""
    shape = _get_common_shape([first.grid, second.grid])
    first_residuals = _compute_unit_residuals(first, shape)
    second_residuals = _compute_unit_residuals(second, shape)
    cosines = np.sum(first_residuals * second_residuals, axis=0)
    # Linear binning correlates adjacent nodes, which raises the variance of the sum by 9/8 per axis.
    variance = np.count_nonzero(cosines) * (9 / 8) ** len(shape) / (FOLD_COUNT - 1)
    return bool(cosines.sum() > _MIN_OVERLAP_SIGNIFICANCE * math.sqrt(variance))


def _get_common_shape(grids: Sequence[Grid]) -> tuple[int, ...]:
    """Return the lowest node count of `grids` on each axis."""
    return tuple(map(min, zip(*(grid.shape for grid in grids), strict=True)))


def _compute_unit_residuals(sample: BinnedSample, shape: tuple[int, ...]) -> np.ndarray:
    """Return the fold residuals on an unwarped grid of `shape`, with a norm of 1 at each node that has any."""
    common_grid = replace(sample.grid.unwarped, shape=shape)
    residuals = np.asarray(Regridder(sample.grid, common_grid).rebin_sums(sample.fold_residuals))
    norms = np.linalg.norm(residuals, axis=0)
    return residuals / np.where(norms > _ROUND_OFF * norms.max(), norms, np.inf)


def _smooth_along_axis(noise: np.ndarray, unit_nodes: np.ndarray, axis_index: int) -> np.ndarray:
    """Return Gaussian-weighted sums of `noise` at `unit_nodes` along one axis. They keep its unit variance."""
    lattice_size = noise.shape[axis_index]
    positions = unit_nodes[:, None] * (lattice_size - 1)
    half_width = math.ceil(3 * _SMOOTHING_WIDTH)
    indices = np.rint(positions).astype(int) + np.arange(-half_width, half_width + 1)
    is_on_lattice = (indices >= 0) & (indices < lattice_size)
    weights = is_on_lattice * np.exp(-0.5 * ((indices - positions) / _SMOOTHING_WIDTH) ** 2)
    weights /= np.linalg.norm(weights, axis=1, keepdims=True)

    rows = np.nonzero(is_on_lattice)[0]
    shape = (len(unit_nodes), lattice_size)
    matrix = scipy.sparse.csr_array((weights[is_on_lattice], (rows, indices[is_on_lattice])), shape)
    return np.asarray(multiply_along_axis(matrix, noise, axis_index))
