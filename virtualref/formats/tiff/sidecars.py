"""Files beside a TIFF that GDAL would heed. They are not read, since a source's stamp could not vouch for them."""

import re

import numpy as np

from virtualref.formats.format import OpenFile
from virtualref.formats.tiff.crs import canonical
from virtualref.formats.tiff.gdal import Profile, profile_with_sidecars
from virtualref.storage import urls

_changes_the_image = re.compile(rb"<(SRS|GeoTransform|GCPList|NoDataValue|Scale|Offset)\b").search
_LOOKED_AT = 1 << 20


def check_sidecars(opened: OpenFile, profile: Profile) -> list[str]:
    """Refuses one that would change a value or a place, and gives notices of the others.

    Only of a local file, where looking costs no request. GDAL prefers a TIFF's own transform to a world file.
    """
    if not urls.is_local(opened.url):
        return []
    name = urls.file_name(opened.url)
    found = [".aux.xml"] if _changes_the_image(opened.sidecar(f"{name}.aux.xml", _LOOKED_AT)) else []
    if found and (aspect := _contradicted(profile, profile_with_sidecars(opened.url))):
        raise ValueError(
            f"{name}.aux.xml beside it gives it another {aspect}, and sidecars are not read. Write the two into one "
            "TIFF with gdal_translate -of COG, or remove the sidecar if it is wrong"
        )
    found += [".msk"] if opened.sidecar(f"{name}.msk", 1) else []
    for suffix in () if profile.transform else (".tfw", ".tifw", ".tiffw", ".wld", ".TFW"):
        found += [suffix] if opened.sidecar(name.rpartition(".")[0] + suffix, 1) else []
    advice = "is not read, though GDAL heeds it. gdal_translate copies it into a TIFF"
    return [f"the {suffix} file beside it {advice}" for suffix in found]


def _contradicted(own: Profile, heeded: Profile) -> str:
    """Where the file has no CRS or no transform, its dataset has none, which misplaces nothing."""
    differs = {
        "CRS": own.wkt and canonical(own.wkt) != canonical(heeded.wkt),
        "transform": own.transform and not np.allclose(own.transform, heeded.transform or 0, rtol=1e-12, atol=0),
        "scale or offset": (own.scales, own.offsets) != (heeded.scales, heeded.offsets),
        "nodata": repr(own.nodata) != repr(heeded.nodata),
    }
    return next((aspect for aspect, applies in differs.items() if applies), "")
