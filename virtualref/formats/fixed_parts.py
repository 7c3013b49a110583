"""Preparing a file of images, such as a GeoTIFF, where `isel` fixes a band, a row or a column.

The band's name and unit then become attributes of the image, and the transform moves to the row or the column.
"""

from dataclasses import replace

from virtualref.formats.preparation import Preparation
from virtualref.formats.prepare import prepare
from virtualref.model.bands import NAME, is_image, unit_attrs
from virtualref.model.dimensions import grid_mappings
from virtualref.model.georeference import ALL, georeference_of_window
from virtualref.model.semantic_attrs import BY_POSITION
from virtualref.model.stored import Scan, StoredArray, join_path, split_path

# An image's first axis is that of its bands, and its last two are its rows and its columns.
_BAND_AXIS = 0
_ROW_AXIS = -2
_COLUMN_AXIS = -1


def prepare_images(scan: Scan, preparation: Preparation, group: str) -> Scan:
    """Apply the settings as `prepare` does, to the scan of a format that has bands. Raise PreparationError."""
    if preparation.isel:
        # The band's attributes must be there before the other settings, which may read or replace them.
        steps = {"dim_names": preparation.dim_names, "rename": preparation.rename, "isel": preparation.isel}
        scan = _describe_fixed_bands(scan, prepare(scan, Preparation.of(steps), group))
    return _move_transforms(prepare(scan, preparation, group))


def _describe_fixed_bands(scan: Scan, selected: Scan) -> Scan:
    """Give each image of a scan the name and the unit of the band that is fixed in the `selected` scan."""
    described = {}
    for array in selected.arrays.values():
        band = dict(array.fixed).get(_BAND_AXIS)
        if band is None or not is_image(array.attrs):
            continue
        image = scan.arrays[array.dataset]
        attrs = {**image.attrs, **unit_attrs(_text_of_band(scan, image, "units", band))}
        if name := _text_of_band(scan, image, "name", band):
            attrs[NAME] = name
        described[array.dataset] = replace(image, attrs=attrs)
    return replace(scan, arrays={**scan.arrays, **described})


def _text_of_band(scan: Scan, image: StoredArray, kind: str, band: int) -> str:
    """Return a band's "name" or "units", as `kind` says, or "" if the bands do not differ in that."""
    group = split_path(image.dataset)[0]
    coordinate = scan.arrays.get(join_path(group, f"{image.dims[_BAND_AXIS]}_{kind}"))
    return "" if coordinate is None else str(coordinate.values()[band])


def _move_transforms(scan: Scan) -> Scan:
    """Move the transform in each grid mapping to the row or the column that `isel` takes of its image."""
    moved = {}
    for path, image in scan.arrays.items():
        rank = len(image.shape)
        windows = {axis - rank: range(position, position + 1) for axis, position in image.fixed}
        if rank < 2 or not windows.keys() & {_ROW_AXIS, _COLUMN_AXIS}:
            continue
        rows = windows.get(_ROW_AXIS, ALL)
        columns = windows.get(_COLUMN_AXIS, ALL)
        for name in grid_mappings(path, image.attrs):
            mapping = scan.arrays.get(name)
            if mapping is not None and mapping.attrs.keys() & BY_POSITION:
                moved[name] = replace(mapping, attrs=georeference_of_window(mapping.attrs, rows, columns))
    return replace(scan, arrays={**scan.arrays, **moved}) if moved else scan
