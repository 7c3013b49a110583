"""Settings from environment variables."""

import os

from virtualref.errors import UsageError


def whole_number(name: str, default: int) -> int:
    text = os.environ.get(name, "").strip()
    if text and not text.isdecimal():
        raise UsageError(f"the environment variable {name} is {text!r}. Set it to a whole number, or unset it.")
    return int(text) if text else default
