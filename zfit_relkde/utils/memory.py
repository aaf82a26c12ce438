"""Checking that a computation fits in memory before anything is allocated."""

from __future__ import annotations

from ..exceptions import TooLargeError
from .resources import get_available_memory

_BYTES_PER_FLOAT = 8
_MAX_UNCHECKED_BYTES = 2**28


def require_memory(float_count: float, description: str, hint: str) -> None:
    """Raise TooLargeError unless `float_count` float64 values fit in the available memory.

    The message begins with `description`, the subject of its sentence, and ends with `hint`.
    """
    required_bytes = _BYTES_PER_FLOAT * float_count
    if required_bytes <= _MAX_UNCHECKED_BYTES:
        return
    available_bytes = get_available_memory()
    if required_bytes > available_bytes:
        raise TooLargeError(
            f"{description} needs about {required_bytes / 1e9:.3g} GB of memory, "
            f"but only {available_bytes / 1e9:.3g} GB are free. {hint}"
        )
