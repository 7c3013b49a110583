"""Founding a catalog on the largest set of files that agree, and not on whichever file has the lowest label."""

from collections import defaultdict
from collections.abc import Callable, Hashable, Sequence
from dataclasses import replace

from virtualref.table.file_table import Table
from virtualref.table.records import FileRecord
from virtualref.update.pipeline import Added
from virtualref.update.result import AppendResult

MOST_TRIALS = 8  # each costs about as much as checking all the files once

Add = Callable[[Table, Sequence[FileRecord]], Added[Table]]


def add_founding(table: Table, records: Sequence[FileRecord], add: Add[Table]) -> Added[Table]:
    """Add records to a table that has no file yet. Of two sets that are equally large, the earlier one goes in."""
    first = add(table, records)
    rejected = best = first.unfit
    untried = [record for record in records if record.url in rejected]
    for _ in range(MOST_TRIALS):
        if not untried:
            break
        accepted = _kinds([record for record in records if record.url not in best and not record.schema.is_empty])
        if len(best) <= min(map(len, accepted), default=0):  # another founder would shut out at least one whole kind
            break
        founders = max(_kinds(untried), key=len)
        rejected = _in_two_steps(table, founders, records, add).unfit
        untried = [record for record in untried if record.url in rejected and record is not founders[0]]
        best = min(best, rejected, key=len)
    if best is first.unfit:
        return first
    return _in_two_steps(table, [record for record in records if record.url not in best], records, add)


def _kinds(records: Sequence[FileRecord]) -> list[list[FileRecord]]:
    """Group the files that have one structure and the same static values, and so most likely agree."""
    kinds: dict[Hashable, list[FileRecord]] = defaultdict(list)
    for record in records:
        common = [path for path, variable in record.schema.variables.items() if variable.home == "common"]
        kinds[record.schema, record.source.fingerprints, *map(record.table_bytes, common)].append(record)
    return list(kinds.values())


def _in_two_steps(
    table: Table, founders: Sequence[FileRecord], records: Sequence[FileRecord], add: Add[Table]
) -> Added[Table]:
    """Add the founders, and then the other records."""
    first = add(table, founders)
    taken = {record.url for record in founders}
    second = add(first.table, [record for record in records if record.url not in taken])
    lists = ("added", "replaced", "moved", "unchanged", "skipped")
    result = AppendResult(
        **{name: getattr(first.result, name) + getattr(second.result, name) for name in lists},
        rejected=first.result.rejected | second.result.rejected,
    )
    return replace(
        second,
        result=result,
        records=first.records | second.records,
        unfit=first.unfit | second.unfit,
        kept_out=first.kept_out + second.kept_out,
        withheld=first.withheld + second.withheld,
        outdated=first.outdated | second.outdated,
    )
