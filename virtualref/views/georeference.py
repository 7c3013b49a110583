"""Giving a view of an image the transform, the control points and the RPCs of its own part."""

import re
from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import numpy as np

from virtualref.model.dimensions import grid_mappings
from virtualref.model.georeference import ALL, UPRIGHT, Transform, georeference_of_window
from virtualref.model.semantic_attrs import BY_POSITION, DEFINITION, TRANSFORM, without
from virtualref.model.stored import split_path
from virtualref.model.virtual import Group, VirtualArray
from virtualref.views.labels import coordinate_of, length_of, values_of
from virtualref.views.take import AxisIndexer
from virtualref.views.view import ViewContext

_NAMES = {
    "X": re.compile(r"(?i)(nav_|grid_|r|x)?lon(g|gitude)?|xc?(_\d+)?|easting|projection_x_coordinate"),
    "Y": re.compile(r"(?i)(nav_|grid_|r|x)?lat(itude)?|yc?(_\d+)?|northing|projection_y_coordinate"),
}


def placing_view(
    viewed: ViewContext, path: str, keys: Mapping[str, Mapping[str, AxisIndexer]]
) -> dict[str, Any] | None:
    """Return the attributes that place the part which `keys` take, by group and dimension, of a grid mapping's image.

    None says that the array at `path` is no such grid mapping, or that its attributes hold as they are.
    """
    attrs = viewed.arrays[path].attrs
    if not (attrs.keys() & BY_POSITION or str(attrs.get(DEFINITION)) == UPRIGHT):
        return None
    image = _image_of(viewed, path)
    group = split_path(image)[0]
    dims = _map_dims(viewed, image)
    taken = {axis: keys[group][dim] for axis, dim in dims.items() if dim in keys.get(group, ())}
    if not taken:
        return None
    rows, columns = (_as_range(taken.get(axis, ALL)) for axis in "YX")
    if rows is None or columns is None:  # no transform describes uneven steps
        return {}

    height = len(rows[: length_of(viewed, image, dims["Y"])]) if "Y" in dims else 1
    width = len(columns[: length_of(viewed, image, dims["X"])]) if "X" in dims else 1
    is_line = 1 in (height, width)  # readers cannot work out its transform from its coordinates
    transform = Transform.in_attrs(attrs)
    if transform is not None or is_line:
        x, y = (_centres(viewed, group, dims.get(axis, "")) for axis in "XY")
        if transform is None or (transform.is_upright and not transform.has_centres(x, y)):
            transform = Transform.of_centres(x, y) if is_line else None
        # GDAL turns a netCDF copy north-up where its y ascends, and would then apply such a transform upside down.
        elif transform.is_upright and transform.y_by_row * rows.step > 0 and len(x) and len(y) and not is_line:
            transform = None
    whole = {name: attrs[name] for name in BY_POSITION if name in attrs}
    whole = without([TRANSFORM], whole) | ({TRANSFORM: transform.to_text()} if transform else {})
    return georeference_of_window(whole, rows, columns)


def without_south_up_transform(array: VirtualArray, root: Group) -> VirtualArray:
    """Return a grid mapping for a netCDF copy. GDAL turns that north-up, but would leave its transform as it is."""
    transform = Transform.in_attrs(array.attrs)
    if transform is None or not transform.is_upright or transform.y_by_row < 0:
        return array
    images = [image for path, image in root.all_arrays().items() if array.name in grid_mappings(path, image.attrs)]
    if any(len(image.shape) < 2 or min(image.shape[-2:]) < 2 for image in images):  # its coordinates do not suffice
        return array
    return replace(array, attrs=without([TRANSFORM], array.attrs))


def _image_of(viewed: ViewContext, mapping: str) -> str:
    """Return the variable with the most dimensions among those that name a grid mapping, or else lie beside it."""
    users = [path for path, array in viewed.arrays.items() if mapping in grid_mappings(path, array.attrs)]
    beside = [path for path in viewed.arrays if split_path(path)[0] == split_path(mapping)[0]]
    return max(users or beside, key=lambda path: len(viewed.dims[path]))


def _map_dims(viewed: ViewContext, image: str) -> dict[str, str]:
    """Return by axis, "X" or "Y", the dimensions of an image that its columns and its rows lie along."""
    dims = {}
    for dim in viewed.dims[image]:
        coordinate = viewed.arrays.get(coordinate_of(viewed, split_path(image)[0], dim))
        attrs = coordinate.attrs if coordinate else {}
        for axis, names in _NAMES.items():
            if str(attrs.get("axis")) == axis or any(map(names.fullmatch, (dim, str(attrs.get("standard_name"))))):
                dims[axis] = dim
    if len(dims) == len(_NAMES) or viewed.view.recipes[image].made:
        return dims
    # Where nothing names them, they are the last two of the whole image, as for GDAL.
    last = dict(zip("XY", reversed(viewed.written(image).array.dims), strict=False))
    return {axis: dim for axis, dim in last.items() if dim in viewed.dims[image] and dim not in dims.values()} | dims


def _centres(viewed: ViewContext, group: str, dim: str) -> np.ndarray:
    """Return the labels of a dimension, or none unless it has numbers."""
    path = coordinate_of(viewed, group, dim) if dim else ""
    values = values_of(viewed.arrays[path], viewed.reader) if path else np.empty(0)
    return values.astype(np.float64) if values.dtype.kind in "iuf" else np.empty(0)


def _as_range(key: AxisIndexer) -> range | None:
    if isinstance(key, int):
        return range(key, key + 1)
    return key if isinstance(key, range) else None
