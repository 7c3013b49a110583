"""Checking loaded references against each of their files, before a value from that file is first shown.

A file is *in doubt* until a scan, or the evidence in an export, has confirmed the references to it.
"""

from collections.abc import Iterable, Sequence
from dataclasses import replace
from functools import cached_property

from virtualref.errors import ReadError, Remedy, ScanError, StaleSourceError, Wording, explain, remedies_of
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
from virtualref.kerchunk.findings import Examiner, FileFindings
from virtualref.kerchunk.imported import ABSENT, Imported, seen_stamp
from virtualref.kerchunk.suppliers import Suppliers
from virtualref.model.chunks import INLINE
from virtualref.model.dimensions import is_index
from virtualref.model.source import Source, Stamp
from virtualref.model.stored import StoredArray
from virtualref.read import Reader
from virtualref.read.selection import Selection
from virtualref.storage import Storage

_USE_THE_FILES = Remedy(
    "Pass the data files to ",
    Wording.either(python="`virtualref.combine` or `Catalog.append`", command="`virtualref append`"),
    ".",
)


def check_all_files(imported: Imported, storage: Storage) -> Imported:
    """Check every file that is in doubt, and return references that need no further check.

    Raise StaleSourceError if a file contradicts the references.
    """
    FileCheck(imported, storage).check_files(range(len(imported.sources)))
    return trusted(imported)


def trusted(imported: Imported) -> Imported:
    """Return references that are believed without a check, for as long as each file keeps its stamp."""
    sources = tuple(replace(source, stamp=seen_stamp(source)) for source in imported.sources)
    return replace(imported, sources=sources, ages=())


def present_ages(imported: Imported, storage: Storage) -> dict[str, Age]:
    """Return by URL the age of each file that has not been checked, taking an export's evidence into account."""
    ages = dict(zip((source.url for source in imported.sources), imported.ages, strict=False))
    for place, recorded in imported.recorded.items():
        stamp = seen_stamp(imported.sources[place])
        if recorded.url in ages and stamp != ABSENT:
            is_same = is_same_file(recorded, stamp, storage)
            if is_same is not None:
                ages[recorded.url] = Age.VOUCHED if is_same else Age.CHANGED
    return ages


class FileCheck:
    """Decides which files confirm the references. Files are identified by their places in `Imported.sources`.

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
        """Pickle without the results of earlier checks."""
        return FileCheck, (self._imported, self._storage)

    def reader(self) -> Reader:
        """Make a reader that checks each file before it shows a value of it."""
        sidecars = SidecarWatch(self._storage)
        return Reader(
            self._storage, load_plugin, recheck=self.present_stamp, precheck=self.before_read, sidecars=sidecars
        )

    def on_opening(self) -> None:
        """Check what is shown without a read. Raise StaleSourceError.

        A full check is made of each file that coordinates were read from, and of a sole file that has inlined data.
        The dates are compared with the first and the last file, since Kerchunk gives all files the first's time units.
        """
        imported = self._imported
        if len(imported.sources) == 1 and self._has_inline_data:
            self.check_files([0])
        else:
            self.check_files(place for places in imported.read_from.values() for place in places)
        if not any(array.layout.encoding.is_time for array in imported.arrays.values()):
            return
        for place in sorted({0, len(imported.sources) - 1} & self._in_doubt):
            if place not in imported.recorded:
                self._check_dates(place)

    def check_files(self, places: Iterable[int]) -> None:
        """Check each file at `places` that is in doubt. A file that is out of reach fails only when it is read."""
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
        """Return the present stamp of a file that confirms the references. Raise StaleSourceError if it does not."""
        return self._confirm(self._places[source.url], self._storage.stamp(source.url))

    @cached_property
    def _in_doubt(self) -> set[int]:
        """The places of the files that have not been confirmed yet."""
        return {place for place, source in enumerate(self._imported.sources) if source.stamp != seen_stamp(source)}

    @cached_property
    def _places(self) -> dict[str, int]:
        """The place of each file, by URL."""
        return {source.url: place for place, source in enumerate(self._imported.sources)}

    @cached_property
    def _has_inline_data(self) -> bool:
        """Whether the references hold any chunk of a data variable themselves."""
        imported = self._imported
        data = [path for path, array in imported.arrays.items() if array.role == "data"]
        tables = (part.stored.table for path in data for part in imported.parts(path))
        return any(table.place is not None and (table.place == INLINE).any() for table in tables)

    def _confirm_together(self, places: set[int]) -> dict[int, Stamp]:
        """Check the files at `places` that are in doubt, concurrently. Return by place the stamps of those in reach."""
        imported = self._imported
        by_url = {imported.sources[place].url: place for place in sorted(places & self._in_doubt)}
        stamps = {by_url[url]: stamp for url, stamp in self._storage.stamps(by_url).items() if isinstance(stamp, Stamp)}
        self._examiner.examine(place for place in stamps if place not in imported.recorded)
        reachable = [url for url, place in by_url.items() if place in stamps]
        outcomes = self._storage.each(lambda url: self._confirm(by_url[url], stamps[by_url[url]]), reachable)
        return {by_url[url]: outcome for url, outcome in outcomes.items() if isinstance(outcome, Stamp)}

    def _confirm(self, place: int, stamp: Stamp) -> Stamp:
        """Check a file unless it has already been confirmed under this stamp. Return the confirmed stamp."""
        if self._confirmed.get(place) != stamp:
            self._confirmed[place] = self._check_file(place, stamp)
        return self._confirmed[place]

    def _check_file(self, place: int, stamp: Stamp) -> Stamp:
        """Raise StaleSourceError unless a file confirms the references. Return the stamp that the check saw."""
        recorded = self._imported.recorded.get(place)
        is_same = None if recorded is None else is_same_file(recorded, stamp, self._storage)
        if is_same and recorded is not None and (recorded.checksum or not self._has_inline_data):
            return stamp  # an equal scan does not show that inlined data is the same, but a checksum does
        age = self._age(place, stamp, is_same)
        findings = self._findings(place, stamp, age)
        if findings is None:
            return stamp
        if age == Age.VOUCHED and findings.needs_sidecars and not self._imported.sources[place].sidecars:
            raise self._stale_error(place, OTHER_SIDECARS, age)  # exports of version 0.2 ignored sidecars
        self._check_differences(place, age, findings.differences)
        if age == Age.CHANGED:
            self._check_added_labels(place, findings)
        if age.needs_confirming:
            self._check_shared_coordinates(place, age)
        return findings.stamp

    def _age(self, place: int, stamp: Stamp, is_same: bool | None = None) -> Age:
        """Return the age of a file that now has `stamp`. `is_same` is what an export's evidence shows, if anything."""
        if is_same is not None:
            return Age.VOUCHED if is_same else Age.CHANGED
        if seen_stamp(self._imported.sources[place]) not in (stamp, ABSENT):
            return Age.NEWER
        return self._imported.ages[place] if self._imported.ages else Age.VOUCHED

    def _findings(self, place: int, stamp: Stamp, age: Age) -> FileFindings | None:
        """Scan a file and compare it with the references. Raise StaleSourceError if that fails.

        Return None for a file in a format that cannot be scanned, if nothing suggests that it has changed.
        """
        try:
            return self._examiner.findings(place, stamp)
        except ScanError as error:
            if not has_unknown_format(self._imported.sources[place].url, self._storage):
                cause = Wording("it cannot be scanned (", explain(error), ")")
                raise self._stale_error(place, cause, age, error.remedies) from error
            if age.needs_confirming:
                remedies = [IF_UNCHANGED] if age == Age.NEWER else []
                raise self._stale_error(place, "virtualref cannot scan its format", age, remedies) from None
            return None
        except ReadError as error:
            reason = error.__cause__ or error
            raise self._stale_error(place, explain(reason), age, remedies_of(reason)) from error

    def _check_dates(self, place: int) -> None:
        """Raise StaleSourceError if the references give a file other times than it has itself."""
        stamp = seen_stamp(self._imported.sources[place])
        try:
            differences = [] if stamp == ABSENT else self._examiner.findings(place, stamp).differences
        except (ScanError, ReadError, OSError):
            return  # the file fails when it is read
        of_times = [difference for difference in differences if difference.contradicts_times]
        self._check_differences(place, self._age(place, stamp), of_times)

    def _check_differences(self, place: int, age: Age, differences: Iterable[Discrepancy]) -> None:
        """Raise StaleSourceError for the first difference between a file and the references that is not harmless."""
        for difference in differences:
            if not self._is_harmless(difference, place, age):
                raise self._stale_error(place, difference.text, age, self._extra_remedies(difference, place, age))

    def _check_added_labels(self, place: int, findings: FileFindings) -> None:
        """Raise StaleSourceError if a changed file's labels came from elsewhere, such as an attribute.

        That source of the labels may have changed too, and the references do not say what it was.
        """
        for path, array in self._imported.arrays.items():
            if is_index(path, array) and path not in findings.datasets and path not in self._examiner.shared:
                raise self._stale_error(place, f"it has no {path!r} that could confirm its labels", Age.CHANGED)

    def _check_shared_coordinates(self, place: int, age: Age) -> None:
        """Raise StaleSourceError if a coordinate that this file supplies for all files differs from the other files'.

        Overwriting a coordinate moves no chunk, so the byte ranges do not reveal it.
        """
        for path in self._examiner.shared:
            if self._imported.arrays[path].role != "coordinate" or self._imported.places(path) != {place}:
                continue
            if any(_has_other_values(other, path) for other in self._examiner.sample_findings(path, place)):
                raise self._stale_error(place, f"{path!r} is shown for all the files, but differs between them", age)

    def _is_harmless(self, difference: Discrepancy, place: int, age: Age) -> bool:
        """Return whether a difference is explained by how the references were made, and not by a change of the file."""
        path = difference.path
        role = self._imported.arrays[path].role
        if difference.kind == DiscrepancyKind.VALUES and role != "coordinate" and path in self._examiner.shared:
            # Kerchunk's `identical_dims` takes one file's. Those values hold for as long as some file has them.
            return place not in self._imported.read_from.get(path, ()) and not self._differs_in_all(difference, place)
        if age == Age.VOUCHED and difference.aspect == SWAP:
            return self._differs_in_all(difference, place)
        if age == Age.VOUCHED:
            has_other_data = difference.kind == DiscrepancyKind.VALUES and role == "data"
            return is_tolerated(difference, age) and not has_other_data
        if difference.kind == DiscrepancyKind.VALUES:
            is_label = role == "coordinate" and path not in self._examiner.shared
            return is_label and age != Age.CHANGED and self._is_relabelled(difference, place)
        if difference.kind == DiscrepancyKind.DECODING:
            # An edit applies to all files, whereas combining gives them all the attributes of one.
            return is_tolerated(difference, age) and self._differs_in_all(difference, place)
        return is_tolerated(difference, age)

    def _differs_in_all(self, difference: Discrepancy, place: int) -> bool:
        """Return whether every file has this difference from the references. That may take a scan of each file."""
        key = Discrepancy(difference.kind, difference.path, "", difference.aspect)
        if key not in self._is_uniform:
            self._is_uniform[key] = all(
                any(_is_same_difference(other, difference) for other in findings.differences)
                for findings in self._examiner.all_findings(difference.path, place)
            )
        return self._is_uniform[key]

    def _is_relabelled(self, difference: Discrepancy, place: int) -> bool:
        """Return whether the other files show that the references replace each file's labels on purpose."""
        samples = self._examiner.sample_findings(difference.path, place)
        others = [
            other for findings in samples for other in findings.differences if _is_same_difference(other, difference)
        ]
        if any(other.in_file == difference.in_file for other in others):
            return True  # files that all have the same label must have been given others
        if not samples or len(others) < len(samples):
            return False
        if all(other.only_adds for other in (difference, *others)):
            return True
        return bool(difference.spelled_in.intersection(*(other.spelled_in for other in others)))

    def _extra_remedies(self, difference: Discrepancy, place: int, age: Age) -> list[Remedy]:
        """Return the remedies that apply to this particular difference."""
        if difference.contradicts_times:
            return [IF_OTHER_TIMES]
        is_doubted_for_its_time = age == Age.NEWER and place not in self._imported.recorded
        if is_doubted_for_its_time and self._is_harmless(difference, place, Age.UNKNOWN):
            return [IF_UNCHANGED]
        may_be_an_edit = age != Age.CHANGED and is_tolerated(difference, Age.VOUCHED)
        return [IF_EDITED] if may_be_an_edit else []

    def _stale_error(self, place: int, cause: str, age: Age, remedies: Sequence[Remedy] = ()) -> StaleSourceError:
        """Make the error for a file that does not confirm the references. `cause` is a clause about the file."""
        url = self._imported.sources[place].url
        return StaleSourceError(
            disagreement(url, self._imported.origin, cause, age),
            code="references-differ",
            facts={"url": url, "references": self._imported.origin},
            remedies=[_USE_THE_FILES, *remedies],
        )


def _is_same_difference(other: Discrepancy, difference: Discrepancy) -> bool:
    """Return whether two files differ from the references in the same aspect of the same array."""
    return (other.kind, other.path, other.aspect) == (difference.kind, difference.path, difference.aspect)


def _has_other_values(findings: FileFindings, path: str) -> bool:
    """Return whether a file has other values for an array than the references have."""
    return any(
        difference.kind == DiscrepancyKind.VALUES and difference.path == path for difference in findings.differences
    )
