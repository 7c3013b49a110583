"""The façade: everything that `import virtualref` offers."""

from virtualref.references.catalog import Catalog
from virtualref.references.functions import combine, diff, scan
from virtualref.references.loading import load
from virtualref.references.references import References

__all__ = ["Catalog", "References", "combine", "diff", "load", "scan"]
