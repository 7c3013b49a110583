"""Files and objects by URL. This is the only user of fsspec.

Failures are OSErrors, which callers turn into errors that say what was being done. FileNotFoundError is
raised only when the storage says that the object is absent.
"""

from virtualref.storage.access import Options, Storage

__all__ = ["Options", "Storage"]
