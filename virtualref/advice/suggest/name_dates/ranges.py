"""Finding two dates that have no separator between them, as in SeaWiFS's A20200092020016."""

import datetime as dt
import re
from collections.abc import Iterator, Sequence
from itertools import pairwise
from typing import NamedTuple

from virtualref.advice.suggest.name_dates.patterns import NameDate, halves_of_numbers
from virtualref.advice.suggest.name_dates.rivals import DatedName, Guesser
from virtualref.storage import urls
from virtualref.update.describing.name_patterns import find_date, find_in_url

_ALWAYS_TWO_DATES = 8  # digits in scanned_url half. As one date, that many would have hundredths of a second
_LAST_END = dt.datetime(2301, 1, 1)

_Period = tuple[dt.datetime, dt.datetime]


class DateRange(NamedTuple):
    """A number in all the names whose two halves are a date and a later date."""

    dates: list[DatedName]  # the start, and the end if a rule can read it
    is_sure: bool  # whether the number can hardly be one date

    def covers(self, place: NameDate) -> bool:
        """Return whether a date begins within this number."""
        start = self.dates[0]
        length = 2 * (start.place.start - start.reading.end)
        return start.place.start - length < place.start <= start.place.start


def find_ranges(scanned: Sequence[str], url: str, unshared: int, guess: Guesser) -> Iterator[DateRange]:
    """Yield the ranges of dates in `url` that all the `scanned` URLs have too.

    The URLs differ in their last `unshared` characters, and `guess` tries a rule on the scanned files.
    """
    for places in halves_of_numbers(url, unshared):
        start = _label_by_first_reading(places[0], guess)
        end = _label_by_first_reading(places[1], guess)
        if start is None:
            continue
        periods = [period for scanned_url in scanned if (period := _period_in(scanned_url, start))]
        if len(periods) < len(scanned):
            continue
        # Four digits are too few to decide: 20012010 and 20112020 are also the twentieth of two months.
        is_a_series = _follow_each_other(periods) and not start.is_only_a_year
        is_too_long = start.place.start - start.reading.end >= _ALWAYS_TWO_DATES
        yield DateRange([start, end] if end else [start], is_a_series or is_too_long)


def _label_by_first_reading(place: NameDate, guess: Guesser) -> DatedName | None:
    """Label the files by the first reading of a date that works for all of them. Return None if no reading does."""
    for reading in place.readings:
        if dates := guess(reading.rule):
            return DatedName(place, reading, dates)
    return None


def _period_in(url: str, start: DatedName) -> _Period | None:
    """Return the two dates in a URL's number, or None unless its second half is such a date and is no earlier."""
    pattern = start.reading.rule.removeprefix("name:")
    first = find_in_url(url, pattern)
    if first is None:
        return None
    text = url if "/" in pattern else urls.file_name(url)
    length = len("".join(first.texts))
    digits = re.findall("^[0-9]*", text[first.start + length :])[0]
    last = find_date(digits, start.reading.pattern) if len(digits) == length else None
    if last is None or not first.dates[0] <= last.dates[0] < _LAST_END:
        return None
    return first.dates[0], last.dates[0]


def _follow_each_other(periods: Sequence[_Period]) -> bool:
    """Return whether there are several periods that have one length or do not overlap.

    A single date with a clock time, misread as two dates, gives no such periods.
    """
    distinct = sorted(set(periods))
    have_one_length = len(distinct) > 2 and len({end - start for start, end in distinct}) == 1
    are_apart = all(end <= following for (_, end), (following, _) in pairwise(distinct))
    return len(distinct) > 1 and (have_one_length or are_apart)
