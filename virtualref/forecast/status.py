"""A feed's health: what is missing, incomplete, late, gone or changed."""

import datetime as dt
from collections.abc import Callable, Container, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from functools import cached_property
from numbers import Real
from typing import Any

import numpy as np
import pandas as pd

from virtualref.errors import UsageError, VirtualRefError, count, redact
from virtualref.forecast.completeness import Fields, fields_by_release
from virtualref.forecast.footprint import Footprint
from virtualref.forecast.picture import Picture
from virtualref.forecast.rhythm import expected_spacing, missing_keys, missing_months
from virtualref.views.labels import (
    DAY,
    Dates,
    as_labels,
    in_short,
    labels_along,
    labels_of,
    parse_duration,
    spell,
    spell_range,
)
from virtualref.views.tiles import Tiling, pixel_dims
from virtualref.views.view import ViewContext

_MOST_LINES = 10
_MOST_PLACES = 8
# For a dimension and a position on it, it gives the URLs of the files that the labels from there on are read from:
# those that are gone, and those that have changed.
LostFiles = Callable[[str, int], tuple[list[str], list[str]]]


@dataclass(frozen=True, slots=True)
class Status:
    """The result of `status`. It is true if all is well, and prints as a grid of the recent releases.

    Attributes
    ----------
    ok
        Whether there is a release, and nothing is late, missing, incomplete, gone or changed.
    newest
        The highest label, or None if there is none.
    age
        How long ago that was, for a date.
    late
        Whether that is longer than `max_age`, or there is no release from `since` on.
    every
        The spacing that `missing` goes by.
    missing
        The labels that the rhythm lacks between the first and the newest.
    incomplete
        By label, the variables that a release lacks, each with where: a list that is empty if it lacks all of it.
    gone
        The URLs of held files that no longer exist.
    changed
        The URLs of held files that have changed since they were appended, and so cannot be read.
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
    stopped_from: Any = field(default=None, compare=False)  # the `since` that accepts fields which have stopped coming
    footprint: str = field(default="", compare=False)  # a sentence about a mosaic that has no releases

    def __bool__(self) -> bool:
        return self.ok

    def to_dict(self) -> dict[str, Any]:
        """As JSON data. Dates are ISO text, and `age` and a duration in `every` are seconds."""
        every = self.every.total_seconds() if isinstance(self.every, dt.timedelta) else self.every
        return {
            "ok": self.ok,
            "newest": _plain(self.newest),
            "age": None if self.age is None else self.age.total_seconds(),
            "late": self.late,
            "every": every,
            "missing": list(map(_plain, self.missing)),
            "incomplete": {spell(label): lacks for label, lacks in self.incomplete.items()},
            "gone": list(map(redact, self.gone)),
            "changed": list(map(redact, self.changed)),
        }

    def __repr__(self) -> str:
        return redact("\n".join([*([self.picture.text(), ""] if self.picture else []), *self.findings()]))

    def findings(self, *, public: bool = False) -> list[str]:
        """In sentences. The `public` ones name no file."""
        if self.newest is None:
            return ["Not well: there is no release."]
        hours = None if self.age is None else self.age.total_seconds() / 3600
        age = "" if hours is None else f", {abs(hours):.1f}h {'ago' if hours >= 0 else 'from now'}"
        lines = [self.footprint or f"{'Late: the newest' if self.late else 'The newest'} is {spell(self.newest)}{age}."]
        if self.missing:
            rhythm = f", at one every {spell(self.every)}" * (self.every is not None)
            lines.append(f"Missing{rhythm}: {in_short(self.missing)}.")
        if len(self.incomplete) > _MOST_LINES:
            where = "" if public else ", which --json lists"
            lines.append(f"Incomplete: {len(self.incomplete) - _MOST_LINES} earlier ones{where}.")
        for label, lacks in list(self.incomplete.items())[-_MOST_LINES:]:
            parts = [f"{path} at {' and '.join(places)}" if places else path for path, places in lacks.items()]
            more = f"; and {count(len(parts) - 4, 'more variable')}" * (len(parts) > 4)
            lines.append(f"Incomplete: {spell(label)} lacks {'; '.join(parts[:4])}{more}.")
        if self.stopped_from is not None and not public:
            label = spell(self.stopped_from)
            lines.append(f"Some fields have stopped coming. If that is meant, pass since={label!r} (--since {label}).")
        elif (self.missing or self.incomplete) and not public:
            lines.append("To stop looking at earlier releases, pass since= (--since).")
        if self.gone and public:
            lines.append(f"Gone: {count(len(self.gone), 'file')}, whose values cannot be read.")
        elif self.gone:
            lines.append(f"Gone: {in_short(self.gone, 4)}. Restore, relocate, or drop --missing.")
        if self.changed and public:
            lines.append(f"Changed: {count(len(self.changed), 'file')}, whose values cannot be read.")
        elif self.changed:
            lines.append(f"Changed: {in_short(self.changed, 4)}. Append again, restore, or drop --sources.")
        return [*lines, "All is well." if self.ok else "Not well."]


def _plain(label: Any) -> Any:
    return label if label is None or isinstance(label, Real | str) else spell(label)


class Releases:
    """The labels along the first of a dataset's combine dimensions that has dates, or else along the first.

    The rows and the columns of a mosaic are no releases. Where there is no other dimension, none can be missing.
    """

    def __init__(self, viewed: ViewContext, variables: Container[str] | None = None) -> None:
        """Only the `variables` can be lacking; by default all."""
        mosaic_dims = pixel_dims(viewed)
        other_dims = [dim for dim in viewed.view.dims if dim not in mosaic_dims]
        self._is_one_mosaic = not other_dims
        axes = [(dim, labels_along(viewed, dim)) for dim in other_dims or mosaic_dims]
        self.dim, self.labels = next((axis for axis in axes if Dates.of(axis[1])), axes[0])
        self.dates = Dates.of(self.labels)
        self.viewed = viewed
        self._paths = [path for path in viewed.fields if variables is None or path in variables]

    def status(self, every: Any, max_age: Any, since: Any, lost_files: LostFiles) -> Status:
        limit = None if max_age is None else self._duration("max_age", max_age)
        if not len(self.labels):
            return Status(False, None, None, False, None, [], {}, [])
        first, start = self._first(since)
        age = self._age(limit is not None)
        late = first == len(self.labels) or (age is not None and limit is not None and age.value > limit)
        if self._is_one_mosaic:
            return self._status_of_mosaic(*lost_files(self.dim, first))
        spacing, missing = self.missing(every, first)
        missing = [label for label in missing if start is None or label >= start]
        fields = self.fields(first)
        incomplete = self._incomplete(fields, first)
        gone, changed = lost_files(self.dim, first)
        stops = [variable.stopped_from for variable in fields if variable.stopped_from is not None]
        return Status(
            ok=not (late or missing or incomplete or gone or changed),
            newest=as_labels(self.labels[-1:])[0],
            age=age,
            late=late,
            every=spacing,
            missing=missing,
            incomplete=incomplete,
            gone=gone,
            changed=changed,
            picture=self.picture(fields, missing, first),
            stopped_from=as_labels(self.labels[[max(stops)]])[0] if stops else None,
        )

    def _status_of_mosaic(self, gone: list[str], changed: list[str]) -> Status:
        """Nothing says where a mosaic should have tiles, so only its files can be at fault."""
        footprint = Footprint.of(self.viewed, self._paths)
        return Status(
            ok=not (gone or changed),
            newest=as_labels(self.labels[-1:])[0],
            age=None,
            late=False,
            every=None,
            missing=[],
            incomplete={},
            gone=gone,
            changed=changed,
            picture=footprint.picture(),
            footprint=footprint.sentence(),
        )

    @cached_property
    def _tiling(self) -> Tiling:
        return Tiling.of(self.viewed, self._paths)

    def fields(self, first: int = 0) -> list[Fields]:
        """Return what each release holds and lacks, where those from the `first` on are in view.

        In a mosaic, the pixels that lie in the same tiles in all releases are one field.
        """
        return list(fields_by_release(self._tiling.corners, self._paths, self.dim, self.dates, first))

    def picture(self, fields: Sequence[Fields], missing: Sequence[Any], first: int = 0) -> Picture:
        return Picture.of(self.viewed, self.dim, self.labels, fields, missing, first)

    def whole_picture(self) -> Picture | None:
        if self._is_one_mosaic:
            return Footprint.of(self.viewed, self._paths).picture()
        return self.picture(self.fields(), self.missing(None)[1])

    def missing(self, every: Any, first: int = 0) -> tuple[Any, list[Any]]:
        """The spacing, and what it lacks from the label before the `first` on."""
        dates = self.dates
        kind = self.labels.dtype.kind
        if not (dates or kind in "miuf"):
            if every is not None:
                raise UsageError(f"every= needs labels that are times or numbers, and {self._holding()}")
            return None, []
        keys = dates.ticks if dates else self.labels.astype({"m": "m8[ns]", "f": "f8"}.get(kind, "i8"))
        keys = np.unique(keys.view(np.int64) if kind == "m" else keys)
        tick = dates.tick if dates else 1
        if every is not None:
            step = self._duration("every", every) // tick if dates or kind == "m" else self._number("every", every)
            if step <= 0:
                raise UsageError(f"every must be more than 0, not {every!r}")
        elif (step := expected_spacing(keys, first)) is None:
            return None, []
        keys = keys[max(first - 1, 0) :]
        if (
            dates
            and every is None
            and step * tick >= 28 * DAY
            and (months := missing_months(dates.dates(keys))) is not None
        ):
            return None, months
        lacking = missing_keys(keys, step)
        if dates or kind == "m":
            return pd.Timedelta(step * tick), dates.dates(lacking) if dates else as_labels(lacking.view("m8[ns]"))
        return step, lacking.tolist()

    def _first(self, since: Any) -> tuple[int, Any]:
        """The position of the first release to look at, and `since` as a label."""
        if since is None:
            return 0, None
        if (dates := self.dates) is None:
            return int(self.labels.searchsorted(start := self._number("since", since))), start
        back = parse_duration(since)
        start = dates.parse("since", since) if back is None else int(dates.ticks[-1]) - back // dates.tick
        start = max(start, dates.ticks[0])
        return int(dates.ticks.searchsorted(start)), dates.dates([start])[0]

    def _age(self, is_needed: bool) -> pd.Timedelta | None:
        if self.labels.dtype.kind == "M":
            return pd.Timestamp.now("UTC").tz_localize(None) - pd.Timestamp(self.labels[-1])
        if is_needed:
            calendar = f" Those are in the {self.dates.units.calendar} calendar." if self.dates else ""
            raise UsageError(f"max_age needs labels that are real dates, and {self._holding()}{calendar} Leave it out.")
        return None

    def _incomplete(self, variables: Sequence[Fields], first: int) -> dict[Any, dict[str, list[str]]]:
        found: dict[int, dict[str, list[str]]] = {}
        for fields in variables:
            rows = first + np.flatnonzero(fields.is_incomplete[first:])
            labels = [labels_of(self.viewed, fields.path, dim) for dim in fields.dims] if len(rows) else []
            for row in rows.tolist():
                found.setdefault(row, {})[fields.path] = _places(fields, row, labels, self._tiling)
        return dict(zip(as_labels(self.labels[sorted(found)]), map(found.__getitem__, sorted(found)), strict=True))

    def _duration(self, option: str, value: Any) -> int:
        seconds = f"{value}s" if isinstance(value, Real) and not isinstance(value, np.timedelta64) else value
        if (duration := parse_duration(seconds)) is None:
            raise UsageError(f"{option}={value!r} is not a duration, such as 90s, 10m, 6h, 30d or 2w")
        return duration

    def _number(self, option: str, value: Any) -> Any:
        try:
            if self.labels.dtype.kind not in "iuf":
                raise ValueError(value)
            number = float(value)
            return int(value) if self.labels.dtype.kind != "f" and number.is_integer() else number
        except (TypeError, ValueError):
            raise UsageError(f"{option}={value!r} is not like the labels: {self._holding()}") from None

    def _holding(self) -> str:
        return f"{self.dim!r} holds {in_short(self.labels, 4)}."


def _places(fields: Fields, row: int, labels: Sequence[np.ndarray | None], tiling: Tiling) -> list[str]:
    """Where a release lacks a variable, in ranges along the last dimension; or nothing, if it has none of it."""

    def spelled(axis: int, first: int, last: int) -> str:
        dim = fields.dims[axis]
        return spell_range(dim, labels[axis], *tiling.pixels(dim, first, last))

    if not fields.present[row].any():
        return []
    places: list[str] = []
    for outer in np.argwhere(fields.lacking[row].any(axis=-1)).tolist():
        head = [spelled(axis, at, at) for axis, at in enumerate(outer)]
        edges = np.flatnonzero(np.diff(fields.lacking[row][tuple(outer)], prepend=False, append=False))
        for start, stop in edges.reshape(-1, 2).tolist():
            places.append(", ".join([*head, spelled(-1, start, stop - 1)]))
        if len(places) > _MOST_PLACES:
            return [*places[:_MOST_PLACES], "more"]
    return places


def picture_of(viewed: ViewContext) -> str:
    """As HTML. Empty for what has no releases, or too many cells."""
    with suppress(VirtualRefError):
        if viewed.view.dims and len((releases := Releases(viewed)).labels):
            picture = releases.whole_picture()
            return picture.html() if picture else ""
    return ""
