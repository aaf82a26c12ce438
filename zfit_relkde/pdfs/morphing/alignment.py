"""The split of templates into a peak that moves and a background that does not, for a horizontal interpolation.

Each variable is treated on the templates' projections. Of a few candidate backgrounds, the one is selected after whose
subtraction the peaks match best. That match also refines the best candidate.
"""

from __future__ import annotations

import functools
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from ...numerics.arrays import as_tensors
from ...numerics.grid import Axis
from ..base import Density
from ..unnormalized.composite import get_uniform_density
from .background import build_window_basis, compute_envelope, compute_levels, interpolate_window, smooth_window
from .probing import replace_invalid_values
from .registration import Profiles, Registration
from .table import evaluate_on_product

_POINT_COUNT_1D = 4096
_POINT_COUNT_HIGH_DIM = 384
_BACKGROUND_LINE_COUNT = 256  # in all other variables together
_MAX_LINE_NODE_COUNT = 65

# The half-lengths of the windows in which the background is interpolated, and the distance of separated peaks, in
# units of their widths. The width of the top of a Gaussian is 0.6 standard deviations.
_WINDOW_HALF_LENGTHS = (20, 12, 7)
_MIN_SEPARATION = 4

# A move must reduce the mismatch by the first factor, unless that is large. Each further candidate needs the second.
_MIN_GAIN_OF_MOVE = 2
_MIN_GAIN_OF_BACKGROUND = 3
_DISTINCT_MISMATCH = 0.5  # for each pair; it is 4 without any overlap
_NEGLIGIBLE_MISMATCH = 1e-7

_MAX_REFINEMENT_ROUNDS = 6
_MIN_GAIN_OF_ROUND = 1.3
_MAX_LOG_CHANGE = 1  # in one round
_MAX_FACTOR = 10
_TINY = 1e-300

type _Window = tuple[float, float]

type _BackgroundOperator = Callable[[np.ndarray], np.ndarray]
"""Maps the lower envelope of the templates, as (points, lines), to their background."""


class _AxisAlignment(NamedTuple):
    profiles: Profiles
    registration: Registration
    levels: np.ndarray
    background_operator: _BackgroundOperator | None


def align_templates(templates: Sequence[Density]) -> dict[str, Any]:
    """Return the arguments `peak_geometry`, `amplitudes` and `background` of an `InterpolatedPDF` of `templates`."""
    region = templates[0].region
    peak_geometry = np.ones((2, len(templates), len(region.axes)))
    alignments = []
    for index, axis in enumerate(region.axes):
        if axis.name in templates[0].evaluator.conditional_obs:
            continue
        if alignment := _align_profiles(_compute_profiles(templates, axis)):
            peak_geometry[..., index] = np.transpose(alignment.registration.peaks)[:2]
            alignments.append(alignment)
    if not alignments:
        return {"peak_geometry": peak_geometry}

    main = max(alignments, key=lambda alignment: alignment.profiles.compute_unmoved_mismatch())
    amplitudes = np.array([[peak.amplitude for peak in main.registration.peaks], main.levels])
    background = None if main.background_operator is None else _tabulate_background(templates, main)
    return {"peak_geometry": peak_geometry, "amplitudes": amplitudes, "background": background}


def _select_nodes(templates: Sequence[Density], name: str, count: int) -> np.ndarray:
    """Return `count` values of the variable `name`, which are dense where the meshes of `templates` are."""
    region = templates[0].region
    meshes = [template.evaluator.get_active_density().mesh.clip_to_region(region) for template in templates]
    edges = np.unique(np.concatenate([mesh.edges[name] for mesh in meshes]))
    # Meshes may have edges that differ only by rounding.
    edges = np.r_[edges[:-1][np.diff(edges) > 1e-12 * np.abs(edges).max()], edges[-1]]
    return np.interp(np.linspace(0, len(edges) - 1, count), np.arange(len(edges)), edges)


def _compute_profiles(templates: Sequence[Density], axis: Axis) -> Profiles:
    """Return the mean of each template over the other variables. Values at which the region is empty are left out."""
    region = templates[0].region
    x = _select_nodes(templates, axis.name, _POINT_COUNT_1D if len(region.axes) == 1 else _POINT_COUNT_HIGH_DIM)
    columns = as_tensors({axis.name: x})
    slice_volumes = np.asarray(get_uniform_density(region).evaluate_marginal(region, columns))
    is_inside = slice_volumes > 0
    rows = []
    for template in templates:
        density = template.evaluator.get_active_density()
        rows.append(
            replace_invalid_values(np.asarray(density.evaluate_marginal(region, columns) / density.integrate(region)))
        )
    values = np.array(rows)[:, is_inside] / slice_volumes[is_inside] * slice_volumes[is_inside].mean()
    return Profiles(axis, x[is_inside], values, np.zeros(values.shape))


def _align_profiles(profiles: Profiles) -> _AxisAlignment | None:
    """Return the best alignment, or None if the templates match about as well without a move."""
    unmoved_mismatch = profiles.compute_unmoved_mismatch()
    if unmoved_mismatch < _NEGLIGIBLE_MISMATCH**2:
        return None
    levels = compute_levels(profiles.values, profiles.volumes).clip(1e-3)
    envelope = compute_envelope(profiles.values, levels)[:, None]

    best = _AxisAlignment(profiles, profiles.register(), levels, None)
    window_candidates = []
    for operator, window in _iter_background_operators(_set_background(profiles, levels, envelope)):
        if best.registration.mismatch < _NEGLIGIBLE_MISMATCH:
            break
        registration = _set_background(profiles, levels, operator(envelope)).register()
        candidate = _AxisAlignment(profiles, registration, levels, operator)
        best = _select_alignment(best, candidate)
        if window is not None and np.isfinite(registration.mismatch):
            window_candidates.append((candidate, window))
    if window_candidates and best.registration.mismatch > _NEGLIGIBLE_MISMATCH:
        start, window = min(window_candidates, key=lambda pair: pair[0].registration.mismatch)
        best = _select_alignment(best, _refine_background(start, window))
    is_distinct = unmoved_mismatch > _DISTINCT_MISMATCH * (len(levels) - 1)
    return best if is_distinct or _MIN_GAIN_OF_MOVE * best.registration.mismatch < unmoved_mismatch else None


def _set_background(profiles: Profiles, levels: np.ndarray, background: np.ndarray) -> Profiles:
    return replace(profiles, backgrounds=np.outer(levels, background))


def _select_alignment(current: _AxisAlignment, candidate: _AxisAlignment) -> _AxisAlignment:
    is_better = _MIN_GAIN_OF_BACKGROUND * candidate.registration.mismatch < current.registration.mismatch
    return candidate if is_better else current


def _iter_background_operators(excesses: Profiles) -> Iterator[tuple[_BackgroundOperator, _Window | None]]:
    """Yield the candidates with any window in which they interpolate, given the `excesses` over the lower envelope.

    Where peaks overlap, the envelope holds a part of them. It is the background itself only if they are separated.
    """
    first, last = (excesses.measure_peak(index) for index in (0, -1))
    for half_length in _WINDOW_HALF_LENGTHS:
        ends = [peak.location + sign * half_length * peak.width for peak in (first, last) for sign in (-1, 1)]
        window = min(ends), max(ends)
        if not excesses.axis.periodic or (excesses.axis.lower < window[0] and window[1] < excesses.axis.upper):
            yield functools.partial(interpolate_window, excesses.x, window=window), window
    if abs(last.location - first.location) > _MIN_SEPARATION * (first.width + last.width):
        yield np.copy, None


def _refine_background(start: _AxisAlignment, window: _Window) -> _AxisAlignment:
    """Return `start` with the levels, and the smooth factor on its background, with which the peaks match best.

    An interpolation from the flanks of `window` misses the background's curvature, and includes the peaks' tails.
    """
    profiles, registration, levels, operator = start
    assert operator is not None
    basis = build_window_basis(profiles.x, window, max(peak.width for peak in registration.peaks))
    # As (changes, templates, points). The first level is fixed, because the shape sets the common scale.
    shape_changes = np.repeat(basis[:, None], len(levels), axis=1)
    level_changes = np.repeat(np.eye(len(levels))[1:, :, None], len(profiles.x), axis=2)
    relative_changes = np.concatenate([shape_changes, level_changes])

    def interpolate_background(envelope_levels: np.ndarray) -> np.ndarray:
        return operator(compute_envelope(profiles.values, envelope_levels)[:, None]).ravel()

    best = start
    background = smooth_window(profiles.x, interpolate_background(levels), window, basis)
    current = _set_background(profiles, levels, background)
    for _ in range(_MAX_REFINEMENT_ROUNDS):
        coefficients = current.fit_background_changes(registration, relative_changes * current.backgrounds)
        shape_steps, level_steps = np.split(coefficients.clip(-_MAX_LOG_CHANGE, _MAX_LOG_CHANGE), [len(basis)])
        levels = levels * np.exp(np.r_[0, level_steps])
        interpolated = interpolate_background(levels)
        background = np.minimum(background * np.exp(shape_steps @ basis), _MAX_FACTOR * interpolated)
        current = _set_background(profiles, levels, background)
        registration = current.register()
        if not _MIN_GAIN_OF_ROUND * registration.mismatch < best.registration.mismatch:
            break
        factors = background / np.maximum(interpolated, _TINY)
        best = _AxisAlignment(profiles, registration, levels, functools.partial(_apply_factors, operator, factors))
    return best


def _apply_factors(operator: _BackgroundOperator, factors: np.ndarray, envelope: np.ndarray) -> np.ndarray:
    return operator(envelope) * factors[:, None]


def _tabulate_background(templates: Sequence[Density], alignment: _AxisAlignment) -> dict[str, Any]:
    """Return the arguments of `build_background_spline`, from the operator of `alignment` on lines of `templates`."""
    assert alignment.background_operator is not None
    region = templates[0].region
    variable = alignment.profiles.axis.name
    other_obs = [name for name in region.obs if name != variable]
    count = int(np.clip(_BACKGROUND_LINE_COUNT ** (1 / max(len(other_obs), 1)), 3, _MAX_LINE_NODE_COUNT))
    nodes = {variable: alignment.profiles.x} | {name: _select_nodes(templates, name, count) for name in other_obs}

    all_values = []
    for template in templates:
        density = template.evaluator.get_active_density()
        values = evaluate_on_product(density.extend_beyond(region).evaluate_numpy, nodes)
        all_values.append(
            replace_invalid_values(values).reshape(len(nodes[variable]), -1) / float(density.integrate(region))
        )
    background = alignment.background_operator(compute_envelope(np.array(all_values), alignment.levels))
    background = np.moveaxis(background.reshape([len(x) for x in nodes.values()]), 0, region.obs.index(variable))
    return {"variable": variable, "nodes": tuple(nodes[name] for name in region.obs), "values": background}
