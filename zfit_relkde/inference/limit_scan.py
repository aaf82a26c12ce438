"""The search for the values at which the observed and the expected CLs cross a level."""

from __future__ import annotations

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
import pandas
import scipy

from .profile_likelihood import FitError
from .search import Search

BAND_SIGMAS = (-2, -1, 0, 1, 2)
"""The quantiles of the expected limit, in standard deviations of data without a signal."""

CURVE_NAMES = ("observed", *(f"expected {sigma:+d}" if sigma else "expected" for sigma in BAND_SIGMAS))

_MAX_EXPANSIONS = 12
_MIN_GROWTH = 1.2
_MAX_GROWTH = 4.0
_MAX_FAILED_FITS = 5
_MAX_INTERPOLATION_STEPS = 4
_MIN_RELATIVE_BRACKET = 1e-3


class CLsValues(NamedTuple):
    """The logarithm of CLs for each of `CURVE_NAMES`, and the relative error of the observed one if it is from toys."""

    logarithms: np.ndarray
    relative_error: float | None = None


def convert_to_sigmas(log_cls: np.ndarray | float) -> np.ndarray:
    """Return the Gaussian deviation whose two tails hold CLs. It is nearly linear in the parameter."""
    return -scipy.special.ndtri_exp(np.minimum(log_cls, 0) - np.log(2))


class LimitScan:
    """Calls `compute_cls` where it is needed, until each curve has a value within `tolerance` sigmas of `level`."""

    def __init__(
        self, search: Search, compute_cls: Callable[[float], CLsValues], level: float, tolerance: float
    ) -> None:
        self._search = search
        self._compute_cls = compute_cls
        self._level = level
        self._target = float(convert_to_sigmas(np.log(level)))
        self._tolerance = tolerance
        self._results = {0.0: CLsValues(np.zeros(len(CURVE_NAMES)))}

    def find_limits(self) -> list[float]:
        """Return the crossing of each of `CURVE_NAMES`."""
        for curve_index in range(len(CURVE_NAMES)):
            self._bracket_crossing(curve_index)
            self._refine_crossing(curve_index)
        # A later value can move the last crossing of an earlier curve.
        for curve_index in range(len(CURVE_NAMES)):
            self._bracket_crossing(curve_index)
        return [self._interpolate_crossing(curve_index) for curve_index in range(len(CURVE_NAMES))]

    def build_table(self) -> pandas.DataFrame:
        values = sorted(self._results)
        results = [self._results[value] for value in values]
        table = pandas.DataFrame(np.exp([result.logarithms for result in results]), columns=list(CURVE_NAMES))
        table.insert(0, "value", values)
        if results[-1].relative_error is not None:
            table["observed error"] = table["observed"] * [result.relative_error or 0.0 for result in results]
        return table

    def _get_curve(self, curve_index: int) -> tuple[np.ndarray, np.ndarray]:
        """Return the sorted values, and by how many sigmas each is excluded beyond the level."""
        values = sorted(self._results)
        log_cls = np.array([self._results[value].logarithms[curve_index] for value in values])
        return np.array(values), convert_to_sigmas(log_cls.clip(-1e6)) - self._target

    def _bracket_crossing(self, curve_index: int) -> None:
        """Add values until the largest one is excluded."""
        search = self._search
        origin = search.observed.fit_freely().value if curve_index == 0 else 0.0
        for expansion_count in range(_MAX_EXPANSIONS + 1):
            values, excess = self._get_curve(curve_index)
            if excess[-1] >= 0:
                return
            if values[-1] >= search.upper_limit or expansion_count == _MAX_EXPANSIONS:
                break
            if values[-1] <= origin:
                distance = self._target * search.observed.estimate_upper_error()
            else:
                growth = self._target / max(excess[-1] + self._target, 1e-3)
                distance = float(np.clip(1.01 * growth, _MIN_GROWTH, _MAX_GROWTH)) * (values[-1] - origin)
            self._add_larger_value(min(origin + distance, search.upper_limit), values[-1])

        name = search.parameter.name
        cause = f"Raise the upper limit of {name}." if values[-1] >= search.upper_limit else ""
        raise ValueError(
            f"The limit on {name} is not bracketed: the {CURVE_NAMES[curve_index]} CLs is still "
            f"{np.exp(self._results[values[-1]].logarithms[curve_index]):.3g} at {name} = {values[-1]:g}, and must "
            f"fall to {self._level:.3g}. {cause or 'The model does not depend on it, or other parameters absorb it.'}"
        )

    def _add_larger_value(self, value: float, previous_value: float) -> None:
        """Add `value`, or one nearer to `previous_value` if the model is not valid so far out."""
        for attempt in range(1, _MAX_FAILED_FITS + 1):
            try:
                self._search.observed.fit_at(value)
                break
            except FitError:
                if attempt == _MAX_FAILED_FITS:
                    raise
                value = (value + previous_value) / 2
        self._results[value] = self._compute_cls(value)

    def _refine_crossing(self, curve_index: int) -> None:
        for step in range(100):
            values, excess = self._get_curve(curve_index)
            bracket = _find_last_bracket(excess)
            lower, upper = values[bracket]
            if np.abs(excess[bracket]).min() < self._tolerance or upper - lower < _MIN_RELATIVE_BRACKET * upper:
                return
            value = self._interpolate_crossing(curve_index) if step < _MAX_INTERPOLATION_STEPS else (lower + upper) / 2
            self._results[value] = self._compute_cls(value)
        raise ValueError(f"CLs jumps at {self._search.parameter.name} = 0, so any positive value is excluded.")

    def _interpolate_crossing(self, curve_index: int) -> float:
        values, excess = self._get_curve(curve_index)
        interpolant = scipy.interpolate.PchipInterpolator(values, excess)
        lower, upper = values[_find_last_bracket(excess)]
        return float(scipy.optimize.brentq(interpolant, lower, upper, xtol=1e-9 * upper))


def _find_last_bracket(excess: np.ndarray) -> slice:
    """Return the last entry that is not excluded, and the next one."""
    index = np.flatnonzero(excess < 0)[-1]
    return slice(index, index + 2)
