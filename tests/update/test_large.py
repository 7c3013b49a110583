"""What an append does differently when it has very many files."""

import gc
import multiprocessing
import tempfile
import weakref

import numpy as np
import pytest
import xarray as xr

import virtualref as vr
from tests.support.catalogs import assert_holds, correction, snapshot
from tests.support.files import forecast, write
from virtualref.formats import pool
from virtualref.table import compaction
from virtualref.update.describing import convert
from virtualref.update.scanning import spool


@pytest.fixture
def no_room(monkeypatch):
    monkeypatch.setattr(spool, "MEMORY_BYTES", 0)


@pytest.fixture
def alive(monkeypatch):
    """As each scan is made: how many earlier ones still have their chunk tables in memory."""
    counts, tables, scan_file = [], [], pool.scan_file

    def noting(*arguments):
        gc.collect()
        counts.append(sum(table() is not None for table in tables))
        scan = scan_file(*arguments)
        tables.append(weakref.ref(scan.arrays["t2m"].table.offset))
        return scan

    monkeypatch.setattr(pool, "scan_file", noting)
    return counts


def test_scans_are_let_go(catalog, arrive, no_room, alive):
    paths = arrive(*range(10))
    catalog.append(paths, workers=1)
    assert_holds(catalog, paths)
    catalog.configure(set_attrs={"t2m": {"long_name": "warmth"}}, workers=1)
    assert len(alive) == 20 and max(alive) <= 2


def test_a_writer_who_loses_a_race_scans_nothing_again(catalog, arrive, no_room, alive):
    paths = arrive(*range(4))

    def overtake(done, total):
        if done == total:
            vr.Catalog(catalog.url).append(paths[0])

    result = catalog.append(paths[1:], workers=1, progress=overtake)
    assert (result.version, result.added, len(alive)) == (2, paths[1:], 4)
    assert_holds(catalog, paths)


def test_a_full_temporary_folder_changes_nothing(catalog, arrive, monkeypatch):
    paths = arrive(0, 1)
    catalog.append(paths[0])
    before = snapshot(catalog.url)
    monkeypatch.setattr(spool, "MEMORY_BYTES", 0)
    monkeypatch.setattr(tempfile, "tempdir", paths[0])  # which is no folder
    with pytest.raises(vr.ScanError, match=r"(?s)temporary file.*TMPDIR"):
        catalog.append(paths, on_error="skip")
    assert snapshot(catalog.url) == before


@pytest.mark.parametrize("on_error", ["raise", "skip"])
def test_a_kept_error_keeps_no_temporary_file(catalog, arrive, data, no_room, monkeypatch, on_error):
    opened, make = [], tempfile.TemporaryFile
    monkeypatch.setattr(tempfile, "TemporaryFile", lambda **options: opened.append(make(**options)) or opened[-1])
    arrive(0, 1)
    (data / "junk.nc").write_text("junk")
    try:
        errors = list(catalog.append(data, on_error=on_error).rejected.values())
    except vr.ScanError as error:
        errors = [error]
    assert len(errors) == 1 and opened and all(file.closed for file in opened)


def test_an_interruption_between_two_scans_ends_the_workers(catalog, arrive, monkeypatch):
    def interrupt(*arguments):
        raise KeyboardInterrupt

    before = set(multiprocessing.active_children())
    monkeypatch.setattr(convert, "describe", interrupt)
    with pytest.raises(KeyboardInterrupt) as kept:
        catalog.append(arrive(*range(8)), workers=2)
    assert kept.traceback and set(multiprocessing.active_children()) <= before


def test_a_link_that_cannot_be_followed_is_rejected_alone(catalog, arrive, data):
    paths = arrive(0, 1)
    (data / "loop.nc").symlink_to("loop.nc")
    result = catalog.append(data, on_error="skip")
    assert (result.added, list(result.rejected)) == (paths, [str(data / "loop.nc")])


def test_attributes_that_only_compare_equal_stay_each_files_own(catalog, data):
    """The file with the lowest label gives the attributes, and here it comes last."""
    for release, value in ((1, np.float32(1)), (0, np.int8(1))):
        dataset = forecast(release).assign_attrs(level=value)
        dataset["t2m"].attrs["level"] = value
        write(dataset, data / f"{2 - release}.nc")
    catalog.append(data)
    found = catalog.load().to_xarray()
    assert found.attrs["level"].dtype == found["t2m"].attrs["level"].dtype == np.int8


def test_merges_stop_at_a_size(catalog, arrive, monkeypatch):
    monkeypatch.setattr(compaction, "_MOST_MERGED_ROWS", 4)
    paths = arrive(*range(10))
    for path in paths:
        catalog.append(path)
    assert max(pack.rows for pack in catalog._store.version().packs) == 4
    assert_holds(catalog, paths)


def test_only_the_newest_row_of_a_file_says_whether_it_is_unchanged(catalog, arrive, data):
    paths = arrive(*range(9))
    catalog.append(data)
    first = xr.load_dataset(paths[3])
    correction(paths[3], 3)
    catalog.append(data)
    assert len(catalog._store.version().packs) == 2
    assert catalog.append(paths[::-1]).unchanged == paths[::-1]
    write(first, paths[3])
    assert catalog.append(paths[3]).replaced == [paths[3]]
    assert_holds(catalog, paths)
