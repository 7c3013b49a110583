"""What an append accepted, but a person should know."""

from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from itertools import islice
from typing import Any

import numpy as np

from virtualref.errors import count, listed, redact
from virtualref.formats.prepared import GUARDED_ATTRS
from virtualref.model.bands import NAME, format_differing_names, is_image
from virtualref.model.dimensions import is_index
from virtualref.model.quantity import QUANTITY_ATTRS, attr_means_the_same
from virtualref.model.semantic_attrs import differing_attrs, format_attr, is_same
from virtualref.model.stored import Attrs, is_named, join_path, split_path
from virtualref.model.units import is_same_unit
from virtualref.table.align import Align
from virtualref.table.attributes import name_patterns
from virtualref.table.cells import is_live
from virtualref.table.file_table import FileTable
from virtualref.table.labels import show
from virtualref.table.lining_up import checked_axes
from virtualref.table.pixels import PIXEL_SIZE
from virtualref.table.placement import Placement
from virtualref.table.records import FileRecord
from virtualref.table.settings import Settings
from virtualref.table.tiles import MOST_DRIFT, common_step, read_tiles
from virtualref.update.rejections import spelled
from virtualref.update.result import AppendResult

_MOST_LINES = 8  # of each kind
_LOOKED_BACK = 256  # how many of the last files a coordinate is compared with, so that an append stays quick


def find_notices(
    after: FileTable, remarks: Mapping[str, Sequence[str]], records: Sequence[FileRecord], result: AppendResult
) -> list[str]:
    """The `records`, and by URL the `remarks` of their scans, are those of one append, which has made `after`."""
    taken = {*result.added, *result.replaced}
    empty = [record.url for record in records if record.schema.is_empty and record.url not in result.unchanged]
    records = [record for record in records if record.url in taken]
    remarked = defaultdict(list)
    for url in filter(taken.__contains__, remarks):
        for remark in remarks[url]:
            remarked[remark].append(url)
    kinds = [[f"{_files(empty)}: no records, so skipped until changed"] if empty else []]
    if records:
        files = np.array(sorted(after.find(record.url for record in records).values()), np.int64)
        kinds += [list(_variables(after, files)), list(_attributes(after, records)), list(_repeats(after, files))]
        kinds.append(list(_mixed_names(after, records)))
        kinds.append(list(_uneven_pixels(after)))
        kinds.append(list(_left_out(after, records)))
        kinds.append([f"{remark}, in {_files(urls)}" for remark, urls in remarked.items()])
    for lines in (lines for lines in kinds if len(lines) > _MOST_LINES):
        lines[_MOST_LINES:] = [f"and {len(lines) - _MOST_LINES} more like that"]
    return [redact(line) for lines in kinds for line in lines]


def _files(urls: Sequence[str]) -> str:
    return urls[0] + f" and {count(len(urls) - 1, 'other file')}" * (len(urls) > 1)


def _left_out(table: FileTable, records: Sequence[FileRecord]) -> Iterator[str]:
    """Name the datasets that new files have but that cannot be represented."""
    urls: dict[tuple[str, str], list[str]] = defaultdict(list)
    for record in records:
        for path, reason in record.schema.skipped.items():
            if not is_named(path, table.settings.drop_variables):
                urls[path, reason].append(record.url)
    for (path, reason), affected in urls.items():
        yield f"{path!r} of {_files(affected)} is left out, since {reason}"


def _variables(table: FileTable, files: np.ndarray) -> Iterator[str]:
    """Each label of the new files is held against the one before it."""
    align = Align(table.settings, table.template)
    paths = {
        number: frozenset(path for path in align.along(schema) if schema.variables[path].role != "inherited")
        for number, schema in table.active_schemas.items()
    }
    if len(set(paths.values())) < 2:
        return
    placement = Placement.of(table)
    dim = table.settings.dims[0]
    file = placement.boxes.file
    interval = placement.interval[:, 0]
    is_new = np.isin(file, files)
    at_new = dict(zip(interval[is_new].tolist(), file[is_new].tolist(), strict=True))
    near = np.isin(interval, [at + step for at in at_new for step in (-2, -1, 0, 1)])
    kinds: dict[int, set[frozenset[str]]] = defaultdict(set)
    for at, number in set(zip(interval[near].tolist(), table.schemas[file[near]].tolist(), strict=True)):
        kinds[at].add(paths[number])
    found: dict[tuple[str, frozenset[str]], list[tuple[int, frozenset[str]]]] = defaultdict(list)
    for at in sorted(at_new):
        other = at - 1 if at else 1 if 1 not in at_new else -1
        earlier, then, now = (frozenset().union(*kinds[one]) for one in (at - 2, other, at))
        # Where a release comes as several files, the others may be yet to come. They are missed one label later.
        gone = frozenset() if kinds[at] <= kinds[other] else then - now
        gone |= earlier - then - now if kinds[at - 1] <= kinds[at - 2] else set()
        for verb, names in (("appeared", now - then), ("vanished", gone)) if then else ():
            if names:
                found[verb, names].append((at, gone if verb == "appeared" else frozenset()))
    axis = placement.axes[0]
    for (verb, names), ((at, gone), *others) in found.items():
        position = placement.edges[0][at]
        label = show(axis.keys[position] if axis.type else position, axis.type)
        line = f"{listed(sorted(names))} {verb} at {dim}={label}, with {table.url(at_new[at])}"
        line += f", and at {count(len(others), 'other label')}" * bool(others)
        earlier_files = file[interval < at]
        if len(names) == len(gone) == 1 and not others and _may_be_renamed(table, min(gone), min(names), earlier_files):
            rename = {"rename": {min(names): split_path(min(gone))[1]}}
            line += f". If it is {min(gone)!r} under a new name, pass {spelled(rename)}"
        yield line


def _may_be_renamed(table: FileTable, old: str, new: str, earlier_files: np.ndarray) -> bool:
    earlier = [table.schema(number) for number in np.unique(table.schemas[earlier_files]).tolist()]
    units = [str(table.template.variables[path].attrs.get("units")) for path in (old, new)]
    is_new = not any(new in schema.variables for schema in earlier)
    return is_new and split_path(old)[0] == split_path(new)[0] and is_same_unit(*units)


def _attributes(table: FileTable, records: Sequence[FileRecord]) -> Iterator[str]:
    """One line for the variables and groups that differ in the same attributes."""
    shown = table.template
    settings = table.settings
    used = {path.lstrip("/") for path in settings.preparation.attribute_paths()}
    urls: dict[str, list[str]] = defaultdict(list)
    examples: dict[str, dict[str, tuple[Any, Any]]] = defaultdict(dict)
    varying: set[tuple[str, str]] = set()  # the paths and names at which those files differ among themselves too
    for record in records:
        own = record.template
        pairs = [(path, one.attrs, shown.variables[path].attrs) for path, one in own.variables.items()]
        pairs += [(path, attrs, shown.groups[path]) for path, attrs in own.groups.items() if path]
        pairs += [(dim, attrs, shown.labels[dim]) for dim, attrs in own.labels.items()]
        for path, attrs, first in (pair for pair in pairs if pair[1] is not pair[2]):
            names = [name for name in differing_attrs(attrs, first) if not _is_kept(path, name, used, settings)]
            if names := [name for name in names if not _is_compared(name, attrs, first)]:
                urls[path].append(record.url)
                examples[path] = {name: (attrs.get(name), first.get(name)) for name in names} | examples[path]
                varying.update((path, name) for name in names if not is_same(attrs.get(name), examples[path][name][0]))
    alike: dict[frozenset[str], list[str]] = defaultdict(list)
    for path, names_seen in examples.items():
        alike[frozenset(names_seen)].append(path)
    for paths in alike.values():
        (name, (value, first)), *others = sorted(examples[paths[0]].items())
        holders = urls[paths[0]]
        where = _files(holders)
        if (paths[0], name) in varying:
            where = f"{holders[0]} and varies in {count(len(holders) - 1, 'other file')}"
        line = f"{listed(paths, 3)}: the attribute {name!r} is {format_attr(value)} in {where}"
        also = f". Others that differ: {listed(name for name, _ in others)}" * bool(others)
        yield f"{line}, but {'none' if first is None else format_attr(first)} is shown{also}"


def _is_compared(name: str, attrs: Attrs, first: Attrs) -> bool:
    """Say whether a difference in an attribute has been found harmless, or the attribute is not shown for it."""
    if name == PIXEL_SIZE or (name == NAME and is_image(attrs)):
        return True
    if name not in attrs or name not in first:
        return name in QUANTITY_ATTRS or (name == "units" and name in attrs)  # any file's units are shown
    if name == "cell_methods" and "(" in f"{attrs[name]}{first[name]}":  # the comment that is shown is one file's
        return False
    return name in GUARDED_ATTRS and attr_means_the_same(name, str(attrs[name]), str(first[name]))


def _is_kept(path: str, name: str, used: set[str], settings: Settings) -> bool:
    """Whether a setting makes use of each file's own value, or the variable is not shown."""
    return join_path(settings.group or "", f"{path}/{name}") in used or is_named(path, settings.drop_variables)


def _mixed_names(table: FileTable, records: Sequence[FileRecord]) -> Iterator[str]:
    """Tell of new TIFFs whose band has another name than the first file's, in more than a date."""
    for path, pinned in table.template.variables.items():
        if not is_image(pinned.attrs) or is_named(path, table.settings.drop_variables):
            continue
        firsts = sorted(table.first_files(table.active).items(), key=lambda item: item[1])
        schemas = (table.schema(number) for number, _ in firsts)
        types = (schema.variables[path].type for schema in schemas if path in schema.variables)
        patterns = name_patterns(pinned.attrs, types)
        known = [pattern for pattern in patterns if pattern is not None]
        if len(known) < 2:
            continue
        holders = [record for record in records if path in record.schema.variables]
        if others := [record.url for record in holders if record.schema.variables[path].type.name != known[0]]:
            yield (
                f"the name of {path!r} {format_differing_names(known)}. "
                f"It has another than the first in {_files(others)}. "
                "If they hold another quantity, drop them, and otherwise give all one long_name with set_attrs"
            )


def _uneven_pixels(table: FileTable) -> Iterator[str]:
    """Tell of a gap in a mosaic's coordinates, as tools that work out a transform take their spacing for even."""
    mosaic_axes = checked_axes(table)
    axes = Placement.of(table).axes if mosaic_axes else ()
    for at in mosaic_axes:
        step = common_step(set(read_tiles(table, at, table.active).values()))
        if not step:
            continue
        steps = np.diff(axes[at].keys)
        if len(steps) and np.abs(steps / step - 1).max() > 2 * MOST_DRIFT:
            yield (
                f"{table.settings.dims[at]!r} is uneven, with steps from {steps.min():g} to {steps.max():g}: tiles are "
                "absent. Each pixel has its coordinate, but no transform describes the mosaic until you reindex it"
            )


def _repeats(table: FileTable, files: np.ndarray) -> Iterator[str]:
    """Under label="index" the files keep their own coordinate, and nothing makes its values distinct."""
    dims = [dim for dim, rule in zip(table.settings.dims, table.settings.rules, strict=True) if rule == "index"]
    schemas = table.active_schemas.values()
    dropped = table.settings.drop_variables
    paths = {
        path
        for schema in schemas
        for path, one in schema.variables.items()
        if is_index(path, one) and one.dims[0] in dims
    }
    paths = {path for path in paths if not is_named(path, dropped)}
    looked_at = np.union1d(files, table.active[-_LOOKED_BACK:])
    records = table.records(looked_at, tables=False) if paths else []
    new = set(files.tolist())
    for path in sorted(paths):
        yield from islice(_repeats_of(path, records, new), 1)


def _repeats_of(path: str, records: Sequence[FileRecord], new: set[int]) -> Iterator[str]:
    seen: dict[Any, FileRecord] = {}
    for record in records:
        values = record.values_of(path)
        cells = record.cells
        if values is None:
            continue
        axis = next(axis for axis, size in enumerate(record.lengths) if size == len(values))
        live = np.moveaxis(is_live(cells.priority), axis, 0).reshape(len(cells.edges[axis]) - 1, -1).any(axis=1)
        for value in values[np.repeat(live, np.diff(cells.edges[axis]))]:
            if (other := seen.get(value)) and {record.id, other.id} & new:
                also = f" and in {other.url}" if other is not record else ""
                yield f"the coordinate {path!r} has repeated values: {value} is in {record.url}{also}"
            seen[value] = record
