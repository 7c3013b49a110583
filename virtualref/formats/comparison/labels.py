"""Finding where a date that references give a file may have come from, other than the file's own coordinate."""

import re
from contextlib import suppress
from typing import Any

import numpy as np

from virtualref.model.cf import decode
from virtualref.model.layout import Encoding
from virtualref.model.stored import Attrs

URL = ""  # stands for the file's URL among the names of its attributes


def places_with_date(values: np.ndarray, encoding: Encoding, url: str, attrs: Attrs) -> frozenset[str]:
    """Return the names of a file's attributes, and `URL`, that contain the digits of the first of some stored times."""
    texts = {name: value for name, value in attrs.items() if isinstance(value, str)} | {URL: url}
    with suppress(ValueError, OverflowError, TypeError, AttributeError):
        times = values if values.dtype.kind == "M" else decode(values, encoding)
        forms = _digit_forms(times.ravel()[0])
        digits = {name: re.sub(r"\D", "", text) for name, text in texts.items()}
        return frozenset(name for name in texts if any(form in digits[name] for form in forms))
    return frozenset()


def _digit_forms(time: Any) -> list[str]:
    """Return a time's digits, with the month and with the day of the year, less the parts that could be left out.

    >>> _digit_forms(np.datetime64("2031-02-03T06")), _digit_forms(np.datetime64("2031-02-01"))
    (['2031020306', '203103406'], ['203102', '2031032'])
    """
    if isinstance(time, np.datetime64):
        time = time.astype("M8[s]").item()
    clock = re.sub(r"(00)+$", "", time.strftime("%H%M%S"))
    month_and_day = time.strftime("%m%d") if clock else re.sub(r"(01)+$", "", time.strftime("%m%d"))
    return [f"{time.year}{month_and_day}{clock}", f"{time.year}{time.strftime('%j')}{clock}"]
