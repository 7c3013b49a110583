"""References as the virtual chunks of an Icechunk repository."""

import asyncio
import hashlib
import json
import math
import re
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import numpy as np
from zarr.buffer import default_buffer_prototype
from zarr.buffer.cpu import Buffer

from virtualref.adapters.context import ExportChunks, ReadContext
from virtualref.errors import ExportError, UsageError, explain, listed
from virtualref.export.icechunk_checksums import Checksums
from virtualref.export.icechunk_places import (
    container_call,
    container_store,
    containers_for,
    import_icechunk,
    location_of,
    missing_containers,
    repository_storage,
)
from virtualref.export.manifest.choice import Export, plan_export
from virtualref.export.manifest.plan import ArrayPlan, Inlined
from virtualref.model.stored import join_path
from virtualref.storage import Storage
from virtualref.zarr_spec import metadata
from virtualref.zarr_spec.keys import V3_KEYS

_CHUNKS_AT_ONCE = 50_000
_MARK = "virtualref"  # a field in the metadata of each node that an export wrote. Zarr lets readers pass over it
_DIGEST = "virtualref_export"  # in the metadata of a commit: a hash of all that it exported
_OWN_MESSAGE = re.compile(r"Export \d+ arrays from virtualref")


def to_icechunk(readable: ReadContext, session: Any, *, chunks: ExportChunks = "auto") -> None:
    """It replaces an earlier export whole, and leaves other programs' nodes. A refusal comes before any write."""
    icechunk = import_icechunk()
    if not isinstance(session, icechunk.Session | icechunk.session.ForkSession):
        raise UsageError(f"expected an Icechunk session, not {type(session).__name__}")
    if session.read_only:
        raise UsageError('the Icechunk session is read-only. Pass one from repository.writable_session("main").')
    export = plan_export(readable, chunks, 3, in_icechunk=True)
    if missing := missing_containers(export, session.config):
        calls = "".join(f"\n    {container_call(prefix)}" for prefix in missing)
        raise ExportError(
            f"cannot export to Icechunk: the repository has no virtual chunk container for {', '.join(missing)}. "
            f"Add to its configuration, and open it again with that:{calls}"
        )
    try:
        _write(export, Checksums(export, readable), session)
    except icechunk.IcechunkError as error:
        raise ExportError(f"cannot export to Icechunk: {_cause(error)}. Discard the session's changes.") from error


def to_repository(readable: ReadContext, url: str, storage: Storage, *, chunks: ExportChunks = "auto") -> str:
    """Commit to the main branch of a local or S3 repository, which is made if need be. Return the snapshot's id.

    If the branch's last commit was this very export, none is made.
    """
    icechunk = import_icechunk()
    export = plan_export(readable, chunks, 3, in_icechunk=True)
    missing_containers(export, icechunk.RepositoryConfig.default())  # refuses before anything is made
    checksums = Checksums(export, readable)
    try:
        repository = icechunk.Repository.open_or_create(repository_storage(url, storage))
        config = repository.config
        if missing := missing_containers(export, config):
            for prefix in missing:
                store = container_store(prefix, readable.storage)
                config.set_virtual_chunk_container(icechunk.VirtualChunkContainer(prefix, store))
            repository = repository.reopen(config=config)
            repository.save_config()
        snapshot = _commit(export, checksums, repository)
        if readable.tell and (prefixes := containers_for(export, config)):
            readable.tell(f"Readers must authorize {listed(prefixes)}.")
        return snapshot
    except UsageError:
        raise
    except (icechunk.IcechunkError, icechunk.ConflictError, OSError, ValueError) as error:
        raise ExportError(
            f"cannot write the Icechunk repository {url}: {_cause(error)}. Check storage_options, and that it is a "
            "repository, or a new or empty folder."
        ) from error


def _commit(export: Export, checksums: Checksums, repository: Any) -> str:
    session = repository.writable_session("main")
    last = repository.lookup_snapshot(session.snapshot_id)
    digest = _digest(export, checksums)
    if last.metadata.get(_DIGEST) == digest:
        return str(last.id)
    # Release 0.1 did not mark its nodes. But where it alone has made commits, they can be nobody else's.
    commits = (commit for commit in repository.ancestry(snapshot_id=last.id) if commit.parent_id is not None)
    is_all_ours = _DIGEST not in last.metadata and all(_OWN_MESSAGE.fullmatch(commit.message) for commit in commits)
    _write(export, checksums, session, is_all_ours=is_all_ours)
    return str(session.commit(f"Export {len(export.plans)} arrays from virtualref", metadata={_DIGEST: digest}))


def _digest(export: Export, checksums: Checksums) -> str:
    """Hash all that an export writes, in whichever order its files came."""
    hashes = [_hash(key.encode(), metadata.encode(document)) for key, document in export.documents()]
    for path, plan in export.plans.items():
        for chunks in plan.chunks(None):
            if isinstance(chunks, Inlined):
                contents = [chunks.data]
            else:
                file = json.dumps([location_of(chunks.url), checksums.of(chunks)], default=str)
                contents = [file.encode(), chunks.offset.tobytes(), chunks.nbytes.tobytes()]
            hashes.append(_hash(path.encode(), chunks.cells.tobytes(), *contents))
    return _hash(*sorted(hashes)).hex()


def _hash(*fields: bytes) -> bytes:
    digest = hashlib.sha256()
    for field in fields:
        digest.update(len(field).to_bytes(8) + field)
    return digest.digest()


def _cause(error: Exception) -> str:
    return explain(error).strip().splitlines()[0]


def _write(export: Export, checksums: Checksums, session: Any, *, is_all_ours: bool = False) -> None:
    documents = {key: _accepted(key, document) for key, document in export.documents()}

    async def write() -> None:
        store = session.store
        await _clear(store, "", export, is_all_ours)
        for key, document in documents.items():
            await store.set(key, Buffer.from_bytes(metadata.encode(document)))
        for path, plan in export.plans.items():
            await _write_chunks(store, path, plan, checksums)

    with ThreadPoolExecutor(1) as pool:  # the caller's thread may have a running loop, as in a notebook
        pool.submit(asyncio.run, write()).result()


async def _clear(store: Any, path: str, export: Export, is_all_ours: bool) -> bool:
    """Delete the arrays that are to be written, and the nodes that left the dataset. Says whether `path` is gone."""
    data = await store.get(join_path(path, "zarr.json"), default_buffer_prototype())
    if data is None:
        return True
    node = json.loads(data.to_bytes())
    is_array = node["node_type"] == "array"
    has_left = (is_all_ours or _MARK in node) and path not in export.groups
    if not is_array:
        children = [name async for name in store.list_dir(path) if name != "zarr.json"]
        has_left &= all([await _clear(store, join_path(path, name), export, is_all_ours) for name in children])
    if is_gone := has_left or path in export.plans or (is_array and path in export.groups):
        await store.delete_dir(path)
    return is_gone


async def _write_chunks(store: Any, path: str, plan: ArrayPlan, checksums: Checksums) -> None:
    spec = import_icechunk().VirtualChunkSpec
    batch = []
    for some in plan.chunks(None):
        if isinstance(some, Inlined):
            for key in V3_KEYS.keys(path, some.cells):
                await store.set(key, Buffer.from_bytes(some.data))
            continue
        location = location_of(some.url)
        checksum = checksums.of(some)
        rows = zip(some.cells.tolist(), some.offset.tolist(), some.nbytes.tolist(), strict=True)
        batch += [spec(cell, location, offset, nbytes, **checksum) for cell, offset, nbytes in rows]
        if len(batch) >= _CHUNKS_AT_ONCE:
            await store.set_virtual_refs_async(f"/{path}", batch, validate_containers=False)
            batch = []
    if batch:
        await store.set_virtual_refs_async(f"/{path}", batch, validate_containers=False)


def _accepted(key: str, document: metadata.Document) -> metadata.Document:
    """Icechunk parses strict JSON, and takes only lists for the axes of a rectilinear grid."""
    attributes = dict(document["attributes"])
    if "missing_value" in attributes:
        values = [value for value in np.ravel(np.array(attributes["missing_value"], object)) if value == value]
        if math.inf in values or -math.inf in values:
            raise ExportError(
                f"cannot export {key.rpartition('/')[0]!r} to Icechunk: it cannot hold an infinite missing_value. "
                "Use to_json, to_store or materialize."
            )
        if not values:  # NaN is missing without being declared so
            del attributes["missing_value"]
    document = {**document, "attributes": json.loads(json.dumps(attributes), parse_constant=str)}
    document[_MARK] = {"must_understand": False}
    if axes := document.get("chunk_grid", {}).get("configuration", {}).get("chunk_shapes"):
        for axis, (chunk, length) in enumerate(zip(axes, document["shape"], strict=True)):
            axes[axis] = [[chunk, -(-length // chunk)]] if isinstance(chunk, int) else chunk
    return document
