"""The type and the attributes that a combined variable is shown with.

Most attributes are the first file's, for good. Those that say what values mean come from the files held now.
"""

import json
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from virtualref.model.cf import Target, ValueType
from virtualref.model.layout import Encoding
from virtualref.model.meaning import MEANING, VALID, is_same, meaning_in
from virtualref.model.stored import Attrs, join_path, split_path
from virtualref.model.times import NAT
from virtualref.model.values import attrs_from_json
from virtualref.model.virtual import VirtualArray

_RESCALING = ("scale_factor", "add_offset", "_Unsigned", "units")


def meaning_of(kind: ValueType, pinned: Attrs) -> dict[str, Any]:
    """Where none was recorded, that of the first file is all that is known."""
    return meaning_in(pinned) if kind.meaning is None else attrs_from_json(json.loads(kind.meaning or "{}"))


def with_meaning(pinned: Attrs, kinds: Sequence[ValueType]) -> dict[str, Any]:
    """The first file's attributes, with the units, flags and projection of `kinds` where none of them has its."""
    attrs, first = dict(pinned), meaning_in(pinned)
    meanings = [meaning_of(kind, pinned) for kind in dict.fromkeys(kinds)]
    if not any(own.keys() == first.keys() and all(is_same(own[n], first[n]) for n in own) for own in meanings):
        attrs = {name: value for name, value in attrs.items() if name not in MEANING} | next(filter(None, meanings), {})
    if described := next((kind for kind in kinds if kind.units), None):
        if str(pinned.get("units")).strip() != described.units:
            attrs["units"] = described.units
        if described.calendar:
            attrs.setdefault("calendar", described.calendar)
    elif str(pinned.get("units", "")).strip() and not any(kind.clock for kind in kinds):
        del attrs["units"]
    return attrs


def present(
    kinds: Sequence[ValueType],
    encodings: set[str],
    pinned: Attrs,
    must_decode: bool,
    gaps: bool,
    others: Sequence[ValueType] = (),
) -> tuple[np.dtype, dict[str, Any], Target | None]:
    """The dtype and attributes of a variable, and the type that its pieces are decoded to if they differ.

    `kinds` are those of the files that supply it, and `others` those of files that have it and agree.
    """
    attrs, outdated, target = with_meaning(pinned, [*kinds, *others]), set(Encoding.from_attrs(pinned).attrs), None
    if described := next((kind for kind in (*kinds, *others) if kind.units), None):
        outdated -= {"units", "calendar"} if described.calendar else {"units"}
    encoding: dict[str, Any] = {}
    if len(encodings) == 1 and len({kind.stored for kind in kinds}) == 1 and not must_decode:
        encoding = Encoding(next(iter(encodings))).attrs
    else:
        target = Target.common(kinds, gaps=gaps)
        if any(f'"{name}"' in text for text in encodings for name in _RESCALING):
            outdated |= set(VALID)  # they bound the stored numbers, which are not the ones shown
        if target.clock is not None:
            masked = gaps or any("_FillValue" in text or "missing_value" in text for text in encodings)
            encoding = target.clock.attrs | ({"_FillValue": np.int64(NAT)} if masked else {})
    attrs = {name: value for name, value in attrs.items() if name not in outdated or name in encoding} | encoding
    return kinds[0].stored if target is None else target.dtype, attrs, target


def without_inherited_units(arrays: dict[str, VirtualArray], pinned: Mapping[str, Any]) -> dict[str, VirtualArray]:
    """Time bounds that had no units of their own get none, as long as their coordinate's are right for them."""
    for path, array in list(arrays.items()):
        name = array.attrs.get("bounds")
        bounds = arrays.get(join_path(split_path(path)[0], name)) if isinstance(name, str) else None
        if bounds is None or bounds.name not in pinned or "since" not in str(array.attrs.get("units")):
            continue
        if _same(array.attrs, bounds.attrs, ("units", "calendar")):
            added = {"units", "calendar"} - set(pinned[bounds.name].attrs)
            arrays[bounds.name] = replace(bounds, attrs={k: v for k, v in bounds.attrs.items() if k not in added})
        elif "calendar" in array.attrs and "calendar" not in bounds.attrs:  # it must not inherit another calendar
            arrays[bounds.name] = replace(bounds, attrs={**bounds.attrs, "calendar": "standard"})
    return arrays


def _same(one: Attrs, other: Attrs, names: Iterable[str]) -> bool:
    return all(str(one.get(name)) == str(other.get(name)) for name in names)
