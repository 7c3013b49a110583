"""A life's files as GRIB or GeoTIFF. Each writer returns the file as ecCodes or rasterio reads it back.

To add a format, give it an entry in `FORMATS`, and name it in `test_lives_in_other_formats`.
"""

import bz2
import itertools
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

import numpy as np
import rasterio
import xarray as xr

from tests.support import grib

CONSTANTS = {"step", "spatial_ref"}  # the same in all files, and not in the model


class Raster(NamedTuple):
    """What a life needs to know about a format."""

    possible: Callable  # takes contents, and returns the nearest that such a file can have
    write: Callable
    preparing: dict  # the settings to draw from, like `life.PREPARING`


def _possible_grib(contents):
    """Return contents with a written field for every day and variable, because GRIB cannot list them otherwise."""
    unwritten = list(contents.unwritten)
    for axis, keys in enumerate((contents.variables, contents.days)):
        for key in keys:
            own = [field for field in itertools.product(contents.variables, contents.days) if field[axis] == key]
            if set(own) <= set(unwritten):
                unwritten.remove(own[0])
    return replace(contents, unwritten=tuple(unwritten))


def _write_grib(contents, path, field, time_of):
    """Write one message for each field and level. `scale` chooses the packing, and compression is bzip2."""
    flips = {"south_first": "y" in contents.reversed, "east_first": "x" in contents.reversed}
    keys = grib.grid(3, 2, **flips) | {"jPointsAreConsecutive": int(contents.transposed)}
    packing = {None: "grid_simple", 0.125: "grid_ccsds", 0.0625: "grid_complex"}[contents.scale]
    cells = itertools.product(contents.variables, enumerate(contents.days), enumerate(contents.levels))
    cells = [(name, day, level) for name, day, level in cells if (name, day[1]) not in contents.unwritten]
    messages = []
    for name, (at, day), (number, level) in cells:
        what = {"u": grib.U, "v": grib.V}[name] | grib.pressure(20 - level)
        run = time_of(day).astype("M8[s]").item()
        messages.append(grib.message(field(name, 4, 6)[at, number], keys, what, run=run, packingType=packing))
    read = grib.fields(grib.write(path, *messages))
    if contents.compressed:
        Path(path).write_bytes(bz2.compress(Path(path).read_bytes()))

    arrays = {name: np.full((len(contents.days), len(contents.levels), 3, 2), np.nan) for name in contents.variables}
    times = list(map(time_of, contents.days))
    levels = sorted({message.level for message in read}, reverse=True)
    for message in read:
        arrays[message.name][times.index(message.time), levels.index(message.level)] = message.values
    last = read[-1]
    axes = {"time": times, "isobaricInhPa": levels, "latitude": last.latitudes[:, 0], "longitude": last.longitudes[0]}
    variables = {name: (list(axes), values) for name, values in arrays.items()}
    dataset = xr.Dataset(variables | {"valid_time": ("time", times)}, axes)
    return dataset if len(times) > 1 else dataset.isel(time=0)


def _write_tiff(contents, path, field, time_of):
    """Write the first day of `u`, with one band for each level. `transposed` chooses tiles instead of strips."""
    values = field("u", 4, 3, 2)[0, : len(contents.levels)]
    north, east = (-1 if axis in contents.reversed else 1 for axis in "yx")
    profile = {"count": len(values), "height": 3, "width": 2, "crs": "EPSG:32633", "driver": "GTiff"}
    profile |= {"transform": rasterio.Affine(10 * east, 0, 100 - 10 * east, 0, -10 * north, 200 + 15 * north)}
    profile |= {"dtype": "int16", "nodata": -1} if contents.scale else {"dtype": "float32"}
    profile |= {"tiled": True, "blockxsize": 16, "blockysize": 16} if contents.transposed else {"blockysize": 2}
    profile |= {"compress": "lzw", "interleave": "band"} if contents.compressed else {}
    with rasterio.open(path, "w", **profile) as file:
        file.write((values / (contents.scale or 1)).astype(profile["dtype"]))
        file.scales = [contents.scale or 1] * len(values)
    with xr.open_dataset(path, engine="rasterio") as dataset:
        return dataset.drop_vars("spatial_ref").load()


FORMATS = {
    "grib": Raster(
        _possible_grib,
        _write_grib,
        {
            "rename": [{"isobaricInhPa": "level", "latitude": "y", "longitude": "x"}],
            "set_attrs": [None, {"v": {"add_offset": 1.0}}],
            "tolerance": [None, 0.01],
        },
    ),
    "tiff": Raster(
        lambda contents: replace(contents, variables="u"),
        _write_tiff,
        {"rename": [{"band": "level", "band_data": "u"}], "tolerance": [None, 0.01]},
    ),
}
