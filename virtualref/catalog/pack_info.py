"""What a version file records of its packs. A *pack* is one segment of the table, stored as up to three objects."""

from collections.abc import Mapping
from typing import Any, NamedTuple


class PackObject(NamedTuple):
    """One parquet file in a catalog's folder of packs."""

    name: str
    size: int
    crc32: int

    @classmethod
    def from_json(cls, document: Mapping[str, Any]) -> "PackObject":
        """Read an object's entry in a version file."""
        return cls(name=document["name"], size=document["size"], crc32=document["crc32"])

    def to_json(self) -> dict[str, Any]:
        """Return the object's entry for a version file."""
        return {"name": self.name, "size": self.size, "crc32": self.crc32}


class PackInfo(NamedTuple):
    """The size of one stored segment, and the objects that hold it."""

    rows: int
    table_bytes: int  # the total size of its chunk manifests before compression
    ledger: PackObject
    tables: PackObject
    blobs: PackObject | None  # None if the segment added no blobs

    @property
    def objects(self) -> list[PackObject]:
        """All objects of the pack."""
        return [item for item in (self.ledger, self.tables, self.blobs) if item is not None]

    @classmethod
    def from_json(cls, document: Mapping[str, Any]) -> "PackInfo":
        """Read a pack's entry in a version file."""
        return cls(
            rows=document["rows"],
            table_bytes=document["table_bytes"],
            ledger=PackObject.from_json(document["ledger"]),
            tables=PackObject.from_json(document["tables"]),
            blobs=PackObject.from_json(document["blobs"]) if document["blobs"] else None,
        )

    def to_json(self) -> dict[str, Any]:
        """Return the pack's entry for a version file."""
        return {
            "rows": self.rows,
            "table_bytes": self.table_bytes,
            "ledger": self.ledger.to_json(),
            "tables": self.tables.to_json(),
            "blobs": self.blobs.to_json() if self.blobs else None,
        }
