"""The formats that can be scanned. To add one, write a module like `netcdf3` and list it here."""

from virtualref.formats import hdf5, netcdf3, npy, zarr
from virtualref.formats.format import Format

FORMATS: tuple[Format, ...] = (zarr.FORMAT, netcdf3.FORMAT, npy.FORMAT, hdf5.FORMAT)
