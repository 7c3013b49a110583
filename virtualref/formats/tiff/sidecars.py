"""Files beside a TIFF that GDAL would heed. They are not read, since a source's stamp could not vouch for them."""

import re
from collections.abc import Iterator

from virtualref.formats.format import OpenFile
from virtualref.storage import urls

_changes_the_image = re.compile(rb"<(SRS|GeoTransform|GCPList|NoDataValue|Scale|Offset)\b").search
_LOOKED_AT = 1 << 20


def sidecar_notices(opened: OpenFile, *, has_transform: bool) -> Iterator[str]:
    """Only of a local file, where looking costs no request. GDAL prefers a TIFF's own transform to a world file."""
    if not urls.is_local(opened.url):
        return
    name = urls.file_name(opened.url)
    found = [".aux.xml"] if _changes_the_image(opened.sidecar(f"{name}.aux.xml", _LOOKED_AT)) else []
    found += [".msk"] if opened.sidecar(f"{name}.msk", 1) else []
    for suffix in () if has_transform else (".tfw", ".tifw", ".tiffw", ".wld", ".TFW"):
        found += [suffix] if opened.sidecar(name.rpartition(".")[0] + suffix, 1) else []
    for suffix in found:
        yield f"the {suffix} file beside it is not read, though GDAL heeds it. gdal_translate copies it into a TIFF"
