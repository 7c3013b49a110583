"""Whether a file's labels, dimensions, types and units go with those of the other files."""

from collections import defaultdict
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

from virtualref.concat.align import Align
from virtualref.concat.attributes import meaning_of
from virtualref.concat.axes import common_label_type
from virtualref.concat.refusals import NEW_CATALOG, labelling, leave_out, mismatch, passing, separately, unchecked
from virtualref.concat.schema import Schema, Variable
from virtualref.concat.settings import Settings
from virtualref.errors import CombineError
from virtualref.model.cf import CommonType, DecodedType
from virtualref.model.dimensions import grid_mappings, in_scope
from virtualref.model.meaning import ENUM, differences, enum_members, is_same
from virtualref.model.stored import Attrs, join_path, split_path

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
            cause = f"{str(error).capitalize()}. {way_out}"
            raise mismatch(dim, url, f"has {_labels(own)}", other_url(), _labels(known), cause) from None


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


class _Shape(NamedTuple):
    along: tuple[str, ...]
    others: tuple[str, ...]  # its other dimensions, sorted
    type: DecodedType


class Structure:
    """The distinct shapes of each variable, and the length of each dimension, among the files accepted so far."""

    def __init__(self, align: Align) -> None:
        self._align, self._settings = align, align.settings
        self._schemas: set[Schema] = set()
        self._shapes: dict[str, dict[_Shape, tuple[Variable, Url]]] = defaultdict(dict)
        self._sizes: dict[tuple[str, str], tuple[int, Url]] = {}
        self._groups: dict[str, Url] = {}
        self._coordinates: dict[tuple[str, str], tuple[set[str], Url]] = {}  # of a group's or a variable's dimension
        self._meanings: dict[str, dict[str, _Meaning]] = defaultdict(dict)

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

    def check(self, schema: Schema, url: str) -> None:
        """Raise CombineError unless a file of this schema goes with all that were added."""
        if schema in self._schemas:
            return
        checked = self._checked(schema)
        for group in schema.groups:
            for _, other in self._shapes.get(group, {}).values():
                raise mismatch(group, url, "is a group", other(), "a variable", separately(leave_out(group)))
        for path in checked:
            if path in self._groups:
                raise mismatch(path, url, "is a variable", self._groups[path](), "a group", separately(leave_out(path)))
            shape = self._shape(schema, path)
            for known, (variable, other) in self._shapes.get(path, {}).items():
                if shape != known:
                    new, old = (shape, schema.variables[path], url), (known, variable, other())
                    _check_shape(path, new, old, self._way_out(schema, path))
        self._check_sizes(schema, checked, url)
        self._check_coordinates(schema, url)
        for path, meaning in self._meanings_in(schema, lambda: url):
            for seen in self._meanings[path].values():
                self._check_meaning(schema, path, meaning, seen)

    def _checked(self, schema: Schema) -> list[str]:
        """All variables, but for those that are simply taken from an earlier file."""
        return [
            path
            for path, along in self._align.along(schema).items()
            if along or not self._align.is_unchecked(schema, path) or all(s.along for s in self._shapes.get(path, ()))
        ]

    def _shape(self, schema: Schema, path: str) -> _Shape:
        variable, along = schema.variables[path], self._align.along(schema)[path]
        return _Shape(along, tuple(sorted(dim for dim in variable.value_dims if dim not in along)), variable.type)

    def _way_out(self, schema: Schema, path: str) -> str:
        """For a variable that means something else than in another file."""
        if path not in schema.variables:
            return _without_labels(self._settings, path, [path])
        is_static = not self._align.along(schema)[path] and self._align.may_go_unchecked(schema, path)
        dropping = leave_out(path) + " and the data unchecked" * (schema.variables[path].role != "data")
        return separately(*[f"{unchecked(path)} if they mean the same"] * is_static, dropping)

    def _check_sizes(self, schema: Schema, paths: list[str], url: str) -> None:
        sizes = dict(self._sizes)
        for path in paths:
            for dim, size in schema.variables[path].sizes.items():
                known, other = sizes.setdefault((split_path(path)[0], dim), (size, lambda: url))
                if size != known and dim not in self._settings.dims + self._settings.ragged:
                    way_out = f"Pass {passing('ragged', dim)} to pad the shorter files with missing values."
                    raise mismatch(path, url, f"has length {size} along {dim!r}", other(), str(known), way_out)
        # xarray has no dataset in which a single value is named like a dimension.
        for (group, dim), (_, user) in sizes.items():
            path = join_path(group, dim)
            shapes = {shape: other for shape, (_, other) in self._shapes.get(path, {}).items()}
            shapes |= {self._shape(schema, path): lambda: url} if path in paths else {}
            for shape, holder in shapes.items():
                if not shape.along and not shape.others:
                    way_out = separately(leave_out(path))
                    raise mismatch(path, holder(), "is a single value", user(), "a dimension", way_out)

    def _coordinates_in(self, schema: Schema) -> dict[tuple[str, str], set[str]]:
        found = defaultdict(set)
        for path in self._align.along(schema):
            for dim, coordinate in zip(schema.variables[path].dims, schema.variables[path].coordinates, strict=True):
                if coordinate and dim not in self._settings.dims:
                    found[split_path(path)[0], dim].add(coordinate)
                    found[path, dim].add(coordinate)
        return found

    def _check_coordinates(self, schema: Schema, url: str) -> None:
        """Files are flipped and compared by their coordinates, so it must be plain which one a dimension has."""
        for (path, dim), paths in self._coordinates_in(schema).items():
            known, other = self._coordinates.get((path, dim), (paths, str))
            if not paths & known:
                users = [user for user in self._align.along(schema) if path in (user, split_path(user)[0])]
                way_out = separately(leave_out(*(f"/{user}" for user in users if dim in schema.variables[user].dims)))
                found = f"has the coordinate {min(paths)!r} along {dim!r}"
                raise mismatch(path or "/", url, found, other(), repr(min(known)), way_out)
        for path in self._align.along(schema):
            for dim, other_path in self._align.reversed_namesakes(schema, path):
                if other_path not in in_scope(path, dim):
                    group = split_path(path)[0] or split_path(other_path)[0]
                    raise CombineError(
                        f"cannot combine {path!r} of {url}: {other_path!r} runs the other way than in the first file, "
                        f"and the file does not say whether that is the coordinate of its {dim!r}. Combine these "
                        f'files separately, or pass group="{group}" (--group) to take that group alone. {NEW_CATALOG}'
                    )

    def _meanings_in(self, schema: Schema, url: Url) -> Iterator[tuple[str, _Meaning]]:
        """Of the variables and the labels that have one."""
        template = self._align.template
        types = {path: (schema.variables[path].type, template.variables[path].attrs) for path in self._checked(schema)}
        labels = zip(self._settings.dims, schema.label_types, strict=True)
        types |= {dim: (decoded, template.labels[dim]) for dim, decoded in labels if decoded}
        meanings = {path: meaning_of(decoded, pinned) for path, (decoded, pinned) in types.items()}
        for path, own in meanings.items():
            own |= {ENUM: members} if (members := enum_members(types[path][0].stored)) else {}
            mapping = next((meanings[other] for other in grid_mappings(path, own) if other in meanings), {})
            if own:
                yield path, _Meaning(own, mapping, url)

    def _check_meaning(self, schema: Schema, path: str, new: _Meaning, old: _Meaning) -> None:
        names = list(differences(new.own, old.own))
        renamed = not is_same(new.own.get("grid_mapping"), old.own.get("grid_mapping"))
        names += ["grid_mapping"] if renamed and any(differences(new.projection, old.projection)) else []
        for name in names:
            found, expected = (_shown(meaning.own.get(name)) for meaning in (new, old))
            raise mismatch(path, new.url(), f"has {name} {found}", old.url(), expected, self._way_out(schema, path))


def _shown(value: Any) -> str:
    text = "unset" if value is None else repr(value) if isinstance(value, str) else str(value)
    return text if len(text) <= 200 else f"{text[:200]}..."


def _check_shape(path: str, new: tuple[_Shape, Variable, str], old: tuple[_Shape, Variable, str], way_out: str) -> None:
    (shape, variable, url), (known, known_variable, other) = new, old
    if shape.others != known.others:
        found, way_out = f"has dimensions {variable.value_dims}", separately(leave_out(path))
        raise mismatch(path, url, found, other, str(known_variable.value_dims), way_out)
    if shape.along != known.along:
        found, expected = (f"has dimensions {one.along + one.others}" for one in (shape, known))
        raise mismatch(path, url, found, other, expected, f"Pass {passing('expand', path)}.")
    try:
        CommonType.common([known.type, shape.type])
    except ValueError as error:
        cause = f"{str(error).capitalize()}. {way_out}"
        raise mismatch(path, url, f"holds {shape.type}", other, str(known.type), cause) from None
    for aspect in ("units", "calendar"):
        found, expected = getattr(shape.type, aspect), getattr(known.type, aspect)
        if found and expected and found != expected:
            raise mismatch(path, url, f"has {aspect} {found!r}", other, repr(expected), way_out)
