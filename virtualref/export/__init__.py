"""Writing a dataset out: as Kerchunk references, to Icechunk, or as a real Zarr or netCDF copy."""
