"""A netCDF4 copy."""

from virtualref.export.netcdf.run import to_netcdf

__all__ = ["to_netcdf"]
