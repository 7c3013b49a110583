"""Finding the dates in one URL, and the `name:` rules that would read each of them."""

import re
import string
from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple

from virtualref.storage import urls
from virtualref.update.describing.name_patterns import ZONES, find_date

MONTHS = (
    *("january", "february", "march", "april", "may", "june"),
    *("july", "august", "september", "october", "november", "december"),
)
MONTH_WORD = f"(?<![A-Za-z])(?i:{'|'.join([*MONTHS, *(month[:3] for month in MONTHS)])})(?![A-Za-z])"

_DEEPEST_FOLDER = 6  # how many levels above a file a date that all the files share may be
_YEAR = re.compile(r"(?<![0-9])(?=18[5-9][0-9]|19[0-9]{2}|2[0-2][0-9]{2})")
_NO_DATE_FOLLOWS = re.compile(r"(?i)(?<![a-z])(v|ver|version|orbit_?)$")
_WORD_BEFORE = re.compile("(?<![A-Za-z0-9])([A-Za-z]+|[A-Za-z]{2,}[-_=])$")
_DATE_AND_TIME = re.compile("[0-9]{8}T[0-9]{6}")
_LANDSAT_PATH_FOLLOWS = re.compile("L[COTEM][0-9]{2}_(L[12][A-Z]{2}_)?$")
_LANDSAT_SCENE_ID = re.compile("L[COTEM][0-9]{7}([0-9]{7})([A-Z]{3})[0-9]{2}")  # with its day and its ground station
_SEPARATORS = "|[-_/:.Tt ]|[._/][tT]|-S|/(?:month|day|hour)=|/M(?=[0-9]{2}/D)|/D|(?<=^[0-9]{4})m(?=[0-9]{4})"
_MORE_FIELDS = re.compile(rf"({_SEPARATORS})([0-9]{{2,}})(?![0-9])")
_RECENT_YEAR = "(?:19|20)[0-9]{2}"
_WHOLE_DATE = re.compile(rf"{_RECENT_YEAR}([-_.]?)(0[1-9]|1[0-2])\1[0-3][0-9]")
_WHOLE_DAY_OF_YEAR = re.compile(f"[-_]{_RECENT_YEAR}[0-3][0-9]{{2}}(?![0-9])")
# A resolution or the length of a period.
_MEASURE = re.compile(r"([-_.][0-9]+|[-_][1-9][0-9]\.[27]?5)(?i:k?m|deg|d|days?)(?![0-9A-Za-z])")
# An hour that is marked as one may come later, as in NCEP's hrrr.20240101/conus/hrrr.t06z.
_MARKED_HOUR = re.compile(r"((?:(?![0-9]{6}).)*?)(?<![0-9])[0-9]{2}(z|Z|UTC|utc)(?![a-z])")
_HALF_OF_DAY = re.compile("([-_. ]?)(?i:am|pm)(?![A-Za-z])")
_SHORT_HOUR = re.compile("([-_. T])[0-9]{1,2}([-_. ]?)(?i:am|pm)(?![A-Za-z])")
_ZONES = {
    "%z": re.compile("([_ ]?(?:UTC|GMT)?)[+-](?:0[0-9]|1[0-4]):?(?:00|30|45)(?![0-9A-Za-z])"),
    "%-z": re.compile("([_ ]?(?:UTC|GMT)|(?<=:[0-9]{2}))[+-](?:0?[0-9]|1[0-4])(?![0-9:A-Za-z])"),
    "%Z": re.compile(f"([-_. ]?)(?:{'|'.join(name for name, hours in ZONES.items() if hours)})(?![A-Za-z])"),
}
_DAY_OF_YEAR = re.compile(r"([-_./]|[-_.]?(?:d|doy|DOY))[0-9]{3}(?![0-9])")
_MONTH_RANGE = re.compile("[0-9]{6}[-_](?:18|19|2[0-2])[0-9]{2}(?:0[1-9]|1[0-2])(?![0-9])")
_SHORT = "[1-9][0-9]?"  # a month or a day without a leading zero
_ENDS = "(?![0-9A-SU-Za-z])"
_SHORT_MONTH_AND_DAY = re.compile(f"([-_./]|/month=){_SHORT}(?=(\\1|/day=){_SHORT}{_ENDS})")
_NAMED_MONTH = re.compile(f"([-_./ ]?){MONTH_WORD}")
_DAY = re.compile(f"([-_./ ]?|/day=)[0-9]{{1,2}}{_ENDS}")
_FIELDS = ("%m", "%d", "%H", "%M", "%S")
_CLOCK = _FIELDS[2:]
_BY_DAY_OF_YEAR = {7: "%Y%j", 9: "%Y%j%H", 11: "%Y%j%H%M", 13: "%Y%j%H%M%S", 14: "%Y%j%H%M%S%f"}
_WITH_FRACTION = range(15, 21)  # the digits of a date whose seconds have decimals
_YEAR_LAST = {  # for each expression its patterns, the likeliest last. The expression's groups fill their braces
    rf"(?<![0-9])[0-3][0-9]([-_.]?)[0-3][0-9]\1{_RECENT_YEAR}": ("%m{0}%d{0}%Y", "%d{0}%m{0}%Y"),
    rf"(?<![0-9A-Za-z])(?<![0-9][-_.]){_SHORT}([-_.]){_SHORT}\1{_RECENT_YEAR}(?![0-9]|\1[0-9])": (
        "%-m{0}%-d{0}%Y",
        "%-d{0}%-m{0}%Y",
    ),
    rf"(?<![0-9A-Za-z])[0-9]{{1,2}}([-_. ]?){MONTH_WORD}\1{_RECENT_YEAR}": ("%-d{0}%B{0}%Y", "%-d{0}%b{0}%Y"),
    rf"{MONTH_WORD}([-_. ]?)[0-9]{{1,2}}([-_. ]){_RECENT_YEAR}": ("%B{0}%-d{1}%Y", "%b{0}%-d{1}%Y"),
    rf"{MONTH_WORD}([-_. ]?){_RECENT_YEAR}(?![0-9])": ("%B{0}%Y", "%b{0}%Y"),
}
_LONG_NUMBER = re.compile("[0-9]{12,}")
_HALVES = {  # the patterns for each half of a number that is two dates, with their digits
    "%Y": 4,
    "%Y%m": 6,
    "%y%m%d": 6,
    "%Y%j": 7,
    "%Y%m%d": 8,
    "%Y%m%d%H": 10,
    "%Y%m%d%H%M": 12,
    "%Y%m%d%H%M%S": 14,
}
_ORDERS = {f"{_RECENT_YEAR}[0-9]{{4}}": ("%Y%m%d",), f"[0-9]{{4}}{_RECENT_YEAR}": ("%m%d%Y", "%d%m%Y")}

_Pattern = tuple[str, int]  # a strftime pattern, and the number of characters that it takes from a text


class Reading(NamedTuple):
    """One way to read a date in a URL: a `name:` rule, and what it takes."""

    rule: str
    pattern: str  # of the date alone, without the text around it
    end: int  # where the date then ends, counted back from the end of the URL


class NameDate(NamedTuple):
    """A place in a URL where a date begins, with the ways to read that date."""

    readings: list[Reading]  # the reading that takes the most fields comes first
    depth: int  # 0 in the file's name, 1 in its folder's, and so on
    start: int  # counted back from the end of the URL
    word: str  # the letters before it, such as the "c" of a time of creation
    is_unusual: bool = False  # whether its year comes last, or it is the end of a longer number


def dates_in(url: str, unshared: int) -> list[NameDate]:
    """Return the dates in a URL from left to right. The files differ in its last `unshared` characters."""
    name = urls.file_name(url)
    dates = [date for text, starts in _search_areas(url, unshared) for date in _dates_within(text, starts)]
    if scene := _LANDSAT_SCENE_ID.search(name):
        reading = Reading(f"name:%Y%j{scene[2]}", "%Y%j", len(name) - scene.end(1))
        dates.append(NameDate([reading], 0, len(name) - scene.start(1), ""))
    return sorted((date for date in dates if date.readings), key=lambda date: -date.start)


def halves_of_numbers(url: str, unshared: int) -> Iterator[tuple[NameDate, NameDate]]:
    """Yield the two halves of each number in a URL that could be two dates."""
    for text, starts in _search_areas(url, unshared):
        for match in _YEAR.finditer(text, starts.start, starts.stop):
            digits = re.findall("^[0-9]*", text[match.start() :])[0]
            for pattern, half in _HALVES.items():
                if len(digits) == 2 * half and _YEAR.match(digits[half:]):
                    start = _date_at(text, match.start(), [(pattern, half)])
                    end = _date_at(text, match.start() + half, [(pattern, half)])
                    yield start, end


def _search_areas(url: str, unshared: int) -> list[tuple[str, range]]:
    """Return the two texts to search for dates, each with the positions at which a date may begin.

    They are the whole URL, for dates in its folders, and the name of the file.
    """
    name = urls.file_name(url)
    near = len("/".join(url.split("/")[-_DEEPEST_FOLDER:]))
    in_folders = range(max(len(url) - max(near, unshared), 0), url.rfind("/") + 1)
    return [(url, in_folders), (name, range(len(name)))]


def _dates_within(text: str, starts: range) -> Iterator[NameDate]:
    """Yield the dates that begin at some positions in a text, with the year first, last, or within a long number."""
    for match in _YEAR.finditer(text, starts.start, starts.stop):
        before = text[: match.start()]
        rest = text[match.start() :]
        is_a_path = _LANDSAT_PATH_FOLLOWS.search(before) and not _WHOLE_DATE.match(rest)
        is_a_version = _NO_DATE_FOLLOWS.search(before) and not _DATE_AND_TIME.match(rest)
        if not (is_a_path or is_a_version):
            yield _date_at(text, match.start(), _with_the_year_first(rest))
    for expression, formats in _YEAR_LAST.items():
        for match in re.compile(expression).finditer(text, starts.start, starts.stop):
            days = [template.format(*match.groups()) for template in formats]
            patterns = _with_the_year_last(text[match.start() :], days, len(match[0]))
            yield _date_at(text, match.start(), patterns)._replace(is_unusual=True)
    for match in _LONG_NUMBER.finditer(text, starts.start, starts.stop):
        yield _date_at(text, match.start(), _ending_a_number(match[0]))._replace(is_unusual=True)


def _date_at(text: str, start: int, patterns: Iterable[_Pattern]) -> NameDate:
    """Describe the date at a position in a text, with a reading for each pattern that fits.

    Among patterns that take the same amount of text, the last one given becomes the first reading.
    """
    before = text[:start]
    rest = text[start:]
    readings = []
    for pattern, length in sorted(patterns, key=lambda pair: pair[1]):
        for full_pattern in in_context(pattern, before, rest[length:]):
            # A rule reads the first date that fits it, which must be this one.
            match = find_date(text, full_pattern)
            if match and match.start == start + pattern.index("%"):
                readings.append(Reading(f"name:{full_pattern}", pattern, len(rest) - length))
                break
    word = _WORD_BEFORE.search(before)
    return NameDate(readings[::-1], rest.count("/"), len(rest), word[0].rstrip("-_=") if word else "")


def in_context(pattern: str, before: str, after: str) -> Iterator[str]:
    """Yield a date's pattern with more and more of the text `before` and `after` it, to single that date out.

    Numbers in that text become wildcards, because they may differ from file to file.
    """
    tails = [""]
    if "/" in after and "/" not in pattern:
        tail = after[: after.index("/") + 1]
        tails = [tail.replace("%", "%%")]
        if re.search("[0-9]", tail):
            tails = [f"{tail[0].lstrip(string.digits)}*/", re.sub("[^-_./]+", "*", tail)]
    word = re.findall(r"[-_.][A-Za-z]+$|$", before)[0]
    separator = re.findall(r"[-_.+]$|$", before)[0]
    for head in dict.fromkeys(["", word, separator, f"*{separator}"]):
        for tail in tails:
            yield head + pattern + tail


def _with_the_year_first(text: str) -> Iterator[_Pattern]:
    """Yield the patterns for a text that begins with the year of a date. A run of digits is taken whole."""
    digits = len(text) - len(text.lstrip("0123456789"))
    if _MONTH_RANGE.match(text):
        yield "%Y%m", digits
        return
    if digits in _WITH_FRACTION:
        yield "%Y%m%d%H%M%S%f", digits
    if digits in _BY_DAY_OF_YEAR:
        yield _BY_DAY_OF_YEAR[digits], digits
    if digits == 4:
        yield "%Y", digits
        yield from _with_an_unusual_month(text)
    if digits == 4 and (day := _DAY_OF_YEAR.match(text, digits)):
        yield f"%Y{day[1]}%j", day.end()
        yield from _with_more_fields(text, f"%Y{day[1]}%j", day.end(), _CLOCK)
    elif digits == 7:
        yield from _with_more_fields(text, "%Y%j", digits, _CLOCK)
    else:
        yield from _with_more_fields(text, "%Y", 4, _FIELDS)


def _with_an_unusual_month(text: str) -> Iterator[_Pattern]:
    """Yield the patterns for a year that is followed by the name of a month, or by numbers without leading zeros."""
    for expression, field in ((_SHORT_MONTH_AND_DAY, "%-m"), (_NAMED_MONTH, "%B"), (_NAMED_MONTH, "%b")):
        if month := expression.match(text, 4):
            yield f"%Y{month[1]}{field}", month.end()
            if day := _DAY.match(text, month.end()):
                pattern = f"%Y{month[1]}{field}{day[1]}%-d"
                yield pattern, day.end()
                yield from _with_more_fields(text, pattern, day.end(), _CLOCK)


def _with_the_year_last(text: str, patterns: Sequence[str], length: int) -> Iterator[_Pattern]:
    """Yield the patterns that take `length` characters up to a date's year, alone and with any clock time after it."""
    for pattern in patterns:
        if not text[length : length + 1].isdigit():
            yield pattern, length
        if "d" in pattern:
            yield from _with_more_fields(text, pattern, length, _CLOCK)


def _ending_a_number(number: str) -> Iterator[_Pattern]:
    """Yield the patterns for a date that follows other digits, such as those of a version."""
    for clock in ("", "%H%M", "%H%M%S"):
        start = len(number) - 8 - len(clock)
        for expression, days in _ORDERS.items():
            if start > 0 and re.match(expression, number[start:]):
                yield from ((number[:start] + day + clock, len(number)) for day in days)


def _with_more_fields(text: str, pattern: str, position: int, wanted: Sequence[str]) -> Iterator[_Pattern]:
    """Yield longer and longer patterns, which add the `wanted` fields that follow a position in a text.

    A pattern that has the hour is also yielded with any AM, PM or time zone that follows.
    """
    fields = list(wanted)
    while True:
        if fields[:1] == ["%H"] and (hour := _SHORT_HOUR.match(text, position)):
            yield f"{pattern}{hour[1]}%-I{hour[2]}%p", hour.end()
            return
        match = _MORE_FIELDS.match(text, position)
        if match is None or (match[1] and _is_no_field(match, pattern)):
            break
        count, has_tenths = divmod(len(match[2]), 2)
        is_whole_clock = count == len(fields) == len(_CLOCK)  # only the seconds can have tenths
        if count > len(fields) or (has_tenths and not is_whole_clock):
            break
        pattern += match[1] + "".join(fields[:count]) + ("%f" if has_tenths else "")
        del fields[:count]
        position = match.end()
        yield pattern, position
        if "%H" in pattern:
            yield from _with_the_kind_of_clock(text, pattern, position)
    if fields[:1] == ["%H"] and (hour := _MARKED_HOUR.match(text, position)):
        yield f"{pattern}{re.sub('[^/]+', '*', hour[1])}%H{hour[2]}", hour.end()


def _is_no_field(number: re.Match[str], pattern: str) -> bool:
    """Return whether a number after a date is not a field of it, because it starts another date or has a unit."""
    text = number.string
    is_a_day_of_year = "%j" in pattern and _WHOLE_DAY_OF_YEAR.match(text, number.start())
    return bool(_WHOLE_DATE.match(text, number.start(2)) or is_a_day_of_year or _MEASURE.match(text, number.start()))


def _with_the_kind_of_clock(text: str, pattern: str, position: int) -> Iterator[_Pattern]:
    """Yield a pattern with the AM or PM that follows it, and with its time zone."""
    if half := _HALF_OF_DAY.match(text, position):
        pattern = f"{pattern.replace('%H', '%I')}{half[1]}%p"
        position = half.end()
        yield pattern, position
    for field, expression in _ZONES.items():
        if zone := expression.match(text, position):
            yield f"{pattern}{zone[1]}{field}", zone.end()
