"""Applying a `Preparation` to the scan of one file. This is like xarray's `preprocess`, but no values are read."""

from collections.abc import Container
from dataclasses import replace

from virtualref.formats.odim.attributes import has_odim_header, is_dataset
from virtualref.formats.odim.preparation import (
    prepared_attribute,
    prepared_dataset,
    with_description,
    with_descriptions,
)
from virtualref.formats.preparation import Preparation
from virtualref.formats.steps.attributes import merge_entries, promote, set_attrs
from virtualref.formats.steps.naming import link_coordinates, make_valid_time, name_axes, rename
from virtualref.formats.steps.selection import select
from virtualref.formats.steps.tree import FileTree
from virtualref.model.stored import Scan


def prepare(scan: Scan, preparation: Preparation, group: str) -> Scan:
    """Return a scan with the settings applied. Raise PreparationError if one of them does not fit the file.

    Parameters
    ----------
    scan
        The scan of the whole file.
    preparation
        The settings.
    group
        The group that will be taken from the result. Names in the settings may be relative to it.
    """
    if not preparation:
        return with_descriptions(scan)
    tree = FileTree(scan, group)
    name_axes(tree, preparation.dim_names)
    rename(tree, preparation.rename)
    select(tree, preparation.isel)
    if not _is_empty_along(tree, preparation.records):  # a file without records need not have any attribute
        existing_paths = {*tree.arrays, *tree.groups}
        set_attrs(tree, preparation.set_attrs, existing_paths)
        promote(tree, preparation.promote, preparation.dim_names)
        for dim in preparation.leads:
            make_valid_time(tree, dim)
        set_attrs(tree, preparation.set_attrs, tree.arrays.keys() - existing_paths)
        if has_odim_header(tree.groups):
            _apply_odim_rules(tree, preparation)
    link_coordinates(tree)
    asked = {path: tree.find_attribute(tree.common_path("label", path)) for path in preparation.asked}
    return replace(
        scan,
        arrays=tree.arrays,
        groups=tree.groups,
        skipped=tree.skipped,
        asked={path: value for path, value in asked.items() if value is not None},
        remarks=tuple(tree.remarks),
    )


def _is_empty_along(tree: FileTree, dims: Container[str]) -> bool:
    """Return whether any array has length 0 along one of the dimensions."""
    for array in tree.arrays.values():
        if any(length == 0 and dim in dims for dim, length in zip(array.dims, array.shape, strict=True)):
            return True
    return False


def _apply_odim_rules(tree: FileTree, preparation: Preparation) -> None:
    """Finish the datasets and the promoted attributes of an ODIM_H5 file, after the settings have been applied."""
    shown_attributes = [*preparation.asked, *tree.promoted.values()]
    for path, array in tree.arrays.items():
        given = merge_entries(tree.entries(path, preparation.set_attrs))
        if path in tree.promoted:
            tree.arrays[path] = prepared_attribute(tree.groups, array, tree.promoted[path], given)
        elif is_dataset(tree.groups, array.dataset):
            stored_dims = tree.stored_dims[array.dataset]
            prepared = prepared_dataset(tree.groups, array, given)
            tree.arrays[path] = with_description(tree.groups, prepared, stored_dims, given, shown_attributes)
