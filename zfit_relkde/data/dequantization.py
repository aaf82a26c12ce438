"""Tied events: duplicates of one event, or independent events with rounded, integer or special values.

Duplicates carry no more information than one event, and are merged. Independent ties are jittered, over their
quantization step or over a narrow peak, so that a density can describe them.
"""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from ..geometry.region import Region
from ..numerics.arrays import RandomGenerator
from ..numerics.grid import Axis
from .bottom_k import BottomKSample
from .chunks import Chunk
from .event_sample import EventSample
from .selection import add_mirror_images

RELATIVE_SPIKE_WIDTH = 1e-3
"""The standard deviation of a jittered spike, relative to the range of the central 80% of the unique values."""

_MIN_SPIKE_WIDTH = 1e-6
"""Relative to the range of the axis."""

_STEP_WINDOW_SIZE = 65
"""The local quantization step is the smallest of this many consecutive gaps between unique values."""

_STEP_TOLERANCE = 1.01
"""A gap equals the step if it is below this multiple of it."""

_MIN_STEP_FRACTION = 0.06
"""The fraction of gaps that equal the step in a quantized variable. A continuous one has one per window: 1.5%."""

_MIN_MEAN_COUNT = 1.02
"""The mean number of events per unique value in a quantized variable."""

_MAX_CATEGORY_COUNT = 16
"""A variable with at most this many unique values, each frequent, consists of spikes only."""

_MIN_SPIKE_COUNT = 8
"""The number of events that makes a value frequent, absolute or as a multiple of the 90th percentile."""

_MIN_COINCIDENCE_RATE = 0.01
"""Equal events are coincidences if independent variables would give more than this expected count at their point."""

_MIN_VARIANCE_INFLATION = 1.1
"""Duplicates are treated as independent unless they raise the variance by more than this factor."""

_MANTISSA_SHIFT = np.uint64(64 - 53)
"""Shortens a 64-bit hash to an integer that float64 represents exactly."""


def dequantize(events: EventSample, region: Region, seed: int = 0) -> EventSample:
    """Return `events` with duplicates merged and discrete values jittered."""
    unique_events = BottomKSample.from_chunk(events.chunk, capacity=None).merge()
    return make_independent_events(unique_events, region, seed)


def make_independent_events(unique_events: BottomKSample, region: Region, seed: int = 0) -> EventSample:
    """Return one event for each set of duplicates in `unique_events`, and several jittered ones for coincidences."""
    if not len(unique_events):
        raise ValueError(
            f"Single `groups` hold over {unique_events.capacity} distinct events. Each value of `groups` should "
            "identify one independent event."
        )
    counts, sumw, sumw2 = unique_events.weight_moments
    quantizations = [
        _detect_quantization(column, counts, axis)
        for column, axis in zip(unique_events.points, region.axes, strict=True)
    ]
    is_coincidence = _find_coincidences(quantizations, counts)
    variances = np.where(is_coincidence, sumw2, sumw**2)
    if not variances.sum() > _MIN_VARIANCE_INFLATION * sumw2.sum():
        variances = sumw2

    # Coincident events are separated again, but into no more than about twice the capacity in total.
    split_fraction = min(1, 2 * (unique_events.capacity or np.inf) / counts.sum())
    split_counts = np.where(is_coincidence, np.ceil(counts * split_fraction), 1).astype(int)
    indices = np.repeat(np.arange(len(split_counts)), split_counts)
    points = unique_events.points.take(indices, axis=1)
    if any(quantizations):
        points = _apply_jitter(points, indices, quantizations, region, np.random.default_rng(seed))
    weights = (sumw / split_counts)[indices]
    variances = (variances / split_counts * np.where(is_coincidence, counts / split_counts, 1))[indices]

    groups = None
    if unique_events.is_grouped:
        groups = (unique_events.priorities[indices] >> _MANTISSA_SHIFT).astype(float)
    if np.all(weights == 1) and np.all(variances == 1):
        chunk = Chunk(points, groups=groups)
    else:
        chunk = Chunk(points, weights, groups=groups, variances=variances)
    return EventSample(region.axes, add_mirror_images(chunk.with_group_variances(), region))


def draw_linear_offsets(slopes: np.ndarray, rng: RandomGenerator) -> np.ndarray:
    """Return, for each of the `slopes`, one value u in [-1, 1] from the density (1 + slope * u) / 2."""
    offsets, thresholds = rng.uniform(-1, 1, (2, len(slopes)))
    return np.where(thresholds < slopes * offsets, offsets, -offsets)


@dataclass(frozen=True, eq=False)
class _Quantization:
    """The discreteness of one variable, with one entry for each unique event. All are 0 at a continuous value.

    Attributes:
        frequencies: The fraction of all events that have the same value.
        steps: The local quantization step.
        slopes: The relative change of the frequency over half a step.
        spike_widths: The standard deviation of the jitter of a frequent isolated value.
    """

    frequencies: np.ndarray
    steps: np.ndarray
    slopes: np.ndarray
    spike_widths: np.ndarray

    def draw_offsets(self, indices: np.ndarray, rng: RandomGenerator) -> np.ndarray:
        """Return a jitter for each of the events at `indices`: linear within a step, and Gaussian around a spike."""
        step_offsets = draw_linear_offsets(self.slopes[indices], rng) / 2
        return step_offsets * self.steps[indices] + rng.normal(size=len(indices)) * self.spike_widths[indices]


def _detect_quantization(column: np.ndarray, counts: np.ndarray, axis: Axis) -> _Quantization | None:
    """Return the quantization of `column`, whose entries occur `counts` times, or None if it is continuous."""
    if counts.max() == 1:
        tie_count = np.count_nonzero(np.diff(np.sort(column)) == 0)
        if tie_count < min(_MIN_SPIKE_COUNT, len(column) / 20):
            return None
    values, value_indices = np.unique(column, return_inverse=True)
    value_counts = np.bincount(value_indices, counts)
    steps, slopes = estimate_steps_and_slopes(values, value_counts)
    is_categorical = len(values) <= _MAX_CATEGORY_COUNT and value_counts.mean() >= _MIN_SPIKE_COUNT
    is_frequent = value_counts >= _MIN_SPIKE_COUNT * np.quantile(value_counts, 0.9)
    is_spike = (steps == 0) & (is_categorical | is_frequent)
    is_discrete = is_spike | (steps > 0)
    if not is_discrete.any():
        return None

    axis_range = axis.upper - axis.lower
    central_range = np.ptp(np.quantile(values, [0.1, 0.9])) or axis_range
    spike_width = max(RELATIVE_SPIKE_WIDTH * central_range, _MIN_SPIKE_WIDTH * axis_range)
    return _Quantization(
        frequencies=(is_discrete * value_counts / counts.sum())[value_indices],
        steps=steps[value_indices],
        slopes=slopes[value_indices],
        spike_widths=(is_spike * spike_width)[value_indices],
    )


def estimate_steps_and_slopes(values: np.ndarray, value_counts: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return the quantization step and the relative slope at each of the sorted unique `values`, or zeros.

    The step may vary along the axis, as it does for float32.
    """
    from scipy.ndimage import minimum_filter1d

    gaps = np.diff(values)
    steps = minimum_filter1d(gaps, _STEP_WINDOW_SIZE, mode="nearest")
    is_step = gaps < _STEP_TOLERANCE * steps
    is_regular = is_step.sum() > 1 + _MIN_STEP_FRACTION * len(gaps)
    is_binary = len(gaps) == 1 and value_counts.mean() >= _MIN_SPIKE_COUNT
    if not ((is_regular or is_binary) and value_counts.mean() > _MIN_MEAN_COUNT):
        return 0 * values, 0 * values
    next_counts = np.r_[value_counts[1:] * is_step, value_counts[-1]]
    previous_counts = np.r_[value_counts[0], value_counts[:-1] * is_step]
    slopes = np.clip((next_counts - previous_counts) / (4 * value_counts), -1, 1)
    return np.r_[steps, steps[-1]], slopes


def _find_coincidences(quantizations: Sequence[_Quantization | None], counts: np.ndarray) -> np.ndarray:
    """Return, for each unique event, whether independent events could plausibly have exactly its point."""
    probabilities = math.prod(quantization.frequencies if quantization else 0.0 for quantization in quantizations)
    return np.broadcast_to(counts.sum() * probabilities > _MIN_COINCIDENCE_RATE, counts.shape)


def _apply_jitter(
    points: np.ndarray,
    indices: np.ndarray,
    quantizations: Sequence[_Quantization | None],
    region: Region,
    rng: RandomGenerator,
) -> np.ndarray:
    """Return `points`, which are the unique events at `indices`, jittered unless they would leave `region`."""
    jittered = np.array(points)
    for column, quantization, axis in zip(jittered, quantizations, region.axes, strict=True):
        if quantization is not None:
            column[:] = _map_into_range(column + quantization.draw_offsets(indices, rng), axis)
    is_inside = region.contains(dict(zip(region.obs, jittered, strict=True)))
    return np.where(is_inside, jittered, points)


def _map_into_range(values: np.ndarray, axis: Axis) -> np.ndarray:
    """Return `values` wrapped if `axis` is periodic, and else reflected at its limits."""
    if axis.periodic:
        return axis.lower + (values - axis.lower) % (axis.upper - axis.lower)
    return np.where(values < axis.lower, 2 * axis.lower - values, np.minimum(values, 2 * axis.upper - values))
