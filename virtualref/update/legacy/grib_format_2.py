"""Finding out which GRIB fields the variables of catalog format 2 hold.

That format's keys leave out some of what tells fields apart, so only the files can show it.
"""

from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from difflib import SequenceMatcher
from functools import cached_property
from typing import NamedTuple

import numpy as np

from virtualref.errors import ScanError
from virtualref.formats.format import ScanOptions
from virtualref.formats.grib.keys import (
    ANY_LOCAL_BYTES,
    DROPPED,
    FieldKey,
    Split,
    parse_key,
    repeat_and_name,
    stem_of,
    variable_at,
)
from virtualref.formats.grib.kinds import DescribedField, has_other_times_in_format_2
from virtualref.formats.grib.makers import first_difference, traits_of
from virtualref.formats.grib.messages import find_fields
from virtualref.formats.grib.naming import NamesInUse
from virtualref.formats.grib.twins import labels_of
from virtualref.formats.grib.unknown import describe_known
from virtualref.formats.scan import open_source, recognise, scan_file
from virtualref.model.chunks import Ints
from virtualref.model.stored import split_path
from virtualref.storage.access import Storage
from virtualref.table.file_table import FileTable
from virtualref.table.placement import Placement
from virtualref.table.records import FileRecord

_NEWEST_FILES = 48  # how many are searched for a kind of field, beside as many that are spread over the rest
_NEGATIVE = "_negative"


class Sighting(NamedTuple):
    """The fields of one kind and maker in one file of a variable."""

    file: int
    key: FieldKey
    maker: str
    repeat: int  # the first of the groups `repeat_N` that has any, or 0
    numbers: frozenset[int | None]  # of the members there
    has_other_times: bool


class Fault(NamedTuple):
    cause: str
    is_misnamed: bool  # whether the variable's fields need other names


class Format2:
    """Reads the headers of a table's files of that format, as far as new fields need it."""

    def __init__(self, table: FileTable, storage: Storage, rescanned: Ints, has_labelled_makers: bool) -> None:
        self._table = table
        self._storage = storage
        self._has_labelled_makers = has_labelled_makers
        self._rescanned = rescanned
        self._inspected: set[int] = set()
        self._sampled: set[str] = set()
        self._doubted: set[str] = set()  # the variables in which a difference counts though no name shows it
        self._dropped: set[FieldKey] = set()
        self.sightings: dict[str, list[Sighting]] = defaultdict(list)  # by the variable's name
        self._stems: dict[str, set[str]] = defaultdict(set)  # the names of the variables that have each
        self._schemas: dict[str, set[int]] = defaultdict(set)  # by name
        for number, schema in table.active_schemas.items():
            variables = schema.variables.values() if schema.format.startswith("grib/") else ()
            for variable in variables:
                name = split_path(variable.dataset)[1]
                for codes in (text for text in variable.keys if not parse_key(text)):
                    self._stems[stem_of(codes)].add(name)
                    self._schemas[name].add(number)

    def __bool__(self) -> bool:
        return bool(self._schemas)

    def has_stem(self, key: FieldKey) -> bool:
        return stem_of(key.codes) in self._stems

    @cached_property
    def is_rescanned(self) -> bool:
        """Whether this call scans a file of that format again."""
        return bool(np.isin(self._table.schemas[self._rescanned], self._all_schemas).any())

    @cached_property
    def _all_schemas(self) -> list[int]:
        return sorted(set().union(*self._schemas.values()))

    def _files_of(self, name: str) -> Ints:
        """Return the files that have a variable under the keys of that format, the newest first."""
        files = self._table.active[::-1]
        return files[np.isin(self._table.schemas[files], list(self._schemas[name]))]

    def look_for(self, key: FieldKey, *, is_known: bool) -> bool:
        """Inspect the variables that a field might belong to. Return whether that has shown anything new."""
        before = (len(self._inspected), len(self._doubted))
        relatives = sorted(self._stems.get(stem_of(key.codes), ()))
        namesakes = sorted({key.name, repeat_and_name(key.home)[1]} & self._schemas.keys())
        for name in (*relatives, *namesakes):
            self._inspect_sample(name)
        if not is_known and self._dropped_name(key):
            for schema, file in self._table.first_files(self._table.active[::-1]).items():
                if schema in self._all_schemas and not self._has_seen(key, relatives):
                    self._inspect(file)
        for name in relatives:
            is_thorough = self._needs_thorough_search(name)
            if is_thorough or not (is_known or self._has_seen(key, relatives)):
                for file in self._candidates(name):
                    self._inspect(file)
                    if not is_thorough and self._has_seen(key, relatives):
                        break
            if self._is_all_rescanned(name) or self._has_returned(key, name):
                self._doubted.add(name)
        return (len(self._inspected), len(self._doubted)) != before

    def look_at_all(self) -> None:
        for name in self._schemas:
            self._inspect_sample(name)

    def _inspect_sample(self, name: str) -> None:
        """Inspect the two newest files of a variable, and its oldest."""
        if name not in self._sampled:
            self._sampled.add(name)
            files = self._files_of(name).tolist()
            for file in (*files[:2], files[-1]):
                self._inspect(file)

    def _needs_thorough_search(self, name: str) -> bool:
        """Tell whether a variable may have depended on the order of messages, or can be mended by this call."""
        if any(seen.repeat for seen in self.sightings[name]):
            return True
        return self._is_all_rescanned(name)

    def _is_all_rescanned(self, name: str) -> bool:
        return self.is_rescanned and bool(np.isin(self._files_of(name), self._rescanned).all())

    def _has_returned(self, key: FieldKey, name: str) -> bool:
        """Tell whether a variable has had a kind of field, but not in its newest file."""
        sightings = self.sightings[name]
        files = {seen.file for seen in sightings if _is_same_thing(seen.key, key)}
        return bool(files) and max(seen.file for seen in sightings) not in files

    def _has_seen(self, key: FieldKey, names: Sequence[str]) -> bool:
        keys = [*self._dropped, *(seen.key for name in names for seen in self.sightings[name])]
        return any(_is_same_thing(other, key) for other in keys)

    def _candidates(self, name: str) -> Iterator[int]:
        """Yield the files of a variable that most likely have between them all that it holds."""
        files = self._files_of(name)
        yield from files[:_NEWEST_FILES].tolist()
        yield from np.intersect1d(files, self._newest_of_each_member).tolist()
        yield from files[:: len(files) // _NEWEST_FILES + 1].tolist()

    @cached_property
    def _newest_of_each_member(self) -> Ints:
        """Return the last file at each label of the dimensions other than the run and the step."""
        placement = Placement.of(self._table)
        files = [np.zeros(0, np.int64)]
        for axis, dim in enumerate(self._table.settings.dims):
            if dim not in ("time", "step") and len(placement.edges[axis]) <= 4 * _NEWEST_FILES:
                newest = np.zeros(len(placement.edges[axis]), np.int64)
                np.maximum.at(newest, placement.interval[:, axis], placement.boxes.file)
                files.append(newest)
        return np.concatenate(files)

    def _inspect(self, file: int) -> None:
        if file in self._inspected:
            return
        self._inspected.add(file)
        (record,) = self._table.records([file])
        variables = _variables_by_place(record)
        kept: dict[tuple[FieldKey, str, str], list[tuple[int, DescribedField]]] = defaultdict(list)
        left_out = []
        for field in self._fields(record):
            if variable := variables.get((field.field.start, field.field.stop - field.field.start)):
                repeat, name = variable
                kept[field.kind.key, field.maker, name].append((repeat, field))
            else:
                left_out.append(field)
        for field in left_out:
            self._note_left_out(field, kept)
        for (key, maker, name), fields in kept.items():
            first = min(repeat for repeat, _ in fields)
            numbers = frozenset(field.number for repeat, field in fields if repeat == first)
            has_other_times = any(has_other_times_in_format_2(field) for _, field in fields)
            self.sightings[name].append(Sighting(file, key, maker, first, numbers, has_other_times))

    def _note_left_out(
        self, field: DescribedField, kept: dict[tuple[FieldKey, str, str], list[tuple[int, DescribedField]]]
    ) -> None:
        """Keep a field out that its file's record lacks, as one whose variable or group the settings leave out."""
        own = field.kind.key
        relatives = {origin: fields for origin, fields in kept.items() if origin[0].kind == own.kind}
        if not relatives:
            if home := self._dropped_name(own):
                self._dropped.add(own._replace(maker=DROPPED, home=home))
            return
        name = next(iter(relatives))[2]
        others = (item for fields in relatives.values() for item in fields)
        taken = {repeat for repeat, other in others if labels_of(other) == labels_of(field)}
        if taken and (own, field.maker, name) not in kept:
            kept[own, field.maker, name].append((min(set(range(len(taken) + 1)) - taken), field))

    def _fields(self, record: FileRecord) -> list[DescribedField]:
        """Describe the fields of a file, unless it is gone or has changed."""
        source = record.source
        try:
            with open_source(record.url, self._storage, source.scope) as stored:
                if stored.stamp != source.stamp:
                    scan = scan_file(record.url, self._storage, ScanOptions(source.scope, "skip"))
                    if not scan.source.is_scan_of(source):
                        return []
                _, opened, _ = recognise(stored)
                return describe_known(find_fields(opened)[0])[0]
        except (OSError, ValueError, ScanError):
            return []

    def _dropped_name(self, key: FieldKey) -> str | None:
        """Return the name in `drop_variables` that a field had in that format, if the catalog leaves it out."""
        parameter = key.name.partition("_")[0]
        paths = map(repeat_and_name, self._table.settings.drop_variables)
        likeness = {
            variable_at(repeat, name): (_likeness(name, key.name), -repeat)
            for repeat, name in paths
            if name.partition("_")[0] == parameter
        }
        return max(likeness, key=likeness.__getitem__, default=None)

    def fault_of(self, name: str) -> Fault | None:
        """Return what the files that have been read show to be wrong with a variable."""
        sightings = self._with_varying_bytes(name)
        repeats = defaultdict(set)
        by_repeat = defaultdict(list)
        for seen in sightings:
            repeats[seen.key.kind, seen.maker].add(seen.repeat)
            by_repeat[seen.repeat].append(seen)
        if any(len(numbers) > 1 for numbers in repeats.values()):
            return Fault("has told two kinds of field apart only by their order in each file", is_misnamed=True)
        is_doubted = name in self._doubted
        is_merged = any(_are_several_things(held, is_doubted) for held in by_repeat.values())
        if is_merged and not self._has_labelled_makers:
            return Fault("has put different kinds of field under that name", is_misnamed=True)
        if any(seen.has_other_times for seen in sightings):
            return Fault("has given it other runs or steps than its messages state", is_misnamed=False)
        return None

    def _with_varying_bytes(self, name: str) -> list[Sighting]:
        """Return a variable's sightings, without their unknown local bytes if each file has other ones."""
        sightings = self.sightings[name]
        files = {seen.file for seen in sightings}
        pairs = {(seen.file, seen.key.local) for seen in sightings}
        if 1 < len(files) == len(pairs) == len({local for _, local in pairs}):
            return [seen._replace(key=seen.key._replace(local=ANY_LOCAL_BYTES)) for seen in sightings]
        return sightings

    def keys_of(self, name: str) -> Iterator[FieldKey | Split]:
        """Yield the keys that lead the fields of a variable, and of its namesakes in `repeat_N`, to where they are."""
        by_kind: dict[tuple[str, ...], dict[str, Sighting]] = defaultdict(dict)
        for seen in sorted(self._with_varying_bytes(name), key=lambda seen: (seen.repeat, seen.key, seen.maker)):
            by_kind[seen.key.kind][seen.maker] = seen
        for by_maker in by_kind.values():
            home = variable_at(min(seen.repeat for seen in by_maker.values()), name)
            yield from (seen.key.at(home) for seen in by_maker.values())
            yield from _splits(home, {maker: variable_at(seen.repeat, name) for maker, seen in by_maker.items()})

    def dropped_keys(self) -> list[FieldKey]:
        return sorted(self._dropped)


def _variables_by_place(record: FileRecord) -> dict[tuple[int, int], tuple[int, str]]:
    """Return for the offset and the size of each field its variable's group `repeat_N`, or 0, and name."""
    variables = {}
    for path, variable in record.schema.variables.items():
        if variable.keys:
            chunks = record.stored(path).table
            for place in zip(chunks.offset.tolist(), chunks.nbytes.tolist(), strict=True):
                variables[place] = repeat_and_name(variable.dataset)
    return variables


def _is_same_thing(key: FieldKey, other: FieldKey) -> bool:
    return (key.meaning, key.local) == (other.meaning, other.local)


def _likeness(name: str, other: str) -> tuple[bool, float]:
    """Rate two names as a field's earlier and present one. Mostly the present one has gained words, or other digits."""
    return f"{other}_".startswith(f"{name}_"), SequenceMatcher(None, name, other).ratio()


def _are_several_things(sightings: Sequence[Sighting], is_doubted: bool) -> bool:
    """Tell whether fields must not share a variable. Members of both signs may, if their numbers tell them apart.

    What no name shows may have changed with a model's upgrade, so it counts only where there is doubt of that.
    """
    names = NamesInUse({})
    numbers: dict[str, set[int | None]] = defaultdict(set)
    for seen in sightings:
        key = seen.key if is_doubted else seen.key._replace(meaning=seen.key.name, local=ANY_LOCAL_BYTES)
        key = names.with_home(key)
        names.add(key)
        numbers[key.home] |= seen.numbers
    if len({home.removesuffix(_NEGATIVE) for home in numbers}) > 1:
        return True
    return len(numbers) > 1 and bool(set.intersection(*numbers.values()))


def _splits(home: str, variables: Mapping[str, str]) -> Iterator[Split]:
    """Yield the splits that lead each maker's fields to its variable. The makers come in the order of those."""
    names = NamesInUse({})
    earlier: list[str] = []
    for maker, variable in variables.items():
        for other in earlier:
            source = names.variable_of(home, maker)
            trait = first_difference(maker, other)
            if trait and variables[other] != variable and source == names.variable_of(home, other):
                split = Split(home, len(names.splits[home]), source, trait, traits_of(maker)[trait], variable)
                names.add(split)
                yield split
        earlier.append(maker)
