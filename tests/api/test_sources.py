"""References as the sources of other references."""

import os
import pickle
import shutil
from pathlib import Path

import pytest

import virtualref as vr
from tests.support.catalogs import upload
from tests.support.small import editing, values, write

pytestmark = pytest.mark.usefixtures("here")


def in_groups(path, day, value=None):
    write(path, [day], [value or day + 1.0], group="a")
    return write(path, [day + 10], [-1.0], group="b", mode="a")


def test_they_keep_their_group():
    paths = [in_groups(f"{day}.nc", day) for day in range(3)]
    scan, narrowed = vr.scan(paths[0], group="a"), vr.combine(vr.scan(paths[0]), dim="time", group="a")
    for first in (scan, narrowed):
        assert values(first.append(paths[1:], dim="time")) == [1, 2, 3]
        assert values(vr.combine([first, *paths[1:]], dim="time")) == [1, 2, 3]
    exported = vr.combine(paths[:2], dim="time", group="a").to_dict()
    assert values(vr.combine([exported, paths[2]], dim="time", group="a")) == [1, 2, 3]


def test_an_export_of_one_group_keeps_its_subgroups():
    paths = [in_groups(f"{day}.nc", day) for day in range(3)]
    for day, path in enumerate(paths):
        with editing(path) as file:
            file["a"].createGroup("deep").createVariable("w", "f8", ("time",))[:] = day
    exported = vr.combine(paths[:2], dim="time", group="a").to_dict()
    references = vr.combine([exported, paths[2]], dim="time", group="a")
    assert references.to_xarray(group="deep").w.values.tolist() == [0, 1, 2]


def test_a_file_is_scanned_again_in_the_group_that_it_came_with():
    scans = [vr.scan(in_groups(f"{day}.nc", day), group=group) for day, group in enumerate("ab")]
    references = vr.combine(scans, dim="time")
    assert values(references.append(in_groups("0.nc", 0, 7.0))) == [7, -1]


def test_a_scan_does_not_empty_what_was_imported_under_other_names():
    references = vr.combine(vr.scan(in_groups("0.nc", 0), group="a").to_dict(), dim="time")
    write("0.nc", [0], [5.0], group="a")
    with pytest.raises(vr.CombineError, match=r"0\.nc.*had \['v'\] \(imported\)") as caught:
        references.append("0.nc")
    assert "Start a new catalog with `rename` or `group`." in map(str, caught.value.remedies)


@pytest.mark.parametrize("option", ["group", "drop_variables"])
def test_two_parts_of_one_file_are_rejected(option):
    path = in_groups("0.nc", 0) if option == "group" else write("0.nc", [0], dict.fromkeys("ab", ("time", [1.0])))
    one, other = (vr.scan(path, **{option: name}) for name in "ab")
    for attempt in (lambda: vr.combine([one, other], dim="time"), lambda: one.append(other, dim="time")):
        with pytest.raises(vr.CombineError, match=r"0\.nc twice"):
            attempt()


@pytest.mark.parametrize("order", [1, -1])
def test_the_whole_of_a_file_beats_a_part(order):
    path = write("0.nc", [0], dict.fromkeys("ab", ("time", [1.0])))
    part = vr.scan(path, drop_variables="b")
    for whole in (path, vr.scan(path)):
        assert values(vr.combine([part, whole][::order], dim="time"), "b") == [1]
    assert values(part.append(vr.scan(path), dim="time"), "b") == [1]


@pytest.mark.parametrize("force", [False, True])
def test_an_old_scan_does_not_replace_a_newer_row(force):
    old, catalog = vr.scan(write("a.nc", [0])), vr.Catalog("c.vref")
    catalog.append(write("a.nc", [1, 2]), dim="time")
    assert catalog.append(old, force=force).changes() == {}
    assert values(catalog) == values(vr.combine([vr.scan("a.nc"), old], dim="time")) == [1, 2]
    before = catalog.load()
    os.rename("a.nc", "b.nc")
    catalog.append("b.nc")
    with pytest.raises(vr.ScanError, match="no longer exists"):
        catalog.append(before, on_conflict="replace")


@pytest.mark.parametrize("on_conflict", ["error", "skip", "replace"])
@pytest.mark.parametrize("settled", ["skip", "replace"])
def test_combined_references_keep_what_they_settled(settled, on_conflict):
    paths = [write(f"{n}.nc", [0], dict.fromkeys(["v", f"own{n}"], ("time", [float(n)]))) for n in range(2)]
    references = vr.combine(paths, dim="time", on_conflict=settled)
    assert values(vr.combine(references, on_conflict=on_conflict)) == [settled == "replace"]


def test_remap_leaves_new_files_alone(here):
    os.mkdir("data")
    vr.Catalog("c.vref").append(write("data/0.nc", [0]), dim="time")
    shutil.move("data", "mirror"), os.mkdir("data")
    write("mirror/1.nc", [1], [-1.0])
    references = vr.load("c.vref", remap={"data": "mirror"}).append(write("data/1.nc", [1]))
    assert values(references) == values(pickle.loads(pickle.dumps(references))) == [0, 1]


def test_loading_a_catalog_object_uses_the_options(s3, bucket):
    catalog = vr.Catalog("c.vref", storage_options={**s3, "endpoint_url": "not a URL"})
    catalog.append(upload([write("0.nc", [3])], bucket, s3), dim="time", storage_options=s3)
    assert values(vr.load(catalog, storage_options=s3)) == [3]


def test_references_with_a_lambda_pickle():
    references = vr.combine(write("0.nc", [0]), dim="time", label=lambda url: int(Path(url).stem))
    assert values(pickle.loads(pickle.dumps(references)).append(write("5.nc", [1])), "time") == [0, 5]
