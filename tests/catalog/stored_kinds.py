"""Small archives of each kind that a stored catalog must go on holding, with an oracle's reading of them.

Each kind makes file `number` as a tree of datasets. The stored catalogs hold files 0 to 2.
"""

import datetime as dt
import warnings
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

import h5py
import numpy as np
import xarray as xr
from rasterio.transform import Affine

from tests.support import grib, tiff
from tests.support.files import START

LAMBERT = {
    "gridDefinitionTemplateNumber": 30,
    "Nx": 3,
    "Ny": 2,
    "latitudeOfFirstGridPointInDegrees": 40.0,
    "longitudeOfFirstGridPointInDegrees": 260.0,
    "LaDInDegrees": 38.5,
    "LoVInDegrees": 262.5,
    "Latin1InDegrees": 38.5,
    "Latin2InDegrees": 38.5,
    "DxInMetres": 3000,
    "DyInMetres": 3000,
    "jScansPositively": 1,
}
PREPARATION = {
    "dim_names": {"gain": ["channel"]},
    "rename": {"2t": "v"},
    "isel": {"expver": 1},
    "set_attrs": {"v": {"units": "degC"}},
    "promote": {"elevation": "angle"},
}


def field(number, *shape):
    return np.arange(np.prod(shape), dtype="f4").reshape(shape) + 100 * number


def step(number, count=1):
    times = START + (number * count + np.arange(count)) * np.timedelta64(1, "D")
    return xr.Dataset({"v": (("time", "y"), field(number, count, 3), {"units": "K"})}, {"time": times, "y": [1, 2, 3]})


def groups(number):
    """File 1 runs the other way along y, and `mask` is static and held by reference."""
    whole = step(number).assign(mask=("y", [0.0, 1, 1])).isel(y=slice(None, None, -1 if number == 1 else 1))
    return {"/": whole.drop_vars("v"), "/a": whole[["v"]].drop_vars(["time", "y"]), "/a/b": xr.Dataset({"version": 3})}


def members(number):
    return {"/": step(number // 2).expand_dims(member=[number % 2], axis=1) + number}


def stations(number):
    flags = {"flag_values": np.int8([0, 1]), "flag_meanings": "good bad"}
    data = {"v": ("obs", field(number, 2 + number)), "quality": ("obs", np.int8([0, 1, 0, 1, 0][: 2 + number]), flags)}
    return {"/": xr.Dataset(data, attrs={"station": ["Ås", "bergen", "Oslo", "Tromsø"][number]})}


def granules(number):
    seen = ("obs", [1.5 + number] * (2 + number), {"units": "days since 2300-01-01"})
    return {"/": xr.Dataset({"v": ("obs", field(number, 2 + number)), "seen": seen, "orbit": number})}


def noleap(number):
    time = ("time", [0.5, 1.5], {"units": f"days since {1850 + 100 * number}-01-01", "calendar": "noleap"})
    return {"/": xr.Dataset({"v": ("time", field(number, 2))}, {"time": time})}


def widths(number):
    """The levels 0.1 as float32 and as float64, which format 1 holds as two labels."""
    level = np.array([[0.1], [0.1], [0.5], [0.7]][number], "f8" if number else "f4")
    return {"/": xr.Dataset({"v": ("level", field(number, 1))}, {"level": level})}


def unprepared(number):
    """Make a file that needs each of the settings in `PREPARATION`."""
    data = {"2t": (("time", "expver", "y"), field(number, 1, 2, 3), {"units": "C"}), "gain": ("n", [1.0, 2.0])}
    return {"/": xr.Dataset(data, step(number).coords, {"angle": 0.5 + number})}


def promoted(number):
    """Make a file that packs `v`, types `count` and counts `seen` in a way of its own."""
    dataset = step(number)
    dataset["v"].encoding = {"dtype": "i2", "scale_factor": 0.5 ** (number + 1), "_FillValue": -999}
    dataset["count"] = ("time", np.array([number], "i2" if number else "i1"))
    dataset["seen"] = (("time", "y"), [[1, 2, 3]], {"units": f"hours since 2024-01-0{number + 1}"})
    return {"/": dataset}


def fields(number):
    """Make the values of a GRIB field or of a tile, of which one is missing."""
    values = field(number, 2, 3)
    values[1, 1] = np.nan
    return {"/": xr.Dataset({"v": (("y", "x"), values)})}


def write_regular_grib(tree, path):
    run = grib.RUN + dt.timedelta(days=int(path.stem))
    grib.write(path, grib.message(tree["/"]["v"].values, grib.T2M, run=run))


def write_projected_grib(tree, path):
    run = grib.RUN + dt.timedelta(days=int(path.stem))
    grib.write(path, grib.message(tree["/"]["v"].values.ravel(), LAMBERT, grib.T2M, run=run))


def write_tile(tree, path):
    """Write one tile of a mosaic that is two tiles wide."""
    row, column = divmod(int(path.stem), 2)
    transform = tiff.UTM * Affine.translation(3 * column, 2 * row)
    tiff.write_tiff(path, tree["/"]["v"].values[np.newaxis], transform=transform, compress="deflate")


def read_netcdf(path, group):
    return xr.load_dataset(path, group=group, engine="netcdf4")


def read_zarr(path, group):
    return xr.load_dataset(path, group=group, engine="zarr", consolidated=False)


def read_prepared(path, group):
    dataset = read_netcdf(path, group).rename({"2t": "v", "n": "channel"}).isel(expver=1)
    dataset["v"].attrs["units"] = "degC"
    return dataset.assign(elevation=("time", [dataset.attrs["angle"]]))


def read_regular_grib(path, group):
    [message] = grib.fields(path)
    coords = {"time": [message.time], "latitude": message.latitudes[:, 0], "longitude": message.longitudes[0]}
    return xr.Dataset({"t2m": (("time", "latitude", "longitude"), [message.values])}, coords)


def read_projected_grib(path, group):
    [message] = grib.fields(path)
    places = {"latitude": (("y", "x"), message.latitudes), "longitude": (("y", "x"), message.longitudes)}
    return xr.Dataset({"t2m": (("time", "y", "x"), [message.values])}, {"time": [message.time], **places})


def read_tile(path, group):
    return tiff.by_rioxarray(path).drop_vars("spatial_ref")


def write_netcdf(tree, path):
    for group, dataset in tree.items():
        encoding = {"v": {"zlib": True}} if "v" in dataset else {}
        dataset.to_netcdf(path, mode="w" if group == "/" else "a", group=group, encoding=encoding)


def write_as_encoded(tree, path):
    tree["/"].to_netcdf(path)


def write_zarr(tree, path):
    tree["/"].to_zarr(path, zarr_format=2 + int(path.stem) % 2, consolidated=False)


def write_hdf5(tree, path):
    with h5py.File(path, "w") as file:
        file["v"], file.attrs["release"] = tree["/"]["v"].values, int(path.stem)


def along(dim, **options):
    options = {"data_vars": "minimal", "coords": "minimal", "compat": "equals", "join": "exact", **options}
    return lambda parts: xr.concat(parts, dim, **options)


def join_groups(parts):
    """Each group that lies along the labels shows them."""
    if "time" not in parts[0].dims:
        return parts[0]
    parts[1] = parts[1].isel(y=slice(None, None, -1))
    return along("time")([part.assign_coords(time=step(number).time) for number, part in enumerate(parts)])


def join_stations(parts):
    longest = max(part.sizes["obs"] for part in parts)
    padded = [part.pad(obs=(0, longest - part.sizes["obs"])).assign_coords(station=part.station) for part in parts]
    return along("station", data_vars="all")(padded).sortby("station")


@dataclass
class Kind:
    make: Callable
    settings: dict
    join: Callable  # from one group of each file to that of the dataset
    write: Callable = write_netcdf
    suffix: str = ".nc"
    read: Callable = read_netcdf  # the oracle, for one group of one file
    first_format: int = 1  # the first catalog format in which the kind was stored
    is_described: bool = True  # whether the oracle gives all variables and attributes, and not only values and places

    def save(self, folder, number):
        path = Path(folder, f"{number}{self.suffix}")
        path.parent.mkdir(parents=True, exist_ok=True)
        self.write(self.make(number), path)
        return path

    def expected(self, folder):
        paths = sorted(Path(folder).iterdir())
        with warnings.catch_warnings(action="ignore"):
            return {group: self.join([self.read(path, group) for path in paths]) for group in self.make(0)}


def join_plain(parts):
    return along("release", data_vars="all")(parts).assign_coords(release=np.arange(len(parts)))


def join_tiles(parts):
    return xr.merge(parts, join="outer", compat="no_conflicts").sortby(["y", "x"])


def kinds_of(format_version):
    """List the kinds that are stored in a format. Only format 1 could hold 0.1 as two labels."""
    names = [name for name, kind in KINDS.items() if kind.first_format <= format_version]
    return [name for name in names if format_version == 1 or name != "float_labels"]


KINDS = {
    "groups": Kind(groups, {"dim": "time"}, join_groups),
    "two_dimensions": Kind(
        members, {"dim": ["time", "member"]}, lambda parts: xr.merge(parts, join="outer", compat="no_conflicts")
    ),
    "text_labels": Kind(stations, {"dim": "station", "ragged": ["obs"]}, join_stations),
    "index_labels": Kind(
        granules, {"dim": "obs", "label": "index", "expand": ["orbit"]}, along("obs", data_vars="all")
    ),
    "calendar": Kind(noleap, {"dim": "time"}, along("time")),
    "float_labels": Kind(widths, {"dim": "level"}, lambda parts: along("level")(parts).sortby("level")),
    "plain_hdf5": Kind(lambda number: {"/": step(number, 2)}, {}, join_plain, write_hdf5, ".h5"),
    "zarr": Kind(lambda number: {"/": step(number, 2)}, {"dim": "time"}, along("time"), write_zarr, ".zarr", read_zarr),
    "imported": Kind(lambda number: {"/": step(number, 2)}, {"dim": "time"}, along("time")),
    "prepared": Kind(unprepared, {"dim": "time", **PREPARATION}, along("time"), read=read_prepared, first_format=2),
    "promoted": Kind(promoted, {"dim": "time"}, along("time"), write_as_encoded, first_format=2),
    "regular_grib": Kind(
        fields,
        {"dim": "time"},
        along("time"),
        write_regular_grib,
        ".grib2",
        read_regular_grib,
        first_format=2,
        is_described=False,
    ),
    "projected_grib": Kind(
        fields,
        {"dim": "time"},
        along("time"),
        write_projected_grib,
        ".grib2",
        read_projected_grib,
        first_format=2,
        is_described=False,
    ),
    "mosaic": Kind(
        fields, {"dim": ["y", "x"]}, join_tiles, write_tile, ".tif", read_tile, first_format=2, is_described=False
    ),
}
