"""Finding the places at which files meet, and what each of them holds there."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cache

import numpy as np
from numpy.typing import ArrayLike

from virtualref.table.align import Align
from virtualref.table.file_table import FileTable
from virtualref.table.placement import Placement
from virtualref.update.checks.compare import Comparer


@dataclass(slots=True, eq=False)
class FileBlock:
    """A file's block at a place where it meets another file."""

    row: int  # in the placement
    file: int
    box: int  # among the boxes of its file
    place: int
    priority: float  # a fraction while it is being put between two others
    declares: frozenset[str]  # the data variables of its file
    holds: frozenset[str]  # those of them that are not absent here


def find_overlaps(table: FileTable, align: Align, placement: Placement, files: ArrayLike) -> Iterator[FileBlock]:
    """Yield all blocks at the places where one of the `files` meets another file, in the order of their files."""
    boxes = placement.boxes
    places = placement.places(range(len(placement.axes)))
    rows = np.flatnonzero(np.isin(places, places[np.isin(boxes.file, files)]))
    _, inverse, counts = np.unique(places[rows], return_inverse=True, return_counts=True)
    rows = rows[counts[inverse] > 1]
    defining = cache(align.defining)
    columns = (column[rows].tolist() for column in (boxes.file, boxes.number, places, boxes.priority, boxes.absent))
    for row, file, box, place, priority, absent in zip(rows.tolist(), *columns, strict=True):
        declares = defining(table.schema(table.schemas[file]))
        yield FileBlock(row, file, box, place, priority, declares, declares - boxes.absences[absent])


def why_unequal(block: FileBlock, other: FileBlock, comparer: Comparer, *, with_coordinates: bool = False) -> str:
    """Say how two blocks differ in the data variables that they share. Return "" if they are equal."""
    shared = (block.holds & other.holds) - {""}
    shared |= comparer.expanded(block.row) & comparer.expanded(other.row)
    paths = sorted(shared)
    if with_coordinates:
        paths = sorted(comparer.accompanying(block.row) & comparer.accompanying(other.row)) + paths
    causes = (comparer.why_unequal(path, block.row, other.row) for path in paths)
    return next(filter(None, causes), "")
