"""Label rules for what is only in the files' names."""

import re
from collections import Counter
from collections.abc import Iterator, Sequence
from itertools import takewhile
from typing import NamedTuple

from virtualref.storage import urls

_YEAR = r"(?<![0-9])(?=18[5-9][0-9]|19[0-9]{2}|2[0-2][0-9]{2})"
_FIELDS = ("%m", "%d", "%H", "%M", "%S")
_BY_DAY_OF_YEAR = {7: "%Y%j", 9: "%Y%j%H", 11: "%Y%j%H%M", 13: "%Y%j%H%M%S", 14: "%Y%j%H%M%S%f"}
_HINTS = {  # what the letters before a number say that it is
    "step": "f|fh|fhr|fc|ft|lead|leadtime|step|pt|tau|\\+",
    "member": "m|mem|memb|member|mbr|ens|e|en|p|pert|r|real|realization|number|ge[cp]",
    "level": "l|lev|level|lvl|z",
    "tile": "tile|patch",
}
_VERSION = re.compile(r"(?i)(v|ver|version|rev|revision|c|corr\w*|fix\w*|copy|new|old|final|bak|redo|rerun|tmp)[0-9]*")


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


def date_rules(many: Sequence[str]) -> Iterator[list[str]]:
    """For each date in the first name, the rules that could read it, the most exact first."""
    name, path = urls.file_name(many[0]), "/".join(many[0].split("/")[-6:])
    for text in dict.fromkeys([_relative(many).lstrip("/"), name, path]):
        for match in re.finditer(_YEAR, text):
            rest = text[match.start() :]
            is_folder = "/" in rest
            patterns = [
                pattern if "/" in pattern or not is_folder else pattern + re.split("(?<=/)", rest[length:])[0]
                for pattern, length in _date_patterns(rest)
            ]
            yield [f"name:{pattern}" for pattern in reversed(patterns)]


def _date_patterns(text: str) -> Iterator[tuple[str, int]]:
    """Ever longer ones, each with how much of the text it takes. A run of digits is taken whole."""
    first = re.match("[0-9]+", text)
    assert first is not None
    if len(first[0]) in _BY_DAY_OF_YEAR:
        yield _BY_DAY_OF_YEAR[len(first[0])], first.end()
    pattern, at, fields = "%Y", 4, list(_FIELDS)
    while match := re.compile(r"(|[-_/:.T]|[._/]t)((?:[0-9]{2})+)(?![0-9])").match(text, at):
        if at == 4 and match[1]:
            yield pattern, at
        if len(match[2]) > 2 * len(fields):
            return
        pattern += match[1] + "".join(fields.pop(0) for _ in range(len(match[2]) // 2))
        yield pattern, (at := match.end())
    if at == first.end() == 4:
        yield pattern, at


def parts(many: Sequence[str]) -> Iterator[Part]:
    """The numbers and the words in which the names differ, but for marks of a version."""
    relative = _relative(many)
    shift = len(many[0]) - len(relative)
    for kind in (r"r[0-9]+i[0-9]+p[0-9]+(?:f[0-9]+)?", "[0-9]+", "[^/_.]+"):
        for match in re.finditer(kind, relative):
            before = re.search(r"[^\W\d_]*[^\w]?_?$", relative[: match.start()])
            assert before is not None
            word = before[0] if kind == "[0-9]+" else before[0][-1:]
            pattern = _finding(many, (match.start() + shift, match.end() + shift), word, kind)
            values = Counter(found[1] if (found := re.search(pattern, url)) else "" for url in many) if pattern else {}
            is_mixed = len({value.isdigit() for value in values}) > 1
            letters = word.strip("_-.=/") if kind == "[0-9]+" else re.sub("[0-9]+$", "", match[0])
            if (
                len(values) > 1
                and "" not in values
                and not is_mixed
                and not any(map(_VERSION.fullmatch, (letters, *values)))
            ):
                hints = [dim for dim, words in _HINTS.items() if re.fullmatch(words, letters, re.IGNORECASE)]
                hints += ["step"] * bool(re.match("(?i)h(?![a-z])", relative[match.end() :])) + ["member"] * (
                    kind[0] == "r"
                )
                is_reused = min(values.values()) >= max(2, max(values.values()) / 4)
                is_long = bool(re.search("[0-9]{6}", match[0]))
                yield Part(
                    f"regex:{pattern}", next(iter(hints), "") if match[0][-1].isdigit() else "", is_reused, is_long
                )


def _finding(many: Sequence[str], span: tuple[int, int], before: str, kind: str) -> str:
    """The plainest pattern that finds a span of the first URL, in any folder."""
    url, group = many[0], f"({kind})"
    separator = url[span[0] - len(before) - 1] if before[:1].isalpha() else ""
    head = re.escape((separator if not separator.isdigit() else "") + before) + group
    tail = re.sub(r"[^/_.]+|\.", lambda match: r"\." if match[0] == "." else "[^/_.]+", url[span[1] :])
    choices = [head + tail + "$"]
    choices[:0] = (
        [head + "[^/]*" + "/[^/]*" * url[span[1] :].count("/") + "$"]
        if len(before) > 1 or before.isalpha() or kind[0] == "r"
        else []
    )
    return next((one for one in choices if (found := re.search(one, url)) and found.span(1) == span), "")
