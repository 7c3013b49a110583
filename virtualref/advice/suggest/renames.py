"""Finding a time dimension or a variable that later files call by another name than the first files do."""

import itertools
import re
from collections import defaultdict
from collections.abc import Iterator, Sequence
from typing import Any

from virtualref.advice.steps import Step
from virtualref.advice.suggest.guess import DimensionGuess
from virtualref.model.dimensions import is_index
from virtualref.model.stored import Scan, StoredArray, split_path
from virtualref.model.units import is_same_unit

_is_a_description = re.compile("(?i)standard_name|long_name|cell_methods|^coordinates|height|level|depth").search


def find_renamed_time(scans: Sequence[Scan]) -> Step | None:
    """Return the `rename` that unifies the time dimension, if each file has exactly one and their names differ."""
    names: list[str] = []
    for scan in scans:
        arrays = scan.arrays.items()
        dims = {array.dims[0] for path, array in arrays if is_index(path, array) and array.layout.encoding.is_time}
        if len(dims) != 1:
            return None
        names += dims
    first, *others = dict.fromkeys(names)
    if not others:
        return None
    return Step({"rename": dict.fromkeys(others, first)}, "the files' time dimension has several names")


def find_renamed_variables(scans: Sequence[Scan], time: DimensionGuess) -> Iterator[Step]:
    """Yield a `rename` for each variable that begins where exactly one variable of the same description ends."""
    starts: dict[str, list[Any]] = defaultdict(list)  # by path, the first time of each file that has the variable
    ends: dict[str, list[Any]] = defaultdict(list)
    arrays: dict[str, StoredArray] = {}
    for scan, labels in zip(scans, time.labels, strict=True):
        start = labels.keys.min()
        end = labels.keys.max()
        for path, array in scan.arrays.items():
            starts[path].append(start)
            ends[path].append(end)
            arrays.setdefault(path, array)
    in_some_files = [path for path in arrays if len(starts[path]) < len(scans) and not is_index(path, arrays[path])]
    pairs = []
    for old, new in itertools.permutations(in_some_files, 2):
        is_same_group = split_path(old)[0] == split_path(new)[0]
        if is_same_group and max(ends[old]) < min(starts[new]) and _are_alike(arrays[old], arrays[new]):
            pairs.append((old, new))
    for old, new in pairs:
        is_unique = sum(old == other_old or new == other_new for other_old, other_new in pairs) == 1
        if is_unique:
            reason = f"{new!r} begins where {old!r} ends, and has the same description and units"
            yield Step({"rename": {new: split_path(old)[1]}}, reason)


def _are_alike(array: StoredArray, other: StoredArray) -> bool:
    """Return whether two variables have the same dimensions, units and description, including a `long_name`.

    A standard name alone is not enough, because a daily maximum has the same standard name as the minimum.
    """
    names = filter(_is_a_description, {*array.attrs, *other.attrs})
    has_same_description = all(str(array.attrs.get(name)) == str(other.attrs.get(name)) for name in names)
    has_same_units = is_same_unit(str(array.attrs.get("units")), str(other.attrs.get("units")))
    return has_same_description and has_same_units and "long_name" in array.attrs and array.dims == other.dims
