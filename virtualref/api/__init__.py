"""The functions and classes that `import virtualref` offers, and the types of their results."""

import importlib
from typing import TYPE_CHECKING, Any

from virtualref.api.catalog import Catalog
from virtualref.api.functions import combine, diff, load, scan, suggest
from virtualref.api.references import References
from virtualref.catalog.change_result import ChangeResult
from virtualref.catalog.expiry import Expiry
from virtualref.catalog.history import Commit
from virtualref.catalog.verification import Verification
from virtualref.table.settings import Settings
from virtualref.update.result import AppendResult

if TYPE_CHECKING:
    from virtualref.advice.diff import Drift
    from virtualref.advice.suggest.suggestion import Suggestion
    from virtualref.api.forecast import Forecast
    from virtualref.export.materialize.run import Materialized
    from virtualref.forecast.status import Status

__all__ = [
    "AppendResult",
    "Catalog",
    "ChangeResult",
    "Commit",
    "Drift",
    "Expiry",
    "Forecast",
    "Materialized",
    "References",
    "Settings",
    "Status",
    "Suggestion",
    "Verification",
    "combine",
    "diff",
    "load",
    "scan",
    "suggest",
]

# An append needs none of these modules, and some of them import xarray or zarr.
_IMPORTED_ON_FIRST_USE = {
    "Drift": "virtualref.advice.diff",
    "Forecast": "virtualref.api.forecast",
    "Materialized": "virtualref.export.materialize.run",
    "Status": "virtualref.forecast.status",
    "Suggestion": "virtualref.advice.suggest.suggestion",
}


def __getattr__(name: str) -> Any:
    """Import the type of a result on first use."""
    if name not in _IMPORTED_ON_FIRST_USE:
        raise AttributeError(f"module 'virtualref.api' has no attribute {name!r}")
    return getattr(importlib.import_module(_IMPORTED_ON_FIRST_USE[name]), name)
