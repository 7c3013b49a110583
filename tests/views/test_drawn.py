"""Drawn archives and chains of selections against xarray, and the forecast series against pandas, by every route."""

import pickle
import random
from pathlib import Path

import numpy as np
import pytest
import xarray as xr
from hypothesis import settings

import virtualref as vr
from tests.life import routes
from tests.support import forecasts
from tests.support.forecasts import HOUR, START

pytestmark = pytest.mark.usefixtures("here")
SEEDS = range(settings().max_examples * 3 // 10)


def opened(archive, rng):
    if rng.random() < 0.5:
        return vr.combine(archive.paths, workers=1, **archive.settings)
    vr.Catalog("c.vref").append(archive.paths, workers=1, **archive.settings)
    return vr.load("c.vref")


def by_route(view, group, rng):
    route = rng.choice(routes.VIEW_ROUTES)
    try:
        return route(view, [group], Path.cwd())[group].load()
    except vr.ExportError as error:
        assert route in routes.EXPORTS and "to_store" in str(error)
        return view.to_xarray(group=group).load()


def assert_same(view, expected, group, rng):
    xr.testing.assert_identical(view.to_xarray(group=group).load(), expected)
    xr.testing.assert_equal(by_route(view, group, rng), expected)


@pytest.mark.parametrize("seed", SEEDS)
def test_chains_of_selections(seed):
    archive, rng = forecasts.draw(seed), random.Random(seed)
    whole = opened(archive, rng)
    for _ in range(3):
        view, expected = whole, whole.to_xarray(group=archive.group).load()
        for _ in range(3):
            step = routes.view_step(rng, expected)
            view, expected = step(view), step(expected)
            assert_same(view, expected, archive.group, rng)
        key = routes.selection(rng, {dim: size for dim, size in expected.sizes.items() if size})
        lazy = pickle.loads(pickle.dumps(view.to_xarray(group=archive.group).isel(key)))
        xr.testing.assert_identical(lazy.load(), expected.isel(key))


def cells_of(held):
    """A row for each run and lead time, with how many fields it has."""
    cells = held.groupby(["run", "lead"]).size().rename("fields").reset_index()
    return cells.assign(valid=cells.run + cells.lead)


def assert_series(view, cells, dim, held, archive, rng):
    ours = view.to_xarray(group=archive.group).load()
    assert ours.sizes[dim] == len(cells)
    for name, hours, origin in (
        ("release", cells.run, START),
        ("valid_time", cells.valid, START),
        ("step", cells.lead, 0 * HOUR),
    ):
        assert name in ours.coords
        np.testing.assert_array_equal(np.broadcast_to(ours[name], len(cells)), (origin + hours * HOUR).to_numpy())
    rows = set(held.itertuples(index=False, name=None))
    for name in set(held.name):
        assert ours[name].dims[0] == dim
        for member in ours["member"].values.tolist() if "member" in ours.dims else [0]:
            own = (ours[name].sel(member=member) if member else ours[name]).sortby("lat", ascending=False)
            keys = [(name, cell.run, cell.lead, member) for cell in cells.itertuples()]
            np.testing.assert_array_equal(own, [forecasts.field(*key) * (1 if key in rows else np.nan) for key in keys])
    xr.testing.assert_equal(by_route(view, archive.group, rng), ours)
    step = routes.view_step(rng, ours)
    assert_same(step(view), step(ours), archive.group, rng)


@pytest.mark.parametrize("seed", SEEDS)
def test_forecast_series(seed):
    archive, rng = forecasts.draw(seed), random.Random(seed)
    whole, held = opened(archive, rng), archive.held
    if rng.random() < 0.4:
        whole, held = whole[["t"]], held[held.name == "t"]
    if rng.random() < 0.3:
        whole = whole.isel(step=slice(None, None, -1))
    forecast, cells = whole.forecast(), cells_of(held)
    least, (lead, valid) = rng.choice([0, 0, 3]), cells[["lead", "valid"]].iloc[rng.randrange(len(cells))]
    best = cells[cells.lead >= least].sort_values(["valid", "fields", "run"]).groupby("valid").tail(1)
    assert_series(forecast.best(f"{least}h"), best, "valid_time", held, archive, rng)
    assert_series(forecast.at_lead(f"{lead}h"), cells[cells.lead == lead], "valid_time", held, archive, rng)
    assert_series(forecast.valid_at(START + valid * HOUR), cells[cells.valid == valid], "release", held, archive, rng)
    newest = whole.to_xarray(group=archive.group).isel(release=-1).load()
    assert_same(forecast.latest(complete=False), newest, archive.group, rng)


@pytest.mark.parametrize("seed", SEEDS[:8])
def test_coverage(seed):
    archive, rng = forecasts.draw(seed), random.Random(seed)
    whole = opened(archive, rng)
    for view in (whole, whole.isel(release=[1, 0, 1]), whole.forecast().best(), whole.isel(release=-1)):
        ours, coverage = view.to_xarray(group=archive.group), view.coverage()
        assert set(coverage) == {f"{archive.group}/{name}".lstrip("/") for name in forecasts.NAMES}
        for path, mask in coverage.items():
            values = ours[path.rpartition("/")[2]]
            expected = values.notnull().any([dim for dim in values.dims if dim not in mask.dims])
            assert set(mask.dims) == set(values.dims) & {*archive.settings["dim"], "valid_time"}
            xr.testing.assert_equal(mask, expected.reset_coords(drop=True))
