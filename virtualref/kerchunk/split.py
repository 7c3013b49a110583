"""Imported references as one scan for each of their files, which is what an append takes."""

import math
import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from functools import cached_property

import numpy as np

from virtualref.errors import CombineError
from virtualref.formats.annotate import SMALL_BYTES
from virtualref.formats.format import MAX_INLINE_BYTES
from virtualref.formats.imported import IMPORTED, fingerprint
from virtualref.formats.lateral import paths_named_in
from virtualref.kerchunk.attributes import as_scanned
from virtualref.kerchunk.imported import INLINE_URL, Imported, places_of, seen_stamp
from virtualref.kerchunk.slabs import Slab, find_slabs, varying_dims
from virtualref.kerchunk.slicing import Slicer
from virtualref.model.cf import decode
from virtualref.model.dimensions import is_index
from virtualref.model.pieces import Piece, Pieces
from virtualref.model.source import NO_SOURCE, Source, Stamp
from virtualref.model.stored import Scan, StoredArray, is_named, split_path
from virtualref.model.virtual import VirtualArray
from virtualref.read import Reader
from virtualref.storage import urls
from virtualref.table.label_rules import LabelRule
from virtualref.table.records import LabelledScan
from virtualref.table.settings import Settings
from virtualref.update.describing.labelling import find_labels
from virtualref.update.rejections import leave_out


def split(imported: Imported, settings: Settings, reader: Reader) -> list[LabelledScan]:
    """Raises CombineError unless each file supplies whole slabs along the combine dimensions."""
    group = ""
    if settings.group and settings.group not in imported.groups:  # an export of one group has lost its name
        group = settings.group
        settings = replace(settings, group=None)
    named = paths_named_in(settings.group or "", imported.arrays)
    wanted = [path for path, array in imported.arrays.items() if _is_wanted(path, array, settings, named)]
    imported = imported.only(wanted)
    files = list(_Splitter(imported, settings.dims, reader).files())
    scans = []
    for slab, part in files:
        source = _inline_source(imported, part) if slab.place is None else imported.sources[slab.place]
        arrays = {path: as_scanned(_without_foreign_keys(array)) for path, array in part.arrays.items()}
        source = replace(source, stamp=seen_stamp(source), digest=fingerprint(part))
        scan = LabelledScan(arrays, imported.groups, source=source, group=group)
        labels = {}
        for dim, rule in zip(settings.dims, settings.rules, strict=True) if len(files) > 1 else ():
            has_labels = any(split_path(path)[1] == dim for path in arrays)
            if (rule == "index" or not (rule or has_labels)) and _is_scattered(slab, dim):
                raise _refusal(
                    imported, f'{source.url} is interleaved with other files, which label="index" cannot keep'
                )
            if rule and has_labels and _was_lost(rule, slab, part):
                labels[dim] = find_labels(scan, dim, Settings((dim,), (LabelRule(f"var:{dim}"),)), reader)
        scans.append(replace(scan, labels=labels))
    return scans


def by_file(imported: Imported, array: VirtualArray, reader: Reader) -> VirtualArray:
    """One of its arrays with a piece for each file, where each file supplies one box of it. Otherwise, as it is."""
    if all(len(places_of(part.stored.table)) < 2 for part in imported.parts(array.name)):
        return array
    try:
        splitter = _Splitter(imported, varying_dims(imported), reader, complete=False)
        shares = [(splitter.slabs[number], stored) for number, stored in splitter.share_out(array.name).items()]
    except CombineError:
        return array
    is_covered = sum(math.prod(stored.shape) for _, stored in shares) == math.prod(array.shape)
    if not is_covered or any(_is_scattered(slab, dim) for slab, _ in shares for dim in array.dims):
        return array
    pieces = []
    for slab, stored in shares:
        origin = tuple(int(slab.positions.get(dim, [0])[0]) for dim in array.dims)
        pieces.append(Piece.whole(NO_SOURCE if slab.place is None else imported.sources[slab.place], stored, origin))
    return replace(array, pieces=Pieces.of(pieces))


class _Splitter:
    """Without `complete`, what belongs to no slab's file is left out, where it would be read or refused."""

    def __init__(self, imported: Imported, dims: Sequence[str], reader: Reader, *, complete: bool = True) -> None:
        self._imported = imported
        self._dims = dims
        self._reader = reader
        self._complete = complete
        self._lengths = _lengths(imported, dims)
        self.slabs = find_slabs(imported, self._lengths)
        self._numbers = {slab.place: number for number, slab in enumerate(self.slabs) if slab.place is not None}

    def files(self) -> Iterator[tuple[Slab, Scan]]:
        arrays: list[dict[str, StoredArray]] = [{} for _ in self.slabs]
        for path in self._imported.arrays:
            for number, stored in self.share_out(path).items():
                arrays[number][path] = stored
        for slab, own in zip(self.slabs, arrays, strict=True):
            if not (slab.place is None and self._is_hole(slab, own)):
                yield slab, Scan(own, self._imported.groups)

    def _is_hole(self, slab: Slab, arrays: Mapping[str, StoredArray]) -> bool:
        """Whether a slab is a combination of labels that no file had. It stays free for the file to come."""
        if any(set(self._lengths) <= set(array.dims) and _holds_something(array) for array in arrays.values()):
            return False
        return len(self._lengths) > 1 and all(
            np.isin(positions, self._owned[dim]).all() for dim, positions in slab.positions.items()
        )

    @cached_property
    def _owned(self) -> dict[str, np.ndarray]:
        slabs = [self.slabs[number] for number in self._numbers.values()]
        return {dim: np.unique([at for slab in slabs for at in slab.positions[dim].tolist()]) for dim in self._lengths}

    def share_out(self, path: str) -> dict[int, StoredArray]:
        """The part of an array that each slab gets."""
        places = self._imported.places(path)
        if places <= self._numbers.keys():
            try:
                return self._slices(self._imported, path, [self._numbers[place] for place in sorted(places)])
            except ValueError as error:
                if places:
                    raise self._unsplittable(path, str(error)) from None
        if not self._complete:
            return {}
        # Its chunks are the references' own, but straddle files; or they lie in a file that has no slab.
        array = self._imported.arrays[path]
        if array.nbytes > MAX_INLINE_BYTES:
            raise self._unsplittable(path, f"must be inlined, and its {array.nbytes} bytes are past the limit")
        inlined = self._imported.with_arrays({path: array.inlining(self._reader.read(self._imported.array(path)))})
        return self._slices(inlined, path, [])

    def _slices(self, imported: Imported, path: str, owners: list[int]) -> dict[int, StoredArray]:
        """First to the files that have its chunks, then to any whose slab is still free. Raises ValueError."""
        array = imported.arrays[path]
        dims = [dim for dim in self._lengths if dim in array.dims]
        values = self._reader.read(imported.array(path)) if array.is_by_value else None
        slicer = Slicer(imported.parts(path), dims, values)
        is_small = len(dims) < len(self._lengths) and len(array.table.inline) <= SMALL_BYTES
        if not owners and (array.role != "data" or is_small):
            return {number: slicer.slice(slab) for number, slab in enumerate(self.slabs)}
        taken = np.zeros([self._lengths[dim] for dim in dims], bool)
        slices = {}
        for number in dict.fromkeys([*owners, *range(len(self.slabs))]):
            box = np.ix_(*(self.slabs[number].positions[dim] for dim in dims))
            if not taken[box].any():
                taken[box] = True
                slices[number] = slicer.slice(self.slabs[number])
            elif len(slices) < len(owners):
                raise ValueError("comes from several files whose labels overlap")
        loses_chunks = sum(len(stored.table) for stored in slices.values()) < slicer.chunks
        if loses_chunks or (array.is_by_value and not taken.all()):
            raise ValueError("has chunks where the files of the other variables overlap")
        return slices

    def _unsplittable(self, path: str, cause: str) -> CombineError:
        dims = list(dict.fromkeys([*self._lengths, *varying_dims(self._imported)]))
        way_out = f"dim={dims}, along which its files follow each other" if set(dims) - set(self._dims) else ""
        return _refusal(self._imported, f"{path!r} {cause}", way_out or leave_out(path), self._dims)


def _without_foreign_keys(array: StoredArray) -> StoredArray:
    """Return a file's share of an array without the keys of its GRIB fields, if only other files have any."""
    return replace(array, keys=()) if array.keys and not len(array.table) else array


def _holds_something(array: StoredArray) -> bool:
    """Tell whether an array has chunks, other than those of a coordinate that is missing throughout."""
    if array.role == "data" or not array.is_by_value or array.layout.dtype.kind not in "iuf":
        return len(array.table) > 0
    values = decode(array.values(), array.layout.encoding)
    return bool((values == values).any())


def _refusal(imported: Imported, cause: str, way_out: str = "another label=", dims: Sequence[str] = ()) -> CombineError:
    along = f" along {list(dims)}" if dims else ""
    return CombineError(
        f"cannot split {imported.origin} into its files{along}: {cause}. Combine the data files, or pass {way_out}."
    )


def _lengths(imported: Imported, dims: Sequence[str]) -> dict[str, int]:
    """Of those dimensions that the references have."""
    lengths: dict[str, int] = {}
    for dim in dims:
        for path, array in imported.arrays.items():
            length = array.shape[array.dims.index(dim)] if dim in array.dims else None
            if length is not None and (not length or lengths.setdefault(dim, length) != length):
                cause = f"{path!r} has length {length} along {dim!r}" + (f", not {lengths[dim]}" if length else "")
                raise _refusal(imported, cause, f"group= or {leave_out(path)}")
    return lengths


def _is_wanted(path: str, array: StoredArray, settings: Settings, named: set[str]) -> bool:
    """Whether an array is in the group, or above it, where labels may be, or is `named` by it; and is not dropped.

    A dropped coordinate still says which way round a file lies.
    """
    parent, group = (f"{name}/".lstrip("/") for name in (split_path(path)[0], settings.group or ""))
    dropped = any(is_named(name, settings.drop_variables) for name in (path, path.removeprefix(group)))
    orients = is_index(path, array) and array.is_by_value and array.dims[0] not in settings.dims
    return (parent.startswith(group) or group.startswith(parent) or path in named) and (orients or not dropped)


def _is_scattered(slab: Slab, dim: str) -> bool:
    return dim in slab.positions and bool((np.diff(slab.positions[dim]) > 1).any())


def _was_lost(rule: LabelRule, slab: Slab, part: Scan) -> bool:
    """Whether combining has lost what a label comes from, so that the coordinate made from it must do."""
    if rule.kind == "var":
        return not any(is_named(path, (rule.argument,)) and array.dims for path, array in part.arrays.items())
    return rule.kind == "attr" or (rule.kind != "index" and slab.place is None)


def _inline_source(imported: Imported, part: Scan) -> Source:
    """For values that no file is known for. A data URL always exists, and never changes."""
    text = f"{part.digest()}/" + re.sub(r"[^\w.-]", "_", urls.file_name(imported.origin), flags=re.ASCII)
    return Source(f"{INLINE_URL}{text}", Stamp(len(text), ""), IMPORTED)
