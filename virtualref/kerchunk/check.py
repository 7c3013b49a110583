"""Checking loaded references against each file that may not be what they say, when it is first read."""

from collections import defaultdict
from dataclasses import replace
from functools import cached_property

import numpy as np

from virtualref.errors import ReadError, ScanError, StaleSourceError
from virtualref.formats.comparison import decoding
from virtualref.formats.comparison.chunks import ReferencedArray
from virtualref.formats.comparison.file import Comparison, Difference, Kind
from virtualref.formats.comparison.verdicts import (
    IF_EDITED,
    IF_OTHER_TIMES,
    Age,
    disagreement,
    has_unknown_format,
    is_tolerated,
)
from virtualref.formats.format import ScanOptions
from virtualref.formats.recheck import reader_for
from virtualref.formats.scan import scan_file
from virtualref.kerchunk.imported import ABSENT, Imported, seen_stamp, unchecked
from virtualref.kerchunk.slabs import varying_dims
from virtualref.model.chunks import INLINE, Ints, grouped
from virtualref.model.source import Source, Stamp
from virtualref.model.stored import Scan
from virtualref.read import ChunkCache, Reader
from virtualref.storage import Storage

_OTHER_FILES = 4  # how many more files are scanned, to learn whether they all differ from the references alike
_NO_ROWS = np.empty(0, np.int64)


def with_doubts(imported: Imported, *, check_packing: bool) -> Imported:
    """Give each file that must be checked a stamp that it cannot have, so that its first read calls `FileCheck`.

    That is each file that is not known to be older than the references. With `check_packing` it is also each file of a
    packed array that spans several, because Kerchunk gives such an array the scale and the offset of its first file.
    """
    doubted = {place for place, age in enumerate(imported.ages) if age != Age.OLDER}
    for path, array in imported.arrays.items():
        if check_packing and array.layout.encoding.has(*decoding.SCALING) and path not in imported.irregular:
            places = imported.places(path)
            doubted |= places if len(places) > 1 else set()
    sources = [unchecked(source) if place in doubted else source for place, source in enumerate(imported.sources)]
    return replace(imported, sources=tuple(sources))


def checking_reader(imported: Imported, storage: Storage) -> Reader:
    return Reader(storage, recheck=FileCheck(imported, storage))


def check_held_values(imported: Imported, storage: Storage, reader: Reader) -> None:
    """Check the files whose values would be shown without a read. Raise StaleSourceError.

    Those are the files that coordinates were read from on loading. Where the references have inlined data, they are
    also the newer files, and the only file.
    """
    places = {place for read_from in imported.read_from.values() for place in read_from}
    if _has_inline_data(imported):
        is_alone = len(imported.sources) == 1
        places |= {place for place, age in enumerate(imported.ages) if age == Age.NEWER or is_alone}
    _check_files(imported, places, storage, reader)


def checked(imported: Imported, storage: Storage) -> Imported:
    """Check each file that is in doubt now, and return references that need no check. Raise StaleSourceError."""
    _check_files(imported, set(range(len(imported.sources))), storage, checking_reader(imported, storage))
    return trusted(imported)


def trusted(imported: Imported) -> Imported:
    """Return the same references, to be taken at their word for each file that keeps its stamp."""
    sources = tuple(replace(source, stamp=seen_stamp(source)) for source in imported.sources)
    return replace(imported, sources=sources, ages=())


def _check_files(imported: Imported, places: set[int], storage: Storage, reader: Reader) -> None:
    """Check those of some files that are in doubt. One that is out of reach fails only when it is read."""
    sources = [imported.sources[place] for place in sorted(places)]
    doubted = {source.url: source for source in sources if source.stamp != seen_stamp(source)}
    storage.each(lambda url: reader.current_stamp(doubted[url]), doubted)


def _has_inline_data(imported: Imported) -> bool:
    tables = (array.table for array in imported.arrays.values() if array.role == "data")
    return any(table.place is not None and (table.place == INLINE).any() for table in tables)


class FileCheck:
    """Returns the present stamp of a file that bears the references out. Raises StaleSourceError for any other."""

    def __init__(self, imported: Imported, storage: Storage) -> None:
        self._imported = imported
        self._storage = storage
        self._samples: dict[int, Comparison | None] = {}

    def __reduce__(self) -> tuple[object, ...]:
        return FileCheck, (self._imported, self._storage)

    def __call__(self, source: Source) -> Stamp | None:
        place = self._places[source.url]
        stamp = self._storage.stamp(source.url)
        age = self._imported.ages[place] if self._imported.ages else Age.OLDER
        if seen_stamp(source) not in (stamp, ABSENT):
            age = Age.NEWER
        try:
            comparison = self._compare(place)
        except ScanError:
            if not has_unknown_format(source.url, self._storage):
                raise
            if age == Age.NEWER:
                raise self._stale(source, "virtualref cannot scan its format", age, IF_EDITED) from None
            return stamp
        except ReadError as error:
            raise self._stale(source, str(error.__cause__ or error), age) from error
        for difference in comparison.differences:
            if not self._is_harmless(difference, place, age):
                raise self._stale(source, difference.text, age, self._advice(difference, place))
        if age == Age.NEWER and (path := self._unlike_shared_array(place, comparison)):
            raise self._stale(source, f"{path!r} is shown for all the files, but differs between them", age, IF_EDITED)
        return stamp

    def _advice(self, difference: Difference, place: int) -> str:
        if difference.contradicts_times:
            return IF_OTHER_TIMES
        return IF_EDITED if self._is_harmless(difference, place, Age.OLDER) else ""

    def _stale(self, source: Source, cause: str, age: Age, advice: str = "") -> StaleSourceError:
        remedy = f"Pass the data files to vr.combine or Catalog.append (virtualref append). {advice}".strip()
        return StaleSourceError(f"{disagreement(source.url, self._imported.origin, cause, age)} {remedy}")

    @cached_property
    def _places(self) -> dict[str, int]:
        return {source.url: place for place, source in enumerate(self._imported.sources)}

    @cached_property
    def _rows(self) -> dict[tuple[str, int], dict[int, Ints]]:
        """For each part of each array, by its number, the rows of its chunk table that lie in each file."""
        rows = {}
        for path in self._imported.arrays:
            for number, part in enumerate(self._imported.parts(path)):
                places = part.stored.table.place
                rows[path, number] = {} if places is None or not len(places) else dict(grouped(places))
        return rows

    @cached_property
    def _irregular_parts(self) -> dict[int, list[tuple[str, int]]]:
        """For each file, the parts of the irregular arrays that it supplies. There may be one for each file."""
        parts = defaultdict(list)
        for (path, number), by_place in self._rows.items():
            if path in self._imported.irregular:
                for place in by_place:
                    parts[place].append((path, number))
        return parts

    @cached_property
    def _shared(self) -> set[str]:
        """The arrays that are shown for several files, since they lack the dimensions along which those follow."""
        dims = set(varying_dims(self._imported))
        return {path for path, array in self._imported.arrays.items() if dims and dims.isdisjoint(array.dims)}

    @cached_property
    def _reader(self) -> Reader:
        return reader_for(self._storage).tuned(cache=ChunkCache(0), threads=1, requests=1)  # it runs within a read

    def _compare(self, place: int) -> Comparison:
        imported = self._imported
        scan = scan_file(imported.sources[place].url, self._storage, ScanOptions(on_unsupported="skip"))
        regular = [(path, 0) for path in imported.arrays if path not in imported.irregular]
        arrays = []
        for path, number in [*regular, *self._irregular_parts.get(place, ())]:
            origin, stored = imported.parts(path)[number]
            arrays.append(ReferencedArray(path, stored, self._rows[path, number].get(place, _NO_ROWS), origin))
        return Comparison(arrays, scan, self._storage, self._reader)

    def _other_files(self, path: str, place: int) -> list[Comparison]:
        """Return the comparisons of a few other files of an array, from its first to its last."""
        places = sorted(self._imported.places(path)) or list(range(len(self._imported.sources)))
        picks = np.linspace(0, len(places) - 1, _OTHER_FILES).round().astype(int)
        others = (self._sample(other) for other in sorted({places[pick] for pick in picks} - {place}))
        return [other for other in others if other is not None]

    def _sample(self, place: int) -> Comparison | None:
        if place not in self._samples:
            try:
                self._samples[place] = self._compare(place)
            except (ScanError, ReadError, OSError):
                self._samples[place] = None
        return self._samples[place]

    def _is_harmless(self, difference: Difference, place: int, age: Age) -> bool:
        path = difference.path
        array = self._imported.arrays[path]
        if difference.kind == Kind.VALUES and path in self._shared:
            # Kerchunk's `identical_dims` takes one file's. That is harmless unless it says where this file's data lies.
            places_data = array.role == "coordinate" and array.shape != ()
            return age == Age.OLDER or not (places_data or place in self._imported.read_from.get(path, ()))
        if difference.kind == Kind.VALUES and age != Age.OLDER:
            # Files that all have the same label must have been given others on purpose.
            return array.role == "coordinate" and any(self._repeats(difference, place))
        if difference.kind == Kind.DECODING:
            # An edit would apply to all files, whereas combining gives them all the attributes of the first.
            return is_tolerated(difference, age) and all(self._repeats(difference, place))
        return is_tolerated(difference, age)

    def _repeats(self, difference: Difference, place: int) -> list[bool]:
        """Tell for a few other files whether each differs from the references in the same way."""
        others = self._other_files(difference.path, place)
        return [difference in other.differences for other in others if difference.path in other.datasets]

    def _unlike_shared_array(self, place: int, comparison: Comparison) -> str | None:
        """Return a large shared array whose values in this file are not those in the others.

        It could have been overwritten in place, which moves no chunk.
        """
        for path in self._shared:
            owners = self._imported.places(path)
            if len(owners) != 1 or not (place in owners or self._imported.arrays[path].role == "coordinate"):
                continue
            if place in owners:
                other = self._sample(0 if place else len(self._imported.sources) - 1)
            else:
                other = self._sample(min(owners))
            values = self._values(path, comparison)
            other_values = None if values is None or other is None else self._values(path, other)
            if values is None or other_values is None:
                continue
            if not (decoding.are_equal(values, other_values) or decoding.differ_by_rounding(values, other_values)):
                return path
        return None

    def _values(self, path: str, comparison: Comparison) -> np.ndarray | None:
        scan: Scan = comparison.scan
        dataset = comparison.datasets.get(path) or comparison.namesake(path)
        return None if dataset is None else self._reader.read_stored(scan.source, scan.arrays[dataset])
