"""Small archives of each kind that a stored catalog must go on holding, with xarray's reading of them.

Each kind makes file `number` as a tree of datasets. The stored catalogs hold files 0 to 2.
"""

import warnings
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

import h5py
import numpy as np
import xarray as xr

from tests.support.files import START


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


def write_netcdf(tree, path):
    for group, dataset in tree.items():
        encoding = {"v": {"zlib": True}} if "v" in dataset else {}
        dataset.to_netcdf(path, mode="w" if group == "/" else "a", group=group, encoding=encoding)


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

    def save(self, folder, number):
        path = Path(folder, f"{number}{self.suffix}")
        path.parent.mkdir(parents=True, exist_ok=True)
        self.write(self.make(number), path)
        return path

    def expected(self, folder):
        engine = {"engine": "zarr", "consolidated": False} if self.suffix == ".zarr" else {"engine": "netcdf4"}
        paths = sorted(Path(folder).iterdir())
        with warnings.catch_warnings(action="ignore"):
            return {
                group: self.join([xr.load_dataset(path, group=group, **engine) for path in paths])
                for group in self.make(0)
            }


def join_plain(parts):
    return along("release", data_vars="all")(parts).assign_coords(release=np.arange(len(parts)))


def kinds_of(format_version):
    return [name for name in KINDS if format_version == 1 or name != "float_labels"]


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
    "zarr": Kind(lambda number: {"/": step(number, 2)}, {"dim": "time"}, along("time"), write_zarr, ".zarr"),
    "imported": Kind(lambda number: {"/": step(number, 2)}, {"dim": "time"}, along("time")),
}
