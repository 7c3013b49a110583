"""Deciding whether a difference between references and a file is a change of the file, or the author's own edit."""

import os
from enum import Enum

from virtualref.errors import ScanError
from virtualref.formats.comparison.file import NAME, Difference, Kind
from virtualref.formats.scan import open_source, recognise
from virtualref.model.source import Scope, Stamp
from virtualref.storage import Storage


class Age(Enum):
    """How a file stands to the references that name it."""

    OLDER = "older"  # so they describe it as it is, and whatever differs was put there on purpose or by combining
    UNKNOWN = "unknown"  # so they hold unless a scan contradicts them
    NEWER = "newer"  # so they hold only if a scan confirms them


def age_of(url: str, stamp: Stamp, written: float | None) -> Age:
    """Compare a file's modification time with the time at which the references were `written`, if that is known."""
    if written is None or stamp.modified is None:
        return Age.UNKNOWN
    if stamp.modified > _latest(written):
        return Age.NEWER
    if _latest(stamp.modified) >= written or _was_put_in_place_since(url, written):
        return Age.UNKNOWN
    return Age.OLDER


def _latest(time: float) -> float:
    """Return the last moment that a time can stand for. Many kinds of storage cut it off at the second."""
    return time + 0.999 if float(time).is_integer() else time


def _was_put_in_place_since(url: str, written: float) -> bool:
    """Tell whether a local file may have come with an old time, as from `mv` or `rsync -a`. Its ctime shows that."""
    try:
        return url.startswith("/") and os.stat(url).st_ctime >= written
    except OSError:
        return True


def is_tolerated(difference: Difference, age: Age) -> bool:
    """Tell whether references still count where they differ from a file in a way that combining does not explain."""
    if difference.kind == Kind.MOVED:
        return age == Age.OLDER and difference.aspect == NAME
    if difference.kind == Kind.DOUBT:
        return age != Age.NEWER
    only_adds = difference.kind == Kind.DECODING and difference.in_file is None
    return age == Age.OLDER or (age == Age.UNKNOWN and only_adds)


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
    if age == Age.NEWER:
        return f"{url} is newer than {origin}, and a scan does not show that it is unchanged: {cause}."
    return f"{url} does not match {origin}: {cause}."


# The remedy where a difference may be the author's own edit, which only the references' age can show.
IF_EDITED = "If the references are right as they are, write them to a file again, so that they are newer, and use that."

# The remedy where references contradict a file's times. Their age shows nothing there: Kerchunk gives all files the
# time units of the first, and of those that then have the same time it keeps only the last.
IF_OTHER_TIMES = (
    "Name all the data files, since the references may have lost some. "
    "If the files' own times are wrong, correct them with label= (--label) or set_attrs=."
)
