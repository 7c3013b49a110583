"""Files and objects by URL. This is the only user of fsspec.

Failures are OSErrors, which callers turn into errors that say what was being done. FileNotFoundError is
raised only when the storage says that the object is absent.
"""

from virtualref.errors import PlatformError

try:
    import fcntl  # noqa: F401
except ImportError:
    raise PlatformError(
        "virtualref does not support Windows: it needs the locks, positional reads and hard links of POSIX. "
        "Run it on Linux or macOS, or in WSL."
    ) from None

from virtualref.storage.access import Options, Storage

__all__ = ["Options", "Storage"]
