"""The formats that can be scanned, in the order in which they are asked."""

from collections.abc import Iterator

from virtualref.formats import hdf5, netcdf3, npy, zarr
from virtualref.formats.format import Format
from virtualref.read.plugins import OWN, load_plugin, other_plugins

OWN_PLUGINS: tuple[Format, ...] = tuple(map(load_plugin, OWN))
# HDF5 comes last of ours, since its signature may lie far into a file.
_OURS = (zarr.FORMAT, netcdf3.FORMAT, npy.FORMAT, *OWN_PLUGINS, hdf5.FORMAT)


def formats() -> Iterator[Format]:
    """Other packages' plug-ins are loaded only for a file that is none of ours, so none can change what those give.

    Raises MissingFilterError, after all that work, if one does not load.
    """
    yield from _OURS
    failure = None
    for name in other_plugins():
        try:
            yield load_plugin(name)
        except ValueError as error:
            failure = failure or error
    if failure:
        raise failure
