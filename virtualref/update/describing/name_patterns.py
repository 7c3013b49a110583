"""Finding what the pattern of a `name:` label describes: a date, or the time between two dates.

A pattern is a format of strptime's, in which * stands for any text without a slash. A *field* is one of its directives.
"""

import datetime as dt
import re
from collections.abc import Iterator, Sequence
from contextlib import suppress
from functools import lru_cache
from typing import NamedTuple, cast

from virtualref.errors import Remedy, UsageError, Wording, options
from virtualref.model.labels import in_utc
from virtualref.storage import urls

# The hours east of UTC, for the abbreviations that stand for one offset only. CST, IST and BST each stand for several.
ZONES = {"UTC": 0, "GMT": 0, "WET": 0, "CET": 1, "CEST": 2, "EET": 2, "EEST": 3, "MSK": 3, "SGT": 8, "HKT": 8}
ZONES |= {"JST": 9, "KST": 9, "AEST": 10, "AEDT": 11, "NZST": 12, "NZDT": 13, "HST": -10, "AKST": -9, "AKDT": -8}
ZONES |= {"PDT": -7, "MDT": -6, "EST": -5, "EDT": -4, "BRT": -3}

# The regular expression for each field. A minus sign marks a number without leading zeros.
_DIRECTIVES = {
    "%Y": r"\d{4}",
    "%j": r"\d{3}",
    "%f": r"\d{1,6}",
    "%z": r"(?:Z|[+-]\d\d:?\d\d)",
    **dict.fromkeys(["%y", "%m", "%d", "%H", "%I", "%M", "%S", "%U", "%W"], r"\d\d"),
    **dict.fromkeys(["%a", "%b", "%p"], "[A-Za-z]{2,3}"),
    **dict.fromkeys(["%A", "%B"], "[A-Za-z]+"),
    **dict.fromkeys(["%-m", "%-d", "%-H", "%-I"], r"(?<!\d)\d{1,2}(?!\d)"),
    "%-j": r"(?<!\d)\d{1,3}(?!\d)",
    "%-z": r"[+-]\d{1,2}(?!\d)",
    "%Z": "|".join(ZONES),
}


class DateMatch(NamedTuple):
    """What a pattern has found in a text."""

    dates: list[dt.datetime]  # there are two if the pattern has a field twice
    start: int  # the position of the first field in the text
    texts: tuple[str, ...]  # the text of each field

    @property
    def label(self) -> dt.datetime | dt.timedelta:
        """The date, or the time from the first date to the second."""
        if len(self.dates) == 1:
            return self.dates[0]
        start = cast(dt.datetime, in_utc(self.dates[0]))
        end = cast(dt.datetime, in_utc(self.dates[-1]))
        return end - start


def find_in_url(url: str, pattern: str) -> DateMatch | None:
    """Find a pattern in a file's name, or in its whole URL if the pattern has a slash. Return None if it is absent."""
    return find_date(url if "/" in pattern else urls.file_name(url), pattern)


def find_date(text: str, pattern: str) -> DateMatch | None:
    """Return the first valid date in a text that fits a pattern, or None if there is none.

    >>> find_date("LC08_20180311_20180320_T1/B4.TIF", "%Y%m%d_*/")
    DateMatch(dates=[datetime.datetime(2018, 3, 11, 0, 0)], start=5, texts=('2018', '03', '11'))
    >>> find_date("LC08_20180311_20180320_T1/B4.TIF", "%Y%m%d_%Y%m%d").label
    datetime.timedelta(days=9)
    """
    expressions, fields_by_date = _compile_pattern(pattern)
    for expression in expressions:
        for match in expression.finditer(text):
            texts = iter(match.groups())
            with suppress(ValueError):  # the digits may be no date
                dates = [_parse_fields(fields, texts) for fields in fields_by_date]
                return DateMatch(dates, match.start(1), match.groups())
    return None


def _parse_fields(fields: Sequence[str], texts: Iterator[str]) -> dt.datetime:
    """Take one text for each field of a date, and return that date. Raise ValueError if there is no such date."""
    values = []
    for field in fields:
        text = next(texts)
        if field in ("%Z", "%-z"):
            hours = ZONES[text] if field == "%Z" else int(text)
            text = f"{hours:+03}00"
        values.append(text)
    date_format = " ".join(fields).replace("%-", "%").replace("%Z", "%z")
    return dt.datetime.strptime(" ".join(values), date_format)


@lru_cache(maxsize=256)
def _compile_pattern(pattern: str) -> tuple[list[re.Pattern[str]], list[list[str]]]:
    """Return the regular expressions that find a pattern, the strictest first, and the fields of each of its dates."""
    expression = ""
    fields_by_date: list[list[str]] = [[]]
    for token in re.findall("%-?.|.", pattern, re.DOTALL):
        if token == "*":
            expression += "[^/]*"
        elif len(token) == 1 or token == "%%":
            expression += re.escape(token[0])
        elif token in _DIRECTIVES:
            expression += f"({_DIRECTIVES[token]})"
            if any(field[-1] == token[-1] for field in fields_by_date[-1]):  # a repeated field begins the next date
                fields_by_date.append([])
            fields_by_date[-1].append(token)
        else:
            cause = Wording(options(label=f"name:{pattern}"), f" uses {token}; it may use {' '.join(_DIRECTIVES)} %%")
            raise UsageError(cause, facts={"option": "label"})
    _check_repeated_fields(pattern, fields_by_date)
    # A date that stands apart from other digits is preferred to part of a longer number.
    variants = (rf"(?<!\d){expression}(?!\d)", rf"(?<!\d){expression}", expression)
    return list(map(re.compile, variants)), fields_by_date


def _check_repeated_fields(pattern: str, fields_by_date: Sequence[Sequence[str]]) -> None:
    """Raise UsageError if a pattern repeats a field by accident, as a pattern for a folder and a name may."""
    if len(fields_by_date) == 1:
        return
    if len(fields_by_date) == 2 and all(map(_is_whole_date, fields_by_date)):
        return
    raise UsageError(
        Wording(options(label=f"name:{pattern}"), " has a field twice."),
        facts={"option": "label"},
        details=["Only two whole dates may stand in one pattern, which then gives the time between them."],
        remedies=[Remedy("Write * for the one that is not needed.")],
    )


def _is_whole_date(fields: Sequence[str]) -> bool:
    """Return whether some fields have both a year and a day."""
    return not {"%Y", "%y"}.isdisjoint(fields) and not {"%d", "%-d", "%j"}.isdisjoint(fields)
