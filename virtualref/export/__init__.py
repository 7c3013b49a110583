"""Views and copies of a virtual dataset: xarray, Kerchunk references, Icechunk, a Zarr store, real Zarr."""
