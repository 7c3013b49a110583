"""Checking loaded references against each of their files, before a value of that file is first shown."""

from collections.abc import Iterable
from dataclasses import replace
from functools import cached_property

from virtualref.errors import ReadError, ScanError, StaleSourceError
from virtualref.formats.comparison.discrepancy import SWAP, Discrepancy, DiscrepancyKind
from virtualref.formats.comparison.verdicts import (
    IF_EDITED,
    IF_OTHER_TIMES,
    IF_UNCHANGED,
    OTHER_SIDECARS,
    Age,
    disagreement,
    has_unknown_format,
    is_tolerated,
)
from virtualref.formats.plugins import load_plugin
from virtualref.formats.sidecars import SidecarWatch
from virtualref.kerchunk.evidence import is_same_file
from virtualref.kerchunk.findings import Examiner, Findings
from virtualref.kerchunk.imported import ABSENT, Imported, seen_stamp
from virtualref.kerchunk.suppliers import Suppliers
from virtualref.model.chunks import INLINE
from virtualref.model.dimensions import is_index
from virtualref.model.source import Source, Stamp
from virtualref.model.stored import StoredArray
from virtualref.read import Reader
from virtualref.read.selection import Selection
from virtualref.storage import Storage

_REMEDY = "Pass the data files to vr.combine or Catalog.append (virtualref append)."


def checked(imported: Imported, storage: Storage) -> Imported:
    """Check each file that is in doubt now, and return references that need no check. Raise StaleSourceError."""
    FileCheck(imported, storage).check_files(range(len(imported.sources)))
    return trusted(imported)


def trusted(imported: Imported) -> Imported:
    """Return the same references, to be taken at their word for each file that keeps its stamp."""
    sources = tuple(replace(source, stamp=seen_stamp(source)) for source in imported.sources)
    return replace(imported, sources=sources, ages=())


def present_ages(imported: Imported, storage: Storage) -> dict[str, Age]:
    """Return by URL the age of each file that has not been checked, in the light of an export's evidence."""
    ages = dict(zip((source.url for source in imported.sources), imported.ages, strict=False))
    for place, recorded in imported.recorded.items():
        stamp = seen_stamp(imported.sources[place])
        if recorded.url in ages and stamp != ABSENT:
            is_same = is_same_file(recorded, stamp, storage)
            if is_same is not None:
                ages[recorded.url] = Age.VOUCHED if is_same else Age.CHANGED
    return ages


class FileCheck:
    """Decides which files bear the references out. Files go by their places in `Imported.sources`.

    A file that is in doubt has a stamp there that no file can have, so no reader takes a byte of it without asking.
    """

    def __init__(self, imported: Imported, storage: Storage) -> None:
        self._imported = imported
        self._storage = storage
        self._examiner = Examiner(imported, storage)
        self._suppliers = Suppliers(imported)
        self._confirmed: dict[int, Stamp] = {}
        self._is_uniform: dict[Discrepancy, bool] = {}

    def __reduce__(self) -> tuple[object, ...]:
        return FileCheck, (self._imported, self._storage)

    def reader(self) -> Reader:
        """Make a reader that checks each file before it shows a value of it."""
        sidecars = SidecarWatch(self._storage)
        return Reader(
            self._storage, load_plugin, recheck=self.present_stamp, precheck=self.before_read, sidecars=sidecars
        )

    def on_opening(self) -> None:
        """Check what is shown without a read. Raise StaleSourceError.

        That is all of a file that coordinates were read from on loading, and of the only file if it has inlined data.
        The dates are compared with the first and the last file, since Kerchunk gives all files the first's time units.
        """
        imported = self._imported
        places = {place for read_from in imported.read_from.values() for place in read_from}
        self.check_files([0] if len(imported.sources) == 1 and self._has_inline_data else places)
        if not any(array.layout.encoding.is_time for array in imported.arrays.values()):
            return
        for place in sorted({0, len(imported.sources) - 1} & self._in_doubt):
            if place not in imported.recorded:
                self._check_dates(place)

    def check_files(self, places: Iterable[int]) -> None:
        """Check those of some files that are in doubt. One that is out of reach fails only when it is read."""
        self._confirm_together(set(places))

    def before_read(self, stored: StoredArray, selection: Selection) -> list[tuple[Source, Stamp]]:
        """Check the files in doubt that a selection comes from, and return them with their stamps."""
        if not self._in_doubt:
            return []
        places = self._suppliers.of(stored, selection) & self._in_doubt
        confirmed = self._confirm_together(places)
        self._in_doubt.difference_update(confirmed)
        return [(self._imported.sources[place], stamp) for place, stamp in confirmed.items()]

    def present_stamp(self, source: Source) -> Stamp:
        """Return the present stamp of a file that bears the references out. Raise StaleSourceError for any other."""
        return self._confirm(self._places[source.url], self._storage.stamp(source.url))

    @cached_property
    def _in_doubt(self) -> set[int]:
        return {place for place, source in enumerate(self._imported.sources) if source.stamp != seen_stamp(source)}

    @cached_property
    def _places(self) -> dict[str, int]:
        return {source.url: place for place, source in enumerate(self._imported.sources)}

    @cached_property
    def _has_inline_data(self) -> bool:
        imported = self._imported
        data = [path for path, array in imported.arrays.items() if array.role == "data"]
        tables = (part.stored.table for path in data for part in imported.parts(path))
        return any(table.place is not None and (table.place == INLINE).any() for table in tables)

    def _confirm_together(self, places: set[int]) -> dict[int, Stamp]:
        """Return each file in doubt that can be reached, with the stamp under which it bears the references out."""
        imported = self._imported
        by_url = {imported.sources[place].url: place for place in sorted(places & self._in_doubt)}
        stamps = {by_url[url]: stamp for url, stamp in self._storage.stamps(by_url).items() if isinstance(stamp, Stamp)}
        self._examiner.examine(place for place in stamps if place not in imported.recorded)
        reachable = [url for url, place in by_url.items() if place in stamps]
        outcomes = self._storage.each(lambda url: self._confirm(by_url[url], stamps[by_url[url]]), reachable)
        return {by_url[url]: outcome for url, outcome in outcomes.items() if isinstance(outcome, Stamp)}

    def _confirm(self, place: int, stamp: Stamp) -> Stamp:
        if self._confirmed.get(place) != stamp:
            self._confirmed[place] = self._judge(place, stamp)
        return self._confirmed[place]

    def _judge(self, place: int, stamp: Stamp) -> Stamp:
        recorded = self._imported.recorded.get(place)
        is_same = None if recorded is None else is_same_file(recorded, stamp, self._storage)
        if is_same and recorded is not None and (recorded.checksum or not self._has_inline_data):
            return stamp  # an equal scan does not show that inlined data is the same, but a checksum does
        age = self._age(place, stamp, is_same)
        findings = self._findings(place, stamp, age)
        if findings is None:
            return stamp
        if age == Age.VOUCHED and findings.needs_sidecars and not self._imported.sources[place].sidecars:
            raise self._stale(place, OTHER_SIDECARS, age)  # version 0.2 applied none
        self._check_differences(place, age, findings.differences)
        if age == Age.CHANGED:
            self._check_added_labels(place, findings)
        if age.needs_confirming:
            self._check_shared_coordinates(place, age)
        return findings.stamp

    def _age(self, place: int, stamp: Stamp, is_same: bool | None = None) -> Age:
        if is_same is not None:
            return Age.VOUCHED if is_same else Age.CHANGED
        if seen_stamp(self._imported.sources[place]) not in (stamp, ABSENT):
            return Age.NEWER
        return self._imported.ages[place] if self._imported.ages else Age.VOUCHED

    def _findings(self, place: int, stamp: Stamp, age: Age) -> Findings | None:
        """Return None for a file in a format that cannot be scanned, if nothing suggests that it has changed."""
        try:
            return self._examiner.findings(place, stamp)
        except ScanError as error:
            if not has_unknown_format(self._imported.sources[place].url, self._storage):
                raise self._stale(place, f"it cannot be scanned ({error})", age) from error
            if age.needs_confirming:
                advice = IF_UNCHANGED if age == Age.NEWER else ""
                raise self._stale(place, "virtualref cannot scan its format", age, advice) from None
            return None
        except ReadError as error:
            raise self._stale(place, str(error.__cause__ or error), age) from error

    def _check_dates(self, place: int) -> None:
        stamp = seen_stamp(self._imported.sources[place])
        try:
            differences = [] if stamp == ABSENT else self._examiner.findings(place, stamp).differences
        except (ScanError, ReadError, OSError):
            return  # the file fails when it is read
        of_times = [difference for difference in differences if difference.contradicts_times]
        self._check_differences(place, self._age(place, stamp), of_times)

    def _check_differences(self, place: int, age: Age, differences: Iterable[Discrepancy]) -> None:
        for difference in differences:
            if not self._is_harmless(difference, place, age):
                raise self._stale(place, difference.text, age, self._advice(difference, place, age))

    def _check_added_labels(self, place: int, findings: Findings) -> None:
        """Refuse a changed file whose labels came from elsewhere, such as an attribute that may have changed too."""
        for path, array in self._imported.arrays.items():
            if is_index(path, array) and path not in findings.datasets and path not in self._examiner.shared:
                raise self._stale(place, f"it has no {path!r} that could confirm its labels", Age.CHANGED)

    def _check_shared_coordinates(self, place: int, age: Age) -> None:
        """Check the coordinates that a file supplies for all. To overwrite them moves no chunk."""
        for path in self._examiner.shared:
            if self._imported.arrays[path].role != "coordinate" or self._imported.places(path) != {place}:
                continue
            if any(_has_other_values(other, path) for other in self._examiner.of_samples(path, place)):
                raise self._stale(place, f"{path!r} is shown for all the files, but differs between them", age)

    def _is_harmless(self, difference: Discrepancy, place: int, age: Age) -> bool:
        path = difference.path
        role = self._imported.arrays[path].role
        if difference.kind == DiscrepancyKind.VALUES and role != "coordinate" and path in self._examiner.shared:
            # Kerchunk's `identical_dims` takes one file's. Those values hold for as long as some file has them.
            return place not in self._imported.read_from.get(path, ()) and not self._differs_in_all(difference, place)
        if age == Age.VOUCHED and difference.aspect == SWAP:
            return self._differs_in_all(difference, place)
        if age == Age.VOUCHED:
            return is_tolerated(difference, age) and not (difference.kind == DiscrepancyKind.VALUES and role == "data")
        if difference.kind == DiscrepancyKind.VALUES:
            is_label = role == "coordinate" and path not in self._examiner.shared
            return is_label and age != Age.CHANGED and self._is_relabelled(difference, place)
        if difference.kind == DiscrepancyKind.DECODING:
            # An edit applies to all files, whereas combining gives them all the attributes of one.
            return is_tolerated(difference, age) and self._differs_in_all(difference, place)
        return is_tolerated(difference, age)

    def _differs_in_all(self, difference: Discrepancy, place: int) -> bool:
        """Tell whether no file has what the references say. It takes a scan of each file to be sure of that."""
        key = Discrepancy(difference.kind, difference.path, "", difference.aspect)
        if key not in self._is_uniform:
            self._is_uniform[key] = all(
                any(_is_like(other, difference) for other in findings.differences)
                for findings in self._examiner.of_all(difference.path, place)
            )
        return self._is_uniform[key]

    def _is_relabelled(self, difference: Discrepancy, place: int) -> bool:
        """Tell whether the other files show that the references replace each file's labels on purpose."""
        samples = self._examiner.of_samples(difference.path, place)
        others = [other for findings in samples for other in findings.differences if _is_like(other, difference)]
        if any(other.in_file == difference.in_file for other in others):
            return True  # files that all have the same label must have been given others
        if not samples or len(others) < len(samples):
            return False
        if all(other.only_adds for other in (difference, *others)):
            return True
        return bool(difference.spelled_in.intersection(*(other.spelled_in for other in others)))

    def _advice(self, difference: Discrepancy, place: int, age: Age) -> str:
        if difference.contradicts_times:
            return IF_OTHER_TIMES
        is_by_time = age == Age.NEWER and place not in self._imported.recorded
        if is_by_time and self._is_harmless(difference, place, Age.UNKNOWN):
            return IF_UNCHANGED
        return IF_EDITED if age != Age.CHANGED and is_tolerated(difference, Age.VOUCHED) else ""

    def _stale(self, place: int, cause: str, age: Age, advice: str = "") -> StaleSourceError:
        url = self._imported.sources[place].url
        return StaleSourceError(f"{disagreement(url, self._imported.origin, cause, age)} {_REMEDY} {advice}".strip())


def _is_like(other: Discrepancy, difference: Discrepancy) -> bool:
    return (other.kind, other.path, other.aspect) == (difference.kind, difference.path, difference.aspect)


def _has_other_values(findings: Findings, path: str) -> bool:
    return any(
        difference.kind == DiscrepancyKind.VALUES and difference.path == path for difference in findings.differences
    )
