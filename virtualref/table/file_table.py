"""Everything that is known of a set of combined files. The dataset is a pure function of it."""

from collections.abc import Iterable, Iterator, Sequence
from functools import cached_property
from typing import Literal, NamedTuple, Protocol, Self, TypeVar

import numpy as np

from virtualref.model.bands import FIRST_TIFF_FORMAT, PLAIN_KEY, PLAIN_NAME
from virtualref.model.chunks import Ints
from virtualref.model.layout import Encoding
from virtualref.model.pieces import FileBatch
from virtualref.model.source import Source, Stamp
from virtualref.model.stored import StoredArray, split_path
from virtualref.table.first_file import FirstFileMetadata
from virtualref.table.records import FileRecord, State
from virtualref.table.schema import Schema
from virtualref.table.settings import Settings

SourceField = Literal["url", "token", "digest", "checksum"]


class Boxes(NamedTuple):
    """The boxes of all files' `Cells`, as columns. They are in order of file, and then in C order."""

    file: Ints
    number: Ints  # among the boxes of its file
    start: Ints  # (boxes, combine dimensions), as is `stop`
    stop: Ints
    priority: np.ndarray
    absent: Ints  # a position in `absences`
    absences: list[frozenset[str]]  # the distinct sets of variables that a box lacks


class FileTable(Protocol):
    """A `FileRecord` for each file, to be read as columns. `catalog.table.PackedTable` knows how they are stored.

    A file is named by its id, and an array "by file" is indexed by that.
    """

    settings: Settings

    @property
    def template(self) -> FirstFileMetadata: ...

    @property
    def states(self) -> np.ndarray: ...  # by file

    @property
    def schemas(self) -> np.ndarray: ...  # by file: the number that `schema` takes

    @property
    def variants(self) -> Ints: ...  # by file: a number that is equal for files of one schema and the same encodings

    @property
    def lengths(self) -> Ints: ...  # by file and combine dimension

    def url(self, file: int) -> str: ...

    def schema(self, number: int) -> Schema: ...

    def shared(self, schema: Schema) -> Schema:
        """The one object that stands for all schemas equal to this."""

    def packed(self, record: FileRecord) -> FileRecord:
        """With its chunk tables as the bytes that would be stored, which take far less memory."""

    def boxes(self) -> Boxes: ...

    def labels(self, axis: int, files: Ints, positions: Ints, dtype: np.dtype, *, raw: bool = False) -> np.ndarray:
        """The key, or raw value, at each position in each file. `dtype` is the one that they have in all these."""

    def encodings(self, files: Ints, path: str) -> set[Encoding]:
        """Those that a variable has in some files, or that the labels of a combine dimension have."""

    def urls(self, files: Ints | None = None) -> list[str]:
        """Of some files, or of all."""

    def matching(self, field: SourceField, values: Sequence[str]) -> tuple[Ints, Ints]:
        """The files whose source has one of these values, ascending; and for each, the position of its value."""

    def starting_with(self, prefix: str) -> np.ndarray:
        """By file, whether its URL does."""

    def stamps(self, files: Ints) -> list[Stamp]: ...

    def sidecars(self, files: Ints) -> list[str]:
        """Return the `Source.sidecars` of some files."""

    def has_stamps(self, files: Ints, stamps: Sequence[Stamp]) -> list[bool]:
        """For each file, whether that is the stamp that it was recorded with."""

    def arrays(self, files: Ints, path: str) -> Iterator[tuple[Source, Schema, StoredArray]]:
        """One variable of each file, which is quicker to get than their records."""

    def file_batch(self, files: Ints, path: str, chunks: Ints) -> FileBatch:
        """Some chunks of a variable whose home is "tables", in files of one schema. No object is made for a file."""

    def records(self, files: Sequence[int] | Ints, *, tables: bool = True) -> list[FileRecord]:
        """Without `tables`, they lack the chunk tables that are loaded on demand."""

    def extended(self, records: Sequence[FileRecord], template: FirstFileMetadata | None = None) -> Self:
        """With these records added, or in place of those of the same ids."""

    def with_settings(self, settings: Settings) -> Self:
        """Return the same records under other settings, unchecked."""

    def __len__(self) -> int:
        return len(self.states)

    @cached_property
    def active(self) -> Ints:
        """The files that supply something."""
        return np.flatnonzero(self.states == State.ACTIVE)

    def first_files(self, files: Ints) -> dict[int, int]:
        """The schemas of some files, which must ascend, each with the first file that has it, in that order."""
        firsts = first_of_each(files, self.schemas)
        return dict(zip(self.schemas[firsts].tolist(), firsts.tolist(), strict=True))

    @cached_property
    def active_schemas(self) -> dict[int, Schema]:
        """By number, in order of arrival."""
        return {number: self.schema(number) for number in self.first_files(self.active)}

    @cached_property
    def all_schemas(self) -> dict[int, Schema]:
        """Those of the files that are not active too."""
        return {number: self.schema(number) for number in self.first_files(np.arange(len(self)))}

    def active_but(self, files: Sequence[int] | Ints) -> Ints:
        """The active files that are not among these, some of which may be yet to come."""
        is_other = self.states == State.ACTIVE
        files = np.asarray(files, np.int64)
        is_other[files[(files >= 0) & (files < len(self))]] = False
        return np.flatnonzero(is_other)

    def names(self) -> dict[str, str]:
        """For each of its arrays' `keys`, the name under which the first file that had it was scanned."""
        schemas = reversed(self.all_schemas.values())
        variables = (variable for schema in schemas for variable in schema.variables.values())
        names = {key: split_path(variable.dataset)[1] for variable in variables for key in variable.keys}
        if any(schema.format == FIRST_TIFF_FORMAT for schema in self.all_schemas.values()):
            names[PLAIN_KEY] = PLAIN_NAME
        return names

    def group_of(self, schema: Schema) -> str:
        """The group of its file that a schema describes. References that were added may have brought their own."""
        return schema.group or self.settings.group or ""

    def source_urls(self) -> list[str]:
        """Of all files, active or not. A file that another was moved over has none."""
        return list(filter(None, self.urls()))

    def find(self, many: Iterable[str]) -> dict[str, int]:
        """The files at those URLs that are known."""
        files, at = self.matching("url", many := list(many))
        return dict(zip(map(many.__getitem__, at.tolist()), files.tolist(), strict=True))


Table = TypeVar("Table", bound=FileTable)


def first_of_each(files: Ints, by_file: np.ndarray) -> Ints:
    """Of some files, the first that has each value of an array by file."""
    values = by_file[files]
    is_change = np.ones(len(values), bool)
    np.not_equal(values[1:], values[:-1], out=is_change[1:])
    changes = np.flatnonzero(is_change)
    return files[changes[np.sort(np.unique(values[changes], return_index=True)[1])]]


def distinct(numbers: np.ndarray) -> Ints:
    """`np.unique` for small non-negative integers, without the sort."""
    return numbers if (numbers[1:] > numbers[:-1]).all() else np.flatnonzero(np.bincount(numbers))
