"""A file's scan as a `Preparation` changes it. It is xarray's `preprocess`, but nothing is read."""

from collections.abc import Collection, Container, Mapping, Sequence
from dataclasses import replace
from functools import partial
from types import SimpleNamespace
from typing import Any

import numpy as np

from virtualref.errors import PreparationError, count, listed
from virtualref.formats.annotate import with_roles
from virtualref.formats.grib.keys import usual_names
from virtualref.formats.odim.attributes import has_odim_header, is_dataset, most_local, path_for
from virtualref.formats.odim.preparation import (
    prepared_attribute,
    prepared_dataset,
    with_description,
    with_descriptions,
)
from virtualref.formats.preparation import VALID_TIME, Preparation, attribute_path, entries_for
from virtualref.formats.prepared import GUARDED_ATTRS, as_prepared, replaced_texts, waiver_of
from virtualref.model.dimensions import coordinates_by_name, is_index, resolve_name, with_coordinates
from virtualref.model.layout import Encoding, has_time_units
from virtualref.model.linking import with_names_replaced
from virtualref.model.semantic_attrs import ODIM_UNITS, QUANTITY, without
from virtualref.model.stored import Attrs, Scan, StoredArray, ancestors, join_path, split_path
from virtualref.model.values import TEXT


def prepare(scan: Scan, preparation: Preparation, group: str) -> Scan:
    """`scan` is of the whole tree, and `group` is the one that will be taken. Raises PreparationError."""
    if not preparation:
        return with_descriptions(scan)
    file = _File(scan, group)
    file.name_axes(dim_names := preparation.dim_names)
    file.rename(preparation.rename)
    file.select(preparation.isel)
    if not file.is_empty_along(preparation.records):
        file.set_attrs(attrs := preparation.set_attrs, had := {*file.arrays, *file.groups})
        file.promote(preparation.promote, dim_names)
        for dim in preparation.leads:
            file.make_valid_time(dim)
        file.set_attrs(attrs, file.arrays.keys() - had)
        file.apply_odim(attrs, preparation.asked)
    file.link_coordinates()
    asked = {path: file.find_attribute(file.common_path("label", path)) for path in preparation.asked}
    asked = {path: value for path, value in asked.items() if value is not None}
    contents: dict[str, Any] = {"arrays": file.arrays, "groups": file.groups, "skipped": file.skipped}
    return replace(scan, asked=asked, remarks=tuple(file.remarks), **contents)


def _new_reference(names: Mapping[str, str], owner: str, reference: str) -> str:
    """Return what takes the place of a name or a path in an attribute of `owner`. `names` has the new ones by path."""
    for path in resolve_name(owner, reference):
        if path in names:
            return names[path] and reference.removesuffix(split_path(reference)[1]) + names[path]
    return reference


def _merged(entries: Sequence[Attrs]) -> dict[str, Any]:
    return {name: value for entry in entries for name, value in entry.items()}


class _File:
    """The tree of one file, which each step changes in place."""

    def __init__(self, scan: Scan, group: str) -> None:
        self._url = scan.source.url
        self._group = group
        self.arrays = with_coordinates(scan.arrays)
        self.groups = dict(scan.groups)
        self.skipped = dict(scan.skipped)
        self.remarks = list(scan.remarks)
        self._were_indexes = {one.dataset: one.dims for path, one in self.arrays.items() if is_index(path, one)}
        self._stored_dims = {array.dataset: array.dims for array in self.arrays.values()}
        self._named: set[str] = set()  # the datasets whose axes `dim_names` has named
        self._promoted: dict[str, str] = {}  # by the path of each variable that `promote` has made, its attribute's

    def _refusal(self, setting: str, cause: str, way_out: str = "Correct the setting") -> PreparationError:
        return PreparationError(
            f"cannot apply {setting} to {self._url}: {cause}. {way_out}, or leave this file out. "
            "A catalog's settings are changed with `virtualref configure`."
        )

    def _entries(self, path: str, setting: Mapping[str, Any]) -> list[Any]:
        return entries_for(path, self._group, setting)

    def name_axes(self, dim_names: Mapping[str, list[str]]) -> None:
        for path, array in self.arrays.items():
            for names in self._entries(path, dim_names)[-1:]:
                characters = array.dims[len(names) :] if array.layout.dtype == "S1" else ()
                if len(dims := (*names, *characters[:1])) != len(array.dims):
                    cause = f"{path!r} has the shape {array.shape}, and is given {count(len(names), 'name')}"
                    raise self._refusal("dim_names", cause)
                self.arrays[path] = replace(array, dims=dims)
                self._named.add(array.dataset)
        lengths: dict[tuple[str, str], tuple[int, str]] = {}
        for path, array in self.arrays.items() if dim_names else ():
            for dim, length in zip(array.dims, array.shape, strict=True):
                known, other = lengths.setdefault((split_path(path)[0], dim), (length, path))
                if known != length:
                    raise self._refusal(
                        "dim_names", f"{dim!r} would have length {known} in {other!r} but {length} in {path!r}"
                    )

    def rename(self, names: Mapping[str, str]) -> None:
        def new_dim(path: str, dim: str, coordinate: str) -> str:
            found = self._entries(join_path(split_path(path)[0], dim), names)
            found = found or (self._entries(coordinate, names) if split_path(coordinate)[1] == dim else [])
            return str(found[-1]) if found else dim

        if not names:
            return
        olds: dict[tuple[str, str], str] = {}
        new_dims = {}
        for path, array in self.arrays.items():
            group = split_path(path)[0]
            dims = tuple(map(new_dim, [path] * len(array.dims), array.dims, array.coordinates or ()))
            for old, new in zip(array.dims, dims, strict=True):
                if (other := olds.setdefault((group, new), old)) != old:
                    raise self._refusal("rename", f"it has both the dimensions {other!r} and {old!r}")
                new_dims[join_path(group, old)] = new
            self.arrays[path] = replace(array, dims=dims)
        paths = [*self.arrays, *self.skipped]
        new_variables = {path: new for path in paths for new in self._entries(path, names)[-1:]}
        new_variables = self._joined_starts(new_variables, names) | new_variables
        # An axis in an attribute may also be a scalar coordinate, or a dimension that no variable has. But in cell
        # methods, "area" is a word of CF's own.
        others = {path: new for path, new in {**names, **new_variables}.items() if split_path(path)[1] != "area"}
        self._follow(new_variables, others | new_dims)
        self._move(new_variables)

    def _joined_starts(self, variables: Mapping[str, str], names: Mapping[str, str]) -> dict[str, str]:
        """Return new names for the starts of the windows of GRIB variables that `rename` joins with their namesakes."""
        starts = {}
        for path, name in variables.items():
            start = f"{path}_start"
            if start in self.arrays and path in self.arrays and name in usual_names(self.arrays[path].keys):
                joined = f"{name}_start"
                entries = self._entries(join_path(split_path(path)[0], joined), names)
                starts[start] = entries[-1] if entries else joined
        return starts

    def _move(self, names: Mapping[str, str]) -> None:
        """Give variables, by path, other names in their groups."""
        moved = {path: join_path(split_path(path)[0], name) for path, name in names.items()}
        olds = {path: path for path in self.groups}
        for path in (*self.arrays, *self.skipped):
            if (other := olds.setdefault(moved.get(path, path), path)) != path:
                raise self._refusal("rename", f"it has both {other!r} and {path!r}")
        self.skipped = {moved.get(path, path): reason for path, reason in self.skipped.items()}
        arrays = {}
        for path, array in self.arrays.items():
            coordinates = tuple(moved.get(coordinate, coordinate) for coordinate in array.coordinates or ())
            arrays[moved.get(path, path)] = replace(array, coordinates=coordinates)
        self.arrays = arrays

    def _follow(self, variables: Mapping[str, str], dims: Mapping[str, str]) -> None:
        """Put new names, which are given by path, into the attributes that name variables or dimensions.

        An empty name is for something that is gone. A name in an attribute means the nearest thing that has it.
        """
        if not (variables or dims):
            return
        all_variables = {path: split_path(path)[1] for path in self.arrays} | dict(variables)

        def following(path: str, attrs: Attrs) -> Attrs:
            variable = partial(_new_reference, all_variables, path)
            return with_names_replaced(attrs, variable=variable, dimension=partial(_new_reference, dims, path))

        self.groups = {path: following(join_path(path, "_"), attrs) for path, attrs in self.groups.items()}
        self.arrays = {path: replace(array, attrs=following(path, array.attrs)) for path, array in self.arrays.items()}

    def select(self, positions: Mapping[str, int]) -> None:
        """As `isel(drop=True)`, which drops each coordinate that it leaves with no dimension."""
        roles = self._with_roles() if positions else {}
        gone: dict[str, str] = {}
        gone_dims: dict[str, str] = {}
        for path, array in roles.items():
            fixed = []
            for axis, (dim, length) in enumerate(zip(array.dims, array.shape, strict=True)):
                for at in self._entries(join_path(split_path(path)[0], dim), positions)[-1:]:
                    if not -length <= at < length:
                        raise self._refusal(
                            "isel", f"{dim!r} has length {length} in {path!r}, so it has no position {at}"
                        )
                    fixed.append((axis, at % length))
                    gone_dims[join_path(split_path(path)[0], dim)] = ""
            if fixed:
                dims = tuple("" if axis in dict(fixed) else dim for axis, dim in enumerate(array.dims))
                self.arrays[path] = replace(self.arrays[path], dims=dims, fixed=tuple(fixed))
                is_text = array.layout.dtype == "S1" and not any(dims[:-1])
                gone |= {path: ""} if array.role == "coordinate" and (is_text or not any(dims)) else {}
        self._keep_positions({path: roles[path] for path in gone}, roles)
        for path, array in roles.items():
            if array.bounds_of in gone:
                self.arrays[path] = replace(self.arrays[path], attrs={**array.layout.encoding.attrs, **array.attrs})
        self._follow(gone, gone_dims)
        self.arrays = {path: array for path, array in self.arrays.items() if path not in gone}

    def _keep_positions(self, dropped: Mapping[str, StoredArray], whole: Mapping[str, StoredArray]) -> None:
        """Give each array the `dropped` coordinates that say where it is taken. `whole` are the arrays before that."""
        for path, array in self.arrays.items():
            if not array.fixed or path in dropped:
                continue
            taken_dims = {whole[path].dims[axis] for axis, _ in array.fixed}
            selected_by = {}
            for other, coordinate in dropped.items():
                fixed = self.arrays[other].fixed
                is_in_scope = other in (array.coordinates or ()) or split_path(other)[0] in ancestors(path)
                if not is_in_scope or not {coordinate.dims[axis] for axis, _ in fixed} <= taken_dims:
                    continue
                if not has_time_units(coordinate.attrs):
                    selected_by[other] = replace(coordinate, dims=self.arrays[other].dims, fixed=fixed)
                elif is_index(other, coordinate) and coordinate.shape[0] > 1:
                    selected_by[other] = coordinate
            if selected_by:
                self.arrays[path] = as_prepared(array, selected_by=selected_by)

    def _with_roles(self) -> Mapping[str, StoredArray]:
        return with_roles(Scan(self.arrays, self.groups)).arrays

    def is_empty_along(self, dims: Container[str]) -> bool:
        sizes = (
            size for one in self.arrays.values() for dim, size in zip(one.dims, one.shape, strict=True) if dim in dims
        )
        return 0 in sizes

    def set_attrs(self, setting: Mapping[str, Attrs], paths: Container[str]) -> None:
        arrays = dict(self.arrays)  # so that each value is read from the file as it was
        groups = dict(self.groups)
        for path, array in self.arrays.items():
            if path in paths and (entries := self._entries(path, setting)):
                arrays[path] = self._with_attrs(path, array, _merged(entries))
        for path in self.arrays:
            if arrays[path] is not self.arrays[path]:
                arrays |= self._bounds_following(path, arrays)
        for path, attrs in self.groups.items():
            shown = [setting[key] for key in ("", "/") if key in setting and path == self._group]
            if path in paths and (entries := shown + (self._entries(path, setting) if path else [])):
                groups[path] = self._changed(attrs, _merged(entries))
        self.arrays = arrays
        self.groups = groups

    def _bounds_following(self, path: str, changed: Mapping[str, StoredArray]) -> dict[str, StoredArray]:
        """Return the bounds of a time whose units or calendar have `changed`, if they repeat the old ones."""
        old = self.arrays[path].attrs
        new = changed[path].attrs
        bounds_path = join_path(split_path(path)[0], str(new.get("bounds")))
        if bounds_path not in changed or not has_time_units(new):
            return {}
        bounds = changed[bounds_path]
        attrs = dict(bounds.attrs)
        for name in ("units", "calendar"):
            if name in attrs and name in new and str(attrs[name]) == str(old.get(name)):
                attrs[name] = new[name]
        is_recoded = bounds.is_recoded or Encoding.from_attrs(attrs) != Encoding.from_attrs(bounds.attrs)
        return {bounds_path: replace(bounds, attrs=attrs, is_recoded=is_recoded)}

    def _changed(self, attrs: Attrs, given: Attrs, dataset: str = "") -> Attrs:
        changed = dict(attrs)
        for name, value in given.items():
            if not attribute_path(value):
                changed[name] = value
            elif source := path_for(self.groups, dataset, attribute_path(value)):
                changed[name] = self.attribute("set_attrs", source)
        return {name: value for name, value in changed.items() if value is not None}

    def _with_attrs(self, path: str, array: StoredArray, given: Attrs) -> StoredArray:
        constants = {name: value for name, value in given.items() if not attribute_path(value)}
        replaced = replaced_texts(array.attrs, constants)
        attrs = self._changed(array.attrs, without([waiver_of(name) for name in GUARDED_ATTRS], given), array.dataset)
        if "units" in replaced:
            old, new = replaced["units"]
            if new and old != new:
                self.remarks.append(f"set_attrs makes the units of {path!r} {new!r}, from {old!r}")
            self._check_radar_units(path, str(attrs.get(QUANTITY)), new)
        is_recoded = array.is_recoded or Encoding.from_attrs(attrs) != Encoding.from_attrs(array.attrs)
        array = replace(array, attrs=attrs, is_recoded=is_recoded)
        return as_prepared(array, replaced=replaced) if replaced else array

    def _check_radar_units(self, path: str, quantity: str, units: str) -> None:
        """Refuse the units that `suggest` gives for one radar quantity, where the file holds another."""
        if quantity in ODIM_UNITS and units in ODIM_UNITS.values() and units != ODIM_UNITS[quantity]:
            cause = f"{path!r} holds {quantity}, which is in {ODIM_UNITS[quantity]!r} and not in {units!r}"
            raise self._refusal("set_attrs", cause)

    def promote(self, setting: Mapping[str, str], dim_names: Mapping[str, list[str]]) -> None:
        for name, source in setting.items():
            path = join_path(self._group, name.lstrip("/").removeprefix(f"{self._group}/"))
            if split_path(path)[0] not in self.groups:
                continue
            if path in self.arrays or path in self.groups:
                raise self._refusal("promote", f"it has something named {path!r} already", "Choose another name")
            values = np.asarray(self.attribute("promote", self.common_path("promote", source)))
            values = np.char.decode(values, "utf-8", "replace") if values.dtype.kind == "S" else values
            values = values.astype(TEXT) if values.dtype.kind == "U" else values
            nameless = [f"{split_path(path)[1]}_dim_{axis}" for axis in range(values.ndim)]
            dims = tuple([nameless, *self._entries(path, dim_names)][-1])
            if len(dims) != values.ndim or (values.dtype.kind not in "biufc" and values.dtype is not TEXT):
                raise self._refusal("promote", f"its {source!r} is {values.dtype} of shape {values.shape}, for {dims}")
            self.arrays[path] = StoredArray.by_value(path, dims, values, coordinates=("",) * len(dims))
            self._named.add(path)
            self._promoted[path] = source

    def apply_odim(self, set_attrs: Mapping[str, Attrs], asked: Collection[str]) -> None:
        """Apply the rules of ODIM_H5 to a file of that format. Labels are read from the attributes that are `asked`."""
        if not has_odim_header(self.groups):
            return
        shown = [*asked, *self._promoted.values()]
        for path, array in self.arrays.items():
            given = _merged(self._entries(path, set_attrs))
            if path in self._promoted:
                self.arrays[path] = prepared_attribute(self.groups, array, self._promoted[path], given)
            elif is_dataset(self.groups, array.dataset):
                array = prepared_dataset(self.groups, array, given)
                stored_dims = self._stored_dims[array.dataset]
                self.arrays[path] = with_description(self.groups, array, stored_dims, given, shown)

    def make_valid_time(self, dim: str) -> None:
        """The labels along `dim` will be lead times, so the times that it has go on as a coordinate."""
        times = [path for path, one in self.arrays.items() if split_path(path)[1] == dim and has_time_units(one.attrs)]
        names = {at: VALID_TIME for at in times if join_path(split_path(at)[0], VALID_TIME) not in self.arrays}
        self._follow(names, {})
        self._move(names)
        for path, array in self._with_roles().items():
            named = str(array.attrs.get("coordinates", "")).split()
            found = self.arrays.get(valid := join_path(split_path(path)[0], VALID_TIME))
            if found and path != valid and array.role == "data" and VALID_TIME not in named:
                attrs = {**array.attrs, "coordinates": " ".join([*named, VALID_TIME])}
                self.arrays[path] = replace(self.arrays[path], attrs=attrs)

    def link_coordinates(self) -> None:
        """An axis keeps its coordinate while that has its name. By name it gains only one that is new to it."""
        shapes = {path: SimpleNamespace(dims=one.kept_dims, shape=one.kept_shape) for path, one in self.arrays.items()}
        for path, array in self.arrays.items():
            by_name = dict(zip(array.kept_dims, coordinates_by_name(path, shapes), strict=True))
            links = []
            was = array.dims if array.dataset in self._named else self._stored_dims[array.dataset]
            for dim, old_dim, linked in zip(array.dims, was, array.coordinates or (), strict=True):
                found = by_name.get(dim, "")
                was_declined = found and self._were_indexes.get(self.arrays[found].dataset) == (old_dim,)
                if linked in shapes and shapes[linked].dims == (dim,) == (split_path(linked)[1],):
                    links.append(linked)
                else:
                    links.append("" if was_declined and array.dataset not in self._named else found)
            self.arrays[path] = replace(array, coordinates=tuple(links))

    def common_path(self, setting: str, path: str) -> str:
        """Return where to read an attribute that stands for the whole file. In ODIM, a more local one overrules it."""
        prefix = f"{self._group}/".lstrip("/")
        datasets = [array.dataset for name, array in self.arrays.items() if name.startswith(prefix)]
        paths = sorted({most_local(self.groups, dataset, path) for dataset in datasets} - {""})
        if len({str(self.find_attribute(local)) for local in paths}) > 1:
            cause = f"{path!r} does not hold for all of its datasets, as {listed(paths)} differ"
            raise self._refusal(setting, cause, "Give one of those paths")
        return paths[0] if paths else path

    def find_attribute(self, path: str) -> Any:
        """A bare name is looked for in the group that is taken, and then in those above it. None if it is absent."""
        for group in ancestors(join_path(self._group, "_")):
            if path in self.groups.get(group, ()):
                return self.groups[group][path]
        return (self._attrs_of(path) or {}).get(split_path(path)[1]) if "/" in path else None

    def _attrs_of(self, path: str) -> Attrs | None:
        owner = split_path(path.lstrip("/"))[0] if "/" in path else self._group
        return self.arrays[owner].attrs if owner in self.arrays else self.groups.get(owner)

    def attribute(self, setting: str, path: str) -> Any:
        if (value := self.find_attribute(path)) is not None:
            return value
        owner = split_path(path.lstrip("/"))[0]
        attrs = self._attrs_of(path)
        known = f"{repr(owner) if owner else 'it'} has {listed(attrs)}" if attrs else ""
        known = known if attrs is not None else f"from its root it has no {owner!r}"
        raise self._refusal(setting, f"it has no attribute {path!r}" + f" ({known})" * bool(known))
