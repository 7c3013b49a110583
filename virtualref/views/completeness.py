"""Which fields each release should have, going by its peers. A field is a variable at one lead time and member."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np

from virtualref.concat.conventions import is_lead_name, is_member_name
from virtualref.model.chunks import Ints
from virtualref.model.dimensions import in_scope
from virtualref.model.stored import split_path
from virtualref.views.coverage import covered
from virtualref.views.labels import DAY, Dates, coordinate_of, is_durations, length_of
from virtualref.views.take import spans
from virtualref.views.view import Viewed

_UNTIL_DISCONTINUED = 3, 4  # releases in a row without a field: where it had been in few, and otherwise
_MOST_OTHERS = 1000  # labels of ragged dimensions that are neither lead times nor members: more are a grid


class Fields(NamedTuple):
    """Those of one variable. The arrays are by release, and then along `dims`."""

    path: str
    dims: tuple[str, ...]
    present: np.ndarray
    lacking: np.ndarray

    @property
    def is_incomplete(self) -> np.ndarray:
        """By release."""
        return np.asarray(self.lacking.any(axis=tuple(range(1, self.lacking.ndim))))


def fields_by_release(viewed: Viewed, dim: str, dates: Dates | None, more: Sequence[str] = ()) -> Iterator[Fields]:
    """`dates` are the releases' along `dim`, if they are dates. `more` are other dimensions that tell fields apart."""
    cycles = None
    for path in (path for path in viewed.fields if dim in viewed.dims[path]):
        dims = field_dims(viewed, path, dim, more)
        present = covered(viewed.present(path), (dim, *dims))
        lacking = np.zeros(present.shape, bool)
        if not present.all():
            order = np.argsort(dates.ticks, kind="stable") if dates else np.arange(len(present))
            cycles = cycles if cycles is not None else _cycles(dates.ticks[order], DAY // dates.tick) if dates else []
            lacking[order] = _lacking(present[order].reshape(len(order), -1), cycles).reshape(present.shape)
        yield Fields(path, dims, present, lacking)


def field_dims(viewed: Viewed, path: str, dim: str, more: Sequence[str] = ()) -> tuple[str, ...]:
    """The dimensions of a variable that tell its fields apart, within a release along `dim`."""
    found, others = [], 1
    for other in (other for other in viewed.dims[path] if other != dim):
        coordinate = coordinate_of(viewed, split_path(path)[0], other)
        is_lead = is_lead_name(other) or (coordinate and is_durations(viewed.arrays[coordinate]))
        if other in (*viewed.view.dims, *more) or is_lead or is_member_name(other):
            found.append(other)
        elif others * length_of(viewed, path, other) <= _MOST_OTHERS and _has_usual_length(viewed, path, dim, other):
            found.append(other)
            others *= length_of(viewed, path, other)
    return tuple(found)


def is_partial(viewed: Viewed, path: str, dim: str) -> bool:
    """Whether some file has less than all of a variable along a dimension."""
    array = viewed.present(path)
    return array.has_gaps and bool((spans(array, array.dims.index(dim))[1] < length_of(viewed, path, dim)).any())


def _has_usual_length(viewed: Viewed, path: str, dim: str, ragged: str) -> bool:
    """As levels have, so that a shorter release lacks some. Granules differ in length, and that is no fault."""
    if not (viewed.arrays.keys() & in_scope(path, ragged) and is_partial(viewed, path, ragged)):
        return False
    lengths = covered(viewed.present(path), (dim, ragged)).sum(axis=1)
    return bool(np.bincount(lengths[lengths > 0], minlength=1).max() >= max(np.count_nonzero(lengths) / 3, 2))


def _cycles(ticks: Ints, day: int) -> list[tuple[Ints, Ints]]:
    """Releases, each with those of its time of day. One that has no others is held to those half a day from it."""

    def alike(period: int) -> list[Ints]:
        order = np.argsort(phase := ticks % period, kind="stable")
        bounds = np.flatnonzero(np.diff(phase[order], prepend=-1, append=period))
        return [order[bounds[at] : bounds[at + 1]] for at in np.flatnonzero(np.diff(bounds) > 1)]

    found, is_alone = [(rows, rows) for rows in alike(day)], np.ones(len(ticks), bool)
    for rows, _ in found:
        is_alone[rows] = False
    return found + [(rows[is_alone[rows]], rows) for rows in alike(day // 2) if is_alone[rows].any()]


def _lacking(present: np.ndarray, cycles: Sequence[tuple[Ints, Ints]]) -> np.ndarray:
    """Both are by release, oldest first, and by field."""
    lacking = ~present & _in_service(present)
    is_alone, is_steady = np.ones(len(present), bool), _is_steady(present)
    for rows, peers in cycles:
        is_alone[rows] = False
        if lacking[rows].any():
            usual = _in_service(present[peers]) & ~_is_occasional(present[peers])
            lacking[rows] &= usual[peers.searchsorted(rows)] | is_steady
    lacking[is_alone] &= ~_is_occasional(present) if is_alone.any() else True
    return lacking


def _span(present: np.ndarray) -> tuple[Ints, Ints, Ints]:
    """For each field, the first and the last release that has it, and how many do."""
    return present.argmax(axis=0), len(present) - 1 - present[::-1].argmax(axis=0), present.sum(axis=0)


def _in_service(present: np.ndarray) -> np.ndarray:
    """From a field's first release to its last; and beyond them, where that is too short to be its start or its end."""
    (first, last, count), end = _span(present), len(present) - 1
    stride = np.maximum(np.round((last - first) / np.maximum(count - 1, 1)), 1)
    is_new = (first >= 2 * stride) | ((count == 1) & (last < end))
    has_ended = (end - last >= stride * np.clip(count, *_UNTIL_DISCONTINUED)) | ((count == 1) & (first > 0))
    release = np.arange(len(present))[:, np.newaxis]
    return (count > 0) & ((release >= first) | ~is_new) & ((release <= last) | ~has_ended)


def _is_steady(present: np.ndarray) -> np.ndarray:
    """For each field, whether it has failed only once since its first release. So it is due at every time of day."""
    first, last, count = _span(present)
    return (count >= _UNTIL_DISCONTINUED[1]) & (last - first + 1 - count + (last < len(present) - 1) <= 1)


def _is_occasional(present: np.ndarray) -> np.ndarray:
    """For each field, whether no more than every other release has it, as with a weekly extended range."""
    first, last, count = _span(present)
    holes = last - first + 1 - count
    return (holes >= count - 1) & (holes >= 3)
