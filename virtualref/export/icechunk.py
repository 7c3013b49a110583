"""References as the virtual chunks of an Icechunk repository."""

import asyncio
import json
import math
import re
from collections.abc import Iterable, Mapping
from concurrent.futures import ThreadPoolExecutor
from datetime import UTC, datetime
from types import ModuleType
from typing import Any
from urllib.parse import quote

import numpy as np
from zarr.buffer.cpu import Buffer

from virtualref.errors import ExportError, UsageError, explain
from virtualref.export import metadata
from virtualref.export.choice import Export, plan_export
from virtualref.export.freshness import check_fresh
from virtualref.export.kerchunk import chunk_keys
from virtualref.export.plan import Inlined, Plan
from virtualref.export.view import ExportChunks, View
from virtualref.model.source import Source, Stamp
from virtualref.storage import Storage, urls

_STORES = {"file": "local_filesystem_store", "s3": "s3_store", "gs": "gcs_store", "http": "http_store"}
_STORES["https"] = _STORES["http"]
_CHUNKS_AT_ONCE = 50_000


def to_icechunk(view: View, session: Any, *, chunks: ExportChunks = "auto") -> None:
    """Arrays of the same paths are replaced, and others stay. Nothing is written unless all can be."""
    icechunk = _icechunk()
    if not isinstance(session, icechunk.Session | icechunk.session.ForkSession):
        raise UsageError(f"expected an Icechunk session, not {type(session).__name__}")
    if session.read_only:
        raise UsageError('the Icechunk session is read-only. Pass one from repository.writable_session("main").')
    export = plan_export(view, chunks, 3)
    if missing := _missing_containers(export, session.config):
        calls = "".join(f"\n    {_container_call(prefix)}" for prefix in missing)
        raise ExportError(
            f"cannot export to Icechunk: the repository has no virtual chunk container for {', '.join(missing)}. "
            f"Add to its configuration, and open it again with that:{calls}"
        )
    _write(export, check_fresh(export, view.storage), session)


def to_repository(view: View, url: str, storage: Storage, *, chunks: ExportChunks = "auto") -> str:
    """Commit to the main branch of a local or S3 repository, which is made if need be. Gives the snapshot's id."""
    icechunk = _icechunk()
    export = plan_export(view, chunks, 3)
    _missing_containers(export, icechunk.RepositoryConfig.default())  # refuses before anything is made
    stamps = check_fresh(export, view.storage)
    try:
        repository = icechunk.Repository.open_or_create(_repository_storage(url, storage))
        config = repository.config
        if missing := _missing_containers(export, config):
            for prefix in missing:
                config.set_virtual_chunk_container(icechunk.VirtualChunkContainer(prefix, _store(prefix, view.storage)))
            repository = repository.reopen(config=config)
            repository.save_config()
        session = repository.writable_session("main")
        _write(export, stamps, session)
        return str(session.commit(f"Export {len(export.plans)} arrays from virtualref"))
    except (icechunk.IcechunkError, icechunk.ConflictError, OSError) as error:
        raise ExportError(
            f"cannot write the Icechunk repository {url}: {explain(error).splitlines()[0].strip()}. "
            "Give a repository, or a new or empty folder."
        ) from error


def _icechunk() -> ModuleType:
    try:
        import icechunk
    except ImportError as error:
        raise ExportError(
            "exporting to Icechunk needs Python 3.12 or later, and virtualref installed with its [icechunk] extra"
        ) from error
    return icechunk


def _write(export: Export, stamps: Mapping[Source, Stamp], session: Any) -> None:
    documents = {key: _accepted(key, document) for key, document in export.documents()}

    async def write() -> None:
        store = session.store
        for path in export.plans:
            await store.delete_dir(path)
        for key, document in documents.items():
            await store.set(key, Buffer.from_bytes(metadata.encode(document)))
        for path, plan in export.plans.items():
            await _write_chunks(store, path, plan, stamps)

    with ThreadPoolExecutor(1) as pool:  # the caller's thread may have a running loop, as in a notebook
        pool.submit(asyncio.run, write()).result()


async def _write_chunks(store: Any, path: str, plan: Plan, stamps: Mapping[Source, Stamp]) -> None:
    spec, batch = _icechunk().VirtualChunkSpec, []
    for some in plan.chunks(None):
        if isinstance(some, Inlined):
            for key in chunk_keys(path, some.cells, 3):
                await store.set(key, Buffer.from_bytes(some.data))
            continue
        url, stamp = some.source.url, stamps.get(some.source, some.source.stamp)
        location, checksum = _location(url), _checksum(url, stamp)
        rows = zip(some.cells.tolist(), some.offset.tolist(), some.nbytes.tolist(), strict=True)
        batch += [spec(cell, location, offset, nbytes, **checksum) for cell, offset, nbytes in rows]
        if len(batch) >= _CHUNKS_AT_ONCE:
            await store.set_virtual_refs_async(f"/{path}", batch, validate_containers=False)
            batch = []
    if batch:
        await store.set_virtual_refs_async(f"/{path}", batch, validate_containers=False)


def _checksum(url: str, stamp: Stamp) -> dict[str, Any]:
    """Icechunk keeps whole seconds and refuses a file modified after them, so a time is rounded up."""
    if not stamp.token:
        return {}
    if urls.is_local(url):
        seconds = -(-int(stamp.token) // 10**9)
    elif re.fullmatch(r"\d+\.\d+", stamp.token):  # from a server that gives no ETag
        seconds = math.ceil(float(stamp.token))
    else:
        return {"etag_checksum": stamp.token}
    return {"last_updated_at_checksum": datetime.fromtimestamp(seconds, UTC)}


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
    if axes := document.get("chunk_grid", {}).get("configuration", {}).get("chunk_shapes"):
        for axis, (chunk, length) in enumerate(zip(axes, document["shape"], strict=True)):
            axes[axis] = [[chunk, -(-length // chunk)]] if isinstance(chunk, int) else chunk
    return document


def _location(url: str) -> str:
    """A location is a URL in the strict sense, whose path is percent-encoded."""
    if urls.is_local(url):
        return f"file://{quote(url)}"
    if urls.is_chained(url) or urls.protocol(url) not in _STORES or (urls.is_http(url) and "?" in url):
        raise ExportError(
            f"cannot export to Icechunk: it cannot refer to {url}, only to plain paths on {', '.join(_STORES)}. "
            "Use to_json or to_store, or copy the data with materialize."
        )
    origin = urls.origin(url)
    return url if urls.is_http(url) else origin + quote(url.removeprefix(origin))


def _missing_containers(export: Export, config: Any) -> list[str]:
    """The prefixes to add: for each disk, bucket or host, the deepest folder that holds all its files."""
    known = tuple(config.virtual_chunk_containers or ())
    folders: dict[str, set[str]] = {}
    for location in {_location(source.url) for plan in export.plans.values() for source in plan.sources}:
        if not location.startswith(known):
            top = "/".join(location.split("/")[: 4 if location.startswith("file:") else 3])
            folders.setdefault(top, set()).add(location.rpartition("/")[0])
    return sorted(map(_common_folder, folders.values()))


def _common_folder(folders: Iterable[str]) -> str:
    shared = []
    for parts in zip(*(folder.split("/") for folder in folders), strict=False):
        if len(set(parts)) > 1:
            break
        shared.append(parts[0])
    return "/".join(shared) + "/"


def _container_call(prefix: str) -> str:
    argument = repr(prefix.removeprefix("file://")) if urls.is_local(prefix) else ""
    store = f"icechunk.{_STORES[urls.protocol(prefix)]}({argument})"
    return f"config.set_virtual_chunk_container(icechunk.VirtualChunkContainer({prefix!r}, {store}))"


def _store(prefix: str, storage: Storage) -> Any:
    """How a container reaches its files. It holds no credentials: each reader gives its own."""
    make = getattr(_icechunk(), _STORES[urls.protocol(prefix)])
    if urls.protocol(prefix) == "s3":
        server = _s3_server(storage)
        return make(**server, s3_compatible=server["endpoint_url"] is not None)
    return make(prefix.removeprefix("file://")) if urls.is_local(prefix) else make()


def _repository_storage(url: str, storage: Storage) -> Any:
    icechunk, options = _icechunk(), storage.options
    if urls.is_local(url):
        return icechunk.local_filesystem_storage(url)
    if urls.protocol(url) != "s3" or urls.is_chained(url):
        raise UsageError(f"{url} is neither local nor on S3. Open the repository yourself, and pass a session.")
    bucket, _, prefix = url.removeprefix("s3://").partition("/")
    keys = {"access_key_id": "key", "secret_access_key": "secret", "session_token": "token"}
    credentials = {name: options[option] for name, option in keys.items() if options.get(option)}
    if not credentials and not options.get("anon"):
        credentials = {"from_env": True}
    return icechunk.s3_storage(bucket=bucket, prefix=prefix or None, **_s3_server(storage), **credentials)


def _s3_server(storage: Storage) -> dict[str, Any]:
    """s3fs's options in Icechunk's words."""
    client = storage.options.get("client_kwargs") or {}
    endpoint = storage.options.get("endpoint_url") or client.get("endpoint_url")
    return {
        "region": client.get("region_name") or ("us-east-1" if endpoint else None),
        "endpoint_url": endpoint,
        "allow_http": str(endpoint).startswith("http://"),
        "force_path_style": endpoint is not None,
        "anonymous": bool(storage.options.get("anon")),
    }
