"""`Status`, the report on a feed's health, and the sentences in which it is shown."""

import datetime as dt
from collections.abc import Callable
from dataclasses import dataclass, field
from numbers import Real
from typing import Any

import pandas as pd

from virtualref.errors import Wording, count, for_command, option_name, options, redact
from virtualref.forecast.picture import Picture
from virtualref.model.labels import format_label
from virtualref.views.labels import format_labels

_MOST_RELEASES_LISTED = 10
_MOST_VARIABLES_LISTED = 4
_MOST_FILES_LISTED = 4
_MOST_HOURS_SHOWN = 48  # a longer age is shown in days


@dataclass(frozen=True, slots=True)
class Status:
    """The health of a feed, as `Catalog.status` reports it.

    A status is true if all is well. It prints as a grid of the recent releases, followed by its findings.

    Attributes
    ----------
    ok
        Whether there is a release, and nothing is late, missing, incomplete, gone or changed.
    newest
        The highest label, or None if the dataset is empty.
    age
        How long ago the newest label was, or None if it is not a real date.
    late
        Whether the age is more than `max_age`, or there is no release from `since` on.
    every
        The spacing by which missing releases were found. It is None if there is no fixed spacing.
    missing
        The labels that the spacing calls for, but that the dataset does not have.
    incomplete
        For each incomplete release, by its label, the variables that it is missing. Each variable has a list of the
        places where it is missing, such as `"step=6h..12h"`. The list is empty if all of the variable is missing.
    gone
        The URLs of the dataset's files that no longer exist.
    changed
        The URLs of the dataset's files that have changed since they were appended, and so cannot be read.
    picture
        The grid that is printed, or None. Its type is internal and may change.
    stopped_from
        If some fields have stopped coming, the value of `since` that accepts this. Otherwise None.
    footprint
        For a mosaic without releases, a sentence that says how much of it the tiles cover. Otherwise empty.
    """

    ok: bool
    newest: Any
    age: pd.Timedelta | None
    late: bool
    every: Any
    missing: list[Any]
    incomplete: dict[Any, dict[str, list[str]]]
    gone: list[str]
    changed: list[str] = field(default_factory=list)
    picture: Picture | None = field(default=None, compare=False)
    stopped_from: Any = field(default=None, compare=False)
    footprint: str = field(default="", compare=False)

    def __bool__(self) -> bool:
        """Return whether all is well."""
        return self.ok

    def __repr__(self) -> str:
        return self._render(str)

    def for_command(self) -> str:
        """Return the report as the command prints it, with flags where `str` gives keyword arguments."""
        return self._render(for_command)

    def to_dict(self) -> dict[str, Any]:
        """Return the report as JSON data. Dates are ISO 8601 text. `age`, and a duration in `every`, are seconds."""
        every = self.every.total_seconds() if isinstance(self.every, dt.timedelta) else self.every
        return {
            "ok": self.ok,
            "newest": _label_as_json(self.newest),
            "age": None if self.age is None else self.age.total_seconds(),
            "late": self.late,
            "every": every,
            "missing": list(map(_label_as_json, self.missing)),
            "incomplete": {format_label(label): variables for label, variables in self.incomplete.items()},
            "gone": list(map(redact, self.gone)),
            "changed": list(map(redact, self.changed)),
        }

    def findings(self, *, public: bool = False) -> list[str]:
        """Return the findings as sentences. The last one is the verdict.

        Parameters
        ----------
        public
            Leave out the names of files and all advice, so that the findings can be shown to anyone.
        """
        if self.newest is None:
            return ["Not well: there is no release."]
        lines = [self.footprint or self._describe_newest()]
        if self.missing:
            spacing = "" if self.every is None else f", at one every {format_label(self.every)}"
            lines.append(f"Missing{spacing}: {format_labels(self.missing)}.")
        lines += self._describe_incomplete(public)
        if not public:
            lines += self._advise_since()
        if self.gone:
            dropping = Wording.either(python="drop(missing=True)", command="drop --missing")
            advice = Wording("Restore or relocate the files, or take them out with ", dropping, ".")
            lines.append(_describe_files("Gone", self.gone, advice, public))
        if self.changed:
            dropping = Wording.either(python="drop(sources=...)", command="drop --sources")
            advice = Wording("Append the files again, restore them, or take them out with ", dropping, ".")
            lines.append(_describe_files("Changed", self.changed, advice, public))
        lines.append("All is well." if self.ok else f"Not well: {self._list_problems()}.")
        return lines

    def _render(self, word: Callable[[str], str]) -> str:
        """Lay out the grid and the findings. `word` chooses the wording of each finding."""
        lines = [self.picture.text(), ""] if self.picture else []
        lines += map(word, self.findings())
        return redact("\n".join(lines))

    def _list_problems(self) -> str:
        """Return a clause that names each kind of problem, and counts the releases or files that have it."""
        problems = ["the feed is late"] if self.late else []
        if self.missing:
            problems.append(count(len(self.missing), "missing release"))
        if self.incomplete:
            problems.append(count(len(self.incomplete), "incomplete release"))
        if self.gone:
            problems.append(f"{count(len(self.gone), 'file')} gone")
        if self.changed:
            problems.append(f"{count(len(self.changed), 'file')} changed")
        return ", ".join(problems)

    def _describe_newest(self) -> str:
        """Return a sentence with the newest label and its age."""
        sentence = "Late: the newest" if self.late else "The newest"
        sentence += f" is {format_label(self.newest)}"
        if self.age is not None:
            hours = self.age.total_seconds() / 3600
            direction = "ago" if hours >= 0 else "from now"
            if abs(hours) < _MOST_HOURS_SHOWN:
                sentence += f", {abs(hours):.1f}h {direction}"
            else:
                sentence += f", {abs(hours) / 24:.1f} days {direction}"
        return sentence + "."

    def _describe_incomplete(self, public: bool) -> list[str]:
        """Return a sentence for each of the newest incomplete releases, and one that counts the others."""
        lines: list[str] = []
        for label, variables in list(self.incomplete.items())[-_MOST_RELEASES_LISTED:]:
            parts = [f"{path} at {' and '.join(places)}" if places else path for path, places in variables.items()]
            text = "; ".join(parts[:_MOST_VARIABLES_LISTED])
            if len(parts) > _MOST_VARIABLES_LISTED:
                text += f"; and {count(len(parts) - _MOST_VARIABLES_LISTED, 'more variable')}"
            lines.append(f"Incomplete: {format_label(label)} is missing {text}.")
        unlisted = len(self.incomplete) - _MOST_RELEASES_LISTED
        if unlisted > 0:
            listing = Wording.either(python=", which `incomplete` lists", command=", which --json lists")
            lines.append(
                Wording(f"Incomplete: also {count(unlisted, 'earlier release')}", "" if public else listing, ".")
            )
        return lines

    def _advise_since(self) -> list[str]:
        """Return the advice on how to accept old faults by passing `since`, if there are any."""
        if self.stopped_from is not None:
            since = options(since=format_label(self.stopped_from))
            return [Wording("Some fields have stopped coming. If that is intended, pass ", since, ".")]
        if self.missing or self.incomplete:
            return [Wording("To stop looking at earlier releases, pass the option ", option_name("since"), ".")]
        return []


def _describe_files(heading: str, urls: list[str], advice: str, public: bool) -> str:
    """Return the finding about some files that cannot be read. A public one only counts them."""
    if public:
        return f"{heading}: {count(len(urls), 'file')}, whose values cannot be read."
    return Wording(f"{heading}: {format_labels(urls, _MOST_FILES_LISTED)}. ", advice)


def _label_as_json(label: Any) -> Any:
    """Return a label as a JSON value. Numbers, text and None stay as they are, and anything else becomes text."""
    if label is None or isinstance(label, Real | str):
        return label
    return format_label(label)
