"""Sorting the keys of references into groups, arrays and chunks."""

import json
from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

from virtualref.errors import BadData, Remedy
from virtualref.kerchunk.documents import Malformed, blame_key
from virtualref.kerchunk.metadata import DescribedArray, describe_v2, describe_v3
from virtualref.model.stored import Attrs, ancestors, join_path, split_path
from virtualref.zarr_spec.codecs import Document
from virtualref.zarr_spec.parse import group_attrs

_METADATA = frozenset({".zarray", ".zattrs", ".zgroup", ".zmetadata", "zarr.json"})
# Only virtualref writes an array's metadata with exactly these keys in this order, in Zarr v2 and in v3.
_V2_KEYS = ("zarr_format", "shape", "chunks", "dtype", "fill_value", "order", "filters", "compressor")
_V3_KEYS = (
    *("zarr_format", "node_type", "shape", "data_type", "chunk_grid"),
    *("chunk_key_encoding", "fill_value", "codecs", "attributes", "dimension_names"),
)


class ReferenceTree(NamedTuple):
    """The groups and the arrays in some references, by path."""

    groups: dict[str, Attrs]  # parents first
    arrays: dict[str, DescribedArray]
    chunks: dict[str, dict[str, Any]]  # for each array, its references by the rest of their keys
    is_by_virtualref: bool = False  # whether virtualref wrote the metadata of all its arrays


def parse_tree(refs: Mapping[str, Any], fetch: Callable[[Any], bytes]) -> ReferenceTree:
    """Parse the metadata in flat references, and assign each chunk to its array.

    `fetch` returns the data of a reference, since metadata may lie in a file too. Raise Malformed for an invalid tree.
    """
    documents, chunks_by_folder = _sort_keys(refs, fetch)
    if not documents:
        first_key = f"{next(iter(refs))!r} is its first key, and " if refs else ""
        raise Malformed(
            f"these are not Kerchunk references: {first_key}there is no '.zgroup', '.zarray' or 'zarr.json'"
        )
    tree = ReferenceTree(groups={"": {}}, arrays={}, chunks={})
    for path, node_documents in documents.items():
        _add_node(tree, path, node_documents)
    for path in (*tree.groups, *tree.arrays):
        for parent in filter(None, ancestors(path)):
            if parent in tree.arrays:
                raise Malformed(f"{path!r} lies inside the array {parent!r}")
            tree.groups.setdefault(parent, {})
    for folder, names in chunks_by_folder.items():
        if folder not in tree.groups or any(name[:1].isdigit() for name in names):  # Zarr lets a group hold other files
            _add_chunks(tree, folder, names)
    groups = dict(sorted(tree.groups.items(), key=lambda item: item[0].split("/")))
    is_by_virtualref = all(_is_by_virtualref(documents[path]) for path in tree.arrays)
    return tree._replace(groups=groups, is_by_virtualref=is_by_virtualref)


def _sort_keys(
    refs: Mapping[str, Any], fetch: Callable[[Any], bytes]
) -> tuple[dict[str, dict[str, Document]], dict[str, dict[str, Any]]]:
    """Return the parsed metadata documents, and all other references. Both are by folder and then by name."""
    documents: dict[str, dict[str, Document]] = {}
    others: dict[str, dict[str, Any]] = {}
    for key, value in refs.items():
        if not isinstance(key, str):
            raise Malformed(f"the key {key!r} is not text")
        folder, _, name = key.rpartition("/")
        if name not in _METADATA:
            others.setdefault(folder, {})[name] = value
        elif name != ".zmetadata":  # it only repeats the other documents
            with blame_key(key):
                documents.setdefault(folder.strip("/"), {})[name] = _parse_document(value, fetch)
    return documents, others


def _is_by_virtualref(documents: Mapping[str, Document]) -> bool:
    """Return whether an array's metadata has exactly the keys that virtualref writes, in the same order."""
    return tuple(documents.get(".zarray", ())) == _V2_KEYS or tuple(documents.get("zarr.json", ())) == _V3_KEYS


def _parse_document(value: Any, fetch: Callable[[Any], bytes]) -> Document:
    """Return the JSON object that a reference to metadata holds or points to."""
    document = value if isinstance(value, Mapping) else json.loads(fetch(value))
    if not isinstance(document, Mapping):
        raise ValueError(f"{document!r:.80} is not a JSON object")
    return dict(document)


def _add_node(tree: ReferenceTree, path: str, documents: Mapping[str, Document]) -> None:
    """Add the array or the group that the metadata documents at a path describe."""
    name = next(name for name in ("zarr.json", ".zarray", ".zattrs", ".zgroup") if name in documents)
    document = documents[name]
    with blame_key(join_path(path, name)):
        is_v2_array = name == ".zarray"
        is_v3_array = name == "zarr.json" and document["node_type"] == "array"
        if is_v2_array or is_v3_array:
            if not path:
                raise BadData("the references are one array without a name", remedies=[Remedy("Put it in a group.")])
            if is_v2_array:
                tree.arrays[path] = describe_v2(document, documents.get(".zattrs", {}))
            else:
                tree.arrays[path] = describe_v3(document)
            tree.chunks[path] = {}
        elif "_ARRAY_DIMENSIONS" in document and path:
            raise ValueError(f"it belongs to an array, and {join_path(path, '.zarray')!r} is missing")
        else:
            tree.groups[path] = group_attrs(document if name == ".zattrs" else document.get("attributes"))


def _add_chunks(tree: ReferenceTree, folder: str, refs: Mapping[str, Any]) -> None:
    """Add the references in a folder to the nearest array above them. A chunk's key may have slashes in it."""
    path = folder.lstrip("/")
    prefix = ""
    while path and path not in tree.arrays:
        path, name = split_path(path)
        prefix = f"{name}/{prefix}"
    if not path:
        key = join_path(folder, next(iter(refs)))
        raise Malformed(f"{key!r} belongs to no array, because {join_path(folder, '.zarray')!r} is missing")
    if prefix:
        refs = {prefix + name: value for name, value in refs.items()}
    tree.chunks[path].update(refs)
