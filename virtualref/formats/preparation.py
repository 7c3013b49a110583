"""The settings that change each file before it is combined. `prepare` applies them."""

import json
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from virtualref.errors import UsageError, is_integer
from virtualref.model.stored import split_path
from virtualref.model.values import value_from_json, value_to_json

STEPS = ("dim_names", "rename", "isel", "set_attrs", "promote")  # in the order in which they apply
FROM_ATTRIBUTE = "attr:"  # begins a value of `set_attrs` that each file has for itself
VALID_TIME = "valid_time"


@dataclass(frozen=True)
class Preparation:
    """It is JSON text, so that a source can record how it was scanned.

    >>> Preparation.of({"rename": {"2t": "t2m"}, "isel": {}})["rename"]
    {'2t': 't2m'}
    >>> bool(Preparation.of({"promote": {}}, records=["time"]))
    False
    """

    text: str = ""

    @classmethod
    def of(
        cls,
        given: Mapping[str, Any],
        *,
        leads: Sequence[str] = (),
        asked: Sequence[str] = (),
        records: Sequence[str] = (),
    ) -> "Preparation":
        """Of the `STEPS` among some settings. Raises UsageError.

        The rest is for labels: `leads` are the dimensions whose times become `valid_time`, and `asked` the paths of
        attributes. A file that is empty along one of the dimensions in `records` need not have any attribute.
        """
        parts: dict[str, Any] = {step: _parsed(step, given[step]) for step in STEPS if _is_given(given.get(step))}
        reads = parts.get("set_attrs") or parts.get("promote")
        parts |= {"leads": list(leads), "asked": list(asked), "records": list(records) if reads else []}
        document = {name: value_to_json(part) for name, part in parts.items() if part}
        return cls(json.dumps(document, sort_keys=True, separators=(",", ":")) if document else "")

    def __bool__(self) -> bool:
        return bool(self.text)

    @cached_property
    def _document(self) -> dict[str, Any]:
        return json.loads(self.text or "{}")

    def __getitem__(self, name: str) -> Any:
        """A copy of one step, or of `leads`, `asked` or `records`."""
        return value_from_json(self._document[name]) if name in self._document else {}

    def attribute_paths(self) -> list[str]:
        """Of the attributes that are read from each file."""
        values = [value for attrs in self["set_attrs"].values() for value in attrs.values()]
        return [*filter(None, map(attribute_path, values)), *self["promote"].values(), *self["asked"]]

    def entries(self) -> Iterator[tuple[tuple[str, ...], str]]:
        """Each single instruction: its step and its keys, and its value as text that can be compared."""
        for step in STEPS:
            for name, value in self[step].items():
                items = {(key,): one for key, one in value.items()} if step == "set_attrs" else {(): value}
                yield from (((step, name, *keys), json.dumps(value_to_json(one))) for keys, one in items.items())


def attribute_path(value: Any) -> str:
    """Where a value of `set_attrs` is to be read; or "" if it stands for itself."""
    return value[len(FROM_ATTRIBUTE) :] if isinstance(value, str) and value.startswith(FROM_ATTRIBUTE) else ""


def entries_for(path: str, group: str, setting: Mapping[str, Any]) -> list[Any]:
    """Return the entries that name a path: by its bare name, from the `group` that is taken, or from the root.

    The last one counts.
    """
    within = path.removeprefix(f"{group}/") if group else path
    keys = dict.fromkeys([split_path(path)[1], within, f"/{within}", path, f"/{path}"])
    return [setting[key] for key in keys if key in setting]


def _is_given(value: Any) -> bool:
    return value is not None and not (isinstance(value, list | tuple) and not value)


def _parsed(step: str, given: Any) -> dict[str, Any]:
    parse, example = _PARSERS[step]
    if not isinstance(given, Mapping):
        raise UsageError(f"{step} must be a dict, such as {example}, not {given!r}")
    parsed = {}
    for name, value in given.items():
        try:
            if not _is_name(name) and not (step == "set_attrs" and name == ""):
                raise ValueError("that is no name")
            parsed[name] = parse(name, value)
        except ValueError as error:
            raise UsageError(f"{step} cannot have {name!r}: {value!r}, as {error}. It is like {example}") from None
    return {name: value for name, value in parsed.items() if value != {}} if step == "set_attrs" else parsed


def _is_name(name: Any) -> bool:
    return isinstance(name, str) and bool(name)


def _dim_names(name: str, value: Any) -> list[str]:
    names = [value] if isinstance(value, str) else value
    if not isinstance(names, list | tuple) or not all(_is_name(dim) and "/" not in dim for dim in names):
        raise ValueError("each axis needs a name, without a slash")
    if len(set(names)) < len(names):
        raise ValueError("it gives two axes one name")
    return list(names)


def _new_name(name: str, value: Any) -> str:
    if not _is_name(value) or value.endswith("/"):
        raise ValueError("that is no name")
    if "/" in value and split_path(value.lstrip("/"))[0] != split_path(name.lstrip("/"))[0]:
        raise ValueError("nothing can move to another group")
    return split_path(value)[1]


def _position(name: str, value: Any) -> int:
    if not is_integer(value):
        raise ValueError("it takes one position, as a whole number")
    return int(value)


def _attrs(name: str, value: Any) -> dict[str, Any]:
    if not isinstance(value, Mapping) or not all(map(_is_name, value)):
        raise ValueError("it takes attributes by name")
    for item in value.values():
        if item is not None and np.asarray(item).dtype.kind not in "iufSU":
            raise ValueError("an attribute is text, a number or a list of them")
        if isinstance(item, str) and item == FROM_ATTRIBUTE:
            raise ValueError("the attribute's path is missing")
    return dict(value)


def _path(name: str, value: Any) -> str:
    if not _is_name(value) or name.endswith("/"):
        raise ValueError("it takes a variable's name and an attribute's path")
    return str(value.removeprefix(FROM_ATTRIBUTE))


_PARSERS: dict[str, tuple[Callable[[str, Any], Any], str]] = {
    "dim_names": (_dim_names, "{'data': ['azimuth', 'range']}"),
    "rename": (_new_name, "{'2t': 't2m'}"),
    "isel": (_position, "{'expver': 0}"),
    "set_attrs": (_attrs, "{'t2m': {'units': 'K'}}"),
    "promote": (_path, "{'angle': 'dataset1/where/elangle'}"),
}
