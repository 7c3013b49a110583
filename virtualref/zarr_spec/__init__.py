"""How Zarr spells types, codecs, chunk keys and metadata, for both reading and writing. Nothing here does I/O."""
