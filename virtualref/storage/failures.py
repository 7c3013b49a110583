"""The OSErrors of this package that can carry remedies.

The cause of each is a clause in which "it" is the file or the folder. The caller names that, and hands the remedies on
with `errors.remedies_of`.
"""

from virtualref.errors import Failure


class StorageFailure(Failure, OSError):
    """An OSError with remedies. A request that fails with it is retried, unless it is a `FinalError`."""


class FinalError(StorageFailure):
    """A failure that would recur if the request were made again."""


class NotAtomicError(StorageFailure):
    """The storage cannot guarantee that an object is created whole, and only if it does not exist."""


class ListingError(StorageFailure):
    """A folder exists, or may exist, but cannot be listed."""

    code = "listing-failed"


class LockedFileError(StorageFailure, BlockingIOError):
    """Another program holds the lock that it takes while it writes a file."""


class AccessDeniedError(StorageFailure, PermissionError):
    """A file exists, but may not be read."""
