"""Finding the rivals of a date in the files' names: other ways to read the same text."""

import re
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import pairwise
from typing import NamedTuple

import numpy as np

from virtualref.advice.suggest import names
from virtualref.advice.suggest.guess import DimensionGuess, disagreeing_files
from virtualref.advice.suggest.name_dates.patterns import NameDate, Reading
from virtualref.advice.suggest.sample import MOST_FILES
from virtualref.storage import urls
from virtualref.update.describing.name_patterns import find_in_url

Guesser = Callable[[str], DimensionGuess | None]  # tries a rule on all the files that were scanned
_has_month_word = re.compile("(?i)month|(?<![a-z])[a-z]?mon(?![a-z])").search
_has_period_word = re.compile("(?i)week|pentad|dekad").search
_is_period_mark = re.compile("(?i)p|w|wk").fullmatch
_BARE_LAST_FIELD = re.compile(r"[-_.](%H|%M|%j|%H%M%S|%-d)$")
_WITH_A_SHORT_YEAR = {
    "%Y%m": "%y%m%d",
    "%Y%m%d": "%y%m%d%H",
    "%Y%m%d%H": "%y%m%d%H%M",
    "%Y%m%d%H%M": "%y%m%d%H%M%S",
    "%Y%j": "%y%j%H",
    "%Y%j%H": "%y%j%H%M",
    "%Y%j%H%M": "%y%j%H%M%S",
}
_LAST_HOUR = 23
_MOST_MEMBERS = 100
_PENTADS_IN_A_MONTH = 6
_FEWEST_BUNCHED_MONTHS = 4  # the first days of fewer months are taken for a sample of daily files
_PERIODS_IN_A_YEAR = (12, 24, 36, 46, 52, 53, 72, 73)  # from months to pentads


class DatedName(NamedTuple):
    """A date that all the names have: its place in the first URL, how it is read, and the labels that it gives."""

    place: NameDate
    reading: Reading
    guess: DimensionGuess

    @property
    def is_only_a_year(self) -> bool:
        """Whether the date has no field but its year."""
        return self.reading.pattern == "%Y"

    @property
    def has_a_day(self) -> bool:
        """Whether the date has a day of the month or of the year."""
        return bool(re.search("%-?[dj]", self.reading.pattern))

    def overlaps(self, start: int, end: int) -> bool:
        """Return whether the date shares text with a stretch of the URL, which is counted back from the URL's end."""
        return end < self.place.start and self.reading.end < start

    @property
    def description(self) -> str:
        """A phrase for the labels. It names the order of the fields, or the time zone, if that could be in doubt."""
        if first := re.match("[0-9]*%-?([dm]).?%-?[dm]", self.reading.pattern):
            return f"the date in the name, with the {'day' if first[1] == 'd' else 'month'} first"
        if re.search("%-?[zZ]", self.reading.pattern):
            return "the date in the name, converted to UTC from the zone that follows it"
        return self.guess.description


@dataclass(frozen=True)
class Rivals:
    """Finds the other readings of each date in some names.

    Attributes
    ----------
    urls, parts, dates
        The URLs of all the files, the parts in which they differ, and the dates in them.
    guess
        Tries a rule on all the scanned files.
    has_role
        Returns whether the files show a "step" or a "member" elsewhere.
    """

    urls: Sequence[str]
    parts: Sequence[names.NamePart]
    guess: Guesser
    dates: Sequence[DatedName]
    has_role: Callable[[str], bool]

    def of(self, date: DatedName) -> list[DimensionGuess]:
        """Return the other readings of a date that fit all the files, and give different labels."""
        if not date.guess.is_instants:
            return []
        finders = [self._with_the_month_first, self._with_a_short_year, self._as_periods, self._as_seasons]
        finders += [self._without_last_field, self._without_offset, self._without_a_decimal]
        rivals = (rival for find in finders for rival in find(date))
        return [rival for rival in rivals if not np.array_equal(rival.firsts, date.guess.firsts)]

    @property
    def _name(self) -> str:
        """The name of the first file, without its folders."""
        return urls.file_name(self.urls[0])

    def _by_rule(self, rule: str, how: str) -> Iterator[DimensionGuess]:
        """Yield the guess of a rule if it fits all the files. `how` is a phrase that says how it reads the date."""
        if guess := self.guess(rule):
            yield replace(guess, description=f"the date in the name, {how}")

    def _without_trailing_field(self, date: DatedName, how: str) -> Iterator[DimensionGuess]:
        """Yield the first reading that leaves out the last field of a date."""
        for reading in date.place.readings:
            if reading.end > date.reading.end and date.reading.pattern.startswith(reading.pattern):
                yield from self._by_rule(reading.rule, how)
                return

    def _with_the_month_first(self, date: DatedName) -> Iterator[DimensionGuess]:
        """Yield the reading of 01-02-2020 as 2 January."""
        pattern = re.sub("^([0-9]*%-?)d(.?%-?)m", r"\1m\2d", date.reading.pattern)
        for reading in date.place.readings:
            if reading.pattern == pattern != date.reading.pattern:
                yield from self._by_rule(reading.rule, "with the month first")

    def _with_a_short_year(self, date: DatedName) -> Iterator[DimensionGuess]:
        """Yield the reading of 200610 as 10 June 2020, or of 2006011205 as five past twelve on 1 June 2020."""
        pattern = date.reading.pattern
        if pattern not in _WITH_A_SHORT_YEAR:
            return
        rule = date.reading.rule.replace(pattern, _WITH_A_SHORT_YEAR[pattern])
        if pattern == "%Y%m":
            is_in_doubt = not (_has_month_word(self._name) or _cross_a_new_year(date.guess))
        elif pattern == "%Y%j":
            is_in_doubt = self._is_regular(rule) and not self._is_regular(date.reading.rule)
        elif pattern == "%Y%m%d":  # whose days would be the hours
            is_in_doubt = date.guess.varies and {moment.day for moment in date.guess.moments} <= {6, 12, 18}
        else:  # whose hours would be the minutes
            hours = {moment.hour for moment in date.guess.moments}
            is_in_doubt = any(hours) and all(hour % 5 == 0 for hour in hours)
        others = [other.guess for other in self.dates if other is not date and other.guess.is_instants]
        if is_in_doubt and all(len(disagreeing_files(date.guess, other)) for other in others):
            yield from self._by_rule(rule, "with a year of two digits")

    def _is_regular(self, rule: str) -> bool:
        """Return whether a rule gives the first files three or more dates, at even steps."""
        dates = set()
        for url in self.urls[:MOST_FILES]:
            match = find_in_url(url, rule.removeprefix("name:"))
            if match is None:
                return False
            dates.add(match.dates[0])
        steps = [later - earlier for earlier, later in pairwise(sorted(dates))]
        return len(steps) > 1 and len(set(steps)) == 1

    def _as_periods(self, date: DatedName) -> Iterator[DimensionGuess]:
        """Yield the readings in which the last digits count weeks, dekads or other periods, and so are no date."""
        pattern = date.reading.pattern
        moments = date.guess.moments
        if pattern == "%Y":  # 2001 to 2036, and then 2101
            counts = {divmod(moment.year, 100) for moment in moments}
            if _count_parts_of_years(counts):
                yield from self._by_rule(date.reading.rule.replace("%Y", "%y%m"), "with a year of two digits")
                yield from self._as_number(date, "a year of two digits and the number of a period in it")
        elif pattern == "%Y%j":
            counts = {(moment.year, moment.timetuple().tm_yday) for moment in moments}
            if _count_parts_of_years(counts) or self._are_marked_periods(date, {day for _, day in counts}):
                yield from self._as_number(date, "the year and the number of a week or another period in it")
            elif _look_like_parts_of_months({(year, *divmod(day, 10)) for year, day in counts}):
                yield from self._as_number(date, "the year, the month and the number of a period in it")
        elif re.fullmatch("%Y[_.]?%m[_.]?%d", pattern):
            days = {(moment.year, moment.month, moment.day) for moment in moments}
            if len({day[:2] for day in days}) >= _FEWEST_BUNCHED_MONTHS and _look_like_parts_of_months(days):
                yield from self._as_number(date, "the year, the month and the number of a period in it")
                yield from self._without_trailing_field(date, "without the number after it")

    def _are_marked_periods(self, date: DatedName, numbers: set[int]) -> bool:
        """Return whether some numbers could count the periods of a year, and the name says that they do."""
        is_marked = _is_period_mark(date.place.word) or _has_period_word(self._name)
        return bool(is_marked) and max(numbers) <= max(_PERIODS_IN_A_YEAR) and _have_neighbours(numbers)

    def _as_number(self, date: DatedName, description: str) -> Iterator[DimensionGuess]:
        """Yield the reading of a date's digits as a plain number, along "period", if they have no separators."""
        for part in self.parts:
            if (part.start, part.end) == (date.place.start, date.reading.end) and (guess := self.guess(part.rule)):
                yield replace(guess, dim="period", description=description)
                return

    def _as_seasons(self, date: DatedName) -> Iterator[DimensionGuess]:
        """Yield the reading of 2008-09 as the season that begins in 2008."""
        are_seasons = all(moment.month == (moment.year + 1) % 100 for moment in date.guess.moments)
        if re.fullmatch("%Y[-_]?%m", date.reading.pattern) and date.guess.varies and are_seasons:
            yield from self._by_rule(date.reading.rule.replace("%m", "*"), "as the first of two years")

    def _without_last_field(self, date: DatedName) -> Iterator[DimensionGuess]:
        """Yield the reading of 20240101_01 as a day and a lead time, a member or a version, if it may be."""
        field = _BARE_LAST_FIELD.search(date.reading.pattern)
        following = self.urls[0][len(self.urls[0]) - date.reading.end :]
        if not field or re.match("(?i)z|[-_]?utc", following):
            return
        numbers = {int(moment.strftime(field[1].replace("-", ""))) for moment in date.guess.moments}
        if field[1] == "%H%M%S":  # as Landsat's path and row would be read
            is_in_doubt = date.guess.varies and len(numbers) == 1 and min(numbers) % 100 not in (0, 59)
        elif field[1] == "%-d":
            is_in_doubt = date.reading.pattern.startswith("%Y") and max(numbers) <= _PENTADS_IN_A_MONTH
        else:
            may_be_a_lead = bool(names.has_forecast_word(self._name)) and not self.has_role("step")
            may_be_a_member = bool(names.has_member_word(self._name)) and not self.has_role("member")
            is_in_doubt = may_be_a_lead or may_be_a_member or _are_odd_for_a_clock(numbers, date.reading.pattern)
        if is_in_doubt:
            yield from self._without_trailing_field(date, "without the number after it")

    def _without_a_decimal(self, date: DatedName) -> Iterator[DimensionGuess]:
        """Yield the reading of 20240101_01.50 as a day and a height, where the numbers are halves or quarters."""
        for part in self.parts:
            if part.is_decimal and part.end == date.reading.end and date.reading.pattern.endswith("%H.%M"):
                shorter = [reading for reading in date.place.readings if reading.end >= part.start]
                if shorter:
                    yield from self._by_rule(shorter[0].rule, "without the number after it")

    def _without_offset(self, date: DatedName) -> Iterator[DimensionGuess]:
        """Yield the reading of 0000-0600 as the start and the end of a period, or of +0600 as a lead time."""
        pattern = date.reading.pattern
        if not pattern.endswith(("%z", "%-z")):
            return
        offsets = offsets_in(self.urls, date.reading)
        if ":" in pattern or all(":" in offset for offset in offsets):
            return
        # A constant number is not the end of a period whose start varies, and ISO 8601 uses a plus only for zones.
        has_other_clocks = len({moment.time() for moment in date.guess.moments}) > 1
        is_iso = "T%H" in pattern or "UTC" in pattern or "GMT" in pattern
        is_surely_a_zone = is_iso if min(offsets).startswith("+") else has_other_clocks
        if len(offsets) > 1 or not is_surely_a_zone:
            yield from self._without_trailing_field(date, "without the number after it")


def offsets_in(all_urls: Sequence[str], reading: Reading) -> set[str]:
    """Return the distinct offsets from UTC in the given URLs, as text, for a reading that ends in such an offset."""
    pattern = reading.rule.removeprefix("name:")
    return {match.texts[-1] for url in all_urls if (match := find_in_url(url, pattern))}


def _count_parts_of_years(counts: set[tuple[int, int]]) -> bool:
    """Return whether pairs of a year and a number count from 1 to the number of periods in a year, and start again."""
    years = {year for year, _ in counts}
    numbers = {number for _, number in counts}
    return len(years) > 1 and min(numbers) == 1 and max(numbers) in _PERIODS_IN_A_YEAR and _have_neighbours(numbers)


def _look_like_parts_of_months(counts: set[tuple[int, int, int]]) -> bool:
    """Return whether triples of a year, a month and a number count from 1 to a few, and start again a month later."""
    numbers = {number for _, _, number in counts}
    last = max(numbers)
    are_months = all(1 <= month <= 12 for _, month, _ in counts)
    if not (are_months and 1 < last <= _PENTADS_IN_A_MONTH and numbers == set(range(1, last + 1))):
        return False
    by_month = {(12 * year + month, number) for year, month, number in counts}
    return any((month + 1, 1) in by_month for month, number in by_month if number == last)


def _have_neighbours(numbers: set[int]) -> bool:
    """Return whether any two of the given numbers are consecutive."""
    return any(number + 1 in numbers for number in numbers)


def _cross_a_new_year(dates: DimensionGuess) -> bool:
    """Return whether the dates have a December that is followed by a January, or preceded by the rest of its year."""
    months = {12 * moment.year + moment.month - 1 for moment in dates.moments}
    decembers = [month for month in months if month % 12 == 11]
    return any(month + 1 in months or months >= set(range(month - 11, month)) for month in decembers)


def _are_odd_for_a_clock(numbers: set[int], pattern: str) -> bool:
    """Return whether the values of a pattern's last field look as much like a count as like hours, minutes or days."""
    counts_from_one = numbers == set(range(1, len(numbers) + 1))
    are_three_hourly = all(number % 3 == 0 for number in numbers)
    if pattern.endswith("%j"):
        return counts_from_one and len(numbers) <= _MOST_MEMBERS
    if pattern.endswith("%H"):
        return (counts_from_one and len(numbers) < _LAST_HOUR) or (len(numbers) == 1 and not are_three_hourly)
    if all(number % 5 == 0 for number in numbers):
        return False
    return "%Y%m%d" in pattern or (are_three_hourly and 0 in numbers)
