"""The façade: everything that `import virtualref` offers."""

from virtualref.api.catalog import Catalog
from virtualref.api.functions import combine, diff, load, scan, suggest
from virtualref.api.references import References

__all__ = ["Catalog", "References", "combine", "diff", "load", "scan", "suggest"]
