"""An append holds the records of all its files, which are nearly alike. So what is equal becomes one object."""

import pickle
from collections.abc import Hashable, Mapping
from dataclasses import replace
from typing import Any, TypeVar

from virtualref.table.first_file import FirstFileMetadata
from virtualref.table.records import FileRecord

T = TypeVar("T")


class Sharing:
    """Holds each part of a record against that of the one before. Pickles tell apart what == does not, as 1 and 1.0."""

    def __init__(self) -> None:
        self._last: dict[Hashable, tuple[bytes, Any]] = {}

    def __call__(self, record: FileRecord) -> FileRecord:
        own = record.template
        template = FirstFileMetadata(
            variables=self._each("variables", own.variables),
            groups=self._each("groups", own.groups),
            directions=self._each("directions", own.directions),
            labels=self._each("labels", own.labels),
        )
        labels = tuple(
            found._replace(type=self._one((axis, "type"), found.type), attrs=self._one((axis, "attrs"), found.attrs))
            for axis, found in enumerate(record.labels)
        )
        encodings = self._one("encodings", record.encodings)
        cells = self._one("cells", record.cells)
        return replace(record, encodings=encodings, labels=labels, cells=cells, template=template)

    def _one(self, place: Hashable, value: T) -> T:
        data = pickle.dumps(value)
        if place not in self._last or self._last[place][0] != data:
            self._last[place] = data, value
        return self._last[place][1]

    def _each(self, place: str, values: Mapping[str, T]) -> Mapping[str, T]:
        """All of them if they are equal, and else those that are."""
        if (shared := self._one(place, values)) is not values:
            return shared
        return {path: self._one((place, path), value) for path, value in values.items()}
