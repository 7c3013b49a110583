"""The last steps of `translate`: inlining small chunks, and handing the references over as Kerchunk does."""

import base64
from collections import defaultdict
from collections.abc import Mapping, MutableMapping
from typing import Any

import ujson

from virtualref.errors import ReadError, Remedy, UsageError, Wording, code_of, explain, remedies_of
from virtualref.kerchunk.documents import inline_bytes
from virtualref.storage import Storage
from virtualref.storage.transport import Buffer

Refs = dict[str, Any]
_METADATA = (".zarray", ".zattrs", ".zgroup", "zarr.json")


def inline_small_chunks(refs: Refs, threshold: int | None, storage: Storage) -> Refs:
    """Return a copy of the given references in which each byte range of fewer than `threshold` bytes is its data."""
    keys_by_url: dict[str, list[str]] = defaultdict(list)
    if threshold and threshold > 0:
        for key, value in refs.items():
            if isinstance(value, list) and value[2] < threshold:
                keys_by_url[value[0]].append(key)

    def read(url: str) -> list[Buffer]:
        """Read the small chunks of one file."""
        references = (refs[key] for key in keys_by_url[url])
        chunks, _ = storage.read_ranges(url, [(offset, offset + length) for _, offset, length in references])
        return chunks

    result = dict(refs)
    for url, chunks in storage.each(read, keys_by_url).items():
        if isinstance(chunks, OSError):
            raise _inlining_error(url, chunks)
        if [len(chunk) for chunk in chunks] != [refs[key][2] for key in keys_by_url[url]]:
            raise _inlining_error(url, ValueError("it is truncated"))
        result.update(zip(keys_by_url[url], map(_as_base64, chunks), strict=True))
    return result


def _inlining_error(url: str, error: Exception) -> ReadError:
    """Make the error for a file whose small chunks cannot be read."""
    return ReadError(
        Wording(f"cannot inline chunks of {url}: ", explain(error), "."),
        code=code_of(error, "read-failed"),
        facts={"url": url},
        remedies=[*remedies_of(error), Remedy("Check remote_options, or pass inline_threshold=0.")],
    )


def as_json(refs: Mapping[str, Any]) -> Refs:
    """Convert references to JSON data. A user's function may have put bytes or dicts in them."""
    result = dict(refs)
    for key, value in refs.items():
        if isinstance(value, Mapping):
            result[key] = ujson.dumps(value)
        elif not isinstance(value, str | list | tuple):
            data = inline_bytes(value)
            result[key] = data.decode() if key.endswith(_METADATA) else _as_base64(data)
    return result


def _as_base64(data: Buffer) -> str:
    """Format bytes as an inline reference."""
    return "base64:" + base64.b64encode(data).decode()


def is_parquet(references: object) -> bool:
    """Return whether some references are fsspec's LazyReferenceMapper, which keeps them in parquet files."""
    return isinstance(references, Mapping) and hasattr(references, "flush") and hasattr(references, "root")


def deliver(document: Refs, out: MutableMapping[str, Any] | None) -> Any:
    """Copy the references into `out`, and return what Kerchunk would: the document, or `out` unless it is a dict."""
    refs = document["refs"]
    if out is None:
        return document
    if isinstance(out, dict):
        out.update(refs)
        return document
    if is_parquet(out) and "zarr.json" in refs:
        raise UsageError(
            "these files need a rectilinear grid, which parquet references cannot hold.",
            facts={"option": "out"},
            remedies=[Remedy("Leave out the argument `out`.")],
        )
    for key in sorted(refs, key=lambda key: not key.endswith(_METADATA)):  # a lazy mapper needs the metadata first
        out[key] = refs[key] if isinstance(refs[key], list | tuple) else inline_bytes(refs[key])
    if hasattr(out, "flush"):
        out.flush()
    return out
