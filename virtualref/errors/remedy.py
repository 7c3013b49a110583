"""One thing that a user can do about an error."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from virtualref.errors.redaction import redact, redact_values
from virtualref.errors.wording import OptionName, Wording


@dataclass(frozen=True, init=False)
class Remedy:
    """One thing that a user can do about an error.

    Parameters
    ----------
    *parts
        The parts of a whole sentence, which are joined.
    loses
        Whether following the remedy leaves data out or skips a check.

    Attributes
    ----------
    text
        The sentence, as it is shown to a Python user.
    """

    text: Wording
    loses: bool

    def __init__(self, *parts: str, loses: bool = False) -> None:
        object.__setattr__(self, "text", single_line(Wording(*map(_marked, parts))))
        object.__setattr__(self, "loses", loses)

    @property
    def settings(self) -> Mapping[str, Any]:
        """The keyword arguments that the remedy says to pass. It is empty if the remedy is another kind of step."""
        return self.text.settings

    def __str__(self) -> str:
        return str(self.text)


def _marked(part: str) -> str:
    """Put backticks around the Python name of an option. A flag needs none, and any other part stays as it is."""
    if isinstance(part, OptionName):
        return Wording.either(python=f"`{part}`", command=part.for_command)
    return part


def single_line(text: str) -> Wording:
    """Return a text as one line of a message: without secrets, and with a space for each line break."""
    line = Wording(text).transformed(lambda wording: redact(wording).replace("\n", " "))
    line.settings = redact_values(line.settings)
    return line


def install_extra(extra: str) -> Remedy:
    """Return the remedy for a library that is missing, and that one of virtualref's extras installs."""
    return Remedy(f"Install virtualref with its [{extra}] extra.")
