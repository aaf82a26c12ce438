"""Sheared coordinates in which a ridge has the same location in both sidebands.

Terms along the axes would interpolate a drifting ridge across the gap as two weaker ones.
"""

from __future__ import annotations

import numpy as np

from ..data.event_sample import EventSample
from ..estimation.approximation.coordinates import LinearCoordinate, list_linear_coordinates
from ..geometry.region import Region
from ..integration.mesh import Mesh
from ..integration.quadrature import build_quadrature_rule
from .config import SelectionConfig

_PANELS_PER_AXIS = 256
_MAX_QUADRATURE_NODES = 500_000
_BINS_PER_VOLUME_BIN = 8
_MIN_GAP_WIDTH = 0.05
_MIN_SHIFT_IN_BINS = 0.5


def find_aligned_coordinates(
    events: EventSample, full_region: Region, observed_region: Region, config: SelectionConfig
) -> tuple[LinearCoordinate, ...]:
    """Return other coordinates, sheared along each axis that `observed_region` restricts, that align the sidebands."""
    gap_constraints = [item for item in observed_region.constraints if item not in full_region.constraints]
    gap_names = {name for constraint in gap_constraints for name in constraint.obs}
    mesh = Mesh.make_uniform(full_region, _PANELS_PER_AXIS).coarsen_to(_MAX_QUADRATURE_NODES)
    rule = build_quadrature_rule(full_region, mesh)
    rule_coordinates = [axis.to_unit_interval(rule.columns[axis.name]) for axis in full_region.axes]
    event_coordinates = list(events.unit_coordinates.T)
    weights = events.get_point_weights()

    aligned = []
    for gap_index, gap_name in enumerate(full_region.obs):
        if gap_name not in gap_names:
            continue
        for base in _list_transverse_coordinates(full_region, gap_index):
            volumes = _compute_bin_volumes(base(rule_coordinates), rule.weights, config.alignment_bin_count)
            rates = _estimate_drift_rates(
                base(event_coordinates), event_coordinates[gap_index], weights, volumes, config
            )
            aligned += [_shear_coordinate(base, gap_index, gap_name, rate) for rate in rates]
    return tuple(aligned)


def _list_transverse_coordinates(region: Region, gap_index: int) -> list[LinearCoordinate]:
    """Return the non-periodic axes and the linear coordinates that do not depend on axis `gap_index`."""
    axes = [
        LinearCoordinate(axis.name, (index,), (1.0,), 0.0)
        for index, axis in enumerate(region.axes)
        if not axis.periodic
    ]
    return [coordinate for coordinate in [*axes, *list_linear_coordinates(region)] if gap_index not in coordinate.axes]


def _shear_coordinate(base: LinearCoordinate, gap_index: int, gap_name: str, rate: float) -> LinearCoordinate:
    """Return `base` minus `rate` times the unit coordinate of axis `gap_index`, rescaled to [0, 1]."""
    scale = 1 / (1 + abs(rate))
    return LinearCoordinate(
        name=f"{base.name}, drifting with {gap_name}",
        axes=(gap_index, *base.axes[::-1]),
        slopes=tuple(scale * slope for slope in (-rate, *base.slopes[::-1])),
        offset=scale * (base.offset + max(rate, 0)),
    )


def _compute_bin_volumes(rule_values: np.ndarray, rule_weights: np.ndarray, bin_count: int) -> np.ndarray:
    """Return the region's volume in each of `bin_count` bins of a coordinate, scaled to a mean of about 1."""
    coarse_count = bin_count // _BINS_PER_VOLUME_BIN
    volumes = np.histogram(rule_values, coarse_count, (0, 1), weights=rule_weights)[0]
    coarse_centers = np.arange(coarse_count) * _BINS_PER_VOLUME_BIN + (_BINS_PER_VOLUME_BIN - 1) / 2
    return np.interp(np.arange(bin_count), coarse_centers, volumes / volumes.mean())


def _estimate_drift_rates(
    values: np.ndarray, gap_values: np.ndarray, weights: np.ndarray, volumes: np.ndarray, config: SelectionConfig
) -> list[float]:
    """Return the shifts in `values`, per unit of `gap_values`, that best align the structure of the two sidebands."""
    is_lower = gap_values <= _find_sideband_boundary(gap_values)
    if is_lower.all():
        return []
    lower_structure = _filter_structure(values[is_lower], weights[is_lower], volumes, config)
    upper_structure = _filter_structure(values[~is_lower], weights[~is_lower], volumes, config)
    distance = gap_values[~is_lower].mean() - gap_values[is_lower].mean()
    shifts = _find_correlated_shifts(lower_structure, upper_structure, config)
    return [float(shift / len(volumes) / distance) for shift in shifts if abs(shift) > _MIN_SHIFT_IN_BINS]


def _find_sideband_boundary(gap_values: np.ndarray) -> float:
    """Return the lower end of the widest gap in `gap_values`, or their median if there is only one sideband."""
    sorted_values = np.sort(gap_values)
    spacings = np.diff(sorted_values)
    if spacings.max(initial=0) > _MIN_GAP_WIDTH:
        return float(sorted_values[spacings.argmax()])
    return float(np.median(gap_values))


def _filter_structure(
    values: np.ndarray, weights: np.ndarray, volumes: np.ndarray, config: SelectionConfig
) -> np.ndarray:
    """Return the band-pass filtered density of `values` in the bins of `volumes`, weighted by the root of those."""
    from scipy.ndimage import gaussian_filter1d

    counts = np.histogram(values, len(volumes), (0, 1), weights=weights)[0]
    narrow, wide = (
        gaussian_filter1d(counts, width) / (gaussian_filter1d(volumes, width) + 0.01)
        for width in config.alignment_filter_widths
    )
    return (narrow - wide) * np.sqrt(volumes)


def _find_correlated_shifts(lower: np.ndarray, upper: np.ndarray, config: SelectionConfig) -> list[float]:
    """Return the shifts from `lower` to `upper`, in bins, at the highest peaks of their cross-correlation."""
    from scipy.signal import correlate, find_peaks

    max_shift = config.alignment_max_shift
    zero_lag = len(lower) - 1
    norm = np.linalg.norm(lower) * np.linalg.norm(upper) + 1e-300
    correlations = correlate(upper, lower)[zero_lag - max_shift : zero_lag + max_shift + 1] / norm
    peaks = sorted(find_peaks(correlations, config.alignment_min_correlation)[0], key=lambda peak: -correlations[peak])
    shifts = []
    for peak in peaks[: config.alignment_max_shift_count]:
        left, center, right = correlations[peak - 1 : peak + 2]
        parabola_vertex = (right - left) / (4 * center - 2 * right - 2 * left)
        shifts.append(peak - max_shift + parabola_vertex)
    return shifts
