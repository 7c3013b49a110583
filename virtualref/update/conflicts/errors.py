"""The refusal of a file whose label another one holds. It looks for what would tell the two apart."""

from collections.abc import Container, Iterator, Sequence
from typing import Any

from virtualref.errors import CombineError, listed
from virtualref.formats.preparation import VALID_TIME
from virtualref.model.conventions import is_horizontal, is_lead_name, is_member_name, is_reference_time
from virtualref.model.dimensions import is_index
from virtualref.model.stored import split_path
from virtualref.table.file_table import FileTable
from virtualref.table.first_file import FirstFileMetadata
from virtualref.table.labels import show
from virtualref.table.placement import Placement
from virtualref.table.records import FileRecord
from virtualref.table.schema import VariableSchema
from virtualref.table.settings import Settings
from virtualref.update.rejections import NEW_CATALOG, labelling, leave_out, spelled


class Conflict(CombineError):
    """Two files have one variable at one label."""


def place_of(table: FileTable, placement: Placement, row: int) -> str:
    """The first labels of a block."""
    corner = zip(table.settings.dims, placement.axes, placement.edges, placement.interval[row], strict=True)
    return ", ".join(f"{dim}={show(axis.keys[edges[at]], axis.type)}" for dim, axis, edges, at in corner)


def held_by_another(
    table: FileTable,
    placement: Placement,
    rows: tuple[int, int],
    *,
    shared: Sequence[str],
    difference: str,
    are_complementary: bool,
    is_tie: bool,
    template: FirstFileMetadata,
) -> CombineError:
    """Make the refusal of a file whose values differ from those that another holds at the same label.

    Parameters
    ----------
    rows
        The blocks of the new file and of the one that holds the label.
    shared, difference
        The data variables that both have, and how the two differ.
    are_complementary
        Whether each also has a variable of its own.
    is_tie
        Whether on_conflict="replace" was given, and nothing shows which file is the later.
    template
        That of the new file.
    """
    new, old = table.records(placement.boxes.file[list(rows)], tables=False)
    settings = table.settings
    keeping = _telling_apart(settings, new, old, _ancillary(template))
    if keeping:
        way_out = f"To keep both, pass {keeping}. {NEW_CATALOG}"
    elif are_complementary:
        way_out = f"They would merge if that were equal. Combine them separately, or pass {leave_out(*shared)}."
    else:
        way_out = "To keep both, pass a label= that tells them apart"
        if len(settings.dims) == 1:
            way_out += f", or {labelling(settings, settings.dims[0], 'index')} for the order given"
        way_out += f". {NEW_CATALOG}"
    if is_tie:
        choice = (
            'on_conflict="replace" cannot tell which is the later, as their modification times do not differ, so '
            "neither is taken. Say which with prefer= (--prefer), or name the two files in their order."
        )
    else:
        choice = (
            'If one is a correction, on_conflict="replace" takes the later and on_conflict="skip" keeps the old values '
            "(--on-conflict), or prefer= (--prefer) chooses by their URLs."
        )
    return Conflict(f"{_already_held(table, placement, rows, shared)}, and {difference}. {way_out} {choice}")


def on_another_grid(
    table: FileTable,
    placement: Placement,
    rows: tuple[int, int],
    *,
    shared: Sequence[str],
    difference: str,
    template: FirstFileMetadata,
) -> Conflict:
    """Make the refusal of a file that lies elsewhere than another of the same label. See `held_by_another`."""
    new, old = table.records(placement.boxes.file[list(rows)], tables=False)
    keeping = _telling_apart(table.settings, new, old, _ancillary(template))
    way_out = f"To keep both, pass {keeping}. {NEW_CATALOG}" if keeping else "Give each grid a catalog of its own."
    return Conflict(
        f"{_already_held(table, placement, rows, shared)}, but it lies on another grid, as {difference}. {way_out} "
        "If one of them is wrong, leave it out, or drop it from the catalog."
    )


def _already_held(table: FileTable, placement: Placement, rows: tuple[int, int], shared: Sequence[str]) -> str:
    url, holder = (table.url(int(placement.boxes.file[row])) for row in rows)
    label = place_of(table, placement, rows[0])
    what = f"{listed(shared, 3)} at {label}" if shared else label
    return f"cannot combine {url}: it has {what}, which {holder} already holds"


def _ancillary(template: FirstFileMetadata) -> set[str]:
    """The variables that describe one other, such as the start of its window, and so are no label for the file."""
    lists = (str(one.attrs.get("ancillary_variables", "")) for one in template.variables.values())
    return {name for names in lists for name in names.split()}


def _telling_apart(settings: Settings, new: FileRecord, old: FileRecord, passed_over: Container[str]) -> str:
    """Spell the dimensions or the label that would keep two files apart, or return "" if none is in sight."""
    dim = settings.dims[0]
    apart = {path: variable for path, variable in _apart(new, old) if split_path(path)[1] not in passed_over}
    times = {path: each for path, each in apart.items() if each.type.family == "times" and each.dims in ((), (dim,))}
    rules: dict[str, Any] = {name: str(rule) for name, rule in zip(settings.dims, settings.rules, strict=True) if rule}
    further = [split_path(path)[1] for path, variable in apart.items() if variable.type.family != "times"]
    further += [variable.dims[0] for path, variable in apart.items() if is_index(path, variable)]
    further = [name for name in further if name not in settings.dims]
    if any(is_reference_time(path, {}) for path in times):  # the files meet at a valid time, which includes the lead
        further = [name for name in further if not is_lead_name(name)]
    if further:
        name = min(further, key=lambda name: not is_lead_name(name))
        labels = {"label": rules} if rules and "function" not in rules.values() else {}
        dims = list(dict.fromkeys([*settings.dims, *_with_the_other_side(name, new)]))
        return f"{spelled({'dim': dims, **labels})}, since they differ along {name!r}"
    has_times = all(decoded and decoded.family == "times" for decoded in new.schema.label_types[:1])
    if has_times and not (settings.leads or "step" in settings.dims):
        for path, variable in times.items():
            if path == VALID_TIME and new.lengths[0] == 1:
                lead = {"dim": [*settings.dims, "step"], "label": {**rules, "step": f"since:{dim}"}}
                return f"{spelled(lead)}, since they differ in {path!r}"
            if not variable.dims and not rules.get(dim) and (new.lengths[0] > 1 or is_reference_time(path, {})):
                name = split_path(path)[1]
                step = next(free for free in ("step", "lead", "lead_2") if free not in new.schema.variables)
                dims = [name, step, *settings.dims[1:]]
                runs = {"dim": dims, "label": {**rules, step: f"since:{path}"}, "rename": {dim: step}}
                return f"{spelled(runs)}, which makes lead times from {path!r} of its {dim!r}"
    usable = [path for path, variable in times.items() if variable.dims or new.lengths[0] == 1]
    return f"{labelling(settings, dim, f'var:{usable[0]}')}, in which they differ" if usable else ""


def _with_the_other_side(name: str, record: FileRecord) -> list[str]:
    """Return both sides of a map for one of them, so that the next row of tiles fits too, or else just the name."""
    variables = record.schema.variables
    indexes = {split_path(path)[1] for path, variable in variables.items() if is_index(path, variable)}
    for variable in variables.values():
        sides = [dim for dim in variable.dims if dim in indexes and is_horizontal(dim, {})]
        if len(sides) == 2 and name in sides:
            return sides
    return [name]


def _apart(new: FileRecord, old: FileRecord) -> Iterator[tuple[str, VariableSchema]]:
    """The inline variables that have no value in both files, and so could tell them apart."""
    for path, variable in new.schema.variables.items():
        name = split_path(path)[1]
        family = variable.type.family
        is_label = variable.role == "coordinate" or family == "durations" or is_lead_name(name) or is_member_name(name)
        is_many = family == "times" or is_index(path, variable)
        if variable.role == "bounds" or not (is_label or is_many):
            continue
        ours, theirs = (record.values_of(path) for record in (new, old))
        if ours is None or theirs is None or not (is_many or ours.size == theirs.size == 1):
            continue
        is_grid = is_horizontal(path, {}) and ours.dtype.kind in "iuf" and ours.size and theirs.size
        if is_grid and ours.min() <= theirs.max() and theirs.min() <= ours.max():
            continue  # along it, the cells of the two grids would alternate
        if not set(ours.flat) & set(theirs.flat) and (ours == ours).all():
            yield path, variable
