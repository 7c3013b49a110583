"""`Forecast`: the four series that can be made from an archive of forecast runs."""

from collections.abc import Callable
from typing import TYPE_CHECKING, Any, Generic, TypeVar

if TYPE_CHECKING:
    from virtualref.forecast.series import Forecasts
    from virtualref.views.view import View

R = TypeVar("R")  # it is always `References`, whose module imports this one


class Forecast(Generic[R]):
    """A dataset seen as forecast runs by lead times. `References.forecast` returns it, and each method returns a view.

    A *field* is one variable at one lead time, member and level.

    Examples
    --------
    >>> steps = np.array([0, 6], "m8[h]")
    >>> for hour in (0, 6):
    ...     start = np.datetime64("2024-01-01T00") + np.timedelta64(hour, "h")
    ...     run = xr.Dataset({"t": ("step", [hour, hour + 0.5])}, {"release": start, "step": steps})
    ...     run.to_netcdf(f"{hour}.nc")
    >>> forecast = vr.combine("*.nc").forecast()
    >>> forecast.latest().to_xarray().t.values
    array([6. , 6.5])
    >>> forecast.at_lead("6h").to_xarray().t.values
    array([0.5, 6.5])
    >>> forecast.valid_at("2024-01-01T06").to_xarray().t.values
    array([0.5, 6. ])
    >>> forecast.best().to_xarray().t.values
    array([0. , 6. , 6.5])
    """

    def __init__(self, forecasts: "Forecasts", make_references: "Callable[[View], R]") -> None:
        self._forecasts = forecasts
        self._make_references = make_references

    @property
    def run(self) -> str:
        """The dimension of the runs."""
        return self._forecasts.runs.run_dim

    @property
    def lead(self) -> str:
        """The dimension of the lead times."""
        return self._forecasts.runs.lead_dim

    def latest(self, complete: bool = True) -> R:
        """Select the newest run.

        Parameters
        ----------
        complete
            Consider only the runs that have every field that comparable runs have. With False, the newest run is taken
            even if its files are still arriving.

        Returns
        -------
        References
            A view of that run, without the dimension of the runs.

        Raises
        ------
        SelectionError
            If there is no such run.
        """
        return self._make_references(self._forecasts.latest(complete))

    def at_lead(self, lead: Any) -> R:
        """Select one lead time from every run that has it.

        Parameters
        ----------
        lead
            A timedelta, or text with a unit, such as "24h".

        Returns
        -------
        References
            A view along the dimension `valid_time`.

        Raises
        ------
        SelectionError
            If no run has that lead time.
        UsageError
            If a file's own `valid_time` is not its run plus its lead time.
        """
        return self._make_references(self._forecasts.at_lead(lead))

    def valid_at(self, time: Any) -> R:
        """Select what every run predicts for one moment.

        Parameters
        ----------
        time
            A date, or text such as "2024-01-03T12".

        Returns
        -------
        References
            A view along the runs that reach that moment.

        Raises
        ------
        SelectionError
            If no run reaches that moment.
        UsageError
            If a file's own `valid_time` is not its run plus its lead time.
        """
        return self._make_references(self._forecasts.valid_at(time))

    def best(self, min_lead: Any = "0h") -> R:
        """Make one time series of the best forecast for each valid time.

        Each valid time comes from the run that has the most fields for it. If several do, it comes from the newest.

        Parameters
        ----------
        min_lead
            The shortest lead time to use, as a timedelta or as text such as "6h". None allows negative ones too.

        Returns
        -------
        References
            A view along the dimension `valid_time`.

        Raises
        ------
        SelectionError
            If no run has a lead time of at least `min_lead`.
        UsageError
            If a file's own `valid_time` is not its run plus its lead time.
        """
        return self._make_references(self._forecasts.best(min_lead))

    def __repr__(self) -> str:
        runs, leads = self._forecasts.runs.leads.shape
        return f"<virtualref.Forecast: {runs} runs along {self.run!r}, {leads} lead times along {self.lead!r}>"
