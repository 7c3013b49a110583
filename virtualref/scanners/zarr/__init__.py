"""Zarr stores, versions 2 and 3."""

from virtualref.scanners.zarr.store import FORMAT

__all__ = ["FORMAT"]
