"""What each field is, and when. A header costs ecCodes milliseconds, so it is asked once for each answer.

ecCodes also says which bytes of a header hold its times and its member. Two headers that are equal in all the other
bytes are of one kind. Those that are equal but for the parameter, the level and the member have one step.
"""

from collections import defaultdict
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple, TypeVar

from virtualref.formats.grib.grids import GribGrid, grid_of
from virtualref.formats.grib.levels import Level, level_of
from virtualref.formats.grib.library import Message, without_values
from virtualref.formats.grib.makers import with_version
from virtualref.formats.grib.messages import GribField
from virtualref.formats.grib.names import FieldKind, kind_of
from virtualref.formats.grib.roles import ByteRole, HeaderPart, split_header
from virtualref.formats.grib.statistics import Statistic, statistic_of
from virtualref.formats.grib.times import steps_by_lengths, steps_of, times_of

T = TypeVar("T")
_LENGTH_KEYS = ("lengthOfTimeRange", "P1", "P2", "numberIncludedInAverage", "numberMissingFromAveragesOrAccumulations")
_ENSEMBLE_STREAMS = ("enda", "ewda", "elda", "enfo", "waef", "eefo", "enfh", "eefh", "mmsf", "msmm")  # ECMWF's
_MOST_ANSWERS = 50_000


class DescribedField(NamedTuple):
    field: GribField
    kind: FieldKind
    grid: GribGrid
    time: int  # in seconds since 1970
    start: int  # of its window, and `step` the end, in seconds from `time`
    step: int
    is_contradictory: bool  # whether the window's stated length is not the time between its stated ends
    number: int | None
    is_member: bool  # ECMWF's edition 1 gives the number 0 to forecasts that are of no ensemble, too
    maker: str


class _Masks(NamedTuple):
    """The bits on which each answer depends, of a header that is taken as one integer."""

    kind: int
    variable: int  # the kind, but for the level of edition 2
    step: int
    member: int
    end_offset: int | None  # of the date at which the window ends


_masks: dict[int, dict[_Masks, None]] = defaultdict(dict)  # by the length of the header
_answers: dict[tuple[Any, ...], Any] = {}


def describe(field: GribField) -> DescribedField:
    bits = int.from_bytes(field.header)
    masks, (kind, grid) = _kind(field, bits)
    steps = _asked(("step", masks, bits & masks.step), field, steps_of)
    number, is_member = _asked(("member", masks, bits & masks.member), field, _member)
    times = times_of(field.header, steps, masks.end_offset)
    maker = with_version(kind.key.maker, kind.versions, field.header) if kind.versions else kind.key.maker
    return DescribedField(field, kind, grid, *times, number, is_member, maker)


def has_other_times_in_format_2(described: DescribedField) -> bool:
    """Tell whether catalog format 2, which went by ecCodes' steps, gave a field another run or another step."""
    field = described.field
    if field.header[7] == 1:
        return False
    bits = int.from_bytes(field.header)
    masks, _ = _kind(field, bits)
    steps = _asked(("steps by lengths", masks, bits & masks.step), field, steps_by_lengths)
    earlier = times_of(field.header, steps, None)
    return (earlier.run, earlier.end) != (described.time, described.step)


def _kind(field: GribField, bits: int) -> tuple[_Masks, tuple[FieldKind, GribGrid]]:
    for masks in list(_masks[len(field.header)]):
        if known := _answers.get(("kind", masks, bits & masks.kind)):
            return masks, known
    if len(_answers) > _MOST_ANSWERS:
        _answers.clear()
    with Message(without_values(field)) as message:
        level = level_of(message)
        masks, answer = _on_another_level(level, field, bits) or _new_kind(message, level, field, bits)
    _answers["kind", masks, bits & masks.kind] = answer
    return masks, answer


def _on_another_level(level: Level, field: GribField, bits: int) -> tuple[_Masks, tuple[FieldKind, GribGrid]] | None:
    """Reuse the answer for another level, since naming a field takes ten times as long as finding its level."""
    if not level.is_one_of_many:
        return None
    for masks in list(_masks[len(field.header)]):
        if known := _answers.get(("variable", masks, bits & masks.variable, level.type)):
            kind, grid = known
            return masks, (kind._replace(positions={**kind.positions, level.type: level.position}), grid)
    return None


def _new_kind(message: Message, level: Level, field: GribField, bits: int) -> tuple[_Masks, tuple[FieldKind, GribGrid]]:
    offsets = message.offsets()
    parts = split_header(field.header, offsets)
    statistic = statistic_of(message)
    # In edition 1, ecCodes works this date out from other keys.
    end_offset = offsets.get("yearOfEndOfOverallTimeInterval") if field.header[7] == 2 else None
    masks = _masks_of(parts, statistic, len(field.header), end_offset)
    answer = kind_of(message, parts, level, statistic), grid_of(field)
    if level.is_one_of_many:
        _answers["variable", masks, bits & masks.variable, level.type] = answer
    _masks[len(field.header)][masks] = None
    return masks, answer


def _asked(key: tuple[Any, ...], field: GribField, ask: Callable[[Message], T]) -> T:
    if (answer := _answers.get(key)) is None:
        with Message(without_values(field)) as message:
            answer = _answers[key] = ask(message)
    return answer


def _masks_of(parts: Sequence[HeaderPart], statistic: Statistic, length: int, end_offset: int | None) -> _Masks:
    bits: dict[ByteRole, int] = defaultdict(int)
    window_length = 0
    for part in parts:
        ones = (1 << 8 * (part.stop - part.start)) - 1
        held = ones << 8 * (length - part.stop)
        bits[part.role] |= held
        if statistic.needs_length and part.key in _LENGTH_KEYS:
            window_length |= held
    steady = (1 << 8 * length) - 1 & ~(bits[ByteRole.INCIDENTAL] | bits[ByteRole.VERSION])
    times = bits[ByteRole.STEP] | bits[ByteRole.WINDOW]
    kind = steady & ~(times | bits[ByteRole.MEMBER]) | window_length
    of_any_variable = steady & ~(bits[ByteRole.PARAMETER] | bits[ByteRole.LEVEL])
    return _Masks(
        kind=kind,
        variable=kind & ~bits[ByteRole.LEVEL],
        step=of_any_variable & ~bits[ByteRole.MEMBER],
        member=of_any_variable & ~times,
        end_offset=end_offset,
    )


def _member(message: Message) -> tuple[int | None, bool]:
    if message.get("edition") == 2:
        number = message.get("perturbationNumber")
        return number, number is not None
    if (number := message.get("number")) is None or message.get("dataType", str) in ("em", "es"):
        return None, False
    is_labelled = message.get("dataType", str) in ("cf", "pf") or message.get("marsStream", str) in _ENSEMBLE_STREAMS
    return number, bool(number or is_labelled or message.get("totalNumber"))
