"""Finding the places at which files meet, and what each of them has there.

A `Placement` cuts the dataset's labels into places. A block is the part of one file that lies at one place.
"""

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
    """A file's block at a place where it meets another file.

    Attributes
    ----------
    row
        The block's row in the placement.
    file
        The id of its file.
    box
        The number, among the boxes of its file, of the box that it is a part of.
    place
        A number that is equal for blocks at the same labels.
    priority
        Of the blocks that have a variable at a place, the one with the highest priority supplies it. This is a fraction
        while the block is being put between two others.
    declares
        The data variables of its file. A file that has none declares "", which stands for the label itself.
    holds
        Those of the declared variables that are written in this block.
    """

    row: int
    file: int
    box: int
    place: int
    priority: float
    declares: frozenset[str]
    holds: frozenset[str]

    def shared_variables(self, other: "FileBlock") -> list[str]:
        """Return the sorted paths of the data variables that are written both in this block and in another."""
        return sorted((self.holds & other.holds) - {""})


def find_overlaps(table: FileTable, align: Align, placement: Placement, files: ArrayLike) -> Iterator[FileBlock]:
    """Yield all blocks at the places where one of the `files` meets another file, in the order of their files."""
    boxes = placement.boxes
    places = placement.places(range(len(placement.axes)))
    rows = np.flatnonzero(np.isin(places, places[np.isin(boxes.file, files)]))
    _, place_numbers, blocks_per_place = np.unique(places[rows], return_inverse=True, return_counts=True)
    rows = rows[blocks_per_place[place_numbers] > 1]
    declared_by = cache(align.defining)
    columns = (column[rows].tolist() for column in (boxes.file, boxes.number, places, boxes.priority, boxes.absent))
    for row, file, box, place, priority, absent in zip(rows.tolist(), *columns, strict=True):
        declares = declared_by(table.schema(table.schemas[file]))
        holds = declares - boxes.absences[absent]
        yield FileBlock(row=row, file=file, box=box, place=place, priority=priority, declares=declares, holds=holds)


def why_unequal(block: FileBlock, other: FileBlock, comparer: Comparer, *, with_coordinates: bool = False) -> str:
    """Return a clause that says how two blocks differ in the variables that they share, or "" if they are equal.

    The data variables and those in `expand` are compared, and `with_coordinates` also the coordinates of both.
    """
    expanded = comparer.expanded(block.row) & comparer.expanded(other.row)
    paths = sorted({*block.shared_variables(other), *expanded})
    if with_coordinates:
        paths = sorted(comparer.accompanying(block.row) & comparer.accompanying(other.row)) + paths
    for path in paths:
        difference = comparer.why_unequal(path, block.row, other.row)
        if difference:
            return difference
    return ""
