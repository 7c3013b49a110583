"""The settings `set_attrs`, which changes attributes, and `promote`, which turns attributes into variables."""

from collections.abc import Container, Iterable, Mapping
from typing import Any

import numpy as np

from virtualref.errors import Wording, option_name
from virtualref.formats.odim.attributes import path_for
from virtualref.formats.preparation import attribute_path
from virtualref.formats.prepared import GUARDED_ATTRS, as_prepared, replaced_texts, waiver_of, with_new_attrs
from virtualref.formats.steps.tree import FileTree
from virtualref.model.layout import has_time_units
from virtualref.model.semantic_attrs import ODIM_UNITS, QUANTITY, without
from virtualref.model.stored import Attrs, StoredArray, join_path, split_path
from virtualref.model.values import TEXT


def merge_entries(entries: Iterable[Attrs]) -> dict[str, Any]:
    """Merge the entries of `set_attrs` that name one variable or group. A later entry overrules an earlier one."""
    merged: dict[str, Any] = {}
    for entry in entries:
        merged.update(entry)
    return merged


def set_attrs(tree: FileTree, setting: Mapping[str, Attrs], paths: Container[str]) -> None:
    """Apply `set_attrs` to those variables and groups whose paths are among `paths`."""
    # The changes are made to copies, so that each "attr:" value is read from the file as it was.
    arrays = dict(tree.arrays)
    groups = dict(tree.groups)
    for path, array in tree.arrays.items():
        entries = tree.entries(path, setting)
        if path in paths and entries:
            arrays[path] = _set_array_attrs(tree, path, array, merge_entries(entries))
    for path, array in tree.arrays.items():
        if arrays[path] is not array:
            _update_time_bounds(arrays, path, array.attrs)
    for path, attrs in tree.groups.items():
        entries = _entries_for_group(tree, path, setting)
        if path in paths and entries:
            groups[path] = _changed_attrs(tree, attrs, merge_entries(entries))
    tree.arrays = arrays
    tree.groups = groups


def _entries_for_group(tree: FileTree, path: str, setting: Mapping[str, Attrs]) -> list[Attrs]:
    """Return the entries of `set_attrs` that name a group. The keys "" and "/" name the group that is taken."""
    entries = []
    if path == tree.group:
        entries += [setting[key] for key in ("", "/") if key in setting]
    if path:
        entries += tree.entries(path, setting)
    return entries


def _update_time_bounds(arrays: dict[str, StoredArray], path: str, old_attrs: Attrs) -> None:
    """Give the bounds of the time at `path` its new units and calendar, where they repeated its `old_attrs`."""
    new_attrs = arrays[path].attrs
    bounds_path = join_path(split_path(path)[0], str(new_attrs.get("bounds")))
    if bounds_path not in arrays or not has_time_units(new_attrs):
        return
    attrs = dict(arrays[bounds_path].attrs)
    for name in ("units", "calendar"):
        if name in attrs and name in new_attrs and str(attrs[name]) == str(old_attrs.get(name)):
            attrs[name] = new_attrs[name]
    arrays[bounds_path] = with_new_attrs(arrays[bounds_path], attrs)


def _changed_attrs(tree: FileTree, attrs: Attrs, given: Attrs, dataset: str = "") -> Attrs:
    """Return attributes with the `given` ones applied. "attr:" values are read from the file, and None removes one.

    `dataset` is the path in the file of the array that has the attributes, or "" if a group has them.
    """
    changed = dict(attrs)
    for name, value in given.items():
        if not attribute_path(value):
            changed[name] = value
        elif source := path_for(tree.groups, dataset, attribute_path(value)):
            changed[name] = tree.require_attribute("set_attrs", source)
    return {name: value for name, value in changed.items() if value is not None}


def _set_array_attrs(tree: FileTree, path: str, array: StoredArray, given: Attrs) -> StoredArray:
    """Return an array with the `given` attributes, and with a record of the guarded texts that they replace."""
    constants = {name: value for name, value in given.items() if not attribute_path(value)}
    replaced = replaced_texts(array.attrs, constants)
    waivers = [waiver_of(name) for name in GUARDED_ATTRS]
    attrs = _changed_attrs(tree, array.attrs, without(waivers, given), array.dataset)
    if "units" in replaced:
        old_units, new_units = replaced["units"]
        if new_units and old_units != new_units:
            change = f" makes the units of {path!r} {new_units!r}, from {old_units!r}"
            tree.remarks.append(Wording(option_name("set_attrs"), change))
        _check_radar_units(tree, path, str(attrs.get(QUANTITY)), new_units)
    array = with_new_attrs(array, attrs)
    return as_prepared(array, replaced=replaced) if replaced else array


def _check_radar_units(tree: FileTree, path: str, quantity: str, units: str) -> None:
    """Raise PreparationError if the units are those that `suggest` gives for another radar quantity than the file's."""
    if quantity in ODIM_UNITS and units in ODIM_UNITS.values() and units != ODIM_UNITS[quantity]:
        cause = f"{path!r} holds {quantity}, which is in {ODIM_UNITS[quantity]!r} and not in {units!r}"
        raise tree.error("set_attrs", cause)


def promote(tree: FileTree, setting: Mapping[str, str], dim_names: Mapping[str, list[str]]) -> None:
    """Apply `promote`. The axes of a new variable take their names from `dim_names`, or else are numbered."""
    for name, source in setting.items():
        path = join_path(tree.group, name.lstrip("/").removeprefix(f"{tree.group}/"))
        group, bare_name = split_path(path)
        if group not in tree.groups:
            continue
        if path in tree.arrays or path in tree.groups:
            raise tree.error("promote", f"it has something named {path!r} already", "Choose another name")
        values = _attribute_as_array(tree.require_attribute("promote", tree.common_path("promote", source)))
        names = tree.entry(path, dim_names)
        if names is None:
            names = [f"{bare_name}_dim_{axis}" for axis in range(values.ndim)]
        dims = tuple(names)
        is_number_or_text = values.dtype.kind in "biufc" or values.dtype is TEXT
        if len(dims) != values.ndim or not is_number_or_text:
            raise tree.error("promote", f"its {source!r} is {values.dtype} of shape {values.shape}, for {dims}")
        tree.arrays[path] = StoredArray.by_value(path, dims, values, coordinates=("",) * len(dims))
        tree.named_datasets.add(path)
        tree.promoted[path] = source


def _attribute_as_array(value: Any) -> np.ndarray:
    """Return an attribute's value as an array. Text and bytes become variable-length text."""
    values = np.asarray(value)
    if values.dtype.kind == "S":
        values = np.char.decode(values, "utf-8", "replace")
    return values.astype(TEXT) if values.dtype.kind == "U" else values
