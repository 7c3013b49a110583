"""A life's archive as a feed of forecasts: `time` is the run, and `level` is the lead time in days."""

from typing import NamedTuple

import numpy as np
import xarray as xr

from tests.life.files import time_of

DAY = np.timedelta64(1, "D")


class Field(NamedTuple):
    """One written field of a forecast. Fields sort in the order of preference, with the best last."""

    members: int  # how many members have it
    run: int  # its position along `time`
    level: int  # its position along `level`
    valid_time: np.datetime64
    lead_days: int


def draw_series(random, whole, name):
    """Return a function that makes a drawn forecast view, and the values that the view must have.

    Return None if `name` is not a field of a forecast. The files have no NaN, so a field is written where it has
    values.
    """
    if "level" not in whole[name].dims or not {*whole["level"].dims} <= {"time", "level"}:
        return None
    held = whole[name].notnull().any(["y", "x"])
    held = held.sum("member") if "member" in held.dims else held.astype(int)
    held, lead = (array.transpose("time", "level").values for array in xr.broadcast(held, whole["level"]))
    fields = []
    for run, level in np.argwhere((held > 0) & ~np.isnan(lead)):
        days = int(lead[run, level])
        fields.append(Field(held[run, level], run, level, whole["time"].values[run] + days * DAY, days))
    if not fields:
        return None
    drawn = random.choice(fields)
    best = {field.valid_time: field for field in sorted(fields)}
    method, arguments, chosen = random.choice(
        [
            ("best", [], [best[time] for time in sorted(best)]),
            ("at_lead", [f"{drawn.lead_days}d"], [field for field in fields if field.lead_days == drawn.lead_days]),
            ("valid_at", [drawn.valid_time], [field for field in fields if field.valid_time == drawn.valid_time]),
            ("latest", [], None),
        ]
    )

    def make(references):
        forecast = references[[name]].forecast(run="time", lead="level", lead_unit="d")
        return forecast.latest(complete=False) if method == "latest" else getattr(forecast, method)(*arguments)

    if chosen is None:
        return make, whole[name].variable.isel(time=-1)
    dim = "time" if method == "valid_at" else "valid_time"
    key = {
        "time": xr.Variable(dim, [field.run for field in chosen]),
        "level": xr.Variable(dim, [field.level for field in chosen]),
    }
    return make, whole[name].variable.isel(key).transpose(dim, ...)


def check_status(status, days, gone, stale=None, rewritten=()):
    """Check a status that expects a release every day, given the `days` in the dataset and the URLs that are `gone`.

    `stale` has the URLs of all active files that may be unreadable, and `rewritten` has those that certainly are.
    """
    assert status.newest == time_of(days[-1])
    assert status.missing == [time_of(day) for day in range(days[0], days[-1]) if day not in days]
    assert sorted(status.gone) == sorted(gone)
    assert set(rewritten) - set(gone) <= set(status.changed)
    assert stale is None or set(status.changed) <= set(stale) - set(gone)
    assert status.ok == (not (status.missing or gone or status.changed or status.incomplete))
