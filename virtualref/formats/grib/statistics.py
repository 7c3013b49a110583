"""The statistic over time that a field holds, such as an accumulation, a mean or a maximum."""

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
    """A field's statistic over time. The defaults describe an instant.

    Attributes
    ----------
    word
        The word for the statistic in a name, such as "accum".
    codes
        The file's codes for the statistic.
    sampling
        Phrases that say which times went into the statistic, unless those are all the times in its window. They are
        hashed into stored keys, so their wording must not change.
    has_window
        Whether the statistic covers one window with a start and an end.
    needs_length
        Whether any of this depends on the keys that otherwise give only the length of the window.
    derivations
        The operations that make the field a different quantity from its parameter.
    """

    word: str = ""
    codes: str = ""
    sampling: tuple[str, ...] = ()
    has_window: bool = False
    needs_length: bool = False
    derivations: tuple[Derivation, ...] = ()


def statistic_of(message: Message) -> Statistic:
    """Return the statistic over time that a field holds, which is an empty `Statistic` for an instant."""
    if message.get("edition") == 2:
        return _read_statistic_2(message)
    statistic = _read_statistic_1(message)
    return statistic._replace(derivations=tuple(derivations_of(OF_STEP_TYPES, statistic.word)))


def _read_statistic_1(message: Message) -> Statistic:
    """Return the statistic of a field of edition 1, without its derivations."""
    word = message.get("stepType", str) or "unknown"
    code = message.get("timeRangeIndicator")
    if word == "instant":
        return Statistic()
    unit = unit_in_edition_1(message)
    if word in _OF_SEVERAL_RUNS:
        interval = _to_seconds(message.get("P2"), unit)
        return Statistic(word, str(code), sampling=_describe_runs(message, interval), needs_length=True)
    if series := series_of(message, unit):
        return Statistic(f"stat{code}", str(code), sampling=_describe_series(message, series, unit), needs_length=True)
    if word == "unknown":
        word = f"stat{code}"
    return Statistic(word, str(code), has_window=code in _WITH_BOTH_ENDS)


def _to_seconds(count: int, unit: int) -> int:
    """Convert a count of a coded unit of time to seconds. Months are taken to have their average length."""
    if unit in SECONDS:
        return count * SECONDS[unit]
    return count * MONTHS.get(unit, 1) * _MONTH


def _describe_series(message: Message, series: Series, unit: int) -> tuple[str, ...]:
    """Return the phrases for `Statistic.sampling` that describe a series of fields in edition 1."""
    length = _to_seconds(series.length, unit)
    is_month = 28 * _DAY <= length <= 31 * _DAY
    sampling = list(_describe_runs(message, _to_seconds(*series.interval)))
    sampling.append("of a month" if is_month else f"of {length} s")
    if series.is_of_one_time_of_day:
        sampling.append("at one time of day")
    return tuple(sampling)


def _describe_runs(message: Message, interval: int) -> tuple[str, ...]:
    """Return phrases that say how often and for how long a statistic of edition 1 samples its runs.

    `interval` is in seconds. The duration is rounded to months, so that January and February are described alike.
    """
    count = message.get("numberIncludedInAverage") + message.get("numberMissingFromAveragesOrAccumulations")
    months = round(count * interval / _MONTH)
    duration = f"for {months} months" if months else f"for {count * interval} s"
    return f"every {interval} s", duration


def _read_statistic_2(message: Message) -> Statistic:
    """Return the statistic of a field of edition 2, which may have several nested time ranges."""
    codes = _read_integers(message, "typeOfStatisticalProcessing")
    if not codes:
        return Statistic()
    word = "_".join(_WORDS[code] if code < len(_WORDS) else f"stat{code}" for code in codes)
    derivations = tuple(derivations_of(OF_STATISTICS, *reversed(codes)))  # the outermost range comes first
    lengths = _read_spans(message, "lengthOfTimeRange", "indicatorOfUnitForTimeRange")
    is_local_time = bool(message.get("is_localtime"))  # such a window has a length, but its ends vary with longitude
    is_extreme = len(codes) == 1 and codes[0] in _EXTREMES
    if is_local_time:
        sampling = [f"over {_format_span(*length)}" for length in lengths]
    else:
        sampling = [f"of ranges of {_format_span(*length)}" for length in lengths[1:]] + _describe_increments(message)
    if is_extreme:
        codes += lengths[0]
    return Statistic(
        word=word,
        codes=".".join(map(str, codes)),
        sampling=tuple(sampling),
        has_window=not is_local_time,
        needs_length=is_extreme or is_local_time or len(lengths) > 1,
        derivations=derivations,
    )


def _describe_increments(message: Message) -> list[str]:
    """Return phrases for the time ranges of edition 2 that do not take all the time steps of one forecast."""
    sampling = []
    for position, kind in enumerate(_read_integers(message, "typeOfTimeIncrement")):
        if kind not in ALONG_ONE_FORECAST:
            sampling.append(f"range {position} has increments of type {kind}")
    increments = _read_spans(message, "timeIncrement", "indicatorOfUnitForTimeIncrement")
    for position, (count, unit) in enumerate(increments):
        is_time_step = count * SECONDS.get(unit, _HOUR) < _HOUR  # a model's time step changes with its version
        if count not in _NO_INCREMENT and not is_time_step:
            sampling.append(f"range {position} has increments of {_format_span(count, unit)}")
    return sampling


def _read_integers(message: Message, key: str) -> list[int]:
    """Return the values of an integer key as a list, which is empty if the message has no such key."""
    values = message.array(key, int)
    return [] if values is None else list(values.tolist())


def _read_spans(message: Message, count_key: str, unit_key: str) -> list[tuple[int, int]]:
    """Return a duration for each time range of a field, as a count and the code of its unit."""
    return list(zip(_read_integers(message, count_key), _read_integers(message, unit_key), strict=False))


def _format_span(count: int, unit: int) -> str:
    """Format a duration in seconds, or as a count and a code if its unit has no fixed length."""
    return f"{count * SECONDS[unit]} s" if unit in SECONDS else f"{count} of unit {unit}"
