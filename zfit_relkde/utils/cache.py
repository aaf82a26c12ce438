"""A per-instance cache, which is freed with the object that owns it."""

from __future__ import annotations

from collections import OrderedDict
from collections.abc import Callable, Hashable
from typing import Any

from .lazy_imports import enter_eager_scope

_MISSING = object()


class LRUCache:
    """The `max_size` most recently used results. A copied or pickled cache is empty."""

    def __init__(self, max_size: int) -> None:
        self._max_size = max_size
        self._results: OrderedDict[Hashable, Any] = OrderedDict()

    def get_or_compute[T](self, key: Hashable, compute: Callable[[], T]) -> T:
        """Return the result cached under `key`, or else cache and return `compute()`.

        `compute` runs eagerly even while a graph is traced, so that any graph can use its result.
        """
        result = self._results.pop(key, _MISSING)
        if result is _MISSING:
            with enter_eager_scope():
                result = compute()
        self._results[key] = result
        while len(self._results) > self._max_size:
            self._results.popitem(last=False)
        return result

    def __reduce__(self) -> tuple[type[LRUCache], tuple[int]]:
        return LRUCache, (self._max_size,)
