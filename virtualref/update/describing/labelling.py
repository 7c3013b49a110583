"""Finding a file's labels, by the rule for each combine dimension."""

import datetime as dt
import re
from collections.abc import Iterator
from typing import Any

import numpy as np

from virtualref.errors import CombineError, UsageError, listed
from virtualref.formats.format import MAX_INLINE_BYTES
from virtualref.formats.preparation import VALID_TIME
from virtualref.model.cf import DecodedType, calendar_of, decode, join_characters
from virtualref.model.dimensions import is_index, is_phony
from virtualref.model.stored import Scan, StoredArray, split_path
from virtualref.model.times import DURATION, NAT, TimeUnits
from virtualref.model.values import TEXT
from virtualref.read import Reader, SparseError
from virtualref.table.label_rules import LabelRule
from virtualref.table.labels import MAX_LABELS, Labels, from_times, from_value, in_utc, parse_text, show, to_keys
from virtualref.table.settings import Settings
from virtualref.update.checks.originals import attrs_with_originals
from virtualref.update.describing.name_patterns import find_in_url
from virtualref.update.rejections import NEW_CATALOG, Difference, labelling, leave_out, spelled


class NoDimension(CombineError):
    """A file has nothing by the name of a combine dimension."""

    renaming: Difference | None = None  # for when other files have it, and this one seems to call it otherwise


def find_labels(scan: Scan, dim: str, settings: Settings, reader: Reader) -> Labels:
    """Raises CombineError unless the file has one distinct label for each of its positions along `dim`."""
    url = scan.source.url
    rule = settings.rules[settings.dims.index(dim)]
    length = _length(scan, dim)
    labels = _by_rule(scan, dim, rule, settings, reader) if rule else _by_default(scan, dim, length, settings, reader)
    if labels is None:
        return Labels(np.arange(1 if length is None else length), None)
    if len(labels.keys) != (length or 1):
        raise CombineError(
            f"cannot place {url}: its label gives {len(labels.keys)} value(s), but its length along {dim!r} is "
            f'{length or 1}. Label it by a variable along {dim!r} ("var:NAME"), or {_by_order(settings, dim)}'
        )
    _check_distinct(url, dim, labels, settings)
    if labels.variable:
        _check_one_coordinate(scan, dim, reader)
    return labels


def _by_order(settings: Settings, dim: str) -> str:
    return f"pass {labelling(settings, dim, 'index')} for the order given. {NEW_CATALOG}"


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


def is_empty(scan: Scan, settings: Settings) -> bool:
    """Whether a file has no records."""
    return any(_length(scan, dim) == 0 for dim in settings.dims)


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
    return next(iter(lengths), None)


def _variables(scan: Scan, name: str) -> Iterator[tuple[str, StoredArray]]:
    """The variables of that name or path, the nearest first. One above the scanned group has no path."""
    for part in filter(None, [scan, scan.outer]):
        paths = [path for path in part.arrays if name.strip("/") in (path, split_path(path)[1])]
        for path in sorted(paths, key=lambda path: path.count("/"), reverse=part is scan.outer):
            yield path if part is scan else "", part.arrays[path]


def _attribute(scan: Scan, name: str) -> Any:
    groups = [scan.groups[""], *reversed(list(scan.outer.groups.values() if scan.outer else ()))]
    return next((attrs[name] for attrs in (*groups, scan.asked) if name in attrs), None)


def _by_default(scan: Scan, dim: str, length: int | None, settings: Settings, reader: Reader) -> Labels | None:
    url = scan.source.url
    for path, array in _variables(scan, dim):
        if path or length is None or array.dims != (dim,) or array.shape == (length,):  # else the group has its own
            return _from_variable(scan, dim, path, array, reader)
    if (value := _attribute(scan, dim)) is not None:
        return _single(url, f"its attribute {dim!r}", value)
    if length is None:
        raise _no_dimension(scan, dim, settings)
    return None


def _no_dimension(scan: Scan, dim: str, settings: Settings) -> NoDimension:
    url = scan.source.url
    arrays = scan.arrays
    times = [path for path, one in arrays.items() if one.layout.encoding.is_time and one.role != "bounds"]
    times = [path for path in times if is_index(path, arrays[path])] or [
        path for path in times if not arrays[path].dims
    ]
    times = list(dict.fromkeys(split_path(path)[1] for path in times))
    dims = sorted({name for array in arrays.values() for name in array.kept_dims if not is_phony(name)} - {*times})
    choice = f"Pass dim= (--dim) one of its dimensions {[*times, *dims][:12]}, or say" if times or dims else "Say"
    apart = "If only some files have it, combine the others separately. " * (len(settings.dims) > 1)
    error = NoDimension(
        f"cannot place {url}: it has no variable, attribute or dimension named {dim!r}. {apart}{choice} where its "
        f'label is, as in label="name:fc_%Y%m%d%H" (--label). {NEW_CATALOG}'
        + f" For several dimensions, pass a list: dim={dim.split(',')}."
        * ("," in dim)
    )
    if len(times) == 1 and times[0] not in settings.dims:
        fix = {"rename": {times[0]: dim}}
        way_out = f"If that is its new name, pass {spelled(fix)}."
        error.renaming = Difference(dim, url, f"is absent, and there is {times[0]!r},", "", "present", way_out, fix)
    return error


def _by_rule(scan: Scan, dim: str, rule: LabelRule, settings: Settings, reader: Reader) -> Labels | None:
    url = scan.source.url
    kind = rule.kind
    argument = rule.argument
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
        name, _, spelling = (argument, "", "") if any(_variables(scan, argument)) else argument.partition(":")
        for path, array in _variables(scan, name):
            found = _from_variable(scan, dim, path, array, reader)
            return _as_dates(url, rule, found, spelling) if spelling else _parse_strings(url, found)
        raise _no_label(url, rule, f"it has no such variable, only {list(scan.arrays)[:20]}")
    if kind == "attr":
        return _from_attributes(scan, rule)
    if kind == "since":
        return _lead_times(scan, dim, rule, settings, reader)
    if kind == "name":
        return _single(url, "the date in its name", _date_in_name(url, rule, argument))
    if (match := re.search(argument, url)) is None or match[1] is None:
        raise _no_label(url, rule, "the pattern does not match its URL")
    if not rule.unit:
        return _single(url, "the matched text", match[1])
    try:
        number = float(match[1].replace("p", "."))  # as in 0p25
        label = number if rule.unit == "number" else dt.timedelta(**{rule.unit: number})
    except (ValueError, OverflowError) as error:
        wanted = "number" if rule.unit == "number" else f"number of {rule.unit}"
        raise _no_label(url, rule, f"{match[1]!r} is no {wanted}") from error
    return _single(url, "the matched text", label)


def _from_attributes(scan: Scan, rule: LabelRule) -> Labels:
    url = scan.source.url
    argument = rule.argument
    name, _, spelling = (argument, "", "") if _attribute(scan, argument) is not None else argument.partition(":")
    values = {path: _attribute(scan, path) for path in ([name] if _attribute(scan, name) is not None else rule.names)}
    for path in (path for path, value in values.items() if value is None):
        known = f"it has no attribute {path!r}, counted from its root"
        raise _no_label(
            url, rule, known if "/" in path else f"it has no such attribute, only {list(scan.groups[''])[:20]}"
        )
    parts = list(values.values())
    if spelling:
        return _single(url, f"its attribute {name!r}", _parse_date(url, rule, parts, spelling))
    return _single(url, f"its attribute {name!r}", parts[0] if len(parts) == 1 else "".join(map(_text, parts)))


def _text(value: Any) -> str:
    value = np.ravel(value)[0] if np.size(value) == 1 and not isinstance(value, str) else value
    return (value.decode(errors="replace") if isinstance(value, bytes) else str(value)).strip()


def _parse_date(url: str, rule: str, parts: list[Any], spelling: str) -> dt.datetime:
    """Numbers have lost their leading zeros, so 2024, 1 and 11 must not be read as 2024, 11 and 1."""
    texts = list(map(_text, parts))
    fields = re.findall("%.", spelling)
    if len(parts) == len(fields) > 1 and "".join(fields) == spelling:
        texts = [" ".join(texts)]
        spelling = " ".join(fields)
    elif len(parts) == 1 and texts[0].isdigit() and not re.search("^%Y|%f", spelling):
        texts = [texts[0].zfill(len(dt.datetime(2000, 1, 1).strftime(spelling)))]
    try:
        date = dt.datetime.strptime("".join(texts), spelling)
    except ValueError as error:
        raise _no_label(url, rule, str(error)) from error
    if (text := "".join(texts)).isdigit() and "%f" not in spelling and date.strftime(spelling).zfill(len(text)) != text:
        cause = f"{texts} lack leading zeros, so the date is in doubt" if len(texts) > 1 else f"{text} is no such date"
        raise _no_label(url, rule, cause)
    return date


def _as_dates(url: str, rule: str, labels: Labels, spelling: str) -> Labels:
    if labels.type and labels.type.time_units:
        raise _no_label(url, rule, "that variable holds times already, and needs no format")
    keys = [int(key) if isinstance(key, float) and key.is_integer() else key for key in labels.keys.tolist()]
    times = np.array([in_utc(_parse_date(url, rule, [key], spelling)) for key in keys], "M8[us]")
    return from_times(times, "proleptic_gregorian")._replace(variable=labels.variable)


def _lead_times(scan: Scan, dim: str, rule: LabelRule, settings: Settings, reader: Reader) -> Labels:
    """Preparing the file has renamed its times to `valid_time`, unless it had that too."""
    url = scan.source.url
    name = rule.argument
    found = [*_variables(scan, VALID_TIME), *(one for one in _variables(scan, dim) if one[1].layout.encoding.is_time)]
    if not found:
        times = [path for path, one in scan.arrays.items() if one.layout.encoding.is_time and one.role != "bounds"]
        advice = f" Of {listed(times)}, rename the right one to {VALID_TIME!r}" if times else " It has no times"
        raise _no_label(url, rule, f"it has no times named {dim!r} or {VALID_TIME!r}.{advice}")
    starts = [find_labels(scan, name, settings, reader)] if name in settings.dims else []
    starts = starts or [_from_variable(scan, "", *one, reader) for one in _variables(scan, name)][:1]
    if not starts or len(starts[0].keys) != 1:
        raise _no_label(url, rule, f"it has {'several labels along' if starts else 'no variable'} {name!r}")
    both = [*starts, *(_from_variable(scan, dim, *one, reader) for one in found)]
    own_units = [one.type.time_units for one in both if one.type and one.type.time_units and one.type.family == "times"]
    try:
        if len(own_units) < len(both):
            raise ValueError(f"{name!r} and {VALID_TIME!r} must both be dates")
        common = TimeUnits.common(own_units).finest
        start, valid, *others = (common.convert(one.keys, own.finest) for one, own in zip(both, own_units, strict=True))
        if not all(np.array_equal(valid, other) for other in others):
            raise ValueError(f"its times along {dim!r} and its {VALID_TIME!r} differ")
        if NAT in start or NAT in valid or (np.abs(valid.astype(float) - start) >= 2.0**63).any():
            raise ValueError("one of those times is missing, or too far from the other")
        return from_times((valid - start).view(f"m8[{common.unit}]"), DURATION)
    except ValueError as error:
        raise _no_label(url, rule, str(error)) from error


def _no_label(url: str, rule: str, cause: str) -> CombineError:
    return CombineError(f"cannot place {url} by label={rule!r}: {cause}. Correct the label, or leave this file out.")


def _single(url: str, origin: str, value: Any) -> Labels:
    try:
        return from_value(value)
    except ValueError as error:
        raise CombineError(
            f"cannot place {url}: {origin} cannot be a label, as {error}. Pass another label=."
        ) from error


def _date_in_name(url: str, rule: str, spelling: str) -> dt.datetime | dt.timedelta:
    match = find_in_url(url, spelling)
    if match is None:
        raise _no_label(url, rule, "its name holds no date of that pattern")
    return match.label


def _from_variable(scan: Scan, dim: str, path: str, array: StoredArray, reader: Reader) -> Labels:
    is_characters = array.layout.dtype == "S1" and array.dims and array.dims[-1] not in (dim, "")
    dims = array.kept_dims[:-1] if is_characters else array.kept_dims
    try:
        if any(length != 1 and own != dim for own, length in zip(dims, array.kept_shape, strict=False)):
            along = f" or lie along {dim!r}" if dim else ""
            raise ValueError(f"it has dimensions {array.kept_dims}, and must be a single value{along}")
        SparseError.check(array, MAX_INLINE_BYTES)
        raw = reader.read_kept(scan.source, array)
        raw = (join_characters(raw) if is_characters else raw).reshape(-1)
        if raw.dtype.kind == "U":  # text of a fixed width, as Zarr and Kerchunk store it
            raw = np.array(raw.tolist(), TEXT)
        encoding = array.layout.encoding
        values = decode(raw, encoding)
        if values.dtype.kind in "mM" and not encoding:  # stored as numpy's own times, as Zarr can
            return from_times(values, DURATION if values.dtype.kind == "m" else "proleptic_gregorian")
        calendar = calendar_of(encoding) if raw.dtype.kind in "iuf" else None
        time_units = TimeUnits.fitting(values, calendar) if calendar else None
        decoded = DecodedType.of(raw.dtype, encoding, attrs_with_originals(scan.source, array, reader), time_units)
        keys = to_keys(values) if time_units is None else time_units.finest.ticks(values)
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
        converted = from_times(times, "proleptic_gregorian")
    return converted._replace(variable=labels.variable)


def _check_distinct(url: str, dim: str, labels: Labels, settings: Settings) -> None:
    if cause := _why_not_distinct(dim, labels):
        raise CombineError(f"cannot place {url}: {cause}. Correct the file, or {_by_order(settings, dim)}")


def _why_not_distinct(dim: str, labels: Labels) -> str:
    keys = labels.keys
    is_time = labels.type is not None and labels.type.time_units is not None
    if (keys == NAT).any() if is_time else (keys != keys).any():
        return f"one of its {dim!r} labels is missing ({'NaT' if is_time else 'NaN'})"
    if len(keys) > 1:
        distinct, counts = np.unique(keys, return_counts=True)
        if counts.max() > 1:
            return f"it has {dim}={show(distinct[counts.argmax()], labels.type)} twice"
    return ""
