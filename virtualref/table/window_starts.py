"""The starts of GRIB windows, which are coordinates of their variables whichever file has them."""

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
    listing_arrays = dict(arrays)
    listing_groups = dict(groups)
    pairs = dict.fromkeys(pair for schema in schemas for pair in schema.window_owners.items())
    for start, owner in pairs:
        if start not in arrays:
            continue
        group, name = split_path(start)
        if owner not in arrays:
            listing_groups[group] = _listing(listing_groups.get(group, {}), "coordinates", name)
            continue
        array = listing_arrays[owner]
        if name not in str(array.attrs.get("coordinates", "")).split():
            attrs = _listing(array.attrs, "coordinates", name)
            listing_arrays[owner] = replace(array, attrs=_listing(attrs, "ancillary_variables", name))
    return listing_arrays, listing_groups


def _listing(attrs: Attrs, attribute: str, name: str) -> Attrs:
    names = dict.fromkeys([*str(attrs.get(attribute, "")).split(), name])
    return {**attrs, attribute: " ".join(names)}
