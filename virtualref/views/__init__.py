"""A group of virtual arrays, as its readers see it: an xarray dataset, or a Zarr store."""
