"""Checking the releases of a feed for ones that are late, missing or incomplete."""

from collections.abc import Callable, Container, Sequence
from contextlib import suppress
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd

from virtualref.errors import Remedy, UsageError, VirtualRefError, Wording, option_name, options
from virtualref.forecast.completeness import Fields, fields_by_release
from virtualref.forecast.footprint import Footprint
from virtualref.forecast.picture import Picture
from virtualref.forecast.rhythm import expected_spacing, missing_keys, missing_months
from virtualref.forecast.status import Status
from virtualref.model.labels import DAY, BareNumber, parse_duration, try_parse_duration
from virtualref.views.labels import Dates, as_labels, format_labels, format_range, labels_along, labels_of
from virtualref.views.tiles import Tiling, pixel_dims
from virtualref.views.view import ViewContext

_MOST_PLACES = 8
_SHORTEST_MONTH = 28 * DAY
# Given a dimension and a position, it checks the files from which the labels from there on are read.
# It returns the URLs of those that are gone, and the URLs of those that have changed.
LostFiles = Callable[[str, int], tuple[list[str], list[str]]]


class Releases:
    """The labels along the first of a dataset's combine dimensions that has dates, or else along the first of all.

    The rows and the columns of a mosaic are not releases. If a mosaic has no other dimension, none can be missing.

    Parameters
    ----------
    context
        The dataset.
    variables
        The variables whose fields are checked. The default is all the main data variables.
    """

    def __init__(self, context: ViewContext, variables: Container[str] | None = None) -> None:
        mosaic_dims = pixel_dims(context)
        other_dims = [dim for dim in context.view.dims if dim not in mosaic_dims]
        labels_by_dim = {dim: labels_along(context, dim) for dim in other_dims or mosaic_dims}
        date_dims = [dim for dim, labels in labels_by_dim.items() if Dates.of(labels)]
        self.context = context
        self.dim = next(iter(date_dims or labels_by_dim))
        self.labels = labels_by_dim[self.dim]
        self.dates = Dates.of(self.labels)
        self._is_one_mosaic = not other_dims
        self._paths = [path for path in context.fields if variables is None or path in variables]

    def status(self, every: Any, max_age: Any, since: Any, lost_files: LostFiles) -> Status:
        """Check the releases and their files. `Catalog.status` describes the first three arguments."""
        age_limit = None if max_age is None else _parse_option_duration("max_age", max_age)
        if not len(self.labels):
            return Status(ok=False, newest=None, age=None, late=False, every=None, missing=[], incomplete={}, gone=[])
        first_in_view, since_label = self._parse_since(since)
        age = self._age_of_newest(is_required=age_limit is not None)
        is_too_old = age is not None and age_limit is not None and age.value > age_limit
        late = is_too_old or first_in_view == len(self.labels)
        if self._is_one_mosaic:
            return self._status_of_mosaic(*lost_files(self.dim, first_in_view))

        spacing, missing = self._find_missing(every, first_in_view)
        if since_label is not None:
            missing = [label for label in missing if label >= since_label]
        variables = self._fields(first_in_view)
        incomplete = self._find_incomplete(variables, first_in_view)
        gone, changed = lost_files(self.dim, first_in_view)
        stops = [fields.stopped_from for fields in variables if fields.stopped_from is not None]
        return Status(
            ok=not (late or missing or incomplete or gone or changed),
            newest=self._label_at(-1),
            age=age,
            late=late,
            every=spacing,
            missing=missing,
            incomplete=incomplete,
            gone=gone,
            changed=changed,
            picture=Picture.of(self.context, self.dim, self.labels, variables, missing, first_in_view),
            stopped_from=self._label_at(max(stops)) if stops else None,
        )

    def picture(self) -> Picture | None:
        """Draw the recent releases, or the tiles of a mosaic, without looking at any file."""
        if self._is_one_mosaic:
            return Footprint.of(self.context, self._paths).picture()
        variables = self._fields(0)
        _, missing = self._find_missing(None, 0)
        return Picture.of(self.context, self.dim, self.labels, variables, missing, 0)

    def _status_of_mosaic(self, gone: list[str], changed: list[str]) -> Status:
        """Return the status of a single mosaic. Nothing says where it should have tiles, so only files can fail."""
        footprint = Footprint.of(self.context, self._paths)
        return Status(
            ok=not (gone or changed),
            newest=self._label_at(-1),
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

    def _label_at(self, position: int) -> Any:
        """Return the label of one release, as a Python or pandas object."""
        return as_labels(self.labels[[position]])[0]

    @cached_property
    def _tiling(self) -> Tiling:
        """The edges of the tiles, if each release is a mosaic."""
        return Tiling.of(self.context, self._paths)

    def _fields(self, first_in_view: int) -> list[Fields]:
        """Return for each variable which fields each release has, and which it is missing.

        In a mosaic, the pixels that lie in the same tiles in all releases count as one field.
        """
        return list(fields_by_release(self._tiling.corners, self._paths, self.dim, self.dates, first_in_view))

    def _find_missing(self, every: Any, first_in_view: int) -> tuple[Any, list[Any]]:
        """Return the spacing of the releases, and the labels that are missing after the last one out of view.

        The spacing is None if there is none, or if the releases are monthly.
        """
        dates = self.dates
        keys = self._sorted_keys()
        if keys is None:
            if every is not None:
                raise self._unsuitable_labels("every", " needs labels that are times or numbers")
            return None, []
        step = expected_spacing(keys, first_in_view) if every is None else self._parse_every(every)
        if step is None:
            return None, []
        keys = keys[max(first_in_view - 1, 0) :]
        if dates and every is None and step * dates.tick >= _SHORTEST_MONTH:
            months = missing_months(dates.dates(keys))
            if months is not None:
                return None, months
        missing = missing_keys(keys, step)
        if dates:
            return pd.Timedelta(step * dates.tick), dates.dates(missing)
        if self.labels.dtype.kind == "m":
            return pd.Timedelta(step), as_labels(missing.view("m8[ns]"))
        return step, missing.tolist()

    def _sorted_keys(self) -> np.ndarray | None:
        """Return the distinct labels as ascending numbers, with times as ticks. Return None for labels of text."""
        kind = self.labels.dtype.kind
        if self.dates:
            return np.unique(self.dates.ticks)
        if kind == "m":
            return np.unique(self.labels.astype("m8[ns]").view(np.int64))
        if kind in "iuf":
            return np.unique(self.labels.astype(np.float64 if kind == "f" else np.int64))
        return None

    def _parse_every(self, every: Any) -> Any:
        """Return the spacing that a user has given, in the units of `_sorted_keys`."""
        if self.dates:
            step = _parse_option_duration("every", every) // self.dates.tick
        elif self.labels.dtype.kind == "m":
            step = _parse_option_duration("every", every)
        else:
            step = self._parse_number("every", every)
        if step <= 0:
            cause = Wording(option_name("every"), f" must be more than 0, not {every!r}.")
            raise UsageError(cause, facts={"option": "every"})
        return step

    def _parse_since(self, since: Any) -> tuple[int, Any]:
        """Return the position of the first release to look at, and `since` as a label (None if it is not given)."""
        if since is None:
            return 0, None
        dates = self.dates
        if dates is None:
            number = self._parse_number("since", since)
            return int(self.labels.searchsorted(number)), number
        duration = try_parse_duration(since)
        start = dates.parse("since", since) if duration is None else int(dates.ticks[-1]) - duration // dates.tick
        start = max(start, dates.ticks[0])
        return int(dates.ticks.searchsorted(start)), dates.dates([start])[0]

    def _age_of_newest(self, *, is_required: bool) -> pd.Timedelta | None:
        """Return how long ago the newest label was. If it is no real date, return None, or raise if it is required."""
        if self.labels.dtype.kind == "M":
            return pd.Timestamp.now("UTC").tz_localize(None) - pd.Timestamp(self.labels[-1])
        if not is_required:
            return None
        error = self._unsuitable_labels("max_age", " needs labels that are real dates")
        details = [f"Those are in the {self.dates.units.calendar} calendar."] if self.dates else []
        raise error.replace(details=details, remedies=[Remedy("Leave ", option_name("max_age"), " out.")])

    def _find_incomplete(self, variables: Sequence[Fields], first_in_view: int) -> dict[Any, dict[str, list[str]]]:
        """Return what each incomplete release in view is missing, in the form of `Status.incomplete`."""
        by_position: dict[int, dict[str, list[str]]] = {}
        for fields in variables:
            positions = first_in_view + np.flatnonzero(fields.is_incomplete[first_in_view:])
            if not len(positions):
                continue
            labels = [labels_of(self.context, fields.path, dim) for dim in fields.dims]
            for position in positions.tolist():
                places = _format_missing_places(fields, position, labels, self._tiling)
                by_position.setdefault(position, {})[fields.path] = places
        in_order = sorted(by_position)
        releases = as_labels(self.labels[in_order])
        return {label: by_position[position] for label, position in zip(releases, in_order, strict=True)}

    def _parse_number(self, option: str, value: Any) -> Any:
        """Convert an option's value to a number like the labels. Raise UsageError if either is not numeric."""
        kind = self.labels.dtype.kind
        if kind in "iuf":
            with suppress(TypeError, ValueError):
                number = float(value)
                return int(value) if kind != "f" and number.is_integer() else number
        cause = Wording(options(**{option: value}), f" is not like the labels: {self._describe_labels()}.")
        raise UsageError(cause, facts={"option": option, "dimension": self.dim})

    def _unsuitable_labels(self, option: str, requirement: str) -> UsageError:
        """Return the error for an option that needs another kind of label. `requirement` follows its name."""
        cause = Wording(option_name(option), f"{requirement}, and {self._describe_labels()}.")
        return UsageError(cause, facts={"option": option, "dimension": self.dim})

    def _describe_labels(self) -> str:
        """Return a clause that shows a few of the labels."""
        return f"{self.dim!r} holds {format_labels(self.labels, 4)}"


def _parse_option_duration(option: str, value: Any) -> int:
    """Return the value of `every` or `max_age` in nanoseconds. A number counts seconds, but text needs a unit."""
    return parse_duration(option, value, bare_number=BareNumber.IS_SECONDS_UNLESS_TEXT)


def _format_missing_places(
    fields: Fields, release: int, labels: Sequence[np.ndarray | None], tiling: Tiling
) -> list[str]:
    """Format where a release is missing a variable, as ranges along the last dimension of its fields.

    The list is empty if the release has none of the variable. `labels` has the labels of each of those dimensions.
    """

    def format_positions(axis: int, first: int, last: int) -> str:
        """Format a range of fields along one of their dimensions."""
        dim = fields.dims[axis]
        return format_range(dim, labels[axis], *tiling.pixels(dim, first, last))

    if not fields.present[release].any():
        return []
    lacking = fields.lacking[release]
    places: list[str] = []
    for outer_positions in np.argwhere(lacking.any(axis=-1)).tolist():
        outer_places = [format_positions(axis, position, position) for axis, position in enumerate(outer_positions)]
        edges = np.flatnonzero(np.diff(lacking[tuple(outer_positions)], prepend=False, append=False))
        for start, stop in edges.reshape(-1, 2).tolist():
            places.append(", ".join([*outer_places, format_positions(-1, start, stop - 1)]))
        if len(places) > _MOST_PLACES:
            return [*places[:_MOST_PLACES], "more"]
    return places


def draw_releases_as_html(context: ViewContext) -> str:
    """Draw a dataset's recent releases as HTML. Return "" if it has no releases, or too many fields to look at."""
    if not context.view.dims:
        return ""
    with suppress(VirtualRefError):
        releases = Releases(context)
        picture = releases.picture() if len(releases.labels) else None
        if picture:
            return picture.html()
    return ""
