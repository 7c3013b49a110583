"""The HTML pages. They run no script, and the templates escape every name and attribute."""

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
from virtualref.server.arrays import unpacked_spec
from virtualref.server.failures import as_error_reply
from virtualref.server.quicklook import MapSlice, drawable_paths
from virtualref.server.snippets import snippets
from virtualref.server.versions import OpenVersion
from virtualref.server.zarr import ZarrHierarchy
from virtualref.views.labels import labels_of
from virtualref.views.view import ViewContext
from virtualref.zarr_spec.elements import plain

_MOST_LISTED_LABELS = 1000  # with more, the form asks for a position
_SPECIAL_IN_LINKS = set("&<>'\":")
_templates = jinja2.Environment(
    loader=jinja2.PackageLoader("virtualref.server"), autoescape=True, undefined=jinja2.StrictUndefined
)


class _AxisChoice(NamedTuple):
    """The control with which a reader chooses a position along one dimension."""

    dim: str
    length: int
    position: int
    label: str
    choices: list[str]  # all labels, or none if there are too many


class _LeftOut(NamedTuple):
    """A variable that one protocol cannot serve."""

    protocol: str
    path: str
    reason: str


def _render(template: str, **values: Any) -> bytes:
    """Fill in one of the templates, and return the page as UTF-8."""
    return _templates.get_template(f"{template}.html").render(**values).encode(errors="backslashreplace")


def index(names: Iterable[str]) -> bytes:
    """Render the page that links to each catalog."""
    return _render("index", names=names)


def listing(hierarchy: ZarrHierarchy, key: str, address: str, is_gdal: bool) -> bytes | None:
    """Render a list of a group's members, or return None if `key` names no group.

    Zarr clients that do not read consolidated metadata find the arrays through it.
    """
    path = key.removesuffix("/")
    group = dict(hierarchy.root.walk()).get(path)
    if group is None:
        return None
    names = [METADATA, *(f"{name}/" for name in (*group.arrays, *group.groups))]
    # Those clients do not unquote a link, so only the names that need it are quoted.
    links = [quote(name) if _SPECIAL_IN_LINKS.intersection(name) else name for name in names]
    if is_gdal:
        links = [gdal.escape_path(link) for link in links]
    return _render("listing", path=urlsplit(f"{address}.zarr/{path}").path.rstrip("/"), links=links)


def catalog(name: str, version: OpenVersion, address: str, query: QueryParams) -> bytes:
    """Render a catalog's page: its URLs, its status, a picture of one field, lines to paste, and its variables."""
    field = MapSlice.from_query(version.dataset.view_context, query)
    left_out = _left_out(version)
    return _render(
        "catalog",
        name=name,
        number=version.number,
        address=address,
        groups=[path for path in version.dap if path],
        attrs=_format_attrs(version.root.attrs),
        variables=_variable_rows(version),
        left_out=left_out,
        snippets=_snippets(version, address, field, left_out),
        field=field,
        **_status_values(version),
        **_picture_values(version, field),
    )


def _variable_rows(version: OpenVersion) -> list[dict[str, Any]]:
    """Return a row of the table of variables for each array, with the data variables first."""
    context = version.dataset.view_context
    drawable = set(drawable_paths(context))
    arrays = version.root.all_arrays()
    rows = []
    for path in sorted(arrays, key=lambda path: path not in context.view.fields):
        array = unpacked_spec(arrays[path]).array
        row = {
            "path": path,
            "dims": ", ".join(f"{dim}: {size}" for dim, size in zip(array.dims, array.shape, strict=True)),
            "type": format_dtype(array),
            "attrs": _format_attrs(array.attrs),
            "has_image": path in drawable,
        }
        rows.append(row)
    return rows


def _snippets(version: OpenVersion, address: str, field: MapSlice | None, left_out: list[_LeftOut]) -> dict[str, str]:
    """Return by language the lines that read the pictured field, or else the first variable."""
    context = version.dataset.view_context
    path = field.path if field else next(iter([*context.fields, *context.arrays]), "")
    protocols = set()
    if path in version.zarr().arrays:
        protocols.add("Zarr")
    if not any(entry.protocol == "OPeNDAP" and entry.path == path for entry in left_out):
        protocols.add("OPeNDAP")
    return snippets(address, path, field.position if field else None, protocols)


def _format_attrs(attrs: Attrs) -> dict[str, str]:
    """Return each attribute's value as text."""
    return {name: str(plain(value)) for name, value in attrs.items()}


def _status_values(version: OpenVersion) -> dict[str, Any]:
    """Return the template's values for the feed's health. A failure here leaves the rest of the page intact."""
    try:
        status = version.status()
    except UsageError:
        return {"findings": ["There are too many fields to look at each."], "coverage": ""}
    except VirtualRefError as error:
        return {"findings": [str(as_error_reply(error, "the status"))], "coverage": ""}
    return {"findings": status.findings(public=True), "coverage": status.picture.html() if status.picture else ""}


def _picture_values(version: OpenVersion, field: MapSlice | None) -> dict[str, Any]:
    """Return the template's values for the picture of a field, and for the form that chooses another."""
    if field is None:
        return {}
    query = urlencode({"variable": field.path, "at": field.position}, doseq=True)
    served = unpacked_spec(version.root.all_arrays()[field.path]).array
    context = version.dataset.view_context
    return {
        "image": f"{version.stem}.png?{query}",
        "units": served.attrs.get("units"),
        "axes": [_axis_choice(context, field, axis) for axis in range(len(field.position))],
    }


def _left_out(version: OpenVersion) -> list[_LeftOut]:
    """List the variables that Zarr or OPeNDAP cannot serve."""
    entries = [_LeftOut("Zarr", path, reason) for path, reason in version.zarr().left_out.items()]
    for group, dap_dataset in version.dap.items():
        with suppress(VirtualRefError):
            for name, reason in dap_dataset().left_out.items():
                path = join_path(group, name)
                if path not in version.dap:  # a group is served at a URL of its own
                    entries.append(_LeftOut("OPeNDAP", path, reason))
    return entries


def _axis_choice(context: ViewContext, field: MapSlice, axis: int) -> _AxisChoice:
    """Describe the control for one of a field's leading axes."""
    dim = field.array.dims[axis]
    length = field.array.shape[axis]
    position = field.position[axis]
    labels = labels_of(context, field.path, dim)
    if labels is None:
        labels = np.arange(length)
    choices = list(map(format_label, labels)) if length <= _MOST_LISTED_LABELS else []
    return _AxisChoice(dim, length, position, format_label(labels[position]), choices)
