"""`Windows`: a map-style dataset."""

import math
import operator
from collections.abc import Iterable, Mapping, Sequence
from functools import cached_property
from typing import Any

import numpy as np

from virtualref.api import References
from virtualref.api.internal import dataset_source
from virtualref.errors import UsageError, is_integer
from virtualref.ml.absences import find_absences
from virtualref.ml.batches import Batches
from virtualref.ml.blocks import Blocks, MemoryBudget
from virtualref.ml.cells import cell_edges
from virtualref.ml.fields import WindowVariable, choose_variables, open_field, parse_size
from virtualref.ml.gaps import Gaps, find_gaps, spans_no_gap
from virtualref.ml.origins import Columns, Origins, parse_starts, read_columns
from virtualref.ml.padding import check_positions, gap_spans, holds_data
from virtualref.ml.positions import ListedPositions, PositionGrid, WindowPositions
from virtualref.model.chunks import Ints
from virtualref.model.memory import parse_memory


class Windows:
    """Equal boxes of a dataset, each a dict of decoded numpy arrays. It is picklable, and safe across a fork.

    Windows that lie wholly in padding are left out, as are those that would reach past the dataset's end, across
    a gap in an evenly spaced series, or to a label at which one of the variables has no file or was never written.

    Parameters
    ----------
    refs
        What `scan`, `combine` or `load` returned.
    size
        A window's length by dimension. A dimension that is left out, or given as -1, is whole.
    variables
        Names, or paths such as ``"B04/data"``. By default, each data variable with a dimension in `size`.
    stride
        The step between windows by dimension. By default it is the window's length; less makes them overlap.
    origins
        In place of `stride`: a table with a row for each window. Columns named after the dimensions in `size` hold
        the integer positions where it starts; the others are returned with it. A pandas DataFrame, a pyarrow
        table, a dict of columns, or the path of a parquet file.
    span_gaps
        Whether to keep the windows that span a gap, such as an outage of a daily series or a field never written.
    max_memory
        For decoded data in each process, in bytes or as text. More lets a batch draw on more stored chunks.
    """

    def __init__(
        self,
        refs: References,
        *,
        size: Mapping[str, int],
        variables: str | Sequence[str] | None = None,
        stride: Mapping[str, int] | None = None,
        origins: Origins | None = None,
        span_gaps: bool = False,
        max_memory: int | str = "256MB",
    ) -> None:
        if not isinstance(refs, References):
            raise UsageError(f"`refs` is a {type(refs).__name__}. Pass what vr.scan, vr.combine or vr.load returned.")
        if not isinstance(size, Mapping) or not size:
            raise UsageError(f"`size` is {size!r}. Pass a length for at least one dimension, such as {{'time': 1}}.")
        if stride is not None and origins is not None:
            raise UsageError("`stride` and `origins` both say where windows start. Pass only one.")
        self._refs = refs
        self._budget = MemoryBudget.of(parse_memory(max_memory))
        self.variables = tuple(choose_variables(refs, variables, list(size)))
        self.size, lengths = parse_size(self._fields, size)
        edges = cell_edges(self._fields, self.size, lengths, self._budget.blocks)
        gaps = [] if span_gaps else self._find_gaps(size)
        self._labels: Columns = {}
        if origins is None:
            self._positions = self._grid({} if stride is None else stride, lengths, edges, gaps)
        else:
            columns = read_columns(origins, dataset_source(refs).read_context.storage)
            self._positions, self._labels = self._listed(columns, lengths, edges, gaps)
        self._count = int(self._positions.counts.sum())

    def _find_gaps(self, size: Mapping[str, int]) -> list[Gaps]:
        """Return the gaps for windows of the `size` that was given, in which a dimension that is -1 is wanted whole."""
        viewed = dataset_source(self._refs).view_context
        cut = {dim: length for dim, length in self.size.items() if size[dim] != -1}
        long_dims = [dim for dim, length in cut.items() if length > 1]
        return [*find_gaps(viewed, self._fields, self.size, long_dims), *find_absences(viewed, self._fields, cut)]

    def _grid(
        self, stride: Mapping[str, int], lengths: Mapping[str, int], edges: list[Ints], gaps: list[Gaps]
    ) -> WindowPositions:
        if not isinstance(stride, Mapping) or not stride.keys() <= self.size.keys():
            raise UsageError(
                f"`stride` is {stride!r}. Pass steps for some of the dimensions in `size`, {[*self.size]}."
            )
        if not all(is_integer(step) and step > 0 for step in stride.values()):
            raise UsageError(f"`stride` is {stride!r}. Pass integers of at least 1.")
        starts = [np.arange(0, lengths[dim] - n + 1, stride.get(dim, n)) for dim, n in self.size.items()]
        if math.prod(map(len, starts)) >= 1 << 62:
            raise UsageError("there would be 2**62 windows or more. Pass a longer `stride`.")
        mask = holds_data(gap_spans(self._fields, self.size), self.size, starts)
        gappy = {dim for coordinate in gaps for dim in coordinate.dims}
        check_positions(
            [
                len(along) if dim in gappy else length
                for dim, along, length in zip(self.size, starts, mask.shape, strict=True)
            ]
        )
        is_clear = spans_no_gap(gaps, dict(zip(self.size, np.ix_(*starts), strict=True)))
        return PositionGrid(starts, mask & is_clear, edges)

    def _listed(
        self, columns: Columns, lengths: Mapping[str, int], edges: list[Ints], gaps: list[Gaps]
    ) -> tuple[WindowPositions, Columns]:
        starts = parse_starts(columns, self.size, lengths)
        labels = {name: column for name, column in columns.items() if name not in self.size}
        if taken := [name for name in labels if name in self.variables]:
            raise UsageError(f"{taken[0]!r} is both a variable and a column of `origins`. Rename the column.")
        whole = {dim for field in self._fields for dim in field.dims}
        if moved := [name for name, column in labels.items() if name in whole and (column != 0).any()]:
            raise UsageError(
                f"`origins` has starts along {moved[0]!r}, which windows span whole. Add it to `size`, or rename "
                "the column if it is a label."
            )
        distinct, places = zip(*(np.unique(column, return_inverse=True) for column in starts.T), strict=True)
        mask = holds_data(gap_spans(self._fields, self.size), self.size, distinct)
        kept = mask[tuple(place * (length > 1) for place, length in zip(places, mask.shape, strict=True))]
        kept = kept & spans_no_gap(gaps, dict(zip(self.size, starts.T, strict=True)))
        return ListedPositions(starts[kept], edges), {
            name: column[kept] for name, column in labels.items() if name not in whole
        }

    @cached_property
    def _fields(self) -> list[WindowVariable]:
        return [open_field(self._refs, name) for name in self.variables]

    @cached_property
    def _blocks(self) -> Blocks:
        return Blocks(
            self._fields, self.size, self._positions, dataset_source(self._refs).read_context.reader, self._budget
        )

    def __getstate__(self) -> dict[str, Any]:
        return {name: value for name, value in vars(self).items() if name not in ("_fields", "_blocks")}

    def __len__(self) -> int:
        return self._count

    def __getitem__(self, index: int) -> dict[str, Any]:
        """Each variable's values, with all its dimensions, and the window's labels."""
        return self.__getitems__([index])[0]

    def __getitems__(self, indices: Iterable[int]) -> list[dict[str, Any]]:
        """Several windows, read in one plan. A DataLoader calls this for each batch."""
        windows = self._numbers(indices)
        items = self._blocks.read(windows)
        for name, column in self._labels.items():
            for item, label in zip(items, column[windows], strict=True):
                item[name] = label
        return items

    def origin(self, index: int) -> dict[str, int]:
        """Where a window starts, as a position along each dimension in `size`."""
        starts, _ = self._positions.locate(self._numbers([index]))
        return dict(zip(self.size, starts[0].tolist(), strict=True))

    def batches(self, size: int, *, seed: int = 0, rank: int = 0, world_size: int = 1, num_workers: int = 0) -> Batches:
        """Shuffled batches of window numbers, as a DataLoader's `batch_sampler`. Call `set_epoch` for a new order.

        Parameters
        ----------
        size
            Windows in a batch. The last batch may have fewer.
        seed
            With the epoch, it fixes the order. It must be the same on every rank.
        rank, world_size
            Which of how many training processes this is. Between them they get each window once in an epoch.
        num_workers
            As given to the DataLoader, so that each worker decodes its own chunks.
        """
        options = {"seed": seed, "rank": rank, "world_size": world_size, "num_workers": num_workers}
        return Batches(self._positions, self._blocks.nbytes, max(self._budget.blocks, 1), size, **options)

    def _numbers(self, indices: Iterable[int]) -> Ints:
        numbers = [operator.index(index) for index in indices]
        if outside := [number for number in numbers if not -self._count <= number < self._count]:
            raise IndexError(f"there is no window {outside[0]}; there are {self._count}")
        return np.array([number % self._count for number in numbers], np.int64)

    def __repr__(self) -> str:
        return f"<virtualref.ml.Windows: {self._count} of {self.size} in {list(self.variables)}>"
