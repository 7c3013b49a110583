"""Where the text of one date in the files' names can be read in another way too."""

import re
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from virtualref.concat.name_patterns import find_in_url
from virtualref.concat.suggest import names
from virtualref.concat.suggest.date_patterns import NameDate, Reading
from virtualref.concat.suggest.guess import DimensionGuess, disagreeing
from virtualref.storage import urls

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
}
_LAST_HOUR = 23
_MOST_MEMBERS = 100
_PENTADS_IN_A_MONTH = 6
_PERIODS_IN_A_YEAR = (12, 24, 36, 46, 52, 53, 72, 73)  # from months to pentads


class DatedName(NamedTuple):
    """A date that all the names have."""

    place: NameDate
    reading: Reading
    guess: DimensionGuess

    @property
    def is_only_a_year(self) -> bool:
        return self.reading.pattern == "%Y"

    @property
    def has_a_day(self) -> bool:
        return bool(re.search("%-?[dj]", self.reading.pattern))

    @property
    def what(self) -> str:
        """Describe the labels, with the order of the fields where that could be another."""
        if first := re.match("[0-9]*%-?([dm]).?%-?[dm]", self.reading.pattern):
            return f"the date in the name, with the {'day' if first[1] == 'd' else 'month'} first"
        if re.search("%-?[zZ]", self.reading.pattern):
            return "the date in the name, converted to UTC from the zone that follows it"
        return self.guess.what


@dataclass(frozen=True)
class Rivals:
    """Finds the other readings of each of the `dates`. `has_role` tells what the files show elsewhere."""

    urls: Sequence[str]
    guess: Guesser
    dates: Sequence[DatedName]
    has_role: Callable[[str], bool]

    def of(self, date: DatedName) -> list[DimensionGuess]:
        """List the readings that fit as well, and give other labels."""
        if not date.guess.is_instants:
            return []
        finders = [self._swapped, self._with_a_short_year, self._as_periods, self._as_seasons]
        finders += [self._without_last_field, self._without_offset]
        rivals = (rival for find in finders for rival in find(date))
        return [rival for rival in rivals if not np.array_equal(rival.firsts, date.guess.firsts)]

    @property
    def _name(self) -> str:
        return urls.file_name(self.urls[0])

    def _by_rule(self, rule: str, how: str) -> Iterator[DimensionGuess]:
        if guess := self.guess(rule):
            yield replace(guess, what=f"the date in the name, {how}")

    def _shorter(self, date: DatedName, how: str) -> Iterator[DimensionGuess]:
        """Yield the first reading that leaves out the last field of a date."""
        for reading in date.place.readings:
            if reading.end > date.reading.end and date.reading.pattern.startswith(reading.pattern):
                yield from self._by_rule(reading.rule, how)
                return

    def _swapped(self, date: DatedName) -> Iterator[DimensionGuess]:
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
        if pattern == "%Y%m":
            is_in_doubt = not (_has_month_word(self._name) or _cross_a_new_year(date.guess))
        elif pattern == "%Y%m%d":  # whose days would be the hours
            is_in_doubt = date.guess.varies and {moment.day for moment in date.guess.moments} <= {6, 12, 18}
        else:  # whose hours would be the minutes
            hours = {moment.hour for moment in date.guess.moments}
            is_in_doubt = any(hours) and all(hour % 5 == 0 for hour in hours)
        others = [other.guess for other in self.dates if other is not date and other.guess.is_instants]
        if is_in_doubt and all(len(disagreeing(date.guess, other)) for other in others):
            rule = date.reading.rule.replace(pattern, _WITH_A_SHORT_YEAR[pattern])
            yield from self._by_rule(rule, "with a year of two digits")

    def _as_periods(self, date: DatedName) -> Iterator[DimensionGuess]:
        """Yield the reading of 2020002 as the second week or other period of its year, which is no date."""
        days = {moment.timetuple().tm_yday for moment in date.guess.moments}
        if date.reading.pattern != "%Y%j" or max(days) > max(_PERIODS_IN_A_YEAR):
            return
        is_marked = _is_period_mark(date.place.word) or _has_period_word(self._name)
        years = {moment.year for moment in date.guess.moments}
        starts_again = len(years) > 1 and max(days) in _PERIODS_IN_A_YEAR and 1 in days
        if not ((is_marked or starts_again) and any(day + 1 in days for day in days)):
            return
        for part in names.parts(self.urls):
            if (part.start, part.end) == (date.place.start, date.reading.end) and (guess := self.guess(part.rule)):
                yield replace(guess, dim="period", what="the year and the number of a week or another period in it")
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
            yield from self._shorter(date, "without the number after it")

    def _without_offset(self, date: DatedName) -> Iterator[DimensionGuess]:
        """Yield the reading of 0000-0600 as the start and the end of a period, or of +0600 as a lead time."""
        pattern = date.reading.pattern
        if not pattern.endswith(("%z", "%-z")):
            return
        offsets = offsets_in(self.urls, date.reading)
        if ":" in pattern or all(":" in offset for offset in offsets):
            return
        # An end that never changes is none where the start does, and ISO 8601 has no other use for a plus.
        has_other_clocks = len({moment.time() for moment in date.guess.moments}) > 1
        is_iso = "T%H" in pattern or "UTC" in pattern or "GMT" in pattern
        is_no_number = is_iso if min(offsets).startswith("+") else has_other_clocks
        if len(offsets) > 1 or not is_no_number:
            yield from self._shorter(date, "without the number after it")


def offsets_in(many: Sequence[str], reading: Reading) -> set[str]:
    """Return the texts that a reading, which ends in an offset from UTC, takes for that in some URLs."""
    spelling = reading.rule.removeprefix("name:")
    return {match.texts[-1] for url in many if (match := find_in_url(url, spelling))}


def _cross_a_new_year(dates: DimensionGuess) -> bool:
    """Tell whether a December is followed by a January, or preceded by the rest of its year."""
    months = {12 * moment.year + moment.month - 1 for moment in dates.moments}
    decembers = [month for month in months if month % 12 == 11]
    return any(month + 1 in months or months >= set(range(month - 11, month)) for month in decembers)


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
