"""The errors and the remedies that the scanners share."""

from virtualref.errors import BadData, Failure, Remedy, ScanError, Wording, code_of, explain, option_name, remedies_of

REPLACE_FILE = Remedy("Replace the file.")
TRY_LATER = Remedy("If it is still being written, try again later.")
CHECK_STORAGE = Remedy("Check ", option_name("storage_options"), ", or try again later.")

_CHECK_NAME = Remedy("Check the name, or leave the file out of the sources.")
_CHECK_ACCESS = Remedy(
    "Check that you may read the file (for remote storage, see ",
    option_name("storage_options"),
    "), or try again later.",
)
_REPLACE_OR_LEAVE_OUT = Remedy("Replace the file, or leave it out of the sources.")


def scan_error(url: str, error: BaseException, *first_remedies: Remedy) -> ScanError:
    """Return the ScanError for an exception that was raised while a file was scanned.

    It keeps the exception's code, facts and remedies, and has general ones where the exception has none.
    `first_remedies` are put before the others.
    """
    if isinstance(error, FileNotFoundError):
        code = "file-not-found"
        general_remedy = _CHECK_NAME
    elif isinstance(error, OSError):
        code = "storage-failed"
        general_remedy = _CHECK_ACCESS
    else:
        code = "unreadable-file"
        general_remedy = _REPLACE_OR_LEAVE_OUT
    reason = explain(error)
    facts = error.facts if isinstance(error, Failure) else {}
    details = error.details if isinstance(error, Failure) else ()
    return ScanError(
        Wording(f"cannot scan {url}: ", reason, "."),
        code=code_of(error, code),
        facts={**facts, "url": url, "reason": reason},
        details=details,
        remedies=[*first_remedies, *(remedies_of(error) or [general_remedy])],
    )


def changed_during_scan() -> BadData:
    """Return the exception for a file that was written to while it was being scanned."""
    return BadData(
        "it changed during the scan", code="file-changing", remedies=[Remedy("Try again once it is complete.")]
    )


def reason_for_skipping(error: BaseException) -> str:
    """Return why a dataset cannot be represented, as one line for `Scan.skipped`. Any remedies follow in brackets."""
    advice = " ".join(map(str, remedies_of(error)))
    return f"{explain(error)} ({advice.removesuffix('.')})" if advice else str(explain(error))
