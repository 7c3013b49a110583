"""Kerchunk's two main classes with the same signatures, so that existing code only has to change its imports."""

from virtualref.compat.multi import MultiZarrToZarr, drop
from virtualref.compat.single import SingleHdf5ToZarr

__all__ = ["MultiZarrToZarr", "SingleHdf5ToZarr", "drop"]
