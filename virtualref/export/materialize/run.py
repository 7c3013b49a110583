"""One run: plan everything and refuse what cannot be done, and only then change the copy."""

from collections.abc import Collection, Mapping
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np

from virtualref.adapters.context import ReadContext
from virtualref.adapters.hierarchy import check_presentable, documents, present
from virtualref.adapters.rechunk import parse_lengths
from virtualref.errors import ExportError, ReadError, UsageError, explain
from virtualref.export.materialize.budget import CopyBudget, plan
from virtualref.export.materialize.changed_files import KnownFiles
from virtualref.export.materialize.compressors import parse_compressor
from virtualref.export.materialize.destination import Destination
from virtualref.export.materialize.ledger import Ledger, slab_key
from virtualref.export.materialize.losses import ALLOW_LOSS, Replacement
from virtualref.export.materialize.parts import slabs_under
from virtualref.export.materialize.removals import check_removals
from virtualref.export.materialize.sharding import Shape, ShardLayout
from virtualref.export.materialize.sources import SourceChecker
from virtualref.export.materialize.survey import survey
from virtualref.export.materialize.writer import ShardWriter
from virtualref.formats.pool import Progress
from virtualref.model.dimensions import is_index
from virtualref.model.memory import parse_memory
from virtualref.read import ChunkCache
from virtualref.storage import Storage, urls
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

    sharding: ShardLayout
    ledger: Ledger
    wanted: np.ndarray  # for each shard, whether it is to be written
    outdated: list[Shape]  # existing shards that are to be written again
    surplus: list[Shape]  # existing shards that lie past the array's end
    budget: CopyBudget | None  # None if there is nothing to write

    @property
    def holds_labels(self) -> bool:
        return is_index(self.ledger.path, self.sharding.presented.array)


def materialize(
    readable: ReadContext,
    url: str,
    storage: Storage,
    *,
    chunks: Mapping[str, int] | None,
    shards: Mapping[str, int] | None,
    compressor: Any,
    max_memory: int | str,
    progress: Progress | None,
    known: KnownFiles,
    allow_loss: bool,
) -> Materialized:
    """Write a copy or bring it up to date."""
    if urls.is_http(url):
        raise UsageError(f"cannot write {url}: HTTP is read-only. Choose a local folder or an object store.")
    chunk_lengths = parse_lengths("chunks", chunks, readable.root)
    shard_lengths = parse_lengths("shards", shards, readable.root)
    limit = parse_memory(max_memory)
    codec = parse_compressor(compressor)
    check_presentable(readable.root, readable.reader)
    arrays = {
        path: ShardLayout.of(presented, chunk_lengths, shard_lengths, codec)
        for path, presented in present(readable.root).items()
    }
    try:
        destination = Destination(url, storage, arrays)
        works = _plan(readable, arrays, destination, limit)
        if not allow_loss:
            slabs = {path: work.ledger.slabs for path, work in works.items()}
            removals = {path: [*work.outdated, *work.surplus] for path, work in works.items()}
            check_removals(destination, removals, Replacement(url, readable, known, slabs, limit))
        return _carry_out(readable, destination, works, progress or (lambda done, total: None))
    except OSError as error:
        raise ExportError(
            f"cannot write {url}: {explain(error)}. Check the path, the free space and storage_options, "
            "and run again: finished shards are kept."
        ) from error


def _plan(
    readable: ReadContext, arrays: Mapping[str, ShardLayout], destination: Destination, limit: int
) -> dict[str, _Work]:
    """Find what is to be done for each array, and meet any bad source while the copy is still as it was."""
    sources = SourceChecker(readable, destination.origins())
    works = {path: _plan_array(path, sharding, sources, destination, limit) for path, sharding in arrays.items()}
    if destination.is_whole or _deletes_values(destination, works):
        _check_readable(readable, destination.url, works)
    return works


def _plan_array(
    path: str, sharding: ShardLayout, sources: SourceChecker, destination: Destination, limit: int
) -> _Work:
    surveyed = survey(sharding, sources)
    ledger = Ledger.of(path, sharding, surveyed)
    old = destination.ledgers.get(path)
    if old is None:
        is_right = np.zeros(sharding.counts, bool)
    elif isinstance(old, Ledger):
        is_right = old.shards_still_right(ledger, sharding)
    else:
        is_right = old.shards_still_right(sharding, sources.answers)
    wanted = np.ones(sharding.counts, bool)
    outdated = []
    surplus = []
    for position, stamp in destination.shards.get(path, {}).items():
        if len(position) != wanted.ndim or any(at >= n for at, n in zip(position, wanted.shape, strict=True)):
            surplus.append(position)
        elif is_right[position] and destination.is_intact(stamp, sharding.shard_nbytes):
            wanted[position] = False
        else:
            outdated.append(position)
    budget = plan(sharding, surveyed, limit, remote=not urls.is_local(destination.url)) if wanted.any() else None
    return _Work(sharding, ledger, wanted, outdated, surplus, budget)


def _deletes_values(destination: Destination, works: Mapping[str, _Work]) -> bool:
    """Tell whether a run would remove any shard that is not empty."""
    for path, shards in destination.shards.items():
        removed = [*works[path].outdated, *works[path].surplus] if path in works else shards
        if any(shards[position].size for position in removed):
            return True
    return False


def _check_readable(readable: ReadContext, url: str, works: Mapping[str, _Work]) -> None:
    """Decode the sources of all that is to be written. Leaving the copy as it was is worth reading them twice."""
    reader = readable.reader.tuned(cache=ChunkCache(0))
    for work in works.values():
        if work.budget is None:
            continue
        array = work.sharding.presented.source
        for piece in array.pieces:
            keys = (slab_key(slab, work.sharding) for slab, _, _ in slabs_under(piece, work.sharding))
            if not all(piece.shape) or not any(work.wanted[key].any() for key in keys):
                continue
            try:
                reader.read(array, piece.origin)
                reader.check_stored(array.name, piece.source, piece.stored)
            except ReadError as error:
                raise type(error)(
                    f"{error} The update of {url} needs it, so nothing was changed. If the file is lost, drop it, and "
                    f"then choose another path to keep its values in this copy, or pass {ALLOW_LOSS} to delete them."
                ) from error


def _carry_out(
    readable: ReadContext, destination: Destination, works: Mapping[str, _Work], progress: Progress
) -> Materialized:
    nodes = documents(readable.root, {path: work.sharding.document for path, work in works.items()})
    metadata = {path: encode(node) for path, node in nodes.items()}
    changed = {
        path: work
        for path, work in works.items()
        if work.budget or work.surplus or work.ledger != destination.ledgers.get(path)
    }
    removed = destination.ledgers.keys() - works.keys()
    total = sum(int(work.wanted.sum()) for work in works.values())
    written = 0
    nbytes = 0

    def count_shard(size: int) -> None:
        nonlocal written, nbytes
        written += 1
        nbytes += size
        progress(written, total)

    if changed or removed or not destination.holds(metadata):
        with destination.taking_over():
            _clear(destination, [path for path, _ in readable.root.walk()], changed, removed)
            # The labels come first, so that the next run can tell what a killed one has left.
            for path, work in sorted(changed.items(), key=lambda item: not item[1].holds_labels):
                if work.budget:
                    opener = partial(destination.writing_shard, path, nbytes=work.sharding.shard_nbytes)
                    ShardWriter(work.sharding, work.budget, readable.reader, opener).write(work.wanted, count_shard)
            destination.finish(metadata)
    return Materialized(written, sum(work.wanted.size for work in works.values()) - total, nbytes)


def _clear(destination: Destination, groups: list[str], changed: Mapping[str, _Work], removed: Collection[str]) -> None:
    """Mark the copy as unfinished, take out all that is out of date, and then write the new ledgers."""
    destination.mark_unfinished(groups, changed)
    destination.remove_arrays(removed, keeping=groups)
    for path, work in changed.items():
        destination.remove_shards(path, work.surplus)
        destination.empty_shards(path, work.outdated)
    destination.sync()
    for work in changed.values():
        destination.write_ledger(work.ledger)
