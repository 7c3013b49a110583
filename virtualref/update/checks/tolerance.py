"""Keeping every file within `tolerance` of the static values that are shown, when the file that supplied them leaves.

Each file was compared with the first one. Two other files may lie on either side of it, and so be twice as far apart.
"""

from collections.abc import Container

from virtualref.errors import CombineError, Wording, options
from virtualref.read import Reader
from virtualref.table.file_table import FileTable
from virtualref.table.placement import Placement
from virtualref.update.checks.fit import find_misfits
from virtualref.update.checks.values import SharedValues
from virtualref.update.differences import Difference, differences_of


def find_tolerance_error(
    before: FileTable, after: FileTable, rewritten: Container[int], reader: Reader
) -> CombineError | None:
    """Return the error for an update after which some file is too far from the static values shown, or else None.

    Parameters
    ----------
    before, after
        The table before and after the update.
    rewritten
        The ids of the files that have other contents after the update.
    """
    if not after.settings.tolerance or not _may_show_other_values(before, after, rewritten):
        return None
    shared = SharedValues(after, Placement.of(after), after.active.tolist(), reader)
    for error in find_misfits(after, after.records(after.active), shared).values():
        # Any other error is about a file that cannot be read, and such a file shows no values either.
        if differences := differences_of(error):
            return _beyond_tolerance(differences[0], after.settings.tolerance)
    return None


def _may_show_other_values(before: FileTable, after: FileTable, rewritten: Container[int]) -> bool:
    """Return whether an update changes the first file of any schema, which is where static values are taken from."""
    first_before = set(before.first_files(before.active).values())
    first_after = set(after.first_files(after.active).values())
    has_left = not first_before <= first_after
    has_returned = any(file < len(before) for file in first_after - first_before)
    return has_left or has_returned or any(file in rewritten for file in first_before)


def _beyond_tolerance(difference: Difference, tolerance: float) -> CombineError:
    """Make the error for a file that differs by more than the tolerance from the file that would be shown."""
    cause = Wording(
        f"the dataset would show {difference.name!r} from {difference.other_url}. It {difference.found} in "
        f"{difference.url} but {difference.expected} there, which is beyond ",
        options(tolerance=tolerance),
        ".",
    )
    return CombineError(
        cause,
        code=difference.code,
        facts=difference.facts,
        details=[difference.explanation] if difference.explanation else [],
        remedies=difference.remedies,
    )
