"""The Zarr codecs that virtualref's exports use, for Zarr v2 and for Zarr v3.

`HDF5File` reads a whole HDF5 file as one Zarr chunk. `FormatChunk` reads a chunk that only its own format can decode.
numcodecs and zarr find the codecs by entry point, so a reader must have virtualref installed, but need not import it.
"""

import asyncio
import inspect
import io
import json
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from numbers import Integral
from typing import TYPE_CHECKING, Any, Self

import h5py
import numpy as np
from numcodecs.abc import Codec
from numcodecs.compat import ensure_bytes, ensure_contiguous_ndarray, ndarray_copy
from zarr.abc.codec import ArrayBytesCodec

from virtualref.errors import ReadError, Remedy, Unsupported, UsageError, Wording, code_of, explain, remedies_of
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

if TYPE_CHECKING:
    from zarr.abc.buffer import Buffer as ZarrBuffer
    from zarr.abc.buffer import NDBuffer
    from zarr.core.array_spec import ArraySpec

__all__ = ["HDF5File", "HDF5FileV3"]

_INPUT = "the file given to the codec"  # takes the place of a URL in messages
_MISSING_BY_KIND = {"f": np.nan, "c": np.nan, "m": "NaT", "M": "NaT"}


class _SettingError(UsageError, TypeError):
    """A codec's configuration has wrong keys. It is a TypeError too, as a call with the wrong keywords would raise."""


class HDF5File(Codec):
    """A numcodecs codec that decodes the bytes of a whole HDF5 file to one of its datasets.

    Parameters
    ----------
    dataset
        The dataset's path. Links and storage that lead out of the file are rejected.
    shape
        The shape of the result. Leading axes are added and each axis is padded at its end. Nothing is cut off.
    dtype
        The type of the result. By default, it is that of the dataset, once decoded.
    decode_cf
        Whether to apply the dataset's own ``scale_factor``, ``add_offset``, ``_FillValue`` and the like.
    fill_value
        What to pad with. By default, it is NaN, NaT or zero.

    Raises
    ------
    UsageError
        If a parameter has a wrong type or value.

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
            raise _invalid_setting("dataset", "the path of a dataset", dataset)
        if not isinstance(decode_cf, bool | np.bool_):
            raise _invalid_setting("decode_cf", "true or false", decode_cf)
        self.dataset = dataset
        self.shape = _parse_shape(shape)
        self.dtype = _parse_dtype(dtype)
        self.decode_cf = bool(decode_cf)
        self.fill_value = fill_value

    @classmethod
    def from_config(cls, config: Mapping[str, Any]) -> Self:
        """Make the codec from its configuration.

        Parameters
        ----------
        config
            The parameters of the codec by name, with or without its "id".

        Raises
        ------
        UsageError
            If a parameter is missing, unknown or invalid.
        """
        settings = {name: value for name, value in config.items() if (name, value) != ("id", WHOLE_FILE)}
        try:
            inspect.signature(cls).bind(**settings)
        except TypeError as error:
            raise _SettingError(f"wrong settings for the codec {WHOLE_FILE}: {error}.") from None
        return cls(**settings)

    def get_config(self) -> dict[str, Any]:
        """Return the configuration of the codec as JSON data, which `from_config` reads."""
        fill = plain(self.fill_value)
        if isinstance(fill, float) and not np.isfinite(fill):
            fill = json.dumps(fill)  # JSON has no such numbers, so Zarr writes "NaN", "Infinity" or "-Infinity"
        return {
            "id": self.codec_id,
            "dataset": self.dataset,
            "shape": None if self.shape is None else list(self.shape),
            "dtype": None if self.dtype is None else dtype_setting(self.dtype),
            "decode_cf": self.decode_cf,
            "fill_value": fill,
        }

    def decode(self, buf: Any, out: Any = None) -> Any:
        """Read the dataset from the bytes of an HDF5 file.

        Parameters
        ----------
        buf
            The bytes of the whole file.
        out
            An array to write the values to. By default, a new array is made.

        Returns
        -------
        numpy.ndarray
            The values, converted to `dtype` and padded to `shape`.

        Raises
        ------
        ReadError
            If the bytes are not an HDF5 file that has the dataset, or if the dataset does not fit `shape` or `dtype`.
        """
        file = _BufferStorage(ensure_contiguous_ndarray(buf).view(np.uint8).data)
        with self._wrap_errors():
            stored = self._scan(file)
            reader = Reader(file, no_plugins, cache=ChunkCache(0))
            values = reader.read_stored(Source(_INPUT, file.stamp("")), stored)
            encoding = Encoding.from_attrs(stored.attrs) if self.decode_cf else Encoding()
            return ndarray_copy(self._pad(self._cast(values, encoding)), out)

    def encode(self, buf: Any) -> bytes:
        """Write values to a new HDF5 file, as its only dataset.

        Parameters
        ----------
        buf
            The values, as an array or as the bytes of elements of `dtype`.

        Returns
        -------
        bytes
            The file, which `decode` reads back.

        Raises
        ------
        UsageError
            If HDF5 cannot hold values of that type.
        """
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
            raise UsageError(f"cannot encode {values.dtype} as {self.dataset!r} in HDF5: {error}.") from error
        return buffer.getvalue()

    @contextmanager
    def _wrap_errors(self) -> Iterator[None]:
        """Turn a failure to scan or to convert the dataset into a ReadError that names it."""
        try:
            yield
        except (*HDF5_ERRORS, ValueError, ExternalLink, Unsupported) as error:
            raise ReadError(
                Wording(f"cannot decode {self.dataset!r} from {_INPUT}: ", explain(error), "."),
                code=code_of(error, "damaged-chunk"),
                facts={"variable": self.dataset},
                remedies=[
                    *remedies_of(error),
                    Remedy("If the file has changed, append it again and repeat the export."),
                ],
            ) from error

    def _scan(self, file: "_BufferStorage") -> StoredArray:
        """Scan the codec's dataset in a file. Raise ValueError if it is absent, or does not fit `shape`."""
        opened: Any = BlockFile(lambda ranges: file.read_ranges("", ranges), file.stamp(""))
        with open_file(opened) as root:
            dataset = resolve(root, root, self.dataset.encode())
            if not isinstance(dataset, h5py.h5d.DatasetID):
                raise ValueError("it has no such dataset")
            variable = HDF5Variable.of(self.dataset.strip("/"), dataset)
            dimensions = [HDF5Dimension("", length) for length in variable.shape]
            self._check_fits(variable.shape)
            if any(variable.unlimited) and self._needs_padding(variable.shape):
                dimensions = _netcdf_dimensions(root, variable) or dimensions
            self._check_fits(tuple(dimension.length for dimension in dimensions))
            scanner = DatasetScanner(root, OpenFile(_INPUT, Storage(), file.stamp(""), opened, ""))
            return scanner.scan(variable, dimensions)

    def _check_fits(self, shape: tuple[int, ...]) -> None:
        """Raise ValueError unless a dataset of this shape fits in the last axes of the codec's shape."""
        if self.shape is None:
            return
        last_axes = zip(reversed(shape), reversed(self.shape), strict=False)
        if len(shape) > len(self.shape) or any(length > room for length, room in last_axes):
            raise ValueError(f"its shape {shape} does not fit in {self.shape}")

    def _needs_padding(self, shape: tuple[int, ...]) -> bool:
        """Return whether a dataset of this shape, which fits, has an axis that the codec's shape makes longer."""
        return self.shape is not None and self.shape[len(self.shape) - len(shape) :] != shape

    def _cast(self, values: np.ndarray, encoding: Encoding) -> np.ndarray:
        """Decode stored values, and convert them to the codec's type. Raise ValueError if one has no equal in it."""
        if self.dtype is None:
            return decode(values, encoding) if encoding else values
        if self.dtype.kind == "V" and fixed_dtype(values.dtype).newbyteorder("<") == self.dtype:
            return values.astype(packed(values.dtype).newbyteorder("<"), copy=False).view(self.dtype)
        values = decode(values, encoding)
        if values.dtype.kind in "mMO" and self.dtype.kind in "biufc":
            raise ValueError(f"it decodes to {values.dtype}, which cannot be converted to {self.dtype}")
        with np.errstate(invalid="ignore"):
            cast = CommonType(self.dtype).convert(values, Encoding())
        can_change = self.dtype.kind in "biuS" and not np.can_cast(values.dtype, self.dtype)
        if can_change and (cast != values).any():
            raise ValueError(f"its value {values[cast != values].flat[0]} has no equal in {self.dtype}")
        return cast

    def _pad(self, values: np.ndarray) -> np.ndarray:
        """Give values the codec's shape, by adding leading axes and padding each axis at its end."""
        if self.shape is None:
            return values
        values = values.reshape((1,) * (len(self.shape) - values.ndim) + values.shape)
        if values.shape == self.shape:
            return values
        fill = _MISSING_BY_KIND.get(values.dtype.kind) if self.fill_value is None else self.fill_value
        element = np.zeros((), values.dtype) if fill is None else np.array(fill, values.dtype)
        padded = np.full(self.shape, element)
        padded[tuple(map(slice, values.shape))] = values
        return padded


@dataclass(frozen=True)
class HDF5FileV3(ArrayBytesCodec):
    """A Zarr v3 codec that decodes the bytes of a whole HDF5 file to one of its datasets.

    Parameters
    ----------
    dataset, decode_cf, fill_value
        The same as for `HDF5File`.
    shape, dtype
        The same as for `HDF5File`. By default they are those of each chunk, so that the codec suits any chunk grid.
    """

    dataset: str
    shape: Sequence[int] | None = None
    dtype: Any = None
    decode_cf: bool = False
    fill_value: Any = None

    is_fixed_size = False

    def __post_init__(self) -> None:
        """Check the settings, and store them in a hashable form, because zarr hashes its codecs."""
        for name, value in self.to_dict()["configuration"].items():
            object.__setattr__(self, name, _lists_to_tuples(value))

    @classmethod
    def from_dict(cls, data: Mapping[str, Any]) -> Self:
        """Make the codec from `data`, which is its entry in the metadata of an array."""
        return cls(**_settings(HDF5File.from_config(data.get("configuration", {}))))

    def to_dict(self) -> dict[str, Any]:
        """Return the codec's entry for the metadata of an array."""
        codec = HDF5File(self.dataset, self.shape, self.dtype, self.decode_cf, self.fill_value)
        return {"name": WHOLE_FILE, "configuration": _settings(codec)}

    def compute_encoded_size(self, input_byte_length: int, chunk_spec: "ArraySpec") -> int:
        """Raise NotImplementedError, which is how a codec tells zarr that the size of its output varies."""
        raise NotImplementedError("the size of an HDF5 file depends on its values")

    async def _decode_single(self, chunk_data: "ZarrBuffer", chunk_spec: "ArraySpec") -> "NDBuffer":
        """Decode one chunk, in a thread so that zarr's event loop is not blocked."""
        values = await asyncio.to_thread(self._codec_for(chunk_spec).decode, chunk_data.as_numpy_array())
        values = values.astype(chunk_spec.dtype.to_native_dtype(), copy=False).reshape(chunk_spec.shape)
        return chunk_spec.prototype.nd_buffer.from_numpy_array(values)

    async def _encode_single(self, chunk_data: "NDBuffer", chunk_spec: "ArraySpec") -> "ZarrBuffer":
        """Encode one chunk so that this codec decodes it."""
        data = await asyncio.to_thread(self._codec_for(chunk_spec).encode, chunk_data.as_numpy_array())
        return chunk_spec.prototype.buffer.from_bytes(data)

    def _codec_for(self, chunk_spec: "ArraySpec") -> HDF5File:
        """Return the `HDF5File` for one chunk. It takes the chunk's shape and type unless this codec sets them."""
        shape = chunk_spec.shape if self.shape is None else self.shape
        dtype = chunk_spec.dtype.to_native_dtype() if self.dtype is None else self.dtype
        return HDF5File(self.dataset, shape, dtype, self.decode_cf, self.fill_value)


class FormatChunk(Codec):
    """A numcodecs codec for a chunk that a format's plug-in decodes, such as a GRIB field.

    Parameters
    ----------
    format
        The name of the plug-in.
    settings
        The keyword arguments for the plug-in's decoder.
    """

    codec_id = OWN_DECODER

    def __init__(self, format: str, settings: Mapping[str, Any]) -> None:
        self.format = format
        self.settings = dict(settings)

    def decode(self, buf: Any, out: Any = None) -> Any:
        """Decode a chunk with the plug-in, and return the bytes of its elements, in `out` if that is given."""
        return ndarray_copy(decode_with_plugin(load_plugin, self.format, self.settings, ensure_bytes(buf)), out)

    def encode(self, buf: Any) -> bytes:
        """Encode the bytes of some elements. The result is not in the plug-in's format, so only this codec reads it."""
        return encode_plain(ensure_bytes(buf))


@dataclass(frozen=True)
class FormatChunkV3(ArrayBytesCodec):
    """A Zarr v3 codec for a chunk that a format's plug-in decodes, such as a GRIB field."""

    configuration: str  # the parameters of `FormatChunk`, as JSON because zarr hashes its codecs

    is_fixed_size = False

    @classmethod
    def from_dict(cls, data: Mapping[str, Any]) -> Self:
        """Make the codec from `data`, which is its entry in the metadata of an array."""
        return cls(json.dumps(data["configuration"]))

    def to_dict(self) -> dict[str, Any]:
        """Return the codec's entry for the metadata of an array."""
        return {"name": OWN_DECODER, "configuration": json.loads(self.configuration)}

    def compute_encoded_size(self, input_byte_length: int, chunk_spec: "ArraySpec") -> int:
        """Raise NotImplementedError, which is how a codec tells zarr that the size of its output varies."""
        raise NotImplementedError("the size of such a chunk depends on its values")

    async def _decode_single(self, chunk_data: "ZarrBuffer", chunk_spec: "ArraySpec") -> "NDBuffer":
        """Decode one chunk, in a thread so that zarr's event loop is not blocked."""
        codec = FormatChunk(**json.loads(self.configuration))
        data = await asyncio.to_thread(codec.decode, chunk_data.to_bytes())
        values = data.view(chunk_spec.dtype.to_native_dtype()).reshape(chunk_spec.shape)
        return chunk_spec.prototype.nd_buffer.from_numpy_array(values)

    async def _encode_single(self, chunk_data: "NDBuffer", chunk_spec: "ArraySpec") -> "ZarrBuffer":
        """Encode one chunk so that this codec decodes it."""
        return chunk_spec.prototype.buffer.from_bytes(encode_plain(chunk_data.as_numpy_array().tobytes()))


class _BufferStorage:
    """A `RangeReader` whose every URL is the same buffer. The scanner and the reader use it without a copy."""

    def __init__(self, data: memoryview) -> None:
        self._data = data

    def stamp(self, url: str) -> Stamp:
        """Return a stamp that has the size of the buffer."""
        return Stamp(len(self._data), "")

    def read_ranges(self, url: str, ranges: Sequence[Range]) -> tuple[list[Buffer], Stamp]:
        """Return views of the given ranges of the buffer, and its stamp."""
        return [self._data[start:stop] for start, stop in ranges], self.stamp(url)


def _netcdf_dimensions(root: Any, wanted: HDF5Variable) -> list[HDF5Dimension]:
    """Return the dimensions of a variable with the lengths that netCDF gives them, or [] if it is not found.

    An unlimited dimension is as long as the longest variable along it, so all the file's variables are looked at.
    """
    tree = walk(root)
    variables = [HDF5Variable.of(path, dataset) for path, dataset in tree.datasets.items()]
    named = name_dimensions(variables, list(tree.groups), is_netcdf=False)
    return next((dimensions for variable, dimensions in named if variable.dataset == wanted.dataset), [])


def _invalid_setting(name: str, expected: str, value: object) -> UsageError:
    """Return the error for a setting of the codec that is not what it must be."""
    return UsageError(f"{name} must be {expected}, not {value!r}.", facts={"option": name})


def _parse_shape(shape: object) -> tuple[int, ...] | None:
    """Return the codec's `shape` setting as a tuple, or None if it is not set. Raise UsageError if it is invalid."""
    if shape is None:
        return None
    if not isinstance(shape, list | tuple) or not all(isinstance(n, Integral) and int(n) >= 0 for n in shape):
        raise _invalid_setting("shape", "a list of lengths", shape)
    return tuple(map(int, shape))


def _parse_dtype(spec: Any) -> np.dtype | None:
    """Return the codec's `dtype` setting as a type, or None if it is not set. Raise UsageError if it is invalid."""
    try:
        if isinstance(spec, list | tuple):
            return np.dtype([(name, _parse_dtype(field)) for name, field in spec])
        return None if spec is None else np.dtype(spec)
    except (TypeError, ValueError) as error:
        raise _invalid_setting("dtype", "a numpy type", spec) from error


def _settings(codec: HDF5File) -> dict[str, Any]:
    """Return the configuration of a codec without its id."""
    return {name: value for name, value in codec.get_config().items() if name != "id"}


def _lists_to_tuples(value: object) -> object:
    """Return a value in which all lists, however deeply nested, are tuples, so that it can be hashed."""
    return tuple(map(_lists_to_tuples, value)) if isinstance(value, list) else value
