"""Lines to paste into each language."""

import json
import shlex
from collections.abc import Container
from urllib.parse import quote

from virtualref.model.stored import split_path
from virtualref.server import gdal
from virtualref.server.dap.names import in_netcdf

Position = tuple[int, ...] | None


def snippets(address: str, path: str, position: Position, routes: Container[str]) -> dict[str, str]:
    """For the `routes` that have a variable. They read its field at `position`, or else all of it."""
    group, name = split_path(path)
    zarr = f"{address}.zarr"
    dap = _string(f"{address}.dap/{quote(group)}".rstrip("/"))
    found = {
        ("Python", "Zarr"): _python(zarr, group, name, position),
        ("R", "OPeNDAP"): _r(dap, _string(in_netcdf(name)), position),
        ("GDAL", "Zarr"): _gdal(f'ZARR:"/vsicurl/{zarr}"', f"/{gdal.spelled(path)}", position),
        ("Julia", "OPeNDAP"): _julia(dap, _string(in_netcdf(name)), position),
    }
    return {language: code for (language, route), code in found.items() if route in routes}


def _python(url: str, group: str, name: str, position: Position) -> str:
    arguments = _string(url) + (f", group={_string(group)}" if group else "")
    key = list(position) if position else ""
    return f"import xarray as xr\nds = xr.open_zarr({arguments})\nds[{_string(name)}]{key}"


def _r(url: str, name: str, position: Position) -> str:
    part = f", start = c(1, 1{_from_one(position)}), count = c(-1, -1{', 1' * len(position)})" if position else ""
    return f"library(ncdf4)\nnc <- nc_open({url})\nncvar_get(nc, {name}{part})"


def _julia(url: str, name: str, position: Position) -> str:
    key = f"[:, :{_from_one(position)}]" if position else ""
    return f"using NCDatasets\nds = NCDataset({url})\nds[{name}]{key}"


def _gdal(store: str, path: str, position: Position) -> str:
    if position is None or '"' in path:
        return shlex.join(["gdalmdiminfo", "-array", path, store])
    return shlex.join(["gdalinfo", ":".join([store, f'"{path}"', *map(str, position)])])


def _from_one(position: tuple[int, ...]) -> str:
    """R and Julia have the axes in reverse."""
    return "".join(f", {at + 1}" for at in reversed(position))


def _string(text: str) -> str:
    return json.dumps(text, ensure_ascii=False)
