"""Scanning a store: its nodes as groups and stored arrays."""

import itertools
from collections import defaultdict
from collections.abc import Iterator, Mapping
from contextlib import suppress

from virtualref.errors import Unsupported
from virtualref.formats import npy
from virtualref.formats.format import MAX_INLINE_BYTES, Format, OpenFile
from virtualref.formats.lateral import paths_named_in
from virtualref.formats.zarr.objects import decode_objects
from virtualref.formats.zarr.tables import chunk_table
from virtualref.formats.zarr.tree import Node, damaged, read_nodes, read_objects
from virtualref.model.chunks import ChunkManifest
from virtualref.model.stored import Scan, StoredArray, join_path, split_path
from virtualref.read.stores import STORE
from virtualref.storage.transport import Buffer
from virtualref.zarr_spec.parse import ArrayMetadata, group_attrs, parse_v2_array, parse_v3_array


def _scan(opened: OpenFile) -> Scan:
    groups: dict[str, Mapping[str, object]] = {"": {}}
    arrays: dict[str, StoredArray] = {}
    skipped: dict[str, str] = {}
    lengths: dict[str, dict[str, int]] = defaultdict(dict)  # of each group's dimensions
    unwanted: dict[str, Node] = {}
    for node in read_nodes(opened):
        path = node.path or npy.NAME  # a store that is one bare array is named like a .npy file's
        try:
            if not node.is_array:
                groups[node.path] = _group_attrs(node)
            elif opened.wants(path):
                metadata = _array_metadata(node)
                dims = _dims(node, metadata, lengths[split_path(path)[0]])
                arrays[path] = _stored_array(opened, node, path, dims, metadata)
            else:
                unwanted[path] = node
        except Unsupported as reason:
            skipped[path] = str(reason)
    lateral = {}
    for path in sorted(paths_named_in(opened.group, arrays) & unwanted.keys()):
        with suppress(Unsupported):
            metadata = _array_metadata(unwanted[path])
            dims = _dims(unwanted[path], metadata, {})
            lateral[path] = _stored_array(opened, unwanted[path], path, dims, metadata)
    return Scan(arrays, groups, skipped, hidden=lateral)


def _group_attrs(node: Node) -> Mapping[str, object]:
    try:
        return group_attrs(node.attributes)
    except ValueError as error:
        raise damaged(join_path(node.path, "zarr.json"), error) from error


def _array_metadata(node: Node) -> ArrayMetadata:
    try:
        return parse_v3_array(node.document) if node.version == 3 else parse_v2_array(node.document, node.attributes)
    except ValueError as error:
        raise damaged(join_path(node.path, "zarr.json" if node.version == 3 else ".zarray"), error) from error


def _dims(node: Node, metadata: ArrayMetadata, lengths: dict[str, int]) -> tuple[str, ...]:
    """Name each axis, and add it to the group's `lengths`. Unnamed axes of one length share a name, as in HDF5."""
    own: dict[str, int] = {}
    dims: list[str] = []
    by_position = npy.dimension_names(len(metadata.shape))
    for name, length, positional in zip(metadata.dims, metadata.shape, by_position, strict=True):
        phony = (f"phony_dim_{number}" for number in itertools.count())
        free = (dim for dim in phony if lengths.get(dim, length) == length and dim not in (*own, *metadata.dims))
        dims.append(name := name or (next(free) if node.path else positional))
        if (known := own.setdefault(name, lengths.get(name, length))) != length:
            raise Unsupported(f"its dimension {name!r} has length {length}, and {known} elsewhere in its group")
    lengths |= own
    return tuple(dims)


def _stored_array(
    opened: OpenFile, node: Node, path: str, dims: tuple[str, ...], metadata: ArrayMetadata
) -> StoredArray:
    table = chunk_table(opened, node.path, metadata, node.sizes)
    if not metadata.layout.dtype.hasobject:
        return StoredArray(path, dims, metadata.shape, metadata.layout, table, metadata.attrs, omits_fill=True)
    try:
        values = decode_objects(metadata, _stored_chunks(opened, table))
    except ValueError as error:
        raise damaged(f"array {path!r}", error) from error
    return StoredArray.by_value(path, dims, values, attrs=metadata.attrs)


def _stored_chunks(opened: OpenFile, table: ChunkManifest) -> Iterator[tuple[int, Buffer]]:
    if table.place is None:
        return
    keys, sizes = zip(*table.objects, strict=True)  # type: ignore[arg-type]
    if sum(sizes) > MAX_INLINE_BYTES:
        raise Unsupported(f"its variable-length strings take more than {MAX_INLINE_BYTES} bytes")
    objects = list(read_objects(opened, list(keys)))
    for index, place, start, size in zip(table.index, table.place, table.offset, table.nbytes, strict=True):
        yield int(index), objects[place][start : start + size]


# Only a directory with Zarr's metadata has a stamp, so no other is opened.
FORMAT = Format(STORE, "Zarr", lambda opened: opened.file is None, _scan)
