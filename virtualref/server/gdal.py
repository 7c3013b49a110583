"""The ways in which GDAL needs other replies than Zarr's other clients."""

import re
from collections.abc import Mapping

from virtualref.model.dimensions import grid_mappings
from virtualref.zarr_spec.codecs import Document


def is_agent(user_agent: str) -> bool:
    """Return whether a request comes from GDAL. QGIS puts its own name on GDAL's requests."""
    return bool(re.search(r"\b(GDAL|QGIS)/", user_agent))


def escape_path(path: str) -> str:
    """Escape the spaces in an array's path.

    GDAL cannot ask for a chunk with a space in its key, and would take that chunk for fill values.
    """
    return path.replace(" ", "%20")


def documents(nodes: Mapping[str, Document]) -> dict[str, Document]:
    """Return the Zarr metadata of all nodes by path, with each CRS where GDAL looks for it and with paths escaped."""
    for_gdal = {path: _with_crs(path, nodes) for path in nodes}
    consolidated = nodes[""]["consolidated_metadata"]
    members = {}
    for path, node in consolidated["metadata"].items():
        is_array = "shape" in node
        members[escape_path(path)] = for_gdal[path] if is_array else node
    for_gdal[""] = {**nodes[""], "consolidated_metadata": {**consolidated, "metadata": members}}
    return for_gdal


def _with_crs(path: str, nodes: Mapping[str, Document]) -> Document:
    """Return one node's metadata, with the WKT of its grid mapping in the attribute `_CRS` if it has one."""
    node = nodes[path]
    attrs = node["attributes"]
    mappings = [other for other in grid_mappings(path, attrs) if other in nodes]
    if not mappings:
        return node
    mapping_attrs = nodes[mappings[0]]["attributes"]
    wkt = mapping_attrs.get("crs_wkt", mapping_attrs.get("spatial_ref"))
    if not isinstance(wkt, str):
        return node
    return {**node, "attributes": {"_CRS": {"wkt": wkt}, **attrs}}
