"""Finding what the pattern of a `name:` label describes: a date, or the time between two dates."""

import datetime as dt
import re
from collections.abc import Iterator, Sequence
from contextlib import suppress
from functools import lru_cache
from typing import NamedTuple

from virtualref.errors import UsageError
from virtualref.storage import urls
from virtualref.table.labels import in_utc

# The abbreviations that stand for one offset only. CST, IST and BST each stand for several.
ZONES = {"UTC": 0, "GMT": 0, "WET": 0, "CET": 1, "CEST": 2, "EET": 2, "EEST": 3, "MSK": 3, "SGT": 8, "HKT": 8}
ZONES |= {"JST": 9, "KST": 9, "AEST": 10, "AEDT": 11, "NZST": 12, "NZDT": 13, "HST": -10, "AKST": -9, "AKDT": -8}
ZONES |= {"PDT": -7, "MDT": -6, "EST": -5, "EDT": -4, "BRT": -3}

_DIRECTIVES = {"%Y": r"\d{4}", "%j": r"\d{3}", "%f": r"\d{1,6}", "%z": r"(?:Z|[+-]\d\d:?\d\d)"}
_DIRECTIVES |= {f"%{letter}": r"\d\d" for letter in "ymdHIMSUW"}
_DIRECTIVES |= {f"%{letter}": "[A-Za-z]{2,3}" for letter in "abp"}
_DIRECTIVES |= {f"%{letter}": "[A-Za-z]+" for letter in "AB"}
_DIRECTIVES |= {f"%-{letter}": r"(?<!\d)\d{1,2}(?!\d)" for letter in "mdHI"}
_DIRECTIVES |= {"%-j": r"(?<!\d)\d{1,3}(?!\d)", "%-z": r"[+-]\d{1,2}(?!\d)", "%Z": "|".join(ZONES)}


class DateMatch(NamedTuple):
    """What a pattern has found in a text."""

    dates: list[dt.datetime]  # two if the pattern has a field twice
    start: int  # of its first field, in the text
    texts: tuple[str, ...]  # of its fields

    @property
    def label(self) -> dt.datetime | dt.timedelta:
        """Return the date, or the time from the first date to the second."""
        if len(self.dates) == 1:
            return self.dates[0]
        span: dt.timedelta = in_utc(self.dates[-1]) - in_utc(self.dates[0])
        return span


def find_in_url(url: str, spelling: str) -> DateMatch | None:
    """Find a pattern in the name of a file, or in its whole URL if the pattern has a slash."""
    return find_date(url if "/" in spelling else urls.file_name(url), spelling)


def find_date(text: str, spelling: str) -> DateMatch | None:
    """Find the first date in a text that fits a pattern of strptime's, in which * is any text without a slash.

    >>> find_date("LC08_20180311_20180320_T1/B4.TIF", "%Y%m%d_*/")
    DateMatch(dates=[datetime.datetime(2018, 3, 11, 0, 0)], start=5, texts=('2018', '03', '11'))
    >>> find_date("LC08_20180311_20180320_T1/B4.TIF", "%Y%m%d_%Y%m%d").label
    datetime.timedelta(days=9)
    """
    searches, fields_by_date = _compile(spelling)
    for search in searches:
        for match in search.finditer(text):
            texts = iter(match.groups())
            with suppress(ValueError):
                return DateMatch([_parse(fields, texts) for fields in fields_by_date], match.start(1), match.groups())
    return None


def _parse(fields: Sequence[str], texts: Iterator[str]) -> dt.datetime:
    """Make a date of as many of some texts as it has fields."""
    values = []
    for field in fields:
        text = next(texts)
        if field in ("%Z", "%-z"):
            hours = ZONES[text] if field == "%Z" else int(text)
            text = f"{hours:+03}00"
        values.append(text)
    spelling = " ".join(fields).replace("%-", "%").replace("%Z", "%z")
    return dt.datetime.strptime(" ".join(values), spelling)


@lru_cache(maxsize=256)
def _compile(spelling: str) -> tuple[list[re.Pattern[str]], list[list[str]]]:
    """Return the expressions that find a pattern, and the fields of each of its dates."""
    pattern = ""
    fields_by_date: list[list[str]] = [[]]
    for token in re.findall("%-?.|.", spelling, re.DOTALL):
        if token == "*":
            pattern += "[^/]*"
        elif len(token) == 1 or token == "%%":
            pattern += re.escape(token[0])
        elif token in _DIRECTIVES:
            pattern += f"({_DIRECTIVES[token]})"
            if token[-1] in [field[-1] for field in fields_by_date[-1]]:
                fields_by_date.append([])
            fields_by_date[-1].append(token)
        else:
            raise UsageError(f"label={'name:' + spelling!r} uses {token}; it may use {' '.join(_DIRECTIVES)} %%")
    _check_dates(spelling, fields_by_date)
    # A date that stands apart from other digits is preferred to part of a longer number.
    guarded = (rf"(?<!\d){pattern}(?!\d)", rf"(?<!\d){pattern}", pattern)
    return list(map(re.compile, guarded)), fields_by_date


def _check_dates(spelling: str, fields_by_date: Sequence[Sequence[str]]) -> None:
    """Refuse a pattern that repeats a field by accident, as one for a folder and a name may."""
    if len(fields_by_date) == 1:
        return
    are_whole = all({"%Y", "%y"} & set(fields) and {"%d", "%-d", "%j"} & set(fields) for fields in fields_by_date)
    if len(fields_by_date) > 2 or not are_whole:
        raise UsageError(
            f"label={'name:' + spelling!r} has a field twice. Write * for the one that is not needed. Only two whole "
            "dates may stand in one pattern, which then gives the time between them."
        )
