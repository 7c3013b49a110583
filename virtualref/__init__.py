"""One xarray dataset from a growing pile of HDF5/netCDF, GRIB or GeoTIFF files, without copying them."""

import importlib
import logging
from typing import TYPE_CHECKING, Any

from virtualref.errors import (
    AmbiguityError,
    CatalogError,
    CombineError,
    ExportError,
    PlatformError,
    ReadError,
    Remedy,
    ScanError,
    SelectionError,
    StaleSourceError,
    UsageError,
    VirtualRefError,
)

if TYPE_CHECKING:
    from virtualref import codec, compat, ml
    from virtualref.api import (
        AppendResult,
        Catalog,
        ChangeResult,
        Commit,
        Drift,
        Expiry,
        Forecast,
        Materialized,
        References,
        Settings,
        Status,
        Suggestion,
        Verification,
        combine,
        diff,
        load,
        scan,
        suggest,
    )

__all__ = [
    "AmbiguityError",
    "AppendResult",
    "Catalog",
    "CatalogError",
    "ChangeResult",
    "CombineError",
    "Commit",
    "Drift",
    "Expiry",
    "ExportError",
    "Forecast",
    "Materialized",
    "PlatformError",
    "ReadError",
    "References",
    "Remedy",
    "ScanError",
    "SelectionError",
    "Settings",
    "StaleSourceError",
    "Status",
    "Suggestion",
    "UsageError",
    "Verification",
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
    """Import a name on first use, so that the command's help and xarray's search for engines stay quick."""
    if name in ("codec", "compat", "ml", "server"):
        return importlib.import_module(f"virtualref.{name}")
    if name == "__version__":
        return importlib.import_module("importlib.metadata").version("virtualref")
    if name in __all__:
        return getattr(importlib.import_module("virtualref.api"), name)
    raise AttributeError(f"module 'virtualref' has no attribute {name!r}")


def __dir__() -> list[str]:
    """List the public names, including those that have not been imported yet."""
    return list(__all__)
