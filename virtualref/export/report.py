"""What an export of references has to say when it has succeeded."""

from dataclasses import dataclass


@dataclass(frozen=True, slots=True)
class ExportReport:
    """The outcome of an export of references.

    Attributes
    ----------
    notes
        Sentences that say who can read the export, and what they need for that.
    snapshot
        The id of the Icechunk snapshot that holds the export. It is None for other formats, and if the caller commits.
    """

    notes: tuple[str, ...]
    snapshot: str | None = None
