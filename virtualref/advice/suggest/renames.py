"""What some files call by another name than the first ones do."""

import itertools
import re
from collections import defaultdict
from collections.abc import Iterator, Sequence

from virtualref.model.dimensions import is_index
from virtualref.model.stored import Scan, StoredArray, split_path
from virtualref.model.units import is_same_unit
from virtualref.update.rejections import Fix

_is_a_description = re.compile("(?i)standard_name|long_name|cell_methods|^coordinates|height|level|depth").search


def renamed_time(scans: Sequence[Scan]) -> Iterator[tuple[Fix, str]]:
    """Where each file has one time dimension."""
    found = [
        {one.dims[0] for path, one in scan.arrays.items() if is_index(path, one) and one.layout.encoding.is_time}
        for scan in scans
    ]
    if all(len(names) == 1 for names in found) and len(names := [*dict.fromkeys(map(min, found))]) > 1:
        yield {"rename": dict.fromkeys(names[1:], names[0])}, "the files' time dimension has several names"


def renamed_variables(scans: Sequence[Scan], places: Sequence[tuple[object, object]]) -> Iterator[tuple[Fix, str]]:
    """One that begins where another of the same description ends. `places` are the files' first and last labels."""
    spans: dict[str, list[tuple[object, object]]] = defaultdict(list)
    arrays: dict[str, StoredArray] = {}
    for scan, place in zip(scans, places, strict=True):
        for path, array in scan.arrays.items():
            spans[path].append(place)
            arrays.setdefault(path, array)
    partial = [path for path in spans if len(spans[path]) < len(scans) and not is_index(path, arrays[path])]
    pairs = [
        (old, new)
        for old, new in itertools.permutations(partial, 2)
        if split_path(old)[0] == split_path(new)[0]
        and max(last for _, last in spans[old]) < min(first for first, _ in spans[new])  # type: ignore[type-var,operator]
        and _are_alike(arrays[old], arrays[new])
    ]
    for old, new in pairs:
        if sum(old == other_old or new == other_new for other_old, other_new in pairs) == 1:
            reason = f"{new!r} begins where {old!r} ends, and has its description and its units"
            yield {"rename": {new: split_path(old)[1]}}, reason


def _are_alike(one: StoredArray, other: StoredArray) -> bool:
    """A standard name alone will not do: that of a daily maximum is also that of the minimum."""
    names = filter(_is_a_description, {*one.attrs, *other.attrs})
    agree = all(str(one.attrs.get(name)) == str(other.attrs.get(name)) for name in names)
    has_same_units = is_same_unit(str(one.attrs.get("units")), str(other.attrs.get("units")))
    return agree and has_same_units and "long_name" in one.attrs and one.dims == other.dims
