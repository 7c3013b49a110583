"""Names as the netCDF library wants them."""

import re
from collections.abc import Iterable
from unicodedata import normalize

from virtualref.errors import ExportError
from virtualref.model.linking import with_names_replaced
from virtualref.model.stored import Attrs
from virtualref.model.virtual import Group

# The library stores a variable under this prefix if it has the name of a dimension, and is not its coordinate.
NON_COORDINATE = "_nc4_non_coord_"
_LONGEST_NAME = 255  # in bytes
_NAME = re.compile(r"[\w\x80-\U0010ffff]([^/\x00-\x1f\x7f]*[^/\x00-\x20\x7f])?")
_SURROGATE = re.compile(r"[\ud800-\udfff]")  # which stands for a byte that is not UTF-8


def spelled(name: str) -> str:
    """Return a name in Unicode's composed form. The library looks names up in that form, and so finds no other."""
    return normalize("NFC", name)


def with_spelled_names(attrs: Attrs) -> Attrs:
    """Return attributes with their names composed, and also the names in those that refer to variables."""
    linked = with_names_replaced(attrs, variable=spelled, dimension=spelled)
    return {spelled(name): value for name, value in linked.items()}


def check_names(root: Group) -> None:
    """Raise ExportError for a name that the library would refuse, or would take for another."""
    for path, group in root.walk():
        dims = {dim for array in group.arrays.values() for dim in array.dims}
        names = [*group.arrays, *group.groups, *sorted(dims)]
        for name in names:
            if not _NAME.fullmatch(spelled(name)) or not _is_storable(name) or name.startswith(NON_COORDINATE):
                way = "Take it by itself with the setting group" if name in group.groups else "Use the setting rename"
                raise ExportError(
                    f"netCDF cannot hold anything named {name!r}, as in the group '/{path}'. {way}, or pick the other "
                    "variables (--variables)."
                )
        if clashing := dims & group.groups.keys():
            raise ExportError(
                f"netCDF cannot hold both a dimension and a group named {min(clashing)!r}, as in the group '/{path}'. "
                "Give the dimension another name with the setting rename."
            )
        _check_distinct(names, f"the group '/{path}'", "Give one another name with the setting rename")
        _check_attribute_names(group.attrs, f"the group '/{path}'")
        for array in group.arrays.values():
            _check_attribute_names(array.attrs, repr(array.name))


def _check_attribute_names(attrs: Attrs, owner: str) -> None:
    for name in attrs:
        if not _is_storable(name):
            raise ExportError(
                f"netCDF cannot hold an attribute named {name!r}, as in {owner}. Remove it with the setting set_attrs."
            )
    _check_distinct(attrs, f"the attributes of {owner}", "Remove one with the setting set_attrs")


def _is_storable(name: str) -> bool:
    return "/" not in name and not _SURROGATE.search(name) and 0 < len(spelled(name).encode()) <= _LONGEST_NAME


def _check_distinct(names: Iterable[str], place: str, remedy: str) -> None:
    by_spelling: dict[str, str] = {}
    for name in names:
        other = by_spelling.setdefault(spelled(name), name)
        if other != name:
            raise ExportError(f"netCDF takes {other!a} and {name!a} for one name, and both are in {place}. {remedy}.")
