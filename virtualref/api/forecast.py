"""`Forecast`: the four series that are asked of an archive of runs."""

from collections.abc import Callable
from typing import TYPE_CHECKING, Any, Generic, TypeVar

if TYPE_CHECKING:
    from virtualref.forecast.series import Forecasts
    from virtualref.views.view import View

R = TypeVar("R")


class Forecast(Generic[R]):
    """Runs by lead times. `References.forecast` makes it, and each method gives a view.

    Examples
    --------
    >>> steps = np.array([0, 6], "m8[h]")
    >>> for hour in (0, 6):
    ...     start = np.datetime64("2024-01-01T00") + np.timedelta64(hour, "h")
    ...     run = xr.Dataset({"t": ("step", [hour, hour + 0.5])}, {"release": start, "step": steps})
    ...     run.to_netcdf(f"{hour}.nc")
    >>> vr.combine("*.nc").forecast().best().to_xarray().t.values
    array([0. , 6. , 6.5])
    """

    def __init__(self, forecasts: "Forecasts", viewing: "Callable[[View], R]") -> None:
        self._forecasts = forecasts
        self._viewing = viewing

    @property
    def run(self) -> str:
        """The dimension of the runs."""
        return self._forecasts.runs.run_dim

    @property
    def lead(self) -> str:
        """The dimension of the lead times."""
        return self._forecasts.runs.lead_dim

    def latest(self, complete: bool = True) -> R:
        """The newest run that lacks no field that its peers have. Without `complete`, the newest whatever it holds."""
        return self._viewing(self._forecasts.latest(complete))

    def at_lead(self, lead: Any) -> R:
        """One lead time, such as ``"24h"``, of the runs that have it, along ``valid_time``."""
        return self._viewing(self._forecasts.at_lead(lead))

    def valid_at(self, time: Any) -> R:
        """One moment, such as ``"2024-01-03T12"``, of the runs that reach it, along the runs."""
        return self._viewing(self._forecasts.valid_at(time))

    def best(self, min_lead: Any = "0h") -> R:
        """Each ``valid_time`` from the run that holds the most fields for it, and among those from the newest.

        Lead times below `min_lead` are passed over. With None, none is.
        """
        return self._viewing(self._forecasts.best(min_lead))

    def __repr__(self) -> str:
        runs, leads = self._forecasts.runs.leads.shape
        return f"<virtualref.Forecast: {runs} runs along {self.run!r}, {leads} lead times along {self.lead!r}>"
