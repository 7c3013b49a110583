"""A life's archive as a feed of forecasts: `time` is the run, and `level` is the lead time in days."""

import numpy as np
import xarray as xr

from tests.life.files import time_of

DAY = np.timedelta64(1, "D")


def draw_series(random, whole, name):
    """A function that makes a forecast view, and what it must hold. None if `name` is not a forecast's field.

    The files hold no NaN, so a field is there where it has values.
    """
    if "level" not in whole[name].dims or not {*whole["level"].dims} <= {"time", "level"}:
        return None
    held = whole[name].notnull().any(["y", "x"])
    held = held.sum("member") if "member" in held.dims else held.astype(int)
    held, lead = (one.transpose("time", "level").values for one in xr.broadcast(held, whole["level"]))
    cells = [  # in the order of preference, the best last
        (held[run, at], run, at, whole["time"].values[run] + int(lead[run, at]) * DAY, int(lead[run, at]))
        for run, at in np.argwhere((held > 0) & ~np.isnan(lead))
    ]
    if not cells:
        return None
    *_, valid, days = random.choice(cells)
    best = {cell[3]: cell for cell in sorted(cells)}
    method, arguments, chosen = random.choice(
        [
            ("best", [], [best[time] for time in sorted(best)]),
            ("at_lead", [f"{days}d"], [cell for cell in cells if cell[4] == days]),
            ("valid_at", [valid], [cell for cell in cells if cell[3] == valid]),
            ("latest", [], None),
        ]
    )

    def make(references):
        forecast = references[[name]].forecast(run="time", lead="level", lead_unit="d")
        return forecast.latest(complete=False) if method == "latest" else getattr(forecast, method)(*arguments)

    if chosen is None:
        return make, whole[name].variable.isel(time=-1)
    dim = "time" if method == "valid_at" else "valid_time"
    key = {one: xr.Variable(dim, [cell[at] for cell in chosen]) for one, at in (("time", 1), ("level", 2))}
    return make, whole[name].variable.isel(key).transpose(dim, ...)


def check_status(status, days, gone, stale=None, rewritten=()):
    """`status` was asked for a release every day.

    `stale` has the URLs of all held files that may no longer be readable, and `rewritten` those that surely are not.
    """
    assert status.newest == time_of(days[-1])
    assert status.missing == [time_of(day) for day in range(days[0], days[-1]) if day not in days]
    assert sorted(status.gone) == sorted(gone)
    assert set(rewritten) - set(gone) <= set(status.changed)
    assert stale is None or set(status.changed) <= set(stale) - set(gone)
    assert status.ok == (not (status.missing or gone or status.changed or status.incomplete))
