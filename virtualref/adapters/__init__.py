"""Presenting a virtual dataset to xarray and to Zarr."""
