"""Scanning many files. h5py holds a global lock, so it takes processes to use more than one core."""

from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import BrokenExecutor, Executor, ThreadPoolExecutor, as_completed
from functools import partial

from virtualref.errors import ScanError, UsageError
from virtualref.model.stored import Scan
from virtualref.read.threads import cpu_count
from virtualref.scanners import ScanOptions, scan_file
from virtualref.storage import Storage, urls
from virtualref.storage.access import CONCURRENT_REQUESTS

Outcome = Scan | ScanError
Progress = Callable[[int, int], None]  # told how many files are done, and of how many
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
    if workers is None:
        workers = min(cpu_count(), len(many) // _FILES_PER_PROCESS)
    scan = partial(_scan_batch, storage=storage, options=options)
    if executor is not None:
        results = _on_executor(executor, scan, _batches(many, 32))
    elif workers > 1 and many and urls.protocol(many[0]) != "memory":
        results = _in_processes(scan, many, workers)
    else:
        results = map(scan, _batches(many, 1))
    outcomes: dict[str, Outcome] = {}
    for result in results:
        outcomes.update(result)
        if progress is not None:
            progress(len(outcomes), len(many))
    return {url: outcomes[url] for url in many}


_ScanBatch = Callable[[Sequence[str]], dict[str, Outcome]]


def _scan_batch(batch: Sequence[str], storage: Storage, options: ScanOptions) -> dict[str, Outcome]:
    def scan(url: str) -> Outcome:
        try:
            return scan_file(url, storage, options)
        except ScanError as error:
            return error

    if len(batch) == 1 or not urls.is_remote(batch[0]):
        return {url: scan(url) for url in batch}
    with ThreadPoolExecutor(CONCURRENT_REQUESTS) as pool:  # each file's first block is fetched outside h5py's lock
        return dict(zip(batch, pool.map(scan, batch), strict=True))


def _batches(many: Sequence[str], workers: int) -> list[Sequence[str]]:
    shares = workers if many and urls.is_remote(many[0]) else 4 * workers
    size = min(max(len(many) // shares, 1), _LARGEST_BATCH)
    return [many[first : first + size] for first in range(0, len(many), size)]


def _on_executor(executor: Executor, scan: _ScanBatch, batches: list[Sequence[str]]) -> Iterator[dict[str, Outcome]]:
    """Scan on a caller's executor. After a batch fails, its files are tried singly, so the guilty one stands alone."""
    futures = {executor.submit(scan, batch): batch for batch in batches}
    failed: list[str] = []
    for future in as_completed(futures):
        if future.exception() is None:
            yield future.result()
        else:
            failed += futures[future]
    for number, url in enumerate(failed):
        try:
            yield executor.submit(scan, [url]).result()
        except BrokenExecutor:  # a process pool does not outlive a crash, so go on in one of our own
            yield from _in_processes(scan, failed[number:], 2)
            return
        except Exception as error:
            yield {url: _executor_failure(url, error)}


def _executor_failure(url: str, error: Exception) -> ScanError:
    return ScanError(
        f"cannot scan {url}: its task failed ({type(error).__name__}: {error}). Replace the file if this recurs."
    )


def _in_processes(scan: _ScanBatch, many: Sequence[str], workers: int) -> Iterator[dict[str, Outcome]]:
    """Scan in processes of our own. loky's do not import the main module, so they suit scripts and notebooks."""
    from loky import ProcessPoolExecutor

    def attempt(batches: list[Sequence[str]], size: int) -> Iterator[dict[str, Outcome]]:
        """Scan batches until done or a process dies, and remove those that are done."""
        pool = ProcessPoolExecutor(min(size, len(batches)))
        try:
            futures = {pool.submit(scan, batch): batch for batch in batches}
            for future, batch in futures.items():  # in order, so that the first one left was the first to fail
                yield future.result()
                batches.remove(batch)
        except BrokenExecutor:
            return
        finally:
            pool.shutdown(wait=bool(batches), kill_workers=bool(batches))

    batches = _batches(many, workers)
    while batches:
        yield from attempt(batches, workers)
        # A process died, working on one of the first batches. One process, file by file, shows on which file.
        suspects: list[Sequence[str]] = [[url] for batch in batches[: 2 * workers] for url in batch]
        del batches[: 2 * workers]
        while suspects:
            yield from attempt(suspects, 1)
            if suspects:
                (url,) = suspects.pop(0)
                yield {
                    url: ScanError(
                        f"cannot scan {url}: it crashed its worker process. Replace the file if this recurs."
                    )
                }
