"""Where GDAL needs other replies than Zarr's other clients."""

import re
from collections.abc import Mapping

from virtualref.model.dimensions import grid_mappings
from virtualref.zarr_spec.codecs import Document


def is_agent(user_agent: str) -> bool:
    """QGIS gives its own name for GDAL's requests."""
    return bool(re.search(r"\b(GDAL|QGIS)/", user_agent))


def spelled(path: str) -> str:
    """GDAL cannot ask for a chunk with a space in its key, and takes that chunk for fill values."""
    return path.replace(" ", "%20")


def documents(nodes: Mapping[str, Document]) -> dict[str, Document]:
    """Each node's metadata by its path, with each CRS where GDAL looks for it."""
    found = {path: _with_crs(path, nodes) for path in nodes}
    listed = nodes[""]["consolidated_metadata"]
    members = {spelled(path): found[path] if "shape" in node else node for path, node in listed["metadata"].items()}
    return found | {"": {**nodes[""], "consolidated_metadata": {**listed, "metadata": members}}}


def _with_crs(path: str, nodes: Mapping[str, Document]) -> Document:
    attrs = nodes[path]["attributes"]
    mapping: Document = next((nodes[other]["attributes"] for other in grid_mappings(path, attrs) if other in nodes), {})
    wkt = mapping.get("crs_wkt", mapping.get("spatial_ref"))
    return {**nodes[path], "attributes": {"_CRS": {"wkt": wkt}, **attrs}} if isinstance(wkt, str) else nodes[path]
