"""A stored array's filter pipeline as Zarr codecs."""

import json
from collections.abc import Iterator
from functools import lru_cache
from typing import Any, NamedTuple

import numcodecs
import numpy as np
from numcodecs.compat import ensure_bytes

from virtualref.model.layout import DEFLATE, FLETCHER32, SHUFFLE, Filter, Layout
from virtualref.zarr_spec.elements import chunk_bytes, fixed_dtype, packed
from virtualref.zarr_spec.metadata import COMPRESSORS, Document, serializer

WHOLE_FILE = "virtualref.hdf5"
ZSTD = {"id": "zstd", "level": 3}
_BZIP2, _BLOSC, _ZSTD = 307, 32001, 32015
_BLOSC_SNAPPY = 3  # the one inner compressor that numcodecs is built without
_CHECKSUMS = ("fletcher32", "crc32", "crc32c", "adler32", "jenkins_lookup3")
_ON_ELEMENTS = ("delta", "bitround", "quantize", "fixedscaleoffset", "astype")
_SERIALIZERS = (WHOLE_FILE, "pcodec", "zfpy")


class Codecs(NamedTuple):
    """From a chunk's elements to its bytes."""

    dtype: np.dtype
    codecs: tuple[Document, ...] = ()  # numcodecs settings, in the order applied when writing
    order: tuple[int, ...] | None = None  # the axes from slowest to fastest, where that is not C order

    @property
    def decoding(self) -> tuple[Any, ...]:
        """Equal for chains that decode alike: a compressor's stream says all that its decoder needs."""
        codecs = [{"id": c["id"]} if c["id"] in COMPRESSORS and c["id"] != "lzma" else c for c in self.codecs]
        return self.dtype, codecs, self.order

    def encode(self, elements: np.ndarray, shape: tuple[int, ...]) -> bytes:
        """A chunk of `shape` with `elements` in its first corner."""
        if self.order is not None:
            elements, shape = elements.transpose(self.order), tuple(shape[axis] for axis in self.order)
        data: Any = chunk_bytes(elements.astype(self.dtype, copy=False), shape)
        if not self.dtype.hasobject and self.codecs and self.codecs[0]["id"] in _ON_ELEMENTS + _SERIALIZERS:
            data = np.frombuffer(data, self.dtype).reshape(shape)
        for settings in self.codecs:
            data = numcodecs.get_codec(dict(settings)).encode(data)
        return bytes(ensure_bytes(data))

    def check_format(self, zarr_format: int) -> None:
        """Raise ValueError, saying what the format lacks, unless it can express this chain."""
        if zarr_format == 3:
            self.to_v3()
        elif self.order is not None and self.order != tuple(reversed(range(len(self.order)))):
            raise ValueError(f"its axes in the order {self.order}, which Zarr v2 lacks")

    def to_v3(self) -> list[Document]:
        little = self.dtype == self.dtype.newbyteorder("<")
        if self.dtype.names and not little:
            raise ValueError("big-endian records, which Zarr v3 lacks")
        chain = [] if self.order is None else [{"name": "transpose", "configuration": {"order": list(self.order)}}]
        rest = list(self.codecs)
        while rest and rest[0]["id"] in _ON_ELEMENTS and little and self.order is None:
            chain.append(_v3_codec(rest.pop(0)))
        chain.append(_v3_codec(rest.pop(0)) if rest and rest[0]["id"] in _SERIALIZERS else serializer(self.dtype))
        for settings in rest:
            if settings["id"] not in (*COMPRESSORS, *_CHECKSUMS, "shuffle"):
                raise ValueError(f"the codec {settings['id']!r} where Zarr v3 cannot have it")
        return chain + [_v3_codec(settings) for settings in rest]


def stored_codecs(layout: Layout) -> Codecs:
    """The chain that reads a layout's chunks as they are. Raises ValueError, with what stock Zarr lacks."""
    return _stored_codecs(layout.dtype, layout.filters, layout.chunk_nbytes, bool(layout.file_type))


@lru_cache(maxsize=256)
def _stored_codecs(dtype: np.dtype, filters: tuple[Filter, ...], nbytes: int, converted: bool) -> Codecs:
    if converted or dtype.hasobject or packed(dtype) != dtype or (dtype.char in "gG" and not dtype.isnative):
        raise ValueError("a type whose stored bytes only HDF5 can convert")
    return Codecs(fixed_dtype(dtype), tuple(_codecs(filters, nbytes)))


def _codecs(filters: tuple[Filter, ...], nbytes: int | None) -> Iterator[Document]:
    for step in filters:
        if isinstance(step.id, str):
            settings = {"id": step.id, **json.loads(str(step.params or "{}"))}
        else:
            settings = _hdf5_codec(step)
        if settings["id"] == "shuffle":
            width = settings.get("elementsize", 4)
            if width <= 1:
                continue
            # HDF5 leaves the bytes after the last whole element in place, and numcodecs refuses them.
            if step.id == SHUFFLE and (nbytes is None or nbytes % width):
                raise ValueError("a shuffle after a checksum or a compressor, which Zarr's shuffle cannot undo")
        else:
            nbytes = nbytes + 4 if nbytes is not None and settings["id"] == "fletcher32" else None
        yield settings


def _hdf5_codec(step: Filter) -> Document:
    params = [int(number) for number in step.params]
    if step.id == DEFLATE:
        return {"id": "zlib", "level": params[0] if params else 4}
    if step.id == SHUFFLE:
        return {"id": "shuffle", "elementsize": params[0]}
    if step.id == _BLOSC and params[6:7] != [_BLOSC_SNAPPY]:
        return {"id": "blosc", "cname": "lz4", "clevel": 5, "shuffle": 1, "blocksize": 0}
    same: dict[int | str, Document] = {
        FLETCHER32: {"id": "fletcher32"},
        _BZIP2: {"id": "bz2", "level": 9},
        _ZSTD: ZSTD,
    }
    if step.id not in same:
        raise ValueError(f"the filter {step}, which Zarr lacks")
    return same[step.id]


def _v3_codec(settings: Document) -> Document:
    name, options = settings["id"], {key: value for key, value in settings.items() if key != "id"}
    if name == "zstd":
        return {"name": name, "configuration": {"level": 0, "checksum": False, **options}}
    if name == "gzip":
        return {"name": name, "configuration": {"level": 1, **options}}
    if name == "crc32c" and options.get("location") in (None, "end"):
        return {"name": name}
    return {"name": name if name == WHOLE_FILE else f"numcodecs.{name}", "configuration": options}
