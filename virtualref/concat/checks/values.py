"""What several files have at the same labels must be equal."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import lru_cache
from itertools import chain, islice
from typing import Any, NamedTuple

import numpy as np

from virtualref.concat.align import Align
from virtualref.concat.labels import show
from virtualref.concat.placement import Cells
from virtualref.concat.records import Entry
from virtualref.concat.refusals import leave_out, mismatch, passing, separately, unchecked
from virtualref.concat.table import FileTable
from virtualref.errors import CombineError, ReadError
from virtualref.formats import fingerprints
from virtualref.model.axis_map import NEW
from virtualref.model.cf import CommonType, DecodedType, LossError
from virtualref.model.values import differ
from virtualref.model.virtual import Piece, Pieces, VirtualArray
from virtualref.read import Reader, SparseError
from virtualref.read.selection import blocks

Along = tuple[int, ...]  # positions among the combine dimensions


class _Holder(NamedTuple):
    file: int
    local: tuple[int, ...]  # where in the file the place is


@dataclass(slots=True)
class _Run:
    """Places that follow each other along the last combine dimension, in a new file and in its witnesses."""

    holders: list[_Holder]  # of its first place: the new file, then the witnesses
    length: int = 1

    def is_continued_by(self, holders: list[_Holder]) -> bool:
        pairs = zip(self.holders, holders, strict=True)
        return all(new.local == (*old.local[:-1], old.local[-1] + self.length) for old, new in pairs)


class SharedValues:
    """Compares each new file with those accepted before it, wherever both have a variable at the same labels.

    Static variables are the case of no labels at all. Files of one form agree with each other, so each form
    has one witness for each place, and a second in case that file has been deleted.
    """

    def __init__(self, trial: FileTable, new: Sequence[int], align: Align, reader: Reader) -> None:
        self._trial, self._align, self._reader = trial, align, reader
        self._cells = Cells.of(trial)
        self._is_new = np.isin(self._cells.file, new)
        self._accepted: list[int] = []
        self._shared: dict[Along, dict[int, dict[int, tuple[int, ...]]]] = {}  # new file -> place -> local
        self._witnesses: dict[Along, dict[int, dict[int, list[_Holder]]]] = {}  # place -> form -> holders
        self._sorted: dict[object, tuple[int, dict[object, list[list[_Holder]]]]] = {}
        self._entry = lru_cache(maxsize=256)(lambda file: trial.entries(np.array([file]))[0])

    def accept(self, file: int) -> None:
        self._accepted.append(file)
        for along in self._shared:
            self._witness(along, file)

    def check(self, file: int, entry: Entry) -> None:
        dims, schema = self._trial.settings.dims, entry.schema
        for path, names in self._align.along(schema).items():
            along = tuple(map(dims.index, names))
            if along not in self._shared:
                self._index(along)
            if file not in self._shared[along] or self._align.is_unchecked(schema, path):
                continue
            for run in self._runs(path, file, entry, along):
                self._compare(path, entry, run, names)

    def _runs(self, path: str, file: int, entry: Entry, along: Along) -> Iterator[_Run]:
        """One read for each place would be slow for files of thousands of steps."""
        runs: dict[tuple[int, ...], list[_Run]] = defaultdict(list)
        for place, local in self._shared[along][file].items():
            for witnesses in self._comparable(path, entry, along, place):
                holders = [_Holder(file, local), *dict.fromkeys(witnesses)]
                same_files = runs[tuple(holder.file for holder in holders)]
                if same_files and same_files[-1].is_continued_by(holders):
                    same_files[-1].length += 1
                else:
                    same_files.append(_Run(holders))
        return chain.from_iterable(runs.values())

    def _index(self, along: Along) -> None:
        """Find the places along these dimensions where a new file meets any other."""
        cells, schemas = self._cells, self._trial.schemas
        places = cells.places(along) if along else np.zeros(len(cells.file), np.int64)
        self._shared[along], self._witnesses[along] = defaultdict(dict), defaultdict(dict)
        rows = np.flatnonzero(np.isin(places, places[self._is_new]))
        rows = rows[np.argsort(places[rows], kind="stable")]  # by place, then by file
        starts = np.diff(places[rows], prepend=-1) > 0
        distinct = starts | (np.diff(cells.file[rows], prepend=-1) != 0)
        rows, runs = rows[distinct], starts[distinct].cumsum()
        rows = rows[np.bincount(runs)[runs] > 1]
        for row in rows[self._is_new[rows]].tolist():
            self._shared[along][int(cells.file[row])][int(places[row])] = tuple(cells.local[row, along].tolist())
        old = rows[~self._is_new[rows]]
        changes = (np.diff(places[old], prepend=-1) != 0) | (np.diff(schemas[cells.file[old]], prepend=-1) != 0)
        for row in old[changes | np.roll(changes, -1)].tolist():
            self._note(along, int(places[row]), _Holder(int(cells.file[row]), tuple(cells.local[row, along].tolist())))
        for file in self._accepted:
            self._witness(along, file)

    def _witness(self, along: Along, file: int) -> None:
        for place, local in self._shared[along].get(file, {}).items():
            self._note(along, place, _Holder(file, local))

    def _note(self, along: Along, place: int, holder: _Holder) -> None:
        holders = self._witnesses[along][place].setdefault(int(self._trial.schemas[holder.file]), [])
        holders[1:] = [holder]

    def _comparable(self, path: str, entry: Entry, along: Along, place: int) -> Iterator[list[_Holder]]:
        """The first and the last witness of each size and type that a variable has at a place."""
        is_cell, witnesses = len(along) == len(self._trial.settings.dims), self._witnesses[along].get(place, {})
        # Forms are only ever added, so just the new ones need sorting. Rivals depend on who asks.
        count, found = (0, {}) if is_cell else self._sorted.get((path, along, place), (0, {}))
        for number, holders in islice(witnesses.items(), count, None) if count < len(witnesses) else ():
            schema = self._trial.schema(number)
            are_rivals = is_cell and self._align.defining(schema) & self._align.defining(entry.schema)
            # on_conflict has chosen between rivals' data. Both still supply some, so their coordinates must agree.
            if path in self._align.along(schema) and not (are_rivals and schema.variables[path].role == "data"):
                variable = schema.variables[path]
                sizes = frozenset(item for item in variable.sizes.items() if item[0] not in self._trial.settings.dims)
                found.setdefault((sizes, variable.type.dtype), []).append(holders)
        self._sorted[path, along, place] = (len(witnesses), found)
        return ([by_schema[0][0], by_schema[-1][-1]] for by_schema in found.values())

    def _compare(self, path: str, entry: Entry, run: _Run, along: tuple[str, ...]) -> None:
        (_, local), *holders = run.holders
        failure = None
        last = unchecked(path) if self._align.may_go_unchecked(entry.schema, path) else leave_out(path)
        for holder in holders:
            other = self._entry(holder.file)
            if _same_bytes(path, entry, other) and local == holder.local:
                return None
            dims = self._align.dims(other.schema, path)
            sides = [
                _Side(
                    self._align.piece(one, path, dims),
                    one.schema.variables[path].type,
                    dict(zip(along, at, strict=True)),
                )
                for one, at in ((entry, local), (other, holder.local))
            ]
            try:
                return _check_equal(path, dims, sides, run.length, self._reader, self._way_out(entry, path))
            except (ReadError, SparseError) as error:
                if isinstance(error.__cause__, LossError):
                    raise CombineError(
                        f"cannot combine {path!r}: it differs between {entry.source.url} and {other.source.url}, as "
                        f"{error.__cause__}. {separately(last)}"
                    ) from None
                failure = failure or error
        cause = str(failure).removesuffix(".")
        raise CombineError(
            f"cannot combine {entry.source.url}: {path!r} must be compared with the other files, but {cause}. "
            f"Or pass {last}."
        ) from failure

    def _way_out(self, entry: Entry, path: str) -> str:
        if len(self._align.along(entry.schema)[path]) == len(self._trial.settings.dims):
            return f"Both files have it for the same label. Correct one of them, or pass {leave_out(path)}."
        may_go_unchecked = self._align.may_go_unchecked(entry.schema, path)
        if entry.schema.variables[path].role == "inherited":  # it is not shown, so each file's own cannot be kept
            return separately(unchecked(path) if may_go_unchecked else f"{leave_out(path)} and the data unchecked")
        keeping = f"Pass {passing('expand', path)} to keep each file's own"
        if may_go_unchecked:
            return f"{keeping}, or {unchecked(path)}."
        return f"{keeping}. It lies along a ragged dimension, so it cannot be taken unchecked from one file."


def _same_bytes(path: str, entry: Entry, other: Entry) -> bool:
    own, known = (fingerprints.from_text(one.source.fingerprints).get(path) for one in (entry, other))
    if own and known and own.digest == known.digest:
        linked_alike = entry.schema.variables[path].coordinates == other.schema.variables[path].coordinates
        return linked_alike and entry.schema.directions == other.schema.directions
    home, (line, _) = entry.schema.variables[path].home, entry.schema.positions[path]
    if home == "tables" or entry.schema is not other.schema or getattr(entry, home) != getattr(other, home):
        return False
    return entry.encodings.split("\n")[line] == other.encodings.split("\n")[line]


class _Side(NamedTuple):
    array: Piece
    type: DecodedType
    at: dict[str, int]  # where the run starts along the combine dimensions

    def box(self, dims: tuple[str, ...], block: Sequence[range]) -> tuple[range, ...]:
        return tuple(
            range(1) if axis == NEW else range(self.at.get(dim, 0) + part.start, self.at.get(dim, 0) + part.stop)
            for dim, axis, part in zip(dims, self.array.axis_map.axes, block, strict=True)
        )


def _decoded(path: str, dims: tuple[str, ...], array: Piece, common_type: CommonType) -> VirtualArray:
    return VirtualArray(
        path, dims, array.shape, common_type.dtype, {}, Pieces.of([array]), array.chunks, common_type=common_type
    )


def _check_equal(
    path: str, dims: tuple[str, ...], sides: Sequence[_Side], length: int, reader: Reader, way_out: str
) -> None:
    """Along ragged dimensions, only the part that both have is compared."""
    new, old = sides
    common_type = CommonType.common([side.type for side in sides])
    run = dict.fromkeys(new.at, 1) | dict.fromkeys(list(new.at)[-1:], length)
    shape = [
        run[dim] if dim in run else min(lengths)
        for dim, *lengths in zip(dims, new.array.shape, old.array.shape, strict=True)
    ]
    for side in sides:
        SparseError.check(side.array.stored)
    for block in blocks(shape):
        requests = [(_decoded(path, dims, side.array, common_type), side.box(dims, block)) for side in sides]
        found, expected = np.broadcast_arrays(*reader.read_many(requests))
        differs = _differences(found, expected, [side.type.dtype for side in sides])
        if differs.any():
            at = np.unravel_index(differs.argmax(), differs.shape)
            where = ", ".join(
                f"{dim}[{part[i]}]" for dim, part, i in zip(dims, block, at, strict=True) if dim not in new.at
            )
            values = [_show(array[at], common_type) for array in (found, expected)]
            found_text = f"is {values[0]}" + (f" at {where}" if where else "")
            raise mismatch(path, new.array.source.url, found_text, old.array.source.url, values[1], way_out)


def _show(value: Any, common_type: CommonType) -> str:
    return (
        show(
            common_type.time_units.finest.convert(np.array([value]), common_type.time_units)[0],
            DecodedType(common_type.dtype, common_type.dtype, common_type.time_units),
        )
        if common_type.time_units
        else str(value)
    )


def _differences(found: np.ndarray, expected: np.ndarray, dtypes: Sequence[np.dtype]) -> np.ndarray:
    """Missing values equal each other. `dtypes` are the types that the two sides had before they were promoted."""
    if found.dtype.names:
        parts = [_differences(found[name], expected[name], ()) for name in found.dtype.names]
        return np.any([part.reshape(*found.shape, -1).any(axis=-1) for part in parts], axis=0)
    if found.dtype.hasobject:
        equal = [np.array_equal(a, b) for a, b in zip(found.flat, expected.flat, strict=True)]
        return ~np.array(equal, bool).reshape(found.shape)
    if all(dtype.kind == found.dtype.kind for dtype in dtypes) and found.dtype.kind in "fc" and dtypes:
        found, expected = (values.astype(dtype) for values, dtype in zip((found, expected), dtypes, strict=True))
    return differ(found, expected)
