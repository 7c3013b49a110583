"""The groups and arrays of a store, found by listing it.

Consolidated metadata is a copy that writers often leave stale, so each node's own documents are read instead.
"""

import json
from collections import defaultdict
from collections.abc import Iterator, Mapping
from typing import Any, NamedTuple

from virtualref.errors import explain
from virtualref.formats.format import MAX_INLINE_BYTES, MAX_NESTING, OpenFile
from virtualref.model.stored import ancestors, join_path, split_path
from virtualref.storage import urls

_DOCUMENTS = {3: ("zarr.json",), 2: (".zarray", ".zgroup", ".zattrs")}


class Node(NamedTuple):
    path: str
    version: int
    is_array: bool
    document: dict[str, Any]
    attributes: Any
    sizes: Mapping[str, int]  # of the objects under an array, by their keys relative to it


def damaged(key: str, cause: object) -> ValueError:
    return ValueError(f"its {key} is damaged: {cause}. If the store is still being written, try later; else replace it")


def read_objects(opened: OpenFile, keys: list[str]) -> Iterator[bytes]:
    found = opened.storage.each(opened.storage.read, [urls.join(opened.url, key) for key in keys])
    for key, data in zip(keys, found.values(), strict=True):
        if isinstance(data, OSError):
            raise OSError(f"{key} is unreadable, as {explain(data)}") from data
        yield data


def read_nodes(opened: OpenFile) -> list[Node]:
    """Parents first. As for zarr, a folder without metadata is no group, and hides all that is in it."""
    sizes = {key: stamp.size for key, stamp in opened.listing().items() if stamp is not None}
    version = 3 if "zarr.json" in sizes else 2
    if version == 2 and not {".zgroup", ".zarray"} & sizes.keys():
        raise ValueError(
            "it has consolidated metadata, but no .zgroup or .zarray. Copy the store again, hidden files too"
        )
    folders: dict[str, list[str]] = defaultdict(list)
    for key in sizes:
        folder, name = split_path(key)
        if name in _DOCUMENTS[version]:
            folders[folder].append(key)
    nodes: dict[str, Node] = {}
    for depth in range(MAX_NESTING + 1):
        level = [path for path in sorted(folders) if _depth(path) == depth and _is_member(path, nodes)]
        if not level:
            _check_none_lost(opened, nodes, sizes)
            return _with_objects(nodes, sizes)
        documents = _read_documents(opened, [key for path in level for key in folders[path]], sizes)
        nodes |= {path: node for path in level if (node := _node(path, version, documents))}
    raise ValueError(f"its groups are nested more than {MAX_NESTING} deep. Flatten the store")


def _depth(path: str) -> int:
    return path.count("/") + bool(path)


def _is_member(path: str, nodes: Mapping[str, Node]) -> bool:
    parent = nodes.get(split_path(path)[0])
    return not path or (parent is not None and not parent.is_array)


def _read_documents(opened: OpenFile, keys: list[str], sizes: Mapping[str, int]) -> dict[str, dict[str, Any]]:
    if large := [key for key in keys if sizes[key] > MAX_INLINE_BYTES]:
        raise damaged(large[0], f"it has {sizes[large[0]]} bytes, and the limit is {MAX_INLINE_BYTES}")
    documents = {}
    for key, data in zip(keys, read_objects(opened, keys), strict=True):
        try:
            documents[key] = json.loads(data)
        except (ValueError, RecursionError) as error:
            raise damaged(key, f"it is not JSON ({error})") from error
        if not isinstance(documents[key], dict):
            raise damaged(key, "it is not a JSON object")
    return documents


def _node(path: str, version: int, documents: Mapping[str, dict[str, Any]]) -> Node | None:
    if version == 3:
        document = documents[key := join_path(path, "zarr.json")]
        if document.get("node_type") not in ("array", "group") or document.get("zarr_format") != 3:
            raise damaged(key, "it describes no array or group of Zarr version 3")
        return Node(path, 3, document["node_type"] == "array", document, document.get("attributes"), {})
    array, group, attributes = (documents.get(join_path(path, name)) for name in _DOCUMENTS[2])
    own = group if array is None else array
    return None if own is None else Node(path, 2, array is not None, own, attributes, {})


def _check_none_lost(opened: OpenFile, nodes: Mapping[str, Node], sizes: Mapping[str, int]) -> None:
    """A folder without metadata that the consolidated copy knows is a node whose document has gone missing."""
    strays = set()
    for folder in {split_path(key)[0] for key in sizes} - nodes.keys():
        while split_path(folder)[0] not in nodes:
            folder = split_path(folder)[0]
        if _is_member(folder, nodes):
            strays.add(folder)
    copy = nodes[""].document.get("consolidated_metadata")
    if strays and nodes[""].version == 2 and ".zmetadata" in sizes:
        copy = _read_documents(opened, [".zmetadata"], sizes)[".zmetadata"]
    known = copy.get("metadata") if isinstance(copy, dict) else None
    for folder in sorted(strays) if isinstance(known, dict) else ():
        if {folder, f"{folder}/.zarray", f"{folder}/.zgroup"} & set(known or ()):
            raise ValueError(
                f"{folder!r} is in its consolidated metadata, but has none of its own. Copy the store again, "
                "hidden files too, or delete that folder"
            )


def _with_objects(nodes: Mapping[str, Node], sizes: Mapping[str, int]) -> list[Node]:
    under: dict[str, dict[str, int]] = {path: {} for path, node in nodes.items() if node.is_array}
    for key, size in sizes.items():
        if (owner := next(filter(nodes.__contains__, ancestors(key)))) in under:
            under[owner][key[len(owner) :].removeprefix("/")] = size
    return [node._replace(sizes=under.get(path, {})) for path, node in nodes.items()]
