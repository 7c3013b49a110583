"""Zarr's codecs: from its metadata to our filters, and from our filters to its metadata."""

import json
from collections.abc import Iterator, Mapping, Sequence
from functools import lru_cache
from typing import Any, NamedTuple

import numpy as np

from virtualref.errors import Unsupported
from virtualref.model.layout import DEFLATE, FLETCHER32, SHUFFLE, Filter, Layout
from virtualref.model.values import dumps, is_text
from virtualref.zarr_spec.dtypes import fixed_dtype, named, packed, parse_v2_dtype

Document = dict[str, Any]

COMPRESSORS = ("zlib", "gzip", "bz2", "lzma", "lz4", "zstd", "blosc")
RUN_CODE = frozenset({"pickle", "imagecodecs_numpy"})  # both can unpickle what a chunk holds
_BLOSC_SHUFFLES = {"noshuffle": 0, "shuffle": 1, "bitshuffle": 2}
_ELEMENTWISE = ("astype", "bitround", "fixedscaleoffset", "quantize")  # these commute with a transpose
_DECODED_TYPE = {"astype": "decode_dtype", "delta": "dtype", "fixedscaleoffset": "dtype", "quantize": "dtype"}
WHOLE_FILE = "virtualref.hdf5"
OWN_DECODER = "virtualref.format"  # of chunks that only their format's plug-in decodes
_TO_BYTES = ("bytes", "endian", "vlen-utf8", "vlen-bytes", "numcodecs.pcodec", "numcodecs.zfpy", OWN_DECODER)
ZSTD = {"id": "zstd", "level": 3}
_BZIP2 = 307
_BLOSC = 32001
_ZSTD = 32015
_BLOSC_SNAPPY = 3  # the one inner compressor that numcodecs is built without
_CHECKSUMS = ("fletcher32", "crc32", "crc32c", "adler32", "jenkins_lookup3")
ON_ELEMENTS = ("delta", "bitround", "quantize", "fixedscaleoffset", "astype")
SERIALIZERS = (WHOLE_FILE, OWN_DECODER, "pcodec", "zfpy")


class Codecs(NamedTuple):
    """From a chunk's elements to its bytes."""

    dtype: np.dtype
    configs: tuple[Document, ...] = ()  # numcodecs settings, in the order applied when writing
    order: tuple[int, ...] | None = None  # the axes from slowest to fastest, where that is not C order

    @property
    def filters(self) -> tuple[Filter, ...]:
        return tuple(map(parse_filter, self.configs))

    @property
    def decoding(self) -> tuple[Any, ...]:
        """Equal for chains that decode alike: a compressor's stream says all that its decoder needs."""
        codecs = [{"id": c["id"]} if c["id"] in COMPRESSORS and c["id"] != "lzma" else c for c in self.configs]
        return self.dtype, codecs, self.order

    def check_format(self, zarr_format: int) -> None:
        """Raise ValueError, saying what the format lacks, unless it can express this chain."""
        if zarr_format == 3:
            self.to_v3()
        elif self.order is not None and self.order != tuple(reversed(range(len(self.order)))):
            raise ValueError(f"its axes in the order {self.order}, which Zarr v2 lacks (zarr_format=3 has it)")

    def to_v3(self) -> list[Document]:
        little = self.dtype == self.dtype.newbyteorder("<")
        if self.dtype.names and not little:
            raise ValueError("big-endian records, which Zarr v3 lacks")
        if not little and any(config["id"] == OWN_DECODER for config in self.configs):
            raise ValueError("a decoder that gives big-endian values, which Zarr v3 lacks")
        chain = [] if self.order is None else [{"name": "transpose", "configuration": {"order": list(self.order)}}]
        rest = list(self.configs)
        while rest and rest[0]["id"] in ON_ELEMENTS and little and self.order is None:
            chain.append(_v3_codec(rest.pop(0)))
        chain.append(_v3_codec(rest.pop(0)) if rest and rest[0]["id"] in SERIALIZERS else serializer(self.dtype))
        for settings in rest:
            if settings["id"] not in (*COMPRESSORS, *_CHECKSUMS, "shuffle"):
                raise ValueError(f"the codec {settings['id']!r} where Zarr v3 cannot have it")
        return chain + [_v3_codec(settings) for settings in rest]


def parse_filter(config: Mapping[str, Any]) -> Filter:
    """A numcodecs configuration. zlib and shuffle are the same as HDF5's filters, which the engine does faster."""
    name = str(config["id"])
    settings = {key: config[key] for key in sorted(config) if key != "id"}
    if name in RUN_CODE:
        raise Unsupported(f"its codec {name} can run code when a chunk is read")
    if name == "zlib":
        return Filter(DEFLATE, (int(settings.get("level", 1)),))
    if name == "shuffle":
        return Filter(SHUFFLE, (max(int(settings.get("elementsize", 4)), 1),))
    return Filter(name, dumps(settings))


def parse_v3_codecs(codecs: Sequence[Any], dtype: np.dtype, rank: int) -> Codecs:
    """A chain without sharding: codecs on arrays, one from an array to bytes, and codecs on bytes."""
    chain = [named(codec) for codec in codecs]
    at = next((i for i, (name, _) in enumerate(chain) if name in _TO_BYTES), None)
    if at is None:
        raise Unsupported(f"none of its codecs {[name for name, _ in chain]} is known to turn an array into bytes")
    configs, order, encoded = _array_codecs(chain[:at], dtype, rank)
    name, settings = chain[at]
    if name not in ("bytes", "endian"):
        configs.append({**settings, "id": name.removeprefix("numcodecs.")})
    elif {"little": False, "big": True}[settings.get("endian") or "little"]:
        if configs:
            raise Unsupported(f"it stores the result of {configs[-1]['id']} in big-endian order")
        dtype = dtype.newbyteorder(">")
    configs += [_bytes_codec(name, settings, encoded) for name, settings in chain[at + 1 :]]
    return Codecs(dtype, tuple(configs), None if order == tuple(range(rank)) else order)


def _array_codecs(
    chain: Sequence[tuple[str, dict[str, Any]]], dtype: np.dtype, rank: int
) -> tuple[list[Document], tuple[int, ...], np.dtype]:
    """The codecs, the order of the axes, and the type that the chain ends with."""
    configs: list[Document] = []
    order = tuple(range(rank))
    for name, settings in chain:
        if name == "transpose":
            if sorted(settings["order"]) != list(range(rank)):
                raise ValueError(f"{settings['order']} is not an order of {rank} axes")
            if any(config["id"] not in _ELEMENTWISE for config in configs):
                raise Unsupported(f"it transposes the result of {configs[-1]['id']}")
            order = tuple(order[axis] for axis in settings["order"])
            continue
        config = _numcodecs_config(name, settings)
        if key := _DECODED_TYPE.get(config["id"]):
            config[key] = config.get(key) or dtype.str
            if _numpy_type(config[key]) != dtype:
                raise Unsupported(f"its codec {name} is set for {config[key]} and is given {dtype}")
            dtype = _numpy_type(config.get("astype") or config.get("encode_dtype") or config[key])
            if not dtype.isnative:
                raise Unsupported(f"its codec {name} makes big-endian values")
        configs.append(config)
    return configs, order, dtype


def _numpy_type(spec: str) -> np.dtype:
    return np.dtype(spec) if spec in np.sctypeDict else parse_v2_dtype(spec)


def _numcodecs_config(name: str, settings: Mapping[str, Any]) -> dict[str, Any]:
    if not name.startswith("numcodecs."):
        raise Unsupported(f"its codec {name} is unknown, or out of place")
    return {**settings, "id": name.removeprefix("numcodecs.")}


def _bytes_codec(name: str, settings: Mapping[str, Any], dtype: np.dtype) -> Document:
    if name == "blosc":  # a chunk's own header has the type size
        kept = {key: settings[key] for key in ("cname", "clevel", "blocksize") if key in settings}
        return {**kept, "shuffle": _BLOSC_SHUFFLES[settings.get("shuffle", "noshuffle")], "id": name}
    if name in ("gzip", "zstd", "crc32c"):
        return {**settings, "id": name}
    config = _numcodecs_config(name, settings)
    if config["id"] == "shuffle" and config.get("elementsize") is None:
        config["elementsize"] = dtype.itemsize
    return config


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
    name = settings["id"]
    options = {key: value for key, value in settings.items() if key != "id"}
    if name == "zstd":
        return {"name": name, "configuration": {"level": 0, "checksum": False, **options}}
    if name == "gzip":
        return {"name": name, "configuration": {"level": 1, **options}}
    if name == "crc32c" and options.get("location") in (None, "end"):
        return {"name": name}
    return {"name": name if name in (WHOLE_FILE, OWN_DECODER) else f"numcodecs.{name}", "configuration": options}


def serializer(dtype: np.dtype) -> Document:
    """The v3 codec that turns elements of `dtype` into bytes."""
    if dtype.hasobject:
        return {"name": vlen_codec(dtype), "configuration": {}}
    return {"name": "bytes", "configuration": {"endian": "big" if dtype.byteorder == ">" else "little"}}


def vlen_codec(dtype: np.dtype) -> str:
    return "vlen-utf8" if is_text(dtype) else "vlen-bytes"
