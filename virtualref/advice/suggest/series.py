"""Detecting that files belong to several series, although no two of them have the same time.

A band, a polarisation or a quantity is often stated only in the name. So a part of the names that varies and repeats
counts against one series, unless the plan or the files account for it, or it is known to be harmless.
"""

from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import replace
from itertools import chain, groupby
from typing import NamedTuple

from virtualref.advice.suggest import names
from virtualref.advice.suggest.candidates import DimensionGuesser
from virtualref.advice.suggest.clashes import data_variables
from virtualref.advice.suggest.guess import DimensionGuess, is_function_of
from virtualref.advice.suggest.plan import DimensionPlan
from virtualref.storage import urls

_MOST_NUMBERED_KINDS = 16  # more numbers than that count granules or orbits


class Mixture(NamedTuple):
    """A difference between the names of files that a plan puts in one series."""

    urls: tuple[str, str]  # of two such files
    part: DimensionGuess | None  # a dimension that would keep them apart
    is_sure: bool  # whether the names say what differs


def find_mixture(plan: DimensionPlan, candidates: DimensionGuesser) -> Mixture | None:
    """Return the first difference between the files' names that nothing accounts for, or None if there is none."""
    time = plan.time
    if time is None or not time.labels or not time.varies:
        return None
    series = _series_keys(plan, candidates)
    parts = [guess for guess in candidates.others if guess.origin == "name" and not guess.is_in_date]
    differences = chain(
        _distinguishing_words(time, series, candidates), _alternating_numbers(plan, parts, series, candidates)
    )
    values = next(differences, None)
    if values is None:
        return None
    first, second = _two_that_differ(values, series)
    examples = (candidates.scans[first].source.url, candidates.scans[second].source.url)
    fitting = [part for part in parts if is_function_of(values, part.firsts.tolist())]
    if not fitting:
        return Mixture(examples, part=None, is_sure=False)
    part = min(fitting, key=lambda part: (len(set(part.firsts.tolist())), not part.role))
    return Mixture(examples, part=replace(part, is_doubtful=False), is_sure=bool(part.role))


def _series_keys(plan: DimensionPlan, candidates: DimensionGuesser) -> list[object]:
    """Return a key for each file's series: its variables, and its labels other than its time and its place on a map."""
    dims = [guess for guess in plan.dims[1:] if guess.labels and guess not in candidates.mosaic.sides]
    shown = [guess.firsts - plan.dims[0].firsts if guess.is_since else guess.firsts for guess in dims]
    shown += [guess.firsts for guess in candidates.identities]
    return list(zip(map(data_variables, candidates.scans), *shown, strict=True))


def _distinguishing_words(
    time: DimensionGuess, series: Sequence[object], candidates: DimensionGuesser
) -> Iterator[Sequence[object]]:
    """Yield, for each word that suggests several series, whether each file's name has that word."""
    shared_slashes = candidates.urls[0].count("/") - names.unshared_part(candidates.urls).count("/")
    words = [_words_of(scan.source.url, shared_slashes) for scan in candidates.scans]
    starts = time.firsts.tolist()
    times_by_word = defaultdict(set)
    for start, file_words in zip(starts, words, strict=True):
        for word in file_words:
            times_by_word[word].add(start)
    varying = sorted(times_by_word.keys() - frozenset.intersection(*words))
    tiles = list(zip(series, candidates.mosaic.places, strict=True))
    bands = set(filter(names.is_band_word, varying))
    for word in varying:
        has_it = [word in file_words for file_words in words]
        if word in bands and len(bands) > 1:
            distinguishes = not is_function_of(has_it, series)
        else:
            # Files that have their own times name their variables too, so a scenario may take over from a history.
            is_harmless = is_function_of(has_it, tiles) or (time.is_stored and _are_eras(has_it, starts))
            distinguishes = len(times_by_word[word]) > 1 and not is_harmless
        if distinguishes:
            yield has_it


def _words_of(url: str, shared_slashes: int) -> frozenset[str]:
    """Return the words of a file's name without its extension, and of the folders that not all files share."""
    folders = url.split("/")[shared_slashes + 1 : -1]
    name = urls.file_name(url)
    return names.words_in("/".join([*folders, name.rpartition(".")[0] or name]))


def _alternating_numbers(
    plan: DimensionPlan, parts: Sequence[DimensionGuess], series: Sequence[object], candidates: DimensionGuesser
) -> Iterator[Sequence[object]]:
    """Yield the values of each number in the names that alternates over time, and follows no calendar or clock."""
    time = plan.dims[0]
    if not time.is_instants or plan.is_final:  # where files conflict, a number may be that of a correction
        return
    starts = time.firsts.tolist()
    cycles = [[moment.strftime(fields) for moment in time.moments] for fields in ("%H%M", "%d", "%m%d", "%j")]
    tiles = list(zip(series, candidates.mosaic.places, strict=True))
    has_valid_times = time.is_stored or any(guess.is_since for guess in plan.dims)
    numbers = {part.rule: part for part in candidates.parts if part.is_decimal or min(part.texts).isdigit()}
    for guess in parts:
        if guess.rule not in numbers or (has_valid_times and guess.role in ("step", "cycle")):
            continue
        part = numbers[guess.rule]
        values = guess.firsts.tolist()
        times_by_value = Counter(value for value, _ in set(zip(values, starts, strict=True)))
        repeats = part.is_reused and max(times_by_value.values()) > 1 and len(part.texts) <= _MOST_NUMBERED_KINDS
        is_harmless = all(names.is_harmless_number(part.prefix + text) for text in part.texts)
        is_explained = is_function_of(values, tiles) or any(_are_eras(values, keys) for keys in (starts, *cycles))
        if repeats and not (is_harmless or is_explained):
            yield values


def _are_eras(values: Sequence[object], keys: Sequence[int] | Sequence[str]) -> bool:
    """Return whether each value occurs in one unbroken stretch, when the files are sorted by their keys."""
    ordered = [values[file] for file in sorted(range(len(keys)), key=keys.__getitem__)]
    return is_function_of(values, keys) and len(list(groupby(ordered))) == len(set(values))


def _two_that_differ(values: Sequence[object], series: Sequence[object]) -> tuple[int, int]:
    """Return the numbers of two files that are in the same series but have different values."""
    first_of_series: dict[object, int] = {}
    for file, key in enumerate(series):
        first = first_of_series.setdefault(key, file)
        if values[first] != values[file]:
            return first, file
    raise AssertionError("the values are equal within every series")
