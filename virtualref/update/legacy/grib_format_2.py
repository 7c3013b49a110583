"""Finding out which GRIB fields the variables of catalog format 2 hold.

The keys of that format leave out some of what distinguishes fields, so only the files' headers can show it. Reading
them all would be slow, so a variable's files are searched only as far as new fields need it. A *stem* is the part of a
key's codes that format 2 has too. `scanning/naming.py` explains the other terms.
"""

from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from difflib import SequenceMatcher
from functools import cached_property
from operator import attrgetter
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
from virtualref.formats.grib.makers import first_difference
from virtualref.formats.grib.makers import traits_of as traits_of_maker
from virtualref.formats.grib.messages import find_fields
from virtualref.formats.grib.naming import NamesInUse
from virtualref.formats.grib.twins import labels_of
from virtualref.formats.grib.unknown import describe_known
from virtualref.formats.scan import open_source, recognise, scan_file
from virtualref.formats.traits import traits_of
from virtualref.model.chunks import Ints
from virtualref.model.stored import split_path
from virtualref.storage.access import Storage
from virtualref.table.file_table import FileTable
from virtualref.table.placement import Placement
from virtualref.table.records import FileRecord

# So many of the newest files are searched for a kind of field, and as many again that are spread over the rest.
_NEWEST_FILES = 48
_NEGATIVE = "_negative"


class Sighting(NamedTuple):
    """The fields of one kind and maker that one file supplies to a variable."""

    file: int
    key: FieldKey
    maker: str
    repeat: int  # the number of the first group `repeat_N` that has any of them, or 0
    numbers: frozenset[int | None]  # the numbers of the ensemble members in that group
    has_other_times: bool  # whether the record has other runs or steps than the messages state


class Fault(NamedTuple):
    """What is wrong with a variable of catalog format 2."""

    cause: str  # completes "the release that wrote the catalog's earlier files ..."
    is_misnamed: bool  # whether the variable's fields need other names


class _FieldGroup(NamedTuple):
    """What the fields of one sighting have in common."""

    key: FieldKey
    maker: str
    name: str  # of their variable


# The fields of one file, each with the number of its group `repeat_N`.
_GroupedFields = dict[_FieldGroup, list[tuple[int, DescribedField]]]


class Format2:
    """Reads the headers of the GRIB files that a table has from catalog format 2. It is false if there are none.

    Parameters
    ----------
    rescanned
        The ids of the files that the update scans again.
    has_labelled_makers
        Whether a label distinguishes the files of different makers, so that their fields may share a variable.

    Attributes
    ----------
    sightings
        What the files that have been read have shown, by the variable's name.
    """

    def __init__(self, table: FileTable, storage: Storage, rescanned: Ints, has_labelled_makers: bool) -> None:
        self._table = table
        self._storage = storage
        self._has_labelled_makers = has_labelled_makers
        self._rescanned = rescanned
        self._inspected: set[int] = set()
        self._sampled: set[str] = set()
        self._doubted: set[str] = set()  # the variables in which a difference counts even though no name shows it
        self._dropped: set[FieldKey] = set()
        self.sightings: dict[str, list[Sighting]] = defaultdict(list)
        self._names_by_stem: dict[str, set[str]] = defaultdict(set)
        self._schemas_by_name: dict[str, set[int]] = defaultdict(set)
        for number, schema in table.active_schemas.items():
            if not traits_of(schema.format).has_parameter_keys:
                continue
            for variable in schema.variables.values():
                name = split_path(variable.dataset)[1]
                for text in variable.parameter_ids:
                    if not parse_key(text):  # a key of format 2 is only the codes
                        self._names_by_stem[stem_of(text)].add(name)
                        self._schemas_by_name[name].add(number)

    def __bool__(self) -> bool:
        """Return whether the table has any GRIB variable from catalog format 2."""
        return bool(self._schemas_by_name)

    def has_stem(self, key: FieldKey) -> bool:
        """Return whether any variable from catalog format 2 has the stem of a key, and so may hold its fields."""
        return stem_of(key.codes) in self._names_by_stem

    @cached_property
    def is_rescanned(self) -> bool:
        """Whether the update scans any file of catalog format 2 again."""
        return bool(np.isin(self._table.schemas[self._rescanned], self._all_schemas).any())

    @cached_property
    def _all_schemas(self) -> list[int]:
        """The numbers of the schemas that have keys of catalog format 2."""
        return sorted(set().union(*self._schemas_by_name.values()))

    def _files_of(self, name: str) -> Ints:
        """Return the ids of the files that have a variable under keys of catalog format 2, the newest first."""
        files = self._table.active[::-1]
        return files[np.isin(self._table.schemas[files], list(self._schemas_by_name[name]))]

    def search_for(self, key: FieldKey, *, is_known: bool) -> bool:
        """Inspect the variables that a kind of field might belong to, and return whether that has shown anything new.

        `is_known` is whether the field already has a variable, in which case a few files are enough.
        """
        progress_before = (len(self._inspected), len(self._doubted))
        relatives = sorted(self._names_by_stem.get(stem_of(key.codes), ()))
        namesakes = sorted({key.name, repeat_and_name(key.home)[1]} & self._schemas_by_name.keys())
        for name in (*relatives, *namesakes):
            self._inspect_sample(name)
        if not is_known and self._dropped_name(key):
            # No variable leads to the files of a dropped field, so the newest file of each schema is tried.
            for schema, file in self._table.first_files(self._table.active[::-1]).items():
                if schema in self._all_schemas and not self._has_seen(key, relatives):
                    self._inspect(file)
        for name in relatives:
            is_thorough = self._needs_thorough_search(name)
            if is_thorough or not (is_known or self._has_seen(key, relatives)):
                for file in self._likeliest_files(name):
                    self._inspect(file)
                    if not is_thorough and self._has_seen(key, relatives):
                        break
            if self._is_all_rescanned(name) or self._has_returned(key, name):
                self._doubted.add(name)
        return (len(self._inspected), len(self._doubted)) != progress_before

    def inspect_all_variables(self) -> None:
        """Inspect a few files of each variable."""
        for name in self._schemas_by_name:
            self._inspect_sample(name)

    def _inspect_sample(self, name: str) -> None:
        """Inspect the two newest files of a variable, and its oldest."""
        if name not in self._sampled:
            self._sampled.add(name)
            files = self._files_of(name).tolist()
            for file in (*files[:2], files[-1]):
                self._inspect(file)

    def _needs_thorough_search(self, name: str) -> bool:
        """Return whether a variable may have depended on the order of messages, or can be mended by the update."""
        return any(sighting.repeat for sighting in self.sightings[name]) or self._is_all_rescanned(name)

    def _is_all_rescanned(self, name: str) -> bool:
        """Return whether the update scans again all the files that have a variable from catalog format 2."""
        return self.is_rescanned and bool(np.isin(self._files_of(name), self._rescanned).all())

    def _has_returned(self, key: FieldKey, name: str) -> bool:
        """Return whether a variable has had a kind of field, but does not have it in its newest file."""
        sightings = self.sightings[name]
        files = {sighting.file for sighting in sightings if _is_same_quantity(sighting.key, key)}
        return bool(files) and max(sighting.file for sighting in sightings) not in files

    def _has_seen(self, key: FieldKey, names: Sequence[str]) -> bool:
        """Return whether a kind of field has been found in any of the given variables, or among the dropped fields."""
        keys = [*self._dropped, *(sighting.key for name in names for sighting in self.sightings[name])]
        return any(_is_same_quantity(other, key) for other in keys)

    def _likeliest_files(self, name: str) -> Iterator[int]:
        """Yield the ids of the files of a variable that between them most likely have every kind of field in it."""
        files = self._files_of(name)
        yield from files[:_NEWEST_FILES].tolist()
        yield from np.intersect1d(files, self._newest_of_each_member).tolist()
        yield from files[:: len(files) // _NEWEST_FILES + 1].tolist()

    @cached_property
    def _newest_of_each_member(self) -> Ints:
        """The id of the last file at each label of the short dimensions other than the run and the step."""
        placement = Placement.of(self._table)
        files = [np.zeros(0, np.int64)]
        for axis, dim in enumerate(self._table.settings.dims):
            if dim not in ("time", "step") and len(placement.edges[axis]) <= 4 * _NEWEST_FILES:
                newest = np.zeros(len(placement.edges[axis]), np.int64)
                np.maximum.at(newest, placement.interval[:, axis], placement.boxes.file)
                files.append(newest)
        return np.concatenate(files)

    def _inspect(self, file: int) -> None:
        """Read the headers of one file, once, and add what they show to the sightings."""
        if file in self._inspected:
            return
        self._inspected.add(file)
        (record,) = self._table.records([file])
        variables = _variables_by_range(record)
        grouped: _GroupedFields = defaultdict(list)
        left_out = []
        for field in self._read_fields(record):
            offset = field.field.start
            size = field.field.stop - offset
            if (offset, size) in variables:
                repeat, name = variables[offset, size]
                grouped[_FieldGroup(field.kind.key, field.maker, name)].append((repeat, field))
            else:
                left_out.append(field)
        for field in left_out:
            self._note_left_out(field, grouped)

        for group, fields in grouped.items():
            first_repeat = min(repeat for repeat, _ in fields)
            sighting = Sighting(
                file=file,
                key=group.key,
                maker=group.maker,
                repeat=first_repeat,
                numbers=frozenset(field.number for repeat, field in fields if repeat == first_repeat),
                has_other_times=any(has_other_times_in_format_2(field) for _, field in fields),
            )
            self.sightings[group.name].append(sighting)

    def _note_left_out(self, field: DescribedField, grouped: _GroupedFields) -> None:
        """Make sure that a field which its file's record does not have stays out of the dataset.

        The settings must have left out either its variable, or its group `repeat_N`. In that case it is added to
        `grouped`, under the first such group that no field of its kind and labels is in.
        """
        key = field.kind.key
        relatives = {group: fields for group, fields in grouped.items() if group.key.kind == key.kind}
        if not relatives:
            if home := self._dropped_name(key):
                self._dropped.add(key._replace(maker=DROPPED, home=home))
            return
        taken_repeats = set()
        for fields in relatives.values():
            taken_repeats |= {repeat for repeat, other in fields if labels_of(other) == labels_of(field)}
        group = _FieldGroup(key, field.maker, name=next(iter(relatives)).name)
        if taken_repeats and group not in grouped:
            free_repeat = min(set(range(len(taken_repeats) + 1)) - taken_repeats)
            grouped[group].append((free_repeat, field))

    def _read_fields(self, record: FileRecord) -> list[DescribedField]:
        """Describe the fields of a file. The list is empty if the file is gone or has changed."""
        source = record.source
        try:
            with open_source(record.url, self._storage, source.scope) as stored:
                if stored.stamp != source.stamp:
                    scan = scan_file(record.url, self._storage, ScanOptions(source.scope, "skip"))
                    if not scan.source.is_scan_of(source):
                        return []
                _, opened, _ = recognise(stored)
                fields = find_fields(opened)[0]
                return describe_known(fields)[0]
        except (OSError, ValueError, ScanError):
            return []

    def _dropped_name(self, key: FieldKey) -> str | None:
        """Return the entry of `drop_variables` that was a field's name in catalog format 2, or None if none was."""
        parameter = key.name.partition("_")[0]
        likeness = {}
        for path in self._table.settings.drop_variables:
            repeat, name = repeat_and_name(path)
            if name.partition("_")[0] == parameter:
                likeness[variable_at(repeat, name)] = (_rate_likeness(name, key.name), -repeat)
        return max(likeness, key=likeness.__getitem__, default=None)

    def fault_of(self, name: str) -> Fault | None:
        """Return what the files that have been read show to be wrong with a variable, or None if they show nothing."""
        sightings = self._comparable_sightings(name)
        repeats_by_kind = defaultdict(set)
        sightings_by_repeat = defaultdict(list)
        for sighting in sightings:
            repeats_by_kind[sighting.key.kind, sighting.maker].add(sighting.repeat)
            sightings_by_repeat[sighting.repeat].append(sighting)
        if any(len(repeats) > 1 for repeats in repeats_by_kind.values()):
            return Fault("has told two kinds of field apart only by their order in each file", is_misnamed=True)
        is_doubted = name in self._doubted
        is_mixed = any(_are_several_quantities(together, is_doubted) for together in sightings_by_repeat.values())
        if is_mixed and not self._has_labelled_makers:
            return Fault("has put different kinds of field under that name", is_misnamed=True)
        if any(sighting.has_other_times for sighting in sightings):
            return Fault("has given it other runs or steps than its messages state", is_misnamed=False)
        return None

    def _comparable_sightings(self, name: str) -> list[Sighting]:
        """Return a variable's sightings. If each file has other unknown local bytes, those are left out of the keys."""
        sightings = self.sightings[name]
        files = {sighting.file for sighting in sightings}
        local_bytes = {sighting.key.local for sighting in sightings}
        pairs = {(sighting.file, sighting.key.local) for sighting in sightings}
        if len(files) > 1 and len(files) == len(local_bytes) == len(pairs):
            return [sighting._replace(key=sighting.key._replace(local=ANY_LOCAL_BYTES)) for sighting in sightings]
        return sightings

    def keys_of(self, name: str) -> Iterator[FieldKey | Split]:
        """Yield the keys that keep the fields of a variable, and of those of its name in `repeat_N`, where they are."""
        by_kind: dict[tuple[str, ...], dict[str, Sighting]] = defaultdict(dict)
        for sighting in sorted(self._comparable_sightings(name), key=attrgetter("repeat", "key", "maker")):
            by_kind[sighting.key.kind][sighting.maker] = sighting
        for by_maker in by_kind.values():
            home = variable_at(min(sighting.repeat for sighting in by_maker.values()), name)
            yield from (sighting.key.at(home) for sighting in by_maker.values())
            variables = {maker: variable_at(sighting.repeat, name) for maker, sighting in by_maker.items()}
            yield from _splits_for(home, variables)

    def dropped_keys(self) -> list[FieldKey]:
        """Return the keys of the fields found so far that `drop_variables` leaves out."""
        return sorted(self._dropped)


def _variables_by_range(record: FileRecord) -> dict[tuple[int, int], tuple[int, str]]:
    """Return the group `repeat_N` (or 0) and the name of each field's variable, by the field's offset and size."""
    variables = {}
    for path, variable in record.schema.variables.items():
        if variable.parameter_ids:
            chunks = record.stored(path).table
            for offset, size in zip(chunks.offset.tolist(), chunks.nbytes.tolist(), strict=True):
                variables[offset, size] = repeat_and_name(variable.dataset)
    return variables


def _is_same_quantity(key: FieldKey, other: FieldKey) -> bool:
    """Return whether two keys describe the same kind of field, whatever their codes and tables."""
    return key.meaning == other.meaning and key.local == other.local


def _rate_likeness(earlier_name: str, name: str) -> tuple[bool, float]:
    """Return a sort key for how likely two names are to be one field's. Most have gained words, or other digits."""
    return f"{name}_".startswith(f"{earlier_name}_"), SequenceMatcher(None, earlier_name, name).ratio()


def _are_several_quantities(sightings: Sequence[Sighting], is_doubted: bool) -> bool:
    """Return whether some fields must not share a variable. Members of both signs may, if their numbers differ.

    A difference that no name shows may come from a model's upgrade, so it counts only if the variable `is_doubted`.
    """
    names = NamesInUse({})
    numbers_by_home: dict[str, set[int | None]] = defaultdict(set)
    for sighting in sightings:
        key = sighting.key
        if not is_doubted:
            key = key._replace(meaning=key.name, local=ANY_LOCAL_BYTES)
        key = names.with_home(key)
        names.add(key)
        numbers_by_home[key.home] |= sighting.numbers
    if len({home.removesuffix(_NEGATIVE) for home in numbers_by_home}) > 1:
        return True
    return len(numbers_by_home) > 1 and bool(set.intersection(*numbers_by_home.values()))


def _splits_for(home: str, variables: Mapping[str, str]) -> Iterator[Split]:
    """Yield the splits that lead each maker's fields from a home to its variable.

    `variables` has each maker's variable, in the order of their groups `repeat_N`.
    """
    names = NamesInUse({})
    earlier_makers: list[str] = []
    for maker, variable in variables.items():
        for other in earlier_makers:
            source = names.variable_of(home, maker)
            trait = first_difference(maker, other)
            if trait and variables[other] != variable and source == names.variable_of(home, other):
                split = Split(
                    home=home,
                    order=len(names.splits[home]),
                    source=source,
                    trait=trait,
                    value=traits_of_maker(maker)[trait],
                    target=variable,
                )
                names.add(split)
                yield split
        earlier_makers.append(maker)
