"""Extrapolating an approximation beyond the last event, where no data constrain the fit.

The excesses of the outermost events over a threshold have a generalized Pareto distribution (Pickands, Annals of
Statistics 3 (1975) 119), whose tail is exponential or a power law. Distances are measured in exposure, so that a corner
of the region or a veto does not count as a gap.
"""

from __future__ import annotations

import math

import numpy as np

from ...data.binned_sample import BinnedSample
from ...numerics.regridding import compute_marginal_sums

_MIN_TAIL_EVENTS = 6
_MAX_TAIL_EVENTS = 200
_MIN_GAP_IN_EVENT_SPACINGS = 10.0
_MAX_EXPECTED_EVENTS_IN_GAP = 2.0


def apply_pareto_tails(grid_values: np.ndarray, sample: BinnedSample, node_integrals: np.ndarray) -> np.ndarray:
    """Return `grid_values`, with a generalized Pareto tail at each end of an axis that the events leave empty."""
    totals = sample.totals
    event_count = totals.effective_event_count * (1 + 2 * totals.negative_sumw / totals.sumw) ** 2
    for axis_index, axis in enumerate(sample.grid.axes):
        if axis.periodic:
            continue
        node_sums = sample.sumw2 if totals.negative_sumw else sample.sumw
        observed = np.maximum(compute_marginal_sums(node_sums, axis_index), 0)
        if observed[0] != 0 and observed[-1] != 0:
            continue
        exposure = compute_marginal_sums(node_integrals, axis_index)
        expected = compute_marginal_sums(node_integrals * grid_values, axis_index)
        factors = np.ones(len(observed))
        for order in (slice(None), slice(None, None, -1)):
            factors[order] *= _compute_upper_tail_factors(
                observed[order] * (event_count / observed.sum()),
                expected[order] * (event_count / expected.sum()),
                exposure[order],
            )
        trailing_axis_count = grid_values.ndim - axis_index - 1
        grid_values = grid_values * factors.reshape(-1, *[1] * trailing_axis_count)
    return grid_values


def _compute_upper_tail_factors(observed: np.ndarray, expected: np.ndarray, exposure: np.ndarray) -> np.ndarray:
    """Return the factor at each node that turns the `expected` counts beyond the last event into a Pareto tail."""
    factors = np.ones(len(observed))
    last = np.flatnonzero((observed > 0) & (exposure > 0))[-1]
    event_count = observed.sum()
    tail_count = int(min(max(2 * math.sqrt(event_count), _MIN_TAIL_EVENTS), _MAX_TAIL_EVENTS, event_count / 2))
    if tail_count < _MIN_TAIL_EVENTS / 2:
        return factors

    excesses = _compute_excesses(observed, exposure, tail_count)
    positions = np.cumsum(exposure) - exposure / 2
    distances = positions[last:] - positions[last]
    has_gap = distances[-1] * tail_count > _MIN_GAP_IN_EVENT_SPACINGS * excesses[-1]
    if not (has_gap and expected[last] > 0):
        return factors

    shape = _estimate_pareto_shape(excesses)
    last_density = expected[last] / exposure[last]
    scale = min(excesses.mean() * (1 - shape) + shape * excesses[-1], _MAX_EXPECTED_EVENTS_IN_GAP / last_density)
    tail = last_density * (1 + shape * distances / scale) ** (-1 / shape - 1) * exposure[last:]
    factors[last:] = np.divide(tail, expected[last:], out=np.zeros(len(tail)), where=expected[last:] > 0)
    return factors


def _compute_excesses(observed: np.ndarray, exposure: np.ndarray, tail_count: int) -> np.ndarray:
    """Return the ascending distances of the last `tail_count` events from the event before them."""
    edges = np.r_[0, np.cumsum(exposure)]
    cumulative = np.r_[0, np.cumsum(observed)]
    positions = np.interp(cumulative[-1] - np.arange(tail_count, -1, -1) - 0.5, cumulative, edges)
    return positions[1:] - positions[0]


def _estimate_pareto_shape(excesses: np.ndarray) -> float:
    """Return the shape parameter from probability-weighted moments (Hosking and Wallis 1987).

    It is shrunk toward 0, the exponential, so that only a significant power law remains.
    """
    count = len(excesses)
    moment_ratio = np.mean(excesses * (1 - (np.arange(count) + 0.65) / count)) / excesses.mean()
    return np.clip(2 - 1 / (1 - 2 * moment_ratio) - 0.7 / math.sqrt(count), 1e-3, 0.9)
