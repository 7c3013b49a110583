"""What the CF conventions add to any format: each array's role and encoding, and inline coordinates."""

import math
from collections.abc import Callable, Iterator, Mapping
from dataclasses import replace

import numpy as np

from virtualref.errors import MissingFilterError, ReadError
from virtualref.formats.format import MAX_INLINE_BYTES, OpenFile
from virtualref.formats.prepared import PreparedArray
from virtualref.model.layout import Encoding, has_time_units
from virtualref.model.source import Source
from virtualref.model.stored import Attrs, Role, Scan, StoredArray, join_path, split_path
from virtualref.read import Reader

SMALL_BYTES = 64 << 10
COORDINATE_BYTES = 16 << 20  # for index coordinates and times, which opening a dataset reads anyway


def annotate(scan: Scan, opened: OpenFile) -> Scan:
    """Describe each array, and read those that combining and opening need."""
    reader = opened.reader()
    arrays = with_roles(scan).arrays

    def read(path: str) -> np.ndarray | None:
        try:
            return _read(arrays[path], scan.source, opened, reader)
        except ReadError as error:
            if isinstance(error.__cause__, MissingFilterError):
                return None
            raise ValueError(f"{path!r} is unreadable, as {error.__cause__}. Replace the file") from error

    arrays = {**arrays, **inlined(arrays, read)}
    return replace(scan, arrays=arrays | _with_positions_inlined(arrays, scan.source, opened, reader))


def _with_positions_inlined(
    arrays: Mapping[str, StoredArray], source: Source, opened: OpenFile, reader: Reader
) -> dict[str, StoredArray]:
    """Return the arrays that `isel` has cut, with the values of its dropped coordinates, while the file is open."""
    cut = {path: array for path, array in arrays.items() if isinstance(array, PreparedArray) and array.selected_by}
    dropped = {path: coordinate for array in cut.values() for path, coordinate in array.selected_by.items()}

    def read(path: str) -> np.ndarray | None:
        try:
            return _read(dropped[path], source, opened, reader)
        except ReadError:  # it is an error only if the coordinate is compared
            return None

    dropped |= inlined(dropped, read)
    return {
        path: replace(array, selected_by={name: dropped[name] for name in array.selected_by})
        for path, array in cut.items()
    }


def inlined(arrays: Mapping[str, StoredArray], read: Callable[[str], np.ndarray | None]) -> dict[str, StoredArray]:
    """Those that are to be inline, with the values that `read` gives by path. It may decline."""
    found = {}
    room = MAX_INLINE_BYTES
    for path, array in arrays.items():
        nbytes = math.prod(array.kept_shape) * array.layout.dtype.itemsize
        if nbytes <= min(_inline_limit(path, array), room) and (values := read(path)) is not None:
            found[path] = array.inlining(values)
            room = room - nbytes
    return found


def _read(array: StoredArray, source: Source, opened: OpenFile, reader: Reader) -> np.ndarray | None:
    """Most coordinates are one plain run of bytes, which takes less time to read than to plan for."""
    layout = array.layout
    table = array.table
    if array.fixed and array.nbytes <= SMALL_BYTES and not table.is_inline:
        whole = _read(replace(array, fixed=()), source, opened, reader)
        assert whole is not None
        positions = dict(array.fixed)
        return whole[(*(positions.get(axis, slice(None)) for axis in range(whole.ndim)), ...)]
    if array.fixed or table.is_inline:
        return reader.read_kept(source, array) if array.fixed else None
    is_plain = not (layout.filters or layout.file_type or layout.order or array.extent) and table.place is None
    if is_plain and layout.chunks == array.shape and table.nbytes.tolist() == [layout.chunk_nbytes]:
        return np.frombuffer(opened.read(int(table.offset[0]), layout.chunk_nbytes), layout.dtype).reshape(array.shape)
    return reader.read_stored(source, array)


def with_roles(scan: Scan) -> Scan:
    """Give each array its role and its encoding, from the attributes alone."""
    roles: dict[str, Role] = {}
    parents: dict[str, str] = {}
    for path, attrs in scan.groups.items():
        roles.update(dict.fromkeys(_named(attrs, "coordinates", path), "coordinate"))
    for path, array in scan.arrays.items():
        group, name = split_path(path)
        if name in array.dims:
            roles[path] = "coordinate"
        roles.update(dict.fromkeys(_named(array.attrs, "coordinates", group), "coordinate"))
    for path, array in scan.arrays.items():
        group = split_path(path)[0]
        for named in _named(array.attrs, "grid_mapping", group):
            roles[named] = "coordinate" if split_path(named)[1] in array.dims else "mapping"
        for attribute in ("bounds", "climatology"):
            parents.update(dict.fromkeys(_named(array.attrs, attribute, group), path))
    arrays = {}
    for path, array in scan.arrays.items():
        parent = parents.get(path, "") if parents.get(path) != path else ""
        attrs = {**_inherited(scan.arrays, parent, path), **array.attrs}
        encoding = Encoding.from_attrs(attrs)
        layout = array.layout if encoding == array.layout.encoding else replace(array.layout, encoding=encoding)
        role: Role = "bounds" if parent else roles.get(path, "data")
        arrays[path] = replace(array, layout=layout, role=role, bounds_of=parent)
    return replace(scan, arrays=arrays)


def _inline_limit(path: str, array: StoredArray) -> int:
    """Up to what size an array is inlined. Data variables are not, unless they are single values."""
    dims = array.kept_dims
    if dims == (split_path(path)[1],) or (array.role != "data" and array.layout.encoding.is_time):
        return COORDINATE_BYTES
    is_string = array.layout.dtype == "S1" and len(dims) <= 2
    return SMALL_BYTES if array.role != "data" or not dims or is_string else -1


def _named(attrs: Attrs, attribute: str, group: str) -> Iterator[str]:
    """The paths of the variables that an attribute lists."""
    value = attrs.get(attribute)
    for name in value.split() if isinstance(value, str) else ():
        if attribute != "grid_mapping" or name.endswith(":") or ":" not in value:  # type: ignore[operator]
            yield join_path(group, name.removesuffix(":"))


def _inherited(arrays: Mapping[str, StoredArray], parent: str, path: str) -> Attrs:
    """Time bounds take the units and calendar of their coordinate, unless they have their own."""
    attrs = arrays[parent].attrs if parent else {}
    if not (has_time_units(attrs) and str(attrs.get("bounds")) == split_path(path)[1]):
        return {}
    return {name: attrs[name] for name in ("units", "calendar") if name in attrs}
