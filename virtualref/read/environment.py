"""Settings that come from environment variables."""

import os

from virtualref.errors import Remedy, UsageError


def read_whole_number(name: str, default: int) -> int:
    """Return the whole number in an environment variable, or `default` if it is unset or empty.

    Raise UsageError if it holds anything else.
    """
    text = os.environ.get(name, "").strip()
    if not text:
        return default
    if not text.isdecimal():
        raise UsageError(
            f"the environment variable {name} is {text!r}.",
            facts={"option": name, "found": text},
            remedies=[Remedy("Set it to a whole number, or unset it.")],
        )
    return int(text)
