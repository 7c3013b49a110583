"""What catalog format 2 stored, as format 3 has it. Packs of all formats lie side by side in one catalog."""

from collections.abc import Collection

import pyarrow as pa

_ADDED_COLUMNS = {  # in the order of a ledger, each with its type and the value that says "not recorded"
    "checksum": (pa.string(), ""),
    "modified": (pa.float64(), None),
    "decisions": (pa.string(), ""),
    "sidecars": (pa.string(), ""),
}


def upgrade_ledger(ledger: pa.Table, names: Collection[str] | None) -> pa.Table:
    """Add the columns that format 3 brought, as far as they are among `names`. None stands for all names."""
    for name, (kind, value) in _ADDED_COLUMNS.items():
        if (names is None or name in names) and name not in ledger.column_names:
            ledger = ledger.append_column(name, pa.repeat(pa.scalar(value, kind), len(ledger)))
    return ledger
