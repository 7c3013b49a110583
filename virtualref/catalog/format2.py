"""Converting the ledgers that catalog format 2 stored to format 3. Packs of all formats may lie in one catalog."""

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
    for name, (column_type, value) in _ADDED_COLUMNS.items():
        is_wanted = names is None or name in names
        if is_wanted and name not in ledger.column_names:
            ledger = ledger.append_column(name, pa.repeat(pa.scalar(value, column_type), len(ledger)))
    return ledger
