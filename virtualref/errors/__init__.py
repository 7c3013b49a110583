"""The errors that virtualref raises. An error is data: a code, a cause, its facts and its remedies.

This package imports only the standard library, so that the command's help and xarray's search for engines stay quick.
"""

from virtualref.errors.arguments import check_choice, is_integer
from virtualref.errors.base import Failure, code_of, explain, remedies_of
from virtualref.errors.classes import (
    AmbiguityError,
    BadData,
    CatalogError,
    CombineError,
    ExportError,
    MissingFilterError,
    PlatformError,
    PreparationError,
    ReadError,
    ScanError,
    SelectionError,
    StaleSourceError,
    Unsupported,
    UsageError,
    VirtualRefError,
)
from virtualref.errors.redaction import USER_INFO, redact, redact_recognised, remember_secrets
from virtualref.errors.remedy import Remedy, install_extra
from virtualref.errors.wording import Wording, command, count, for_command, listed, option_name, options

__all__ = [
    "USER_INFO",
    "AmbiguityError",
    "BadData",
    "CatalogError",
    "CombineError",
    "ExportError",
    "Failure",
    "MissingFilterError",
    "PlatformError",
    "PreparationError",
    "ReadError",
    "Remedy",
    "ScanError",
    "SelectionError",
    "StaleSourceError",
    "Unsupported",
    "UsageError",
    "VirtualRefError",
    "Wording",
    "check_choice",
    "code_of",
    "command",
    "count",
    "explain",
    "for_command",
    "install_extra",
    "is_integer",
    "listed",
    "option_name",
    "options",
    "redact",
    "redact_recognised",
    "remedies_of",
    "remember_secrets",
]
