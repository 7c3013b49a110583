"""The wording that refusals share. A way out that loses data or skips a check says so, and comes last."""

import re
import shlex
from collections.abc import Iterable, Mapping, Sequence
from typing import Any, NamedTuple

from virtualref.errors import CombineError, VirtualRefError, count, listed
from virtualref.errors.flags import as_flags
from virtualref.model.stored import split_path
from virtualref.table.keywords import LISTS
from virtualref.table.schema import Schema
from virtualref.table.settings import Settings

NEW_CATALOG = "Another dim, label or group needs a new catalog."
NEW_GRID = "If that is a new grid, start a second catalog for its files."
SUGGEST = " `virtualref suggest` looks for settings that fit all the files."
_DETAILED = 3
_MOST_NAMES = 30
_MOST_FILES = 10

Fix = Mapping[str, Any]  # settings to add


class Difference(NamedTuple):
    """One way in which a file does not go with another. `found` and `expected` complete "it ..."."""

    name: str
    url: str
    found: str
    other: str
    expected: str
    way_out: str  # for when there is no other difference
    fix: Fix = {}  # noqa: RUF012 (settings that settle it and lose nothing, if there are any)
    last_resort: Fix = {}  # noqa: RUF012 (and otherwise, those that do lose something)
    is_grid: bool = False
    better: str = ""  # a way out that comes before all others, and needs a new catalog


class Mismatch(CombineError):
    """All the ways in which one file does not go with the others."""

    differences: Sequence[Difference] = ()

    @classmethod
    def of(cls, *differences: Difference) -> "Mismatch":
        name, url, found, other, expected, way_out, *_ = differences[0]
        alone = (
            f"cannot combine {name!r}: it {found} in {url} but {expected} in {other}. {differences[0].better}{way_out}"
        )
        error = cls(alone if len(differences) == 1 else _all_at_once(differences))
        error.differences = differences
        return error


def _all_at_once(differences: Sequence[Difference]) -> str:
    url = differences[0].url
    other = differences[0].other
    ordered = sorted(differences, key=lambda one: (bool(one.fix), not one.is_grid))
    lines = [f"cannot combine {url}, which differs from {other} in {count(len(ordered), 'way')}:"]
    for one in ordered[:_DETAILED]:
        there = "there" if one.other == other else f"in {one.other}"
        lines.append(f"  {one.name!r} {one.found}, but {one.expected} {there}")
    if rest := dict.fromkeys(one.name for one in ordered[_DETAILED:]):
        lines.append(f"  and it differs in {listed(rest, _MOST_NAMES)}")
    fix = joined(one.fix for one in ordered)
    stuck = [one for one in ordered if not one.fix]
    is_grid = any(one.is_grid for one in ordered)
    lines += [better.strip() for better in dict.fromkeys(one.better for one in ordered) if better]
    if not stuck:
        return "\n".join([*lines, f"{f'{NEW_GRID} Or pass' if is_grid else 'Pass'} {spelled(fix)}, to lose nothing."])
    way_out = (
        f"No setting reconciles {listed(dict.fromkeys(one.name for one in stuck))}. Combine these files separately."
    )
    if all(one.last_resort for one in stuck):
        lossy = spelled(joined(one.last_resort for one in stuck))
        way_out += f" Or pass {f'{spelled(fix)} for the rest, and ' if fix else ''}{lossy} to go without."
    return "\n".join([*lines, f"{NEW_GRID} {way_out}" if is_grid else way_out])


def joined(fixes: Iterable[Fix]) -> dict[str, Any]:
    """
    >>> joined([{"expand": ["a"], "tolerance": 0.1}, {"expand": ["b", "a"], "tolerance": 0.01}])
    {'expand': ['a', 'b'], 'tolerance': 0.1}
    """
    settings: dict[str, Any] = {}
    for name, value in (item for fix in fixes for item in fix.items()):
        known = settings.get(name)
        if known is not None and name in LISTS:
            value = list(dict.fromkeys([*known, *value]))
        elif known is not None and name == "set_attrs":
            value = {path: {**value.get(path, {}), **known.get(path, {})} for path in {**known, **value}}
        elif known is not None:
            value = max(known, value) if name == "tolerance" else {**value, **known}
        settings[name] = value
    return settings


def spelled(settings: Fix) -> str:
    """In Python's spelling and in the command's.

    >>> print(spelled({"rename": {"2t": "t2m"}, "label": "index"}))
    rename={'2t': 't2m'} (--rename 2t=t2m) and label="index" (--label index)
    """
    if sum(len(value) for value in settings.values() if isinstance(value, list | dict)) > _MOST_NAMES:
        return f"the long lists for {' and '.join(settings)} that `virtualref suggest` prints"
    texts = {name: f'"{value}"' if isinstance(value, str) else str(value) for name, value in settings.items()}
    return " and ".join(f"{name}={texts[name]} ({shlex.join(as_flags({name: settings[name]}))})" for name in settings)


def passing(option: str, *names: str) -> str:
    return spelled({option: list(names)})


def setting_attrs(schema: Schema, path: str, attrs: Mapping[str, Any]) -> str:
    """Spell the `set_attrs` that gives these attributes to one variable, and not to its namesakes in other groups."""
    has_namesake = any(split_path(other)[1] == path != other for other in schema.variables)
    return spelled({"set_attrs": {f"/{path}" if has_namesake else path: dict(attrs)}})


def labelling(settings: Settings, dim: str, rule: str) -> str:
    """Spell another label for one dimension. The labels of the other dimensions stay."""
    if len(settings.dims) == 1:
        return spelled({"label": rule})
    rules = zip(settings.dims, settings.rules, strict=True)
    kept = {name: str(other) for name, other in rules if other not in (None, "function")}
    return spelled({"label": {**kept, dim: rule}})


def leave_out(*paths: str) -> str:
    return f"{passing('drop_variables', *paths)} to leave {'it' if len(paths) == 1 else 'them'} out"


def unchecked(path: str) -> str:
    return f"{passing('identical', path)} to take the first file's unchecked"


def separately(*others: str) -> str:
    return f"Combine these files separately. Or pass {', or '.join(others)}."


def by_cause(errors: Mapping[str, VirtualRefError | str]) -> list[list[str]]:
    """The URLs, with those together whose messages differ only in files and numbers."""
    groups: dict[str, list[str]] = {}
    for url, error in errors.items():
        text = re.sub(r"(?<=\s)(?:/|\w+:[:/])\S+", "", str(error).replace(url, ""))
        cause = re.sub(r"('\w[\w/]*')|-?\d[\d.e+-]*", lambda match: match[1] or "", text)
        if differences := getattr(error, "differences", None):
            cause = repr([(one.name, one.fix, re.sub(r"[^a-z]", "", one.way_out)) for one in differences])
        groups.setdefault(cause, []).append(url)
    return list(groups.values())


def for_all(error: object, urls: Sequence[str]) -> str:
    """The message of the first of some files that have one cause."""
    folder = urls[0].rpartition("/")[0] + "/"
    folder *= all(url.startswith(folder) for url in urls[:_MOST_FILES])
    names = ", ".join(url.removeprefix(folder) for url in urls[1:_MOST_FILES])
    more = f"{count(len(urls) - 1, 'more file')}: {names}{', ...' * (len(urls) > _MOST_FILES)}"
    return f"{str(error).removesuffix('.')}. The same holds for {more}" if len(urls) > 1 else str(error)
