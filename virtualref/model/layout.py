"""How one stored array is encoded."""

import base64
import json
import math
from collections.abc import Container, Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from virtualref.model.values import attrs_from_json, dtype_from_json, dtype_to_json, dumps, value_to_json

DEFLATE = 1
SHUFFLE = 2
FLETCHER32 = 3
FILTER_NAMES: Mapping[int | str, str] = {
    DEFLATE: "gzip",
    SHUFFLE: "shuffle",
    FLETCHER32: "fletcher32",
    4: "szip",
    5: "nbit",
    6: "scaleoffset",
    307: "bzip2",
    32000: "lzf",
    32001: "blosc",
    32004: "lz4",
    32008: "bitshuffle",
    32013: "zfp",
    32015: "zstd",
    32026: "blosc2",
}
MASKS = ("_FillValue", "missing_value")
PACKING = ("scale_factor", "add_offset", *MASKS, "_Unsigned")


def has_time_units(attrs: Mapping[str, Any]) -> bool:
    return isinstance(attrs.get("units"), str) and "since" in attrs["units"]


def packing_of(attrs: Mapping[str, Any]) -> dict[str, Any]:
    return {name: attrs[name] for name in PACKING if name in attrs}


class Filter(NamedTuple):
    """One step of a pipeline: an HDF5 filter id with its integers, or a numcodecs id with its settings as JSON."""

    id: int | str
    params: tuple[int, ...] | str = ()

    def __str__(self) -> str:
        if self.id == "virtualref.format":
            config = json.loads(str(self.params))
            settings = ", ".join(f"{name}={value!s:.20}" for name, value in config["settings"].items())
            return f"{config['format']}({settings})"
        name = FILTER_NAMES.get(self.id, self.id if isinstance(self.id, str) else f"filter {self.id}")
        return f"{name}({self.params[0]})" if self.id == DEFLATE and self.params else name


@dataclass(frozen=True, slots=True)
class Encoding:
    """The CF attributes that turn stored values into meant ones.

    An archive may have a different one for each file, and mostly just compares them, so they stay JSON until needed.
    """

    key: str = ""  # equal for equal encodings. It is for hashing and storing, and for nothing else

    @classmethod
    def from_attrs(cls, attrs: Mapping[str, Any]) -> "Encoding":
        names = [*PACKING, "_Encoding"]
        marker = attrs.get("dtype")
        if has_time_units(attrs):
            names += ["units", "calendar"]
        elif isinstance(marker, str) and marker.startswith("timedelta64"):
            names += ["units", "dtype"]
        elif isinstance(marker, str) and marker == "bool":
            names += ["dtype"]
        found = {name: value_to_json(attrs[name]) for name in names if name in attrs}
        return cls(dumps(found) if found else "")

    @property
    def attrs(self) -> dict[str, Any]:
        return attrs_from_json(json.loads(self.key)) if self else {}

    @property
    def is_time(self) -> bool:
        return self.has("units") and has_time_units(self.attrs)

    def has(self, *names: str) -> bool:
        """Whether it has any of these attributes. "dtype" cannot be asked for, since the values use that word too."""
        return any(f'"{name}":' in self.key for name in names)

    def without(self, names: Container[str]) -> "Encoding":
        return self.from_attrs({name: value for name, value in self.attrs.items() if name not in names})

    def __bool__(self) -> bool:
        return bool(self.key)

    def __str__(self) -> str:
        return ", ".join(f"{name}={value!s}" for name, value in self.attrs.items()) or "none"


@dataclass(frozen=True)
class Layout:
    """Everything needed to turn a stored chunk's bytes into values.

    Every chunk holds the whole of `chunks`, even where it reaches past the array's end. A contiguous array
    is one chunk.
    """

    chunks: tuple[int, ...]
    dtype: np.dtype
    filters: tuple[Filter, ...] = ()  # in the order applied when writing
    fill: bytes = b""  # one element: what unwritten space reads as. Empty means zeros
    encoding: Encoding = Encoding()
    order: tuple[int, ...] | None = None  # a chunk's axes from slowest to fastest, where that is not C order
    file_type: bytes = b""  # the serialised HDF5 type, where HDF5 must convert the stored bytes to `dtype`
    contiguous: bool = False

    def __post_init__(self) -> None:
        if min(self.chunks, default=1) < 1 or len(self.fill) not in (0, self.dtype.itemsize):
            raise ValueError(f"invalid layout: chunks {self.chunks}, a fill of {len(self.fill)} bytes for {self.dtype}")

    @cached_property
    def chunk_nbytes(self) -> int:
        """The size of one decoded chunk."""
        return math.prod(self.chunks) * self.dtype.itemsize

    @property
    def fill_value(self) -> np.ndarray:
        return np.frombuffer(self.fill, self.dtype).reshape(()) if self.fill else np.zeros((), self.dtype)

    def grid(self, shape: tuple[int, ...]) -> tuple[int, ...]:
        """How many chunks lie along each axis of an array of `shape`."""
        return tuple(-(-length // chunk) for length, chunk in zip(shape, self.chunks, strict=True))

    def describe(self) -> dict[str, str]:
        """Each aspect in words, for reports."""
        return {
            "chunks": "contiguous" if self.contiguous else str(self.chunks),
            "dtype": str(self.dtype),
            "filters": " + ".join(map(str, self.filters)) or "none",
            "encoding": str(self.encoding),
        }

    def __str__(self) -> str:
        return "; ".join(f"{aspect} {text}" for aspect, text in self.describe().items() if text != "none")

    def storage_to_json(self) -> dict[str, Any]:
        """All but the encoding, which is stored for each file."""
        optional = {
            "filters": self.filters,
            "fill": base64.b64encode(self.fill).decode(),
            "order": self.order,
            "file_type": base64.b64encode(self.file_type).decode(),
            "contiguous": self.contiguous,
        }
        return {"chunks": self.chunks, "dtype": dtype_to_json(self.dtype), **{k: v for k, v in optional.items() if v}}

    @classmethod
    def storage_from_json(cls, document: Mapping[str, Any]) -> "Layout":
        filters = document.get("filters", ())
        return cls(
            chunks=tuple(document["chunks"]),
            dtype=dtype_from_json(document["dtype"]),
            filters=tuple(Filter(key, params if isinstance(params, str) else tuple(params)) for key, params in filters),
            fill=base64.b64decode(document.get("fill", "")),
            order=tuple(document["order"]) if "order" in document else None,
            file_type=base64.b64decode(document.get("file_type", "")),
            contiguous=document.get("contiguous", False),
        )
