"""The process's reading threads."""

import os
import sys
from collections import deque
from collections.abc import Callable, Iterable
from concurrent.futures import Future, ThreadPoolExecutor, wait
from functools import cache
from typing import Literal

from virtualref.read.environment import read_whole_number
from virtualref.storage.access import CONCURRENT_REQUESTS

# Light tasks hold the GIL throughout, so threads would only slow them. Heavy ones spend their time in
# libdeflate and numpy, and remote ones waiting.
Weight = Literal["light", "heavy", "remote"]
Task = tuple[Weight, Callable[[], None]]
_HEAVY_CHUNK_BYTES = 16 << 10  # below this, handing the GIL back and forth costs more than a second core gives


def local_weight(chunk_nbytes: int) -> Weight:
    return "heavy" if chunk_nbytes >= _HEAVY_CHUNK_BYTES else "light"


def cpu_count() -> int:
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


def default_threads() -> int:
    """How many threads may decode at once: one inside a dask worker, which has its own for each core."""
    worker_state = getattr(sys.modules.get("distributed.worker"), "thread_state", None)
    return max(
        read_whole_number("VIRTUALREF_THREADS", 1 if hasattr(worker_state, "execution_state") else cpu_count()), 1
    )


def _new_pool(weight: Weight, size: int) -> ThreadPoolExecutor:
    return ThreadPoolExecutor(size, thread_name_prefix=f"virtualref-{weight}")


_pool = cache(_new_pool)
os.register_at_fork(after_in_child=_pool.cache_clear)


def run_tasks(tasks: Iterable[Task], threads: int, requests: int = CONCURRENT_REQUESTS, isolated: bool = False) -> None:
    """Run all tasks, taking only a bounded number ahead. After a failure, none is left running.

    An `isolated` run has threads of its own, which end with it.
    """
    pool = cache(_new_pool) if isolated else _pool
    running: deque[Future[None]] = deque()
    waiting: Task | None = None  # kept back so that a read of one task needs no other thread

    def submit(weight: Weight, call: Callable[[], None]) -> None:
        size = requests if weight == "remote" else threads
        while len(running) >= 4 * size:
            running.popleft().result()
        running.append(pool(weight, size).submit(call))

    try:
        for weight, call in tasks:
            if weight == "light" or (weight == "heavy" and threads == 1):
                call()
            elif waiting is None and not running:
                waiting = (weight, call)
            else:
                if waiting is not None:
                    submit(*waiting)
                    waiting = None
                submit(weight, call)
        if waiting is not None:
            waiting[1]()
        while running:
            running[0].result()
            running.popleft()
    finally:
        if running:
            wait([future for future in running if not future.cancel()])
