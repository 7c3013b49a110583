"""Views of a group of virtual arrays; and a group as its readers see it: an xarray dataset, or a Zarr store."""
