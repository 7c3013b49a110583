"""The dimensions of one way to combine some files."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from virtualref.advice.suggest.guess import DimensionGuess


@dataclass(frozen=True, eq=False)
class DimensionPlan:
    """The dimensions to combine some files along, with the settings that those dimensions need.

    Attributes
    ----------
    dims
        The dimensions, with the time first. If there are none, the caller's own `dim` and `label` apply.
    rename, expand
        The values of the settings of these names.
    is_final
        Whether the plan leaves files in conflict, and no later plan may be tried in its place.
    needs_equal_records
        Whether the plan is right only if the records that two files share are equal.
    """

    dims: Sequence[DimensionGuess]
    rename: Mapping[str, str] = field(default_factory=dict)
    expand: Sequence[str] = ()
    is_final: bool = False
    needs_equal_records: bool = False

    @property
    def time(self) -> DimensionGuess | None:
        """The first dimension if its labels are dates, and otherwise None."""
        return self.dims[0] if self.dims and self.dims[0].is_dates else None

    def settings(self) -> dict[str, Any]:
        """Return the plan as keyword arguments of `combine`, without those that are empty."""
        if not self.dims:
            return {}
        dims = [guess.dim for guess in self.dims]
        rules = {guess.dim: guess.rule for guess in self.dims if guess.rule}
        settings: dict[str, Any] = {"dim": dims, "label": rules}
        if len(dims) == 1:
            settings = {"dim": dims[0], "label": rules.get(dims[0])}
        settings |= {"rename": dict(self.rename), "expand": list(self.expand)}
        return {name: value for name, value in settings.items() if value}
