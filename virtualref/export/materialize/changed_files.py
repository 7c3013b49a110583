"""Looking for the values of an earlier copy in the files that they came from, where those have changed or moved."""

from collections.abc import Callable, Collection, Hashable, Iterable, Iterator, Mapping
from functools import lru_cache
from typing import NamedTuple

import numpy as np
import pandas as pd
import xarray as xr

from virtualref.errors import VirtualRefError
from virtualref.export.materialize.comparison import (
    GroupOpener,
    are_equal,
    are_missing,
    find_labels,
    find_other_labels,
    groups_of,
    holds_dates,
    is_in_another_crs,
)
from virtualref.export.materialize.parts import SlabPart, SourceRecord
from virtualref.export.materialize.sharding import Shape
from virtualref.formats.netcdf import DEFAULT_FILLS
from virtualref.model.boxes import IndexBox
from virtualref.model.cf import decode
from virtualref.model.layout import Encoding
from virtualref.model.stored import ancestors, split_path
from virtualref.model.virtual import Group, VirtualArray
from virtualref.read import Reader
from virtualref.table.presence import is_netcdf_default

_OPEN_FILES = 256  # whose scans are kept from one variable to the next


class PresentFile(NamedTuple):
    """The present contents of a source file."""

    root: Group
    is_appended: bool  # whether the dataset has recorded the file as it is now
    numbered_dims: frozenset[str] = frozenset()  # their labels count the dataset's files, and say nothing of this one
    combined_dims: frozenset[str] = frozenset()


OpenPresentFile = Callable[[str], PresentFile]  # takes a URL, and raises VirtualRefError if the scan fails


class KnownFiles(NamedTuple):
    """All the files that a dataset knows, also those that were dropped or are out of view."""

    urls: Collection[str]
    open: OpenPresentFile


class ChangedFiles:
    """The files in which the values of a copy's sources may be found today. They are scanned on demand.

    Parameters
    ----------
    urls
        The URL of each source that is still there but has changed.
    new_places
        Gives the URLs to which a source may have moved.
    """

    def __init__(
        self,
        urls: Mapping[SourceRecord, str],
        new_places: Callable[[SourceRecord], Iterable[str]],
        open_file: OpenPresentFile,
        reader: Reader,
    ) -> None:
        self._urls = urls
        self._new_places = new_places
        self._open_file = open_file
        self._reader = reader
        self._open_once = lru_cache(_OPEN_FILES)(self._open)

    def open(self, record: SourceRecord) -> tuple[PresentFile, GroupOpener] | None:
        """Return a changed source's present contents, and the function that opens its groups.

        Return None if the source is not among the changed files, or cannot be scanned.
        """
        return self._open_once(self._urls[record]) if record in self._urls else None

    def open_candidates(self, record: SourceRecord) -> Iterator[tuple[PresentFile, GroupOpener]]:
        """Yield the source if it has changed, and then the files that it may have become.

        Only the source itself can hold corrections, so the other files are marked as not appended.
        """
        if opened := self.open(record):
            yield opened
        for url in self._new_places(record):
            if url != self._urls.get(record) and (opened := self._open_once(url)):
                file, groups = opened
                yield file._replace(is_appended=False), groups

    def _open(self, url: str) -> tuple[PresentFile, GroupOpener] | None:
        """Scan a file, and return its contents and the opener of its groups, or None if the scan fails."""
        try:
            file = self._open_file(url)
        except (VirtualRefError, OSError):
            return None
        return file, groups_of(file.root, self._reader)


class FileSearch:
    """A search for the values of one variable of a copy in the files that `parts` came from.

    A value survives if its file has an equal value under the same labels. If the file was appended again, any value
    there will do, because that is its correction. The labels are those of the file's dimensions. A view keeps them as
    coordinates even where it has other dimensions, as a series of forecasts does.
    """

    def __init__(self, path: str, old: GroupOpener, files: ChangedFiles, parts: Iterable[SlabPart]) -> None:
        self._path = path
        self._old = old
        self._files = files
        group, name = split_path(path)
        self._dims = old(group).variables[name].dims
        self._is_label = name in old(group).coords and not self._dims
        self._starts: dict[SourceRecord, Shape] = {}  # the first position that each file supplies
        for part in parts:
            for record in part.records:
                self._starts[record] = tuple(map(min, part.start, self._starts.get(record, part.start)))

    def survives(self, part: SlabPart, box: IndexBox, values: np.ndarray) -> np.ndarray:
        """Return a mask of the copy's values, in a box within a part, that the part's files still have."""
        survives = are_missing(values)
        for record in part.records:
            for file, groups in self._files.open_candidates(record):
                survives |= self._is_in_file(record, file, groups, box, values)
                if survives.all():
                    return survives
        return survives

    def can_correct(self, part: SlabPart, new_values: np.ndarray) -> np.ndarray:
        """Return a mask of the new values from a part's rewritten files that count as corrections.

        A value that its file has not written does not count. No value counts if the copy has dropped the label that
        identifies the old values.
        """
        can_correct = ~are_missing(new_values)
        for file, groups in filter(None, map(self._files.open, part.records)):
            can_correct &= self._is_written(file, new_values)
            if self._has_dropped_label(file, groups):
                can_correct[:] = False
        return can_correct

    def _is_written(self, file: PresentFile, values: np.ndarray) -> np.ndarray:
        """Return a mask of a file's decoded values that are neither missing nor netCDF's default fill."""
        is_written = ~are_missing(values)
        if values.dtype.kind in "OSTU":  # the default fill of text is the empty string
            empty = b"" if values.dtype.kind == "S" else ""
            return is_written & ~are_equal(values, np.full(values.shape, empty))
        array = file.root.all_arrays().get(self._path)
        if array is None or values.dtype.kind not in "iuf":
            return is_written
        fill = _decoded_default_fill(array)
        if fill is not None:
            is_written = is_written & (values != fill)
        return is_written

    def _has_dropped_label(self, file: PresentFile, groups: GroupOpener) -> bool:
        """Return whether a view has selected one of a file's dates or combine labels, and dropped its coordinate."""
        group, name = split_path(self._path)
        variables = groups(group).variables
        if name not in variables:
            return False
        for dim in map(str, variables[name].dims):
            is_dropped = dim not in self._dims and self._find_coordinate(dim) is None
            if not is_dropped:
                continue
            if dim in file.combined_dims or (dim in variables and holds_dates(variables[dim])):
                return True
        return False

    def _is_in_file(
        self, record: SourceRecord, file: PresentFile, groups: GroupOpener, box: IndexBox, values: np.ndarray
    ) -> np.ndarray:
        """Return a mask of the copy's values in a box that one file has, or has corrected.

        Along each of the file's dimensions, values are matched by label if possible, and otherwise by position.
        """
        group, name = split_path(self._path)
        nothing = np.zeros(values.shape, bool)
        variable = groups(group).variables.get(name)
        if variable is None or not variable.size:
            return nothing
        spans = dict(zip(self._dims, box, strict=True))
        sizes = dict(zip(self._dims, values.shape, strict=True))
        may_correct = file.is_appended and not (self._is_label or is_in_another_crs(self._old, groups, self._path))
        has_place = np.ones(values.shape, bool)
        key = {}
        for dim, length in variable.sizes.items():
            is_numbered = dim in file.numbered_dims
            labels = None if is_numbered else find_labels(groups, self._path, str(dim), length)
            copy_labels = self._find_coordinate(str(dim))
            if labels is not None and copy_labels is not None and labels.is_unique:
                positions = _find_positions(labels, copy_labels, spans)
            elif dim in spans:
                start = self._starts[record][self._dims.index(dim)]
                positions = xr.Variable([dim], np.array(spans[dim]) - start)
                may_correct &= labels is None and copy_labels is None and not self._has_dates_along(dim)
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
        is_corrected = may_correct & self._is_written(file, present)
        return has_place & (are_equal(values, present) | is_corrected)

    def _has_dates_along(self, dim: Hashable) -> bool:
        """Return whether dates of the copy label a dimension, though they are not its own coordinate."""
        return any(dim in labels.dims for _, _, labels in find_other_labels(self._old, self._path))

    def _find_coordinate(self, name: str) -> xr.Variable | None:
        """Return the copy's labels for one of a file's dimensions, from the variable's group or the nearest above."""
        for group in ancestors(self._path):
            coordinate = self._old(group).variables.get(name)
            if coordinate is not None and set(coordinate.dims) <= set(self._dims):
                return coordinate
        return None


def _decoded_default_fill(array: VirtualArray) -> np.ndarray | None:
    """Return the number that xarray shows for netCDF's default fill in one file's array.

    Return None if the array cannot have that fill.
    """
    default = DEFAULT_FILLS.get(array.dtype.str[1:])
    if default is None or array.dtype.kind not in "iuf" or "_FillValue" in array.attrs:
        return None
    stored = np.array([default], array.dtype)
    if not is_netcdf_default(stored.tobytes(), array.dtype):
        return None
    return np.asarray(decode(stored, Encoding.from_attrs(array.attrs))[0])


def _find_positions(labels: pd.Index, coordinate: xr.Variable, spans: Mapping[Hashable, range]) -> xr.Variable:
    """Return the position among `labels` of each value that a coordinate has within the given spans, or -1."""
    wanted = coordinate.isel({dim: slice(spans[dim].start, spans[dim].stop) for dim in coordinate.dims})
    positions = labels.get_indexer(pd.Index(wanted.values.ravel()))
    return xr.Variable(wanted.dims, positions.reshape(wanted.shape))
