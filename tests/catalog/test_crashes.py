"""Whatever stops a commit, one whole version remains, and the next run finishes the job."""

import errno
import itertools
import os
import shutil
import signal
import time
from functools import partial
from pathlib import Path

import fsspec.implementations.local
import pytest

import virtualref as vr
from tests.catalog import writers
from tests.support.catalogs import DAY, age, releases, snapshot
from tests.support.servers import S3Proxy
from virtualref.storage import local

CALLS = ("fsync", "link", "replace", "unlink", "mkdir", "open", "scandir")


def held(catalog, **keywords):
    try:
        return releases(catalog.load(**keywords))
    except vr.CatalogError as error:
        assert "there is no catalog" in str(error)
        return []


def named_packs(catalog):
    numbers = [commit.version for commit in catalog.history() if not commit.expired]
    return {item.name for number in numbers for item in catalog._store.version(number).objects}


def assert_tidy_after_expire(catalog):
    folder = Path(catalog.url)
    age(folder, 2 * DAY)
    catalog.expire(older_than=0)
    assert {path.name for path in (folder / "packs").iterdir()} == named_packs(catalog)
    assert not list(folder.rglob("*.tmp"))


class Faults:
    """Makes the system call number `step` of the local transport fail, before or after its effect."""

    def __init__(self, patch, step, late):
        self.left, self.late = step, late
        patch.setattr(local, "os", self)
        patch.setattr(local, "open", self.failing(open), raising=False)

    def __getattr__(self, name):
        return self.failing(getattr(os, name)) if name in CALLS else getattr(os, name)

    def failing(self, call):
        def wrapper(*arguments):
            self.left -= 1
            if self.left != -1:
                return call(*arguments)
            if self.late and (result := call(*arguments)) is not None:
                os.close(result) if isinstance(result, int) else result.close()
            raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))

        return wrapper


@pytest.mark.parametrize("late", [False, True], ids=["before", "after"])
@pytest.mark.parametrize("before", [[], [0]], ids=["first", "later"])
def test_each_system_call_failing_in_turn(tmp_path, originals, before, late):
    outcomes = set()
    for step in itertools.count():
        catalog = vr.Catalog(tmp_path / f"{step}.vref")
        catalog.append(originals[: len(before)])
        with pytest.MonkeyPatch.context() as patch:
            faults = Faults(patch, step, late)
            try:
                catalog.append(originals[:2])
                expected = [0, 1]
            except (vr.CatalogError, vr.ScanError) as error:
                assert "No space left" in str(error)
                expected = before
        if faults.left >= 0:
            break
        assert held(catalog) == expected
        outcomes.add(len(expected))
        assert catalog.append(originals[:2]).version == len(before) + 1
        assert held(catalog) == [0, 1]
        assert {path.name for path in Path(catalog.url, "packs").glob("*.parquet")} == named_packs(catalog)
    assert step > 15
    assert outcomes == {len(before), 2}


def fail_at(step, requests, methods, method, path):
    return 500 if method in methods and next(requests) == step else None


@pytest.mark.parametrize(("hook", "methods"), [("fault", "GET PUT DELETE"), ("late_fault", "PUT DELETE")])
def test_each_request_to_s3_failing_in_turn(s3, bucket, originals, hook, methods):
    outcomes = set()
    with S3Proxy(s3) as proxy:
        for step in itertools.count():
            url, requests = f"{bucket}/{step}.vref", itertools.count()
            catalog = vr.Catalog(url, catalog_options=s3)
            catalog.append(originals[0])
            setattr(proxy, hook, partial(fail_at, step, requests, methods))
            try:
                assert vr.Catalog(url, catalog_options=proxy.options).append(originals[1]).added == [originals[1]]
                expected = [0, 1]
            except vr.CatalogError:
                expected = [0]
            if next(requests) <= step:
                break
            assert held(catalog, allow=originals) == expected
            outcomes.add(len(expected))
            assert catalog.append(originals[:2]).version == 2
    assert step > 6
    assert outcomes == {1, 2}


def test_a_commit_that_arrives_after_its_writer_gave_up_is_whole(s3, bucket, originals, monkeypatch):
    catalog, delayed = vr.Catalog(f"{bucket}/c.vref", catalog_options=s3), {}
    catalog.append(originals[0])

    def time_out(url, data):
        delayed[url] = data
        raise TimeoutError

    with monkeypatch.context() as patch, pytest.raises(vr.CatalogError, match="run again"):
        patch.setattr(catalog._store.storage, "create", time_out)
        patch.setattr(time, "sleep", lambda seconds: None)
        catalog.append(originals[1])
    catalog._store.storage.create(*delayed.popitem())
    assert held(catalog, allow=originals) == [0, 1]


def test_a_retry_that_collides_with_its_own_success_commits_once(s3, bucket, originals):
    with S3Proxy(s3) as proxy:
        once = iter([500])
        proxy.late_fault = lambda method, path: next(once, None) if method == "PUT" and ".json" in path else None
        options = {**proxy.options, "config_kwargs": {"retries": {"total_max_attempts": 2}}}
        catalog = vr.Catalog(f"{bucket}/c.vref", catalog_options=options)
        result = catalog.append(originals[0])
        assert sum(method == "PUT" and ".json" in path for method, path in proxy.requests) == 2
        assert (result.version, result.added) == (1, originals[:1])
        assert held(catalog, allow=originals) == [0]


def test_a_conflict_that_nobody_won_is_tried_again(s3, bucket, originals):
    with S3Proxy(s3) as proxy:
        twice = iter([409, 409])
        proxy.fault = lambda method, path: next(twice, None) if method == "PUT" and ".json" in path else None
        assert vr.Catalog(f"{bucket}/c.vref", catalog_options=proxy.options).append(originals[0]).version == 1


@pytest.mark.parametrize("size", [0, 1500])
def test_a_full_disk(processes, catalog, originals, size):
    catalog.append(originals[0])
    before, results = snapshot(catalog.url), processes.SimpleQueue()
    process = processes.Process(target=writers.append_with_room_for, args=(size, catalog.url, originals[1], results))
    process.start()
    process.join()
    assert process.exitcode == 0
    error = results.get()
    assert isinstance(error, vr.CatalogError) and "free space" in str(error)
    assert snapshot(catalog.url) == before
    assert catalog.append(originals[1]).version == 2


def killed_copies(processes, catalog, method, **arguments):
    """Copies of a catalog, in each of which a process was killed one step later."""
    for step in itertools.count():
        url = f"{catalog.url}.{step}"
        if os.path.exists(catalog.url):
            shutil.copytree(catalog.url, url)
        process = processes.Process(target=writers.killed_at, args=(step, url, method, arguments))
        process.start()
        process.join()
        if process.exitcode == 0:
            return
        assert process.exitcode == -signal.SIGKILL
        yield vr.Catalog(url)


@pytest.mark.parametrize("before", [[], [0]], ids=["first", "later"])
def test_an_append_killed_at_each_step(processes, catalog, originals, before):
    catalog.append(originals[: len(before)])
    outcomes = []
    for copy in killed_copies(processes, catalog, "append", sources=originals[:2]):
        outcomes.append(held(copy))
        assert copy.append(originals[:2]).version == len(before) + 1
        assert_tidy_after_expire(copy)
        assert held(copy) == [0, 1]
    assert [outcome for outcome, _ in itertools.groupby(outcomes)] == [before, [0, 1]]


def test_an_expire_killed_at_each_step(processes, catalog, originals):
    for path in originals[:3]:
        catalog.append(path)
    expired = set()
    for copy in killed_copies(processes, catalog, "expire", older_than=0):
        history = copy.history()
        expired.add(sum(commit.expired for commit in history))
        for commit in history:
            assert commit.expired or held(copy, version=commit.version) == list(range(commit.version))
        assert_tidy_after_expire(copy)
        assert held(copy) == [0, 1, 2]
    assert expired == {0, 1, 2}


def test_a_disk_without_hard_links_is_refused(catalog, originals, monkeypatch):
    def link(source, target):
        raise OSError(errno.EPERM, os.strerror(errno.EPERM))

    monkeypatch.setattr(os, "link", link)
    with pytest.raises(vr.CatalogError, match=r"no hard links.*atomically"):
        catalog.append(originals[0])
    assert snapshot(catalog.url) == {}


@pytest.mark.parametrize("behaviour", ["ignores", "refuses"])
def test_a_store_without_conditional_writes_is_refused(s3, bucket, originals, behaviour):
    with S3Proxy(s3, honour_conditions=False) as proxy:
        proxy.fault = lambda method, path: 501 if method == "PUT" and behaviour == "refuses" else None
        with pytest.raises(vr.CatalogError, match=f"{behaviour} conditional writes"):
            vr.Catalog(f"{bucket}/c.vref", catalog_options=proxy.options).append(originals[0])
    assert fsspec.filesystem("s3", **s3, use_listings_cache=False).find(bucket) == []


def test_filesystems_that_check_and_then_write_are_refused(tmp_path, originals, http):
    class Plain(fsspec.implementations.local.LocalFileSystem):
        protocol = "plain"

        @classmethod
        def _strip_protocol(cls, path):
            return path.removeprefix("plain://")

    fsspec.register_implementation("plain", Plain, clobber=True)
    for url in (f"plain://{tmp_path}/c.vref", f"simplecache::file://{tmp_path}/c.vref", f"{http.url}/c.vref"):
        with pytest.raises(vr.CatalogError, match="atomically"):
            vr.Catalog(url).append(originals[0])
    assert snapshot(tmp_path) == {}
