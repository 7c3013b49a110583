"""Values that h5py reads as Python objects, made independent of the open file."""

from typing import Any

import h5py
import numpy as np
from h5py import h5r

from virtualref.model.values import TEXT


def detach(values: np.ndarray, location: Any) -> np.ndarray:
    """Return an array of Python objects in a form that does not need the file to be open.

    Strings become str, and references become the paths of their targets. Inside a compound, strings stay bytes, as in
    h5py. `location` is any open object of the file.
    """
    is_text = h5py.check_string_dtype(values.dtype) is not None or h5py.check_ref_dtype(values.dtype) is not None
    if not is_text:
        return _resolve_references(values, location)
    items = [_resolve_references(item, location) for item in values.flat]
    try:
        texts = [item.decode() if isinstance(item, bytes) else (item or "") for item in items]
    except UnicodeDecodeError:  # the encoding is unknown, so the values stay as h5py gives them
        return np.fromiter(items, object, len(items)).reshape(values.shape)
    return np.fromiter(texts, TEXT, len(texts)).reshape(values.shape)


def _resolve_references(value: Any, location: Any) -> Any:
    """Return a value in which each reference, at any depth, is replaced by the path of its target."""
    if isinstance(value, h5r.Reference):
        return _target_path(value, location)
    if not isinstance(value, np.ndarray) or not value.dtype.hasobject:
        return value
    if value.dtype.names is None:
        items = (_resolve_references(item, location) for item in value.flat)
        return np.fromiter(items, object, value.size).reshape(value.shape)
    for name in value.dtype.names:
        value[name] = _resolve_references(value[name], location)
    return value


def _target_path(reference: h5r.Reference, location: Any) -> str:
    """Return the path of the object that a reference points to, or "" if it is null or dangles."""
    try:
        path = h5r.get_name(reference, location) if reference else None
    except (KeyError, ValueError, RuntimeError):
        return ""
    return path.decode(errors="backslashreplace") if path else ""
