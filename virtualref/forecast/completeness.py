"""Which fields each release should have, going by its peers. A field is a variable at one lead time and member."""

import re
from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple

import numpy as np

from virtualref.model.chunks import Ints
from virtualref.model.conventions import is_lead_name, is_member_name
from virtualref.model.dimensions import in_scope
from virtualref.model.stored import split_path
from virtualref.views.coverage import covered
from virtualref.views.labels import DAY, Dates, coordinate_of, is_durations, length_of
from virtualref.views.take import spans
from virtualref.views.view import ViewContext

_UNTIL_STOPPED = 3, 4  # releases in a row without a field: where it had been in few, and otherwise
_FURTHER_GROUP = re.compile(r"(?<![^/])repeat_\d+/(?=[^/]+$)")
_MOST_OTHERS = 1000  # labels of dimensions that are neither lead times nor members: more are a grid


class Fields(NamedTuple):
    """Those of one variable. The arrays are by release, and then along `dims`."""

    path: str
    dims: tuple[str, ...]
    present: np.ndarray
    lacking: np.ndarray
    stopped_from: int | None = None  # a release from which on no field that has stopped coming would be expected

    @property
    def is_incomplete(self) -> np.ndarray:
        """By release."""
        return np.asarray(self.lacking.any(axis=tuple(range(1, self.lacking.ndim))))


def fields_by_release(
    viewed: ViewContext, paths: Iterable[str], dim: str, dates: Dates | None, first: int, more: Sequence[str] = ()
) -> Iterator[Fields]:
    """Yield the fields of those of some variables that lie along `dim`, the dimension of the releases.

    `dates` are the releases', if they are dates. `first` is the number of releases, from the oldest, that are out of
    view: a field that has stopped coming is expected for as long as a release in view has it. `more` are other
    dimensions that tell fields apart.
    """
    cycles = None
    for path in paths:
        if dim not in viewed.dims[path]:
            continue
        dims = field_dims(viewed, path, dim, more)
        present = covered(viewed.present(path), (dim, *dims))
        lacking = np.zeros(present.shape, bool)
        if present.all():
            yield Fields(path, dims, present, lacking)
            continue
        order = np.argsort(dates.ticks, kind="stable") if dates else np.arange(len(present))
        if cycles is None:
            cycles = _cycles(dates.ticks[order], DAY // dates.tick) if dates else []
        by_age = present[order].reshape(len(order), -1)
        lacking_by_age = _lacking(by_age, cycles, first)
        lacking[order] = lacking_by_age.reshape(present.shape)
        stopped_from = _stopped_from(by_age, lacking_by_age, cycles, first)
        yield Fields(path, dims, present, lacking, None if stopped_from is None else int(order[stopped_from]))


def field_dims(viewed: ViewContext, path: str, dim: str, more: Sequence[str] = ()) -> tuple[str, ...]:
    """Return the dimensions of a variable that tell its fields apart, within a release along `dim`."""
    dims = []
    other_labels = 1
    for other in viewed.dims[path]:
        if other == dim:
            continue
        coordinate = coordinate_of(viewed, split_path(path)[0], other)
        is_lead = is_lead_name(other) or (coordinate and is_durations(viewed.arrays[coordinate]))
        length = length_of(viewed, path, other)
        if other in (*viewed.view.dims, *more) or is_lead or is_member_name(other):
            dims.append(other)
        elif other_labels * length > _MOST_OTHERS:
            continue
        elif other in viewed.sparse_dims(path) or _has_usual_length(viewed, path, dim, other):
            dims.append(other)
            other_labels *= length
    return tuple(dims)


def without_further_fields(paths: Sequence[str]) -> list[str]:
    """Leave out the groups that have a GRIB variable's further fields, such as a second window of rain.

    Those come and go with the lead time, so that a run is no less complete where it has none.
    """
    named = set(paths)
    return [path for path in paths if (first := _FURTHER_GROUP.sub("", path)) == path or first not in named]


def is_partial(viewed: ViewContext, path: str, dim: str) -> bool:
    """Whether some file has less than all of a variable along a dimension."""
    array = viewed.present(path)
    return array.has_gaps and bool((spans(array, array.dims.index(dim))[1] < length_of(viewed, path, dim)).any())


def _has_usual_length(viewed: ViewContext, path: str, dim: str, ragged: str) -> bool:
    """As levels have, so that a shorter release lacks some. Granules differ in length, and that is no fault."""
    if not (viewed.arrays.keys() & in_scope(path, ragged) and is_partial(viewed, path, ragged)):
        return False
    lengths = covered(viewed.present(path), (dim, ragged)).sum(axis=1)
    lengths = lengths[lengths > 0]
    if len(lengths) < 2:
        return False
    # A feed that began whole has a usual length however long, and however unevenly, it has been cut short since.
    began_whole = lengths[0] == lengths[1] == lengths.max()
    return bool(began_whole or np.bincount(lengths).max() >= max(len(lengths) / 3, 2))


def _cycles(ticks: Ints, day: int) -> list[tuple[Ints, Ints]]:
    """Releases, each with those of its time of day. One that has no others is held to those half a day from it."""

    def alike(period: int) -> list[Ints]:
        order = np.argsort(phase := ticks % period, kind="stable")
        bounds = np.flatnonzero(np.diff(phase[order], prepend=-1, append=period))
        return [order[bounds[at] : bounds[at + 1]] for at in np.flatnonzero(np.diff(bounds) > 1)]

    found = [(rows, rows) for rows in alike(day)]
    is_alone = np.ones(len(ticks), bool)
    for rows, _ in found:
        is_alone[rows] = False
    return found + [(rows[is_alone[rows]], rows) for rows in alike(day // 2) if is_alone[rows].any()]


def _lacking(present: np.ndarray, cycles: Sequence[tuple[Ints, Ints]], first: int) -> np.ndarray:
    """Tell which fields are expected but absent. Both arrays are by release, oldest first, and by field."""
    lacking = ~present & _in_service(present, first)
    is_alone = np.ones(len(present), bool)
    is_steady = _is_steady(present)
    for rows, peers in cycles:
        is_alone[rows] = False
        if lacking[rows].any():
            first_peer = int(peers.searchsorted(first))
            usual = _in_service(present[peers], first_peer) & ~_is_occasional(present[peers], first_peer)
            lacking[rows] &= usual[peers.searchsorted(rows)] | is_steady
    if is_alone.any():
        lacking[is_alone] &= ~_is_occasional(present, first)
    return lacking


def _stopped_from(
    present: np.ndarray, lacking: np.ndarray, cycles: Sequence[tuple[Ints, Ints]], first: int
) -> int | None:
    """Return the release by which all fields that have stopped coming had stopped; None if none has."""
    suspects = lacking[first:].any(axis=0)
    if not suspects.any():
        return None
    present = present[:, suspects]
    lasting = lacking[:, suspects] & ~_lacking(present, cycles, len(present))
    lasting[:first] = False
    # Keep the lacks that no later release has made good; at their time of day, if the field ever came then.
    last_held = np.tile(_span(present)[1], (len(present), 1))
    for rows, peers in cycles:
        _, last, count = _span(present[peers])
        last_held[rows] = np.where(count > 0, peers[last], last_held[rows])
    lasting &= np.arange(len(present))[:, np.newaxis] > last_held
    return int(lasting.argmax(axis=0).max()) if lasting.any() else None


def _span(present: np.ndarray) -> tuple[Ints, Ints, Ints]:
    """For each field, the first and the last release that has it, and how many do."""
    return present.argmax(axis=0), len(present) - 1 - present[::-1].argmax(axis=0), present.sum(axis=0)


def _in_service(present: np.ndarray, first_in_view: int) -> np.ndarray:
    """Tell, by release and field, whether the field had begun and had not been given up.

    It is given up once several releases in a row have lacked it, and the last that had it is out of view.
    """
    first, last, count = _span(present)
    end = len(present) - 1
    stride = np.maximum(np.round((last - first) / np.maximum(count - 1, 1)), 1)
    is_new = (first >= 2 * stride) | ((count == 1) & (last < end))
    has_stopped = end - last >= stride * np.clip(count, *_UNTIL_STOPPED)
    came_once = (count == 1) & (first > 0)
    has_ended = (has_stopped & (last < first_in_view)) | came_once
    release = np.arange(len(present))[:, np.newaxis]
    return (count > 0) & ((release >= first) | ~is_new) & ((release <= last) | ~has_ended)


def _is_steady(present: np.ndarray) -> np.ndarray:
    """For each field, whether it has failed only once since its first release. So it is due at every time of day."""
    first, last, count = _span(present)
    return (count >= _UNTIL_STOPPED[1]) & (last - first + 1 - count + (last < len(present) - 1) <= 1)


def _is_occasional(present: np.ndarray, first_in_view: int) -> np.ndarray:
    """Tell, for each field, whether no more than every other release has it, as with a weekly extended range.

    One that two releases in a row have had is not, or a long outage would end its own alarm.
    """
    first, last, count = _span(present)
    holes = last - first + 1 - count
    in_view = present[first_in_view:]
    came_in_a_row = (in_view[1:] & in_view[:-1]).any(axis=0)
    return (holes >= count - 1) & (holes >= 3) & ~came_in_a_row
