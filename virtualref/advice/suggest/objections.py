"""Why no settings are suggested, though some might be accepted. Each error gives the choices."""

import math
from collections import defaultdict
from collections.abc import Mapping, Sequence
from typing import Any

from virtualref.advice.suggest.audit import LEAST_FILL
from virtualref.advice.suggest.candidates import DimensionGuesser
from virtualref.advice.suggest.clashes import data_of
from virtualref.advice.suggest.guess import DimensionGuess
from virtualref.advice.suggest.mosaics import date_tiles
from virtualref.advice.suggest.plan import DimensionPlan
from virtualref.advice.suggest.series import Mixture
from virtualref.errors import CombineError, listed
from virtualref.model.dimensions import is_index, is_phony
from virtualref.model.stored import Scan, StoredArray
from virtualref.model.times import GREGORIAN
from virtualref.table.settings import Settings
from virtualref.update.rejections import Difference, leave_out, passing, spelled

NO_SETTINGS = "no settings combine these files with nothing lost."
_LEAST_WASTE = 100_000  # bytes of repeated text for each file


def check_supported(scans: Sequence[Scan], given: Mapping[str, Any]) -> None:
    if given.get("on_unsupported") == "skip":
        return
    for scan in scans:
        if lost := list(scan.skipped):
            raise CombineError(
                f"{NO_SETTINGS} {lost[0]!r} of {scan.source.url} cannot be "
                f"represented, since {scan.skipped[lost[0]]}. Pass {leave_out(*lost)}, or "
                f"{spelled({'on_unsupported': 'skip'})} for all such datasets."
            )


def no_series(scans: Sequence[Scan]) -> CombineError:
    kinds = list({data_of(scan): scan for scan in reversed(scans)}.items())[::-1]
    examples = "; ".join(f"{scan.source.url} has {listed(sorted(data), 3) or 'no data'}" for data, scan in kinds[:3])
    return CombineError(
        f"they are no series, having neither variables nor labels in common: {examples}. Give each kind a glob and a "
        "catalog of its own. If they do belong together, pass dim= and label= (--dim, --label), and rename= (--rename) "
        "for what has two names."
    )


def check_series(scans: Sequence[Scan], plan: DimensionPlan) -> None:
    """Each file must be tied to the others by a variable's name or dimensions, or by a label."""
    labels = plan.dims[0].labels if plan.dims else []
    ties = [
        {*data_of(scan), *(dims for path in data_of(scan) if not any(map(is_phony, dims := scan.arrays[path].dims)))}
        | {("label", key) for found in labels[number : number + 1] for key in found.keys[[0, -1]].tolist()}
        for number, scan in enumerate(scans)
    ]
    reached = ties[0]
    ties = [own for own in ties[1:] if plan.dims]
    while near := [own for own in ties if own & reached]:
        reached, ties = reached.union(*near), [own for own in ties if not own & reached]
    if ties:
        raise no_series(scans)


def several_series(mixture: Mixture, together: DimensionPlan, apart: DimensionPlan | None) -> CombineError:
    """Refuse files whose names show several series, which have too few times in common to share an axis."""
    lines = [
        f"{mixture.urls[0]} and {mixture.urls[1]} seem to be of different series, as their names differ in more than "
        "a date. Give each band, quantity or other kind of file a glob and a catalog of its own."
    ]
    if apart:
        lines.append(f"To keep them apart in one dataset, which is mostly empty, pass {spelled(apart.settings())}.")
    if not mixture.is_sure:
        lines.append(f"If they are one series after all, pass {spelled(together.settings())}.")
    return CombineError(" ".join(lines))


def check_dated_tiles(plan: DimensionPlan, candidates: DimensionGuesser) -> None:
    """Refuse a time axis for tiles that have few dates in common."""
    tiles = date_tiles(plan.time, candidates) if plan.time else None
    if tiles and tiles.fill < LEAST_FILL:
        raise CombineError(
            f"{candidates.urls[0]} and the other tiles have few dates in common, so a mosaic for each date would be "
            f"{1 - tiles.fill:.0%} empty. Give each tile a glob and a catalog of its own. To have that mosaic all the "
            f"same, which loses nothing, pass {spelled(plan.settings())}."
        )


def check_calendars(time: DimensionGuess, scans: Sequence[Scan]) -> None:
    by_calendar = defaultdict(list)
    for scan, found in zip(scans, time.labels, strict=True):
        if found.type and found.type.time_units:
            calendar = found.type.time_units.calendar
            by_calendar[GREGORIAN[0] if calendar in GREGORIAN else calendar].append(scan.source.url)
    if len(by_calendar) > 1:
        dropped = [time.labels[0].variable] * bool(time.labels[0].variable)
        stacked = {"dim": "member", "label": "index", "ragged": [time.dim], "drop_variables": dropped}
        raise CombineError(
            f"{NO_SETTINGS} Their calendars differ, so their dates along {time.dim!r} have no common order.\n"
            + "".join(f"  {name}: {listed(urls, 3)}\n" for name, urls in by_calendar.items())
            + "Combine each calendar's files separately: run suggest on each set, and join them in xarray after "
            "convert_calendar. One calendar by set_attrs would shift the other files' dates. Or "
            f"lose all dates, and match the files' steps by position even where they begin in other years: pass "
            f"{spelled(stacked)}."
        )


def is_new_grid(difference: Difference, scans: Sequence[Scan]) -> bool:
    arrays = (scan.arrays[difference.name] for scan in scans if difference.name in scan.arrays)
    return difference.is_grid and any(is_index(difference.name, array) for array in arrays)


def check_repeats(fixes: Sequence[Difference], settings: Settings, scans: Sequence[Scan]) -> None:
    """Refuse to `expand` a large variable, which would then be shown at each of its file's many labels."""
    by_url = {scan.source.url: scan for scan in scans}
    for difference in fixes:
        arrays = by_url[difference.url].arrays if difference.url in by_url else {}
        name = difference.name
        if "expand" not in difference.fix or name not in arrays:
            continue
        array = arrays[name]
        sizes = {dim: size for other in arrays.values() for dim, size in zip(other.dims, other.shape, strict=True)}
        lacked = {settings.rename.get(dim, dim): size for dim, size in sizes.items() if dim not in array.dims}
        times = math.prod(lacked.get(dim, 1) for dim in settings.dims)
        amount = _large_amount(array, times, file_nbytes=sum(other.nbytes for other in arrays.values()))
        if times >= 3 and amount:
            raise CombineError(
                f"{name!r} {difference.found} in {difference.url} but {difference.expected} in {difference.other}. "
                "If that is a new grid, or other files of the same kind, start a second catalog for them. "
                f"{passing('expand', name)} keeps each file's own, but repeats its {amount} {times} times for each "
                f"file. {passing('identical', name)} takes the first file's unchecked, and loses the others. "
                f"Or pass {leave_out(name)}."
            )


def _large_amount(array: StoredArray, times: int, file_nbytes: int) -> str:
    """Say how much an array holds if that is too much to repeat so often, and otherwise return ""."""
    shape = array.kept_shape[:-1] if array.layout.dtype == "S1" else array.kept_shape
    is_field = sum(size > 2 for size in shape) > 1
    if math.prod(shape) >= (100 if is_field else 10_000):
        return f"{math.prod(shape)} values"
    if array.layout.dtype.kind in "SU" and array.nbytes * times > max(10 * file_nbytes, _LEAST_WASTE):
        return f"{array.nbytes} bytes"
    return ""
