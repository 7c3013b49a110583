"""At which of its cells a file has each variable.

A variable is absent where none of its chunks were written, and the fill that stands in for them means "missing". So
does netCDF's default fill, though xarray shows it as a number.
"""

import math
import warnings
from collections.abc import Mapping, Sequence
from functools import lru_cache, reduce

import numpy as np

from virtualref.errors import CombineError
from virtualref.formats.netcdf import DEFAULT_FILLS
from virtualref.model.cf import decode
from virtualref.model.chunks import Ints
from virtualref.model.layout import Encoding
from virtualref.model.stored import Scan, StoredArray
from virtualref.table.cells import MAX_BOXES, REMOVED, Cells
from virtualref.table.records import LabelledScan

# What netCDF puts where nothing was written, unless the variable has a _FillValue. Those of bytes are ordinary values.
_NETCDF_FILLS = {kind: fill for kind, fill in DEFAULT_FILLS.items() if kind not in ("i1", "u1")}


def find_cells(scan: Scan, arrays: Mapping[str, StoredArray], dims: Sequence[str], lengths: Sequence[int]) -> Cells:
    """`arrays` are the variables of the scan that can be absent, and `lengths` are the file's along `dims`."""
    cells = _given_cells(scan, dims, lengths)
    url = scan.source.url
    sparse = {path: array for path, array in arrays.items() if has_unwritten_fields(array)}
    layers = {path: written_cells(url, array, dims, lengths) for path, array in sparse.items()}
    if not layers:
        return cells
    grids = [one.edges for one in (cells, *layers.values())]
    edges = [reduce(np.union1d, along) for along in zip(*grids, strict=True)]
    _check_count(url, edges)
    absent = {path: layer.cut(edges).priority == REMOVED for path, layer in layers.items()}
    return cells.cut(edges)._replace(absent=absent)


def _given_cells(scan: Scan, dims: Sequence[str], lengths: Sequence[int]) -> Cells:
    """With the priorities that a file had where it was combined before, which may have been along fewer dimensions."""
    cells = Cells.whole(lengths)
    if not isinstance(scan, LabelledScan) or scan.cells is None:
        return cells
    edges = dict(zip(scan.labels, scan.cells.edges, strict=True))
    priority = scan.cells.priority
    order = [*edges, *(dim for dim in dims if dim not in edges)]
    priority = priority.reshape(priority.shape + (1,) * (len(dims) - len(edges))).transpose([*map(order.index, dims)])
    return Cells(tuple(map(edges.get, dims, cells.edges)), priority, {})


def has_unwritten_fields(array: StoredArray) -> bool:
    """Tell whether some of an array was never written, and none of that stands for a value."""
    layout = array.layout
    fills = _unwritten_values(array)
    return bool(fills) and all(
        is_netcdf_default(fill, layout.dtype) or is_missing(fill, layout.dtype, layout.encoding) for fill in fills
    )


def is_netcdf_default(element: bytes | None, dtype: np.dtype) -> bool:
    """Tell whether one stored element is netCDF's default fill for its type."""
    default = _NETCDF_FILLS.get(dtype.str[1:])
    return default is not None and element == np.array(default, dtype).tobytes()


def _unwritten_values(array: StoredArray) -> list[bytes]:
    """Return the elements that stand in for the parts of an array of numbers that were never written."""
    layout = array.layout
    if array.omits_fill or layout.dtype.kind not in "iufc":
        return []
    fills = []
    if len(array.table) < math.prod(array.grid):
        fills.append(layout.fill)
    if array.extent is not None:
        fills.append(array.padding)
    return [fill or bytes(layout.dtype.itemsize) for fill in fills]


@lru_cache(maxsize=256)
def is_missing(element: bytes, dtype: np.dtype, encoding: Encoding) -> bool:
    """Tell whether one stored element is decoded as a missing value."""
    with warnings.catch_warnings(action="ignore"):
        value = decode(np.frombuffer(element, dtype), encoding)[0]
    return value is None or bool(value != value)


def written_cells(url: str, array: StoredArray, dims: Sequence[str], lengths: Sequence[int]) -> Cells:
    """Return the cells of a file that had only this variable: REMOVED where it has no chunk."""
    table = array.table
    edges = []
    boxes = []
    for axis, position in array.fixed if len(table) else ():
        along = np.unravel_index(table.index, array.grid)[axis]
        table = table.take(np.flatnonzero(along == position // array.layout.chunks[axis]))
    for dim, length in zip(dims, lengths, strict=True):
        start = np.zeros_like(table.index)
        stop = np.full(1, length)
        if dim in array.dims and len(table):
            axis = array.dims.index(dim)
            chunks = array.layout.chunks
            start = np.unravel_index(table.index, array.grid)[axis] * chunks[axis]
            stop = np.minimum(start + chunks[axis], (array.extent or array.shape)[axis])
        edges.append(np.unique(np.concatenate([[0, length], start, stop])))
        boxes.append(edges[-1].searchsorted(start))
    _check_count(url, edges)
    priority = np.full([len(along) - 1 for along in edges], REMOVED, np.int32)
    priority[tuple(boxes)] = 0
    return Cells(tuple(edges), priority, {}).joined()


def _check_count(url: str, edges: Sequence[Ints]) -> None:
    if math.prod(len(along) - 1 for along in edges) > MAX_BOXES:
        raise CombineError(
            f"cannot place {url}: its written chunks are so scattered that they cut it into more than {MAX_BOXES} "
            "boxes. Combine along fewer dimensions, or leave it out."
        )
