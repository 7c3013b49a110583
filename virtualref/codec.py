"""The codecs that exports name: an HDF5 file as one Zarr chunk, and a chunk that only its own format decodes.

numcodecs and zarr find them by entry point, so a reader needs virtualref installed but not imported.
"""

import asyncio
import inspect
import io
import json
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from numbers import Integral
from typing import Any, Self

import h5py
import numpy as np
from numcodecs.abc import Codec
from numcodecs.compat import ensure_bytes, ensure_contiguous_ndarray, ndarray_copy
from zarr.abc.codec import ArrayBytesCodec

from virtualref.errors import ReadError, Unsupported, UsageError, explain
from virtualref.formats.format import OpenFile
from virtualref.formats.hdf5.datasets import DatasetScanner
from virtualref.formats.hdf5.dimensions import HDF5Dimension, HDF5Variable, name_dimensions
from virtualref.formats.hdf5.tree import HDF5_ERRORS, ExternalLink, open_file, resolve, walk
from virtualref.formats.plugins import load_plugin
from virtualref.model.cf import CommonType, decode
from virtualref.model.layout import Encoding
from virtualref.model.source import Source, Stamp
from virtualref.model.stored import StoredArray
from virtualref.model.values import is_text
from virtualref.read import ChunkCache, Reader
from virtualref.read.plugins import decode_with_plugin, encode_plain, no_plugins
from virtualref.storage import Storage
from virtualref.storage.blocks import BlockFile
from virtualref.storage.transport import Buffer, Range
from virtualref.zarr_spec.codecs import OWN_DECODER, WHOLE_FILE
from virtualref.zarr_spec.dtypes import dtype_setting, fixed_dtype, packed
from virtualref.zarr_spec.elements import plain

__all__ = ["HDF5File", "HDF5FileV3"]

_INPUT = "the file given to the codec"


class _SettingError(UsageError, TypeError):
    """Also what a call with the wrong keywords raises."""


class HDF5File(Codec):
    """Decodes the bytes of a whole HDF5 file to one of its datasets.

    Parameters
    ----------
    dataset
        The dataset's path. Links and storage that lead out of the file are refused.
    shape
        The shape of the result. Leading axes are added and each axis is padded at its end; nothing is cut off.
    dtype
        The type of the result; by default that of the dataset, once decoded.
    decode_cf
        Whether to apply the dataset's own ``scale_factor``, ``add_offset``, ``_FillValue`` and the like.
    fill_value
        What to pad with; by default NaN, NaT or zero.

    Examples
    --------
    >>> data = HDF5File("t").encode(np.array([1, 2], "i2"))
    >>> HDF5File("t", shape=(1, 3), dtype="f4").decode(data)
    array([[ 1.,  2., nan]], dtype=float32)
    """

    codec_id = WHOLE_FILE

    def __init__(
        self,
        dataset: str,
        shape: Sequence[int] | None = None,
        dtype: Any = None,
        decode_cf: bool = False,
        fill_value: Any = None,
    ) -> None:
        if not isinstance(dataset, str) or not dataset.strip("/"):
            raise UsageError(f"dataset must be the path of a dataset, not {dataset!r}")
        if not isinstance(decode_cf, bool | np.bool_):
            raise UsageError(f"decode_cf must be true or false, not {decode_cf!r}")
        self.dataset = dataset
        self.shape = _parse_shape(shape)
        self.dtype = _parse_dtype(dtype)
        self.decode_cf = bool(decode_cf)
        self.fill_value = fill_value

    @classmethod
    def from_config(cls, config: Mapping[str, Any]) -> Self:
        settings = {name: value for name, value in config.items() if (name, value) != ("id", WHOLE_FILE)}
        try:
            inspect.signature(cls).bind(**settings)
        except TypeError as error:
            raise _SettingError(f"wrong settings for the codec {WHOLE_FILE}: {error}") from None
        return cls(**settings)

    def get_config(self) -> dict[str, Any]:
        fill = plain(self.fill_value)
        if isinstance(fill, float) and not np.isfinite(fill):  # as Zarr spells them, since JSON has no such numbers
            fill = "NaN" if np.isnan(fill) else "Infinity" if fill > 0 else "-Infinity"
        return {
            "id": self.codec_id,
            "dataset": self.dataset,
            "shape": None if self.shape is None else list(self.shape),
            "dtype": None if self.dtype is None else dtype_setting(self.dtype),
            "decode_cf": self.decode_cf,
            "fill_value": fill,
        }

    def decode(self, buf: Any, out: Any = None) -> Any:
        """Raises ReadError unless `buf` is an HDF5 file that holds the dataset, and that fits `shape`."""
        file = _Bytes(ensure_contiguous_ndarray(buf).view(np.uint8).data)
        with self._explaining():
            stored = self._scan(file)
            values = Reader(file, no_plugins, cache=ChunkCache(0)).read_stored(Source(_INPUT, file.stamp("")), stored)
            encoding = Encoding.from_attrs(stored.attrs) if self.decode_cf else Encoding()
            return ndarray_copy(self._padded(self._cast(values, encoding)), out)

    def encode(self, buf: Any) -> bytes:
        """An HDF5 file that decodes to `buf`."""
        values = buf if isinstance(buf, np.ndarray) else np.frombuffer(buf, self.dtype or np.uint8)
        if self.shape is not None and values.size == np.prod(self.shape):
            values = values.reshape(self.shape)
        filters = {"compression": "gzip", "shuffle": True} if values.ndim and values.size else {}
        buffer = io.BytesIO()
        try:
            with h5py.File(buffer, "w") as file:
                dtype = h5py.string_dtype() if is_text(values.dtype) else None
                file.create_dataset(self.dataset, data=values, dtype=dtype, track_times=False, **filters)
        except (TypeError, ValueError) as error:
            raise UsageError(f"cannot encode {values.dtype} as {self.dataset!r} in HDF5: {error}") from error
        return buffer.getvalue()

    @contextmanager
    def _explaining(self) -> Iterator[None]:
        try:
            yield
        except (*HDF5_ERRORS, ValueError, ExternalLink, Unsupported) as error:
            raise ReadError(
                f"cannot decode {self.dataset!r} from {_INPUT}: {explain(error)}. "
                "If the file has changed, append it again and repeat the export."
            ) from error

    def _scan(self, file: "_Bytes") -> StoredArray:
        opened: Any = BlockFile(lambda ranges: file.read_ranges("", ranges), file.stamp(""))
        with open_file(opened) as root:
            dataset = resolve(root, root, self.dataset.encode())
            if not isinstance(dataset, h5py.h5d.DatasetID):
                raise ValueError("it has no such dataset")
            variable = HDF5Variable.of(self.dataset.strip("/"), dataset)
            dimensions = [HDF5Dimension("", length) for length in variable.shape]
            if any(variable.unlimited) and self._check_fits(variable.shape) != variable.shape:
                dimensions = _netcdf_dimensions(root, variable) or dimensions
            self._check_fits(tuple(dimension.length for dimension in dimensions))
            scanner = DatasetScanner(root, OpenFile(_INPUT, Storage(), file.stamp(""), opened, ""))
            return scanner.scan(variable, dimensions)

    def _check_fits(self, own: tuple[int, ...]) -> tuple[int, ...]:
        """Gives the lengths that the dataset's own axes are padded to."""
        if self.shape is None:
            return own
        lengths = self.shape[len(self.shape) - len(own) :]
        if len(own) > len(self.shape) or any(length > room for length, room in zip(own, lengths, strict=True)):
            raise ValueError(f"its shape {own} does not fit in {self.shape}")
        return lengths

    def _cast(self, values: np.ndarray, encoding: Encoding) -> np.ndarray:
        if self.dtype is None:
            return decode(values, encoding) if encoding else values
        if self.dtype.kind == "V" and fixed_dtype(values.dtype).newbyteorder("<") == self.dtype:
            return values.astype(packed(values.dtype).newbyteorder("<"), copy=False).view(self.dtype)
        values = decode(values, encoding)
        if values.dtype.kind in "mMO" and self.dtype.kind in "biufc":
            raise ValueError(f"it decodes to {values.dtype}, which is no kind of {self.dtype}")
        with np.errstate(invalid="ignore"):
            cast = CommonType(self.dtype).convert(values, Encoding())
        if self.dtype.kind in "biuS" and not np.can_cast(values.dtype, self.dtype) and (cast != values).any():
            raise ValueError(f"its value {values[cast != values].flat[0]} has no equal in {self.dtype}")
        return cast

    def _padded(self, values: np.ndarray) -> np.ndarray:
        if self.shape is None:
            return values
        values = values.reshape((1,) * (len(self.shape) - values.ndim) + values.shape)
        if values.shape == self.shape:
            return values
        fill = {"f": np.nan, "c": np.nan, "m": "NaT", "M": "NaT"}.get(values.dtype.kind)
        fill = fill if self.fill_value is None else self.fill_value
        padded = np.full(self.shape, np.zeros((), values.dtype) if fill is None else np.array(fill, values.dtype))
        padded[tuple(map(slice, values.shape))] = values
        return padded


@dataclass(frozen=True)
class HDF5FileV3(ArrayBytesCodec):
    """`HDF5File` for Zarr v3. Without `shape` and `dtype` it takes those of each chunk, so it suits any grid."""

    dataset: str
    shape: Sequence[int] | None = None
    dtype: Any = None
    decode_cf: bool = False
    fill_value: Any = None

    is_fixed_size = False

    def __post_init__(self) -> None:
        for name, value in self.to_dict()["configuration"].items():
            object.__setattr__(self, name, _hashable(value))

    @classmethod
    def from_dict(cls, data: Mapping[str, Any]) -> Self:
        return cls(**_settings(HDF5File.from_config(data.get("configuration", {}))))

    def to_dict(self) -> dict[str, Any]:
        codec = HDF5File(self.dataset, self.shape, self.dtype, self.decode_cf, self.fill_value)
        return {"name": WHOLE_FILE, "configuration": _settings(codec)}

    def compute_encoded_size(self, input_byte_length: int, chunk_spec: Any) -> int:
        raise NotImplementedError("the size of an HDF5 file depends on its values")

    async def _decode_single(self, chunk_data: Any, chunk_spec: Any) -> Any:
        values = await asyncio.to_thread(self._for(chunk_spec).decode, chunk_data.as_numpy_array())
        values = values.astype(chunk_spec.dtype.to_native_dtype(), copy=False).reshape(chunk_spec.shape)
        return chunk_spec.prototype.nd_buffer.from_numpy_array(values)

    async def _encode_single(self, chunk_data: Any, chunk_spec: Any) -> Any:
        data = await asyncio.to_thread(self._for(chunk_spec).encode, chunk_data.as_numpy_array())
        return chunk_spec.prototype.buffer.from_bytes(data)

    def _for(self, chunk_spec: Any) -> HDF5File:
        shape = chunk_spec.shape if self.shape is None else self.shape
        dtype = chunk_spec.dtype.to_native_dtype() if self.dtype is None else self.dtype
        return HDF5File(self.dataset, shape, dtype, self.decode_cf, self.fill_value)


class FormatChunk(Codec):
    """A chunk that a format's plug-in decodes, such as a GRIB field. What it encodes, only it decodes."""

    codec_id = OWN_DECODER

    def __init__(self, format: str, settings: Mapping[str, Any]) -> None:
        self.format = format
        self.settings = dict(settings)

    def decode(self, buf: Any, out: Any = None) -> Any:
        return ndarray_copy(decode_with_plugin(load_plugin, self.format, self.settings, ensure_bytes(buf)), out)

    def encode(self, buf: Any) -> bytes:
        return encode_plain(ensure_bytes(buf))


@dataclass(frozen=True)
class FormatChunkV3(ArrayBytesCodec):
    """`FormatChunk` for Zarr v3."""

    configuration: str  # as JSON, since zarr hashes its codecs

    is_fixed_size = False

    @classmethod
    def from_dict(cls, data: Mapping[str, Any]) -> Self:
        return cls(json.dumps(data["configuration"]))

    def to_dict(self) -> dict[str, Any]:
        return {"name": OWN_DECODER, "configuration": json.loads(self.configuration)}

    def compute_encoded_size(self, input_byte_length: int, chunk_spec: Any) -> int:
        raise NotImplementedError("the size of such a chunk depends on its values")

    async def _decode_single(self, chunk_data: Any, chunk_spec: Any) -> Any:
        data = await asyncio.to_thread(FormatChunk(**json.loads(self.configuration)).decode, chunk_data.to_bytes())
        values = data.view(chunk_spec.dtype.to_native_dtype()).reshape(chunk_spec.shape)
        return chunk_spec.prototype.nd_buffer.from_numpy_array(values)

    async def _encode_single(self, chunk_data: Any, chunk_spec: Any) -> Any:
        return chunk_spec.prototype.buffer.from_bytes(encode_plain(chunk_data.as_numpy_array().tobytes()))


class _Bytes:
    """Lets the scanner and the engine read from a buffer, without a copy."""

    def __init__(self, data: memoryview) -> None:
        self._data = data

    def stamp(self, url: str) -> Stamp:
        return Stamp(len(self._data), "")

    def read_ranges(self, url: str, ranges: Sequence[Range]) -> tuple[list[Buffer], Stamp]:
        return [self._data[start:stop] for start, stop in ranges], self.stamp(url)


def _netcdf_dimensions(root: Any, wanted: HDF5Variable) -> list[HDF5Dimension]:
    """A netCDF variable is as long as the longest along its unlimited dimension, so the others are needed too."""
    tree = walk(root)
    variables = [HDF5Variable.of(path, dataset) for path, dataset in tree.datasets.items()]
    named = name_dimensions(variables, list(tree.groups), is_netcdf=False)
    return next((dimensions for variable, dimensions in named if variable.dataset == wanted.dataset), [])


def _parse_shape(shape: Any) -> tuple[int, ...] | None:
    if shape is None:
        return None
    if not isinstance(shape, list | tuple) or not all(isinstance(n, Integral) and int(n) >= 0 for n in shape):
        raise UsageError(f"shape must be a list of lengths, not {shape!r}")
    return tuple(map(int, shape))


def _parse_dtype(spec: Any) -> np.dtype | None:
    try:
        if isinstance(spec, list | tuple):
            return np.dtype([(name, _parse_dtype(field)) for name, field in spec])
        return None if spec is None else np.dtype(spec)
    except (TypeError, ValueError) as error:
        raise UsageError(f"dtype must be a numpy type, not {spec!r}") from error


def _settings(codec: HDF5File) -> dict[str, Any]:
    return {name: value for name, value in codec.get_config().items() if name != "id"}


def _hashable(value: Any) -> Any:
    return tuple(map(_hashable, value)) if isinstance(value, list) else value
