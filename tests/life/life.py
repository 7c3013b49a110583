"""An archive's life: drawn steps that change its files and its catalog, and the same in the model."""

import itertools
import os
import random
import re
import shutil
from collections import Counter
from dataclasses import replace
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import xarray as xr

import virtualref as vr
from tests.life import feed, rasters, routes
from tests.life.files import Contents, World, time_of, write, write_empty
from tests.life.model import File, Model, Refused

LABELS = {
    "default": None,
    "var": "var:issued",
    "attr": "attr:run",
    "attrs": "attr:month+/day:%Y-%m%d",
    "text": "var:issued:%Y%m%d",
    "since": "since:origin",
    "name": "name:%Y-%m-%d",
    "regex": r"regex:/(\d{4}-\d\d-\d\d)_",
    "function": lambda url: Path(url).name[:10],
    "index": "index",
}
SETTINGS = [
    ("expand", "orbit"),
    ("expand", "mask"),
    ("identical", "orbit"),
    ("identical", "mask"),
    ("identical", "level"),
    ("ragged", "level"),
    ("drop_variables", "y"),
    ("drop_variables", "v"),
    ("drop_variables", "mask"),
    ("on_unsupported", "skip"),
]

# Each of the settings that are not lists, with the values that it goes between.
PREPARING = {
    "rename": [{"height": "level"}, {"height": "level", "u2": "u"}, {"height": "level", "u2": "u"}],
    "isel": [{"expver": 0}, {"expver": -1}],
    "set_attrs": [None, {"v": {"add_offset": "attr:v/gain"}}],
    "promote": [None, {"angle": "angle"}],
    "tolerance": [None, 0.01],
}
HDF5_NAMES = {"u": ["y", "x"], "v": ["y", "x"]}


def draw_world(rng, format=None):
    if format:
        steps = rng.choice(["none", "several"]) if format == "grib" else "none"
        labels = ["default"] * 3 * (format == "grib") + ["name", "regex", "function"] * (steps == "none")
        return World(
            format, rng.choice(labels), steps, format == "grib", rng.random() < 0.2, False, rng.choice([0, 0.5])
        )
    format = rng.choice(["netcdf"] * 6 + ["netcdf3", "hdf5"])
    steps = "none" if format == "hdf5" else rng.choice(["none", "one", "several", "several", "several"])
    labels = (
        ["index", "attr"]
        if format == "hdf5"
        else ["default", "default", "default", "index", "index", "var", "text", "since"]
    )
    label = rng.choice(labels if steps == "several" else [*labels, "attr", "attrs", "name", "regex", "function"])
    has_times = label in ("default", "since") or (format != "hdf5" and rng.random() < 0.5)
    has_members, has_groups = label != "index" and rng.random() < 0.2, format == "netcdf" and rng.random() < 0.5
    return World(format, label, steps, has_times, has_members, has_groups, rng.choice([0, 0, 0.5, 1]))


class Life:
    """`tally` counts what happened, so that a test can see that the checks had something to check.

    The model knows files by their paths. The catalog knows them by `url`, which may lead through a server.
    """

    def __init__(self, folder, seed, url=str, storage_options=None, format=None):
        self.url, self.storage_options = url, storage_options
        self.folder, self.rng, self.tally, self.log = folder, random.Random(seed), Counter(), []
        self.world = world = draw_world(self.rng, format)
        self.has_dates = world.label not in ("index", "since")
        self.catalog = vr.Catalog(folder / "catalog.vref", storage_options=storage_options)
        self.ticks = itertools.count(1)
        self.data, self.disk, self.contents = folder / "data0", {}, {}  # the last two by path
        self.versions = []  # the model at each, or None once expired
        self.drifts = set(self.rng.sample(["reversed", "transposed", "scale", "epoch", "variables", "stranger"], 2))
        self.drifts |= {"reversed"} if world.has_groups else {"stranger"} if world.format == "hdf5" else set()
        self.drifts |= {"unwritten"} if world.format in ("netcdf", "grib") and self.rng.random() < 0.4 else set()
        self.label = {"time": LABELS[world.label], **({"member": r"regex:_m(\d)"} if world.has_members else {})}
        self.model = Model(list(self.label), world.label == "index", {})
        settings = self.more_settings(self.rng.randrange(4))
        may_narrow = world.has_groups and world.label not in ("var", "text", "since")
        settings |= {"group": "g"} if may_narrow and self.rng.random() < 0.25 else {}
        self.preparing = {"dim_names": [None, HDF5_NAMES], "promote": PREPARING["promote"]}
        if world.format != "hdf5":
            self.preparing = {name: PREPARING[name] for name in self.rng.sample(list(PREPARING), 3)}
        self.drifts |= set(self.preparing) if not format else set()
        self.preparing = rasters.FORMATS[format].preparing if format else self.preparing
        settings |= {name: value for name, values in self.preparing.items() if (value := self.rng.choice(values))}
        first = self.save(self.new_path(contents := Contents((4,))), self.drifted(contents))
        assert self.append([first], "error", dim=list(self.label), **settings)

    def live(self, count):
        steps = [self.deliver] * 5 + [self.rewrite, self.grow, self.drop, self.correct, self.add_settings] * 2
        steps += [self.configure] * 3 + [self.begin_empty] * (
            self.world.format == "netcdf" and self.world.steps != "none"
        )
        steps += [
            *[self.fill_in] * 3 * ("unwritten" in self.drifts),
            *[self.touch, self.rewrite_static] * 3,
            self.rename,
            self.rotate,
            self.overwrite,
            self.copy,
            self.move_folder,
            self.delete,
            self.force,
            self.look_back,
        ]
        try:
            for _ in range(count):
                step = self.rng.choice(steps if self.disk else [self.deliver])
                self.log.append(step.__name__)
                self.tally[step.__name__] += 1
                step()
        except BaseException as error:
            error.add_note("\n".join(map(str, [self.world, *self.log])))
            raise

    # Files

    def is_likely(self, *names):
        """Files mostly differ where a setting allows it."""
        allowed = any(self.model.is_named(name, setting) for name in names for setting, _ in SETTINGS[:-1])
        allowed = allowed or any(map(self.model.settings.get, names))
        return self.rng.random() < (0.6 if allowed else 0.03)

    def drifted(self, contents):
        rng, has = self.rng, lambda drift: drift in self.drifts and self.rng.random() < 0.5
        may_skip = self.world.format in ("netcdf", "hdf5") and self.model.settings.get("on_unsupported") == "skip"
        return replace(
            contents,
            seed=rng.randrange(1000),
            levels=rng.choice([(0,), (0, 1, 2), (0, 1, 2), (1, 2)]) if self.is_likely("level") else (0, 1),
            orbit=rng.randrange(1, 9) * self.is_likely("orbit"),
            mask=rng.randrange(1, 9) * self.is_likely("mask"),
            reversed="y" * has("reversed") + "x" * has("reversed"),
            transposed=has("transposed"),
            compressed=rng.random() < self.world.compression,
            scale=rng.choice([0.125, 0.0625]) if has("scale") else None,
            epoch=1 + has("epoch"),
            stranger=has("stranger"),
            unsupported=may_skip and rng.random() < 0.3,
            unwritten=tuple(one for one in itertools.product(contents.variables, contents.days) if has("unwritten")),
            renamed=has("rename"),
            versions=rng.randrange(1, 3) * has("isel"),
            rounding=rng.choice([-1, 1]) / 256 * (has("tolerance") and self.is_likely("tolerance")),
            gain=1.0 + (has("set_attrs") or has("promote")) * (rng.random() < 0.5),
        )

    def new_contents(self):
        count = self.rng.randint(1, 3) if self.world.steps == "several" else 1
        days = (
            self.rng.sample(range(12), count) if self.rng.random() < 0.2 else np.arange(count) + self.rng.randrange(12)
        )
        variables = self.rng.choice(["u", "v", "uv"]) if "variables" in self.drifts else "uv"
        if variables == "v" and self.world.steps != "none" and not self.world.has_times:
            variables = "uv"  # or else dropping "v" would take the file's dimension with it
        member = self.rng.randrange(2) * self.world.has_members
        return self.drifted(Contents(tuple(map(int, days)), member, variables=variables))

    def new_path(self, contents):
        day = time_of(contents.days[0]).astype("M8[D]")
        return str(self.data / f"{day}_m{contents.member}_{self.rng.randrange(10**6)}.nc")

    def save(self, path, contents):
        if self.world.format in rasters.FORMATS:
            contents = rasters.FORMATS[self.world.format].possible(contents)
        dataset = write(self.world, contents, path, tick := next(self.ticks))
        self.log.append(f"  {Path(path).name}: {contents}")
        is_supported = not contents.unsupported or "group" in self.model.settings  # the odd dataset is in the root
        traits = (contents.days, contents.member, is_supported, contents.unwritten, contents.gain)
        self.disk[path] = File(path, tick, dataset, *traits)
        self.contents[path] = contents
        return path

    def carry(self, old, new, *, keep_stamp, keep_old=False):
        Path(new).parent.mkdir(exist_ok=True)
        shutil.copyfile(old, new)
        stamp = self.disk[old].stamp if keep_stamp else next(self.ticks)
        os.utime(new, (stamp, stamp))
        self.disk[new], self.contents[new] = replace(self.disk[old], path=new, stamp=stamp), self.contents[old]
        if not keep_old:
            self.remove(old)
        return new

    def remove(self, path):
        os.unlink(path)
        del self.disk[path]

    def any_path(self):
        return self.rng.choice(list(self.disk))

    def more_settings(self, count):
        settings = {}
        for name, value in self.rng.sample(SETTINGS, count):
            settings[name] = value if name == "on_unsupported" else [*settings.get(name, ()), value]
        return settings

    # Steps

    def deliver(self):
        many = [self.new_contents() for _ in range(self.rng.choice([1, 1, 2, 3]))]
        self.arrive([self.save(self.new_path(contents), contents) for contents in many])

    def correct(self):
        """Other values under another name, with the very same scan unless compressed. The old file may be gone."""
        old = self.any_path()
        contents = replace(self.contents[old], seed=self.rng.randrange(1000))
        if self.rng.random() < 0.6:
            if self.rng.random() < 0.5:
                self.drop("sources", old)
            self.remove(old)
        self.arrive([self.save(self.new_path(contents), contents)], "replace")
        self.drop("missing")

    def rewrite(self):
        path, kind = self.any_path(), self.rng.choice(["values", "drift", "labels"])
        old = self.contents[path]
        contents = self.drifted(old) if kind == "drift" else replace(old, seed=old.seed + 1)
        if kind == "labels" and self.world.label not in ("name", "regex", "function"):
            contents = replace(contents, days=self.new_contents().days)
            if self.model.by_index and not self.world.has_times:  # nothing could tell it from a file that grew
                contents = replace(contents, days=old.days)
        self.change(path, contents)

    def rewrite_static(self):
        """Mostly in the first held file, which is where a static variable is read."""
        held = (self.model.files[number].path for number in sorted(self.model.held()))
        path = next((path for path in held if path in self.disk and self.rng.random() < 0.8), self.any_path())
        contents = replace(old := self.contents[path], seed=old.seed + 1, mask=old.mask + 1)
        self.change(path, contents, self.rng.choice(["replace", "replace", None]))

    def grow(self):
        path = self.any_path()
        days = self.contents[path].days
        if self.world.steps == "several":
            self.change(path, replace(self.contents[path], days=(*days, max(days) + 1)))

    def fill_in(self):
        """Some fields that a file lacks are written: into it, or into another file, perhaps with a correction."""
        path = self.any_path()
        old = self.contents[path]
        filled = [one for one in old.unwritten if self.rng.random() < 0.7]
        if self.rng.random() < 0.3:
            return self.change(path, replace(old, unwritten=tuple(one for one in old.unwritten if one not in filled)))
        fields = list(itertools.product(old.variables, old.days))
        filled += self.rng.sample(fields, self.rng.randrange(2))
        contents = replace(old, seed=old.seed + 1, unwritten=tuple(one for one in fields if one not in filled))
        return self.arrive([self.save(self.new_path(contents), contents)])

    def change(self, path, contents, on_conflict=None):
        old, saved = (self.disk[path], self.contents[path]), Path(path).read_bytes()
        if not self.append([self.save(path, contents)], on_conflict):  # and then its producer takes it back
            Path(path).write_bytes(saved)
            os.utime(path, (old[0].stamp, old[0].stamp))
            self.disk[path], self.contents[path] = old
            self.check()

    def touch(self):
        path, stamp = self.any_path(), next(self.ticks)
        old, self.disk[path] = self.disk[path], replace(self.disk[path], stamp=stamp)
        os.utime(path, (stamp, stamp))
        self.check()
        if not self.append([path]):
            os.utime(path, (old.stamp, old.stamp))
            self.disk[path] = old

    def rename(self):
        old = self.any_path()
        self.arrive([self.carry(old, self.new_path(self.contents[old]), keep_stamp=True)])

    def rotate(self):
        """A file is renamed, and other values arrive under its name."""
        old = self.any_path()
        contents = replace(self.contents[old], seed=self.rng.randrange(1000))
        renamed = self.carry(old, self.new_path(contents), keep_stamp=True)
        self.arrive(self.rng.sample([renamed, self.save(old, contents)], 2))

    def overwrite(self):
        """A file is moved over another, as at the end of a rotation of fixed depth."""
        if len(self.disk) > 1 and self.world.label not in ("name", "regex", "function") and not self.world.has_members:
            old, new = self.rng.sample(list(self.disk), 2)
            self.arrive([self.carry(old, new, keep_stamp=True)])

    def copy(self):
        old = self.any_path()
        self.arrive([self.carry(old, self.new_path(self.contents[old]), keep_stamp=False, keep_old=True)])

    def move_folder(self):
        self.drop("missing")
        old, self.data = self.data, self.folder / f"data{next(self.ticks)}"
        how = self.rng.choice(["move", "relocate", *["copy"] * (not (self.model.by_index and self.world.has_times))])
        for path in list(self.disk):
            self.carry(path, str(self.data / Path(path).name), keep_stamp=how == "move")
        if how == "relocate" and not any(file.path.startswith(f"{old}/") for file in self.stale(self.data)):
            version = self.catalog.relocate(self.url(old), self.url(self.data)).version
            moved = ((file, file.path.replace(f"{old}/", f"{self.data}/")) for file in self.model.files)
            self.model = self.model.copy()
            self.model.files = [self.disk.get(path) or replace(file, path=path) for file, path in moved]
            return self.commit(version)
        self.arrive(sorted(self.disk))
        return self.drop("missing")

    def delete(self):
        self.remove(self.any_path())
        self.check()
        if self.rng.random() < 0.7:
            self.drop("missing")

    def force(self):
        self.append([self.any_path()], force=True)

    def add_settings(self):
        self.append([], **self.more_settings(self.rng.randint(1, 2)))

    def configure(self):
        """One setting is taken back, or gets another value."""
        choices = [(name, value) for name, values in self.preparing.items() for value in values]
        choices += [
            (name, self.model.settings[name][1:] if name != "on_unsupported" else None)
            for name, _ in SETTINGS
            if self.model.settings.get(name)
        ]
        settings, model = dict([self.rng.choice(choices)]), self.model.copy()
        self.log.append(f"  configure {settings}")
        if not self.stale(rewritten=True):
            self.attempt(model, lambda: model.configure(settings), lambda: self.catalog.configure(**settings))

    def begin_empty(self):
        """A file is first seen before it has any records."""
        contents = self.new_contents()
        write_empty(path := self.new_path(contents))
        result = self.catalog.append(self.url(path))
        assert result.skipped == self.catalog.append(self.url(path)).unchanged == [self.url(path)]
        self.commit(result.version)
        self.arrive([self.save(path, contents)])

    def label_of(self, day):
        return time_of(day) - time_of(0) if self.world.label == "since" else time_of(day)

    def drop(self, criterion=None, path=None):
        labels, held = self.model.labels(), [self.model.files[number].path for number in self.model.held()]
        criterion = criterion or self.rng.choice(["keep_last", "before", "labels", "sources"])
        gone = [path for path in held if path not in self.disk]
        if not labels or (criterion == "missing" and not gone) or path not in (None, *held):
            return
        at, path = self.rng.randrange(len(labels)), path or self.rng.choice(held)
        label = at if self.model.by_index else self.label_of(labels[at])
        paths = gone if criterion == "missing" else [path]
        criterion = "sources" if criterion == "missing" and gone == held else criterion  # else it suspects an outage
        value, is_dropped = {
            "keep_last": (len(labels) - at, lambda cell, file: cell[0] < labels[at]),
            "before": (label, lambda cell, file: cell[0] < labels[at]),
            "labels": ([label], lambda cell, file: cell[0] == labels[at]),
            "sources": (list(map(self.url, paths)), lambda cell, file: file.path in paths),
            "missing": (True, lambda cell, file: file.path in gone),
        }[criterion]
        if criterion == "before" and self.has_dates and self.rng.random() < 0.5:
            criterion, value = "older_than", pd.Timestamp.now("UTC").tz_localize(None) - label + pd.Timedelta("12h")
        self.log.append(f"  drop {criterion}={value}")
        change = self.catalog.drop(**{criterion: value})
        self.model = self.model.copy()
        self.model.drop(is_dropped)
        self.commit(change.version)

    def look_back(self):
        """Expire, lose the hint, and open an earlier version."""
        if self.rng.random() < 0.3:
            live = [number for number, model in enumerate(self.versions[:-1], 1) if model]
            assert self.catalog.expire(older_than=0).versions == live
            self.versions[:-1] = [None] * (len(self.versions) - 1)
        Path(self.catalog.url, "latest").unlink(missing_ok=True)
        self.catalog = vr.Catalog(self.catalog.url, storage_options=self.storage_options)
        assert [commit.expired for commit in self.catalog.history()] == [not model for model in self.versions]
        version = self.rng.randint(1, len(self.versions))
        if not self.versions[version - 1]:
            with pytest.raises(vr.CatalogError, match="expired"):
                self.catalog.load(version)
        elif not self.stale(model=self.versions[version - 1], rewritten=True):
            self.check(version)

    # Appending and checking

    def arrive(self, paths, on_conflict=None):
        if not self.append(paths, on_conflict):
            for path in paths:
                self.remove(path)
            self.drop("missing")

    def append(self, paths, on_conflict=None, *, force=False, dim=None, **settings):
        """Whether it was accepted. Either way, the model must agree."""
        on_conflict = on_conflict or self.rng.choice(["error", "skip", "replace", "replace"])
        self.log.append(f"  append {[Path(path).name for path in paths]} {on_conflict} {force=} {settings}")
        model = self.model.copy()
        for name, value in settings.items():
            model.settings[name] = [*model.settings.get(name, ()), *value] if isinstance(value, list) else value
        options = {"dim": dim, "label": self.label, "on_conflict": on_conflict, "force": force, **settings}
        return self.attempt(
            model,
            lambda: model.append([self.disk[path] for path in paths], self.disk, on_conflict, force),
            lambda: self.catalog.append(self.as_sources(paths, model, force), **options),
        )

    def attempt(self, model, in_model, in_catalog):
        fault = None
        try:
            in_model()
            model.dataset()
        except Refused as error:
            fault = error
        try:
            result = in_catalog()
        except vr.VirtualRefError as error:
            self.log.append(f"  refused: {error}")
            self.tally["refused"] += 1
            loses_levels = self.world.format == "grib" and "which lacks it at level=" in str(error)
            assert fault or model.may_refuse or self.stale() or loses_levels, "a needless refusal"
            assert re.search(r"\d\.nc", str(error))
            assert len(self.catalog.history()) == len(self.versions)
            if str(fault) in ("values", "lengths") or not self.stale(rewritten=True):
                self.check()
            return False
        assert not fault, f"accepted, though there is no right dataset: {fault}"
        self.tally["accepted"] += 1
        self.tally.update(list(result.changes()) if hasattr(result, "changes") else ["rescanned"] * bool(result.files))
        self.model = model
        self.commit(result.version)
        return True

    def as_sources(self, paths, model, force):
        """As a cron job names them, with all known files; or by themselves, as paths or as scans."""
        how = self.rng.choice(["all", "paths", "scans"])
        if how == "scans":
            options = {"on_unsupported": model.settings.get("on_unsupported") or "raise"}
            return [vr.scan(self.url(path), storage_options=self.storage_options, **options) for path in paths]
        known = [path for path in self.disk if path not in paths and how == "all" and not force]
        return list(map(self.url, paths + known))

    def commit(self, version):
        assert version - len(self.versions) in (0, 1)
        self.versions[version - 1 :] = [self.model]
        self.check()

    def stale(self, folder=None, model=None, *, rewritten=False):
        """The held files that are not on the disk, perhaps in another folder, as they were when appended."""
        model = model or self.model
        files = [model.files[number] for number in model.held()]
        now = [self.disk.get(str(folder / Path(file.path).name) if folder else file.path) for file in files]
        return [
            old
            for old, new in zip(files, now, strict=True)
            if (new.dataset is not old.dataset if new else not rewritten)
        ]

    def check(self, version=None):
        """By a drawn route and selection. Where a held file is stale, a part may be refused but never be wrong."""
        self.reseed_checks()
        model = self.versions[version - 1] if version else self.model
        expected, references, stale = model.dataset(), self.catalog.load(version), self.stale(model=model)
        route = routes.engine if stale or not expected else self.check_rng.choice(routes.ROUTES)
        route = routes.engine if route in routes.STOCK and self.url is not str else route
        expected = {self.path_of(name, model): variable for name, variable in expected.items()}
        if expected and not stale and self.check_rng.random() < 0.25:
            self.check_view(references, self.check_rng.choice(list(expected)).rpartition("/")[0], model, version)
        if expected and self.has_dates and version is None and self.feed_rng.random() < 0.25:
            self.check_feed(references, stale)
        groups = {path.rpartition("/")[0] for path in expected}
        route = self.or_served(route, version) if expected and not stale else route
        self.log.append(f"  check by {route.__name__}")
        try:
            datasets = route(references, groups, self.folder)
        except vr.ExportError:
            assert route in routes.EXPORTS
            route, datasets = routes.engine, routes.engine(references, groups, self.folder)
        self.tally[route.__name__] += 1
        labels = {} if model.by_index else {"time": [self.label_of(day) for day in model.labels()]}
        labels |= {"member": model.labels(1)} if self.world.has_members else {}
        found = {}
        for group, dataset in datasets.items():
            for dim in labels.keys() & dataset.dims:
                np.testing.assert_array_equal(dataset[dim].values, labels[dim])
            found |= {
                f"{group}/{name}".lstrip("/"): dataset.variables[name] for name in dataset.variables.keys() - labels
            }
        assert found.keys() - rasters.CONSTANTS == expected.keys()
        assert expected or not references.to_xarray().variables
        for path, variable in expected.items():
            self.compare(path, found[path], variable, model, stale)

    def reseed_checks(self):
        """Give each check its own generators.

        How many draws a check takes depends on what the installed libraries can export. They must change neither the
        history, which `rng` alone draws, nor a later check.
        """
        seed = self.rng.random()
        self.check_rng = random.Random(f"check {seed}")
        self.feed_rng = random.Random(f"feed {seed}")
        self.server_rng = random.Random(f"server {seed}")

    def or_served(self, route, version, steps=()):
        if self.server_rng.random() > 0.08:
            return route
        return routes.served(self.server_rng.choice(routes.CLIENTS), self.catalog, version or len(self.versions), steps)

    def check_view(self, references, group, model, version):
        """Against the same selections of the whole, which `check` holds to the model."""
        whole = references.to_xarray(group=group).load()
        coverage = references.coverage()
        for name in model.fields() if self.world.format != "hdf5" else ():
            held = coverage[self.path_of(name, model)].transpose(*model.dims)
            np.testing.assert_array_equal(held, model.coverage(name), f"coverage of {name}")
        view, expected, steps = references, whole, []
        for _ in range(2):
            steps.append(step := routes.view_step(self.check_rng, expected))
            self.log.append(f"  view {step} of {group!r}")
            try:
                view, expected = step(view), step(expected)
            except vr.VirtualRefError as error:  # another group has that dimension too, unlike this one
                assert self.world.has_groups and re.search("the group|the dataset|no position", str(error))
                return
        route = self.check_rng.choice([routes.engine, *(one for one in routes.VIEW_ROUTES if one not in routes.STOCK)])
        route = self.or_served(route, version, steps) if all(expected.sizes.values()) and not version else route
        self.log.append(f"  read by {route.__name__}")
        try:
            found = route(view, [group], self.folder)[group]
        except vr.ExportError:
            assert route in routes.EXPORTS
            return
        self.tally["view"] += 1
        xr.testing.assert_equal(found.load(), expected)

    def check_feed(self, references, stale):
        """Its status against the model, and a forecast series against the whole."""
        held = [self.model.files[number].path for number in self.model.held()]
        gone = [self.url(path) for path in held if path not in self.disk]
        feed.check_status(self.catalog.status(every="1d"), self.model.labels(), gone)
        self.tally["status"] += 1
        has_leads = self.world.format not in ("hdf5", "grib")  # GRIB's own valid times show that `level` is none
        if stale or not has_leads or not (fields := self.model.fields()):
            return
        name = self.feed_rng.choice(fields)
        if series := feed.draw_series(self.feed_rng, references.to_xarray().load(), name):
            make, expected = series
            route = self.feed_rng.choice([routes.engine, routes.dask_by_file, routes.pickled, routes.netcdf])
            self.log.append(f"  a series of {name} along {expected.dims}, by {route.__name__}")
            xr.testing.assert_equal(route(make(references), [""], self.folder)[""][name].variable.load(), expected)
            self.tally["series"] += 1

    def path_of(self, name, model):
        name = "geo/x" if name == "x" and self.world.has_groups else name
        return name.removeprefix("g/") if model.settings.get("group") else name

    def compare(self, path, ours, expected, model, stale):
        dims = [dim.rpartition("/")[2] for dim in expected.dims]
        expected = xr.Variable(ours.dims if self.world.format == "hdf5" else dims, expected.values).transpose(
            *ours.dims
        )
        assert ours.shape == expected.shape, path
        if not stale:
            key = (
                routes.selection(self.check_rng, ours.sizes)
                if self.check_rng.random() < 0.3 and not ours.chunks
                else {}
            )
            return np.testing.assert_array_equal(ours.isel(key).values, expected.isel(key).values, f"{path} {key}")
        lost = {cell[0] for cell, stack in model.stacks.items() if any(model.files[n] in stale for n in stack)}
        for at, label in enumerate(model.labels()) if "time" in dims else [(None, None)]:
            key = {} if at is None else {"time": at}
            try:
                np.testing.assert_array_equal(ours.isel(key).values, expected.isel(key).values, f"{path} {key}")
            except vr.ReadError:
                self.tally["unreadable"] += 1
                assert at is None or label in lost
        return None
