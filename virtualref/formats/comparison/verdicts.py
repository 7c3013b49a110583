"""Deciding whether a difference between references and a file is a change of the file, or the author's own edit."""

import os
from enum import Enum

from virtualref.errors import ScanError
from virtualref.formats.comparison.discrepancy import CHUNKS, NAME, SWAP, Discrepancy, DiscrepancyKind
from virtualref.formats.scan import open_source, recognise
from virtualref.model.source import Scope, Stamp
from virtualref.storage import Storage


class Age(Enum):
    """How a file stands to the references that name it."""

    VOUCHED = "vouched"  # virtualref exported them from this very file, so whatever differs was put there on purpose
    UNKNOWN = "unknown"  # so they hold unless a scan contradicts them
    NEWER = "newer"  # by its modification time, so they hold only if a scan confirms them
    CHANGED = "changed"  # as the evidence in an export shows, with the same consequence

    @property
    def needs_confirming(self) -> bool:
        return self in (Age.NEWER, Age.CHANGED)


def age_of(url: str, stamp: Stamp, written: float | None, *, is_bare_export: bool) -> Age:
    """Compare a file's modification time with the time at which the references were `written`, if that is known.

    An older file proves nothing, since references get a new time when they are copied. Only where they are a
    `bare_export`, one of virtualref's own without evidence, is that time all that can tell an edit from a change.
    """
    if written is None or stamp.modified is None:
        return Age.UNKNOWN
    if stamp.modified > _latest(written):
        return Age.NEWER
    if is_bare_export and _latest(stamp.modified) < written and not _was_put_in_place_since(url, written):
        return Age.VOUCHED
    return Age.UNKNOWN


def _latest(time: float) -> float:
    """Return the last moment that a time can stand for. Many kinds of storage cut it off at the second."""
    return time + 0.999 if float(time).is_integer() else time


def _was_put_in_place_since(url: str, written: float) -> bool:
    """Tell whether a local file may have come with an old time, as from `mv` or `rsync -a`. Its ctime shows that."""
    try:
        return url.startswith("/") and os.stat(url).st_ctime >= written
    except OSError:
        return True


def is_tolerated(difference: Discrepancy, age: Age) -> bool:
    """Tell whether references still count where they differ from a file in a way that combining does not explain."""
    if difference.kind == DiscrepancyKind.MOVED:
        return age == Age.VOUCHED and difference.aspect in (NAME, SWAP, CHUNKS)
    if difference.kind == DiscrepancyKind.DOUBT:
        return not age.needs_confirming
    return age == Age.VOUCHED or (age == Age.UNKNOWN and difference.only_adds)


def has_unknown_format(url: str, storage: Storage) -> bool:
    """Tell whether a scan failed only because no format recognises the file. Raise ScanError if it is unreadable."""
    try:
        with open_source(url, storage, Scope()) as opened:
            try:
                recognise(opened)
            except ValueError:
                return opened.stamp.size > 0
    except OSError as error:
        raise ScanError(f"cannot scan {url}: {error}") from error
    return False


def disagreement(url: str, origin: str, cause: str, age: Age) -> str:
    """Say how a file differs from the references that name it."""
    if age == Age.CHANGED:
        return f"{url} has changed since the export of {origin}: {cause}."
    if age == Age.NEWER:
        return f"{url} is newer than {origin}, and a scan does not show that it is unchanged: {cause}."
    return f"{url} does not match {origin}: {cause}."


# The cause where a TIFF is as it was at an export, but the files beside it are not.
OTHER_SIDECARS = "its sidecars give it other values, coordinates or units than it had at the export"

# The remedy where a scan can neither confirm nor refute the references, and only their age speaks against them.
IF_UNCHANGED = "If the file has only been copied or touched, touch the references too, so that they are the newer."

# The remedy where a difference may be the author's own edit, which cannot be told from a change of the file.
IF_EDITED = "If the references differ on purpose, make the same change there with set_attrs=, rename= or label=."

# The remedy where references contradict a file's times. Their age shows nothing there: Kerchunk gives all files the
# time units of the first, and of those that then have the same time it keeps only the last.
IF_OTHER_TIMES = (
    "Name all the data files, since the references may have lost some. "
    "If the files' own times are wrong, correct them with label= (--label) or set_attrs=."
)
