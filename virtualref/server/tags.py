"""The tag in a version's URLs: a hash of all that decides which values those URLs give.

It depends only on what is served, so every worker finds the same tag, also after a restart.
"""

import hashlib
import importlib.metadata
import json
from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np

from virtualref.adapters.rechunk import Lengths
from virtualref.model.pieces import Piece, Pieces
from virtualref.model.values import attrs_to_json
from virtualref.model.virtual import Group, VirtualArray
from virtualref.server.zarr import array_metadata

TAG_LENGTH = 16  # hexadecimal digits
RELEASE = importlib.metadata.version("virtualref")  # another release may decode or convert values otherwise


def make_tag(commit: str, remap: Mapping[str, str], whole: Group, served: Group, chunks: Lengths) -> str:
    """Compute the tag in the URLs of one version.

    `whole` is the dataset of the catalog's commit, and `served` is what the server's view has made of it.
    """
    digest = hashlib.sha256()

    def add(part: bytes) -> None:
        digest.update(len(part).to_bytes(8, "little"))
        digest.update(part)

    add(_as_json([RELEASE, commit, dict(remap)]))
    add(_as_json({path: attrs_to_json(group.attrs) for path, group in served.walk()}))
    originals = whole.all_arrays()
    for path, array in sorted(served.all_arrays().items()):
        add(_as_json([path, array.dims, array.shape, str(array.dtype), attrs_to_json(array.attrs)]))
        add(array_metadata(array, chunks))
        for part in _values_hash_input(array.pieces, originals.get(path)):
            add(part)
    return digest.hexdigest()[:TAG_LENGTH]


def _values_hash_input(pieces: Pieces, original: VirtualArray | None) -> Iterator[bytes]:
    """Yield bytes that say which values some pieces have. The commit already stands for those of `original`."""
    if original is not None and pieces is original.pieces:
        yield b"whole"
    elif original is not None and pieces.store is original.pieces.store:
        yield b"selected"
        yield from _selection_hash_input(pieces)
    else:
        # A view can make coordinates of its own, and a function can return any references.
        yield b"other"
        for piece in pieces:
            yield from _piece_hash_input(piece)


def _selection_hash_input(pieces: Pieces) -> Iterator[bytes]:
    """Yield bytes that say which parts of which stored arrays the pieces take, and where they put them."""
    yield _as_json(pieces.axes)
    columns = [pieces.number, pieces.start, pieces.step, pieces.length, pieces.origin]
    selection = pieces.axis_selection
    if selection:
        yield _as_json([selection.order, sorted(selection.keys.items()), selection.fixed_axes])
        columns.append(selection.fixed)
    for column in columns:
        yield np.ascontiguousarray(column, "<i8").tobytes()


def _piece_hash_input(piece: Piece) -> Iterator[bytes]:
    """Yield bytes that say where a piece's values are stored, how they are encoded, and where it lies."""
    stored = piece.stored
    sources = [(source.url, source.stamp.size, source.stamp.token) for source in stored.table.sources(piece.source)]
    yield _as_json([sources, stored.shape, stored.extent, piece.axis_map, piece.origin, piece.characters])
    yield repr(stored.layout).encode()
    yield stored.padding
    yield stored.table.to_bytes()


def _as_json(value: Any) -> bytes:
    """Encode a value as JSON that is the same in every process."""
    return json.dumps(value, sort_keys=True, default=_as_json_value).encode()


def _as_json_value(value: range | np.ndarray | np.generic) -> Any:
    """Convert a range, or a numpy array or scalar, to something that JSON can hold."""
    if isinstance(value, range):
        return {"range": [value.start, value.stop, value.step]}
    return value.tolist()
