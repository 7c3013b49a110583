"""Any sequence of operations leaves the catalog equal to a plain model of it."""

import itertools
import os
import shutil
import tempfile
from functools import cache
from pathlib import Path

import numpy as np
import pytest
from hypothesis import settings
from hypothesis import strategies as st
from hypothesis.stateful import RuleBasedStateMachine, initialize, precondition, rule

import virtualref as vr
from tests.support.files import START, forecast, write

RELEASES, SEEDS = st.integers(0, 4), st.integers(0, 1)


@cache
def contents(release, seed):
    with tempfile.TemporaryDirectory() as folder:
        return Path(write(forecast(release, seed=seed), f"{folder}/a.nc", chunks=(1, 2 + seed, 5, 6))).read_bytes()


class Machine(RuleBasedStateMachine):
    """A file's name fixes its release. Its state is (seed, tick), and each write has a new tick."""

    def __init__(self):
        super().__init__()
        self.folder = Path(tempfile.mkdtemp())
        self.catalog, self.ticks = vr.Catalog(self.folder / "c.vref"), itertools.count(1)
        self.disk = {}  # (release, name): state
        self.known = {}  # the same, as the catalog last decided on it
        self.held = {}  # release: name
        self.versions = []  # each {release: (name, state)}, or None once expired

    def teardown(self):
        shutil.rmtree(self.folder)

    def path(self, release, name):
        return str(self.folder / f"{release}{name}.nc")

    def commit(self, version):
        now = {release: (name, self.known[release, name]) for release, name in self.held.items()}
        self.versions.append(now)
        assert version == len(self.versions)
        self.check(version)

    def check(self, version):
        expected = self.versions[version - 1]
        if expected is None:
            with pytest.raises(vr.CatalogError, match="expired"):
                self.catalog.load(version)
            return
        dataset = self.catalog.load(version).to_xarray()
        labels = dataset["release"].values if expected else list(dataset.data_vars)
        assert list(labels) == [START + np.timedelta64(6 * release, "h") for release in sorted(expected)]
        for at, (release, (name, (seed, _))) in enumerate(sorted(expected.items())):
            if self.disk[release, name][0] == seed:
                np.testing.assert_array_equal(dataset["t2m"][at], forecast(release, seed=seed)["t2m"][0])
            else:
                with pytest.raises(vr.StaleSourceError):
                    dataset["t2m"][at].load()

    @initialize()
    def start(self):
        self.deliver([(2, "a", 0)], "error")

    def save(self, release, name, seed):
        self.disk[release, name] = (seed, tick := next(self.ticks))
        Path(self.path(release, name)).write_bytes(contents(release, seed))
        os.utime(self.path(release, name), (tick, tick))

    @rule(
        files=st.lists(st.tuples(RELEASES, st.sampled_from("ab"), SEEDS), max_size=3, unique_by=lambda file: file[0]),
        on_conflict=st.sampled_from(["replace", "skip"]),
    )
    def deliver(self, files, on_conflict):
        """New, corrected and rewritten files arrive, and cron runs."""
        for release, name, seed in files:
            self.save(release, name, seed)
            if on_conflict == "replace" or release not in self.held:
                self.held[release] = name
        result = self.catalog.append(self.folder / "*.nc", on_conflict=on_conflict)
        self.known = dict(self.disk)
        assert len(result.unchanged) == len(self.disk) - len(files)
        assert sorted(itertools.chain(*result.changes().values())) == sorted(self.path(*file[:2]) for file in files)
        if files:
            self.commit(result.version)
        assert result.version == len(self.versions)

    @rule(data=st.data())
    def force(self, data):
        release, name = data.draw(st.sampled_from(sorted(self.disk)))
        result = self.catalog.append(self.path(release, name), force=True, on_conflict="replace")
        if self.held.get(release) != name or result.changes():
            self.held[release] = name
            self.commit(result.version)

    @precondition(lambda self: self.held)
    @rule(data=st.data(), criterion=st.sampled_from(["keep_last", "before", "labels", "sources"]))
    def drop(self, data, criterion):
        release = data.draw(st.sampled_from(sorted(self.held)))
        label = START + np.timedelta64(6 * release, "h")
        value = {
            "keep_last": sum(other >= release for other in self.held),
            "sources": self.path(release, self.held[release]),
        }.get(criterion, label)
        gone = [release] if criterion in ("labels", "sources") else [other for other in self.held if other < release]
        change = self.catalog.drop(**{criterion: value})
        assert sorted(change.files) == sorted(self.path(other, self.held.pop(other)) for other in gone)
        if gone:
            self.commit(change.version)

    @rule()
    def expire(self):
        live = [number for number, version in enumerate(self.versions[:-1], 1) if version is not None]
        assert self.catalog.expire(older_than=0).versions == live
        self.versions[:-1] = [None] * (len(self.versions) - 1)
        self.check(len(self.versions))

    @rule(data=st.data(), hint=st.booleans())
    def reopen(self, data, hint):
        if not hint:
            Path(self.catalog.url, "latest").unlink(missing_ok=True)
        self.catalog = vr.Catalog(self.catalog.url)
        assert [commit.expired for commit in self.catalog.history()] == [version is None for version in self.versions]
        self.check(data.draw(st.integers(1, len(self.versions))))


TestMachine = Machine.TestCase
TestMachine.settings = settings(max_examples=settings().max_examples // 4, stateful_step_count=20)
