"""A histogram as a sample: pseudo-events that reproduce its values exactly, and its variances."""

from __future__ import annotations

import zlib
from collections.abc import Iterator
from typing import Any

import numpy as np

from ..exceptions import ForbiddenEventsWarning
from ..geometry.region import Region
from ..utils.diagnostics import warn
from .bottom_k import MAX_UNIQUE_EVENTS
from .chunks import CHUNK_SIZE, Chunk
from .dequantization import draw_linear_offsets
from .forbidden_events import MAX_FORBIDDEN_FRACTION
from .histogram_geometry import compute_allowed_volumes, remove_linear_folds, require_coverage
from .readers.histograms import HistogramData

_MAX_EVENT_COUNT = 2e7
_COUNT_WITHOUT_SUBSAMPLING = 0.9 * MAX_UNIQUE_EVENTS
_SIGNED_PAIR_DISTANCE = 1e-4  # relative to that of two random points in the bin; at 0 they would be duplicates
_MAX_REJECTION_ATTEMPTS = 60
_MIN_REPORTED_FRACTION = 1e-4
_COUNT_TOLERANCE = 1e-9


def generate_histogram_events(source: Any, region: Region) -> Iterator[Chunk]:
    """Yield the content of each bin of the histogram `source` as events in the bin's allowed part of `region`.

    The events follow the local slope of the density. Their number is the bin's effective entry count, so model
    selection sees the correct noise.
    """
    histogram = HistogramData.from_histogram(source, region.obs)
    if histogram.are_means:
        raise ValueError("A profile holds means, not events. Use `GridPDF.from_hist` or `Efficiency.from_hist`.")
    if histogram.variances is None:
        raise ValueError(
            "The histogram is weighted or scaled, but has no errors, so the number of its events is unknown. Fill it "
            "with Weight storage or Sumw2, or take it as exact with `GridPDF.from_hist`."
        )
    require_coverage(histogram, region)
    support, volumes = _find_support(histogram, region)
    _report_forbidden_content(histogram, volumes)
    slopes = _compute_relative_slopes(histogram, volumes)

    filled_bins = np.flatnonzero((volumes > 0) & ((histogram.values != 0) | (histogram.variances > 0)))
    values = histogram.values.ravel()[filled_bins]
    variances = histogram.variances.ravel()[filled_bins]
    typical_weight = _find_typical_weight(values, variances)
    # No bin is exact: an error of 0 is a missing one.
    variances = np.where(variances > 0, variances, np.abs(values) * typical_weight)
    event_counts = _choose_event_counts(values, variances, typical_weight)
    # The weights of a pair of events differ from the mean in opposite directions, by as much as the variance requires.
    paired_counts = event_counts // 2 * 2
    weight_offsets = np.sqrt(np.maximum(variances - values**2 / event_counts, 0) / np.maximum(paired_counts, 1))

    rng = np.random.default_rng(zlib.crc32(values.tobytes()))  # other histograms must not seem to share events
    cumulative_counts = np.cumsum(event_counts)
    total_count = int(event_counts.sum())
    for start in range(0, total_count, CHUNK_SIZE):
        event_indices = np.arange(start, min(start + CHUNK_SIZE, total_count))
        filled_indices = np.searchsorted(cumulative_counts, event_indices, side="right")
        remaining_in_bin = cumulative_counts[filled_indices] - event_indices
        signs = np.where(remaining_in_bin > paired_counts[filled_indices], 0, 2 * (remaining_in_bin % 2) - 1)
        weights = values[filled_indices] / event_counts[filled_indices] + signs * weight_offsets[filled_indices]
        bin_indices = np.unravel_index(filled_bins[filled_indices], volumes.shape)
        points = _draw_points_in_bins(bin_indices, histogram, slopes, support, rng)
        # Weights of opposite signs at different points would move more than the bin's content within the bin.
        is_second_of_signed_pair = (signs > 0) & (weight_offsets > np.abs(values / event_counts))[filled_indices]
        rows = np.flatnonzero(is_second_of_signed_pair[1:]) + 1
        points[:, rows] = points[:, rows - 1] + _SIGNED_PAIR_DISTANCE * (points[:, rows] - points[:, rows - 1])
        yield Chunk(points, weights).filter_rows(np.isfinite(points[0]))


def _find_support(histogram: HistogramData, region: Region) -> tuple[Region, np.ndarray]:
    """Return the region in which `histogram` was filled, and the volume of each bin inside it.

    The ranges and vetoes of `region` may cut through bins, so they are left to the selection of the events.
    """
    support = region.remove_vetoes(histogram.bounds)
    volumes = compute_allowed_volumes(histogram, support)
    unfolded_support = remove_linear_folds(support)
    if unfolded_support != support and histogram.values[volumes == 0].any():
        # Both halves are filled, and the selection will fold the events.
        return unfolded_support, compute_allowed_volumes(histogram, unfolded_support)
    return support, volumes


def _report_forbidden_content(histogram: HistogramData, volumes: np.ndarray) -> None:
    """Warn about the content of the bins whose allowed `volumes` are 0, or raise ValueError if it is too large."""
    fraction = np.abs(histogram.values[volumes == 0]).sum() / max(np.abs(histogram.values).sum(), 1e-300)
    description = f"{fraction:.1%} of the histogram lies in bins that are kinematically forbidden"
    if fraction > MAX_FORBIDDEN_FRACTION:
        raise ValueError(f"{description}. Check the units, the order of the axes and the particle masses.")
    if fraction > _MIN_REPORTED_FRACTION:
        warn(f"{description}, and was dropped.", ForbiddenEventsWarning)


def _find_typical_weight(values: np.ndarray, variances: np.ndarray) -> float:
    """Return the median, by content, of the mean event weight in the bins that have an error, or else a small one."""
    abs_values = np.abs(values)
    has_error = (variances > 0) & (abs_values > 0)
    if not has_error.any():
        return max(2 * abs_values.sum() / _COUNT_WITHOUT_SUBSAMPLING, 1e-300)
    contents = abs_values[has_error]
    return float(np.quantile(variances[has_error] / contents, 0.5, weights=contents, method="inverted_cdf"))


def _cap_counts(counts: np.ndarray, max_total: float) -> np.ndarray:
    """Return `counts` with the largest ones lowered to a common value, so that their sum is at most `max_total`."""
    sorted_counts = np.sort(counts)
    caps = (max_total - (np.cumsum(sorted_counts) - sorted_counts)) / np.arange(len(counts), 0, -1)
    return np.minimum(counts, caps.max(initial=0))


def _choose_event_counts(values: np.ndarray, variances: np.ndarray, typical_weight: float) -> np.ndarray:
    """Return the effective entry count of each bin, rounded up, and capped if the total is too large.

    A count is at least 2 unless it is exactly 1, because one event cannot reproduce both a value and its variance.
    """
    effective_counts = values**2 / np.maximum(variances, values**2 / _MAX_EVENT_COUNT)
    # A bin whose error exceeds its content would otherwise hold all of that content at one point.
    is_noisy = effective_counts < 1 - _COUNT_TOLERANCE
    effective_counts[is_noisy] = np.clip(np.abs(values[is_noisy]) / typical_weight, 2, _MAX_EVENT_COUNT)
    # A few precise bins must not cause a subsampling, which would drop the few, heavy events of the others.
    total_effective_count = np.abs(values).sum() ** 2 / max(variances.sum(), 1e-300)
    max_total = np.clip(total_effective_count * 2, _COUNT_WITHOUT_SUBSAMPLING, _MAX_EVENT_COUNT)
    effective_counts = _cap_counts(effective_counts, max_total)
    is_single_event = np.abs(effective_counts - 1) < _COUNT_TOLERANCE
    rounded_counts = np.maximum(np.ceil(effective_counts - _COUNT_TOLERANCE), 2)
    return np.where(is_single_event, 1, rounded_counts).astype(np.int64)


def _compute_relative_slopes(histogram: HistogramData, volumes: np.ndarray) -> list[np.ndarray]:
    """Return, for each axis, the relative change of the density from each bin's center to its upper edge."""
    density = np.where(volumes > 0, histogram.values, np.nan) / np.where(volumes > 0, volumes, 1)
    slopes = []
    for axis_index, (name, edges) in enumerate(histogram.edges.items()):
        widths = np.diff(edges).reshape([-1] + [1] * (density.ndim - axis_index - 1))
        gradient = np.gradient(density, histogram.centers[name], axis=axis_index) if len(edges) > 2 else 0 * density
        with np.errstate(all="ignore"):
            slopes.append(np.clip(np.nan_to_num(gradient * widths / 2 / density), -1, 1))
    return slopes


def _draw_points_in_bins(
    bin_indices: tuple[np.ndarray, ...],
    histogram: HistogramData,
    slopes: list[np.ndarray],
    support: Region,
    rng: np.random.Generator,
) -> np.ndarray:
    """Return one point inside `support` in each of the bins at `bin_indices`, of shape (axes, events).

    A point is NaN if the allowed part of its bin is too small for rejection sampling to hit it.
    """
    event_count = len(bin_indices[0])
    points = np.full((len(bin_indices), event_count), np.nan)
    pending_rows = np.arange(event_count)
    for _ in range(_MAX_REJECTION_ATTEMPTS):
        pending_bins = tuple(indices[pending_rows] for indices in bin_indices)
        columns = {}
        for (name, edges), indices, axis_slopes in zip(histogram.edges.items(), pending_bins, slopes, strict=True):
            offsets = draw_linear_offsets(axis_slopes[pending_bins], rng)
            columns[name] = edges[indices] + (edges[indices + 1] - edges[indices]) * (offsets + 1) / 2
        is_inside = support.contains(columns)
        points[:, pending_rows[is_inside]] = [column[is_inside] for column in columns.values()]
        pending_rows = pending_rows[~is_inside]
        if not len(pending_rows):
            break
    return points
