"""The data that every error carries, and how it is rendered."""

import copy
from collections.abc import Callable, Iterable, Mapping
from typing import Any, Self

from virtualref.errors.redaction import redact_values
from virtualref.errors.remedy import Remedy, single_line
from virtualref.errors.wording import Wording, for_command


class Failure(Exception):
    """An exception that carries a code, a cause, facts and remedies.

    Users see only its subclass `VirtualRefError`. Code that does not know which file it is working on raises another
    subclass, and a caller that does know wraps it, with `explain`, `code_of` and `remedies_of`.

    Parameters
    ----------
    cause
        What went wrong, on one line.
    code
        The kind of failure, from the list in docs/reference/errors.md. Each class has a default.
    facts
        What the cause is about, as plain values by name, such as the "url" and the "variable".
    details
        Further lines that belong to the cause, such as one for each of several differences.
    remedies
        What the user can do, the likeliest first.
    """

    code: str = "failed"
    cause: Wording
    facts: Mapping[str, Any]
    details: tuple[Wording, ...]
    remedies: tuple[Remedy, ...]

    def __init__(
        self,
        cause: str = "",
        *,
        code: str | None = None,
        facts: Mapping[str, Any] | None = None,
        details: Iterable[str] = (),
        remedies: Iterable[Remedy] = (),
    ) -> None:
        if code is not None:
            self.code = code
        self.facts = redact_values(facts or {})
        self._set_text(cause, details, remedies)
        super().__init__(self._render(str))

    def __reduce__(self) -> tuple[Any, ...]:
        """Pickle the data as they are. By default, the whole message would be passed to `__init__` as the cause."""
        return _blank_error, (type(self),), {**vars(self), "args": self.args}

    def _set_text(self, cause: str, details: Iterable[str], remedies: Iterable[Remedy]) -> None:
        """Store the lines of the message. A remedy that is given twice is kept once."""
        self.cause = single_line(cause)
        self.details = tuple(map(single_line, details))
        self.remedies = tuple(dict.fromkeys(remedies))

    def _render(self, word: Callable[[str], str]) -> str:
        """Lay out the message. `word` chooses the wording of each line."""
        lines = [word(self.cause)]
        lines += [f"    {word(detail)}" for detail in self.details]
        lines += [f"  - {word(remedy.text)}" for remedy in self.remedies]
        return "\n".join(lines)

    def for_command(self) -> str:
        """Return the message as the command prints it, with flags where `str` gives keyword arguments."""
        return self._render(for_command)

    def to_dict(self) -> dict[str, Any]:
        """Return the error as the command's `--json` shows it."""
        remedies = [
            {"text": remedy.text.for_command, "settings": dict(remedy.settings), "loses": remedy.loses}
            for remedy in self.remedies
        ]
        return {
            "code": self.code,
            "cause": self.cause.for_command,
            "facts": dict(self.facts),
            "details": [detail.for_command for detail in self.details],
            "remedies": remedies,
        }

    def replace(
        self,
        *,
        cause: str | None = None,
        details: Iterable[str] | None = None,
        remedies: Iterable[Remedy] | None = None,
    ) -> Self:
        """Return a copy of the error with some of its lines replaced. Its class, code and facts stay.

        Parameters
        ----------
        cause, details, remedies
            The new values. Those that are None stay as they are.
        """
        changed = copy.copy(self)
        changed._set_text(
            self.cause if cause is None else cause,
            self.details if details is None else details,
            self.remedies if remedies is None else remedies,
        )
        changed.args = (changed._render(str),)
        changed.__cause__ = self.__cause__
        return changed


def _blank_error(kind: type[Failure]) -> Failure:
    """Make an error without any data, for pickle to fill in."""
    return kind.__new__(kind)


def explain(error: BaseException) -> str:
    """Return the cause of any exception as a clause for one of our messages. It has no remedy and no full stop."""
    if isinstance(error, Failure):
        return error.cause.transformed(lambda cause: cause.removesuffix("."))
    if isinstance(error, FileNotFoundError):
        return "it does not exist"
    if isinstance(error, OSError) and error.strerror:
        return str(error.strerror)
    return str(error) or type(error).__name__


def code_of(error: BaseException, default: str) -> str:
    """Return the code of an exception that is being wrapped, or `default` if it has none of its own."""
    if isinstance(error, Failure) and error.code != Failure.code:
        return error.code
    return default


def remedies_of(error: BaseException) -> tuple[Remedy, ...]:
    """Return the remedies of an exception that is being wrapped. Another library's exception has none."""
    return error.remedies if isinstance(error, Failure) else ()
