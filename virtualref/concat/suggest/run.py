"""One search: scan, find what the files need prepared, choose their dimensions, and follow the refusals' advice."""

import math
from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

from virtualref.concat.append.run import Scanner, append
from virtualref.concat.append.sources import Found, resolve
from virtualref.concat.labels import show
from virtualref.concat.placement import Placement
from virtualref.concat.refusals import SUGGEST, Difference, Fix, by_cause, for_all, joined, leave_out, passing, spelled
from virtualref.concat.settings import Settings, parse_names
from virtualref.concat.suggest.candidates import Candidates
from virtualref.concat.suggest.layouts import Layout, data_of, layouts
from virtualref.concat.suggest.odim import is_odim, odim_settings, quantity_path
from virtualref.concat.suggest.renames import renamed_time, renamed_variables
from virtualref.concat.table import FileTable
from virtualref.errors import CombineError, PreparationError, UsageError, VirtualRefError, count, listed
from virtualref.formats.format import Skipped
from virtualref.formats.recheck import reader_for
from virtualref.model.dimensions import is_index, is_phony
from virtualref.model.stored import Scan

_ROUNDS = 8
_REASONS = {
    "ragged": "the files differ in length along {}, and shorter ones are padded",
    "expand": "{} differ from file to file, and each file keeps its own",
    "tolerance": "{} differ by rounding, and the first file's are shown",
    "set_attrs": "the units of {} are spelled in several ways",
    "rename": "the dimensions of {} have several names",
    "dim_names": "only some files name the axes of {}",
    "isel": "in some files {} have a needless dimension of length 1",
}


class Outcome(NamedTuple):
    settings: dict[str, Any]
    reasons: list[str]
    notices: list[str]
    tried: list[str]


class _Repeats(CombineError):
    """The files combine only by repeating a large variable. Another layout may not need that."""


@dataclass(frozen=True)
class Search:
    find: Callable[[Settings], Sequence[Found]]  # the files to try
    new_table: Callable[[Mapping[str, Any]], FileTable]  # an empty one, with these settings
    urls: Sequence[str]  # of all files
    scanner: Scanner

    def run(self, given: Mapping[str, Any]) -> Outcome:
        """Raises CombineError, with the choices, if no settings lose nothing."""
        base = {name: value for name, value in given.items() if name not in ("dim", "label")}
        trees, unreadable = self._scans({**base, "group": ""})
        group, is_radar = self.new_table(base).settings.group or "", all(map(is_odim, trees))
        steps = [step for step in (odim_settings(trees, group) if is_radar else ()) if any(step[0].values())]
        scans, _ = self._scans(_with(base, steps))
        if not given.get("dim") and (renames := list(renamed_time(scans))):
            steps += renames
            scans, _ = self._scans(_with(base, steps))
        _check_supported(scans, base)
        attrs = {tree.source.url: _attributes(tree) for tree in trees}
        scans = [replace(scan, asked=attrs.get(scan.source.url, {})) for scan in _with_records(scans)]
        urls = [url for url in self.urls if url not in unreadable] or [scan.source.url for scan in scans]
        found = Candidates(scans, urls, reader_for(self.scanner.storage))
        path = quantity_path(trees, group) if is_radar else ""
        needed = found.of("quantity", f"attr:{path}", "attribute", "what each file holds") if path else []
        failure: CombineError | None = None
        for layout in _agreeing(layouts(scans, found, needed), given):
            try:
                _check_series(scans, layout)
                outcome = self._attempt(layout, {**given, **_with(base, steps)}, steps, scans, unreadable)
                return outcome._replace(notices=[*_unreadable(unreadable), *outcome.notices])
            except CombineError as error:
                failure = failure or error
                is_sure = layout.dims and layout.dims[0].origin in ("dimension", "variable") and layout.dims[0].is_dates
                if layout.is_final or (
                    is_sure and not isinstance(error, _Repeats) and "already holds" not in str(error)
                ):
                    break
        raise CombineError(
            f"no settings combine these files with nothing lost. {_capital(failure or _no_series(scans))}"
        )

    def _scans(self, settings: Mapping[str, Any]) -> tuple[list[Scan], dict[str, VirtualRefError]]:
        table = self.new_table({**settings, "on_unsupported": "skip"})
        sources, result = resolve(self.find(table.settings), table, self.scanner.storage)
        outcomes = result.rejected | self.scanner.scans(sources, table)
        errors = {url: outcome for url, outcome in outcomes.items() if not isinstance(outcome, Scan)}
        scans = [outcome for outcome in outcomes.values() if isinstance(outcome, Scan)]
        for error in errors.values():
            if isinstance(error, PreparationError) or not scans:
                raise error
        if not scans:
            raise UsageError("there is nothing to look at: the list of sources is empty")
        return scans, errors

    def _attempt(
        self,
        layout: Layout,
        given: Mapping[str, Any],
        steps: Sequence[tuple[Fix, str]],
        scans: Sequence[Scan],
        unreadable: Mapping[str, object],
    ) -> Outcome:
        chosen, first = layout.settings() if layout.dims else {}, next(iter(layout.dims), None)
        places = [(min(found.keys), max(found.keys)) for found in first.labels] if first else []
        steps = [*steps, *(renamed_variables(scans, places) if first and places and first.is_dates else ())]
        settings = _with(
            {**given, **{key: chosen[key] for key in ("dim", "label") if key in chosen}}, [*steps, (chosen, "")]
        )
        causes: dict[str, list[str]] = defaultdict(list)
        for _ in range(_ROUNDS):
            table = self.new_table(settings)
            sources = [item for item in self.find(table.settings) if item[0] not in unreadable]
            table, result = append(table, sources, self.scanner, with_notices=True)
            if not result.rejected:
                reasons = [*_about_dims(layout, table), *(f"{', '.join(fix)}: {reason}" for fix, reason in steps)]
                reasons += [
                    f"{name}: {_REASONS[name].format(listed(dict.fromkeys(names), 4))}"
                    for name, names in causes.items()
                ]
                ordered = {name: settings[name] for name in (*dict(table.settings), *settings) if name in settings}
                return Outcome(ordered, reasons, result.notices, [*result.added, *result.skipped])
            differences = [one for error in result.rejected.values() for one in getattr(error, "differences", ())]
            _check_calendars(layout, scans)
            fixes = [one for one in differences if one.fix and not _is_new_grid(one, scans)]
            _check_repeats(fixes, table.settings, scans)
            stuck = {one.url for one in differences if one not in fixes}
            if stuck or (more := _with(settings, [(one.fix, "") for one in fixes])) == settings:
                break
            for one in fixes:
                for name, value in one.fix.items():
                    causes[name] += value if name == "ragged" else [one.name]
            settings = more
        errors = {url: error for url, error in result.rejected.items() if url in stuck or not stuck}
        urls = by_cause(errors)[0]
        along = spelled({name: settings[name] for name in ("dim", "label") if settings.get(name)})
        raise CombineError(f"Under {along}: {for_all(str(errors[urls[0]]).removesuffix(SUGGEST), urls)}")


def _with(settings: Mapping[str, Any], steps: Sequence[tuple[Fix, str]]) -> dict[str, Any]:
    """What is set already stays."""
    own = {
        name: list(parse_names(value)) if name in ("expand", "ragged") else value for name, value in settings.items()
    }
    more = ({name: value for name, value in fix.items() if name not in ("dim", "label")} for fix, _ in steps)
    return joined([own, *more])


def _attributes(tree: Scan) -> dict[str, Any]:
    return {
        f"{path}/{name}" if path else name: value
        for path, attrs in tree.groups.items()
        for name, value in attrs.items()
    }


def _with_records(scans: Sequence[Scan]) -> Sequence[Scan]:
    """Without those that have no value in any variable with a dimension, unless that is all."""
    filled = [
        scan
        for scan in scans
        if not any(0 in one.shape and "time" in "".join(one.dims).lower() for one in scan.arrays.values())
    ]
    return filled or scans


def _agreeing(found: Iterator[Layout], given: Mapping[str, Any]) -> Iterator[Layout]:
    """Where dimensions or labels are given: those, and then those with rules found for the rest."""
    label, dims = given.get("label"), parse_names(given.get("dim"))
    if not (dims or label):
        yield from found
        return
    yield Layout([])
    rules = label if isinstance(label, Mapping) else {}
    for layout in found if dims and (rules or not label) else ():
        pairs = list(zip(dims, layout.dims, strict=False))
        is_free = [
            one.dim == dim or (one.rule and "since" not in one.rule and one.origin != "auxiliary") for dim, one in pairs
        ]
        if len(dims) == len(layout.dims) and all(is_free) and not layout.rename:
            yield Layout(
                [one._replace(dim=dim, rule=rules.get(dim, one.rule)) for dim, one in pairs], is_final=layout.is_final
            )


def _capital(error: Exception) -> str:
    return str(error)[:1].upper() + str(error)[1:]


def _about_dims(layout: Layout, table: FileTable) -> Iterator[str]:
    whats = {one.dim: one.what for one in layout.dims}
    for dim, axis in zip(table.settings.dims, Placement.of(table).axes, strict=True):
        ends = dict.fromkeys(show(axis.keys[at], axis.type) for at in (0, -1)) if axis.type and len(axis.keys) else {}
        span = f", {' to '.join(ends)}" if ends else ""
        yield f"dim {dim}: its labels are {whats.get(dim, 'as given')} ({count(len(axis.keys), 'label')}{span})"


def _unreadable(errors: Mapping[str, VirtualRefError]) -> list[str]:
    return [
        f"left out, as an append would reject it: {for_all(errors[urls[0]], urls).removesuffix('.')}"
        for urls in by_cause(errors)
    ]


def _check_supported(scans: Sequence[Scan], given: Mapping[str, Any]) -> None:
    for scan in scans if given.get("on_unsupported") != "skip" else ():
        if lost := [path for path, reason in scan.skipped.items() if not isinstance(reason, Skipped)]:
            raise CombineError(
                f"no settings combine these files with nothing lost: {lost[0]!r} of {scan.source.url} cannot be "
                f"represented, since {scan.skipped[lost[0]]}. Pass {leave_out(*lost)}, or "
                f"{spelled({'on_unsupported': 'skip'})} for all such datasets."
            )


def _no_series(scans: Sequence[Scan]) -> CombineError:
    kinds = list({data_of(scan): scan for scan in reversed(scans)}.items())[::-1]
    examples = "; ".join(f"{scan.source.url} has {listed(sorted(data), 3) or 'no data'}" for data, scan in kinds[:3])
    return CombineError(
        f"they are no series, having neither variables nor labels in common: {examples}. Give each kind a glob and a "
        "catalog of its own. If they do belong together, pass dim= and label= (--dim, --label), and rename= (--rename) "
        "for what has two names."
    )


def _check_series(scans: Sequence[Scan], layout: Layout) -> None:
    """Each file must be tied to the others by a variable's name or dimensions, or by a label."""
    labels = layout.dims[0].labels if layout.dims else []
    ties = [
        {*data_of(scan), *(dims for path in data_of(scan) if not any(map(is_phony, dims := scan.arrays[path].dims)))}
        | {("label", key) for found in labels[number : number + 1] for key in found.keys[[0, -1]].tolist()}
        for number, scan in enumerate(scans)
    ]
    reached, ties = ties[0], [own for own in ties[1:] if layout.dims]
    while near := [own for own in ties if own & reached]:
        reached, ties = reached.union(*near), [own for own in ties if not own & reached]
    if ties:
        raise _no_series(scans)


def _check_calendars(layout: Layout, scans: Sequence[Scan]) -> None:
    if not (layout.dims and layout.dims[0].labels and layout.dims[0].is_dates):
        return
    time, by_calendar = layout.dims[0], defaultdict(list)
    for scan, found in zip(scans, time.labels, strict=True):
        assert found.type and found.type.time_units
        by_calendar[found.type.time_units.calendar].append(scan.source.url)
    if len({name.removeprefix("proleptic_").replace("standard", "gregorian") for name in by_calendar}) > 1:
        lines = [
            f"  {name}: {', '.join(urls[:3])}{f' and {len(urls) - 3} more' * (len(urls) > 3)}"
            for name, urls in by_calendar.items()
        ]
        raise CombineError(
            "\n".join([f"their calendars differ, so their dates along {time.dim!r} have no common order:", *lines])
            + "\nMake a catalog for each calendar: run suggest on each set of files. They can be joined in xarray, after "
            "convert_calendar. To set one calendar with set_attrs would shift the other files' dates. The other choice "
            f'loses all dates, and matches the files\' steps by position alone: another dim with label="index", '
            f"{passing('ragged', time.dim)} and {passing('drop_variables', time.labels[0].variable or time.dim)}."
        )


def _is_new_grid(difference: Difference, scans: Sequence[Scan]) -> bool:
    arrays = (scan.arrays[difference.name] for scan in scans if difference.name in scan.arrays)
    return difference.is_grid and any(is_index(difference.name, array) for array in arrays)


def _check_repeats(fixes: Sequence[Difference], settings: Settings, scans: Sequence[Scan]) -> None:
    """`expand` shows a file's variable at each of that file's labels."""
    by_url = {scan.source.url: scan for scan in scans}
    for one in (one for one in fixes if "expand" in one.fix and one.url in by_url):
        arrays = by_url[one.url].arrays
        sizes = {dim: size for array in arrays.values() for dim, size in zip(array.dims, array.shape, strict=True)}
        if (array := arrays.get(one.name)) is None:
            continue
        own = {settings.rename.get(dim, dim): size for dim, size in sizes.items() if dim not in array.dims}
        times, shape = math.prod(own.get(dim, 1) for dim in settings.dims), array.kept_shape
        shape = shape[:-1] if array.layout.dtype == "S1" else shape
        if times >= 3 and math.prod(shape) >= (100 if sum(size > 2 for size in shape) > 1 else 10_000):
            raise _Repeats(
                f"{one.name!r} {one.found} in {one.url} but {one.expected} in {one.other}. If that is a new grid, or "
                f"other files of the same kind, start a second catalog for them. {passing('expand', one.name)} keeps "
                f"each file's own, but repeats its {math.prod(shape)} values {times} times for each file. "
                f"{passing('identical', one.name)} takes the first file's unchecked, and loses the others."
            )
