"""Keeping one name for one thing over all the files of a table, where a format's names come from tables that change."""

from collections.abc import Collection, Iterator, Sequence
from dataclasses import replace

import numpy as np

from virtualref.errors import ScanError, count
from virtualref.formats.grib.keys import DROPPED, FieldKey, Split, parse_key, repeat_and_name, variable_at
from virtualref.formats.grib.levels import DIMENSIONS
from virtualref.formats.grib.makers import CENTRE, traits_of
from virtualref.formats.grib.names import SPECTRA
from virtualref.formats.grib.naming import NamesInUse, field_keys
from virtualref.formats.imported import IMPORTED
from virtualref.model.bands import PLAIN_KEY, is_image
from virtualref.model.chunks import Ints
from virtualref.model.sidecars import is_tiff_format
from virtualref.model.stored import Scan, split_path
from virtualref.storage.access import Storage
from virtualref.table.file_table import FileTable
from virtualref.table.settings import Settings
from virtualref.update.legacy.grib_format_2 import Fault, Format2

NamedKeys = frozenset[tuple[str, str]]  # each key of a scan's arrays, with the name of its array
_LABELS_OF_FIELDS = frozenset(["time", "step", "valid_time", "number", *SPECTRA, *DIMENSIONS])


class Naming:
    """The keys of a table's arrays, and of the scans that have been added since.

    `rescanned` are the table's files that this call scans again, so that their fields can get other names.
    """

    def __init__(self, table: FileTable, storage: Storage, rescanned: Collection[int]) -> None:
        self._table = table
        self._rescanned = np.array(list(rescanned), np.int64)
        self._has_labelled_makers = _has_labelled_makers(table.settings)
        self._format_2 = Format2(table, storage, self._rescanned, self._has_labelled_makers)
        self._recorded = table.names()
        self._added: dict[str, str] = {}
        self._settled: set[NamedKeys] = set()  # those that are known to agree, and have been added
        self._mended: set[str] = set()  # the variables whose fields get their names anew
        self._faults: dict[str, Fault] = {}
        if repeat_and_name(f"{table.settings.group}/")[0]:  # a scan that does not know the variables may lack the group
            self._format_2.look_at_all()
        self._gather()

    def _gather(self) -> None:
        """Put together the keys of the table, those that its files of format 2 have shown, and those of this call."""
        earlier = self._format_2
        faults = {name: fault for name in list(earlier.sightings) if (fault := earlier.fault_of(name))}
        self._faults = {name: fault for name, fault in faults.items() if len(self._staying(name))}
        mended = {name for name, fault in faults.items() if fault.is_misnamed and name not in self._faults}
        shown = [key for name in list(earlier.sightings) if name not in mended for key in earlier.keys_of(name)]
        shown += earlier.dropped_keys()
        self.stored = {text: name for text, name in self._recorded.items() if self._holds(text, name, mended)}
        self.stored |= {str(key): repeat_and_name(key.home)[1] for key in shown}
        newly_mended = mended - self._mended
        self._mended |= mended
        self._added = {text: name for text, name in self._added.items() if self._holds(text, name, newly_mended)}
        self.stored |= self._added
        self._names = NamesInUse(self.stored)
        self._dropped = {text for text in self.stored if _is_dropped(parse_key(text))}
        self._settled.clear()

    def _holds(self, text: str, name: str, mended: Collection[str]) -> bool:
        """Tell whether a key is still in force. One that only leaves a field out ends when `drop_variables` does."""
        key = parse_key(text)
        if key is None:
            return name not in mended
        if _is_dropped(key):
            return key.home in (variable_at(*repeat_and_name(path)) for path in self._table.settings.drop_variables)
        return repeat_and_name(key.home)[1] not in mended

    def adopt(self, scan: Scan) -> None:
        """Let the fields of references keep the variables that they have there, as far as those are free."""
        keys = named_keys(scan)
        if keys in self._settled:
            return
        fields = _field_keys(keys)
        self._look_for(fields)
        names = self._names
        at_home = [key for key in fields if names.with_home(key) == key]
        unknown = [key for key in fields if names.known_home(names.with_home(key)) is None]
        new = [key for key in unknown if not names.is_in_use(key.home)]
        homes = {key.home for key in (*at_home, *new)}
        for split in sorted(set(_splits(keys))):
            if split.home in homes and names.has_room_for(split):
                self._add(str(split), repeat_and_name(split.target)[1])
        if _has_own_dimension(scan, self._table.settings):  # it tells the centres apart, so they need no split
            new += at_home
        for key in new:
            self._add(str(key), repeat_and_name(key.home)[1])

    def agrees_with(self, scan: Scan) -> bool:
        """Tell whether each array of a scan has the name that a scan would give it now."""
        if PLAIN_KEY in self.stored and is_tiff_format(scan.source.format) and type(scan) is Scan:
            return all(PLAIN_KEY in array.keys for array in scan.arrays.values() if is_image(array.attrs))
        return self.agrees_with_keys(named_keys(scan))

    def agrees_with_keys(self, keys: NamedKeys) -> bool:
        if keys in self._settled:
            return True
        fields = _field_keys(keys)
        self._look_for(fields)
        for key in fields:
            self._split_off_centre(self._names.with_home(key))
        if any(self.stored.get(text, name) != name for text, name in keys if not parse_key(text)):
            return False
        splits = set(_splits(keys))
        if any(split not in self._names.splits[split.home] for split in splits):
            return False
        for key in fields:
            if self._names.with_home(key) != key:
                return False
            # The scan must have known each split that may apply. A key lacks the date of a reforecast's model.
            traits = traits_of(key.maker)
            for split in self._names.splits[key.home]:
                if split not in splits and traits.get(split.trait, split.value) == split.value:
                    return False
        return True

    def _look_for(self, keys: Sequence[FieldKey]) -> None:
        if not self._format_2:
            return
        has_news = False
        for key in keys:
            if str(key) not in self._recorded or self._format_2.is_rescanned:
                is_known = self._names.known_home(self._names.with_home(key)) is not None
                has_news |= self._format_2.look_for(key, is_known=is_known)
        if has_news:
            self._gather()

    def _split_off_centre(self, key: FieldKey) -> None:
        """Give a second centre's fields a variable of their own, unless a label tells the files of the two apart."""
        if self._has_labelled_makers or self._format_2.has_stem(key):
            return
        source = self._names.variable_of(key.home, key.maker)
        makers = [maker for maker in self._names.makers[key.home] if self._names.variable_of(key.home, maker) == source]
        centre = traits_of(key.maker)[CENTRE]
        if makers and not any(traits_of(maker)[CENTRE] == centre for maker in makers):
            split = self._names.split_off(key.home, source, CENTRE, centre)
            self._add(str(split), repeat_and_name(split.target)[1])

    def refusal(self, url: str, keys: NamedKeys) -> ScanError | None:
        """Return the error for a scan that shows a variable of the table to be wrong, unless this call mends that."""
        if keys in self._settled:
            return None
        names = {repeat_and_name(key.home)[1] for key in _field_keys(keys)}
        for name in sorted(names & self._faults.keys()):
            cause = f"the release that wrote the catalog's earlier files of {name!r} {self._faults[name].cause}"
            return self._needs_force(url, cause, self._staying(name))
        for split in _splits(keys):
            if str(split) not in self.stored and len(files := self._files_under(split)):
                cause = (
                    f"it has two fields of {split.source!r} for one place that differ in {split.trait!r}, and the "
                    "catalog has earlier files of both kinds under that name"
                )
                return self._needs_force(url, cause, files)
        return None

    def _needs_force(self, url: str, cause: str, files: Ints) -> ScanError:
        return ScanError(
            f"cannot add {url}: {cause}. To mend the catalog, append all its files together with this one, with "
            "force=True (--force), and then repeat any drops. Or append them to a new catalog. That concerns "
            f"{count(len(files), 'file')}, such as {self._table.url(int(files[0]))}; first drop any that are gone."
        )

    def _staying(self, name: str) -> Ints:
        """Return the files that have a variable, and that this call does not scan again."""
        numbers = [
            number
            for number, schema in self._table.active_schemas.items()
            if any(split_path(variable.dataset)[1] == name for variable in schema.variables.values())
        ]
        return self._staying_of(numbers)

    def _files_under(self, split: Split) -> Ints:
        """Return the files whose fields a new split would move, and that this call does not scan again."""
        numbers = []
        for number, schema in self._table.active_schemas.items():
            keys = (parse_key(text) for variable in schema.variables.values() for text in variable.keys)
            makers = (key.maker for key in keys if isinstance(key, FieldKey) and key.home == split.home)
            moved = (maker for maker in makers if traits_of(maker).get(split.trait) == split.value)
            if any(self._names.variable_of(split.home, maker) == split.source for maker in moved):
                numbers.append(number)
        return self._staying_of(numbers)

    def _staying_of(self, schemas: Sequence[int]) -> Ints:
        files = self._table.active_but(self._rescanned)
        return files[np.isin(self._table.schemas[files], schemas)]

    def add(self, keys: NamedKeys) -> None:
        if keys not in self._settled:
            for text, name in keys:
                self._add(text, name)
            self._settled.add(keys)

    def _add(self, text: str, name: str) -> None:
        self._added.setdefault(text, name)
        if text in self.stored:
            return
        self.stored[text] = name
        if key := parse_key(text):
            self._names.add(key)
            if isinstance(key, Split):
                self._settled.clear()

    def with_dropped_keys(self, scan: Scan) -> Scan:
        """Give one of a scan's arrays the keys that leave fields out under a name which they had in format 2.

        A dropped variable has no array to store them, and the files that show them may go.
        """
        if not self._dropped:
            return scan
        for path, array in scan.arrays.items():
            if array.keys:
                carrier = replace(array, keys=tuple(sorted({*array.keys, *self._dropped})))
                return replace(scan, arrays={**scan.arrays, path: carrier})
        return scan


def keys_of_format_2(table: FileTable, storage: Storage) -> dict[str, frozenset[str]]:
    """Return by name the keys that the files show for each GRIB variable which a table has from catalog format 2.

    Each has those of the fields that the settings leave out too, since these have no variable to carry them.
    """
    earlier = Format2(table, storage, np.empty(0, np.int64), _has_labelled_makers(table.settings))
    earlier.look_at_all()
    dropped = frozenset(map(str, earlier.dropped_keys()))
    return {name: dropped.union(map(str, earlier.keys_of(name))) for name in list(earlier.sightings)}


def named_keys(scan: Scan) -> NamedKeys:
    return frozenset((text, split_path(array.dataset)[1]) for array in scan.arrays.values() for text in array.keys)


def _field_keys(keys: NamedKeys) -> list[FieldKey]:
    return field_keys(text for text, _ in keys)


def _is_dropped(key: FieldKey | Split | None) -> bool:
    return isinstance(key, FieldKey) and key.maker == DROPPED


def _splits(keys: NamedKeys) -> Iterator[Split]:
    return (key for text, _ in keys if isinstance(key := parse_key(text), Split))


def _has_own_dimension(scan: Scan, settings: Settings) -> bool:
    """Tell whether Kerchunk references give a file a label of their author's own, and not only a new name for one."""
    if scan.source.format != IMPORTED:
        return False
    added = [scan.arrays[dim] for dim in settings.dims if dim in scan.arrays and dim not in _LABELS_OF_FIELDS]
    return any(coordinate.attrs.keys().isdisjoint(("standard_name", "axis")) for coordinate in added)


def _has_labelled_makers(settings: Settings) -> bool:
    """Tell whether a dimension has labels of the user's own, such as the centre or the member in a file's name."""
    return any(
        dim not in _LABELS_OF_FIELDS and rule is not None and rule.kind not in ("var", "since")
        for dim, rule in zip(settings.dims, settings.rules, strict=True)
    )
