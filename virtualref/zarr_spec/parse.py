"""The metadata documents of Zarr arrays and groups, as xarray's zarr engine shows them. Pure functions; no I/O.

Parsers raise ValueError for a malformed document, and Unsupported for an array that cannot be represented.
"""

import math
import struct
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from virtualref.errors import Unsupported, explain
from virtualref.model.layout import Layout
from virtualref.model.stored import MAX_RANK
from virtualref.model.values import TEXT
from virtualref.zarr_spec.codecs import Codecs, Document, parse_filter, parse_v3_codecs
from virtualref.zarr_spec.dtypes import named, parse_fill, parse_fill_attribute, parse_v2_dtype, parse_v3_dtype
from virtualref.zarr_spec.keys import V2_KEYS, V3_KEYS, ChunkKeys

DIMENSIONS = "_ARRAY_DIMENSIONS"
MAX_CHUNK_BYTES = 4 << 30  # of a chunk that must be decoded whole
OBJECT_CODECS = {"vlen-utf8": TEXT, "json2": TEXT, "vlen-bytes": np.dtype(object)}
_V3_FIELDS = {"zarr_format", "node_type", "shape", "data_type", "chunk_grid", "chunk_key_encoding", "fill_value"}
_V3_FIELDS |= {"codecs", "attributes", "storage_transformers", "dimension_names"}


class Sharding(NamedTuple):
    """Each object holds several chunks, and an index of (offset, length) pairs."""

    counts: tuple[int, ...]  # chunks along each axis of a shard
    index_layout: Layout  # its only filter may be crc32c
    index_at_end: bool


@dataclass(frozen=True, slots=True, eq=False)
class ArrayMetadata:
    dims: tuple[str | None, ...]  # None for an axis without a name
    shape: tuple[int, ...]
    attrs: dict[str, Any]
    layout: Layout  # of the inner chunks, if sharded. With an object dtype, see `objects.decode_objects`
    keys: ChunkKeys
    fill: Any  # what unwritten space reads as
    sharding: Sharding | None = None


@contextmanager
def _parsing() -> Iterator[None]:
    """JSON of the wrong structure fails in many ways."""
    try:
        yield
    except KeyError as error:
        raise ValueError(f"{error} is missing or unknown") from error
    except (TypeError, AttributeError, IndexError, OverflowError, RecursionError, struct.error) as error:
        raise ValueError(f"a field is invalid ({explain(error)})") from error


def group_attrs(attributes: Document | None) -> dict[str, Any]:
    """Without NCZarr's bookkeeping."""
    with _parsing():
        return {name: value for name, value in (attributes or {}).items() if not name.lower().startswith("_nc")}


def parse_v2_array(document: Document, attributes: Document | None = None) -> ArrayMetadata:
    """`.zarray` and `.zattrs`."""
    with _parsing():
        if document["zarr_format"] != 2:
            raise ValueError(f"zarr_format is {document['zarr_format']!r}, not 2")
        shape = _parse_shape(document["shape"])
        attrs = group_attrs(attributes)
        configs = tuple(
            one for one in (*(document.get("filters") or ()), document.get("compressor")) if one is not None
        )
        filters = tuple(map(parse_filter, configs))
        is_object = document["dtype"] in ("|O", "O", "object")
        dtype = OBJECT_CODECS.get(str(filters[0].id)) if is_object and filters else None
        if is_object and dtype is None:
            raise Unsupported("it holds Python objects other than strings")
        dtype = parse_v2_dtype(document["dtype"]) if dtype is None else dtype
        fortran = {"C": False, "F": True}[document.get("order", "C")] and len(shape) > 1
        parsed = Codecs(dtype, configs, tuple(reversed(range(len(shape)))) if fortran else None)
        fill = parse_fill(document.get("fill_value"), dtype)
        if document.get("fill_value") is not None:
            attrs["_FillValue"] = fill
        dims = _parse_dims(attrs.pop(DIMENSIONS) if DIMENSIONS in attrs else _nczarr_dims(document), shape)
        layout = _layout(_parse_chunks(document["chunks"], shape), parsed, fill)
        return ArrayMetadata(dims, shape, attrs, layout, _chunk_keys("", document.get("dimension_separator")), fill)


def parse_v3_array(document: Document) -> ArrayMetadata:
    """The `zarr.json` of an array."""
    with _parsing():
        _check_v3_features(document)
        shape = _parse_shape(document["shape"])
        dtype = parse_v3_dtype(document["data_type"])
        grid, settings = named(document["chunk_grid"])
        if grid != "regular":
            raise Unsupported(f"its chunk grid is {grid}, not regular")
        chunks = _parse_chunks(settings["chunk_shape"], shape)
        codecs = document["codecs"]
        sharding = None
        if "sharding_indexed" in (names := [named(codec)[0] for codec in codecs]):
            if len(names) > 1:
                raise Unsupported(f"it applies codecs to whole shards ({names})")
            chunks, codecs, sharding = _parse_sharding(named(codecs[0])[1], chunks)
        parsed = parse_v3_codecs(codecs, dtype, len(shape))
        if dtype.hasobject and not (parsed.filters and parsed.filters[0].id in OBJECT_CODECS):
            raise Unsupported(f"its strings are not written by one of {list(OBJECT_CODECS)}")
        fill = parse_fill(document["fill_value"], dtype)
        attrs = dict(document.get("attributes") or {})
        if "_FillValue" in attrs:
            attrs["_FillValue"] = parse_fill_attribute(attrs["_FillValue"], dtype)
        encoding, settings = named(document["chunk_key_encoding"])
        if encoding not in ("default", "v2"):
            raise Unsupported(f"its chunk key encoding {encoding} is unknown")
        prefix, separator = V3_KEYS if encoding == "default" else V2_KEYS
        keys = _chunk_keys(prefix, settings.get("separator", separator))
        dims = _parse_dims(document.get("dimension_names"), shape)
        return ArrayMetadata(dims, shape, attrs, _layout(chunks, parsed, fill), keys, fill, sharding)


def _check_v3_features(document: Document) -> None:
    if document["zarr_format"] != 3:
        raise ValueError(f"zarr_format is {document['zarr_format']!r}, not 3")
    if document.get("storage_transformers"):
        raise Unsupported("it has storage transformers")
    for name in sorted(document.keys() - _V3_FIELDS):
        if not (isinstance(document[name], Mapping) and document[name].get("must_understand") is False):
            raise Unsupported(f"its metadata has the unknown field {name!r}")


def _parse_sharding(settings: Document, shard: tuple[int, ...]) -> tuple[tuple[int, ...], Sequence[Any], Sharding]:
    """The inner chunk shape, the inner codecs, and how to find the inner chunks."""
    chunks = _parse_chunks(settings["chunk_shape"], shard)
    if any(outer % inner for outer, inner in zip(shard, chunks, strict=True)):
        raise ValueError(f"chunks of {chunks} do not divide shards of {shard}")
    if any(named(codec)[0] == "sharding_indexed" for codec in settings["codecs"]):
        raise Unsupported("it has shards within shards")
    counts = tuple(outer // inner for outer, inner in zip(shard, chunks, strict=True))
    index = parse_v3_codecs(settings["index_codecs"], np.dtype(np.uint64), len(shard) + 1)
    if index.order or [step.id for step in index.filters] not in ([], ["crc32c"]):
        raise Unsupported("its shard index has codecs other than bytes and crc32c")
    at_end = {"start": False, "end": True}[settings.get("index_location", "end")]
    return chunks, settings["codecs"], Sharding(counts, Layout((*counts, 2), index.dtype, index.filters), at_end)


def _parse_shape(lengths: Any) -> tuple[int, ...]:
    if not isinstance(lengths, list | tuple) or not all(type(n) is int and n >= 0 for n in lengths):
        raise ValueError(f"{lengths!r:.80} is not a shape")
    if len(lengths) > MAX_RANK:
        raise Unsupported(f"it has {len(lengths)} dimensions, and the limit is {MAX_RANK}")
    if math.prod(filter(None, lengths)) >= 1 << 58:
        raise Unsupported(f"its shape {lengths} has 2**58 elements or more")
    return tuple(lengths)


def _parse_chunks(lengths: Any, shape: tuple[int, ...]) -> tuple[int, ...]:
    chunks = _parse_shape(lengths)
    if len(chunks) != len(shape) or any(length and not chunk for length, chunk in zip(shape, chunks, strict=True)):
        raise ValueError(f"chunks of {chunks} do not fit a shape of {shape}")
    return tuple(max(chunk, 1) for chunk in chunks)


def _nczarr_dims(document: Document) -> list[str] | None:
    paths = document.get("_NCZARR_ARRAY", {}).get("dimrefs")
    return None if paths is None else [path.rpartition("/")[2] for path in paths]


def _parse_dims(names: Any, shape: tuple[int, ...]) -> tuple[str | None, ...]:
    if names is None:
        return (None,) * len(shape)
    names = [names] if isinstance(names, str) else names
    if len(names) != len(shape) or not all(name is None or isinstance(name, str) for name in names):
        raise Unsupported(f"its dimension names {names!r:.80} do not fit its shape {shape}")
    return tuple(name or None for name in names)


def _chunk_keys(prefix: str, separator: str | None) -> ChunkKeys:
    if separator not in (None, ".", "/"):
        raise ValueError(f"{separator!r} is not a key separator")
    return ChunkKeys(prefix, separator or ".")


def _layout(chunks: tuple[int, ...], codecs: Codecs, fill: Any) -> Layout:
    dtype = codecs.dtype
    filters = codecs.filters
    order = codecs.order
    element = b"" if dtype.hasobject else np.array(fill, dtype).tobytes()
    layout = Layout(chunks, dtype, filters, element if any(element) else b"", order=order)
    if layout.chunk_nbytes > (MAX_CHUNK_BYTES if filters else 1 << 62):
        raise Unsupported(f"a chunk of {chunks} has {layout.chunk_nbytes} bytes, and the limit is {MAX_CHUNK_BYTES}")
    return layout
