"""Fitting an `ApproximationModel` to a pair of samples, and extrapolating it to where the denominator has no events."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from ...data.binned_sample import BinnedSample
from ...numerics.floor import DENSITY_FLOOR
from ...numerics.regridding import compute_marginal_sums, interpolate_to_shape, rebin_sums
from ...utils.threads import limit_blas_threads
from ..ratio_balancing import balance_peaks
from ..sample_pair import SamplePair, compute_coarse_shape, compute_window_stds, smooth_locally
from .binomial_cells import BinomialCells
from .candidate_models import CandidateModel
from .model import ApproximationModel
from .regression import RegressionFit
from .resolution import apply_min_width, smooth_grid_values

_EDGE_EVENT_COUNT = 0.5  # the number of events beyond the last node at which a fit is used
_EVENTS_FOR_SUPPORT = 2.0  # with this many effective events in a window, the fit has a weight of 1 - 1/e
_BACKGROUND_EVENT_COUNT = 9.0  # the effective count that subtracted background reaches at 3 standard deviations
_FRACTION_PER_COEFFICIENT = 0.2  # of the events, which determine a fit's value at a point of typical density
_PSEUDO_EVENTS_PER_LOG_FACTOR = 2.0


def fit_pair_values(model: ApproximationModel, pair: SamplePair) -> np.ndarray:
    """Return the approximation at the nodes, refitted to `pair`. Its mean over the denominator is about 1."""
    with limit_blas_threads():
        cells = BinomialCells.from_pair(pair, model.cells_per_axis)
        fits = [
            candidate.fit_coefficients(cells.for_link(candidate.link, pair.is_subset), model.linear_coordinates)
            for candidate in model.candidates
        ]
    return average_pair_fits(model, fits, cells, pair)


def average_pair_fits(
    model: ApproximationModel, fits: Sequence[RegressionFit], cells: BinomialCells, pair: SamplePair
) -> np.ndarray:
    """Return the approximation at the nodes, given one of `fits` for each candidate of `model`."""

    def tabulate_probability(candidate: CandidateModel, fit: RegressionFit) -> np.ndarray:
        density = candidate.tabulate_fit(fit, pair.grid, model.linear_coordinates)
        return cells.for_link(candidate.link, pair.is_subset).to_probability(density)

    # Probabilities are averaged, not odds: a fit that diverges in either direction then has a bounded effect.
    probability = np.zeros(pair.grid.shape)
    for candidate, fit in zip(model.candidates, fits, strict=True):
        probability += candidate.weight * tabulate_probability(candidate, fit)
    probability, fit_weight = _extrapolate_probability(probability, pair)

    fraction = pair.passed_fraction
    grid_values = probability / fraction
    if not pair.is_subset:
        grid_values *= (1 - fraction) / np.maximum(1 - probability, 1e-9)
    if pair.is_ratio:
        grid_values = balance_peaks(grid_values, pair, fit_weight)
    node_weights = pair.denominator.sumw2 + 1e-3 * pair.denominator.sumw2.mean()
    if any(model.min_widths):
        grid_values = apply_min_width(model.min_widths, grid_values, pair.grid, node_weights)
    if any(model.smoothing_widths):
        grid_values = smooth_grid_values(model.smoothing_widths, grid_values, pair.grid, node_weights)
    return grid_values + DENSITY_FLOOR


def _extrapolate_probability(probability: np.ndarray, pair: SamplePair) -> tuple[np.ndarray, np.ndarray]:
    """Return `probability`, blended into its mean nearby where the denominator is empty, and its weight in that."""
    grid = pair.grid
    window_stds = compute_window_stds(pair.denominator)
    probability, edge_distances = _clamp_beyond_events(probability, pair.denominator, window_stds)
    coarse_shape = compute_coarse_shape(grid, window_stds)
    event_counts = _count_local_events(pair, coarse_shape, window_stds)
    if pair.denominator.totals.negative_sumw:
        # The test uses a wider window, so that it does not cut off the tails of the signal.
        wide_counts = _count_local_events(pair, coarse_shape, 2 * window_stds)
        background_count = min(_BACKGROUND_EVENT_COUNT, wide_counts.max() / 2)
        event_counts = np.clip(wide_counts - background_count, 0, event_counts)
    support = -np.expm1(-((event_counts / _EVENTS_FOR_SUPPORT) ** 2))
    if pair.is_subset and pair.prior_factor != 1:
        probability = _add_pseudo_events(probability, event_counts, pair)

    def sum_nearby(values: np.ndarray) -> np.ndarray:
        """Sum with a heavy-tailed kernel, so that the nearest supported nodes dominate at any distance."""
        near, far = (smooth_locally(values, grid, scale * window_stds) for scale in (1, 4))
        return near + 1e-2 * far + 1e-5 * values.mean()

    weights = support**4 + 1e-30
    nearby = sum_nearby(weights * interpolate_to_shape(probability, coarse_shape)) / sum_nearby(weights)
    nearby = nearby * pair.prior_factor / (1 + nearby * (pair.prior_factor - 1))
    fit_weight = interpolate_to_shape(support, grid.shape) * np.exp(-edge_distances)
    blended = fit_weight * probability + (1 - fit_weight) * interpolate_to_shape(nearby, grid.shape)
    return np.clip(blended, 0, 1), fit_weight


def _clamp_beyond_events(
    values: np.ndarray, sample: BinnedSample, window_stds: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Return `values` held constant beyond the outermost events on each axis, and the distance to those in windows."""
    mean_squared_weight = sample.totals.sumw2 / max(sample.totals.event_count, 1)
    distances = np.zeros(())
    for axis_index, (axis, node_count) in enumerate(zip(sample.grid.axes, sample.grid.shape, strict=True)):
        indices = clipped = np.arange(node_count)
        if not axis.periodic:
            event_counts = np.cumsum(compute_marginal_sums(sample.sumw2, axis_index)) / mean_squared_weight
            limits = np.searchsorted(event_counts, [_EDGE_EVENT_COUNT, event_counts[-1] - _EDGE_EVENT_COUNT])
            clipped = np.clip(indices, *limits)
            values = values.take(clipped, axis=axis_index)
        distances = np.add.outer(distances, np.abs(indices - clipped) / (node_count * window_stds[axis_index]))
    return values, distances


def _add_pseudo_events(probability: np.ndarray, event_counts: np.ndarray, pair: SamplePair) -> np.ndarray:
    """Return the `probability` of a replica, as if about one more event of the mean efficiency were nearby.

    Resampling creates no failed event where all have passed, and so alone gives a plateau too narrow a band.
    """
    relative_density = event_counts / np.average(event_counts, weights=event_counts)
    fitted_counts = relative_density * (_FRACTION_PER_COEFFICIENT * pair.denominator.totals.effective_event_count)
    pseudo_count = _PSEUDO_EVENTS_PER_LOG_FACTOR * abs(np.log(pair.prior_factor))
    pseudo_weight = interpolate_to_shape(pseudo_count / (fitted_counts + pseudo_count), probability.shape)
    return probability + pseudo_weight * (pair.passed_fraction - probability)


def _count_local_events(pair: SamplePair, shape: tuple[int, ...], window_stds: np.ndarray) -> np.ndarray:
    """Return, on a grid of `shape`, the effective number of the denominator's events in a window about each node."""
    denominator = pair.denominator
    nodes_per_window = np.prod(np.maximum(np.sqrt(2 * np.pi) * window_stds * np.array(shape), 1))
    sumw, sumw2 = (
        nodes_per_window * smooth_locally(rebin_sums(sums, shape), pair.grid, window_stds)
        for sums in (denominator.sumw, denominator.sumw2)
    )
    # Without the mean squared weight, a single event would count fully at any distance.
    mean_squared_weight = denominator.totals.sumw2 / max(denominator.totals.event_count, 1)
    return np.maximum(sumw, 0) ** 2 / (sumw2 + mean_squared_weight)
