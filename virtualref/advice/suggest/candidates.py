"""What the files could be combined along: each dimension with a label rule that works for all of them."""

import re
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from datetime import datetime
from functools import cached_property
from itertools import pairwise, permutations
from typing import NamedTuple

import numpy as np

from virtualref.advice.suggest import names
from virtualref.advice.suggest.guess import DimensionGuess, LabelOrigin, disagreeing, is_function_of, is_start_of
from virtualref.advice.suggest.name_dates.completion import completed
from virtualref.advice.suggest.name_dates.dates import NameDates
from virtualref.errors import VirtualRefError
from virtualref.formats.preparation import VALID_TIME
from virtualref.model.conventions import is_horizontal, is_lead_name, is_member_name, is_origin_name, is_reference_time
from virtualref.model.dimensions import is_index
from virtualref.model.semantic_attrs import ROUNDING
from virtualref.model.stored import Scan, StoredArray, join_path, split_path
from virtualref.read import Reader
from virtualref.table.axes import without_rounding
from virtualref.table.label_rules import LabelRule
from virtualref.table.labels import Labels, parse_text
from virtualref.table.settings import Settings
from virtualref.table.tiles import MOST_DRIFT, Tile, are_numbers, common_step, rounding_among
from virtualref.update.describing.labelling import find_labels

_DATE_FORMATS = (
    *("%Y%m%d%H%M%S", "%Y%m%d%H%M", "%Y%m%d%H", "%Y%m%d", "%Y%m", "%Y%j", "%Y%m%d_%H%M%S", "%Y%m%d_%H%M", "%Y%m%d_%H"),
    *("%Y%m%d%H:%M:%S", "%Y%m%d %H%M%S", "%Y%m%dT%H%M%SZ", "%Y-%m-%d_%H:%M:%S", "%Y-%m-%d_%H", "%Y-%m-%d%H:%M:%S"),
    *("%Y-%m-%d%H:%M:%S.%f", "%Y-%m-%d %H:%M:%S UTC", "%Y/%m/%d %H:%M:%S", "%Y/%m/%d %H:%M", "%Y/%m/%d", "%Y.%m.%d"),
    *("%d-%b-%Y;%H:%M:%S.%f", "%d-%b-%Y %H:%M:%S.%f", "%d-%b-%Y %H:%M:%S", "%d-%b-%Y", "%Y:%m:%d %H:%M:%S"),
)
_is_about_time = re.compile("(?i)date|time|start|begin|run|init|cycle|issue|valid|analysis|day|release").search
_is_of_the_data = re.compile(  # "what/" is ODIM's
    "(?i)start|begin|acqui|sens|obs|scene|cover|valid|init|ref|cycle|analysis|issue|nominal|(^|/)what/"
).search
_is_of_the_copy = re.compile(  # TIFF's DateTime is when the image was made, and ACDD's date_issued when published
    "(?i)creat|produ(ced|ction)|proces|hist|modif|generat|updat|writ|stop|(?<![a-z])end|ending|End(?=[DT])"
    "|ingest|download|upload|publi|archiv|export|conver|revis|date_issued|TIFFTAG_"
).search
_is_a_part = re.compile(r"(?i)(\w*_)?(sensor|tile|level|band)(_id|_name)?").fullmatch


class _Array(NamedTuple):
    path: str  # "" for one above the scanned group
    name: str
    array: StoredArray


class DimensionGuesser:
    """`scans` have all the groups' attributes under `asked`. `urls` are those of all files, scanned or not."""

    def __init__(self, scans: Sequence[Scan], urls: Sequence[str], reader: Reader) -> None:
        self.scans = scans
        self.urls = urls
        self._reader = reader
        self._first = scans[0]
        self._tags = data_attributes(self._first)
        arrays = [item for scan in scans for item in scan.arrays.items()]
        self.taken = {name for path, array in arrays for name in (split_path(path)[1], *array.dims)}

    def of(self, dim: str, rule: str | None, origin: LabelOrigin, what: str) -> list[DimensionGuess]:
        """Return one guess, or none if its rule fails for any file."""
        with suppress(VirtualRefError):
            settings = Settings((dim,), (LabelRule.of(rule),))
            labels = [find_labels(scan, dim, settings, self._reader) for scan in self.scans]
            families = {each.type and each.type.family for each in labels}
            if len(families) == 1 and None not in families:
                return [DimensionGuess(dim, rule, origin, what, _without_rounding(dim, labels))]
        return []

    def _of_variable(self, name: str) -> list[DimensionGuess]:
        return self.of(name, None, "variable", f"each file's {name!r}")

    def _of_dimension(self, name: str) -> list[DimensionGuess]:
        return self.of(name, None, "dimension", "the files' own")

    def free(self, *wanted: str) -> str:
        """Return the first of some names that the files do not use, or else a numbered one."""
        numbered = (f"{wanted[0]}_{number}" for number in range(2, 99))
        return next(name for name in (*wanted, *numbered) if name not in self.taken)

    def share(self, dim: str) -> float:
        """Return how much of the first file's data lies along a dimension."""
        data = [array for array in self._first.arrays.values() if array.role == "data"]
        return sum(array.nbytes for array in data if dim in array.dims) / max(sum(array.nbytes for array in data), 1)

    @cached_property
    def _arrays(self) -> list[_Array]:
        """List the first file's arrays. The coordinates that are used most come first."""
        inner = self._first.arrays.items()
        outer = self._first.outer.arrays.items() if self._first.outer else ()
        arrays = [_Array(path, split_path(path)[1], array) for path, array in inner if array.role != "bounds"]
        arrays += [_Array("", split_path(path)[1], array) for path, array in outer]
        return sorted(arrays, key=lambda item: -self.share(item.array.dims[0]) if len(item.array.dims) == 1 else 0)

    @cached_property
    def times(self) -> list[DimensionGuess]:
        """List all that could be the files' time, the likeliest first."""
        in_names = self._dates_in_names()
        guesses = [self._with_rival(guess, in_names) for guess in self._stated_times]
        guesses += in_names
        in_tags = self._dates_in_attributes(self._tags)
        guesses += [replace(guess, role="tag") for guess in in_tags if guess.varies and not guess.is_vague]
        distinct: dict[tuple[str, str | None], DimensionGuess] = {}
        for guess in guesses:
            distinct.setdefault((guess.dim, guess.rule), guess)
        return sorted(distinct.values(), key=lambda guess: guess.may_be_a_constant)

    @cached_property
    def _stated_times(self) -> list[DimensionGuess]:
        """List the times in variables and in the attributes of groups."""
        attrs = {**self._first.groups[""], **self._first.asked}
        in_attributes = self._dates_in_attributes({path: attrs[path] for path in attrs if path not in self._tags})
        return [*self._time_dimensions(), *self._time_variables(), *self._of_variable("release"), *in_attributes]

    def _time_dimensions(self) -> Iterator[DimensionGuess]:
        indexes = []
        for _, name, array in self._arrays:
            is_time = "time" in name.lower() or array.layout.encoding.is_time
            if is_index(name, array) and is_time and not is_lead_name(name):
                indexes += self._of_dimension(name) if self.share(name) or array.shape == (1,) else []
        yield from (guess for guess in indexes if guess.is_dates or (guess.varies and guess.is_single))
        for path, name, array in self._arrays:
            dims = array.kept_dims[:-1] if array.layout.dtype == "S1" else array.kept_dims
            if len(dims) == 1 and dims != (name,) and self.share(dims[0]) >= 0.5 and not is_lead_name(dims[0]):
                has_index = any(is_index(at, other) and other.dims == dims for at, other in self._first.arrays.items())
                if not has_index or "time" in dims[0].lower():
                    yield from self._dates_in_variable(dims[0], path or name, array, "auxiliary")
        yield from (guess for guess in indexes if not guess.is_single)

    def _time_variables(self) -> Iterator[DimensionGuess]:
        def rank(item: _Array) -> tuple[bool, ...]:
            return not is_reference_time(item.name, item.array.attrs), item.name != "time", item.name == VALID_TIME

        for path, name, array in sorted(filter(_is_scalar, self._arrays), key=rank):
            if _is_of_the_copy(name):
                continue
            if array.layout.encoding.is_time:
                yield from self._of_variable(name)
            else:
                yield from self._dates_in_variable(self._dim_for_dates, path or name, array, "variable")

    def _dates_in_variable(self, dim: str, path: str, array: StoredArray, origin: LabelOrigin) -> list[DimensionGuess]:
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

    def _first_dates(self, dim: str, rule: str, example: str, origin: LabelOrigin, what: str) -> list[DimensionGuess]:
        """Return a guess by the first format that reads an example as a date, and fits all the files."""
        rules = [rule] if isinstance(parse_text(example), datetime) else []
        rules += [f"{rule}:{spelling}" for spelling in _formats(example)]
        return next(([guess] for text in rules for guess in self.of(dim, text, origin, what) if guess.is_dates), [])

    @cached_property
    def _dim_for_dates(self) -> str:
        """Name a time axis of length 1 that has no times, or else a new one."""
        arrays = self._first.arrays
        dated = {split_path(path)[1] for path, array in arrays.items() if array.layout.encoding.is_time}
        for array in arrays.values():
            for dim, size in zip(array.dims, array.shape, strict=True):
                is_undated = size == 1 and "time" in dim.lower() and dim not in dated and not is_lead_name(dim)
                if is_undated and not any(guess.varies for guess in self._of_dimension(dim)):
                    return dim
        return self.free("time", "release")

    def _dates_in_attributes(self, attrs: Mapping[str, object]) -> list[DimensionGuess]:
        texts = _as_texts(attrs)
        paths = sorted(texts, key=lambda path: (path.count("/"), not re.search("(?i)start|begin|init|run|ref", path)))
        guesses = []
        for path in paths:
            name = split_path(path)[1]
            if _is_about_time(name) and not _is_of_the_copy(name):
                is_vague = not _is_of_the_data(path)
                guesses += [replace(guess, is_vague=is_vague) for guess in self._date_in_attribute(path, texts)]
        return sorted(guesses, key=lambda guess: (guess.is_vague, len(set(guess.firsts.tolist())) < len(guess.labels)))

    def _date_in_attribute(self, path: str, texts: Mapping[str, str]) -> list[DimensionGuess]:
        """Guess that an attribute has the date, with the time of day where an attribute of a like name has that."""
        group, name = split_path(path)
        clock = join_path(group, name.replace("date", "time").replace("Date", "Time").replace("DATE", "TIME"))
        choices = [[path, clock], [path]] if clock != path and clock in texts else [[path]]
        for paths in choices:
            example = "".join(texts[each] for each in paths)
            what = f"the date in the attribute {' and '.join(map(repr, paths))}"
            if guesses := self._first_dates(self._dim_for_dates, f"attr:{'+'.join(paths)}", example, "attribute", what):
                return guesses
        return []

    def _with_rival(self, guess: DimensionGuess, in_names: Sequence[DimensionGuess]) -> DimensionGuess:
        """Set the date in the name against an attribute such as "date", if they differ by other than a lead time."""
        dates = [date for date in in_names if date.varies and date.is_instants and not date.is_doubtful]
        if not (guess.is_vague and guess.is_instants and dates):
            return guess
        for date in dates:
            if not len(disagreeing(guess, date)) or any(is_start_of(date, guess, lead) for lead in self.leads):
                return guess
        return replace(guess, rivals=(dates[0],))

    def _by_name(self, rule: str) -> DimensionGuess | None:
        guesses = self.of(self._dim_for_dates, rule, "name", "the date in the name")
        return replace(guesses[0], is_vague=True) if guesses else None

    @cached_property
    def name_dates(self) -> NameDates:
        """Find the dates in the names."""
        places = {scan.source.url: place for scan, place in zip(self.scans, self.places, strict=True)}
        return NameDates(self.urls, self.parts, self._by_name, places)

    def spans(self, time: DimensionGuess) -> list[DimensionGuess]:
        """List the times from a date in the name to a later one there."""
        return [replace(span, dim=self.free(span.role), is_vague=False) for span in self.name_dates.spans(time)]

    def completed(self, time: DimensionGuess, parts: Sequence[DimensionGuess]) -> DimensionGuess:
        """Complete a date in the name with those of some parts of the name that fit as its next fields."""
        date = next((date for date in self.name_dates.dates if date.reading.rule == time.rule), None)
        if date is None:
            return time
        by_rule = {guess.rule: guess for guess in parts}
        labelled = {part: by_rule[part.rule] for part in self.parts if part.rule in by_rule}
        return completed(date._replace(guess=time), labelled, self.urls[0], self._by_name)

    @cached_property
    def _name_readings(self) -> list[DimensionGuess]:
        return [self._settled(date) for date in self.name_dates.guesses(self._has_role)]

    def _dates_in_names(self) -> list[DimensionGuess]:
        dates = self._name_readings
        for run, valid in permutations(dates, 2):
            if any(is_start_of(run, valid, lead) for lead in self.leads):  # which settles what each of them is
                rest = [date for date in dates if date is not run and date is not valid]
                return [replace(run, is_doubtful=False, rivals=()), replace(valid, rivals=()), *rest]
        return dates

    def _has_role(self, role: str) -> bool:
        """Tell whether the files show a "step" or a "member" beyond doubt, in a variable or in their names."""
        if any(map(is_lead_name if role == "step" else is_member_name, self.taken)):
            return True
        sure = [part for part in self.parts if not (part.other_role or self._dates_around(part))]
        return any(part.role == role for part in sure)

    def _settled(self, date: DimensionGuess) -> DimensionGuess:
        """Choose between two readings of one date if a GeoTIFF's tag has one of them for every file.

        That cannot choose between two dates, since the tag may have the time of processing.
        """
        is_one_date = date.rivals and not any(rival.is_doubtful for rival in date.rivals)
        texts = _as_texts(self._tags) if is_one_date else {}
        paths = [path for path in texts if _is_about_time(split_path(path)[1])]
        readings = [reading for reading in (date, *date.rivals) if reading.is_instants]
        for tag in (tag for path in paths for tag in self._date_in_attribute(path, texts) if tag.is_instants):
            exact = [reading for reading in readings if np.array_equal(reading.firsts, tag.firsts)]
            close = [reading for reading in readings if not len(disagreeing(reading, tag))]
            if len(exact or close) == 1:
                return replace((exact or close)[0], rivals=())
        return date

    @cached_property
    def _plain_arrays(self) -> list[_Array]:
        return [item for item in self._arrays if not item.array.layout.encoding.is_time and item.array.table.is_inline]

    @cached_property
    def _indexes(self) -> list[DimensionGuess]:
        """List the files' own dimensions, but for those of times."""
        indexes = [name for _, name, array in self._plain_arrays if is_index(name, array)]
        return [guess for name in indexes for guess in self._of_dimension(name)]

    @cached_property
    def others(self) -> list[DimensionGuess]:
        """List all else in which files of one time may differ, the surest first."""
        scalars = list(filter(_is_scalar, self._plain_arrays))
        known = [name for _, name, _ in scalars if is_lead_name(name) or is_member_name(name)]
        known += [name for _, name, array in scalars if array.layout.encoding.has("units")]  # durations
        guesses = [guess for name in known for guess in self._of_variable(name)]
        guesses += [guess for guess in self._indexes if guess in self.map_axes or _are_tiles(guess.labels)]
        kinds = (is_lead_name, is_member_name, is_origin_name, _is_a_part)
        attrs = [name for name in self._first.groups[""] if any(is_kind(name) for is_kind in kinds)]
        attrs.sort(key=lambda name: (not is_lead_name(name), not name.endswith(("_id", "_label"))))
        for name in attrs:
            if name not in self.taken:
                guesses += self.of(name, None, "attribute", f"the attribute {name!r}")
        for _, name, array in scalars:
            if array.role == "coordinate" and not is_horizontal(name, array.attrs):
                guesses += self._of_variable(name)
        return [guess for guess in (*guesses, *self.in_names(is_long=False)) if guess.varies]

    @cached_property
    def leads(self) -> list[DimensionGuess]:
        """List those of the `others` that are lead times."""
        return [guess for guess in self.others if guess.is_lead and not guess.is_in_date]

    @cached_property
    def map_axes(self) -> list[DimensionGuess]:
        """List the dimensions along which images lie in different parts of one raster."""
        return [guess for guess in self._indexes if guess.varies and _share_a_raster(guess)]

    @cached_property
    def map_sides(self) -> list[DimensionGuess]:
        """List the dimensions that are the rows or the columns of a map, in the order in which the data have them."""
        data = [array for array in self._first.arrays.values() if array.role == "data"]
        order = [dim for array in sorted(data, key=lambda array: -array.nbytes) for dim in array.dims]
        sides = [guess for guess in self._indexes if _as_tiles(guess.dim, guess.labels)]
        return sorted(sides, key=lambda guess: order.index(guess.dim) if guess.dim in order else len(order))

    @cached_property
    def places(self) -> list[tuple[object, ...]]:
        """Return where each file begins along the `map_axes`."""
        return [tuple(axis.firsts[file] for axis in self.map_axes) for file in range(len(self.scans))]

    @cached_property
    def identities(self) -> list[DimensionGuess]:
        """List those of the `others` that say whose data a file has, or from which level. One label cannot show two."""
        scalars = {name for _, name, array in self._arrays if array.role == "coordinate" and not array.kept_dims}
        whose = {guess.dim for guess in self.others if is_member_name(guess.dim) or is_origin_name(guess.dim)}
        return [guess for guess in self.others if guess.origin != "name" and guess.dim in whose | scalars]

    @cached_property
    def parts(self) -> list[names.NamePart]:
        """List the parts in which the names differ."""
        return list(names.parts(self.urls))

    def _dates_around(self, part: names.NamePart) -> list[DimensionGuess]:
        """Return the dates in the name that share some of their text with a part."""
        dates = [date for date in self.name_dates.dates if not date.is_only_a_year]
        return [date.guess for date in dates if date.overlaps(part.start, part.end)]

    def is_of_another_day(self, guess: DimensionGuess, time: DimensionGuess) -> bool:
        """Tell whether a part of the name is only a piece of a whole date there, beside the one that `time` reads."""
        days = [date for date in self.name_dates.dates if "%d" in date.reading.pattern and date.guess.varies]
        if not (guess.is_in_date and any(date.reading.rule == time.rule for date in days)):
            return False
        part = next(part for part in self.parts if part.rule == guess.rule)
        rules = [date.reading.rule for date in days if date.overlaps(part.start, part.end)]
        return bool(rules) and time.rule not in rules

    def in_names(self, *, is_long: bool) -> list[DimensionGuess]:
        """List the parts of the names. Those that say what they are come first, and those of a date last."""
        guesses = []
        for part in self.parts:
            if part.is_long == is_long:
                labelled = self.of(self.free("member"), part.rule, "name", "a part of the name")
                guesses += [self._described(guess, part) for guess in labelled]
        return sorted(guesses, key=lambda guess: (guess.is_in_date, not guess.role))

    def _described(self, guess: DimensionGuess, part: names.NamePart) -> DimensionGuess:
        """Give the guess for a part of the name its role, and the name of a dimension for that."""
        values = guess.firsts.tolist()
        is_in_date = any(is_function_of(values, date.firsts.tolist()) for date in self._dates_around(part))
        is_lead = not (is_in_date or part.is_long) and self._lies_between_dates(guess)
        role = "step" if is_lead else part.role
        is_doubtful = not (role or part.is_reused or names.are_different_words(part.texts))
        guess = replace(guess, dim=role and self.free(role), role=role, is_doubtful=is_doubtful, is_in_date=is_in_date)
        if is_lead or not part.other_role or self._has_role(part.other_role):
            return guess
        return replace(guess, rivals=(replace(guess, dim=self.free(part.other_role), role=part.other_role),))

    def _lies_between_dates(self, number: DimensionGuess) -> bool:
        """Tell whether a number in the name is the time from what may be each file's run to another of its dates."""
        dates = [*self._stated_times, *(reading for date in self._name_readings for reading in (date, *date.rivals))]
        starts = [date for date in dates if date.is_reference or not date.is_stored]
        return any(is_start_of(start, time, number) for start in starts for time in dates)


def data_attributes(scan: Scan) -> dict[str, object]:
    """Return the attributes of a file's data by path, if that is one array. A GeoTIFF's tags are there."""
    data = [path for path, array in scan.arrays.items() if array.role == "data"]
    if len(data) != 1 or scan.group:
        return {}
    return {f"{data[0]}/{name}": value for name, value in scan.arrays[data[0]].attrs.items()}


def _is_scalar(item: _Array) -> bool:
    """Tell whether an array has one value or one text, and is no dimension's coordinate."""
    shape = item.array.kept_shape[:-1] if item.array.layout.dtype == "S1" else item.array.kept_shape
    return np.prod(shape) == 1 and not is_index(item.name, item.array)


def _as_texts(attrs: Mapping[str, object]) -> dict[str, str]:
    """Return the attributes that could be dates, and that a rule can name."""
    usable = [path for path, value in attrs.items() if isinstance(value, str | int | np.integer)]
    return {path: str(attrs[path]).strip() for path in usable if not set(path) & set(":+")}


def _as_tiles(dim: str, labels: Sequence[Labels]) -> list[Tile]:
    """Return each file's labels as a tile, or nothing unless they are places along a side of a map."""
    types = [each.type for each in labels if each.type and are_numbers(each.type)]
    is_a_side = any(len(each.keys) > 1 for each in labels) or ROUNDING in labels[0].attrs
    if not (is_a_side and is_horizontal(dim, labels[0].attrs) and len(types) == len(labels)):
        return []
    return [Tile.of(each.keys, kind.dtype, each.attrs) for each, kind in zip(labels, types, strict=True)]


def _without_rounding(dim: str, labels: list[Labels]) -> list[Labels]:
    """Give labels the keys that a catalog would give them."""
    rounding = rounding_among(_as_tiles(dim, labels), labels[0].attrs)
    if not rounding:
        return labels
    keys = without_rounding(np.concatenate([each.keys for each in labels]), rounding)
    parts = np.split(keys, np.cumsum([len(each.keys) for each in labels])[:-1])
    return [each._replace(keys=part) for each, part in zip(labels, parts, strict=True)]


def _formats(text: str) -> Iterator[str]:
    for spelling in _DATE_FORMATS:
        with suppress(ValueError):
            date = datetime.strptime(text, spelling)
            again = date.strftime(spelling)[: len(text) if "%f" in spelling else None]
            if 1850 <= date.year < 2300 and again.lower() == text.lower():
                yield spelling


def _share_a_raster(guess: DimensionGuess) -> bool:
    """Tell whether images, which may overlap, have pixels of one size that lie a whole number of pixels apart."""
    tiles = _as_tiles(guess.dim, guess.labels)
    step = common_step(tiles)
    if not step:
        return False
    if ROUNDING not in guess.labels[0].attrs:  # stored coordinates that mostly overlap are those of a changed grid
        spans = sorted({(tile.low, tile.high + step) for tile in tiles})
        if any(high - following > (high - low) / 4 for (low, high), (following, _) in pairwise(spans)):
            return False
    places = (np.array([tile.low for tile in tiles]) - tiles[0].low) / step
    return np.allclose(places, places.round(), rtol=0, atol=MOST_DRIFT)


def _are_tiles(labels: Sequence[Labels]) -> bool:
    """Tell whether the files' coordinates are equal or lie apart. Those of a shifted grid interleave."""
    spans = sorted({(each.keys.min(), each.keys.max(), len(each.keys)) for each in labels})
    return all(span[1] < following[0] for span, following in pairwise(spans))
