"""Finding the times that files state themselves, in their variables and their attributes."""

import re
from collections.abc import Iterator, Mapping
from contextlib import suppress
from dataclasses import replace
from datetime import datetime
from functools import cached_property

import numpy as np

from virtualref.advice.suggest.files import NamedArray, ScannedFiles, data_attributes
from virtualref.advice.suggest.guess import DimensionGuess, LabelOrigin
from virtualref.errors import VirtualRefError
from virtualref.formats.preparation import VALID_TIME
from virtualref.model.conventions import is_lead_name, is_reference_time
from virtualref.model.dimensions import is_index
from virtualref.model.stored import StoredArray, join_path, split_path
from virtualref.table.labels import parse_text

_DATE_FORMATS = (
    *("%Y%m%d%H%M%S", "%Y%m%d%H%M", "%Y%m%d%H", "%Y%m%d", "%Y%m", "%Y%j", "%Y%m%d_%H%M%S", "%Y%m%d_%H%M", "%Y%m%d_%H"),
    *("%Y%m%d%H:%M:%S", "%Y%m%d %H%M%S", "%Y%m%dT%H%M%SZ", "%Y-%m-%d_%H:%M:%S", "%Y-%m-%d_%H", "%Y-%m-%d%H:%M:%S"),
    *("%Y-%m-%d%H:%M:%S.%f", "%Y-%m-%d %H:%M:%S UTC", "%Y/%m/%d %H:%M:%S", "%Y/%m/%d %H:%M", "%Y/%m/%d", "%Y.%m.%d"),
    *("%d-%b-%Y;%H:%M:%S.%f", "%d-%b-%Y %H:%M:%S.%f", "%d-%b-%Y %H:%M:%S", "%d-%b-%Y", "%Y:%m:%d %H:%M:%S"),
)
_MOST_BYTES_OF_DATES = 1 << 20

# These search the name of a variable or an attribute.
_is_about_time = re.compile("(?i)date|time|start|begin|run|init|cycle|issue|valid|analysis|day|release").search
_is_about_a_start = re.compile("(?i)start|begin|init|run|ref").search
_is_time_of_the_data = re.compile(  # "what/" is the group of a radar file that has its nominal time
    "(?i)start|begin|acqui|sens|obs|scene|cover|valid|init|ref|cycle|analysis|issue|nominal|(^|/)what/"
).search
# The times of making or copying a file, and the ends of periods, are never labels. TIFF's DateTime says when the
# image was made, and ACDD's date_issued when it was published.
_is_unfit_time = re.compile(
    "(?i)creat|produ(ced|ction)|proces|hist|modif|generat|updat|writ|stop|(?<![a-z])end|ending|End(?=[DT])"
    "|ingest|download|upload|publi|archiv|export|conver|revis|date_issued|TIFFTAG_"
).search


class StatedTimes:
    """Finds the guesses for the time of some files that come from their contents, and not from their names."""

    def __init__(self, files: ScannedFiles) -> None:
        self._files = files
        self._tags = data_attributes(files.first)

    @cached_property
    def guesses(self) -> list[DimensionGuess]:
        """The times in variables and in the attributes of groups, the likeliest first."""
        first = self._files.first
        attrs = {**first.groups[""], **first.asked}
        group_attrs = {path: value for path, value in attrs.items() if path not in self._tags}
        return [*self.in_variables(), *self._files.try_variable("release"), *self._dates_in_attributes(group_attrs)]

    def in_variables(self) -> Iterator[DimensionGuess]:
        """Yield the times that variables hold, the likeliest first."""
        yield from self._time_dimensions()
        yield from self._time_scalars()

    def in_tags(self) -> list[DimensionGuess]:
        """Return the varying dates in the data variable's attributes, such as a GeoTIFF's time of acquisition."""
        guesses = self._dates_in_attributes(self._tags)
        return [replace(guess, role="tag") for guess in guesses if guess.varies and not guess.is_vague]

    def all_dates_in_tags(self) -> Iterator[DimensionGuess]:
        """Yield every date in the data variable's attributes, even if it may be that of processing."""
        texts = _as_texts(self._tags)
        for path in texts:
            if _is_about_time(split_path(path)[1]):
                yield from self._date_in_attribute(path, texts)

    @cached_property
    def dim_for_dates(self) -> str:
        """The dimension for a file's date: its time axis if that has length 1 and no times, or else a new name."""
        arrays = self._files.first.arrays
        dated = {split_path(path)[1] for path, array in arrays.items() if array.layout.encoding.is_time}
        for array in arrays.values():
            for dim, size in zip(array.dims, array.shape, strict=True):
                is_undated = size == 1 and "time" in dim.lower() and dim not in dated and not is_lead_name(dim)
                if is_undated and not any(guess.varies for guess in self._files.try_dimension(dim)):
                    return dim
        return self._files.free_name("time", "release")

    def _time_dimensions(self) -> Iterator[DimensionGuess]:
        """Yield the files' own dimensions of time. A coordinate of plain numbers ranks below a variable of dates."""
        indexes = []
        for _, name, array in self._files.arrays:
            is_time = "time" in name.lower() or array.layout.encoding.is_time
            is_time_index = is_time and is_index(name, array) and not is_lead_name(name)
            if is_time_index and (self._files.data_share(name) or array.shape == (1,)):
                indexes += self._files.try_dimension(name)
        yield from (guess for guess in indexes if guess.is_dates or (guess.varies and guess.is_single))
        yield from self._auxiliary_times()
        yield from (guess for guess in indexes if not guess.is_single)

    def _auxiliary_times(self) -> Iterator[DimensionGuess]:
        """Yield the dates that lie along a dimension of another name, as in the output of NEMO and WRF."""
        arrays = self._files.first.arrays
        indexed = {array.dims for path, array in arrays.items() if is_index(path, array)}
        for path, name, array in self._files.arrays:
            dims = array.kept_dims[:-1] if array.layout.dtype == "S1" else array.kept_dims
            if len(dims) != 1:
                continue
            dim = dims[0]
            is_main_dim = dim != name and self._files.data_share(dim) >= 0.5 and not is_lead_name(dim)
            if is_main_dim and (dims not in indexed or "time" in dim.lower()):
                yield from self._dates_in_variable(dim, path or name, array, "auxiliary")

    def _time_scalars(self) -> Iterator[DimensionGuess]:
        """Yield the variables that hold one date. The start of a forecast comes first, and its valid time last."""

        def rank(item: NamedArray) -> tuple[bool, ...]:
            return not is_reference_time(item.name, item.array.attrs), item.name != "time", item.name == VALID_TIME

        scalars = [item for item in self._files.arrays if item.is_scalar]
        for path, name, array in sorted(scalars, key=rank):
            if _is_unfit_time(name):
                continue
            if array.layout.encoding.is_time:
                yield from self._files.try_variable(name)
            else:
                yield from self._dates_in_variable(self.dim_for_dates, path or name, array, "variable")

    def _dates_in_variable(self, dim: str, path: str, array: StoredArray, origin: LabelOrigin) -> list[DimensionGuess]:
        """Try to label a dimension by the dates in a variable, which may be CF times, text or digits."""
        rule = f"var:{path}"
        description = f"the times in {path!r}"
        if array.layout.encoding.is_time:
            return self._files.try_rule(dim, rule, origin, description)
        if not _is_about_time(split_path(path)[1]) or array.nbytes > _MOST_BYTES_OF_DATES:
            return []
        try:
            labels = self._files.read_labels(self._files.first, dim, rule)
        except VirtualRefError:
            return []
        are_dates_already = labels.type is not None and labels.type.family == "times"
        example = "2000-01-01" if are_dates_already else str(labels.keys[0])
        return self._try_date_formats(dim, rule, example, origin, description)

    def _try_date_formats(
        self, dim: str, rule: str, example: str, origin: LabelOrigin, description: str
    ) -> list[DimensionGuess]:
        """Try a rule with each format that reads `example` as a date. Return the first guess that fits all files."""
        rules = [rule] if isinstance(parse_text(example), datetime) else []
        rules += [f"{rule}:{date_format}" for date_format in _formats_that_read(example)]
        for full_rule in rules:
            guesses = self._files.try_rule(dim, full_rule, origin, description)
            if guesses and guesses[0].is_dates:
                return guesses
        return []

    def _dates_in_attributes(self, attrs: Mapping[str, object]) -> list[DimensionGuess]:
        """Return the dates in some attributes. Those that say what they are, and differ in each file, come first."""
        texts = _as_texts(attrs)
        guesses = []
        for path in sorted(texts, key=lambda path: (path.count("/"), not _is_about_a_start(path))):
            name = split_path(path)[1]
            if _is_about_time(name) and not _is_unfit_time(name):
                is_vague = not _is_time_of_the_data(path)
                guesses += [replace(guess, is_vague=is_vague) for guess in self._date_in_attribute(path, texts)]
        return sorted(guesses, key=lambda guess: (guess.is_vague, len(set(guess.firsts.tolist())) < len(guess.labels)))

    def _date_in_attribute(self, path: str, texts: Mapping[str, str]) -> list[DimensionGuess]:
        """Try the date in an attribute, with the time of day if an attribute of a matching name has that."""
        group, name = split_path(path)
        clock = join_path(group, name.replace("date", "time").replace("Date", "Time").replace("DATE", "TIME"))
        choices = [[path, clock], [path]] if clock != path and clock in texts else [[path]]
        for paths in choices:
            rule = f"attr:{'+'.join(paths)}"
            example = "".join(texts[part] for part in paths)
            description = f"the date in the attribute {' and '.join(map(repr, paths))}"
            guesses = self._try_date_formats(self.dim_for_dates, rule, example, "attribute", description)
            if guesses:
                return guesses
        return []


def _as_texts(attrs: Mapping[str, object]) -> dict[str, str]:
    """Return as text the attributes that could be dates, and whose paths a label rule can contain."""
    usable = [path for path, value in attrs.items() if isinstance(value, str | int | np.integer)]
    return {path: str(attrs[path]).strip() for path in usable if not set(path) & set(":+")}


def _formats_that_read(text: str) -> Iterator[str]:
    """Yield the known formats that read a text as a plausible date, and would write that date in the same way."""
    for date_format in _DATE_FORMATS:
        with suppress(ValueError):
            date = datetime.strptime(text, date_format)
            rewritten = date.strftime(date_format)
            if "%f" in date_format:  # it always writes six decimals
                rewritten = rewritten[: len(text)]
            if 1850 <= date.year < 2300 and rewritten.lower() == text.lower():
                yield date_format
