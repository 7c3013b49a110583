"""Kerchunk references, taken in without scanning the files that they point to."""
