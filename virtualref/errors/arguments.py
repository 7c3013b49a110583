"""Checks of the arguments that users pass."""

from collections.abc import Sequence
from numbers import Integral

from virtualref.errors.classes import UsageError
from virtualref.errors.wording import Wording, option_name


def check_choice(option: str, value: object, choices: Sequence[object]) -> None:
    """Raise UsageError unless the value of an option is one of its choices."""
    if value not in choices:
        allowed = ", ".join(map(repr, choices))
        cause = Wording(option_name(option), f" must be one of {allowed}, not {value!r}.")
        raise UsageError(cause, facts={"option": option})


def is_integer(value: object) -> bool:
    """Return whether a value is a whole number of Python's or numpy's. True and False are not."""
    return isinstance(value, Integral) and not isinstance(value, bool)
