"""Upper limits and significances."""

from __future__ import annotations

from dataclasses import dataclass, field
from numbers import Real
from typing import Literal

import numpy as np
import pandas
import scipy
import zfit

from ..exceptions import RelKDEWarning
from ..pdfs.rng import create_rng
from ..utils.diagnostics import warn
from ..utils.validation import validate_integer
from .asymptotic_tests import AsymptoticCLs, compute_asymptotic_significances
from .limit_scan import BAND_SIGMAS, LimitScan
from .search import Search, prepare_search
from .toy_tests import ToyCLs, compute_toy_significances

type Method = Literal["asymptotic", "toys"]

_MIN_TOY_COUNT = 50
_MIN_FRACTION_OF_EXACT_LIMIT = 0.95
# How near to each crossing the scan places a value, in standard deviations. The rest is interpolated.
_ASYMPTOTIC_SCAN_TOLERANCE = 0.05
_TOY_SCAN_TOLERANCE = 0.3


@dataclass(frozen=True, eq=False)
class UpperLimit:
    """What `compute_upper_limit` returns."""

    parameter: str
    """The name of the parameter."""
    label: str
    """Its label, for figures."""
    confidence_level: float
    """As given."""
    observed: float
    """The limit from the data."""
    expected: dict[int, float]
    """The limit from data without a signal: its median at 0, and the ends of its bands at -2, -1, 1 and 2."""
    table: pandas.DataFrame = field(repr=False)
    """CLs at each tested `value`: `observed`, `expected`, and `expected -2` to `expected +2`. With toys, also the
    `observed error`."""

    def __str__(self) -> str:
        expected = self.expected
        return (
            f"{self.parameter} < {self.observed:.4g} at {100 * self.confidence_level:g}% CL; expected {expected[0]:.4g}"
            f" (68%: {expected[-1]:.4g} to {expected[1]:.4g}; 95%: {expected[-2]:.4g} to {expected[2]:.4g})"
        )


@dataclass(frozen=True)
class Significance:
    """What `compute_significance` returns."""

    parameter: str
    """The name of the parameter."""
    observed: float
    """The local significance of the excess in standard deviations, or 0 for a deficit."""
    expected: float
    """Its median if the parameter has the `signal_value`."""
    signal_value: float
    """As given, or its default."""

    @property
    def p_value(self) -> float:
        """The one-sided Gaussian tail beyond `observed`."""
        return float(scipy.special.ndtr(-self.observed))

    def __str__(self) -> str:
        return (
            f"significance {self.observed:.2f} (p = {self.p_value:.2g}); expected {self.expected:.2f} for "
            f"{self.parameter} = {self.signal_value:.4g}"
        )


def compute_upper_limit(
    result: zfit.result.FitResult,
    parameter: zfit.Parameter | str,
    *,
    confidence_level: float = 0.95,
    method: Method = "asymptotic",
    toys: int = 500,
    seed: int | None = 0,
) -> UpperLimit:
    """Return the observed and the expected CLs upper limit on a parameter that is 0 without a signal.

    The statistic is the profile likelihood ratio q-tilde, so a negative best fit counts as 0. All other floating
    parameters are profiled, and so are the samples behind all estimated shapes, as by `profiled`.

    Args:
        result: The result of a likelihood fit to unweighted data, binned or not, or that of a `profiled` loss.
        parameter: A parameter that floats in the fit, or its name.
        confidence_level: Between 0.5 and 1.
        method: "asymptotic", or "toys" for a few events.
        toys: For that method, the number of toys with a signal, and of those without. Each is fitted at every value.
        seed: For the toys. With None, zfit's seed decides.

    Returns:
        The limits, with the table of the scan.

    Raises:
        ValueError: If a fit fails, if the data are weighted, or if a limit lies beyond the parameter's upper limit.

    Examples:
        >>> n_signal = zfit.Parameter("n_signal", 0, -100, 500)
        >>> peak = zfit.pdf.Gauss(0.5, 0.02, obs=line.space, extended=n_signal)
        >>> model = zfit.pdf.SumPDF([peak, rk.UniformPDF(obs=line, extended=1000)])
        >>> result = rk.Minuit().minimize(zfit.loss.ExtendedUnbinnedNLL(model, line.data(random.random(1000))))
        >>> round(rk.compute_upper_limit(result, n_signal).expected[0])
        18
    """
    toy_count = _validate_method(method, toys)
    if not (isinstance(confidence_level, Real) and 0.5 < confidence_level < 1):
        raise ValueError(f"`confidence_level` must lie between 0.5 and 1, not {confidence_level!r}.")
    level = 1 - confidence_level
    with prepare_search(result, parameter) as search:
        if method == "toys":
            scan = LimitScan(search, ToyCLs(search, toy_count, _draw_seed(seed)), level, _TOY_SCAN_TOLERANCE)
            observed, *expected = scan.find_limits()
        else:
            compute_cls = AsymptoticCLs(search)
            scan = LimitScan(search, compute_cls, level, _ASYMPTOTIC_SCAN_TOLERANCE)
            observed, *expected = scan.find_limits()
            _warn_if_too_few_events(compute_cls.asimov_data.count_added_events(observed), level)
    bands = dict(zip(BAND_SIGMAS, expected, strict=True))
    return UpperLimit(
        search.parameter.name, search.parameter.label, confidence_level, observed, bands, scan.build_table()
    )


def compute_significance(
    result: zfit.result.FitResult,
    parameter: zfit.Parameter | str,
    *,
    signal_value: float | None = None,
    method: Method = "asymptotic",
    toys: int = 500,
    seed: int | None = 0,
) -> Significance:
    """Return the observed and the expected local significance with which a parameter exceeds 0.

    All other floating parameters are profiled, and so are the samples behind all estimated shapes, as by `profiled`.
    A freely floating position of the signal is not corrected for the look-elsewhere effect.

    Args:
        result, parameter, method, seed: As for `compute_upper_limit`.
        signal_value: The value for which the expected significance is computed. Default: 1, as for a signal strength;
            or the fitted value, if the parameter's upper limit is 1 or less.
        toys: For `method="toys"`, the number of toys for each of 0, the fitted value and `signal_value`. They are
            weighted, so that a few hundred reach 5 standard deviations.

    Returns:
        The significances, in standard deviations.

    Raises:
        ValueError: If a fit fails, if the data are weighted, or if the best fit lies at the parameter's upper limit.

    Examples:
        >>> n_signal = zfit.Parameter("n_signal", 0, -100, 500)
        >>> peak = zfit.pdf.Gauss(0.5, 0.02, obs=line.space, extended=n_signal)
        >>> model = zfit.pdf.SumPDF([peak, rk.UniformPDF(obs=line, extended=1000)])
        >>> result = rk.Minuit().minimize(zfit.loss.ExtendedUnbinnedNLL(model, line.data(random.random(1000))))
        >>> round(rk.compute_significance(result, n_signal, signal_value=50).expected, 1)
        5.3
    """
    toy_count = _validate_method(method, toys)
    with prepare_search(result, parameter) as search:
        signal_value = _resolve_signal_value(search, signal_value)
        if method == "toys":
            observed, expected = compute_toy_significances(search, signal_value, toy_count, _draw_seed(seed))
        else:
            observed, expected = compute_asymptotic_significances(search, signal_value)
    return Significance(search.parameter.name, observed, expected, signal_value)


def _validate_method(method: str, toys: int) -> int:
    """Return the number of toys, or raise if it or `method` is invalid."""
    if method not in ("asymptotic", "toys"):
        raise ValueError(f"`method` must be 'asymptotic' or 'toys', not {method!r}.")
    return validate_integer(toys, "toys", _MIN_TOY_COUNT)


def _draw_seed(seed: int | None) -> int:
    return int(create_rng(seed).integers(2**62))


def _resolve_signal_value(search: Search, signal_value: float | None) -> float:
    if signal_value is None:
        return 1.0 if search.upper_limit > 1 else search.observed.fit_freely().value
    if not 0 < signal_value <= search.upper_limit:
        raise ValueError(
            f"`signal_value` is {signal_value!r}, but must be positive and within the upper limit of "
            f"{search.parameter.name}, which is {search.upper_limit:g}."
        )
    return float(signal_value)


def _warn_if_too_few_events(signal_count: float, level: float) -> None:
    """The exact CLs is at least `exp(-signal_count)`, which is the probability that a signal gives no event."""
    if signal_count < -_MIN_FRACTION_OF_EXACT_LIMIT * np.log(level):
        warn(
            f"The asymptotic limit excludes {signal_count:.2f} signal events, but an exact one cannot exclude fewer "
            f"than {-np.log(level):.2f}. There are too few events for the asymptotic formulas: use method='toys'.",
            RelKDEWarning,
        )
