"""Kerchunk's `coo_map`: one input's values along one concatenated dimension."""

import datetime as dt
import re
from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np

from virtualref.api import References
from virtualref.api.internal import dataset_source
from virtualref.errors import CombineError
from virtualref.kerchunk.imported import Imported
from virtualref.model.cf import decode, join_characters
from virtualref.model.layout import MASKS, PACKING, Encoding
from virtualref.model.stored import Attrs, StoredArray
from virtualref.model.values import TEXT
from virtualref.table.labels import from_value


@dataclass(frozen=True, eq=False)
class Input:
    index: int
    name: str | None  # of its references or, where they are a dict, of their data file
    references: References
    imported: Imported

    @cached_property
    def group(self) -> Any:
        import zarr

        return zarr.open_group(self.references.to_store(), mode="r")

    def array(self, path: str) -> StoredArray:
        return self.imported.arrays[path.strip("/")]

    def values(self, path: str) -> np.ndarray:
        values = dataset_source(self.references).read_context.reader.read(self.imported.array(path.strip("/")))
        return join_characters(values) if values.dtype == "S1" and values.ndim > 1 else values

    def select(self, selector: Any, dim: str) -> Any:
        """What a selector gives, as it is."""
        try:
            return self._select(selector, dim)
        except (LookupError, ValueError) as error:
            if callable(selector):
                raise
            cause = f"it has no {error}" if isinstance(error, KeyError) else error
            raise CombineError(
                f"cannot place {self.imported.origin} along {dim!r} by {selector!r:.80}: {cause}. Correct coo_map."
            ) from error

    def _select(self, selector: Any, dim: str) -> Any:
        if callable(selector):
            return selector(self.index, self.group, dim, self.name)
        if isinstance(selector, list):
            return selector[self.index]
        if isinstance(selector, re.Pattern):
            if (match := selector.search(self.name or "")) is None:
                raise ValueError(f"its name {self.name!r} does not match")
            return match[1 if selector.groups else 0]
        if not isinstance(selector, str):
            return selector
        kind, argument = _parse(selector)
        if kind == "attr":
            return self.imported.groups[""][argument]
        if kind == "vattr":
            path, _, name = argument.partition(":")
            return self.array(path).attrs[name]
        if kind in ("data", "cf"):
            return self.values(argument)
        return self.index if selector == "INDEX" else selector

    def coordinate(self, selector: Any, dim: str, dtype: Any, first: Imported) -> StoredArray:
        """Return the variable that this input's labels are read from.

        As in Kerchunk, numbers that come from none of its variables count in the units of the `first` references.
        """
        values = np.ravel(self.select(selector, dim))
        (kind, path) = _parse(selector)
        own = (first if is_given(selector) else self.imported).arrays.get(dim)
        attrs = {name: value for name, value in (own.attrs if own else {}).items() if name not in PACKING}
        if kind == "cf" or (kind == "data" and path == dim):
            attrs |= self.array(path).layout.encoding.attrs
        try:
            values, typed = _typed(values, attrs, dtype, is_cf=kind == "cf")
        except (ValueError, TypeError, OverflowError) as error:
            raise CombineError(
                f"cannot place {self.imported.origin} along {dim!r}: {error}. Correct coo_map or coo_dtypes."
            ) from error
        stored = StoredArray.by_value(path if kind in ("data", "cf") else dim, (dim,), values, attrs=typed)
        return replace(stored, role="coordinate", layout=replace(stored.layout, encoding=Encoding.from_attrs(typed)))


def is_given(selector: Any) -> bool:
    """Tell whether a selector's values are the caller's own, and not taken from an input's contents."""
    return not callable(selector) and _parse(selector)[0] not in ("attr", "vattr", "data", "cf")


def lacks_units(selector: Any, dim: str) -> bool:
    """Tell whether a selector may take numbers from an input without saying which units they are in."""
    kind, path = _parse(selector)
    return not is_given(selector) and kind != "cf" and (kind, path) != ("data", dim)


def raw_source(selector: Any, dim: str) -> str | None:
    """The other variable whose stored numbers a selector takes without their units."""
    kind, path = _parse(selector)
    return path if kind == "data" and path != dim else None


def _parse(selector: Any) -> tuple[str, str]:
    kind, colon, argument = selector.partition(":") if isinstance(selector, str) else ("", "", "")
    return (kind, argument) if colon else ("", "")


def _typed(values: np.ndarray, attrs: Attrs, dtype: Any, *, is_cf: bool) -> tuple[np.ndarray, Attrs]:
    """Labels in a type that can be stored, with the attributes that then describe them."""
    encoding = Encoding.from_attrs(attrs)
    is_time = encoding.is_time and values.dtype.kind in "iuf"
    if is_cf and not is_time:
        raise ValueError("its variable has no units such as 'hours since 2000-01-01'")
    if dtype is not None and np.dtype(dtype).kind == "M" and is_time:
        values = np.array([time.isoformat() for time in decode(values, encoding).astype("M8[us]").tolist()])
    if values.dtype.kind == "O" and all(isinstance(item, dt.datetime) and not item.tzinfo for item in values):
        values = values.astype("M8[us]")
    if dtype is not None:
        values = values.astype(dtype)
        attrs = {name: value for name, value in attrs.items() if name not in MASKS}
    if values.dtype.kind in "biuf":
        return values, attrs
    plain: Mapping[str, Any] = {name: value for name, value in attrs.items() if name not in (*PACKING, *encoding.attrs)}
    if values.dtype.kind in "mMS":
        return values, plain
    if all(isinstance(item, str) for item in values.tolist()):
        return np.array(values.tolist(), TEXT), plain
    if len(values) != 1 or (labels := from_value(values[0])).raw is None:
        raise ValueError(f"{values!r:.80} are neither numbers, text nor times")
    return labels.raw, {**plain, **labels.encoding.attrs}
