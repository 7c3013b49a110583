"""What a file claims when it comes to a table, before its conflicts are settled.

A box is a rectangular part of one file's labels, within which the file's history is the same everywhere.
"""

from collections.abc import Sequence
from enum import Enum, auto
from typing import NamedTuple

from virtualref.table.records import FileRecord


class Standing(Enum):
    """Where a box of a file stands among the other files before its conflicts are settled."""

    OPEN = auto()  # it has no place yet
    KEPT = auto()  # it has the priority that it had
    BEATEN = auto()  # it is beneath all others, because it has lost with these values before
    RESTORED = auto()  # it has the priority that it had before it lost to a file that has now left


class Claim(NamedTuple):
    """What one box of a file brings to its conflicts from the file's history.

    Attributes
    ----------
    standing
        Where the box stands among the other files.
    settled
        The variables over which any conflict has been settled before.
    changed
        Those of the `settled` variables that the box had lost, and whose values are different now.
    unchanged
        The variables that the box had lost and that still have the same values, where other variables have changed.
    is_unhashed
        Whether nothing can show that any values with which the box has lost are still the same.
    """

    standing: Standing = Standing.OPEN
    settled: frozenset[str] = frozenset()
    changed: frozenset[str] = frozenset()
    unchanged: frozenset[str] = frozenset()
    is_unhashed: bool = False


class Candidate(NamedTuple):
    """A file's new record, before its conflicts are settled.

    Attributes
    ----------
    record
        The record, with the drops that it keeps.
    claims
        The claim of each box of its cells, in C order.
    has_new_bytes
        Whether the file is new or its contents may have changed.
    is_incumbent
        Whether the boxes that it keeps count as being in the dataset already.
    incumbent_since
        When those boxes were written, if that is known.
    withholds_fields
        Whether it has gained a field at a label that stays dropped by name.
    is_emptied
        Whether it is a known file that now has no records, so that its values cannot be read through `record`.
    vacates
        The file's earlier record, if the file may now leave a label to another that it had beaten.
    """

    record: FileRecord
    claims: Sequence[Claim]
    has_new_bytes: bool = True
    is_incumbent: bool = False
    incumbent_since: float | None = None
    withholds_fields: bool = False
    is_emptied: bool = False
    vacates: FileRecord | None = None

    @classmethod
    def of_new_file(cls, record: FileRecord) -> "Candidate":
        """Make the candidate for a file that has no history, so that all its claims are open."""
        return cls(record, [Claim()] * record.cells.priority.size)
