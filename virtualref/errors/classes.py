"""The classes of errors. They are distinguished by what a caller can do next."""

from collections.abc import Sequence
from typing import Any

from virtualref.errors.base import Failure


class VirtualRefError(Failure):
    """The base of every error that virtualref raises.

    Its message has the cause on the first line, and then each remedy on a line of its own.

    Attributes
    ----------
    code : str
        The kind of error, such as "label-conflict". Programs should test this, and not the message.
    cause : str
        What went wrong, and in which file.
    facts : dict
        What the cause is about, such as the "url" and the "variable".
    details : tuple of str
        Further lines that belong to the cause.
    remedies : tuple of Remedy
        What can be done about it, the likeliest first.
    """


class UsageError(VirtualRefError, ValueError):
    """An argument is wrong, whatever the files hold."""

    code = "invalid-argument"


class SelectionError(UsageError, KeyError, IndexError):
    """A view asks for a variable, a label or a position that the dataset does not have."""

    code = "invalid-selection"
    __str__ = Exception.__str__  # a KeyError would put its message in quotes


class PlatformError(VirtualRefError, ImportError):
    """virtualref does not run on this operating system."""

    code = "unsupported-platform"


class ScanError(VirtualRefError):
    """A file, or a dataset in it, cannot be indexed."""

    code = "unreadable-file"


class CombineError(VirtualRefError):
    """Files differ in a way that cannot be reconciled exactly."""

    code = "files-differ"


class AmbiguityError(CombineError):
    """Files can be labelled in several ways, and nothing in them shows which is right.

    Attributes
    ----------
    suggestions : sequence of Suggestion
        What `suggest` would return for each reading.
    """

    code = "ambiguous-labels"
    suggestions: Sequence[Any] = ()


class PreparationError(CombineError, ScanError):
    """A setting such as `rename` cannot be applied to a file. That shows when the file is scanned."""

    code = "setting-does-not-apply"


class ExportError(VirtualRefError):
    """The dataset cannot be written exactly in the form that was asked for."""

    code = "inexact-export"


class ReadError(VirtualRefError):
    """Stored values cannot be fetched or decoded. They never read as fill values."""

    code = "read-failed"


class StaleSourceError(ReadError):
    """A file has changed since it was scanned."""

    code = "stale-source"


class CatalogError(VirtualRefError):
    """A catalog is absent, damaged, unreachable or too new, or it cannot be written."""

    code = "damaged-catalog"


# The classes below never reach a user. A caller that knows the file wraps them in one of the classes above.


class BadData(Failure, ValueError):
    """Some bytes or values are not what they must be. The cause is a clause, such as "it is truncated"."""


class Unsupported(Failure):
    """One dataset in a file cannot be represented. The cause completes "since ..."."""

    code = "unsupported-dataset"


class MissingFilterError(Failure, ValueError):
    """A chunk may be sound, but this process does not have the library that decodes it."""

    code = "missing-library"
