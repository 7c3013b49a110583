"""How a plug-in describes a file. `virtualref.plugin` is the public name of all this."""

import math
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike, DTypeLike

from virtualref.model.chunks import ChunkManifest
from virtualref.model.layout import Filter, Layout
from virtualref.model.stored import Attrs, Scan, StoredArray, ancestors
from virtualref.model.values import TEXT, dumps
from virtualref.zarr_spec.codecs import OWN_DECODER, parse_filter


class Decoder(NamedTuple):
    """Says that a chunk is decoded by `Format.decode(chunk, **settings)` of the format of this name.

    The settings are JSON values. They are stored once for all files that have equal ones, so keep them alike.
    """

    format: str
    settings: Mapping[str, Any] = {}


def chunked(
    dims: Sequence[str],
    shape: Sequence[int],
    dtype: DTypeLike,
    *,
    offset: ArrayLike,
    nbytes: ArrayLike,
    chunks: Sequence[int] | None = None,
    index: ArrayLike | None = None,
    codecs: Sequence[Mapping[str, Any]] | Decoder = (),
    order: Sequence[int] | None = None,
    fill: Any = 0,
    attrs: Attrs | None = None,
    keys: Iterable[str] = (),
) -> StoredArray:
    """An array whose chunks are byte ranges of the file.

    Parameters
    ----------
    dims, shape, dtype
        `dtype` is that of a decoded chunk, with its byte order.
    offset, nbytes
        Where each stored chunk lies.
    chunks
        Their shape; by default that of the array. Each decodes to all of it, even where it reaches past the end.
    index
        Each one's position in the grid of chunks, counted in C order. By default they are all there, in that order.
    codecs
        The numcodecs configurations that were applied, first to last; or a `Decoder`.
    order
        A chunk's axes from slowest to fastest, where that is not C order.
    fill
        What a chunk that is not listed reads as. If that is NaN or the `_FillValue`, the file lacks those fields.
    attrs
        CF attributes, such as `scale_factor` or `coordinates`, work as they do in netCDF.
    keys
        What the file itself calls the array, where its name comes from a table that may change. See `OpenFile.names`.
    """
    shape = tuple(map(int, shape))
    dtype = np.dtype(dtype)
    offset = np.ravel(offset)
    nbytes = np.ravel(nbytes)
    lengths = tuple(max(length, 1) for length in shape) if chunks is None else tuple(map(int, chunks))
    if dtype.hasobject or min(shape, default=0) < 0:
        raise ValueError(f"an array of shape {shape} and type {dtype} cannot lie in a file")
    filters = _filters(codecs)
    element = _element(fill, dtype)
    axes = None if order is None or list(order) == sorted(order) else tuple(map(int, order))
    is_plain = not filters and (chunks is None or not lengths)
    layout = Layout(lengths, dtype, filters, element * any(element), order=axes, contiguous=is_plain)
    if not len(dims) == len(shape) == len(lengths) or sorted(axes or range(len(shape))) != list(range(len(shape))):
        raise ValueError(f"dims {dims}, shape {shape}, chunks {lengths} and order {axes} do not fit")
    count = math.prod(layout.grid(shape))
    index = np.arange(count) if index is None else np.ravel(index)
    if not len(index) == len(offset) == len(nbytes):
        raise ValueError(f"there are {len(index)} chunks, but {len(offset)} offsets and {len(nbytes)} sizes")
    table = ChunkManifest.build(index, offset, nbytes)
    places = np.concatenate([[-1], table.index, [count]])
    if (places[1:] <= places[:-1]).any() or (table.offset < 0).any():
        raise ValueError(f"its chunks are not at distinct places in a grid of {count}")
    if (table.nbytes < 1).any() or not (filters or (table.nbytes == layout.chunk_nbytes).all()):
        raise ValueError(f"a chunk is empty, or has no codec and yet not {layout.chunk_nbytes} bytes")
    return StoredArray("", tuple(dims), shape, layout, table, dict(attrs or {}), keys=tuple(sorted(set(keys))))


def inline(dims: Sequence[str], values: ArrayLike, attrs: Attrs | None = None) -> StoredArray:
    """An array whose values the references hold, such as a coordinate that a header gives."""
    array = np.asarray(values)
    array = array.astype(TEXT) if array.dtype.kind == "U" else array
    return StoredArray.by_value("", tuple(dims), array, attrs=dict(attrs or {}))


def computed(
    dims: Sequence[str],
    shape: Sequence[int],
    dtype: DTypeLike,
    data: bytes,
    decoder: Decoder,
    attrs: Attrs | None = None,
) -> StoredArray:
    """An array that `decoder` works out from a few bytes, which the references hold: a map's latitudes, say."""
    lengths = tuple(map(int, shape))
    layout = Layout(lengths, np.dtype(dtype), _filters(decoder))
    return StoredArray("", tuple(dims), lengths, layout, ChunkManifest.inlining(data), dict(attrs or {}))


def contents(
    arrays: Mapping[str, StoredArray],
    attrs: Attrs | None = None,
    *,
    groups: Mapping[str, Attrs] | None = None,
    skipped: Mapping[str, str] | None = None,
    notices: Iterable[str] = (),
    identity: bytes = b"",
) -> Scan:
    """All that a file holds.

    Parameters
    ----------
    arrays
        By name, or by a path such as ``"group/name"``.
    attrs, groups
        The attributes of the root, and by path those of other groups.
    skipped
        By path, each array that cannot be described, with words that complete "since ...". The file is then refused
        unless the user passes ``on_unsupported="skip"``.
    notices
        What an append should tell the user of the file.
    identity
        Bytes of the file that decide all this, the chunks' places included. A file that was touched is unchanged if
        these are, even where a newer library would describe it in other words. By default the description decides.
    """
    given = {"": attrs or {}, **(groups or {})}
    paths = {parent for path in (*arrays, *given) for parent in ancestors(path)} | given.keys()
    named = {path: replace(array, dataset=path) for path, array in arrays.items()}
    tree = {path: dict(given.get(path, {})) for path in sorted(paths)}
    return Scan(named, tree, dict(skipped or {}), remarks=tuple(notices), identity=identity)


def _element(fill: Any, dtype: np.dtype) -> bytes:
    with np.errstate(invalid="ignore"):
        element = np.array(fill).astype(dtype)
    if dtype.kind in "iu" and element.item() != fill:
        raise ValueError(f"its type {dtype} cannot hold the fill {fill}")
    return element.tobytes()


def _filters(codecs: Sequence[Mapping[str, Any]] | Decoder) -> tuple[Filter, ...]:
    if isinstance(codecs, Decoder):
        settings = dict(sorted(codecs.settings.items()))
        return (Filter(OWN_DECODER, dumps({"format": codecs.format, "settings": settings})),)
    return tuple(map(parse_filter, codecs))
