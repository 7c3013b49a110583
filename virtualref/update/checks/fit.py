"""Running the checks on some records of a table. Each step gives its refusals by URL."""

from bisect import bisect_left
from collections.abc import Iterator, Sequence
from functools import partial
from operator import attrgetter
from typing import Any

from virtualref.errors import CombineError, listed
from virtualref.model.conventions import is_level_or_member
from virtualref.model.dimensions import is_index
from virtualref.model.semantic_attrs import ROUNDING
from virtualref.model.stored import split_path
from virtualref.read.reader import Reader
from virtualref.table.align import Align
from virtualref.table.file_table import FileTable
from virtualref.table.first_file import FirstFileMetadata
from virtualref.table.placement import Placement
from virtualref.table.records import FileRecord, State
from virtualref.table.schema import Schema
from virtualref.update.checks.losses import PromotionLoss, find_losses
from virtualref.update.checks.mosaics import stray_tiles, would_line_up
from virtualref.update.checks.structure import Structure, Url, check_label_types
from virtualref.update.checks.values import SharedValues
from virtualref.update.rejections import NEW_CATALOG, Difference, Mismatch, leave_out, separately, spelled

Refusals = dict[str, CombineError]  # by URL


def _other_schemas(table: FileTable, records: Sequence[FileRecord]) -> Iterator[tuple[Schema, Url]]:
    """Those of the active files that are not among the `records`, each with the URL of one such file."""
    others = table.active_but([record.id for record in records])
    return ((table.schema(number), partial(table.url, file)) for number, file in table.first_files(others).items())


def find_incompatible_labels(table: FileTable, records: Sequence[FileRecord]) -> Refusals:
    """Refuse the files whose labels cannot place them among the others."""
    if unplaced := _unplaced_tiles(table, records):
        return unplaced
    # one file for each combination of label types
    seen = dict[object, tuple[Schema, Url]]()
    refused = {}
    for schema, url in _other_schemas(table, records):
        seen.setdefault(schema.label_types, (schema, url))
    for record in records:
        if record.state == State.ACTIVE and record.schema.label_types not in seen:
            try:
                for other in seen.values():
                    check_label_types(table.settings, record.schema, record.url, *other)
                seen[record.schema.label_types] = record.schema, partial(str, record.url)
            except CombineError as error:
                refused[record.url] = error
    return refused


def _unplaced_tiles(table: FileTable, records: Sequence[FileRecord]) -> Refusals:
    """Refuse the tiles that have no labels along a side of the map. In the order given, they would form a diagonal."""
    settings = table.settings
    refused = Refusals()
    if len(settings.dims) == 1:
        return refused
    for record in records:
        labelling = zip(settings.dims, settings.rules, record.schema.label_types, strict=True)
        bare = [dim for dim, rule, label_type in labelling if not rule and label_type is None]
        if not bare or record.state != State.ACTIVE:
            continue
        if sides := [dim for dim in bare if dim in record.template.pixel_dims]:
            refused[record.url] = CombineError(
                f"cannot place {record.url} in a mosaic: it has no coordinate along {listed(sides)}. Give it one, and "
                "append it again: a TIFF needs a transform that is not rotated, in itself or in a world file. Or "
                f"combine the files along other dimensions. {NEW_CATALOG}"
            )
    return refused


def place_records(table: FileTable, records: Sequence[FileRecord]) -> tuple[FileTable, Placement] | Refusals:
    """Place the records as if there were no conflict.

    Tiles that do not line up are refused, and files in another projection. So is the first file that leaves the labels
    without an order.
    """
    # The template says which labels are one, and a table that has no file yet has none.
    firsts = {record.schema: record for record in reversed(records) if record.state == State.ACTIVE}
    template = extend_template(table, sorted(firsts.values(), key=attrgetter("id")))
    with_all = table.extended(records, template)
    if strays := {difference.url: difference for difference in stray_tiles(table, with_all, records)}:
        # Another projection, say, is the cause of other pixels.
        unlike = find_misfits(with_all, [record for record in records if record.url in strays], None)
        return {url: unlike.get(url) or Mismatch.of(difference) for url, difference in strays.items()}
    if elsewhere := _in_other_projections(with_all, records):
        return elsewhere

    def attempt(count: int) -> tuple[FileTable, Placement] | ValueError:
        trial = with_all if count == len(records) else table.extended(records[:count], template)
        try:
            return trial, Placement.of(trial)
        except ValueError as error:
            return error

    if not isinstance(placed := attempt(len(records)), ValueError):
        return placed
    url = records[bisect_left(range(1, len(records)), True, key=lambda n: isinstance(attempt(n), ValueError))].url
    way_out = "Correct the file, or combine it separately."
    return {url: CombineError(f"cannot place {url} among the other files' labels: {placed}. {way_out}")}


def _in_other_projections(table: FileTable, records: Sequence[FileRecord]) -> Refusals:
    """Refuse the files whose coordinates mean other places, before they can be taken for corrections."""
    mappings = {
        (path, variable.type.meaning)
        for schema in table.active_schemas.values()
        for path, variable in schema.variables.items()
        if variable.role == "mapping"
    }
    if len(mappings) < 2:
        return {}
    unlike = find_misfits(table, [record for record in records if record.state == State.ACTIVE], None)
    paths = {path for path, _ in mappings}
    return {
        url: error
        for url, error in unlike.items()
        if any(difference.name in paths for difference in getattr(error, "differences", ()))
    }


def extend_template(table: FileTable, records: Sequence[FileRecord]) -> FirstFileMetadata:
    template = table.template
    seen = set()
    for record in records:
        if (schema := record.schema) not in seen:
            seen.add(schema)
            # If it is unknown which way the earlier files' dropped coordinates run, no later file is flipped by them.
            dropped = sorted(schema.directions.keys() - schema.variables.keys())
            if dropped and not all(old.knows_dropped for old in table.active_schemas.values()):
                template = template.extended(FirstFileMetadata(directions=dict.fromkeys(dropped, 0)))
            template = template.extended(record.template)
        template = template.agreeing_with(record.template)
    return template


def find_misfits(
    table: FileTable, records: Sequence[FileRecord], shared: SharedValues | None, *, others: bool = True
) -> Refusals:
    """Check active files in turn, against the `others` and each other. Without `shared`, no values are compared."""
    structure = Structure(Align(table.settings, table.template))
    refused = Refusals()
    for schema, url in _other_schemas(table, records) if others else ():
        structure.add(schema, url)
    for record in sorted(records, key=attrgetter("id")):  # a tolerance counts from the first file
        found: list[Difference] = []
        try:
            found, passed_over = structure.differences(record.schema, record.url)
            found += shared.differences(record, passed_over) if shared else []
        except CombineError as error:
            refused[record.url] = error
        if found:
            refused[record.url] = Mismatch.of(*(_with_dim(one, record.schema, table) for one in found))
        if record.url not in refused:
            structure.add(record.schema, partial(str, record.url))
            if shared:
                shared.accept(record.id)
    return refused


def _with_dim(difference: Difference, schema: Schema, table: FileTable) -> Difference:
    """With the advice to combine along a coordinate of levels, members or pixels, where that is what differs."""
    path = difference.name
    dims = table.settings.dims
    variable = schema.variables.get(path)
    fixes = {*difference.fix, *difference.last_resort}
    if not (variable and is_index(path, variable) and fixes & {"ragged", "expand"}):
        return difference
    pinned = table.template.variables
    pixels = [name for name in schema.variables if ROUNDING in pinned[name].attrs]
    if table.template.pixel_dims and difference.is_grid:  # the other side of a mosaic, which may be stored
        pixels = [path]
    more = pixels if path in pixels else [path] * is_level_or_member(pinned[path].attrs)
    if not more or "index" in table.settings.rules:
        return difference
    if path in pixels and not would_line_up(table, (difference.url, difference.other), pixels):
        return difference
    settings: dict[str, Any] = {"dim": [*dims, *(split_path(name)[1] for name in more)]}
    rules = {dim: str(rule) for dim, rule in zip(dims, table.settings.rules, strict=True) if rule}
    along = spelled(settings | ({"label": rules} if rules and "function" not in rules.values() else {}))
    return difference._replace(
        better=f"To place each value by its label, start a new catalog with {along}. Otherwise: "
    )


def find_lossy_files(before: FileTable, after: FileTable, records: Sequence[FileRecord], reader: Reader) -> Refusals:
    urls = {record.id: record.url for record in records}
    refused = {}
    for loss in find_losses(before, after, urls, reader):
        culprit = next(file for file in (loss.file, *loss.others, records[0].id) if file in urls)
        other = culprit if culprit != loss.file else next(iter(loss.others), None)
        reason = "it has gaps" if other is None else f"{after.url(other)} differs or lacks it"
        refused[urls[culprit]] = loss_error(loss, reason)
    return refused


def loss_error(loss: PromotionLoss, reason: str) -> CombineError:
    return CombineError(
        f"cannot combine {loss.path!r}: {reason}, so it would become {loss.dtype}, but in {loss.url} {loss.cause}. "
        + separately(leave_out(loss.path))
    )
