"""Reading the metadata documents of Zarr arrays and groups, as xarray's zarr engine reads them.

The parsers raise ValueError for a malformed document, and Unsupported for an array that cannot be represented.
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
_V3_FIELDS = {
    "zarr_format",
    "node_type",
    "shape",
    "data_type",
    "chunk_grid",
    "chunk_key_encoding",
    "fill_value",
    "codecs",
    "attributes",
    "storage_transformers",
    "dimension_names",
}


class Sharding(NamedTuple):
    """How a sharded array is stored. Each shard is an object with several chunks, and an index of their byte ranges.

    Attributes
    ----------
    counts
        The number of chunks along each axis of a shard.
    index_layout
        The layout of the index, which has an offset and a length for each chunk. Its only filter may be crc32c.
    index_at_end
        Whether the index lies at the end of a shard, and not at its start.
    """

    counts: tuple[int, ...]
    index_layout: Layout
    index_at_end: bool


@dataclass(frozen=True, slots=True, eq=False)
class ArrayMetadata:
    """What the metadata of a Zarr array says, in either version of the format.

    Attributes
    ----------
    dims, shape
        The name and the length of each dimension. The name is None for an axis that has none.
    attrs
        The attributes, as xarray shows them before decoding.
    layout
        How the chunks are encoded. In a sharded array, these are the chunks within the shards. If the type is an object
        type, `formats/zarr/objects.py` decodes them.
    keys
        How the chunks, or the shards, are named.
    fill
        What unwritten space reads as.
    sharding
        How the shards are stored, or None if the array has none.
    """

    dims: tuple[str | None, ...]
    shape: tuple[int, ...]
    attrs: dict[str, Any]
    layout: Layout
    keys: ChunkKeys
    fill: Any
    sharding: Sharding | None = None


@contextmanager
def _parsing() -> Iterator[None]:
    """Turn the many exceptions that JSON of the wrong structure can cause into ValueError."""
    try:
        yield
    except KeyError as error:
        raise ValueError(f"{error} is missing or unknown") from error
    except (TypeError, AttributeError, IndexError, OverflowError, RecursionError, struct.error) as error:
        raise ValueError(f"a field is invalid ({explain(error)})") from error


def group_attrs(attributes: Document | None) -> dict[str, Any]:
    """Return the attributes of a group or an array, without those that NCZarr keeps for itself."""
    with _parsing():
        return {name: value for name, value in (attributes or {}).items() if not name.lower().startswith("_nc")}


def parse_v2_array(document: Document, attributes: Document | None = None) -> ArrayMetadata:
    """Read the metadata of a Zarr v2 array from its `.zarray` and `.zattrs` documents."""
    with _parsing():
        if document["zarr_format"] != 2:
            raise ValueError(f"zarr_format is {document['zarr_format']!r}, not 2")
        shape = _parse_shape(document["shape"])
        attrs = group_attrs(attributes)
        codecs = _parse_v2_codecs(document, len(shape))
        fill = parse_fill(document.get("fill_value"), codecs.dtype)
        if document.get("fill_value") is not None:
            attrs["_FillValue"] = fill
        dimension_names = attrs.pop(DIMENSIONS) if DIMENSIONS in attrs else _nczarr_dims(document)
        return ArrayMetadata(
            dims=_parse_dims(dimension_names, shape),
            shape=shape,
            attrs=attrs,
            layout=_make_layout(_parse_chunks(document["chunks"], shape), codecs, fill),
            keys=_parse_chunk_keys("", document.get("dimension_separator")),
            fill=fill,
        )


def _parse_v2_codecs(document: Document, rank: int) -> Codecs:
    """Read the type, the filters, the compressor and the order from the `.zarray` of an array with `rank` axes."""
    listed = [*(document.get("filters") or ()), document.get("compressor")]
    configs = tuple(config for config in listed if config is not None)
    filters = tuple(map(parse_filter, configs))
    if document["dtype"] not in ("|O", "O", "object"):
        dtype = parse_v2_dtype(document["dtype"])
    elif filters and filters[0].id in OBJECT_CODECS:
        dtype = OBJECT_CODECS[str(filters[0].id)]
    else:
        raise Unsupported("it holds Python objects other than strings")
    is_fortran_order = {"C": False, "F": True}[document.get("order", "C")]
    order = tuple(reversed(range(rank))) if is_fortran_order and rank > 1 else None
    return Codecs(dtype, configs, order)


def parse_v3_array(document: Document) -> ArrayMetadata:
    """Read the metadata of a Zarr v3 array from its `zarr.json` document."""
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
        names = [named(codec)[0] for codec in codecs]
        if "sharding_indexed" in names:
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
        keys = _parse_chunk_keys(prefix, settings.get("separator", separator))
        dims = _parse_dims(document.get("dimension_names"), shape)
        layout = _make_layout(chunks, parsed, fill)
        return ArrayMetadata(
            dims=dims, shape=shape, attrs=attrs, layout=layout, keys=keys, fill=fill, sharding=sharding
        )


def _check_v3_features(document: Document) -> None:
    """Raise ValueError unless a document is of Zarr v3, and Unsupported if it needs an extension of the format."""
    if document["zarr_format"] != 3:
        raise ValueError(f"zarr_format is {document['zarr_format']!r}, not 3")
    if document.get("storage_transformers"):
        raise Unsupported("it has storage transformers")
    for name in sorted(document.keys() - _V3_FIELDS):
        is_optional = isinstance(document[name], Mapping) and document[name].get("must_understand") is False
        if not is_optional:
            raise Unsupported(f"its metadata has the unknown field {name!r}")


def _parse_sharding(settings: Document, shard: tuple[int, ...]) -> tuple[tuple[int, ...], Sequence[Any], Sharding]:
    """Read the settings of the sharding codec, for shards of the given shape.

    Return the shape of the chunks within a shard, their codecs, and how to find them.
    """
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
    index_layout = Layout((*counts, 2), index.dtype, index.filters)
    return chunks, settings["codecs"], Sharding(counts, index_layout, at_end)


def _parse_shape(lengths: object) -> tuple[int, ...]:
    """Read the shape of an array or of a chunk, and check that it is within the limits."""
    if not isinstance(lengths, list | tuple) or not all(type(item) is int and item >= 0 for item in lengths):
        raise ValueError(f"{lengths!r:.80} is not a shape")
    if len(lengths) > MAX_RANK:
        raise Unsupported(f"it has {len(lengths)} dimensions, and the limit is {MAX_RANK}")
    if math.prod(filter(None, lengths)) >= 1 << 58:
        raise Unsupported(f"its shape {lengths} has 2**58 elements or more")
    return tuple(lengths)


def _parse_chunks(lengths: object, shape: tuple[int, ...]) -> tuple[int, ...]:
    """Read the chunk shape of an array of the given shape. Along an empty axis, a length of 0 becomes 1."""
    chunks = _parse_shape(lengths)
    if len(chunks) != len(shape) or any(length and not chunk for length, chunk in zip(shape, chunks, strict=True)):
        raise ValueError(f"chunks of {chunks} do not fit a shape of {shape}")
    return tuple(max(chunk, 1) for chunk in chunks)


def _nczarr_dims(document: Document) -> list[str] | None:
    """Return the names of an array's dimensions as NCZarr records them in `.zarray`, or None if it has not."""
    paths = document.get("_NCZARR_ARRAY", {}).get("dimrefs")
    return None if paths is None else [path.rpartition("/")[2] for path in paths]


def _parse_dims(names: Any, shape: tuple[int, ...]) -> tuple[str | None, ...]:
    """Read the names of the dimensions of an array of the given shape. An axis without a name gets None."""
    if names is None:
        return (None,) * len(shape)
    names = [names] if isinstance(names, str) else names
    if len(names) != len(shape) or not all(name is None or isinstance(name, str) for name in names):
        raise Unsupported(f"its dimension names {names!r:.80} do not fit its shape {shape}")
    return tuple(name or None for name in names)


def _parse_chunk_keys(prefix: str, separator: str | None) -> ChunkKeys:
    """Return the naming of chunks that has this prefix and separator. The default separator is a dot."""
    if separator not in (None, ".", "/"):
        raise ValueError(f"{separator!r} is not a key separator")
    return ChunkKeys(prefix, separator or ".")


def _make_layout(chunks: tuple[int, ...], codecs: Codecs, fill: Any) -> Layout:
    """Make the layout of an array. Raise Unsupported if its chunks are too large to read."""
    fill_bytes = b"" if codecs.dtype.hasobject else np.array(fill, codecs.dtype).tobytes()
    if not any(fill_bytes):  # a layout writes a fill of zeros as no bytes
        fill_bytes = b""
    layout = Layout(chunks, codecs.dtype, codecs.filters, fill_bytes, order=codecs.order)
    limit = MAX_CHUNK_BYTES if layout.filters else 1 << 62  # a chunk without filters can be read in parts
    if layout.chunk_nbytes > limit:
        raise Unsupported(f"a chunk of {chunks} has {layout.chunk_nbytes} bytes, and the limit is {MAX_CHUNK_BYTES}")
    return layout
