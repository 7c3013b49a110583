"""History, verify, relocate and expire."""

import os
import shutil
import time
from datetime import UTC, datetime
from pathlib import Path

import h5py
import pytest

import virtualref as vr
from tests.support.catalogs import DAY, HOUR, age, assert_holds, correction, releases, snapshot
from tests.support.files import forecast, write
from virtualref.catalog import expiry, history, store
from virtualref.errors import UsageError

pytestmark = pytest.mark.quick


def test_history_and_old_versions(catalog, arrive, data):
    start, paths = datetime.now(UTC), arrive(0, 1, 2)
    catalog.append(paths[:2])
    catalog.append(paths)
    fixed = correction(data / "fixed.nc", 1)
    catalog.append(data, on_conflict="replace")
    catalog.drop(keep_last=2)
    history = catalog.history()
    assert [(commit.version, commit.operation, commit.files) for commit in history] == [
        (1, "append", {"added": paths[:2]}),
        (2, "append", {"added": paths[2:]}),
        (3, "append", {"replaced": [fixed]}),
        (4, "drop", {"dropped": paths[:1]}),
    ]
    assert all(start <= commit.time <= datetime.now(UTC) for commit in history)
    for number, files in enumerate([paths[:2], paths, [paths[0], fixed, paths[2]], [fixed, paths[2]]], 1):
        assert_holds(vr.load(catalog.url, version=number), files)
    for number in (0, -1, 5):
        with pytest.raises(vr.CatalogError, match="latest is 4"):
            catalog.load(number)
    with pytest.raises(UsageError):
        catalog.load("1")


def test_a_long_history_and_long_lists_of_files(catalog, originals, monkeypatch):
    monkeypatch.setattr(store, "_LISTED_FILES", 2)
    monkeypatch.setattr(history, "_PAGE", 2)
    shares = [originals[:3], *([path] for path in originals[3:7])]
    for share in shares:
        catalog.append(share)
    assert [commit.files["added"] for commit in catalog.history()] == shares
    catalog.expire(older_than=0)
    assert [commit.counts["added"] for commit in catalog.history()] == [3, 1, 1, 1, 1]


def test_everything_says_when_there_is_no_catalog(catalog):
    calls = [catalog.load, catalog.history, catalog.verify, catalog.expire, catalog.info, lambda: catalog.settings]
    for call in (*calls, lambda: catalog.drop(keep_last=1), lambda: catalog.relocate("/a", "/b")):
        with pytest.raises(vr.CatalogError, match="there is no catalog"):
            call()
    assert "there is no catalog" in repr(catalog)
    assert not os.path.exists(catalog.url)


def test_verify_tells_touched_changed_and_missing_files_apart(catalog, arrive):
    _, touched, changed, missing = paths = arrive(0, 1, 2, 3)
    catalog.append(paths)
    assert catalog.verify(deep=True)
    age(touched, HOUR)
    correction(changed, 2)
    os.remove(missing)
    for result in (catalog.verify(), catalog.verify(deep=True)):
        assert (bool(result), result.checked, result.restamped) == (False, 4, [touched])
        assert {url: type(error) for url, error in result.problems.items()} == {
            changed: vr.StaleSourceError,
            missing: vr.ReadError,
        }


def test_only_a_deep_verify_finds_rot_in_a_chunk(catalog, arrive):
    paths = arrive(0, 1)
    catalog.append(paths)
    with h5py.File(paths[1]) as file:
        last = file["t2m"].id.get_chunk_info(file["t2m"].id.get_num_chunks() - 1)
    status = os.stat(paths[1])
    with open(paths[1], "r+b") as file:
        file.seek(last.byte_offset + last.size // 2)
        file.write(b"\xff" * 4)
    os.utime(paths[1], ns=(status.st_atime_ns, status.st_mtime_ns))
    assert catalog.verify()
    assert list(catalog.verify(deep=True).problems) == paths[1:]


def test_relocate_takes_the_new_stamps_and_leaves_lookalikes(catalog, arrive, data, tmp_path):
    lookalike = write(forecast(3), tmp_path / "data2" / "a.nc")
    catalog.append([*arrive(0, 1, 2), lookalike])
    catalog.drop(keep_last=3)
    moved = shutil.copytree(data, tmp_path / "moved", copy_function=shutil.copy)
    shutil.rmtree(data)
    paths = sorted(map(str, moved.iterdir()))
    assert catalog.relocate(f"{data}/", moved).files == paths
    assert catalog.verify().restamped == []
    assert catalog.append(moved).unchanged == paths
    assert_holds(catalog, [*paths[1:], lookalike])


def test_relocate_is_refused_whole_unless_every_file_is_there(catalog, arrive, data, tmp_path):
    catalog.append(arrive(0, 1))
    moved = shutil.copytree(data, tmp_path / "moved")
    correction(moved / "fc_001.nc", 1)
    for old, new, message in [(data, moved, "has changed"), (data, tmp_path, "not exist"), (moved, data, "no source")]:
        with pytest.raises(vr.CatalogError, match=message):
            catalog.relocate(old, new)
    with pytest.raises(vr.CatalogError, match="holds already"):
        catalog.relocate(data / "fc_000.nc", data / "fc_001.nc")
    assert catalog.relocate(data, data).version == 1


def test_relocate_to_copies_that_were_skipped(catalog, arrive, data, tmp_path):
    catalog.append(arrive(0, 1))
    moved = shutil.copytree(data, tmp_path / "moved")
    assert len(catalog.append(moved, on_conflict="skip").skipped) == 2
    catalog.relocate(data, moved)
    assert len(catalog.append([data, moved]).unchanged) == 4
    shutil.rmtree(data)
    assert releases(catalog.load()) == [0, 1]


def test_expire_frees_packs_and_keeps_numbers(catalog, originals):
    for path in originals[:4]:
        catalog.append(path)
    opened, packs = catalog.load(1), Path(catalog.url, "packs")
    before = snapshot(packs)
    assert catalog.expire() == expiry.Expiry([], 0, 0)
    freed = catalog.expire(older_than=0)
    gone = [before[path][0] for path in before if not path.exists()]
    assert gone and freed == expiry.Expiry([1, 2, 3], len(gone), sum(map(len, gone)))
    assert [commit.expired for commit in catalog.history()] == [True, True, True, False]
    with pytest.raises(vr.CatalogError, match="expired"):
        catalog.load(3)
    with pytest.raises(vr.CatalogError, match="expired"):
        opened.to_xarray().load()
    assert catalog.expire(older_than=0) == expiry.Expiry([], 0, 0)
    assert catalog.append(originals[:5]).version == 5
    assert_holds(catalog, originals[:5])


def test_age_counts_from_when_a_version_was_superseded(catalog, originals, monkeypatch):
    for path, days_ago in zip(originals, [100, 50, 10], strict=False):
        then = datetime.fromtimestamp(time.time() - days_ago * DAY, UTC)
        monkeypatch.setattr(store, "datetime", type("Past", (), {"now": lambda zone, then=then: then}))
        catalog.append(path)
    assert catalog.expire(older_than="30d").versions == [1]
    assert catalog.expire(older_than="1w").versions == [2]


def test_orphans_get_a_days_grace_and_strangers_stay(catalog, originals):
    catalog.append(originals[0])
    orphan, stranger = Path(catalog.url, "packs", f"1-{'0' * 32}.ledger.parquet"), Path(catalog.url, "notes.tmp")
    orphan.write_bytes(b"abc")
    stranger.touch()
    age(catalog.url, 23 * HOUR)
    assert catalog.expire(older_than=0).packs == 0
    age(catalog.url, 25 * HOUR)
    assert catalog.expire() == expiry.Expiry([], 1, 3)
    assert (orphan.exists(), stranger.exists(), len(catalog.history())) == (False, True, 1)
    assert_holds(catalog, originals[:1])


def test_no_command_changes_a_source(catalog, arrive, data, tmp_path):
    arrive(0, 1, 2)
    correction(data / "fixed.nc", 1)
    (tmp_path / "link").symlink_to(data)
    before = snapshot(data)
    catalog.append(data, on_conflict="replace")
    catalog.verify(deep=True)
    catalog.drop(keep_last=1)
    catalog.append(data, force=True, on_conflict="replace")
    catalog.relocate(data, tmp_path / "link")
    catalog.drop(sources=tmp_path / "link")
    catalog.expire(older_than=0)
    assert snapshot(data) == before
