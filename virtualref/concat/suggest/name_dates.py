"""What the dates in the files' names are the dates of.

Landsat, Sentinel, MODIS, VIIRS and GOES all put the start of the acquisition first in a product's name. The dates that
follow are those of its end or of its processing.
"""

import re
from collections import Counter, defaultdict
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace

from virtualref.concat.suggest import names
from virtualref.concat.suggest.date_patterns import dates_in, in_context
from virtualref.concat.suggest.date_rivals import DatedName, Guesser, Rivals, offsets_in
from virtualref.concat.suggest.guess import DimensionGuess, disagreeing, is_function_of
from virtualref.storage import urls

_is_processing_word = re.compile("(?i)c|p|proc|processed|created|generated").fullmatch
_is_valid_word = re.compile("(?i)d|e|f|t|v|vt|fc|to|end|for|date|time|valid|target").fullmatch


class NameDates:
    """The dates in some names.

    `many` are the URLs of all files. `guess` labels those that were scanned, and `places` says where each of those
    lies on a map.
    """

    def __init__(self, many: Sequence[str], guess: Guesser, places: Sequence[object]) -> None:
        self._urls = many
        self._guess = guess
        self._places = places
        self.dates: list[DatedName] = []
        for place in dates_in(many[0], len(names.unshared_part(many))):
            # Of two dates that share text, the one that begins first counts, unless both are in the usual order.
            around = [date for date in self.dates if date.reading.end < place.start and not date.is_only_a_year]
            if any(place.is_unusual or date.place.is_unusual for date in around):
                continue
            for reading in place.readings:
                dates = guess(reading.rule)
                if dates and self._is_plausible(date := DatedName(place, reading, dates)):
                    self.dates.append(date)
                    break

    def _is_plausible(self, date: DatedName) -> bool:
        """Tell whether the other names bear out a reading that the first one could have by chance."""
        pattern = date.reading.pattern
        if not pattern.startswith("%"):  # it is the end of a longer number
            return date.guess.varies and date.guess.is_instants
        if pattern.endswith(("%z", "%-z")):  # a zone has a summer time at most, and an end or a lead time has more
            offsets = offsets_in(self._urls, date.reading)
            return len(offsets) <= 2 or all(":" in offset for offset in offsets)
        if not (date.guess.is_instants and re.search("%b|%B|%-m", pattern)):
            return True
        days = [(moment.month, moment.day) for moment in date.guess.moments]
        is_a_tile = len(set(days)) > 1 and len(set(self._places)) > 1 and is_function_of(days, self._places)
        if "%-m" in pattern and is_a_tile and len(set(self._places)) < len(days):
            return False
        return "%-d" in pattern or len(set(days)) > 1

    def guesses(self, has_role: Callable[[str], bool]) -> list[DimensionGuess]:
        """Return a guess for each date, the likeliest first. `has_role` tells what the files show elsewhere."""
        ranked = []
        other_readings = Rivals(self._urls, self._guess, self.dates, has_role)
        for date in self.dates:
            is_doubtful = self._may_be_of_processing(date) or self._may_be_no_day(date)
            rivals = [*self._earlier_dates(date), *other_readings.of(date)]
            guess = replace(date.guess, what=date.what, is_doubtful=is_doubtful, rivals=tuple(rivals))
            distinct = len(set(guess.firsts.tolist()))
            ranked.append(((is_doubtful, -distinct, guess.precision, date.place.depth > 0), guess))
        ranked.sort(key=lambda pair: pair[0])
        return [guess for _, guess in ranked]

    def spans(self, time: DimensionGuess) -> Iterator[DimensionGuess]:
        """Yield the time from one date to each that follows it in the name, where one start has several ends.

        That is so in forecasts and in pairs of scenes. It is doubtful where the ends may be dates of reprocessing.
        """
        for start in (date for date in self.dates if date.reading.rule == time.rule and date.has_a_day):
            for end in self._neighbours(start):
                is_an_end = end.place.start <= start.reading.end and end.has_a_day
                is_in_order = _is_never_before(end, start) or _is_never_before(start, end)
                if is_an_end and is_in_order and not is_function_of(end.guess.moments, start.guess.moments):
                    yield from self._span(start, end)

    def _span(self, start: DatedName, end: DatedName) -> Iterator[DimensionGuess]:
        url = self._urls[0]
        between = url[len(url) - start.reading.end : len(url) - end.place.start]
        pattern = start.reading.pattern + re.sub("[0-9%]+", "*", between) + end.reading.pattern
        is_forward = _is_never_before(end, start)
        is_a_lead = is_forward and (between.endswith("+") or bool(names.has_forecast_word(urls.file_name(url))))
        is_a_pair = is_forward and _are_regular(start.guess, end.guess)
        is_sure = (is_a_lead or is_a_pair) and not _is_processing_word(end.place.word)
        for spelling in in_context(pattern, url[: len(url) - start.place.start], url[len(url) - end.reading.end :]):
            span = self._guess(f"name:{spelling}")
            if span and (span.firsts == end.guess.firsts - start.guess.firsts).all():
                what = "the time between the two dates in the name"
                yield replace(span, what=what, role="step" if is_a_lead else "span", is_doubtful=not is_sure)
                return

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
        if date.reading.pattern == "%Y%m":  # six digits may be any number, and only a month's own days bear them out
            days = [other for other in following if other.has_a_day and not _is_processing_word(other.place.word)]
            earlier += [other for other in days if not _is_soon_after(other.guess, date.guess)]
        return [replace(other.guess, what="the second date in the name", is_doubtful=True) for other in earlier[:1]]


def _is_later(date: DatedName, other: DatedName) -> bool:
    """Tell whether a date is never before another, which varies, and is clearly after it in some file."""
    return other.guess.varies and _is_never_before(date, other) and bool(len(disagreeing(date.guess, other.guess)))


def _is_never_before(date: DatedName, other: DatedName) -> bool:
    return date.guess.is_instants and other.guess.is_instants and bool((date.guess.firsts >= other.guess.firsts).all())


def _is_soon_after(days: DimensionGuess, months: DimensionGuess) -> bool:
    """Tell whether each day lies within a year from the start of its file's month."""
    if not (days.is_instants and months.is_instants):
        return False
    return all(0 <= (day - month).days <= 366 for day, month in zip(days.moments, months.moments, strict=True))


def _are_regular(starts: DimensionGuess, ends: DimensionGuess) -> bool:
    """Tell whether most files share their start with one of another length, and their length with another start."""
    lengths = defaultdict(set)
    for start, length in zip(starts.firsts.tolist(), (ends.firsts - starts.firsts).tolist(), strict=True):
        lengths[start].add(length)
    counts = Counter(length for some in lengths.values() for length in some)
    sharing_a_start = sum(len(some) for some in lengths.values() if len(some) > 1)
    sharing_a_length = sum(count for count in counts.values() if count > 1)
    return min(sharing_a_start, sharing_a_length) > counts.total() / 2
