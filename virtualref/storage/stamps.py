"""Stamps from what each kind of storage says of a file."""

import hashlib
from collections.abc import Mapping
from datetime import UTC, datetime
from email.utils import parsedate_to_datetime
from typing import Any

from virtualref.errors import Remedy
from virtualref.model.source import Stamp

UNKNOWN = Stamp(0, "")  # of a listed file whose stamp must be asked for
HASHED = "sha256:"  # how the token begins of a file that has neither a time nor a tag
_TIMES = ("lastmodified", "mtime", "updated")
_CHECKSUMS = ("crc", "sha", "hex")  # in zip files, on GitHub and in git


def stamp_of(size: int, details: Mapping[str, Any]) -> Stamp:
    """From fsspec's details of an object, or from response headers. The token is empty if they have none."""
    details = {name.lower().replace("-", "").replace("_", ""): value for name, value in details.items()}
    modified = next(filter(None, map(details.get, _TIMES)), None) or details.get("modificationtime", 0) / 1000  # HDFS
    seconds = parse_time(modified) or None
    token = details.get("etag") or seconds or modified or next(filter(None, map(details.get, _CHECKSUMS)), "")
    return Stamp(size, str(token).removeprefix("W/").strip('"'), seconds)


def parse_time(time: str | float | datetime | None) -> float | None:
    """Seconds since 1970. Text is an ISO 8601 or an HTTP date, and in UTC unless it says otherwise."""
    if isinstance(time, str):
        try:
            time = datetime.fromisoformat(time) if time[:4].isdigit() else parsedate_to_datetime(time)
        except ValueError:
            return None
        time = time if time.tzinfo else time.replace(tzinfo=UTC)
    return time.timestamp() if isinstance(time, datetime) else time


def hashed_stamp(data: bytes, modified: float | None) -> Stamp:
    return Stamp(len(data), HASHED + hashlib.sha256(data).hexdigest()[:32], modified)


def store_stamp(listing: Mapping[str, Stamp | None]) -> Stamp:
    """Of a Zarr store's sorted listing. Its root metadata would not do: writing chunks leaves that as it is."""
    stamps = {key: stamp for key, stamp in listing.items() if stamp is not None}
    digest = hashlib.sha256(ascii([(key, stamp.size, stamp.token) for key, stamp in stamps.items()]).encode())
    modified = max((stamp.modified for stamp in stamps.values() if stamp.modified is not None), default=None)
    return Stamp(sum(stamp.size for stamp in stamps.values()), digest.hexdigest()[:24], modified)


def mirror_remedies(before: Stamp, after: Stamp) -> list[Remedy]:
    """Return the remedy for a file that has two stamps in quick succession, if mirrors could be the reason."""
    if before.size != after.size or before.token == after.token:
        return []
    return [
        Remedy(
            f"It has had the tags {before.token!r} and {after.token!r} at one size. If nothing is writing it, it may "
            "come from mirrors whose ETags differ: use the address of one of them."
        )
    ]


def changed(before: Stamp, after: Stamp) -> OSError:
    advice = "".join(f". {remedy}".removesuffix(".") for remedy in mirror_remedies(before, after))
    return OSError(f"it changed while it was being read{advice}")
