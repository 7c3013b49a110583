"""The errors for a catalog whose files cannot be read or written."""

from virtualref.errors import CatalogError, Remedy, Wording, code_of, explain, option_name, remedies_of
from virtualref.storage.failures import NotAtomicError


def damaged(url: str, cause: str) -> CatalogError:
    """Return the error for a file of a catalog that is not what it must be. `cause` is a clause that says how."""
    return CatalogError(
        Wording(f"the catalog file {url} is damaged: ", cause, "."),
        facts={"url": url},
        remedies=[Remedy("Restore it from a backup."), Remedy("If there is an earlier version, open that.")],
    )


def unreachable(url: str, error: OSError) -> CatalogError:
    """Return the error for a file of a catalog that is missing, or that the storage failed to give."""
    if isinstance(error, FileNotFoundError):
        return CatalogError(
            f"the catalog file {url} is missing.",
            facts={"url": url},
            remedies=[
                Remedy("If its version was expired after you opened it, open the catalog again."),
                Remedy("Otherwise, restore the file from a backup."),
            ],
        )
    check_access = Remedy("Check the URL and ", option_name("catalog_options"), ", and try again.")
    return CatalogError(
        Wording(f"cannot read the catalog file {url}: ", explain(error), "."),
        code=code_of(error, "storage-failed"),
        facts={"url": url},
        remedies=remedies_of(error) or [check_access],
    )


def unwritable(catalog: str, error: OSError) -> CatalogError:
    """Return the error for a catalog that cannot be changed, because the storage failed or is not suitable."""
    if isinstance(error, NotAtomicError):
        consequence = ", so it cannot create a file atomically and two writers could lose a release."
        details = []
        remedy = Remedy("Keep the catalog on a POSIX disk, or on an object store with conditional writes.")
    else:
        consequence = "."
        details = ["Its previous version is intact."]
        remedy = Remedy("Check permissions and free space, and run again.")
    return CatalogError(
        Wording(f"cannot write the catalog {catalog}: ", explain(error), consequence),
        code="commit-failed",
        facts={"catalog": catalog},
        details=details,
        remedies=[*remedies_of(error), remedy],
    )
