"""Keeping every file within `tolerance` of the static values that are shown, when the file that gave those leaves.

Each file was compared with the first one. Two others may lie on either side of it, and so be twice as far apart.
"""

from collections.abc import Container

from virtualref.errors import CombineError
from virtualref.read import Reader
from virtualref.table.file_table import FileTable
from virtualref.table.placement import Placement
from virtualref.update.checks.fit import find_misfits
from virtualref.update.checks.values import SharedValues


def find_tolerance_error(
    before: FileTable, after: FileTable, rewritten: Container[int], reader: Reader
) -> CombineError | None:
    """Return the error for a change after which other static values are shown, and some file is too far from them."""
    if not after.settings.tolerance:
        return None
    was_first = set(before.first_files(before.active).values())
    is_first = set(after.first_files(after.active).values())
    has_returned = any(file < len(before) for file in is_first - was_first)
    if was_first <= is_first and not has_returned and not any(file in rewritten for file in was_first):
        return None
    shared = SharedValues(after, Placement.of(after), after.active.tolist(), reader)
    for error in find_misfits(after, after.records(after.active), shared).values():
        for difference in getattr(error, "differences", ()):  # a file that cannot be read shows no values either
            return CombineError(
                f"the dataset would show {difference.name!r} from {difference.other}, where it {difference.expected}, "
                f"but it {difference.found} in {difference.url}. That is beyond tolerance={after.settings.tolerance}. "
                f"First change the settings, with `virtualref configure`. {difference.way_out}"
            )
    return None
