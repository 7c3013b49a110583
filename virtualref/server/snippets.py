"""The lines on a catalog's page that read a variable in Python, R, GDAL or Julia."""

import json
import shlex
from collections.abc import Container
from urllib.parse import quote

from virtualref.model.stored import split_path
from virtualref.server import gdal
from virtualref.server.dap.names import in_netcdf

Position = tuple[int, ...] | None  # along all axes but the last two; None stands for the whole variable


def snippets(address: str, path: str, position: Position, protocols: Container[str]) -> dict[str, str]:
    """Return by language the lines that read one variable. A language is left out unless its protocol serves that."""
    group, name = split_path(path)
    zarr_url = f"{address}.zarr"
    dap_url = _literal(f"{address}.dap/{quote(group)}".rstrip("/"))
    dap_name = _literal(in_netcdf(name))
    by_client = {
        ("Python", "Zarr"): _python_lines(zarr_url, group, name, position),
        ("R", "OPeNDAP"): _r_lines(dap_url, dap_name, position),
        ("GDAL", "Zarr"): _gdal_command(f'ZARR:"/vsicurl/{zarr_url}"', f"/{gdal.escape_path(path)}", position),
        ("Julia", "OPeNDAP"): _julia_lines(dap_url, dap_name, position),
    }
    return {language: code for (language, protocol), code in by_client.items() if protocol in protocols}


def _python_lines(url: str, group: str, name: str, position: Position) -> str:
    """Write the Python code that reads a variable with xarray."""
    arguments = _literal(url)
    if group:
        arguments += f", group={_literal(group)}"
    key = list(position) if position else ""
    return f"import xarray as xr\nds = xr.open_zarr({arguments})\nds[{_literal(name)}]{key}"


def _r_lines(url: str, name: str, position: Position) -> str:
    """Write the R code that reads a variable with ncdf4. The URL and the name are already in quotes."""
    part = ""
    if position:
        counts = ", 1" * len(position)
        part = f", start = c(1, 1{_one_based_indices(position)}), count = c(-1, -1{counts})"
    return f"library(ncdf4)\nnc <- nc_open({url})\nncvar_get(nc, {name}{part})"


def _julia_lines(url: str, name: str, position: Position) -> str:
    """Write the Julia code that reads a variable with NCDatasets. The URL and the name are already in quotes."""
    key = f"[:, :{_one_based_indices(position)}]" if position else ""
    return f"using NCDatasets\nds = NCDataset({url})\nds[{name}]{key}"


def _gdal_command(store: str, path: str, position: Position) -> str:
    """Write the shell command with which GDAL describes a variable, or one slice of it."""
    if position is None or '"' in path:
        return shlex.join(["gdalmdiminfo", "-array", path, store])
    return shlex.join(["gdalinfo", ":".join([store, f'"{path}"', *map(str, position)])])


def _one_based_indices(position: tuple[int, ...]) -> str:
    """Write a position as R and Julia index it: from 1, and with the axes in reverse. Each index follows a comma."""
    return "".join(f", {index + 1}" for index in reversed(position))


def _literal(text: str) -> str:
    """Write a text as a string literal in double quotes."""
    return json.dumps(text, ensure_ascii=False)
