"""The comparison of a life's catalog with its model, by drawn routes and selections."""

import random
import re
from pathlib import Path

import numpy as np
import xarray as xr

import virtualref as vr
from tests.life import feed, rasters, routes
from tests.life.files import global_attrs


class Checks:
    """The methods of a `Life` that read the catalog and change nothing in it."""

    def stale(self, folder=None, model=None, *, rewritten=False, on_word=False):
        """Return the active files that a catalog cannot show to be unchanged on the disk, or in `folder` if given.

        With `rewritten`, the files that are gone are left out. With `on_word`, equal bytes are enough, as when the user
        vouches for them by calling `relocate`.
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
        """Check that the global attributes are those of the first file that is in the dataset."""
        held = self.model.held()
        if not held or self.stale() or self.world.format in rasters.FORMATS or "group" in self.model.settings:
            return
        first = self.model.files[held[0]]
        assert self.catalog.load().to_xarray().attrs == global_attrs(self.contents[first.path])

    def check(self, version=None, route=None):
        """Compare a version of the catalog, by default the latest, with its model. The route is drawn if not given.

        If an active file is stale, reading a part of the dataset may fail, but it must never give wrong values.
        """
        self.reseed_checks()
        model = self.versions[version - 1] if version else self.model
        expected = {self.path_of(name, model): variable for name, variable in model.dataset().items()}
        references = self.catalog.load(version)
        stale = self.stale(model=model)
        if stale or not expected:
            route = routes.engine
        route = route or self.check_rng.choice(routes.ROUTES)
        if route in routes.STOCK and self.url is not str:
            route = routes.engine

        if expected and not stale and self.check_rng.random() < 0.25:
            group = self.check_rng.choice(list(expected)).rpartition("/")[0]
            self.check_view(references, group, model, version)
        if expected and self.has_dates and version is None and self.feed_rng.random() < 0.25:
            self.check_feed(references, stale)

        groups = {path.rpartition("/")[0] for path in expected}
        if expected and not stale:
            route = self.or_served(route, version)
        self.log.append(f"  check by {route.__name__}")
        try:
            datasets = route(references, groups, self.folder)
        except vr.ExportError:
            assert routes.may_refuse(route, references)
            route = routes.engine
            datasets = route(references, groups, self.folder)
        self.tally[route.__name__] += 1

        found = self.check_labels(datasets, model)
        assert found.keys() - rasters.CONSTANTS == expected.keys()
        assert expected or not references.to_xarray().variables
        for path, variable in expected.items():
            self.compare(path, found[path], variable, model, stale)

    def check_labels(self, datasets, model):
        """Compare the labels in each group with the model, and return all the other variables by path."""
        labels = {}
        if not model.by_index:
            labels["time"] = [self.label_of(day) for day in model.labels()]
        if self.world.has_members:
            labels["member"] = model.labels(1)
        others = {}
        for group, dataset in datasets.items():
            for dim in labels.keys() & dataset.dims:
                np.testing.assert_array_equal(dataset[dim].values, labels[dim])
            for name in dataset.variables.keys() - labels:
                others[f"{group}/{name}".lstrip("/")] = dataset.variables[name]
        return others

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
        """Return the route or, now and then, a route through the server. `steps` are the selections of a view."""
        if self.server_rng.random() > 0.08:
            return route
        return routes.served(self.server_rng.choice(routes.CLIENTS), self.catalog, version or len(self.versions), steps)

    def check_view(self, references, group, model, version):
        """Check the coverage, and compare a drawn view with the same selections of the whole dataset."""
        whole = references.to_xarray(group=group).load()
        coverage = references.coverage()
        for name in model.fields() if self.world.format != "hdf5" else ():
            held = coverage[self.path_of(name, model)].transpose(*model.dims)
            np.testing.assert_array_equal(held, model.coverage(name), f"coverage of {name}")
        view = references
        expected = whole
        steps = []
        for _ in range(2):
            step = routes.view_step(self.check_rng, expected)
            steps.append(step)
            self.log.append(f"  view {step} of {group!r}")
            try:
                view = step(view)
                expected = step(expected)
            except vr.VirtualRefError as error:  # another group has a different dimension of that name
                assert self.world.has_groups and re.search("the group|the dataset|no position", str(error))
                return
        view_routes = [route for route in routes.VIEW_ROUTES if route not in routes.STOCK]
        route = self.check_rng.choice([routes.engine, *view_routes])
        if all(expected.sizes.values()) and not version:
            route = self.or_served(route, version, steps)
        self.log.append(f"  read by {route.__name__}")
        try:
            found = route(view, [group], self.folder)[group]
        except vr.ExportError:
            assert routes.may_refuse(route, view)
            return
        self.tally["view"] += 1
        xr.testing.assert_equal(found.load(), expected)

    def check_feed(self, references, stale):
        """Compare the status with the model, and a drawn forecast series with the whole dataset."""
        held = [self.model.files[number].path for number in self.model.held()]
        gone = [self.url(path) for path in held if path not in self.disk]
        unlike = [self.url(file.path) for file in stale]
        feed.check_status(self.catalog.status(every="1d"), self.model.labels(), gone, unlike, unlike)
        self.tally["status"] += 1
        has_leads = self.world.format not in ("hdf5", "grib")  # GRIB's valid times show that `level` is no lead time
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
        """Return the path in the dataset of a variable of the model."""
        name = "geo/x" if name == "x" and self.world.has_groups else name
        return name.removeprefix("g/") if model.settings.get("group") else name

    def compare(self, path, ours, expected, model, stale):
        """Compare one variable with the model. If files are stale, compare each time by itself.

        Only the times of those files may then be unreadable.
        """
        dims = [dim.rpartition("/")[2] for dim in expected.dims]
        named_dims = ours.dims if self.world.format == "hdf5" else dims  # plain HDF5 has no names to compare
        expected = xr.Variable(named_dims, expected.values).transpose(*ours.dims)
        assert ours.shape == expected.shape, path
        if not stale:
            key = {}
            if self.check_rng.random() < 0.3 and not ours.chunks:
                key = routes.selection(self.check_rng, ours.sizes)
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
