"""Keeping one name for one thing over all the files of a table, where a format's names come from tables that change."""

from collections import defaultdict
from collections.abc import Iterator
from functools import cached_property

import numpy as np

from virtualref.concat.table import FileTable
from virtualref.errors import ScanError
from virtualref.formats.format import ScanOptions
from virtualref.formats.grib.naming import Key, Names, parameter_of
from virtualref.formats.scan import scan_file
from virtualref.model.bands import PLAIN_KEY, is_image
from virtualref.model.sidecars import is_tiff_format
from virtualref.model.stored import Scan, StoredArray, split_path
from virtualref.storage.access import Storage


class Naming:
    """The name for each key of a table's arrays, and of the scans that have been added since."""

    def __init__(self, table: FileTable, storage: Storage) -> None:
        self._table = table
        self._storage = storage
        self.stored = table.names()
        self._names = Names(self.stored)
        self._inspected: set[int] = set()

    def agrees_with(self, scan: Scan) -> bool:
        """Tell whether each array of a scan has the name that a scan would give it now."""
        if PLAIN_KEY in self.stored and is_tiff_format(scan.source.format):
            return all(PLAIN_KEY in array.keys for array in scan.arrays.values() if is_image(array.attrs))
        new = [(text, name) for text, name in _keys_and_names(scan) if self.stored.get(text) != name]
        is_misnamed = any(text in self.stored for text, _ in new)
        keys = [(key, name) for text, name in new if (key := Key.parse(text))]
        for key, name in keys:
            self._inspect_rivals(key, name)
        return not is_misnamed and all(self._names.name_of(key) == name for key, name in keys)

    def add(self, scan: Scan) -> None:
        for text, name in _keys_and_names(scan):
            self._add(text, name)

    def _add(self, text: str, name: str) -> None:
        if text not in self.stored:
            self.stored[text] = name
            if key := Key.parse(text):
                self._names.add(key, name)

    def _inspect_rivals(self, key: Key, name: str) -> None:
        """Find out what the variables of catalog format 2 are that a new kind of GRIB field might belong to.

        Their keys leave out some of what tells fields apart, so only their files can show it.
        """
        parameter = parameter_of(key.codes)
        for other, (parameters, file) in self._unproven.items():
            is_rival = other in (name, key.name) or parameter in parameters
            if is_rival and other not in self._names.taken and file not in self._inspected:
                self._inspected.add(file)
                self._inspect(file)

    @cached_property
    def _unproven(self) -> dict[str, tuple[set[str], int]]:
        """Return for each GRIB variable that has only keys of catalog format 2 its parameters, and its newest file."""
        table = self._table
        parameters: dict[str, set[str]] = defaultdict(set)
        newest: dict[str, int] = {}
        for number, schema in table.active_schemas.items():
            if not schema.format.startswith("grib/"):
                continue
            for variable in schema.variables.values():
                name = split_path(variable.dataset)[1]
                if variable.keys and name not in self._names.taken:
                    parameters[name].update(map(parameter_of, variable.keys))
                    newest[name] = max(newest.get(name, 0), self._newest_files[number])
        return {name: (parameters[name], file) for name, file in newest.items()}

    @cached_property
    def _newest_files(self) -> dict[int, int]:
        """Return the last active file of each schema."""
        files = self._table.active[::-1]
        schemas, first = np.unique(self._table.schemas[files], return_index=True)
        return dict(zip(schemas.tolist(), files[first].tolist(), strict=True))

    def _inspect(self, file: int) -> None:
        """Give each variable of a file the key of its first field, unless the file is gone or has changed."""
        (record,) = self._table.records([file])
        try:
            scan = scan_file(record.url, self._storage, ScanOptions(record.source.scope, "skip"))
        except ScanError:
            return
        if not scan.source.is_scan_of(record.source):
            return
        keys_by_place = {place: array.keys for array in scan.arrays.values() if array.keys for place in _places(array)}
        for path in sorted(record.schema.variables, key=len):  # a variable comes before its further fields
            variable = record.schema.variables[path]
            name = split_path(variable.dataset)[1]
            if variable.keys and name not in self._names.taken:
                first_place = min(_places(record.stored(path)), default=(0, 0))
                for text in keys_by_place.get(first_place, ()):
                    self._add(text, name)


def _keys_and_names(scan: Scan) -> Iterator[tuple[str, str]]:
    for array in scan.arrays.values():
        for text in array.keys:
            yield text, split_path(array.dataset)[1]


def _places(array: StoredArray) -> Iterator[tuple[int, int]]:
    return zip(array.table.offset.tolist(), array.table.nbytes.tolist(), strict=True)
