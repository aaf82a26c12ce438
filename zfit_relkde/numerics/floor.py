"""The lower bound that keeps an estimate positive despite signed weights, round-off and empty intervals."""

from __future__ import annotations

from ..exceptions import NegativeDensityWarning
from ..utils.diagnostics import warn
from .arrays import Array, get_namespace

DENSITY_FLOOR = 1e-6
"""The minimum of an estimated density, relative to its mean."""

_NEGATIVE_FRACTION_THRESHOLD = 0.01


def apply_floor(density: Array, level: float = DENSITY_FLOOR) -> Array:
    """Return a smooth maximum of `level` and a `density` that has mean 1."""
    return level + (density + get_namespace(density).sqrt(density * density + level**2)) / 2


def warn_if_negative(negative_fraction: float, hint: str) -> None:
    """Warn if `negative_fraction`, the integral of the negative part over the net integral, is significant."""
    if negative_fraction > _NEGATIVE_FRACTION_THRESHOLD:
        warn(
            f"The estimate is negative in some regions, by {negative_fraction:.1%} of its integral. It is raised to "
            f"just above zero there and normalized again, which lowers it elsewhere. {hint}",
            NegativeDensityWarning,
        )
