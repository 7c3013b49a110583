"""Scanning one file: recognise its format, scan it, and cut out the part that was asked for."""

import hashlib
import io
import re
import time
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, nullcontext
from dataclasses import replace

from virtualref.errors import ScanError, explain
from virtualref.formats.annotate import annotate
from virtualref.formats.checksums import cheap_checksum, checksum_of_parts
from virtualref.formats.collector import collector_paused
from virtualref.formats.fixed_parts import prepare_tiff
from virtualref.formats.format import Format, OpenFile, ScanOptions, Skipped
from virtualref.formats.grib.messages import HEAD_BYTES
from virtualref.formats.lateral import lateral_arrays, paths_named_in, prepare_lateral
from virtualref.formats.preparation import Preparation
from virtualref.formats.prepare import prepare
from virtualref.formats.registry import formats
from virtualref.model.dimensions import grid_mappings, with_coordinates
from virtualref.model.sidecars import is_tiff_format
from virtualref.model.source import Scope, Source
from virtualref.model.stored import DIGEST_LENGTH, Scan, StoredArray, is_named, split_path
from virtualref.read.decompress import OPENERS, compression_of, unpack
from virtualref.storage import Storage, urls
from virtualref.storage.evidence import SETTLING_SECONDS, is_too_recent, unproven

_COMPRESSED = {
    b"\x1f\x8b": ("gzip", "gunzip"),
    b"BZh": ("bzip2", "bunzip2"),
    b"\xfd7zXZ\0": ("xz", "unxz"),
    b"\x28\xb5\x2f\xfd": ("zstd", "unzstd"),
    b"PK\x03\x04": ("zip", "unzip"),
}
# Such files have their headers between their values, so a remote one is opened with no more than its first bytes.
_is_named_as_grib = re.compile(r"(?i)gri?b[12]?(?![a-z])").search


def scan_file(url: str, storage: Storage, options: ScanOptions) -> Scan:
    """Index one file or store. Raises ScanError if it is unreadable, or changes meanwhile.

    A stamp in whole seconds that is as recent as the scan proves nothing, since the file may be written again within
    that second. Readers then go by its checksum. A file that has none is scanned again once the second has passed.
    """
    scan, is_recent = _scan_once(url, storage, options)
    source = scan.source
    if not is_recent:
        return scan
    if source.checksum:
        return replace(scan, source=replace(source, stamp=unproven(source.stamp)))
    time.sleep(SETTLING_SECONDS)
    scan, is_recent = _scan_once(url, storage, options)
    if is_recent and scan.source.stamp != source.stamp:
        raise ScanError(f"cannot scan {url}: it changed during the scan. Try again once it is complete")
    return scan


def _scan_once(url: str, storage: Storage, options: ScanOptions) -> tuple[Scan, bool]:
    """Return the scan, and whether the file's stamp was too recent to prove anything when the scan began."""
    try:
        with open_source(url, storage, options.scope, options.names) as stored:
            is_recent = is_too_recent(url, stored.stamp)
            kind, opened, recorded = recognise(stored)
            scope = options.scope
            try:
                scan = kind.scan(replace(opened, sidecar_spellings=options.sidecar_spellings))
                source = Source(url, opened.stamp, recorded, scope=scope, sidecars=scan.source.sidecars)
                scan = replace(scan, source=source)
                if kind.version:
                    _check_within(scan, opened)
                referred = {path for path, array in scan.arrays.items() if not array.table.is_inline}
                preparation = Preparation.parse(scope.preparation)
                scan = prepare_lateral(scan, preparation, scope.group)
                apply_settings = prepare_tiff if is_tiff_format(recorded) else prepare
                scan = annotate(apply_settings(scan, preparation, scope.group), opened)
                if scan.identity:  # which need not cover the coordinates that have just been read
                    read = (array.table.inline for array in scan.arrays.values() if array.dataset in referred)
                    scan = replace(scan, identity=b"".join([scan.identity, *sorted(read)]))
                checksum = opened.checksum or cheap_checksum(stored)
            finally:
                if stored.has_changed():  # which also explains any error
                    raise ValueError("it changed during the scan. Try again once it is complete")
    except (OSError, ValueError) as error:
        unlisted = isinstance(error, FileNotFoundError) and urls.is_http(url) and ".zarr" in url
        advice = ". A Zarr store is not read over HTTP: use its s3:// URL or a copy." if unlisted else ""
        raise ScanError(f"cannot scan {url}: {explain(error)}{advice}") from error
    scan = _cut(scan, options.scope)
    lost = [item for item in scan.skipped.items() if not isinstance(item[1], Skipped)]
    if lost and options.on_unsupported == "raise":
        path, reason = lost[0]
        raise ScanError(
            f"cannot scan {url}: dataset {path!r} cannot be represented, since {reason}. Pass "
            f'on_unsupported="skip" (--on-unsupported skip) or drop_variables=[{path!r}] to leave it out.'
        )
    digest = _digest(scan, options.scope)
    if compression := compression_of(recorded):  # a file that is packed or unpacked in place is read in another way
        digest = hashlib.sha256(f"{digest}+{compression}".encode()).hexdigest()[:DIGEST_LENGTH]
    return replace(scan, source=replace(source, digest=digest, checksum=checksum)), is_recent


def _check_within(scan: Scan, opened: OpenFile) -> None:
    tables = [array.table for array in scan.arrays.values() if array.table.place is None]
    opened.check_size(max((int((table.offset + table.nbytes).max(initial=0)) for table in tables), default=0))


def _digest(scan: Scan, scope: Scope) -> str:
    if scan.identity:
        return hashlib.sha256(scan.identity + ascii(tuple(scope)).encode()).hexdigest()[:DIGEST_LENGTH]
    hidden = {path: array for path, array in scan.hidden.items() if array.role != "lateral"}
    parts: tuple[Scan | None, ...] = (scan, scan.outer, Scan(hidden, {}) if hidden else None)
    parts += (Scan({}, {"": scan.asked}) if scan.asked else None,)
    return "".join(part.digest() for part in parts if part)


def narrow(scan: Scan, group: str) -> Scan:
    """A scan of a whole file as if only `group` had been scanned. That of a group stays as it is."""
    if not group or scan.group:
        return scan
    scope = Scope(group, tuple(f"/{path}" for path in scan.hidden))
    return _cut(replace(scan, arrays={**scan.arrays, **scan.hidden}, hidden={}), scope)


@contextmanager
def open_source(url: str, storage: Storage, scope: Scope, names: Mapping[str, str] | None = None) -> Iterator[OpenFile]:
    with nullcontext() if urls.is_local(url) else collector_paused():
        try:
            is_grib = _is_named_as_grib(urls.file_name(url))
            file, stamp = storage.open_sparingly(url, HEAD_BYTES) if is_grib else storage.open(url)
        except (IsADirectoryError, FileNotFoundError):  # on an object store, a directory is not an object
            file = None
            stamp = storage.stamp(url)
        with file or nullcontext():
            owners = (
                split_path(path.lstrip("/"))[0] for path in Preparation.parse(scope.preparation).attribute_paths()
            )
            also = tuple(split_path(owner)[0] for owner in owners)
            yield OpenFile(url, storage, stamp, file, scope.group, also, names or {})


def recognise(opened: OpenFile) -> tuple[Format, OpenFile, str]:
    """A file's format, the file as that takes it, and the text for `Source.format`."""
    if opened.file is not None and not opened.stamp.size:
        raise ValueError("it is empty. If it is still being written, try again later")
    for kind in formats():
        if kind.recognises(opened):
            return kind, opened, f"{kind.name}/{kind.version}" if kind.version else kind.name
    if opened.read(0, 4) == b"\x0e\x03\x13\x01":
        raise ValueError("it is an HDF4 file. Convert it with h4toh5")
    for signature, (name, command) in _COMPRESSED.items():
        if opened.read(0, len(signature)) == signature:
            if name in OPENERS and (found := _unpacked(opened, name)):
                return found
            raise ValueError(
                f"it is compressed with {name}, so its chunks have no byte ranges. Unpack it with {command}"
            )
    is_served = urls.is_http(urls.without_caches(opened.url))
    if is_served and opened.read(0, 256).lstrip().lower().startswith((b"<!doctype html", b"<html")):
        raise ValueError(
            "it is a web page, such as a folder's or one for logging in. Name a folder's files with a glob. A Zarr "
            "store is not read over HTTP: use its s3:// URL or a copy"
        )
    known = ", ".join(kind.title for kind in formats())
    raise ValueError(
        f"it is in none of the formats that virtualref reads ({known}). Leave it out of the sources, or install a "
        "plug-in for its format"
    )


def _unpacked(opened: OpenFile, compression: str) -> tuple[Format, OpenFile, str] | None:
    """Its first bytes decide, so that a large file of another format is refused at once."""

    def holding(data: bytes) -> OpenFile:
        return replace(opened, file=io.BytesIO(data), unpacked_size=len(data))

    head = holding(unpack(opened.read(0, 1 << 20), compression, first=64 << 10))  # bzip2's blocks have up to 900 kB
    for kind in (kind for kind in formats() if kind.unpacks and kind.recognises(head)):
        packed = opened.read(0, opened.size)
        whole = replace(holding(unpack(packed, compression)), checksum=checksum_of_parts([packed]))
        return kind, whole, f"{kind.name}/{kind.version}+{compression}"
    return None


def _cut(scan: Scan, scope: Scope) -> Scan:
    """The tree under the scope's group without the dropped variables, and what else bears on it."""
    if scope.group not in scan.groups:
        known = [f"/{path}" for path in scan.groups]
        raise ScanError(
            f"cannot scan {scan.source.url}: it has no group {scope.group!r}. Pass one of {known[:20]}, or leave it out"
        )
    prefix = f"{scope.group}/" if scope.group else ""
    everything = with_coordinates(scan.arrays)
    if not (prefix or scope.dropped):
        return replace(scan, arrays=everything)

    def is_dropped(path: str) -> bool:
        return is_named(path, scope.dropped) or is_named(path.removeprefix(prefix), scope.dropped)

    def kept(path: str) -> bool:
        return path.startswith(prefix) and not is_dropped(path)

    # Paths become relative to the group. A coordinate outside it goes by its bare name, where that is free.
    names = {"": ""} | {path: path.removeprefix(prefix) for path in everything if path.startswith(prefix)}
    used = {path: None for one in filter(kept, everything) for path in everything[one].coordinates or ()}
    for path in filter(kept, everything):
        mapping = next((found for found in grid_mappings(path, everything[path].attrs) if found in everything), "")
        used |= {} if mapping.startswith(prefix) or is_dropped(mapping) else {mapping: None}
    cut_away = [path for path in used if path in everything and not kept(path)]
    for path in (path for path in cut_away if path not in names):
        names[path] = f"/{path}" if split_path(path)[1] in names.values() else split_path(path)[1]

    def moved(path: str) -> StoredArray:
        array = everything[path]
        if array.bounds_of and not kept(array.bounds_of):  # nothing is left to inherit time units from
            array = replace(array, attrs={**array.layout.encoding.attrs, **array.attrs})
        role = array.role if path.startswith(prefix) or is_dropped(path) else "inherited"
        coordinates = tuple(names.get(found, "") for found in array.coordinates or ())
        return replace(array, role=role, bounds_of=array.bounds_of.removeprefix(prefix), coordinates=coordinates)

    within = [path for path in scan.groups if f"{path}/".startswith(prefix)]
    groups = {f"{path}/".removeprefix(prefix)[:-1]: scan.groups[path] for path in within}
    skipped = {path.removeprefix(prefix): reason for path, reason in scan.skipped.items() if kept(path)}
    inner = {names[path]: moved(path) for path in everything if kept(path)}
    ancestors = {path: attrs for path, attrs in scan.groups.items() if not path or scope.group.startswith(f"{path}/")}
    above = {path: array for path, array in everything.items() if split_path(path)[0] in ancestors}
    outer = Scan(above, ancestors) if prefix else None
    hidden = {names[path]: moved(path) for path in cut_away}
    elsewhere = {path: array for path, array in everything.items() if path not in names and path not in above}
    hidden |= lateral_arrays(paths_named_in(scope.group, everything), {**elsewhere, **scan.hidden})
    return replace(scan, arrays=inner, groups=groups, skipped=skipped, group=scope.group, outer=outer, hidden=hidden)
