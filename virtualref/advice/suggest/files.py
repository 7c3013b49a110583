"""The files that `suggest` has scanned, and the means to try a label rule on all of them."""

from collections.abc import Sequence
from dataclasses import replace
from functools import cached_property
from typing import NamedTuple

import numpy as np

from virtualref.advice.suggest.coordinates import as_positions, unify_rounded_labels
from virtualref.advice.suggest.guess import DimensionGuess, LabelOrigin
from virtualref.errors import VirtualRefError
from virtualref.model.dimensions import is_index
from virtualref.model.stored import Scan, StoredArray, split_path
from virtualref.read import Reader
from virtualref.table.label_rules import LabelRule
from virtualref.table.labels import Labels
from virtualref.table.settings import Settings
from virtualref.update.describing.labelling import find_labels


class NamedArray(NamedTuple):
    """An array of the first file."""

    path: str  # "" for an array above the scanned group
    name: str
    array: StoredArray

    @property
    def is_scalar(self) -> bool:
        """Whether the array has one value or one text, and is not the coordinate of a dimension."""
        return np.prod(value_shape(self.array)) == 1 and not is_index(self.name, self.array)


class ScannedFiles:
    """Some scanned files, on which label rules can be tried.

    The methods that try a rule return a list of one guess, or an empty list if the rule fails for any file.

    Attributes
    ----------
    scans
        The scans. Each has the attributes of all its groups under `asked`.
    first
        The first scan, which stands for all of them where only names and shapes matter.
    taken_names
        The names of the variables and the dimensions that any file has.
    """

    def __init__(self, scans: Sequence[Scan], reader: Reader) -> None:
        self.scans = scans
        self.first = scans[0]
        self._reader = reader
        self.taken_names: set[str] = set()
        for scan in scans:
            for path, array in scan.arrays.items():
                self.taken_names.update((split_path(path)[1], *array.dims))

    def read_labels(self, scan: Scan, dim: str, rule: str | None) -> Labels:
        """Return the labels that a rule gives one file. Raise VirtualRefError if it gives none."""
        return find_labels(scan, dim, Settings(dims=(dim,), rules=(LabelRule.of(rule),)), self._reader)

    def try_rule(self, dim: str, rule: str | None, origin: LabelOrigin, description: str) -> list[DimensionGuess]:
        """Try to label all the files by a rule. Their labels must be of one kind, such as dates or numbers."""
        try:
            settings = Settings(dims=(dim,), rules=(LabelRule.of(rule),))
            labels = [find_labels(scan, dim, settings, self._reader) for scan in self.scans]
        except VirtualRefError:
            return []
        families = {file.type and file.type.family for file in labels}
        if len(families) > 1 or None in families:
            return []
        return [DimensionGuess(dim, rule, origin, description, unify_rounded_labels(dim, labels))]

    def try_variable(self, name: str) -> list[DimensionGuess]:
        """Try to label a new dimension by each file's variable of that name."""
        return self.try_rule(name, None, "variable", f"each file's {name!r}")

    def try_dimension(self, name: str) -> list[DimensionGuess]:
        """Try to label a dimension of the files by its coordinate."""
        return self.try_rule(name, None, "dimension", "the files' own coordinate")

    def free_name(self, *wanted: str) -> str:
        """Return the first of the given names that the files do not use, or else the first name with a number."""
        numbered = (f"{wanted[0]}_{number}" for number in range(2, 99))
        return next(name for name in (*wanted, *numbered) if name not in self.taken_names)

    def data_share(self, dim: str) -> float:
        """Return the fraction of the first file's data that lies along a dimension."""
        data = [array for array in self.first.arrays.values() if array.role == "data"]
        along = sum(array.nbytes for array in data if dim in array.dims)
        return along / max(sum(array.nbytes for array in data), 1)

    @cached_property
    def arrays(self) -> list[NamedArray]:
        """The first file's arrays, except for bounds. The coordinates that the most data lies along come first."""
        inner = self.first.arrays.items()
        outer = self.first.outer.arrays.items() if self.first.outer else ()
        arrays = [NamedArray(path, split_path(path)[1], array) for path, array in inner if array.role != "bounds"]
        arrays += [NamedArray("", split_path(path)[1], array) for path, array in outer]
        return sorted(arrays, key=lambda item: -self.data_share(item.array.dims[0]) if len(item.array.dims) == 1 else 0)

    @cached_property
    def plain_arrays(self) -> list[NamedArray]:
        """The first file's small arrays that do not hold times."""
        return [item for item in self.arrays if not item.array.layout.encoding.is_time and item.array.table.is_inline]

    @cached_property
    def indexes(self) -> list[DimensionGuess]:
        """The files' own dimensions that have a coordinate, except for those of times."""
        names = [name for _, name, array in self.plain_arrays if is_index(name, array)]
        guesses = [guess for name in names for guess in self.try_dimension(name)]
        return [replace(guess, labels=as_positions(guess.dim, guess.labels)) for guess in guesses]


def value_shape(array: StoredArray) -> tuple[int, ...]:
    """Return the shape of an array's values. In an array of characters, the last axis runs within each value."""
    return array.kept_shape[:-1] if array.layout.dtype == "S1" else array.kept_shape


def data_attributes(scan: Scan) -> dict[str, object]:
    """Return the attributes of a file's data variable by path, if it has only one. A GeoTIFF's tags are there."""
    data = [path for path, array in scan.arrays.items() if array.role == "data"]
    if len(data) != 1 or scan.group:
        return {}
    return {f"{data[0]}/{name}": value for name, value in scan.arrays[data[0]].attrs.items()}
