"""Garbage collection that is triggered by allocated bytes.

zfit's models hold reference cycles, so an unreachable model keeps its arrays until Python's next full collection.
Python schedules that by object count, so a loop over toys can accumulate gigabytes before it runs.
"""

from __future__ import annotations

import gc
import weakref

_GROWTH_MARGIN_BYTES = 2**26
_MIN_TRACKED_BYTES = 2**16

_tracked_bytes = 0
_bytes_after_collection = 0


def track_allocation(owner: object, byte_count: int) -> None:
    """Count `byte_count` bytes as allocated until `owner` is finalized."""
    if byte_count >= _MIN_TRACKED_BYTES:
        _add_tracked_bytes(byte_count)
        weakref.finalize(owner, _add_tracked_bytes, -byte_count)


def collect_garbage_if_needed() -> None:
    """Collect garbage if the tracked bytes have doubled, which keeps the cost proportional to the allocations."""
    global _bytes_after_collection
    if _has_doubled():
        gc.collect(1)  # cheap, and frees the models that were never used in a fit
    if _has_doubled():
        gc.collect()  # the first pass only runs the finalizers of graphs, which still reference their models
        gc.collect()
        _bytes_after_collection = _tracked_bytes


def _add_tracked_bytes(byte_count: int) -> None:
    global _tracked_bytes, _bytes_after_collection
    _tracked_bytes += byte_count
    _bytes_after_collection = min(_bytes_after_collection, _tracked_bytes)


def _has_doubled() -> bool:
    return _tracked_bytes > 2 * _bytes_after_collection + _GROWTH_MARGIN_BYTES
