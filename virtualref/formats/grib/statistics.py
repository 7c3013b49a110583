"""The statistic over time that a field is, if it is one."""

from typing import NamedTuple

from virtualref.formats.grib.library import Message
from virtualref.formats.grib.quantities import OF_STATISTICS, OF_STEP_TYPES, Derivation, derivations_of
from virtualref.formats.grib.series import Series, series_of
from virtualref.formats.grib.times import ALONG_ONE_FORECAST, MONTHS, SECONDS, unit_in_edition_1

_WORDS = ("avg", "accum", "max", "min", "diff", "rms", "sd", "cov", "diffinv", "ratio")  # code table 4.10
_EXTREMES = (2, 3)  # ecCodes names some of these by their window, as in mx2t6
_WITH_BOTH_ENDS = range(2, 8)  # of edition 1's code table 5. The others are statistics of several forecasts
_OF_SEVERAL_RUNS = ("avgd", "avgfc", "avgua", "avgia")  # in edition 1, P2 is then the time from one run to the next
_NO_INCREMENT = (0, 2147483647, 4294967295)
_HOUR = 3600
_DAY = 24 * _HOUR
_MONTH = 2_629_800  # in seconds, on average


class Statistic(NamedTuple):
    word: str = ""  # empty for an instant
    codes: str = ""  # the file's
    sampling: tuple[str, ...] = ()  # of which times it is, unless those are simply all within its window
    has_window: bool = False
    needs_length: bool = False  # whether any of this depends on the keys that otherwise give only the window's length
    derivations: tuple[Derivation, ...] = ()


def statistic_of(message: Message) -> Statistic:
    if message.get("edition") == 2:
        return _in_edition_2(message)
    statistic = _in_edition_1(message)
    return statistic._replace(derivations=tuple(derivations_of(OF_STEP_TYPES, statistic.word)))


def _in_edition_1(message: Message) -> Statistic:
    word = message.get("stepType", str) or "unknown"
    code = message.get("timeRangeIndicator")
    if word == "instant":
        return Statistic()
    unit = unit_in_edition_1(message)
    if word in _OF_SEVERAL_RUNS:
        return Statistic(word, str(code), _sampled_runs(message, _seconds(message.get("P2"), unit)), needs_length=True)
    if series := series_of(message, unit):
        return Statistic(f"stat{code}", str(code), _sampled_series(message, series, unit), needs_length=True)
    return Statistic(f"stat{code}" if word == "unknown" else word, str(code), has_window=code in _WITH_BOTH_ENDS)


def _seconds(count: int, unit: int) -> int:
    return count * (SECONDS.get(unit) or MONTHS.get(unit, 1) * _MONTH)


def _sampled_series(message: Message, series: Series, unit: int) -> tuple[str, ...]:
    length = _seconds(series.length, unit)
    is_month = 28 * _DAY <= length <= 31 * _DAY
    sampling = [*_sampled_runs(message, _seconds(*series.interval)), "of a month" if is_month else f"of {length} s"]
    if series.is_of_one_time_of_day:
        sampling.append("at one time of day")
    return tuple(sampling)


def _sampled_runs(message: Message, interval: int) -> tuple[str, ...]:
    """Describe the runs of a mean in edition 1, so that those of January and of February are described alike."""
    count = message.get("numberIncludedInAverage") + message.get("numberMissingFromAveragesOrAccumulations")
    months = round(count * interval / _MONTH)
    return f"every {interval} s", f"for {months} months" if months else f"for {count * interval} s"


def _in_edition_2(message: Message) -> Statistic:
    codes = _integers(message, "typeOfStatisticalProcessing")
    if not codes:
        return Statistic()
    word = "_".join(_WORDS[code] if code < len(_WORDS) else f"stat{code}" for code in codes)
    derivations = tuple(derivations_of(OF_STATISTICS, *reversed(codes)))  # the outermost range comes first
    lengths = _spans(message, "lengthOfTimeRange", "indicatorOfUnitForTimeRange")
    is_local_time = bool(message.get("is_localtime"))  # it has a length, but no one window for all longitudes
    is_extreme = len(codes) == 1 and codes[0] in _EXTREMES
    if is_local_time:
        sampling = [f"over {_spelled(*length)}" for length in lengths]
    else:
        sampling = [f"of ranges of {_spelled(*length)}" for length in lengths[1:]] + _increments(message)
    if is_extreme:
        codes += lengths[0]
    needs_length = is_extreme or is_local_time or len(lengths) > 1
    return Statistic(word, ".".join(map(str, codes)), tuple(sampling), not is_local_time, needs_length, derivations)


def _increments(message: Message) -> list[str]:
    """Describe the times that each range takes, where those are not all the time steps of one forecast."""
    sampling = []
    for position, kind in enumerate(_integers(message, "typeOfTimeIncrement")):
        if kind not in ALONG_ONE_FORECAST:
            sampling.append(f"range {position} has increments of type {kind}")
    for position, (count, unit) in enumerate(_spans(message, "timeIncrement", "indicatorOfUnitForTimeIncrement")):
        is_time_step = count * SECONDS.get(unit, _HOUR) < _HOUR  # the model's, which changes with its version
        if count not in _NO_INCREMENT and not is_time_step:
            sampling.append(f"range {position} has increments of {_spelled(count, unit)}")
    return sampling


def _integers(message: Message, key: str) -> list[int]:
    values = message.array(key, int)
    return [] if values is None else list(values.tolist())


def _spans(message: Message, count_key: str, unit_key: str) -> list[tuple[int, int]]:
    return list(zip(_integers(message, count_key), _integers(message, unit_key), strict=False))


def _spelled(count: int, unit: int) -> str:
    return f"{count * SECONDS[unit]} s" if unit in SECONDS else f"{count} of unit {unit}"
