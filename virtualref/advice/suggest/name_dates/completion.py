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


def complete_date(
    date: DatedName, parts: Mapping[names.NamePart, DimensionGuess], url: str, guess: Guesser
) -> DimensionGuess:
    """Extend a date by each of the given parts of the name that fits as its next field.

    Unless a part can be nothing but that field, the date without it becomes a rival.

    Parameters
    ----------
    parts
        The parts of the name, each with the labels that it gives the files.
    url
        The URL in which the date and the parts were found.
    guess
        Tries a rule on all the scanned files.
    """
    for part, labels in parts.items():
        if completion := _add_field(date, part, labels, url, guess):
            rivals = date.guess.rivals if completion.is_sure else (*date.guess.rivals, replace(date.guess, rivals=()))
            longer = completion.date._replace(guess=replace(completion.date.guess, rivals=rivals))
            return complete_date(longer, {other: parts[other] for other in parts if other is not part}, url, guess)
    return date.guess


def _add_field(
    date: DatedName, part: names.NamePart, labels: DimensionGuess, url: str, guess: Guesser
) -> _Completion | None:
    """Return a date with a part of the name as its next field, or None unless that fits the part's `labels`."""
    is_apart = part.start <= date.reading.end or part.end >= date.place.start
    if not (is_apart and date.guess.is_instants):
        return None
    for field in _next_fields(date, part):
        with suppress(ValueError, OverflowError):
            pairs = zip(date.guess.moments, labels.firsts.tolist(), strict=True)
            expected = [_with_field(moment, field, value) for moment, value in pairs]
            for reading in _joint_readings(date, part, field, url):
                dates = guess(reading.rule)
                if dates and dates.is_instants and dates.moments == expected:
                    place = date.place._replace(start=max(date.place.start, part.start))
                    return _Completion(DatedName(place, reading, dates), _is_sure(part, field))
    return None


def _next_fields(date: DatedName, part: names.NamePart) -> list[str]:
    """Return the strftime fields that a part of the name could be, among those that a date needs next."""
    if all(re.fullmatch(MONTH_WORD, text) for text in part.texts):
        return ["%b", "%B"] if date.is_only_a_year else []
    has_an_hour = re.search("%-?[HI]", date.reading.pattern)
    if has_an_hour or part.suffix or not all(text.isdigit() for text in part.texts):
        return []
    field = _numeric_field(date, part)
    if not field:
        return []
    is_unmarked = not (part.prefix or part.role)
    return [field] if is_unmarked or _is_marked(part, field) else []


def _numeric_field(date: DatedName, part: names.NamePart) -> str:
    """Return the field that follows a date and has as many digits as a part of the name, or "" if there is none."""
    widths = set(map(len, part.texts))
    if date.is_only_a_year:
        if widths == {3}:
            return "%j"
        return "%m" if widths == {2} else "%-m"
    if not date.has_a_day:
        return "%d" if widths == {2} else "%-d"
    if widths == {1, 2}:
        numbers = set(map(int, part.texts))
        is_a_count = max(numbers) - min(numbers) < len(numbers) < 24
        return "" if is_a_count else "%-H"
    return _CLOCKS.get(min(widths), "") if len(widths) == 1 else ""


def _is_marked(part: names.NamePart, field: str) -> bool:
    """Return whether the letters before a part of the name say that it is a given field, as "day" does."""
    return bool(re.fullmatch(_MARKS[field.lstrip("%-")[0]], part.prefix, re.IGNORECASE))


def _with_field(moment: dt.datetime, field: str, value: int | str) -> dt.datetime:
    """Return a date with one strftime field set to a value. Raise ValueError if the field cannot have that value."""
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


def _joint_readings(date: DatedName, part: names.NamePart, field: str, url: str) -> Iterator[Reading]:
    """Yield the readings that take both a date and a separate field of it, in the order in which the URL has them."""
    pieces = [(date.place.start, date.reading.end, date.reading.pattern), (part.start, part.end, field)]
    (start, first_end, first), (second_start, end, second) = sorted(pieces, reverse=True)
    between = url[len(url) - first_end : len(url) - second_start]
    after = url[len(url) - end :]
    loosely = re.sub(r"[^/]+(?=[-_.][A-Za-z]*$|/)", "*", between)
    for text in dict.fromkeys([loosely, between]):
        pattern = first + text.replace("%", "%%") + second
        for following in ("", after[:1]):
            for full_pattern in in_context(pattern + following, url[: len(url) - start], after[len(following) :]):
                yield Reading(f"name:{full_pattern}", pattern, end)


def _is_sure(part: names.NamePart, field: str) -> bool:
    """Return whether a part is certainly a field: it is named as that field, or has all of the field's values."""
    if field in ("%b", "%B") or (len(part.prefix) > 1 and _is_marked(part, field)):
        return True
    numbers = set(map(int, part.texts))
    if field.endswith("H"):
        return any(numbers == set(range(0, 24, step)) for step in (1, 3, 6)) and part.texts >= {"00"}
    lasts = {"m": (12,), "d": _DAYS_IN_A_MONTH, "j": _DAYS_IN_A_YEAR}.get(field[-1], ())
    return any(numbers == set(range(1, last + 1)) for last in lasts)
