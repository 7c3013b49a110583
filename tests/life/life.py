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

import virtualref as vr
from tests.life import rasters, routes
from tests.life.checks import Checks
from tests.life.files import Contents, World, time_of, write, write_empty
from tests.life.history import PREFER, Model, Undecided
from tests.life.model import File, Refused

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


class Life(Checks):
    """`tally` counts what happened, so that a test can see that the checks had something to check.

    The model knows files by their paths. The catalog knows them by `url`, which may lead through a server.
    """

    def __init__(self, folder, seed, url=str, storage_options=None, format=None, has_checksums=True):
        """Without checksums, its files stand for large ones, and their stamps have a fraction of a second."""
        self.url, self.storage_options = url, storage_options
        self.folder, self.rng, self.tally, self.log = folder, random.Random(seed), Counter(), []
        self.world = world = draw_world(self.rng, format)
        self.has_dates = world.label not in ("index", "since")
        self.catalog = vr.Catalog(folder / "catalog.vref", storage_options=storage_options)
        self.ticks = itertools.count(10_000 if has_checksums else 10_000.5)
        self.early_ticks = itertools.count(next(self.ticks) - 1, -1)  # of files that were a long time on their way
        self.folders = itertools.count(1)
        self.data, self.disk, self.contents = folder / "data0", {}, {}  # the last two by path
        self.versions = []  # the model at each, or None once expired
        self.drifts = set(self.rng.sample(["reversed", "transposed", "scale", "epoch", "variables", "stranger"], 2))
        self.drifts |= {"reversed"} if world.has_groups else {"stranger"} if world.format == "hdf5" else set()
        self.drifts |= {"unwritten"} if world.format in ("netcdf", "grib") and self.rng.random() < 0.4 else set()
        self.label = {"time": LABELS[world.label]}
        if world.has_members:
            self.label["member"] = r"number:_m(\d)" if world.steps == "several" else r"regex:_m(\d)"
        self.model = Model(list(self.label), world.label == "index", {}, has_checksums=has_checksums)
        settings = self.more_settings(self.rng.randrange(4))
        may_narrow = world.has_groups and world.label not in ("var", "text", "since")
        settings |= {"group": "g"} if may_narrow and self.rng.random() < 0.25 else {}
        self.preparing = {"dim_names": [None, HDF5_NAMES], "promote": PREPARING["promote"]}
        if world.format != "hdf5":
            self.preparing = {name: PREPARING[name] for name in self.rng.sample(list(PREPARING), 3)}
        self.drifts |= set(self.preparing) if not format else set()
        self.preparing = rasters.FORMATS[format].preparing if format else self.preparing
        if format != "grib" and self.rng.random() < 0.3:
            self.preparing = self.preparing | {"prefer": [None, [PREFER]]}
        settings |= {name: value for name, values in self.preparing.items() if (value := self.rng.choice(values))}
        first = self.save(self.new_path(contents := Contents((4,))), self.drifted(contents))
        assert self.append([first], "error", dim=list(self.label), **settings)

    def live(self, count, steps=None):
        """Take some steps. Return whether the life can go on."""
        steps = [getattr(self, name) for name in steps] if steps else self.usual_steps()
        try:
            for _ in range(count):
                step = self.rng.choice(steps if self.disk else [self.deliver])
                self.log.append(step.__name__)
                self.tally[step.__name__] += 1
                step()
        except Undecided:
            self.tally["undecided"] += 1
            return False
        except BaseException as error:
            error.add_note("\n".join(map(str, [self.world, *self.log])))
            raise
        return True

    def usual_steps(self):
        steps = [self.deliver] * 5 + [self.rewrite, self.grow, self.drop, self.correct, self.add_settings] * 2
        steps += [self.contest] * 5 + [self.reprocess, self.outage] + [self.deliver_series] * 2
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
        return steps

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
            units=rng.choice(["K", "kelvin"]),
            method="maximum" if self.world.format.startswith("netcdf") and rng.random() < 0.02 else "mean",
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

    def save(self, path, contents, *, is_late=False):
        if self.world.format in rasters.FORMATS:
            contents = rasters.FORMATS[self.world.format].possible(contents)
        dataset = write(self.world, contents, path, tick := next(self.early_ticks if is_late else self.ticks))
        self.log.append(f"  {Path(path).name}: {contents}")
        is_supported = not contents.unsupported or "group" in self.model.settings  # the odd dataset is in the root
        traits = (contents.days, contents.member, is_supported, contents.unwritten, contents.gain, contents.method)
        self.disk[path] = File(path, tick, Path(path).read_bytes(), dataset, *traits)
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

    def deliver_series(self):
        """Files that are alike but for their packing, so that a reader takes them as a stack. One is then touched."""
        taken = [day for contents in self.contents.values() for day in contents.days]
        first = replace(self.new_contents(), unwritten=())
        series = [
            replace(first, days=(max(taken, default=0) + 1 + at,), scale=scale)
            for at, scale in enumerate([0.125, 0.0625, 0.125])
        ]
        paths = [self.save(self.new_path(contents), contents) for contents in series if contents.days[0] < 28]
        if paths and self.arrive(paths):
            self.touch(paths[0])

    def contest(self):
        """A file is dropped or corrected, and then something happens to it or to its correction."""
        path = self.any_path()
        how = self.rng.choice(["correct", "correct", "correct", "sources", "labels", "before", "keep_last"])
        if how == "correct":
            old = self.contents[path]
            days = old.days[self.rng.randrange(len(old.days)) :]
            variables = self.rng.choice([old.variables, "u"]) if "u" in old.variables else old.variables
            fix = replace(old, days=days, variables=variables, seed=self.rng.choice([old.seed, 1000, 1001, 1002]))
            fix = replace(fix, unwritten=tuple(one for one in old.unwritten if one[0] in variables and one[1] in days))
            correction = self.save(self.new_path(fix), fix, is_late=self.rng.random() < 0.2)
            is_accepted = self.arrive([correction], self.rng.choice(["replace", "replace", "replace", None]))
            if is_accepted and self.rng.random() < 0.4:
                return self.rng.choice([self.withdraw, self.outage, self.rewrite, self.rename])(correction)
        else:
            self.drop(how, path if how == "sources" else None)
        events = [self.touch, self.repack, self.reprocess, self.reprocess, self.grow, self.rename, self.copy]
        return self.rng.choice(events)(path)

    def deliver_late(self):
        """A glob finds other values for a file's labels, which were written before all that it has found so far."""
        contents = replace(self.contents[self.any_path()], seed=self.rng.randrange(1000, 2000))
        path = self.save(self.new_path(contents), contents, is_late=True)
        if not self.append([path], "replace", how="glob"):
            self.remove(path)

    def deliver_copy(self):
        """Drop or correct a file, and let a glob find a copy of it, which must share the drop or the lost conflict.

        The step `copy` seldom gets that far, because a copy that is named by itself counts as a new file.
        """
        original = self.any_path()
        contents = self.contents[original]
        if self.rng.random() < 0.5:
            self.drop("sources", original)
        else:
            corrected = replace(contents, seed=self.rng.randrange(1000, 2000))
            self.arrive([self.save(self.new_path(corrected), corrected)], "replace")
        copy = self.carry(original, self.new_path(contents), keep_stamp=False, keep_old=True)
        if not self.append([copy], "replace", how="glob"):
            self.remove(copy)

    def withdraw(self, path):
        if self.rng.random() < 0.5:
            return self.drop("sources", path)
        self.remove(path)
        return self.drop("missing")

    def repack(self, path):
        """The same values are stored in another way."""
        old = self.contents[path]
        contents = replace(old, compressed=not old.compressed, epoch=3 - old.epoch, units="degK")
        if self.world.format != "hdf5":
            contents = replace(contents, transposed=not old.transposed, reversed="y" * ("y" not in old.reversed))
        self.change(path, replace(contents, scale=None if old.scale or self.world.format == "hdf5" else 0.125))

    def reprocess(self, path=None):
        """One day of a file gets other values."""
        path = path or self.any_path()
        old = self.contents[path]
        self.change(path, replace(old, reprocessed=(*old.reprocessed, self.rng.choice(old.days))))

    def outage(self, path=None):
        """A file is away while the missing ones are dropped, and comes back."""
        path = path or self.any_path()
        file = self.disk[path]
        self.remove(path)
        self.drop("missing")
        Path(path).write_bytes(file.data)
        os.utime(path, (file.stamp, file.stamp))
        self.disk[path] = file
        self.arrive([path])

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

    def rewrite(self, path=None):
        path, kind = path or self.any_path(), self.rng.choice(["values", "drift", "labels"])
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

    def grow(self, path=None):
        path = path or self.any_path()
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

    def touch(self, path=None):
        path, stamp = path or self.any_path(), next(self.ticks)
        old, self.disk[path] = self.disk[path], replace(self.disk[path], stamp=stamp)
        os.utime(path, (stamp, stamp))
        self.check(route=routes.engine if self.rng.random() < 0.5 else None)
        if not self.append([path]):
            os.utime(path, (old.stamp, old.stamp))
            self.disk[path] = old

    def rename(self, old=None):
        old = old or self.any_path()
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

    def copy(self, path=None):
        old = path or self.any_path()
        self.arrive([self.carry(old, self.new_path(self.contents[old]), keep_stamp=False, keep_old=True)])

    def move_folder(self):
        self.drop("missing")
        old, self.data = self.data, self.folder / f"data{next(self.folders)}"
        how = self.rng.choice(["move", "relocate", "copy"])
        for path in list(self.disk):
            self.carry(path, str(self.data / Path(path).name), keep_stamp=how == "move")
        if how == "relocate" and not any(
            file.path.startswith(f"{old}/") for file in self.stale(self.data, on_word=True)
        ):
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
            self.attempt(
                model, lambda: model.configure(settings, self.disk), lambda: self.catalog.configure(**settings)
            )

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
        with_data = self.model.labels_with_data()
        first = self.rng.choice(with_data if criterion == "keep_last" else labels)
        label = labels.index(first) if self.model.by_index else self.label_of(first)
        paths = gone if criterion == "missing" else [path or self.rng.choice(held)]
        criterion = "sources" if criterion == "missing" and gone == held else criterion  # else it suspects an outage
        value = {
            "keep_last": sum(one >= first for one in with_data),
            "before": label,
            "labels": [label],
            "sources": list(map(self.url, paths)),
            "missing": True,
        }[criterion]
        if criterion == "before" and self.has_dates and self.rng.random() < 0.5:
            criterion, value = "older_than", pd.Timestamp.now("UTC").tz_localize(None) - label + pd.Timedelta("12h")
            first = min(first, with_data[-1])
        self.log.append(f"  drop {criterion}={value}")
        before = self.model
        self.model = self.model.copy()
        if criterion == "missing":
            self.model.drop_missing(self.disk)
        elif criterion == "sources":
            self.model.drop_files(paths, self.disk)
        elif criterion == "labels":
            self.model.drop_labels("label", lambda one: one == first, self.disk)
        else:
            self.model.drop_labels("retention", lambda one: one < first, self.disk)
        try:
            self.model.dataset()
        except Refused:  # the first file has left, and two others are too far apart
            with pytest.raises(vr.CombineError, match="tolerance"):
                self.catalog.drop(**{criterion: value})
            raise Undecided from None
        try:
            change = self.catalog.drop(**{criterion: value})
        except vr.UsageError as error:
            # A variable that lies only along the members would leave with the last time of one of its files.
            assert criterion == "labels" and error.code == "would-lose-data", error
            dims = before.dataset()[error.facts["variable"]].dims
            assert "member" in dims and "time" not in dims, error
            assert len(self.catalog.history()) == len(self.versions)
            raise Undecided from None
        self.tally["restored"] += len(change.restored)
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
        else:
            self.check(version)

    # Appending and checking

    def arrive(self, paths, on_conflict=None):
        if self.append(paths, on_conflict):
            return True
        for path in paths:
            self.remove(path)
        self.drop("missing")
        return False

    def append(self, paths, on_conflict=None, *, force=False, dim=None, how=None, **settings):
        """Whether it was accepted. Either way, the model must agree."""
        on_conflict = on_conflict or self.rng.choice(["error", "skip", "replace", "replace"])
        self.log.append(f"  append {[Path(path).name for path in paths]} {on_conflict} {force=} {settings}")
        model = self.model.copy()
        for name, value in settings.items():
            model.settings[name] = [*(model.settings.get(name) or ()), *value] if isinstance(value, list) else value
        options = {"dim": dim, "label": self.label, "on_conflict": on_conflict, "force": force, **settings}
        how = how or self.rng.choice(["all", "paths", "scans", "glob"])
        is_one_folder = self.url is str and all(Path(path).parent == self.data for path in self.disk)
        how = "all" if how == "glob" and (force or not is_one_folder) else how
        paths = sorted(paths) if how == "glob" else paths
        self.log.append(f"  as {how}")
        files = [self.disk[path] for path in paths]
        return self.attempt(
            model,
            lambda: model.append(files, self.disk, on_conflict, force, is_glob=how == "glob"),
            lambda: self.catalog.append(self.as_sources(paths, how, model, force), **options),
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
            self.check()
            return False
        assert not fault, f"accepted, though there is no right dataset: {fault}"
        self.tally["accepted"] += 1
        self.tally.update(list(result.changes()) if hasattr(result, "changes") else ["rescanned"] * bool(result.files))
        self.model = model
        self.commit(result.version)
        return True

    def as_sources(self, paths, how, model, force):
        """As a cron job names them, by a glob or with all known files; or by themselves, as paths or as scans."""
        if how == "glob":
            return str(self.data / "*.nc")
        if how == "scans":
            options = {"on_unsupported": model.settings.get("on_unsupported") or "raise"}
            return [vr.scan(self.url(path), storage_options=self.storage_options, **options) for path in paths]
        known = [path for path in self.disk if path not in paths and how == "all" and not force]
        return list(map(self.url, paths + known))

    def commit(self, version):
        assert version - len(self.versions) in (0, 1)
        is_new = version > len(self.versions)
        self.versions[version - 1 :] = [self.model]
        if is_new:
            self.check_attributes()
        self.check()
