"""Thread pools whose tasks see the caller's context variables, and the thread limit of BLAS."""

from __future__ import annotations

import functools
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import AbstractContextManager, contextmanager
from contextvars import copy_context
from typing import Any

from .resources import get_core_count

_MAX_PENDING_ITEMS = 4


def limit_blas_threads() -> AbstractContextManager[Any]:
    """Return a context in which BLAS uses one thread.

    On small matrices the thread pools of NumPy's and SciPy's BLAS contend for the cores, and make round-off vary.
    """
    return _get_threadpool_controller().limit(limits=1, user_api="blas")


def run_in_threads[T](tasks: Sequence[Callable[[], T]]) -> list[T]:
    """Run `tasks` concurrently and return their results in order. Only tasks that release the GIL gain from it."""
    if len(tasks) < 2:
        return [task() for task in tasks]
    with _open_thread_pool(min(len(tasks), get_core_count())) as pool:
        futures = [pool.submit(copy_context().run, task) for task in tasks]
        return [future.result() for future in futures]


def consume_in_background[T](items: Iterable[T], consume: Callable[[T], None]) -> None:
    """Call `consume` on each of `items` in order, on a second thread, while this thread produces the next items."""
    if get_core_count() == 1:
        for item in items:
            consume(item)
        return
    with _open_thread_pool(1) as pool:
        pending: deque[Future[None]] = deque()
        for item in items:
            pending.append(pool.submit(copy_context().run, consume, item))
            if len(pending) > _MAX_PENDING_ITEMS:
                pending.popleft().result()
        for future in pending:
            future.result()


@functools.cache
def _get_threadpool_controller() -> Any:
    import scipy.linalg  # noqa: F401  The controller finds SciPy's BLAS only if it is loaded.
    from threadpoolctl import ThreadpoolController

    return ThreadpoolController()


@contextmanager
def _open_thread_pool(thread_count: int) -> Iterator[ThreadPoolExecutor]:
    """Yield a pool that cancels its queued tasks after an exception, including KeyboardInterrupt."""
    pool = ThreadPoolExecutor(thread_count)
    try:
        yield pool
    finally:
        pool.shutdown(cancel_futures=True)
