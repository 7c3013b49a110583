"""Label rules for the parts in which the files' names differ."""

import re
import string
from collections import Counter
from collections.abc import Collection, Iterator, Sequence
from itertools import takewhile
from typing import NamedTuple

from virtualref.advice.suggest.decimals import DECIMAL, IN_A_NAME, are_decimals, has_point_or_minus
from virtualref.storage import urls
from virtualref.update.describing.name_patterns import ZONES

has_forecast_word = re.compile("(?i)(?<![a-z])(fc|fcst|forecasts?|pred|prediction)(?![a-z])").search
has_member_word = re.compile("(?i)(?<![a-z])(ens|ensemble|eps|members?)(?![a-z])").search
_VARIANT = r"r[0-9]+i[0-9]+p[0-9]+(?:f[0-9]+)?"
_NUMBER = "[0-9]+"
_WORD = "[^/_.]+"
_PIECE = "[^-/_.]+"  # of a word with hyphens
_fields = re.compile("[/_.]").findall
_ROLES = {  # what the letters before a number say that it is
    "step": "f|[a-z]*(sfc|prs|nat|subh)f|fh|fhr|fc|ft|lead|leadtime|step|pt|tau|\\+",
    "member": "m|mem|memb|member|mbr|ens|e|en|p|pert|r|real|realization|number|ge[cp]",
    "level": "l|lev|level|lvl|z",
    "tile": "tile|patch",
}
_PERIODS = {  # the same for the parts of a year or a month, each with its highest number
    "week": ("w|wk|week", 53),
    "quarter": ("q|quarter", 4),
    "dekad": ("dk|dek|dekad", 36),
    "pentad": ("pentad", 73),
}
_UNITS = {"minutes": "(?i)min(ute)?s?", "days": "(?i)d|days?"}  # that a lead time may be followed by
_is_band = re.compile("(?i)(b|band|ch|channel|m[0-9]c)(0?[1-9]|[1-9][0-9])a?|vv|vh|hh|hv").fullmatch
_ends_in_date = re.compile(r"(?<![0-9])[0-9]{4}-?[0-9]{2}-?[0-9]{2}(?P<hour>[-_.T]?([0-9]{2}){1,2})?[-_.]$").search
_ends_in_a_code = re.compile("[0-9][A-Fa-f]-$").search  # a hexadecimal one, as Sentinel-1's data take is
_is_no_label = re.compile(
    r"(?i)(v|ver|version|rev|revision|c|corr\w*|fix\w*|copy|new|old|final|bak|redo|rerun|tmp)[0-9]*|d0[1-9]"
).fullmatch
# What may change in the names of one series.
_HARMLESS_MARKS = (
    # Satellites that carry one kind of instrument.
    "s[1-6][a-dp]|l[cotem]?0?[1-9]|m[oyc]d(?=[0-9])|v(np|j[0-9])(?=[0-9])|[ls]30|noaa|s?npp|metop[abc]?|terra|aqua",
    # Versions and states of processing. The numbers after a single letter are judged as numbers.
    "(v|ver|version|rev)[0-9]+[a-z]?|[fghjnrt][0-9]+|l1(tp|gt|gs)|l2s[pr]",
    "n?rt|nrti|offl|rpro|n[rt]|my|myint|stable|provisional|early|late|final|prelim(inary)?|interim|repro[a-z]*",
    "corr[a-z]*|fix(ed)?|copy|new|old|redo|rerun|archive|recent|latest|current|incoming",
    # Times.
    "jan(uary)?|feb(ruary)?|mar(ch)?|apr(il)?|may|june?|july?|aug(ust)?|sep(t|tember)?|oct(ober)?|(nov|dec)(ember)?",
    "(mon|tues?|wed(nes)?|thu(rs)?|fri|sat(ur)?|sun)(day)?|djf|mam|jja|son|spring|summer|autumn|fall|winter",
    "[ap]m|" + "|".join(ZONES).lower(),
)
_HARMLESS = re.compile(f"(?<![a-z])({'|'.join(_HARMLESS_MARKS)})(?![a-z]|(?<=[0-9])[0-9])")
is_harmless_number = re.compile(  # of a satellite, a processing baseline, a relative orbit or Landsat's tier
    "(?i)s[1-6]|l[cotem]?0?[1-9]|[ls]30|g1[6-9]|h0[89]|[fn][0-9]{2}|j0[0-9]|(noaa|msg)[0-9]+|n[0-9]{4}|r[0-9]{3}|t[12]"
).fullmatch
_CODE = re.compile("(?<![a-z0-9])(?=[a-f]*[0-9])[0-9a-f]{4,}(?![a-z0-9])")  # a hexadecimal one


class NamePart(NamedTuple):
    """A part of the names that varies."""

    rule: str
    role: str  # the dimension that it seems to be, or ""
    other_role: str  # one that fits it as well, or ""
    is_reused: bool  # whether each of its values is in many names
    is_long: bool  # as a date or a serial number is
    start: int  # in the first URL, counted back from its end
    end: int
    texts: frozenset[str]  # in all the names
    prefix: str  # the letters just before a number
    suffix: str  # and those just after it
    is_decimal: bool  # whether it is a number with a fraction or a sign


def unshared_part(many: Sequence[str]) -> str:
    """Return the first URL from the last slash that all have in common."""
    folders = zip(*(url.split("/")[:-1] for url in (min(many), max(many))), strict=False)
    shared = sum(1 for _ in takewhile(lambda pair: pair[0] == pair[1], folders))
    return ("/" if shared else "") + "/".join(many[0].split("/")[shared:])


def parts(many: Sequence[str]) -> Iterator[NamePart]:
    """Yield the numbers and the words in which the names differ, but for marks of a version or of a model's domain."""
    relative = unshared_part(many)
    spans = set()
    in_decimals: set[int] = set()  # the positions of their characters, which no other part may take
    shared = len(many[0]) - len(relative)
    decimals = [DECIMAL] if any(has_point_or_minus(url, shared) for url in many) else []
    for kind in (_VARIANT, *decimals, _NUMBER, _PIECE, _WORD):
        for match in re.finditer(IN_A_NAME if kind == DECIMAL else kind, relative):
            positions = range(*match.span())
            is_taken = match.span() in spans or not in_decimals.isdisjoint(positions)
            if is_taken or (kind == _PIECE and not _is_hyphenated(match)):
                continue
            if part := _part_at(match, kind, many):
                spans.add(match.span())
                if part.is_decimal:
                    in_decimals.update(positions)
                yield part


def _part_at(match: re.Match[str], kind: str, many: Sequence[str]) -> NamePart | None:
    """Describe what all the names have where the unshared part of the first has a match, if that can be a label."""
    preceding = match.string[: match.start()]
    following = match.string[match.end() :]
    is_a_number = kind in (_NUMBER, DECIMAL)
    before = re.findall(r"[^\W\d_]*[^\w]?_?$", preceding)[0]
    letters = before.strip("_-.=/") if is_a_number else match[0].rstrip(string.digits)
    shift = len(many[0]) - len(match.string)
    span = (match.start() + shift, match.end() + shift)
    pattern = _finding(many[0], span, before if is_a_number else before[-1:], kind)
    values = _values(many, pattern) if pattern else Counter[str]()
    is_a_mark = any(map(_is_no_label, (letters, letters + match[0], *values)))
    if len(values) < 2 or (is_a_mark and not _are_members(values)):
        return None
    role, other_role = _roles(match, letters, kind, values)
    if kind == DECIMAL:
        is_counted = any(re.fullmatch(_ROLES[name], letters, re.IGNORECASE) for name in ("step", "member", "tile"))
        if not are_decimals(values, preceding, following, is_counted=is_counted):
            return None
    elif len({value.isdigit() for value in values}) > 1:
        return None
    suffix = re.findall("^[A-Za-z]*", following)[0]
    units = [unit for unit, spellings in _UNITS.items() if role == "step" and re.fullmatch(spellings, suffix)]
    units.append("number" if kind == DECIMAL else "regex")
    return NamePart(
        rule=f"{units[0]}:{pattern}",
        role=role,
        other_role=other_role,
        is_reused=min(values.values()) >= max(2, max(values.values()) / 4),
        is_long=bool(re.search("[0-9]{6}", match[0])),
        start=len(match.string) - match.start(),
        end=len(following),
        texts=frozenset(values),
        prefix=re.findall("[A-Za-z]*$", preceding)[0],
        suffix=suffix,
        is_decimal=kind == DECIMAL,
    )


def words_in(text: str) -> frozenset[str]:
    """Return the bands and the words in a part of a name, but for those that may change within one series.

    >>> sorted(words_in("S2B_T33UUP_20200101_B04_v2"))
    ['b04', 't', 'uup']
    """
    bands = [piece for piece in re.split("[^a-z0-9]", text.lower()) if _is_band(piece)]
    rest = " ".join(piece for piece in re.split("[^a-z0-9]", text.lower()) if piece not in bands)
    words = re.findall("[a-z]+", _HARMLESS.sub(" ", _CODE.sub(" ", rest)))
    return frozenset([*words, *(re.sub("^m[0-9]", "", band) for band in bands)])


def is_band_word(word: str) -> bool:
    """Tell whether one of the `words_in` a name is a band or a polarisation."""
    return bool(_is_band(word)) or not word.isalpha()


def are_different_words(texts: Collection[str]) -> bool:
    """Tell whether each of some texts has words of its own, as the names of quantities have."""
    kinds = {frozenset(word for word in words_in(text) if len(word) >= 3) for text in texts}
    return len(kinds) == len(texts) and all(kinds)


def _is_hyphenated(piece: re.Match[str]) -> bool:
    """Tell whether a piece of a name begins with a letter, and has a hyphen beside it."""
    return piece[0][0].isalpha() and "-" in piece.string[max(piece.start() - 1, 0) : piece.end() + 1]


def _are_members(values: Counter[str]) -> bool:
    """Tell whether words are a control and perturbed members, such as c00 and p01. That c marks no correction."""
    return all(re.fullmatch("c0+|p[0-9]+", value) for value in values)


def _roles(match: re.Match[str], letters: str, kind: str, values: Counter[str]) -> tuple[str, str]:
    """Say what a part of a name seems to be, and what else it could as well be. Either may be ""."""
    before = match.string[: match.start()]
    if kind != _NUMBER or len(match[0]) > 3:
        return _marked_role(match, letters, kind), ""
    numbers = {int(value) for value in values}
    for period, (words, last) in _PERIODS.items():
        if re.fullmatch(words, letters, re.IGNORECASE) and max(numbers) <= last:
            return period, ""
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
    if kind in (_WORD, _PIECE) and _is_band(match[0]):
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
    field = _PIECE if kind == _PIECE else _WORD
    choices = [head + re.sub(rf"{field}|\.", lambda match: r"\." if match[0] == "." else field, rest) + "$"]
    if len(before) > 1 or before.isalpha() or kind == _VARIANT:
        choices.insert(0, head + "[^/]*" + "/[^/]*" * rest.count("/") + "$")
    for pattern in choices:
        match = re.search(pattern, url)
        if match and match.span(1) == span:
            return pattern
    return ""
