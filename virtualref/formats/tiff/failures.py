"""The errors and the remedies that the modules of the TIFF scanner share."""

from virtualref.errors import BadData, Remedy
from virtualref.formats.failures import REPLACE_FILE

REWRITE_AS_COG = Remedy("Rewrite it, for example with gdal_translate -of COG.")


def damaged_tiff(cause: str) -> BadData:
    """Return the exception for a TIFF whose structure is invalid. `cause` is a clause such as "it has no image"."""
    return BadData(f"it is a damaged TIFF: {cause}", remedies=[REPLACE_FILE])
