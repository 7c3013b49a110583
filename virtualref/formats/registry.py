"""The formats that can be scanned, in the order in which they are asked."""

from collections.abc import Callable, Iterator
from functools import cache, partial
from typing import Any

from virtualref.errors import MissingFilterError
from virtualref.formats import hdf5, netcdf3, npy, zarr
from virtualref.formats.format import Format, OpenFile
from virtualref.formats.plugins import OWN, load_plugin, other_plugins

OWN_PLUGINS: tuple[Format, ...] = tuple(map(load_plugin, OWN))
# HDF5 comes last of ours, since its signature may lie far into a file.
_OURS = (zarr.FORMAT, netcdf3.FORMAT, npy.FORMAT, *OWN_PLUGINS, hdf5.FORMAT)


def formats() -> Iterator[Format]:
    """Other packages' plug-ins are loaded only for a file that is none of ours, so none can change what those give."""
    yield from _OURS
    yield from map(_other, other_plugins())


@cache
def _other(name: str) -> Format:
    """One that does not load recognises nothing. Its title says why, in the error for a file of no known format."""
    try:
        kind = load_plugin(name)
    except MissingFilterError as error:
        return Format(name, f"but {error}", lambda opened: False, lambda opened: NotImplemented)
    return kind._replace(recognises=partial(_call, name, kind.recognises), scan=partial(_call, name, kind.scan))


def _call(name: str, function: Callable[[OpenFile], Any], opened: OpenFile) -> Any:
    try:
        return function(opened)
    except (OSError, ValueError):
        raise
    except Exception as error:  # a damaged file can make a parser raise anything
        way_out = "Replace the file if it is damaged, and otherwise tell the plug-in's authors"
        raise ValueError(f"the plug-in {name!r} fails on it, with {error!r}. {way_out}") from error
