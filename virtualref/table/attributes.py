"""The type and the attributes with which a combined variable is shown.

Most attributes are *pinned*: they are the first file's, and come from the table's template. Those that say what the
values mean come from the files that are active, each of whose `DecodedType` records them.
"""

import json
from collections.abc import Iterable, Sequence
from itertools import product
from operator import attrgetter
from typing import Any, NamedTuple

import numpy as np

from virtualref.model.bands import NAME, WILDCARD, format_differing_names, is_image, name_pattern
from virtualref.model.cf import CommonType, DecodedType
from virtualref.model.layout import MASKS, Encoding
from virtualref.model.quantity import QUANTITY_ATTRS, attr_means_the_same, quantity_attrs, with_shared_intervals
from virtualref.model.semantic_attrs import FLAGS, MEANING, ORIGINALS, VALID, is_same, meaning_attrs, without
from virtualref.model.stored import Attrs
from virtualref.model.times import NAT, UNSEEN, TimeUnits
from virtualref.model.value_attrs import RANGES, is_in_stored_numbers, with_values_unpacked
from virtualref.model.values import attrs_from_json

_RESCALING = ("scale_factor", "add_offset", "_Unsigned", "units")


class Presentation(NamedTuple):
    """How a combined variable is shown."""

    dtype: np.dtype
    attrs: dict[str, Any]
    common_type: CommonType | None  # what each piece is decoded to, or None if the values are shown as they are stored


def present_variable(
    types: Sequence[DecodedType],
    encodings: set[Encoding],
    pinned: Attrs,
    *,
    must_decode: bool,
    has_gaps: bool,
    agreeing_types: Sequence[DecodedType] = (),
) -> Presentation:
    """Decide the type and the attributes of a variable. Its values stay as stored if all files encode them alike.

    Parameters
    ----------
    types, encodings
        Those of the files that supply the variable.
    pinned
        The variable's attributes in the template.
    must_decode
        Whether the values must be decoded even if the files agree.
    has_gaps
        Whether the type must be able to hold a missing value.
    agreeing_types
        The types in files that have the variable and were found to agree, whether or not they supply it.
    """
    all_types = [*types, *agreeing_types]
    attrs = with_meaning(pinned, all_types)
    is_uniform = len(encodings) == 1 and len({decoded.stored for decoded in types}) == 1
    if is_uniform and not must_decode:
        [encoding] = encodings
        return Presentation(types[0].stored, _with_encoding(attrs, encoding.attrs, pinned, all_types), None)

    common_type = CommonType.common(types, gaps=has_gaps)
    if any(encoding.has(*_RESCALING) for encoding in encodings):
        attrs = _with_decoded_values(attrs, types, encodings, common_type)
    encoding_attrs: dict[str, Any] = {}
    if common_type.time_units is not None:
        encoding_attrs.update(common_type.time_units.attrs)
        if has_gaps or any(encoding.has(*MASKS) for encoding in encodings):
            encoding_attrs["_FillValue"] = np.int64(NAT)
    return Presentation(common_type.dtype, _with_encoding(attrs, encoding_attrs, pinned, all_types), common_type)


def _with_encoding(attrs: Attrs, encoding_attrs: Attrs, pinned: Attrs, types: Sequence[DecodedType]) -> dict[str, Any]:
    """Return attributes with those of the values' actual encoding in place of those of the first file's encoding."""
    outdated = {ORIGINALS, *Encoding.from_attrs(pinned).attrs}
    if with_units := _first_with_units(types):  # `with_meaning` has put the active files' units in place
        outdated.discard("units")
        if with_units.calendar:
            outdated.discard("calendar")
    outdated.difference_update(encoding_attrs)  # these are overwritten, and so keep their place in the order
    return {**without(outdated, attrs), **encoding_attrs}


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
    if names.intersection(FLAGS):  # the attributes that describe flags make sense only together
        names.update(FLAGS)
    return without(names, attrs)


def known_time_units(types: Sequence[DecodedType]) -> TimeUnits | None:
    """Return units that can count all times of these types, or None if they are not times or were never read."""
    all_units = [decoded.time_units for decoded in types if decoded.time_units]
    is_known = any(units.cftime for units in all_units) or all(units.unit != UNSEEN for units in all_units)
    return TimeUnits.common(all_units) if all_units and is_known else None


# What the values mean


def meaning_of(decoded: DecodedType, pinned: Attrs) -> dict[str, Any]:
    """Return the attributes that give a file's values their meaning, or the first file's if none were recorded."""
    if decoded.meaning is None:
        return meaning_attrs(pinned)
    return attrs_from_json(json.loads(decoded.meaning or "{}"))


def quantity_of(decoded: DecodedType, pinned: Attrs) -> dict[str, str]:
    """Return a file's standard name, cell methods and `positive`, or the first file's if none were recorded."""
    if decoded.quantity is None:
        return quantity_attrs(pinned)
    quantity: dict[str, str] = json.loads(decoded.quantity or "{}")
    return quantity


def name_patterns(pinned: Attrs, types: Iterable[DecodedType]) -> list[str | None]:
    """Return the distinct names that an image has in its files. None stands for those that are not known."""
    assumed = name_pattern(pinned) if NAME in pinned else None
    return list(dict.fromkeys(assumed if decoded.name is None else decoded.name for decoded in types))


def with_meaning(pinned: Attrs, types: Sequence[DecodedType]) -> dict[str, Any]:
    """Return the first file's attributes, corrected wherever `types` give the values another meaning.

    The result includes `ORIGINALS`, so that a file which goes on into another table is compared there as it is here.
    """
    attrs = _with_shared_quantity(_with_shared_name(pinned, types), types)
    attrs.pop(ORIGINALS, None)
    if types[0].originals:
        attrs[ORIGINALS] = types[0].originals

    pinned_meaning = meaning_attrs(pinned)
    meanings = [meaning_of(decoded, pinned) for decoded in dict.fromkeys(types)]
    if not any(_are_same_attrs(meaning, pinned_meaning) for meaning in meanings):
        first_stated = next(filter(None, meanings), {})
        attrs = without(MEANING, attrs) | first_stated

    if with_units := _first_with_units(types):
        if str(pinned.get("units")).strip() != with_units.units:
            attrs["units"] = with_units.units
        if with_units.calendar:
            attrs.setdefault("calendar", with_units.calendar)
    elif str(pinned.get("units", "")).strip() and not any(decoded.time_units for decoded in types):
        del attrs["units"]
    return attrs


def _with_shared_quantity(pinned: Attrs, types: Sequence[DecodedType]) -> dict[str, Any]:
    """Return a copy of the attributes with only those of `QUANTITY_ATTRS` that all files state."""
    attrs = dict(pinned)
    pinned_quantity = quantity_attrs(pinned)
    quantities = [quantity_of(decoded, pinned) for decoded in dict.fromkeys(types)]
    if all(quantity == pinned_quantity for quantity in quantities):
        return attrs
    for name in QUANTITY_ATTRS:
        if not all(name in quantity for quantity in quantities):
            attrs.pop(name, None)
        elif name not in pinned_quantity or not attr_means_the_same(name, pinned_quantity[name], quantities[0][name]):
            attrs[name] = quantities[0][name]
    if "cell_methods" in attrs:
        stated = [quantity["cell_methods"] for quantity in quantities]
        attrs["cell_methods"] = with_shared_intervals(str(attrs["cell_methods"]), stated)
    return attrs


def _with_shared_name(pinned: Attrs, types: Sequence[DecodedType]) -> Attrs:
    """Return an image's attributes with a name that holds for all its files, or with one that says that they differ.

    The template has a name only while all files have had that very name.
    """
    if not is_image(pinned):
        return pinned
    patterns = name_patterns(pinned, types)
    known = [pattern for pattern in patterns if pattern is not None]
    if len(known) > 1:
        return {**pinned, NAME: format_differing_names(known)}
    all_have_one_name = known == patterns and any(known)
    if all_have_one_name and WILDCARD not in known[0]:
        return {**pinned, NAME: known[0]}
    return pinned


def _first_with_units(types: Iterable[DecodedType]) -> DecodedType | None:
    """Return the first of the given types that states units, or None if none does."""
    return next((decoded for decoded in types if decoded.units), None)


def _are_same_attrs(attrs: Attrs, other: Attrs) -> bool:
    """Return whether two sets of attributes have the same names and the same values."""
    return attrs.keys() == other.keys() and all(is_same(attrs[name], other[name]) for name in attrs)
