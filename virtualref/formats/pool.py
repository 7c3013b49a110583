"""Scanning many files. h5py holds a global lock, so it takes processes to use more than one core."""

import multiprocessing
import os
import threading
import time
import uuid
from collections import deque
from collections.abc import Callable, Generator, Iterator, Sequence
from concurrent.futures import (
    FIRST_COMPLETED,
    BrokenExecutor,
    CancelledError,
    Executor,
    Future,
    ThreadPoolExecutor,
    wait,
)
from contextlib import contextmanager, nullcontext
from functools import partial
from typing import Any

from virtualref.errors import ScanError, UsageError
from virtualref.formats.collector import collector_paused
from virtualref.formats.format import ScanOptions
from virtualref.formats.scan import scan_file
from virtualref.model.stored import Scan
from virtualref.read.threads import cpu_count
from virtualref.storage import Storage, urls
from virtualref.storage.access import CONCURRENT_REQUESTS

ScanOutcome = Scan | ScanError
Progress = Callable[[int, int], None]  # told how many files are done, and of how many
_Outcomes = dict[str, ScanOutcome]
_ScanBatch = Callable[[Sequence[str]], _Outcomes]
_FILES_PER_PROCESS = 100  # with fewer, starting a process costs more than it saves
_LARGEST_BATCH = 32


def scan_files(many: Sequence[str], storage: Storage, options: ScanOptions, **how: Any) -> dict[str, ScanOutcome]:
    """All the outcomes of `scanning`, in the order given."""
    outcomes = dict(scanning(many, storage, options, **how))
    return {url: outcomes[url] for url in many}


def scanning(
    many: Sequence[str],
    storage: Storage,
    options: ScanOptions,
    *,
    workers: int | None = None,
    executor: Executor | None = None,
    progress: Progress | None = None,
) -> Generator[tuple[str, ScanOutcome]]:
    """Each file's scan, or the reason why it has none, as it is ready. One bad file does not affect the others."""
    if workers is not None and (executor is not None or workers < 1):
        raise UsageError("pass either workers, as 1 or more, or executor")
    joins_in = workers is None and executor is None  # a caller who asks for processes wants this one safe from crashes
    if workers is None:  # a daemonic process, such as a task queue's worker, may have no children
        workers = 1 if multiprocessing.current_process().daemon else min(cpu_count(), len(many) // _FILES_PER_PROCESS)
    scan = partial(_scan_batch, storage=storage, options=options)
    results: Iterator[_Outcomes]
    if executor is None and (workers <= 1 or any(url.startswith("memory://") for url in many)):
        results = map(scan, _batches(many, 1))
    else:
        batches = _batches(many, 32 if executor else 4 * workers if joins_in else workers)
        results = _schedule(scan, deque(batches), executor, max(workers - joins_in, 1), joins_in)
    done = 0
    for result in results:
        yield from result.items()
        if progress is not None:
            progress(done := done + len(result), len(many))


def _scan_batch(batch: Sequence[str], storage: Storage, options: ScanOptions) -> _Outcomes:
    def scan(url: str) -> ScanOutcome:
        try:
            return scan_file(url, storage, options)
        except ScanError as error:
            return error
        except Exception as error:  # a damaged file can make HDF5 raise anything
            return _failure(url, f"{type(error).__name__}: {error}", error)

    if len(batch) == 1 or not urls.is_remote(batch[0]):
        with collector_paused():  # a scan makes many objects and keeps most, so collecting is wasted time
            return {url: scan(url) for url in batch}
    with ThreadPoolExecutor(CONCURRENT_REQUESTS) as pool:  # each file's first block is fetched outside h5py's lock
        return dict(zip(batch, pool.map(scan, batch), strict=True))


def _failure(url: str, reason: str, cause: BaseException) -> ScanError:
    error = ScanError(f"cannot scan {url}: {reason}. Replace the file if this recurs.")
    error.__cause__ = cause
    return error


def _batches(many: Sequence[str], workers: int) -> list[Sequence[str]]:
    shares = workers if many and urls.is_remote(many[0]) else 8 * workers
    size = min(max(len(many) // shares, 1), _LARGEST_BATCH)
    return [many[first : first + size] for first in range(0, len(many), size)]


def _schedule(
    scan: _ScanBatch, batches: deque[Sequence[str]], executor: Executor | None, processes: int, joins_in: bool
) -> Iterator[_Outcomes]:
    """Scan on the caller's `executor` until it breaks, or else in processes of our own, and in this one if it joins in.

    The files of a batch that fails are tried again at the end, one at a time, so that a crash is blamed on one file.
    """
    suspects: deque[Sequence[str]] = deque()
    while queue := batches or suspects:
        is_alone = queue is suspects
        is_broken = False
        has_started = False
        limit = 1 if is_alone else len(queue) if executor else 6 * processes
        own = int(joins_in and not is_alone)  # then some batches are kept back, so that all end together
        running: dict[Future[_Outcomes], Sequence[str]] = {}
        with nullcontext(executor) if executor else _pool(min(processes, limit, len(queue))) as pool:
            while running or (queue and not is_broken):
                try:
                    while len(running) < limit and not is_broken:
                        if len(queue) <= own * max(len(running) // processes, 1):
                            break
                        running[pool.submit(_scan_anew, scan, queue[0], uuid.uuid4().hex)] = queue[0]
                        queue.popleft()
                except BrokenExecutor:
                    is_broken = True
                if own and queue:
                    yield scan(queue.popleft())
                if own and running and not (queue or has_started or any(future.done() for future in running)):
                    pool.shutdown(wait=False, kill_workers=True)  # type: ignore[call-arg]
                    yield from map(scan, running.values())  # which is quicker than waiting for a process to start
                    break
                for future in wait(running, 0 if own and queue else None, FIRST_COMPLETED).done:
                    batch = running.pop(future)
                    has_started = True
                    if (error := CancelledError() if future.cancelled() else future.exception()) is None:
                        yield future.result()
                        continue
                    is_broken |= (crashed := isinstance(error, BrokenExecutor))
                    if crashed and executor:  # which fails all that was handed in, whoever is to blame
                        batches.append(batch)
                    elif is_alone:
                        reason = "it crashed its worker process" if crashed else f"its task failed ({error!r})"
                        yield {batch[0]: _failure(batch[0], reason, error)}
                    else:
                        suspects.extend([url] for url in batch)
        executor = None if is_broken else executor


def _scan_anew(scan: _ScanBatch, batch: Sequence[str], nonce: str) -> _Outcomes:
    """dask takes equal calls for one task, and would answer with an earlier outcome. The nonce makes each unique."""
    return scan(batch)


@contextmanager
def _pool(size: int) -> Iterator[Executor]:
    """Processes of our own. loky's do not import the main module, so they suit scripts and notebooks."""
    from loky import ProcessPoolExecutor

    pool = ProcessPoolExecutor(size, initializer=_end_with, initargs=(os.getpid(),), env={"OPENBLAS_NUM_THREADS": "1"})
    try:
        yield pool
    except BaseException:
        pool.shutdown(kill_workers=True)
        raise
    pool.shutdown(wait=False)


def _end_with(parent: int) -> None:
    """A worker whose parent was killed would otherwise wait for work for ever."""

    def watch() -> None:
        while os.getppid() == parent:
            time.sleep(0.5)
        os._exit(1)

    threading.Thread(target=watch, daemon=True).start()
