"""Writing a virtual dataset out as one real netCDF4 file."""

from virtualref.export.netcdf.run import to_netcdf

__all__ = ["to_netcdf"]
