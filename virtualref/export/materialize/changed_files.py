"""Looking for the values of an earlier copy in the files that they came from, where those have changed since."""

from collections.abc import Callable, Hashable, Iterable, Mapping
from functools import lru_cache
from typing import NamedTuple

import numpy as np
import pandas as pd
import xarray as xr

from virtualref.errors import VirtualRefError
from virtualref.export.materialize.blocks import Box
from virtualref.export.materialize.comparison import Groups, are_equal, find_labels, groups_of
from virtualref.export.materialize.parts import Origin, Part
from virtualref.export.materialize.sharding import Shape
from virtualref.model.stored import ancestors, split_path
from virtualref.model.virtual import Group
from virtualref.read import Reader

_OPEN_FILES = 256  # whose scans are kept from one variable to the next


class PresentFile(NamedTuple):
    """What a source holds now."""

    root: Group
    is_appended: bool  # whether the dataset has recorded the file as it is now
    numbered_dims: frozenset[str] = frozenset()  # their labels count the dataset's files, and say nothing of this one


OpenPresentFile = Callable[[str], PresentFile]  # takes a URL, and raises VirtualRefError if that cannot be scanned


class ChangedFiles:
    """The sources of a copy that are still there but have changed, each with its URL. They are scanned on demand."""

    def __init__(self, urls: Mapping[Origin, str], open_file: OpenPresentFile, reader: Reader) -> None:
        self._urls = urls
        self._open_file = open_file
        self._reader = reader
        self._open_once = lru_cache(_OPEN_FILES)(self._open)

    def open(self, origin: Origin) -> tuple[PresentFile, Groups] | None:
        """Return what a source holds now, or None if it is not among these or cannot be scanned."""
        return self._open_once(self._urls[origin]) if origin in self._urls else None

    def _open(self, url: str) -> tuple[PresentFile, Groups] | None:
        try:
            file = self._open_file(url)
        except (VirtualRefError, OSError):
            return None
        return file, groups_of(file.root, self._reader)


class FileSearch:
    """Looks for the values of one variable of a copy in the changed files that `parts` came from.

    A value survives if its file has an equal one under the same labels. If the file was appended again, any value
    there will do, since that is its correction. The labels are those of the file's dimensions. A view keeps them as
    coordinates, also where it has other dimensions, as a series of forecasts does.
    """

    def __init__(self, path: str, old: Groups, files: ChangedFiles, parts: Iterable[Part]) -> None:
        self._path = path
        self._old = old
        self._files = files
        group, name = split_path(path)
        self._dims = old(group).variables[name].dims
        self._is_label = name in old(group).coords and not self._dims
        self._starts: dict[Origin, Shape] = {}  # the first position that each file supplies
        for part in parts:
            for origin in part.origins:
                self._starts[origin] = tuple(map(min, part.start, self._starts.get(origin, part.start)))

    def survives(self, part: Part, box: Box, values: np.ndarray) -> np.ndarray:
        """Tell for each of the copy's values in a box within a part whether the part's files still have it."""
        survives = np.zeros(values.shape, bool)
        for origin in part.origins:
            if (opened := self._files.open(origin)) is not None:
                file, groups = opened
                survives |= self._is_in_file(origin, file, groups, box, values)
        return survives

    def _is_in_file(
        self, origin: Origin, file: PresentFile, groups: Groups, box: Box, values: np.ndarray
    ) -> np.ndarray:
        group, name = split_path(self._path)
        nothing = np.zeros(values.shape, bool)
        variable = groups(group).variables.get(name)
        if variable is None or not variable.size:
            return nothing
        spans = dict(zip(self._dims, box, strict=True))
        sizes = dict(zip(self._dims, values.shape, strict=True))
        may_correct = file.is_appended and not self._is_label
        has_place = np.ones(values.shape, bool)
        key = {}
        for dim, length in variable.sizes.items():
            is_numbered = dim in file.numbered_dims
            labels = None if is_numbered else find_labels(groups, self._path, str(dim), length)
            wanted = self._find_coordinate(str(dim))
            if labels is not None and wanted is not None and labels.is_unique:
                positions = _find_positions(labels, wanted, spans)
            elif dim in spans:
                start = self._starts[origin][self._dims.index(dim)]
                positions = xr.Variable([dim], np.array(spans[dim]) - start)
                may_correct &= labels is None and wanted is None
            elif length == 1:
                positions = xr.Variable([], 0)
                may_correct = False
            else:
                return nothing
            has_place &= ((positions >= 0) & (positions < length)).set_dims(sizes).values
            key[dim] = positions.clip(0, length - 1)
        if not has_place.any():
            return nothing
        present = variable.isel(key).load().set_dims(sizes).values
        return has_place & (~pd.isnull(present) if may_correct else are_equal(values, present))

    def _find_coordinate(self, name: str) -> xr.Variable | None:
        """Return the copy's labels for one of a file's dimensions, from the variable's group or the nearest above."""
        for group in ancestors(self._path):
            coordinate = self._old(group).variables.get(name)
            if coordinate is not None and set(coordinate.dims) <= set(self._dims):
                return coordinate
        return None


def _find_positions(labels: pd.Index, coordinate: xr.Variable, spans: Mapping[Hashable, range]) -> xr.Variable:
    """Return the position among `labels` of each value that a coordinate has within some spans, or -1."""
    wanted = coordinate.isel({dim: slice(spans[dim].start, spans[dim].stop) for dim in coordinate.dims})
    positions = labels.get_indexer(pd.Index(wanted.values.ravel()))
    return xr.Variable(wanted.dims, positions.reshape(wanted.shape))
