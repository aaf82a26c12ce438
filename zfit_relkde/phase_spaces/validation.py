"""Validation of the arguments that several phase spaces have in common."""

from __future__ import annotations

from collections.abc import Sequence


def validate_variable_names(obs: str | Sequence[str], expected_count: int) -> tuple[str, ...]:
    """Return `obs` as a tuple of `expected_count` non-empty strings, or raise ValueError."""
    names = tuple(obs) if isinstance(obs, list | tuple) else (obs,)
    if len(names) != expected_count or not all(isinstance(name, str) and name for name in names):
        raise ValueError(f"`obs` must be {expected_count} variable name(s), not {obs!r}.")
    return names


def require_overlap(description: str, lower: float, upper: float, limits: tuple[float, float]) -> None:
    """Raise ValueError unless (`lower`, `upper`) is an interval that overlaps `limits`.

    `description` names the interval in the message.
    """
    if not lower < upper:
        raise ValueError(f"{description} needs lower < upper, not ({lower}, {upper}).")
    min_value, max_value = limits
    if upper <= min_value or lower >= max_value:
        raise ValueError(
            f"{description}, ({lower:g}, {upper:g}), lies outside the range [{min_value:g}, {max_value:g}]. "
            "Check its units."
        )
