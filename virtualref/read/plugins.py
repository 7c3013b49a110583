"""Finding the formats that plug-ins give, and decoding the chunks that only their own format can.

Such a source's `format` is "NAME/VERSION", with "+gzip" or "+bzip2" after it if the file is compressed whole.
"""

import importlib
import json
import operator
import zlib
from collections.abc import Mapping, Sequence
from functools import cache
from typing import TYPE_CHECKING, Any

import numpy as np

from virtualref.errors import MissingFilterError
from virtualref.model.layout import Filter
from virtualref.storage.transport import Buffer

if TYPE_CHECKING:
    from importlib.metadata import EntryPoint

GROUP = "virtualref.formats"
OWN = {"grib": "virtualref.formats.grib", "tiff": "virtualref.formats.tiff"}  # plug-ins that come with virtualref
_PLAIN = b"virtualref zlib\0"  # begins a chunk that an export made, since no format's own decoder can encode


@cache
def _entry_points() -> dict[str, list["EntryPoint"]]:
    from importlib.metadata import entry_points

    points = [point for point in entry_points(group=GROUP) if point.name not in OWN]
    return {point.name: [other for other in points if other.name == point.name] for point in points}


def other_plugins() -> list[str]:
    return sorted(_entry_points())


@cache
def load_plugin(name: str) -> Any:
    """Its `Format`. Raises MissingFilterError."""
    if name in OWN:
        return importlib.import_module(OWN[name]).FORMAT
    if name not in _entry_points():
        raise MissingFilterError(f"it needs the plug-in for the format {name!r}: install the package that gives it")
    point, *rivals = _entry_points()[name]
    if rivals:  # which of them comes first could differ between the process that scans and the one that reads
        values = " and ".join(sorted(one.value for one in (point, *rivals)))
        raise MissingFilterError(f"several packages give the plug-in {name!r} ({values}). Uninstall all but one")
    try:
        found = point.load()
        if found.name != name or not name.isidentifier() or operator.index(found.version) < 1:
            raise ValueError("its Format must have the entry point's name, a word, and a version of 1 or more")
    except Exception as error:  # another package's import can raise anything
        cause = f"the plug-in {name!r} ({point.value}) does not load, with {error!r}"
        raise MissingFilterError(f"{cause}. Correct its installation, or uninstall it") from error
    return found


@cache
def check_plugin(recorded: str) -> None:
    """Raise MissingFilterError unless the plug-in that scanned a source, or a later one, is there."""
    name, _, version = recorded.partition("+")[0].partition("/")
    if version and (own := load_plugin(name).version) < int(version):
        raise MissingFilterError(
            f"it was scanned by version {version} of the format {name!r}, and this is version {own}: install a later "
            "release of the package that gives it"
        )


def import_extra(module: str, extra: str) -> Any:
    """A library that one of our own plug-ins needs. Raises MissingFilterError."""
    try:
        return importlib.import_module(module)
    except (ImportError, RuntimeError) as error:  # the latter where a binding lacks its C library
        cause = f"{extra.upper()} needs {module} ({error})"
        raise MissingFilterError(f"{cause}: install virtualref with its [{extra}] extra") from error


def undo_own(chunks: Sequence[Buffer], step: Filter, limit: int) -> Sequence[Buffer]:
    """Raises ValueError for a chunk that cannot be decoded."""
    config = json.loads(str(step.params))
    try:
        return [decode_own(config["format"], config["settings"], chunk).data for chunk in chunks]
    except MissingFilterError:
        raise
    except Exception as error:  # decoders have no common error type
        raise ValueError(f"a chunk cannot be decoded as {config.get('format')}: {error}") from error


def decode_own(name: str, settings: Mapping[str, Any], chunk: Buffer) -> np.ndarray:
    """The bytes of a chunk's elements."""
    if bytes(chunk[: len(_PLAIN)]) == _PLAIN:
        return np.frombuffer(zlib.decompress(chunk[len(_PLAIN) :]), np.uint8)
    decoded = load_plugin(name).decode(memoryview(chunk), **settings)
    if isinstance(decoded, np.ndarray):
        return np.ascontiguousarray(decoded).reshape(-1).view(np.uint8)
    return np.frombuffer(decoded, np.uint8)


def encode_plain(elements: Buffer) -> bytes:
    return _PLAIN + zlib.compress(elements)
