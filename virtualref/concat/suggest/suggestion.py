"""What `suggest` gives."""

import shlex
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from virtualref.concat.flags import as_flags
from virtualref.concat.suggest.sample import METHOD
from virtualref.errors import count, redact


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
        lines = [f"Tried on {some if len(self.tried) < self.files else count(self.files, 'file')}, with nothing lost."]
        lines += [*(f"  {reason}." for reason in self.reasons), *(f"Notice: {notice}." for notice in self.notices)]
        if "%" in self.command:
            lines.append(
                "The catalog remembers the settings, so a crontab needs none of them. There, % is written \\%."
            )
        return redact("\n".join([*lines, "", self.command]))


def command_for(sources: Sequence[str], settings: dict[str, Any]) -> str:
    return redact(shlex.join(["virtualref", "append", "archive.vref", *sources, *as_flags(settings)]))


def _plain(value: Any) -> Any:
    if isinstance(value, dict):
        return {key: _plain(item) for key, item in value.items()}
    return value.tolist() if isinstance(value, np.ndarray | np.generic) else "function" if callable(value) else value
