"""Reading labels from the places where a file may have them: a variable, some attributes or its URL."""

import datetime as dt
import re
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from virtualref.errors import CombineError, Remedy, Wording, explain, listed, option_name, options
from virtualref.formats.format import MAX_INLINE_BYTES
from virtualref.model.cf import DecodedType, calendar_of, decode, join_characters
from virtualref.model.labels import in_utc
from virtualref.model.stored import Scan, StoredArray, split_path
from virtualref.model.times import DURATION, TimeUnits
from virtualref.model.values import TEXT
from virtualref.read import Reader, SparseError
from virtualref.table.label_rules import LabelRule
from virtualref.table.labels import Labels, from_times, from_value, parse_text, to_keys
from virtualref.update.checks.originals import attrs_with_originals
from virtualref.update.describing.name_patterns import find_in_url

OTHER_LABEL = Remedy("Pass another ", option_name("label"), ".")
_CALENDAR = "proleptic_gregorian"  # that of Python's and numpy's dates
_MOST_NAMES_SHOWN = 20


def missing_label_error(url: str, rule: LabelRule, reason: str, *remedies: Remedy) -> CombineError:
    """Make the error for a file in which a rule finds no label. Any `remedies` come before the general ones."""
    return CombineError(
        Wording(f"cannot place {url} by ", options(label=str(rule)), ": ", reason, "."),
        code="missing-label",
        facts={"url": url, "option": "label", "label": str(rule), "reason": reason},
        remedies=[*remedies, Remedy("Correct the label."), Remedy("Leave this file out.", loses=True)],
    )


def find_variables(scan: Scan, name: str) -> Iterator[tuple[str, StoredArray]]:
    """Yield the path and the array of each variable with some name or path, the nearest to the scanned group first.

    The path is empty for a variable above the scanned group.
    """
    wanted = name.strip("/")

    def matching_paths(part: Scan) -> list[str]:
        return [path for path in part.arrays if wanted in (path, split_path(path)[1])]

    for path in sorted(matching_paths(scan), key=_depth):
        yield path, scan.arrays[path]
    if scan.outer:
        for path in sorted(matching_paths(scan.outer), key=_depth, reverse=True):
            yield "", scan.outer.arrays[path]


def _depth(path: str) -> int:
    """Return the number of groups that a path leads through."""
    return path.count("/")


def find_attribute(scan: Scan, name: str) -> Any:
    """Return the value of an attribute of the scanned group, or else of the nearest group above it, or else None.

    A name with a slash is the path of an attribute that the scan was asked to fetch.
    """
    outer_groups = list(scan.outer.groups.values()) if scan.outer else []
    for attrs in (scan.groups[""], *reversed(outer_groups), scan.asked):
        if name in attrs:
            return attrs[name]
    return None


def single_label(url: str, origin: str, value: Any) -> Labels:
    """Return one value as a file's only label. `origin` says in an error where the value is from."""
    try:
        return from_value(value)
    except ValueError as error:
        raise CombineError(
            Wording(f"cannot place {url}: {origin} cannot be a label, as ", explain(error), "."),
            code="invalid-label",
            facts={"url": url, "reason": explain(error)},
            remedies=[OTHER_LABEL],
        ) from error


def read_labels(scan: Scan, dim: str, path: str, array: StoredArray, reader: Reader) -> Labels:
    """Read and decode a variable as labels. It must lie along `dim` or be a single value, as it must if `dim` is ""."""
    has_characters = array.layout.dtype == "S1" and bool(array.dims) and array.dims[-1] not in (dim, "")
    value_dims = array.kept_dims[:-1] if has_characters else array.kept_dims
    encoding = array.layout.encoding
    try:
        if any(length != 1 and name != dim for name, length in zip(value_dims, array.kept_shape, strict=False)):
            alternative = f" or lie along {dim!r}" if dim else ""
            raise ValueError(f"it has dimensions {array.kept_dims}, and must be a single value{alternative}")
        SparseError.check(array, MAX_INLINE_BYTES)
        raw = reader.read_kept(scan.source, array)
        if has_characters:
            raw = join_characters(raw)
        raw = raw.reshape(-1)
        if raw.dtype.kind == "U":  # text of a fixed width, as Zarr and Kerchunk store it
            raw = np.array(raw.tolist(), TEXT)
        values = decode(raw, encoding)
        if values.dtype.kind in "mM" and not encoding:  # stored as numpy's own times, as Zarr can
            return from_times(values, DURATION if values.dtype.kind == "m" else _CALENDAR)
        calendar = calendar_of(encoding) if raw.dtype.kind in "iuf" else None
        time_units = TimeUnits.fitting(values, calendar) if calendar else None
        decoded = DecodedType.of(raw.dtype, encoding, attrs_with_originals(scan.source, array, reader), time_units)
        keys = to_keys(values) if time_units is None else time_units.finest.ticks(values)
    except (ValueError, OverflowError, TypeError, AttributeError) as error:
        url = scan.source.url
        raise CombineError(
            Wording(f"cannot place {url}: {array.dataset!r} cannot be its label, as ", explain(error), "."),
            code="invalid-label",
            facts={"url": url, "variable": array.dataset, "reason": explain(error)},
            remedies=[Remedy("Correct the file."), OTHER_LABEL],
        ) from error
    stored = None if keys.dtype == object else raw.astype(decoded.stored)
    return Labels(keys=keys, type=decoded, raw=stored, encoding=encoding, attrs=array.attrs, variable=path)


def labels_from_variable(scan: Scan, dim: str, rule: LabelRule, reader: Reader) -> Labels:
    """Return the labels that a rule "var:NAME" or "var:NAME:FORMAT" gives a file."""
    url = scan.source.url
    name = rule.argument
    date_format = ""
    if not any(find_variables(scan, name)):  # a name may itself have a colon
        name, _, date_format = name.partition(":")
    nearest = next(find_variables(scan, name), None)
    if nearest is None:
        raise missing_label_error(url, rule, _describe_absence("variable", list(scan.arrays)))
    path, array = nearest
    labels = read_labels(scan, dim, path, array, reader)
    return _parse_as_dates(url, rule, labels, date_format) if date_format else _parse_text_labels(url, labels)


def _parse_as_dates(url: str, rule: LabelRule, labels: Labels, date_format: str) -> Labels:
    """Read labels that are numbers or text as dates in some format."""
    if labels.type and labels.type.time_units:
        raise missing_label_error(url, rule, "that variable holds times already, and needs no format")
    keys = [int(key) if isinstance(key, float) and key.is_integer() else key for key in labels.keys.tolist()]
    times = np.array([in_utc(_parse_date(url, rule, [key], date_format)) for key in keys], "M8[us]")
    return from_times(times, _CALENDAR)._replace(variable=labels.variable)


def _parse_text_labels(url: str, labels: Labels) -> Labels:
    """Read labels that are text as numbers or dates where they look like them, as for text from anywhere else."""
    if labels.keys.dtype != object:
        return labels
    parsed = [single_label(url, repr(key), key) for key in labels.keys]
    types = [label.type for label in parsed if label.type]
    if len({decoded.family for decoded in types}) > 1:
        raise CombineError(
            f"cannot place {url}: its labels {list(labels.keys)[:5]} are of mixed kinds.",
            code="invalid-label",
            facts={"url": url, "variable": labels.variable},
            remedies=[OTHER_LABEL],
        )
    if not types or types[0].family == "strings":
        return labels
    if types[0].time_units is None:
        keys = np.concatenate([label.keys for label in parsed])
        converted = parsed[0]._replace(keys=keys, raw=keys)
    else:
        times = np.array([in_utc(parse_text(key)) for key in labels.keys], "M8[us]")
        converted = from_times(times, _CALENDAR)
    return converted._replace(variable=labels.variable)


def label_from_attributes(scan: Scan, rule: LabelRule) -> Labels:
    """Return the label that a rule "attr:PATH" or "attr:PATH:FORMAT" gives a file. A plus joins several paths."""
    url = scan.source.url
    name = rule.argument
    date_format = ""
    if find_attribute(scan, name) is None:  # a name may itself have a colon or a plus
        name, _, date_format = name.partition(":")
    paths = rule.names if find_attribute(scan, name) is None else [name]

    values = []
    for path in dict.fromkeys(paths):
        value = find_attribute(scan, path)
        if value is None and "/" in path:
            raise missing_label_error(url, rule, f"it has no attribute {path!r}, counted from its root")
        if value is None:
            raise missing_label_error(url, rule, _describe_absence("attribute", list(scan.groups[""])))
        values.append(value)

    origin = f"its attribute {name!r}"
    if date_format:
        return single_label(url, origin, _parse_date(url, rule, values, date_format))
    if len(values) == 1:
        return single_label(url, origin, values[0])
    return single_label(url, origin, "".join(map(_as_text, values)))


def _as_text(value: Any) -> str:
    """Return the value of an attribute as text, without any space around it."""
    if np.size(value) == 1 and not isinstance(value, str):
        value = np.ravel(value)[0]
    text = value.decode(errors="replace") if isinstance(value, bytes) else str(value)
    return text.strip()


def _parse_date(url: str, rule: LabelRule, parts: Sequence[Any], date_format: str) -> dt.datetime:
    """Read the given values, one after the other, as a date in a format of strptime's.

    Numbers have lost their leading zeros, and 2024, 1 and 11 must not be read as 2024, 11 and 1. So a date is rejected
    unless it gives the same digits when it is written again.
    """
    texts = list(map(_as_text, parts))
    fields = re.findall("%.", date_format)
    has_part_for_each_field = len(parts) == len(fields) > 1 and "".join(fields) == date_format
    if has_part_for_each_field:
        texts = [" ".join(texts)]
        date_format = " ".join(fields)
    elif len(parts) == 1 and texts[0].isdigit() and not re.search("^%Y|%f", date_format):
        full_width = len(dt.datetime(2000, 1, 1).strftime(date_format))
        texts = [texts[0].zfill(full_width)]

    text = "".join(texts)
    try:
        date = dt.datetime.strptime(text, date_format)
    except ValueError as error:
        raise missing_label_error(url, rule, explain(error)) from error
    if text.isdigit() and "%f" not in date_format and date.strftime(date_format).zfill(len(text)) != text:
        if len(texts) > 1:
            raise missing_label_error(url, rule, f"{texts} have no leading zeros, so the date is in doubt")
        raise missing_label_error(url, rule, f"{text} is no such date")
    return date


def label_from_name(url: str, rule: LabelRule) -> Labels:
    """Return the date, or the time between two dates, that a rule "name:PATTERN" finds in a file's name."""
    match = find_in_url(url, rule.argument)
    if match is None:
        raise missing_label_error(url, rule, "its name holds no date of that pattern")
    return single_label(url, "the date in its name", match.label)


def label_from_regex(url: str, rule: LabelRule) -> Labels:
    """Return the text, the number or the duration that the regular expression of a rule finds in a file's URL."""
    match = re.search(rule.argument, url)
    if match is None or match[1] is None:
        raise missing_label_error(url, rule, "the pattern does not match its URL")
    if not rule.unit:
        return single_label(url, "the matched text", match[1])
    try:
        number = float(match[1].replace("p", "."))  # as in 0p25
        label = number if rule.unit == "number" else dt.timedelta(**{rule.unit: number})
    except (ValueError, OverflowError) as error:
        wanted = "number" if rule.unit == "number" else f"number of {rule.unit}"
        raise missing_label_error(url, rule, f"{match[1]!r} is no {wanted}") from error
    return single_label(url, "the matched text", label)


def _describe_absence(kind: str, names: Sequence[str]) -> str:
    """Return a clause that says that a file has no such variable or attribute, and names those that it does have."""
    if not names:
        return f"it has no such {kind}, nor any other"
    return f"it has no such {kind}, only {listed(names, _MOST_NAMES_SHOWN)}"
