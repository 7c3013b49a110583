"""Reading and writing files and objects by their URLs. No other package uses fsspec.

Failures are OSErrors, which callers wrap in errors that say what was being done (see `failures`). FileNotFoundError is
raised only when the storage says that the object is absent.

A stamp is a file's size with a token, such as its modification time or its ETag, that changes when the file does.
"""

from virtualref.errors import PlatformError, Remedy

try:
    import fcntl  # noqa: F401
except ImportError:
    raise PlatformError(
        "virtualref does not support Windows: it needs the locks, positional reads and hard links of POSIX.",
        remedies=[Remedy("Run it on Linux or macOS, or in WSL.")],
    ) from None

from virtualref.storage.access import Options, Storage

__all__ = ["Options", "Storage"]
