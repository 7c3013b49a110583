"""The rules that the netCDF library has for names."""

import re
from collections.abc import Iterable
from unicodedata import normalize

from virtualref.errors import ExportError, Remedy, option_name
from virtualref.export.remedies import PICK_OTHER_VARIABLES
from virtualref.model.linking import with_names_replaced
from virtualref.model.stored import Attrs
from virtualref.model.virtual import Group

# The library stores a variable under this prefix if it has the name of a dimension, and is not its coordinate.
NON_COORDINATE = "_nc4_non_coord_"
_LONGEST_NAME = 255  # in bytes
_NAME = re.compile(r"[\w\x80-\U0010ffff]([^/\x00-\x1f\x7f]*[^/\x00-\x20\x7f])?")
_SURROGATE = re.compile(r"[\ud800-\udfff]")  # which stands for a byte that is not UTF-8
_RENAME = option_name("rename")
_SET_ATTRS = option_name("set_attrs")


def composed(name: str) -> str:
    """Return a name in Unicode's composed form. The library looks names up in that form, and so finds no other."""
    return normalize("NFC", name)


def with_composed_names(attrs: Attrs) -> Attrs:
    """Return attributes with their names composed, and also the names in those that refer to variables."""
    linked = with_names_replaced(attrs, variable=composed, dimension=composed)
    return {composed(name): value for name, value in linked.items()}


def check_names(root: Group) -> None:
    """Raise ExportError for a name that the library would reject, or would take for another name."""
    for path, group in root.walk():
        place = f"the group '/{path}'"
        dims = {dim for array in group.arrays.values() for dim in array.dims}
        names = [*group.arrays, *group.groups, *sorted(dims)]
        for name in names:
            if _NAME.fullmatch(composed(name)) and _is_storable(name) and not name.startswith(NON_COORDINATE):
                continue
            if name in group.groups:
                remedy = Remedy("Take that group by itself, with the setting ", option_name("group"), ".")
            else:
                remedy = Remedy("Give it another name with the setting ", _RENAME, ".")
            raise ExportError(
                f"netCDF cannot hold anything named {name!r}, as in {place}.",
                facts={"variable": name},
                remedies=[remedy, PICK_OTHER_VARIABLES],
            )
        if clashing := dims & group.groups.keys():
            raise ExportError(
                f"netCDF cannot hold both a dimension and a group named {min(clashing)!r}, as in {place}.",
                facts={"dimension": min(clashing)},
                remedies=[Remedy("Give the dimension another name with the setting ", _RENAME, ".")],
            )
        _check_distinct(names, place, Remedy("Give either of them another name with the setting ", _RENAME, "."))
        _check_attribute_names(group.attrs, place)
        for array in group.arrays.values():
            _check_attribute_names(array.attrs, repr(array.name))


def _check_attribute_names(attrs: Attrs, owner: str) -> None:
    """Raise ExportError unless netCDF can hold the names of these attributes. `owner` says in words whose they are."""
    for name in attrs:
        if not _is_storable(name):
            raise ExportError(
                f"netCDF cannot hold an attribute named {name!r}, as in {owner}.",
                facts={"attribute": name},
                remedies=[Remedy("Remove it with the setting ", _SET_ATTRS, ".", loses=True)],
            )
    remedy = Remedy("Remove either of them with the setting ", _SET_ATTRS, ".", loses=True)
    _check_distinct(attrs, f"the attributes of {owner}", remedy)


def _is_storable(name: str) -> bool:
    """Return whether a name is valid UTF-8 without a slash, and is neither empty nor too long."""
    return "/" not in name and not _SURROGATE.search(name) and 0 < len(composed(name).encode()) <= _LONGEST_NAME


def _check_distinct(names: Iterable[str], place: str, remedy: Remedy) -> None:
    """Raise ExportError if two names have the same composed form. `place` says in words where they are."""
    by_composed_name: dict[str, str] = {}
    for name in names:
        other = by_composed_name.setdefault(composed(name), name)
        if other != name:
            raise ExportError(
                f"netCDF takes {other!a} and {name!a} for one name, and both are in {place}.",
                facts={"names": [other, name]},
                remedies=[remedy],
            )
