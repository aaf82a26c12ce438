"""Registration of the peaks of templates along one variable: their locations, widths and amplitudes."""

from __future__ import annotations

import itertools
from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np

from ...numerics.grid import Axis
from ...numerics.tensor_spline import wrap_periodic

_PEAK_LEVEL = 0.3  # of the height, above which a peak's location and width are measured
_MASK_ROUNDS = 2
_MIN_IN_RANGE_FRACTION = 0.3  # of a peak, that must lie within the range of the other template after the move
_PRIOR_WEIGHT = 1e-4  # resolves degeneracies, as between the shift and the amplitude of an exponential
_MAX_LOG_RATIO = 10
_MAX_EVALUATIONS = 25
_VARIANCE_FLOOR = 0.01  # relative to the mean; a zero of a template would otherwise have an infinite weight
_DIFFERENCE_STEP = 1e-4
_RELATIVE_DAMPING = 0.3  # per unit of mismatch, so that noise changes the background little
_TINY = 1e-300


class Peak(NamedTuple):
    location: float
    width: float
    amplitude: float


class Registration(NamedTuple):
    """One peak for each template, and the chi-square distance that remains between neighbors after the move."""

    peaks: list[Peak]
    mismatch: float


@dataclass(frozen=True, eq=False)
class Profiles:
    """The `values` of normalized templates and of their `backgrounds` at the points `x`, as (templates, points)."""

    axis: Axis
    x: np.ndarray
    values: np.ndarray
    backgrounds: np.ndarray

    @cached_property
    def volumes(self) -> np.ndarray:
        return np.gradient(self.x)

    @cached_property
    def _peak_values(self) -> np.ndarray:
        return self.values - self.backgrounds

    @cached_property
    def _peak_interpolants(self) -> list[Callable[[np.ndarray], np.ndarray]]:
        """Cubic ones, because a linear interpolant would widen a peak."""
        from scipy.interpolate import PchipInterpolator

        with np.errstate(over="ignore"):  # in the harmonic mean of two slopes that are almost 0
            return [PchipInterpolator(self.x, values) for values in self._peak_values]

    @property
    def _period(self) -> float | None:
        return self.axis.upper - self.axis.lower if self.axis.periodic else None

    def measure_peak(self, index: int) -> Peak:
        """Return the mean and the standard deviation of the top of a peak, which its tails do not affect."""
        values = self._peak_values[index]
        weights = (values - _PEAK_LEVEL * values.max()).clip(0) * self.volumes + _TINY
        x = self.x
        if period := self._period:
            start = x[values.argmax()] - period / 2
            x = start + (x - start) % period
        location = np.average(x, weights=weights)
        variance = np.average((x - location) ** 2 + self.volumes**2 / 12, weights=weights)
        return Peak(location, np.sqrt(variance), max(values @ self.volumes, _TINY))

    def compute_unmoved_mismatch(self) -> float:
        """Return the mismatch of the templates as they are."""
        first, second = self.values[:-1], self.values[1:]
        return float(2 * np.sum((first - second) ** 2 / (first + second + _TINY) * self.volumes))

    def register(self) -> Registration:
        """Return the peaks with which each template, when moved, best describes the next one."""
        measured = [self.measure_peak(index) for index in range(len(self.values))]
        peaks = measured[:1]
        mismatch = 0.0
        for index, start in enumerate(measured[1:], start=1):
            if period := self._period:  # it takes the shorter way, and cannot be scaled
                distance = (start.location - peaks[-1].location + period / 2) % period - period / 2
                start = Peak(peaks[-1].location + distance, peaks[-1].width, start.amplitude)
            peak, pair_mismatch = self._register_pair(index, measured[index - 1] if not period else peaks[-1], start)
            peaks.append(peak if period else _rebase_peak(peak, measured[index - 1], peaks[-1]))
            mismatch += pair_mismatch
        return Registration(peaks, mismatch)

    def _map_to_source(self, source_peak: Peak, target_peak: Peak) -> tuple[np.ndarray, float, np.ndarray]:
        """Return the points that the move of a peak takes to `x`, its factor on the values, and which are in range."""
        scale = source_peak.width / target_peak.width
        x = wrap_periodic((self.x - target_peak.location) * scale + source_peak.location, self.axis)
        is_in_range = (x >= self.axis.lower) & (x <= self.axis.upper)
        return x.clip(self.x[0], self.x[-1]), scale * target_peak.amplitude / source_peak.amplitude, is_in_range

    def _predict_pair(self, index: int, previous: Peak, peak: Peak) -> tuple[np.ndarray, np.ndarray]:
        """Return the templates at `index` and before it, each from the other's moved peak, and where that is known."""
        predictions, masks = [], []
        for source, target, peaks in ((index - 1, index, (previous, peak)), (index, index - 1, (peak, previous))):
            x, factor, is_in_range = self._map_to_source(*peaks)
            predictions.append(self.backgrounds[target] + self._peak_interpolants[source](x) * factor)
            masks.append(is_in_range)
        return np.array(predictions), np.array(masks)

    def _compute_weights(self, index: int, previous: Peak, peak: Peak) -> np.ndarray:
        predictions, is_in_range = self._predict_pair(index, previous, peak)
        variances = np.abs(predictions) + self.values[[index, index - 1]] + _VARIANCE_FLOOR / self.volumes.sum()
        return is_in_range * np.sqrt(self.volumes / variances)

    def _compute_residuals(self, index: int, previous: Peak, peak: Peak, weights: np.ndarray) -> np.ndarray:
        predictions, _ = self._predict_pair(index, previous, peak)
        return ((predictions - self.values[[index, index - 1]]) * weights).ravel()

    def _change_peak(self, peak: Peak, changes: np.ndarray) -> Peak:
        """Return `peak` with `changes` of its location in widths, and of the logarithms of its width and amplitude."""
        width_ratio, amplitude_ratio = np.exp(changes[1:].clip(-_MAX_LOG_RATIO, _MAX_LOG_RATIO))
        width = peak.width * (1 if self.axis.periodic else width_ratio)
        return Peak(peak.location + changes[0] * peak.width, width, peak.amplitude * amplitude_ratio)

    def _register_pair(self, index: int, previous: Peak, start: Peak) -> tuple[Peak, float]:
        """Return the peak of the template at `index` that matches the `previous` one, and their mismatch."""
        from scipy.optimize import least_squares

        def compute_residuals(changes: np.ndarray, weights: np.ndarray) -> np.ndarray:
            residuals = self._compute_residuals(index, previous, self._change_peak(start, changes), weights)
            return np.r_[residuals, _PRIOR_WEIGHT * changes]

        # The weights are fixed during a fit, which would otherwise move a mismatch out of the range.
        changes = np.zeros(3)
        for _ in range(_MASK_ROUNDS):
            weights = self._compute_weights(index, previous, self._change_peak(start, changes))
            changes = least_squares(compute_residuals, changes, args=(weights,), ftol=1e-3, max_nfev=_MAX_EVALUATIONS).x
        peak = self._change_peak(start, changes)
        weights = self._compute_weights(index, previous, peak)
        peak_contents = self._peak_values[[index, index - 1]].clip(0) * self.volumes
        in_range_fractions = (peak_contents * (weights > 0)).sum(axis=1) / (peak_contents.sum(axis=1) + _TINY)
        if in_range_fractions.min() < _MIN_IN_RANGE_FRACTION:
            return start, np.inf
        return peak, float(np.sum(self._compute_residuals(index, previous, peak, weights) ** 2))

    def fit_background_changes(self, registration: Registration, changes: np.ndarray) -> np.ndarray:
        """Return the coefficients of `changes` of `backgrounds`, as (changes, templates, points), that match best.

        It is one damped Gauss-Newton step from `registration`, in which the peaks may change too.
        """
        normal_matrix = np.zeros((len(changes) + 1,) * 2)
        for index, (previous, peak) in enumerate(itertools.pairwise(registration.peaks), start=1):
            weights = self._compute_weights(index, previous, peak)
            residuals, *shifted_residuals = (
                self._compute_residuals(index, previous, self._change_peak(peak, step), weights)
                for step in _DIFFERENCE_STEP * np.eye(4, 3, -1)
            )
            derivatives = []
            for source, target, peaks in ((index - 1, index, (previous, peak)), (index, index - 1, (peak, previous))):
                x, factor, _ = self._map_to_source(*peaks)
                derivatives.append(
                    [change[target] - factor * np.interp(x, self.x, change[source]) for change in changes]
                )
            columns = np.c_[(np.hstack(derivatives) * weights.ravel()).T, residuals]
            peak_columns = (shifted_residuals - residuals).T
            columns -= peak_columns @ np.linalg.lstsq(peak_columns, columns)[0]
            normal_matrix += columns.T @ columns
            normal_matrix[:-1, :-1] += self._compute_unmatched_penalty(index, weights == 0, changes)
        damping = _RELATIVE_DAMPING * registration.mismatch * np.eye(len(changes))
        return -np.linalg.lstsq(normal_matrix[:-1, :-1] + damping, normal_matrix[:-1, -1])[0]

    def _compute_unmatched_penalty(self, index: int, is_unmatched: np.ndarray, changes: np.ndarray) -> np.ndarray:
        """Return the matrix of the mismatch that `changes` cause where the other template of a pair is out of range.

        Nothing else constrains the background there, which could otherwise absorb a part of a peak near a limit.
        """
        targets = [index, index - 1]
        variances = 2 * self.values[targets] + _VARIANCE_FLOOR / self.volumes.sum()
        rows = (changes[:, targets] * is_unmatched * np.sqrt(self.volumes / variances)).reshape(len(changes), -1)
        return rows @ rows.T


def _rebase_peak(peak: Peak, reference: Peak, new_reference: Peak) -> Peak:
    """Return the peak that relates to `new_reference` as `peak` does to `reference`."""
    scale = peak.width / reference.width
    location = peak.location + (new_reference.location - reference.location) * scale
    return Peak(location, new_reference.width * scale, new_reference.amplitude * peak.amplitude / reference.amplitude)
