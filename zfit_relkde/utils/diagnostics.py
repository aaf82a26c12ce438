"""Emitting and suppressing warnings and accuracy errors. The two are suppressed separately."""

from __future__ import annotations

import inspect
import warnings
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager
from contextvars import ContextVar
from types import FrameType

from ..exceptions import RelKDEWarning

# isort: split

_LIBRARY_PACKAGES = ("zfit", "zfit_relkde")

_WARNINGS_SUPPRESSED: ContextVar[bool] = ContextVar("warnings_suppressed", default=False)
_ACCURACY_CHECKS_SKIPPED: ContextVar[bool] = ContextVar("accuracy_checks_skipped", default=False)


@contextmanager
def _enable_flag(flag: ContextVar[bool]) -> Iterator[None]:
    token = flag.set(True)
    try:
        yield
    finally:
        flag.reset(token)


def suppress_warnings() -> AbstractContextManager[None]:
    """Return a context without this package's warnings, for replicas that would repeat those of the original.

    Accuracy errors are still raised.
    """
    return _enable_flag(_WARNINGS_SUPPRESSED)


@contextmanager
def skip_accuracy_checks() -> Iterator[None]:
    """Report no inaccurate quadrature, as an error or as a warning. The caller states why no result depends on it."""
    with _enable_flag(_ACCURACY_CHECKS_SKIPPED), suppress_warnings():
        yield


def warn(message: str, category: type[RelKDEWarning]) -> None:
    """Emit a warning that is attributed to the first stack frame outside this package and zfit."""
    if _WARNINGS_SUPPRESSED.get():
        return
    frame = inspect.currentframe()
    stack_level = 1
    while frame is not None and _is_library_frame(frame):
        frame = frame.f_back
        stack_level += 1
    warnings.warn(message, category, stacklevel=stack_level)


def _is_library_frame(frame: FrameType) -> bool:
    module_name = frame.f_globals.get("__name__", "")
    return module_name.partition(".")[0] in _LIBRARY_PACKAGES


def raise_accuracy_error(message: str) -> None:
    """Raise a ValueError with `message`, except within `skip_accuracy_checks`."""
    if not _ACCURACY_CHECKS_SKIPPED.get():
        raise ValueError(message)
