"""From Kerchunk references to arrays whose sources are vetted and stamped."""

from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from virtualref.errors import ReadError, ScanError, Unsupported, explain
from virtualref.formats.annotate import inlined, with_roles
from virtualref.formats.comparison.verdicts import Age, age_of
from virtualref.formats.imported import IMPORTED
from virtualref.formats.plugins import load_plugin
from virtualref.formats.zarr.objects import decode_objects
from virtualref.kerchunk import columns
from virtualref.kerchunk.columns import WHOLE, KeyGrid, Numbering, parse_range
from virtualref.kerchunk.documents import Malformed, flatten, inline_bytes, naming
from virtualref.kerchunk.evidence import Evidence, evidence_in, parse_evidence
from virtualref.kerchunk.imported import ABSENT, Imported, unchecked
from virtualref.kerchunk.metadata import DescribedArray, cut
from virtualref.kerchunk.tree import ReferenceTree, parse_tree
from virtualref.kerchunk.whole_files import with_byte_ranges
from virtualref.model.chunks import INLINE, ChunkManifest
from virtualref.model.source import Source, Stamp
from virtualref.model.stored import Scan, StoredArray, split_path
from virtualref.read import ChunkCache, Reader
from virtualref.storage import Storage
from virtualref.storage.evidence import is_precise, unproven

Locate = Callable[[str], str]  # from a URL in the references to the one to read. Raises if that is not allowed


@contextmanager
def importing(origin: str) -> Iterator[None]:
    """Turn what goes wrong in the block into the error that the user sees."""
    try:
        yield
    except Malformed as error:
        raise ScanError(f"cannot load {origin}: {error}. Correct the references, or scan the data files.") from error
    except OSError as error:
        raise ScanError(f"cannot load {origin}: {explain(error)}. Check the path and storage_options.") from error


class Stored(NamedTuple):
    """References as they were read from a URL."""

    document: Any  # the JSON data; of parquet references, that of `.zmetadata`
    folder: str = ""  # of parquet references
    written: float | None = None  # their modification time, where their storage gives one


class Importer:
    """Imports one set of references. `storage` is that of the data."""

    def __init__(self, origin: str, locate: Locate, storage: Storage) -> None:
        self._origin = origin
        self._locate = locate
        self._storage = storage
        self._numbering: Numbering = {}
        self._evidence = Evidence({}, {})

    def from_document(self, document: Any, written: float | None = None) -> Imported:
        """Import JSON data of version 0 or 1, which was `written` at that time if that is known."""
        with importing(self._origin):
            self._evidence = parse_evidence(evidence_in(document))
            tree = parse_tree(flatten(document), self._fetch)
            return self._finish(
                tree, lambda grid: columns.from_keys(grid, tree.chunks[grid.path], self._numbering), written
            )

    def from_stored(self, stored: Stored, storage: Storage) -> Imported:
        metadata, folder, written = stored
        if not folder:
            return self.from_document(metadata, written)
        with importing(self._origin):
            size = metadata["record_size"]
            documents = metadata.get("metadata")
            if type(size) is not int or size < 1 or not isinstance(documents, Mapping):
                raise Malformed("'.zmetadata' needs a positive 'record_size' and a mapping as 'metadata'")
            self._evidence = parse_evidence(evidence_in(metadata))
            tree = parse_tree(documents, self._fetch)
            return self._finish(
                tree, lambda grid: columns.from_parquet(grid, folder, size, storage, self._numbering), written
            )

    def _fetch(self, value: Any) -> bytes:
        if not isinstance(value, list | tuple):
            return inline_bytes(value)
        url, offset, length = parse_range(value)
        url = self._locate(url)
        return self._storage.read(url) if length == WHOLE else self._read(url, offset, length)

    def _read(self, url: str, offset: int, length: int) -> bytes:
        return bytes(self._storage.read_ranges(url, [(offset, offset + length)])[0][0])

    def _finish(
        self, tree: ReferenceTree, read_table: Callable[[KeyGrid], ChunkManifest], written: float | None
    ) -> Imported:
        tables = {path: read_table(KeyGrid(path, item.grid, item.metadata.keys)) for path, item in tree.arrays.items()}
        located = [self._locate(url) for url in self._numbering]  # all are vetted before any is touched
        stamps = self._storage.stamps(dict.fromkeys(located))
        sources = tuple(Source(url, s if isinstance(s, Stamp) else ABSENT, IMPORTED) for url, s in stamps.items())
        numbers = {url: number for number, url in enumerate(stamps)}
        places = np.array([numbers[url] for url in located], np.int64)
        sizes = np.array([max(source.stamp.size, 1) for source in sources], np.int64)
        arrays = {}
        dims = _name_dimensions(tree.arrays)
        for path, item in tree.arrays.items():
            with naming(path):
                arrays[path] = self._stored(path, dims[path], item, _placed(tables[path], places, sizes), sources)
        arrays = dict(with_roles(Scan(arrays, tree.groups)).arrays)
        irregular = {path: cut(arrays[path], item) for path, item in tree.arrays.items() if item.runs}
        arrays |= {path: replace(arrays[path], table=ChunkManifest.build()) for path in irregular}
        imported = with_byte_ranges(Imported(self._origin, arrays, tree.groups, sources, irregular), self._storage)
        imported = _inlining_coordinates(imported, Reader(self._storage, load_plugin, cache=ChunkCache(0)))
        return self._with_doubts(imported, dict(zip(self._numbering, places.tolist(), strict=True)), tree, written)

    def _with_doubts(
        self, imported: Imported, places: Mapping[str, int], tree: ReferenceTree, written: float | None
    ) -> Imported:
        """Mark each file to be checked at its first read, unless it has the stamp that an export of ours recorded."""
        recorded = {}
        for url in places.keys() & self._evidence.files.keys():
            recorded[places[url]] = _at(self._evidence.files[url], imported.sources[places[url]].url)
        is_bare_export = tree.is_by_virtualref and not self._evidence.files
        sources = []
        ages = []
        for place, source in enumerate(imported.sources):
            if place in recorded:
                source = replace(source, sidecars=recorded[place].sidecars)
            if place in recorded and recorded[place].stamp == source.stamp:
                sources.append(source)
                ages.append(Age.VOUCHED)
            else:
                sources.append(unchecked(source))
                ages.append(age_of(source.url, source.stamp, written, is_bare_export=is_bare_export))
        return replace(imported, sources=tuple(sources), ages=tuple(ages), recorded=recorded)

    def _stored(
        self, path: str, dims: tuple[str, ...], item: DescribedArray, table: ChunkManifest, sources: tuple[Source, ...]
    ) -> StoredArray:
        metadata = item.metadata
        if not metadata.layout.dtype.hasobject:
            keys = self._evidence.keys.get(path, ())
            return StoredArray(path, dims, metadata.shape, metadata.layout, table, metadata.attrs, keys=keys)
        if item.runs:
            raise Unsupported("it holds variable-length strings on a rectilinear grid")
        assert table.place is not None
        chunks = (
            (index, table.inline[at : at + size] if place == INLINE else self._read(sources[place].url, at, size))
            for index, place, at, size in np.stack([table.index, table.place, table.offset, table.nbytes], 1).tolist()
        )
        return StoredArray.by_value(path, dims, decode_objects(metadata, chunks), attrs=metadata.attrs)


def _at(recorded: Source, url: str) -> Source:
    """Return the record of a file that is now read from `url`. Files in two places may well share a coarse stamp."""
    if url == recorded.url:
        return recorded
    stamp = recorded.stamp if is_precise(recorded.url, recorded.stamp) else unproven(recorded.stamp)
    return replace(recorded, url=url, stamp=stamp)


def _placed(table: ChunkManifest, places: np.ndarray, sizes: np.ndarray) -> ChunkManifest:
    """With places that count in the sources, and each whole file as a range."""
    assert table.place is not None
    place = table.place.copy()
    nbytes = table.nbytes.copy()
    place[place >= 0] = places[place[place >= 0]]
    nbytes[nbytes == WHOLE] = sizes[place[nbytes == WHOLE]]
    return replace(table, place=place, nbytes=nbytes)


def _name_dimensions(arrays: Mapping[str, DescribedArray]) -> dict[str, tuple[str, ...]]:
    """Kerchunk names a dimension in a group by its path, and calls any nameless first axis phony_dim_0."""
    lengths: dict[tuple[str, str], int] = {}
    named = {}
    for path, item in arrays.items():
        group = split_path(path)[0]
        dims = list[str]()
        for axis, (name, length) in enumerate(zip(item.metadata.dims, item.metadata.shape, strict=True)):
            name = split_path(name or f"phony_dim_{axis}")[1]
            number = 0
            while lengths.setdefault((group, name), length) != length or (number and name in dims):
                if not name.startswith("phony_dim_"):
                    break
                name = f"phony_dim_{number}"
                number = number + 1
            dims.append(name)
        named[path] = tuple(dims)
    return named


def _inlining_coordinates(imported: Imported, reader: Reader) -> Imported:
    """Read what a scan would inline: only against those values can a changed file be told from a touched one."""

    def read(path: str) -> np.ndarray | None:
        try:
            return None if imported.arrays[path].is_by_value else reader.read(imported.array(path))
        except ReadError as error:
            if imported.places(path):  # it stays a reference to its file, and fails again when it is read
                return None
            raise Malformed(f"the data that {path!r} holds is unreadable, as {error.__cause__}") from error

    arrays = inlined(imported.arrays, read)
    return replace(imported.with_arrays(arrays), read_from={path: imported.places(path) for path in arrays})
