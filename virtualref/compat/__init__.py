"""Kerchunk's two main classes, with its signatures, so that a pipeline moves over by changing its imports."""

from virtualref.compat.multi import MultiZarrToZarr, drop
from virtualref.compat.single import SingleHdf5ToZarr

__all__ = ["MultiZarrToZarr", "SingleHdf5ToZarr", "drop"]
