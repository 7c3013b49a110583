"""A file on its way into an archive."""

import math
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple, TypeVar

import numpy as np

from virtualref.concat.append.describe import make_entry
from virtualref.concat.append.phony import PhonyNames
from virtualref.concat.attributes import with_meaning
from virtualref.concat.labels import Labels, check_size, find_labels
from virtualref.concat.records import Entry
from virtualref.concat.segment import FileRecord, State
from virtualref.concat.settings import Settings
from virtualref.concat.table import FileTable
from virtualref.concat.template import Template
from virtualref.errors import CombineError, UsageError, VirtualRefError
from virtualref.model.dimensions import is_phony
from virtualref.model.layout import Encoding
from virtualref.model.stored import Scan, StoredArray, split_path
from virtualref.read import Reader

T = TypeVar("T")


@dataclass(frozen=True, slots=True, eq=False)
class Incoming:
    """A scan, with what it had in the archive that it comes from, if any."""

    scan: Scan
    labels: Mapping[str, Labels] = field(default_factory=dict)
    ranks: np.ndarray | None = None  # over those labels, in their order
    origin: Template | None = None  # that archive's. Files that share it keep their order, and their ranks among them


class Arrival(NamedTuple):
    """A file whose labels are known."""

    contents: Scan
    labels: tuple[Labels, ...]
    entry: Entry
    ranks: np.ndarray  # for each cell
    origin: Template | None

    @classmethod
    def of(cls, incoming: Incoming, labels: tuple[Labels, ...], settings: Settings, reader: Reader) -> "Arrival":
        scan, preset = incoming.scan, incoming.labels
        check_size(scan.source.url, settings.dims, math.prod(len(found.keys) for found in labels))
        ranks = np.zeros([len(found.keys) for found in labels], np.int32)
        if incoming.ranks is not None:
            axes = [settings.dims.index(dim) for dim in preset]
            np.moveaxis(ranks, axes, range(-len(axes), 0))[...] = incoming.ranks
        scan = _with_inherited(scan, settings.dims)
        return cls(scan, labels, make_entry(scan, labels, settings, reader), ranks.reshape(-1), incoming.origin)

    @property
    def url(self) -> str:
        return self.entry.source.url

    def record(self, number: int) -> FileRecord:
        """Its row in the ledger, before any conflict is settled."""
        keys = tuple(found.keys for found in self.labels)
        raws = tuple(_bits(found.raw) for found in self.labels)
        return FileRecord(number, State.ACTIVE, self.entry, keys, raws, self.ranks)


def arrivals_of(
    many: Sequence[Incoming], table: FileTable, reader: Reader
) -> tuple[list[Arrival], dict[str, VirtualRefError]]:
    """In the order given; and by URL, the errors of the files that cannot be labelled or described."""
    settings, names, errors = table.settings, PhonyNames(table.template), dict[str, VirtualRefError]()

    def each(step: Callable[[int], T], numbers: Sequence[int]) -> dict[int, T]:
        done = {}
        for number in numbers:
            url = many[number].scan.source.url
            try:
                done[number] = step(number)
            except UsageError:
                raise
            except VirtualRefError as error:
                errors[url] = error
            except Exception as error:  # odd attributes can make xarray raise anything
                errors[url] = CombineError(f"cannot combine {url}: {error!r}. Correct the file, or leave it out.")
                errors[url].__cause__ = error
        return done

    def find(number: int) -> tuple[Labels, ...]:
        scan, preset = many[number].scan, many[number].labels
        scan = names.matched(scan) if any(map(is_phony, settings.dims)) else scan
        return tuple(preset.get(dim) or find_labels(scan, dim, settings, reader) for dim in settings.dims)

    def describe(number: int) -> Arrival:
        return Arrival.of(
            replace(many[number], scan=names.matched(many[number].scan)), labels[number], settings, reader
        )

    labels = each(find, range(len(many)))
    labelled = list(labels)
    order = by_label(list(labels.values()), [many[number].origin for number in labels])
    arrivals = each(describe, [labelled[at] for at in order])  # the first fixes the names
    return [arrivals[number] for number in sorted(arrivals)], errors


def by_label(labels: Sequence[Sequence[Labels]], origins: Sequence[Template | None]) -> Sequence[int]:
    """The order of some files, lowest label first. Where any label is "index", it is the order given."""
    if any(found.type is None for own in labels for found in own):
        return range(len(labels))
    keys, firsts = [[_lowest(found) for found in own] for own in labels], dict[Template | None, Any]()
    for origin, key in zip(origins, keys, strict=True):
        firsts[origin] = min(firsts.get(origin, key), key)
    return sorted(range(len(labels)), key=lambda at: firsts[origins[at]] if origins[at] else keys[at])


def _lowest(labels: Labels) -> tuple[bool, Any]:
    key = min(labels.keys) if labels.keys.dtype == object else labels.keys.min().item()
    time_units = labels.type and labels.type.time_units
    return isinstance(key, str), key * 1000 if time_units and time_units.cftime else key


def _with_inherited(scan: Scan, dims: tuple[str, ...]) -> Scan:
    """With what the scanned group inherits among its arrays, so that this is compared too."""
    inherited = {
        path: array
        for path, array in scan.hidden.items()
        if array.role == "inherited" and split_path(path)[1] not in dims
    }
    return replace(scan, arrays={**scan.arrays, **inherited})


def _bits(raw: np.ndarray | None) -> np.ndarray:
    if raw is None:
        return np.empty(0, np.int64)
    return raw.astype(np.float64).view(np.int64) if raw.dtype.kind == "f" else raw.astype(np.int64)


def departures(table: FileTable) -> Iterator[Incoming]:
    """The files of an archive, ready to go into another one without a new scan."""
    template, dims = table.template, table.settings.dims
    for record in table.records(table.active):
        entry, schema = record.entry, record.entry.schema
        arrays = {
            path: replace(entry.stored(path), attrs=with_meaning(template.variables[path].attrs, [variable.type]))
            for path, variable in schema.variables.items()
        }
        groups = {path: template.groups.get(path, {}) for path in schema.groups}
        # Of a coordinate that was dropped, only the direction is known, and only that is needed.
        hidden = {
            path: StoredArray.by_value(path, (split_path(path)[1],), np.array([0, direction]))
            for path, direction in schema.directions.items()
            if path not in arrays
        }
        labels = {}
        for axis, (dim, decoded, bits) in enumerate(zip(dims, schema.label_types, record.raws, strict=True)):
            raw = (
                (bits.view(np.float64) if decoded.stored.kind == "f" else bits).astype(decoded.stored)
                if decoded and len(bits)
                else None
            )
            encoding = Encoding(entry.encodings.split("\n")[axis - len(dims)])
            if decoded and not schema.lacks[axis]:  # so that it has the dimension, even if no variable along it is left
                arrays[dim] = StoredArray.by_value(dim, (dim,), np.arange(len(record.keys[axis])), role="coordinate")
            labels[dim] = Labels(
                record.keys[axis], decoded, raw, encoding, template.labels[dim], schema.label_variables[axis]
            )
        ranks = record.ranks.reshape([len(keys) for keys in record.keys])
        scan = Scan(arrays, groups, schema.skipped, entry.source, table.group_of(schema), None, hidden)
        yield Incoming(scan, labels, ranks, template)
