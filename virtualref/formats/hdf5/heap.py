"""Values that h5py reads as Python objects, made independent of the open file."""

from typing import Any

import h5py
import numpy as np
from h5py import h5r

from virtualref.model.values import TEXT


def detach(values: np.ndarray, location: Any) -> np.ndarray:
    """Strings become str and references their target's path. Inside a compound, strings stay bytes, as in h5py."""
    is_text = h5py.check_string_dtype(values.dtype) is not None or h5py.check_ref_dtype(values.dtype) is not None
    if not is_text:
        return _detached(values, location)
    items = [_detached(item, location) for item in values.flat]
    try:
        texts = [item.decode() if isinstance(item, bytes) else item or "" for item in items]
    except UnicodeDecodeError:  # not text that we can name, so it stays as h5py gives it
        return np.fromiter(items, object, len(items)).reshape(values.shape)
    return np.fromiter(texts, TEXT, len(texts)).reshape(values.shape)


def _detached(value: Any, location: Any) -> Any:
    if isinstance(value, h5r.Reference):
        return _target(value, location)
    if not isinstance(value, np.ndarray) or not value.dtype.hasobject:
        return value
    if value.dtype.names is None:
        return np.fromiter((_detached(item, location) for item in value.flat), object, value.size).reshape(value.shape)
    for name in value.dtype.names:
        value[name] = _detached(value[name], location)
    return value


def _target(reference: h5r.Reference, location: Any) -> str:
    """The path of the object referred to; "" for a null or dangling reference."""
    try:
        return (h5r.get_name(reference, location) or b"").decode(errors="backslashreplace") if reference else ""
    except (KeyError, ValueError, RuntimeError):
        return ""
