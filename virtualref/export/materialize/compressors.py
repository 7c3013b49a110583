"""Compressors: each as Zarr v3 metadata, and as a function that needs no event loop."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Any

import deflate
import numcodecs

from virtualref.errors import UsageError
from virtualref.storage.transport import Buffer
from virtualref.zarr_spec.codecs import Document

Compress = Callable[[Buffer], Buffer]
_BLOSC = {"clevel": 5, "shuffle": "shuffle", "blocksize": 0}
_NAMED: dict[str, tuple[str, Document]] = {
    "zstd": ("zstd", {"level": 0, "checksum": False}),
    "gzip": ("gzip", {"level": 5}),
    "blosc": ("blosc", {"cname": "zstd", **_BLOSC}),
    "lz4": ("blosc", {"cname": "lz4", **_BLOSC}),
}
_LEVELS = {"zstd": ("level", range(-131072, 23)), "gzip": ("level", range(10)), "blosc": ("clevel", range(10))}
_SHUFFLES = ("noshuffle", "shuffle", "bitshuffle")
_ZSTD_TABLES = ((3, 2 << 20), (9, 12 << 20), (15, 70 << 20), (19, 90 << 20), (22, 700 << 20))  # (level, most bytes)


@dataclass(frozen=True, slots=True)
class Compressor:
    """One of the compressors that Zarr v3 specifies; with no name, none."""

    name: str
    settings: Document

    def codecs(self, itemsize: int) -> list[Document]:
        typesize = {"typesize": itemsize} if self.name == "blosc" else {}
        return [{"name": self.name, "configuration": {**self.settings, **typesize}}] if self.name else []

    def function(self, itemsize: int) -> Compress:
        settings = self.settings
        match self.name:
            case "zstd":
                return numcodecs.Zstd(**settings).encode
            case "gzip":
                return partial(deflate.gzip_compress, compresslevel=settings["level"])
            case "blosc":
                shuffle = _SHUFFLES.index(settings["shuffle"])
                return numcodecs.Blosc(**{**settings, "shuffle": shuffle}, typesize=itemsize).encode
        return lambda data: data

    def workspace(self, nbytes: int) -> int:
        """The most memory that compressing `nbytes` takes, besides its input and its output."""
        if not self.name:
            return 0
        level = self.settings[_LEVELS[self.name][0]]
        most = next(size for top, size in _ZSTD_TABLES if level <= top) if self.name == "zstd" else 24 << 20
        return min(20 * nbytes, most)


def parse_compressor(given: Any) -> Compressor:
    """From None, a name, a name and a level such as "zstd:9", or a codec of zarr or numcodecs."""
    if given is None or (isinstance(given, str) and given.lower() == "none"):
        return Compressor("", {})
    name, settings = _from_text(given) if isinstance(given, str) else _from_codec(given)
    if name not in _LEVELS:
        raise UsageError(
            f"compressor must be one of {list(_NAMED)} (with a level if you like, as in 'zstd:9'), "
            f"zarr's ZstdCodec, GzipCodec or BloscCodec, or None, not {given!r}"
        )
    key, levels = _LEVELS[name]
    if settings[key] not in levels:
        raise UsageError(f"the level of compressor {given!r} must be an integer from {levels[0]} to {levels[-1]}")
    return Compressor(name, settings)


def _from_text(text: str) -> tuple[str, Document]:
    word, colon, level = text.lower().partition(":")
    name, settings = _NAMED.get(word, ("", {}))
    if name and colon:
        settings = {**settings, _LEVELS[name][0]: int(level) if level.removeprefix("-").isdecimal() else level}
    return name, settings


def _from_codec(codec: Any) -> tuple[str, Document]:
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
    settings = {key: settings.get(key, default) for key, default in _NAMED[name][1].items()}
    if isinstance(settings.get("shuffle"), int):  # numcodecs counts them, with -1 for "automatic"
        settings["shuffle"] = _SHUFFLES[abs(settings["shuffle"])]
    return name, settings
