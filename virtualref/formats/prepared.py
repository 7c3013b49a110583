"""What `set_attrs` and `isel` take away from an array. It is not shown, but files are still compared by it."""

from collections.abc import Mapping
from dataclasses import dataclass, field, fields, replace
from typing import Any

import numpy as np

from virtualref.model.layout import has_time_units
from virtualref.model.quantity import QUANTITY_ATTRS, attr_means_the_same
from virtualref.model.stored import Attrs, StoredArray

GUARDED_ATTRS = ("units", *QUANTITY_ATTRS)
ANY_TEXT = "*"


@dataclass(frozen=True, slots=True, eq=False)
class PreparedArray(StoredArray):
    """An array with what preparing it has hidden. That is no part of a scan's digest."""

    # For each of GUARDED_ATTRS that `set_attrs` gives a fixed text: the file's own text, and that one.
    replaced: Mapping[str, tuple[str, str]] = field(default_factory=dict)
    # By path, the coordinates that `isel` has dropped. Dates are whole, and the others are fixed at the position.
    selected_by: Mapping[str, StoredArray] = field(default_factory=dict)
    # In ODIM_H5: its unit, if that depends on the file's version and `set_attrs` has not converted it.
    odim_unit: str = ""
    # And by path, the attributes that say what it holds, how it is packed and where it lies, but for those of which a
    # setting applies or shows each file's own.
    odim_description: Attrs = field(default_factory=dict)


def as_prepared(array: StoredArray, **changes: Any) -> PreparedArray:
    """Return the array as a `PreparedArray`, with these fields changed."""
    if not isinstance(array, PreparedArray):
        array = PreparedArray(**{part.name: getattr(array, part.name) for part in fields(array)})
    return replace(array, **changes)


def waiver_of(name: str) -> str:
    """Return the key of `set_attrs` under which a user lists the texts of an attribute that are known to be wrong."""
    return f"replaced_{name}"


def waived_texts(name: str, given: Attrs) -> list[str]:
    """Return the texts that an entry of `set_attrs` lists as wrong for an attribute."""
    waived = given.get(waiver_of(name))
    return [] if waived is None else [str(text) for text in np.ravel(waived)]


def replaced_texts(attrs: Attrs, constants: Attrs) -> dict[str, tuple[str, str]]:
    """Pair a file's own texts with the `constants` that replace them. One that is absent or waived counts as equal."""
    pairs = {}
    for name in GUARDED_ATTRS:
        old = str(attrs.get(name, "")).strip()
        loses_units = name == "units" and name in constants and bool(old) and not has_time_units(attrs)
        if constants.get(name) is None and not loses_units:
            continue
        new = "" if constants[name] is None else str(constants[name])
        harmless = [new, *waived_texts(name, constants)]
        is_harmless = not old or ANY_TEXT in harmless or any(attr_means_the_same(name, old, text) for text in harmless)
        pairs[name] = (new if is_harmless else old, new)
    return pairs
