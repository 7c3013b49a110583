"""What several files have at the same labels must be equal."""

import math
from collections import defaultdict
from collections.abc import Collection, Container, Iterable, Iterator, Sequence
from contextlib import suppress
from functools import cache, cached_property

import numpy as np

from virtualref.errors import CombineError, ReadError
from virtualref.model.cf import LossError
from virtualref.model.conventions import is_horizontal
from virtualref.model.dimensions import is_index
from virtualref.model.stored import is_named, split_path
from virtualref.read import Reader, SparseError
from virtualref.table.align import Align
from virtualref.table.file_table import FileTable
from virtualref.table.map_coordinates import grib_grids
from virtualref.table.pixels import find_pixel_dims
from virtualref.table.placement import Placement
from virtualref.table.records import FileRecord
from virtualref.table.schema import Schema
from virtualref.update.checks.compare import Along, Comparer, Inequality
from virtualref.update.checks.scales import harmless_tolerance
from virtualref.update.rejections import NEW_GRID, Difference, leave_out, passing, separately, spelled, unchecked


class SharedValues:
    """Compares each new file with those accepted before it, wherever both have a variable at the same labels.

    Static variables are the case of no labels at all. Accepted files agree already, so a new one is compared with just
    the first of each size and type, or with the last in case the first has been deleted.
    """

    def __init__(self, table: FileTable, placement: Placement, new: Collection[int], reader: Reader) -> None:
        self._table = table
        self._placement = placement
        self._align = Align(table.settings, table.template)
        self._is_new = np.isin(self._placement.boxes.file, list(new))
        self._accepted: list[int] = []
        self._blocks: dict[Along, dict[int, dict[int, int]]] = {}  # by new file and place, where it meets another
        self._peers: dict[tuple[str, int], dict[tuple, list[int]]] = defaultdict(dict)  # blocks, by path and place
        self._comparer = Comparer(table, placement, reader, self._align)
        self._defining = cache(self._align.defining)

    def accept(self, file: int) -> None:
        self._accepted.append(file)
        for along, by_file in self._blocks.items():
            self._add_peers(along, by_file.get(file, {}).items())

    def differences(self, record: FileRecord, passed_over: Container[str] = ()) -> list[Difference]:
        """One for each variable that differs. What is done about a coordinate is done about its bounds too."""
        found = {one.name: one for one in self._differences(record, passed_over)}
        parents = {path for path, one in found.items() if "expand" in one.fix}
        in_values = [one for path, one in found.items() if record.schema.variables[path].bounds_of not in parents]
        return [*in_values, *self._in_unplaced_grids(record)]

    def _differences(self, record: FileRecord, passed_over: Container[str]) -> Iterator[Difference]:
        schema = record.schema
        for path, names in self._align.along(schema).items():
            along = tuple(map(self._table.settings.dims.index, names))
            if along not in self._blocks:
                self._find_blocks(along)
            blocks = self._blocks[along].get(record.id, {})
            is_checked = blocks and path not in passed_over and not self._align.is_unchecked(schema, path)
            is_checked = is_checked and path not in self._align.map_roles(schema).implied  # also where it is ragged
            for place, row in blocks.items() if is_checked else ():
                absent, holds = self._presence(schema, row, along)
                for (_, _, rivalry), peers in self._peers[path, place].items() if path not in absent else ():
                    # on_conflict has chosen between rivals' data. Both supply some, so their coordinates must agree.
                    if not rivalry & holds and (found := self._compare(path, record, row, peers)):
                        yield found

    def _in_unplaced_grids(self, record: FileRecord) -> Iterator[Difference]:
        """Keep a GRIB grid that has no coordinates from being shown at another's."""
        for grid in grib_grids(record.schema):
            if not grid.places and grid.group in self._placed_grids:
                paths, other = self._placed_grids[grid.group]
                facts = (paths[0], record.url, "is unknown for the grid", other, "is known")
                dropping = {"drop_variables": list(paths)}
                yield Difference(*facts, separately(leave_out(*paths)), last_resort=dropping, is_grid=True)

    @cached_property
    def _placed_grids(self) -> dict[str, tuple[tuple[str, ...], str]]:
        """By group, the paths of a GRIB grid's static places, and the URL of a file that has them.

        Grids with x and y are left out, since their variables' definitions show that they have places.
        """
        placed = {}
        for number, file in self._table.first_files(self._table.active).items():
            schema = self._table.schema(number)
            for grid in grib_grids(schema):
                shown = tuple(path for path in grid.places if self._align.along(schema).get(path) == ())
                if shown and not grid.axes and grid.group not in placed:
                    (record,) = self._table.records([file])
                    with suppress(ReadError):  # catalog format 2 has places for grids that get none now
                        next(self._comparer.blocks_of(shown[0], record))
                        placed[grid.group] = (shown, record.url)
        return placed

    def _presence(self, schema: Schema, row: int, along: Along) -> tuple[frozenset[str], frozenset[str]]:
        """The variables that a block lacks, and those that make it a rival. Data count only along all dimensions."""
        absent = self._placement.boxes.absences[self._placement.boxes.absent[row]]
        unknown = schema.window_starts(absent)
        if len(along) < len(self._table.settings.dims):
            return unknown, frozenset()
        absent |= unknown
        holds = self._defining(schema) - absent
        return absent if holds else frozenset(schema.variables), holds  # without data, its coordinates may be unwritten

    def _find_blocks(self, along: Along) -> None:
        """Find the places along these dimensions where a new file meets any other."""
        boxes = self._placement.boxes
        places = self._placement.places(along)
        rows = np.flatnonzero(np.isin(places, places[self._is_new]))
        rows = rows[np.argsort(places[rows], kind="stable")]  # by place, then by file
        starts = np.diff(places[rows], prepend=-1) > 0
        is_first = starts | (np.diff(boxes.file[rows], prepend=-1) != 0)
        rows = rows[is_first]
        runs = starts[is_first].cumsum()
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
                    is_own = variable.role == "data" and not is_named(path, self._table.settings.promoted)
                    key = (sizes, variable.type.dtype, holds if is_own else frozenset())
                    peers = self._peers[path, place].setdefault(key, [])
                    peers[:] = sorted({min([*peers, row]), max([*peers, row])})  # rows are in order of file

    def _compare(self, path: str, record: FileRecord, row: int, peers: Sequence[int]) -> Difference | None:
        failure = None
        settings = self._table.settings
        last_resort = unchecked if self._align.may_go_unchecked(record.schema, path) else leave_out
        is_static = len(self._align.along(record.schema)[path]) < len(settings.dims)
        tolerance = max(settings.tolerance, self._rounding_of(path, record.schema)) if is_static else 0
        for peer in peers:
            other = self._comparer.record(peer).url
            try:
                found = self._comparer.compare(path, record, row, peer, tolerance)
                if found and found.tolerance and found.tolerance > self._widest_tolerance:
                    found = found._replace(tolerance=0)
                return found and self._difference(path, record, other, found, is_static)
            except (ReadError, SparseError) as error:
                if isinstance(error.__cause__, LossError):
                    raise CombineError(
                        f"cannot combine {path!r}: it differs between {record.url} and {other}, as "
                        f"{error.__cause__}. {separately(last_resort(path))}"
                    ) from None
                failure = failure or error
        cause = str(failure).removesuffix(".")
        raise CombineError(
            f"cannot combine {record.url}: {path!r} must be compared with the other files, but {cause}. "
            f"Or pass {last_resort(path)}."
        ) from failure

    @cached_property
    def _widest_tolerance(self) -> float:
        """The tolerance above which some static float could change unseen, to judge by the first file that has it."""
        widest: dict[str, float] = {}
        for number, file in self._table.first_files(self._table.active).items():
            for path in self._static_floats(self._table.schema(number)):
                if path not in widest:
                    with suppress(ReadError, SparseError):  # a later file may have it too
                        (record,) = self._table.records([file])
                        values = self._comparer.blocks_of(path, record)
                        widest[path] = harmless_tolerance(path, record.schema.variables[path], values)
        return min(widest.values(), default=math.inf)

    def _static_floats(self, schema: Schema) -> Iterator[str]:
        for path, along in self._align.along(schema).items():
            variable = schema.variables[path]
            is_float = variable.type.dtype.kind == "f" and variable.role != "mapping"
            if is_float and len(along) < len(self._table.settings.dims) and not self._align.is_unchecked(schema, path):
                yield path

    def _rounding_of(self, path: str, schema: Schema) -> float:
        """Return by how much the bounds of a mosaic's pixels may differ, as their labels may; 0 for other variables."""
        parent = schema.variables[path].bounds_of
        if not parent or parent not in schema.label_variables:
            return 0
        return self._placement.axes[schema.label_variables.index(parent)].rounding

    def _difference(self, path: str, record: FileRecord, other: str, found: Inequality, is_static: bool) -> Difference:
        schema = record.schema
        facts = (path, record.url, found.found, other, found.expected)
        variable = schema.variables[path]
        may_go_unchecked = self._align.may_go_unchecked(schema, path)
        attrs = self._table.template.variables[path].attrs
        if not is_static and is_horizontal(path, attrs) and variable.value_dims:
            way_out = "The two files have one label, but lie at different places. Combine them separately."
            return Difference(*facts, way_out, is_grid=True)
        if not is_static:
            apart = passing("dim", *self._table.settings.dims, split_path(path)[1])
            way_out = "Both files have it for the same label. "
            keeping = f"If all files have it, a new catalog keeps both under {apart}. If not, correct"
            way_out += f"{'Correct' if variable.value_dims else keeping} one of them, or pass {leave_out(path)}."
            return Difference(*facts, way_out, last_resort={"drop_variables": [path]})
        if found.tolerance:
            fix = {"tolerance": found.tolerance}
            way_out = f"That is rounding: pass {spelled(fix)} to show the first file's. It holds for all static floats."
            return Difference(*facts, way_out, fix)
        is_field = len(variable.value_dims) > 1 and not all(schema.lacks)  # else it may be each granule's own
        is_grid = is_horizontal(path, attrs) and (is_index(path, variable) or is_field)
        is_grid = is_grid or any(path in grid.places for grid in grib_grids(schema))
        if variable.role == "inherited" and is_grid:
            return Difference(*facts, "The grids differ. Combine these files separately.", is_grid=True)
        if variable.role == "inherited":  # it is not shown, so each file's own cannot be kept
            way_out = separately(unchecked(path) if may_go_unchecked else f"{leave_out(path)} and the data unchecked")
            last = {"identical" if may_go_unchecked else "drop_variables": [path]}
            return Difference(*facts, way_out, last_resort=last)
        if self._table.template.pixel_dims and not self._map_dims.intersection(variable.dims):
            if dim := self._dimension_described(path, schema):
                return Difference(*facts, self._way_to_align(path, dim))
            way_out = (
                f"It describes its tile as a whole, and a mosaic has no place for that. Pass {leave_out(path)}. Or, "
                f"if each pixel is to have its tile's value, pass {passing('expand', path)}."
            )
            return Difference(*facts, way_out, last_resort={"drop_variables": [path]})
        keeping = f"{passing('expand', path)} to keep each file's own"
        if is_grid:  # under the first file's coordinates, or under none, the other's values would lie at wrong places
            way_out = f"The grids differ. {NEW_GRID} Or pass {keeping}."
            return Difference(*facts, way_out, {"expand": [path]}, is_grid=True)
        way_out = f"Pass {keeping}"
        ragged = ". It lies along a ragged dimension, so it cannot be taken unchecked from one file."
        way_out += f", or {unchecked(path)}." if may_go_unchecked else ragged
        return Difference(*facts, way_out, {"expand": [path]})

    def _dimension_described(self, path: str, schema: Schema) -> str:
        """Return the dimension of a file's data, such as that of its bands, whose positions a variable tells apart."""
        dims = schema.variables[path].value_dims
        is_of_data = any(dim in schema.variables[data].dims for dim in dims for data in self._defining(schema) - {""})
        return dims[0] if len(dims) == 1 and is_of_data else ""

    def _way_to_align(self, path: str, dim: str) -> str:
        """Advise on tiles that differ in what lies along a dimension. To leave the variable out would mix that up."""
        settings = self._table.settings
        rules = {name: str(rule) for name, rule in zip(settings.dims, settings.rules, strict=True) if rule}
        if split_path(path)[1] != dim:
            rules[dim] = f"var:{path}"
        aligning = {"dim": [*settings.dims, dim], **({"label": rules} if rules else {})}
        return (
            f"The tiles differ in what they have along {dim!r}. To match that by {path!r}, start a new catalog with "
            f"{spelled(aligning)}. Only if each position along {dim!r} means the same in all tiles, pass "
            f"{leave_out(path)}."
        )

    @cached_property
    def _map_dims(self) -> set[str]:
        """Return the rows and the columns of the files' maps, whether or not they are combine dimensions."""
        template = self._table.template
        attrs = {split_path(path)[1]: pinned.attrs for path, pinned in template.variables.items()}
        shapes = [pinned.dims for pinned in template.variables.values()]
        return {*template.pixel_dims, *find_pixel_dims({dim for dims in shapes for dim in dims}, attrs, shapes)}
