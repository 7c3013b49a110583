"""One search: scan, find what the files need prepared, choose their dimensions, and follow the refusals' advice."""

from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

from virtualref.concat.append.run import append
from virtualref.concat.append.scanner import Scanner
from virtualref.concat.append.sources import Found, resolve
from virtualref.concat.conflict_advice import Conflict
from virtualref.concat.labels import show
from virtualref.concat.placement import Placement
from virtualref.concat.refusals import SUGGEST, Fix, by_cause, for_all, joined, spelled
from virtualref.concat.settings import Settings, parse_names
from virtualref.concat.suggest.candidates import Candidates
from virtualref.concat.suggest.grib import grib_dims
from virtualref.concat.suggest.layouts import Layout, as_forecasts, layouts
from virtualref.concat.suggest.objections import (
    NO_SETTINGS,
    check_calendars,
    check_repeats,
    check_series,
    check_supported,
    is_new_grid,
    no_series,
)
from virtualref.concat.suggest.odim import is_odim, odim_settings, quantity_path
from virtualref.concat.suggest.renames import renamed_time, renamed_variables
from virtualref.concat.table import FileTable
from virtualref.errors import CombineError, PreparationError, UsageError, VirtualRefError, count, listed
from virtualref.formats.recheck import reader_for
from virtualref.model.stored import Scan

_ROUNDS = 8
_REASONS = {
    "ragged": "the files differ in length along {}, and shorter ones are padded",
    "expand": "the files differ in {}, and each keeps its own",
    "tolerance": "the values of {} differ by rounding. Any static float may now differ that much from the first",
    "rename": "the dimensions of {} have several names",
    "dim_names": "only some files name the axes of {}",
    "isel": "in some files {} have a needless dimension of length 1",
}


class Outcome(NamedTuple):
    settings: dict[str, Any]
    reasons: list[str]
    notices: list[str]
    tried: list[str]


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
        check_supported(scans, base)
        attrs = {tree.source.url: _attributes(tree) for tree in trees}
        scans = [replace(scan, asked=attrs.get(scan.source.url, {})) for scan in _with_records(scans)]
        urls = [url for url in self.urls if url not in unreadable] or [scan.source.url for scan in scans]
        found = Candidates(scans, urls, reader_for(self.scanner.storage))
        path = quantity_path(trees, group) if is_radar else ""
        needed = found.of("quantity", f"attr:{path}", "attribute", "what each file holds") if path else []
        needed += [] if given.get("dim") or given.get("label") else grib_dims(scans, found)
        if found.times and not given.get("label") and given.get("dim") in (None, found.times[0].dim):
            check_calendars(found.times[0], scans)
        failure: CombineError | None = None
        for layout in _agreeing(layouts(scans, found, needed), given):
            try:
                check_series(scans, layout)
                more = [
                    *steps,
                    *_origins(layout, found, {*parse_names(given.get("dim")), *(base.get("promote") or ())}),
                ]
                outcome = self._attempt(layout, {**given, **_with(base, steps)}, more, scans, unreadable)
                return outcome._replace(notices=[*_unreadable(unreadable), *_runs(layout, found), *outcome.notices])
            except CombineError as error:
                failure = failure or error
                is_sure = layout.dims and layout.dims[0].origin in ("dimension", "variable") and layout.dims[0].is_dates
                if layout.is_final or (is_sure and not isinstance(error, Conflict)):
                    break
        cause = str(failure or no_series(scans))
        raise CombineError(f"{NO_SETTINGS} {cause[:1].upper()}{cause[1:]}")

    def _scans(self, settings: Mapping[str, Any]) -> tuple[list[Scan], dict[str, VirtualRefError]]:
        table = self.new_table({**settings, "on_unsupported": "skip"})
        sources, result = resolve(self.find(table.settings), table, self.scanner.storage)
        outcomes = result.rejected | dict(self.scanner.scans(sources, table))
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
            fixes = [one for one in differences if one.fix and not is_new_grid(one, scans)]
            check_repeats(fixes, table.settings, scans)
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
        kind = Conflict if isinstance(errors[urls[0]], Conflict) else CombineError
        raise kind(f"Under {along}: {for_all(str(errors[urls[0]]).removesuffix(SUGGEST), urls)}")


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
    """Without those whose time dimension is empty, unless that is all."""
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


def _origins(layout: Layout, found: Candidates, taken: set[str]) -> Iterator[tuple[Fix, str]]:
    """Files of several members or stations whose times do not meet are one series, which must say whose each is."""
    for one in (one for one in found.identities if one.origin == "attribute" and one.dim not in taken):
        keys = [labels.keys[0] for labels in one.labels]
        others = [other for other in layout.dims if other.labels and not other.is_dates]
        places = [tuple(str(other.labels[file].keys) for other in others) for file in range(len(keys))]
        if layout.dims and len({*zip(places, keys, strict=True)}) > len({*places}):
            yield {"promote": {one.dim: one.dim}}, f"the files differ in {one.dim!r}, and each label shows its own"


def _runs(layout: Layout, found: Candidates) -> Iterator[str]:
    time = layout.dims[0] if len(layout.dims) == 1 else None
    if time and time.is_dates and not (time.rule or time.is_reference):
        for run in [one for one in found.times if one.is_reference and one.is_single and one.origin == "variable"][:1]:
            settings = spelled(as_forecasts(run, time, found).settings())
            yield f"the files are forecasts from {run.dim!r}. If later runs will overlap them, pass {settings}"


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
