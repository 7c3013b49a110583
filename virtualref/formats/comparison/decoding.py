"""Comparing how references and a file say that stored bytes are decoded, and comparing decoded values."""

from collections.abc import Iterator
from contextlib import suppress
from typing import Any

import numpy as np

from virtualref.formats.imported import filter_names
from virtualref.formats.netcdf import default_fill
from virtualref.model.cf import calendar_of, decode
from virtualref.model.layout import MASKS, Encoding, Layout, has_time_units
from virtualref.model.semantic_attrs import differences
from virtualref.model.stored import Attrs, StoredArray
from virtualref.model.units import is_same_unit

STORAGE = "type and filters"
MASK = "_FillValue"  # stands for `missing_value` too, since references turn the one into the other
SCALING = ("scale_factor", "add_offset", "_Unsigned")
TIMES = ("units", "calendar")
_DEFAULTS: dict[str, list[Any]] = {
    "scale_factor": [(1.0,)],
    "add_offset": [(0.0,)],
    "calendar": ["standard", "gregorian", "proleptic_gregorian"],
}
_ROUNDING = 1e-5  # of a coordinate's range


def plain_value(value: Any) -> str | tuple[Any, ...] | None:
    """Return an attribute without its type, which JSON does not keep. An absent or blank one is None."""
    if value is None:
        return None
    if isinstance(value, str):
        return value.strip() or None
    items = np.ravel(value)
    if items.dtype.kind in "biuf":
        return tuple("NaN" if item != item else item for item in items.astype(np.float64).tolist()) or None
    texts = [_text(item).strip() for item in items.tolist()]
    return tuple(texts) if len(texts) > 1 else "".join(texts) or None


def storage_of(array: StoredArray) -> str:
    """Describe an array's type and filters. A shuffle of single bytes does nothing, and references may omit it."""
    dtype = array.layout.dtype
    names = [name for name in filter_names(array.layout) if name != "shuffle" or dtype.itemsize > 1]
    return " + ".join([dtype.str, *names])


def meaning_differences(referenced: StoredArray, dataset: StoredArray) -> Iterator[tuple[str, Any, Any]]:
    """Yield each attribute by which the two give numbers another meaning, with its value in each.

    One that decodes numbers counts even if only one of them has it. Of the others, an absent one contradicts nothing.
    """
    ours = {**referenced.attrs, **referenced.layout.encoding.attrs}
    theirs = {**dataset.attrs, **dataset.layout.encoding.attrs}
    if ours.keys() == theirs.keys() and all(_is_same(value, theirs[name]) for name, value in ours.items()):
        return  # as for most files, and far quicker to tell
    has_times = has_time_units(ours) or has_time_units(theirs)
    for name in (*SCALING, *(TIMES if has_times else ())):
        in_references = _unless_default(name, ours.get(name))
        in_file = _unless_default(name, theirs.get(name))
        if in_references != in_file:
            yield name, in_references, in_file
    if dataset.layout.dtype.kind in "iuf" and not _have_same_masks(ours, theirs, dataset.layout):
        yield MASK, _masks(ours) or None, _masks(theirs) or None

    units = [plain_value(attrs.get("units")) for attrs in (ours, theirs)]
    if not has_times and all(units) and units[0] != units[1] and not is_same_unit(str(units[0]), str(units[1])):
        yield "units", units[0], units[1]
    for name in differences(ours, theirs):
        yield name, plain_value(ours.get(name)), plain_value(theirs.get(name))


def _is_same(value: Any, other: Any) -> bool:
    return plain_value(value) == plain_value(other)


def _unless_default(name: str, value: Any) -> Any:
    value = plain_value(value)
    return None if value is None or value in _DEFAULTS.get(name, ()) else value


def _masks(attrs: Attrs) -> tuple[float, ...]:
    """Return the numbers that are masked. To mask NaN is to mask nothing."""
    values = [value for name in MASKS for value in plain_value(attrs.get(name)) or ()]
    return tuple(sorted({value for value in values if isinstance(value, float)}))


def _have_same_masks(ours: Attrs, theirs: Attrs, layout: Layout) -> bool:
    """Where a file has no `_FillValue`, Zarr v2 references may have its storage fill, or netCDF's default, as one."""
    optional = set() if MASK in theirs else {float(layout.fill_value), float(default_fill(layout.dtype))}
    return set(_masks(theirs)) <= set(_masks(ours)) <= {*_masks(theirs), *optional}


def have_same_meaning(values: np.ndarray, encoding: Encoding, others: np.ndarray, other_encoding: Encoding) -> bool:
    """Tell whether two runs of stored values decode to the same, whatever their types and time units."""
    if encoding == other_encoding:
        return are_equal(values, others)
    with suppress(ValueError, OverflowError, TypeError):
        return are_equal(decode(values, encoding), decode(others, other_encoding))
    return False


def are_times(values: np.ndarray, encoding: Encoding) -> bool:
    """Tell whether stored values decode to times, of which at least one is not missing."""
    if values.dtype.kind == "M":
        return not np.isnat(values).all()
    with suppress(ValueError, OverflowError, TypeError):
        if values.dtype.kind in "iuf" and calendar_of(encoding) is not None:
            times = decode(values, encoding).ravel()
            return times.dtype.kind in "mMO" and any(time is not None and time == time for time in times)
    return False


def are_equal(values: np.ndarray, others: np.ndarray) -> bool:
    """Tell whether two arrays have equal elements. Missing ones are equal to each other."""
    values = values.ravel()
    others = others.ravel()
    kinds = {values.dtype.kind, others.dtype.kind}
    if values.size != others.size:
        return False
    if kinds <= set("biufc") or kinds in ({"M"}, {"m"}):
        return bool(((values == others) | ((values != values) & (others != others))).all())
    return list(map(_text, values.tolist())) == list(map(_text, others.tolist()))


def differ_by_rounding(values: np.ndarray, others: np.ndarray) -> bool:
    """Tell whether two float coordinates are the same but for rounding, as the grids of one archive often are."""
    if values.dtype.kind != "f" or others.dtype.kind != "f" or values.size != others.size or values.size < 2:
        return False
    with np.errstate(all="ignore"):
        return bool(np.abs(values.ravel() - others.ravel()).max() <= _ROUNDING * np.ptp(values))


def _text(item: Any) -> str:
    return item.decode(errors="replace") if isinstance(item, bytes) else str(item)
