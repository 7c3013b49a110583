"""What the dates in the files' names are the dates of, and where they can be read in two ways.

Landsat, Sentinel, MODIS, VIIRS and GOES all put the start of the acquisition first in a product's name. The dates that
follow are those of its end or of its processing.
"""

import re
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from virtualref.concat.suggest import names
from virtualref.concat.suggest.date_patterns import NameDate, Reading, dates_in, rules_with_the_year_last
from virtualref.concat.suggest.guess import DimensionGuess, disagreeing
from virtualref.storage import urls

Guesser = Callable[[str], DimensionGuess | None]  # tries a rule on all the files
_is_processing_word = re.compile("(?i)c|p|proc|processed|created|generated").fullmatch
_is_valid_word = re.compile("(?i)d|e|f|t|v|vt|fc|to|end|for|date|time|valid|target").fullmatch
_has_month_word = re.compile("(?i)month|(?<![a-z])[a-z]?mon(?![a-z])").search
_BARE_LAST_FIELD = re.compile(r"[-_.](%H|%M|%j|%H%M%S)$")
_LAST_HOUR = 23
_MOST_MEMBERS = 100


class DatedName(NamedTuple):
    """A date that all the names have."""

    place: NameDate
    reading: Reading
    guess: DimensionGuess

    @property
    def is_only_a_year(self) -> bool:
        return self.reading.pattern == "%Y"


class NameDates:
    """The dates in some names. `many` are the URLs of all files, and `guess` labels those that were scanned."""

    def __init__(self, many: Sequence[str], guess: Guesser) -> None:
        self._urls = many
        self._name = urls.file_name(many[0])
        self._guess = guess
        self.dates = list(self._read_all())

    def _read_all(self) -> Iterator[DatedName]:
        for place in dates_in(self._urls[0], len(names.unshared_part(self._urls))):
            for reading in place.readings:
                if guess := self._guess(reading.rule):
                    yield DatedName(place, reading, guess)
                    break

    def guesses(self, has_role: Callable[[str], bool]) -> list[DimensionGuess]:
        """Return a guess for each date, the likeliest first. `has_role` tells what the files show elsewhere."""
        ranked = []
        for date in self.dates:
            is_doubtful = self._may_be_of_processing(date) or self._may_be_no_day(date)
            rivals = [*self._earlier_dates(date), *self._as_days(date)]
            rivals += self._without_last_field(date, has_role)
            guess = replace(date.guess, is_doubtful=is_doubtful, rivals=tuple(rivals))
            distinct = len(set(guess.firsts.tolist()))
            ranked.append(((is_doubtful, -distinct, guess.precision, date.place.depth > 0), guess))
        ranked.sort(key=lambda pair: pair[0])
        return [*self._with_the_year_last(), *(guess for _, guess in ranked)]

    def _neighbours(self, date: DatedName) -> list[DatedName]:
        """Return the other dates in the same file's or folder's name."""
        return [other for other in self.dates if other is not date and other.place.depth == date.place.depth]

    def _may_be_of_processing(self, date: DatedName) -> bool:
        neighbours = [other for other in self._neighbours(date) if not other.is_only_a_year]
        if neighbours and _is_processing_word(date.place.word):
            return True
        preceding = [other for other in neighbours if other.place.start > date.place.start]
        preceding = [other for other in preceding if not _is_processing_word(other.place.word)]
        if any(other.guess.varies or not _is_valid_word(date.place.word) for other in preceding):
            return True
        # A folder may be named for the day on which its files were made or fetched.
        deeper = [other for other in self.dates if other.place.depth < date.place.depth]
        return any(_is_later(date, other) for other in deeper)

    def _may_be_no_day(self, date: DatedName) -> bool:
        """Tell whether the 014 in 2018/014 may be Landsat's path and no day of the year, as other dates show."""
        if not (re.search("%Y.+%j", date.reading.pattern) and date.guess.is_instants):
            return False
        others = [other for other in self.dates if other is not date and other.guess.is_instants]
        return bool(others) and all(len(disagreeing(date.guess, other.guess)) for other in others)

    def _earlier_dates(self, date: DatedName) -> list[DimensionGuess]:
        """Return the dates that follow one in the name but precede it in time, so that they are not of its making."""
        following = [other for other in self._neighbours(date) if other.place.start < date.place.start]
        earlier = [other for other in following if _is_later(date, other) and not other.is_only_a_year]
        return [replace(other.guess, what="the second date in the name", is_doubtful=True) for other in earlier[:1]]

    def _as_days(self, date: DatedName) -> list[DimensionGuess]:
        """Return the reading of 200610 as 10 June 2020, unless something shows that it is October 2006."""
        if date.reading.pattern != "%Y%m" or not date.guess.is_instants or _has_month_word(self._name):
            return []
        months = set(date.guess.firsts.view("M8[ns]").astype("M8[M]").astype(int).tolist())
        decembers = [month for month in months if month % 12 == 11]
        if any(month + 1 in months or months >= set(range(month - 11, month)) for month in decembers):
            return []
        years = [other.guess for other in self.dates if other is not date and other.guess.is_instants]
        if any(not len(disagreeing(date.guess, year)) for year in years):
            return []
        days = self._guess(date.reading.rule.replace("%Y%m", "%y%m%d"))
        return [replace(days, what="the date in the name, with a year of two digits")] if days else []

    def _without_last_field(self, date: DatedName, has_role: Callable[[str], bool]) -> list[DimensionGuess]:
        """Return the reading of 20240101_01 as a day and a lead time, a member or a version, if it may be."""
        field = _BARE_LAST_FIELD.search(date.reading.pattern)
        shorter = date.place.readings[date.place.readings.index(date.reading) + 1 :]
        following = self._urls[0][len(self._urls[0]) - date.reading.end :]
        if not (field and shorter and date.guess.is_instants) or re.match("(?i)z|[-_]?utc", following):
            return []
        dates = date.guess.firsts.view("M8[ns]").astype("M8[us]").tolist()
        numbers = {int(moment.strftime(field[1])) for moment in dates}
        if field[1] == "%H%M%S":  # as Landsat's path and row would be read
            is_in_doubt = date.guess.varies and len(numbers) == 1 and min(numbers) % 100 not in (0, 59)
        else:
            may_be_a_lead = bool(names.has_forecast_word(self._name)) and not has_role("step")
            may_be_a_member = bool(names.has_member_word(self._name)) and not has_role("member")
            is_in_doubt = may_be_a_lead or may_be_a_member or _are_odd_for_a_clock(numbers, date.reading.pattern)
        rival = self._guess(shorter[0].rule) if is_in_doubt and numbers != {0} else None
        return [replace(rival, what="the date in the name, without the number after it")] if rival else []

    def _with_the_year_last(self) -> list[DimensionGuess]:
        guesses = []
        for rule in rules_with_the_year_last(self._urls):
            first = "day" if rule.startswith("name:%d") else "month"
            if guess := self._guess(rule):
                guesses.append(replace(guess, what=f"the date in the name, with the {first} first"))
        if len(guesses) == 2 and not np.array_equal(guesses[0].firsts, guesses[1].firsts):
            return [replace(guesses[0], rivals=(guesses[1],))]
        return guesses[:1]


def _is_later(date: DatedName, other: DatedName) -> bool:
    """Tell whether a date is never before another, which varies, and is clearly after it in some file."""
    if not (other.guess.varies and date.guess.is_instants and other.guess.is_instants):
        return False
    return bool((date.guess.firsts >= other.guess.firsts).all() and len(disagreeing(date.guess, other.guess)))


def _are_odd_for_a_clock(numbers: set[int], pattern: str) -> bool:
    """Tell whether the hours, minutes or days of the year that names have look as much like a count of something."""
    counts_from_one = numbers == set(range(1, len(numbers) + 1))
    are_thirds = all(number % 3 == 0 for number in numbers)
    if pattern.endswith("%j"):
        return counts_from_one and len(numbers) <= _MOST_MEMBERS
    if pattern.endswith("%H"):
        return (counts_from_one and len(numbers) < _LAST_HOUR) or (len(numbers) == 1 and not are_thirds)
    if all(number % 5 == 0 for number in numbers):
        return False
    return "%Y%m%d" in pattern or (are_thirds and 0 in numbers)
