"""Finding the dates in one URL, and the `name:` rules that would read each of them."""

import re
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from virtualref.concat.labelling import find_date
from virtualref.storage import urls

_DEEPEST_FOLDER = 6  # how many levels above a file a date that all the files share may be
_YEAR = re.compile(r"(?<![0-9])(?=18[5-9][0-9]|19[0-9]{2}|2[0-2][0-9]{2})")
_NO_DATE_FOLLOWS = re.compile(r"(?i)(?<![a-z])(v|ver|version|orbit_?)$")
_WORD_BEFORE = re.compile("(?<![A-Za-z0-9])([A-Za-z]+|[A-Za-z]{2,}[-_=])$")
_DATE_AND_TIME = re.compile("[0-9]{8}T[0-9]{6}")
_YEAR_LAST = re.compile(r"(?<![0-9])[0-3][0-9]([-_.]?)[0-3][0-9]\1(?:19|20)[0-9]{2}(?![0-9])")
_LANDSAT_PATH_FOLLOWS = re.compile("L[COTEM][0-9]{2}_L[12][A-Z]{2}_$")
_LANDSAT_SCENE_ID = re.compile("L[COTEM][0-9]{7}([0-9]{7})([A-Z]{3})[0-9]{2}")  # with its day and its ground station
_SEPARATORS = "|[-_/:.Tt]|[._/][tT]|-S|/(?:month|day|hour)=|/M(?=[0-9]{2}/D)|/D"
_MORE_FIELDS = re.compile(rf"({_SEPARATORS})([0-9]{{2,}})(?![0-9])")
# An hour that is marked as one may come later, as in NCEP's hrrr.20240101/conus/hrrr.t06z.
_MARKED_HOUR = re.compile(r"((?:(?![0-9]{6}).)*?)(?<![0-9])[0-9]{2}(z|Z|UTC|utc)(?![a-z])")
_DAY_OF_YEAR = re.compile(r"([-_./]|[-_.]?(?:d|doy|DOY))[0-9]{3}(?![0-9])")
_MONTH_RANGE = re.compile("[0-9]{6}[-_](?:18|19|2[0-2])[0-9]{2}(?:0[1-9]|1[0-2])(?![0-9])")
_FIELDS = ("%m", "%d", "%H", "%M", "%S")
_BY_DAY_OF_YEAR = {7: "%Y%j", 9: "%Y%j%H", 11: "%Y%j%H%M", 13: "%Y%j%H%M%S", 14: "%Y%j%H%M%S%f"}


class Reading(NamedTuple):
    """One way to read a date."""

    rule: str
    pattern: str  # of the date alone, without the text around it
    end: int  # where the date then ends, counted back from the end of the URL


class NameDate(NamedTuple):
    """A date in a URL."""

    readings: list[Reading]  # the one that takes the most fields first
    depth: int  # 0 in the file's name, 1 in its folder's, and so on
    start: int  # counted back from the end of the URL
    word: str  # the letters before it, such as the "c" of a time of creation


def dates_in(url: str, unshared: int) -> Iterator[NameDate]:
    """Yield the dates of a URL from left to right. The files differ in its last `unshared` characters."""
    name = urls.file_name(url)
    folders = url[: url.rfind("/") + 1]
    near = len("/".join(url.split("/")[-_DEEPEST_FOLDER:]))
    for match in _YEAR.finditer(folders, len(url) - max(near, unshared)):
        yield from _date_at(url, match.start())
    for match in _YEAR.finditer(name):
        yield from _date_at(name, match.start())
    if scene := _LANDSAT_SCENE_ID.search(name):
        reading = Reading(f"name:%Y%j{scene[2]}", "%Y%j", len(name) - scene.end(1))
        yield NameDate([reading], 0, len(name) - scene.start(1), "")


def _date_at(text: str, start: int) -> Iterator[NameDate]:
    before = text[:start]
    rest = text[start:]
    if _LANDSAT_PATH_FOLLOWS.search(before) or (_NO_DATE_FOLLOWS.search(before) and not _DATE_AND_TIME.match(rest)):
        return
    readings = []
    for pattern, length in _date_patterns(rest):
        for spelling in _in_context(pattern, before, rest[length:]):
            # A rule reads the first date that fits it, which must be this one.
            match = find_date(text, spelling)
            if match and match.start == start:
                readings.append(Reading(f"name:{spelling}", pattern, len(rest) - length))
                break
    word = _WORD_BEFORE.search(before)
    if readings:
        yield NameDate(readings[::-1], rest.count("/"), len(rest), word[0].rstrip("-_=") if word else "")


def _in_context(pattern: str, before: str, after: str) -> Iterator[str]:
    """Yield a date's pattern with ever more of the text around it. Numbers there may differ from file to file."""
    tails = [""]
    if "/" in after and "/" not in pattern:
        tail = after[: after.index("/") + 1]
        tails = [tail.replace("%", "%%")]
        if re.search("[0-9]", tail):
            tails = [f"{tail[0]}*/", re.sub("[^-_./]+", "*", tail)]
    word = re.findall(r"[-_.][A-Za-z]+$|$", before)[0]
    separator = re.findall(r"[-_.]$|$", before)[0]
    for head in dict.fromkeys(["", word, separator, f"*{separator}"]):
        for tail in tails:
            yield head + pattern + tail


def _date_patterns(text: str) -> Iterator[tuple[str, int]]:
    """Yield ever longer patterns, each with how much of the text it takes. A run of digits is taken whole."""
    digits = len(text) - len(text.lstrip("0123456789"))
    if _MONTH_RANGE.match(text):
        yield "%Y%m", digits
        return
    if digits in _BY_DAY_OF_YEAR:
        yield _BY_DAY_OF_YEAR[digits], digits
    pattern = "%Y"
    position = 4
    fields = list(_FIELDS)
    if digits == 4:
        yield pattern, position
        if day := _DAY_OF_YEAR.match(text, position):
            pattern += f"{day[1]}%j"
            position = day.end()
            yield pattern, position
    elif digits == 7:
        pattern = "%Y%j"
        position = digits
    if "%j" in pattern:
        del fields[:2]
    while match := _MORE_FIELDS.match(text, position):
        count, has_tenths = divmod(len(match[2]), 2)
        if count > len(fields) or (has_tenths and (count, len(fields)) != (3, 3)):
            break
        pattern += match[1] + "".join(fields[:count]) + ("%f" if has_tenths else "")
        del fields[:count]
        position = match.end()
        yield pattern, position
    if fields[:1] == ["%H"] and (hour := _MARKED_HOUR.match(text, position)):
        yield f"{pattern}{re.sub('[^/]+', '*', hour[1])}%H{hour[2]}", hour.end()


def rules_with_the_year_last(many: Sequence[str]) -> list[str]:
    """Return the rules for dates such as 01-02-2024 that fit all the names: with the day first, the month, or both."""
    names = [urls.file_name(url) for url in many[:1]]
    match = _YEAR_LAST.search(names[0])
    if not match:
        return []
    names += map(urls.file_name, many[1:])
    spellings = [match[1].join(fields) for fields in (("%d", "%m", "%Y"), ("%m", "%d", "%Y"))]
    return [f"name:{spelling}" for spelling in spellings if all(find_date(name, spelling) for name in names)]
