"""Exporting a variable as one chunk for each file, which `virtualref.codec.HDF5File` reads."""

import numpy as np

from virtualref.export.manifest.plan import ArrayPlan, ChunkRanges, Chunks, Inexact, pieces_within
from virtualref.model.axis_map import NEW
from virtualref.model.chunks import Ints
from virtualref.model.grid import ChunkGrid
from virtualref.model.pieces import Piece
from virtualref.model.source import Source
from virtualref.model.virtual import VirtualArray
from virtualref.zarr_spec.codecs import WHOLE_FILE, Codecs
from virtualref.zarr_spec.dtypes import dtype_setting
from virtualref.zarr_spec.elements import zarr_dtype


def plan_whole_file(array: VirtualArray) -> ArrayPlan:
    """Raises Inexact unless each file, decoded by itself, is one chunk."""
    if array.dtype.hasobject or (array.common_type is not None and array.common_type.time_units is not None):
        raise Inexact("the whole-file codec does not convert times, nor strings of variable length")
    files: dict[tuple[int, ...], tuple[tuple[int, ...], Source]] = {}
    datasets: dict[str, str] = {}
    for piece in pieces_within(array, None):
        source = piece.source
        _check_whole(array, piece)
        if piece.origin in files:
            raise Inexact(f"{source.url} and {files[piece.origin][1].url} each hold a part of one chunk")
        files[piece.origin] = piece.shape, source
        datasets.setdefault(piece.stored.dataset, source.url)
    if len(datasets) != 1:
        raise Inexact(" but ".join(f"it is {path!r} in {url}" for path, url in datasets.items()) or "no file holds it")

    axes = tuple(
        _lengths(array, axis, {(origin[axis], shape[axis]): source for origin, (shape, source) in files.items()})
        for axis in range(len(array.shape))
    )
    grid = ChunkGrid(array.shape, axes)
    dtype = zarr_dtype(array)
    settings = {
        "id": WHOLE_FILE,
        "dataset": next(iter(datasets)),
        "shape": list(axes) if grid.is_regular else None,
        "dtype": dtype_setting(dtype),
        "decode_cf": array.common_type is not None,
        "fill_value": "NaN" if dtype.kind == "f" else None,
    }

    def chunks(rows: range | None) -> Chunks:
        for origin, (_, source) in files.items():
            if rows is None or origin[0] in rows:
                yield ChunkRanges(grid.locate(origin)[np.newaxis], source, np.array([0]), np.array([source.stamp.size]))

    return ArrayPlan(array, grid, Codecs(dtype, (settings,)), chunks, {source: False for _, source in files.values()})


def _check_whole(array: VirtualArray, piece: Piece) -> None:
    url = piece.source.url
    shape = piece.stored.shape
    (_, axes, steps, *_) = piece.axis_map
    if piece.source.format != "hdf5":
        raise Inexact(f"{url or 'its source'} was not scanned as an HDF5 file, which the whole-file codec needs")
    if piece.stored.fixed:
        raise Inexact(f"isel takes only a part of it from {url}")
    if piece.stored.is_recoded and array.common_type is not None:
        raise Inexact(f"the whole-file codec would decode it by the attributes in {url}, and not by set_attrs")
    if min(steps, default=0) < 0:
        raise Inexact(f"its axis {array.dims[steps.index(min(steps))]!r} is reversed in {url}")
    if axes != (NEW,) * (len(axes) - len(shape)) + tuple(range(len(shape))):
        raise Inexact(f"its axes are {piece.stored.dims} in {url}, not {array.dims}")
    if piece.shape != piece.axis_map.along(shape, 1):
        raise Inexact(f"{url} is not in the dataset as a whole: some of it is superseded, left out or in another order")


def _lengths(array: VirtualArray, axis: int, spans: dict[tuple[int, int], Source]) -> int | Ints:
    """The codec pads a file that is shorter than its chunk, so a chunk may reach over a gap or past the end."""
    longest = max(length for _, length in spans)
    if not any(origin % longest for origin, _ in spans):
        return longest
    reach = {origin: (origin + length, spans[origin, length]) for origin, length in sorted(spans)}
    edges = {0, array.shape[axis]}
    (end, before) = (0, next(iter(spans.values())))
    for origin, (stop, source) in reach.items():
        if origin < end:
            raise Inexact(f"{source.url} and {before.url} overlap in part along {array.dims[axis]!r}")
        edges |= {origin, stop}
        end = stop
        before = source
    return np.array(sorted(edges))
