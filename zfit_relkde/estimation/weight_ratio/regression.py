"""Gaussian-process regression of varied on nominal weights. In each cell c, with w the nominal and v the varied ones,

    sum_c v_i = sum_c w_i r(x_i) + noise,    variance of the noise = s^2 sum_c w_i^2

The events' own fluctuations cancel, so s is only the scatter of v / w at a fixed point: 0 for a function of x. The
equation is linear in r and holds for weights of either sign. The result is averaged over priors by their evidence.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import scipy

from ...data.binned_sample import FOLD_COUNT
from ...data.varied_sums import VariedSums
from .priors import ProductBasis, iter_bases

_POINT_COUNT = 4096  # at which the bases are evaluated
_MIN_CELL_COUNT = 16
_MAX_CELL_COUNT = 1024
_EVENTS_PER_SCATTER_ESTIMATE = 32
_FOLD_CELL_COUNT = 12
_MIN_NOISE_VARIANCE = 1e-6
_SIGNAL_TO_NOISE_RATIOS = np.logspace(-1, 13, 43)  # the prior variances of the best determined mode
_MIN_PRIOR_WEIGHT = 0.01
_MIN_RATIO = 1e-3
_MAX_EXTRAPOLATION = 0.5  # beyond the range of the ratio at the events, relative to that range


@dataclass(frozen=True, eq=False)
class WeightRatios:
    """For each variation, the ratio of the normalized densities: 1 plus a series in each of `bases`.

    Attributes:
        coefficients: For each basis, of shape (variations, functions).
        limits: The lower and the upper bound of each ratio, of shape (2, variations).
        noise_variances: The s^2 of each variation.
    """

    bases: Sequence[ProductBasis]
    coefficients: Sequence[np.ndarray]
    limits: np.ndarray
    noise_variances: np.ndarray

    def evaluate_on_grid(self, nodes: Sequence[np.ndarray]) -> np.ndarray:
        """Return the ratios on the product of the unit coordinates `nodes`, with the variations on the first axis."""
        values = np.ones((len(self.noise_variances), *map(len, nodes)))
        for basis, coefficients in zip(self.bases, self.coefficients, strict=True):
            if (is_used := coefficients.any(axis=1)).any():
                values[is_used] += basis.evaluate_on_grid(coefficients[is_used], nodes)
        return values.clip(*self.limits.reshape(2, -1, *[1] * len(nodes)))


class _Modes(NamedTuple):
    """A prior in the basis in which the likelihood is diagonal too. `projections` has one row for each variation."""

    basis_index: int
    vectors: np.ndarray
    eigenvalues: np.ndarray
    projections: np.ndarray

    @property
    def shrinkages(self) -> np.ndarray:
        """The factors from `projections` to the posterior means, of shape (amplitudes of the prior, modes)."""
        return 1 / (self.eigenvalues.max() / _SIGNAL_TO_NOISE_RATIOS[:, None] + self.eigenvalues)


def fit_weight_ratios(sums: VariedSums) -> WeightRatios:
    """Return the smoothed ratio of each variation in `sums` to the nominal weights. All must have a positive sum."""
    sums = sums.merge_runs(sums.find_runs(_POINT_COUNT))
    scales = sums.varied_fold_sumw.sum(axis=(1, 2)) / sums.fold_sumw.sum()
    excess = sums.varied_fold_sumw / scales[:, None, None] - sums.fold_sumw
    whitening = _build_whitening_matrix(sums, _select_cell_count(sums))
    responses = excess.sum(axis=1) @ whitening.T

    bases = list(iter_bases(sums))
    features = [basis.evaluate(sums.centroids) for basis in bases]
    modes = []
    for index, basis in enumerate(bases):
        design = whitening @ (sums.fold_sumw.sum(axis=0)[:, None] * features[index])
        modes += _diagonalize_priors(index, basis, design, responses)

    explained_squares = np.array([prior.projections**2 @ prior.shrinkages.T for prior in modes])
    log_determinants = np.array([-np.log1p(-prior.shrinkages * prior.eigenvalues).sum(axis=1) for prior in modes])

    def average_priors(log_likelihoods: np.ndarray) -> tuple[np.ndarray, list[np.ndarray], np.ndarray]:
        weights = _compute_posterior_weights(log_likelihoods - log_determinants[:, None] / 2)
        coefficients = [np.zeros((len(scales), values.shape[1])) for values in features]
        for prior, prior_weights in zip(modes, weights, strict=True):
            coefficients[prior.basis_index] += (prior_weights @ prior.shrinkages * prior.projections) @ prior.vectors.T
        return weights, coefficients, np.hstack(coefficients) @ np.hstack(features).T

    # The first pass estimates s^2 from the scatter between cells. The folds then also show noise that they share.
    cell_count = responses.shape[1]
    residual_squares = np.square(responses).sum(axis=1)[:, None] - explained_squares
    variances = residual_squares.clip(0) / max(cell_count - 1, 1) + _MIN_NOISE_VARIANCE
    weights, _, deviations = average_priors(-(cell_count - 1) / 2 * np.log(variances))
    fold_variances = _estimate_fold_variances(sums, excess - sums.fold_sumw * deviations[:, None])
    noise_variances = np.maximum((weights * variances).sum(axis=(0, 2)), fold_variances)
    _, coefficients, deviations = average_priors(explained_squares / (2 * noise_variances[:, None]))
    return WeightRatios(bases, coefficients, _compute_limits(1 + deviations), noise_variances)


def _select_cell_count(sums: VariedSums) -> float:
    """Return the number of cells. Where v / w is correlated with w, their bias falls with their number of events."""
    event_count = sums.counts.sum()
    runs = sums.merge_runs(sums.find_runs(event_count / _EVENTS_PER_SCATTER_ESTIMATE))
    relative_precisions = runs.fold_sumw.sum(axis=0) ** 2 / np.maximum(runs.counts * runs.sumw2, 1e-300)
    relative_weight_variance = max(1 / max(np.median(relative_precisions), 1e-3) - 1, 1e-6)
    return min(max(np.sqrt(event_count / relative_weight_variance), _MIN_CELL_COUNT), _MAX_CELL_COUNT)


def _build_whitening_matrix(sums: VariedSums, cell_count: float) -> scipy.sparse.csr_array:
    """Return the matrix that sums the points of `sums` in about `cell_count` runs, over the root of their `sumw2`."""
    point_count = len(sums.keys)
    starts = sums.find_runs(cell_count)
    matrix = scipy.sparse.csr_array((np.ones(point_count), np.arange(point_count), np.r_[starts, point_count]))
    sumw2 = matrix @ sums.sumw2
    return scipy.sparse.diags_array(sumw2[sumw2 > 0] ** -0.5) @ matrix[sumw2 > 0]


def _diagonalize_priors(index: int, basis: ProductBasis, design: np.ndarray, responses: np.ndarray) -> list[_Modes]:
    gram_matrix = design.T @ design
    products = responses @ design
    modes = []
    for stds in np.sqrt(basis.prior_variances):
        eigenvalues, vectors = np.linalg.eigh(gram_matrix * np.outer(stds, stds))
        vectors *= stds[:, None]
        modes.append(_Modes(index, vectors, eigenvalues.clip(0), products @ vectors))
    return modes


def _compute_posterior_weights(log_evidences: np.ndarray) -> np.ndarray:
    """Return the weights, of shape (priors, variations, amplitudes), that sum to 1 for each variation."""
    weights = scipy.special.softmax(log_evidences, axis=(0, 2))
    prior_weights = weights.sum(axis=2, keepdims=True)
    weights *= prior_weights >= _MIN_PRIOR_WEIGHT * prior_weights.max(axis=0)
    return weights / weights.sum(axis=(0, 2), keepdims=True)


def _estimate_fold_variances(sums: VariedSums, residuals: np.ndarray) -> np.ndarray:
    """Return s^2 from the `residuals`, of shape (variations, folds, points), of large cells. A group has one fold."""
    whitened = residuals.reshape(-1, residuals.shape[-1]) @ _build_whitening_matrix(sums, _FOLD_CELL_COUNT).T
    return whitened.reshape(len(residuals), FOLD_COUNT, -1).var(axis=1, ddof=1).mean(axis=1) * FOLD_COUNT


def _compute_limits(ratios: np.ndarray) -> np.ndarray:
    lowest, highest = ratios.min(axis=1), ratios.max(axis=1)
    margins = _MAX_EXTRAPOLATION * (highest - lowest)
    return np.array([np.maximum(lowest - margins, lowest / 2), highest + margins]).clip(_MIN_RATIO)
