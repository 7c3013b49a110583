"""`storage_options`: flat, for each protocol, or both."""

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
    """The entries that hold the options of one protocol."""
    known = {*fsspec.available_protocols(), *fsspec.registry}
    return {name: dict(value) for name, value in options.items() if name in known and isinstance(value, Mapping)}


def options_for(protocol: str, options: Mapping[str, Any]) -> dict[str, Any]:
    """The keywords of one protocol's filesystem: the flat options, and over them its own.

    >>> options_for("https", {"http": {"timeout": 5}, "s3": {"anon": True}, "ssl": False})
    {'ssl': False, 'timeout': 5}
    """
    nested = by_protocol(options)
    keywords = {name: value for name, value in options.items() if name not in nested}
    others = next((names for names in _SAME_FILESYSTEM if protocol in names), ())
    for name in ("http", "https") if protocol == "https" else (*others, protocol):  # never https's secrets in clear
        keywords |= nested.get(name, {})
    return keywords
