"""The error for a wrong argument of `Windows`."""

from virtualref.errors import Remedy, UsageError


def argument_error(option: str, cause: str, remedy: str) -> UsageError:
    """Return the error for a wrong value of an option, with one remedy."""
    return UsageError(cause, facts={"option": option}, remedies=[Remedy(remedy)])
