"""The means of a function in the bins of a histogram, with the treatment of empty, cut and vetoed bins."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Literal

import numpy as np

from ...data.histogram_geometry import apply_symmetries, compute_allowed_volumes, remove_linear_folds, require_coverage
from ...data.readers.histograms import HistogramData
from ...geometry.region import Region
from ...numerics.floor import DENSITY_FLOOR, warn_if_negative
from ...numerics.regridding import extrapolate_missing

type EmptyBinPolicy = Literal["zero", "interpolate"] | None

# A bin with a smaller allowed fraction holds too few events to be more precise than its neighbors.
_MIN_ALLOWED_FRACTION = 0.2
_COMPLETE_FRACTION = 1 - 1e-6
# Next to a bin with this many entries, an empty one is not a fluctuation: its probability is exp(-20).
_WELL_FILLED_ENTRY_COUNT = 20


@dataclass(frozen=True, eq=False)
class BinMeans:
    """The mean of a function over the allowed part of each bin.

    Attributes:
        bins: The means where `is_measured` is true, and their extrapolation elsewhere.
        is_measured: Whether each bin's mean follows from its own content.
        unvetoed_region: The region without its vetoes and linear folds, within the range of the histogram.
        factors: A factor for each bin that suppresses those that are truly empty. None if there are none.
    """

    bins: HistogramData
    is_measured: np.ndarray
    unvetoed_region: Region
    factors: np.ndarray | None

    @classmethod
    def from_bins(cls, bins: HistogramData, region: Region, empty: EmptyBinPolicy, is_efficiency: bool) -> BinMeans:
        """Return the means of the histogram `bins` on `region`.

        With `empty=None`, raise a ValueError for empty bins that look like a veto which `region` lacks.
        """
        if empty not in (None, "zero", "interpolate"):
            raise ValueError(f"`empty` must be 'zero' or 'interpolate', not {empty!r}.")
        well_filled_threshold = _compute_well_filled_threshold(bins)
        bins = apply_symmetries(bins, region)
        require_coverage(bins, region)
        unvetoed_region = remove_linear_folds(region.remove_vetoes(bins.bounds))
        overlap = _BinOverlap.from_regions(bins, region, unvetoed_region)

        is_filled = bins.values != 0
        is_well_filled = bins.values >= well_filled_threshold
        is_measured = _find_measured_bins(bins, overlap, is_efficiency)
        is_empty = is_measured & ~is_filled
        # Neither a boundary nor a veto explains why these bins are empty.
        is_unexplained = is_empty & overlap.is_interior

        if empty is None:
            is_suspect = is_unexplained if is_efficiency else _find_gaps(is_unexplained, ~is_filled, is_well_filled)
            _reject_undeclared_vetoes(bins, is_suspect)
        factors = None
        if empty != "interpolate" and (is_unexplained & (is_efficiency | _dilate_mask(is_well_filled))).any():
            factors = np.where(is_empty, 0.0 if is_efficiency else DENSITY_FLOOR, 1.0)
        if empty == "interpolate" or factors is not None or is_efficiency:
            is_measured = is_measured & is_filled
        if not (is_measured & is_filled).any():
            raise ValueError("No filled bin of the histogram lies well inside the phase space. Use narrower bins.")

        means = bins.values if bins.are_means else bins.values / np.where(is_measured, overlap.allowed_volumes, 1)
        _warn_if_means_negative(means, overlap.selected_volumes * is_measured)
        means = extrapolate_missing(np.where(is_measured, means, np.nan))
        return cls(bins.with_values(means), is_measured, unvetoed_region, factors)


@dataclass(frozen=True, eq=False)
class _BinOverlap:
    """The overlap of each bin with a region.

    Attributes:
        allowed_volumes: The volume inside the region without its vetoes and linear folds.
        selected_volumes: The volume inside the region without its linear folds.
        is_vetoed: Whether a veto cuts the bin.
        is_uncut: Whether neither a kinematic boundary nor a veto cuts the bin.
        is_interior: Whether the bin is uncut, inside the region's range, and not in the half that a fold removes.
    """

    allowed_volumes: np.ndarray
    selected_volumes: np.ndarray
    is_vetoed: np.ndarray
    is_uncut: np.ndarray
    is_interior: np.ndarray

    @classmethod
    def from_regions(cls, bins: HistogramData, region: Region, unvetoed_region: Region) -> _BinOverlap:
        unfolded_region = remove_linear_folds(region)
        allowed_volumes = compute_allowed_volumes(bins, unvetoed_region)
        selected_volumes = compute_allowed_volumes(bins, unfolded_region)
        volumes_after_vetoes = compute_allowed_volumes(
            bins, unvetoed_region.add_constraints(*unfolded_region.constraints)
        )
        is_vetoed = volumes_after_vetoes < _COMPLETE_FRACTION * allowed_volumes
        is_uncut = (allowed_volumes > _COMPLETE_FRACTION * bins.volumes) & ~is_vetoed
        is_in_range = selected_volumes > _COMPLETE_FRACTION * allowed_volumes
        is_interior = is_uncut & is_in_range & (compute_allowed_volumes(bins, region) > 0)
        return cls(allowed_volumes, selected_volumes, is_vetoed, is_uncut, is_interior)


def _find_measured_bins(bins: HistogramData, overlap: _BinOverlap, is_efficiency: bool) -> np.ndarray:
    """Return the mask of the bins whose content determines their mean."""
    is_large_enough = overlap.allowed_volumes > _MIN_ALLOWED_FRACTION * bins.volumes
    if not bins.are_means:
        # A bin that a veto cuts may have been filled with or without that veto, so its neighbors replace it.
        return is_large_enough & ~overlap.is_vetoed
    # Other programs leave a bin empty if its center is forbidden.
    has_value = (bins.values != 0) | overlap.is_uncut
    return (overlap.selected_volumes > 0) & has_value & (is_efficiency | is_large_enough)


def _compute_well_filled_threshold(bins: HistogramData) -> float:
    """Return the content that corresponds to `_WELL_FILLED_ENTRY_COUNT` entries.

    Without variances, integer contents are counts. Other contents have no known scale, so half their median serves.
    """
    if bins.variances is not None and bins.variances.any():
        return _WELL_FILLED_ENTRY_COUNT * bins.variances.sum() / np.abs(bins.values).sum()
    contents = bins.values[bins.values > 0]
    are_counts = np.all(contents == contents.round())
    return _WELL_FILLED_ENTRY_COUNT if are_counts else float(np.median(contents)) / 2


def _dilate_mask(mask: np.ndarray) -> np.ndarray:
    """Return `mask` extended by one bin along each axis."""
    from scipy.ndimage import binary_dilation

    return binary_dilation(mask)


def _find_gaps(is_candidate: np.ndarray, is_empty: np.ndarray, is_well_filled: np.ndarray) -> np.ndarray:
    """Return the mask of the candidates in a run of empty bins, along any axis, with a well filled bin at each end."""
    is_gap = np.zeros(is_candidate.shape, bool)
    for axis in range(is_candidate.ndim):
        is_enclosed = np.moveaxis(is_candidate, axis, -1).copy()
        for direction in (1, -1):
            empty_rows = np.moveaxis(is_empty, axis, -1)[..., ::direction]
            well_filled_rows = np.moveaxis(is_well_filled, axis, -1)[..., ::direction]
            filled_indices = np.where(empty_rows, 0, np.arange(empty_rows.shape[-1]))
            last_filled_indices = np.maximum.accumulate(filled_indices, axis=-1)
            is_enclosed &= np.take_along_axis(well_filled_rows, last_filled_indices, -1)[..., ::direction]
        is_gap |= np.moveaxis(is_enclosed, -1, axis)
    return is_gap


def _reject_undeclared_vetoes(bins: HistogramData, is_suspect: np.ndarray) -> None:
    """Raise a ValueError that gives the bounding box of the bins in `is_suspect`, if there are any."""
    if not is_suspect.any():
        return
    bounds = {
        name: (float(f"{edges[indices.min()]:.8g}"), float(f"{edges[indices.max() + 1]:.8g}"))
        for (name, edges), indices in zip(bins.edges.items(), np.nonzero(is_suspect), strict=True)
    }
    raise ValueError(
        f"The histogram is zero in {np.count_nonzero(is_suspect)} bins of the phase space, within {bounds}. If they "
        "mark a veto, give `obs` that veto, so that it also applies to the data and the other PDFs. If they only lack "
        "events, pass empty='interpolate'. If the true value is zero there, pass empty='zero'."
    )


def _warn_if_means_negative(means: np.ndarray, volumes: np.ndarray) -> None:
    """Warn if a large fraction of the integral of `means` over the bin `volumes` is negative."""
    negative_integral = -np.sum(np.minimum(means, 0) * volumes)
    if negative_integral:
        warn_if_negative(negative_integral / abs(np.sum(means * volumes)), "Use wider bins.")
