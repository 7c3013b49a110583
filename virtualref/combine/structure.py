"""Whether a file's labels, dimensions, types and units go with those of the other files."""

from collections import defaultdict
from collections.abc import Callable
from typing import NamedTuple

from virtualref.combine.form import Form, Variable
from virtualref.combine.placement import common_kind
from virtualref.combine.shaping import Shaping
from virtualref.errors import CombineError
from virtualref.model.cf import Target, ValueType
from virtualref.model.stored import split_path

Url = Callable[[], str]  # looking up an old file's URL reads a column, so it waits for an error


def mismatch(name: str, url: str, found: str, other: str, expected: str, way_out: str) -> CombineError:
    return CombineError(f"cannot combine {name!r}: it {found} in {url} but {expected} in {other}. {way_out}")


class LabelKinds:
    """The kinds of label seen so far."""

    def __init__(self, dims: tuple[str, ...]) -> None:
        self._dims = dims
        self._seen: list[dict[ValueType | None, Url]] = [{} for _ in dims]

    def add(self, form: Form, url: Url) -> None:
        for seen, kind in zip(self._seen, form.label_kinds, strict=True):
            seen.setdefault(kind, url)

    def check(self, form: Form, url: str) -> None:
        for dim, seen, kind in zip(self._dims, self._seen, form.label_kinds, strict=True):
            for other, other_url in seen.items() if kind not in seen else ():
                try:
                    common_kind([other, kind])
                except ValueError as error:
                    way_out = f'{str(error).capitalize()}. Combine these files separately, or with label="index".'
                    raise mismatch(dim, url, f"has {_labels(kind)}", other_url(), _labels(other), way_out) from None


def _labels(kind: ValueType | None) -> str:
    return "no labels" if kind is None else f"{kind} in {kind.units!r}" if kind.units else str(kind)


class _Shape(NamedTuple):
    along: tuple[str, ...]
    others: tuple[str, ...]  # its other dimensions, sorted
    kind: ValueType


class Structure:
    """The distinct shapes of each variable, and the length of each dimension, among the files accepted so far."""

    def __init__(self, shaping: Shaping) -> None:
        self._shaping, self._settings = shaping, shaping.settings
        self._forms: set[Form] = set()
        self._shapes: dict[str, dict[_Shape, tuple[Variable, Url]]] = defaultdict(dict)
        self._sizes: dict[tuple[str, str], tuple[int, Url]] = {}
        self._groups: dict[str, Url] = {}

    def add(self, form: Form, url: Url) -> None:
        if form in self._forms:
            return
        self._forms.add(form)
        for path in self._checked(form):
            variable = form.variables[path]
            self._shapes[path].setdefault(self._shape(form, path), (variable, url))
            for dim, size in variable.sizes.items():
                self._sizes.setdefault((split_path(path)[0], dim), (size, url))
        self._groups = dict.fromkeys(form.groups, url) | self._groups

    def check(self, form: Form, url: str) -> None:
        """Raise CombineError unless a file of this form goes with all that were added."""
        if form in self._forms:
            return
        for group in form.groups:
            for _, other in self._shapes.get(group, {}).values():
                raise mismatch(group, url, "is a group", other(), "a variable", _drop(group))
        for path in self._checked(form):
            if path in self._groups:
                raise mismatch(path, url, "is a variable", self._groups[path](), "a group", _drop(path))
            shape = self._shape(form, path)
            for known, (variable, other) in self._shapes.get(path, {}).items():
                if shape != known:
                    _check_shape(path, (shape, form.variables[path], url), (known, variable, other()))
        for path in self._checked(form):
            self._check_sizes(path, form.variables[path], url)

    def _checked(self, form: Form) -> list[str]:
        """All variables, but for those that are simply taken from an earlier file."""
        along = self._shaping.along(form)
        return [
            path
            for path in along
            if along[path] or not (self._shaping.is_unchecked(form, path) and self._is_static(path))
        ]

    def _is_static(self, path: str) -> bool:
        return any(not shape.along for shape in self._shapes.get(path, ()))

    def _shape(self, form: Form, path: str) -> _Shape:
        variable, along = form.variables[path], self._shaping.along(form)[path]
        return _Shape(along, tuple(sorted(dim for dim in variable.value_dims if dim not in along)), variable.kind)

    def _check_sizes(self, path: str, variable: Variable, url: str) -> None:
        for dim, size in variable.sizes.items():
            known, other = self._sizes.get((split_path(path)[0], dim), (size, str))
            if size != known and dim not in self._settings.dims + self._settings.ragged:
                way_out = f"Pass ragged=[{dim!r}] (--ragged {dim}) to pad the shorter files with missing values."
                raise mismatch(path, url, f"has length {size} along {dim!r}", other(), str(known), way_out)


def _drop(path: str) -> str:
    return f"Pass drop_variables=[{path!r}] (--drop-variables {path}), or combine these files separately."


def _check_shape(path: str, new: tuple[_Shape, Variable, str], old: tuple[_Shape, Variable, str]) -> None:
    (shape, variable, url), (known, known_variable, other) = new, old
    if shape.others != known.others:
        raise mismatch(
            path, url, f"has dimensions {variable.value_dims}", other, str(known_variable.value_dims), _drop(path)
        )
    if shape.along != known.along:
        found, expected = (f"has dimensions {one.along + one.others}" for one in (shape, known))
        raise mismatch(path, url, found, other, expected, f"Pass expand=[{path!r}] (--expand {path}).")
    way_out = _drop(path) if shape.along else f"If they mean the same, pass identical=[{path!r}]. {_drop(path)}"
    try:
        Target.common([known.kind, shape.kind])
    except ValueError as error:
        raise mismatch(
            path, url, f"holds {shape.kind}", other, str(known.kind), f"{str(error).capitalize()}. {way_out}"
        ) from None
    for aspect in ("units", "calendar"):
        found, expected = getattr(shape.kind, aspect), getattr(known.kind, aspect)
        if found and expected and found != expected:
            raise mismatch(path, url, f"has {aspect} {found!r}", other, repr(expected), way_out)
