"""Scanning the files that loaded references name, and comparing each with the references."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping
from contextlib import suppress
from dataclasses import replace
from functools import cached_property
from typing import NamedTuple

import numpy as np

from virtualref.errors import ReadError, ScanError
from virtualref.formats.comparison.chunks import ReferencedArray
from virtualref.formats.comparison.discrepancy import Discrepancy
from virtualref.formats.comparison.file import FileComparison
from virtualref.formats.comparison.findings import is_of_a_plugin
from virtualref.formats.format import ScanOptions
from virtualref.formats.pool import scanning
from virtualref.formats.recheck import reader_for
from virtualref.kerchunk.imported import ArrayPart, Imported
from virtualref.kerchunk.slabs import varying_dims
from virtualref.model.chunks import Ints, grouped
from virtualref.model.sidecars import parse_sidecars
from virtualref.model.source import Stamp
from virtualref.model.stored import Scan
from virtualref.read import ChunkCache, Reader
from virtualref.storage import Storage
from virtualref.storage.evidence import unmarked

_SAMPLES = 4  # how many files stand for all the files of an array
_NO_ROWS = np.empty(0, np.int64)


class FileFindings(NamedTuple):
    """What a scan of one file shows about the references."""

    stamp: Stamp  # of the file that was scanned
    differences: list[Discrepancy]
    datasets: Mapping[str, str]  # by an array's path in the references, the dataset that it stands for
    needs_sidecars: bool  # whether sidecars change its values, their meaning or their place


CheckOutcome = FileFindings | ScanError | ReadError | OSError


class Examiner:
    """Scans files, compares them with the references, and remembers the outcomes by each file's place."""

    def __init__(self, imported: Imported, storage: Storage) -> None:
        self._imported = imported
        self._storage = storage
        self._outcomes: dict[int, CheckOutcome] = {}

    def examine(self, places: Iterable[int]) -> None:
        """Scan and compare the files that have no outcome yet. Many files are scanned in several processes."""
        self._outcomes.update(self._scan([place for place in places if place not in self._outcomes]))

    def findings(self, place: int, stamp: Stamp) -> FileFindings:
        """Return the findings for a file that now has `stamp`. Raise ScanError, ReadError or OSError."""
        outcome = self._outcomes.get(place)
        if outcome is None or (isinstance(outcome, FileFindings) and outcome.stamp != stamp):
            outcome = self._scan([place])[place]
        if not isinstance(outcome, FileFindings):
            self._outcomes.pop(place, None)  # the next read tries again
            raise outcome
        self._outcomes[place] = outcome
        return outcome

    def _scan(self, places: list[int]) -> dict[int, CheckOutcome]:
        """Scan the given files, and return by place the findings for each, or the error that prevented them."""
        by_url = {self._imported.sources[place].url: place for place in places}
        outcomes: dict[int, CheckOutcome] = {}
        options = ScanOptions(on_unsupported="skip", names=self._imported.names())
        for url, scan in scanning(list(by_url), self._storage, options):
            place = by_url[url]
            try:
                outcomes[place] = scan if isinstance(scan, ScanError) else self._compare(place, scan)
            except (ReadError, OSError) as error:
                outcomes[place] = error
        return outcomes

    def sample_findings(self, path: str, place: int) -> list[FileFindings]:
        """Return the findings for a few files that are spread evenly over an array, except for the file at `place`."""
        places = self._files_of(path)
        picks = np.linspace(0, len(places) - 1, _SAMPLES).round().astype(int)
        return self._findings_with_array(path, sorted({places[pick] for pick in picks} - {place}))

    def all_findings(self, path: str, place: int) -> Iterator[FileFindings]:
        """Yield the findings for all files that have an array. The samples come first, since they often suffice."""
        yield from self.sample_findings(path, place)
        yield from self._findings_with_array(path, self._files_of(path))

    def _files_of(self, path: str) -> list[int]:
        """Return the places of the files that supply an array. For a shared or inline array, that is all files."""
        supplying = [] if path in self.shared else sorted(self._imported.places(path))
        return supplying or list(range(len(self._imported.sources)))

    def _findings_with_array(self, path: str, places: list[int]) -> list[FileFindings]:
        """Return the findings for those files at `places` that can be scanned and have the array at `path`."""
        self.examine(places)
        outcomes = (self._outcomes.get(place) for place in places)
        return [outcome for outcome in outcomes if isinstance(outcome, FileFindings) and path in outcome.datasets]

    @cached_property
    def shared(self) -> set[str]:
        """The paths of the arrays that stand for several files, because they have none of the combine dimensions."""
        dims = set(varying_dims(self._imported))
        return {path for path, array in self._imported.arrays.items() if dims and dims.isdisjoint(array.dims)}

    def _compare(self, place: int, scan: Scan) -> FileFindings:
        """Compare the scan of one file with everything that the references take from that file."""
        imported = self._imported
        regular = [(path, 0) for path in imported.arrays if path not in imported.irregular]
        arrays = []
        for path, number in [*regular, *self._irregular_parts.get(place, ())]:
            rows = self._rows[path, number].get(place, _NO_ROWS)
            origin, stored = imported.parts(path)[number]
            # Programs compute the coordinates of a format such as GRIB each in their own way.
            if not len(rows) and not is_of_a_plugin(scan) and path in self._shared_coordinates:
                origin, stored = self._shared_coordinates[path]
            arrays.append(ReferencedArray(path, stored, rows, origin))
        comparison = FileComparison(arrays, scan, self._storage, self._reader)
        needs_sidecars = bool(parse_sidecars(scan.source.sidecars).effect)
        return FileFindings(unmarked(scan.source.stamp), comparison.differences, comparison.datasets, needs_sidecars)

    @cached_property
    def _rows(self) -> dict[tuple[str, int], dict[int, Ints]]:
        """The manifest rows that lie in each file, by an array's path and the number of its part, and then by place."""
        rows: dict[tuple[str, int], dict[int, Ints]] = {}
        for path in self._imported.arrays:
            for number, part in enumerate(self._imported.parts(path)):
                places = part.stored.table.place
                if places is None or not len(places):
                    rows[path, number] = {}
                else:
                    rows[path, number] = dict(grouped(places))
        return rows

    @cached_property
    def _irregular_parts(self) -> dict[int, list[tuple[str, int]]]:
        """By place, the path and the number of each part of an irregular array that a file supplies."""
        parts = defaultdict(list)
        for (path, number), by_place in self._rows.items():
            if path in self._imported.irregular:
                for place in by_place:
                    parts[place].append((path, number))
        return parts

    @cached_property
    def _shared_coordinates(self) -> dict[str, ArrayPart]:
        """The large coordinates that lie in one file and are shown for all, with their values read from that file."""
        coordinates = {}
        for path in self.shared - self._imported.irregular.keys():
            array = self._imported.arrays[path]
            if array.role == "coordinate" and len(self._imported.places(path)) == 1:
                with suppress(ReadError, OSError):  # then the coordinate is never shown either
                    coordinates[path] = ArrayPart((0,) * len(array.shape), array.inlining(self._present_values(path)))
        return coordinates

    def _present_values(self, path: str) -> np.ndarray:
        """Read an array that lies in one file, whatever stamp that file has now."""
        (piece,) = self._imported.array(path).pieces
        source = replace(piece.source, stamp=self._storage.stamp(piece.source.url))
        return self._reader.read_stored(source, piece.stored)

    @cached_property
    def _reader(self) -> Reader:
        """A reader without a cache or threads, because comparisons run within another read."""
        return reader_for(self._storage).tuned(cache=ChunkCache(0), threads=1, requests=1)
