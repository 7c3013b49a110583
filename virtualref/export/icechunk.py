"""References as the virtual chunks of an Icechunk repository."""

import asyncio
import json
import math
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import numpy as np
from zarr.buffer import default_buffer_prototype
from zarr.buffer.cpu import Buffer

from virtualref.errors import ExportError, UsageError, explain
from virtualref.export.icechunk_places import (
    Checksums,
    container_call,
    container_store,
    import_icechunk,
    location_of,
    missing_containers,
    repository_storage,
)
from virtualref.export.manifest.choice import Export, plan_export
from virtualref.export.manifest.plan import Inlined, Plan
from virtualref.model.stored import join_path
from virtualref.storage import Storage
from virtualref.views.readable import ExportChunks, Readable
from virtualref.zarr_spec import metadata
from virtualref.zarr_spec.keys import V3_KEYS

_CHUNKS_AT_ONCE = 50_000
_MARK = "virtualref"  # a field in the metadata of each node that an export wrote. Zarr lets readers pass over it


def to_icechunk(readable: Readable, session: Any, *, chunks: ExportChunks = "auto") -> None:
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


def to_repository(readable: Readable, url: str, storage: Storage, *, chunks: ExportChunks = "auto") -> str:
    """Commit to the main branch of a local or S3 repository, which is made if need be. Gives the snapshot's id."""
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
        session = repository.writable_session("main")
        _write(export, checksums, session)
        return str(session.commit(f"Export {len(export.plans)} arrays from virtualref"))
    except UsageError:
        raise
    except (icechunk.IcechunkError, icechunk.ConflictError, OSError, ValueError) as error:
        raise ExportError(
            f"cannot write the Icechunk repository {url}: {_cause(error)}. Check storage_options, and that it is a "
            "repository, or a new or empty folder."
        ) from error


def _cause(error: Exception) -> str:
    return explain(error).strip().splitlines()[0]


def _write(export: Export, checksums: Checksums, session: Any) -> None:
    documents = {key: _accepted(key, document) for key, document in export.documents()}

    async def write() -> None:
        store = session.store
        await _clear(store, "", export)
        for key, document in documents.items():
            await store.set(key, Buffer.from_bytes(metadata.encode(document)))
        for path, plan in export.plans.items():
            await _write_chunks(store, path, plan, checksums)

    with ThreadPoolExecutor(1) as pool:  # the caller's thread may have a running loop, as in a notebook
        pool.submit(asyncio.run, write()).result()


async def _clear(store: Any, path: str, export: Export) -> bool:
    """Delete the arrays that are to be written, and the nodes that left the dataset. Says whether `path` is gone."""
    data = await store.get(join_path(path, "zarr.json"), default_buffer_prototype())
    if data is None:
        return True
    node = json.loads(data.to_bytes())
    is_array, has_left = node["node_type"] == "array", _MARK in node and path not in export.groups
    if not is_array:
        children = [name async for name in store.list_dir(path) if name != "zarr.json"]
        has_left &= all([await _clear(store, join_path(path, name), export) for name in children])
    if is_gone := has_left or path in export.plans or (is_array and path in export.groups):
        await store.delete_dir(path)
    return is_gone


async def _write_chunks(store: Any, path: str, plan: Plan, checksums: Checksums) -> None:
    spec, batch = import_icechunk().VirtualChunkSpec, []
    for some in plan.chunks(None):
        if isinstance(some, Inlined):
            for key in V3_KEYS.keys(path, some.cells):
                await store.set(key, Buffer.from_bytes(some.data))
            continue
        location, checksum = location_of(some.url), checksums.of(some)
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
