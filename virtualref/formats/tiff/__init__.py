"""GeoTIFF and COG, as rioxarray shows them. GDAL says what a file's tags mean, and its values stay where they are."""

from virtualref.formats.format import Format
from virtualref.formats.tiff.decoding import decode
from virtualref.formats.tiff.directory import is_tiff
from virtualref.formats.tiff.pages import scan
from virtualref.formats.traits import TIFF_TRAITS

FORMAT = Format("tiff", "GeoTIFF", is_tiff, scan, version=2, decode=decode, traits=TIFF_TRAITS)
