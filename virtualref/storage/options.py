"""Interpreting `storage_options`, whose entries may be flat, nested under the name of a protocol, or both."""

from collections.abc import Mapping
from typing import Any

import fsspec

_SAME_FILESYSTEM = [
    ("s3", "s3a"),
    ("gs", "gcs"),
    ("abfs", "abfss", "az"),
    ("sftp", "ssh"),
    ("blockcache", "cached"),
]


def by_protocol(options: Mapping[str, Any]) -> dict[str, Any]:
    """Return the options that are nested under the name of a protocol, by that name."""
    protocols = {*fsspec.available_protocols(), *fsspec.registry}
    return {name: dict(value) for name, value in options.items() if name in protocols and isinstance(value, Mapping)}


def options_for(protocol: str, options: Mapping[str, Any]) -> dict[str, Any]:
    """Return the keyword arguments for a protocol's filesystem: the flat options, overridden by its nested options.

    >>> options_for("https", {"http": {"timeout": 5}, "s3": {"anon": True}, "ssl": False})
    {'ssl': False, 'timeout': 5}
    """
    nested = by_protocol(options)
    keywords = {name: value for name, value in options.items() if name not in nested}
    for name in _names_that_apply(protocol):
        keywords |= nested.get(name, {})
    return keywords


def _names_that_apply(protocol: str) -> tuple[str, ...]:
    """Return the protocols whose nested options apply to a protocol, in rising order of precedence."""
    if protocol == "https":  # the reverse does not hold, so that secrets for HTTPS are never sent unencrypted
        return ("http", "https")
    synonyms = next((names for names in _SAME_FILESYSTEM if protocol in names), ())
    return (*synonyms, protocol)
