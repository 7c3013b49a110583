"""Deciding which fields each release should have, by comparing it with the other releases.

A *release* is one label along the dimension in which a feed grows, such as one run of a forecast. A *field* is one
variable at one lead time, member and level. A release is incomplete if a field is *lacking*: expected, but absent.
The *peers* of a release are those at the same time of day, since runs at different times may differ in their range.
Releases that are *in view* are those that the user has asked about.
"""

import re
from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple

import numpy as np

from virtualref.model.chunks import Ints
from virtualref.model.conventions import is_lead_name, is_member_name
from virtualref.model.dimensions import in_scope
from virtualref.model.labels import DAY
from virtualref.model.stored import split_path
from virtualref.views.coverage import covered
from virtualref.views.labels import Dates, coordinate_of, is_durations, length_of
from virtualref.views.take import spans
from virtualref.views.view import ViewContext

# A field has stopped coming after this many releases in a row without it. The smaller number is for a short history.
_FEWEST_UNTIL_STOPPED = 3
_MOST_UNTIL_STOPPED = 4
_REPEAT_GROUP = re.compile(r"(?<![^/])repeat_\d+/(?=[^/]+$)")
_MOST_OTHER_LABELS = 1000  # along dimensions that are neither lead times nor members. More than that is a grid


class Fields(NamedTuple):
    """Which fields of one variable each release has, and which it should have but does not.

    Attributes
    ----------
    path
        The variable.
    dims
        The dimensions that distinguish its fields within a release.
    present, lacking
        Masks by release, and then along `dims`.
    stopped_from
        The position of a release from which on no field that has stopped coming would be expected. It is None if no
        field has stopped.
    """

    path: str
    dims: tuple[str, ...]
    present: np.ndarray
    lacking: np.ndarray
    stopped_from: int | None = None

    @property
    def is_incomplete(self) -> np.ndarray:
        """For each release, whether any expected field is absent."""
        return np.asarray(self.lacking.any(axis=tuple(range(1, self.lacking.ndim))))


class _Cycle(NamedTuple):
    """The positions of some releases at one time of day, and of the peers with which they are compared."""

    releases: Ints
    peers: Ints


class _History(NamedTuple):
    """For each field, the first and the last release that has it, and the number of releases that have it."""

    first: Ints
    last: Ints
    total: Ints

    @classmethod
    def of(cls, present: np.ndarray) -> "_History":
        """Summarise a mask by release, oldest first, and by field."""
        last = len(present) - 1 - present[::-1].argmax(axis=0)
        return cls(first=present.argmax(axis=0), last=last, total=present.sum(axis=0))

    @property
    def holes(self) -> Ints:
        """For each field, the number of releases between its first and its last that do not have it."""
        return self.last - self.first + 1 - self.total


def fields_by_release(
    context: ViewContext,
    paths: Iterable[str],
    dim: str,
    dates: Dates | None,
    first_in_view: int,
    more_dims: Sequence[str] = (),
) -> Iterator[Fields]:
    """Yield the present and the lacking fields of each variable in `paths` that lies along `dim`.

    Parameters
    ----------
    dim
        The dimension of the releases.
    dates
        The releases' dates, or None if their labels are not dates.
    first_in_view
        The number of releases, from the oldest, that are out of view. A field that has stopped coming is still
        expected for as long as a release in view has it.
    more_dims
        Further dimensions that distinguish fields.
    """
    cycles = None
    for path in paths:
        if dim not in context.dims[path]:
            continue
        dims = field_dims(context, path, dim, more_dims)
        present = covered(context.present(path), (dim, *dims))
        lacking = np.zeros(present.shape, bool)
        if present.all():
            yield Fields(path, dims, present, lacking)
            continue
        oldest_first = np.argsort(dates.ticks, kind="stable") if dates else np.arange(len(present))
        if cycles is None:
            cycles = _find_cycles(dates.ticks[oldest_first], DAY // dates.tick) if dates else []
        present_by_age = present[oldest_first].reshape(len(oldest_first), -1)
        lacking_by_age = _find_lacking(present_by_age, cycles, first_in_view)
        lacking[oldest_first] = lacking_by_age.reshape(present.shape)
        stopped_from = _find_stop(present_by_age, lacking_by_age, cycles, first_in_view)
        if stopped_from is not None:
            stopped_from = int(oldest_first[stopped_from])
        yield Fields(path, dims, present, lacking, stopped_from)


def field_dims(context: ViewContext, path: str, dim: str, more_dims: Sequence[str] = ()) -> tuple[str, ...]:
    """Return the dimensions that distinguish a variable's fields within one release along `dim`.

    Combine dimensions, lead times, members and `more_dims` always do. Any other dimension does if it is short, and if
    some files leave out a part of it that they would usually have.
    """
    dims = []
    other_labels = 1
    for other in context.dims[path]:
        if other == dim:
            continue
        coordinate = coordinate_of(context, split_path(path)[0], other)
        is_lead = is_lead_name(other) or (coordinate and is_durations(context.arrays[coordinate]))
        length = length_of(context, path, other)
        if other in (*context.view.dims, *more_dims) or is_lead or is_member_name(other):
            dims.append(other)
        elif other_labels * length > _MOST_OTHER_LABELS:
            continue
        elif other in context.sparse_dims(path) or _has_usual_length(context, path, dim, other):
            dims.append(other)
            other_labels *= length
    return tuple(dims)


def without_repeated_fields(paths: Sequence[str]) -> list[str]:
    """Leave out the `repeat_N` groups, which hold a GRIB variable's further fields, such as a second window of rain.

    Those come and go with the lead time, so a run is no less complete where it has none.
    """
    all_paths = set(paths)
    kept = []
    for path in paths:
        main_path = _REPEAT_GROUP.sub("", path)
        if main_path == path or main_path not in all_paths:
            kept.append(path)
    return kept


def is_partial(context: ViewContext, path: str, dim: str) -> bool:
    """Return whether some file supplies less than the full length of a variable along a dimension."""
    array = context.present(path)
    if not array.has_gaps:
        return False
    _, lengths = spans(array, array.dims.index(dim))
    return bool((lengths < length_of(context, path, dim)).any())


def _has_usual_length(context: ViewContext, path: str, dim: str, ragged_dim: str) -> bool:
    """Return whether a variable usually has one length along a ragged dimension, so that a shorter one is a fault.

    Levels have a usual length. Satellite granules differ in length, and that is no fault.
    """
    has_coordinate = bool(context.arrays.keys() & in_scope(path, ragged_dim))
    if not has_coordinate or not is_partial(context, path, ragged_dim):
        return False
    lengths = covered(context.present(path), (dim, ragged_dim)).sum(axis=1)
    lengths = lengths[lengths > 0]
    if len(lengths) < 2:
        return False
    # A feed that began whole has a usual length however long, and however unevenly, it has been cut short since.
    began_whole = lengths[0] == lengths[1] == lengths.max()
    has_common_length = np.bincount(lengths).max() >= max(len(lengths) / 3, 2)
    return bool(began_whole or has_common_length)


def _find_cycles(ticks: Ints, ticks_in_day: int) -> list[_Cycle]:
    """Group releases by their time of day. One that is alone at its time is compared with those 12 hours from it."""
    cycles = [_Cycle(releases=rows, peers=rows) for rows in _group_by_phase(ticks, ticks_in_day)]
    is_alone = np.ones(len(ticks), bool)
    for cycle in cycles:
        is_alone[cycle.releases] = False
    for rows in _group_by_phase(ticks, ticks_in_day // 2):
        if is_alone[rows].any():
            cycles.append(_Cycle(releases=rows[is_alone[rows]], peers=rows))
    return cycles


def _group_by_phase(ticks: Ints, period: int) -> list[Ints]:
    """Return the positions of each group of two or more ticks that are a whole number of periods apart."""
    phases = ticks % period
    order = np.argsort(phases, kind="stable")
    bounds = np.flatnonzero(np.diff(phases[order], prepend=-1, append=period))
    large_groups = np.flatnonzero(np.diff(bounds) > 1)
    return [order[bounds[group] : bounds[group + 1]] for group in large_groups]


def _find_lacking(present: np.ndarray, cycles: Sequence[_Cycle], first_in_view: int) -> np.ndarray:
    """Return which fields are expected but absent. `present` and the result are by release, oldest first, and field."""
    lacking = ~present & _is_in_service(present, first_in_view)
    is_alone = np.ones(len(present), bool)
    is_steady = _is_steady(present)
    for releases, peers in cycles:
        is_alone[releases] = False
        if lacking[releases].any():
            first_peer = int(peers.searchsorted(first_in_view))
            is_usual = _is_in_service(present[peers], first_peer) & ~_is_occasional(present[peers], first_peer)
            lacking[releases] &= is_usual[peers.searchsorted(releases)] | is_steady
    if is_alone.any():
        lacking[is_alone] &= ~_is_occasional(present, first_in_view)
    return lacking


def _find_stop(present: np.ndarray, lacking: np.ndarray, cycles: Sequence[_Cycle], first_in_view: int) -> int | None:
    """Return the release by which every field that has stopped coming had stopped, or None if no field has stopped."""
    is_ever_lacking = lacking[first_in_view:].any(axis=0)
    if not is_ever_lacking.any():
        return None
    present = present[:, is_ever_lacking]
    # A field has stopped if it would not be expected once all releases were out of view.
    has_stopped = lacking[:, is_ever_lacking] & ~_find_lacking(present, cycles, len(present))
    has_stopped[:first_in_view] = False
    # Only absences after the field's last appearance count. That is its last at this time of day, if it has one.
    last_present = np.tile(_History.of(present).last, (len(present), 1))
    for releases, peers in cycles:
        history = _History.of(present[peers])
        last_present[releases] = np.where(history.total > 0, peers[history.last], last_present[releases])
    has_stopped &= np.arange(len(present))[:, np.newaxis] > last_present
    return int(has_stopped.argmax(axis=0).max()) if has_stopped.any() else None


def _is_in_service(present: np.ndarray, first_in_view: int) -> np.ndarray:
    """Return, by release and field, whether the field had been introduced by then and had not been given up.

    It is given up once several releases in a row have come without it, and the last that had it is out of view.
    """
    first, last, total = _History.of(present)
    newest = len(present) - 1
    usual_interval = np.maximum(np.round((last - first) / np.maximum(total - 1, 1)), 1)
    was_introduced = (first >= 2 * usual_interval) | ((total == 1) & (last < newest))
    has_stopped = newest - last >= usual_interval * np.clip(total, _FEWEST_UNTIL_STOPPED, _MOST_UNTIL_STOPPED)
    came_once = (total == 1) & (first > 0)
    was_given_up = (has_stopped & (last < first_in_view)) | came_once
    release = np.arange(len(present))[:, np.newaxis]
    has_begun = (release >= first) | ~was_introduced
    has_not_ended = (release <= last) | ~was_given_up
    return (total > 0) & has_begun & has_not_ended


def _is_steady(present: np.ndarray) -> np.ndarray:
    """Return whether each field has failed at most once since it first came. It is then due at every time of day."""
    history = _History.of(present)
    is_absent_from_newest = history.last < len(present) - 1
    failures = history.holes + is_absent_from_newest
    return (history.total >= _MOST_UNTIL_STOPPED) & (failures <= 1)


def _is_occasional(present: np.ndarray, first_in_view: int) -> np.ndarray:
    """Return whether each field comes in at most every other release, as a weekly extended range does.

    A field that came in two releases in a row is not occasional. Otherwise a long outage would end its own alarm.
    """
    history = _History.of(present)
    in_view = present[first_in_view:]
    came_in_a_row = (in_view[1:] & in_view[:-1]).any(axis=0)
    return (history.holes >= history.total - 1) & (history.holes >= 3) & ~came_in_a_row
