"""How files are combined. A catalog remembers its settings."""

import pickle
import re
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, Literal, TypedDict

import cloudpickle

from virtualref.errors import CombineError, UsageError, check_choice
from virtualref.formats.format import ScanOptions
from virtualref.model.source import Scope

Label = str | Callable[[str], Any] | None
Names = str | Iterable[str] | None
OnConflict = Literal["error", "skip", "replace"]
LISTS = ("expand", "identical", "ragged", "drop_variables")
_LABEL_FORMS = '"var:NAME", "attr:NAME", "attr:NAME:FORMAT", "name:PATTERN", "regex:PATTERN", "index" or a function'


class LabelRule(str):
    """Where the labels along one dimension come from, as the user spells it. A function is spelled "function".

    >>> rule = LabelRule("attr:run:%Y%m%d")
    >>> rule.kind, rule.argument
    ('attr', 'run:%Y%m%d')
    """

    def __init__(self, text: object) -> None:
        self.kind, _, self.argument = self.partition(":")
        if self not in ("index", "function") and not (self.kind in ("var", "attr", "name", "regex") and self.argument):
            raise UsageError(f"label={text!r} is none of {_LABEL_FORMS}")
        try:
            if self.kind == "regex" and re.compile(self.argument).groups != 1:
                raise UsageError(f"label={text!r} must have exactly one group in parentheses, around the label")
        except re.error as error:
            raise UsageError(f"label={text!r} is not a valid regular expression: {error}") from error
        if self.kind == "name" and not re.search("%[Yy]", self.argument):
            raise UsageError(
                f'label={text!r} has no year, such as %Y. For a label that is not a date, use "regex:...".'
            )

    @classmethod
    def of(cls, label: Label) -> "LabelRule | None":
        return None if label is None else cls("function" if callable(label) else label)


class CombineOptions(TypedDict, total=False):
    """The settings that one call passes. None leaves one as it is."""

    dim: str | Sequence[str] | None
    label: Label | Mapping[str, Label]
    expand: Names
    identical: Names
    ragged: Names
    drop_variables: Names
    group: str | None
    on_unsupported: Literal["raise", "skip"] | None


def parse_names(names: Names) -> tuple[str, ...]:
    return (names,) if isinstance(names, str) else tuple(dict.fromkeys(names or ()))


def parse_group(group: str | None) -> str:
    return "/".join(filter(None, (group or "").split("/")))


@dataclass(frozen=True)
class Settings(Mapping[str, Any]):
    """The settings, by attribute or, as the keywords that would give them, by key."""

    dims: tuple[str, ...] = ("release",)
    rules: tuple[LabelRule | None, ...] = (None,)  # for each dimension; None is the default
    expand: tuple[str, ...] = ()
    identical: tuple[str, ...] = ()
    ragged: tuple[str, ...] = ()
    drop_variables: tuple[str, ...] = ()
    group: str | None = None
    on_unsupported: Literal["raise", "skip"] = "raise"
    functions: Mapping[str, Callable[[str], Any]] = field(default_factory=dict, compare=False, repr=False)

    def __getstate__(self) -> dict[str, Any]:
        """pickle itself cannot save a lambda."""
        return {**vars(self), "functions": cloudpickle.dumps(self.functions) if self.functions else b""}

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state, functions=pickle.loads(state["functions"]) if state["functions"] else {})

    @classmethod
    def first(cls, given: Mapping[str, Any]) -> "Settings":
        dims = parse_names(given.get("dim") or "release")
        rules = _parse_labels(given.get("label"), dims)
        group = parse_group(given.get("group")) or None
        return cls(dims, tuple(LabelRule.of(rules.get(dim)) for dim in dims), group=group).updated(given)

    def updated(self, given: Mapping[str, Any]) -> "Settings":
        """With what a later call adds. Raises CombineError if it contradicts what is fixed."""
        if unknown := set(given) - set(CombineOptions.__annotations__):
            raise TypeError(f"unexpected keyword argument {min(unknown)!r}")
        if given.get("dim") is not None:
            self._check_fixed("dim", parse_names(given["dim"]) == self.dims, given["dim"])
        if given.get("group") is not None:
            self._check_fixed("group", parse_group(given["group"]) == (self.group or ""), given["group"])
        rules = _parse_labels(given.get("label"), self.dims)
        for dim, rule in rules.items():
            self._check_fixed("label", LabelRule.of(rule) == self.rules[self.dims.index(dim)], LabelRule.of(rule))
        on_unsupported = given.get("on_unsupported") or self.on_unsupported
        check_choice("on_unsupported", on_unsupported, ("raise", "skip"))
        lists: dict[str, Any] = {name: parse_names([*self[name], *parse_names(given.get(name))]) for name in LISTS}
        for name, names in lists.items():
            # Under label="index", the files' own coordinate is a variable like any other, and can be dropped.
            needed = {dim for dim, rule in zip(self.dims, self.rules, strict=True) if rule != "index"}
            if clash := set(names) & (needed if name == "drop_variables" else set(self.dims)):
                raise UsageError(f"{name} cannot name {min(clash)!r}, which files are combined along")
        functions = {**self.functions, **{dim: rule for dim, rule in rules.items() if callable(rule)}}
        return replace(self, on_unsupported=on_unsupported, functions=functions, **lists)

    def _check_fixed(self, name: str, same: bool, value: object) -> None:
        if not same:
            raise CombineError(
                f"{name}={value!r} differs from {name}={self[name]!r}, which the first call fixed. "
                f"Leave {name} out, or start a new catalog."
            )

    @property
    def dim(self) -> str | list[str]:
        return self.dims[0] if len(self.dims) == 1 else list(self.dims)

    @property
    def label(self) -> str | dict[str, str | None] | None:
        texts = [None if rule is None else str(rule) for rule in self.rules]
        return texts[0] if len(texts) == 1 else dict(zip(self.dims, texts, strict=True))

    @property
    def scan_options(self) -> ScanOptions:
        return ScanOptions(Scope(self.group or "", self.drop_variables), self.on_unsupported)

    def __getitem__(self, name: str) -> Any:
        if name not in CombineOptions.__annotations__:
            raise KeyError(name)
        return list(getattr(self, name)) if name in LISTS else getattr(self, name)

    def __iter__(self) -> Any:
        return iter(CombineOptions.__annotations__)

    def __len__(self) -> int:
        return len(CombineOptions.__annotations__)


def _parse_labels(label: Label | Mapping[str, Label], dims: tuple[str, ...]) -> dict[str, Label]:
    if label is None:
        return {}
    if not isinstance(label, Mapping):
        if len(dims) > 1:
            raise UsageError(
                f"with several dims, label must say which is meant: {{{dims[0]!r}: ...}} (--label {dims[0]}=...)"
            )
        return {dims[0]: label}
    if unknown := set(label) - set(dims):
        raise UsageError(f"label names {min(unknown)!r}, which is not in dim={list(dims)}")
    return {dim: rule for dim, rule in label.items() if rule is not None}
