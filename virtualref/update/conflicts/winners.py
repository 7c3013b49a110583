"""Which of two files wins a conflict: the one that `prefer` names, and otherwise the one that `on_conflict` does."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

from virtualref.table.keywords import OnConflict
from virtualref.update.conflicts.mentions import Mention


class Contender(NamedTuple):
    url: str
    modified: float | None
    is_held: bool  # whether the dataset had its values before this append


@dataclass(frozen=True, eq=False)
class ConflictPolicy:
    """What one call says about the conflicts that `prefer` leaves open."""

    on_conflict: OnConflict = "error"
    mentions: Sequence[Mention] = ()

    def wins(self, newcomer: Contender, holder: Contender) -> bool | None:
        """Tell whether a file takes a label from the one that has it. Return None if nothing decides that."""
        if self.on_conflict == "replace":
            return self._is_later(newcomer, holder)
        return False if self.on_conflict == "skip" else None

    def is_named(self, url: str) -> bool:
        """Tell whether the caller has named a file by itself, and not by a glob or a folder."""
        position = self._positions.get(url)
        return position is not None and not self.mentions[position].is_pattern

    def _is_later(self, newcomer: Contender, holder: Contender) -> bool | None:
        ours = self._positions.get(newcomer.url)
        theirs = self._positions.get(holder.url)
        if self.is_named(newcomer.url) and holder.is_held:  # it is asked for now, which is later than any earlier call
            return True
        if ours is not None and theirs is not None and ours != theirs:
            return ours > theirs
        if newcomer.modified is not None and holder.modified is not None and newcomer.modified != holder.modified:
            return newcomer.modified > holder.modified
        return True if holder.is_held else None

    @cached_property
    def _positions(self) -> dict[str, int]:
        """For each file, the last entry of the caller's list that stands for it."""
        return {url: position for position, mention in enumerate(self.mentions) for url in mention.urls}
