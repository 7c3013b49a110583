"""Where a file sits along each combine dimension."""

import datetime as dt
import re
from collections.abc import Iterator
from contextlib import suppress
from typing import Any, NamedTuple

import numpy as np

from virtualref.concat.refusals import NEW_CATALOG, labelling, leave_out
from virtualref.concat.settings import LabelRule, Settings
from virtualref.errors import CombineError, UsageError
from virtualref.formats.format import MAX_INLINE_BYTES
from virtualref.model.cf import DecodedType, calendar_of, decode, join_characters
from virtualref.model.layout import Encoding
from virtualref.model.stored import Attrs, Scan, StoredArray, split_path
from virtualref.model.times import DURATION, NAT, TimeUnits, canonical_calendar
from virtualref.model.values import TEXT
from virtualref.read import Reader, SparseError
from virtualref.storage import urls

MAX_LABELS = 1 << 25  # of one file, along one dimension
_ISO_DATE = re.compile(r"\d{4}-\d\d-\d\d([T ]\d\d(:?\d\d(:?\d\d([.,]\d+)?)?)?(Z|[+-]\d\d(:?\d\d)?)?)?|\d{8}T\d{2,6}Z?")
_DIRECTIVES = {"Y": r"\d{4}", "j": r"\d{3}", "f": r"\d{1,6}", "z": r"(?:Z|[+-]\d\d:?\d\d)", "%": "%"}
_DIRECTIVES |= dict.fromkeys("ymdHIMSUW", r"\d\d") | dict.fromkeys("abp", "[A-Za-z]{2,3}")
_DIRECTIVES |= dict.fromkeys("AB", "[A-Za-z]+")


class Labels(NamedTuple):
    """One file's labels along one dimension."""

    keys: np.ndarray  # numbers as they are, times as ticks of their units' `finest`, and text as str
    type: DecodedType | None  # None where the label is "index"
    raw: np.ndarray | None = None  # as stored, which the coordinate keeps if all files encode alike
    encoding: Encoding = Encoding()
    attrs: Attrs = {}  # noqa: RUF012
    variable: str = ""  # the path of the variable that they came from


def key_dtype(decoded: DecodedType | None) -> np.dtype:
    """Of `Labels.keys`, for labels of some type."""
    is_text, is_float = decoded and decoded.family == "strings", decoded and decoded.dtype.kind == "f"
    return np.dtype(object if is_text else np.float64 if is_float else np.int64)


def find_labels(scan: Scan, dim: str, settings: Settings, reader: Reader) -> Labels:
    """Raises CombineError unless the file has one distinct label for each of its positions along `dim`."""
    url, rule = scan.source.url, settings.rules[settings.dims.index(dim)]
    length, by_order = _length(scan, dim), f"{labelling(settings, dim, 'index')} for the order given"
    labels = _by_rule(scan, dim, rule, settings, reader) if rule else _by_default(scan, dim, length, reader)
    if labels is None:
        return Labels(np.arange(1 if length is None else length), None)
    if len(labels.keys) != (length or 1):
        raise CombineError(
            f"cannot place {url}: its label gives {len(labels.keys)} value(s), but its length along {dim!r} is "
            f'{length or 1}. Label it by a variable along {dim!r} ("var:NAME"), or pass {by_order}. {NEW_CATALOG}'
        )
    _check_distinct(url, dim, labels, f"Correct the file, or pass {by_order}. {NEW_CATALOG}")
    if labels.variable:
        _check_one_coordinate(scan, dim, reader)
    return labels


def _check_one_coordinate(scan: Scan, dim: str, reader: Reader) -> None:
    """The labels take the place of each group's coordinate of that name, so those must be one and the same."""
    found = [(path, array) for path, array in _variables(scan, dim) if path]
    keys = [_from_variable(scan, dim, *one, reader).keys for one in found] if len(found) > 1 else []
    for (path, _), own in zip(found[1:], keys[1:], strict=True):
        if not np.array_equal(own, keys[0]):
            raise CombineError(
                f"cannot place {scan.source.url}: {found[0][0]!r} and {path!r} give different labels. "
                f'Combine one group at a time, as with group="{split_path(path)[0]}" (--group). {NEW_CATALOG}'
            )


def from_value(value: Any) -> Labels:
    """One label from a name, an attribute or a function. Raises ValueError if it cannot be one."""
    if isinstance(value, np.ndarray | list | tuple):
        if np.size(value) != 1:
            raise ValueError(f"{value!r} is not a single value")
        value = np.ravel(value)[0]
    value = value.decode() if isinstance(value, bytes) else value
    value = in_utc(parse_text(value) if isinstance(value, str) else value)
    value = value.to_numpy() if hasattr(value, "to_numpy") else value  # pandas' times may have nanoseconds
    if isinstance(value, dt.date | np.datetime64):
        return _from_times(np.array([np.datetime64(value)]), "proleptic_gregorian")
    if isinstance(value, dt.timedelta | np.timedelta64):
        return _from_times(np.array([np.timedelta64(value)]), DURATION)
    if hasattr(value, "calendar"):
        return _from_times(np.array([value]), canonical_calendar(value.calendar))
    values = np.array([value], TEXT if isinstance(value, str) else None)
    if not isinstance(value, str) and values.dtype.kind not in "iuf":
        raise ValueError(f"{value!r} is neither text, a time nor a 64-bit number")
    return Labels(_keys(values), DecodedType(values.dtype, values.dtype), None if isinstance(value, str) else values)


def in_utc(value: Any) -> Any:
    has_zone = isinstance(value, dt.datetime) and value.tzinfo is not None
    return value.astimezone(dt.UTC).replace(tzinfo=None) if has_zone else value


def parse_text(text: str) -> Any:
    """Digits alone are an integer and an ISO date is a time. Anything else stays text."""
    if re.fullmatch("[0-9]+", text):
        return int(text)
    if _ISO_DATE.fullmatch(text):
        with suppress(ValueError):
            return dt.datetime.fromisoformat(text)
    return text


def show(key: Any, decoded: DecodedType | None) -> str:
    """A key as the user knows it."""
    if decoded is None or decoded.time_units is None:
        return repr(str(key)) if isinstance(key, str) else str(key)
    time = decoded.time_units.finest.times(np.array([key], np.int64))[0]
    if isinstance(time, np.timedelta64):
        return str(time.astype("m8[us]").item())
    return re.sub(r"\.0+$", "", str(time) if isinstance(time, np.datetime64) else time.isoformat())


def _from_times(times: np.ndarray, calendar: str) -> Labels:
    if times.dtype.kind in "mM":
        if np.isnat(times).any():
            raise ValueError("it is NaT")
        years = times.astype("M8[Y]").astype(int) + 1970 if times.dtype.kind == "M" else np.array(1970)
        if not ((years >= 1678) & (years <= 2261)).all():
            times = TimeUnits(calendar, "us", cftime=True).times(times.astype("M8[us]").view(np.int64))
        elif ((nanoseconds := times.astype(f"{times.dtype.kind}8[ns]")).astype(times.dtype) == times).all():
            times = nanoseconds
        else:
            raise ValueError(f"{times[0]} cannot be counted in 64-bit nanoseconds")
    time_units, ticks = TimeUnits.fitting(times, calendar), np.dtype(np.int64)
    decoded, encoding = DecodedType(ticks, ticks, time_units), Encoding.from_attrs(time_units.attrs)
    return Labels(time_units.finest.ticks(times), decoded, time_units.ticks(times), encoding)


def _keys(values: np.ndarray) -> np.ndarray:
    if values.dtype.kind == "f":
        return values.astype(np.float64) + 0.0  # so that -0.0 is 0.0
    if values.dtype.kind in "biu":
        if values.size and int(values.max()) >= 1 << 63:
            raise ValueError(f"{values.max()} is too large for a label")
        return values.astype(np.int64)
    if not all(isinstance(item, str | bytes) for item in values):
        raise ValueError(f"it has missing values, or values of type {values.dtype} that have no order")
    return np.array([item.decode() if isinstance(item, bytes) else item for item in values], object)


def _length(scan: Scan, dim: str) -> int | None:
    """The file's length along `dim`, or None if it lacks that dimension."""
    lengths: dict[int, list[str]] = {}
    for path, array in scan.arrays.items():
        if dim in array.dims:
            lengths.setdefault(array.shape[array.dims.index(dim)], []).append(path)
    if len(lengths) > 1:
        (first, (one, *_)), (second, others) = list(lengths.items())[:2]
        group = split_path(others[0])[0] or split_path(one)[0]
        raise CombineError(
            f"cannot place {scan.source.url}: {dim!r} has length {first} in {one!r} but {second} in {others[0]!r}. "
            f'Combine one group at a time, as with group="{group}" (--group). {NEW_CATALOG} '
            f"Or pass {leave_out(*(f'/{path}' for path in others))}."
        )
    if max(lengths, default=1) > MAX_LABELS:
        raise CombineError(
            f"cannot place {scan.source.url}: it declares {max(lengths)} positions along {dim!r}, and the limit is "
            f"{MAX_LABELS} for a file. Correct the file, or leave it out."
        )
    if 0 in lengths:
        raise CombineError(f"cannot place {scan.source.url}: it is empty along {dim!r}. Append it once it has data.")
    return next(iter(lengths), None)


def _variables(scan: Scan, name: str) -> Iterator[tuple[str, StoredArray]]:
    """The variables of that name or path, the nearest first. One above the scanned group has no path."""
    for part in filter(None, [scan, scan.outer]):
        paths = [path for path in part.arrays if name.strip("/") in (path, split_path(path)[1])]
        for path in sorted(paths, key=lambda path: path.count("/"), reverse=part is scan.outer):
            yield path if part is scan else "", part.arrays[path]


def _attribute(scan: Scan, name: str) -> Any:
    groups = [scan.groups[""], *reversed(list(scan.outer.groups.values() if scan.outer else ()))]
    return next((attrs[name] for attrs in groups if name in attrs), None)


def _by_default(scan: Scan, dim: str, length: int | None, reader: Reader) -> Labels | None:
    url = scan.source.url
    for path, array in _variables(scan, dim):
        if path or length is None or array.dims != (dim,) or array.shape == (length,):  # else the group has its own
            return _from_variable(scan, dim, path, array, reader)
    if (value := _attribute(scan, dim)) is not None:
        return _single(url, f"its attribute {dim!r}", value)
    if length is None:
        dims = sorted({name for array in scan.arrays.values() for name in array.dims})
        raise CombineError(
            f"cannot place {url}: it has no variable, attribute or dimension named {dim!r}. Pass dim= (--dim) "
            f'one of its dimensions {dims}, or say where its label is, as in label="name:fc_%Y%m%d%H" (--label). '
            + NEW_CATALOG
        )
    return None


def _by_rule(scan: Scan, dim: str, rule: LabelRule, settings: Settings, reader: Reader) -> Labels | None:
    url, kind, argument = scan.source.url, rule.kind, rule.argument
    if kind == "index":
        return None
    if kind == "function":
        if dim not in settings.functions:
            raise UsageError(
                f"the labels along {dim!r} come from a function, which cannot be stored. Pass it as label=."
            )
        try:
            value = settings.functions[dim](url)
        except Exception as error:
            raise CombineError(f"cannot place {url}: the label function raised {error!r}") from error
        return _single(url, "the label function's result", value)
    if kind == "var":
        for path, array in _variables(scan, argument):
            return _parse_strings(url, _from_variable(scan, dim, path, array, reader))
        raise _no_label(url, rule, f"it has no such variable, only {list(scan.arrays)[:20]}")
    if kind == "attr":
        name, _, spelling = (argument, "", "") if _attribute(scan, argument) is not None else argument.partition(":")
        if (value := _attribute(scan, name)) is None:
            raise _no_label(url, rule, f"it has no such attribute, only {list(scan.groups[''])[:20]}")
        try:
            value = dt.datetime.strptime(str(value).strip(), spelling) if spelling else value
        except ValueError as error:
            raise _no_label(url, rule, str(error)) from error
        return _single(url, f"its attribute {name!r}", value)
    if kind == "name":
        return _single(url, "the date in its name", _date_in_name(url, rule, argument))
    if (match := re.search(argument, url)) is None or match[1] is None:
        raise _no_label(url, rule, "the pattern does not match its URL")
    return _single(url, "the matched text", match[1])


def _no_label(url: str, rule: str, cause: str) -> CombineError:
    return CombineError(f"cannot place {url} by label={rule!r}: {cause}. Correct the label, or leave this file out.")


def _single(url: str, origin: str, value: Any) -> Labels:
    try:
        return from_value(value)
    except ValueError as error:
        raise CombineError(
            f"cannot place {url}: {origin} cannot be a label, as {error}. Pass another label=."
        ) from error


def _date_in_name(url: str, rule: str, spelling: str) -> dt.datetime:
    """strptime only matches whole strings, so first find where the pattern stands in the name."""
    parts = re.split("%(.)", spelling)
    if unknown := set(parts[1::2]) - set(_DIRECTIVES):
        raise UsageError(f"label={rule!r} uses %{min(unknown)}; it may use {' '.join('%' + d for d in _DIRECTIVES)}")
    pattern = "".join(_DIRECTIVES[part] if i % 2 else re.escape(part) for i, part in enumerate(parts))
    text = url if "/" in spelling else urls.file_name(url)
    # A date that stands apart from other digits is preferred to part of a longer number.
    for guarded in (rf"(?<!\d){pattern}(?!\d)", rf"(?<!\d){pattern}", pattern):
        for match in re.finditer(guarded, text):
            with suppress(ValueError):
                return dt.datetime.strptime(match[0], spelling)
    raise _no_label(url, rule, "its name holds no date of that pattern")


def _from_variable(scan: Scan, dim: str, path: str, array: StoredArray, reader: Reader) -> Labels:
    is_characters = array.layout.dtype == "S1" and array.dims and array.dims[-1] != dim
    dims = array.dims[:-1] if is_characters else array.dims
    try:
        if dims != (dim,) and any(length != 1 for length in array.shape[: len(dims)]):
            raise ValueError(f"it has dimensions {array.dims}, and must be a single value or lie along {dim!r}")
        SparseError.check(array, MAX_INLINE_BYTES)
        raw = reader.read_stored(scan.source, array)
        raw = (join_characters(raw) if is_characters else raw).reshape(-1)
        encoding = array.layout.encoding
        values = decode(raw, encoding)
        if values.dtype.kind in "mM" and not encoding:  # stored as numpy's own times, as Zarr can
            return _from_times(values, DURATION if values.dtype.kind == "m" else "proleptic_gregorian")
        calendar = calendar_of(encoding) if raw.dtype.kind in "iuf" else None
        time_units = TimeUnits.fitting(values, calendar) if calendar else None
        decoded = DecodedType.of(raw.dtype, encoding, array.attrs, time_units)
        keys = _keys(values) if time_units is None else time_units.finest.ticks(values)
    except (ValueError, OverflowError, TypeError, AttributeError) as error:
        raise CombineError(
            f"cannot place {scan.source.url}: {array.dataset!r} cannot be its label, as {error}. Correct the file, or "
            "pass another label= (--label)."
        ) from error
    stored = None if keys.dtype == object else raw.astype(decoded.stored)
    return Labels(keys, decoded, stored, encoding, array.attrs, path)


def _parse_strings(url: str, labels: Labels) -> Labels:
    """Text from a named variable is read like text from anywhere else."""
    parsed = [_single(url, repr(key), key) for key in labels.keys] if labels.keys.dtype == object else []
    types = [one.type for one in parsed if one.type]
    if len({decoded.family for decoded in types}) > 1:
        raise CombineError(
            f"cannot place {url}: its labels {list(labels.keys)[:5]} are of mixed kinds. Pass another label=."
        )
    if not types or types[0].family == "strings":
        return labels
    if types[0].time_units is None:
        keys = np.concatenate([one.keys for one in parsed])
        converted = parsed[0]._replace(keys=keys, raw=keys)
    else:
        times = np.array([in_utc(parse_text(key)) for key in labels.keys], "M8[us]")
        converted = _from_times(times, "proleptic_gregorian")
    return converted._replace(variable=labels.variable)


def _check_distinct(url: str, dim: str, labels: Labels, way_out: str) -> None:
    keys, is_time = labels.keys, labels.type is not None and labels.type.time_units is not None
    if (keys == NAT).any() if is_time else (keys != keys).any():
        raise CombineError(
            f"cannot place {url}: one of its {dim!r} labels is missing ({'NaT' if is_time else 'NaN'}). {way_out}"
        )
    if len(keys) > 1:
        distinct, counts = np.unique(keys, return_counts=True)
        if counts.max() > 1:
            raise CombineError(
                f"cannot place {url}: it has {dim}={show(distinct[counts.argmax()], labels.type)} twice. {way_out}"
            )
