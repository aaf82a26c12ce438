"""Progress bars that appear after a delay, and only in a terminal or a notebook."""

from __future__ import annotations

import sys
from collections.abc import Iterable
from typing import Any

DELAY_SECONDS = 3.0


def create_progress_bar(description: str, items: Iterable[Any] | None = None, **tqdm_options: Any) -> Any:
    """Return a tqdm bar, which iterates over `items` if they are given."""
    from tqdm import tqdm

    is_notebook = "ipykernel" in sys.modules
    is_interactive = is_notebook or (sys.stderr is not None and sys.stderr.isatty())
    return tqdm(items, desc=description, disable=not is_interactive, delay=DELAY_SECONDS, leave=False, **tqdm_options)


def iter_with_progress[T](items: Iterable[T], description: str) -> Iterable[T]:
    """Return an iterable over `items` that updates a progress bar."""
    return create_progress_bar(description, items)
