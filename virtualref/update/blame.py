"""Turning a problem of the dataset as a whole into the errors of the files, or of the operation, that caused it."""

from collections.abc import Container, Iterable, Mapping, Sequence

from virtualref.errors import CombineError, Remedy, VirtualRefError, Wording
from virtualref.table.file_table import FileTable
from virtualref.table.records import FileRecord
from virtualref.update.checks.losses import PromotionLoss
from virtualref.update.grouping import by_cause, for_all
from virtualref.update.proposal import Operation, Proposal
from virtualref.update.remedies import COMBINE_SEPARATELY, for_operation, include_settings_in_force, leave_out


def first_error(errors: Mapping[str, VirtualRefError]) -> VirtualRefError:
    """Return the first of the given errors by URL, with a detail that names the other files with the same cause."""
    urls = by_cause(errors)[0]
    return for_all(errors[urls[0]], urls)


def blame_for_losses(
    operation: Operation, table: FileTable, losses: Iterable[PromotionLoss], records: Sequence[FileRecord]
) -> dict[str, CombineError]:
    """Return errors, by URL, for values that would not survive the promotion of their variable to another type.

    An append rejects one of its own `records` for each loss. The other operations fail at the first loss.
    """
    urls = {record.id: record.url for record in records}
    errors = {}
    for loss in losses:
        if operation == Operation.DROP:
            lead = f"nothing was dropped: {loss.path!r} would have gaps"
            error = _loss_error(loss, lead, Remedy("Drop whole releases instead."), loss.url)
            return {loss.url: _for_drop(error, table)}
        if operation == Operation.CONFIGURE:
            lead = f"cannot combine {loss.path!r}: it has gaps under these settings"
            return {loss.url: _loss_error(loss, lead, COMBINE_SEPARATELY, loss.url)}
        culprit = next(file for file in (loss.file, *loss.others, records[0].id) if file in urls)
        promoting = next(iter(loss.others), None) if culprit == loss.file else culprit
        reason = "it has gaps" if promoting is None else f"{table.url(promoting)} differs or lacks it"
        other = promoting if culprit == loss.file else loss.file
        other_url = "" if other is None else table.url(other)
        lead = f"cannot combine {loss.path!r}: {reason}"
        errors[urls[culprit]] = _loss_error(loss, lead, COMBINE_SEPARATELY, urls[culprit], other_url)
    return errors


def _loss_error(loss: PromotionLoss, lead: str, remedy: Remedy, url: str, other_url: str = "") -> CombineError:
    """Return the error for a value that would be lost. `lead` begins the cause, and says why the type changes.

    `url` is the file that is rejected, and `other_url` is the file that it is at odds with, if there is one.
    """
    facts = {"url": url, "variable": loss.path, "expected": str(loss.dtype)}
    if other_url:
        facts["other_url"] = other_url
    return CombineError(
        Wording(f"{lead}, so it would become {loss.dtype}, but in {loss.url} ", loss.cause, "."),
        code="lossy-conversion",
        facts=facts,
        remedies=[remedy, leave_out(loss.path)],
    )


def blame_for_tolerance(proposal: Proposal, error: CombineError, displacing: Container[int]) -> dict[str, CombineError]:
    """Return errors, by URL, for a change that would leave some file outside the tolerance.

    An append rejects its files that were rewritten or are `displacing` another, or all its files if none is.
    """
    if proposal.operation == Operation.DROP:
        error = _for_drop(error, proposal.base)
    if proposal.operation in (Operation.DROP, Operation.CONFIGURE):
        verb = "dropped" if proposal.operation == Operation.DROP else "changed"
        return {error.facts.get("url", ""): error.replace(cause=Wording(f"nothing was {verb}: ", error.cause))}
    rewritten = proposal.rewritten
    records = [candidate.record for candidate in proposal.candidates]
    culprits = [record for record in records if record.id in rewritten or record.id in displacing] or records
    return {record.url: error.replace(cause=Wording(f"cannot take {record.url}: ", error.cause)) for record in culprits}


def _for_drop(error: CombineError, table: FileTable) -> CombineError:
    """Return an error whose remedies give their settings to `configure`, because `drop` takes no settings."""
    error = error.replace(remedies=[for_operation(remedy, "configure") for remedy in error.remedies])
    return include_settings_in_force(error, table.settings)
