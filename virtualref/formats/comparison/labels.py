"""Finding where a date that references give a file may have come from, other than the file's own coordinate."""

import re
from contextlib import suppress
from typing import Any

import numpy as np

from virtualref.model.cf import decode
from virtualref.model.layout import Encoding
from virtualref.model.stored import Attrs

URL = ""  # stands for the file's URL among the names of its attributes


def places_that_spell(values: np.ndarray, encoding: Encoding, url: str, attrs: Attrs) -> frozenset[str]:
    """Return the attributes of a file, and its `URL`, that have the digits of the first of some stored times."""
    texts = {name: value for name, value in attrs.items() if isinstance(value, str)} | {URL: url}
    with suppress(ValueError, OverflowError, TypeError, AttributeError):
        times = values if values.dtype.kind == "M" else decode(values, encoding)
        spellings = _spellings(times.ravel()[0])
        digits = {name: re.sub(r"\D", "", text) for name, text in texts.items()}
        return frozenset(name for name in texts if any(spelling in digits[name] for spelling in spellings))
    return frozenset()


def _spellings(time: Any) -> list[str]:
    """Return a time's digits, by the month and by the day of the year, without the parts that could be left out.

    >>> _spellings(np.datetime64("2031-02-03T06")), _spellings(np.datetime64("2031-02-01"))
    (['2031020306', '203103406'], ['203102', '2031032'])
    """
    if isinstance(time, np.datetime64):
        time = time.astype("M8[s]").item()
    clock = re.sub(r"(00)+$", "", time.strftime("%H%M%S"))
    month_and_day = time.strftime("%m%d") if clock else re.sub(r"(01)+$", "", time.strftime("%m%d"))
    return [f"{time.year}{month_and_day}{clock}", f"{time.year}{time.strftime('%j')}{clock}"]
