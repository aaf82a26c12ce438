"""The distribution of toys over processes."""

from __future__ import annotations

import concurrent.futures
import pickle
import threading
import time
import uuid
from collections.abc import Generator, Iterator, Sequence
from concurrent.futures import Executor

import loky
import zfit

from ..compat.workers import is_forking, pickle_for_worker
from ..exceptions import RelKDEWarning
from ..utils.diagnostics import warn
from ..utils.resources import get_core_count
from .toy_fitter import ToyConfig, ToyFitter, ToyResult

type ToyResults = dict[int, ToyResult]

_MIN_SECONDS_FOR_PROCESSES = 60.0  # of remaining work, as each process must first import zfit
_SECONDS_PER_TASK = 2.0
_MIN_TASK_COUNT = 8
_LOCAL_TOY_COUNT = 2
_worker_state = threading.local()


def validate_executor(executor: Executor | None) -> None:
    if executor is not None and is_forking(executor):
        raise ValueError(
            "`executor` forks its workers, in which TensorFlow hangs. Use loky.ProcessPoolExecutor, or the start "
            "method 'spawn'."
        )


def iter_toy_results(fitter: ToyFitter, count: int, executor: Executor | None) -> Generator[ToyResults]:
    """Yield the results of `count` toys, in batches. The first run in this process, which times them."""
    for index in range(count):
        start_time = time.perf_counter()
        yield {index: fitter.fit_toy(index)}
        seconds = time.perf_counter() - start_time
        remaining = range(index + 1, count)
        is_long = get_core_count() > 1 and seconds * len(remaining) > _MIN_SECONDS_FOR_PROCESSES
        if index + 1 >= _LOCAL_TOY_COUNT and remaining and (executor or is_long):
            batch_size = int(min(_SECONDS_PER_TASK / seconds, len(remaining) / _MIN_TASK_COUNT)) + 1
            yield from _iter_from_workers(fitter, remaining, batch_size, executor)
            return


def _iter_from_workers(
    fitter: ToyFitter, indices: range, batch_size: int, executor: Executor | None
) -> Iterator[ToyResults]:
    # Unlike multiprocessing, loky does not run the user's script again in each process.
    environment = {"OMP_NUM_THREADS": "1", "ZFIT_DISABLE_TF_WARNINGS": "1"}
    pool = executor or loky.ProcessPoolExecutor(get_core_count(), env=environment)
    study_id = uuid.uuid4().hex
    payload = pickle_for_worker(fitter.config)
    missing = set(indices)
    futures = []
    try:
        for start in range(0, len(indices), batch_size):
            futures.append(pool.submit(_fit_batch, study_id, payload, indices[start : start + batch_size]))
        for future in concurrent.futures.as_completed(futures):
            missing -= set(future.result())
            yield future.result()
    except concurrent.futures.BrokenExecutor as error:
        warn(f"The executor has failed, so this process fits the remaining {len(missing)} toys. {error}", RelKDEWarning)
    finally:
        for future in futures:
            future.cancel()
        if executor is None:
            pool.shutdown(wait=False, kill_workers=True)  # type: ignore[call-arg]
    for index in sorted(missing):
        yield {index: fitter.fit_toy(index)}


def _fit_batch(study_id: str, payload: bytes, indices: Sequence[int]) -> ToyResults:
    """Return the results of the toys `indices`. Each thread has its own copy of the parameters."""
    if getattr(_worker_state, "study_id", None) != study_id:
        config: ToyConfig = pickle.loads(payload)
        if config.graph_mode != zfit.run.get_graph_mode():
            zfit.run.set_graph_mode(config.graph_mode)
        _worker_state.fitter = ToyFitter(config)
        _worker_state.study_id = study_id
    return {index: _worker_state.fitter.fit_toy(index) for index in indices}
