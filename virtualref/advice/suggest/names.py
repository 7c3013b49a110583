"""Finding the parts in which the files' names differ, with a label rule and a likely role for each part."""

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
_ROLES = {  # for each role, the letters that give it to the number after them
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
    """A number or a word in the files' names that varies from file to file.

    Attributes
    ----------
    rule
        The label rule that reads the part.
    role
        The dimension that the part seems to be, such as "step", or "".
    other_role
        Another role that fits equally well, or "".
    is_reused
        Whether each of its values occurs in many names.
    is_long
        Whether it has six digits or more, as a date or a serial number has.
    start, end
        Where it lies in the first URL, counted back from the URL's end.
    texts
        Its distinct values in all the names.
    prefix, suffix
        The letters just before it and just after it.
    is_decimal
        Whether it is a number with a fraction or a sign.
    """

    rule: str
    role: str
    other_role: str
    is_reused: bool
    is_long: bool
    start: int
    end: int
    texts: frozenset[str]
    prefix: str
    suffix: str
    is_decimal: bool


def unshared_part(all_urls: Sequence[str]) -> str:
    """Return the end of the first URL, from the slash after the last folder that all the URLs have in common."""
    folders = zip(*(url.split("/")[:-1] for url in (min(all_urls), max(all_urls))), strict=False)
    shared = sum(1 for _ in takewhile(lambda pair: pair[0] == pair[1], folders))
    return ("/" if shared else "") + "/".join(all_urls[0].split("/")[shared:])


def find_parts(all_urls: Sequence[str]) -> Iterator[NamePart]:
    """Yield the numbers and the words in which some names differ, except for marks of a version or a model's domain."""
    relative = unshared_part(all_urls)
    spans = set()
    in_decimals: set[int] = set()  # the positions of their characters, which no other part may take
    shared = len(all_urls[0]) - len(relative)
    decimals = [DECIMAL] if any(has_point_or_minus(url, shared) for url in all_urls) else []
    for kind in (_VARIANT, *decimals, _NUMBER, _PIECE, _WORD):
        for match in re.finditer(IN_A_NAME if kind == DECIMAL else kind, relative):
            positions = range(*match.span())
            is_taken = match.span() in spans or not in_decimals.isdisjoint(positions)
            if is_taken or (kind == _PIECE and not _is_hyphenated(match)):
                continue
            if part := _part_at(match, kind, all_urls):
                spans.add(match.span())
                if part.is_decimal:
                    in_decimals.update(positions)
                yield part


def _part_at(match: re.Match[str], kind: str, all_urls: Sequence[str]) -> NamePart | None:
    """Describe the part that all the names have at the position of a match, or return None if it cannot be a label.

    `match` was found in the `unshared_part` of the first URL by the regular expression `kind`.
    """
    preceding = match.string[: match.start()]
    following = match.string[match.end() :]
    is_a_number = kind in (_NUMBER, DECIMAL)
    before = re.findall(r"[^\W\d_]*[^\w]?_?$", preceding)[0]
    letters = before.strip("_-.=/") if is_a_number else match[0].rstrip(string.digits)
    shift = len(all_urls[0]) - len(match.string)
    span = (match.start() + shift, match.end() + shift)
    pattern = _pattern_for_span(all_urls[0], span, before if is_a_number else before[-1:], kind)
    values = _count_matches(all_urls, pattern) if pattern else Counter[str]()
    is_a_mark = any(map(_is_no_label, (letters, letters + match[0], *values)))
    if len(values) < 2 or (is_a_mark and not _are_members(values)):
        return None
    role, other_role = _guess_roles(match, letters, kind, values)
    if kind == DECIMAL:
        is_counted = any(re.fullmatch(_ROLES[name], letters, re.IGNORECASE) for name in ("step", "member", "tile"))
        if not are_decimals(values, preceding, following, is_counted=is_counted):
            return None
    elif len({value.isdigit() for value in values}) > 1:
        return None
    suffix = re.findall("^[A-Za-z]*", following)[0]
    return NamePart(
        rule=f"{_rule_kind(role, suffix, kind)}:{pattern}",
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


def _rule_kind(role: str, suffix: str, kind: str) -> str:
    """Return the kind of label rule for a part: the unit of a lead time if one follows it, or "number" or "regex"."""
    if role == "step":
        for unit, words in _UNITS.items():
            if re.fullmatch(words, suffix):
                return unit
    return "number" if kind == DECIMAL else "regex"


def words_in(text: str) -> frozenset[str]:
    """Return the bands and the words in a part of a name, except for those that may change within one series.

    >>> sorted(words_in("S2B_T33UUP_20200101_B04_v2"))
    ['b04', 't', 'uup']
    """
    bands = [piece for piece in re.split("[^a-z0-9]", text.lower()) if _is_band(piece)]
    rest = " ".join(piece for piece in re.split("[^a-z0-9]", text.lower()) if piece not in bands)
    words = re.findall("[a-z]+", _HARMLESS.sub(" ", _CODE.sub(" ", rest)))
    return frozenset([*words, *(re.sub("^m[0-9]", "", band) for band in bands)])


def is_band_word(word: str) -> bool:
    """Return whether a word that `words_in` has returned is a band or a polarisation."""
    return bool(_is_band(word)) or not word.isalpha()


def are_different_words(texts: Collection[str]) -> bool:
    """Return whether the texts all have words, and each has different words, as the names of quantities do."""
    kinds = {frozenset(word for word in words_in(text) if len(word) >= 3) for text in texts}
    return len(kinds) == len(texts) and all(kinds)


def _is_hyphenated(piece: re.Match[str]) -> bool:
    """Return whether a piece of a name begins with a letter, and has a hyphen beside it."""
    return piece[0][0].isalpha() and "-" in piece.string[max(piece.start() - 1, 0) : piece.end() + 1]


def _are_members(values: Counter[str]) -> bool:
    """Return whether words name a control and perturbed members, such as c00 and p01. That c marks no correction."""
    return all(re.fullmatch("c0+|p[0-9]+", value) for value in values)


def _guess_roles(match: re.Match[str], letters: str, kind: str, values: Counter[str]) -> tuple[str, str]:
    """Return the role that a part of a name seems to have, and another role that fits as well. Either may be "".

    `letters` are those before the part, `kind` is the expression that matched it, and `values` are its texts.
    """
    before = match.string[: match.start()]
    if kind != _NUMBER or len(match[0]) > 3:
        return _marked_role(match, letters, kind), ""
    numbers = {int(value) for value in values}
    for period, (words, last) in _PERIODS.items():
        if re.fullmatch(words, letters, re.IGNORECASE) and max(numbers) <= last:
            return period, ""
    are_three_hourly = all(number % 3 == 0 for number in numbers)
    if letters.lower() == "p" and are_three_hourly and 0 in numbers:  # Canada's lead times, and not perturbed members
        return "step", ""
    role = _marked_role(match, letters, kind)
    date = _ends_in_date(before)
    if role or not date:
        return role, ""
    name = urls.file_name(match.string)
    is_forecast = has_forecast_word(name)
    if are_three_hourly and (0 in numbers or is_forecast or date["hour"]):
        return "step", ""
    if has_member_word(name):
        return "", ""
    if is_forecast:
        return "step", "member"
    may_be_a_lead = are_three_hourly or (date["hour"] and 0 in numbers)
    return "", "step" if may_be_a_lead else ""


def _marked_role(match: re.Match[str], letters: str, kind: str) -> str:
    """Return the role that the letters around a part of a name give it, such as "step" for f006, or ""."""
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


def _count_matches(all_urls: Sequence[str], pattern: str) -> Counter[str]:
    """Count the texts that a pattern finds in the given URLs.

    The result is empty unless the pattern finds the same field of every name, counted from the start or from the end.
    """
    matches = [match for match in map(re.compile(pattern).search, all_urls) if match]
    if len(matches) < len(all_urls):
        return Counter()
    values = Counter(match[1] for match in matches)
    if len(values) == 1 or len({len(_fields(match.string[match.end(1) :])) for match in matches}) == 1:
        return values
    starts = {len(_fields(match.string[: match.start(1)])) for match in matches}
    return values if len(starts) == 1 else Counter()


def _pattern_for_span(url: str, span: tuple[int, int], before: str, kind: str) -> str:
    """Return the simplest regular expression whose group finds a span of a URL in any folder, or "" if none does.

    `before` is the text to require before the span, and `kind` is the expression for the span itself.
    """
    separator = url[span[0] - len(before) - 1] if before[:1].isalpha() else ""
    if separator.isdigit():
        separator = ""
    head = re.escape(separator + before) + f"({kind})"
    rest = url[span[1] :]
    field = _PIECE if kind == _PIECE else _WORD
    same_fields = re.sub(rf"{field}|\.", lambda match: r"\." if match[0] == "." else field, rest)
    choices = [head + same_fields + "$"]
    is_marked = len(before) > 1 or before.isalpha() or kind == _VARIANT
    if is_marked:  # the mark may suffice, with the number of folders that follow
        choices.insert(0, head + "[^/]*" + "/[^/]*" * rest.count("/") + "$")
    for pattern in choices:
        match = re.search(pattern, url)
        if match and match.span(1) == span:
            return pattern
    return ""
