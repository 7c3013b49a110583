"""Judging how much it proves that two stamps are equal.

A stamp in whole seconds is weak in two ways. Unrelated files of one size often share it, and a file that is written
twice within one second keeps it.
"""

import re
import time
from dataclasses import replace

from virtualref.model.source import Stamp
from virtualref.storage import urls
from virtualref.storage.stamps import HASHED

SETTLING_SECONDS = 2.0  # the coarsest clock, which is FAT's, ticks this slowly
_CLOCK_ERROR_SECONDS = 24 * 3600  # an FTP server may give its local time as UTC, which then lies in the future
_UNPROVEN = "unproven:"  # begins a recorded token that must not be trusted
_TAGGED_BY_VERSION = ("s3", "s3a", "gs", "gcs", *urls.AZURE, "zip")  # each version has its own ETag or CRC
_LONG_NUMBER = re.compile(r"[0-9a-fA-F]{11,}")  # it has more digits than a time in seconds


def is_precise(url: str, stamp: Stamp) -> bool:
    """Return whether a file under another URL that has exactly this stamp can be taken for the same file.

    A web server's ETag never counts, because it may be made of no more than a time in seconds and a size.

    >>> is_precise("/a.nc", Stamp(9, "1700000000123456789")), is_precise("/a.nc", Stamp(9, "1700000000000000000"))
    (True, False)
    """
    if stamp.token.startswith(HASHED):
        return True
    protocol = urls.protocol(urls.without_caches(url))
    if not stamp.token or protocol in ("http", "https", "tar"):
        return False
    if protocol in _TAGGED_BY_VERSION:
        return True
    seconds = time_in_token(url, stamp.token)
    if seconds is None:
        seconds = stamp.modified  # the token of a Zarr store is a hash of its objects' times
    return seconds is not None and seconds % 1 != 0


def time_in_token(url: str, token: str) -> float | None:
    """Return the modification time that a token consists of, in seconds, or None if it is a tag or a hash."""
    if urls.is_local(url):
        is_nanoseconds = token.isdigit() and len(token) <= 20
        return int(token) / 1e9 if is_nanoseconds else None
    return float(token) if re.fullmatch(r"[0-9]+\.[0-9]+", token) else None


def is_too_recent(url: str, stamp: Stamp) -> bool:
    """Return whether a file was modified so recently that it could still be rewritten without getting another stamp."""
    if stamp.modified is None:
        return False
    age = time.time() - stamp.modified
    is_recent = -_CLOCK_ERROR_SECONDS < age < SETTLING_SECONDS
    if not is_recent or is_precise(url, stamp):
        return False
    if urls.is_http(urls.without_caches(url)):
        return not _is_finer_than_seconds(stamp.token, int(stamp.modified))
    return True


def is_in_future(stamp: Stamp) -> bool:
    """Return whether a file's time lies further ahead than any server's clock or time zone explains."""
    return stamp.modified is not None and stamp.modified - time.time() > _CLOCK_ERROR_SECONDS


def _is_finer_than_seconds(etag: str, seconds: int) -> bool:
    """Return whether an ETag has a hash, or a time with a fraction of a second, as those of Apache and buckets do.

    `seconds` is the file's modification time. That time merely padded with zeros does not count.
    """
    padded_times = set()
    for digits in (3, 6, 9):
        padded = seconds * 10**digits
        padded_times |= {f"{padded:d}", f"{padded:x}"}
    return any(number.lower() not in padded_times for number in _LONG_NUMBER.findall(etag))


def unproven(stamp: Stamp) -> Stamp:
    """Return a stamp with a mark that makes it differ from that of any file.

    If it is recorded, each read checks the file's contents, and each append looks at the file again.
    """
    return replace(stamp, token=_UNPROVEN + unmarked(stamp).token)


def unmarked(stamp: Stamp) -> Stamp:
    """Return a recorded stamp as the storage gave it, without the mark that `unproven` adds."""
    return replace(stamp, token=stamp.token.removeprefix(_UNPROVEN))
