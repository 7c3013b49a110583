"""GRIB 1 and 2. We find the fields, and ecCodes says what each kind is and decodes it. It is imported when needed."""

from virtualref.formats.format import Format
from virtualref.formats.grib.dataset import scan
from virtualref.formats.grib.decoding import decode
from virtualref.formats.grib.messages import recognises
from virtualref.formats.traits import GRIB_TRAITS

FORMAT = Format("grib", "GRIB", recognises, scan, version=1, decode=decode, unpacks=True, traits=GRIB_TRAITS)
