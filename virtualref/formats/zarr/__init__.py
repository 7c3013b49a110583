"""Zarr stores, versions 2 and 3."""

from virtualref.formats.zarr.store import FORMAT

__all__ = ["FORMAT"]
