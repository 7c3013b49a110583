"""The record of what `set_attrs` and `isel` take away from an array. It is not shown, but files are compared by it."""

from collections.abc import Mapping
from dataclasses import dataclass, field, fields, replace
from typing import Any

import numpy as np

from virtualref.model.layout import Encoding, has_time_units
from virtualref.model.quantity import QUANTITY_ATTRS, attr_means_the_same
from virtualref.model.stored import Attrs, StoredArray

# The attributes that say what a variable's values are. If `set_attrs` replaces one, the old text is still compared.
GUARDED_ATTRS = ("units", *QUANTITY_ATTRS)
ANY_TEXT = "*"  # in a waiver, this stands for whatever text a file has


@dataclass(frozen=True, slots=True, eq=False)
class PreparedArray(StoredArray):
    """An array together with what the settings have hidden of it. Those additions are no part of a scan's digest.

    Attributes
    ----------
    replaced
        For each of the `GUARDED_ATTRS` to which `set_attrs` gives a fixed text: the file's own text, and the new one.
    selected_by
        The coordinates that `isel` has dropped, by path. Dates are kept whole, and others are fixed at the position.
    odim_unit
        In ODIM_H5, the array's unit, if that depends on the file's version and `set_attrs` has not converted it.
    odim_description
        In ODIM_H5, the attributes that say what the array holds, how it is packed and where it lies, by path. Those
        whose value in each file a setting applies or shows are left out.
    """

    replaced: Mapping[str, tuple[str, str]] = field(default_factory=dict)
    selected_by: Mapping[str, StoredArray] = field(default_factory=dict)
    odim_unit: str = ""
    odim_description: Attrs = field(default_factory=dict)


def as_prepared(array: StoredArray, **changes: Any) -> PreparedArray:
    """Return an array as a `PreparedArray`, with the given fields changed."""
    if not isinstance(array, PreparedArray):
        array = PreparedArray(**{part.name: getattr(array, part.name) for part in fields(array)})
    return replace(array, **changes)


def with_new_attrs(array: StoredArray, attrs: Attrs) -> StoredArray:
    """Return an array with other attributes. It is marked as recoded if they change how its values are decoded."""
    is_recoded = array.is_recoded or Encoding.from_attrs(attrs) != Encoding.from_attrs(array.attrs)
    return replace(array, attrs=attrs, is_recoded=is_recoded)


def waiver_of(name: str) -> str:
    """Return the key of `set_attrs` under which a user lists the texts of an attribute that are known to be wrong."""
    return f"replaced_{name}"


def waived_texts(name: str, given: Attrs) -> list[str]:
    """Return the texts that an entry of `set_attrs` lists as known to be wrong for an attribute."""
    waived = given.get(waiver_of(name))
    return [] if waived is None else [str(text) for text in np.ravel(waived)]


def replaced_texts(attrs: Attrs, constants: Attrs) -> dict[str, tuple[str, str]]:
    """Return the old and the new text of each guarded attribute that the `constants` of `set_attrs` replace.

    Where the old text is absent, is waived or means the same, the new text is given for both.
    """
    pairs = {}
    for name in GUARDED_ATTRS:
        if name not in constants:
            continue
        old = str(attrs.get(name, "")).strip()
        if constants[name] is not None:
            new = str(constants[name])
        elif name == "units" and old and not has_time_units(attrs):
            new = ""  # to remove the units hides a difference as much as to replace them does
        else:
            continue
        harmless = [new, *waived_texts(name, constants)]
        is_harmless = not old or ANY_TEXT in harmless or any(attr_means_the_same(name, old, text) for text in harmless)
        pairs[name] = (new if is_harmless else old, new)
    return pairs
