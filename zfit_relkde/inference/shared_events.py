"""The joint covariance of several samples' residuals, some of which may come from the same events."""

from __future__ import annotations

import itertools
from collections.abc import Sequence

import numpy as np

from ..data.binned_sample import FOLD_COUNT
from ..data.bottom_k import BottomKSample
from ..data.event_matching import EventMatch
from ..estimation.normalization import invert_positive
from ..estimators.base import Estimator
from ..estimators.shared_samples import SampleLink, get_samples
from ..numerics.grid import Grid
from ..numerics.interpolation import build_binning_matrix
from ..numerics.regridding import Regridder, coarsen_node_count
from .sample_residuals import FoldJacobians, SampleResiduals
from .template_residuals import TemplateResiduals

type CovarianceBlocks = dict[tuple[int, int], np.ndarray]
"""By the indices of two samples, the covariance of their quantities. Independent pairs are omitted."""


def compute_covariance_blocks(
    samples: Sequence[SampleResiduals], jacobians: Sequence[FoldJacobians], links: Sequence[SampleLink]
) -> CovarianceBlocks:
    """Return `SampleResiduals.compute_covariance` of each sample, and the covariances between them."""
    blocks = {(i, i): sample.compute_covariance(jacobians[i]) for i, sample in enumerate(samples)}
    matches = {link[:2]: link.match for link in links}
    for i, k in itertools.combinations(range(len(samples)), 2):
        first, second = samples[i], samples[k]
        if not (first.has_events or second.has_events):
            correlation = _correlate_replicas(first, second, jacobians[i], jacobians[k])
        elif (i, k) in matches and isinstance(first, TemplateResiduals) and isinstance(second, TemplateResiduals):
            correlation = _correlate_events((first, second), (jacobians[i], jacobians[k]), matches[i, k])
        else:
            continue
        if correlation is not None:
            blocks[i, k] = _raise_to_power(blocks[i, i], 0.5) @ correlation @ _raise_to_power(blocks[k, k], 0.5)
            blocks[k, i] = blocks[i, k].T
    return blocks


def _raise_to_power(covariance: np.ndarray, power: float) -> np.ndarray:
    """Return the symmetric power of `covariance`, without the directions that have no variance."""
    values, vectors = np.linalg.eigh(covariance)
    has_variance = values > 1e-14 * values.max(initial=0)
    return vectors[:, has_variance] * values[has_variance] ** power @ vectors[:, has_variance].T


def _compute_cosines(first: np.ndarray, second: np.ndarray) -> np.ndarray:
    """Return the inner products between the orthonormalized rows of `first` and those of `second`."""
    return _raise_to_power(first @ first.T, -0.5) @ (first @ second.T) @ _raise_to_power(second @ second.T, -0.5)


def _correlate_replicas(
    first: SampleResiduals, second: SampleResiduals, first_jacobians: FoldJacobians, second_jacobians: FoldJacobians
) -> np.ndarray | None:
    """Return the correlation of the whitened quantities of two copies of one map, or None for different maps."""
    if not np.array_equal(first.replica_residuals, second.replica_residuals):
        return None
    shifts = (np.mean(jacobian, axis=0) @ first.replica_residuals.T for jacobian in (first_jacobians, second_jacobians))
    return _compute_cosines(*shifts)


def _correlate_events(
    samples: Sequence[TemplateResiduals], jacobians: Sequence[FoldJacobians], match: EventMatch | None
) -> np.ndarray | None:
    """Return the correlation of two samples' whitened quantities, from the influence of each event on both."""
    if not all(sample.has_events for sample in samples):
        return None
    influences = [sample.compute_influence(jacobian) for sample, jacobian in zip(samples, jacobians, strict=True)]
    if match is None:
        return _correlate_folds(samples, influences)

    terms = list(map(_list_event_terms, samples, influences, strict=True))
    all_subsamples = [subsample for sample_terms in terms for subsample, _ in sample_terms]
    sample_thresholds = [min(subsample.threshold for subsample, _ in sample_terms) for sample_terms in terms]
    thresholds = [min(sample_thresholds)] * 2 if match.is_coordinated else sample_thresholds
    keys = []
    loadings = []
    for side, (sample, sample_terms) in enumerate(zip(samples, terms, strict=True)):
        selected = [(subsample.select_below(thresholds[side]), influence) for subsample, influence in sample_terms]
        keys.append(np.concatenate([match.compute_keys(subsample, side) for subsample, _ in selected]))
        loadings.append(np.vstack([_compute_loadings(*term, sample.grid) for term in selected]))
    unique_keys, labels = np.unique(np.concatenate(keys), return_inverse=True)
    sums = np.zeros((len(unique_keys), loadings[0].shape[1])), np.zeros((len(unique_keys), loadings[1].shape[1]))
    for target, rows, values in zip(sums, np.split(labels, [len(keys[0])]), loadings, strict=True):
        np.add.at(target, rows, values)
    correlation = match.true_fraction * _compute_cosines(sums[0].T, sums[1].T)
    if match.is_coordinated:
        return correlation
    # Each subsample holds a common event only by chance.
    fraction = all_subsamples[0].select_below(thresholds[0]).sampling_fraction
    fraction *= all_subsamples[-1].select_below(thresholds[1]).sampling_fraction
    left, singular_values, right = np.linalg.svd(correlation / np.sqrt(fraction), full_matrices=False)
    return left * np.minimum(singular_values, 1) @ right


def _list_event_terms(sample: TemplateResiduals, influence: np.ndarray) -> list[tuple[BottomKSample, np.ndarray]]:
    """Return the subsample of the events and of any generated ones, each with the influence of a unit weight."""
    assert isinstance(sample.template, Estimator)
    influences = [influence]
    if sample.efficiency_values is not None:
        influences.append(-influence * sample.efficiency_values.ravel())
    pairs = zip(get_samples(sample.template), influences, strict=True)
    return [(summary.subsample, values) for summary, values in pairs if summary.subsample is not None]


def _compute_loadings(subsample: BottomKSample, influence: np.ndarray, grid: Grid) -> np.ndarray:
    """Return the change of each quantity by each unique event, of shape (events, quantities)."""
    counts, sumw, _ = subsample.weight_moments
    weights = sumw if subsample.is_grouped else sumw / np.sqrt(counts)  # equal values are independent events
    return build_binning_matrix(grid, dict(zip(grid.obs, subsample.points, strict=True)), weights) @ influence.T


def _correlate_folds(samples: Sequence[TemplateResiduals], influences: Sequence[np.ndarray]) -> np.ndarray:
    """Return that correlation for samples on the same ranges, from the fluctuations of their folds."""
    # The grids may differ, so both are brought to one that is coarser than either.
    grid = min((sample.grid for sample in samples), key=lambda candidate: candidate.size)
    if samples[0].grid != samples[1].grid:
        grid = Grid(grid.axes, tuple(map(coarsen_node_count, grid.shape)))
    residuals = []
    loadings = []
    for sample, influence in zip(samples, influences, strict=True):
        binned = sample.binned_sample
        assert binned is not None
        rebin = Regridder(sample.grid, grid).rebin_sums
        residuals.append(rebin(binned.fold_residuals).reshape(FOLD_COUNT, -1))
        weighted = rebin(influence.reshape(-1, *sample.grid.shape) * binned.sumw2)
        loadings.append((weighted * np.sqrt(invert_positive(rebin(binned.sumw2)))).reshape(len(weighted), -1))
    norm_products = np.linalg.norm(residuals, axis=1).prod(axis=0)
    return np.sum(residuals[0] * residuals[1]) / norm_products.sum() * _compute_cosines(*loadings)
