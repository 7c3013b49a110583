"""Listing the starts of GRIB time windows as coordinates of their variables, whichever file has them."""

from collections.abc import Iterable, Mapping
from dataclasses import replace

from virtualref.model.stored import Attrs, split_path
from virtualref.model.virtual import VirtualArray
from virtualref.table.schema import Schema


def with_window_starts(
    arrays: Mapping[str, VirtualArray], groups: Mapping[str, Attrs], schemas: Iterable[Schema]
) -> tuple[dict[str, VirtualArray], dict[str, Attrs]]:
    """Return a dataset's arrays and its groups' attributes, with each start of a window listed as a coordinate.

    A variable shows the attributes of its first file, in which it may have had no window. If the variable has been
    dropped, its group lists the start.
    """
    new_arrays = dict(arrays)
    new_groups = dict(groups)
    pairs = dict.fromkeys(pair for schema in schemas for pair in schema.window_owners.items())
    for start, owner in pairs:
        if start not in arrays:
            continue
        group, name = split_path(start)
        if owner not in arrays:
            new_groups[group] = _with_name_listed(new_groups.get(group, {}), "coordinates", name)
            continue
        array = new_arrays[owner]
        if name not in str(array.attrs.get("coordinates", "")).split():
            attrs = _with_name_listed(array.attrs, "coordinates", name)
            new_arrays[owner] = replace(array, attrs=_with_name_listed(attrs, "ancillary_variables", name))
    return new_arrays, new_groups


def _with_name_listed(attrs: Attrs, attribute: str, name: str) -> Attrs:
    """Return attributes in which one that is a list of names, separated by spaces, also has this name."""
    names = dict.fromkeys([*str(attrs.get(attribute, "")).split(), name])
    return {**attrs, attribute: " ".join(names)}
