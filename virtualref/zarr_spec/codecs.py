"""Zarr's codec chains as filter pipelines."""

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from virtualref.errors import Unsupported
from virtualref.model.layout import DEFLATE, SHUFFLE, Filter
from virtualref.model.values import dumps
from virtualref.zarr_spec.dtypes import named, parse_v2_dtype

RUN_CODE = frozenset({"pickle", "imagecodecs_numpy"})  # both can unpickle what a chunk holds
_BLOSC_SHUFFLES = {"noshuffle": 0, "shuffle": 1, "bitshuffle": 2}
_ELEMENTWISE = ("astype", "bitround", "fixedscaleoffset", "quantize")  # these commute with a transpose
_SERIALIZERS = ("bytes", "endian", "vlen-utf8", "vlen-bytes", "numcodecs.pcodec", "numcodecs.zfpy")
_DECODED_TYPE = {"astype": "decode_dtype", "delta": "dtype", "fixedscaleoffset": "dtype", "quantize": "dtype"}


class Pipeline(NamedTuple):
    dtype: np.dtype  # in the stored byte order
    filters: tuple[Filter, ...]
    order: tuple[int, ...] | None


def parse_filter(config: Mapping[str, Any]) -> Filter:
    """A numcodecs configuration. zlib and shuffle are the same as HDF5's filters, which the engine does faster."""
    name, settings = str(config["id"]), {key: config[key] for key in sorted(config) if key != "id"}
    if name in RUN_CODE:
        raise Unsupported(f"its codec {name} can run code when a chunk is read")
    if name == "zlib":
        return Filter(DEFLATE, (int(settings.get("level", 1)),))
    if name == "shuffle":
        return Filter(SHUFFLE, (max(int(settings.get("elementsize", 4)), 1),))
    return Filter(name, dumps(settings))


def parse_v3_codecs(codecs: Sequence[Any], dtype: np.dtype, rank: int) -> Pipeline:
    """A chain without sharding: codecs on arrays, one from an array to bytes, and codecs on bytes."""
    chain = [named(codec) for codec in codecs]
    at = next((i for i, (name, _) in enumerate(chain) if name in _SERIALIZERS), None)
    if at is None:
        raise Unsupported(f"none of its codecs {[name for name, _ in chain]} is known to turn an array into bytes")
    filters, order, encoded = _array_codecs(chain[:at], dtype, rank)
    name, settings = chain[at]
    if name not in ("bytes", "endian"):
        filters.append(parse_filter({**settings, "id": name.removeprefix("numcodecs.")}))
    elif {"little": False, "big": True}[settings.get("endian") or "little"]:
        if filters:
            raise Unsupported(f"it stores the result of {filters[-1]} in big-endian order")
        dtype = dtype.newbyteorder(">")
    filters += [_bytes_codec(name, settings, encoded) for name, settings in chain[at + 1 :]]
    return Pipeline(dtype, tuple(filters), None if order == tuple(range(rank)) else order)


def _array_codecs(
    chain: Sequence[tuple[str, dict[str, Any]]], dtype: np.dtype, rank: int
) -> tuple[list[Filter], tuple[int, ...], np.dtype]:
    """The filters, the order of the axes, and the type that the chain ends with."""
    filters: list[Filter] = []
    order = tuple(range(rank))
    for name, settings in chain:
        if name == "transpose":
            if sorted(settings["order"]) != list(range(rank)):
                raise ValueError(f"{settings['order']} is not an order of {rank} axes")
            if any(step.id not in _ELEMENTWISE for step in filters):
                raise Unsupported(f"it transposes the result of {filters[-1]}")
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
        filters.append(parse_filter(config))
    return filters, order, dtype


def _numpy_type(spec: str) -> np.dtype:
    return np.dtype(spec) if spec in np.sctypeDict else parse_v2_dtype(spec)


def _numcodecs_config(name: str, settings: Mapping[str, Any]) -> dict[str, Any]:
    if not name.startswith("numcodecs."):
        raise Unsupported(f"its codec {name} is unknown, or out of place")
    return {**settings, "id": name.removeprefix("numcodecs.")}


def _bytes_codec(name: str, settings: Mapping[str, Any], dtype: np.dtype) -> Filter:
    if name == "blosc":  # a chunk's own header has the type size
        kept = {key: settings[key] for key in ("cname", "clevel", "blocksize") if key in settings}
        return parse_filter({**kept, "shuffle": _BLOSC_SHUFFLES[settings.get("shuffle", "noshuffle")], "id": name})
    if name in ("gzip", "zstd", "crc32c"):
        return parse_filter({**settings, "id": name})
    config = _numcodecs_config(name, settings)
    if config["id"] == "shuffle" and config.get("elementsize") is None:
        config["elementsize"] = dtype.itemsize
    return parse_filter(config)
