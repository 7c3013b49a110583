"""What the files could be combined along: each dimension with a label rule that works for all of them."""

import re
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from datetime import datetime
from functools import cached_property
from itertools import pairwise
from typing import Any, Literal, NamedTuple

import numpy as np

from virtualref.concat.axes import without_rounding
from virtualref.concat.conventions import is_horizontal, is_lead_name, is_member_name, is_origin_name, is_reference_time
from virtualref.concat.labelling import find_labels
from virtualref.concat.labels import Labels, parse_text
from virtualref.concat.settings import LabelRule, Settings
from virtualref.concat.suggest import names
from virtualref.errors import VirtualRefError
from virtualref.formats.preparation import VALID_TIME
from virtualref.model.dimensions import is_index
from virtualref.model.meaning import ROUNDING
from virtualref.model.stored import Scan, StoredArray, join_path, split_path
from virtualref.read import Reader

_DATE_FORMATS = (
    *("%Y%m%d%H%M%S", "%Y%m%d%H%M", "%Y%m%d%H", "%Y%m%d", "%Y%m", "%Y%j", "%Y%m%d_%H%M%S", "%Y%m%d_%H%M", "%Y%m%d_%H"),
    *("%Y%m%d%H:%M:%S", "%Y%m%d %H%M%S", "%Y%m%dT%H%M%SZ", "%Y-%m-%d_%H:%M:%S", "%Y-%m-%d_%H", "%Y-%m-%d%H:%M:%S"),
    *("%Y-%m-%d%H:%M:%S.%f", "%Y-%m-%d %H:%M:%S UTC", "%Y/%m/%d %H:%M:%S", "%Y/%m/%d %H:%M", "%Y/%m/%d", "%Y.%m.%d"),
    *("%d-%b-%Y;%H:%M:%S.%f", "%d-%b-%Y %H:%M:%S.%f", "%d-%b-%Y %H:%M:%S", "%d-%b-%Y"),
)
_is_about_time = re.compile("(?i)date|time|start|begin|run|init|cycle|issue|valid|analysis|day|release").search
_is_of_the_copy = re.compile(
    "(?i)creat|produ(ced|ction)|proces|hist|modif|generat|updat|writ|stop|(?<![a-z])end|ending|End(?=[DT])"
).search
_is_a_part = re.compile(r"(?i)(\w*_)?(sensor|tile|level|band)(_id|_name)?").fullmatch
_FREE = ""  # the dimension's name, while any will do


class Candidate(NamedTuple):
    dim: str
    rule: str | None
    origin: Literal["dimension", "auxiliary", "variable", "attribute", "name"]
    what: str  # completes "its labels are ..."
    labels: list[Labels]  # by file
    is_doubtful: bool = False  # whether it may only tell a correction apart, or when the file was made

    @property
    def varies(self) -> bool:
        return len({str(found.keys.tolist()) for found in self.labels}) > 1

    @property
    def is_single(self) -> bool:
        return all(len(found.keys) == 1 for found in self.labels)

    @property
    def is_dates(self) -> bool:
        return all(found.type and found.type.family == "times" for found in self.labels)

    @property
    def may_be_a_constant(self) -> bool:
        """As an epoch is, where the real time is elsewhere."""
        is_axis = self.is_dates and self.origin == "dimension"
        return self.is_single and not (self.varies or self.is_reference or is_axis)

    @property
    def is_reference(self) -> bool:
        return is_reference_time(self.dim if self.rule is None else "", self.labels[0].attrs)


class Candidates:
    """`scans` have all the groups' attributes under `asked`. `urls` are those of all files, scanned or not."""

    def __init__(self, scans: Sequence[Scan], urls: Sequence[str], reader: Reader) -> None:
        self._scans, self._urls, self._reader, self._first = scans, urls, reader, scans[0]
        arrays = [item for scan in scans for item in scan.arrays.items()]
        self.taken = {name for path, array in arrays for name in (split_path(path)[1], *array.dims)}

    def of(self, dim: str, rule: str | None, origin: Any, what: str) -> list[Candidate]:
        """One, or none if it fails for any file."""
        with suppress(VirtualRefError):
            settings = Settings((dim,), (LabelRule.of(rule),))
            labels = [find_labels(scan, dim, settings, self._reader) for scan in self._scans]
            families = {found.type and found.type.family for found in labels}
            if len(families) == 1 and None not in families:
                return [Candidate(dim, rule, origin, what, _without_rounding(labels))]
        return []

    def free(self, *wanted: str) -> str:
        return next(name for name in (*wanted, *(f"{wanted[0]}_{n}" for n in range(2, 99))) if name not in self.taken)

    def share(self, dim: str) -> float:
        """Of the first file's data, how much lies along a dimension."""
        data = [array for array in self._first.arrays.values() if array.role == "data"]
        return sum(one.nbytes for one in data if dim in one.dims) / max(sum(one.nbytes for one in data), 1)

    def _arrays(self) -> Iterator[tuple[str, str, StoredArray]]:
        """Of the first file, with their paths and names. Those that are used most come first."""
        found = [(path, split_path(path)[1], one) for path, one in self._first.arrays.items() if one.role != "bounds"]
        found += [("", split_path(path)[1], one) for path, one in (self._first.outer or Scan({}, {})).arrays.items()]
        yield from sorted(found, key=lambda item: -self.share(item[2].dims[0]) if len(item[2].dims) == 1 else 0)

    @cached_property
    def times(self) -> list[Candidate]:
        """The likeliest first."""
        found = [
            *self._time_dimensions(),
            *self._time_variables(),
            *self.of("release", None, "variable", "each file's 'release'"),
        ]
        found += [*self._dates_in_attributes(), *self._dates_in_names()]
        found = list({(one.dim, one.rule): one for one in reversed(found)}.values())[::-1]
        return sorted(found, key=lambda one: one.may_be_a_constant)

    def _time_dimensions(self) -> Iterator[Candidate]:
        indexes = [(name, one) for _, name, one in self._arrays() if is_index(name, one) and not is_lead_name(name)]
        named = [(name, one) for name, one in indexes if "time" in name.lower() or one.layout.encoding.is_time]
        used = [name for name, one in named if self.share(name) or one.shape == (1,)]
        own = [one for name in used for one in self.of(name, None, "dimension", "the files' own")]
        yield from (one for one in own if one.is_dates or one.varies)
        for path, name, array in self._arrays():
            dims = array.kept_dims[:-1] if array.layout.dtype == "S1" else array.kept_dims
            if len(dims) == 1 and dims != (name,) and self.share(dims[0]) >= 0.5 and not is_lead_name(dims[0]):
                has_own = any(is_index(at, one) and one.dims == dims for at, one in self._first.arrays.items())
                if not has_own or "time" in dims[0].lower():
                    yield from self._dates_in_variable(dims[0], path or name, array, "auxiliary")
        yield from (one for one in own if not one.is_single)

    def _time_variables(self) -> Iterator[Candidate]:
        singles = [item for item in self._arrays() if self._is_single(item[2]) and not is_index(item[1], item[2])]
        singles.sort(
            key=lambda item: (not is_reference_time(item[1], item[2].attrs), item[1] != "time", item[1] == VALID_TIME)
        )
        for path, name, array in singles:
            if array.layout.encoding.is_time and not _is_of_the_copy(name):
                yield from self.of(name, None, "variable", f"each file's {name!r}")
            elif not _is_of_the_copy(name):
                yield from self._dates_in_variable(self._dim_for_dates, path or name, array, "variable")

    def _is_single(self, array: StoredArray) -> bool:
        return np.prod(array.kept_shape[: -1 if array.layout.dtype == "S1" else None]) == 1

    def _dates_in_variable(self, dim: str, path: str, array: StoredArray, origin: str) -> list[Candidate]:
        what = f"the times in {path!r}"
        if array.layout.encoding.is_time:
            return self.of(dim, f"var:{path}", origin, what)
        if not (_is_about_time(split_path(path)[1]) and array.nbytes <= 1 << 20):
            return []
        with suppress(VirtualRefError):
            labels = find_labels(self._first, dim, Settings((dim,), (LabelRule(f"var:{path}"),)), self._reader)
            is_read = labels.type is not None and labels.type.family == "times"
            return self._first_dates(dim, f"var:{path}", "2000-01-01" if is_read else str(labels.keys[0]), origin, what)
        return []

    def _first_dates(self, dim: str, rule: str, example: str, origin: str, what: str) -> list[Candidate]:
        rules = [rule] * isinstance(parse_text(example), datetime) + [f"{rule}:{one}" for one in _formats(example)]
        return next(([one] for text in rules for one in self.of(dim, text, origin, what) if one.is_dates), [])

    @cached_property
    def _dim_for_dates(self) -> str:
        """A time axis of length 1 that has no times, or else a new one."""
        arrays = self._first.arrays
        dated = {split_path(path)[1] for path, one in arrays.items() if one.layout.encoding.is_time}
        own = [dim for one in arrays.values() for dim, size in zip(one.dims, one.shape, strict=True) if size == 1]
        own = [dim for dim in own if "time" in dim.lower() and dim not in dated and not is_lead_name(dim)]
        own = [dim for dim in own if not any(one.varies for one in self.of(dim, None, "dimension", ""))]
        return own[0] if own else self.free("time", "release")

    def _dates_in_attributes(self) -> Iterator[Candidate]:
        attrs = {**self._first.groups[""], **self._first.asked}
        texts = {path: str(value).strip() for path, value in attrs.items() if isinstance(value, str | int | np.integer)}
        texts = {path: text for path, text in texts.items() if not set(path) & set(":+")}
        paths = sorted(texts, key=lambda path: (path.count("/"), not re.search("(?i)start|begin|init|run|ref", path)))
        paths = [path for path in paths if _is_about_time(name := split_path(path)[1]) and not _is_of_the_copy(name)]
        found = [one for path in paths for one in self._date_in_attribute(path, texts)]
        yield from sorted(found, key=lambda one: len({found.keys[0] for found in one.labels}) < len(one.labels))

    def _date_in_attribute(self, path: str, texts: Mapping[str, str]) -> list[Candidate]:
        """With the time of day, where an attribute of a like name has that."""
        group, name = split_path(path)
        clock = join_path(group, name.replace("date", "time").replace("Date", "Time").replace("DATE", "TIME"))
        for paths in [[path, clock]] * (clock != path and clock in texts) + [[path]]:
            rule, example = f"attr:{'+'.join(paths)}", "".join(texts[one] for one in paths)
            what = f"the date in the attribute {' and '.join(map(repr, paths))}"
            if found := self._first_dates(self._dim_for_dates, rule, example, "attribute", what):
                return found
        return []

    def _dates_in_names(self) -> Iterator[Candidate]:
        has_time = False
        for rules, is_later in names.date_rules(self._urls):
            found = (self.of(self._dim_for_dates, rule, "name", "the date in the name") for rule in rules)
            for one in next(filter(None, found), []):
                yield one._replace(is_doubtful=is_later and has_time)
                has_time = has_time or one.varies

    @cached_property
    def others(self) -> list[Candidate]:
        """All else in which files of one time may differ, the surest first."""
        plain = [item for item in self._arrays() if not item[2].layout.encoding.is_time and item[2].table.is_inline]
        singles = [item for item in plain if self._is_single(item[2]) and not is_index(item[1], item[2])]
        known = [name for _, name, _ in singles if is_lead_name(name) or is_member_name(name)]
        known += [name for _, name, one in singles if one.layout.encoding.has("units")]  # durations
        rest = [name for _, name, one in singles if one.role == "coordinate" and not is_horizontal(name, one.attrs)]
        found = [one for name in known for one in self.of(name, None, "variable", f"each file's {name!r}")]
        indexes = [
            one
            for _, name, array in plain
            if is_index(name, array)
            for one in self.of(name, None, "dimension", "the files' own")
        ]
        found += [one for one in indexes if _are_tiles(one.labels) or _share_a_raster(one.labels)]
        kinds = (is_lead_name, is_member_name, is_origin_name, _is_a_part)
        attrs = [name for name in self._first.groups[""] if any(is_kind(name) for is_kind in kinds)]
        attrs.sort(key=lambda name: (not is_lead_name(name), not name.endswith(("_id", "_label"))))
        for name in (name for name in attrs if name not in self.taken):
            found += self.of(name, None, "attribute", f"the attribute {name!r}")
        found += [one for name in rest for one in self.of(name, None, "variable", f"each file's {name!r}")]
        return [one for one in (*found, *self.in_names(is_long=False)) if one.varies]

    @cached_property
    def map_axes(self) -> list[Candidate]:
        """Those of the `others` along which images lie in different parts of one raster."""
        return [one for one in self.others if one.origin == "dimension" and _share_a_raster(one.labels)]

    @cached_property
    def identities(self) -> list[Candidate]:
        """Those of the `others` that say whose data a file has, or from which level. One label cannot show two."""
        scalars = {name for _, name, array in self._arrays() if array.role == "coordinate" and not array.kept_dims}
        whose = {one.dim for one in self.others if is_member_name(one.dim) or is_origin_name(one.dim)}
        return [one for one in self.others if one.origin != "name" and one.dim in whose | scalars]

    def in_names(self, *, is_long: bool) -> Iterator[Candidate]:
        for part in sorted(names.parts(self._urls), key=lambda part: not part.hint):
            if part.is_long == is_long:
                for one in self.of(self.free(part.hint or "member"), part.rule, "name", "a part of the name"):
                    yield one._replace(
                        is_doubtful=not (part.hint or part.is_reused), dim=one.dim if part.hint else _FREE
                    )


def _without_rounding(labels: list[Labels]) -> list[Labels]:
    """With the keys that a catalog would give them."""
    if ROUNDING not in labels[0].attrs:
        return labels
    keys = without_rounding(np.concatenate([found.keys for found in labels]), labels[0].attrs)
    parts = np.split(keys, np.cumsum([len(found.keys) for found in labels])[:-1])
    return [found._replace(keys=part) for found, part in zip(labels, parts, strict=True)]


def _formats(text: str) -> Iterator[str]:
    for spelling in _DATE_FORMATS:
        with suppress(ValueError):
            date = datetime.strptime(text, spelling)
            again = date.strftime(spelling)[: len(text) if "%f" in spelling else None]
            if 1850 <= date.year < 2300 and again.lower() == text.lower():
                yield spelling


def _share_a_raster(labels: Sequence[Labels]) -> bool:
    """Whether images, which may overlap, have pixels of one size that lie a whole number of pixels apart."""
    steps = [abs(found.keys[-1] - found.keys[0]) / (len(found.keys) - 1) for found in labels if len(found.keys) > 1]
    if not (steps and all(ROUNDING in found.attrs for found in labels) and np.allclose(steps, steps[0], 1e-6, 0)):
        return False
    places = (np.array([found.keys[0] for found in labels]) - labels[0].keys[0]) / steps[0]
    return np.allclose(places, places.round(), rtol=0, atol=1e-4)


def _are_tiles(labels: Sequence[Labels]) -> bool:
    """Whether the files' coordinates are equal or lie apart. Those of a shifted grid interleave."""
    spans = sorted({(min(found.keys), max(found.keys), len(found.keys)) for found in labels})
    return all(one[1] < following[0] for one, following in pairwise(spans))
