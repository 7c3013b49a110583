"""A field's grid, as dimensions and coordinates."""

import hashlib
from collections.abc import Mapping
from contextlib import suppress
from functools import lru_cache
from typing import NamedTuple

import numpy as np

from virtualref.formats.describing import Decoder, computed, inline
from virtualref.formats.grib.decoding import coordinates
from virtualref.formats.grib.library import Message, without_values
from virtualref.formats.grib.messages import Field
from virtualref.model.stored import StoredArray

MAX_POINTS = 1 << 28
_ATTRS = {
    "latitude": {"units": "degrees_north", "standard_name": "latitude", "long_name": "latitude"},
    "longitude": {"units": "degrees_east", "standard_name": "longitude", "long_name": "longitude"},
}
_WITHOUT_PLACES = ("sh", "unstructured_grid")  # the places of the latter are in another file
# Sections that say nothing, so that files on one grid hold the same bytes for their coordinates.
_ANY_SECTION_1 = (21).to_bytes(4) + bytes([1, 0, 255, 0, 0, 4, 0, 0, 7, 208, 1, 1, 0, 0, 0, 0, 0])
_ANY_SECTION_4 = (34).to_bytes(4) + b"\4" + bytes(12) + b"\1" + bytes(4) + b"\1" + bytes(5) + b"\xff" * 6


class Grid(NamedTuple):
    name: str  # equal for grids that have the same points in the same order
    type: str
    dims: tuple[str, ...]
    shape: tuple[int, ...]
    is_transposed: bool  # whether a field's points are stored column by column
    decoder: Decoder
    coordinates: Mapping[str, StoredArray]
    definition: str  # its projection; or its name, where it has no coordinates to tell it from others
    attrs: Mapping[str, str]


def grid_of(field: Field) -> Grid:
    header = field.header
    if header[7] == 2:
        header = b"GRIB\0\0\0\2" + bytes(8) + _ANY_SECTION_1 + field.grid + _ANY_SECTION_4
    else:  # the centre and its number for the grid count where there is no section for it
        product = bytes([0, 0, 28, 1, header[12], 0, 255 if field.grid else header[14], header[15], 11, 1, 0, 0])
        header = header[:8] + product + bytes([1, 1, 1, 0, 0, 1, 0, 0, 0, 0, 0, 0, 21, 0, 0, 0]) + field.grid
    return _grid(without_values(field._replace(header=header)), field.grid)


@lru_cache(maxsize=64)
def _grid(data: bytes, section: bytes) -> Grid:
    with Message(data) as message:
        kind, points = message.get("gridType", str) or "unknown", _count_points(message)
        columns, rows = message.get("Nx") or 0, message.get("Ny") or 0
        is_transposed, alternates = bool(message.get("jPointsAreConsecutive")), message.get("alternativeRowScanning")
        projection = message.get("projString", str) if kind.startswith(("lambert", "polar_", "mercator")) else None
    if not 0 < points <= MAX_POINTS:
        raise ValueError(f"a grid ({kind}) has {points} points, and the limit is {MAX_POINTS}. Replace the file")
    is_rectangle = columns * rows == points
    is_transposed &= is_rectangle
    dims: tuple[str, ...] = ("y", "x") if is_rectangle else ("values",)
    shape = (rows, columns) if is_rectangle else (points,)
    row = {"row": rows if is_transposed else columns} if is_rectangle and alternates else {}
    places = {}
    with suppress(ValueError):
        places = {} if kind in _WITHOUT_PLACES else {name: coordinates(data, f"{name}s", points) for name in _ATTRS}
    digest = hashlib.sha256(repr((shape, is_transposed, row)).encode())
    for part in places.values() if places else [section or data]:
        digest.update(part)
    shaped = {name: one.reshape(shape[::-1]).T if is_transposed else one.reshape(shape) for name, one in places.items()}
    if kind.startswith("regular_") and (axes := _as_axes(shaped)):
        dims, found = tuple(axes), {name: inline([name], values, _ATTRS[name]) for name, values in axes.items()}
    else:
        stored = (dims[::-1], shape[::-1]) if is_transposed else (dims, shape)
        decoders = {name: Decoder("grib", {"points": points, "coordinate": f"{name}s"}) for name in places}
        found = {name: computed(*stored, "f8", data, decoder, _ATTRS[name]) for name, decoder in decoders.items()}
    name = f"{kind}_{'x'.join(map(str, shape[::-1]))}_{digest.hexdigest()[:6]}"
    attrs = {"GRIB_gridType": kind} | ({"GRIB_projString": projection} if projection else {})
    decoder, definition = Decoder("grib", {"points": points, **row}), (projection or "") if places else f"grid {name}"
    return Grid(name, kind, dims, shape, is_transposed, decoder, found, definition, attrs)


def _count_points(message: Message) -> int:
    if message.get("edition") == 1 and (wave := message.get("J")):
        return int((wave + 1) * (wave + 2))  # ecCodes decodes only a triangular truncation
    return int(message.get("numberOfDataPoints") or 0)


def _as_axes(places: Mapping[str, np.ndarray]) -> dict[str, np.ndarray]:
    """Empty unless each row has one latitude and each column one longitude."""
    if not places or places["latitude"].ndim != 2:
        return {}
    latitude, longitude = places["latitude"], places["longitude"]
    is_product = (latitude == latitude[:, :1]).all() and (longitude == longitude[:1]).all()
    return {"latitude": latitude[:, 0].copy(), "longitude": longitude[0].copy()} if is_product else {}
