"""Adding files to an archive: each goes in whole, or is refused and leaves no trace."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from functools import partial
from typing import Any

import numpy as np

from virtualref.combine.archive import Archive
from virtualref.combine.arrival import Arrival
from virtualref.combine.assemble import Assembly, first_files
from virtualref.combine.conflicts import Ruling, settle
from virtualref.combine.labels import Labels
from virtualref.combine.segment import Record, State
from virtualref.combine.settings import OnConflict
from virtualref.combine.shaping import Shaping
from virtualref.combine.structure import LabelKinds, Structure
from virtualref.combine.values import SharedValues, find_loss
from virtualref.errors import CombineError
from virtualref.model.cf import ValueType
from virtualref.read import Reader


@dataclass(slots=True)
class Admission:
    """The new archive, and what became of each arrival's URL."""

    archive: Archive
    added: list[str] = field(default_factory=list)
    replaced: list[str] = field(default_factory=list)  # it changed, or took a label from another file
    skipped: list[str] = field(default_factory=list)  # other files supply all that it has
    rejected: dict[str, CombineError] = field(default_factory=dict)


def admit(archive: Archive, arrivals: Sequence[Arrival], on_conflict: OnConflict, reader: Reader) -> Admission:
    """Decide on arrivals with distinct URLs. A known URL takes the place of its old row."""
    known = archive.find(arrival.url for arrival in arrivals)
    earlier = {record.id: record for record in archive.records(np.array(list(known.values()), np.int64), tables=False)}
    unfit: dict[str, CombineError] = {}
    losers: dict[str, CombineError] = {}
    # Each refusal changes what the others must agree with, so go round until nobody is refused.
    while pending := [arrival for arrival in arrivals if arrival.url not in unfit and arrival.url not in losers]:
        trial = _Trial(archive, pending, known, reader)
        if found := dict(trial.unlabelled()):
            unfit |= found
            continue
        ruling = trial.settle(earlier, on_conflict)
        if ruling.rejected:
            losers |= {trial.arrivals[number].url: error for number, error in ruling.rejected.items()}
            continue
        result, found = trial.check(ruling)
        if found:
            unfit |= found
            losers = {}  # the file that one of them lost to may be out now
            continue
        admission = Admission(result, rejected=unfit | losers)
        for number, arrival in trial.given.items():
            was_held = number in earlier and earlier[number].state == State.HELD
            if ruling.records[number].state != State.HELD:
                admission.skipped.append(arrival.url)
            else:
                (admission.replaced if was_held or number in ruling.displacing else admission.added).append(arrival.url)
        return admission
    return Admission(archive, rejected=unfit | losers)


class _Trial:
    """One attempt to add some arrivals."""

    def __init__(self, archive: Archive, arrivals: Sequence[Arrival], known: Mapping[str, int], reader: Reader) -> None:
        self._archive, self._reader = archive, reader
        ordered = _by_label(arrivals)
        fresh = iter(range(len(archive), len(archive) + len(arrivals)))
        ids = {arrival.url: known[arrival.url] if arrival.url in known else next(fresh) for arrival in ordered}
        self.arrivals = {ids[arrival.url]: arrival for arrival in ordered}
        self.given = {ids[arrival.url]: arrival for arrival in arrivals}
        self._records = {number: arrival.record(number) for number, arrival in self.arrivals.items()}

    def _others(self, archive: Archive) -> Iterator[tuple[int, Callable[[], str]]]:
        """The forms of the held files that are not among the arrivals, each with the URL of one such file."""
        others = archive.held[~np.isin(archive.held, list(self.arrivals))]
        for number, file in first_files(archive, others).items():
            yield number, partial(_url, archive, file)

    def unlabelled(self) -> Iterator[tuple[str, CombineError]]:
        """The arrivals whose labels cannot be ordered among the others."""
        kinds = LabelKinds(self._archive.settings.dims)
        for number, url in self._others(self._archive):
            kinds.add(self._archive.form(number), url)
        for arrival in self.given.values():
            try:
                kinds.check(arrival.entry.form, arrival.url)
                kinds.add(arrival.entry.form, partial(str, arrival.url))
            except CombineError as error:
                yield arrival.url, error

    def settle(self, earlier: Mapping[int, Record], on_conflict: OnConflict) -> Ruling:
        trial = self._archive.extended(list(self._records.values()))
        try:
            return settle(trial, [self._records[number] for number in self.given], earlier, on_conflict)
        except ValueError as error:
            urls = ", ".join(arrival.url for arrival in list(self.given.values())[:3])
            raise CombineError(
                f"cannot place {urls} among the other files' labels: {error}. Pass another label=."
            ) from error

    def check(self, ruling: Ruling) -> tuple[Archive, dict[str, CombineError]]:
        """The archive with the arrivals in it, which is sound only if none of them is refused."""
        settings, template = self._archive.settings, self._archive.template
        held = {
            number: arrival for number, arrival in self.arrivals.items() if ruling.records[number].state == State.HELD
        }
        firsts: dict[bytes, Arrival] = {}
        for arrival in held.values():
            firsts.setdefault(arrival.entry.form_data, arrival)
        for arrival in firsts.values():
            template = template.with_file(
                arrival.contents, arrival.entry.form, dict(zip(settings.dims, arrival.labels, strict=True))
            )
        trial = self._archive.extended([ruling.records[number] for number in sorted(ruling.records)], template=template)
        shaping = Shaping(settings, template)
        structure, shared = Structure(shaping), SharedValues(trial, list(held), shaping, self._reader)
        for number, url in self._others(trial):
            structure.add(trial.form(number), url)
        refused = {}
        for number, arrival in held.items():
            try:
                structure.check(arrival.entry.form, arrival.url)
                shared.check(number, arrival.entry)
            except CombineError as error:
                refused[arrival.url] = error
            else:
                structure.add(arrival.entry.form, partial(str, arrival.url))
                shared.accept(number)
        return trial, refused or dict(self._losses(trial, held))

    def _losses(self, trial: Archive, held: Mapping[int, Arrival]) -> Iterator[tuple[str, CombineError]]:
        """Promotion to float is exact but for large 64-bit integers, and only their values can tell."""
        forms = {number: trial.form(number) for number in first_files(trial, trial.held)}
        wide = {path for form in forms.values() for path, variable in form.variables.items() if _is_wide(variable.kind)}
        arrays = Assembly(trial).group().all_arrays() if wide and held else {}
        for path in wide & set(arrays):
            array, target = arrays[path], arrays[path].target
            if target is None or not target.can_lose(np.dtype(np.int64)):
                continue
            before = Assembly(self._archive).group().all_arrays().get(path)
            checked = before is not None and before.target is not None and before.target.can_lose(np.dtype(np.int64))
            risky = [
                number
                for number, form in forms.items()
                if path in form.variables and _is_wide(form.variables[path].kind)
            ]
            files = array.pieces.number
            rows = np.flatnonzero(np.isin(trial.forms[files], risky) & (np.isin(files, list(held)) | (not checked)))
            for row, cause in find_loss(array, rows, self._reader):
                others = [file for file in trial.held.tolist() if trial.forms[file] not in risky]
                culprit = (
                    int(files[row]) if files[row] in held else next((f for f in others if f in held), next(iter(held)))
                )
                other = culprit if culprit != files[row] else others[0] if others else None
                reason = f"{_url(trial, other)} has another type or lacks it" if other is not None else "it has gaps"
                yield (
                    held[culprit].url,
                    CombineError(
                        f"cannot combine {path!r}: {reason}, so it would become {array.dtype}, but in "
                        f"{_url(trial, int(files[row]))} it is a 64-bit integer and {cause}. "
                        f"Pass drop_variables=[{path!r}]."
                    ),
                )
                return


def _is_wide(kind: ValueType) -> bool:
    return kind.clock is None and kind.decoded.kind in "iu" and kind.decoded.itemsize == 8


def _url(archive: Archive, file: int) -> str:
    return archive.urls(np.array([file]))[0]


def _by_label(arrivals: Sequence[Arrival]) -> list[Arrival]:
    """Lowest label first. Where any label is "index", the order given is the order of the dataset."""
    if any(found.kind is None for arrival in arrivals for found in arrival.labels):
        return list(arrivals)
    return sorted(arrivals, key=lambda arrival: [_lowest(found) for found in arrival.labels])


def _lowest(labels: Labels) -> tuple[bool, Any]:
    key = min(labels.keys) if labels.keys.dtype == object else labels.keys.min().item()
    clock = labels.kind and labels.kind.clock
    return isinstance(key, str), key * 1000 if clock and clock.cftime else key
