"""Which file is which, when uncompressed files with other values have the same scan."""

import os
import shutil

import numpy as np
import pytest

import virtualref as vr
from tests.support.errors import raises
from tests.support.small import deliver, touch, values, write
from virtualref.formats import checksums

pytestmark = pytest.mark.usefixtures("here")


def bare(path, value, **options):
    deliver(path, None, {"v": ("obs", np.float64([value]))}, **options)


@pytest.fixture
def catalog(here):
    return vr.Catalog("c.vref")


def test_a_correction_is_no_move(catalog):
    for version in (1, 2, 3):
        deliver(f"day_v{version}.nc", [0], [version])
        if version == 3:
            os.unlink("day_v1.nc")
        catalog.append("*.nc", dim="time", on_conflict="replace")
    assert values(catalog) == [3]


@pytest.mark.parametrize("stamp", [None, 5], ids=["own stamps", "one stamp"])
@pytest.mark.parametrize("name", ["d/{}.nc", "d{}/same.nc"])
def test_a_new_file_is_no_move(catalog, name, stamp):
    for number in range(4):
        bare(name.format(number), number, stamp=stamp)
        if number == 3:
            os.unlink(name.format(0))
            catalog.drop(missing=True)
        catalog.append("d*/*.nc", dim="obs")
    assert values(catalog) == [1, 2, 3]


@pytest.mark.parametrize("stamp", [None, 5], ids=["own stamps", "one stamp"])
def test_a_moved_folder_keeps_the_order_of_arrival(catalog, stamp):
    for number in (2, 0, 3, 1):
        bare(f"old/{number}.nc", number, stamp=stamp)
        catalog.append("old", dim="obs")
    catalog.drop(sources="old/3.nc")
    os.rename("old", "new")
    assert len(catalog.append("new").moved) == 4
    assert values(catalog) == [2, 0, 1]


def test_a_plain_copy_of_files_without_labels_is_known_by_its_checksums(catalog):
    for number in (1, 0):
        bare(f"old/{number}.nc", number)
        catalog.append("old", dim="obs")
    shutil.copytree("old", "new", copy_function=shutil.copy)
    shutil.rmtree("old")
    assert (len(catalog.append("new").moved), values(catalog)) == (2, [1, 0])


def large(path, value):
    """Write a file that is too large for a checksum."""
    size = checksums.CHEAP_BYTES // 8
    return write(path, [0], {"v": (("time", "x"), np.full((1, size), float(value)))})


def first_value(references):
    return references.to_xarray()["v"][0, 0].item()


@pytest.mark.parametrize(("stamp", "is_proof"), [(5.25, True), (5, False)])
def test_without_a_checksum_only_a_precise_stamp_shows_a_move(catalog, stamp, is_proof):
    catalog.append(touch(large("a.nc", 1), stamp), dim="time")
    os.rename("a.nc", "b.nc")
    result = catalog.append("b.nc", on_error="skip")
    assert bool(result.moved) == is_proof
    for error in result.rejected.values():
        assert error.code == "cannot-compare"
        assert error.cause.endswith("a.nc no longer exists.")
        assert "`Catalog.relocate`" in error.remedies[0].text
        catalog.relocate("a.nc", "b.nc")
    assert first_value(catalog.load()) == 1


def test_without_a_checksum_a_touched_file_is_stale_until_it_is_appended(catalog):
    catalog.append(large("a.nc", 1), dim="time")
    touch("a.nc")
    with raises("stale-source", r"a\.nc.*no checksum.*Append it again", kind=vr.StaleSourceError):
        first_value(catalog.load())
    catalog.append("a.nc")
    assert first_value(catalog.load()) == 1
    with pytest.raises(vr.StaleSourceError):
        first_value(catalog.load(1))


def test_remap_is_the_users_word_for_the_file_that_is_there_at_first(catalog):
    os.mkdir("old")
    catalog.append(large("old/a.nc", 1), dim="time")
    shutil.copytree("old", "new", copy_function=shutil.copy)
    references = catalog.load(remap={"old": "new"})
    assert first_value(references) == 1
    again = vr.Catalog("again.vref")
    again.append(references)
    assert first_value(again.load()) == 1
    touch(large("new/a.nc", 2))
    for stale in (references, again.load()):
        with pytest.raises(vr.StaleSourceError):
            first_value(stale)


@pytest.mark.parametrize("stamp", [None, 5], ids=["own stamps", "one stamp"])
def test_remap_and_relocate_refuse_other_values_under_the_same_scan(catalog, stamp):
    catalog.append(deliver("control/a.nc", [0], [1], stamp=stamp), dim="time")
    deliver("other/a.nc", [0], [2], stamp=stamp)
    with pytest.raises(vr.StaleSourceError, match=r"other/a\.nc.*checksum differs"):
        values(catalog.load(remap={"control": "other"}))
    with pytest.raises(vr.CatalogError, match=r"other/a\.nc.*checksum differs"):
        catalog.relocate("control", "other")


def test_a_move_to_a_server_is_known_though_its_scan_fetches_only_a_part(catalog, http):
    for day in range(2):
        deliver(f"old/{day}.nc", [day], {"v": (("time", "x"), np.full((1, 200_000), float(day)))})
    catalog.append("old", dim="time")
    catalog.drop(sources="old/0.nc")
    os.rename("old", "new")
    assert len(catalog.append([f"{http.url}/new/{day}.nc" for day in range(2)]).moved) == 2
    touch("new/1.nc")
    assert first_value(catalog.load()) == 1


def test_relocate_to_copies_that_an_append_has_taken_already(catalog):
    for day in range(2):
        deliver(f"old/{day}.nc", [day])
    catalog.append("old", dim="time")
    shutil.copytree("old", "new")
    assert len(catalog.append("new").added) == 2
    catalog.relocate("old", "new")
    shutil.rmtree("old")
    assert (values(catalog), catalog.verify().checked) == ([0, 1], 2)


def test_a_deep_verify_sees_other_values_under_the_same_stamp(catalog):
    catalog.append(deliver("a.nc", [0], [1], stamp=5), dim="time")
    deliver("a.nc", [0], [2], stamp=5)
    (problem,) = catalog.verify(deep=True).problems.values()
    assert "checksum differs" in str(problem) and "--force" in problem.for_command()
    assert catalog.append("a.nc", force=True).replaced
    assert catalog.verify(deep=True) and values(catalog) == [2]


def test_a_copied_folder_is_recognised_after_a_variable_was_dropped(catalog):
    for day in range(3):
        deliver(f"old/{day}.nc", [day], {"v": ("time", [float(day)]), "junk": 0})
    catalog.append("old", dim="time")
    catalog.drop(keep_last=2)
    catalog.append("old", drop_variables="junk")
    shutil.copytree("old", "new", copy_function=shutil.copy)
    shutil.rmtree("old")
    assert (len(catalog.append("new").moved), values(catalog)) == (3, [1, 2])


def test_names_that_shift_along(catalog):
    for day in (1, 2):
        deliver(f"{day}.nc", [day])
    catalog.append("*.nc", dim="time")
    catalog.drop(keep_last=1)
    os.rename("2.nc", "3.nc")
    os.rename("1.nc", "2.nc")
    deliver("1.nc", [3])
    result = catalog.append("*.nc")
    assert (len(result.moved), len(result.added), values(catalog)) == (2, 1, [2, 3])


@pytest.mark.parametrize("label", [None, "index"])
def test_a_rotation_of_fixed_depth_overwrites_the_oldest(catalog, label):
    for day in range(3):
        deliver(f"{2 - day}.nc", [day], [day])
        catalog.append("*.nc", dim="time", label=label)
    catalog.drop(sources=["0.nc"])
    for day, expected in ((3, [1, 3]), (4, [3, 4]), (5, [3, 4, 5])):
        os.rename("1.nc", "2.nc")
        os.rename("0.nc", "1.nc")
        deliver("0.nc", [day], [day])
        result = catalog.append("*.nc")
        assert (len(result.added), len(result.moved), values(catalog)) == (1, 2, expected)
    assert not catalog.append("*.nc", force=True).moved
    assert catalog.verify().ok
    catalog.load().to_json("export.json")
    assert values(vr.load("export.json")) == [3, 4, 5]


def with_grid(path, day, lat):
    deliver(path, [day], {"v": ("time", [lat])}, {"lat": (("y", "x"), np.full((100, 100), lat))})


def test_a_file_in_the_place_of_a_lost_one_passes_every_check(catalog):
    for day in range(2):
        with_grid(f"old/{day}.nc", day, 1.0)
    catalog.append("old", dim="time")
    os.unlink("old/0.nc")
    with_grid("new/0.nc", 0, 5.0)
    with pytest.raises(vr.CombineError, match="'lat'"):
        catalog.append("new", on_conflict="replace")


@pytest.mark.parametrize("imported", [False, True])
@pytest.mark.parametrize("day", [0, 1])
def test_a_rewritten_static_variable_misleads_nobody(catalog, day, imported):
    for number in range(3):
        with_grid(f"{number}.nc", number, 1.0)
    catalog.append([vr.scan(f"{n}.nc").to_dict() for n in range(3)] if imported else "*.nc", dim="time")
    assert catalog.verify()
    with_grid(f"{day}.nc", day, 5.0)
    assert catalog.append("*.nc", on_error="skip").rejected
    dataset = catalog.load().to_xarray()
    for part in [dataset["v"].variable[day], *[dataset["lat"].variable] * (day == 0)]:
        with pytest.raises(vr.StaleSourceError, match="drop it"):
            part.load()
    catalog.drop(sources=f"{day}.nc")
    assert (values(catalog), np.unique(values(catalog, "lat")).tolist()) == ([1, 1], [1])


@pytest.mark.parametrize("on_conflict", ["replace", "skip", "error"])
def test_a_file_that_grows_leaves_corrections_and_drops_alone(catalog, on_conflict):
    deliver("month.nc", [0, 1, 2], [0, -1, 2])
    catalog.append("*.nc", dim="time")
    deliver("fix.nc", [1], [1])
    catalog.append("*.nc", on_conflict="replace")
    catalog.drop(before="2020-01-02")
    deliver("month.nc", [0, 1, 2, 3], [0, -1, 2, 3])
    catalog.append("*.nc", on_conflict=on_conflict)
    assert values(catalog) == [1, 2, 3]
    catalog.append("month.nc", on_conflict="replace", force=True)
    assert values(catalog) == [0, -1, 2, 3]


@pytest.mark.parametrize(("days", "expected"), [([0, 1, 2], [1, 2]), ([5, 6, 7], [5, 6, 7])])
def test_under_index_labels_a_files_own_times_say_whether_it_grew(catalog, days, expected):
    deliver("a.nc", [0, 1])
    catalog.append("a.nc", dim="time", label="index")
    catalog.drop(keep_last=1)
    deliver("a.nc", days)
    catalog.append("a.nc")
    assert values(catalog) == expected


def test_a_rewritten_file_does_not_take_what_another_holds(catalog):
    deliver("a.nc", [0], {"u": ("time", [1.0])})
    deliver("b.nc", [0, 1], {"v": ("time", [2.0, 2])})
    catalog.append("*.nc", dim="time")
    for days, names in (([0], "uv"), ([1], "v")):
        deliver("a.nc", days, dict.fromkeys(names, ("time", [9.0])))
        os.utime("b.nc")
        with pytest.raises(vr.CombineError, match=r"a\.nc: it has 'v'"):
            catalog.append("*.nc")


def test_a_partial_correction_does_not_relabel_what_it_leaves(catalog):
    deliver("a.nc", [0], {"u": ("time", [1.0]), "v": ("time", [1.0])}, {"height": ("time", [2.0])})
    deliver("b.nc", [0], {"u": ("time", [9.0])}, {"height": ("time", [10.0])})
    with pytest.raises(vr.CombineError, match="'height'"):
        catalog.append("*.nc", dim="time", on_conflict="replace")
