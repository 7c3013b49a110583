"""Stored catalogs stay readable, and docs/reference/catalog-format.md is enough to read one."""

import base64
import json
import shutil
import struct
import zlib

import numpy as np
import pyarrow.parquet as pq
import pytest
import xarray as xr

import virtualref as vr
from tests.catalog.make_stored import PREFIX, RELEASED_FORMATS, STORED, make
from tests.support.errors import raises
from tests.support.files import concatenated, forecast, write
from tests.support.small import editing, touch
from virtualref.storage import Storage

VERSIONS = {  # the files of each version, and the releases left of them
    2: (["a.nc", "b.nc"], [0, 1]),
    3: (["a.nc", "b.nc", "c d.nc", "e.nc"], [0, 1, 2, 3, 4]),
    4: (["a.nc", "b_v2.nc", "c d.nc", "e.nc"], [0, 1, 2, 3, 4]),
    5: (["a.nc", "b_v2.nc", "c d.nc", "e.nc"], [1, 2, 4]),
}


@pytest.fixture(params=[*(f"format{number}" for number in RELEASED_FORMATS), "written now"])
def folder(request, tmp_path):
    if request.param == "written now":
        make(tmp_path / "copy")
        for name in Storage().list(PREFIX):
            Storage().delete(f"{PREFIX}/{name}")
    else:
        shutil.copytree(STORED / request.param, tmp_path / "copy")
    return tmp_path / "copy"


def expected(folder, version):
    names, left = VERSIONS[version]
    return concatenated([folder / "archive" / name for name in names]).isel(release=left)


def test_every_version_opens(folder):
    """The stamps differ, so this also shows that a new scan still has the stored digest."""
    catalog = vr.Catalog(folder / "forecasts.vref")
    history = [(commit.counts, commit.expired) for commit in catalog.history()]
    counts = [{"added": 1}, {"added": 1}, {"added": 2}, {"replaced": 1}, {"dropped": 2}]
    assert history == [(count, number == 0) for number, count in enumerate(counts)]
    for version in VERSIONS:
        dataset = catalog.load(version, remap={PREFIX: folder / "archive"}).to_xarray().load()
        xr.testing.assert_identical(dataset, expected(folder, version))


def test_it_can_be_carried_on(folder):
    catalog = vr.Catalog(folder / "forecasts.vref")
    catalog.relocate(PREFIX, folder / "archive")
    new = write(forecast(5, shape=(2, 3, 4)), folder / "archive" / "f.nc")
    assert catalog.append(folder / "archive").changes() == {"added": [new]}
    catalog.expire(older_than=0)
    assert catalog.verify(deep=True)
    whole = xr.concat([expected(folder, 5), concatenated([new])], "release")
    xr.testing.assert_identical(catalog.load().to_xarray().load(), whole)


@pytest.fixture(params=RELEASED_FORMATS)
def released(request, tmp_path):
    """A catalog that recorded no hashes, and its archive. It has dropped a.nc, and b_v2.nc has replaced b.nc."""
    folder = shutil.copytree(STORED / f"format{request.param}", tmp_path / "copy")
    catalog = vr.Catalog(folder / "forecasts.vref")
    catalog.relocate(PREFIX, folder / "archive")
    return catalog, folder / "archive"


def test_an_old_drop_outlasts_a_touch_and_then_goes_by_its_values(released):
    catalog, archive = released
    for path in archive.iterdir():
        touch(path)
    catalog.append(archive, on_conflict="replace")
    xr.testing.assert_identical(catalog.load().to_xarray().load(), expected(archive.parent, 5))
    touch(write(forecast(0, shape=(2, 3, 4), seed=9), archive / "a.nc"))
    assert catalog.append(archive).added == [str(archive / "a.nc")]


@pytest.mark.parametrize("remedy", ["force", "drop"])
def test_a_file_that_changes_under_an_old_drop_is_refused_until_the_user_says(released, remedy):
    catalog, archive = released
    with editing(archive / "a.nc") as file:
        file.history = "checked"
    with raises(
        "cannot-compare",
        r"cannot tell whether .*a\.nc",
        r"`sources` of `Catalog\.drop`",
        "force=True",
        kind=vr.CombineError,
    ):
        catalog.append(archive)
    if remedy == "force":
        catalog.append(archive / "a.nc", force=True)
    else:
        catalog.drop(sources=archive / "a.nc")
    assert not catalog.append(archive).changes()
    assert catalog.load().to_xarray().sizes["release"] == (4 if remedy == "force" else 3)


def test_a_file_that_lost_in_an_old_catalog_steps_in(released):
    catalog, archive = released
    (archive / "b_v2.nc").unlink()
    assert catalog.drop(missing=True).restored == [str(archive / "b.nc")]
    xr.testing.assert_identical(catalog.load().to_xarray().load(), expected(archive.parent, 3).isel(release=[1, 2, 4]))


# What follows is a reader written from the specification, with no part of virtualref.


def chunk_rows(bundle, slot):
    table = bundle[slice(*struct.unpack_from("<2Q", bundle, 8 * slot))]
    rows, inline_size, _, *widths = struct.unpack_from("<QQI5B", table)
    starts = 25 + rows * np.cumsum([0, *widths])
    columns = [
        np.frombuffer(table, f"<i{width}", rows, start).tolist() if width else [0] * rows
        for width, start in zip(widths, starts, strict=False)
    ]
    position, end = -1, 0
    for skipped, gap, size, mask, place in zip(*columns, strict=True):
        position, end = position + skipped + 1, end + gap + size
        yield position, slice(end - size, end), mask, table[len(table) - inline_size :] if place == -1 else None


def read_variable(row, form, bundles, path, source):
    variable = form["variables"][path]
    layout, shape = variable["layout"], variable["shape"]
    dtype, chunks = np.dtype(layout["dtype"]), np.array(layout["chunks"])
    for axis, dim, is_one_chunk in variable.get("own_lengths", ()):
        shape[axis] = len(row[f"keys_{dim}"])
        chunks[axis] = shape[axis] if is_one_chunk else chunks[axis]
    slot = [name for name, other in form["variables"].items() if other["home"] == variable["home"]].index(path)
    grid = -(-np.array(shape) // chunks)
    values = np.zeros(grid * chunks, dtype)
    for position, span, mask, inline in chunk_rows(bundles[variable["home"]], slot):
        data = (inline or source)[span]
        for bit, (number, _) in reversed(list(enumerate(layout.get("filters", [])))):
            if not mask >> bit & 1:
                undo = {1: zlib.decompress, 2: lambda d: np.frombuffer(d, "u1").reshape(dtype.itemsize, -1).T.tobytes()}
                data = undo[number](data)
        corner = np.unravel_index(position, grid) * chunks
        values[tuple(map(slice, corner, corner + chunks))] = np.frombuffer(data, dtype).reshape(chunks)
    line = row["encodings"].split("\n")[list(form["variables"]).index(path)]
    cf = {k: np.frombuffer(base64.b64decode(v["data"]), v["dtype"])[0] for k, v in json.loads(line or "{}").items()}
    return values[tuple(map(slice, shape))] * cf.get("scale_factor", 1) + cf.get("add_offset", 0)


def read_pack(catalog, item):
    data = (catalog / "packs" / item["name"]).read_bytes()
    assert (len(data), zlib.crc32(data)) == (item["size"], item["crc32"])
    return pq.read_table(catalog / "packs" / item["name"]).to_pylist()


def read_version(catalog, number):
    """The version's active rows, each with its chunk tables, and its blobs."""
    version = json.loads((catalog / "versions" / f"{number}.json").read_text())
    assert version.pop("crc32") == zlib.crc32(json.dumps(version, sort_keys=True, separators=(",", ":")).encode())
    rows, blobs = {}, []
    for segment in version["packs"]:
        pairs = zip(read_pack(catalog, segment["ledger"]), read_pack(catalog, segment["tables"]), strict=True)
        rows |= {row["id"]: row | tables for row, tables in pairs}
        blobs += [row["blob"] for row in read_pack(catalog, segment["blobs"])] if segment["blobs"] else []
    return [row for row in rows.values() if row["state"] == 0], blobs


def priorities(row):
    """For each label of a file along one combine dimension."""
    if "boxes" not in row:
        return row["ranks"]
    edges = json.loads(row["boxes"])["edges"][0] if row["boxes"] else []
    return np.repeat(row["ranks"], np.diff([0, *edges, len(row["keys_0"])]))


def test_the_specification_suffices(folder):
    for version in VERSIONS:
        (rows, blobs), oracle, fields = read_version(folder / "forecasts.vref", version), expected(folder, version), {}
        for row in rows:
            form = json.loads(blobs[row["form"]])
            bundles = {**row, "common": blobs[row["common"]]}
            source = (folder / "archive" / row["url"].decode().removeprefix(f"{PREFIX}/")).read_bytes()
            np.testing.assert_array_equal(read_variable(row, form, bundles, "lat", source), oracle["lat"])
            cells = zip(row["keys_0"], priorities(row), read_variable(row, form, bundles, "t2m", source), strict=True)
            fields |= {key: field for key, rank, field in cells if rank >= -(2**31) + 7}
        np.testing.assert_array_equal(np.array(sorted(fields), "M8[ns]"), oracle["release"])
        np.testing.assert_array_equal([fields[key] for key in sorted(fields)], oracle["t2m"])
