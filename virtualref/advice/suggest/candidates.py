"""Listing the dimensions that some files could be combined along, from their contents and from their names."""

import re
from collections.abc import Sequence
from dataclasses import replace
from functools import cached_property
from itertools import permutations

import numpy as np

from virtualref.advice.suggest import names
from virtualref.advice.suggest.coordinates import are_equal_or_apart
from virtualref.advice.suggest.files import ScannedFiles
from virtualref.advice.suggest.guess import DimensionGuess, disagreeing_files, is_function_of, is_start_of
from virtualref.advice.suggest.mosaics import Mosaic
from virtualref.advice.suggest.name_dates.completion import complete_date
from virtualref.advice.suggest.name_dates.dates import NameDates
from virtualref.advice.suggest.stated_times import StatedTimes
from virtualref.model.conventions import is_horizontal, is_lead_name, is_member_name, is_origin_name

_is_name_of_a_part = re.compile(r"(?i)(\w*_)?(sensor|tile|level|band)(_id|_name)?").fullmatch


class DimensionGuesser:
    """Lists the guesses for the dimensions of some files: their `times`, and the `others`.

    Attributes
    ----------
    files, scans
        The files that were scanned, and their scans.
    urls
        The URLs of all the files, whether they were scanned or not.
    mosaic
        Where the scanned files lie on a map.
    """

    def __init__(self, files: ScannedFiles, urls: Sequence[str]) -> None:
        self.files = files
        self.scans = files.scans
        self.urls = urls
        self.mosaic = Mosaic(files, len(urls))
        self._stated = StatedTimes(files)

    @cached_property
    def times(self) -> list[DimensionGuess]:
        """Everything that could be the files' time, the likeliest first."""
        in_names = self._dates_in_names()
        stated = [self._with_name_as_rival(guess, in_names) for guess in self._stated.guesses]
        distinct: dict[tuple[str, str | None], DimensionGuess] = {}
        for guess in (*stated, *in_names, *self._stated.in_tags()):
            distinct.setdefault((guess.dim, guess.rule), guess)
        return sorted(distinct.values(), key=lambda guess: guess.may_be_a_constant)

    @cached_property
    def others(self) -> list[DimensionGuess]:
        """Everything else in which files of the same time differ, the surest first."""
        files = self.files
        scalars = [item for item in files.plain_arrays if item.is_scalar]
        known = [name for _, name, _ in scalars if is_lead_name(name) or is_member_name(name)]
        known += [name for _, name, array in scalars if array.layout.encoding.has("units")]  # these are durations
        guesses = [guess for name in known for guess in files.try_variable(name)]
        guesses += [guess for guess in files.indexes if guess in self.mosaic.axes or are_equal_or_apart(guess.labels)]
        guesses += self._in_attributes()
        for _, name, array in scalars:
            if array.role == "coordinate" and not is_horizontal(name, array.attrs):
                guesses += files.try_variable(name)
        guesses += self.in_names(is_long=False)
        return [guess for guess in guesses if guess.varies]

    @cached_property
    def leads(self) -> list[DimensionGuess]:
        """The guesses among `others` that are lead times."""
        return [guess for guess in self.others if guess.is_lead and not guess.is_in_date]

    @cached_property
    def identities(self) -> list[DimensionGuess]:
        """The guesses among `others` that give a file's member, origin or level. Such files never merge."""
        scalars = {name for _, name, array in self.files.arrays if array.role == "coordinate" and not array.kept_dims}
        return [
            guess
            for guess in self.others
            if guess.origin != "name"
            and (guess.dim in scalars or is_member_name(guess.dim) or is_origin_name(guess.dim))
        ]

    @cached_property
    def parts(self) -> list[names.NamePart]:
        """The parts in which the files' names differ."""
        return list(names.find_parts(self.urls))

    @cached_property
    def name_dates(self) -> NameDates:
        """The dates in the files' names."""
        places = {scan.source.url: place for scan, place in zip(self.scans, self.mosaic.places, strict=True)}
        return NameDates(self.urls, self.parts, self._try_name_rule, places)

    def in_names(self, *, is_long: bool) -> list[DimensionGuess]:
        """Return a guess for each long part of the names, or for each short part.

        The parts that say what they are come first, and those that belong to a date come last.
        """
        guesses = []
        for part in self.parts:
            if part.is_long == is_long:
                labelled = self.files.try_rule(self.files.free_name("member"), part.rule, "name", "a part of the name")
                guesses += [self._with_role(guess, part) for guess in labelled]
        return sorted(guesses, key=lambda guess: (guess.is_in_date, not guess.role))

    def spans(self, time: DimensionGuess) -> list[DimensionGuess]:
        """Return a guess for the duration from a date in the name to each later date in it."""
        spans = self.name_dates.spans(time)
        return [replace(span, dim=self.files.free_name(span.role), is_vague=False) for span in spans]

    def complete_date(self, time: DimensionGuess, parts: Sequence[DimensionGuess]) -> DimensionGuess:
        """Extend a date in the name by those `parts` of the name that fit as its next fields."""
        date = next((date for date in self.name_dates.dates if date.reading.rule == time.rule), None)
        if date is None:
            return time
        by_rule = {guess.rule: guess for guess in parts}
        labelled = {part: by_rule[part.rule] for part in self.parts if part.rule in by_rule}
        return complete_date(date._replace(guess=time), labelled, self.urls[0], self._try_name_rule)

    def is_of_another_day(self, guess: DimensionGuess, time: DimensionGuess) -> bool:
        """Return whether a part of the name belongs to a whole date there, other than the date that `time` reads."""
        days = [date for date in self.name_dates.dates if "%d" in date.reading.pattern and date.guess.varies]
        if not (guess.is_in_date and any(date.reading.rule == time.rule for date in days)):
            return False
        part = next(part for part in self.parts if part.rule == guess.rule)
        rules = [date.reading.rule for date in days if date.overlaps(part.start, part.end)]
        return bool(rules) and time.rule not in rules

    def _in_attributes(self) -> list[DimensionGuess]:
        """Return a guess for each global attribute that names a lead time, a member, an origin or a part."""
        kinds = (is_lead_name, is_member_name, is_origin_name, _is_name_of_a_part)
        attrs = [name for name in self.files.first.groups[""] if any(is_kind(name) for is_kind in kinds)]
        attrs.sort(key=lambda name: (not is_lead_name(name), not name.endswith(("_id", "_label"))))
        guesses = []
        for name in attrs:
            if name not in self.files.taken_names:
                guesses += self.files.try_rule(name, None, "attribute", f"the attribute {name!r}")
        return guesses

    def _with_name_as_rival(self, guess: DimensionGuess, in_names: Sequence[DimensionGuess]) -> DimensionGuess:
        """Make the date in the name a rival of a vague attribute such as "date", unless the two are consistent."""
        dates = [date for date in in_names if date.varies and date.is_instants and not date.is_doubtful]
        if not (guess.is_vague and guess.is_instants and dates):
            return guess
        for date in dates:
            if not len(disagreeing_files(guess, date)) or any(is_start_of(date, guess, lead) for lead in self.leads):
                return guess
        return replace(guess, rivals=(dates[0],))

    def _try_name_rule(self, rule: str) -> DimensionGuess | None:
        """Label all the files by a rule for the date in their names. Return None if it fails for any file."""
        guesses = self.files.try_rule(self._stated.dim_for_dates, rule, "name", "the date in the name")
        return replace(guesses[0], is_vague=True) if guesses else None

    @cached_property
    def _name_readings(self) -> list[DimensionGuess]:
        """A guess for each date in the names, before lead times are taken into account."""
        return [self._choose_reading_by_tags(date) for date in self.name_dates.guesses(self._has_role)]

    def _dates_in_names(self) -> list[DimensionGuess]:
        """Return the dates in the names. Two that lie a lead time apart are certainly a run and its valid time."""
        dates = self._name_readings
        for run, valid in permutations(dates, 2):
            if any(is_start_of(run, valid, lead) for lead in self.leads):
                rest = [date for date in dates if date is not run and date is not valid]
                return [replace(run, is_doubtful=False, rivals=()), replace(valid, rivals=()), *rest]
        return dates

    def _has_role(self, role: str) -> bool:
        """Return whether the files show a "step" or a "member" beyond doubt, in a variable or in their names."""
        is_name_of_role = is_lead_name if role == "step" else is_member_name
        if any(map(is_name_of_role, self.files.taken_names)):
            return True
        sure = [part for part in self.parts if not (part.other_role or self._overlapping_dates(part))]
        return any(part.role == role for part in sure)

    def _choose_reading_by_tags(self, date: DimensionGuess) -> DimensionGuess:
        """Choose between the readings of one date in the name, if a GeoTIFF's tag matches one of them in every file.

        A tag cannot choose between two different dates, because it may have the time of processing.
        """
        if not date.rivals or any(rival.is_doubtful for rival in date.rivals):
            return date
        readings = [reading for reading in (date, *date.rivals) if reading.is_instants]
        for tag in self._stated.all_dates_in_tags():
            if not tag.is_instants:
                continue
            exact = [reading for reading in readings if np.array_equal(reading.firsts, tag.firsts)]
            close = [reading for reading in readings if not len(disagreeing_files(reading, tag))]
            matching = exact or close
            if len(matching) == 1:
                return replace(matching[0], rivals=())
        return date

    def _overlapping_dates(self, part: names.NamePart) -> list[DimensionGuess]:
        """Return the dates in the name that share some of their text with a part. A bare year does not count."""
        dates = [date for date in self.name_dates.dates if not date.is_only_a_year]
        return [date.guess for date in dates if date.overlaps(part.start, part.end)]

    def _with_role(self, guess: DimensionGuess, part: names.NamePart) -> DimensionGuess:
        """Give the guess for a part of the name its role, and name its dimension after that role."""
        values = guess.firsts.tolist()
        is_in_date = any(is_function_of(values, date.firsts.tolist()) for date in self._overlapping_dates(part))
        is_lead = not (is_in_date or part.is_long) and self._lies_between_dates(guess)
        role = "step" if is_lead else part.role
        dim = self.files.free_name(role) if role else ""
        is_doubtful = not (role or part.is_reused or names.are_different_words(part.texts))
        guess = replace(guess, dim=dim, role=role, is_doubtful=is_doubtful, is_in_date=is_in_date)
        if is_lead or not part.other_role or self._has_role(part.other_role):
            return guess
        rival = replace(guess, dim=self.files.free_name(part.other_role), role=part.other_role)
        return replace(guess, rivals=(rival,))

    def _lies_between_dates(self, number: DimensionGuess) -> bool:
        """Return whether a number in the name is the time from what may be each file's run to another of its dates."""
        dates = list(self._stated.guesses)
        for date in self._name_readings:
            dates += [date, *date.rivals]
        starts = [date for date in dates if date.is_reference or not date.is_stored]
        return any(is_start_of(start, time, number) for start in starts for time in dates)
