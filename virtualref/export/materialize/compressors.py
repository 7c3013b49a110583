"""The compressors of a copy, each as Zarr v3 metadata and as a function that needs no event loop."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Any

import deflate
import numcodecs

from virtualref.errors import UsageError, Wording, option_name
from virtualref.storage.transport import Buffer
from virtualref.zarr_spec.blosc import SHUFFLES, blosc_codec, blosc_settings
from virtualref.zarr_spec.codecs import Document

Compress = Callable[[Buffer], Buffer]
# For each name that a user can give, Zarr's name of the codec and its default settings.
_NAMED: dict[str, tuple[str, Document]] = {
    "zstd": ("zstd", {"level": 0, "checksum": False}),
    "gzip": ("gzip", {"level": 5}),
    "blosc": ("blosc", blosc_settings("zstd")),
    "lz4": ("blosc", blosc_settings("lz4")),
}
# For each codec, the setting that holds its level, and the levels that it allows.
_LEVELS = {"zstd": ("level", range(-131072, 23)), "gzip": ("level", range(10)), "blosc": ("clevel", range(10))}
# The most bytes that zstd's tables take, at any level up to each key.
_ZSTD_TABLE_BYTES = {3: 2 << 20, 9: 12 << 20, 15: 70 << 20, 19: 90 << 20, 22: 700 << 20}
_OTHER_TABLE_BYTES = 24 << 20


@dataclass(frozen=True, slots=True)
class Compressor:
    """One of the compressors that Zarr v3 specifies. An empty name means no compression."""

    name: str
    settings: Document

    def codecs(self, itemsize: int) -> list[Document]:
        """Return the compressor's entries in the list of codecs of an array whose elements have this size."""
        if not self.name:
            return []
        configuration = dict(self.settings)
        if self.name == "blosc":
            configuration["typesize"] = itemsize
        return [{"name": self.name, "configuration": configuration}]

    def encoder(self, itemsize: int) -> Compress:
        """Return the function that compresses a chunk whose elements have this size."""
        settings = self.settings
        match self.name:
            case "zstd":
                return numcodecs.Zstd(**settings).encode
            case "gzip":
                return partial(deflate.gzip_compress, compresslevel=settings["level"])
            case "blosc":
                return blosc_codec(settings, itemsize).encode
        return lambda data: data

    def workspace(self, nbytes: int) -> int:
        """Return the most memory that compressing `nbytes` takes, besides its input and its output."""
        if not self.name:
            return 0
        tables = _OTHER_TABLE_BYTES
        if self.name == "zstd":
            tables = next(size for highest, size in _ZSTD_TABLE_BYTES.items() if self.settings["level"] <= highest)
        return min(20 * nbytes, tables)


def parse_compressor(given: object) -> Compressor:
    """Return the compressor for None, a name, a name with a level such as "zstd:9", or a zarr or numcodecs codec."""
    if given is None or (isinstance(given, str) and given.lower() == "none"):
        return Compressor("", {})
    name, settings = _parse_text(given) if isinstance(given, str) else _parse_codec(given)
    if name not in _LEVELS:
        others = Wording.either(python="zarr's ZstdCodec, GzipCodec or BloscCodec, or None", command="or 'none'")
        names = f" must be one of {list(_NAMED)} (with a level if you like, as in 'zstd:9'), "
        raise UsageError(
            Wording(option_name("compressor"), names, others, f", not {given!r}."), facts={"option": "compressor"}
        )
    key, levels = _LEVELS[name]
    if settings[key] not in levels:
        raise UsageError(
            f"the level of compressor {given!r} must be an integer from {levels[0]} to {levels[-1]}.",
            facts={"option": "compressor"},
        )
    return Compressor(name, settings)


def _parse_text(text: str) -> tuple[str, Document]:
    """Return the codec's name and settings for text such as "zstd:9". The name is empty if it is unknown.

    A level that is not an integer is kept as text, for the caller to reject.
    """
    word, colon, level = text.lower().partition(":")
    name, settings = _NAMED.get(word, ("", {}))
    if name and colon:
        key, _ = _LEVELS[name]
        is_number = level.removeprefix("-").isdecimal()
        settings = {**settings, key: int(level) if is_number else level}
    return name, settings


def _parse_codec(codec: Any) -> tuple[str, Document]:
    """Return the name and the settings of a zarr or numcodecs codec. The name is empty if it is not supported."""
    if isinstance(codec, numcodecs.abc.Codec):
        name = codec.codec_id
        settings = codec.get_config()
    elif hasattr(codec, "to_dict") and not isinstance(codec, type):
        name = codec.to_dict().get("name", "")
        settings = codec.to_dict().get("configuration", {})
    else:
        return "", {}
    name = name.removeprefix("numcodecs.")
    if name not in _LEVELS:
        return "", {}
    _, defaults = _NAMED[name]
    settings = {key: settings.get(key, default) for key, default in defaults.items()}
    if isinstance(settings.get("shuffle"), int):  # numcodecs counts them, with -1 for "automatic"
        settings["shuffle"] = SHUFFLES[abs(settings["shuffle"])]
    return name, settings
