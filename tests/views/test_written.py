"""Fields that a file has declared but never written, against the values that xarray reads from the files."""

import itertools
import random

import netCDF4
import numpy as np
import pytest
import xarray as xr

import virtualref as vr
from tests.support import small

pytestmark = pytest.mark.usefixtures("here")
STEPS, LEVELS, MEMBERS = range(4), [850, 500, 200], range(2)
FIELDS = list(itertools.product(STEPS, LEVELS, MEMBERS))


def write_run(day, lost=(), *, steps=STEPS, levels=LEVELS, grid=("y", "x"), tiles=(0, 1), fill=np.nan, order=None):
    """Write each field that is not `lost`, as 100 times its day plus its lead time. A field has two tiles."""
    coords = {"step": ("step", list(steps), {"units": "days"}), "level": list(levels), "member": list(MEMBERS)}
    with netCDF4.Dataset(small.write(f"{day}.nc", [day], {}, coords), "a") as file:
        for dim, length in zip(grid, (2, 4), strict=True):
            file.createDimension(dim, length)
        dims = ("time", *(order or ("step", "level", "member")), *grid)
        variable = file.createVariable("v", "f4", dims, fill_value=fill, chunksizes=(1, 1, 1, 1, 2, 2))
        for step, level, member in itertools.product(steps, levels, MEMBERS):
            place = {"step": steps.index(step), "level": levels.index(level), "member": member}
            for tile in () if (step, level, member) in lost else tiles:
                variable[(0, *map(place.get, dims[1:4]), slice(None), slice(2 * tile, 2 * tile + 2))] = 100 * day + step


def catalog_of(**settings):
    (catalog := vr.Catalog("c.vref")).append("*.nc", workers=1, **{"dim": "time", **settings})
    return catalog


def best_cells(references):
    best = references.forecast().best().to_xarray(decode_timedelta=False)
    return list(zip((best["time"].dt.day - 1).values.tolist(), best["step"].values.tolist(), strict=True))


def fullest_cells(values):
    """Return the run and the lead time with the most fields for each valid time, going by the values."""
    counts = (values < 1e30).any(["y", "x"]).sum(["level", "member"]).transpose("time", "step").values
    cells = sorted((counts[run, step], run, step) for run, step in np.argwhere(counts).tolist())
    best = {run + step: (run, step) for _, run, step in cells}
    return [best[time] for time in sorted(best)]


@pytest.mark.parametrize("seed", range(12))
def test_best_takes_the_run_that_has_written_the_most_fields(seed):
    rng = random.Random(seed)
    fill = rng.choice([np.nan, -999, None])
    settings = rng.choice([{"ragged": "step"}, {"dim": ["time", "step"]}, {"dim": ["time", "level"], "ragged": "step"}])
    for day in range(4):
        lost = rng.sample(FIELDS, rng.choice([0, 1, 8]))
        lost += [field for field in FIELDS if field[0] == rng.choice([day, None, day])] * rng.randint(0, 1)
        steps = STEPS[: rng.choice([3, 4])] if day else STEPS
        order = rng.sample(["step", "level", "member"], 3)
        tiles = rng.choice([(0,), (0, 1)])
        write_run(day, lost, steps=steps, levels=LEVELS[:: rng.choice([1, -1])], fill=fill, order=order, tiles=tiles)
    files = [xr.load_dataset(f"{day}.nc", decode_timedelta=False)["v"] for day in range(4)]
    oracle = xr.concat(files, "time", join="outer")
    whole = catalog_of(**settings).load()
    assert best_cells(whole) == fullest_cells(oracle)
    for part in ({"level": [500]}, {"level": [200, 850], "member": [1]}):
        assert best_cells(whole.sel(part)) == fullest_cells(oracle.sel(part))


@pytest.mark.parametrize("fill", [np.nan, None], ids=["NaN", "netCDF's default"])
def test_every_series_and_the_status_know_a_lead_time_that_was_never_written(fill):
    for day in range(3):
        write_run(day, [field for field in FIELDS if day == 2 and field[0] >= 1], fill=fill)
    catalog = catalog_of()
    wholes = [catalog.load(), vr.combine("*.nc", dim="time", workers=1)]
    if fill is not None:  # an export has to write out a fill that xarray does not mask
        wholes.append(vr.load(catalog.load().to_dict()))
    for whole in wholes:
        forecast = whole.isel(level=0, member=0, y=0, x=0).forecast()
        assert small.values(forecast.best()) == [0, 100, 200, 102, 103]
        assert small.values(forecast.latest()) == [100, 101, 102, 103]
        assert small.values(forecast.at_lead("1d")) == [1, 101]
        assert small.values(forecast.valid_at("2020-01-04")) == [3, 102]
    assert list(catalog.status().incomplete.values()) == [{"v": [f"step={step}, member=0..1" for step in (1, 2, 3)]}]
    assert "x" in catalog.status().picture.columns[0].strips[-1]


def test_the_status_names_a_level_that_was_never_written():
    for day in range(3):
        write_run(day, [(2, 500, 0), (2, 500, 1)] if day == 2 else [])
    assert list(catalog_of().status().incomplete.values()) == [{"v": ["step=2, level=500, member=0..1"]}]


def test_a_run_that_is_too_short_for_a_level_falls_back():
    write_run(0)
    write_run(1, levels=LEVELS[:2])
    assert best_cells(catalog_of(ragged="level").load()) == [(0, 0), (0, 1), (0, 2), (0, 3), (1, 3)]


@pytest.mark.parametrize("grid", [("y", "x"), ("nj", "ni")])
def test_a_field_with_unwritten_tiles_is_held(grid):
    for day in range(3):
        write_run(day, grid=grid, tiles=(0,) if day == 2 else (0, 1))
    catalog = catalog_of()
    assert catalog.status().ok
    newest = [(0, 0), (1, 0), (2, 0), (2, 1), (2, 2), (2, 3)]
    assert best_cells(catalog.load()) == best_cells(catalog.load().isel({grid[1]: 3})) == newest


def test_unwritten_zeros_are_values():
    for day in range(2):
        write_run(day, FIELDS[:6] if day else [], fill=0)
        with small.editing(f"{day}.nc") as file:
            file["v"].renameAttribute("_FillValue", "background")
    assert best_cells(catalog_of().load())[1] == (1, 0)


def test_a_file_whose_fill_is_a_value_is_told_from_one_whose_fill_is_missing():
    for day in range(3):
        write_run(day, FIELDS[:6] if day else [], fill=0)
        with small.editing(f"{day}.nc") as file:
            file["v"].renameAttribute("_FillValue", "missing_value" if day == 2 else "background")
    assert best_cells(catalog_of().load())[:3] == [(0, 0), (1, 0), (1, 1)]


def test_a_variable_that_is_repeated_for_a_files_labels_is_held_at_each():
    with netCDF4.Dataset(small.write("0.nc", [0, 1, 2], None, {"level": LEVELS}), "a") as file:
        file.createVariable("mean", "f4", ("level",), fill_value=np.nan, chunksizes=(1,))[1] = 7
    whole = catalog_of(expand="mean").load()
    for level in LEVELS:
        part = whole.sel(level=level)
        np.testing.assert_array_equal(part.coverage()["mean"], part.to_xarray()["mean"].notnull())
