"""The pages for people. They run no script, and the templates escape every name and attribute."""

from collections.abc import Iterable
from contextlib import suppress
from typing import Any, NamedTuple
from urllib.parse import quote, urlencode, urlsplit

import jinja2
import numpy as np
from starlette.datastructures import QueryParams

from virtualref.adapters.hierarchy import METADATA
from virtualref.api.summary import format_dtype
from virtualref.errors import UsageError, VirtualRefError
from virtualref.model.labels import format_label
from virtualref.model.stored import Attrs, join_path
from virtualref.server import gdal
from virtualref.server.arrays import unpacked
from virtualref.server.failures import as_refusal
from virtualref.server.quicklook import MapSlice, drawable
from virtualref.server.snippets import snippets
from virtualref.server.versions import OpenVersion
from virtualref.server.zarr import Hierarchy
from virtualref.views.labels import labels_of
from virtualref.views.view import ViewContext
from virtualref.zarr_spec.elements import plain

_LISTED_LABELS = 1000  # with more, a position is typed
_templates = jinja2.Environment(
    loader=jinja2.PackageLoader("virtualref.server"), autoescape=True, undefined=jinja2.StrictUndefined
)


class _AxisChoice(NamedTuple):
    dim: str
    length: int
    at: int
    label: str
    choices: list[str]


def _render(template: str, **values: Any) -> bytes:
    return _templates.get_template(f"{template}.html").render(**values).encode(errors="backslashreplace")


def index(names: Iterable[str]) -> bytes:
    return _render("index", names=names)


def listing(hierarchy: Hierarchy, key: str, address: str, is_gdal: bool) -> bytes | None:
    """A group's members, for Zarr clients that do not read consolidated metadata. None if `key` is no group."""
    path = key.removesuffix("/")
    if (group := dict(hierarchy.root.walk()).get(path)) is None:
        return None
    names = [METADATA, *(f"{name}/" for name in (*group.arrays, *group.groups))]
    links = [quote(name) if {*name} & {*"&<>'\":"} else name for name in names]  # they do not unquote a link
    links = list(map(gdal.spelled, links)) if is_gdal else links
    return _render("listing", path=urlsplit(f"{address}.zarr/{path}").path.rstrip("/"), links=links)


def catalog(name: str, version: OpenVersion, address: str, query: QueryParams) -> bytes:
    viewed = version.content.view_context
    field = MapSlice.chosen(viewed, query)
    has_image = set(drawable(viewed))
    arrays = {path: unpacked(array).array for path, array in version.root.all_arrays().items()}
    variables = [
        {
            "path": path,
            "dims": ", ".join(f"{dim}: {size}" for dim, size in zip(array.dims, array.shape, strict=True)),
            "type": format_dtype(array),
            "attrs": _texts(array.attrs),
            "has_image": path in has_image,
        }
        for path, array in sorted(arrays.items(), key=lambda item: item[0] not in viewed.view.fields)
    ]
    example = field.path if field else next(iter([*viewed.fields, *viewed.arrays]), "")
    values = {"name": name, "number": version.number, "address": address, "variables": variables, "field": field}
    values |= {"attrs": _texts(version.root.attrs), "groups": [path for path in version.dap if path]}
    values |= {"left_out": (left_out := _left_out(version)), **_status(version)}
    routes = {"Zarr"} if example in version.zarr().arrays else set()
    routes |= {"OPeNDAP"} - {route for route, path, _ in left_out if path == example}
    values["snippets"] = snippets(address, example, field.position if field else None, routes)
    if field:
        values["image"] = f"{version.stem}.png?{urlencode({'variable': field.path, 'at': field.position}, True)}"
        values["units"] = arrays[field.path].attrs.get("units")
        values["axes"] = [_axis(viewed, field, axis) for axis in range(len(field.position))]
    return _render("catalog", **values)


def _texts(attrs: Attrs) -> dict[str, str]:
    return {name: str(plain(value)) for name, value in attrs.items()}


def _status(version: OpenVersion) -> dict[str, Any]:
    """A failure here takes nothing else from the page."""
    try:
        status = version.status()
    except UsageError:
        return {"findings": ["There are too many fields to look at each."], "coverage": ""}
    except VirtualRefError as error:
        return {"findings": [str(as_refusal(error, "the status"))], "coverage": ""}
    return {"findings": status.findings(public=True), "coverage": status.picture.html() if status.picture else ""}


def _left_out(version: OpenVersion) -> list[tuple[str, str, str]]:
    found = [("Zarr", path, reason) for path, reason in version.zarr().left_out.items()]
    for group, dataset in version.dap.items():
        with suppress(VirtualRefError):
            reasons = {join_path(group, name): reason for name, reason in dataset().left_out.items()}
            found += [("OPeNDAP", path, reason) for path, reason in reasons.items() if path not in version.dap]
    return found


def _axis(viewed: ViewContext, field: MapSlice, axis: int) -> _AxisChoice:
    dim = field.array.dims[axis]
    length = field.array.shape[axis]
    at = field.position[axis]
    labels = np.arange(length) if (found := labels_of(viewed, field.path, dim)) is None else found
    return _AxisChoice(
        dim, length, at, format_label(labels[at]), list(map(format_label, labels)) if length <= _LISTED_LABELS else []
    )
