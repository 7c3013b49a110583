"""A damaged catalog gives a CatalogError or the right data, never a smaller dataset."""

import json
import shutil
from pathlib import Path

import numpy as np
import pytest

import virtualref as vr
from tests.support.catalogs import releases, snapshot


@pytest.fixture
def folder(catalog, originals):
    """A catalog of 3 versions, the latest with two segments."""
    for share in (originals[:4], originals[4:5], originals[5:6]):
        catalog.append(share)
    return Path(catalog.url)


def opens(folder):
    """Whether it opens and reads. If so, it is right; if not, `verify` agrees."""
    try:
        assert releases(vr.Catalog(folder).load()) == list(range(6))
    except vr.CatalogError as error:
        assert str(folder) in str(error)
        with pytest.raises(vr.CatalogError):
            vr.Catalog(folder).verify()
        return False
    return True


def needed(catalog):
    return {"3.json", *(item.name for item in catalog._store.version().objects)}


@pytest.mark.parametrize("keep", [None, 0, 0.5], ids=["missing", "empty", "truncated"])
def test_each_file_lost_in_turn(catalog, folder, keep):
    fatal, expected = set(), needed(catalog)
    for path, (data, _) in snapshot(folder).items():
        path.unlink() if keep is None else path.write_bytes(data[: int(len(data) * keep)])
        if not opens(folder):
            fatal.add(path.name)
        path.write_bytes(data)
    assert fatal == expected


def test_single_bytes_changed(catalog, folder):
    generator, names = np.random.default_rng(0), {"latest", *needed(catalog)}
    for path, (data, _) in sorted(snapshot(folder).items(), key=lambda item: item[0].name[0] + item[0].name[34:]):
        if path.name in names:
            outcomes = set()
            for at in generator.choice(len(data), 40 if "tables" in path.name else 8, replace=False):
                path.write_bytes(data[:at] + bytes([data[at] ^ 1 << generator.integers(8)]) + data[at + 1 :])
                outcomes.add(opens(folder))
            path.write_bytes(data)
            assert (False in outcomes) == (path.name != "latest")


def test_a_version_in_anothers_place(folder):
    shutil.copy(folder / "versions/2.json", folder / "versions/3.json")
    assert not opens(folder)


@pytest.mark.parametrize("lost", [1, 2])
def test_a_gap_is_not_the_end_even_without_hint_or_listing(http, folder, lost):
    (folder / "latest").unlink()
    (folder / f"versions/{lost}.json").unlink()
    with pytest.raises(vr.CatalogError, match=rf"{lost}\.json is missing"):
        vr.Catalog(f"{http.url}/{folder.name}").info()
    assert opens(folder)
    with pytest.raises(vr.CatalogError, match=rf"{lost}\.json is missing"):
        vr.Catalog(folder).history()


def test_a_tombstone_is_never_the_latest(catalog, folder):
    catalog.expire(older_than=0)
    (folder / "latest").unlink()
    (folder / "versions/3.json").unlink()
    assert not opens(folder)


@pytest.mark.parametrize("damage", ["missing", "truncated", "newer"])
def test_nothing_writes_to_a_catalog_that_it_cannot_read(catalog, folder, originals, damage):
    head = folder / "versions/3.json"
    if damage == "missing":
        head.unlink()
    else:
        head.write_text(json.dumps({"format_version": 99}) if damage == "newer" else head.read_text()[:50])
    before = snapshot(folder)
    calls = [lambda: catalog.append(originals), lambda: catalog.drop(keep_last=1), lambda: catalog.expire(older_than=0)]
    for call in (catalog.load, *calls):
        with pytest.raises(vr.CatalogError, match={"truncated": "damaged"}.get(damage, damage)):
            call()
    assert snapshot(folder) == before
    assert releases(catalog.load(2)) == list(range(5))


def test_going_on_from_an_earlier_version(catalog, folder, originals):
    (folder / "latest").unlink()
    (folder / "versions/3.json").unlink()
    assert catalog.append(originals[:6]).added == originals[5:6]
    assert opens(folder)
