"""How files are combined. A catalog remembers its settings."""

import math
import pickle
import re
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from numbers import Real
from typing import Any, Literal, TypedDict

import cloudpickle

from virtualref.errors import CombineError, UsageError, check_choice
from virtualref.formats.format import ScanOptions
from virtualref.formats.preparation import STEPS, VALID_TIME, Preparation
from virtualref.model.source import Scope
from virtualref.model.values import attrs_from_json, attrs_to_json
from virtualref.table.prefer import check_rule

Label = str | Callable[[str], Any] | None
Names = str | Iterable[str] | None
OnConflict = Literal["error", "skip", "replace"]
LISTS = ("expand", "identical", "ragged", "drop_variables")
FIXED = ("dim", "label", "group")
_KINDS = ("var", "attr", "since", "name", "regex")
_UNITS = ("number", "minutes", "hours", "days")  # each is a "regex" whose match is a number, or counts that unit
_LABEL_FORMS = (
    '"var:NAME[:FORMAT]", "attr:PATH[:FORMAT]", "since:NAME", "name:PATTERN", "regex:PATTERN", "number:PATTERN", '
    '"minutes:PATTERN", "hours:PATTERN", "days:PATTERN" and "index"'
)


class LabelRule(str):
    """Where the labels along one dimension come from, as the user spells it. A function is spelled "function".

    >>> rule = LabelRule("attr:run:%Y%m%d")
    >>> rule.kind, rule.argument
    ('attr', 'run:%Y%m%d')
    """

    def __init__(self, text: object) -> None:
        prefix, _, self.argument = self.partition(":")
        self.unit = prefix if prefix in _UNITS else ""
        self.kind = "regex" if self.unit else prefix
        if self not in ("index", "function") and not (self.kind in _KINDS and self.argument):
            raise UsageError(f"label={text!r} is no function, and none of {_LABEL_FORMS}")
        try:
            if self.kind == "regex" and re.compile(self.argument).groups != 1:
                raise UsageError(f"label={text!r} must have exactly one group in parentheses, around the label")
        except re.error as error:
            raise UsageError(f"label={text!r} is not a valid regular expression: {error}") from error
        if self.kind == "name" and not re.search("%[Yy]", self.argument):
            raise UsageError(
                f'label={text!r} has no year, such as %Y. For a label that is not a date, use "regex:...".'
            )

    @property
    def names(self) -> list[str]:
        """Of the variable or the attributes that it reads, unless one has a colon or a plus in its own name."""
        name = self.argument.partition(":")[0]
        return name.split("+") if self.kind == "attr" else [name] if self.kind in ("var", "since") else []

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
    dim_names: Mapping[str, Sequence[str]] | None
    rename: Mapping[str, str] | None
    isel: Mapping[str, int] | None
    set_attrs: Mapping[str, Mapping[str, Any]] | None
    promote: Mapping[str, str] | None
    tolerance: float | None
    prefer: Names


def parse_names(names: Names) -> tuple[str, ...]:
    return (names,) if isinstance(names, str) else tuple(dict.fromkeys(names or ()))


def parse_group(group: str | None) -> str:
    return "/".join(filter(None, (group or "").split("/")))


@dataclass(frozen=True)
class Settings(Mapping[str, Any]):
    """The settings, by attribute or, as the keywords that would give them, by key.

    `tolerance`, `prefer` and those that prepare files are listed only where they are set.
    """

    dims: tuple[str, ...] = ("release",)
    rules: tuple[LabelRule | None, ...] = (None,)  # for each dimension; None is the default
    expand: tuple[str, ...] = ()
    identical: tuple[str, ...] = ()
    ragged: tuple[str, ...] = ()
    drop_variables: tuple[str, ...] = ()
    group: str | None = None
    on_unsupported: Literal["raise", "skip"] = "raise"
    tolerance: float = 0
    prefer: tuple[str, ...] = ()  # the rules, in the order in which they are tried
    steps: Preparation = field(default_factory=Preparation)  # `dim_names`, `rename`, `isel`, `set_attrs` and `promote`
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

    @classmethod
    def from_json(cls, document: Mapping[str, Any]) -> "Settings":
        attrs = {name: attrs_from_json(one) for name, one in document.get("set_attrs", {}).items()}
        return cls.first({**document, "set_attrs": attrs})

    def to_json(self) -> dict[str, Any]:
        attrs = {name: attrs_to_json(one) for name, one in self.set_attrs.items()}
        return {**self, "set_attrs": attrs} if attrs else dict(self)

    def updated(self, given: Mapping[str, Any]) -> "Settings":
        """With what a later call adds. Raises CombineError if it contradicts what is set."""
        added = Preparation.of(given)
        known = dict(self.steps.entries())
        for key, value in added.entries():
            if known.get(key, value) != value:
                raise CombineError(
                    f"{key[0]} gives {':'.join(key[1:])!r} another value than it has in {key[0]}={self[key[0]]}, and "
                    "an append only adds to the settings. Leave it out, or change it with `virtualref configure`."
                )
        merged = {step: self[step] | getattr(added, step) for step in STEPS}
        merged["set_attrs"] |= {name: own | added.set_attrs.get(name, {}) for name, own in self.set_attrs.items()}
        merged |= {name: [*self[name], *parse_names(given.get(name))] for name in LISTS}
        merged["tolerance"] = max(self.tolerance, _parse_tolerance(given.get("tolerance")))
        merged["prefer"] = self._extended_rules(parse_names(given.get("prefer")))
        return self.replaced({**given, **merged, "on_unsupported": given.get("on_unsupported") or self.on_unsupported})

    def _extended_rules(self, given: tuple[str, ...]) -> tuple[str, ...]:
        """Return the rules of `prefer` after an append. Their order matters, so it may only add to their end."""
        if any(stored != rule for stored, rule in zip(self.prefer, given, strict=False)):
            raise CombineError(
                f"prefer={list(given)} does not begin like the stored prefer={list(self.prefer)}, and an append only "
                "adds to the settings. Leave it out, or change it with `virtualref configure`."
            )
        return max(self.prefer, given, key=len)

    def replaced(self, given: Mapping[str, Any]) -> "Settings":
        """With each that is given in place of ours; None unsets one. Raises CombineError for one that is fixed."""
        if unknown := set(given) - set(CombineOptions.__annotations__):
            raise TypeError(f"unexpected keyword argument {min(unknown)!r}")
        if given.get("dim") is not None:
            self._check_fixed("dim", parse_names(given["dim"]) == self.dims, given["dim"])
        if given.get("group") is not None:
            self._check_fixed("group", parse_group(given["group"]) == (self.group or ""), given["group"])
        rules = _parse_labels(given.get("label"), self.dims)
        for dim, rule in rules.items():
            self._check_fixed("label", LabelRule.of(rule) == self.rules[self.dims.index(dim)], LabelRule.of(rule))
        given = {**self, **given}
        on_unsupported: Any = given["on_unsupported"] or "raise"
        check_choice("on_unsupported", on_unsupported, ("raise", "skip"))
        changes: dict[str, Any] = {name: parse_names(given[name]) for name in LISTS}
        for name, names in changes.items():
            # Under label="index", the files' own coordinate is a variable like any other, and can be dropped.
            needed = {dim for dim, rule in zip(self.dims, self.rules, strict=True) if rule != "index"}
            if clash := set(names) & (needed if name == "drop_variables" else set(self.dims)):
                raise UsageError(f"{name} cannot name {min(clash)!r}, which files are combined along")
        changes |= {"tolerance": _parse_tolerance(given.get("tolerance")), "steps": Preparation.of(given)}
        changes["prefer"] = parse_names(given.get("prefer"))
        for preference in changes["prefer"]:
            check_rule(preference)
        changes["functions"] = {**self.functions, **{dim: rule for dim, rule in rules.items() if callable(rule)}}
        settings = replace(self, on_unsupported=on_unsupported, **changes)
        settings._check_dims()
        settings._check_attrs_follow(self)
        return settings

    def _check_attrs_follow(self, before: "Settings") -> None:
        """A stored `set_attrs` that a new `rename` left behind would silently stop decoding its variable."""
        for old, new in self.rename.items():
            is_lost = old not in (*before.rename, *self.rename.values()) and new not in self.set_attrs
            if is_lost and old in before.set_attrs and old in self.set_attrs:
                raise CombineError(
                    f"rename takes {old!r} away, which set_attrs names. That uses the new names, so give it for "
                    f"{new!r} in the same call: set_attrs={ {new: self.set_attrs[old]} } (--set-attrs)."
                )

    def _check_dims(self) -> None:
        for dim in self.dims:
            if (new := self.rename.get(dim, dim)) != dim and dim not in self.rename.values():
                raise UsageError(
                    f"rename cannot take {dim!r} away, which files are combined along. The other settings use the "
                    f"new names, so a new catalog would have dim={new!r}."
                )
        for dim, rule in zip(self.dims, self.rules, strict=True):
            if rule and rule.kind == "since" and {VALID_TIME, *rule.names} & {*self.leads}:
                raise UsageError(
                    f"label={rule!r} makes {dim!r} a lead time, which must count from another time and cannot be named "
                    f"{VALID_TIME!r}. Rename it first, as with rename={{{dim!r}: 'step'}}."
                )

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

    dim_names = property(lambda self: self.steps.steps().get("dim_names", {}))
    rename = property(lambda self: self.steps.steps().get("rename", {}))
    isel = property(lambda self: self.steps.steps().get("isel", {}))
    set_attrs = property(lambda self: self.steps.steps().get("set_attrs", {}))
    promote = property(lambda self: self.steps.steps().get("promote", {}))

    @property
    def leads(self) -> list[str]:
        """The dimensions whose labels are lead times."""
        return [dim for dim, rule in zip(self.dims, self.rules, strict=True) if rule and rule.kind == "since"]

    @cached_property
    def promoted(self) -> tuple[str, ...]:
        """The paths of the variables that `promote` makes."""
        return tuple("/" + name.lstrip("/").removeprefix(f"{self.group}/") for name in self.promote)

    @cached_property
    def expanded(self) -> tuple[str, ...]:
        """The variables that gain all the combine dimensions: those in `expand`, and those that settings make."""
        return (*self.expand, *self.promoted, *[VALID_TIME] * bool(self.leads))

    @cached_property
    def preparation(self) -> Preparation:
        """The `steps`, with what the labels need of a scan."""
        asked = [path for rule in self.rules if rule and rule.kind == "attr" for path in rule.names if "/" in path]
        return self.steps.for_labels(leads=self.leads, asked=asked, records=self.dims)

    @property
    def scan_options(self) -> ScanOptions:
        """What gives labels is scanned even if it is dropped."""
        needed = {name for rule in self.rules if rule and rule.kind != "attr" for name in rule.names}
        dropped = tuple(name for name in self.drop_variables if name not in needed | {VALID_TIME for _ in self.leads})
        return ScanOptions(Scope(self.group or "", dropped, self.preparation.text), self.on_unsupported)

    def __getitem__(self, name: str) -> Any:
        if name not in CombineOptions.__annotations__:
            raise KeyError(name)
        return list(getattr(self, name)) if name in (*LISTS, "prefer") else getattr(self, name)

    def __iter__(self) -> Any:
        optional = (*STEPS, "tolerance", "prefer")
        return (name for name in CombineOptions.__annotations__ if name not in optional or self[name])

    def __len__(self) -> int:
        return sum(1 for _ in self)


def _parse_tolerance(tolerance: Any) -> float:
    if tolerance is not None and not (isinstance(tolerance, Real) and 0 <= float(tolerance) < math.inf):
        raise UsageError(f"tolerance must be a number, 0 or more, not {tolerance!r}")
    return float(tolerance or 0)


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
