"""One run: plan everything and refuse what cannot be done, and only then change the copy."""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np

from virtualref.errors import ExportError, UsageError, explain
from virtualref.export.materialize.budget import Budget, parse_memory, plan
from virtualref.export.materialize.compressors import parse_compressor
from virtualref.export.materialize.destination import Destination
from virtualref.export.materialize.ledger import Ledger, slab_key
from virtualref.export.materialize.sharding import Shape, Sharding
from virtualref.export.materialize.survey import Survey, slabs, survey
from virtualref.export.materialize.writer import ShardWriter
from virtualref.formats.pool import Progress
from virtualref.model.source import Stamp
from virtualref.read import ChunkCache
from virtualref.storage import Storage, urls
from virtualref.views.hierarchy import check_presentable, documents, present
from virtualref.views.readable import Readable
from virtualref.views.rechunk import parse_lengths
from virtualref.zarr_spec.metadata import encode


@dataclass(frozen=True, slots=True)
class Materialized:
    """What one run did. Each chunk of an array that has no shards counts as a shard."""

    written: int  # shards
    kept: int  # shards that an earlier run wrote, and that are still right
    nbytes: int  # the size of those written


@dataclass(frozen=True, slots=True, eq=False)
class _Work:
    """What is to be done for one array."""

    sharding: Sharding
    ledger: Ledger
    wanted: np.ndarray  # for each shard, whether it is to be written
    outdated: list[Shape]  # existing shards to remove
    budget: Budget | None  # None if there is nothing to write


def materialize(
    readable: Readable,
    url: str,
    storage: Storage,
    chunks: Mapping[str, int] | None,
    shards: Mapping[str, int] | None,
    compressor: Any,
    max_memory: int | str,
    progress: Progress | None,
) -> Materialized:
    if urls.is_http(url):
        raise UsageError(f"cannot write {url}: HTTP is read-only. Choose a local folder or an object store.")
    asked = parse_lengths("chunks", chunks, readable.root), parse_lengths("shards", shards, readable.root)
    limit, codec = parse_memory(max_memory), parse_compressor(compressor)
    check_presentable(readable.root, readable.reader)
    arrays = {path: Sharding.of(presented, *asked, codec) for path, presented in present(readable.root).items()}
    try:
        destination, stamps = Destination(url, storage, arrays), dict[str, Stamp]()
        surveys = {path: survey(sharding, readable.storage, stamps) for path, sharding in arrays.items()}
        works = {path: _plan(path, arrays[path], found, destination, limit) for path, found in surveys.items()}
        return _carry_out(readable, destination, works, progress or (lambda done, total: None))
    except OSError as error:
        raise ExportError(
            f"cannot write {url}: {explain(error)}. Check the path, the free space and storage_options, "
            "and run again: finished shards are kept."
        ) from error


def _plan(path: str, sharding: Sharding, found: Survey, destination: Destination, limit: int) -> _Work:
    ledger = Ledger.of(path, sharding, found)
    unchanged = ledger.unchanged_since(destination.ledgers.get(path), sharding)
    wanted, outdated = np.ones(sharding.counts, bool), []
    for position, size in destination.shards.get(path, {}).items():
        inside = len(position) == wanted.ndim and all(at < n for at, n in zip(position, wanted.shape, strict=True))
        if inside and size and unchanged[position]:  # a power cut can leave a small file empty
            wanted[position] = False
        else:
            outdated.append(position)
    budget = plan(sharding, found, limit, remote=not urls.is_local(destination.url)) if wanted.any() else None
    return _Work(sharding, ledger, wanted, outdated, budget)


def _carry_out(
    readable: Readable, destination: Destination, works: Mapping[str, _Work], progress: Progress
) -> Materialized:
    nodes = documents(readable.root, {path: work.sharding.document for path, work in works.items()})
    metadata = {path: encode(node) for path, node in nodes.items()}
    changed = {
        path: work
        for path, work in works.items()
        if work.budget or work.outdated or work.ledger != destination.ledgers.get(path)
    }
    removed = destination.ledgers.keys() - works.keys()
    total = sum(int(work.wanted.sum()) for work in works.values())
    written = nbytes = 0

    def done(size: int) -> None:
        nonlocal written, nbytes
        written, nbytes = written + 1, nbytes + size
        progress(written, total)

    if changed or removed or not destination.holds(metadata):
        if destination.is_whole:
            _check_readable(readable, changed)
        groups = [path for path, _ in readable.root.walk()]
        destination.mark_unfinished(groups, changed)
        destination.remove_arrays(removed, keeping=groups)
        for path, work in changed.items():
            destination.remove_shards(path, work.outdated)
            destination.write_ledger(work.ledger)
        for path, work in changed.items():
            if work.budget:
                opener = partial(destination.writing_shard, path, nbytes=work.sharding.shard_nbytes)
                ShardWriter(work.sharding, work.budget, readable.reader, opener).write(work.wanted, done)
        destination.check_no_rival()
        destination.finish(metadata)
    return Materialized(written, sum(work.wanted.size for work in works.values()) - total, nbytes)


def _check_readable(readable: Readable, works: Mapping[str, _Work]) -> None:
    """Meet a source that is gone, stale or damaged while the copy is still whole. That is worth reading twice."""
    reader = readable.reader.tuned(cache=ChunkCache(0))
    for work in works.values():
        array, sharding = work.sharding.presented.source, work.sharding
        for piece in array.pieces if work.budget else ():
            if all(piece.shape) and any(work.wanted[slab_key(at, sharding)].any() for at, _ in slabs(piece, sharding)):
                reader.read(array, piece.origin)
                reader.check_stored(array.name, piece.source, piece.stored)
