"""Zarr's notation for types, codecs, chunk keys and metadata, for both reading and writing. Nothing here does I/O.

`parse` reads the metadata of a store, and `metadata` writes that of a virtual array. The other modules serve both.
"""
