"""One job for each of many items, on every core."""

import multiprocessing
import os
import signal
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ProcessPoolExecutor
from typing import Any, TypeVar

Item = TypeVar("Item")
Result = TypeVar("Result")

_job: Callable[[Any], Any]
"""Set in each worker. It arrives by forking, so it may hold what cannot be pickled, as a model."""


def map_on_cores(job: Callable[[Item], Result], items: Sequence[Item]) -> Iterator[Result]:
    """`map(job, items)` in forked processes. Items and results are pickled."""
    workers = min(len(items), len(os.sched_getaffinity(0)))
    if workers < 2:
        yield from map(job, items)
        return
    pool = ProcessPoolExecutor(workers, multiprocessing.get_context("fork"), _start, (job,))
    try:
        yield from pool.map(_run, items)
    finally:
        pool.shutdown(cancel_futures=True)


def _start(job: Callable[[Any], Any]) -> None:
    global _job
    _job = job
    signal.signal(signal.SIGINT, signal.SIG_DFL)  # Ctrl-C ends a worker without a traceback


def _run(item: Any) -> Any:
    return _job(item)
