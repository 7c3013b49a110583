"""Setting aside the fields that cannot be named or placed in time, so that the rest of their file can be read."""

from collections.abc import Sequence

from virtualref.formats.grib.grids import grid_of
from virtualref.formats.grib.kinds import DescribedField, describe
from virtualref.formats.grib.messages import GribField


def describe_known(fields: Sequence[GribField]) -> tuple[list[DescribedField], dict[str, str]]:
    """Describe a file's fields, and return a name and a reason for leaving out those that cannot be described.

    Raises ValueError if a grid is damaged, or if no field is left.
    """
    described = []
    failures = []
    for field in fields:
        try:
            described.append(describe(field))
        except ValueError as error:
            grid_of(field)
            failures.append(error)
    if not described:
        raise failures[0]
    return described, {"unknown_fields": str(failures[0])} if failures else {}
