"""Label rules for what is only in the files' names."""

import re
import string
from collections import Counter
from collections.abc import Iterator, Sequence
from itertools import takewhile
from typing import NamedTuple

from virtualref.storage import urls

_YEAR = r"(?<![0-9])(?=18[5-9][0-9]|19[0-9]{2}|2[0-2][0-9]{2})"
_NO_DATE_FOLLOWS = re.compile(r"(?i)(?<![a-z])(v|ver|version|orbit_?)$")
_YEAR_LAST = re.compile(r"(?<![0-9])([0-3][0-9])([-_.]?)([0-3][0-9])\2(?:19|20)[0-9]{2}(?![0-9])")
_MORE_FIELDS = re.compile(r"(|[-_/:.T]|[._/][tT]|-S|/[a-z]+\.t(?=[0-9]{2}z))([0-9]{2,})(?![0-9])")
_VARIANT, _NUMBER, _WORD = r"r[0-9]+i[0-9]+p[0-9]+(?:f[0-9]+)?", "[0-9]+", "[^/_.]+"
_fields = re.compile("[/_.]").findall
_FIELDS = ("%m", "%d", "%H", "%M", "%S")
_BY_DAY_OF_YEAR = {7: "%Y%j", 9: "%Y%j%H", 11: "%Y%j%H%M", 13: "%Y%j%H%M%S", 14: "%Y%j%H%M%S%f"}
_HINTS = {  # what the letters before a number say that it is
    "step": "f|[a-z]*(sfc|prs|nat|subh)f|fh|fhr|fc|ft|lead|leadtime|step|pt|tau|\\+",
    "member": "m|mem|memb|member|mbr|ens|e|en|p|pert|r|real|realization|number|ge[cp]",
    "level": "l|lev|level|lvl|z",
    "tile": "tile|patch",
}
_NO_LABEL = re.compile(
    r"(?i)(v|ver|version|rev|revision|c|corr\w*|fix\w*|copy|new|old|final|bak|redo|rerun|tmp)[0-9]*|d0[1-9]"
)


class NameDate(NamedTuple):
    rules: list[str]  # that could read it, the most exact first
    is_later: bool  # whether it follows another date in the file's name, as the time of its making does


class Part(NamedTuple):
    """A part of the names that varies."""

    rule: str
    hint: str  # the dimension that it seems to be, or ""
    is_reused: bool  # whether each of its values is in many names
    is_long: bool  # as a date or a serial number is


def _relative(many: Sequence[str]) -> str:
    """The first URL, from the last slash that all have in common."""
    folders = zip(*(url.split("/")[:-1] for url in (min(many), max(many))), strict=False)
    shared = sum(1 for _ in takewhile(lambda pair: pair[0] == pair[1], folders))
    return "/" * bool(shared) + "/".join(many[0].split("/")[shared:])


def date_rules(many: Sequence[str]) -> Iterator[NameDate]:
    """For each date in the first name."""
    name, path = urls.file_name(many[0]), "/".join(many[0].split("/")[-6:])
    yield from _with_the_year_last(many)
    for text in dict.fromkeys([_relative(many).lstrip("/"), name, path]):
        first_end = len(text)  # of the first date in the file's own name
        for match in re.finditer(_YEAR, text):
            before, rest = text[: match.start()], text[match.start() :]
            if _NO_DATE_FOLLOWS.search(before) or not (found := list(_date_patterns(rest))):
                continue
            is_folder, is_later = "/" in rest, match.start() >= first_end
            head = re.findall(r"[-_.][A-Za-z]+$|$", before)[0] if is_later else ""
            patterns = [
                pattern if "/" in pattern or not is_folder else pattern + re.split("(?<=/)", rest[length:])[0]
                for pattern, length in found
            ]
            yield NameDate([f"name:{head}{pattern}" for pattern in reversed(patterns)], is_later)
            if not is_folder and found[-1][1] > len("2000"):
                first_end = min(first_end, match.start() + found[-1][1])


def _with_the_year_last(many: Sequence[str]) -> Iterator[NameDate]:
    """Only where the names show which is the day."""
    found = [match for url in many if (match := _YEAR_LAST.search(urls.file_name(url)))]
    is_day = [any(int(match[group]) > 12 for match in found) for group in (1, 3)]
    if len(found) == len(many) and is_day[0] != is_day[1]:
        yield NameDate(["name:" + found[0][2].join(["%d", "%m", "%Y"] if is_day[0] else ["%m", "%d", "%Y"])], False)


def _date_patterns(text: str) -> Iterator[tuple[str, int]]:
    """Ever longer ones, each with how much of the text it takes. A run of digits is taken whole."""
    first = re.match("[0-9]+", text)
    assert first is not None
    if len(first[0]) in _BY_DAY_OF_YEAR:
        yield _BY_DAY_OF_YEAR[len(first[0])], first.end()
    pattern, at, fields = ("%Y%j", 7, list(_FIELDS[2:])) if first.end() == 7 else ("%Y", 4, list(_FIELDS))
    while match := _MORE_FIELDS.match(text, at):
        if at == 4 and match[1]:
            yield pattern, at
        count, has_tenths = divmod(len(match[2]), 2)
        if count > len(fields) or (has_tenths and (count, len(fields)) != (3, 3)):
            return
        pattern += match[1] + "".join(fields.pop(0) for _ in range(count)) + "%f" * has_tenths
        yield pattern, (at := match.end())
    if at == first.end() == 4:
        yield pattern, at


def parts(many: Sequence[str]) -> Iterator[Part]:
    """The numbers and the words in which the names differ, but for marks of a version or of a model's domain."""
    relative = _relative(many)
    shift = len(many[0]) - len(relative)
    for kind in (_VARIANT, _NUMBER, _WORD):
        for match in re.finditer(kind, relative):
            before = re.findall(r"[^\W\d_]*[^\w]?_?$", relative[: match.start()])[0]
            letters = before.strip("_-.=/") if kind == _NUMBER else match[0].rstrip(string.digits)
            span = (match.start() + shift, match.end() + shift)
            pattern = _finding(many[0], span, before if kind == _NUMBER else before[-1:], kind)
            values = _values(many, pattern) if pattern else Counter[str]()
            is_mixed = len({value.isdigit() for value in values}) > 1
            if (
                len(values) > 1
                and not is_mixed
                and not any(map(_NO_LABEL.fullmatch, (letters, letters + match[0], *values)))
            ):
                hint = _hint(letters, relative[match.end() :], kind) if match[0][-1].isdigit() else ""
                is_reused = min(values.values()) >= max(2, max(values.values()) / 4)
                yield Part(f"regex:{pattern}", hint, is_reused, is_long=bool(re.search("[0-9]{6}", match[0])))


def _hint(letters: str, following: str, kind: str) -> str:
    hints = [dim for dim, words in _HINTS.items() if re.fullmatch(words, letters, re.IGNORECASE)]
    hints += ["step"] * bool(re.match("(?i)h(?![a-z])", following)) + ["member"] * (kind == _VARIANT)
    return next(iter(hints), "")


def _values(many: Sequence[str], pattern: str) -> Counter[str]:
    """Empty unless the pattern finds the same field of every name, counted from the start or from the end."""
    found = [match for url in many if (match := re.search(pattern, url))]
    starts = {len(_fields(match.string[: match.start(1)])) for match in found}
    ends = {len(_fields(match.string[match.end(1) :])) for match in found}
    return Counter(match[1] for match in found if len(found) == len(many) and 1 in (len(starts), len(ends)))


def _finding(url: str, span: tuple[int, int], before: str, kind: str) -> str:
    """The plainest pattern that finds a span of a URL, in any folder."""
    separator, rest = url[span[0] - len(before) - 1] if before[:1].isalpha() else "", url[span[1] :]
    head = re.escape((separator if not separator.isdigit() else "") + before) + f"({kind})"
    choices = [head + re.sub(rf"{_WORD}|\.", lambda match: r"\." if match[0] == "." else _WORD, rest) + "$"]
    if len(before) > 1 or before.isalpha() or kind == _VARIANT:
        choices.insert(0, head + "[^/]*" + "/[^/]*" * rest.count("/") + "$")
    return next((one for one in choices if (found := re.search(one, url)) and found.span(1) == span), "")
