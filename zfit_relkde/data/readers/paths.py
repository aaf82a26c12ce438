"""Expansion of file patterns, and error messages for missing or unreadable files."""

from __future__ import annotations

import glob
import os
import re
from collections.abc import Hashable, Iterator
from contextlib import contextmanager

from .column_source import format_name_suggestions


def expand_glob(pattern: str) -> list[str]:
    """Return the sorted paths that match `pattern`. A URL, an existing path or one without wildcards is literal."""
    pattern = os.path.expanduser(pattern)
    if _is_url(pattern) or os.path.exists(pattern) or not re.search(r"[*?[]", pattern):
        return [pattern]
    paths = sorted(glob.glob(pattern, recursive=True))
    if not paths:
        raise FileNotFoundError(f"No file matches {pattern!r}.")
    return paths


def require_existing_path(path: str) -> None:
    """Raise FileNotFoundError, with suggestions of similar names, unless `path` exists or is a URL."""
    if _is_url(path) or os.path.exists(path):
        return
    directory, name = os.path.split(path)
    directory = directory or "."
    if os.path.isdir(directory):
        hint = format_name_suggestions(name, os.listdir(directory))
    else:
        hint = f"The directory {directory!r} does not exist."
    raise FileNotFoundError(f"There is no file {path!r}. {hint}")


def get_file_id(path: str) -> Hashable:
    """Return a key that is equal for all paths and links to one local file. For any other `path`, that is itself."""
    if not os.path.isfile(path):
        return path
    status = os.stat(path)
    return (status.st_dev, status.st_ino) if status.st_ino else os.path.realpath(path)


def _is_url(path: str) -> bool:
    return "://" in path


@contextmanager
def wrap_read_errors(description: str) -> Iterator[None]:
    """Convert any exception but those of the environment to a ValueError whose message starts with `description`.

    A third-party reader can raise any type of exception on a corrupt file.
    """
    try:
        yield
    except ImportError, MemoryError, PermissionError:
        raise
    except Exception as error:
        first_line = str(error).strip().partition("\n")[0].rstrip(".")
        raise ValueError(f"{description}: {first_line or type(error).__name__}.") from error
