"""What an append reports: to the user, and between its own steps."""

from dataclasses import dataclass, field, fields
from typing import TYPE_CHECKING

from virtualref.errors import VirtualRefError, redact

if TYPE_CHECKING:
    from virtualref.table.file_table import FileTable
    from virtualref.table.records import FileRecord


@dataclass(frozen=True, slots=True)
class AppendResult:
    """What an append did with each source. A URL is in exactly one of the lists, or in `rejected`.

    Attributes
    ----------
    version
        The catalog's version afterwards. It is None if there is still no catalog.
    added
        The new files that are now in the dataset.
    replaced
        The files that changed, or that took a label from another file.
    moved
        The known files that have a new URL.
    unchanged
        The known files that are as they were. Without `force` they were not opened, except for TIFFs that an earlier
        release had scanned.
    skipped
        The files whose labels other files keep, and the files that have no records.
    waiting
        The files that are younger than `min_age`.
    rejected
        The error of each file that could not go in, by URL. The next append tries these files again.
    notices
        One line for each thing that was accepted, but that a person should know about.
    """

    version: int | None = None
    added: list[str] = field(default_factory=list)
    replaced: list[str] = field(default_factory=list)
    moved: list[str] = field(default_factory=list)
    unchanged: list[str] = field(default_factory=list)
    skipped: list[str] = field(default_factory=list)
    waiting: list[str] = field(default_factory=list)
    rejected: dict[str, VirtualRefError] = field(default_factory=dict)
    notices: list[str] = field(default_factory=list)

    def __repr__(self) -> str:
        # An older catalog may hold a secret that has become known since.
        values = ", ".join(f"{item.name}={getattr(self, item.name)!r}" for item in fields(self))
        return redact(f"AppendResult({values})")

    def changes(self) -> dict[str, list[str]]:
        """Return the URLs of the files that make a new version.

        Returns
        -------
        dict
            The lists `added`, `replaced`, `moved` and `skipped` by name, without those that are empty.
        """
        lists = {"added": self.added, "replaced": self.replaced, "moved": self.moved, "skipped": self.skipped}
        return {name: urls for name, urls in lists.items() if urls}


@dataclass(frozen=True)
class SteppedIn:
    """The files that had lost a conflict, and were given another chance during an update.

    Attributes
    ----------
    records
        Their new records by id, whether or not they have won anything.
    added
        The URLs of the files that were out of the dataset, and are now in it.
    replaced
        The URLs of the files that have gained labels beside those that they had, or have displaced another file.
    """

    records: dict[int, "FileRecord"] = field(default_factory=dict)
    added: list[str] = field(default_factory=list)
    replaced: list[str] = field(default_factory=list)

    @property
    def urls(self) -> list[str]:
        """The URLs of all the files that have taken labels back."""
        return [*self.added, *self.replaced]

    def followed_by(self, later: "SteppedIn") -> "SteppedIn":
        """Return these files together with those of a later step."""
        return SteppedIn(self.records | later.records, self.added + later.added, self.replaced + later.replaced)


@dataclass(frozen=True)
class Admission:
    """The outcome of adding scanned files to a table.

    Attributes
    ----------
    table
        The table with the files that could go in.
    result
        What became of each of the files.
    records
        The records that went in, by id.
    stepped_in
        The other files that have taken back labels which these files have left.
    misfits
        The URLs of the files that were rejected for being incompatible with other files.
    outdated
        For the URL of each file that lost under on_conflict="replace", the URL of the winner.
    kept_out
        The URLs of the files that stay out because they still have the values that were dropped or replaced.
    withheld
        The URLs of the files that have gained a field at a label that stays dropped.
    """

    table: "FileTable"
    result: AppendResult = field(default_factory=AppendResult)
    records: dict[int, "FileRecord"] = field(default_factory=dict)
    stepped_in: SteppedIn = field(default_factory=SteppedIn)
    misfits: set[str] = field(default_factory=set)
    outdated: dict[str, str] = field(default_factory=dict)
    kept_out: list[str] = field(default_factory=list)
    withheld: list[str] = field(default_factory=list)

    def followed_by(self, later: "Admission") -> "Admission":
        """Return the outcome of adding these files, and then adding other files to the table that resulted."""
        result = AppendResult(
            added=self.result.added + later.result.added,
            replaced=self.result.replaced + later.result.replaced,
            moved=self.result.moved + later.result.moved,
            unchanged=self.result.unchanged + later.result.unchanged,
            skipped=self.result.skipped + later.result.skipped,
            rejected=self.result.rejected | later.result.rejected,
        )
        return Admission(
            table=later.table,
            result=result,
            records=self.records | later.records,
            stepped_in=self.stepped_in.followed_by(later.stepped_in),
            misfits=self.misfits | later.misfits,
            outdated=self.outdated | later.outdated,
            kept_out=self.kept_out + later.kept_out,
            withheld=self.withheld + later.withheld,
        )
