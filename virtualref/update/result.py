"""What an append reports."""

from dataclasses import dataclass, field, fields

from virtualref.errors import VirtualRefError, redact


@dataclass(frozen=True, slots=True)
class AppendResult:
    """What an append did with each source. A URL is in exactly one of the lists, or in `rejected`.

    Attributes
    ----------
    version
        The catalog's version afterwards; None if there is still no catalog.
    added
        New files.
    replaced
        Files that changed, or that took a label from another file.
    moved
        Known files under a new URL.
    unchanged
        Known files. Without `force`, they were not opened, but for the TIFFs that an earlier release had scanned.
    skipped
        Files whose labels other files keep, and files with no records.
    waiting
        Files younger than `min_age`.
    rejected
        Files that were refused, each with its error. They are tried again next time.
    notices
        Lines about what was accepted, but a person should know.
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
        """The lists that make a new version."""
        return {name: many for name in ("added", "replaced", "moved", "skipped") if (many := getattr(self, name))}
