"""Taking from the references of a GRIB file or a TIFF what they have only because the file was combined.

Such a file nearly always does not have a combine dimension itself. If references add no more than that dimension and
the labels that an append would give it again, the file's scan can take their place.
"""

from collections.abc import Container, Mapping
from dataclasses import replace

import numpy as np

from virtualref.errors import VirtualRefError
from virtualref.model.stored import Scan, StoredArray, is_named, split_path
from virtualref.read import Reader
from virtualref.table.records import LabelledScan
from virtualref.table.settings import Settings
from virtualref.update.describing.labelling import find_labels


def has_labels_of_scan(part: Scan, scan: Scan, settings: Settings, reader: Reader) -> bool:
    """Return whether the settings give a file's `scan` the labels that they give its `part` of the given references."""
    given = part.labels if isinstance(part, LabelledScan) else {}
    for dim in settings.dims:
        try:
            in_references = given.get(dim) or find_labels(part, dim, settings, reader)
            in_file = find_labels(scan, dim, settings, reader)
        except VirtualRefError:
            return False
        if not np.array_equal(in_references.keys, in_file.keys):
            return False
    return True


def undo_combining(
    arrays: Mapping[str, StoredArray], scan: Scan, settings: Settings, in_any_file: Container[str]
) -> dict[str, StoredArray]:
    """Return the references' arrays of a file without its labels, its new axes and the coordinates of other files.

    Parameters
    ----------
    scan
        The scan of the file itself.
    in_any_file
        The paths of the references' arrays that at least one of their files has.
    """
    labelled_dims = {dim for dim, rule in zip(settings.dims, settings.rules, strict=True) if rule != "index"}
    kept = {}
    for path, array in arrays.items():
        dataset = scan.arrays.get(path)
        is_of_other_files = dataset is None and array.role != "data" and path in in_any_file
        if split_path(path)[1] in labelled_dims or is_of_other_files:
            continue
        gains_axes = array.role == "data" or array.layout.encoding.is_time or is_named(path, settings.expanded)
        kept[path] = _without_new_axes(array, dataset, settings.dims) if dataset and gains_axes else array
    return kept


def _without_new_axes(array: StoredArray, dataset: StoredArray, dims: Container[str]) -> StoredArray:
    """Return an array without the axes that it has in front of its dataset's, if all are of length 1 and in `dims`."""
    added = len(array.dims) - len(dataset.dims)
    if added <= 0 or any(dim not in dims for dim in array.dims[:added]) or array.shape[:added] != (1,) * added:
        return array
    layout = replace(array.layout, chunks=array.layout.chunks[added:], order=None)
    return replace(array, dims=array.dims[added:], shape=array.shape[added:], layout=layout)
