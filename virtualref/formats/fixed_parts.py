"""What the setting `isel` means for a TIFF: a band keeps its name and its unit, and a row or a column its place."""

from dataclasses import replace

from virtualref.formats.preparation import Preparation
from virtualref.formats.prepare import prepare
from virtualref.model.bands import NAME, is_image, unit_attrs
from virtualref.model.dimensions import grid_mappings
from virtualref.model.georeference import ALL, georeference_of_window
from virtualref.model.semantic_attrs import BY_POSITION
from virtualref.model.stored import Scan, StoredArray, join_path, split_path


def prepare_tiff(scan: Scan, preparation: Preparation, group: str) -> Scan:
    """Prepare the scan of a TIFF. Raise PreparationError."""
    if preparation.isel:
        # The band's attributes must be there before the other settings, which may read or replace them.
        selecting = Preparation.of({name: getattr(preparation, name) for name in ("dim_names", "rename", "isel")})
        scan = _describing_fixed_bands(scan, prepare(scan, selecting, group))
    return _placing_fixed_parts(prepare(scan, preparation, group))


def _describing_fixed_bands(scan: Scan, selected: Scan) -> Scan:
    """Give each image of a scan the name and the unit of the band that is `selected` of it."""
    described = {}
    for array in selected.arrays.values():
        band = dict(array.fixed).get(0)
        if band is None or not is_image(array.attrs):
            continue
        image = scan.arrays[array.dataset]
        attrs = {**image.attrs, **unit_attrs(_text_of_band(scan, image, "units", band))}
        if name := _text_of_band(scan, image, "name", band):
            attrs[NAME] = name
        described[array.dataset] = replace(image, attrs=attrs)
    return replace(scan, arrays={**scan.arrays, **described})


def _text_of_band(scan: Scan, image: StoredArray, kind: str, band: int) -> str:
    """Return a band's "name" or "units", where the bands differ in it."""
    coordinate = scan.arrays.get(join_path(split_path(image.dataset)[0], f"{image.dims[0]}_{kind}"))
    return "" if coordinate is None else str(coordinate.values()[band])


def _placing_fixed_parts(scan: Scan) -> Scan:
    """Move each transform to the row or the column that the setting `isel` takes. Those are an image's last axes."""
    placed = {}
    for path, image in scan.arrays.items():
        fixed = {axis - len(image.shape): range(at, at + 1) for axis, at in image.fixed}
        if len(image.shape) < 2 or not fixed.keys() & {-2, -1}:
            continue
        for name in grid_mappings(path, image.attrs):
            mapping = scan.arrays.get(name)
            if mapping is not None and mapping.attrs.keys() & BY_POSITION:
                attrs = georeference_of_window(mapping.attrs, fixed.get(-2, ALL), fixed.get(-1, ALL))
                placed[name] = replace(mapping, attrs=attrs)
    return replace(scan, arrays={**scan.arrays, **placed}) if placed else scan
