"""Completing a date with a part of the name that stands apart from it, as the day does in 2020/01/sst_05.nc."""

import datetime as dt
import re
from collections.abc import Iterator, Mapping
from contextlib import suppress
from dataclasses import replace
from typing import NamedTuple

from virtualref.advice.suggest import names
from virtualref.advice.suggest.guess import DimensionGuess
from virtualref.advice.suggest.name_dates.patterns import MONTH_WORD, MONTHS, Reading, in_context
from virtualref.advice.suggest.name_dates.rivals import DatedName, Guesser

_MARKS = {"m": "m|mon?|month", "d": "d|day", "j": "d|day|doy", "H": "h|hr|hour|t"}  # the letters before each field
_DAYS_IN_A_MONTH = range(28, 32)
_DAYS_IN_A_YEAR = (365, 366)
_CLOCKS = {2: "%H", 4: "%H%M", 6: "%H%M%S"}  # by their digits


class _Completion(NamedTuple):
    """A date with one more field."""

    date: DatedName
    is_sure: bool  # whether the part can hardly be anything else


def completed(
    date: DatedName, parts: Mapping[names.NamePart, DimensionGuess], url: str, guess: Guesser
) -> DimensionGuess:
    """Return a date with each of some parts that fits as its next field. Both were found in `url`.

    Unless a part can be nothing else, the date without it becomes a rival.
    """
    for part, labels in parts.items():
        if completion := _complete(date, part, labels, url, guess):
            rivals = date.guess.rivals if completion.is_sure else (*date.guess.rivals, replace(date.guess, rivals=()))
            longer = completion.date._replace(guess=replace(completion.date.guess, rivals=rivals))
            return completed(longer, {other: parts[other] for other in parts if other is not part}, url, guess)
    return date.guess


def _complete(
    date: DatedName, part: names.NamePart, labels: DimensionGuess, url: str, guess: Guesser
) -> _Completion | None:
    """Return a date with a part of the name as its next field, if that fits all the files. `labels` are the part's."""
    is_apart = part.start <= date.reading.end or part.end >= date.place.start
    if not (is_apart and date.guess.is_instants):
        return None
    for field in _next_fields(date, part):
        with suppress(ValueError, OverflowError):
            pairs = zip(date.guess.moments, labels.firsts.tolist(), strict=True)
            expected = [_with_field(moment, field, value) for moment, value in pairs]
            for reading in _readings(date, part, field, url):
                dates = guess(reading.rule)
                if dates and dates.is_instants and dates.moments == expected:
                    place = date.place._replace(start=max(date.place.start, part.start))
                    return _Completion(DatedName(place, reading, dates), _is_sure(part, field))
    return None


def _next_fields(date: DatedName, part: names.NamePart) -> list[str]:
    """List the fields that a date lacks next, as far as a part looks like them."""
    if all(re.fullmatch(MONTH_WORD, text) for text in part.texts):
        return ["%b", "%B"] if date.is_only_a_year else []
    if part.suffix or not all(text.isdigit() for text in part.texts) or re.search("%-?[HI]", date.reading.pattern):
        return []
    widths = set(map(len, part.texts))
    if date.is_only_a_year:
        fields = ["%j"] if widths == {3} else ["%m"] if widths == {2} else ["%-m"]
    elif not date.has_a_day:
        fields = ["%d"] if widths == {2} else ["%-d"]
    elif widths == {1, 2}:
        numbers = set(map(int, part.texts))
        is_a_count = max(numbers) - min(numbers) < len(numbers) < 24
        fields = [] if is_a_count else ["%-H"]
    else:
        fields = [clock for width, clock in _CLOCKS.items() if widths == {width}]
    return [field for field in fields if _is_marked(part, field) or not (part.prefix or part.role)]


def _is_marked(part: names.NamePart, field: str) -> bool:
    return bool(re.fullmatch(_MARKS[field.lstrip("%-")[0]], part.prefix, re.IGNORECASE))


def _with_field(moment: dt.datetime, field: str, value: int | str) -> dt.datetime:
    """Set a field of a date. Raise ValueError if the value is none of that field."""
    if isinstance(value, str):
        return moment.replace(month=[month[:3] for month in MONTHS].index(value[:3].lower()) + 1)
    if field.endswith("m"):
        return moment.replace(month=value)
    if field.endswith("d"):
        return moment.replace(day=value)
    if field == "%j":
        return dt.datetime.strptime(f"{moment.year} {value}", "%Y %j")
    clock = dt.datetime.strptime(str(value).zfill(2 * field.count("%")), field.replace("-", ""))
    return dt.datetime.combine(moment, clock.time())


def _readings(date: DatedName, part: names.NamePart, field: str, url: str) -> Iterator[Reading]:
    """Yield the rules that may read a date and a field of it, whichever comes first."""
    pieces = [(date.place.start, date.reading.end, date.reading.pattern), (part.start, part.end, field)]
    (start, first_end, first), (second_start, end, second) = sorted(pieces, reverse=True)
    between = url[len(url) - first_end : len(url) - second_start]
    after = url[len(url) - end :]
    loosely = re.sub(r"[^/]+(?=[-_.][A-Za-z]*$|/)", "*", between)
    for text in dict.fromkeys([loosely, between]):
        pattern = first + text.replace("%", "%%") + second
        for following in ("", after[:1]):
            for spelling in in_context(pattern + following, url[: len(url) - start], after[len(following) :]):
                yield Reading(f"name:{spelling}", pattern, end)


def _is_sure(part: names.NamePart, field: str) -> bool:
    """Tell whether a part is named as a field, or has all the values that the field has."""
    if field in ("%b", "%B") or (len(part.prefix) > 1 and _is_marked(part, field)):
        return True
    numbers = set(map(int, part.texts))
    if field.endswith("H"):
        return any(numbers == set(range(0, 24, step)) for step in (1, 3, 6)) and part.texts >= {"00"}
    lasts = {"m": (12,), "d": _DAYS_IN_A_MONTH, "j": _DAYS_IN_A_YEAR}.get(field[-1], ())
    return any(numbers == set(range(1, last + 1)) for last in lasts)
