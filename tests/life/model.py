"""The dataset of a catalog as the manual describes it, in plain xarray. It imports nothing of virtualref."""

import itertools
from dataclasses import dataclass, field

import numpy as np
import xarray as xr


class Refused(Exception):
    """No right dataset exists."""


@dataclass(frozen=True, eq=False)
class File:
    """One version of a file. A renamed or touched file keeps its `data` and its `dataset`."""

    path: str
    stamp: float
    data: bytes
    dataset: xr.Dataset
    days: tuple[int, ...]
    member: int
    is_supported: bool
    unwritten: tuple[tuple[str, int], ...]
    gain: float
    method: str


@dataclass
class Supply:
    """Which files have which cells. `history.Model` changes that."""

    dims: list[str]
    by_index: bool
    settings: dict
    files: list[File] = field(default_factory=list)  # as they were when appended, in order of arrival
    ranks: dict[tuple, dict[int, float]] = field(default_factory=dict)  # by cell and file. Files of one rank agree
    descends: dict[str, bool] = field(default_factory=dict)
    prepared: dict = field(default_factory=dict)  # a cache, which all copies share
    may_refuse: bool = False  # whether the manual leaves it open if the last change is accepted

    @property
    def stacks(self):
        """For each cell, who has it. The first wins."""
        return {cell: sorted(ranks, key=lambda n: (-ranks[n], n)) for cell, ranks in self.ranks.items()}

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
            any(name in self._holds(n, cell) for n in self.ranks.get(cell, ())) for cell in itertools.product(*labels)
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
        for name in ("u", "u2", "v"):
            if len({self.files[number].method for number, part in parts.items() if name in part}) > 1:
                raise Refused("meaning")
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
                    agreed([offered[number] for number in suppliers], ragged=False)
                value = next(iter(offered.values()))
            elif self.is_named(name, "identical") and not is_ragged:
                value = next(offered[n] for n in sorted(offered) if list(offered[n].shape) == shape[len(along) :])
            elif name == "mask" and (tolerance := self.settings.get("tolerance")):
                value = offered[min(offered)]
                if any(abs(other - value).max() > tolerance for other in offered.values()):
                    raise Refused("values")
            else:
                value = agreed(list(offered.values()), ragged=is_ragged)
            at = [labels[dim].index(label) for dim, label in zip(along, place, strict=True)]
            values[(*at, *map(slice, value.shape))] = value.values
        return xr.Variable([*along, *own], values)


def agreed(variables, *, ragged):
    """The longest, of which each of the others must be the start."""
    longest = max(variables, key=lambda variable: variable.size)
    for variable in variables:
        start = longest.isel({dim: slice(size) for dim, size in variable.sizes.items()}) if ragged else longest
        if not variable.transpose(*longest.dims).equals(start):
            raise Refused("values")
    return longest
