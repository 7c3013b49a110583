"""A catalog as the manual describes it, in plain xarray. It imports nothing of virtualref."""

import copy
import itertools
from dataclasses import dataclass, field, replace
from pathlib import Path

import numpy as np
import xarray as xr


class Refused(Exception):
    """No right dataset exists."""


@dataclass(frozen=True, eq=False)
class File:
    """One version of a file. A renamed or touched file keeps its `dataset`."""

    path: str
    stamp: int
    dataset: xr.Dataset
    days: tuple[int, ...]
    member: int
    is_supported: bool
    unwritten: tuple[tuple[str, int], ...]
    gain: float


@dataclass
class Model:
    dims: list[str]
    by_index: bool
    settings: dict
    files: list[File] = field(default_factory=list)  # as they were when appended, in order of arrival
    stacks: dict[tuple, list[int]] = field(default_factory=dict)  # for each cell, who has it; the first wins
    dropped: set[int] = field(default_factory=set)
    descends: dict[str, bool] = field(default_factory=dict)
    merged: set[tuple] = field(default_factory=set)  # a cell, and two files that must agree there
    met: set[frozenset] = field(default_factory=set)  # two files between which a conflict was once settled
    prepared: dict = field(default_factory=dict)  # a cache, which all copies share
    may_refuse: bool = False  # whether the last append met a conflict that had been settled before

    def copy(self):
        stacks = {cell: list(stack) for cell, stack in self.stacks.items()}
        names = ("settings", "files", "dropped", "descends", "merged", "met")
        changing = {name: copy.copy(getattr(self, name)) for name in names}
        return Model(self.dims, self.by_index, stacks=stacks, prepared=self.prepared, **changing)

    def held(self):
        return sorted({number for stack in self.stacks.values() for number in stack})

    def labels(self, axis=0):
        return sorted({cell[axis] for cell, stack in self.stacks.items() if stack})

    def cells(self, number):
        file = self.files[number]
        labels = [(number, at) for at in range(len(file.days))] if self.by_index else file.days
        return [(label, file.member)[: len(self.dims)] for label in labels]

    def is_named(self, name, setting):
        is_made = setting == "expand" and name.rpartition("/")[2] in ("angle", "valid_time")
        return is_made or name.rpartition("/")[2] in (self.settings.get(setting) or ())

    # Changes

    def append(self, files, disk, on_conflict, force=False):
        known = {file.path: number for number, file in enumerate(self.files)}
        moves = {file.path: self._moved(file, disk) for file in files}
        moves = {path: number for path, number in moves.items() if number is not None or path not in known}
        for number in {known[path] for path in moves if path in known} - set(moves.values()):
            self.files[number] = replace(self.files[number], path="", stamp=0)  # it was overwritten
            self.drop(lambda _, file: not file.path)
        known = {path: None if number in moves.values() else number for path, number in known.items()} | moves
        fresh = [file for file in files if known[file.path] is None]
        for file in fresh if self.by_index else sorted(fresh, key=lambda file: (min(file.days), file.member)):
            known[file.path] = len(self.files)
            self.files.append(file)
        claims = {}
        for file in files:
            number, old = known[file.path], self.files[known[file.path]]
            if file in fresh:
                claims[number] = dict.fromkeys(self.cells(number), (set(), True))
            elif force or (old.path, old.stamp) != (file.path, file.stamp):
                claims[number] = self._renew(number, file, on_conflict, force)
        for number, cells in claims.items():
            if not (self.files[number].is_supported or self.settings.get("on_unsupported") == "skip"):
                raise Refused("unsupported")
            self._claim(number, cells, on_conflict)
        for cell in {cell for number in claims for cell in self.cells(number)}:
            self._prune(cell)
            self._check_merged(cell, claims)
        self.dropped -= set(self.held())

    def configure(self, settings):
        """Files that come to share a variable must agree in it."""
        settled = {
            (one, other) for cell, one, other in self._sharing() if (cell, frozenset((one, other))) not in self.merged
        }
        self.settings |= settings
        if any(not self.files[n].is_supported for n in self.held()) and self.settings.get("on_unsupported") != "skip":
            raise Refused("unsupported")
        for cell, one, other in self._sharing():
            if (one, other) not in settled and not self._agree(one, other, cell):
                self.may_refuse = True
                if frozenset((one, other)) not in self.met:
                    raise Refused("conflict")

    def _sharing(self):
        pairs = (
            (cell, *pair) for cell, stack in self.stacks.items() for pair in itertools.combinations(sorted(stack), 2)
        )
        return [(cell, one, other) for cell, one, other in pairs if self._holds(one, cell) & self._holds(other, cell)]

    def _agree(self, one, other, cell):
        shared = self._holds(one, cell) & self._holds(other, cell) - {""}
        expanded = {name for name in self._full(one) & self._full(other) if self.is_named(name, "expand")}
        for name in shared | expanded:
            ours, theirs = (self._value(number, name, cell) for number in (one, other))
            if not ours.transpose(*theirs.dims).equals(theirs):
                return False
        return True

    def _moved(self, file, disk):
        """The same stamp is evidence; and with real labels, the same name."""
        for number, old in enumerate(self.files):
            same_name = not self.by_index and Path(old.path).name == Path(file.path).name
            has_left = old.path not in disk or (old.stamp == file.stamp != disk[old.path].stamp)
            if old.path and has_left and old.dataset is file.dataset and (old.stamp == file.stamp or same_name):
                return number
        return None

    def _renew(self, number, file, on_conflict, force):
        """By cell of a known file: the variables whose conflicts were settled, and whether it is claimed anew."""
        old, before = self.files[number], {cell: self._holds(number, cell) for cell in self.cells(number)}
        self.files[number] = file
        now = {cell: self._holds(number, cell) for cell in self.cells(number)}
        is_filled_in = before != now and all(cell in now and before[cell] <= now[cell] for cell in before)
        has_grown = set(before) < set(now) or is_filled_in
        has_grown = has_grown and (not self.by_index or file.days[: len(before)] == old.days)
        stands = not force and (old.path != file.path or has_grown)
        keeps = stands or (on_conflict != "replace" and number not in self.dropped)
        for cell in before:
            if number in self.stacks.get(cell, ()) and not (keeps and cell in now):
                self.stacks[cell].remove(number)
        kept = {cell for cell in before if number in self.stacks[cell] or (stands and now[cell] <= before[cell])}
        return {cell: (before.get(cell, set()) if keeps else set(), cell not in kept) for cell in now}

    def _claim(self, number, cells, on_conflict):
        for cell, (settled, is_new) in cells.items():
            stack = self.stacks.setdefault(cell, [])
            others = [other for other in stack if other != number]
            own, shared, equals = self._holds(number, cell), set(), []
            for other in others:
                theirs, pair = self._holds(other, cell), (cell, frozenset((number, other)))
                have_merged = pair in self.merged and number in stack and not is_new
                self.merged.discard(pair)
                may_merge = have_merged or (own - theirs and theirs - own and own & theirs - settled)
                if may_merge and self._agree(number, other, cell):
                    equals += [pair] * (is_new or have_merged)
                else:
                    self.met |= {pair[1]} if own & theirs else set()
                    shared, settled = shared | own & theirs, settled - theirs if have_merged else settled
            self.merged.update(equals if not shared - settled else ())
            if not (is_new or (number in stack and shared - settled)):
                continue
            if shared and on_conflict == "error":
                self.may_refuse = True
                if shared - settled:
                    raise Refused("conflict")
            stack[:] = [number, *others] if shared - settled and on_conflict == "replace" else [*others, number]

    def _prune(self, cell):
        ordered = sorted(self.stacks.get(cell, ()), key=lambda number: not self._holds(number, cell))
        for at, number in enumerate(ordered):
            above = [other for other in ordered[:at] if (cell, frozenset((number, other))) not in self.merged]
            declared = set().union(*map(self._data, above))
            held = set().union(*(self._holds(other, cell) for other in above))
            if self._data(number) <= declared and set() < self._holds(number, cell) <= held:
                self.stacks[cell].remove(number)

    def _check_merged(self, cell, new):
        for one, other in itertools.combinations([n for n in self.stacks.get(cell, ()) if self._holds(n, cell)], 2):
            if {one, other} & new.keys() and not self._holds(one, cell) & self._holds(other, cell):
                for name in self._full(one) & self._full(other) - self._absent(one, cell) - self._absent(other, cell):
                    _agreed([self._value(number, name, cell) for number in (one, other)], ragged=True)

    def drop(self, is_dropped):
        """`is_dropped` takes a cell and a file."""
        before = set(self.held())
        for cell, stack in self.stacks.items():
            stack[:] = [number for number in stack if not is_dropped(cell, self.files[number])]
        self.dropped |= before - set(self.held())

    # The dataset

    def part(self, number):
        """A file's variables, turned to lie like the first file, without those that are left out."""
        dataset, group = self._prepared(number), self.settings.get("group")
        for dim in {"y", "x"} & set(dataset.coords):
            descends = bool(dataset[dim].values[0] > dataset[dim].values[-1])
            if self.descends.setdefault(dim, descends) != descends:
                dataset = dataset.isel({dim: slice(None, None, -1)})
        return {
            name: variable
            for name, variable in dataset.variables.items()
            if (name.startswith(f"{group}/") if group else name != "time" or self.by_index)
            and not self.is_named(name, "drop_variables")
        }

    def _prepared(self, number):
        file, names = self.files[number], self.settings.get("rename") or {}
        key = (file.dataset, str([self.settings.get(name) for name in ("rename", "isel", "set_attrs", "promote")]))
        if (id(key[0]), key[1]) not in self.prepared:
            dataset = file.dataset.rename({old: new for old, new in names.items() if old in file.dataset.variables})
            dataset = dataset.isel(self.settings.get("isel") or {}, missing_dims="ignore")
            if self.settings.get("set_attrs") and "v" in dataset:
                dataset = dataset.assign(v=dataset["v"].variable + file.gain)
            if self.settings.get("promote"):
                dataset = dataset.assign({f"{self.settings.get('group', '')}/angle".lstrip("/"): file.gain})
            if "origin" in dataset:
                dataset = dataset.assign(valid_time=dataset["time"].variable.to_base_variable())
            self.prepared[id(key[0]), key[1]] = key, dataset
        return self.prepared[id(key[0]), key[1]][1]

    def along(self, number, name):
        dataset = self._prepared(number)
        gains = name not in (*dataset.dims, "time") and not self.is_named(name, "identical")
        return [
            dim
            for dim in self.dims
            if dim in (*dataset[name].dims, name)
            or self.is_named(name, "expand")
            or (dim not in dataset.dims and gains)
        ]

    def _full(self, number):
        return {name for name in self.part(number) if self.along(number, name) == self.dims}

    def _data(self, number):
        """The variables that a file is for."""
        names = self._full(number) - {"time", "issued"}
        return {name for name in names if not self.is_named(name, "expand")} or {*self._full(number), ""}

    def _absent(self, number, cell):
        file = self.files[number]
        names = {name for name, day in file.unwritten if day == file.days[self.cells(number).index(cell)]}
        return names | ({"u2"} if "u" in names else set())

    def _holds(self, number, cell):
        return self._data(number) - self._absent(number, cell)

    def _value(self, number, name, cell):
        variable = self.part(number)[name]
        return variable.isel(time=self.cells(number).index(cell)) if "time" in variable.dims else variable

    def fields(self):
        names = {name for number in self.held() for name in self._data(number) if name in ("u", "v", "g/u", "g/v")}
        return sorted(names)

    def coverage(self, name):
        labels = [self.labels(axis) for axis in range(len(self.dims))]
        held = [
            any(name in self._holds(n, cell) for n in self.stacks.get(cell, ())) for cell in itertools.product(*labels)
        ]
        return np.reshape(held, [*map(len, labels)])

    def dataset(self):
        """By path, each variable. Raises Refused."""
        parts = {number: self.part(number) for number in self.held()}
        ragged, sizes = self.settings.get("ragged") or (), {}
        variables = [item for part in parts.values() for item in part.items()]
        is_loose = lambda name: name == "level" and self.is_named(name, "identical") and not ragged  # noqa: E731
        for name, variable in sorted(variables, key=lambda item: is_loose(item[0])):
            for dim, size in variable.sizes.items():
                if sizes.setdefault(dim, size) == size or dim in (*ragged, "time"):
                    sizes[dim] = max(sizes[dim], size)
                elif is_loose(name):
                    self.may_refuse = True
                else:
                    raise Refused("lengths")
        labels = {dim: self.labels(axis) for axis, dim in enumerate(self.dims)}
        names = dict.fromkeys(name for part in parts.values() for name in part)
        return {name: self._joined(name, parts, labels, sizes) for name in names}

    def _joined(self, name, parts, labels, sizes):
        first = next(number for number, part in parts.items() if name in part)
        along, own = self.along(first, name), [dim for dim in parts[first][name].dims if dim != "time"]
        offers = {}  # by place: the value that each file has there
        for cell, stack in self.stacks.items():
            place = tuple(label for dim, label in zip(self.dims, cell, strict=True) if dim in along)
            stack = sorted(stack, key=lambda number: not self._holds(number, cell))
            for number in (number for number in stack if name in parts[number].keys() - self._absent(number, cell)):
                variable = parts[number][name]
                variable = variable.isel(time=self.cells(number).index(cell)) if "time" in variable.dims else variable
                offers.setdefault(place, {})[number] = variable.transpose(*own).to_base_variable()
        is_ragged = name in (self.settings.get("ragged") or ())
        is_time = parts[first][name].dtype.kind == "M"
        shape = [len(labels[dim]) for dim in along] + [sizes[dim] for dim in own]
        values = np.full(shape, np.datetime64("NaT", "ns") if is_time else np.nan)
        for place, offered in offers.items():
            if along == self.dims:
                if name.endswith("angle") and (suppliers := [n for n in offered if self._holds(n, place)]):
                    _agreed([offered[number] for number in suppliers], ragged=False)
                value = next(iter(offered.values()))
            elif self.is_named(name, "identical") and not is_ragged:
                value = next(offered[n] for n in sorted(offered) if list(offered[n].shape) == shape[len(along) :])
            elif name == "mask" and (tolerance := self.settings.get("tolerance")):
                value = offered[min(offered)]
                if any(abs(other - value).max() > tolerance for other in offered.values()):
                    raise Refused("values")
            else:
                value = _agreed(list(offered.values()), ragged=is_ragged)
            at = [labels[dim].index(label) for dim, label in zip(along, place, strict=True)]
            values[(*at, *map(slice, value.shape))] = value.values
        return xr.Variable([*along, *own], values)


def _agreed(variables, *, ragged):
    """The longest, of which each of the others must be the start."""
    longest = max(variables, key=lambda variable: variable.size)
    for variable in variables:
        start = longest.isel({dim: slice(size) for dim, size in variable.sizes.items()}) if ragged else longest
        if not variable.transpose(*longest.dims).equals(start):
            raise Refused("values")
    return longest
