"""Saving memory in an append, which keeps the records of all its files. Their equal parts become one object."""

import pickle
from collections.abc import Hashable, Mapping
from dataclasses import replace
from typing import Any, TypeVar

from virtualref.table.first_file import FirstFileMetadata
from virtualref.table.records import FileRecord

T = TypeVar("T")


class Sharing:
    """Compares each part of a record with the same part of the record before it.

    Parts are compared by their pickles, which distinguish values that == does not, such as 1 and 1.0.
    """

    def __init__(self) -> None:
        self._last: dict[Hashable, tuple[bytes, Any]] = {}  # the pickle and the value, by the name of the part

    def share(self, record: FileRecord) -> FileRecord:
        """Return an equal record, which uses the objects of the record before it wherever they are equal."""
        template = FirstFileMetadata(
            variables=self._share_entries("variables", record.template.variables),
            groups=self._share_entries("groups", record.template.groups),
            directions=self._share_entries("directions", record.template.directions),
            labels=self._share_entries("labels", record.template.labels),
        )
        shared_labels = []
        for axis, labels in enumerate(record.labels):
            label_type = self._share_value((axis, "type"), labels.type)
            attrs = self._share_value((axis, "attrs"), labels.attrs)
            shared_labels.append(labels._replace(type=label_type, attrs=attrs))
        encodings = self._share_value("encodings", record.encodings)
        cells = self._share_value("cells", record.cells)
        return replace(record, encodings=encodings, labels=tuple(shared_labels), cells=cells, template=template)

    def _share_value(self, part: Hashable, value: T) -> T:
        """Return the last value of some part if it equals this one. Otherwise remember this value, and return it."""
        pickled = pickle.dumps(value)
        if part not in self._last or self._last[part][0] != pickled:
            self._last[part] = (pickled, value)
        return self._last[part][1]

    def _share_entries(self, part: str, values: Mapping[str, T]) -> Mapping[str, T]:
        """Return the last mapping of some part if it equals this one, or else one that shares its equal entries."""
        shared = self._share_value(part, values)
        if shared is not values:
            return shared
        return {path: self._share_value((part, path), value) for path, value in values.items()}
