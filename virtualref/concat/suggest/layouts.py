"""Choosing the dimensions and labels under which no two files have one variable at one place."""

import itertools
from collections import Counter
from collections.abc import Iterator, Sequence
from functools import reduce
from typing import Any, NamedTuple

import numpy as np

from virtualref.concat.conventions import is_lead_name
from virtualref.concat.suggest.candidates import Candidate, Candidates
from virtualref.formats.preparation import VALID_TIME
from virtualref.model.stored import Scan

Pairs = set[tuple[int, int]]  # of files, by number
_MOST_DIMS = 5
_DAY = 86_400 * 10**9  # in the ticks of labels


class Layout(NamedTuple):
    dims: list[Candidate]
    rename: dict[str, str] = {}  # noqa: RUF012
    is_final: bool = False  # whether it leaves files in conflict, and no other layout may stand in for it
    expand: Sequence[str] = ()

    def settings(self) -> dict[str, Any]:
        dims, rules = [one.dim for one in self.dims], {one.dim: one.rule for one in self.dims if one.rule}
        found = {"dim": dims, "label": rules} if len(dims) > 1 else {"dim": dims[0], "label": rules.get(dims[0])}
        return {
            name: value
            for name, value in {**found, "rename": self.rename, "expand": list(self.expand)}.items()
            if value
        }


def layouts(scans: Sequence[Scan], found: Candidates, needed: Sequence[Candidate] = ()) -> Iterator[Layout]:
    """The likeliest first. `needed` are dimensions that each must have."""
    for layout in _layouts(scans, found, needed):
        kept = [one for one in layout.dims if not _names_the_tile(one, found.map_axes)]
        axes = [one for one in found.map_axes if one.dim not in [other.dim for other in kept]]
        yield layout._replace(dims=[*kept, *axes], is_final=layout.is_final or len(kept) < len(layout.dims))


def _names_the_tile(part: Candidate, map_axes: Sequence[Candidate]) -> bool:
    """Whether a part of the name only says where each file lies. Along it, tiles that overlap would be kept apart."""
    if not map_axes or part.origin != "name" or part.is_dates or not part.labels:
        return False
    places = [tuple(axis.labels[file].keys[0] for axis in map_axes) for file in range(len(part.labels))]
    return len({*zip(places, (labels.keys[0] for labels in part.labels), strict=True)}) == len({*places})


def _layouts(scans: Sequence[Scan], found: Candidates, needed: Sequence[Candidate]) -> Iterator[Layout]:
    unsettled, times = None, [one for one in found.times if not one.is_doubtful]
    if found.map_axes and not _clashes(scans, found.map_axes)[0]:  # four digits in a tile's name may be its place
        times = [one for one in times if one.origin != "name" or str(one.rule).count("%") > 1]
    for time in times:
        hard, soft = _clashes(scans, [time, *needed], found.identities)
        is_own = time.origin in ("dimension", "variable") and (time.varies or not time.is_single)
        chosen = [_separating(pairs, time, found, len(scans)) for pairs in [hard] + [hard | soft] * bool(soft)]
        if is_own and chosen[0] and _may_repeat_records(hard, time, chosen[0]):
            yield Layout([time, *needed])  # which holds if the records that two files share are equal
        for layout in filter(None, chosen):
            if any(one.is_doubtful for one in layout.dims[1:]):  # as an orbit's number is, where the time is a day
                finer = (one for one in times if one.origin == "attribute" and _is_within(one, time))
                days = [*filter(None, [time.labels[0].variable])]
                yield from (Layout([one, *needed], expand=days) for one in finer if not _left(hard, one))
            yield layout._replace(dims=[*layout.dims, *needed])
        if not chosen[0] and is_own:
            yield Layout([time, *needed], is_final=True)  # to be refused, with the choices
        unsettled = unsettled or (None if chosen[0] else Layout([time, *needed], is_final=True))
    if unsettled:
        yield unsettled
    yield from _without_times(scans, found)


def _may_repeat_records(pairs: Pairs, time: Candidate, separating: Layout) -> bool:
    """Tell whether files overlap only in part, as ROMS's do at their ends, and only their names set them apart."""
    by_name = all(candidate.origin == "name" for candidate in separating.dims if candidate.labels is not time.labels)
    lengths = [len(labels.keys) for labels in time.labels]
    in_part = all(shared < min(lengths[a], lengths[b]) for (a, b), shared in _overlaps(pairs, time).items())
    return bool(pairs) and by_name and in_part


def data_of(scan: Scan, dims: Sequence[str] = ()) -> frozenset[str]:
    """The variables that a file is for."""
    own = {dim for array in scan.arrays.values() for dim in array.dims} & {*dims}
    return frozenset(path for path, one in scan.arrays.items() if one.role == "data" and own <= {*one.dims})


def _is_within(fine: Candidate, day: Candidate) -> bool:
    if not (day.is_single and day.is_dates):
        return False
    leads = (own.keys[0] - start.keys[0] for own, start in zip(fine.labels, day.labels, strict=True))
    return all(0 <= lead < _DAY for lead in leads)


def _clashes(
    scans: Sequence[Scan], dims: Sequence[Candidate], identities: Sequence[Candidate] = ()
) -> tuple[Pairs, Pairs]:
    """The files that meet at a label: those that cannot merge, and those that share a variable but may."""
    data, hard, soft = [data_of(scan, [one.dim for one in dims]) for scan in scans], Pairs(), Pairs()
    for a, b in itertools.combinations(range(len(scans)), 2):
        if any(one.labels[a].keys[0] != one.labels[b].keys[0] for one in identities):
            hard.add((a, b))
        elif data[a] & data[b] or data[a] == data[b]:
            (soft if data[a] - data[b] and data[b] - data[a] else hard).add((a, b))
    for one in dims:
        hard, soft = _left(hard, one), _left(soft, one)
    return hard, soft


def _left(pairs: Pairs, candidate: Candidate) -> Pairs:
    return {pair for pair, shared in _overlaps(pairs, candidate).items() if shared}


def _overlaps(pairs: Pairs, candidate: Candidate) -> dict[tuple[int, int], int]:
    """How many labels each pair has in common."""
    keys = [set(found.keys.tolist()) for found in candidate.labels]
    spans = [(min(own), max(own)) for own in keys]
    return {
        (a, b): len(keys[a] & keys[b]) if spans[a][0] <= spans[b][1] and spans[b][0] <= spans[a][1] else 0
        for a, b in pairs
    }


def _separating(pairs: Pairs, time: Candidate | None, found: Candidates, files: int) -> Layout | None:
    """None if nothing tells all those pairs apart."""
    layout, all_clash = Layout([time] if time else []), files > 2 and len({*itertools.chain(*pairs)}) == files
    others, extra = found.others if pairs else [], list[Candidate]()
    members = [one for one in others if not (one.is_doubtful or is_lead_name(one.dim) or one.dim == found.free("step"))]
    within_members = reduce(_left, members, pairs)
    run = next((one for one in found.times if time and _is_run_of(one, time, within_members)), None)
    if time and run:
        layout, pairs = as_forecasts(run, time, found), _left(pairs, run)
    leads = [
        one._replace(dim=found.free("step", "lead"), rule=f"since:{time.dim}", what=f"{VALID_TIME!r} less {time.dim!r}")
        for one in found.times
        if time and time.is_single and time.is_dates and not run and one.dim == VALID_TIME != time.dim
    ]
    own = [one for one in others if one.origin in ("variable", "dimension")]
    remaining = pairs
    for one in (*own, *leads, *(one for one in others if one.origin not in ("variable", "dimension"))):
        is_used = one.dim in [other.dim for other in (*layout.dims, *extra)] and not one.rule
        if not is_used and (all_clash or not one.is_doubtful) and (left := _left(remaining, one)) != remaining:
            extra, remaining = [*_without_needless(extra, one, pairs), one], left
    return (
        _named(layout._replace(dims=[*layout.dims, *extra]), found)
        if not remaining and len(extra) < _MOST_DIMS
        else None
    )


def as_forecasts(run: Candidate, time: Candidate, found: Candidates) -> Layout:
    lead = found.free("step", "lead")
    since = time._replace(dim=lead, rule=f"since:{run.dim}", what=f"the times less {run.dim!r}")
    return Layout([run, since], {time.dim: lead})


def _without_needless(earlier: list[Candidate], new: Candidate, pairs: Pairs) -> list[Candidate]:
    """Of those from one place: a variant's label, say, has its realization in it."""
    return [one for one in earlier if one.origin != new.origin or not _left(pairs, new) <= _left(pairs, one)]


def _named(layout: Layout, found: Candidates) -> Layout:
    dims: list[Candidate] = []
    for one in layout.dims:
        names = ["member", "part", *(f"part_{n}" for n in range(2, 9))]
        free = (name for name in names if name not in {*(other.dim for other in dims), *found.taken})
        dims.append(one if one.dim and one.dim not in [other.dim for other in dims] else one._replace(dim=next(free)))
    return layout._replace(dims=dims)


def _is_run_of(run: Candidate, time: Candidate, pairs: Pairs) -> bool:
    """Whether the files are forecasts from those times: they overlap by much, and have the same lead times."""
    is_possible = run.dim not in (time.dim, VALID_TIME) and time.rule is None and not time.is_reference
    if not (is_possible and run.is_single and run.is_dates and time.is_dates) or _left(pairs, run) == pairs:
        return False
    if run.is_reference:
        return True
    leads = [own.keys - start.keys[0] for own, start in zip(time.labels, run.labels, strict=True)]
    counts = Counter(np.concatenate(leads).tolist())
    is_regular = min(counts) >= 0 and sum(count for count in counts.values() if count > 1) >= counts.total() / 2
    shorter = {pair: min(len(time.labels[file].keys) for file in pair) for pair in pairs}
    is_much = any(
        shared >= max(shorter[pair] / 4, min(shorter[pair], 2)) for pair, shared in _overlaps(pairs, time).items()
    )
    return is_much and (is_regular or (time.is_single and min(counts) >= 0 and len(counts) > 1))


def _without_times(scans: Sequence[Scan], found: Candidates) -> Iterator[Layout]:
    hard, _ = _clashes(scans, [])
    if hard and (layout := _separating(hard, None, found, len(scans))):
        if not any(one.is_doubtful for one in layout.dims):
            yield layout
        elif len(layout.dims) == 1:
            yield Layout([layout.dims[0]._replace(dim=found.free("release"))])
    if found.map_axes:  # tiles that overlap are to be refused, with the choices
        yield Layout(found.map_axes, is_final=True)
    for one in itertools.chain(found.in_names(is_long=True), found.in_names(is_long=False)) if hard else ():
        if not _left(hard, one):
            yield Layout([one._replace(dim=found.free("release"))])
    dims = dict.fromkeys(dim for array in scans[0].arrays.values() for dim in array.dims if found.share(dim) >= 0.5)
    for dim in dims if not hard and len(scans) > 1 else ():  # each has its own variables, and any dimension will do
        yield from (Layout([one]) for one in found.of(dim, None, "dimension", "the files' own"))
    if frozenset.intersection(*map(data_of, scans)):
        yield Layout([Candidate(found.free("release"), "index", "name", "the files' order, as no label was found", [])])
