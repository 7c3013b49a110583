"""Scanning one file: recognise its format, scan it, and cut out the part that was asked for."""

from collections.abc import Iterator
from contextlib import contextmanager, nullcontext
from dataclasses import replace

from virtualref.errors import ScanError, explain
from virtualref.model.source import Scope, Source
from virtualref.model.stored import Contents, Scan, is_named
from virtualref.scanners.annotate import annotate
from virtualref.scanners.collector import collector_paused
from virtualref.scanners.format import Candidate, Format, Harmless, ScanOptions
from virtualref.scanners.formats import FORMATS
from virtualref.storage import Storage, urls


def scan_file(url: str, storage: Storage, options: ScanOptions) -> Scan:
    """Index one file or store. Raises ScanError if it is unreadable, or changes meanwhile."""
    try:
        with open_candidate(url, storage, options.scope) as candidate:
            kind = recognise(candidate)
            source = Source(url, candidate.stamp, kind.name, scope=options.scope)
            try:
                contents = annotate(kind.scan(candidate), source, candidate)
            finally:
                if candidate.has_changed():  # which also explains any error
                    raise ValueError("it changed during the scan. Try again once it is complete")
    except (OSError, ValueError) as error:
        unlisted = isinstance(error, FileNotFoundError) and urls.is_http(url) and ".zarr" in url
        advice = ". A Zarr store must be listed, which HTTP cannot do: use its s3:// URL or a copy." if unlisted else ""
        raise ScanError(f"cannot scan {url}: {explain(error)}{advice}") from error
    inner, outer = _cut(url, contents, options.scope)
    lost = [item for item in inner.skipped.items() if not isinstance(item[1], Harmless)]
    if lost and options.on_unsupported == "raise":
        path, reason = lost[0]
        raise ScanError(
            f"cannot scan {url}: dataset {path!r} cannot be represented, since {reason}. Pass "
            f'on_unsupported="skip" (--on-unsupported skip) or drop_variables=[{path!r}] to leave it out.'
        )
    digest = inner.digest() + (outer.digest() if outer else "")
    return Scan(replace(source, digest=digest), inner, outer)


def narrow(scan: Scan, group: str) -> Scan:
    """A scan of a whole file as if only `group` had been scanned."""
    if not group or scan.source.scope.group:
        return scan
    return Scan(scan.source, *_cut(scan.source.url, scan.contents, Scope(group)))


@contextmanager
def open_candidate(url: str, storage: Storage, scope: Scope) -> Iterator[Candidate]:
    with nullcontext() if urls.is_local(url) else collector_paused():
        try:
            file, stamp = storage.open(url)
        except (IsADirectoryError, FileNotFoundError):  # on an object store, a directory is not an object
            file, stamp = None, storage.stamp(url)
        try:
            yield Candidate(url, storage, stamp, file, scope.group)
        finally:
            if file is not None:
                file.close()


def recognise(candidate: Candidate) -> Format:
    if candidate.file is not None and not candidate.stamp.size:
        raise ValueError("it is empty. If it is still being written, try again later")
    for kind in FORMATS:
        if kind.recognises(candidate):
            return kind
    if candidate.read(0, 4) == b"\x0e\x03\x13\x01":
        raise ValueError("it is an HDF4 file. Convert it with h4toh5")
    known = ", ".join(kind.title for kind in FORMATS)
    raise ValueError(f"it is in none of the formats that virtualref reads ({known}). Leave it out of the sources")


def _cut(url: str, contents: Contents, scope: Scope) -> tuple[Contents, Contents | None]:
    """The tree under the scope's group without the dropped variables, and what lies above that group."""
    if scope.group not in contents.groups:
        known = [f"/{path}" for path in contents.groups]
        raise ScanError(f"cannot scan {url}: it has no group {scope.group!r}. Pass one of {known[:20]}")
    prefix = f"{scope.group}/" if scope.group else ""

    def kept(path: str) -> bool:
        inside = path.startswith(prefix)
        return inside and not is_named(path, scope.dropped) and not is_named(path.removeprefix(prefix), scope.dropped)

    arrays = {}
    for path, array in contents.arrays.items():
        if kept(path):
            if array.bounds_of and not kept(array.bounds_of):  # nothing is left to inherit time units from
                array = replace(array, attrs={**array.layout.encoding.attrs, **array.attrs})
            arrays[path.removeprefix(prefix)] = (
                replace(array, bounds_of=array.bounds_of.removeprefix(prefix)) if prefix else array
            )
    groups = {
        f"{path}/".removeprefix(prefix)[:-1]: attrs
        for path, attrs in contents.groups.items()
        if f"{path}/".startswith(prefix)
    }
    skipped = {path.removeprefix(prefix): reason for path, reason in contents.skipped.items() if kept(path)}
    if not prefix:
        return Contents(arrays, groups, skipped), None
    above = {path: array for path, array in contents.arrays.items() if not path.startswith(prefix)}
    ancestors = {
        path: attrs for path, attrs in contents.groups.items() if not path or scope.group.startswith(f"{path}/")
    }
    return Contents(arrays, groups, skipped), Contents(above, ancestors)
