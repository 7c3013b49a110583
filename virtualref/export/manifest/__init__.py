"""A dataset as Zarr arrays whose chunks are references. Kerchunk's formats and Icechunk are written from this."""
