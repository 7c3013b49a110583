"""Holding a life's catalog to its model, by drawn routes and selections."""

import random
import re
from pathlib import Path

import numpy as np
import xarray as xr

import virtualref as vr
from tests.life import feed, rasters, routes
from tests.life.files import global_attrs


class Checks:
    """The part of a `Life` that only looks."""

    def stale(self, folder=None, model=None, *, rewritten=False, on_word=False):
        """The held files that a catalog cannot show to be on the disk, perhaps in another folder, as they were.

        With `rewritten`, those that are gone are left out. `on_word` is for the user's word that they are the same.
        """
        model = model or self.model
        stale = []
        for old in (model.files[number] for number in model.held()):
            new = self.disk.get(str(folder / Path(old.path).name) if folder else old.path)
            is_same = model.is_same_file(old, new) or (on_word and new and new.data == old.data)
            if not is_same and (new or not rewritten):
                stale.append(old)
        return stale

    def check_attributes(self):
        """The global attributes are those of the first file that is in the dataset."""
        held = self.model.held()
        if (
            held
            and not self.stale()
            and self.world.format not in rasters.FORMATS
            and "group" not in self.model.settings
        ):
            expected = global_attrs(self.contents[self.model.files[held[0]].path])
            assert self.catalog.load().to_xarray().attrs == expected

    def check(self, version=None, route=None):
        """By a drawn route and selection. Where a held file is stale, a part may be refused but never be wrong."""
        self.reseed_checks()
        model = self.versions[version - 1] if version else self.model
        expected, references, stale = model.dataset(), self.catalog.load(version), self.stale(model=model)
        route = routes.engine if stale or not expected else route or self.check_rng.choice(routes.ROUTES)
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
            assert routes.may_refuse(route, references)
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
            assert routes.may_refuse(route, view)
            return
        self.tally["view"] += 1
        xr.testing.assert_equal(found.load(), expected)

    def check_feed(self, references, stale):
        """Its status against the model, and a forecast series against the whole."""
        held = [self.model.files[number].path for number in self.model.held()]
        gone = [self.url(path) for path in held if path not in self.disk]
        unlike = [self.url(file.path) for file in stale]
        feed.check_status(self.catalog.status(every="1d"), self.model.labels(), gone, unlike, unlike)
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
