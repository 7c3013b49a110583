"""Scanning the files that Kerchunk references name, and keeping what the references add to them.

Where the references only describe a file, its scan takes their place. Where they add something, such as labels or
other names, the file keeps the format "imported", and each array in it is the scanned one under the references' name.
"""

from collections import defaultdict
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass, fields, replace
from typing import Any

import numpy as np

from virtualref.errors import ReadError, ScanError, VirtualRefError
from virtualref.formats.comparison import decoding
from virtualref.formats.comparison.chunks import ReferencedArray
from virtualref.formats.comparison.discrepancy import CHUNKS, Discrepancy, DiscrepancyKind
from virtualref.formats.comparison.file import FileComparison, is_of_a_plugin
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
from virtualref.formats.format import ScanOptions
from virtualref.formats.imported import IMPORTED, fingerprint, with_leading
from virtualref.formats.pool import ScanOutcome
from virtualref.formats.recheck import reader_for
from virtualref.model.bands import NAME, format_differing_names
from virtualref.model.layout import MASKS, PACKING, Encoding, has_time_units
from virtualref.model.sidecars import parse_sidecars
from virtualref.model.source import Scope
from virtualref.model.stored import Attrs, Scan, StoredArray, split_path
from virtualref.read import Reader
from virtualref.storage import Storage
from virtualref.table.records import LabelledScan
from virtualref.table.settings import Settings
from virtualref.update.imports.uncombining import before_combining, has_labels_of_scan

ScanFiles = Callable[[Sequence[str], ScanOptions], Mapping[str, ScanOutcome]]


class ReferencesMismatch(ScanError):
    """A file is not what some references say of it. The file itself can still be added."""

    is_certain = False  # whether the file's data lies elsewhere, which shows that it has changed


@dataclass(frozen=True, slots=True, eq=False)
class CheckedImport(LabelledScan):
    """A file as some references present it, after a comparison with the file itself."""

    is_whole: bool = False  # whether each of its arrays is all of a dataset, so that a plain scan would add no values


@dataclass(frozen=True)
class Import:
    """One set of references on its way into a table."""

    origin: str  # for messages
    settings: Settings  # of the table
    options: ScanOptions
    storage: Storage
    scan_files: ScanFiles
    remedy: str = "Pass the data file itself."
    recorded: frozenset[str] = frozenset()  # the URLs of the files that an export of ours has evidence of

    def scans(self, parts: Mapping[str, Scan], ages: Mapping[str, Age]) -> dict[str, Scan | VirtualRefError]:
        """Return what to record of each file, given what the references say of it. All three are by URL."""
        outcomes: dict[str, Scan | VirtualRefError] = {}
        comparisons = {}
        for url, scan in self.scan_files(list(parts), self.options._replace(on_unsupported="skip")).items():
            try:
                if isinstance(scan, ScanError):
                    outcomes[url] = self._unscanned(parts[url], scan, ages[url])
                else:
                    comparisons[url] = self._compare(parts[url], scan, ages[url])
            except VirtualRefError as error:
                outcomes[url] = error

        with_other_sidecars = {
            url for url in comparisons if _has_other_sidecars(parts[url], comparisons[url], ages[url])
        }
        proved = {url for url in self.recorded - with_other_sidecars if ages.get(url) == Age.VOUCHED}
        archive = _Archive(parts, comparisons, self.settings, reader_for(self.storage), proved)

        def as_described(url: str, scan: Scan) -> Scan:
            # An attribute that no file has may be one that an earlier sidecar gave.
            return scan if url in with_other_sidecars else archive.with_added_attributes(url, scan, ages[url])

        with_fewer: dict[tuple[str, ...], list[str]] = defaultdict(list)
        for url, comparison in comparisons.items():
            edits = archive.edits(url)
            adds_something = bool(edits) or not archive.is_only_described(url)
            if adds_something and url in with_other_sidecars:
                mismatch = self._mismatch(url, OTHER_SIDECARS, Age.UNKNOWN, IF_EDITED)
                mismatch.is_certain = True
                outcomes[url] = mismatch
            elif refuted := archive.refuted(url, edits, ages[url]):
                mismatch = self._mismatch(url, refuted[0].text, ages[url], archive.advice(refuted, ages[url]))
                mismatch.is_certain = any(
                    edit.kind == DiscrepancyKind.MOVED and edit.aspect != CHUNKS for edit in refuted
                )
                outcomes[url] = mismatch
            elif adds_something:
                outcomes[url] = archive.presented(url, edits, ages[url])
            elif left_out := (*archive.left_out(url), *self._unsupported(comparison.scan)):
                with_fewer[left_out].append(url)
            else:
                outcomes[url] = as_described(url, comparison.scan)

        for left_out, urls in with_fewer.items():
            for url, scan in self.scan_files(urls, self._dropping(left_out)).items():
                outcomes[url] = scan if isinstance(scan, ScanError) else as_described(url, scan)
        for path in archive.counters():
            for url, outcome in outcomes.items():
                if isinstance(outcome, Scan):
                    arrays = {other: array for other, array in outcome.arrays.items() if other != path}
                    outcomes[url] = replace(outcome, arrays=arrays)
        return {url: outcomes[url] for url in parts}

    def _compare(self, part: Scan, scan: Scan, age: Age) -> FileComparison:
        arrays = [ReferencedArray.of_one_file(path, array) for path, array in part.arrays.items()]
        try:
            return FileComparison(arrays, scan, self.storage, reader_for(self.storage))
        except (ReadError, OSError) as error:
            raise self._mismatch(scan.source.url, str(error.__cause__ or error), age) from error

    def _unscanned(self, part: Scan, error: ScanError, age: Age) -> Scan:
        """Take the references' word for a file that is absent, or is in another format. Raise for any other."""
        url = part.source.url
        if isinstance(self.storage.stamps([url])[url], FileNotFoundError):
            return part
        if not has_unknown_format(url, self.storage):
            raise error
        if age.needs_confirming:
            cause = disagreement(url, self.origin, "virtualref cannot scan its format", age)
            advice = IF_UNCHANGED if age == Age.NEWER else ""
            raise ReferencesMismatch(f"{cause} Make the references again. {advice}".strip())
        return CheckedImport(**_fields_of(part))

    def _mismatch(self, url: str, cause: str, age: Age, advice: str = "") -> ReferencesMismatch:
        if group := self.options.scope.group:
            cause = f"in its group {group!r}, {cause}. They may be of another group"
        remedy = f"{self.remedy} {advice}".strip()
        return ReferencesMismatch(f"{disagreement(url, self.origin, cause, age)} {remedy}")

    def _unsupported(self, scan: Scan) -> list[str]:
        """Return the datasets that would make a scan under the table's settings fail."""
        return list(scan.skipped) if self.options.on_unsupported == "raise" else []

    def _dropping(self, paths: Sequence[str]) -> ScanOptions:
        scope: Scope = self.options.scope
        dropped = (*scope.dropped, *(f"/{path}" for path in paths))
        return self.options._replace(scope=scope._replace(dropped=dropped), on_unsupported="skip")


class _Archive:
    """The files of one set of references. Kerchunk gives them all the attributes and the static arrays of one.

    So whatever the references have in common with some file came from that file, and each other file keeps its own.
    Only what no file has can be an edit. But an export of ours decodes each file as it should be, so for the files that
    are `proved` to be as they were at that export, any other decoding is an edit.
    """

    def __init__(
        self,
        parts: Mapping[str, Scan],
        comparisons: Mapping[str, FileComparison],
        settings: Settings,
        reader: Reader,
        proved: Collection[str],
    ) -> None:
        self._settings = settings
        self._reader = reader
        self._proved = proved
        self._parts = parts
        self._comparisons = comparisons
        self._dims = set(settings.dims)
        self._rules = dict(zip(settings.dims, settings.rules, strict=True))
        self._static = {
            path for part in parts.values() for path, array in part.arrays.items() if self._is_static(array)
        }
        self._files_with: dict[str, int] = defaultdict(int)  # by array
        self._files_differing: dict[tuple[str, DiscrepancyKind, str], int] = defaultdict(int)
        self._repeats: dict[Discrepancy, int] = defaultdict(int)
        self._attributes_of_files: set[tuple[str, str]] = set()  # by the path of an array or a group, and by name
        for url, comparison in comparisons.items():
            for path in comparison.datasets:
                self._files_with[path] += 1
            for difference in comparison.differences:
                self._files_differing[difference.path, difference.kind, difference.aspect] += 1
                self._repeats[difference] += 1
            self._note_attributes(parts[url], comparison)
        self._in_any_file = set(self._files_with)

    def _is_static(self, array: StoredArray) -> bool:
        return self._dims.isdisjoint(array.dims)

    def _note_attributes(self, part: Scan, comparison: FileComparison) -> None:
        scan = comparison.scan
        pairs = [(path, part.arrays[path].attrs, scan.arrays[at].attrs) for path, at in comparison.datasets.items()]
        pairs += [(path, attrs, scan.groups.get(path, {})) for path, attrs in part.groups.items()]
        for path, attrs, in_file in pairs:
            for name, value in attrs.items():
                if (path, name) in self._attributes_of_files or name not in in_file:
                    continue
                if decoding.plain_value(value) == decoding.plain_value(in_file[name]):
                    self._attributes_of_files.add((path, name))

    def edits(self, url: str) -> list[Discrepancy]:
        """Return the differences from a file that combining it with the others does not explain."""

        def came_from_another_file(difference: Discrepancy) -> bool:
            if self._is_proved_edit(url, difference):
                return False
            is_shared = difference.kind == DiscrepancyKind.VALUES and difference.path in self._static
            differing = self._files_differing[difference.path, difference.kind, difference.aspect]
            is_attribute = difference.kind in (DiscrepancyKind.DECODING, DiscrepancyKind.DOUBT) and bool(
                difference.aspect
            )
            return (is_shared or is_attribute) and differing < self._files_with[difference.path]

        comparison = self._comparisons[url]
        return [
            difference
            for difference in comparison.differences
            if difference.path in comparison.partial or not came_from_another_file(difference)
        ]

    def _is_proved_edit(self, url: str, difference: Discrepancy) -> bool:
        return url in self._proved and difference.kind == DiscrepancyKind.DECODING and not difference.contradicts_times

    def refuted(self, url: str, edits: Sequence[Discrepancy], age: Age) -> list[Discrepancy]:
        """Return those of a file's edits that may be changes of the file."""
        return [edit for edit in edits if not (self._is_proved_edit(url, edit) or self.is_deliberate(edit, age))]

    def is_deliberate(self, edit: Discrepancy, age: Age) -> bool:
        """Tell whether the references' author made an edit, and the file has not changed instead."""
        if edit.kind == DiscrepancyKind.DECODING and self._repeats[edit] < self._files_with[edit.path]:
            return False  # the files differ from each other, and one attribute cannot be right for them all
        is_label = edit.kind == DiscrepancyKind.VALUES and edit.path in self._dims
        if is_label and self._repeats[edit] > 1:
            return True  # files that all have the same label must have been given others on purpose
        if (is_label or edit.contradicts_times) and self._is_relabelled(edit.path):
            return not age.needs_confirming
        return not edit.contradicts_times and is_tolerated(edit, age)

    def _is_relabelled(self, path: str) -> bool:
        """Tell whether an array is a coordinate that the user's `label` replaces with something else."""
        name = split_path(path)[1]
        rule = self._rules.get(name)
        if not rule or rule.kind in ("index", "since"):
            return False
        return rule.kind != "var" or split_path(rule.argument)[1] != name

    def advice(self, refuted: Sequence[Discrepancy], age: Age) -> str:
        """Say what else can be done about some edits that do not count."""
        if any(edit.contradicts_times for edit in refuted):
            return IF_OTHER_TIMES
        if age == Age.NEWER and all(self.is_deliberate(edit, Age.UNKNOWN) for edit in refuted):
            return IF_UNCHANGED
        return IF_EDITED if all(self.is_deliberate(edit, Age.VOUCHED) for edit in refuted) else ""

    def counters(self) -> list[str]:
        """Return the coordinates that only count the files, as Kerchunk's "INDEX" does, where label="index" does too.

        No file has them, so later files would have no value there.
        """
        indexed = [dim for dim, rule in self._rules.items() if rule == "index"]
        return [dim for dim in indexed if self._is_counter(dim)]

    def _is_counter(self, path: str) -> bool:
        arrays = [part.arrays[path] for part in self._parts.values() if path in part.arrays]
        if not arrays or any(comparison.namesake(path) for comparison in self._comparisons.values()):
            return False
        if not all(array.is_by_value and array.layout.dtype.kind in "iu" for array in arrays):
            return False
        if any("units" in array.attrs for array in arrays):
            return False
        values = np.unique(np.concatenate([array.values().ravel() for array in arrays]))
        return np.array_equal(values, np.arange(len(values)))

    def _written(self, url: str) -> dict[str, StoredArray]:
        """Return the references' arrays without those that they have only because other files have them."""
        namesake = self._comparisons[url].namesake
        return {path: array for path, array in self._parts[url].arrays.items() if len(array.table) or namesake(path)}

    def is_only_described(self, url: str) -> bool:
        """Tell whether each of the references' arrays is a dataset of the file, with the same name and axes."""
        comparison = self._comparisons[url]
        arrays = self._written(url)
        if is_of_a_plugin(comparison.scan):
            if not has_labels_of_scan(self._parts[url], comparison.scan, self._settings, self._reader):
                return False
            arrays = before_combining(arrays, comparison.scan, self._settings, self._in_any_file)
        for path, array in arrays.items():
            dataset = comparison.scan.arrays.get(path)
            if dataset is None or path in comparison.partial or array.shape != dataset.shape:
                return False
            is_unwritten = not len(array.table) and not len(dataset.table)
            if not (comparison.datasets.get(path) == path or is_unwritten):
                return False
            for dim, file_dim in zip(array.dims, dataset.dims, strict=True):
                if dim != file_dim and not (dim.startswith("phony_dim_") and file_dim.startswith("phony_dim_")):
                    return False
        return True

    def left_out(self, url: str) -> list[str]:
        """Return the datasets of a file that the references do not take from it, or from another file in its place."""
        paths = self._comparisons[url].scan.arrays.keys() - self._parts[url].arrays.keys() - self._static
        return sorted(path for path in paths if split_path(path)[1] not in self._dims)

    def _with_added(self, path: str, in_references: Attrs, in_file: Attrs, age: Age) -> dict[str, Any]:
        """Return a file's attributes with those that only the references have, but for those that decode values."""
        are_times = has_time_units(in_references) or has_time_units(in_file)
        decode = (*PACKING, *(decoding.TIMES if are_times else ()))
        added = {
            name: value
            for name, value in in_references.items()
            if (path, name) not in self._attributes_of_files and name not in decode and not _lists_names(name, value)
        }
        if age == Age.CHANGED:  # the references may have what the file had before
            return {**added, **in_file}
        return {**in_file, **added}

    def with_added_attributes(self, url: str, scan: Scan, age: Age) -> Scan:
        """Return a file's scan with the attributes that the references have and no file has."""
        part = self._parts[url]
        arrays = dict(scan.arrays)
        for path in arrays.keys() & part.arrays.keys():
            attrs = self._with_added(path, part.arrays[path].attrs, arrays[path].attrs, age)
            arrays[path] = replace(arrays[path], attrs=attrs)
        groups = {
            path: self._with_added(path, part.groups.get(path, {}), attrs, age) for path, attrs in scan.groups.items()
        }
        return replace(scan, arrays=arrays, groups=groups)

    def presented(self, url: str, edits: Sequence[Discrepancy], age: Age) -> CheckedImport:
        """Return a file as the references present it, with each whole dataset decoded as the file says."""
        part = self._parts[url]
        comparison = self._comparisons[url]
        scan = comparison.scan
        arrays = self._written(url)
        for path, keys in comparison.keys.items():
            arrays[path] = replace(arrays[path], keys=keys)
        for path, at in comparison.datasets.items():
            own_edits = [edit for edit in edits if edit.path == path]
            keeps_bytes = any(
                edit.kind == DiscrepancyKind.VALUES or edit.aspect == decoding.STORAGE for edit in own_edits
            )
            recodings = [edit for edit in own_edits if edit.kind == DiscrepancyKind.DECODING]
            array = arrays[path]
            if keeps_bytes or path in comparison.partial:
                arrays[path] = replace(array, is_recoded=array.is_recoded or bool(recodings))
                continue
            arrays[path] = self._as_in_file(path, array, scan.arrays[at], recodings, age)
            if is_of_a_plugin(scan) and not scan.arrays[at].is_by_value:
                arrays[path] = _with_chunks_of(array, arrays[path])
        for path in (self._static & scan.arrays.keys()) - arrays.keys():
            arrays[path] = replace(scan.arrays[path], coordinates=None)

        # The digest of a scan marks a record that naming the file leaves as it is.
        is_whole = all(part.arrays[path].role != "data" for path in comparison.partial)
        digest = scan.source.digest if is_whole else fingerprint(Scan(arrays, {}))
        source = replace(scan.source, format=IMPORTED, digest=digest)
        return CheckedImport(**{**_fields_of(part), "arrays": arrays, "source": source}, is_whole=is_whole)

    def _as_in_file(
        self, path: str, array: StoredArray, dataset: StoredArray, edits: Sequence[Discrepancy], age: Age
    ) -> StoredArray:
        """Return a dataset under the names and with the edits of the references' array that stands for it."""
        attrs = self._with_added(path, array.attrs, dataset.attrs, age)
        encoding = dataset.layout.encoding.attrs
        for edit in edits:
            for name in MASKS if edit.aspect == decoding.MASK else [edit.aspect]:
                attrs.pop(name, None)
                encoding.pop(name, None)
                if name in array.attrs:
                    attrs[name] = encoding[name] = array.attrs[name]
        added = len(array.shape) - len(dataset.shape)
        if dataset.is_by_value:
            stored = StoredArray.by_value(dataset.dataset, array.dims, dataset.values().reshape(array.shape))
        else:
            stored = with_leading(dataset, array.dims[:added])
        return replace(
            stored,
            dims=array.dims,
            attrs=attrs,
            layout=replace(stored.layout, encoding=Encoding.from_attrs(encoding)),
            role=array.role,
            bounds_of=array.bounds_of,
            coordinates=array.coordinates,
            fixed=array.fixed,
            is_recoded=dataset.is_recoded or bool(edits),
        )


def _lists_names(name: str, value: Any) -> bool:
    """Tell whether an attribute only says that the TIFFs of an export have several names."""
    return name == NAME and str(value).startswith(format_differing_names([]))


def _has_other_sidecars(part: Scan, comparison: FileComparison, age: Age) -> bool:
    """Tell whether a TIFF's sidecars have another effect than at an export of ours. Version 0.2 applied none."""
    if not (part.source.sidecars or age == Age.VOUCHED):
        return False
    return parse_sidecars(part.source.sidecars).effect != parse_sidecars(comparison.scan.source.sidecars).effect


def _with_chunks_of(array: StoredArray, dataset: StoredArray) -> StoredArray:
    """Return a plug-in's dataset with the references' chunks. Its own can be read only under its own format."""
    layout = replace(array.layout, encoding=dataset.layout.encoding)
    return replace(dataset, layout=layout, table=array.table, extent=array.extent, padding=array.padding)


def _fields_of(scan: Scan) -> dict[str, Any]:
    return {field.name: getattr(scan, field.name) for field in fields(scan) if field.name != "is_whole"}
