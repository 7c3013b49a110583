"""What each field is, and when. A header costs ecCodes milliseconds, so it is asked once for each answer.

ecCodes also says which bytes of a header hold its times and its member. Two headers that are equal in all the other
bytes are of one kind. Those that are equal but for the parameter, the level and the member have one step.
"""

import calendar
import datetime as dt
import re
from collections import defaultdict
from collections.abc import Callable, Mapping
from functools import reduce
from typing import Any, NamedTuple, TypeVar

from virtualref.formats.grib.grids import Grid, grid_of
from virtualref.formats.grib.levels import level_of
from virtualref.formats.grib.library import Message, without_values
from virtualref.formats.grib.messages import Field
from virtualref.formats.grib.names import Kind, kind_of

T = TypeVar("T")
Span = tuple[int, int]  # a count, and the code of its unit
# The keys that hold each aspect, with the most bytes that one has.
_ASPECTS = {
    "nothing": (
        r"year|yearOfCentury|centuryOfReferenceTimeOfData|month|day|hour|minute|second|.*OfEndOfOverallTimeInterval"
        r"|.*AfterDataCutoff|numberOfMissingInStatisticalProcess|numberIncludedInAverage|numberMissingFrom.*"
        r"|local(Creation|Validity)Date.*|verifyingMonth|forecastMonth|indexing(Date|Time)|legBase(Date|Time)"
        r"|referenceDate|.*OfModelVersion",
        4,
    ),
    "step": (r"forecastTime|P1|P2", 4),
    "window": (r"lengthOfTimeRange", 4),
    "member": (r"perturbationNumber", 4),
    "parameter": (r"discipline|parameter(Category|Number)|indicatorOfParameter|level|.*Level", 4),
    "level": (r"scale.*FixedSurface", 4),
}
_SECONDS = {0: 60, 1: 3600, 2: 86400, 10: 10800, 11: 21600, 12: 43200, 13: 1, 14: 900, 15: 1800, 254: 1}  # stepUnits
_MONTHS = {3: 1, 4: 12, 5: 120, 6: 360, 7: 1200}
_ENSEMBLE_STREAMS = ("enda", "ewda", "elda", "enfo", "waef", "eefo", "enfh", "eefh", "mmsf", "msmm")  # ECMWF's
_EPOCH, _SECOND = dt.datetime(1970, 1, 1), dt.timedelta(seconds=1)
_MOST_ANSWERS = 50_000


class Described(NamedTuple):
    field: Field
    kind: Kind
    grid: Grid
    time: int  # in seconds since 1970
    start: int  # of its window, and `step` the end, in seconds from `time`
    step: int
    number: int | None
    is_member: bool  # ECMWF's edition 1 gives the number 0 to forecasts that are of no ensemble, too


class _Masks(NamedTuple):
    """Of a header as one integer: the bits on which each answer depends."""

    kind: int
    variable: int  # the kind, but for the level of edition 2
    step: int
    member: int


_masks: dict[int, dict[_Masks, None]] = defaultdict(dict)  # by the length of the header
_answers: dict[tuple[Any, ...], Any] = {}


def describe(field: Field) -> Described:
    bits = int.from_bytes(field.header)
    masks, (kind, grid) = _kind(field, bits)
    start, end = _asked(("step", masks, bits & masks.step), field, _steps)
    number, is_member = _asked(("member", masks, bits & masks.member), field, _member)
    time = _reference_time(field.header)
    first, last = ((reduce(_later, spans, time) - time) // _SECOND for spans in (start, end))
    return Described(field, kind, grid, (time - _EPOCH) // _SECOND, first, last, number, is_member)


def _kind(field: Field, bits: int) -> tuple[_Masks, tuple[Kind, Grid]]:
    for masks in list(_masks[len(field.header)]):
        if known := _answers.get(("kind", masks, bits & masks.kind)):
            return masks, known
    if len(_answers) > _MOST_ANSWERS:
        _answers.clear()
    with Message(without_values(field)) as message:
        masks, found = _on_another_level(message, field, bits) or _new_kind(message, field, bits)
    _answers["kind", masks, bits & masks.kind] = found
    return masks, found


def _on_another_level(message: Message, field: Field, bits: int) -> tuple[_Masks, tuple[Kind, Grid]] | None:
    """Naming a field takes ten times as long as finding its level."""
    level = level_of(message)
    for masks in list(_masks[len(field.header)]) if level.is_one_of_many else ():
        if known := _answers.get(("variable", masks, bits & masks.variable, level.type)):
            kind, grid = known
            return masks, (kind._replace(positions={**kind.positions, level.type: level.position}), grid)
    return None


def _new_kind(message: Message, field: Field, bits: int) -> tuple[_Masks, tuple[Kind, Grid]]:
    offsets, level = message.offsets(), level_of(message)
    masks = _masks_of(message, offsets, len(field.header))
    found = kind_of(message, offsets, field.header), grid_of(field)
    if level.is_one_of_many:
        _answers["variable", masks, bits & masks.variable, level.type] = found
    _masks[len(field.header)][masks] = None
    return masks, found


def _asked(key: tuple[Any, ...], field: Field, ask: Callable[[Message], T]) -> T:
    if (answer := _answers.get(key)) is None:
        with Message(without_values(field)) as message:
            answer = _answers[key] = ask(message)
    return answer


def _masks_of(message: Message, offsets: Mapping[str, int], length: int) -> _Masks:
    spans = [(key, at, end) for (key, at), end in zip(offsets.items(), list(offsets.values())[1:], strict=False)]

    def bits_of(aspect: str) -> int:
        pattern, most = _ASPECTS[aspect]
        held = [(at, end) for key, at, end in spans if re.fullmatch(pattern, key) and end <= min(at + most, length)]
        return sum((1 << 8 * (end - at)) - 1 << 8 * (length - end) for at, end in held)

    nothing, step, window, member, parameter, level = map(bits_of, _ASPECTS)
    statistics = message.array("typeOfStatisticalProcessing", int) if message.get("edition") == 2 else None
    is_named_by_window = statistics is not None and (len(statistics) > 1 or statistics[0] in (2, 3))
    rest = (1 << 8 * length) - 1 & ~nothing
    kind, anything = rest & ~(step | member | (0 if is_named_by_window else window)), rest & ~(parameter | level)
    return _Masks(kind, kind & ~level, anything & ~member, anything & ~(step | window))


def _steps(message: Message) -> tuple[list[Span], list[Span]]:
    """What leads from a field's time to the start of its window, and to the end."""
    if message.get("edition") == 1:
        own = message.get("unitOfTimeRange")
        if own in (0, 13, 14, 254, *_MONTHS):  # or it would count in whole hours, and fail on less
            message.set("stepUnits", 0 if own in (13, 14) else own)
    else:
        lead = message.get("forecastTime"), message.get("indicatorOfUnitOfTimeRange")
        length = message.get("lengthOfTimeRange"), message.get("indicatorOfUnitForTimeRange")
        if lead[0] is None:  # as for a satellite's image
            return [], []
        if lead[1] in _MONTHS or length[1] in _MONTHS:  # ecCodes' steps give each month 30 days
            spans = [span for span in (lead, length) if span[0]]
            return _checked(spans[: bool(lead[0])]), _checked(spans)
    unit = message.get("stepUnits")
    return _checked([(message.get("startStep"), unit)]), _checked([(message.get("endStep"), unit)])


def _checked(spans: list[Span]) -> list[Span]:
    if any(count is None or not (unit in _SECONDS or unit in _MONTHS) for count, unit in spans):
        raise ValueError("ecCodes cannot tell the step of one of its fields. Correct the file, or leave it out")
    return spans


def _member(message: Message) -> tuple[int | None, bool]:
    if message.get("edition") == 2:
        number = message.get("perturbationNumber")
        return number, number is not None
    if (number := message.get("number")) is None or message.get("dataType", str) in ("em", "es"):
        return None, False
    is_labelled = message.get("dataType", str) in ("cf", "pf") or message.get("marsStream", str) in _ENSEMBLE_STREAMS
    return number, bool(number or is_labelled or message.get("totalNumber"))


def _reference_time(header: bytes) -> dt.datetime:
    """To the minute, as ecCodes' dataDate and dataTime have it."""
    if header[7] == 1:
        year, rest = (header[32] - 1) * 100 + header[20], header[21:25]
    else:
        year, rest = int.from_bytes(header[28:30]), header[30:34]
    month, day, hour, minute = rest
    try:
        return dt.datetime(year, month, day, hour, minute)
    except ValueError as error:
        date = f"{year}-{month:02}-{day:02} {hour:02}:{minute:02}"
        raise ValueError(f"one of its fields is of {date}, which is no date. Correct it, as with grib_set") from error


def _later(time: dt.datetime, span: Span) -> dt.datetime:
    count, unit = span
    try:
        if unit in _SECONDS:
            return time + count * _SECONDS[unit] * _SECOND
        year, month = divmod(time.year * 12 + time.month - 1 + count * _MONTHS[unit], 12)
        return time.replace(year, month + 1, min(time.day, calendar.monthrange(year, month + 1)[1]))
    except (OverflowError, ValueError) as error:
        raise ValueError(f"one of its fields has a step of {count}, which leads to no date. Correct it") from error
