"""The type and the attributes that a combined variable is shown with.

Most attributes are the first file's, for good. Those that say what values mean come from the files that are active now.
"""

import json
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from itertools import product
from operator import attrgetter
from typing import Any

import numpy as np

from virtualref.model.bands import NAME, WILDCARD, format_differing_names, is_image, name_pattern
from virtualref.model.cf import CommonType, DecodedType
from virtualref.model.layout import MASKS, Encoding, has_time_units
from virtualref.model.quantity import QUANTITY_ATTRS, attr_means_the_same, quantity_attrs, with_shared_intervals
from virtualref.model.semantic_attrs import FLAGS, MEANING, ORIGINALS, VALID, is_same, meaning_attrs, without
from virtualref.model.stored import Attrs, join_path, split_path
from virtualref.model.time_bounds import convert_time_units
from virtualref.model.times import NAT, TimeUnits
from virtualref.model.value_attrs import RANGES, is_in_stored_numbers, with_values_unpacked
from virtualref.model.values import attrs_from_json
from virtualref.model.virtual import VirtualArray

_RESCALING = ("scale_factor", "add_offset", "_Unsigned", "units")


def meaning_of(decoded: DecodedType, pinned: Attrs) -> dict[str, Any]:
    """Where none was recorded, that of the first file is all that is known."""
    return meaning_attrs(pinned) if decoded.meaning is None else attrs_from_json(json.loads(decoded.meaning or "{}"))


def quantity_of(decoded: DecodedType, pinned: Attrs) -> dict[str, str]:
    """Return a file's standard name, cell methods and `positive`; or the first file's, where none were recorded."""
    return quantity_attrs(pinned) if decoded.quantity is None else json.loads(decoded.quantity or "{}")


def _with_shared_quantity(pinned: Attrs, types: Sequence[DecodedType]) -> dict[str, Any]:
    """Return the attributes with only those of `QUANTITY_ATTRS` that all files state."""
    attrs = dict(pinned)
    first = quantity_attrs(pinned)
    quantities = [quantity_of(decoded, pinned) for decoded in dict.fromkeys(types)]
    if all(quantity == first for quantity in quantities):
        return attrs
    for name in QUANTITY_ATTRS:
        if not all(name in quantity for quantity in quantities):
            attrs.pop(name, None)
        elif name not in first or not attr_means_the_same(name, first[name], quantities[0][name]):
            attrs[name] = quantities[0][name]
    if "cell_methods" in attrs:
        stated = [quantity["cell_methods"] for quantity in quantities]
        attrs["cell_methods"] = with_shared_intervals(str(attrs["cell_methods"]), stated)
    return attrs


def name_patterns(pinned: Attrs, types: Iterable[DecodedType]) -> list[str | None]:
    """Return the distinct names of an image in its files. None stands for those that are not known."""
    assumed = name_pattern(pinned) if NAME in pinned else None
    return list(dict.fromkeys(assumed if decoded.name is None else decoded.name for decoded in types))


def _with_shared_name(pinned: Attrs, types: Sequence[DecodedType]) -> Attrs:
    """Return an image's attributes with a name that holds for all its files, or that says that they differ.

    The template has a name only while all files have had that very one.
    """
    patterns = name_patterns(pinned, types) if is_image(pinned) else []
    known = [pattern for pattern in patterns if pattern is not None]
    if len(known) > 1:
        return {**pinned, NAME: format_differing_names(known)}
    if known == patterns and any(known) and WILDCARD not in known[0]:
        return {**pinned, NAME: known[0]}
    return pinned


def with_meaning(pinned: Attrs, types: Sequence[DecodedType]) -> dict[str, Any]:
    """Return the first file's attributes, with what `types` say of the values' meaning wherever that differs.

    They include `ORIGINALS`, so that a file which goes on into another table is compared there as it is here.
    """
    attrs = without((ORIGINALS,), _with_shared_quantity(_with_shared_name(pinned, types), types))
    if types[0].originals:
        attrs[ORIGINALS] = types[0].originals
    first = meaning_attrs(pinned)
    meanings = [meaning_of(decoded, pinned) for decoded in dict.fromkeys(types)]
    if not any(own.keys() == first.keys() and all(is_same(own[n], first[n]) for n in own) for own in meanings):
        attrs = {name: value for name, value in attrs.items() if name not in MEANING} | next(filter(None, meanings), {})
    if described := next((decoded for decoded in types if decoded.units), None):
        if str(pinned.get("units")).strip() != described.units:
            attrs["units"] = described.units
        if described.calendar:
            attrs.setdefault("calendar", described.calendar)
    elif str(pinned.get("units", "")).strip() and not any(decoded.time_units for decoded in types):
        del attrs["units"]
    return attrs


def present(
    types: Sequence[DecodedType],
    encodings: set[Encoding],
    pinned: Attrs,
    must_decode: bool,
    gaps: bool,
    others: Sequence[DecodedType] = (),
) -> tuple[np.dtype, dict[str, Any], CommonType | None]:
    """The dtype and attributes of a variable, and the type that its pieces are decoded to if they differ.

    `types` are those of the files that supply it, and `others` those of files that have it and agree.
    """
    attrs = with_meaning(pinned, [*types, *others])
    outdated = {ORIGINALS, *Encoding.from_attrs(pinned).attrs}
    common_type = None
    if described := next((decoded for decoded in (*types, *others) if decoded.units), None):
        outdated -= {"units", "calendar"} if described.calendar else {"units"}
    encoding: dict[str, Any] = {}
    if len(encodings) == 1 and len({decoded.stored for decoded in types}) == 1 and not must_decode:
        encoding = next(iter(encodings)).attrs
    else:
        common_type = CommonType.common(types, gaps=gaps)
        if any(own.has(*_RESCALING) for own in encodings):
            attrs = _with_decoded_values(attrs, types, encodings, common_type)
        if common_type.time_units is not None:
            masked = gaps or any(own.has(*MASKS) for own in encodings)
            encoding = common_type.time_units.attrs | ({"_FillValue": np.int64(NAT)} if masked else {})
    attrs = {name: value for name, value in attrs.items() if name not in outdated or name in encoding} | encoding
    return types[0].stored if common_type is None else common_type.dtype, attrs, common_type


def _with_decoded_values(
    attrs: Attrs, types: Sequence[DecodedType], encodings: set[Encoding], common_type: CommonType
) -> dict[str, Any]:
    """Unpack the attributes that are values of a variable. Leave them out if the encodings disagree on them."""
    attrs = without(VALID, attrs)  # with one file's packing, they would mask values that another file has
    if common_type.time_units is not None:
        return without(RANGES, attrs)
    names = {name for name, value in attrs.items() if is_in_stored_numbers(name, value)}
    if not names:
        return attrs
    stored_types = sorted({decoded.stored for decoded in types}, key=str)
    pairs = product(sorted(encodings, key=attrgetter("key")), stored_types)
    results = (with_values_unpacked(attrs, encoding.attrs, stored, common_type.dtype) for encoding, stored in pairs)
    first = next(results)
    if all(is_same(first.get(name), other.get(name)) for other in results for name in names):
        return first
    return without({*names, *FLAGS} if names.intersection(FLAGS) else names, attrs)


def without_inherited_units(arrays: dict[str, VirtualArray], pinned: Mapping[str, Any]) -> dict[str, VirtualArray]:
    """Time bounds that had no units of their own get none, as long as their coordinate's are right for them."""
    for path, array in list(arrays.items()):
        if array.common_type is not None and array.time_units is not None:
            array = arrays[path] = _without_raw_bounds(path, array, arrays)
        name = array.attrs.get("bounds")
        bounds = arrays.get(join_path(split_path(path)[0], name)) if isinstance(name, str) else None
        if bounds is None or bounds.name not in pinned or not has_time_units(array.attrs):
            continue
        if units := _shared_units(array, bounds):
            array = arrays[path] = convert_time_units(units, array)
            bounds = arrays[bounds.name] = convert_time_units(units, bounds)
        if _same(array.attrs, bounds.attrs, ("units", "calendar")):
            added = {"units", "calendar"} - set(pinned[bounds.name].attrs)
            arrays[bounds.name] = replace(bounds, attrs={k: v for k, v in bounds.attrs.items() if k not in added})
        elif "calendar" in array.attrs and "calendar" not in bounds.attrs:  # it must not inherit another calendar
            arrays[bounds.name] = replace(bounds, attrs={**bounds.attrs, "calendar": "standard"})
    return arrays


def _without_raw_bounds(path: str, time: VirtualArray, arrays: Mapping[str, VirtualArray]) -> VirtualArray:
    """Unlink a time that has new units from bounds that still count in each file's own, and do not say so.

    xarray leaves such numbers as they are in a climatology and in the bounds of a duration. A CF client would apply
    the new units to them.
    """
    misleading = []
    for attribute in ("bounds", "climatology"):
        bounds = arrays.get(join_path(split_path(path)[0], str(time.attrs.get(attribute))))
        if bounds is not None and "units" not in bounds.attrs:
            misleading.append(attribute)
    return replace(time, attrs=without(misleading, time.attrs))


def _shared_units(coordinate: VirtualArray, bounds: VirtualArray) -> TimeUnits | None:
    """Return units for a time and its bounds, if decoding the files' values has given them different ones."""
    is_decoded = coordinate.common_type is not None or bounds.common_type is not None
    if not is_decoded or _same(coordinate.attrs, bounds.attrs, ("units", "calendar")):
        return None
    if coordinate.time_units is None or bounds.time_units is None:
        return None
    try:
        return TimeUnits.common([coordinate.time_units, bounds.time_units])
    except ValueError:  # the files give them different calendars
        return None


def _same(one: Attrs, other: Attrs, names: Iterable[str]) -> bool:
    return all(str(one.get(name)) == str(other.get(name)) for name in names)
