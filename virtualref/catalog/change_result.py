"""What the operations that change a catalog report, other than an append."""

from dataclasses import dataclass, field


@dataclass(frozen=True, slots=True)
class ChangeResult:
    """The result of `configure`, `drop` or `relocate`.

    Attributes
    ----------
    version
        The catalog's version afterwards.
    files
        The URLs of the files that were scanned again, dropped or relocated.
    restored
        The URLs of the files that had lost a conflict to a dropped file, and have now taken its place.
    """

    version: int
    files: list[str]
    restored: list[str] = field(default_factory=list)
