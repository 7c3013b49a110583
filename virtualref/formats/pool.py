"""Scanning many files. h5py holds a global lock, so it takes processes to use more than one core."""

import multiprocessing
import os
import threading
import time
import uuid
from collections import deque
from collections.abc import Callable, Generator, Iterator, Sequence
from concurrent.futures import BrokenExecutor, Executor, Future, ThreadPoolExecutor, as_completed, wait
from contextlib import contextmanager, suppress
from functools import partial

from virtualref.errors import ScanError, UsageError
from virtualref.formats import ScanOptions, scan_file
from virtualref.formats.collector import collector_paused
from virtualref.model.stored import Scan
from virtualref.read.threads import cpu_count
from virtualref.storage import Storage, urls
from virtualref.storage.access import CONCURRENT_REQUESTS

Outcome = Scan | ScanError
Progress = Callable[[int, int], None]  # told how many files are done, and of how many
_Outcomes = dict[str, Outcome]
_ScanBatch = Callable[[Sequence[str]], _Outcomes]
_FILES_PER_PROCESS = 100  # with fewer, starting a process costs more than it saves
_LARGEST_BATCH = 32


def scan_files(
    many: Sequence[str],
    storage: Storage,
    options: ScanOptions,
    *,
    workers: int | None = None,
    executor: Executor | None = None,
    progress: Progress | None = None,
) -> dict[str, Outcome]:
    """Each file's scan, or the reason why it has none. One bad file does not affect the others."""
    if workers is not None and (executor is not None or workers < 1):
        raise UsageError("pass either workers, as 1 or more, or executor")
    sharing = workers is None  # a caller who asks for processes wants this one kept safe from crashes
    if workers is None:  # a daemonic process, such as a task queue's worker, may have no children
        workers = 1 if multiprocessing.current_process().daemon else min(cpu_count(), len(many) // _FILES_PER_PROCESS)
    scan = partial(_scan_batch, storage=storage, options=options)
    results: Iterator[_Outcomes]
    if executor is not None:
        results = _on_executor(executor, scan, _batches(many, 32))
    elif workers > 1 and not any(url.startswith("memory://") for url in many):
        results = (_beside_processes if sharing else _in_processes)(scan, many, workers)
    else:
        results = map(scan, _batches(many, 1))
    outcomes: _Outcomes = {}
    for result in results:
        outcomes.update(result)
        if progress is not None:
            progress(len(outcomes), len(many))
    return {url: outcomes[url] for url in many}


def _scan_batch(batch: Sequence[str], storage: Storage, options: ScanOptions) -> _Outcomes:
    def scan(url: str) -> Outcome:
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


def _failure(url: str, reason: str, cause: Exception) -> ScanError:
    error = ScanError(f"cannot scan {url}: {reason}. Replace the file if this recurs.")
    error.__cause__ = cause
    return error


def _batches(many: Sequence[str], workers: int) -> list[Sequence[str]]:
    shares = workers if many and urls.is_remote(many[0]) else 8 * workers
    size = min(max(len(many) // shares, 1), _LARGEST_BATCH)
    return [many[first : first + size] for first in range(0, len(many), size)]


def _submit(executor: Executor, scan: _ScanBatch, batch: Sequence[str]) -> Future[_Outcomes]:
    """dask takes equal calls for one task, and would answer with an earlier outcome. So make each call unique."""
    return executor.submit(_scan_anew, scan, batch, uuid.uuid4().hex)


def _scan_anew(scan: _ScanBatch, batch: Sequence[str], nonce: str) -> _Outcomes:
    return scan(batch)


def _run(
    executor: Executor, scan: _ScanBatch, batches: Sequence[Sequence[str]]
) -> Generator[_Outcomes, None, list[Sequence[str]]]:
    """Yield the batches that succeed, and return the others, in order."""
    futures: dict[Future[_Outcomes], int] = {}
    done = set()
    with suppress(BrokenExecutor):
        for number, batch in enumerate(batches):
            futures[_submit(executor, scan, batch)] = number
    for future in as_completed(futures):
        if not future.cancelled() and future.exception() is None:
            done.add(futures[future])
            yield future.result()
    return [batch for number, batch in enumerate(batches) if number not in done]


def _on_executor(executor: Executor, scan: _ScanBatch, batches: list[Sequence[str]]) -> Iterator[_Outcomes]:
    """Scan on a caller's executor. After a batch fails, its files are tried singly, so the guilty one stands alone."""
    failed = yield from _run(executor, scan, batches)
    suspects = [url for batch in failed for url in batch]
    for number, url in enumerate(suspects):
        try:
            yield _submit(executor, scan, [url]).result()
        except BrokenExecutor:  # a process pool does not outlive a crash, so go on in one of our own
            yield from _in_processes(scan, suspects[number:], 2)
            return
        except Exception as error:
            yield {url: _failure(url, f"its task failed ({type(error).__name__}: {error})", error)}


def _in_processes(scan: _ScanBatch, many: Sequence[str], workers: int) -> Iterator[_Outcomes]:
    batches = _batches(many, workers)
    while batches:
        with _pool(min(workers, len(batches))) as pool:
            batches = yield from _run(pool, scan, batches)
        # If a process died, it was working on one of the first batches that are left.
        yield from _one_by_one(scan, deque(url for batch in batches[:workers] for url in batch))
        del batches[:workers]


def _beside_processes(scan: _ScanBatch, many: Sequence[str], workers: int) -> Iterator[_Outcomes]:
    """With this process as one of the workers. It needs no time to start, and its scans need no pickling."""
    batches = deque(_batches(many, 4 * workers))
    failed: list[str] = []
    with _pool(workers - 1) as pool:
        running: dict[Future[_Outcomes], Sequence[str]] = {}
        while batches or running:
            with suppress(BrokenExecutor):
                while len(running) < 2 * (workers - 1) and len(batches) > 1:
                    running[pool.submit(scan, batches[0])] = batches[0]
                    batches.popleft()
            if batches:
                yield scan(batches.popleft())
            for future in wait(running, timeout=0 if batches else None).done:
                if future.exception() is None:
                    yield future.result()
                else:
                    failed += running[future]
                del running[future]
    yield from _one_by_one(scan, deque(failed))


def _one_by_one(scan: _ScanBatch, suspects: deque[str]) -> Iterator[_Outcomes]:
    """With one file under way at a time, a crash is that file's doing."""
    while suspects:
        with _pool(1) as pool:
            while suspects:
                url = suspects.popleft()
                try:
                    yield pool.submit(scan, [url]).result()
                except BrokenExecutor as error:
                    yield {url: _failure(url, "it crashed its worker process", error)}
                    break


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
