"""Amounts of memory, as users give them."""

import math
import re
from numbers import Real

from virtualref.errors import UsageError, Wording, option_name

_SIZE = re.compile(r"\s*(?P<number>\d+\.?\d*(?:e\d\d?)?)\s*(?:(?P<prefix>[kmgt])(?P<binary>i?))?b?\s*")
_POWERS = {None: 0, "k": 1, "m": 2, "g": 3, "t": 4}


def parse_memory(given: object, option: str = "max_memory") -> int:
    """Return the bytes that a number, or text such as "1GB" or "512 MiB", stands for.

    Raise UsageError, which names `option`, unless that is a finite size of at least one byte.
    """
    size = 0.0
    if isinstance(given, str):
        if match := _SIZE.fullmatch(given.lower()):
            base = 1024 if match["binary"] else 1000
            size = float(match["number"]) * base ** _POWERS[match["prefix"]]
    elif isinstance(given, Real) and not isinstance(given, bool):
        size = float(given)
    if not 1 <= size < math.inf:
        problem = f" must be a number of bytes, or a size such as '500MB' or '2GiB', not {given!r}."
        raise UsageError(Wording(option_name(option), problem), facts={"option": option})
    return int(size)
