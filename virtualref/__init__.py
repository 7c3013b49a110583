"""One xarray dataset from a growing pile of HDF5/netCDF, GRIB or GeoTIFF files, without copying them."""

import importlib
import logging
from typing import TYPE_CHECKING, Any

from virtualref.errors import (
    AmbiguityError,
    CatalogError,
    CombineError,
    ExportError,
    ReadError,
    ScanError,
    StaleSourceError,
    VirtualRefError,
)

if TYPE_CHECKING:
    from virtualref import codec, compat, ml
    from virtualref.api import Catalog, References, combine, diff, load, scan, suggest

__all__ = [
    "AmbiguityError",
    "Catalog",
    "CatalogError",
    "CombineError",
    "ExportError",
    "ReadError",
    "References",
    "ScanError",
    "StaleSourceError",
    "VirtualRefError",
    "codec",
    "combine",
    "compat",
    "diff",
    "load",
    "ml",
    "scan",
    "suggest",
]

logging.getLogger(__name__).addHandler(logging.NullHandler())


def __getattr__(name: str) -> Any:
    """Import on first use, so that the command's help and xarray's search for engines stay quick."""
    if name in ("codec", "compat", "ml", "server"):
        return importlib.import_module(f"virtualref.{name}")
    if name == "__version__":
        return importlib.import_module("importlib.metadata").version("virtualref")
    if name in __all__:
        return getattr(importlib.import_module("virtualref.api"), name)
    raise AttributeError(f"module 'virtualref' has no attribute {name!r}")


def __dir__() -> list[str]:
    return list(__all__)
