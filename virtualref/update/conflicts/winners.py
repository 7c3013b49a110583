"""Which of two files wins a conflict under `on_conflict`. That is asked only where `prefer` names no winner."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

from virtualref.table.keywords import OnConflict
from virtualref.update.conflicts.mentions import Mention


class Contender(NamedTuple):
    """One of the two files in a conflict."""

    url: str
    modified: float | None  # in seconds since 1970, or None if that is not known
    is_incumbent: bool  # whether the dataset had its values before this append


@dataclass(frozen=True, eq=False)
class ConflictPolicy:
    """What one call says about the conflicts that `prefer` leaves open.

    Attributes
    ----------
    on_conflict
        Whether such a conflict is an error, the earlier file wins ("skip") or the later one does ("replace").
    mentions
        The entries of the caller's list of sources, in their order.
    """

    on_conflict: OnConflict = "error"
    mentions: Sequence[Mention] = ()

    def wins(self, newcomer: Contender, holder: Contender) -> bool | None:
        """Return whether a newcomer takes a label from the file that has it, or None if nothing decides that."""
        if self.on_conflict == "replace":
            return self._is_later(newcomer, holder)
        return False if self.on_conflict == "skip" else None

    def is_named_by_itself(self, url: str) -> bool:
        """Return whether the caller has named a file by itself, and not by a glob or a folder."""
        position = self._positions.get(url)
        return position is not None and not self.mentions[position].is_pattern

    def _is_later(self, newcomer: Contender, holder: Contender) -> bool | None:
        """Return whether the newcomer counts as the later of two files, or None if nothing shows which one is.

        The caller's order decides first, then the modification times, and then which file was in the dataset first.
        A file that is named by itself, without a glob, is later than one that is already in the dataset.
        """
        if (
            self.is_named_by_itself(newcomer.url) and holder.is_incumbent
        ):  # it is asked for now, which is after any earlier call
            return True
        position = self._positions.get(newcomer.url)
        holder_position = self._positions.get(holder.url)
        if position is not None and holder_position is not None and position != holder_position:
            return position > holder_position
        if newcomer.modified is not None and holder.modified is not None and newcomer.modified != holder.modified:
            return newcomer.modified > holder.modified
        return True if holder.is_incumbent else None

    @cached_property
    def _positions(self) -> dict[str, int]:
        """For the URL of each file, the position of the last entry of the caller's list that stands for it."""
        return {url: position for position, mention in enumerate(self.mentions) for url in mention.urls}
