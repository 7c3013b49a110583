"""The dimensions of one way to combine the files."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from virtualref.advice.suggest.guess import DimensionGuess


@dataclass(frozen=True, eq=False)
class DimensionPlan:
    dims: Sequence[DimensionGuess]
    rename: Mapping[str, str] = field(default_factory=dict)
    expand: Sequence[str] = ()
    is_final: bool = False  # whether it leaves files in conflict, and no other plan may stand in for it
    needs_equal_records: bool = False  # whether it holds only if the records that two files share are equal

    @property
    def time(self) -> DimensionGuess | None:
        """Return the first dimension if it has dates."""
        return self.dims[0] if self.dims and self.dims[0].is_dates else None

    def settings(self) -> dict[str, Any]:
        if not self.dims:
            return {}
        dims = [guess.dim for guess in self.dims]
        rules = {guess.dim: guess.rule for guess in self.dims if guess.rule}
        settings: dict[str, Any] = {"dim": dims, "label": rules}
        if len(dims) == 1:
            settings = {"dim": dims[0], "label": rules.get(dims[0])}
        settings |= {"rename": dict(self.rename), "expand": list(self.expand)}
        return {name: value for name, value in settings.items() if value}
