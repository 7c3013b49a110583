"""Sorting the keys of some references into groups, arrays and chunks."""

import json
from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

from virtualref.kerchunk.documents import Malformed, naming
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
    groups: dict[str, Attrs]  # parents first
    arrays: dict[str, DescribedArray]
    chunks: dict[str, dict[str, Any]]  # for each array, its references by the rest of their keys
    is_by_virtualref: bool = False  # whether virtualref wrote the metadata of all its arrays


def parse_tree(refs: Mapping[str, Any], fetch: Callable[[Any], bytes]) -> ReferenceTree:
    """`fetch` gives the data of a reference."""
    by_folder: dict[str, dict[str, Any]] = {}
    documents: dict[str, dict[str, Document]] = {}
    for key, value in refs.items():
        if not isinstance(key, str):
            raise Malformed(f"the key {key!r} is not text")
        folder, _, name = key.rpartition("/")
        if name not in _METADATA:
            by_folder.setdefault(folder, {})[name] = value
        elif name != ".zmetadata":  # which only repeats the others
            with naming(key):
                documents.setdefault(folder.strip("/"), {})[name] = _document(value, fetch)
    if not documents:
        found = f"{next(iter(refs))!r} is its first key, and " if refs else ""
        raise Malformed(f"these are not Kerchunk references: {found}there is no '.zgroup', '.zarray' or 'zarr.json'")
    tree = ReferenceTree({"": {}}, {}, {})
    for path, found_here in documents.items():
        _add_node(tree, path, found_here)
    for path in (*tree.groups, *tree.arrays):
        for parent in filter(None, ancestors(path)):
            if parent in tree.arrays:
                raise Malformed(f"{path!r} lies inside the array {parent!r}")
            tree.groups.setdefault(parent, {})
    for folder, names in by_folder.items():
        if folder not in tree.groups or any(name[:1].isdigit() for name in names):  # Zarr lets a group hold other files
            _add_chunks(tree, folder, names)
    groups = dict(sorted(tree.groups.items(), key=lambda item: item[0].split("/")))
    return tree._replace(
        groups=groups, is_by_virtualref=all(_is_by_virtualref(documents[path]) for path in tree.arrays)
    )


def _is_by_virtualref(documents: Mapping[str, Document]) -> bool:
    return tuple(documents.get(".zarray", ())) == _V2_KEYS or tuple(documents.get("zarr.json", ())) == _V3_KEYS


def _document(value: Any, fetch: Callable[[Any], bytes]) -> Document:
    document = value if isinstance(value, Mapping) else json.loads(fetch(value))
    if not isinstance(document, Mapping):
        raise ValueError(f"{document!r:.80} is not a JSON object")
    return dict(document)


def _add_node(tree: ReferenceTree, path: str, documents: Mapping[str, Document]) -> None:
    name = next(name for name in ("zarr.json", ".zarray", ".zattrs", ".zgroup") if name in documents)
    document = documents[name]
    with naming(join_path(path, name)):
        if name == ".zarray" or (name == "zarr.json" and document["node_type"] == "array"):
            if not path:
                raise ValueError("the references are one array without a name. Put it in a group")
            is_v2 = name == ".zarray"
            tree.arrays[path] = describe_v2(document, documents.get(".zattrs", {})) if is_v2 else describe_v3(document)
            tree.chunks[path] = {}
        elif "_ARRAY_DIMENSIONS" in document and path:
            raise ValueError(f"it belongs to an array, and {join_path(path, '.zarray')!r} is missing")
        else:
            tree.groups[path] = group_attrs(document if name == ".zattrs" else document.get("attributes"))


def _add_chunks(tree: ReferenceTree, folder: str, refs: Mapping[str, Any]) -> None:
    path = folder.lstrip("/")
    rest = ""
    while path and path not in tree.arrays:
        path, name = split_path(path)
        rest = f"{name}/{rest}"
    if not path:
        key = join_path(folder, next(iter(refs)))
        raise Malformed(f"{key!r} belongs to no array, as {join_path(folder, '.zarray')!r} is missing")
    tree.chunks[path].update({rest + name: value for name, value in refs.items()} if rest else refs)
