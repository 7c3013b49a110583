"""What several files have at the same labels must be equal."""

from collections import defaultdict
from collections.abc import Collection, Container, Iterable, Sequence
from dataclasses import replace
from functools import cache, lru_cache
from typing import Any

import numpy as np

from virtualref.concat.align import Align
from virtualref.concat.labels import show
from virtualref.concat.placement import Placement
from virtualref.concat.records import FileRecord
from virtualref.concat.refusals import leave_out, mismatch, passing, separately, unchecked
from virtualref.concat.schema import Schema
from virtualref.concat.table import FileTable
from virtualref.errors import CombineError, ReadError
from virtualref.formats import fingerprints
from virtualref.model.cf import CommonType, DecodedType, LossError
from virtualref.model.values import differ
from virtualref.model.virtual import LoadedPieces, Piece, Pieces, VirtualArray
from virtualref.read import Reader, SparseError
from virtualref.read.selection import blocks

Along = tuple[int, ...]  # positions among the combine dimensions


class SharedValues:
    """Compares each new file with those accepted before it, wherever both have a variable at the same labels.

    Static variables are the case of no labels at all. Accepted files agree already, so a new one is compared with just
    the first of each size and type, or with the last in case the first has been deleted.
    """

    def __init__(self, table: FileTable, placement: Placement, new: Collection[int], reader: Reader) -> None:
        self._table, self._placement, self._reader = table, placement, reader
        self._align = Align(table.settings, table.template)
        self._is_new = np.isin(self._placement.boxes.file, list(new))
        self._accepted: list[int] = []
        self._blocks: dict[Along, dict[int, dict[int, int]]] = {}  # by new file and place, where it meets another
        self._peers: dict[tuple[str, int], dict[tuple, list[int]]] = defaultdict(dict)  # blocks, by path and place
        self._record = lru_cache(maxsize=256)(lambda file: table.records([file])[0])
        self._defining = cache(self._align.defining)

    def accept(self, file: int) -> None:
        self._accepted.append(file)
        for along, by_file in self._blocks.items():
            self._add_peers(along, by_file.get(file, {}).items())

    def check(self, record: FileRecord) -> None:
        schema = record.schema
        for path, names in self._align.along(schema).items():
            along = tuple(map(self._table.settings.dims.index, names))
            if along not in self._blocks:
                self._find_blocks(along)
            blocks = self._blocks[along].get(record.id, {})
            for place, row in blocks.items() if blocks and not self._align.is_unchecked(schema, path) else ():
                absent, holds = self._presence(schema, row, along)
                for (_, _, rivalry), peers in self._peers[path, place].items() if path not in absent else ():
                    # on_conflict has chosen between rivals' data. Both supply some, so their coordinates must agree.
                    if not rivalry & holds:
                        self._compare(path, record, row, peers, along)

    def _presence(self, schema: Schema, row: int, along: Along) -> tuple[frozenset[str], frozenset[str]]:
        """The variables that a block lacks, and those that make it a rival. Both count only along all dimensions."""
        if len(along) < len(self._table.settings.dims):
            return frozenset(), frozenset()
        absent = self._placement.boxes.absences[self._placement.boxes.absent[row]]
        holds = self._defining(schema) - absent
        return absent if holds else frozenset(schema.variables), holds  # without data, its coordinates may be unwritten

    def _find_blocks(self, along: Along) -> None:
        """Find the places along these dimensions where a new file meets any other."""
        boxes, places = self._placement.boxes, self._placement.places(along)
        rows = np.flatnonzero(np.isin(places, places[self._is_new]))
        rows = rows[np.argsort(places[rows], kind="stable")]  # by place, then by file
        starts = np.diff(places[rows], prepend=-1) > 0
        is_first = starts | (np.diff(boxes.file[rows], prepend=-1) != 0)
        rows, runs = rows[is_first], starts[is_first].cumsum()
        rows = rows[np.bincount(runs)[runs] > 1]
        blocks = self._blocks[along] = defaultdict[int, dict[int, int]](dict)
        for row in rows[self._is_new[rows]].tolist():
            blocks[int(boxes.file[row])][int(places[row])] = row
        old = rows[~self._is_new[rows]]
        traits = (places[old], self._table.schemas[boxes.file[old]], boxes.absent[old])
        kinds = np.ravel_multi_index(traits, [trait.max(initial=0) + 1 for trait in traits])
        order = np.argsort(kinds, kind="stable")
        differs = np.diff(kinds[order], prepend=-1) > 0
        old = np.sort(old[order[differs | np.roll(differs, -1)]])  # the first and the last of those that are alike
        self._add_peers(along, zip(places[old].tolist(), old.tolist(), strict=True))
        for file in self._accepted:
            self._add_peers(along, blocks.get(file, {}).items())

    def _add_peers(self, along: Along, blocks: Iterable[tuple[int, int]]) -> None:
        dims = self._table.settings.dims
        wanted = tuple(dims[axis] for axis in along)
        for place, row in blocks:
            schema = self._table.schema(self._table.schemas[self._placement.boxes.file[row]])
            absent, holds = self._presence(schema, row, along)
            for path, names in self._align.along(schema).items():
                if names == wanted and path not in absent:
                    variable = schema.variables[path]
                    sizes = frozenset(item for item in variable.sizes.items() if item[0] not in dims)
                    key = (sizes, variable.type.dtype, holds if variable.role == "data" else frozenset())
                    self._peers[path, place].setdefault(key, [])[1:] = [row]

    def _compare(self, path: str, record: FileRecord, row: int, peers: Sequence[int], along: Along) -> None:
        failure, placement = None, self._placement
        last = unchecked(path) if self._align.may_go_unchecked(record.schema, path) else leave_out(path)
        for peer in peers:
            other = self._record(int(placement.boxes.file[peer]))
            lies_alike = all(
                (record.lengths[axis], placement.start[row, axis], placement.step[row, axis])
                == (other.lengths[axis], placement.start[peer, axis], placement.step[peer, axis])
                for axis in along
            )
            if lies_alike and _same_bytes(path, record, other):
                return None
            dims = self._align.dims(other.schema, path)
            pieces = [self._piece(*side, path, dims, along) for side in ((record, row), (other, peer))]
            types = [one.schema.variables[path].type for one in (record, other)]
            try:
                way_out = self._way_out(record, path)
                return _check_equal(path, dims, self._table.settings.dims, pieces, types, self._reader, way_out)
            except (ReadError, SparseError) as error:
                if isinstance(error.__cause__, LossError):
                    raise CombineError(
                        f"cannot combine {path!r}: it differs between {record.url} and {other.url}, as "
                        f"{error.__cause__}. {separately(last)}"
                    ) from None
                failure = failure or error
        cause = str(failure).removesuffix(".")
        raise CombineError(
            f"cannot combine {record.url}: {path!r} must be compared with the other files, but {cause}. Or pass {last}."
        ) from failure

    def _piece(self, record: FileRecord, row: int, path: str, dims: tuple[str, ...], along: Along) -> Piece:
        """A file's variable within one of its blocks."""
        piece = self._align.piece(record.source, record.schema, record.stored(path), path, dims)
        axes = tuple(dims.index(self._table.settings.dims[axis]) for axis in along)
        _, start, step, length, origin = self._placement.windows(np.array([row]), along)
        return Pieces(LoadedPieces([piece]), axes, np.zeros(1, np.int64), start, step, length, 0 * origin)[0]

    def _way_out(self, record: FileRecord, path: str) -> str:
        if len(self._align.along(record.schema)[path]) == len(self._table.settings.dims):
            return f"Both files have it for the same label. Correct one of them, or pass {leave_out(path)}."
        may_go_unchecked = self._align.may_go_unchecked(record.schema, path)
        if record.schema.variables[path].role == "inherited":  # it is not shown, so each file's own cannot be kept
            return separately(unchecked(path) if may_go_unchecked else f"{leave_out(path)} and the data unchecked")
        keeping = f"Pass {passing('expand', path)} to keep each file's own"
        if may_go_unchecked:
            return f"{keeping}, or {unchecked(path)}."
        return f"{keeping}. It lies along a ragged dimension, so it cannot be taken unchecked from one file."


def _same_bytes(path: str, record: FileRecord, other: FileRecord) -> bool:
    own, known = (fingerprints.from_text(one.source.fingerprints).get(path) for one in (record, other))
    variable = record.schema.variables[path]
    if own and known and own.digest == known.digest:
        linked_alike = variable.coordinates == other.schema.variables[path].coordinates
        return linked_alike and record.schema.directions == other.schema.directions
    if variable.home == "tables" or record.schema is not other.schema:
        return False
    same_table = record.tables[path].to_bytes() == other.tables[path].to_bytes()
    return same_table and record.encodings[path] == other.encodings[path]


def _check_equal(
    path: str,
    dims: tuple[str, ...],
    combined: Container[str],
    pieces: Sequence[Piece],
    types: Sequence[DecodedType],
    reader: Reader,
    way_out: str,
) -> None:
    """Along ragged dimensions, only the part that both pieces have is compared."""
    (new, old), common_type, arrays = pieces, CommonType.common(types), []
    for piece in pieces:
        SparseError.check(piece.stored)
        array = VirtualArray(path, dims, piece.shape, common_type.dtype, {}, Pieces.of([piece]), piece.chunks)
        arrays.append(replace(array, common_type=common_type))
    varies = np.logical_or(new.axis_map.steps, old.axis_map.steps)
    shape = np.where(varies, np.minimum(new.shape, old.shape), 1).tolist()
    for block in blocks(shape):
        found, expected = reader.read_many([(array, block) for array in arrays])
        differs = _differences(found, expected, [decoded.dtype for decoded in types])
        if differs.any():
            at = np.unravel_index(differs.argmax(), differs.shape)
            indices = zip(dims, block, at, strict=True)
            where = ", ".join(f"{dim}[{part[i]}]" for dim, part, i in indices if dim not in combined)
            values = [_show(array[at], common_type) for array in (found, expected)]
            found_text = f"is {values[0]}" + (f" at {where}" if where else "")
            raise mismatch(path, new.source.url, found_text, old.source.url, values[1], way_out)


def _show(value: Any, common_type: CommonType) -> str:
    if (time_units := common_type.time_units) is None:
        return str(value)
    key = time_units.finest.convert(np.array([value]), time_units)[0]
    return show(key, DecodedType(common_type.dtype, common_type.dtype, time_units))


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
