"""Label rules for the parts in which the files' names differ."""

import re
import string
from collections import Counter
from collections.abc import Iterator, Sequence
from itertools import takewhile
from typing import NamedTuple

from virtualref.storage import urls

has_forecast_word = re.compile("(?i)(?<![a-z])(fc|fcst|forecasts?|pred|prediction)(?![a-z])").search
has_member_word = re.compile("(?i)(?<![a-z])(ens|ensemble|eps|members?)(?![a-z])").search
_VARIANT = r"r[0-9]+i[0-9]+p[0-9]+(?:f[0-9]+)?"
_NUMBER = "[0-9]+"
_WORD = "[^/_.]+"
_fields = re.compile("[/_.]").findall
_ROLES = {  # what the letters before a number say that it is
    "step": "f|[a-z]*(sfc|prs|nat|subh)f|fh|fhr|fc|ft|lead|leadtime|step|pt|tau|\\+",
    "member": "m|mem|memb|member|mbr|ens|e|en|p|pert|r|real|realization|number|ge[cp]",
    "level": "l|lev|level|lvl|z",
    "tile": "tile|patch",
}
_is_band = re.compile("(?i)(b|band|ch|channel)[0-9]{1,2}a?").fullmatch
_ends_in_date = re.compile(r"(?<![0-9])[0-9]{4}-?[0-9]{2}-?[0-9]{2}(?P<hour>[-_.T]?([0-9]{2}){1,2})?[-_.]$").search
_ends_in_a_code = re.compile("[0-9][A-Fa-f]-$").search  # a hexadecimal one, as Sentinel-1's data take is
_NO_LABEL = re.compile(
    r"(?i)(v|ver|version|rev|revision|c|corr\w*|fix\w*|copy|new|old|final|bak|redo|rerun|tmp)[0-9]*|d0[1-9]"
)


class Part(NamedTuple):
    """A part of the names that varies."""

    rule: str
    role: str  # the dimension that it seems to be, or ""
    other_role: str  # one that fits it as well, or ""
    is_reused: bool  # whether each of its values is in many names
    is_long: bool  # as a date or a serial number is
    start: int  # in the first URL, counted back from its end
    end: int


def unshared_part(many: Sequence[str]) -> str:
    """Return the first URL from the last slash that all have in common."""
    folders = zip(*(url.split("/")[:-1] for url in (min(many), max(many))), strict=False)
    shared = sum(1 for _ in takewhile(lambda pair: pair[0] == pair[1], folders))
    return ("/" if shared else "") + "/".join(many[0].split("/")[shared:])


def parts(many: Sequence[str]) -> Iterator[Part]:
    """Yield the numbers and the words in which the names differ, but for marks of a version or of a model's domain."""
    relative = unshared_part(many)
    shift = len(many[0]) - len(relative)
    for kind in (_VARIANT, _NUMBER, _WORD):
        for match in re.finditer(kind, relative):
            before = re.findall(r"[^\W\d_]*[^\w]?_?$", relative[: match.start()])[0]
            letters = before.strip("_-.=/") if kind == _NUMBER else match[0].rstrip(string.digits)
            span = (match.start() + shift, match.end() + shift)
            pattern = _finding(many[0], span, before if kind == _NUMBER else before[-1:], kind)
            values = _values(many, pattern) if pattern else Counter[str]()
            is_mixed = len({value.isdigit() for value in values}) > 1
            is_no_label = any(map(_NO_LABEL.fullmatch, (letters, letters + match[0], *values)))
            if len(values) < 2 or is_mixed or (is_no_label and not _are_members(values)):
                continue
            role, other_role = _roles(match, letters, kind, values)
            yield Part(
                rule=f"regex:{pattern}",
                role=role,
                other_role=other_role,
                is_reused=min(values.values()) >= max(2, max(values.values()) / 4),
                is_long=bool(re.search("[0-9]{6}", match[0])),
                start=len(relative) - match.start(),
                end=len(relative) - match.end(),
            )


def _are_members(values: Counter[str]) -> bool:
    """Tell whether words are a control and perturbed members, such as c00 and p01. That c marks no correction."""
    return all(re.fullmatch("c0+|p[0-9]+", value) for value in values)


def _roles(match: re.Match[str], letters: str, kind: str, values: Counter[str]) -> tuple[str, str]:
    """Say what a part of a name seems to be, and what else it could as well be. Either may be ""."""
    before = match.string[: match.start()]
    if kind != _NUMBER or len(match[0]) > 3:
        return _marked_role(match, letters, kind), ""
    numbers = {int(value) for value in values}
    are_thirds = all(number % 3 == 0 for number in numbers)
    if letters.lower() == "p" and are_thirds and 0 in numbers:  # Canada's lead times, and not perturbed members
        return "step", ""
    role = _marked_role(match, letters, kind)
    date = _ends_in_date(before)
    if role or not date:
        return role, ""
    name = urls.file_name(match.string)
    is_forecast = has_forecast_word(name)
    if are_thirds and (0 in numbers or is_forecast or date["hour"]):
        return "step", ""
    if has_member_word(name):
        return "", ""
    if is_forecast:
        return "step", "member"
    may_be_a_lead = are_thirds or (date["hour"] and 0 in numbers)
    return "", "step" if may_be_a_lead else ""


def _marked_role(match: re.Match[str], letters: str, kind: str) -> str:
    """Say what the letters around a part of a name mark it as."""
    before = match.string[: match.start()]
    following = match.string[match.end() :]
    if kind == _WORD and _is_band(match[0]):
        return "channel"
    if not match[0][-1].isdigit() or _ends_in_a_code(before):
        return ""
    for role, words in _ROLES.items():
        if re.fullmatch(words, letters, re.IGNORECASE):
            return role
    if kind == _VARIANT:
        return "member"
    if letters == "t" and following.startswith("z"):
        return "cycle"
    return "step" if re.match("(?i)h(?![a-z])", following) else ""


def _values(many: Sequence[str], pattern: str) -> Counter[str]:
    """Count what a pattern finds. That is nothing unless it is the same field of every name, from the start or end."""
    matches = [match for match in map(re.compile(pattern).search, many) if match]
    if len(matches) < len(many):
        return Counter()
    values = Counter(match[1] for match in matches)
    if len(values) == 1 or len({len(_fields(match.string[match.end(1) :])) for match in matches}) == 1:
        return values
    starts = {len(_fields(match.string[: match.start(1)])) for match in matches}
    return values if len(starts) == 1 else Counter()


def _finding(url: str, span: tuple[int, int], before: str, kind: str) -> str:
    """Return the plainest pattern that finds a span of a URL, in any folder."""
    separator = url[span[0] - len(before) - 1] if before[:1].isalpha() else ""
    rest = url[span[1] :]
    head = re.escape((separator if not separator.isdigit() else "") + before) + f"({kind})"
    choices = [head + re.sub(rf"{_WORD}|\.", lambda match: r"\." if match[0] == "." else _WORD, rest) + "$"]
    if len(before) > 1 or before.isalpha() or kind == _VARIANT:
        choices.insert(0, head + "[^/]*" + "/[^/]*" * rest.count("/") + "$")
    for pattern in choices:
        match = re.search(pattern, url)
        if match and match.span(1) == span:
            return pattern
    return ""
