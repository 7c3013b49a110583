"""A file on its way into an archive."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field, replace
from typing import NamedTuple

import numpy as np

from virtualref.combine.archive import Archive
from virtualref.combine.describe import make_entry
from virtualref.combine.entry import Entry
from virtualref.combine.labels import Labels, find_labels
from virtualref.combine.segment import GONE, Record, State
from virtualref.combine.settings import Settings
from virtualref.model.layout import Encoding
from virtualref.model.stored import Contents, Scan, split_path
from virtualref.read import Reader


@dataclass(frozen=True, slots=True, eq=False)
class Incoming:
    """A scan, with the labels that it had in the archive that it comes from, if any."""

    scan: Scan
    labels: Mapping[str, Labels] = field(default_factory=dict)
    holds: np.ndarray | None = None  # over those labels, in their order: the cells that it still held there


class Arrival(NamedTuple):
    """A file whose labels are known."""

    contents: Contents
    labels: tuple[Labels, ...]
    entry: Entry
    holds: np.ndarray  # for each cell

    @classmethod
    def of(cls, incoming: Incoming, settings: Settings, reader: Reader) -> "Arrival":
        scan, preset = incoming.scan, incoming.labels
        labels = tuple(
            preset[dim] if dim in preset else find_labels(scan, dim, settings, reader) for dim in settings.dims
        )
        scan = _with_inherited(scan, settings.dims)
        holds = np.ones([len(found.keys) for found in labels], bool)
        if incoming.holds is not None:
            axes = [settings.dims.index(dim) for dim in preset]
            np.moveaxis(holds, axes, range(-len(axes), 0))[...] = incoming.holds
        return cls(scan.contents, labels, make_entry(scan, labels, settings, reader), holds.reshape(-1))

    @property
    def url(self) -> str:
        return self.entry.source.url

    def record(self, number: int) -> Record:
        """Its row in the ledger, before any conflict is settled."""
        keys = tuple(found.keys for found in self.labels)
        raws = tuple(_bits(found.raw) for found in self.labels)
        return Record(number, State.HELD, self.entry, keys, raws, np.where(self.holds, 0, GONE).astype(np.int32))


def _with_inherited(scan: Scan, dims: tuple[str, ...]) -> Scan:
    """With the nearest coordinates above the scanned group for those of its dimensions that have none."""
    if scan.outer is None:
        return scan
    arrays = dict(scan.contents.arrays)
    sizes = {size for array in arrays.values() for size in zip(array.dims, array.shape, strict=True)}
    for path, array in sorted(scan.outer.arrays.items(), key=lambda item: -item[0].count("/")):
        name = split_path(path)[1]
        if array.dims == (name,) and (name, array.shape[0]) in sizes and name not in dims:
            arrays.setdefault(name, replace(array, role="inherited"))
    return replace(scan, contents=replace(scan.contents, arrays=arrays))


def _bits(raw: np.ndarray | None) -> np.ndarray:
    if raw is None:
        return np.empty(0, np.int64)
    return raw.astype(np.float64).view(np.int64) if raw.dtype.kind == "f" else raw.astype(np.int64)


def departures(archive: Archive) -> Iterator[Incoming]:
    """The files of an archive, ready to go into another one without a new scan."""
    template, dims = archive.template, archive.settings.dims
    for record in archive.records(archive.held):
        entry, form = record.entry, record.entry.form
        arrays = {path: replace(entry.stored(path), attrs=_attrs(archive, entry, path)) for path in form.variables}
        groups = {path: template.groups.get(path, {}) for path in form.groups}
        labels = {}
        for axis, (dim, kind, bits) in enumerate(zip(dims, form.label_kinds, record.raws, strict=True)):
            raw = (
                (bits.view(np.float64) if kind.stored.kind == "f" else bits).astype(kind.stored)
                if kind and len(bits)
                else None
            )
            encoding = Encoding(entry.encodings.split("\n")[axis - len(dims)])
            labels[dim] = Labels(
                record.keys[axis], kind, raw, encoding, template.labels[dim], form.label_variables[axis]
            )
        holds = (record.ranks != GONE).reshape([len(keys) for keys in record.keys])
        yield Incoming(Scan(entry.source, Contents(arrays, groups, form.skipped)), labels, holds)


def _attrs(archive: Archive, entry: Entry, path: str) -> dict[str, object]:
    """The first file's attributes, with this file's units."""
    pinned = archive.template.variables.get(path)
    units = entry.form.variables[path].kind.units
    return {**(pinned.attrs if pinned else {}), **({"units": units} if units else {})}
