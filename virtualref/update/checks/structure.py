"""Whether a file's labels, dimensions, types and units go with those of the other files."""

from collections import defaultdict
from collections.abc import Callable, Iterator
from typing import NamedTuple

from virtualref.errors import CombineError
from virtualref.model.cf import CommonType, DecodedType
from virtualref.model.conventions import is_horizontal
from virtualref.model.dimensions import grid_mappings, in_scope, is_phony
from virtualref.model.quantity import QUANTITY_ATTRS
from virtualref.model.semantic_attrs import ENUM, UNDETECT, differences, enum_members, format_attr, is_same
from virtualref.model.stored import Attrs, join_path, split_path
from virtualref.model.units import is_same_unit
from virtualref.table.align import Align
from virtualref.table.attributes import meaning_of, quantity_of
from virtualref.table.axes import common_label_type
from virtualref.table.schema import Schema, VariableSchema
from virtualref.table.settings import Settings
from virtualref.update.checks.odim import raw_newcomer
from virtualref.update.checks.originals import hidden_differences, originals_by_path
from virtualref.update.rejections import (
    NEW_CATALOG,
    Difference,
    Fix,
    Mismatch,
    labelling,
    leave_out,
    passing,
    separately,
    setting_attrs,
    spelled,
    unchecked,
)

# The attributes by which CF says that a variable's values are positions along other dimensions, or counts of them.
_POSITIONS_ALONG = {"compress", "instance_dimension", "sample_dimension"}

Url = Callable[[], str]  # looking up an old file's URL reads a column, so it waits for an error


def check_label_types(settings: Settings, schema: Schema, url: str, other: Schema, other_url: Url) -> None:
    """Raise CombineError unless the labels of two files have a common type."""
    for axis, dim in enumerate(settings.dims):
        (own, path), (known, other_path) = (
            (one.label_types[axis], one.label_variables[axis]) for one in (schema, other)
        )
        try:
            common_label_type([known, own])
        except ValueError as error:
            bounds = [name for name, variable in schema.variables.items() if variable.bounds_of == path]
            way_out = _without_labels(settings, dim, [path, other_path, *bounds] if path and other_path else [])
            facts = (dim, url, f"has {_labels(own)}", other_url(), _labels(known))
            raise Mismatch.of(Difference(*facts, f"{str(error).capitalize()}. {way_out}")) from None


def _labels(decoded: DecodedType | None) -> str:
    return "no labels" if decoded is None else f"{decoded} in {decoded.units!r}" if decoded.units else str(decoded)


def _without_labels(settings: Settings, dim: str, paths: list[str]) -> str:
    """`paths` are the variables that gave the labels. They would clash under any label."""
    if len(settings.dims) > 1:  # by index, no two files would share a position
        return "Combine these files separately, or correct them."
    dropped = ",".join(dict.fromkeys(paths))
    both = f"both label= and drop_variables= (--label index --drop-variables {dropped})"
    by_order = both if paths else labelling(settings, dim, "index")
    return f"{separately(f'{by_order}, which keeps the order given and loses these labels')} {NEW_CATALOG}"


class _Meaning(NamedTuple):
    own: Attrs
    projection: Attrs  # of the grid mapping that it names
    url: Url


class _VariableStructure(NamedTuple):
    along: tuple[str, ...]
    others: tuple[str, ...]  # its other dimensions, sorted
    type: DecodedType


class Structure:
    """The distinct shapes of each variable, and the length of each dimension, among the files accepted so far."""

    def __init__(self, align: Align) -> None:
        self._align = align
        self._settings = align.settings
        self._schemas: set[Schema] = set()
        self._shapes: dict[str, dict[_VariableStructure, tuple[VariableSchema, Url]]] = defaultdict(dict)
        self._sizes: dict[tuple[str, str], tuple[int, Url]] = {}
        self._groups: dict[str, Url] = {}
        self._coordinates: dict[tuple[str, str], tuple[set[str], Url]] = {}  # of a group's or a variable's dimension
        self._meanings: dict[str, dict[str, _Meaning]] = defaultdict(dict)
        self._originals: dict[str, dict[str, Url]] = defaultdict(dict)

    def add(self, schema: Schema, url: Url) -> None:
        if schema in self._schemas:
            return
        self._schemas.add(schema)
        for path in self._checked(schema):
            variable = schema.variables[path]
            self._shapes[path].setdefault(self._shape(schema, path), (variable, url))
            for dim, size in variable.sizes.items():
                key = (split_path(path)[0], dim)
                if self._sizes.setdefault(key, (size, url))[0] != size and not self._align.is_unchecked(schema, path):
                    self._sizes[key] = (size, url)
        self._groups = dict.fromkeys(schema.groups, url) | self._groups
        for key, paths in self._coordinates_in(schema).items():
            self._coordinates.setdefault(key, (paths, url))
        for path, meaning in self._meanings_in(schema, url):
            self._meanings[path].setdefault(repr(meaning[:2]), meaning)
        for path, originals in self._originals_in(schema).items():
            self._originals[path].setdefault(originals, url)

    def differences(self, schema: Schema, url: str) -> tuple[list[Difference], set[str]]:
        """How a file of this schema differs from those that were added; and the variables that defy a comparison."""
        if schema in self._schemas:
            return [], set()
        checked = self._checked(schema)
        shapes = list(self._in_shapes(schema, checked, url))
        found = [*shapes, *self._in_sizes(schema, checked, url), *self._in_coordinates(schema, url)]
        for path, meaning in self._meanings_in(schema, lambda: url):
            if repr(meaning[:2]) in self._meanings[path]:
                continue
            found += [
                one for seen in self._meanings[path].values() for one in self._in_meaning(schema, path, meaning, seen)
            ][:1]
        found += self._in_originals(schema, url)
        return found, {one.name for one in shapes}

    def _originals_in(self, schema: Schema) -> dict[str, str]:
        originals = originals_by_path(schema)
        compared = {*self._checked(schema), *schema.label_variables} if originals else set()
        return {path: text for path, text in originals.items() if path in compared}

    def _in_originals(self, schema: Schema, url: str) -> Iterator[Difference]:
        for path, originals in self._originals_in(schema).items():
            if self._groups and not self._shapes.get(path):
                yield from raw_newcomer(path, url, originals, next(iter(self._groups.values()))(), self._settings)
            for known, other in self._originals[path].items():
                if difference := next(hidden_differences(schema, path, url, known, other(), self._settings), None):
                    yield difference
                    break

    def _in_shapes(self, schema: Schema, paths: list[str], url: str) -> Iterator[Difference]:
        for group in schema.groups:
            for _, other in list(self._shapes.get(group, {}).values())[:1]:
                yield _dropping(group, url, "is a group", other(), "a variable")
        for path in paths:
            if path in self._groups:
                yield _dropping(path, url, "is a variable", self._groups[path](), "a group")
            shape = self._shape(schema, path)
            for known, (variable, other) in self._shapes.get(path, {}).items():
                if shape != known:
                    in_dims = self._in_dims(schema, path, url, known, variable, other())
                    if found := [*filter(None, [in_dims, self._in_type(schema, path, url, known.type, other())])]:
                        yield from found
                        break

    def _in_dims(
        self, schema: Schema, path: str, url: str, known: _VariableStructure, old: VariableSchema, other: str
    ) -> Difference | None:
        shape = self._shape(schema, path)
        new = schema.variables[path]
        if shape.others != known.others:
            found = _dropping(path, url, f"has dimensions {new.value_dims}", other, str(old.value_dims))
            if fix := _matching_dims(schema, path, old, self._settings.dims):
                if any(one.coordinate(dim) for dim in fix.get("isel", ()) for one in (new, old)):
                    way_out = separately(f"{spelled(fix)}, which loses that coordinate", leave_out(path))
                    return found._replace(way_out=way_out, last_resort=fix)
                verb = "takes its only position" if "isel" in fix else "gives them the same names"
                return found._replace(way_out=f"Pass {spelled(fix)}, which {verb}. Or pass {leave_out(path)}.", fix=fix)
            return _other_grid(*found[:5], "The grids differ.") if self._is_a_place(schema, path) else found
        if shape.along != known.along:
            own, expected = (f"has dimensions {one.along + one.others}" for one in (shape, known))
            return Difference(path, url, own, other, expected, f"Pass {passing('expand', path)}.", {"expand": [path]})
        return None

    def _in_type(self, schema: Schema, path: str, url: str, known: DecodedType, other: str) -> Difference | None:
        new = schema.variables[path].type
        try:
            CommonType.common([known, new])
        except ValueError as error:
            found = self._meaning_else(schema, path, url, f"holds {new}", other, str(known))
            return found._replace(way_out=f"{str(error).capitalize()}. {found.way_out}")
        for aspect in ("calendar", "units"):
            own = getattr(new, aspect)
            expected = getattr(known, aspect)
            is_respelled = aspect == "units" and own and expected and is_same_unit(own, expected)
            if own and expected and own != expected and not is_respelled:
                return self._meaning_else(schema, path, url, f"has {aspect} {own!r}", other, repr(expected))
        return None

    def _checked(self, schema: Schema) -> list[str]:
        """All variables, but for those that are simply taken from an earlier file."""
        return [
            path
            for path, along in self._align.along(schema).items()
            if along or not self._align.is_unchecked(schema, path) or all(s.along for s in self._shapes.get(path, ()))
        ]

    def _shape(self, schema: Schema, path: str) -> _VariableStructure:
        variable = schema.variables[path]
        along = self._align.along(schema)[path]
        return _VariableStructure(
            along, tuple(sorted(dim for dim in variable.value_dims if dim not in along)), variable.type
        )

    def _meaning_else(self, schema: Schema, path: str, url: str, found: str, other: str, expected: str) -> Difference:
        """For a variable that means something else than in another file."""
        if path not in schema.variables:
            return Difference(path, url, found, other, expected, _without_labels(self._settings, path, [path]))
        is_static = not self._align.along(schema)[path] and self._align.may_go_unchecked(schema, path)
        taking = [f"{unchecked(path)} if they mean the same"] if is_static else []
        if schema.variables[path].role == "mapping":
            cause = "The files are in different projections, or lie differently in one."
            return _other_grid(path, url, found, other, expected, cause)
        if self._is_a_place(schema, path):
            difference = _other_grid(path, url, found, other, expected, "The grids differ.")
            return difference._replace(way_out=separately(*taking)) if taking else difference
        dropping = leave_out(path) + " and the data unchecked" * (schema.variables[path].role != "data")
        return _dropping(path, url, found, other, expected)._replace(way_out=separately(*taking, dropping))

    def _is_a_place(self, schema: Schema, path: str) -> bool:
        """Tell whether a variable says where on a map the values lie."""
        variable = schema.variables[path]
        is_a_coordinate = variable.role != "data" and bool(variable.value_dims)
        return is_a_coordinate and is_horizontal(path, self._align.template.variables[path].attrs)

    def _in_sizes(self, schema: Schema, paths: list[str], url: str) -> Iterator[Difference]:
        sizes = dict(self._sizes)
        passed_over = {*self._settings.dims, *self._settings.ragged}
        for path in paths:
            for dim, size in schema.variables[path].sizes.items():
                known, other = sizes.setdefault((split_path(path)[0], dim), (size, lambda: url))
                if size != known and dim not in passed_over:
                    passed_over.add(dim)
                    way_out = f"Pass {passing('ragged', dim)} to pad the shorter files with missing values."
                    facts = (path, url, f"has length {size} along {dim!r}", other(), str(known))
                    yield Difference(*facts, way_out, {"ragged": [dim]})
        # xarray has no dataset in which a single value is named like a dimension.
        for (group, dim), (_, user) in sizes.items():
            path = join_path(group, dim)
            shapes = {shape: other for shape, (_, other) in self._shapes.get(path, {}).items()}
            shapes |= {self._shape(schema, path): lambda: url} if path in paths else {}
            for holder in [holder for shape, holder in shapes.items() if not shape.along and not shape.others][:1]:
                kinds = ["a single value", "a dimension"][:: 1 if holder() == url else -1]
                yield _dropping(path, url, f"is {kinds[0]}", user() if holder() == url else holder(), kinds[1])

    def _coordinates_in(self, schema: Schema) -> dict[tuple[str, str], set[str]]:
        found = defaultdict(set)
        for path in self._align.along(schema):
            for dim, coordinate in zip(schema.variables[path].dims, schema.variables[path].coordinates, strict=True):
                if coordinate and dim not in self._settings.dims:
                    found[split_path(path)[0], dim].add(coordinate)
                    found[path, dim].add(coordinate)
        return found

    def _in_coordinates(self, schema: Schema, url: str) -> Iterator[Difference]:
        """Files are flipped and compared by their coordinates, so it must be plain which one a dimension has."""
        for (path, dim), paths in self._coordinates_in(schema).items():
            known, other = self._coordinates.get((path, dim), (paths, str))
            if not paths & known:
                users = [user for user in self._align.along(schema) if path in (user, split_path(user)[0])]
                users = [f"/{user}" for user in users if dim in schema.variables[user].dims]
                found = f"has the coordinate {min(paths)!r} along {dim!r}"
                facts = (path or "/", url, found, other(), repr(min(known)))
                yield Difference(*facts, separately(leave_out(*users)), last_resort={"drop_variables": users})
                return
        for path in self._align.along(schema):
            self._check_positions_hold(schema, path, url)
            for dim, other_path in self._align.reversed_namesakes(schema, path):
                if other_path not in in_scope(path, dim):
                    group = split_path(path)[0] or split_path(other_path)[0]
                    raise CombineError(
                        f"cannot combine {path!r} of {url}: {other_path!r} runs the other way than in the first file, "
                        f"and the file does not say whether that is the coordinate of its {dim!r}. Combine these "
                        f'files separately, or pass group="{group}" (--group) to take that group alone. {NEW_CATALOG}'
                    )

    def _check_positions_hold(self, schema: Schema, path: str, url: str) -> None:
        """Refuse a variable whose values are positions along a dimension that would be shown reversed."""
        attrs = self._align.template.variables[path].attrs
        for name in attrs.keys() & _POSITIONS_ALONG:
            for dim in str(attrs[name]).split():
                coordinate = next((other for other in in_scope(path, dim) if other in schema.directions), "")
                if self._align.runs_backwards(schema, coordinate):
                    raise CombineError(
                        f"cannot combine {path!r} of {url}: by its attribute {name!r} it counts positions along "
                        f"{dim!r}, which runs the other way than in the first file. Combine these files separately."
                    )

    def _meanings_in(self, schema: Schema, url: Url) -> Iterator[tuple[str, _Meaning]]:
        """Of the variables and the labels that have one."""
        template = self._align.template
        types = {path: (schema.variables[path].type, template.variables[path].attrs) for path in self._checked(schema)}
        labels = zip(self._settings.dims, schema.label_types, strict=True)
        types |= {dim: (decoded, template.labels[dim]) for dim, decoded in labels if decoded}
        meanings = {path: meaning_of(decoded, pinned) for path, (decoded, pinned) in types.items()}
        for path, own in meanings.items():
            own |= quantity_of(*types[path])
            own |= {ENUM: members} if (members := enum_members(types[path][0].stored)) else {}
            mapping = next((meanings[other] for other in grid_mappings(path, own) if other in meanings), {})
            if own:
                yield path, _Meaning(own, mapping, url)

    def _in_meaning(self, schema: Schema, path: str, new: _Meaning, old: _Meaning) -> Iterator[Difference]:
        names = list(differences(new.own, old.own))
        renamed = not is_same(new.own.get("grid_mapping"), old.own.get("grid_mapping"))
        names += ["grid_mapping"] if renamed and any(differences(new.projection, old.projection)) else []
        for name in names:
            found, expected = (format_attr(meaning.own.get(name), 200) for meaning in (new, old))
            difference = self._meaning_else(schema, path, new.url(), f"has {name} {found}", old.url(), expected)
            if name in QUANTITY_ATTRS:
                difference = self._with_removal(difference, schema, name)
            elif name == UNDETECT:
                removal = setting_attrs(schema, path, {name: None})
                way_out = f"Give `virtualref configure` {removal} with the rest of those settings, to take either."
                difference = difference._replace(way_out=way_out)
            yield difference

    def _with_removal(self, difference: Difference, schema: Schema, name: str) -> Difference:
        """Add the remedy of showing no such attribute. To set one file's would hide any later change."""
        path = difference.name
        if path not in schema.variables:  # a combine dimension
            path = schema.label_variables[self._settings.dims.index(path)] or path
        removal = setting_attrs(schema, path, {name: None})
        way_out = f"If they mean the same, pass {removal} to show no {name}. Otherwise: {difference.way_out}"
        return difference._replace(way_out=way_out)


def _dropping(path: str, *facts: str) -> Difference:
    """For a variable that no setting can keep."""
    url, found, other, expected = facts
    return Difference(path, url, found, other, expected, separately(leave_out(path)), {}, {"drop_variables": [path]})


def _other_grid(path: str, url: str, found: str, other: str, expected: str, cause: str) -> Difference:
    """Describe a variable that cannot be left out, since the values of two places would then lie at one."""
    return Difference(path, url, found, other, expected, f"{cause} Combine these files separately.", is_grid=True)


def _matching_dims(schema: Schema, path: str, old: VariableSchema, combined: tuple[str, ...]) -> Fix:
    """The setting under which a variable has the dimensions that it has in another file, if one loses nothing."""
    new = schema.variables[path]
    own, known = (
        {dim: size for dim, size in one.sizes.items() if dim not in (*other.dims, *combined)}
        for one, other in ((new, old), (old, new))
    )
    if not (own and known):
        return {"isel": dict.fromkeys(own | known, 0)} if set((own | known).values()) == {1} else {}
    if sorted(own.values()) != sorted(known.values()):
        return {}
    names = dict(zip(sorted(own, key=own.__getitem__), sorted(known, key=known.__getitem__), strict=True))
    if any(map(is_phony, (*own, *known))):
        named = old if any(map(is_phony, own)) else new
        return {"dim_names": {path: list(named.dims)}} if new.shape == old.shape and not named.fixed else {}
    in_use = {dim for variable in schema.variables.values() for dim in variable.dims}
    return {} if in_use & known.keys() else {"rename": names}
