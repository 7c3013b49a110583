"""What a file claims when it comes to a table, before its conflicts are settled."""

from collections.abc import Sequence
from enum import Enum, auto
from typing import NamedTuple

from virtualref.errors import CombineError
from virtualref.table.records import FileRecord


class Standing(Enum):
    """Where a box of a file stands among the other files before its conflicts are settled."""

    OPEN = auto()  # nowhere yet
    KEPT = auto()  # at the priority that it had
    BEATEN = auto()  # beneath all others, as it has lost with these values before
    RESTORED = auto()  # at the priority that it had before it lost to a file that has now left


class Claim(NamedTuple):
    standing: Standing = Standing.OPEN
    settled: frozenset[str] = frozenset()  # the variables over which a conflict is no news
    changed: frozenset[str] = frozenset()  # those of them that it had lost, and whose values are now others
    unchanged: frozenset[str] = frozenset()  # the variables that it had lost and still has, where others have changed
    is_unhashed: bool = False  # whether nothing can show that any values with which it has lost are still the same


class Candidate(NamedTuple):
    """A file's new record, before its conflicts are settled."""

    record: FileRecord
    claims: Sequence[Claim]  # by box of its cells
    has_new_bytes: bool = True
    is_held: bool = False  # whether the boxes that it keeps count as being in the dataset already
    held_since: float | None = None  # and then, when those were written
    withholds_fields: bool = False  # whether it has gained a field at a label that stays dropped by name

    @classmethod
    def of_new_file(cls, record: FileRecord) -> "Candidate":
        return cls(record, [Claim()] * record.cells.priority.size)


def unknown_values(url: str) -> CombineError:
    """Make the refusal of a changed file that has lost or been dropped with values of which there is no hash."""
    return CombineError(
        f"cannot tell whether {url} still has the values that were dropped or replaced: it has changed, and the "
        "catalog has no hash of just those that it has now. To keep all of it out, drop it by name (drop --sources). "
        'To take all that it has now, append it with force=True and on_conflict="replace" (--force --on-conflict '
        "replace). Then repeat any drop that should stand, and append any correction that should with those same two "
        "options."
    )


def partly_changed(url: str, winner: str, path: str, place: str) -> CombineError:
    """Make the refusal of a file that has changed only some of the variables with which it had lost at a place."""
    return CombineError(
        f"cannot take {url}: it has new values at {place}, but its {path!r} is still the one that {winner} has "
        'replaced. To say which file should have that label, append both with force=True and on_conflict="replace" '
        "(--force --on-conflict replace), and name that one last. Then repeat any drop of theirs that should stand."
    )
