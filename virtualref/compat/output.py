"""What Kerchunk's classes do to references once they are made."""

import base64
from collections import defaultdict
from collections.abc import Mapping, MutableMapping
from typing import Any

import ujson

from virtualref.errors import ReadError, UsageError, explain
from virtualref.kerchunk.documents import inline_bytes
from virtualref.storage import Storage

Refs = dict[str, Any]
_METADATA = (".zarray", ".zattrs", ".zgroup", "zarr.json")


def inlined(refs: Refs, threshold: int | None, storage: Storage) -> Refs:
    """With the data itself in place of each byte range of fewer than `threshold` bytes."""
    keys: dict[str, list[str]] = defaultdict(list)
    for key, value in refs.items() if threshold and threshold > 0 else ():
        if isinstance(value, list) and value[2] < threshold:
            keys[value[0]].append(key)

    def read(url: str) -> list[Any]:
        return storage.read_ranges(url, [(refs[key][1], refs[key][1] + refs[key][2]) for key in keys[url]])[0]

    result = dict(refs)
    for url, chunks in storage.each(read, keys).items():
        if isinstance(chunks, OSError) or [len(chunk) for chunk in chunks] != [refs[key][2] for key in keys[url]]:
            cause = explain(chunks) if isinstance(chunks, OSError) else "it is truncated"
            raise ReadError(
                f"cannot inline chunks of {url}: {cause}. Check remote_options, or pass inline_threshold=0."
            )
        result.update(zip(keys[url], map(_as_json, chunks), strict=True))
    return result


def as_json(refs: Mapping[str, Any]) -> Refs:
    """References that a user's function may have put bytes or dicts in, as JSON data."""
    result = {key: ujson.dumps(value) if isinstance(value, Mapping) else value for key, value in refs.items()}
    for key, value in result.items():
        if not isinstance(value, str | list | tuple):
            result[key] = inline_bytes(value).decode() if key.endswith(_METADATA) else _as_json(inline_bytes(value))
    return result


def _as_json(data: Any) -> str:
    return "base64:" + base64.b64encode(data).decode()


def is_parquet(references: object) -> bool:
    """Whether it is fsspec's LazyReferenceMapper."""
    return isinstance(references, Mapping) and hasattr(references, "flush") and hasattr(references, "root")


def deliver(document: Refs, out: MutableMapping[str, Any] | None) -> Any:
    """Fill `out`, and give what `translate` returns."""
    refs = document["refs"]
    if out is None or isinstance(out, dict):
        if out is not None:
            out.update(refs)
        return document
    if is_parquet(out) and "zarr.json" in refs:
        raise UsageError("these files need a rectilinear grid, which parquet references cannot hold. Leave out `out`.")
    for key in sorted(refs, key=lambda key: not key.endswith(_METADATA)):  # a lazy mapper needs the metadata first
        out[key] = refs[key] if isinstance(refs[key], list | tuple) else inline_bytes(refs[key])
    if hasattr(out, "flush"):
        out.flush()
    return out
