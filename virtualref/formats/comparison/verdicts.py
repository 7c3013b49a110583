"""Deciding whether a difference between references and a file is a change of the file, or the author's own edit."""

import os
from enum import Enum

from virtualref.errors import Remedy, Wording, option_name
from virtualref.formats.comparison.discrepancy import CHUNKS, NAME, SWAP, Discrepancy, DiscrepancyKind
from virtualref.formats.failures import scan_error
from virtualref.formats.scan import open_source, recognise
from virtualref.model.source import Scope, Stamp
from virtualref.storage import Storage

# The cause where a TIFF is as it was at an export, but the files beside it are not.
OTHER_SIDECARS = "its sidecars give it other values, coordinates or units than it had at the export"

# The remedy where a scan can neither confirm nor refute the references, and only their age speaks against them.
IF_UNCHANGED = Remedy(
    "If the file has only been copied or touched, touch the references too, so that they are the newer."
)

# The remedy where a difference may be the author's own edit, which cannot be distinguished from a change of the file.
IF_EDITED = Remedy(
    "If the references differ on purpose, make the same change there with ",
    Wording(option_name("set_attrs"), ", ", option_name("rename"), " or ", option_name("label"), "."),
)

# The remedy where references contradict a file's times. Their age shows nothing there: Kerchunk gives all files the
# time units of the first, and of the files that then have the same time it keeps only the last.
IF_OTHER_TIMES = Remedy(
    "Name all the data files, since the references may have lost some, and if the files' own times are wrong, ",
    Wording("correct them with ", option_name("label"), " or ", option_name("set_attrs"), "."),
)


class Age(Enum):
    """What is known about whether a file has changed since some references to it were written."""

    VOUCHED = "vouched"  # virtualref exported them from this very file, so whatever differs was put there on purpose
    UNKNOWN = "unknown"  # nothing is known, so the references are valid unless a scan contradicts them
    NEWER = "newer"  # the file was modified later, so the references are valid only if a scan confirms them
    CHANGED = "changed"  # the evidence in an export shows a change, with the same consequence

    @property
    def needs_confirming(self) -> bool:
        """Whether the references are valid only if a scan confirms them."""
        return self in (Age.NEWER, Age.CHANGED)


def age_of(url: str, stamp: Stamp, written: float | None, *, is_bare_export: bool) -> Age:
    """Compare a file's modification time with the time at which some references to it were written.

    An older file proves nothing as a rule, because references get a new time when they are copied.

    Parameters
    ----------
    url, stamp
        The file, and its present stamp.
    written
        When the references were written, in seconds since 1970, or None if that is not known.
    is_bare_export
        Whether virtualref exported the references without evidence. Their time is then all that can distinguish an
        edit of the references from a change of the file.
    """
    if written is None or stamp.modified is None:
        return Age.UNKNOWN
    if stamp.modified > _latest_moment(written):
        return Age.NEWER
    if is_bare_export and _latest_moment(stamp.modified) < written and not _was_put_in_place_since(url, written):
        return Age.VOUCHED
    return Age.UNKNOWN


def _latest_moment(time: float) -> float:
    """Return the last moment that a time can stand for. Many kinds of storage cut times off at the second."""
    return time + 0.999 if float(time).is_integer() else time


def _was_put_in_place_since(url: str, written: float) -> bool:
    """Return whether a local file may have arrived with an old time, as from `mv` or `rsync -a`, by its ctime."""
    try:
        return url.startswith("/") and os.stat(url).st_ctime >= written
    except OSError:
        return True


def is_tolerated(difference: Discrepancy, age: Age) -> bool:
    """Return whether references stay valid although they differ from a file in a way that combining cannot explain."""
    if difference.kind == DiscrepancyKind.MOVED:
        return age == Age.VOUCHED and difference.aspect in (NAME, SWAP, CHUNKS)
    if difference.kind == DiscrepancyKind.DOUBT:
        return not age.needs_confirming
    return age == Age.VOUCHED or (age == Age.UNKNOWN and difference.only_adds)


def has_unknown_format(url: str, storage: Storage) -> bool:
    """Return whether a file has some bytes, but no format recognises it. Raise ScanError if it cannot be read."""
    try:
        with open_source(url, storage, Scope()) as opened:
            try:
                recognise(opened)
            except ValueError:
                return opened.stamp.size > 0
    except OSError as error:
        raise scan_error(url, error) from error
    return False


def disagreement(url: str, origin: str, cause: str, age: Age) -> Wording:
    """Return the sentence that says how a file differs from the references at `origin`. `cause` is a clause."""
    if age == Age.CHANGED:
        opening = f"{url} has changed since the export of {origin}"
    elif age == Age.NEWER:
        opening = f"{url} is newer than {origin}, and a scan does not show that it is unchanged"
    else:
        opening = f"{url} does not match {origin}"
    return Wording(opening, ": ", cause, ".")
