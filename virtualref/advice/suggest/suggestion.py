"""What `suggest` gives."""

import shlex
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from virtualref.advice.suggest.sample import METHOD
from virtualref.errors import AmbiguityError, count, redact
from virtualref.errors.flags import as_flags
from virtualref.update.rejections import spelled

_LOSSY = ("identical", "drop_variables", "on_unsupported", "prefer", "on_conflict")


@dataclass(frozen=True, slots=True)
class Suggestion:
    """The result of `suggest`. It prints as its reasons, followed by its command.

    Attributes
    ----------
    settings
        Keywords for `combine` and `Catalog.append`, with those that were given.
    command
        The same as a shell command, which makes ``archive.vref``.
    reasons
        A line for each setting that was found.
    notices
        What an append of the files that were tried would report, and the files that could not be read.
    files
        How many files there are.
    tried
        The URLs of those that were combined under `settings`: all, or a sample.
    """

    settings: dict[str, Any]
    command: str
    reasons: list[str]
    notices: list[str]
    files: int
    tried: list[str]

    def to_dict(self) -> dict[str, Any]:
        lists = {name: list(map(redact, getattr(self, name))) for name in ("reasons", "notices", "tried")}
        return {"settings": _plain(self.settings), "command": self.command, "files": self.files, **lists}

    def __repr__(self) -> str:
        some = f"a sample of {len(self.tried)} of the {self.files} files ({METHOD})"
        tried = some if len(self.tried) < self.files else count(self.files, "file")
        lossy = [name for name in _LOSSY if self.settings.get(name) not in (None, "raise", [])]
        exception = f" but what is left out by {' and '.join(lossy)}" if lossy else ""
        lines = [f"Tried on {tried}, with nothing lost{exception}."]
        lines += [*(f"  {reason}." for reason in self.reasons), *(f"Notice: {notice}." for notice in self.notices)]
        if "%" in self.command:
            lines.append(
                "The catalog remembers the settings, so a crontab needs none of them. There, % is written \\%."
            )
        return redact("\n".join([*lines, "", self.command]))


def only_one(suggestions: Sequence[Suggestion]) -> Suggestion:
    """Return the one reading of some files. If there are several, raise an AmbiguityError that has them all."""
    if len(suggestions) == 1:
        return suggestions[0]
    lines = [
        f"{suggestions[0].tried[0]} and the files like it can be labelled in {len(suggestions)} ways, and nothing in "
        "them shows which is right. Choose one."
    ]
    for number, suggestion in enumerate(suggestions, 1):
        placing = {name: value for name, value in suggestion.settings.items() if name in ("dim", "label")}
        lines += ["", f"{number}. Pass {spelled(placing)}:"]
        lines += [f"  {reason}." for reason in suggestion.reasons]
        lines.append(f"  {suggestion.command}")
    error = AmbiguityError("\n".join(lines))
    error.suggestions = list(suggestions)
    raise error


def command_for(sources: Sequence[str], settings: dict[str, Any]) -> str:
    return redact(shlex.join(["virtualref", "append", "archive.vref", *sources, *as_flags(settings)]))


def _plain(value: Any) -> Any:
    if isinstance(value, dict):
        return {key: _plain(item) for key, item in value.items()}
    return value.tolist() if isinstance(value, np.ndarray | np.generic) else "function" if callable(value) else value
