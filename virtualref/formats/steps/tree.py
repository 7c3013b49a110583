"""The groups and arrays of one file while they are being prepared."""

from collections.abc import Mapping
from dataclasses import replace
from functools import partial
from typing import Any, TypeVar

from virtualref.errors import PreparationError, Remedy, Wording, command, listed, option_name
from virtualref.formats.annotate import with_roles
from virtualref.formats.odim.attributes import most_local
from virtualref.formats.preparation import entries_for
from virtualref.model.dimensions import is_index, resolve_name, with_coordinates
from virtualref.model.linking import with_names_replaced
from virtualref.model.stored import Attrs, Scan, StoredArray, ancestors, join_path, split_path

_Entry = TypeVar("_Entry")


class FileTree:
    """The contents of one file, which each step of a preparation changes in place.

    Attributes
    ----------
    group
        The group that will be taken. Names in the settings may be relative to it.
    arrays, groups, skipped, remarks
        The present values of these fields of the scan.
    stored_dims
        The dimensions that each dataset has in the file, by the dataset's path in the file.
    stored_indexes
        The same, of only those datasets that are index coordinates in the file.
    named_datasets
        The datasets whose axes have got their names from the settings.
    promoted
        The path of the attribute that each variable of `promote` was made from, by the variable's path.
    """

    def __init__(self, scan: Scan, group: str) -> None:
        self._url = scan.source.url
        self.group = group
        self.arrays = with_coordinates(scan.arrays)
        self.groups = dict(scan.groups)
        self.skipped = dict(scan.skipped)
        self.remarks = list(scan.remarks)
        self.stored_dims = {array.dataset: array.dims for array in self.arrays.values()}
        self.stored_indexes = {
            array.dataset: array.dims for path, array in self.arrays.items() if is_index(path, array)
        }
        self.named_datasets: set[str] = set()
        self.promoted: dict[str, str] = {}

    def error(self, setting: str, cause: str, remedy: str = "Correct the setting") -> PreparationError:
        """Return the error for a setting that cannot be applied to this file. `remedy` has no full stop."""
        return PreparationError(
            Wording("cannot apply ", option_name(setting), f" to {self._url}: {cause}."),
            facts={"url": self._url, "option": setting, "reason": cause},
            remedies=[
                Remedy(f"{remedy} (a catalog's settings are changed with ", command("configure"), ")."),
                Remedy("Leave this file out.", loses=True),
            ],
        )

    def entries(self, path: str, setting: Mapping[str, _Entry]) -> list[_Entry]:
        """Return the values of a setting's entries that name a path. The most specific comes last."""
        return entries_for(path, self.group, setting)

    def entry(self, path: str, setting: Mapping[str, _Entry]) -> _Entry | None:
        """Return the value of a setting's most specific entry for a path, or None if no entry names it."""
        entries = self.entries(path, setting)
        return entries[-1] if entries else None

    def arrays_with_roles(self) -> Mapping[str, StoredArray]:
        """Return the arrays with the roles and the encodings that their present attributes give them."""
        return with_roles(Scan(self.arrays, self.groups)).arrays

    def move_variables(self, new_names: Mapping[str, str]) -> None:
        """Give variables, by path, new names within their groups. Raise PreparationError if a name is taken."""
        new_paths = {path: join_path(split_path(path)[0], name) for path, name in new_names.items()}
        old_paths = {path: path for path in self.groups}  # by the new path
        for path in (*self.arrays, *self.skipped):
            other = old_paths.setdefault(new_paths.get(path, path), path)
            if other != path:
                raise self.error("rename", f"it has both {other!r} and {path!r}")
        self.skipped = {new_paths.get(path, path): reason for path, reason in self.skipped.items()}
        arrays = {}
        for path, array in self.arrays.items():
            coordinates = tuple(new_paths.get(coordinate, coordinate) for coordinate in array.coordinates or ())
            arrays[new_paths.get(path, path)] = replace(array, coordinates=coordinates)
        self.arrays = arrays

    def update_links(self, variables: Mapping[str, str], dims: Mapping[str, str]) -> None:
        """Put new names into the attributes that name variables or dimensions, such as `coordinates`.

        `variables` and `dims` have the new names by the old paths. An empty name stands for something that is gone. A
        name in an attribute means the nearest thing that has that name.
        """
        if not (variables or dims):
            return
        all_variables = {path: split_path(path)[1] for path in self.arrays} | dict(variables)

        def updated(owner: str, attrs: Attrs) -> Attrs:
            """Return the attributes of the variable at `owner`, with the new names."""
            new_variable = partial(_new_reference, all_variables, owner)
            return with_names_replaced(attrs, variable=new_variable, dimension=partial(_new_reference, dims, owner))

        # A group's attributes name things as those of a variable in it would.
        self.groups = {path: updated(join_path(path, "_"), attrs) for path, attrs in self.groups.items()}
        self.arrays = {path: replace(array, attrs=updated(path, array.attrs)) for path, array in self.arrays.items()}

    def common_path(self, setting: str, path: str) -> str:
        """Return the path at which to read an attribute that is to stand for the whole file.

        That is `path`, except in ODIM, where a more local attribute overrules it. Raise PreparationError if the
        datasets then have different values.
        """
        prefix = f"{self.group}/".lstrip("/")
        datasets = [array.dataset for name, array in self.arrays.items() if name.startswith(prefix)]
        local_paths = sorted({most_local(self.groups, dataset, path) for dataset in datasets} - {""})
        if len({str(self.find_attribute(local_path)) for local_path in local_paths}) > 1:
            cause = f"{path!r} does not hold for all of its datasets, as {listed(local_paths)} differ"
            raise self.error(setting, cause, "Give one of those paths")
        return local_paths[0] if local_paths else path

    def find_attribute(self, path: str) -> Any:
        """Return the value of the attribute at a path, or None if there is none.

        A bare name is looked for in the group that is taken, and then in the groups above it.
        """
        for group in ancestors(join_path(self.group, "_")):
            if path in self.groups.get(group, ()):
                return self.groups[group][path]
        if "/" not in path:
            return None
        attrs = self._attrs_of_owner(path) or {}
        return attrs.get(split_path(path)[1])

    def require_attribute(self, setting: str, path: str) -> Any:
        """Return the value of an attribute that a setting needs. Raise PreparationError if there is none."""
        value = self.find_attribute(path)
        if value is not None:
            return value
        owner = split_path(path.lstrip("/"))[0]
        attrs = self._attrs_of_owner(path)
        cause = f"it has no attribute {path!r}"
        if attrs is None:
            cause += f" (from its root it has no {owner!r})"
        elif attrs:
            subject = repr(owner) if owner else "it"
            cause += f" ({subject} has {listed(attrs)})"
        raise self.error(setting, cause)

    def _attrs_of_owner(self, path: str) -> Attrs | None:
        """Return the attributes of the variable or group that an attribute's path leads to, or None if it is absent."""
        owner = split_path(path.lstrip("/"))[0] if "/" in path else self.group
        return self.arrays[owner].attrs if owner in self.arrays else self.groups.get(owner)


def _new_reference(new_names: Mapping[str, str], owner: str, reference: str) -> str:
    """Return what takes the place of a name or a path in an attribute of `owner`, or "" if its target is gone."""
    for path in resolve_name(owner, reference):
        if path not in new_names:
            continue
        if not new_names[path]:
            return ""
        return reference.removesuffix(split_path(reference)[1]) + new_names[path]
    return reference
